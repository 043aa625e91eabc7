//! What a server needs for replication, and the statement that gives it.

use std::sync::Arc;

use driftless_connector::{Class, Problem, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use crate::Options;
use crate::catalog::{self, Found};
use crate::error::Classify;
use crate::log::Dump;
use crate::server::{Server, cell, query, query_one};
use crate::sql::{quote, quote_table, text_literal};

const DAY_IN_SECONDS: u64 = 86_400;

/// What keeps every table from being replicated.
pub async fn blockers(server: &Server, conn: &mut Conn) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if server.version < if server.dialect.is_mariadb { (10, 6) } else { (8, 0) } {
        found.push(format!("the server is {}; MySQL 8.0 or MariaDB 10.6 is needed", server.variable("version")));
    }
    if server.variable("binlog_format") != "ROW" {
        let format = server.variable("binlog_format");
        found.push(format!("binlog_format is {format}: SET GLOBAL binlog_format = ROW, and in the option file too"));
    }
    if !server.variable("binlog_storage_engine").is_empty() {
        found.push("the binlog is kept by a storage engine: restart without binlog_storage_engine".into());
    }
    if let Some(database) = server.options.endpoint.database() {
        let sql = "SELECT count(*) FROM information_schema.schemata WHERE schema_name = ";
        if query_one::<u64>(conn, &format!("{sql}{}", text_literal(database.as_bytes()))).await? == 0 {
            let grant = format!("GRANT SELECT ON {}.* TO {}", quote(database), account(conn).await?);
            found.push(format!("database {database} does not exist, or is hidden until: {grant}"));
        }
    }
    if server.variable("log_bin") != "ON" {
        found.push("the binlog is off: restart the server with log_bin and a server_id".into());
        return Ok(found);
    }
    match server.binlog_status(conn).await {
        Err(error) if error.class == Class::Fatal => found.push(replication_grant(conn).await?),
        Err(error) => return Err(error),
        Ok(status) => {
            found.extend(server.only_database().map(|only| filter_against(&status, &only)).transpose()?.flatten())
        }
    }
    if ["log_replica_updates", "log_slave_updates"].iter().any(|name| server.variable(name) == "OFF") {
        let sql = if server.dialect.is_mariadb { "SHOW ALL REPLICAS STATUS" } else { "SHOW REPLICA STATUS" };
        // On MariaDB that takes a privilege of its own, but a replica also has a position that anyone may read.
        let is_replica = match conn.query::<Row, _>(sql).await {
            Ok(channels) => !channels.is_empty(),
            Err(_) => server.dialect.is_mariadb && query_one(conn, "SELECT @@gtid_slave_pos <> ''").await?,
        };
        let cure = "this is a replica that does not log what it replicates: restart it with log_slave_updates";
        found.extend(is_replica.then(|| cure.to_owned()));
    }
    Ok(found)
}

/// Why the binlog leaves a database out, if it does.
pub fn filter_against(status: &Row, database: &str) -> Result<Option<String>> {
    let (only, never) = (cell::<String>(status, 2)?, cell::<String>(status, 3)?);
    let lists = |names: &str| names.split(',').any(|name| name == database);
    let is_left_out = if only.is_empty() { lists(&never) } else { !lists(&only) };
    Ok(is_left_out.then(|| format!("the binlog leaves out {database}: change binlog_do_db or binlog_ignore_db")))
}

pub async fn everything(options: Arc<Options>) -> Result<Vec<Problem>> {
    let (server, mut conn) = Server::connect(options).await?;
    let mut problems: Vec<_> = blockers(&server, &mut conn).await?.into_iter().map(Problem::blocking).collect();
    problems.extend(advice(&server, &mut conn).await?.into_iter().map(Problem::advice));
    let Ok(end) = server.binlog_end(&mut conn).await else { return Ok(problems) };
    if let Err(error) = Dump::at(&server, &end).await {
        let is_denied = error.class == Class::Fatal;
        problems.push(Problem::blocking(if is_denied { replication_grant(&mut conn).await? } else { error.message }));
    }
    let look = catalog::look(&server, &mut conn, Vec::new()).await?;
    if look.tables.is_empty() {
        problems.push(Problem::advice("no table is selected, or the user may read none"));
    }
    for (name, found) in &look.tables {
        let shape = match found {
            Found::Shape(shape) => shape,
            Found::Busy => continue,
            Found::Blocked(why) => {
                problems.push(Problem::blocking(format!("{name}: {why}")));
                continue;
            }
        };
        if let Err(error) = conn.query_drop(format!("SELECT * FROM {} LIMIT 0", quote_table(name))).await.classify() {
            let grant = format!("GRANT SELECT ON {} TO {}", quote_table(name), account(&mut conn).await?);
            problems.push(Problem::blocking(format!("{name} cannot be read: {error}. {grant}")));
        }
        let parents: Vec<_> = shape.cascades.iter().map(|cascade| cascade.parent.to_string()).collect();
        let notes = [
            shape.why_copied().map(|why| format!("is copied whole: {why}")),
            shape.key.is_empty().then(|| "has no primary key, so a load cannot resume and delays DDL on it".into()),
            (!parents.is_empty()).then(|| format!("is read again after each cascade from {}", parents.join(" or "))),
        ];
        problems.extend(notes.into_iter().flatten().map(|note| Problem::advice(format!("{name} {note}"))));
    }
    Ok(problems)
}

async fn advice(server: &Server, conn: &mut Conn) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if server.variable("binlog_row_image") != "FULL" {
        found.push("cells that the binlog leaves out are fetched, which is slower: SET GLOBAL binlog_row_image = FULL");
    }
    if !server.variable("binlog_row_value_options").is_empty() {
        found.push("JSON that is logged in part is fetched, which is slower: SET GLOBAL binlog_row_value_options = ''");
    }
    if server.variable("binlog_expire_logs_seconds").parse().is_ok_and(|seconds| (1..DAY_IN_SECONDS).contains(&seconds))
    {
        found.push(
            "the binlog is kept for under a day, and a longer stop means a resync: \
            SET GLOBAL binlog_expire_logs_seconds = 604800",
        );
    }
    let mut found: Vec<_> = found.into_iter().map(str::to_owned).collect();
    if !server.has_gtids() {
        found.push("gtid_mode is not ON, so a fail-over means a resync".into());
        let grants: Vec<String> = query(conn, "SHOW GRANTS").await?;
        if !grants.iter().any(|grant| grant.contains("PROCESS") || grant.contains("ALL PRIVILEGES ON *.*")) {
            let grant = format!("GRANT PROCESS ON *.* TO {}", account(conn).await?);
            found.push(format!("without GTIDs, a read can miss a commit that is logged but not yet visible: {grant}"));
        }
    }
    Ok(found)
}

async fn replication_grant(conn: &mut Conn) -> Result<String> {
    let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", account(conn).await?);
    Ok(format!("the user may not read the binlog: {grant}"))
}

async fn account(conn: &mut Conn) -> Result<String> {
    let account: String = query_one(conn, "SELECT CURRENT_USER()").await?;
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    Ok(format!("{}@{}", quote(user), quote(host)))
}
