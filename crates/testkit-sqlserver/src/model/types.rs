//! SQL Server's types, their values, and how values sort.

use std::sync::Arc;

use crate::error::{Result, unknown};

/// The one collation of the model. Under it `varchar` sorts by character, and `nvarchar` by word.
pub const COLLATION: &str = "SQL_Latin1_General_CP1_CI_AS";
pub const MAX: i32 = -1;
pub const TICKS_PER_SECOND: i64 = 10_000_000;
pub const TICKS_PER_DAY: i64 = 86_400 * TICKS_PER_SECOND;
pub const DAYS_TO_1900: i64 = 693_595;

/// In rising order of precedence, which decides the type in which two values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Binary,
    VarBinary,
    Char,
    VarChar,
    NChar,
    NVarChar,
    Guid,
    RowVersion,
    Image,
    Text,
    NText,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    SmallMoney,
    Money,
    Numeric,
    Decimal,
    Real,
    Float,
    Time,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2,
    DateTimeOffset,
    Xml,
    Variant,
    HierarchyId,
    Geometry,
    Geography,
}

use Kind::*;

/// The name, `user_type_id` and `max_length` of each type. The last is 0 where it depends on the declaration.
const TYPES: [(Kind, &str, i32, i32); 33] = [
    (Image, "image", 34, 16),
    (Text, "text", 35, 16),
    (Guid, "uniqueidentifier", 36, 16),
    (Date, "date", 40, 3),
    (Time, "time", 41, 0),
    (DateTime2, "datetime2", 42, 0),
    (DateTimeOffset, "datetimeoffset", 43, 0),
    (TinyInt, "tinyint", 48, 1),
    (SmallInt, "smallint", 52, 2),
    (Int, "int", 56, 4),
    (SmallDateTime, "smalldatetime", 58, 4),
    (Real, "real", 59, 4),
    (Money, "money", 60, 8),
    (DateTime, "datetime", 61, 8),
    (Float, "float", 62, 8),
    (Variant, "sql_variant", 98, 8016),
    (NText, "ntext", 99, 16),
    (Bit, "bit", 104, 1),
    (Decimal, "decimal", 106, 0),
    (Numeric, "numeric", 108, 0),
    (SmallMoney, "smallmoney", 122, 4),
    (BigInt, "bigint", 127, 8),
    (HierarchyId, "hierarchyid", 128, 892),
    (Geometry, "geometry", 129, MAX),
    (Geography, "geography", 130, MAX),
    (VarBinary, "varbinary", 165, 0),
    (VarChar, "varchar", 167, 0),
    (Binary, "binary", 173, 0),
    (Char, "char", 175, 0),
    (RowVersion, "timestamp", 189, 8),
    (NVarChar, "nvarchar", 231, 0),
    (NChar, "nchar", 239, 0),
    (Xml, "xml", 241, MAX),
];

impl Kind {
    fn facts(self) -> (Kind, &'static str, i32, i32) {
        TYPES.into_iter().find(|facts| facts.0 == self).unwrap_or((Int, "int", 56, 4))
    }

    pub fn with_id(id: i128) -> Option<Self> {
        TYPES.into_iter().find(|facts| i128::from(facts.2) == id).map(|facts| facts.0)
    }

    pub fn name(self) -> &'static str {
        self.facts().1
    }

    pub fn user_type_id(self) -> i32 {
        self.facts().2
    }

    pub fn system_type_id(self) -> i32 {
        if self >= HierarchyId { 240 } else { self.user_type_id() }
    }

    pub fn is_exact(self) -> bool {
        (Bit..=Decimal).contains(&self)
    }

    pub fn is_temporal(self) -> bool {
        (Time..=DateTimeOffset).contains(&self)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Binary | VarBinary | Image | RowVersion)
    }

    pub fn is_narrow(self) -> bool {
        matches!(self, Char | VarChar | Text)
    }

    pub fn is_string(self) -> bool {
        self.is_narrow() || matches!(self, NChar | NVarChar | NText)
    }

    pub fn is_comparable(self) -> bool {
        !matches!(self, Image | Text | NText | Xml | Geometry | Geography)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// In characters or bytes.
    pub length: i32,
    pub precision: u8,
    pub scale: u8,
}

pub const SYSNAME: Type = Type::sized(NVarChar, 128);

impl From<Kind> for Type {
    fn from(kind: Kind) -> Self {
        let (precision, scale) = match kind {
            Bit => (1, 0),
            TinyInt => (3, 0),
            SmallInt => (5, 0),
            Int => (10, 0),
            BigInt => (19, 0),
            SmallMoney => (10, 4),
            Money => (19, 4),
            Decimal | Numeric => (18, 0),
            Real => (24, 0),
            Float => (53, 0),
            DateTime => (23, 3),
            Time | DateTime2 | DateTimeOffset => (0, 7),
            _ => (0, 0),
        };
        Self { kind, length: if kind == RowVersion { 8 } else { MAX }, precision, scale }
    }
}

impl Type {
    pub const fn sized(kind: Kind, length: i32) -> Self {
        Self { kind, length, precision: 0, scale: 0 }
    }

    pub fn decimal(precision: u8, scale: u8) -> Self {
        Self { precision, scale, ..Numeric.into() }
    }

    /// `unsized_length` is what a string without a length gets: 1 in a declaration, 30 in a conversion.
    pub fn declared(name: &str, sizes: &[i32], unsized_length: i32) -> Result<Self> {
        let name = name.to_lowercase();
        let kind = match name.as_str() {
            "sysname" if sizes.is_empty() => return Ok(SYSNAME),
            "integer" => Int,
            "rowversion" => RowVersion,
            _ => match TYPES.iter().find(|facts| facts.1 == name) {
                Some(facts) => facts.0,
                None => return unknown(format!("the type {name}")),
            },
        };
        Ok(match (kind, sizes) {
            (Binary | VarBinary | Char | VarChar | NChar | NVarChar, []) => Self::sized(kind, unsized_length),
            (VarBinary | VarChar | NVarChar, [MAX]) => Self::sized(kind, MAX),
            (Binary | VarBinary | Char | VarChar, [length @ 1..=8000]) | (NChar | NVarChar, [length @ 1..=4000]) => {
                Self::sized(kind, *length)
            }
            (Decimal | Numeric, [precision @ 1..=38]) => Self { kind, ..Self::decimal(*precision as u8, 0) },
            (Decimal | Numeric, [precision @ 1..=38, scale @ 0..=38]) if scale <= precision => {
                Self { kind, ..Self::decimal(*precision as u8, *scale as u8) }
            }
            (Time | DateTime2 | DateTimeOffset, [scale @ 0..=7]) => Self { scale: *scale as u8, ..kind.into() },
            (Float, [1..=24]) => Real.into(),
            (Float, [25..=53]) | (_, []) => kind.into(),
            _ => return unknown(format!("the type {name} with sizes {sizes:?}")),
        })
    }

    /// The most bytes of a value, as `sys.columns` shows it.
    pub fn max_length(self) -> i32 {
        let clock = [3, 3, 3, 4, 4, 5, 5, 5][usize::from(self.scale.min(7))];
        match self.kind {
            NChar | NVarChar if self.length != MAX => self.length * 2,
            Binary | VarBinary | Char | VarChar | NVarChar => self.length,
            Decimal | Numeric => {
                [(9, 5), (19, 9), (28, 13)].iter().find(|(p, _)| self.precision <= *p).map_or(17, |s| s.1)
            }
            Time => clock,
            DateTime2 => clock + 3,
            DateTimeOffset => clock + 5,
            kind => kind.facts().3,
        }
    }

    /// The type in which values of both are compared or combined.
    pub fn common(self, other: Self) -> Self {
        let highest = if self.kind >= other.kind { self } else { other };
        match highest.kind {
            _ if self == other || self.kind == Null || other.kind == Null => highest,
            Char | VarChar => VarChar.into(),
            NChar | NVarChar => NVarChar.into(),
            Binary | VarBinary => VarBinary.into(),
            Decimal | Numeric => Self::decimal(38, self.scale.max(other.scale)),
            kind => kind.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// Unscaled.
    Exact(i128),
    Float(f64),
    /// UTF-16, which SQL Server does not validate.
    Text(Arc<[u16]>),
    Bytes(Arc<[u8]>),
    /// In units of 100 ns from the start of year 1 in UTC, and minutes ahead of UTC.
    Moment(i64, i16),
    Variant(Arc<(Type, Value)>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.encode_utf16().collect())
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Exact(truth.into())
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Exact(number.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Exact(number.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Equal where SQL Server holds two values of one type equal, and in its order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SortKey {
    Null,
    Number(i128),
    Sequence(Vec<u16>, Vec<u16>),
}

impl Value {
    pub fn is_true(&self) -> bool {
        *self == true.into()
    }

    pub fn as_exact(&self) -> Option<i128> {
        if let Self::Exact(number) = self { Some(*number) } else { None }
    }

    pub fn as_string(&self) -> Option<String> {
        if let Self::Text(units) = self { Some(String::from_utf16_lossy(units)) } else { None }
    }

    pub fn sort_key(&self, kind: Kind) -> SortKey {
        match self {
            Self::Null => SortKey::Null,
            Self::Exact(number) => SortKey::Number(*number),
            Self::Float(number) => SortKey::Number(i128::from(number.abs().to_bits()) * number.signum() as i128),
            Self::Moment(ticks, _) => SortKey::Number((*ticks).into()),
            Self::Variant(inner) => inner.1.sort_key(inner.0.kind),
            Self::Bytes(bytes) if kind == Guid => {
                let order = [10, 11, 12, 13, 14, 15, 8, 9, 6, 7, 4, 5, 0, 1, 2, 3];
                SortKey::Sequence(order.map(|index| bytes[index].into()).to_vec(), Vec::new())
            }
            Self::Bytes(bytes) => SortKey::Sequence(bytes.iter().map(|byte| (*byte).into()).collect(), Vec::new()),
            Self::Text(units) => {
                let end = units.iter().rposition(|unit| *unit != u16::from(b' ')).map_or(0, |last| last + 1);
                let fold = |unit: &u16| u8::try_from(*unit).map_or(*unit, |byte| byte.to_ascii_lowercase().into());
                let folded: Vec<u16> = units[..end].iter().map(fold).collect();
                let counts = |unit: &u16| kind.is_narrow() || *unit != u16::from(b'-');
                SortKey::Sequence(folded.iter().copied().filter(counts).collect(), folded)
            }
        }
    }
}
