//! Schema changes, none of which our triggers may fail or miss.

use driftless_engine::Kind;
use rusqlite::Connection;

use crate::{Database, replicated, resyncs};

const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, a integer, b integer);
                     INSERT INTO t VALUES (1, 10, 100), (2, 20, 200), (3, 30, 300)";

/// The statements that made the table's triggers, as a migration tool saves them.
fn saved_triggers(database: &Database, pattern: &str) -> String {
    let sql = "SELECT group_concat(sql, ';') FROM sqlite_schema WHERE type = 'trigger' AND name LIKE ?1";
    Connection::open(database.path()).unwrap().query_row(sql, [pattern], |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn no_migration_trips_over_the_triggers_while_the_daemon_is_down() {
    for legacy in ["ON", "OFF"] {
        let (database, harness) = replicated(&format!("{TABLE}; CREATE UNIQUE INDEX only_a ON t (a)")).await;
        database.run(&format!(
            "PRAGMA legacy_alter_table = {legacy}; PRAGMA trusted_schema = OFF;
             ALTER TABLE t RENAME a TO x; DROP INDEX only_a; ALTER TABLE t DROP x; ALTER TABLE t RENAME id TO k;
             ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (4, 400); UPDATE u SET k = 5 WHERE k = 1;
             DELETE FROM u WHERE k = 2; VACUUM"
        ));
        harness.sync().await;
        assert_eq!(harness.rows("SELECT k, b FROM copy.u ORDER BY k").await, "3|300; 4|400; 5|100");
    }
}

#[tokio::test]
async fn renames_and_vacuum_cost_no_read() {
    let (database, harness) = replicated(TABLE).await;
    database.run(
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b;
         ALTER TABLE t RENAME TO u; UPDATE u SET a = 0 WHERE id = 3; VACUUM",
    );
    harness.sync().await;
    assert_eq!(harness.rows("SELECT a, b FROM copy.u ORDER BY id").await, "100|10; 200|20; 0|30");
    assert_eq!((resyncs(&harness), harness.events(Kind::BackfillDone).len()), (vec![], 0));
}

#[tokio::test]
async fn a_rebuild_that_puts_our_triggers_back_is_noticed() {
    for afterwards in ["", "VACUUM"] {
        let (database, harness) = replicated(TABLE).await;
        let triggers = saved_triggers(&database, "%");
        database.run(&format!(
            "CREATE TEMP TABLE old AS SELECT * FROM t; DROP TABLE t;
             CREATE TABLE t (id integer PRIMARY KEY, a integer, b integer);
             INSERT INTO t SELECT id, -a, b FROM old WHERE id > 1; {triggers}; {afterwards}"
        ));
        harness.sync().await;
        assert_eq!(harness.rows("SELECT id, a FROM copy.t ORDER BY id").await, "2|-20; 3|-30");
    }
}

#[tokio::test]
async fn writes_while_a_trigger_was_away_are_noticed() {
    for is_put_back in [false, true] {
        let (database, harness) = replicated(TABLE).await;
        let trigger = saved_triggers(&database, "_driftless_delete%");
        let name = trigger.split_whitespace().nth(2).unwrap();
        database.run(&format!("DROP TRIGGER {name}; DELETE FROM t WHERE id = 1"));
        if is_put_back {
            database.run(&trigger);
        }
        harness.sync().await;
        database.run("DELETE FROM t WHERE id = 2");
        harness.sync().await;
        assert_eq!(harness.rows("SELECT id FROM copy.t").await, "3");
        assert!(matches!(&resyncs(&harness)[..], [why] if why.contains("triggers")));
    }
}

#[tokio::test]
async fn a_last_column_that_was_dropped_and_added_again_is_read_again() {
    let (database, harness) = replicated(TABLE).await;
    database.run("ALTER TABLE t DROP b; ALTER TABLE t ADD b integer DEFAULT 7; UPDATE t SET b = 8 WHERE id = 1");
    harness.sync().await;
    assert_eq!(harness.rows("SELECT b FROM copy.t ORDER BY id").await, "8; 7; 7");
}

#[tokio::test]
async fn our_own_schema_changes_cast_no_doubt() {
    let (database, harness) =
        replicated("CREATE TABLE t (id integer PRIMARY KEY, v); INSERT INTO t VALUES (1, 1)").await;
    database.run("CREATE TABLE other (id integer PRIMARY KEY)");
    harness.sync().await;
    let version = database.number("PRAGMA schema_version");
    harness.sync().await;
    assert_eq!((harness.events(Kind::BackfillDone).len(), database.number("PRAGMA schema_version")), (0, version));
}

#[tokio::test]
async fn a_renamed_column_is_pending_until_a_row_is_written() {
    let (database, harness) = replicated(TABLE).await;
    let columns = "SELECT count(*) FROM information_schema.columns WHERE table_name = 't' AND column_name = 'x'";
    database.run("ALTER TABLE t RENAME a TO x; DELETE FROM t WHERE id = 3");
    harness.sync().await;
    assert_eq!(harness.rows(columns).await, "0");
    database.run("UPDATE t SET b = 0 WHERE id = 2");
    harness.sync().await;
    assert_eq!(harness.rows("SELECT a, x FROM copy.t ORDER BY id").await, "10|10; null|20");
}
