//! One column's values, laid out as Arrow wants them.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::NaiveDate;
use driftless_connector::{Error, Result, Values, arrow_type};
use driftless_schema::LogicalType;

pub const ZERO_DATES: &str = "zero and impossible dates, which no sink can hold, became NULL";

enum Data {
    Boolean(Vec<bool>),
    Int16(Vec<i16>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Decimal(Vec<i128>),
    Float32(Vec<f32>),
    Float64(Vec<f64>),
    Interval(Vec<IntervalMonthDayNano>),
    Uuid(Vec<[u8; 16]>),
    Bytes { offsets: Vec<i32>, data: Vec<u8> },
}

/// A `push` that gives `None` was handed a value of another type, and has pushed nothing.
pub struct Builder {
    ty: LogicalType,
    data: Data,
    nulls: NullBufferBuilder,
    /// How many dates became NULL.
    pub replaced: usize,
}

impl Builder {
    pub fn new(ty: LogicalType) -> Self {
        let data = match arrow_type(&ty) {
            DataType::Boolean => Data::Boolean(Vec::new()),
            DataType::Int16 => Data::Int16(Vec::new()),
            DataType::Int32 | DataType::Date32 => Data::Int32(Vec::new()),
            DataType::Int64 | DataType::Timestamp(..) => Data::Int64(Vec::new()),
            DataType::Decimal128(..) => Data::Decimal(Vec::new()),
            DataType::Float32 => Data::Float32(Vec::new()),
            DataType::Float64 => Data::Float64(Vec::new()),
            DataType::Interval(_) => Data::Interval(Vec::new()),
            DataType::FixedSizeBinary(_) => Data::Uuid(Vec::new()),
            _ => Data::Bytes { offsets: vec![0], data: Vec::new() },
        };
        Self { ty, data, nulls: NullBufferBuilder::new(0), replaced: 0 }
    }

    pub fn push_null(&mut self) {
        match &mut self.data {
            Data::Boolean(values) => values.push(false),
            Data::Int16(values) => values.push(0),
            Data::Int32(values) => values.push(0),
            Data::Int64(values) => values.push(0),
            Data::Decimal(values) => values.push(0),
            Data::Float32(values) => values.push(0.0),
            Data::Float64(values) => values.push(0.0),
            Data::Interval(values) => values.push(IntervalMonthDayNano::ZERO),
            Data::Uuid(values) => values.push([0; 16]),
            Data::Bytes { offsets, data } => offsets.push(data.len() as i32),
        }
        self.nulls.append_null();
    }

    /// An integer, a decimal's unscaled digits, days, or microseconds.
    pub(super) fn push_number(&mut self, number: i128) -> Option<()> {
        match &mut self.data {
            Data::Boolean(values) => values.push(number != 0),
            Data::Int16(values) => values.push(number.try_into().ok()?),
            Data::Int32(values) => values.push(number.try_into().ok()?),
            Data::Int64(values) => values.push(number.try_into().ok()?),
            Data::Decimal(values) => values.push(number),
            Data::Interval(values) => values.push(IntervalMonthDayNano::new(0, 0, (number * 1000).try_into().ok()?)),
            _ => return None,
        }
        self.pushed()
    }

    pub(super) fn push_float(&mut self, number: f64) -> Option<()> {
        match &mut self.data {
            Data::Float32(values) => values.push(number as f32),
            Data::Float64(values) => values.push(number),
            _ => return None,
        }
        self.pushed()
    }

    pub(super) fn push_uuid(&mut self, uuid: [u8; 16]) -> Option<()> {
        let Data::Uuid(values) = &mut self.data else { return None };
        values.push(uuid);
        self.pushed()
    }

    pub(super) fn push_bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.push_with(|data| {
            data.extend_from_slice(bytes);
            Some(())
        })
    }

    /// Text or bytes that `write` appends.
    pub(super) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
        let Data::Bytes { offsets, data } = &mut self.data else { return None };
        let start = data.len();
        let Some(end) = write(data).and_then(|()| data.len().try_into().ok()) else {
            data.truncate(start);
            return None;
        };
        offsets.push(end);
        self.pushed()
    }

    /// A date, and for a timestamp its time of day.
    pub(super) fn push_date(&mut self, year: u64, month: u64, day: u64, micros: u64) -> Option<()> {
        let Some(date) = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32) else {
            self.replaced += 1;
            self.push_null();
            return Some(());
        };
        let days = i128::from(date.to_epoch_days());
        self.push_number(if self.ty == LogicalType::Date { days } else { days * 86_400_000_000 + i128::from(micros) })
    }

    pub(super) fn holds_digits_as_text(&self) -> bool {
        matches!(self.data, Data::Bytes { .. })
    }

    fn pushed(&mut self) -> Option<()> {
        self.nulls.append_non_null();
        Some(())
    }

    /// Text is taken for UTF-8.
    pub fn finish(self) -> Result<Values> {
        let ty = self.ty.clone();
        let mut array = self.finish_raw()?;
        if arrow_type(&ty) == DataType::Utf8 {
            // The server lets surrogates into utf8mb3 and utf8mb4.
            let bytes = array.as_binary::<i32>();
            let mended = |_| bytes.iter().map(|text| text.map(String::from_utf8_lossy)).collect();
            array = Arc::new(StringArray::try_from_binary(bytes.clone()).unwrap_or_else(mended));
        }
        Ok(Values { ty, array })
    }

    /// Text stays bytes.
    pub fn finish_raw(mut self) -> Result<ArrayRef> {
        let (layout, nulls) = (arrow_type(&self.ty), self.nulls.finish());
        let (len, buffer) = match self.data {
            Data::Boolean(values) => return Ok(Arc::new(BooleanArray::new(values.into(), nulls))),
            Data::Bytes { offsets, data } => {
                return Ok(Arc::new(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), data.into(), nulls)?));
            }
            Data::Int16(values) => (values.len(), Buffer::from_vec(values)),
            Data::Int32(values) => (values.len(), Buffer::from_vec(values)),
            Data::Int64(values) => (values.len(), Buffer::from_vec(values)),
            Data::Decimal(values) => (values.len(), Buffer::from_vec(values)),
            Data::Float32(values) => (values.len(), Buffer::from_vec(values)),
            Data::Float64(values) => (values.len(), Buffer::from_vec(values)),
            Data::Interval(values) => (values.len(), Buffer::from_vec(values)),
            Data::Uuid(values) => (values.len(), Buffer::from_vec(values.into_flattened())),
        };
        let data = ArrayData::builder(layout).len(len).nulls(nulls).add_buffer(buffer).build();
        Ok(make_array(data.map_err(Error::table)?))
    }
}

pub(super) fn micros(hours: u64, minutes: u64, seconds: u64, fraction: u64) -> u64 {
    ((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + fraction
}
