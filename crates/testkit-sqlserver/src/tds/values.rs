//! Types and values on the wire.

use super::packets::{put_counted, put_number};
use crate::error::{Result, unknown};
use crate::model::types::Kind::*;
use crate::model::types::{DAYS_TO_1900, MAX, TICKS_PER_DAY, TICKS_PER_SECOND, Type, Value};

/// US English, ignoring case, in sort order 52: code page 1252.
pub const COLLATION_BYTES: [u8; 5] = [0x09, 0x04, 0xd0, 0x00, 0x34];
/// Small, so that clients must join the chunks of a large value.
const CHUNK_BYTES: usize = 1000;

pub struct Format {
    ty: Type,
    /// The type's number for a nullable column.
    token: u8,
}

impl Format {
    pub fn of(ty: Type) -> Result<Self> {
        let token = match ty.kind {
            Null | TinyInt | SmallInt | Int | BigInt => 0x26,
            Bit => 0x68,
            Real | Float => 0x6d,
            SmallMoney | Money => 0x6e,
            SmallDateTime | DateTime => 0x6f,
            Image | Text | NText | Xml | RowVersion | HierarchyId | Geometry | Geography => {
                return unknown(format!("{} on the wire; convert it", ty.kind.name()));
            }
            kind => kind.system_type_id() as u8,
        };
        Ok(Self { ty, token })
    }

    fn has_declared_length(&self) -> bool {
        self.ty.kind.is_string() || self.ty.kind.is_binary()
    }

    /// TYPE_INFO.
    pub fn description(&self) -> Vec<u8> {
        let (ty, length) = (self.ty, self.ty.max_length());
        let details = match ty.kind {
            Date => Vec::new(),
            Time | DateTime2 | DateTimeOffset => vec![ty.scale],
            Decimal | Numeric => vec![length as u8, ty.precision, ty.scale],
            Variant => length.to_le_bytes().to_vec(),
            kind if kind.is_string() => [&length.to_le_bytes()[..2], &COLLATION_BYTES].concat(),
            kind if kind.is_binary() => length.to_le_bytes()[..2].to_vec(),
            _ => vec![length as u8],
        };
        [vec![self.token], details].concat()
    }

    /// The value with its length, or `None` for NULL.
    pub fn encode(&self, value: &Value) -> Result<Option<Vec<u8>>> {
        if *value == Value::Null {
            return Ok(None);
        }
        let (bytes, mut out) = (self.bytes(value)?, Vec::new());
        match self.has_declared_length() {
            true if self.ty.length == MAX => {
                put_number(&mut out, 8, bytes.len() as i128);
                bytes.chunks(CHUNK_BYTES).chain([&[][..]]).for_each(|chunk| put_counted(&mut out, 4, chunk));
            }
            true => put_counted(&mut out, 2, &bytes),
            false => put_counted(&mut out, if self.ty.kind == Variant { 4 } else { 1 }, &bytes),
        }
        Ok(Some(out))
    }

    fn bytes(&self, value: &Value) -> Result<Vec<u8>> {
        let width = self.ty.max_length() as usize;
        Ok(match (value, self.ty.kind) {
            (Value::Null, _) => Vec::new(),
            (Value::Exact(number), Money) => [&number.to_le_bytes()[4..8], &number.to_le_bytes()[..4]].concat(),
            (Value::Exact(number), Decimal | Numeric) => {
                [&[u8::from(*number >= 0)], &number.abs().to_le_bytes()[..width - 1]].concat()
            }
            (Value::Exact(number), _) => number.to_le_bytes()[..width].to_vec(),
            (Value::Float(number), Real) => (*number as f32).to_le_bytes().to_vec(),
            (Value::Float(number), _) => number.to_le_bytes().to_vec(),
            (Value::Text(units), Char | VarChar) => units.iter().map(|unit| *unit as u8).collect(),
            (Value::Text(units), _) => units.iter().flat_map(|unit| unit.to_le_bytes()).collect(),
            (Value::Bytes(bytes), _) => bytes.to_vec(),
            (Value::Moment(ticks, offset), _) => self.moment(ticks / TICKS_PER_DAY, ticks % TICKS_PER_DAY, *offset),
            (Value::Variant(inner), _) => Self::of(inner.0)?.variant(&inner.1)?,
        })
    }

    fn moment(&self, day: i64, clock: i64, offset: i16) -> Vec<u8> {
        let scaled = clock / 10i64.pow(7 - u32::from(self.ty.scale));
        let scaled = (Type { kind: Time, ..self.ty }.max_length() as usize, scaled);
        let parts = match self.ty.kind {
            Date => vec![(3, day)],
            Time => vec![scaled],
            DateTime2 => vec![scaled, (3, day)],
            DateTimeOffset => vec![scaled, (3, day), (2, offset.into())],
            SmallDateTime => vec![(2, day - DAYS_TO_1900), (2, clock / TICKS_PER_SECOND / 60)],
            _ => vec![(4, day - DAYS_TO_1900), (4, (clock * 300 + TICKS_PER_SECOND / 2) / TICKS_PER_SECOND)],
        };
        parts.into_iter().flat_map(|(width, number)| number.to_le_bytes().into_iter().take(width)).collect()
    }

    fn variant(&self, value: &Value) -> Result<Vec<u8>> {
        let (ty, length) = (self.ty, self.ty.max_length().to_le_bytes());
        let properties = match ty.kind {
            Time | DateTime2 | DateTimeOffset => vec![ty.scale],
            Decimal | Numeric => vec![ty.precision, ty.scale],
            kind if kind.is_string() => [&COLLATION_BYTES, &length[..2]].concat(),
            kind if kind.is_binary() => length[..2].to_vec(),
            _ => Vec::new(),
        };
        let mut out = vec![if ty.kind == Bit { 0x32 } else { ty.kind.system_type_id() as u8 }];
        put_counted(&mut out, 1, &properties);
        out.extend(self.bytes(value)?);
        Ok(out)
    }
}
