//! A server sends a transaction to its replicas before queries can see it: for an instant, or under semi-synchronous
//! replication until one of them answers. A read in between would undo a change that the stream has reported.

use std::collections::BTreeSet;
use std::time::Duration;

use driftless_connector::Result;
use mysql_async::Conn;
use tokio::time::{Instant, sleep};

use super::Reader;
use crate::log::Coordinates;
use crate::server::{Server, query, query_one};

const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);

impl Reader<'_> {
    /// Says whether all up to the stream's place became visible in time.
    pub(super) async fn await_visibility(&mut self) -> Result<bool> {
        let Some((_, place)) = self.scout else { return Ok(true) };
        let is_mariadb = self.server.dialect.is_mariadb;
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let is_visible = match &place.gtids {
                _ if is_mariadb => mariadb_snapshot(self.control).await? >= place.at,
                Some(gtids) => gtids
                    .are_within(&query_one::<String>(self.control, "SELECT @@GLOBAL.gtid_executed").await?, false)?,
                None => return await_commits(self.server, self.control).await,
            };
            if is_visible {
                return Ok(true);
            }
            sleep(POLL).await;
        }
        Ok(false)
    }
}

/// Says whether the commits that MySQL now has under way ended in time.
pub async fn await_commits(server: &Server, conn: &mut Conn) -> Result<bool> {
    let deadline = Instant::now() + PATIENCE;
    let mut waiting = committing(server, conn).await?;
    while !waiting.is_empty() && Instant::now() < deadline {
        sleep(POLL).await;
        waiting = &waiting & &committing(server, conn).await?;
    }
    Ok(waiting.is_empty())
}

/// Their GTIDs or, with none, their sessions.
async fn committing(server: &Server, conn: &mut Conn) -> Result<BTreeSet<String>> {
    if server.has_gtids() {
        let owned: String = query_one(conn, "SELECT @@GLOBAL.gtid_owned").await?;
        return Ok(owned.split([',', ':']).filter(|part| part.contains('#')).map(str::to_owned).collect());
    }
    let sql = "SELECT id FROM information_schema.processlist \
        WHERE state = 'waiting for handler commit' OR state LIKE 'Waiting for semi-sync ACK%'";
    Ok(query(conn, sql).await?.into_iter().collect())
}

/// The end of what the session's snapshot shows or, with none, of what a new one would.
pub async fn mariadb_snapshot(conn: &mut Conn) -> Result<Coordinates> {
    let status: Vec<(String, String)> = query(conn, "SHOW STATUS LIKE 'binlog\\_snapshot\\_%'").await?;
    let value = |suffix: &str| status.iter().find(|(name, _)| name.ends_with(suffix)).map_or("", |(_, value)| value);
    Coordinates::new(value("file"), value("position").parse().unwrap_or(0))
}
