//! What a position holds, and how a stream resumes from one.

use std::collections::{BTreeMap, BTreeSet};

use driftless_connector::{Error, Result};
use driftless_schema::{TableId, TableName};
use mysql_async::Conn;
use serde::{Deserialize, Serialize};

use crate::log::{Coordinates, Dump, Gtids, Start};
use crate::read::await_commits;
use crate::server::{Server, query_one};
use crate::shape::Shape;
use crate::sql::text_literal;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub place: Place,
    pub memory: Memory,
}

/// A point between two transactions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    /// Whose binlog `at` is in. `None` from a fail-over until the stream has caught up, when only `gtids` counts.
    pub server: Option<String>,
    pub at: Coordinates,
    pub file_created: Option<u32>,
    /// `None` unless every transaction has one.
    pub gtids: Option<Gtids>,
}

/// What the log up to a place left to be settled after it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// Tables whose shape is not known. Their rows are skipped until a look tells it; they are then read again.
    pub lost: BTreeSet<TableId>,
    /// Tables whose rows changed unseen, and how. They are reported stale at a barrier.
    pub owed: BTreeMap<TableId, String>,
    /// Where each snapshot stood. Its table's changes before that are left out.
    pub snapshots: BTreeMap<TableId, Coordinates>,
    /// The copies that online schema changes are filling.
    pub shadows: Vec<(TableName, Shape)>,
    /// The XA transactions that are prepared, and the tables that each wrote.
    pub prepared: BTreeMap<String, BTreeSet<TableName>>,
}

impl Place {
    /// A stream from the present on.
    pub async fn now(server: &Server, conn: &mut Conn) -> Result<(Self, Dump)> {
        let mut gtids = server.executed(conn).await?;
        let at = server.binlog_end(conn).await?;
        // The stream will never see the GTIDs of what is logged by now, so a read could not wait for them. They are added
        // at the first barrier.
        if !server.dialect.is_mariadb && !await_commits(server, conn).await? {
            return Err(Error::transient("commits that the binlog has are not yet visible to queries"));
        }
        if server.dialect.is_mariadb && gtids != server.executed(conn).await? {
            let sql = format!("SELECT BINLOG_GTID_POS({}, {})", text_literal(at.file.as_bytes()), at.offset);
            gtids = Gtids::parse(&query_one::<Option<String>>(conn, &sql).await?.unwrap_or_default(), true)?;
        }
        let dump = Dump::at(server, &at).await?;
        let (identity, gtids) = (Some(server.identity.clone()), server.has_gtids().then_some(gtids));
        Ok((Self { server: identity, at, file_created: dump.file_created, gtids }, dump))
    }

    /// A stream from here on, or why there can be none.
    ///
    /// On the same server it goes by file, even with GTIDs: those start over after a reset, so a server that has been
    /// busy since would accept ours. Another server must prove by GTID that it has had all that we have seen.
    pub async fn resume(&mut self, server: &Server, conn: &mut Conn) -> Result<Result<Dump, String>> {
        let is_same_server = self.server.as_ref() == Some(&server.identity);
        self.gtids = self.gtids.take().filter(|_| server.has_gtids());
        if let Some(gtids) = self.gtids.as_ref().filter(|_| !is_same_server) {
            let is_mariadb = server.dialect.is_mariadb;
            let sql = format!("SELECT @@GLOBAL.{}", if is_mariadb { "gtid_binlog_state" } else { "gtid_executed" });
            if !gtids.are_within(&query_one::<String>(conn, &sql).await?, is_mariadb)? {
                return Ok(Err("another server is behind the address, and lacks transactions of the last one".into()));
            }
        }
        if is_same_server {
            return Ok(match Dump::open(server, Start::At(&self.at)).await? {
                Ok(dump) if dump.file_created == self.file_created => Ok(dump),
                Ok(_) => Err(format!("the binlog was reset, or the server replaced: {} is another file", self.at.file)),
                Err(why) => Err(format!("the binlog from {} on was purged or reset: {why}", self.at)),
            });
        }
        let Some(gtids) = self.gtids.as_ref().filter(|gtids| !gtids.is_empty()) else {
            return Ok(Err("another server is behind the address, and there are no GTIDs to resume by".into()));
        };
        let dump = Dump::open(server, Start::After(gtids)).await?;
        if let Ok(dump) = &dump {
            (self.server, self.at, self.file_created) = (None, dump.at.clone(), dump.file_created);
        }
        Ok(dump.map_err(|why| format!("another server is behind the address, and its binlog starts too late: {why}")))
    }
}
