//! Turns the driver's cells into Arrow columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, FixedSizeBinaryBuilder, Float32Builder,
    Float64Builder, Int16Builder, Int32Builder, Int64Array, Int64Builder, StringArray, StringBuilder,
};
use arrow::datatypes::Int64Type;
use chrono::NaiveDate;
use driftless_connector::{Result, Rows, Values, arrow_type, write_decimal};
use driftless_schema::{Column, LogicalType};
use driftless_source_tracking::dialect::{Attempt, Page};
use tiberius::ColumnData;
use tiberius::time::{DateTime2, Time};

use crate::connection::altered;
use crate::types::Form;

/// A tick is 100 ns.
const TICKS_PER_SECOND: i64 = 10_000_000;
const TICKS_PER_DAY: i64 = 86_400 * TICKS_PER_SECOND;
const DAYS_FROM_YEAR_1_TO_1970: i64 = 719_162;
const DAYS_FROM_1900_TO_1970: i64 = 25_567;
const BROKEN_TEXT: &str = "half a UTF-16 surrogate pair, which UTF-8 cannot hold, became U+FFFD";

pub type Cell = ColumnData<'static>;

/// Gathers rows of these columns.
pub struct PageBuilder<'a> {
    columns: Vec<(&'a Column, Builder)>,
    pub len: usize,
    pub bytes: usize,
}

impl<'a> PageBuilder<'a> {
    pub fn new(columns: impl IntoIterator<Item = &'a Column>) -> Self {
        Self { columns: columns.into_iter().map(|column| (column, Builder::new(column))).collect(), len: 0, bytes: 0 }
    }

    /// `None` stands for NULL. Without a snapshot, DDL can give a cell another type than the catalog showed.
    pub fn push<'c>(&mut self, cells: impl IntoIterator<Item = Option<&'c Cell>>) -> Attempt<()> {
        for ((column, builder), cell) in self.columns.iter_mut().zip(cells) {
            builder
                .push(cell.filter(|cell| !is_null(cell)))
                .ok_or_else(|| altered(format_args!("column {}", column.name)))?;
            self.bytes += match cell {
                Some(ColumnData::String(Some(text))) => text.len() + 4,
                Some(ColumnData::Binary(Some(bytes))) => bytes.len() + 4,
                _ => 8,
            };
        }
        self.len += 1;
        Ok(())
    }

    /// Leaves the builder empty.
    pub fn take(&mut self) -> Result<Page> {
        let (mut columns, mut replaced) = (Vec::new(), Vec::new());
        for (column, builder) in &mut self.columns {
            if let Builder::Utf16(_, broken @ 1..) = builder {
                replaced.push((column.id, std::mem::take(broken), BROKEN_TEXT));
            }
            columns.push((column.id, builder.finish(&column.ty)?));
        }
        self.bytes = 0;
        Ok(Page { rows: Rows { columns, len: std::mem::take(&mut self.len) }, replaced })
    }
}

enum Builder {
    Boolean(BooleanBuilder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    /// With the scale.
    Decimal(Decimal128Builder, u16),
    Date(Date32Builder),
    Ticks(Int64Builder),
    Uuid(FixedSizeBinaryBuilder),
    Bytes(BinaryBuilder),
    /// With the count of values that were not valid.
    Utf16(StringBuilder, usize),
    Text(StringBuilder),
}

impl Builder {
    fn new(column: &Column) -> Self {
        use LogicalType::*;
        match &column.ty {
            Boolean => Self::Boolean(Default::default()),
            Int16 => Self::Int16(Default::default()),
            Int32 => Self::Int32(Default::default()),
            Int64 => Self::Int64(Default::default()),
            Float32 => Self::Float32(Default::default()),
            Float64 => Self::Float64(Default::default()),
            Decimal { scale, .. } => {
                Self::Decimal(Decimal128Builder::new().with_data_type(arrow_type(&column.ty)), *scale)
            }
            Date => Self::Date(Default::default()),
            Time | Timestamp | TimestampTz => Self::Ticks(Default::default()),
            Uuid => Self::Uuid(FixedSizeBinaryBuilder::new(16)),
            Bytes => Self::Bytes(Default::default()),
            _ if Form::of(&column.declared) == Form::Wide => Self::Utf16(Default::default(), 0),
            _ => Self::Text(Default::default()),
        }
    }

    /// `None` if the cell is not of the column's type.
    fn push(&mut self, cell: Option<&Cell>) -> Option<()> {
        use ColumnData::*;
        match (self, cell) {
            (builder, None) => builder.push_null(),
            (Self::Boolean(builder), Some(Bit(value))) => builder.append_option(*value),
            (Self::Int16(builder), Some(U8(value))) => builder.append_option(value.map(i16::from)),
            (Self::Int16(builder), Some(I16(value))) => builder.append_option(*value),
            (Self::Int32(builder), Some(I32(value))) => builder.append_option(*value),
            (Self::Int64(builder), Some(I64(value))) => builder.append_option(*value),
            (Self::Float32(builder), Some(F32(value))) => builder.append_option(*value),
            (Self::Float64(builder), Some(F64(value))) => builder.append_option(*value),
            (Self::Decimal(builder, scale), Some(Numeric(Some(value)))) if *scale == u16::from(value.scale()) => {
                builder.append_value(value.value());
            }
            (Self::Date(builder), Some(cell @ Date(_))) => builder.append_value((ticks(cell)? / TICKS_PER_DAY) as i32),
            (Self::Ticks(builder), Some(cell)) => builder.append_value(ticks(cell)?),
            (Self::Uuid(builder), Some(Guid(Some(value)))) => builder.append_value(value.as_bytes()).ok()?,
            (Self::Bytes(builder), Some(Binary(value))) => builder.append_option(value.as_ref()),
            (Self::Utf16(builder, broken), Some(Binary(Some(bytes)))) => {
                let units = bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair));
                let mut is_broken = false;
                let characters = char::decode_utf16(units).inspect(|character| is_broken |= character.is_err());
                let text: std::string::String = characters.map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
                builder.append_value(text);
                *broken += usize::from(is_broken);
            }
            (Self::Text(builder), Some(String(value))) => builder.append_option(value.as_ref()),
            (Self::Text(builder), Some(cell)) => builder.append_option(to_text(cell)),
            _ => return None,
        }
        Some(())
    }

    fn push_null(&mut self) {
        match self {
            Self::Boolean(builder) => builder.append_null(),
            Self::Int16(builder) => builder.append_null(),
            Self::Int32(builder) => builder.append_null(),
            Self::Int64(builder) | Self::Ticks(builder) => builder.append_null(),
            Self::Float32(builder) => builder.append_null(),
            Self::Float64(builder) => builder.append_null(),
            Self::Decimal(builder, _) => builder.append_null(),
            Self::Date(builder) => builder.append_null(),
            Self::Uuid(builder) => builder.append_null(),
            Self::Bytes(builder) => builder.append_null(),
            Self::Utf16(builder, _) | Self::Text(builder) => builder.append_null(),
        }
    }

    fn finish(&mut self, ty: &LogicalType) -> Result<Values> {
        let array: ArrayRef = match self {
            Self::Ticks(builder) => return moments(&builder.finish(), ty),
            Self::Boolean(builder) => Arc::new(builder.finish()),
            Self::Int16(builder) => Arc::new(builder.finish()),
            Self::Int32(builder) => Arc::new(builder.finish()),
            Self::Int64(builder) => Arc::new(builder.finish()),
            Self::Float32(builder) => Arc::new(builder.finish()),
            Self::Float64(builder) => Arc::new(builder.finish()),
            Self::Decimal(builder, _) => Arc::new(builder.finish()),
            Self::Date(builder) => Arc::new(builder.finish()),
            Self::Uuid(builder) => Arc::new(builder.finish()),
            Self::Bytes(builder) => Arc::new(builder.finish()),
            Self::Utf16(builder, _) | Self::Text(builder) => Arc::new(builder.finish()),
        };
        Ok(Values { ty: ty.clone(), array })
    }
}

/// Times and timestamps hold microseconds. A seventh digit is not rounded away: it widens the column to text.
fn moments(ticks: &Int64Array, ty: &LogicalType) -> Result<Values> {
    if ticks.iter().flatten().any(|ticks| ticks % 10 != 0) {
        let texts: StringArray = ticks.iter().map(|ticks| moment_text(ticks?, ty)).collect();
        return Ok(Values { ty: LogicalType::Text, array: Arc::new(texts) });
    }
    let micros = ticks.unary::<_, Int64Type>(|ticks| ticks / 10);
    Ok(Values { ty: ty.clone(), array: arrow::compute::cast(&micros, &arrow_type(ty))? })
}

/// Since the start of 1970 in UTC, or since midnight for a time.
fn ticks(cell: &Cell) -> Option<i64> {
    let clock = |time: Time| {
        i64::try_from(time.increments()).ok()?.checked_mul(10i64.pow(7u32.checked_sub(time.scale().into())?))
    };
    let day = |date: tiberius::time::Date| i64::from(date.days()) - DAYS_FROM_YEAR_1_TO_1970;
    let both = |moment: DateTime2| Some((day(moment.date()), clock(moment.time())?));
    let (days, clock) = match cell {
        ColumnData::Time(time) => (0, clock((*time)?)?),
        ColumnData::Date(date) => (day((*date)?), 0),
        ColumnData::DateTime2(moment) => both((*moment)?)?,
        ColumnData::DateTimeOffset(moment) => both((*moment)?.datetime2())?,
        ColumnData::SmallDateTime(Some(moment)) => {
            let minutes = i64::from(moment.seconds_fragments());
            (i64::from(moment.days()) - DAYS_FROM_1900_TO_1970, minutes * 60 * TICKS_PER_SECOND)
        }
        // It counts three hundredths of a second, which SQL Server shows, and reads back, as the nearest millisecond.
        ColumnData::DateTime(Some(moment)) => {
            let milliseconds = (i64::from(moment.seconds_fragments()) * 10 + 1) / 3;
            (i64::from(moment.days()) - DAYS_FROM_1900_TO_1970, milliseconds * 10_000)
        }
        _ => return None,
    };
    days.checked_mul(TICKS_PER_DAY)?.checked_add(clock)
}

/// The form that the same value has once its column has widened to text.
fn moment_text(ticks: i64, ty: &LogicalType) -> Option<String> {
    let date = NaiveDate::from_epoch_days(ticks.div_euclid(TICKS_PER_DAY) as i32)?;
    let (seconds, fraction) = (ticks.rem_euclid(TICKS_PER_DAY) / TICKS_PER_SECOND, ticks.rem_euclid(TICKS_PER_SECOND));
    let fraction = format!(".{fraction:07}");
    let fraction = fraction.trim_end_matches(['0', '.']);
    let clock = format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    Some(match ty {
        LogicalType::Date => date.to_string(),
        LogicalType::Time => clock,
        LogicalType::TimestampTz => format!("{date}T{clock}+00:00"),
        _ => format!("{date}T{clock}"),
    })
}

pub fn is_null(cell: &Cell) -> bool {
    use ColumnData::*;
    matches!(
        cell,
        U8(None)
            | I16(None)
            | I32(None)
            | I64(None)
            | F32(None)
            | F64(None)
            | Bit(None)
            | String(None)
            | Guid(None)
            | Binary(None)
            | Numeric(None)
            | Xml(None)
            | DateTime(None)
            | SmallDateTime(None)
            | Time(None)
            | Date(None)
            | DateTime2(None)
            | DateTimeOffset(None)
    )
}

/// Text that `CONVERT` reads back as the same value, under any language setting. Bytes are in hexadecimal.
pub fn to_text(cell: &Cell) -> Option<String> {
    use ColumnData::*;
    match cell {
        U8(value) => value.map(|value| value.to_string()),
        I16(value) => value.map(|value| value.to_string()),
        I32(value) => value.map(|value| value.to_string()),
        I64(value) => value.map(|value| value.to_string()),
        F32(value) => value.map(|value| format!("{value:?}")),
        F64(value) => value.map(|value| format!("{value:?}")),
        Bit(value) => value.map(|value| u8::from(value).to_string()),
        Guid(value) => value.map(|value| value.to_string()),
        String(value) => value.as_deref().map(str::to_owned),
        Xml(value) => value.as_ref().map(|value| value.to_string()),
        Binary(value) => value.as_ref().map(hex::encode),
        Numeric(value) => value.map(|value| {
            let mut text = Default::default();
            write_decimal(&mut text, value.value(), value.scale().into());
            text
        }),
        Date(_) => moment_text(ticks(cell)?, &LogicalType::Date),
        Time(_) => moment_text(ticks(cell)?, &LogicalType::Time),
        DateTimeOffset(_) => moment_text(ticks(cell)?, &LogicalType::TimestampTz),
        DateTime(_) | SmallDateTime(_) | DateTime2(_) => moment_text(ticks(cell)?, &LogicalType::Timestamp),
    }
}
