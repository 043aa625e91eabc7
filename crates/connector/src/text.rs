//! The text form of every logical type: what a value looks like in a column that has widened to text.

use std::fmt::{LowerExp, Write};

use arrow::array::{Array, AsArray, StringArray, StringBuilder};
use arrow::datatypes::*;
use chrono::{Datelike, NaiveDate};
use driftless_schema::LogicalType::{self, *};

use crate::{INFINITE_DATE, INFINITE_TIMESTAMP, write_decimal};

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(crate) fn to_text(ty: &LogicalType, array: &dyn Array) -> StringArray {
    if let Some(strings) = array.as_string_opt() {
        return strings.clone();
    }
    let mut builder = StringBuilder::with_capacity(array.len(), array.len() * 8);
    let mut text = String::new();
    for row in 0..array.len() {
        text.clear();
        builder.append_option(array.is_valid(row).then(|| write_value(&mut text, ty, array, row)).map(|_| &text));
    }
    builder.finish()
}

fn write_value(out: &mut String, ty: &LogicalType, array: &dyn Array, row: usize) -> std::fmt::Result {
    match ty {
        Boolean => write!(out, "{}", array.as_boolean().value(row)),
        Int16 => write!(out, "{}", array.as_primitive::<Int16Type>().value(row)),
        Int32 => write!(out, "{}", array.as_primitive::<Int32Type>().value(row)),
        Int64 => write!(out, "{}", array.as_primitive::<Int64Type>().value(row)),
        Decimal { scale, .. } if array.data_type().is_numeric() => {
            write_decimal(out, array.as_primitive::<Decimal128Type>().value(row), usize::from(*scale));
            Ok(())
        }
        Float32 => write_float(out, array.as_primitive::<Float32Type>().value(row)),
        Float64 => write_float(out, array.as_primitive::<Float64Type>().value(row)),
        Date => match array.as_primitive::<Date32Type>().value(row) {
            days if days.saturating_abs() == INFINITE_DATE => write_infinity(out, days < 0),
            days => write_date(out, days.into()),
        },
        Timestamp | TimestampTz => match array.as_primitive::<TimestampMicrosecondType>().value(row) {
            micros if micros.saturating_abs() == INFINITE_TIMESTAMP => write_infinity(out, micros < 0),
            micros => {
                write_date(out, micros.div_euclid(MICROS_PER_DAY))?;
                out.push('T');
                write_clock(out, micros.rem_euclid(MICROS_PER_DAY))?;
                out.write_str(if *ty == TimestampTz { "+00:00" } else { "" })
            }
        },
        Time => write_clock(out, array.as_primitive::<Time64MicrosecondType>().value(row)),
        Interval => {
            let interval = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
            for (count, unit) in [(interval.months, "months"), (interval.days, "days")] {
                if count != 0 {
                    write!(out, "{count} {unit} ")?;
                }
            }
            write_clock(out, interval.nanoseconds / 1000)
        }
        Uuid => write!(out, "{}", uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default()),
        Bytes => out.write_str(&hex::encode(array.as_binary::<i32>().value(row))),
        List(element) => write_json_array(out, element, &array.as_list::<i32>().value(row)),
        Decimal { .. } | Numeric | Jsonb | Json | Text => out.write_str(array.as_string::<i32>().value(row)),
    }
}

/// The shortest digits that read back as the same number.
fn write_float<F: Into<f64> + Copy + std::fmt::Display + LowerExp>(out: &mut String, value: F) -> std::fmt::Result {
    match value.into() {
        f64::INFINITY => out.write_str("Infinity"),
        f64::NEG_INFINITY => out.write_str("-Infinity"),
        wide if wide != 0.0 && !(1e-4..1e15).contains(&wide.abs()) => write!(out, "{value:e}"),
        _ => write!(out, "{value}"),
    }
}

fn write_infinity(out: &mut String, negative: bool) -> std::fmt::Result {
    out.write_str(if negative { "-infinity" } else { "infinity" })
}

/// Databases hold years past chrono's range, so the 400-year cycles of the calendar are counted apart.
fn write_date(out: &mut String, days_since_1970: i64) -> std::fmt::Result {
    const CYCLE_DAYS: i64 = 146_097;
    let date = NaiveDate::from_epoch_days(days_since_1970.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
    let year = i64::from(date.year()) + 400 * days_since_1970.div_euclid(CYCLE_DAYS);
    write!(out, "{}{:04}-{:02}-{:02}", if year < 0 { "-" } else { "" }, year.abs(), date.month(), date.day())
}

fn write_clock(out: &mut String, micros: i64) -> std::fmt::Result {
    let (seconds, fraction) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    let sign = if micros < 0 { "-" } else { "" };
    write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction > 0 {
        write!(out, ".{fraction:06}")?;
        out.truncate(out.trim_end_matches('0').len());
    }
    Ok(())
}

fn write_json_array(out: &mut String, element: &LogicalType, items: &dyn Array) -> std::fmt::Result {
    let is_number = element.is_integer() || matches!(element, Decimal { .. } | Numeric | Float32 | Float64);
    out.push('[');
    for (index, item) in to_text(element, items).iter().enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        match item {
            None => out.push_str("null"),
            Some(text) if matches!(element, Boolean | Jsonb | Json | List(_)) => out.push_str(text),
            Some(text) if is_number && text.ends_with(|last: char| last.is_ascii_digit()) => out.push_str(text),
            Some(text) => write!(out, "{}", serde_json::Value::from(text))?,
        }
    }
    out.write_char(']')
}

#[cfg(test)]
mod tests {
    use arrow::array::*;

    use super::*;

    fn texts(ty: LogicalType, array: impl Array) -> Vec<String> {
        to_text(&ty, &array).iter().map(|text| text.unwrap_or("NULL").to_owned()).collect()
    }

    #[test]
    fn dates_are_iso_8601_in_any_year() {
        let days = Date32Array::from(vec![Some(19_908), Some(-719_529), Some(2_145_042_905), Some(-i32::MAX), None]);
        assert_eq!(texts(Date, days), ["2024-07-04", "-0001-12-31", "5874897-12-31", "-infinity", "NULL"]);
        let micros = TimestampMicrosecondArray::from(vec![-500_000, 0]);
        assert_eq!(texts(TimestampTz, micros), ["1969-12-31T23:59:59.5+00:00", "1970-01-01T00:00:00+00:00"]);
    }

    #[test]
    fn numbers_keep_every_digit() {
        let floats = Float64Array::from(vec![0.1, 1e300, 4_503_599_627_370_497.0, -0.0, f64::NAN]);
        assert_eq!(texts(Float64, floats), ["0.1", "1e300", "4.503599627370497e15", "-0", "NaN"]);
        let cents = Decimal128Array::from(vec![-5, 1000]);
        assert_eq!(texts(Decimal { digits: 4, scale: 2 }, cents), ["-0.05", "10.00"]);
    }

    #[test]
    fn lists_are_json() {
        let list = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(1.5), None, Some(f64::NAN)])]);
        assert_eq!(texts(List(Box::new(Float64)), list), [r#"[1.5, null, "NaN"]"#]);
    }
}
