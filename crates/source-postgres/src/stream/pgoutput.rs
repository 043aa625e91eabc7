//! The messages of the replication stream and of pgoutput, protocol version 1.

use chrono::{DateTime, Utc};
use driftless_postgres::EPOCH_MICROS;
use driftless_postgres::binary::{take, take_value};
use driftless_schema::TableName;

use crate::slot::Commit;

pub enum Message<'a> {
    /// The server has read its log up to `lsn`.
    Keepalive {
        lsn: u64,
        wants_reply: bool,
    },
    Begin(Transaction),
    Commit {
        end_lsn: u64,
    },
    Relation(Relation),
    Row(Row<'a>),
    Truncate(Vec<u32>),
    Ignored,
}

#[derive(Clone, Copy)]
pub struct Transaction {
    pub xid: u32,
    /// Where its commit starts.
    pub lsn: u64,
    pub committed_at: DateTime<Utc>,
}

impl Transaction {
    pub fn mark(&self) -> Commit {
        Commit { lsn: self.lsn, at: self.committed_at }
    }
}

/// A delete has no `new`. An update has `old` if its key changed, or under full replica identity.
pub struct Row<'a> {
    pub oid: u32,
    pub is_insert: bool,
    pub old: Option<Tuple<'a>>,
    pub new: Option<Tuple<'a>>,
}

/// A table as it stood when the rows that follow were written.
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub is_identity: bool,
}

/// Cells, each of which is known to be well formed.
#[derive(Clone, Copy)]
pub struct Tuple<'a>(&'a [u8]);

#[derive(Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// Stored out of line and not touched by this update.
    Unchanged,
    Binary(&'a [u8]),
    Text(&'a [u8]),
}

impl<'a> Iterator for Tuple<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        match take(&mut self.0)? {
            [b'n'] => Some(Cell::Null),
            [b'u'] => Some(Cell::Unchanged),
            [b'b'] => take_value(&mut self.0)?.map(Cell::Binary),
            [b't'] => take_value(&mut self.0)?.map(Cell::Text),
            _ => None,
        }
    }
}

/// `None` if it is malformed.
pub fn parse(mut frame: &[u8]) -> Option<Message<'_>> {
    let bytes = &mut frame;
    if let [b'k'] = take(bytes)? {
        let lsn = u64::from_be_bytes(take(bytes)?);
        let [.., reply]: [u8; 9] = take(bytes)?;
        return Some(Message::Keepalive { lsn, wants_reply: reply != 0 });
    }
    let [.., tag]: [u8; 25] = take(bytes)?;
    Some(match tag {
        b'B' => {
            let (lsn, micros) = (u64::from_be_bytes(take(bytes)?), i64::from_be_bytes(take(bytes)?));
            let committed_at = DateTime::from_timestamp_micros(micros.checked_add(EPOCH_MICROS)?)?;
            Message::Begin(Transaction { xid: take_u32(bytes)?, lsn, committed_at })
        }
        b'C' => Message::Commit { end_lsn: u64::from_be_bytes(take(&mut bytes.get(9..)?)?) },
        b'R' => Message::Relation(relation(bytes)?),
        b'I' | b'U' | b'D' => {
            let oid = take_u32(bytes)?;
            let old = if matches!(bytes.first()?, b'K' | b'O') { Some(tuple(bytes)?) } else { None };
            let new = if tag == b'D' { None } else { Some(tuple(bytes)?) };
            Message::Row(Row { oid, is_insert: tag == b'I', old, new })
        }
        b'T' => Message::Truncate(bytes.get(5..)?.as_chunks().0.iter().map(|oid| u32::from_be_bytes(*oid)).collect()),
        b'O' | b'Y' | b'M' => Message::Ignored,
        _ => return None,
    })
}

fn tuple<'a>(bytes: &mut &'a [u8]) -> Option<Tuple<'a>> {
    let [_kind, count @ ..]: [u8; 3] = take(bytes)?;
    let mut rest = Tuple(bytes);
    for _ in 0..u16::from_be_bytes(count) {
        rest.next()?;
    }
    bytes.split_off(..bytes.len() - rest.0.len()).map(Tuple)
}

fn relation(bytes: &mut &[u8]) -> Option<Relation> {
    let oid = take_u32(bytes)?;
    let name = TableName { schema: Some(take_name(bytes)?), table: take_name(bytes)? };
    let [identity, count @ ..]: [u8; 3] = take(bytes)?;
    let column = |_| {
        let ([flags], name, type_oid) = (take(bytes)?, take_name(bytes)?, take_u32(bytes)?);
        Some(RelationColumn { name, type_oid, modifier: i32::from_be_bytes(take(bytes)?), is_identity: flags & 1 != 0 })
    };
    let columns = (0..u16::from_be_bytes(count)).map(column).collect::<Option<_>>()?;
    Some(Relation { oid, name, has_full_identity: identity == b'f', columns })
}

fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_be_bytes)
}

fn take_name(bytes: &mut &[u8]) -> Option<String> {
    let name = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?;
    *bytes = &bytes[name.count_bytes() + 1..];
    Some(name.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02b\0\0\0\x01\x05nN\0\x02b\0\0\0\x01\x06u";

    fn frame(message: &[u8]) -> Vec<u8> {
        [b"w", &[0; 24][..], message].concat()
    }

    #[test]
    fn an_update_has_both_tuples() {
        let frame = frame(UPDATE);
        let Some(Message::Row(Row { oid: 7, is_insert: false, old: Some(old), new: Some(new) })) = parse(&frame) else {
            panic!("not a row")
        };
        assert!(old.eq([Cell::Binary(&[5]), Cell::Null]));
        assert!(new.eq([Cell::Binary(&[6]), Cell::Unchanged]));
    }

    #[test]
    fn a_message_cut_short_is_refused() {
        for message in [UPDATE, b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff"] {
            let frame = frame(message);
            assert!(parse(&frame).is_some());
            assert!((0..frame.len()).all(|length| parse(&frame[..length]).is_none()));
        }
    }
}
