//! The events of both servers, reduced to what a stream acts on.

use std::io::Read;

use mysql_async::binlog::events::{Event as Framed, GtidEvent};

use super::place::Gtid;
use super::rows::{Action, RowsEvent};
use crate::bytes::{Reader, big_endian};
use crate::sql::{self, Dialect, Statement};

#[derive(Debug)]
pub enum Event {
    /// Starts a transaction, or one statement that stands alone.
    Gtid {
        gtid: Option<Gtid>,
        opens_transaction: bool,
        takes_effect: bool,
    },
    Query(Query),
    TableMap(Vec<u8>),
    Rows(RowsEvent),
    Commit,
    XaPrepare {
        commits: bool,
    },
    /// The log lacks changes here, or holds some that cannot be read, for this reason.
    Hole(String),
    Nothing,
}

#[derive(Debug)]
pub struct Query {
    pub statement: Statement,
    /// It failed part of the way, or its names may have been misread.
    pub is_doubtful: bool,
    /// Its text is not UTF-8, so it may name any table whose name is not ASCII.
    pub is_garbled: bool,
    /// It may concern a temporary table that hides a real one.
    pub may_be_temporary: bool,
}

const THREAD_SPECIFIC: u16 = 0x04;
const IGNORABLE: u16 = 0x80;

pub fn parse(event: &Framed, server: &Dialect) -> Event {
    let (kind, body) = (event.header().event_type_raw(), event.data());
    let rows =
        |action, has_extra, is_compressed| RowsEvent::parse(body, action, has_extra, is_compressed).map(Event::Rows);
    let actions = [Action::Insert, Action::Update, Action::Delete];
    let parsed = match kind {
        2 | 18 | 165 => query(event, server).map(Event::Query),
        16 => Some(Event::Commit),
        19 => Some(Event::TableMap(body.to_vec())),
        23..=25 => rows(actions[usize::from(kind - 23)], false, false),
        30..=32 => rows(actions[usize::from(kind - 30)], true, false),
        166..=168 => rows(actions[usize::from(kind - 166)], false, true),
        169..=171 => rows(actions[usize::from(kind - 169)], true, true),
        39 => rows(Action::PartialUpdate, true, false),
        26 => Some(Event::Hole("the server logged an incident, which means that it lost events".into())),
        33 | 42 => event.read_event::<GtidEvent>().ok().map(|event| mysql_gtid(&event)),
        34 => Some(Event::Gtid { gtid: None, opens_transaction: false, takes_effect: true }),
        162 => mariadb_gtid(Reader(body), event.header().server_id()),
        38 => body.first().map(|one_phase| Event::XaPrepare { commits: *one_phase != 0 }),
        // The log's own bookkeeping, and the context of a statement.
        3..=5 | 9 | 11 | 13..=15 | 17 | 27..=29 | 35..=37 | 40 | 41 | 160 | 161 | 163 | 164 => Some(Event::Nothing),
        _ => (event.header().flags_raw() & IGNORABLE != 0).then_some(Event::Nothing),
    };
    parsed.unwrap_or_else(|| Event::Hole(format!("the binlog has an event of type {kind} that cannot be read")))
}

fn mysql_gtid(event: &GtidEvent) -> Event {
    let uuid = uuid::Uuid::from_bytes(event.sid());
    let origin = event.tag().map_or_else(|| uuid.to_string(), |tag| format!("{uuid}:{}", tag.as_str()));
    Event::Gtid {
        gtid: Some(Gtid::MySql { origin, number: event.gno() }),
        opens_transaction: false,
        takes_effect: true,
    }
}

fn mariadb_gtid(mut body: Reader, server: u32) -> Option<Event> {
    const STANDALONE: u8 = 1;
    const HAS_COMMIT_ID: u8 = 2;
    const HAS_XID: u8 = 64 | 128;
    /// Under `binlog_alter_two_phase`, an ALTER is logged as it starts, and again as it commits or rolls back.
    const STARTS_OR_UNDOES_ALTER: u8 = 2 | 8;
    let (number, domain, flags) = (body.int(8)?, body.int(4)? as u32, body.byte()?);
    body.take(if flags & HAS_COMMIT_ID != 0 { 8 } else { 0 })?;
    let takes_effect = flags & HAS_XID != 0 || body.byte().unwrap_or(0) & STARTS_OR_UNDOES_ALTER == 0;
    let gtid = Some(Gtid::MariaDb { domain, server, number });
    Some(Event::Gtid { gtid, opens_transaction: flags & STANDALONE == 0, takes_effect })
}

fn query(event: &Framed, server: &Dialect) -> Option<Query> {
    const LOAD_DATA: u8 = 18;
    const COMPRESSED: u8 = 165;
    let (kind, mut body) = (event.header().event_type_raw(), Reader(event.data()));
    body.take(8)?;
    let (database_length, error_code, settings_length) = (body.byte()?, body.int(2)?, body.int(2)?);
    body.take(if kind == LOAD_DATA { 13 } else { 0 })?;
    let (sql_mode, collation) = settings(Reader(body.take(settings_length as usize)?));
    let database = String::from_utf8_lossy(body.take(database_length.into())?).into_owned();
    body.byte()?;
    let text = if kind == COMPRESSED { inflate(body.0)? } else { body.0.to_vec() };
    let is_garbled = !text.is_ascii() && !collation.is_some_and(is_utf8);
    Some(Query {
        statement: sql::parse(&String::from_utf8_lossy(&text), &Dialect { sql_mode, database, ..server.clone() }),
        is_doubtful: error_code != 0 || is_garbled,
        is_garbled,
        may_be_temporary: event.header().flags_raw() & THREAD_SPECIFIC != 0,
    })
}

/// The session's `sql_mode` and its client's collation, which both servers write before any setting not named here.
fn settings(mut settings: Reader) -> (u64, Option<u64>) {
    let mut sql_mode = 0;
    loop {
        let known = match settings.byte() {
            Some(0 | 3) => settings.take(4).map(drop),
            Some(1) => settings.int(8).map(|mode| sql_mode = mode),
            Some(6) => settings.prefixed(1).map(drop),
            Some(4) => return (sql_mode, settings.int(2)),
            _ => None,
        };
        if known.is_none() {
            return (sql_mode, None);
        }
    }
}

fn is_utf8(collation: u64) -> bool {
    matches!(collation, 33 | 45 | 46 | 76 | 83 | 192..=247 | 255..=323 | 576..=610 | 1057 | 1069 | 1070 | 1107 | 2048..=2559)
}

/// MariaDB's compression: a byte that tells the length of the length, the length, and a zlib stream.
pub(super) fn inflate(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Reader(bytes);
    let header = reader.byte()?;
    let length = big_endian(reader.take((header & 7).into())?);
    let mut plain = Vec::new();
    flate2::bufread::ZlibDecoder::new(reader.0).take(length + 1).read_to_end(&mut plain).ok()?;
    (plain.len() as u64 == length).then_some(plain)
}
