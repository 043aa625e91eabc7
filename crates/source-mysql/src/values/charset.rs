//! The binlog's text, which is in its column's character set, into UTF-8.
//!
//! A query gets text that the server converted, by tables that differ in places from every library's. So the server
//! converts the log's text too, many values at a time.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, StringArray};
use driftless_connector::{Error, Result, Values};
use driftless_schema::LogicalType;
use mysql_async::Conn;

use super::Builder;
use crate::bytes::{big_endian, little_endian};
use crate::server::query_one;
use crate::sql::quote;

/// Well within `max_allowed_packet`, even once converted. A value that is larger by itself is fetched.
const REQUEST_BYTES: usize = 1 << 20;

pub async fn to_utf8(builder: Builder, charset: &str, conn: &mut Conn) -> Result<Values> {
    if charset.starts_with("utf8") {
        return builder.finish();
    }
    let raw = builder.finish_raw()?;
    let raw = raw.as_binary::<i32>();
    let text = match charset {
        "ucs2" | "utf16" => utf16(raw, big_endian),
        "utf16le" => utf16(raw, little_endian),
        "utf32" => {
            let character = |unit| char::from_u32(big_endian(unit) as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            raw.iter().map(|text| Some(text?.chunks(4).map(character).collect::<String>())).collect()
        }
        _ => by_server(raw, charset, conn).await?,
    };
    Ok(Values { ty: LogicalType::Text, array: Arc::new(text) })
}

fn utf16(raw: &BinaryArray, unit: fn(&[u8]) -> u64) -> StringArray {
    let units = |text: &[u8]| text.chunks(2).map(|pair| unit(pair) as u16).collect::<Vec<_>>();
    raw.iter().map(|text| Some(String::from_utf16_lossy(&units(text?)))).collect()
}

/// In all these character sets a zero byte is NUL and nothing else, so it can part the values.
async fn by_server(raw: &BinaryArray, charset: &str, conn: &mut Conn) -> Result<StringArray> {
    let is_plain = |text: &[u8]| text.is_ascii() && charset != "swe7";
    let foreign: Vec<&[u8]> = raw.iter().flatten().filter(|text| !is_plain(text)).collect();
    let refused = || Error::table(format!("the server could not convert its {charset} text"));
    if foreign.iter().any(|text| text.len() >= REQUEST_BYTES) {
        return Err(refused());
    }
    let mut converted = Vec::with_capacity(foreign.len());
    let mut rest = &foreign[..];
    while !rest.is_empty() {
        let mut size = 0;
        let fits = |text: &&&[u8]| {
            size += text.len() + 1;
            size <= REQUEST_BYTES
        };
        let (request, later) = rest.split_at(rest.iter().take_while(fits).count());
        let (digits, charset) = (hex::encode(request.join(&0)), quote(charset));
        let sql = format!("SELECT CONVERT(CONVERT(X'{digits}' USING {charset}) USING utf8mb4)");
        let reply = query_one::<Option<Vec<u8>>>(conn, &sql).await?.ok_or_else(refused)?;
        let mut pieces = reply.split(|byte| *byte == 0);
        for text in request {
            let parts = text.split(|byte| *byte == 0).map(|_| pieces.next().map(String::from_utf8_lossy));
            converted.push(parts.collect::<Option<Vec<_>>>().ok_or_else(refused)?.join("\0"));
        }
        rest = later;
    }
    let mut converted = converted.iter();
    let mut text_of =
        |text| if is_plain(text) { str::from_utf8(text).ok() } else { converted.next().map(String::as_str) };
    Ok(raw.iter().map(|text| text_of(text?)).collect())
}
