//! Cells as the binlog has them.

use std::io::Write;
use std::net::Ipv4Addr;

use super::builder::{Builder, micros};
use super::json;
use super::packed::{Clock, Decimal, fraction_unit};
use crate::bytes::{big_endian, little_endian, signed};
use crate::shape::Kind;

impl Builder {
    /// Pushes a cell, given without its length. `None` if only the server can tell what it stands for.
    pub fn push_logged(&mut self, kind: &Kind, cell: &[u8]) -> Option<()> {
        match kind {
            Kind::Char(_) | Kind::VarChar(_) | Kind::Text(_) => self.push_bytes(cell),
            Kind::VarBinary(_) | Kind::Blob(_) | Kind::Opaque(_) => self.push_bytes(cell),
            Kind::Int { unsigned: true, .. } => self.push_number(little_endian(cell).into()),
            Kind::Int { unsigned: false, .. } => self.push_number(signed(cell).into()),
            Kind::Bit(_) => self.push_number(big_endian(cell).into()),
            Kind::Float => self.push_float(f32::from_le_bytes(cell.try_into().ok()?).into()),
            Kind::Double => self.push_float(f64::from_le_bytes(cell.try_into().ok()?)),
            &Kind::Decimal { precision, scale, .. } => {
                let decimal = Decimal { bytes: cell, precision, scale };
                match self.holds_digits_as_text() {
                    true => self.push_with(|out| decimal.write(out)),
                    false => self.push_number(decimal.unscaled()?),
                }
            }
            Kind::Year => self.push_number(if cell == [0] { 0 } else { 1900 + i128::from(little_endian(cell)) }),
            Kind::Date => {
                let date = little_endian(cell);
                self.push_date(date >> 9, date >> 5 & 15, date & 31, 0)
            }
            Kind::DateTime(_) => {
                let at = Clock::from_row(cell, 5)?;
                self.push_date(at.year, at.month, at.day, micros(at.hours, at.minutes, at.seconds, at.micros))
            }
            Kind::Time(_) => {
                let time = Clock::from_row(cell, 3)?;
                let length = i128::from(micros(time.hours, time.minutes, time.seconds, time.micros));
                self.push_number(if time.is_negative { -length } else { length })
            }
            Kind::Timestamp(_) => {
                let (seconds, fraction) = cell.split_at_checked(4)?;
                match micros(0, 0, big_endian(seconds), big_endian(fraction) * fraction_unit(fraction.len())) {
                    0 => self.push_date(0, 0, 0, 0),
                    since_1970 => self.push_number(since_1970.into()),
                }
            }
            // The log leaves out the zeros that pad a fixed length.
            Kind::Binary(length) => self.push_with(|out| {
                out.extend(cell);
                out.extend(std::iter::repeat_n(0, (*length as usize).checked_sub(cell.len())?));
                Some(())
            }),
            Kind::Enum(labels) => match little_endian(cell) as usize {
                0 => self.push_bytes(b""),
                member => self.push_bytes(labels.get(member - 1)?.as_bytes()),
            },
            Kind::Set(labels) => self.push_with(|out| write_set(out, labels, little_endian(cell))),
            Kind::Json => self.push_with(|out| json::write_document(out, cell)),
            Kind::Uuid => self.push_uuid(padded(cell)?),
            Kind::Inet4 => self.push_with(|out| write!(out, "{}", Ipv4Addr::from(padded::<4>(cell)?)).ok()),
            Kind::Inet6 => self.push_bytes(inet6(padded(cell)?).as_bytes()),
            Kind::Unknown(_) => None,
        }
    }
}

fn padded<const N: usize>(cell: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    bytes.get_mut(..cell.len())?.copy_from_slice(cell);
    Some(bytes)
}

fn write_set(out: &mut Vec<u8>, labels: &[String], members: u64) -> Option<()> {
    let start = out.len();
    for member in (0..64).filter(|member| members >> member & 1 == 1) {
        out.extend((out.len() > start).then_some(b','));
        out.extend(labels.get(member)?.as_bytes());
    }
    Some(())
}

/// As MariaDB spells it, which shortens even a single zero.
fn inet6(bytes: [u8; 16]) -> String {
    let words: Vec<u64> = bytes.chunks(2).map(big_endian).collect();
    let zeros_from = |start: usize| words[start..].iter().take_while(|word| **word == 0).count();
    let gap = (0..8).rev().max_by_key(|start| zeros_from(*start)).unwrap_or(0);
    let hex = |words: &[u64]| words.iter().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(":");
    let ipv4 = Ipv4Addr::new(bytes[12], bytes[13], bytes[14], bytes[15]);
    match (gap, zeros_from(gap)) {
        (_, 0) => hex(&words),
        (0, 6) => format!("::{ipv4}"),
        (0, 5) if words[5] == 0xffff => format!("::ffff:{ipv4}"),
        (_, zeros) => format!("{}::{}", hex(&words[..gap]), hex(&words[gap + zeros..])),
    }
}
