//! A table as MySQL defines it: all that decoding its rows needs. It is stored in the schema's notes.

use std::fmt;

use driftless_connector::Result;
use driftless_schema::{Column, ColumnId, LogicalType, TableId, TableName, TableSchema, Tracking};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Int {
        bytes: u8,
        unsigned: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
        unsigned: bool,
    },
    Float,
    Double,
    Bit(u8),
    Year,
    Date,
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    Char(u32),
    VarChar(u32),
    /// With the number of bytes that hold a value's length.
    Text(u8),
    Binary(u32),
    VarBinary(u32),
    Blob(u8),
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    Uuid,
    Inet4,
    Inet6,
    /// A geometry or a vector, which travels as its bytes.
    Opaque(String),
    /// A type that only the server can spell, so that its cells are fetched.
    Unknown(String),
}

impl Kind {
    pub fn logical(&self) -> LogicalType {
        use LogicalType as L;
        match *self {
            Self::Int { bytes: 1, .. } | Self::Int { bytes: 2, unsigned: false } | Self::Year => L::Int16,
            Self::Int { bytes: 2 | 3, .. } | Self::Int { bytes: 4, unsigned: false } => L::Int32,
            Self::Int { bytes: 8, unsigned: true } | Self::Bit(64) => L::Decimal { digits: 20, scale: 0 },
            Self::Bit(1) => L::Boolean,
            Self::Int { .. } | Self::Bit(_) => L::Int64,
            Self::Decimal { precision, scale, .. } => {
                L::Decimal { digits: precision.saturating_sub(scale).into(), scale: scale.into() }
            }
            Self::Float => L::Float32,
            Self::Double => L::Float64,
            Self::Date => L::Date,
            Self::Time(_) => L::Interval,
            Self::DateTime(_) => L::Timestamp,
            Self::Timestamp(_) => L::TimestampTz,
            Self::Binary(_) | Self::VarBinary(_) | Self::Blob(_) | Self::Opaque(_) => L::Bytes,
            Self::Json => L::Jsonb,
            Self::Uuid => L::Uuid,
            Self::Char(_) | Self::VarChar(_) | Self::Text(_) | Self::Enum(_) | Self::Set(_) => L::Text,
            Self::Inet4 | Self::Inet6 | Self::Unknown(_) => L::Text,
        }
    }

    /// Whether values are stored in the column's character set.
    pub fn is_string(&self) -> bool {
        matches!(self, Self::Char(_) | Self::VarChar(_) | Self::Text(_))
    }

    pub fn has_charset(&self) -> bool {
        self.is_string() || matches!(self, Self::Enum(_) | Self::Set(_))
    }

    /// Whether the server is known to leave every value as it is when a column changes to `next`.
    fn keeps_values_as(&self, next: &Self) -> bool {
        use Kind::*;
        match (self, next) {
            (Int { bytes: old, unsigned: was }, Int { bytes: new, unsigned: is }) => {
                was == is && new >= old || !is && new > old
            }
            (Decimal { precision: old, scale: before, unsigned: was }, Decimal { precision, scale, unsigned }) => {
                precision >= old && scale == before && (*was || !unsigned)
            }
            (Char(old), Char(new)) | (VarChar(old), VarChar(new)) | (VarBinary(old), VarBinary(new)) => new >= old,
            (VarChar(_), Text(size)) | (VarBinary(_), Blob(size)) => *size >= 2,
            (Text(old), Text(new)) | (Blob(old), Blob(new)) | (Time(old), Time(new)) => new >= old,
            (DateTime(old), DateTime(new)) | (Timestamp(old), Timestamp(new)) => new >= old,
            (Enum(old), Enum(new)) | (Set(old), Set(new)) => new.starts_with(old),
            // FLOAT(M, D) rounds.
            (Float | Double, _) => false,
            _ => self == next,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = |unsigned: &bool| if *unsigned { " unsigned" } else { "" };
        let size = |bytes: &u8| match bytes {
            1 => "tiny",
            3 => "medium",
            4 => "long",
            _ => "",
        };
        let list = |labels: &[String]| {
            labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect::<Vec<_>>().join(",")
        };
        let digits = |digits: &u8| if *digits > 0 { format!("({digits})") } else { String::new() };
        match self {
            Self::Int { bytes: 2, unsigned } => write!(f, "smallint{}", sign(unsigned)),
            Self::Int { bytes: 4, unsigned } => write!(f, "int{}", sign(unsigned)),
            Self::Int { bytes: 8, unsigned } => write!(f, "bigint{}", sign(unsigned)),
            Self::Int { bytes, unsigned } => write!(f, "{}int{}", size(bytes), sign(unsigned)),
            Self::Decimal { precision, scale, unsigned } => write!(f, "decimal({precision},{scale}){}", sign(unsigned)),
            Self::Bit(bits) => write!(f, "bit({bits})"),
            Self::Time(fraction) => write!(f, "time{}", digits(fraction)),
            Self::DateTime(fraction) => write!(f, "datetime{}", digits(fraction)),
            Self::Timestamp(fraction) => write!(f, "timestamp{}", digits(fraction)),
            Self::Char(length) => write!(f, "char({length})"),
            Self::VarChar(length) => write!(f, "varchar({length})"),
            Self::Binary(length) => write!(f, "binary({length})"),
            Self::VarBinary(length) => write!(f, "varbinary({length})"),
            Self::Text(bytes) => write!(f, "{}text", size(bytes)),
            Self::Blob(bytes) => write!(f, "{}blob", size(bytes)),
            Self::Enum(labels) => write!(f, "enum({})", list(labels)),
            Self::Set(labels) => write!(f, "set({})", list(labels)),
            Self::Opaque(name) | Self::Unknown(name) => f.write_str(name),
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub id: ColumnId,
    pub name: String,
    pub kind: Kind,
    /// Empty unless the kind has one.
    pub charset: String,
    /// Empty for the table's or the character set's own.
    pub collation: String,
    pub nullable: bool,
    pub generated: bool,
    pub auto_increment: bool,
}

impl Field {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }

    /// Whether redefining the column as `next` is known to leave every value as it is.
    pub fn keeps_values_as(&self, next: &Self) -> bool {
        self.kind.keeps_values_as(&next.kind)
            && self.charset == next.charset
            // A server's settings can make a TIMESTAMP NOT NULL unasked.
            && (next.nullable && !matches!(next.kind, Kind::Timestamp(_)) || !self.nullable)
            && (self.auto_increment || !next.auto_increment)
            && !next.generated
    }
}

/// A foreign key whose action changes rows with no trace in the binlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cascade {
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: bool,
    pub on_update: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub fields: Vec<Field>,
    pub key: Vec<ColumnId>,
    /// Ids are never used twice.
    pub next_id: u32,
    pub charset: String,
    pub collation: String,
    pub engine: String,
    pub cascades: Vec<Cascade>,
    pub system_versioned: bool,
    /// Whether it has times in a format from before MariaDB 10.1, whose size the binlog does not tell.
    pub has_old_times: bool,
}

impl Shape {
    pub fn of(schema: &TableSchema) -> Result<Self> {
        Ok(serde_json::from_str(&schema.notes)?)
    }

    pub fn field(&self, id: ColumnId) -> Option<&Field> {
        self.fields.iter().find(|field| field.id == id)
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.is_named(name))
    }

    pub fn new_id(&mut self) -> ColumnId {
        self.next_id += 1;
        ColumnId(self.next_id)
    }

    /// Gives each column the id of its namesake in `earlier`, or one that `earlier` never used.
    pub fn inherit_ids(mut self, earlier: &Self) -> Self {
        self.next_id = earlier.next_id;
        let key = self.key.clone();
        for index in 0..self.fields.len() {
            let namesake = earlier.index_of(&self.fields[index].name).map(|found| earlier.fields[found].id);
            let id = namesake.unwrap_or_else(|| self.new_id());
            if let Some(part) = key.iter().position(|old| *old == self.fields[index].id) {
                self.key[part] = id;
            }
            self.fields[index].id = id;
        }
        self
    }

    /// Whether a row reads the same under both.
    pub fn decodes_like(&self, other: &Self) -> bool {
        let essence = |shape: &Self| {
            let fields = shape.fields.iter().map(|f| (f.id, f.name.clone(), f.kind.clone(), f.charset.clone()));
            (fields.collect::<Vec<_>>(), shape.key.clone())
        };
        essence(self) == essence(other)
    }

    /// Why the binlog cannot keep the table current, if it cannot.
    pub fn why_copied(&self) -> Option<String> {
        if self.system_versioned {
            return Some("it is system-versioned, so its binlog mixes past rows with present ones".into());
        }
        if self.has_old_times {
            return Some("it stores times in the format of MariaDB 5.3; ALTER TABLE … FORCE upgrades them".into());
        }
        let changes_unseen = ["mrg_myisam", "merge", "federated", "connect", "spider", "blackhole"];
        changes_unseen.contains(&self.engine.as_str()).then(|| {
            format!("the binlog does not tell what a table of engine {} holds; InnoDB would stream", self.engine)
        })
    }

    pub fn schema(&self, id: &TableId, name: &TableName) -> TableSchema {
        let column = |field: &Field| Column {
            id: field.id,
            name: field.name.clone(),
            ty: field.kind.logical(),
            declared: field.kind.to_string(),
        };
        TableSchema {
            id: id.clone(),
            name: name.clone(),
            columns: self.fields.iter().map(column).collect(),
            key: self.key.clone(),
            tracking: self.why_copied().map_or(Tracking::Changes, Tracking::Copies),
            notes: serde_json::json!(self).to_string(),
        }
    }
}

/// The most bytes that a character takes.
pub fn charset_width(charset: &str) -> u32 {
    match charset {
        "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" => 4,
        "utf8mb3" | "ujis" | "eucjpms" => 3,
        "ucs2" | "big5" | "cp932" | "euckr" | "gb2312" | "gbk" | "sjis" => 2,
        _ => 1,
    }
}
