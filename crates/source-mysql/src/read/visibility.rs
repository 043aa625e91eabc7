//! A server sends a transaction to its replicas before queries can see it: for an instant, or under semi-synchronous
//! replication until one of them answers. A read in between would undo a change that the stream has reported.

use std::collections::BTreeSet;
use std::time::Duration;

use driftless_connector::Result;
use mysql_async::Conn;
use tokio::time::{Instant, sleep};

use super::Reader;
use crate::log::Coordinates;
use crate::server::{query, query_one};

const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);

impl Reader<'_> {
    /// Says whether all up to the stream's place became visible in time.
    pub(super) async fn await_visibility(&mut self) -> Result<bool> {
        let Some((_, place)) = self.scout else { return Ok(true) };
        let deadline = Instant::now() + PATIENCE;
        let mut committing: Option<BTreeSet<u64>> = None;
        while Instant::now() < deadline {
            let is_visible = match &place.gtids {
                _ if self.server.dialect.is_mariadb => mariadb_snapshot(self.control).await? >= place.at,
                Some(gtids) => gtids
                    .are_within(&query_one::<String>(self.control, "SELECT @@GLOBAL.gtid_executed").await?, false)?,
                None => {
                    // Each session that was committing at first must be seen doing something else.
                    let sql = "SELECT id FROM information_schema.processlist \
                        WHERE state = 'waiting for handler commit' OR state LIKE 'Waiting for semi-sync ACK%'";
                    let now: BTreeSet<u64> = query(self.control, sql).await?.into_iter().collect();
                    let still = committing.get_or_insert_with(|| now.clone());
                    still.retain(|session| now.contains(session));
                    still.is_empty()
                }
            };
            if is_visible {
                return Ok(true);
            }
            sleep(POLL).await;
        }
        Ok(false)
    }
}

/// The end of what the session's snapshot shows or, with none, of what a new one would.
pub async fn mariadb_snapshot(conn: &mut Conn) -> Result<Coordinates> {
    let status: Vec<(String, String)> = query(conn, "SHOW STATUS LIKE 'binlog\\_snapshot\\_%'").await?;
    let value = |suffix: &str| status.iter().find(|(name, _)| name.ends_with(suffix)).map_or("", |(_, value)| value);
    Coordinates::new(value("file"), value("position").parse().unwrap_or(0))
}
