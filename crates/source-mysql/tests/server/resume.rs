//! Resuming: across files, after a reset, and on another server.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use driftless_connector::Selection;
use driftless_testkit::source_suite::SourceFixture;
use driftless_testkit::{eventually, required_variable};
use mysql_async::Opts;
use mysql_async::prelude::Queryable;

use crate::database::{Database, connect, execute, resyncs, source};

const TABLE: &str = "CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 1)";

#[tokio::test(flavor = "multi_thread")]
async fn the_stream_crosses_files_with_and_without_checksums() {
    let database = Database::alone().await;
    let harness = database.load(TABLE).await;
    for step in ["FLUSH BINARY LOGS", "SET GLOBAL binlog_checksum = NONE", "DO 0", "SET GLOBAL binlog_checksum = CRC32"]
    {
        database.change(&harness, &format!("INSERT INTO t VALUES (2, 2); {step}; INSERT INTO t VALUES (3, 3)")).await;
    }
    database.change(&harness, "FLUSH BINARY LOGS").await;
    harness.sync().await;
    database.assert_equal(&harness, "a, b", "t").await;
    assert_eq!(resyncs(&harness), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_binlog_that_has_grown_past_the_position_is_a_gap() {
    let database = Database::alone().await;
    database.await_no_readers().await;
    let harness = database.load(&format!("{}; {TABLE}", database.reset_binlog())).await;
    database.await_no_readers().await;
    let writes = "INSERT INTO t VALUES (2, 2);".repeat(20);
    database.change(&harness, &format!("DELETE FROM t; {}; {writes}", database.reset_binlog())).await;
    database.assert_equal(&harness, "a, b", "t").await;
    assert_eq!(resyncs(&harness), ["all"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_event_is_a_gap() {
    let database = Database::alone().await;
    let harness = database.load("FLUSH BINARY LOGS; CREATE TABLE t (a int, b text)").await;
    database.execute("INSERT INTO t VALUES (1, 'intact')").await;
    let (base, file) = (database.rows("SELECT @@log_bin_basename").await, database.binlog_files().await.pop().unwrap());
    let path = Path::new(&base).with_file_name(file);
    let offset = std::fs::read(&path).unwrap().windows(6).rposition(|bytes| bytes == b"intact").unwrap();
    File::options().write(true).open(path).unwrap().write_all_at(b"broken", offset as u64).unwrap();
    database.change(&harness, "INSERT INTO t VALUES (2, 'later')").await;
    database.assert_equal(&harness, "a, b", "t").await;
    assert_eq!(resyncs(&harness), ["all"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fail_over_resumes_by_gtid_and_a_stranger_is_a_gap() {
    let database = Database::alone().await;
    let standby_url = required_variable("DRIFTLESS_TEST_MYSQL_STANDBY");
    let (mut standby, name, reset) = (connect(&standby_url).await, &database.name, database.reset_binlog());
    database.await_no_readers().await;
    database.execute(reset).await;
    let primary = Opts::from_url(&database.url).unwrap();
    let follow = database.either(
        "SET GLOBAL gtid_slave_pos = ''; CHANGE MASTER TO MASTER_USE_GTID = slave_pos, @_HOST = '{host}', @_PORT = {port}, @_USER = '{user}', @_PASSWORD = '{password}'",
        "CHANGE REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1, @_HOST = '{host}', @_PORT = {port}, @_USER = '{user}', @_PASSWORD = '{password}'",
    );
    let follow = follow
        .replace('@', database.either("MASTER", "SOURCE"))
        .replace("{host}", primary.ip_or_hostname())
        .replace("{port}", &primary.tcp_port().to_string())
        .replace("{user}", primary.user().unwrap())
        .replace("{password}", primary.pass().unwrap_or_default());
    let create = format!("SET sql_log_bin = 0; CREATE DATABASE {name}; SET sql_log_bin = 1; USE {name}");
    execute(&mut standby, &format!("{reset}; {create}; {follow}; START REPLICA")).await;

    let mut harness = database.load(TABLE).await;
    let has_tags = !database.is_mariadb && database.version >= (8, 3, 0);
    let second_origin =
        if has_tags { "SET gtid_next = 'AUTOMATIC:blue'" } else { database.either("SET gtid_domain_id = 7", "DO 0") };
    database
        .change(&harness, &format!("INSERT INTO t VALUES (2, 2); {second_origin}; INSERT INTO t VALUES (3, 3)"))
        .await;
    database.execute("ALTER TABLE t RENAME COLUMN b TO c; INSERT INTO t VALUES (4, 4)").await;
    let last = async || {
        connect(&standby_url)
            .await
            .query_first(format!("SELECT max(a) + 0 FROM {name}.t"))
            .await
            .ok()
            .flatten()
            .flatten()
            .unwrap_or_default()
    };
    eventually(last, "4").await;
    execute(&mut standby, "STOP REPLICA; RESET REPLICA ALL; FLUSH BINARY LOGS; INSERT INTO t VALUES (5, 5)").await;

    harness.source = source(&format!("{standby_url}/{name}"), Selection::default());
    harness.sync().await;
    execute(&mut standby, "INSERT INTO t VALUES (6, 6)").await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT a, c FROM copy.t ORDER BY a").await, "1|1; 2|2; 3|3; 4|4; 5|5; 6|6");
    assert_eq!(resyncs(&harness), [""; 0]);

    // The old primary never had the last two rows.
    harness.source = database.source();
    database.change(&harness, &"INSERT INTO t VALUES (7, 7);".repeat(5)).await;
    database.assert_equal(&harness, "a, c", "t").await;
    assert_eq!(resyncs(&harness), ["all"]);
}
