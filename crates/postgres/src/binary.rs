//! From PostgreSQL's binary values straight into Arrow builders.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, IntervalMonthDayNano};
use arrow::error::ArrowError;
use driftless_connector::{INFINITE_DATE, INFINITE_TIMESTAMP, arrow_type};
use driftless_schema::LogicalType;

use crate::numeric::Numeric;
use crate::{EPOCH_DAYS, EPOCH_MICROS};

pub enum Builder {
    Boolean(BooleanBuilder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Decimal {
        values: Decimal128Builder,
        precision: u8,
        scale: i8,
    },
    Numeric {
        values: StringBuilder,
        text: String,
    },
    Float32(Float32Builder),
    Float64(Float64Builder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Time(Time64MicrosecondBuilder),
    Interval(IntervalMonthDayNanoBuilder),
    Uuid(FixedSizeBinaryBuilder),
    Bytes(BinaryBuilder),
    /// Checked as UTF-8 all at once, in `finish`. `header` is the length of jsonb's version.
    Text {
        values: BinaryBuilder,
        header: usize,
    },
    List {
        items: Box<Builder>,
        ends: Vec<i32>,
        nulls: NullBufferBuilder,
    },
}

impl Builder {
    pub fn new(ty: &LogicalType, rows: usize) -> Self {
        use LogicalType::*;
        let bytes = || BinaryBuilder::with_capacity(rows, rows * 8);
        match (ty, arrow_type(ty)) {
            (Boolean, _) => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            (Int16, _) => Self::Int16(PrimitiveBuilder::with_capacity(rows)),
            (Int32, _) => Self::Int32(PrimitiveBuilder::with_capacity(rows)),
            (Int64, _) => Self::Int64(PrimitiveBuilder::with_capacity(rows)),
            (_, layout @ arrow::datatypes::DataType::Decimal128(precision, scale)) => {
                Self::Decimal { values: PrimitiveBuilder::with_capacity(rows).with_data_type(layout), precision, scale }
            }
            (Decimal { .. } | Numeric, _) => {
                Self::Numeric { values: StringBuilder::with_capacity(rows, 0), text: String::new() }
            }
            (Float32, _) => Self::Float32(PrimitiveBuilder::with_capacity(rows)),
            (Float64, _) => Self::Float64(PrimitiveBuilder::with_capacity(rows)),
            (Date, _) => Self::Date(PrimitiveBuilder::with_capacity(rows)),
            (Timestamp | TimestampTz, layout) => {
                Self::Timestamp(PrimitiveBuilder::with_capacity(rows).with_data_type(layout))
            }
            (Time, _) => Self::Time(PrimitiveBuilder::with_capacity(rows)),
            (Interval, _) => Self::Interval(PrimitiveBuilder::with_capacity(rows)),
            (Uuid, _) => Self::Uuid(FixedSizeBinaryBuilder::with_capacity(rows, 16)),
            (Bytes, _) => Self::Bytes(bytes()),
            (Jsonb | Json | Text, _) => Self::Text { values: bytes(), header: usize::from(*ty == Jsonb) },
            (List(element), _) => Self::List {
                items: Box::new(Self::new(element, rows)),
                ends: vec![0],
                nulls: NullBufferBuilder::new(rows),
            },
        }
    }

    /// `None` for a value that does not fit the builder's type; the caller then pushes NULL in its place.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Option<()> {
        match self {
            Self::Boolean(values) => values.append_value(*bytes.first()? != 0),
            Self::Int16(values) => values.append_value(i16::from_be_bytes(bytes.try_into().ok()?)),
            Self::Int32(values) => values.append_value(i32::from_be_bytes(bytes.try_into().ok()?)),
            Self::Int64(values) => values.append_value(i64::from_be_bytes(bytes.try_into().ok()?)),
            Self::Decimal { values, precision, scale } => {
                values.append_value(Numeric::parse(bytes)?.unscaled((*precision).into(), (*scale).into())?);
            }
            Self::Numeric { values, text } => {
                text.clear();
                Numeric::parse(bytes)?.write_text(text);
                values.append_value(text);
            }
            Self::Float32(values) => values.append_value(f32::from_be_bytes(bytes.try_into().ok()?)),
            Self::Float64(values) => values.append_value(f64::from_be_bytes(bytes.try_into().ok()?)),
            Self::Date(values) => values.append_value(match i32::from_be_bytes(bytes.try_into().ok()?) {
                days @ (i32::MIN | i32::MAX) => INFINITE_DATE * days.signum(),
                days => days.checked_add(EPOCH_DAYS)?,
            }),
            Self::Timestamp(values) => values.append_value(match i64::from_be_bytes(bytes.try_into().ok()?) {
                micros @ (i64::MIN | i64::MAX) => INFINITE_TIMESTAMP * micros.signum(),
                micros => micros.checked_add(EPOCH_MICROS).filter(|micros| *micros != INFINITE_TIMESTAMP)?,
            }),
            Self::Time(values) => values.append_value(i64::from_be_bytes(bytes.try_into().ok()?)),
            Self::Interval(values) => {
                let mut rest = bytes;
                let nanoseconds = i64::from_be_bytes(take(&mut rest)?).checked_mul(1000)?;
                let (days, months) = (i32::from_be_bytes(take(&mut rest)?), i32::from_be_bytes(take(&mut rest)?));
                values.append_value(IntervalMonthDayNano { months, days, nanoseconds });
            }
            Self::Uuid(values) => values.append_value(bytes).ok()?,
            Self::Bytes(values) => values.append_value(bytes),
            Self::Text { values, header } => values.append_value(bytes.get(*header..)?),
            Self::List { items, ends, nulls } => {
                push_items(items, bytes)?;
                ends.push(items.len().try_into().ok()?);
                nulls.append_non_null();
            }
        }
        Some(())
    }

    #[inline]
    pub fn push_null(&mut self) {
        match self {
            Self::Boolean(values) => values.append_null(),
            Self::Int16(values) => values.append_null(),
            Self::Int32(values) => values.append_null(),
            Self::Date(values) => values.append_null(),
            Self::Int64(values) => values.append_null(),
            Self::Decimal { values, .. } => values.append_null(),
            Self::Numeric { values, .. } => values.append_null(),
            Self::Float32(values) => values.append_null(),
            Self::Float64(values) => values.append_null(),
            Self::Timestamp(values) => values.append_null(),
            Self::Time(values) => values.append_null(),
            Self::Interval(values) => values.append_null(),
            Self::Uuid(values) => values.append_null(),
            Self::Bytes(values) | Self::Text { values, .. } => values.append_null(),
            // This also covers the items that a list which did not fit left behind.
            Self::List { items, ends, nulls } => {
                ends.push(items.len() as i32);
                nulls.append_null();
            }
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Text { mut values, .. } => Arc::new(StringArray::try_from_binary(values.finish())?),
            Self::List { items, ends, mut nulls } => {
                let items = items.finish()?;
                let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                Arc::new(ListArray::try_new(field, OffsetBuffer::new(ends.into()), items, nulls.finish())?)
            }
            _ => self.scalars().finish(),
        })
    }

    fn len(&mut self) -> usize {
        self.scalars().len()
    }

    /// The builder of the values, or of a list's items.
    fn scalars(&mut self) -> &mut dyn ArrayBuilder {
        match self {
            Self::Boolean(values) => values,
            Self::Int16(values) => values,
            Self::Int32(values) => values,
            Self::Int64(values) => values,
            Self::Decimal { values, .. } => values,
            Self::Numeric { values, .. } => values,
            Self::Float32(values) => values,
            Self::Float64(values) => values,
            Self::Date(values) => values,
            Self::Timestamp(values) => values,
            Self::Time(values) => values,
            Self::Interval(values) => values,
            Self::Uuid(values) => values,
            Self::Bytes(values) | Self::Text { values, .. } => values,
            Self::List { items, .. } => items.scalars(),
        }
    }
}

fn push_items(items: &mut Builder, mut array: &[u8]) -> Option<()> {
    const LENGTH_AND_LOWER_BOUND: usize = 8;
    let dimensions = i32::from_be_bytes(take(&mut array)?);
    let _flags_and_element_type: [u8; 8] = take(&mut array)?;
    match dimensions {
        0 => return Some(()),
        1 => array = array.get(LENGTH_AND_LOWER_BOUND..)?,
        _ => return None,
    }
    while !array.is_empty() {
        match take_value(&mut array)? {
            Some(item) => items.push(item)?,
            None => items.push_null(),
        }
    }
    Some(())
}

/// Takes a fixed number of bytes off the front.
#[inline]
pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (head, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*head)
}

/// Takes a value that follows its length, where a negative length means NULL.
#[inline]
pub fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(i32::from_be_bytes(take(bytes)?)) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// Passes each cell of a binary COPY's message, past its header, to `push`, and gives the number of rows. The server
/// sends whole rows in each message.
#[inline]
pub fn copy_rows<C>(
    mut message: &[u8],
    columns: &mut [C],
    push: impl Fn(&mut C, Option<&[u8]>) -> Option<()>,
) -> Option<usize> {
    const TRAILER: i16 = -1;
    let mut rows = 0;
    while take(&mut message).is_some_and(|count| i16::from_be_bytes(count) != TRAILER) {
        for column in &mut *columns {
            push(column, take_value(&mut message)?)?;
        }
        rows += 1;
    }
    Some(rows)
}
