//! One connection's state: its user, its transaction and its isolation.
//!
//! A writer works on a copy of the database and publishes it at commit. Readers never wait, as under
//! `READ_COMMITTED_SNAPSHOT`: locks are not modelled.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use super::expressions::Context;
pub use super::expressions::Parameter;
use super::query::Rows;
use super::store::{Database, Instance, OWNER};
use crate::error::{Result, fail, unknown};
use crate::sql::ast::{Select, Statement, Write};

pub const ADMINISTRATOR: &str = "sa";

#[derive(Default)]
pub struct Shared {
    instance: Mutex<Instance>,
    writer_left: Condvar,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, Instance> {
        self.instance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_when_idle(&self, database: &String) -> MutexGuard<'_, Instance> {
        let idle = self.writer_left.wait_while(self.lock(), |instance| instance.busy.contains(database));
        idle.unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Session {
    shared: Arc<Shared>,
    database: String,
    fork: Uuid,
    user: String,
    wants_snapshot: bool,
    pub in_transaction: bool,
    /// Taken at a transaction's first read, not at its start.
    snapshot: Option<Database>,
    uncommitted: Option<Database>,
}

impl Session {
    pub fn open(shared: Arc<Shared>, login: &str, database: &str) -> Result<Self> {
        let user = if login == ADMINISTRATOR { OWNER } else { login }.to_owned();
        let fork = match shared.lock().databases.get(database) {
            Some(found) if !found.is_offline && (user == OWNER || found.users.contains(&user)) => found.fork,
            _ => return fail(4060, format!("Cannot open database \"{database}\" requested by the login.")),
        };
        Ok(Self {
            shared,
            database: database.into(),
            fork,
            user,
            wants_snapshot: false,
            in_transaction: false,
            snapshot: None,
            uncommitted: None,
        })
    }

    /// Taking a database offline ends its sessions.
    pub fn was_killed(&self) -> bool {
        !self.shared.lock().database(&self.database).is_ok_and(|now| now.fork == self.fork && !now.is_offline)
    }

    pub fn execute(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Option<Rows>> {
        let outcome = self.attempt(statement, parameters);
        if outcome.as_ref().is_err_and(|error| error.number == 3961) || !self.in_transaction {
            self.finish(outcome.is_ok());
        }
        outcome
    }

    fn attempt(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Option<Rows>> {
        match statement {
            Statement::Select(select) => return self.select(select, parameters).map(Some),
            Statement::Write(_) | Statement::Administer(_) if self.user != OWNER => {
                return fail(262, "Permission denied in the database.");
            }
            Statement::Write(write) => self.write(write, parameters)?,
            Statement::Administer(_) if self.in_transaction => return fail(226, "Not allowed within a transaction."),
            Statement::Administer(task) => {
                self.shared.lock_when_idle(&self.database).administer(task, &self.database)?
            }
            Statement::Begin if self.in_transaction => return unknown("nested transactions"),
            Statement::Begin => self.in_transaction = true,
            Statement::Commit | Statement::Rollback if !self.in_transaction => {
                return fail(3902, "The request has no corresponding BEGIN TRANSACTION.");
            }
            Statement::Commit => self.finish(true),
            Statement::Rollback | Statement::RollbackIfOpen => self.finish(false),
            Statement::SetSnapshotIsolation(_) if self.in_transaction => {
                return unknown("a change of isolation midway");
            }
            Statement::SetSnapshotIsolation(is_on) => self.wants_snapshot = *is_on,
            Statement::SetOther => {}
        }
        Ok(None)
    }

    fn select(&mut self, select: &Select, parameters: &[Parameter]) -> Result<Rows> {
        let committed = self.shared.lock().database(&self.database)?.clone();
        let present = self.uncommitted.as_ref().unwrap_or(&committed);
        let database = match self.wants_snapshot {
            true if !present.allows_snapshot => {
                return fail(3952, "Snapshot isolation is not allowed in this database.");
            }
            true => self.snapshot.get_or_insert_with(|| present.clone()),
            false => present,
        };
        Context { database, present, user: &self.user, parameters }.select(select)
    }

    fn write(&mut self, write: &Write, parameters: &[Parameter]) -> Result<()> {
        let database = match &mut self.uncommitted {
            _ if self.wants_snapshot => return unknown("writes under snapshot isolation"),
            Some(database) => database,
            empty => {
                let mut instance = self.shared.lock_when_idle(&self.database);
                let copy = instance.database(&self.database)?.clone();
                instance.busy.push(self.database.clone());
                empty.insert(copy)
            }
        };
        *database = Context { database, present: database, user: &self.user, parameters }.write(write)?;
        Ok(())
    }

    fn finish(&mut self, commits: bool) {
        (self.in_transaction, self.snapshot) = (false, None);
        let Some(mut database) = self.uncommitted.take() else { return };
        let mut instance = self.shared.lock();
        instance.busy.retain(|name| *name != self.database);
        if commits {
            database.version += i64::from(std::mem::take(&mut database.draws_version));
            instance.databases.insert(self.database.clone(), database);
        }
        self.shared.writer_left.notify_all();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.finish(false);
    }
}
