//! The event that names a table and says how its next rows are laid out.

use driftless_schema::TableName;

use crate::bytes::Reader;
use crate::shape::{Field, Kind, Shape, charset_width};
use crate::sql::Dialect;

/// A column's type as the log has it: enough to find a cell's end, and too little to read it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Int(u8),
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    Bit(u8),
    Year,
    Date,
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// With the most bytes.
    Char(u32),
    VarChar(u32),
    /// With the bytes of a value.
    Enum(u8),
    Set(u8),
    /// With the bytes of a length.
    Blob(u8),
    Json(u8),
    Compressed(u8),
}

/// Where a cell ends.
#[derive(Clone, Copy, Debug)]
pub(super) enum Size {
    Fixed(usize),
    Prefixed(usize),
}

impl Wire {
    fn parse(code: u8, meta: &mut Reader) -> Option<Self> {
        Some(match code {
            1 | 2 => Self::Int(code),
            9 => Self::Int(3),
            3 => Self::Int(4),
            8 => Self::Int(8),
            4 => meta.byte().map(|_| Self::Float)?,
            5 => meta.byte().map(|_| Self::Double)?,
            10 | 14 => Self::Date,
            13 => Self::Year,
            15 => Self::VarChar(meta.int(2)? as u32),
            16 => Self::Bit(meta.byte()?.checked_add(meta.byte()?.checked_mul(8)?)?),
            17 => Self::Timestamp(meta.byte()?),
            18 => Self::DateTime(meta.byte()?),
            19 => Self::Time(meta.byte()?),
            140 => Self::Compressed(meta.byte()?),
            141 => Self::Compressed(if meta.int(2)? > 255 { 2 } else { 1 }),
            245 => Self::Json(meta.byte()?),
            246 => Self::Decimal { precision: meta.byte()?, scale: meta.byte()? },
            242 | 252 | 255 => Self::Blob(meta.byte()?),
            254 => match (meta.byte()?, meta.byte()?) {
                (247, bytes) => Self::Enum(bytes),
                (248, bytes) => Self::Set(bytes),
                // The two high bits of the length hide in the type.
                (code, low) => Self::Char(u32::from(!code & 0x30) << 4 | u32::from(low)),
            },
            _ => return None,
        })
    }

    fn size(self) -> Size {
        let digits = |count: u8| usize::from(count / 9) * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][usize::from(count % 9)];
        let fraction = |digits: u8| usize::from(digits.div_ceil(2));
        match self {
            Self::Int(bytes) | Self::Enum(bytes) | Self::Set(bytes) => Size::Fixed(bytes.into()),
            Self::Decimal { precision, scale } => Size::Fixed(digits(precision.saturating_sub(scale)) + digits(scale)),
            Self::Float => Size::Fixed(4),
            Self::Double => Size::Fixed(8),
            Self::Bit(bits) => Size::Fixed(bits.div_ceil(8).into()),
            Self::Year => Size::Fixed(1),
            Self::Date => Size::Fixed(3),
            Self::Time(digits) => Size::Fixed(3 + fraction(digits)),
            Self::DateTime(digits) => Size::Fixed(5 + fraction(digits)),
            Self::Timestamp(digits) => Size::Fixed(4 + fraction(digits)),
            Self::Char(most) | Self::VarChar(most) => Size::Prefixed(if most > 255 { 2 } else { 1 }),
            Self::Blob(prefix) | Self::Json(prefix) | Self::Compressed(prefix) => Size::Prefixed(prefix.into()),
        }
    }

    fn fits(self, field: &Field) -> bool {
        let width = charset_width(&field.charset);
        self == match field.kind {
            Kind::Unknown(_) => self,
            Kind::Int { bytes, .. } => Self::Int(bytes),
            Kind::Decimal { precision, scale, .. } => Self::Decimal { precision, scale },
            Kind::Float => Self::Float,
            Kind::Double => Self::Double,
            Kind::Bit(bits) => Self::Bit(bits),
            Kind::Year => Self::Year,
            Kind::Date => Self::Date,
            Kind::Time(digits) => Self::Time(digits),
            Kind::DateTime(digits) => Self::DateTime(digits),
            Kind::Timestamp(digits) => Self::Timestamp(digits),
            Kind::Char(length) | Kind::Binary(length) => Self::Char(length.saturating_mul(width)),
            Kind::Uuid | Kind::Inet6 => Self::Char(16),
            Kind::Inet4 => Self::Char(4),
            Kind::Enum(_) => return matches!(self, Self::Enum(_)),
            Kind::Set(_) => return matches!(self, Self::Set(_)),
            Kind::Json => return matches!(self, Self::Json(_)),
            Kind::Opaque(_) => return matches!(self, Self::Blob(_) | Self::VarChar(_)),
            _ if matches!(self, Self::Compressed(_)) => self,
            Kind::VarChar(length) | Kind::VarBinary(length) => Self::VarChar(length.saturating_mul(width)),
            Kind::Text(prefix) | Kind::Blob(prefix) => Self::Blob(prefix),
        }
    }
}

#[derive(Debug)]
pub struct TableMap {
    pub name: TableName,
    /// Empty if one of them is of a type that is not known.
    pub(super) columns: Vec<(Wire, Size)>,
    /// What `binlog_row_metadata = FULL` adds.
    extras: Vec<u8>,
}

impl TableMap {
    /// The number by which rows refer to the table.
    pub fn number(body: &[u8]) -> Option<u64> {
        Reader(body).int(6)
    }

    pub fn parse(body: &[u8], dialect: &Dialect) -> Option<Self> {
        let mut body = Reader(body);
        body.take(8)?;
        let mut name = || body.prefixed(1).and_then(|name| body.byte().map(|_| String::from_utf8_lossy(name)));
        let name = dialect.table_name(&name()?, &name()?);
        let (codes, mut meta) = (body.packed_bytes()?, Reader(body.packed_bytes()?));
        body.take(codes.len().div_ceil(8))?;
        let columns = codes.iter().map(|code| Wire::parse(*code, &mut meta).map(|wire| (wire, wire.size())));
        Some(Self { name, columns: columns.collect::<Option<_>>().unwrap_or_default(), extras: body.0.to_vec() })
    }

    /// How to read each column of `shape`, or `None` if the rows are not of that shape. Columns past its last are the
    /// hidden ones of an index on an expression or a hash.
    pub fn kinds(&self, shape: &Shape) -> Option<Vec<Kind>> {
        const NAMES: u8 = 4;
        const SET_LABELS: u8 = 5;
        const ENUM_LABELS: u8 = 6;
        let (mut names, mut sets, mut enums) = (self.extra(NAMES), self.extra(SET_LABELS), self.extra(ENUM_LABELS));
        let mut kinds = Vec::new();
        for (index, field) in shape.fields.iter().enumerate() {
            let (wire, _) = self.columns.get(index).filter(|(wire, _)| wire.fits(field))?;
            if let Some(names) = &mut names {
                field.is_named(&String::from_utf8_lossy(names.packed_bytes()?)).then_some(())?;
            }
            let logged = match wire {
                Wire::Enum(_) => enums.as_mut().and_then(labels),
                Wire::Set(_) => sets.as_mut().and_then(labels),
                _ => None,
            };
            let mut kind = field.kind.clone();
            if let Kind::Enum(labels) | Kind::Set(labels) = &mut kind {
                match logged.filter(|_| field.charset == "utf8mb4") {
                    Some(logged) => *labels = logged,
                    // The catalog shows a character past U+FFFF as `?`. Labels from there on are fetched.
                    None if charset_width(&field.charset) == 4 || field.charset == "binary" => {
                        labels.truncate(labels.iter().take_while(|label| !label.contains('?')).count());
                    }
                    None => {}
                }
            }
            kinds.push(if matches!(wire, Wire::Compressed(_)) { Kind::Unknown(kind.to_string()) } else { kind });
        }
        Some(kinds)
    }

    fn extra(&self, wanted: u8) -> Option<Reader<'_>> {
        let mut extras = Reader(&self.extras);
        std::iter::from_fn(|| Some((extras.byte()?, Reader(extras.packed_bytes()?))))
            .find_map(|(tag, value)| (tag == wanted).then_some(value))
    }
}

fn labels(reader: &mut Reader) -> Option<Vec<String>> {
    (0..reader.packed()?).map(|_| Some(String::from_utf8_lossy(reader.packed_bytes()?).into_owned())).collect()
}
