//! From PostgreSQL's types to logical ones.

use std::collections::{BTreeSet, HashMap};

use driftless_connector::Result;
use driftless_schema::LogicalType::{self, *};
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::query_json;

/// How a column's binary values are read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Codec {
    pub ty: LogicalType,
    /// The column's type, or a domain's base type.
    pub base_oid: u32,
    /// Whether only the server can read it, and so is asked for its text or JSON.
    pub is_opaque: bool,
}

impl Codec {
    /// SQL for what stands in for a value that we cannot decode: its JSON if it is an array, else its text.
    pub fn spell(&self, value: &str) -> String {
        match self.ty {
            Json | List(_) => format!("to_jsonb({value})::text"),
            // Its cast to text keeps a declaration that the stream leaves out.
            _ if self.base_oid == Type::XML.oid() => {
                format!("CASE WHEN {value} IS NOT NULL THEN format('%s', {value}) END")
            }
            _ => format!("{value}::text"),
        }
    }
}

#[derive(Deserialize)]
struct TypeRow {
    oid: u32,
    is_enum: bool,
    has_binary_form: bool,
    domain_of: Option<(u32, i32)>,
    array_of: Option<u32>,
    /// The types of a composite's fields, or a range's bounds.
    parts: Vec<u32>,
    facts: Vec<u64>,
}

/// The types that are not built in, as of one look.
pub struct Types(HashMap<u32, TypeRow>);

impl Types {
    pub async fn load(client: &Client, mut wanted: Vec<u32>) -> Result<Self> {
        let sql = "SELECT coalesce(json_agg(json_build_object(
                'oid', t.oid::int8, 'is_enum', typtype = 'e', 'has_binary_form', typsend <> 0,
                'domain_of', CASE typtype WHEN 'd' THEN ARRAY[typbasetype::int8, typtypmod] END,
                'array_of', CASE WHEN typcategory = 'A' AND typstorage <> 'p' THEN nullif(typelem, 0)::int8 END,
                'parts', ARRAY(SELECT atttypid::int8 FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
                               UNION SELECT rngsubtype::int8 FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)),
                'facts', ARRAY(SELECT hashtextextended(fact, 0) & 9223372036854775807 FROM (
                    SELECT e.oid || enumlabel FROM pg_enum e WHERE enumtypid = t.oid
                    UNION ALL
                    SELECT string_agg(attnum || ' ' || attname, ',' ORDER BY attnum) FROM pg_attribute
                    WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) f (fact) WHERE fact IS NOT NULL)
            )), '[]')::text FROM pg_type t WHERE t.oid = ANY ($1)";
        let (mut types, mut asked) = (HashMap::new(), BTreeSet::new());
        loop {
            wanted.retain(|oid| built_in(*oid, -1).is_none() && asked.insert(*oid));
            if wanted.is_empty() {
                return Ok(Self(types));
            }
            let rows: Vec<TypeRow> = query_json(client, sql, &[(&wanted, Type::OID_ARRAY)]).await?;
            wanted = rows.iter().flat_map(TypeRow::components).collect();
            types.extend(rows.into_iter().map(|row| (row.oid, row)));
        }
    }

    pub fn codec(&self, oid: u32, modifier: i32) -> Codec {
        let (ty, is_opaque) = match (built_in(oid, modifier), self.0.get(&oid)) {
            (Some(ty), _) => (ty, false),
            (_, Some(TypeRow { domain_of: Some((base, modifier)), .. })) => return self.codec(*base, *modifier),
            (_, Some(TypeRow { is_enum: true, .. })) => (Text, false),
            (_, Some(TypeRow { array_of: Some(element), .. })) => match self.codec(*element, modifier) {
                Codec { is_opaque: true, .. } | Codec { ty: Json | Jsonb | Bytes | Interval | List(_), .. } => {
                    (Json, true)
                }
                Codec { ty, .. } => (List(Box::new(ty)), false),
            },
            _ => (Text, true),
        };
        Codec { ty, base_oid: oid, is_opaque }
    }

    /// Whether the type claims a binary form that one of its parts lacks. The stream would fail on its values.
    pub fn fails_in_binary(&self, oid: u32) -> bool {
        let lacks = |part| self.0.get(&part).is_some_and(|row| !row.has_binary_form) || self.fails_in_binary(part);
        self.0.get(&oid).is_some_and(|row| row.has_binary_form && row.components().any(lacks))
    }

    /// Hashes of what gives stored values their text: enum labels and composites' fields. When they change, values may
    /// read differently though no row did: even a new label may have been used and renamed since the last look.
    pub fn facts(&self, oid: u32) -> BTreeSet<u64> {
        let Some(row) = self.0.get(&oid) else { return BTreeSet::new() };
        row.components().flat_map(|component| self.facts(component)).chain(row.facts.iter().copied()).collect()
    }
}

impl TypeRow {
    fn components(&self) -> impl Iterator<Item = u32> {
        self.parts.iter().copied().chain(self.array_of).chain(self.domain_of.map(|(base, _)| base))
    }
}

fn built_in(oid: u32, modifier: i32) -> Option<LogicalType> {
    Some(match Type::from_oid(oid)? {
        Type::BOOL => Boolean,
        Type::INT2 => Int16,
        Type::INT4 => Int32,
        Type::INT8 => Int64,
        Type::NUMERIC if modifier < 4 => Numeric,
        Type::NUMERIC => {
            // The scale is an 11-bit signed number; it may be negative, or larger than the precision.
            let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400);
            Decimal { digits: (precision - scale).max(0) as u16, scale: scale.max(0) as u16 }
        }
        Type::FLOAT4 => Float32,
        Type::FLOAT8 => Float64,
        Type::DATE => Date,
        Type::TIMESTAMP => Timestamp,
        Type::TIMESTAMPTZ => TimestampTz,
        Type::TIME => Time,
        Type::INTERVAL => Interval,
        Type::UUID => Uuid,
        Type::BYTEA => Bytes,
        Type::JSONB => Jsonb,
        Type::JSON => Json,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => Text,
        _ => return None,
    })
}
