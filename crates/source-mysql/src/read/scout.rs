//! Reads the log ahead of the stream, to learn what happened to a table between the stream's place and a read.
//!
//! The catalog cannot tell that: after a swap of two tables, or a column dropped and added, it can look the same.

use std::collections::HashMap;

use driftless_connector::{Error, Result};
use driftless_schema::TableName;

use crate::log::{Coordinates, Dump, Event, TableMap};
use crate::server::Server;
use crate::sql::{Statement, covers};

/// Each entry is the end of the last event of its kind.
#[derive(Default)]
pub struct Scout {
    dump: Option<Dump>,
    redefined: HashMap<TableName, Coordinates>,
    written: HashMap<TableName, Coordinates>,
    /// By a statement or an XA commit, neither of which lists its tables.
    anything_written: Coordinates,
}

impl Scout {
    /// Makes sure that it has seen the log from `from` to `to`.
    pub async fn scan(&mut self, server: &Server, from: &Coordinates, to: &Coordinates) -> Result<()> {
        if to <= from {
            return Ok(());
        }
        let mut dump = match self.dump.take().filter(|dump| dump.at >= *from) {
            Some(dump) => dump,
            None => Dump::at(server, from).await?,
        };
        while dump.at < *to {
            match dump.next().await? {
                Event::TableMap(body) => {
                    self.written.extend(TableMap::parse(&body, &server.dialect).map(|map| (map.name, dump.at.clone())));
                }
                Event::Query(query) if matches!(query.statement, Statement::Write(_) | Statement::XaCommit(_)) => {
                    self.anything_written = dump.at.clone();
                }
                Event::Query(query) => {
                    self.redefined.extend(query.statement.redefines().into_iter().map(|name| (name, dump.at.clone())));
                }
                Event::Hole(why) => return Err(Error::transient(why)),
                _ => {}
            }
        }
        self.dump = Some(dump);
        Ok(())
    }

    pub fn saw_ddl(&self, table: &TableName, after: &Coordinates) -> bool {
        covers(&self.redefined.iter().filter(|(_, at)| *at > after).map(|(name, _)| name.clone()).collect(), table)
    }

    pub fn saw_write(&self, table: &TableName, after: &Coordinates) -> bool {
        self.anything_written > *after || self.written.get(table).is_some_and(|at| at > after)
    }
}
