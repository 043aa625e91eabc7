//! Groups events into transactions, and lets through only what committed.
//!
//! The log can hold rows that were rolled back: those of an XA transaction, and those of one that also wrote to a
//! table without transactions. So rows are held until their commit. A transaction too large to hold is let through as
//! it comes, and if it then rolls back, its tables are read again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use driftless_schema::TableName;

use super::checkpoint::Place;
use super::decoder::{Decoder, Origin};
use super::tracker::Tracker;
use crate::log::{Event, Gtid, Query, TableMap};
use crate::server::Server;
use crate::sql::Statement;

const UNREADABLE: &str = "the binlog has rows that cannot be read";

#[derive(Default)]
struct Transaction {
    gtid: Option<Gtid>,
    /// If not, it ends with its first statement.
    has_begun: bool,
    /// It was applied before, or has no effect.
    is_skipped: bool,
    /// Table maps and rows.
    held: Vec<Event>,
    held_bytes: usize,
    /// Each with how many events were held by then, unless those were let through since.
    savepoints: Vec<(String, Option<usize>)>,
    /// The tables whose rows were let through before the end.
    let_through: BTreeSet<TableName>,
    xid: Option<String>,
}

pub struct Transactions {
    server: Arc<Server>,
    pub tracker: Tracker,
    pub decoder: Decoder,
    /// The end of the last whole transaction.
    pub place: Place,
    /// The tables, views and functions that were written by statements logged as text, since this was last taken.
    pub written_as_text: BTreeSet<TableName>,
    open: Option<Transaction>,
    /// The prepared XA transactions that were small enough to hold, with their sizes.
    prepared: HashMap<String, (Vec<Event>, usize)>,
    most_held: usize,
    serial: u64,
    logged_at: DateTime<Utc>,
}

impl Transactions {
    pub fn new(server: Arc<Server>, tracker: Tracker, place: Place, most_held: usize) -> Self {
        let (decoder, written_as_text, open, prepared, serial, logged_at) = Default::default();
        Self { server, tracker, decoder, place, written_as_text, open, prepared, most_held, serial, logged_at }
    }

    pub fn is_between(&self) -> bool {
        self.open.is_none()
    }

    pub fn accept(&mut self, event: Event, logged_at: DateTime<Utc>) {
        self.logged_at = logged_at;
        match event {
            Event::Gtid { gtid, opens_transaction, takes_effect } => {
                if self.open.is_some() {
                    self.tracker.gap("the binlog has a transaction with no end".into());
                }
                let was_seen =
                    gtid.as_ref().zip(self.place.gtids.as_ref()).is_some_and(|(gtid, seen)| seen.contains(gtid));
                let is_skipped = !takes_effect || was_seen && self.place.server.is_none();
                self.open = Some(Transaction { gtid, has_begun: opens_transaction, is_skipped, ..Default::default() });
            }
            Event::TableMap(ref body) => self.hold(body.len(), event),
            Event::Rows(ref rows) => self.hold(rows.size(), event),
            Event::Query(query) => self.query(query),
            Event::Commit | Event::XaPrepare { commits: true } => self.commit(),
            Event::XaPrepare { commits: false } => self.prepare(),
            Event::Hole(why) => {
                self.tracker.gap(why);
                self.end();
            }
            Event::Nothing => {}
        }
    }

    fn hold(&mut self, size: usize, event: Event) {
        let open = self.open.get_or_insert_default();
        if open.is_skipped {
            return;
        }
        open.held.push(event);
        open.held_bytes += size;
        if open.held_bytes > self.most_held {
            self.let_through();
        }
    }

    fn let_through(&mut self) {
        let Some(open) = &mut self.open else { return };
        let held = std::mem::take(&mut open.held);
        open.let_through.extend(tables_of(&held, &self.server));
        open.savepoints.iter_mut().for_each(|(_, held)| *held = None);
        open.held_bytes = 0;
        self.decode(held);
    }

    fn decode(&mut self, events: Vec<Event>) {
        let origin = Origin { serial: self.serial, start: &self.place.at, committed_at: self.logged_at };
        for event in events {
            let decoded = match event {
                Event::TableMap(body) => self.decoder.map(body, &self.server.dialect),
                Event::Rows(rows) => self.decoder.rows(&rows, &origin, &mut self.tracker),
                _ => Some(()),
            };
            if decoded.is_none() {
                return self.tracker.gap(UNREADABLE.into());
            }
        }
    }

    fn commit(&mut self) {
        let held = self.open.as_mut().map(|open| std::mem::take(&mut open.held));
        self.decode(held.unwrap_or_default());
        self.end();
    }

    fn end(&mut self) {
        match (self.open.take().and_then(|open| open.gtid), &mut self.place.gtids) {
            (Some(gtid), Some(gtids)) => gtids.insert(gtid),
            _ => self.place.gtids = None,
        }
        self.serial += 1;
        self.decoder.end_transaction();
    }

    fn prepare(&mut self) {
        let Some(open) = self.open.as_mut().filter(|open| !open.is_skipped) else { return self.end() };
        let (xid, held) = (open.xid.take().unwrap_or_default(), std::mem::take(&mut open.held));
        let (size, mut tables) = (open.held_bytes, std::mem::take(&mut open.let_through));
        let fits = self.prepared.values().map(|(_, size)| size).sum::<usize>() + size <= self.most_held;
        let is_whole = tables.is_empty();
        tables.iter().for_each(|name| self.tracker.owe(name, "a large XA transaction has yet to commit"));
        tables.extend(tables_of(&held, &self.server));
        self.tracker.memory.prepared.insert(xid.clone(), tables);
        self.prepared.extend((fits && is_whole).then_some((xid, (held, size))));
        self.end();
    }

    fn commit_prepared(&mut self, xid: &str) {
        let why = "an XA transaction committed rows that were logged before the stream began, or were too many to hold";
        match (self.tracker.memory.prepared.remove(xid), self.prepared.remove(xid)) {
            (_, Some((held, _))) => self.decode(held),
            (Some(tables), None) => tables.iter().for_each(|name| self.tracker.owe(name, why)),
            (None, None) => self.tracker.owe_all(why),
        }
    }

    /// Undoes all but the first `kept` events, or all that can be undone.
    fn roll_back(&mut self, kept: Option<usize>) {
        let Some(open) = &mut self.open else { return };
        let undone = open.held.split_off(kept.unwrap_or(0).min(open.held.len()));
        let mut tables = tables_of(&undone, &self.server);
        // What a table without transactions was given stays.
        tables.retain(|name| self.tracker.tables.get(name).is_some_and(|table| table.shape.engine != "innodb"));
        tables.extend(open.let_through.iter().filter(|_| kept.is_none()).cloned());
        tables.iter().for_each(|name| self.tracker.owe(name, "a transaction rolled back rows that were logged"));
    }

    fn query(&mut self, query: Query) {
        let open = self.open.get_or_insert_default();
        let stands_alone = !open.has_begun;
        match query.statement {
            Statement::Begin => return open.has_begun = true,
            Statement::Commit => return self.commit(),
            Statement::Rollback => {
                self.roll_back(None);
                return self.end();
            }
            _ if open.is_skipped => {}
            Statement::Savepoint(name) => open.savepoints.push((name, Some(open.held.len()))),
            Statement::RollbackTo(name) => {
                let kept = open.savepoints.iter().rfind(|(saved, _)| *saved == name).and_then(|(_, held)| *held);
                if kept.is_none() {
                    self.let_through();
                }
                self.roll_back(kept);
            }
            Statement::XaEnd(xid) => open.xid = Some(xid),
            // In one phase, it ends the very transaction that holds its rows.
            Statement::XaCommit(_) if open.xid.is_some() => return self.commit(),
            Statement::XaCommit(xid) => self.commit_prepared(&xid),
            Statement::XaRollback(xid) => {
                self.tracker.memory.prepared.remove(&xid);
                self.prepared.remove(&xid);
            }
            Statement::Write(names) => {
                let foreign =
                    self.tracker.tables.keys().filter(|name| query.is_garbled && !name.to_string().is_ascii());
                self.written_as_text.extend(names.into_iter().chain(foreign.cloned()));
            }
            Statement::Harmless => {}
            _ => {
                self.let_through();
                self.tracker.follow(query, |name| self.server.selects(name));
            }
        }
        if stands_alone {
            self.commit();
        }
    }
}

fn tables_of(events: &[Event], server: &Server) -> BTreeSet<TableName> {
    let bodies = events.iter().filter_map(|event| if let Event::TableMap(body) = event { Some(body) } else { None });
    bodies.filter_map(|body| TableMap::parse(body, &server.dialect)).map(|map| map.name).collect()
}
