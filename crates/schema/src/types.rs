//! The logical type system and its widening lattice.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most digits that a 128-bit decimal holds.
pub const MAX_FIXED_PRECISION: u16 = 38;

/// A type that every source maps to and every sink maps from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogicalType {
    Boolean,
    Int16,
    Int32,
    Int64,
    /// `digits` before the point and `scale` after it.
    Decimal {
        digits: u16,
        scale: u16,
    },
    /// A decimal of any size, NaN and the infinities included.
    Numeric,
    Float32,
    Float64,
    Date,
    Timestamp,
    TimestampTz,
    Time,
    Interval,
    Uuid,
    Bytes,
    /// JSON whose spacing and key order carry no meaning.
    Jsonb,
    /// JSON as it was written.
    Json,
    List(Box<LogicalType>),
    Text,
}

use LogicalType::*;

impl LogicalType {
    /// The narrowest type that holds every value of both exactly.
    pub fn widen(&self, other: &Self) -> Self {
        if self.holds(other) {
            return self.clone();
        }
        if other.holds(self) {
            return other.clone();
        }
        match (self, other) {
            (Int32, Float32) | (Float32, Int32) => Float64,
            (List(_) | Jsonb, List(_) | Jsonb) => Json,
            _ => match (self.exact_size(), other.exact_size()) {
                (Some(a), Some(b)) => Decimal { digits: a.0.max(b.0), scale: a.1.max(b.1) },
                _ => Text,
            },
        }
    }

    /// The order of the lattice: whether a column of this type takes every value of `other` as it is.
    pub fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Text, _)
            | (Int32 | Float32, Int16)
            | (Int64, Int16 | Int32)
            | (Float64, Int16 | Int32 | Float32)
            | (Timestamp, Date)
            | (TimestampTz, Date | Timestamp)
            | (Json, Jsonb | List(_)) => true,
            (Numeric, _) if other.exact_size().is_some() => true,
            (Decimal { digits, scale }, _) => other.exact_size().is_some_and(|(d, s)| d <= *digits && s <= *scale),
            (List(wide), List(narrow)) if wide.is_integer() => wide.holds(narrow),
            _ => self == other,
        }
    }

    /// Whether a column retyped from this type to `next` is known to read the same afterwards, even as text.
    pub fn reads_the_same_as(&self, next: &Self) -> bool {
        let same_scale = || self.exact_size().zip(next.exact_size()).is_some_and(|(old, new)| old.1 == new.1);
        self == next || next.holds(self) && (*next == Numeric || same_scale())
    }

    /// Whether queries written for one type keep their meaning on the other.
    pub fn shares_family_with(&self, other: &Self) -> bool {
        self == other || self.widen(other) != Text
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Int16 | Int32 | Int64)
    }

    /// The digits before and after the point, for exact numbers of bounded size.
    fn exact_size(&self) -> Option<(u16, u16)> {
        match self {
            Int16 => Some((5, 0)),
            Int32 => Some((10, 0)),
            Int64 => Some((19, 0)),
            Decimal { digits, scale } => Some((*digits, *scale)),
            _ => None,
        }
    }
}

impl fmt::Display for LogicalType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Decimal { digits, scale } => return write!(f, "decimal({},{scale})", digits.saturating_add(*scale)),
            List(element) => return write!(f, "{element}[]"),
            Boolean => "boolean",
            Int16 => "smallint",
            Int32 => "integer",
            Int64 => "bigint",
            Numeric => "numeric",
            Float32 => "real",
            Float64 => "double precision",
            Date => "date",
            Timestamp => "timestamp",
            TimestampTz => "timestamp with time zone",
            Time => "time",
            Interval => "interval",
            Uuid => "uuid",
            Bytes => "bytea",
            Jsonb => "jsonb",
            Json => "json",
            Text => "text",
        })
    }
}

/// Reads what `Display` writes, and the usual other spellings.
impl std::str::FromStr for LogicalType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        if let Some(element) = text.strip_suffix("[]") {
            return Ok(List(Box::new(element.parse()?)));
        }
        let (name, size) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((&text, ""));
        let sizes: Vec<u16> = size.split(',').filter_map(|number| number.trim().parse().ok()).collect();
        Ok(match (name.trim(), &sizes[..]) {
            ("decimal" | "numeric", []) => Numeric,
            ("decimal" | "numeric", [digits]) => Decimal { digits: *digits, scale: 0 },
            ("decimal" | "numeric", [precision, scale]) if scale <= precision => {
                Decimal { digits: precision - scale, scale: *scale }
            }
            ("boolean" | "bool", _) => Boolean,
            ("smallint" | "tinyint", _) => Int16,
            ("integer" | "int", _) => Int32,
            ("bigint", _) => Int64,
            ("real" | "float", _) => Float32,
            ("double" | "double precision", _) => Float64,
            ("date", _) => Date,
            ("timestamp", _) => Timestamp,
            ("timestamptz" | "timestamp with time zone", _) => TimestampTz,
            ("time", _) => Time,
            ("interval", _) => Interval,
            ("uuid", _) => Uuid,
            ("bytea" | "blob", _) => Bytes,
            ("jsonb", _) => Jsonb,
            ("json", _) => Json,
            ("text" | "varchar" | "string", _) => Text,
            _ => {
                return Err(format!(
                    "unknown type `{text}`; some are bigint, decimal(12,2), double, date, timestamptz, json and text"
                ));
            }
        })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn seeded() -> ProptestConfig {
        ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
    }

    pub fn any_type() -> impl Strategy<Value = LogicalType> {
        let plain = [Boolean, Int16, Int32, Int64, Numeric, Float32, Float64, Date, Timestamp, TimestampTz, Time];
        let plain = [&plain[..], &[Interval, Uuid, Bytes, Jsonb, Json, Text]].concat();
        let decimal = (1..45u16, 0..8u16).prop_map(|(digits, scale)| Decimal { digits, scale });
        let scalar = prop_oneof![3 => proptest::sample::select(plain), 1 => decimal];
        prop_oneof![4 => scalar.clone(), 1 => scalar.prop_map(|element| List(Box::new(element)))]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn widening_is_a_join(a in any_type(), b in any_type(), c in any_type()) {
            let joined = a.widen(&b);
            prop_assert_eq!(&a.widen(&a), &a);
            prop_assert_eq!(&joined, &b.widen(&a));
            prop_assert_eq!(joined.widen(&c), a.widen(&b.widen(&c)));
            prop_assert!(joined.holds(&a) && joined.holds(&b));
            prop_assert_eq!(c.holds(&a) && c.holds(&b), c.holds(&joined));
            prop_assert_eq!(a.widen(&Text), Text);
            prop_assert_eq!(a.to_string().parse(), Ok(a));
        }
    }

    #[test]
    fn no_widening_loses_a_digit() {
        assert_eq!(Int32.widen(&Float32), Float64);
        assert_eq!(Int64.widen(&Float64), Text);
        assert_eq!(Int64.widen(&Decimal { digits: 10, scale: 2 }), Decimal { digits: 19, scale: 2 });
        assert_eq!(Numeric.widen(&Float64), Text);
    }

    #[test]
    fn a_larger_scale_reads_differently() {
        let money = Decimal { digits: 8, scale: 2 };
        assert!(money.reads_the_same_as(&Decimal { digits: 12, scale: 2 }));
        assert!(Int32.reads_the_same_as(&Int64));
        assert!(!Int32.reads_the_same_as(&Decimal { digits: 12, scale: 2 }));
        assert!(!Int64.reads_the_same_as(&Int32));
    }
}
