//! MySQL's binary JSON, as the text that a query would give.

use std::io::Write;

use super::packed::{Clock, Decimal};
use crate::bytes::{Reader, signed};

/// The server's own limit.
const MAX_DEPTH: usize = 100;

/// `None` for what only the server can spell, such as an embedded blob.
pub fn write_document(out: &mut Vec<u8>, document: &[u8]) -> Option<()> {
    match document.split_first() {
        Some((tag, value)) => write_value(out, *tag, value, 0),
        None => write!(out, "null").ok(),
    }
}

fn write_value(out: &mut Vec<u8>, tag: u8, value: &[u8], depth: usize) -> Option<()> {
    let mut reader = Reader(value);
    match tag {
        0..=3 if depth <= MAX_DEPTH => write_container(out, tag, value, depth + 1),
        4 => write!(out, "{}", ["null", "true", "false"].get(usize::from(reader.byte()?))?).ok(),
        5 | 7 | 9 => write!(out, "{}", signed(reader.take(2 << ((tag - 5) / 2))?)).ok(),
        6 | 8 | 10 => write!(out, "{}", reader.int(2 << ((tag - 6) / 2))?).ok(),
        11 => write_double(out, f64::from_bits(reader.int(8)?)),
        12 => write_string(out, sized(&mut reader)?),
        15 => write_opaque(out, reader.byte()?, sized(&mut reader)?),
        _ => None,
    }
}

fn write_container(out: &mut Vec<u8>, tag: u8, body: &[u8], depth: usize) -> Option<()> {
    let (is_object, width) = (tag < 2, if tag.is_multiple_of(2) { 2 } else { 4 });
    let mut keys = Reader(body);
    let count = keys.int(width)? as usize;
    keys.int(width)?;
    let mut values = keys;
    values.take(if is_object { count.checked_mul(width + 2)? } else { 0 })?;
    out.push(if is_object { b'{' } else { b'[' });
    for index in 0..count {
        out.extend(if index > 0 { &b", "[..] } else { b"" });
        if is_object {
            let mut key = Reader(body.get(keys.int(width)? as usize..)?);
            write_string(out, key.take(keys.int(2)? as usize)?)?;
            out.extend(b": ");
        }
        let tag = values.byte()?;
        let is_inline = matches!(tag, 4..=6) || width == 4 && matches!(tag, 7 | 8);
        let value = if is_inline { values.take(width)? } else { body.get(values.int(width)?.max(1) as usize..)? };
        write_value(out, tag, value, depth)?;
    }
    out.push(if is_object { b'}' } else { b']' });
    Some(())
}

/// Bytes that follow their length, which has seven bits in each byte.
fn sized<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = reader.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return reader.take(length);
        }
    }
    None
}

fn write_string(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    serde_json::to_writer(out, &String::from_utf8_lossy(text)).ok()
}

fn write_double(out: &mut Vec<u8>, number: f64) -> Option<()> {
    let size = number.abs();
    match number.fract() == 0.0 {
        _ if size != 0.0 && size < 1e-15 => write!(out, "{number:e}"),
        true if size >= 1e15 => write!(out, "{number:e}"),
        true => write!(out, "{number}.0"),
        false => write!(out, "{number}"),
    }
    .ok()
}

/// A value of one of the server's column types.
fn write_opaque(out: &mut Vec<u8>, column_type: u8, value: &[u8]) -> Option<()> {
    const TIME: u8 = 11;
    if let (246, [precision, scale, bytes @ ..]) = (column_type, value) {
        return Decimal { bytes, precision: *precision, scale: *scale }.write(out);
    }
    let at = Clock::from_json(i64::from_le_bytes(value.try_into().ok()?), column_type == TIME);
    let date = format!("{:04}-{:02}-{:02}", at.year, at.month, at.day);
    let time = format!("{:02}:{:02}:{:02}.{:06}", at.hours, at.minutes, at.seconds, at.micros);
    match column_type {
        10 => write!(out, "\"{date}\"").ok(),
        TIME => write!(out, "\"{}{time}\"", if at.is_negative { "-" } else { "" }).ok(),
        7 | 12 => write!(out, "\"{date} {time}\"").ok(),
        _ => None,
    }
}
