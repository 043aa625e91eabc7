//! A connection on which the server sends its binlog.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use chrono::{DateTime, Utc};
use driftless_connector::{Error, Result};
use futures_util::StreamExt;
use mysql_async::binlog::BinlogChecksumAlg;
use mysql_async::binlog::events::Event as Framed;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest};

use super::event::{self, Event};
use super::place::{Coordinates, Gtids};
use crate::bytes::{Reader, little_endian};
use crate::error::{CANNOT_READ_BINLOG, Classify, classify, code};
use crate::server::Server;
use crate::sql::Dialect;

/// Heartbeats come every second, but none while the server searches its log for a GTID.
const SILENCE: Duration = Duration::from_secs(120);
const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const COMPRESSED_TRANSACTION: u8 = 40;

pub enum Start<'a> {
    At(&'a Coordinates),
    After(&'a Gtids),
}

pub struct Dump {
    events: BinlogStream,
    dialect: Dialect,
    /// Where the last event ended.
    pub at: Coordinates,
    /// When the present file was begun, which tells it from a later one of its name. `None` just after a rotation.
    pub file_created: Option<u32>,
    /// When the last event was logged.
    pub logged_at: DateTime<Utc>,
    /// Whether the driver owes us the contents of a compressed transaction.
    awaits_contents: bool,
}

impl Dump {
    pub async fn at(server: &Server, start: &Coordinates) -> Result<Self> {
        Self::open(server, Start::At(start)).await?.map_err(Error::transient)
    }

    /// The inner error is the server's reason for having no log from `start` on.
    pub async fn open(server: &Server, start: Start<'_>) -> Result<Result<Self, String>> {
        let mut conn = server.connect_again().await?;
        let mut settings = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, \
            @mariadb_slave_capability = 4"
            .to_owned();
        // The server hangs up on an earlier reader of the same id, so each has its own.
        let request = BinlogStreamRequest::new(RandomState::new().hash_one(0) as u32 | 1 << 31);
        let request = match start {
            Start::At(at) if at.offset > u32::MAX.into() => return Ok(Err("its offset is past 4 GiB".into())),
            Start::At(at) => request.with_filename(at.file.as_bytes()).with_pos(at.offset),
            Start::After(gtids) if server.dialect.is_mariadb => {
                settings +=
                    &format!(", @slave_gtid_strict_mode = 1, @slave_connect_state = '{}'", gtids.connect_state());
                request
            }
            Start::After(gtids) => request.with_gtid().with_gtid_set(gtids.untagged()),
        };
        conn.query_drop(settings).await.classify()?;
        let mut dump = Self {
            events: conn.get_binlog_stream(request).await.classify()?,
            dialect: server.dialect.clone(),
            at: Coordinates::default(),
            file_created: None,
            logged_at: DateTime::UNIX_EPOCH,
            awaits_contents: false,
        };
        while dump.file_created.is_none() {
            match dump.receive().await? {
                Err(error) if code(&error) == CANNOT_READ_BINLOG => return Ok(Err(classify(error).message)),
                event => dump.advance(&event.classify()?)?,
            }
        }
        Ok(Ok(dump))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Event> {
        let event = self.receive().await?.classify()?;
        let is_contents = !event.footer().get_checksum_enabled();
        let is_compressed = event.header().event_type_raw() == COMPRESSED_TRANSACTION;
        // The driver yields nothing in place of what it could not decompress.
        let lacks_contents = std::mem::replace(&mut self.awaits_contents, is_compressed) && !is_contents;
        if !is_contents && !passes_checksum(&event) {
            self.at.offset += u64::from(event.header().event_size());
            return Ok(Event::Hole(format!("the binlog event before {} fails its checksum", self.at)));
        }
        if !is_contents {
            self.advance(&event)?;
        }
        if lacks_contents {
            return Ok(Event::Hole(format!("a transaction before {} cannot be decompressed", self.at)));
        }
        self.logged_at = DateTime::from_timestamp(event.header().timestamp().into(), 0).unwrap_or_default();
        Ok(event::parse(&event, &self.dialect))
    }

    pub async fn close(self) {
        let _ = self.events.close().await;
    }

    async fn receive(&mut self) -> Result<mysql_async::Result<Framed>> {
        let event = tokio::time::timeout(SILENCE, self.events.next()).await;
        let event = event.map_err(|_| Error::transient("the server has stopped sending its binlog"))?;
        event.ok_or_else(|| Error::transient("the server ended its binlog stream"))
    }

    fn advance(&mut self, event: &Framed) -> Result<()> {
        let header = event.header();
        match header.event_type_raw() {
            ROTATE => {
                let mut body = Reader(without_checksum(event));
                let offset = body.int(8).unwrap_or_default();
                (self.at, self.file_created) = (Coordinates::new(&String::from_utf8_lossy(body.0), offset)?, None);
                return Ok(());
            }
            FORMAT_DESCRIPTION => self.file_created = Some(header.timestamp()),
            // MariaDB 11.4 gives no offsets inside a transaction.
            _ if header.log_pos() == 0 && header.timestamp() != 0 => self.at.offset += u64::from(header.event_size()),
            _ => {}
        }
        // Offsets wrap at 4 GiB, which one large transaction can take a file past.
        let step = header.log_pos().wrapping_sub(self.at.offset as u32) as i32;
        if header.log_pos() != 0 && step > 0 {
            self.at.offset += step as u64;
        }
        Ok(())
    }
}

/// The server rewrites a file's first events as it sends them, so those are not checked.
fn passes_checksum(event: &Framed) -> bool {
    let is_exempt = matches!(event.header().event_type_raw(), FORMAT_DESCRIPTION | ROTATE);
    let expected = event.checksum().filter(|_| !is_exempt).map(u32::from_le_bytes);
    expected.is_none_or(|sum| sum == event.calc_checksum(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32))
}

/// A rotation comes before the event that says whether there are checksums, so the driver may have left one on.
fn without_checksum(event: &Framed) -> &[u8] {
    let header = event.header();
    let Some((body, last)) = event.data().split_last_chunk::<4>() else { return event.data() };
    let mut sum = crc32fast::Hasher::new();
    sum.update(&header.timestamp().to_le_bytes());
    sum.update(&[header.event_type_raw()]);
    [header.server_id(), header.event_size(), header.log_pos()].iter().for_each(|word| sum.update(&word.to_le_bytes()));
    sum.update(&header.flags_raw().to_le_bytes());
    sum.update(body);
    if u64::from(sum.finalize()) == little_endian(last) { body } else { event.data() }
}
