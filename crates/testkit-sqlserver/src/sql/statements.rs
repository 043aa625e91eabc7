//! Parses statements.

use super::ast::{Administration, DatabaseOption, Securable, Statement, Write, same};
use super::{Parser, name_parts, table_name};
use crate::error::{Result, fail};

const SWITCHES: [&str; 8] = [
    "ANSI_NULLS",
    "ANSI_NULL_DFLT_ON",
    "ANSI_PADDING",
    "ANSI_WARNINGS",
    "ARITHABORT",
    "CONCAT_NULL_YIELDS_NULL",
    "NOCOUNT",
    "QUOTED_IDENTIFIER",
];

impl Parser {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        let transactional = ["BEGIN TRANSACTION", "COMMIT", "ROLLBACK", "IF @@TRANCOUNT > 0 ROLLBACK"];
        if let Some(phrase) = self.accept_any(&transactional) {
            self.accept("TRANSACTION");
            return Ok(match phrase {
                "BEGIN TRANSACTION" => Statement::Begin,
                "COMMIT" => Statement::Commit,
                "ROLLBACK" => Statement::Rollback,
                _ => Statement::RollbackIfOpen,
            });
        }
        let administrative =
            ["CREATE LOGIN", "CREATE DATABASE", "ALTER DATABASE", "BACKUP DATABASE", "RESTORE DATABASE"];
        if let Some(phrase) = self.accept_any(&administrative) {
            return self.administration(phrase).map(Statement::Administer);
        }
        match self.accept_any(&["SELECT", "SET"]) {
            Some("SELECT") => self.select().map(Statement::Select),
            Some(_) => self.setting(),
            None => self.write().map(Statement::Write),
        }
    }

    fn setting(&mut self) -> Result<Statement> {
        let settings =
            ["TRANSACTION ISOLATION LEVEL", "XACT_ABORT", "DEADLOCK_PRIORITY LOW", "LOCK_TIMEOUT", "TEXTSIZE"];
        match self.accept_any(&settings) {
            Some("TRANSACTION ISOLATION LEVEL") => {
                Ok(Statement::SetSnapshotIsolation(self.expect_any(&["SNAPSHOT", "READ COMMITTED"])? == "SNAPSHOT"))
            }
            Some("XACT_ABORT") => self.expect("OFF").map(|()| Statement::SetOther),
            Some("LOCK_TIMEOUT") => self.integer().map(|_| Statement::SetOther),
            Some("TEXTSIZE") if self.integer()? != i32::MAX => self.unexpected(),
            Some(_) => Ok(Statement::SetOther),
            None => {
                self.separated(",", |parser| parser.expect_any(&SWITCHES))?;
                self.expect("ON").map(|()| Statement::SetOther)
            }
        }
    }

    fn administration(&mut self, phrase: &str) -> Result<Administration> {
        if phrase == "ALTER DATABASE" {
            let database = if self.accept("CURRENT") { None } else { Some(self.identifier()?) };
            return Ok(Administration::AlterDatabase(database, self.database_option()?));
        }
        let name = self.identifier()?;
        Ok(match phrase {
            "CREATE DATABASE" => Administration::CreateDatabase(name),
            "CREATE LOGIN" => Administration::CreateLogin {
                name,
                password: self.expect("WITH PASSWORD =").and_then(|()| self.string())?,
            },
            "BACKUP DATABASE" => {
                Administration::Backup { database: name, file: self.expect("TO DISK =").and_then(|()| self.string())? }
            }
            _ => {
                let file = self.expect("FROM DISK =").and_then(|()| self.string())?;
                self.expect("WITH REPLACE").map(|()| Administration::Restore { database: name, file })?
            }
        })
    }

    fn database_option(&mut self) -> Result<DatabaseOption> {
        let options = [
            "SET CHANGE_TRACKING =",
            "SET CHANGE_TRACKING",
            "SET ALLOW_SNAPSHOT_ISOLATION",
            "SET OFFLINE WITH ROLLBACK IMMEDIATE",
        ];
        Ok(match self.expect_any(&options)? {
            "SET ALLOW_SNAPSHOT_ISOLATION" => DatabaseOption::SnapshotIsolation(self.switch()?),
            "SET OFFLINE WITH ROLLBACK IMMEDIATE" => DatabaseOption::Offline,
            "SET CHANGE_TRACKING =" if !self.switch()? => DatabaseOption::Tracking(None),
            phrase => {
                let retention = self.after("( CHANGE_RETENTION =", |parser| {
                    let count = parser.integer()?;
                    let unit = match parser.expect_any(&["DAYS", "HOURS", "MINUTES"])? {
                        "DAYS" => 1440,
                        "HOURS" => 60,
                        _ => 1,
                    };
                    parser.accept(", AUTO_CLEANUP = ON");
                    parser.expect(")").map(|()| count.saturating_mul(unit))
                })?;
                match (phrase, retention) {
                    ("SET CHANGE_TRACKING =", _) => DatabaseOption::Tracking(Some(retention.unwrap_or(2 * 1440))),
                    (_, Some(minutes)) => DatabaseOption::Retention(minutes),
                    (_, None) => return self.unexpected(),
                }
            }
        })
    }

    fn write(&mut self) -> Result<Write> {
        let verbs = ["INSERT", "UPDATE", "DELETE", "TRUNCATE TABLE", "EXEC sp_rename", "GRANT", "REVOKE"];
        Ok(match self.accept_any(&verbs) {
            None => self.definition()?,
            Some("INSERT") => {
                self.accept("INTO");
                let table = self.name()?;
                let columns = match self.accept("VALUES") {
                    true => None,
                    false => {
                        Some(self.parenthesised(Self::identifier).and_then(|all| self.expect("VALUES").map(|()| all))?)
                    }
                };
                let rows = self.separated(",", |parser| parser.parenthesised(Self::scalar))?;
                if rows.len() > 1000 {
                    return fail(10738, "The INSERT statement exceeds the maximum of 1000 row values.");
                }
                Write::Insert { table, columns, rows }
            }
            Some("UPDATE") => {
                let table = self.name()?;
                self.expect("SET")?;
                let assignments = self.separated(",", |parser| {
                    Ok((parser.identifier()?, parser.expect("=").and_then(|()| parser.scalar())?))
                })?;
                Write::Update { table, assignments, filter: self.after("WHERE", Self::expression)? }
            }
            Some("DELETE") => {
                self.accept("FROM");
                Write::Delete { table: self.name()?, filter: self.after("WHERE", Self::expression)? }
            }
            Some("TRUNCATE TABLE") => Write::Truncate(self.name()?),
            Some("EXEC sp_rename") => self.rename()?,
            Some(verb) => self.permission(verb == "GRANT")?,
        })
    }

    fn rename(&mut self) -> Result<Write> {
        let arguments = self.separated(",", Self::string)?;
        let parts = name_parts(&arguments[0]).unwrap_or_default();
        let rename = match (&arguments[1..], parts.split_last()) {
            ([to], _) => table_name(&parts).map(|table| Write::RenameTable(table, to.clone())),
            ([to, kind], Some((column, table))) if same(kind, "COLUMN") => {
                table_name(table).map(|table| Write::RenameColumn(table, column.clone(), to.clone()))
            }
            _ => None,
        };
        rename.map_or_else(|| self.unexpected(), Ok)
    }

    fn permission(&mut self, is_grant: bool) -> Result<Write> {
        let known = ["SELECT", "VIEW CHANGE TRACKING", "VIEW DEFINITION", "UNMASK"];
        let permissions = self.separated(",", |parser| parser.expect_any(&known).map(str::to_owned))?;
        let on = match self.accept_any(&["ON SCHEMA ::", "ON OBJECT ::", "ON"]) {
            Some("ON SCHEMA ::") => Securable::Schema(self.identifier()?),
            Some(_) => Securable::Object(self.name()?),
            None if permissions.iter().any(|permission| permission == known[1]) => return self.unexpected(),
            None => Securable::Database,
        };
        self.expect(if is_grant { "TO" } else { "FROM" })?;
        Ok(Write::Permit { is_grant, permissions, on, user: self.identifier()? })
    }
}
