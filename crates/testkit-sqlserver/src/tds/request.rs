//! SQL batches, and calls of `sp_executesql`.

use super::packets::{BATCH, Cursor, from_utf16};
use crate::error::{Result, unknown};
use crate::model::session::Parameter;
use crate::model::types::{Kind, Type, Value};

const TRANSACTION_HEADER: usize = 2;
const SP_EXECUTESQL: [u8; 4] = [0xff, 0xff, 10, 0];

pub struct Request {
    pub sql: String,
    pub parameters: Vec<Parameter>,
    pub names_transaction: bool,
}

impl Request {
    pub fn decode(kind: u8, payload: &[u8]) -> Result<Self> {
        Self::parse(kind, Cursor(payload)).map_or_else(|| unknown("this request"), Ok)
    }

    fn parse(kind: u8, mut payload: Cursor) -> Option<Self> {
        let mut headers = Cursor(payload.number(4).and_then(|length| payload.bytes(length.checked_sub(4)?))?);
        let mut names_transaction = false;
        while let Some(length) = headers.number(4) {
            let mut header = Cursor(headers.bytes(length.checked_sub(4)?)?);
            names_transaction |= header.number(2)? == TRANSACTION_HEADER && header.number(8)? != 0;
        }
        if kind == BATCH {
            return Some(Self { sql: from_utf16(payload.0), parameters: Vec::new(), names_transaction });
        }
        payload.bytes(6)?.starts_with(&SP_EXECUTESQL).then_some(())?;
        let sql = parameter(&mut payload)?.2.as_string()?;
        let mut parameters = Vec::new();
        while !payload.0.is_empty() {
            parameters.push(parameter(&mut payload)?);
        }
        Some(Self { sql, parameters, names_transaction })
    }
}

/// An integer or an `nvarchar`, and not NULL.
fn parameter(payload: &mut Cursor) -> Option<Parameter> {
    let name = from_utf16(payload.number(1).and_then(|length| payload.bytes(length * 2))?);
    let _status = payload.number(1)?;
    match payload.number(1)? {
        0x26 => match (payload.number(1)?, payload.counted(1)?) {
            (4, bytes) => Some((name, Kind::Int.into(), i32::from_le_bytes(bytes.try_into().ok()?).into())),
            (_, bytes) => Some((name, Kind::BigInt.into(), i64::from_le_bytes(bytes.try_into().ok()?).into())),
        },
        0xe7 => {
            let (max_length, _collation) = (payload.number(2)?, payload.bytes(5)?);
            let (ty, bytes) = match max_length {
                0xffff => (Kind::NVarChar.into(), chunks(payload)?),
                _ => (Type::sized(Kind::NVarChar, max_length as i32 / 2), payload.counted(2)?.to_vec()),
            };
            Some((name, ty, Value::from(from_utf16(&bytes).as_str())))
        }
        _ => None,
    }
}

fn chunks(payload: &mut Cursor) -> Option<Vec<u8>> {
    let (_total, mut bytes) = (payload.bytes(8)?, Vec::new());
    loop {
        match payload.counted(4)? {
            [] => return Some(bytes),
            chunk => bytes.extend(chunk),
        }
    }
}
