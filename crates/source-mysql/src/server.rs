//! The server behind the address: what kind it is, and where its binlog ends.

use std::collections::HashMap;
use std::sync::Arc;

use driftless_connector::{Error, Result};
use driftless_schema::TableName;
use mysql_async::prelude::{FromRow, FromValue, Queryable};
use mysql_async::{Conn, Row};

use crate::Options;
use crate::error::Classify;
use crate::log::{Coordinates, Gtids};
use crate::sql::Dialect;

const SYSTEM_DATABASES: [&str; 5] =
    ["mysql", "information_schema", "performance_schema", "sys", "mysql_innodb_cluster_metadata"];

pub struct Server {
    pub options: Arc<Options>,
    pub dialect: Dialect,
    /// Tells it from its replicas.
    pub identity: String,
    pub version: (u16, u16),
    variables: HashMap<String, String>,
}

impl Server {
    pub async fn connect(options: Arc<Options>) -> Result<(Self, Conn)> {
        let mut conn = options.endpoint.connect().await?;
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', 'log_bin', \
            'binlog_format', 'binlog_row_image', 'binlog_row_value_options', 'binlog_expire_logs_seconds', 'gtid_mode', \
            'log_slave_updates', 'log_replica_updates', 'lower_case_table_names', 'binlog_storage_engine', \
            'sql_generate_invisible_primary_key')";
        let variables: HashMap<String, String> = query(&mut conn, sql).await?.into_iter().collect();
        let variable = |name: &str| variables.get(name).map_or("", String::as_str);
        let is_mariadb = variable("version").contains("MariaDB");
        let mut numbers = variable("version").split('.').map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let dialect =
            Dialect { is_mariadb, folds_names: variable("lower_case_table_names") != "0", ..Dialect::default() };
        let identity = format!("{}/{}", variable("server_id"), variable("server_uuid"));
        let unlimited = match is_mariadb {
            true => "SET max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0",
            false => "SET max_execution_time = 0",
        };
        conn.query_drop(unlimited).await.classify()?;
        if variables.contains_key("sql_generate_invisible_primary_key") {
            // Such a key is the first column of every row in the log.
            conn.query_drop("SET show_gipk_in_create_table_and_information_schema = ON").await.classify()?;
        }
        Ok((Self { options, dialect, identity, version, variables }, conn))
    }

    /// Another connection to this very server, which a proxy or a fail-over could deny us.
    pub async fn connect_again(&self) -> Result<Conn> {
        let (reached, conn) = Self::connect(self.options.clone()).await?;
        match reached.identity == self.identity {
            true => Ok(conn),
            false => Err(Error::transient("another server now answers at the address")),
        }
    }

    /// Empty if the server has no such variable.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn has_gtids(&self) -> bool {
        self.dialect.is_mariadb || self.variable("gtid_mode") == "ON"
    }

    /// The one database that is replicated, unless `include` may name others.
    pub fn only_database(&self) -> Option<String> {
        let database = self.options.endpoint.database().filter(|_| !self.options.selection.is_explicit())?;
        self.dialect.table_name(database, "").schema
    }

    pub fn selects(&self, table: &TableName) -> bool {
        let database = table.schema.as_deref().unwrap_or_default();
        let in_scope = self.only_database().map_or(!SYSTEM_DATABASES.contains(&database), |only| only == database);
        in_scope && self.options.selection.contains(table)
    }

    /// The file, the offset, and the databases that are logged and that are not.
    pub async fn binlog_status(&self, conn: &mut Conn) -> Result<Row> {
        let is_renamed = !self.dialect.is_mariadb && self.version >= (8, 2);
        let sql = if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        conn.query_first(sql).await.classify()?.ok_or_else(|| Error::fatal("the server keeps no binlog"))
    }

    pub async fn binlog_end(&self, conn: &mut Conn) -> Result<Coordinates> {
        let status = self.binlog_status(conn).await?;
        Coordinates::new(&cell::<String>(&status, 0)?, cell(&status, 1)?)
    }

    /// The transactions that the server has had. For MariaDB, the last of each domain.
    pub async fn executed(&self, conn: &mut Conn) -> Result<Gtids> {
        let variable = if self.dialect.is_mariadb { "gtid_binlog_pos" } else { "gtid_executed" };
        let text: String = query_one(conn, &format!("SELECT @@GLOBAL.{variable}")).await?;
        Gtids::parse(&text, self.dialect.is_mariadb)
    }
}

fn unexpected<E>(_: E) -> Error {
    Error::fatal("the server's answer is not one that MySQL or MariaDB would give")
}

/// Unlike the driver's own conversions, these do not panic.
pub async fn query<T: FromRow>(conn: &mut Conn, sql: &str) -> Result<Vec<T>> {
    let rows: Vec<Row> = conn.query(sql).await.classify()?;
    rows.into_iter().map(|row| T::from_row_opt(row).map_err(unexpected)).collect()
}

pub async fn query_one<T: FromRow>(conn: &mut Conn, sql: &str) -> Result<T> {
    query(conn, sql).await?.pop().ok_or_else(|| unexpected(()))
}

pub fn cell<T: FromValue>(row: &Row, index: usize) -> Result<T> {
    row.get_opt(index).ok_or_else(|| unexpected(()))?.map_err(unexpected)
}
