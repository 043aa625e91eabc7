//! A snapshot of one table whose place in the log is known, so that the changes which it shows can be left out.
//!
//! MariaDB tells that place. MySQL does not, but any place will do that has the same writes to the table before it:
//! the stream's own, if the table was not written since. Only if it was are its writers held up, for the instant that
//! it takes to start the snapshot.

use driftless_connector::{Class, Result};
use driftless_schema::TableName;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::select::Select;
use super::visibility::mariadb_snapshot;
use super::{CONTENDED, REDEFINED, Reader};
use crate::error::{ACCESS_DENIED, Classify, LOCK_WAIT_TIMEOUT, NO_SUCH_TABLE, classify, code, unless_locked};
use crate::log::Coordinates;

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

impl Reader<'_> {
    /// Leaves `conn` in the snapshot. The inner error is why there can be none just now.
    pub(super) async fn begin_snapshot(
        &mut self,
        conn: &mut Conn,
        name: &TableName,
        select: &Select,
    ) -> Result<Result<Coordinates, String>> {
        let at = match self.place_snapshot(conn, name, select).await? {
            Ok(at) => at,
            deferred => return Ok(deferred),
        };
        // From here on the transaction holds DDL off.
        match unless_locked(conn.query_drop(format!("{} LIMIT 0", select.all())).await) {
            Err(error) if error.class != Class::Table || !self.explains_failure(name, &select.shape).await? => {
                Err(error)
            }
            Ok(Some(())) if !self.is_redefined(name, &select.shape).await? => Ok(Ok(at)),
            _ => Ok(Err(REDEFINED.into())),
        }
    }

    async fn place_snapshot(
        &mut self,
        conn: &mut Conn,
        name: &TableName,
        select: &Select,
    ) -> Result<Result<Coordinates, String>> {
        // A table that is only ever copied has no changes to leave out.
        let Some((scout, place)) = self.scout.as_mut().filter(|_| select.shape.why_copied().is_none()) else {
            return conn.query_drop(BEGIN).await.classify().map(|()| Ok(Coordinates::default()));
        };
        if select.shape.engine != "innodb" {
            // It has no snapshots, so it stays locked, as it would under any query.
            return match lock(conn, &select.table).await? {
                Ok(()) => self.server.binlog_end(self.control).await.map(Ok),
                Err(why) => Ok(Err(why)),
            };
        }
        conn.query_drop(BEGIN).await.classify()?;
        if self.server.dialect.is_mariadb {
            return mariadb_snapshot(conn).await.map(Ok);
        }
        scout.scan(self.server, &place.at, &self.server.binlog_end(self.control).await?).await?;
        if !scout.saw_write(name, &place.at) {
            return Ok(Ok(place.at.clone()));
        }
        if let Err(why) = lock(self.control, &select.table).await? {
            return Ok(Err(why));
        }
        conn.query_drop(BEGIN).await.classify()?;
        let at = self.server.binlog_end(self.control).await?;
        self.control.query_drop("UNLOCK TABLES").await.classify()?;
        Ok(Ok(at))
    }
}

/// Waits for the table's writers to commit, and holds new ones up.
async fn lock(conn: &mut Conn, table: &str) -> Result<Result<(), String>> {
    let Err(error) = conn.query_drop(format!("LOCK TABLES {table} READ")).await else { return Ok(Ok(())) };
    Ok(Err(match code(&error) {
        LOCK_WAIT_TIMEOUT => CONTENDED.into(),
        NO_SUCH_TABLE => REDEFINED.into(),
        denied if ACCESS_DENIED.contains(&denied) => {
            "it must be read under one snapshot, for which the user needs GRANT LOCK TABLES on its database".into()
        }
        _ => return Err(classify(error)),
    }))
}
