//! What the binlog leaves out, hides, or holds although it never happened.

use std::sync::Arc;

use driftless_connector::Selection;
use driftless_testkit::source_suite::SourceFixture;
use driftless_testkit::{FaultySink, Harness};

use crate::database::{Database, connect, execute, resyncs, source};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 7, note text); CREATE TABLE u LIKE t;
    INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c')";

#[tokio::test(flavor = "multi_thread")]
async fn cascades_reach_through_tables_that_are_not_replicated() {
    let database = Database::create().await;
    let create = "CREATE TABLE top (id int PRIMARY KEY, n int);
        CREATE TABLE middle (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE leaf (id int PRIMARY KEY, m int, FOREIGN KEY (m) REFERENCES middle (id) ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO top VALUES (1, 0), (2, 0), (3, 0); INSERT INTO middle SELECT id FROM top; INSERT INTO leaf SELECT id, id FROM top";
    database.execute(create).await;
    let harness = Harness::new(source(&database.url, Selection::new(None, &["*.middle".into()]).unwrap()));
    harness.sync().await;
    database.change(&harness, "UPDATE top SET n = 1").await;
    assert_eq!(resyncs(&harness), [""; 0]);
    for write in [
        "UPDATE top SET id = 9 WHERE id = 1",
        "DELETE FROM middle WHERE id = 2",
        "RENAME TABLE top TO root; DELETE FROM root",
    ] {
        database.change(&harness, write).await;
        database.assert_equal(&harness, "id, m", "leaf").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_logged_as_a_statement_costs_the_tables_that_it_can_reach() {
    let (database, harness) = Database::loaded(TABLES).await;
    database.change(&harness, "SET binlog_format = STATEMENT; INSERT INTO u SELECT * FROM t").await;
    assert_eq!(resyncs(&harness), ["u"]);
    database
        .change(
            &harness,
            "CREATE TRIGGER g AFTER DELETE ON u FOR EACH ROW UPDATE t SET n = n + 1; DELETE FROM u WHERE id = 1",
        )
        .await;
    database.assert_equal(&harness, "id, n", "t").await;
    database.assert_equal(&harness, "id, n", "u").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn minimal_images_are_made_whole() {
    let keys = "CREATE TABLE k (a varchar(5), b datetime(3), c binary(2), e enum('x', 'y'), f float DEFAULT 1.5, z decimal(4,1) DEFAULT 2,
        PRIMARY KEY (a, b, c)); CREATE TABLE bare (a int, b int DEFAULT 2)";
    let (database, harness) = Database::loaded(&format!("{TABLES}; {keys}")).await;
    for image in ["MINIMAL", "NOBLOB"] {
        let writes = "INSERT INTO t (id) SELECT max(id) + 1 FROM t; UPDATE t SET n = n + 1 WHERE id < 3;
            UPDATE t SET id = id + 100 * id ORDER BY id LIMIT 1; DELETE FROM t WHERE id = 3; UPDATE k SET e = 'y';
            INSERT INTO k (a, b, c) SELECT concat('it''s', count(*)), now(3), x'ff' FROM k";
        database.change(&harness, &format!("SET binlog_row_image = {image}; {writes}")).await;
        database.assert_equal(&harness, "id, n, note", "t").await;
        database.assert_equal(&harness, "a, z, f, coalesce(e, '-')", "k").await;
    }
    assert_eq!(resyncs(&harness), [""; 0]);
    database
        .change(&harness, "SET binlog_row_image = MINIMAL; INSERT INTO bare (a) VALUES (1); UPDATE bare SET a = 3")
        .await;
    assert_eq!(harness.rows("SELECT a, b FROM copy.bare").await, "3|2");
}

#[tokio::test(flavor = "multi_thread")]
async fn compressed_events_and_partial_json_are_read() {
    let database = Database::alone().await;
    let harness = database.load(r#"CREATE TABLE t (id int PRIMARY KEY, i json, j json, note text); INSERT INTO t VALUES (1, '1', '{"a": "a long enough value", "b": 1}', '')"#).await;
    let compress = database.either(
        "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
        "SET binlog_transaction_compression = ON, binlog_row_value_options = PARTIAL_JSON",
    );
    let writes = "INSERT INTO t (id, note) VALUES (2, repeat('x', 900)), (3, repeat('y', 900)); ALTER TABLE t ADD n int DEFAULT 4;
        UPDATE t SET j = json_replace(j, '$.b', 2), n = 5; DELETE FROM t WHERE id = 3";
    database.execute(&format!("{compress}; {writes}")).await;
    let file = database.binlog_files().await.pop().unwrap();
    let events = database.rows(&format!("SHOW BINLOG EVENTS IN '{file}'")).await;
    database.change(&harness, database.either("SET GLOBAL log_bin_compress = OFF", "DO 0")).await;
    assert!(events.contains(database.either("Update_rows_compressed", "Update_rows_partial")));
    assert!(events.contains(database.either("Query_compressed", "Transaction_payload")));
    database.assert_equal(&harness, "id, i, j, note, n", "t").await;
    assert_eq!(resyncs(&harness), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_were_logged_and_rolled_back_leave_nothing() {
    let database = Database::alone().await;
    // With GTIDs, MySQL would refuse these transactions. So this also runs it without them.
    let without_gtids = "SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = OFF_PERMISSIVE;
        SET GLOBAL gtid_mode = OFF; SET GLOBAL enforce_gtid_consistency = OFF";
    let with_gtids = "SET GLOBAL enforce_gtid_consistency = ON; SET GLOBAL gtid_mode = OFF_PERMISSIVE;
        SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = ON";
    database.execute(database.either("DO 0", without_gtids)).await;
    let mut harness = database.load(&format!("{TABLES}; CREATE TABLE plain (a int, b int) ENGINE = MyISAM")).await;
    let first_file = database.binlog_files().await.pop().unwrap();
    // MariaDB logs a rollback, and all that it undoes, once a transaction has done what cannot be undone.
    let lasting = "INSERT INTO plain VALUES (1, 1)";
    let undone = |write: &str| format!("SAVEPOINT s; {write}; {lasting}; ROLLBACK TO s");
    let small = undone("INSERT INTO t (id) VALUES (5)");
    database
        .change(
            &harness,
            &format!("BEGIN; INSERT INTO t (id) VALUES (4); {small}; INSERT INTO t (id) VALUES (6); COMMIT"),
        )
        .await;
    assert_eq!(harness.rows("SELECT id FROM copy.t ORDER BY id").await, "1; 2; 3; 4; 6");
    assert_eq!(resyncs(&harness), [""; 0]);

    // This sink's batches are too small to hold the transaction.
    harness.sink = Arc::new(FaultySink::new(harness.sink.clone(), 1, u32::MAX));
    let large = undone("UPDATE t SET note = repeat('x', 60000)");
    database.change(&harness, &format!("BEGIN; DELETE FROM t WHERE id = 4; {large}; COMMIT")).await;
    database.change(&harness, &format!("{}; INSERT INTO t (id) VALUES (7)", database.either("DO 0", with_gtids))).await;
    database.assert_equal(&harness, "a, b", "plain").await;
    database.assert_equal(&harness, "id, n, note", "t").await;
    let mut events = String::new();
    for file in database.binlog_files().await.iter().skip_while(|file| **file != first_file) {
        events += &database.rows(&format!("SHOW BINLOG EVENTS IN '{file}'")).await;
    }
    assert_eq!(events.contains("ROLLBACK TO"), database.is_mariadb);
    assert_eq!(resyncs(&harness).concat(), database.either("t", ""));
}

#[tokio::test(flavor = "multi_thread")]
async fn xa_counts_only_once_it_commits() {
    let database = Database::alone().await;
    let harness = database.load(TABLES).await;
    let prepare = |xid: &str, id: u32| {
        format!("XA START '{xid}'; INSERT INTO t (id) VALUES ({id}); XA END '{xid}'; XA PREPARE '{xid}'")
    };
    let one_phase = "XA START 'c'; INSERT INTO t (id) VALUES (6); XA END 'c'; XA COMMIT 'c' ONE PHASE";
    database
        .change(
            &harness,
            &format!("{}; XA ROLLBACK 'a'; {}; XA COMMIT 'b'; {one_phase}", prepare("a", 4), prepare("b", 5)),
        )
        .await;
    assert_eq!(harness.rows("SELECT id FROM copy.t ORDER BY id").await, "1; 2; 3; 5; 6");
    assert_eq!(resyncs(&harness), [""; 0]);

    let mut other = connect(&database.url).await;
    execute(&mut other, &prepare("d", 7)).await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT max(id) FROM copy.t").await, "6");
    execute(&mut other, "XA COMMIT 'd'").await;
    harness.sync().await;
    assert_eq!((harness.rows("SELECT max(id) FROM copy.t").await.as_str(), resyncs(&harness)), ("7", vec!["t".into()]));
}
