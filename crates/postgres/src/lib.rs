//! What the PostgreSQL source and sink share: connecting, the classes of errors, and binary formats.

pub mod binary;
mod endpoint;
mod error;
pub mod numeric;
mod tls;

pub use endpoint::{Endpoint, Transport};
pub use error::{Classify, classify_server_error};
pub use postgres_protocol::escape::{escape_identifier as quote, escape_literal as literal};

/// PostgreSQL counts from 2000, Arrow from 1970.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// What a binary COPY starts with: its signature, no flags and no extension.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Fixes the text forms of values, whatever the server's and the role's defaults are.
pub const TEXT_FORMS: [(&str, &str); 5] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
];
