//! Logins, databases and their options, backups and restores.

use uuid::Uuid;

use super::store::{Database, Instance, OWNER};
use crate::error::{Result, error, fail};
use crate::sql::ast::{Administration, DatabaseOption};

impl Instance {
    pub fn database(&mut self, name: &str) -> Result<&mut Database> {
        self.databases.get_mut(name).ok_or_else(|| error(911, format!("Database '{name}' does not exist.")))
    }

    pub fn create_database(&mut self, name: &str) {
        let database = Database {
            id: self.databases.len() as i32 + 1,
            name: name.into(),
            guid: Uuid::new_v4(),
            fork: Uuid::new_v4(),
            schemas: vec![OWNER.into()],
            ..Database::default()
        };
        self.databases.insert(name.into(), database);
    }

    pub(super) fn administer(&mut self, statement: &Administration, current: &str) -> Result<()> {
        match statement {
            Administration::CreateLogin { name, password } => drop(self.logins.insert(name.clone(), password.clone())),
            Administration::CreateDatabase(name) if self.databases.contains_key(name) => {
                return fail(1801, format!("Database '{name}' already exists."));
            }
            Administration::CreateDatabase(name) => self.create_database(name),
            Administration::AlterDatabase(name, option) => {
                set(self.database(name.as_deref().unwrap_or(current))?, option)?
            }
            Administration::Backup { database, file } => {
                let copy = self.database(database)?.clone();
                self.backups.insert(file.clone(), copy);
            }
            Administration::Restore { database, file } => {
                let backup = self.backups.get(file).ok_or_else(|| error(3201, "Cannot open backup device."))?.clone();
                let database = self.database(database)?;
                if !database.is_offline {
                    return fail(3101, "Exclusive access could not be obtained because the database is in use.");
                }
                *database = Database { fork: Uuid::new_v4(), ..backup };
            }
        }
        Ok(())
    }
}

fn set(database: &mut Database, option: &DatabaseOption) -> Result<()> {
    match option {
        DatabaseOption::Offline => database.is_offline = true,
        DatabaseOption::SnapshotIsolation(is_on) => database.allows_snapshot = *is_on,
        DatabaseOption::Retention(minutes) => {
            *database.retention.as_mut().ok_or_else(|| error(5089, "Change tracking is disabled."))? = *minutes;
        }
        DatabaseOption::Tracking(retention) => match (retention, database.retention) {
            (Some(_), Some(_)) => return fail(5088, "Change tracking is already enabled for the database."),
            (None, None) => return fail(5089, "Change tracking is disabled for the database."),
            (None, _) if database.tables.values().any(|table| table.tracking.is_some()) => {
                return fail(22115, "Change tracking is enabled for one or more tables in the database.");
            }
            _ => database.retention = *retention,
        },
    }
    Ok(())
}
