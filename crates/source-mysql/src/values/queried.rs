//! Cells as a prepared statement gives them. Unlike a plain query's text, its floats are exact.

use mysql_async::Value;

use super::builder::{Builder, micros};
use super::packed::write_whole;
use crate::bytes::big_endian;
use crate::shape::Kind;

impl Builder {
    /// `None` if the value is not one of `kind`.
    pub fn push_queried(&mut self, kind: &Kind, value: &Value) -> Option<()> {
        match *value {
            Value::NULL => {
                self.push_null();
                Some(())
            }
            Value::Int(number) if matches!(kind, Kind::Unknown(_)) => self.push_bytes(number.to_string().as_bytes()),
            Value::Int(number) => self.push_number(number.into()),
            Value::UInt(number) => self.push_number(number.into()),
            Value::Float(number) => self.push_float(number.into()),
            Value::Double(number) => self.push_float(number),
            Value::Date(year, month, day, hours, minutes, seconds, fraction) => {
                let time = micros(hours.into(), minutes.into(), seconds.into(), fraction.into());
                self.push_date(year.into(), month.into(), day.into(), time)
            }
            Value::Time(is_negative, days, hours, minutes, seconds, fraction) => {
                let hours = u64::from(days.min(1 << 16)) * 24 + u64::from(hours);
                let length = i128::from(micros(hours, minutes.into(), seconds.into(), fraction.into()));
                self.push_number(if is_negative { -length } else { length })
            }
            Value::Bytes(ref bytes) => match kind {
                Kind::Decimal { scale, .. } => self.push_digits(bytes, usize::from(*scale)),
                Kind::Bit(_) => self.push_number(big_endian(bytes).into()),
                Kind::Uuid => self.push_uuid(uuid::Uuid::try_parse_ascii(bytes).ok()?.into_bytes()),
                _ => self.push_bytes(bytes),
            },
        }
    }

    fn push_digits(&mut self, text: &[u8], scale: usize) -> Option<()> {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        let is_negative = digits.len() < text.len();
        if self.holds_digits_as_text() {
            return self.push_with(|out| {
                out.extend(is_negative.then_some(b'-'));
                write_whole(out, digits);
                Some(())
            });
        }
        let point = digits.iter().rposition(|digit| *digit == b'.');
        (point.map_or(0, |point| digits.len() - point - 1) == scale && digits.len() <= 40).then_some(())?;
        let add = |sum: i128, digit: &u8| sum.wrapping_mul(10).wrapping_add((digit & 15).into());
        let unscaled = digits.iter().filter(|digit| **digit != b'.').fold(0, add);
        self.push_number(if is_negative { unscaled.wrapping_neg() } else { unscaled })
    }
}
