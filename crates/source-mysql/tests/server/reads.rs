//! Reads: in pages, beside DDL, and under a snapshot.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use driftless_connector::source::*;
use driftless_schema::TableSchema;
use driftless_testkit::Harness;
use driftless_testkit::source_suite::SourceFixture;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::database::{Database, connect, execute, resyncs};

fn from_scratch() -> Resume {
    Resume { position: None, tables: Vec::new(), batch_bytes: 1 << 20 }
}

async fn first_tables(capture: &mut dyn Capture) -> Vec<TableSchema> {
    capture.refresh().await.unwrap();
    let items = capture.next(Instant::now()).await.unwrap().items;
    let schema = |item| if let Item::Schema { schema, .. } = item { Some(schema) } else { None };
    items.into_iter().filter_map(schema).collect()
}

/// A capture at its first barrier, and the tables that it reported.
async fn open(database: &Database) -> (Box<dyn Capture>, Vec<TableSchema>) {
    let mut capture = database.source().open(from_scratch()).await.unwrap();
    let tables = first_tables(&mut *capture).await;
    (capture, tables)
}

/// One page, as the text of its first column.
async fn page(
    capture: &mut dyn Capture,
    table: &TableSchema,
    cursor: Option<serde_json::Value>,
) -> (Vec<String>, ReadOutcome) {
    let (sender, mut chunks) = mpsc::channel(8);
    let extent = Extent::Resumable { part: None, cursor, until: Instant::now() };
    let request = ReadRequest { table: table.clone(), columns: vec![table.columns[0].id], extent, connections: 1 };
    let outcome = capture.read(request, sender).await.unwrap();
    let mut cells = Vec::new();
    while let Some(chunk) = chunks.recv().await {
        cells.extend(chunk.rows.columns[0].1.to_text().iter().flatten().map(str::to_owned));
    }
    (cells, outcome)
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_of_any_key_hold_each_row_once() {
    let database = Database::create().await;
    let numbers: Vec<_> = (0..2500).map(|n| format!("({n})")).collect();
    database
        .execute(&format!("CREATE TEMPORARY TABLE numbers (n int); INSERT INTO numbers VALUES {}", numbers.join(", ")))
        .await;
    let keys = [
        ("varchar(20) CHARACTER SET latin1", "concat(elt(1 + n % 3, 'é''', 'E', 'z\\\\'), n DIV 6)"),
        ("varchar(20) COLLATE utf8mb4_bin", "concat(elt(1 + n % 2, 'a', 'B'), n DIV 6)"),
        ("enum('z', 'm', 'a')", "1 + n % 3"),
        ("set('z', 'a')", "n % 4"),
        ("bit(9)", "n % 300"),
        ("varbinary(4)", "char(n % 256, 255)"),
        ("decimal(30,20)", "1 + (n % 7) * 0.00000000000000000001"),
        ("bigint unsigned", "18446744073709551615 - n % 7"),
        ("float", "(n % 7) / 10"),
        ("time(3)", "sec_to_time((n % 7 - 5) * 100000.5)"),
        ("timestamp(6)", "from_unixtime(1700000000 + (n % 7) * 0.000001)"),
        ("year", "1990 + n % 7"),
        (database.either("uuid", "char(36)"), "uuid()"),
    ];
    for (index, (ty, value)) in keys.iter().enumerate() {
        let create = format!("CREATE TABLE t{index} (n int, k {ty}, PRIMARY KEY (k, n))");
        database.execute(&format!("{create}; INSERT INTO t{index} SELECT n, {value} FROM numbers")).await;
    }
    let (mut capture, tables) = open(&database).await;
    assert_eq!(tables.len(), keys.len());
    for table in tables {
        let (mut cursor, mut seen) = (None, Vec::new());
        for _ in 0..3 {
            let (cells, outcome) = page(&mut *capture, &table, cursor.take()).await;
            seen.extend(cells);
            cursor = if let ReadOutcome::Paused { cursor } = outcome { Some(cursor) } else { None };
        }
        let counts = (cursor, seen.len(), BTreeSet::from_iter(seen).len());
        assert_eq!(counts, (None, 2500, 2500), "{}", table.columns[1].declared);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_waits_for_ddl_that_the_catalog_cannot_show() {
    let database = Database::create().await;
    database.execute("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u LIKE t; CREATE TABLE v LIKE t; INSERT INTO u VALUES (1)").await;
    let (mut capture, tables) = open(&database).await;
    database.execute("RENAME TABLE t TO x, u TO t, x TO u; INSERT INTO v VALUES (2)").await;
    for swapped in &tables[..2] {
        assert!(
            matches!(page(&mut *capture, swapped, None).await, (cells, ReadOutcome::Deferred(_)) if cells.is_empty())
        );
    }
    assert_eq!(
        page(&mut *capture, &tables[2], None).await,
        (vec!["2".into()], ReadOutcome::Finished { position: None })
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_with_no_key_is_loaded_exactly_while_it_is_written() {
    for engine in ["InnoDB", "MyISAM"] {
        let database = Database::create().await;
        database.execute(&format!("CREATE TABLE t (a int, b int) ENGINE = {engine}")).await;
        let harness = Harness::new(database.source());
        let is_loaded = AtomicBool::new(false);
        let write = async {
            for step in (0..).take_while(|_| !is_loaded.load(Ordering::Relaxed)) {
                database
                    .execute(&format!(
                        "INSERT INTO t VALUES ({}, 0), (9, 9); UPDATE t SET b = b + 1 WHERE a = 1 LIMIT 1",
                        step % 3
                    ))
                    .await;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let load = async {
            harness.sync().await;
            is_loaded.store(true, Ordering::Relaxed);
        };
        tokio::join!(write, load);
        database.change(&harness, "DELETE FROM t WHERE a = 9 LIMIT 2").await;
        database.assert_equal(&harness, "a, b", "t").await;
        assert_eq!(resyncs(&harness), [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_gives_way_to_a_lock() {
    let database = Database::create().await;
    database.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let (mut capture, tables) = open(&database).await;
    database.execute("LOCK TABLES t WRITE").await;
    assert!(matches!(page(&mut *capture, &tables[0], None).await.1, ReadOutcome::Deferred(_)));
    database.execute("UNLOCK TABLES").await;
    assert_eq!(page(&mut *capture, &tables[0], None).await.0, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_waits_for_a_commit_that_is_logged_and_not_yet_visible() {
    let database = Database::alone().await;
    database.execute("CREATE TABLE t (id int PRIMARY KEY)").await;
    let (mut capture, tables) = open(&database).await;
    let role = database.either("GLOBAL rpl_semi_sync_master", "GLOBAL rpl_semi_sync_source");
    let install = database.either("DO 0", "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
    let hold_commits = format!("SET {role}_wait_point = AFTER_SYNC, {role}_timeout = 600000, {role}_enabled = ON");
    database.execute(&format!("{install}; {hold_commits}")).await;
    let mut writer = connect(&database.url).await;
    let read = async {
        let sql = "SELECT count(*) FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync%'";
        driftless_testkit::eventually(async || database.rows(sql).await, "1").await;
        capture.refresh().await.unwrap();
        capture.next(Instant::now()).await.unwrap();
        let mut waited = vec![matches!(page(&mut *capture, &tables[0], None).await.1, ReadOutcome::Deferred(_))];
        // A stream that starts now has no change to replay over its read.
        waited.push(match database.source().open(from_scratch()).await {
            Ok(mut late) => {
                let tables = first_tables(&mut *late).await;
                matches!(page(&mut *late, &tables[0], None).await.1, ReadOutcome::Deferred(_))
            }
            Err(error) => error.message.contains("not yet visible"),
        });
        database.execute(&format!("SET {role}_enabled = OFF")).await;
        waited
    };
    assert_eq!(tokio::join!(execute(&mut writer, "INSERT INTO t VALUES (1)"), read).1, [true, true]);
    assert_eq!(page(&mut *capture, &tables[0], None).await.0, ["1"]);
}
