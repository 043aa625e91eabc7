//! Collects one column's cells. What we cannot decode, the server is asked to spell out.

use std::sync::Arc;

use arrow::array::StringArray;

use bytes::BytesMut;
use driftless_connector::{Result, Values};
use driftless_postgres::Classify;
use driftless_postgres::binary::Builder;
use driftless_schema::LogicalType;
use tokio_postgres::Client;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::catalog::{Attribute, Codec};

/// How many values one query spells out.
const SPELLED_AT_ONCE: usize = 2000;

pub struct Cells {
    codec: Codec,
    builder: Builder,
    len: usize,
    /// The rows that hold NULL in the builder until the server has spelled them out.
    undecoded: Vec<(usize, Raw)>,
}

impl Cells {
    /// For the stream, which sends every type in its own binary form.
    pub fn streamed(attribute: &Attribute) -> Self {
        Self::new(attribute.codec.clone(), 0)
    }

    /// For a query that selects [`selection`].
    pub fn selected(attribute: &Attribute, rows: usize) -> Self {
        Self::new(Codec { is_opaque: false, ..attribute.codec.clone() }, rows)
    }

    fn new(codec: Codec, rows: usize) -> Self {
        Self { builder: Builder::new(&codec.ty, rows), codec, len: 0, undecoded: Vec::new() }
    }

    pub fn logical_type(&self) -> &LogicalType {
        &self.codec.ty
    }

    #[inline]
    pub fn push(&mut self, cell: Option<&[u8]>) {
        match cell {
            Some(bytes) if !self.codec.is_opaque && self.builder.push(bytes).is_some() => self.len += 1,
            Some(bytes) => self.defer(bytes, Format::Binary),
            None => {
                self.builder.push_null();
                self.len += 1;
            }
        }
    }

    /// The stream sends text for a type that has no binary form.
    pub fn push_text(&mut self, bytes: &[u8]) {
        self.defer(bytes, Format::Text);
    }

    #[cold]
    fn defer(&mut self, bytes: &[u8], format: Format) {
        self.undecoded.push((self.len, Raw { bytes: bytes.to_vec(), format }));
        self.push(None);
    }

    /// Fails with a table error if text is not UTF-8, or if a value's type has changed so that the server refuses it.
    pub async fn finish(self, client: &Client) -> Result<Values> {
        let values = Values { array: self.builder.finish()?, ty: self.codec.ty.clone() };
        if self.undecoded.is_empty() {
            return Ok(values);
        }
        let parameter_type = Type::new(String::new(), self.codec.base_oid, Kind::Simple, String::new());
        let mut spelled: Vec<String> = Vec::with_capacity(self.undecoded.len());
        for group in self.undecoded.chunks(SPELLED_AT_ONCE) {
            let list: Vec<_> = (1..=group.len()).map(|number| format!("(${number})")).collect();
            let sql = format!("SELECT {} FROM (VALUES {}) list (value)", self.codec.spell("value"), list.join(","));
            let parameters: Vec<_> = group.iter().map(|(_, raw)| (raw as _, parameter_type.clone())).collect();
            for row in client.query_typed(&sql, &parameters).await.classify()? {
                spelled.push(row.try_get(0).classify()?);
            }
        }
        let decoded = values.to_text();
        let mut texts: Vec<Option<&str>> = decoded.iter().collect();
        for ((row, _), text) in self.undecoded.iter().zip(&spelled) {
            texts[*row] = Some(text);
        }
        let ty = match self.codec.ty {
            LogicalType::Decimal { .. } => LogicalType::Numeric,
            LogicalType::Json | LogicalType::List(_) => LogicalType::Json,
            _ => LogicalType::Text,
        };
        Ok(Values { ty, array: Arc::new(StringArray::from(texts)) })
    }
}

/// The select list for `attributes` of the table with the alias `t`.
pub fn selection(attributes: &[Attribute]) -> String {
    let expression = |attribute: &Attribute| {
        let column = format!("t.{}", driftless_postgres::quote(&attribute.name));
        if attribute.codec.is_opaque { attribute.codec.spell(&column) } else { column }
    };
    attributes.iter().map(expression).collect::<Vec<_>>().join(", ")
}

type BoxError = Box<dyn std::error::Error + Sync + Send>;

/// A parameter of any type, as the server sent it.
#[derive(Debug)]
struct Raw {
    bytes: Vec<u8>,
    format: Format,
}

impl ToSql for Raw {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        out.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.format
    }

    to_sql_checked!();
}

/// A result cell of any type, in binary.
pub struct Binary<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Binary<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
