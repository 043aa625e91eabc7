//! The ways in which SQLite changes rows.

use driftless_engine::Kind;

use crate::{replicated, resyncs};

#[tokio::test]
async fn replace_on_a_unique_index_is_noticed_and_other_writes_cost_no_read() {
    let (database, harness) = replicated(
        "CREATE TABLE t (id integer PRIMARY KEY, email text, gone integer);
         CREATE UNIQUE INDEX one_each ON t (lower(email)) WHERE gone IS NULL;
         INSERT INTO t (id, email) VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    )
    .await;
    for sql in [
        "INSERT INTO t (id, email) VALUES (4, 'd'), (5, 'e'); DELETE FROM t WHERE id = 4; UPDATE t SET id = 6 WHERE id = 5",
        "INSERT OR IGNORE INTO t (id, email) VALUES (7, 'A')",
        "INSERT INTO t (id, email) VALUES (7, 'B') ON CONFLICT DO UPDATE SET email = 'B'",
        "PRAGMA recursive_triggers = ON; REPLACE INTO t (id, email) VALUES (8, 'C')",
    ] {
        database.run(sql);
        harness.sync().await;
    }
    assert_eq!(harness.rows("SELECT id, email FROM copy.t ORDER BY id").await, "1|a; 2|B; 6|e; 8|C");
    assert_eq!(resyncs(&harness), [""; 0]);

    database
        .run("REPLACE INTO t (id, email) VALUES (9, 'A'); INSERT INTO t (id) VALUES (10); DELETE FROM t WHERE id = 10");
    harness.sync().await;
    assert_eq!(harness.rows("SELECT id FROM copy.t ORDER BY id").await, "2; 6; 8; 9");
    assert!(matches!(&resyncs(&harness)[..], [why] if why.contains("recursive_triggers")));
}

#[tokio::test]
async fn replace_on_the_only_key_is_an_ordinary_change() {
    let (database, harness) = replicated("CREATE TABLE t (k text PRIMARY KEY, v); INSERT INTO t VALUES ('a', 1)").await;
    database.run("REPLACE INTO t VALUES ('a', 2)");
    harness.sync().await;
    assert_eq!((harness.rows("SELECT k, v FROM copy.t").await, resyncs(&harness)), ("a|2".into(), vec![]));
}

#[tokio::test]
async fn a_key_that_ignores_case_is_followed_exactly() {
    let (database, harness) =
        replicated("CREATE TABLE t (k text COLLATE NOCASE PRIMARY KEY); INSERT INTO t VALUES ('a'), ('b')").await;
    for (sql, expected) in [("UPDATE t SET k = 'A' WHERE k = 'a'", "A; b"), ("REPLACE INTO t VALUES ('B')", "A; B")] {
        database.run(sql);
        harness.sync().await;
        assert_eq!(harness.rows("SELECT k FROM copy.t ORDER BY k").await, expected);
    }
}

#[tokio::test]
async fn cascades_generated_columns_and_odd_names_are_followed() {
    let (database, harness) = replicated(
        r#"CREATE TABLE "it's ""x""" ("select" integer PRIMARY KEY);
           CREATE TABLE t (parent integer REFERENCES "it's ""x""" ON DELETE CASCADE ON UPDATE CASCADE, tag blob,
                           twice integer AS (parent * 2), PRIMARY KEY (tag, parent)) WITHOUT ROWID;
           INSERT INTO "it's ""x""" VALUES (1), (2); INSERT INTO t VALUES (1, x'00'), (2, x'00')"#,
    )
    .await;
    database.run(
        r#"PRAGMA foreign_keys = ON; DELETE FROM "it's ""x""" WHERE rowid = 1; UPDATE "it's ""x""" SET rowid = 5"#,
    );
    harness.sync().await;
    assert_eq!(harness.rows("SELECT parent, hex(tag), twice FROM copy.t").await, "5|00|10");
    assert_eq!(harness.rows(r#"SELECT "select" FROM copy."it's ""x""" "#).await, "5");
    assert_eq!(resyncs(&harness), [""; 0]);
}

#[tokio::test]
async fn reads_and_polls_that_take_several_statements_miss_no_row() {
    let (database, harness) = replicated(
        "CREATE TABLE t (a text, b real, v integer, PRIMARY KEY (a COLLATE NOCASE, b DESC));
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 45000)
         INSERT INTO t SELECT char(65 + i % 7 + i % 2 * 32), i / 7.0, 1 FROM n",
    )
    .await;
    assert_eq!(harness.rows("SELECT count(*), count(DISTINCT b), sum(v) FROM copy.t").await, "45000|45000|45000");
    database.run("UPDATE t SET v = 2");
    harness.sync().await;
    assert_eq!(harness.rows("SELECT count(*), sum(v) FROM copy.t").await, "45000|90000");
    assert_eq!(database.number("SELECT count(*) FROM _driftless_changes_src"), 1);
}

#[tokio::test]
async fn values_widen_their_column_step_by_step() {
    let (database, harness) =
        replicated("CREATE TABLE t (id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 10)").await;
    for (row, expected) in [("2, 0.25", "10.00; 0.25"), ("3, 'n/a'", "10; 0.25; n/a"), ("'4', 7", "10; 0.25; n/a; 7")] {
        database.run(&format!("INSERT INTO t VALUES ({row})"));
        harness.sync().await;
        assert_eq!(harness.rows("SELECT CAST(v AS text) FROM copy.t ORDER BY id").await, expected);
    }
    assert_eq!(harness.events(Kind::TypeWidened).len(), 2);
}

#[tokio::test]
async fn a_null_key_holds_only_its_table() {
    let (database, harness) =
        replicated("CREATE TABLE bad (k text PRIMARY KEY); CREATE TABLE t (id integer PRIMARY KEY)").await;
    database.run("INSERT INTO bad VALUES (NULL); DELETE FROM bad");
    harness.sync().await;
    for id in [1, 2] {
        database.run(&format!("INSERT INTO bad VALUES (NULL); INSERT INTO t VALUES ({id})"));
        let held = harness.try_sync().await.unwrap().held;
        assert!(matches!(&held[..], [name] if name.table == "bad"));
        assert_eq!(harness.rows("SELECT max(id) FROM copy.t").await, id.to_string());
    }
    assert!(harness.events(Kind::TableHeld)[0].message.contains("primary key is NULL"));
}

#[tokio::test]
async fn a_table_without_a_key_is_copied() {
    let (database, harness) = replicated("CREATE TABLE t (v integer); INSERT INTO t VALUES (1), (1), (2)").await;
    database.run("DELETE FROM t WHERE v = 2");
    harness.sync().await;
    assert_eq!(harness.rows("SELECT v FROM copy.t").await, "1; 1");
    assert!(harness.events(Kind::LoadWarning)[0].message.contains("no primary key"));
}
