//! `CONVERT`, and the implicit conversions that follow the same rules.

use chrono::{Datelike, NaiveDate, NaiveTime, Timelike};

use super::types::Kind::*;
use super::types::{DAYS_TO_1900, MAX, TICKS_PER_DAY, TICKS_PER_SECOND, Type, Value};
use crate::error::{Result, error, fail, unknown};

/// Cuts strings short without a word, as `CONVERT` does.
pub fn convert(value: &Value, from: Type, to: Type, style: Option<i128>) -> Result<Value> {
    let refuse = || unknown(format!("conversion from {} to {} in style {style:?}", from.kind.name(), to.kind.name()));
    let is_textual = to.kind.is_string() || to.kind == Xml || to.kind >= HierarchyId;
    let text = || value.as_string().unwrap_or_default();
    match (value, style) {
        (Value::Null, _) => Ok(Value::Null),
        (Value::Text(_), Some(2)) if to.kind.is_binary() => {
            fit_bytes(hex::decode(text()).map_err(|_| error(8114, "Error converting data type to varbinary."))?, to)
        }
        (_, Some(_)) => refuse(),
        _ if from == to => Ok(value.clone()),
        (Value::Variant(inner), _) => convert(&inner.1, inner.0, to, None),
        _ if to.kind == Variant && from.max_length() == MAX => fail(206, "Operand type clash with sql_variant."),
        _ if to.kind == Variant => Ok(Value::Variant((from, value.clone()).into())),
        (Value::Exact(number), _) if to.kind.is_exact() => fit_exact(*number, from.scale, to),
        (Value::Exact(number), _) if matches!(to.kind, Real | Float) => {
            parse_float(&decimal_text(*number, from.scale), to)
        }
        (Value::Exact(number), _) if is_textual && !matches!(from.kind, Money | SmallMoney) => {
            fit_text(&decimal_text(*number, from.scale).encode_utf16().collect::<Vec<_>>(), to)
        }
        (Value::Float(number), _) if matches!(to.kind, Real | Float) => parse_float(&number.to_string(), to),
        (Value::Float(number), _) if to.kind.is_exact() => parse_exact(&format!("{number:.12}"), to),
        (Value::Moment(ticks, offset), _) if to.kind.is_temporal() => Ok(fit_moment(*ticks, *offset, to)),
        (Value::Moment(ticks, _), _) if is_textual && from.kind == Date => {
            let date = NaiveDate::from_num_days_from_ce_opt((ticks / TICKS_PER_DAY) as i32 + 1).unwrap_or_default();
            fit_text(&date.to_string().encode_utf16().collect::<Vec<_>>(), to)
        }
        (Value::Text(units), _) if is_textual => fit_text(units, to),
        (Value::Text(_), _) if to.kind.is_exact() && to.kind < SmallMoney && text().contains('.') => {
            fail(245, format!("Conversion failed when converting '{}' to an integer.", text()))
        }
        (Value::Text(_), _) if to.kind.is_exact() => parse_exact(text().trim(), to),
        (Value::Text(_), _) if matches!(to.kind, Real | Float) => parse_float(text().trim(), to),
        (Value::Text(_), _) if to.kind.is_temporal() => {
            parse_moment(text().trim(), to).ok_or_else(|| error(241, "Conversion failed for a date or time."))
        }
        (Value::Text(_), _) if to.kind == Guid => match uuid::Uuid::try_parse(&text()) {
            Ok(guid) => Ok(Value::Bytes(guid.to_bytes_le().into())),
            Err(_) => fail(8169, "Conversion failed when converting to uniqueidentifier."),
        },
        (Value::Text(units), _) if to.kind.is_binary() && matches!(from.kind, NChar | NVarChar) => {
            fit_bytes(units.iter().flat_map(|unit| unit.to_le_bytes()).collect(), to)
        }
        (Value::Bytes(bytes), _) if to.kind.is_binary() => fit_bytes(bytes.to_vec(), to),
        (Value::Bytes(bytes), _) if matches!(to.kind, NChar | NVarChar) && from.kind.is_binary() => {
            let unit = |pair: &[u8]| u16::from_le_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
            fit_text(&bytes.chunks(2).map(unit).collect::<Vec<_>>(), to)
        }
        _ => refuse(),
    }
}

/// Converts for storage in a column, which refuses a string that is too long.
pub fn assign(value: &Value, from: Type, to: Type) -> Result<Value> {
    let length = match (to.kind, convert(value, from, Type { length: MAX, ..to }, None)?) {
        (Char | VarChar | NChar | NVarChar, Value::Text(units)) => units.len(),
        (Binary | VarBinary, Value::Bytes(bytes)) => bytes.len(),
        _ => 0,
    };
    if to.length != MAX && length > to.length as usize {
        return fail(2628, "String or binary data would be truncated.");
    }
    convert(value, from, to, None)
}

/// Rounds, but cuts the fraction off for an integer type.
pub fn fit_exact(number: i128, scale: u8, to: Type) -> Result<Value> {
    let fitted = match to.scale.checked_sub(scale) {
        _ if to.kind == Bit => Some((number != 0).into()),
        Some(more) => number.checked_mul(10i128.pow(more.into())),
        None => {
            let unit = 10i128.pow((scale - to.scale).into());
            Some((number + if to.kind <= BigInt { 0 } else { number.signum() * (unit / 2) }) / unit)
        }
    };
    let fits = |number: &i128| match to.kind {
        TinyInt => u8::try_from(*number).is_ok(),
        SmallInt => i16::try_from(*number).is_ok(),
        Int | SmallMoney => i32::try_from(*number).is_ok(),
        BigInt | Money => i64::try_from(*number).is_ok(),
        _ => number.abs() < 10i128.pow(to.precision.into()),
    };
    fitted.filter(fits).map(Value::Exact).ok_or_else(|| error(8115, "Arithmetic overflow error."))
}

fn decimal_text(number: i128, scale: u8) -> String {
    let digits = format!("{:01$}", number.unsigned_abs(), usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    format!("{}{whole}{}{fraction}", if number < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

fn parse_exact(text: &str, to: Type) -> Result<Value> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    match format!("{whole}{fraction}").parse() {
        Ok(number) if fraction.len() <= 38 => fit_exact(number, fraction.len() as u8, to),
        _ => fail(245, format!("Conversion failed when converting '{text}' to {}.", to.kind.name())),
    }
}

fn parse_float(text: &str, to: Type) -> Result<Value> {
    let number = text.parse::<f64>().ok().map(|wide| if to.kind == Real { f64::from(wide as f32) } else { wide });
    number
        .filter(|number| number.is_finite())
        .map(Value::Float)
        .ok_or_else(|| error(8114, "Error converting to float."))
}

fn fit_text(units: &[u16], to: Type) -> Result<Value> {
    let in_code_page = |unit: &u16| if to.kind.is_narrow() && *unit > 0xff { u16::from(b'?') } else { *unit };
    Ok(Value::Text(fit_length(units.iter().map(in_code_page).collect(), to, b' '.into()).into()))
}

fn fit_bytes(bytes: Vec<u8>, to: Type) -> Result<Value> {
    Ok(Value::Bytes(fit_length(bytes, to, 0).into()))
}

fn fit_length<T: Clone>(mut items: Vec<T>, to: Type, padding: T) -> Vec<T> {
    match usize::try_from(to.length) {
        Ok(length) if matches!(to.kind, Char | NChar | Binary) => items.resize(length, padding),
        Ok(length) => items.truncate(length),
        Err(_) => {}
    }
    items
}

fn fit_moment(ticks: i64, offset: i16, to: Type) -> Value {
    let local = ticks + i64::from(offset) * 60 * TICKS_PER_SECOND;
    let round = |ticks: i64, unit: i64| (ticks + unit / 2) / unit * unit;
    let unit = 10i64.pow(7 - u32::from(to.scale));
    let fitted = match to.kind {
        DateTimeOffset => return Value::Moment(round(ticks, unit), offset),
        Date => local - local % TICKS_PER_DAY,
        Time => round(local % TICKS_PER_DAY, unit) + DAYS_TO_1900 * TICKS_PER_DAY,
        SmallDateTime => round(local, 60 * TICKS_PER_SECOND),
        DateTime => {
            let fraction = local % TICKS_PER_SECOND;
            local - fraction + (round(fraction * 300, TICKS_PER_SECOND) + 150) / 300
        }
        _ => round(local, unit),
    };
    Value::Moment(fitted, 0)
}

/// Only ISO 8601, in the forms that mean the same under every `SET LANGUAGE`.
fn parse_moment(text: &str, to: Type) -> Option<Value> {
    let is_legacy = matches!(to.kind, DateTime | SmallDateTime);
    let (date, rest) = match NaiveDate::parse_and_remainder(text, "%Y-%m-%d") {
        Ok((_, rest)) if is_legacy && !rest.starts_with('T') => return None,
        Ok((date, rest)) => (date, rest.trim_start_matches(['T', ' '])),
        Err(_) => (NaiveDate::from_ymd_opt(1900, 1, 1)?, text),
    };
    let (clock, zone) = match rest {
        "" => (NaiveTime::MIN, ""),
        _ => NaiveTime::parse_and_remainder(rest, "%H:%M:%S%.f").ok()?,
    };
    let offset = match zone.trim() {
        "" | "Z" => 0,
        zone => zone.parse::<chrono::FixedOffset>().ok()?.local_minus_utc(),
    };
    if is_legacy && (offset != 0 || clock.nanosecond() % 1_000_000 != 0) {
        return None;
    }
    let seconds = i64::from(date.num_days_from_ce() - 1) * 86_400 + i64::from(clock.num_seconds_from_midnight());
    let ticks = (seconds - i64::from(offset)) * TICKS_PER_SECOND + i64::from(clock.nanosecond() / 100);
    Some(fit_moment(ticks, (offset / 60) as i16, to))
}
