//! A column's default is no change of data, so a new column waits for one.

use driftless_engine::Kind;
use driftless_testkit::Harness;

use crate::fixture::{Database, expect};

async fn sink_columns(harness: &Harness) -> String {
    let own = "table_schema = 'copy' AND table_name = 't' AND column_name <> '_synced_at'";
    harness.rows(&format!("SELECT column_name FROM information_schema.columns WHERE {own} ORDER BY 1")).await
}

#[tokio::test]
async fn a_new_column_lands_only_when_a_row_of_its_table_is_written() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.track("other", "id int PRIMARY KEY").await;
    database.run(&["INSERT INTO t VALUES (3, 30)"]).await;
    harness.sync().await;
    for no_write in
        ["ALTER TABLE t ADD flag int NOT NULL DEFAULT 7", "INSERT INTO other VALUES (1)", "DELETE FROM t WHERE id = 3"]
    {
        database.run(&[no_write]).await;
        harness.sync().await;
        assert_eq!(sink_columns(&harness).await, "id; n", "{no_write}");
    }
    assert_eq!(harness.events(Kind::ColumnPending)[0].column.as_deref(), Some("flag"));
    database.run(&["UPDATE t SET flag = 8 WHERE id = 2"]).await;
    expect(&harness, "1|10; 2|20", None).await;
    assert_eq!(harness.rows("SELECT flag FROM copy.t ORDER BY id").await, "7; 8");
}

#[tokio::test]
async fn a_pending_column_never_lands_in_an_earlier_form() {
    let (database, harness) = Database::new(false).await.loaded().await;
    for ddl in [
        "ALTER TABLE t ADD draft int, doomed int",
        "EXEC sp_rename 't.draft', 'final', 'COLUMN'",
        "ALTER TABLE t ALTER COLUMN final bit",
        "ALTER TABLE t DROP COLUMN doomed",
    ] {
        database.run(&[ddl]).await;
        harness.sync().await;
        assert_eq!(sink_columns(&harness).await, "id; n", "{ddl}");
    }
    database.run(&["INSERT INTO t VALUES (3, 30, 1)"]).await;
    harness.sync().await;
    assert_eq!(sink_columns(&harness).await, "final; id; n");
    assert_eq!(harness.rows("SELECT typeof(final), final FROM copy.t WHERE id = 3").await, "BOOLEAN|true");
}

#[tokio::test]
async fn a_new_name_is_pending_too() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.run(&["EXEC sp_rename 't.n', 'm', 'COLUMN'"]).await;
    harness.sync().await;
    assert_eq!(sink_columns(&harness).await, "id; n");
    database.run(&["INSERT INTO t VALUES (3, 30)"]).await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT n, m FROM copy.t ORDER BY id").await, "10|10; 20|20; null|30");
}

/// This is how a first trial goes: enable tracking on rows that are there, load them, and add a column.
#[tokio::test]
async fn a_reread_is_no_write() {
    let database = Database::new(true).await;
    database.run(&["CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 10)"]).await;
    database.run(&["ALTER TABLE t ENABLE CHANGE_TRACKING"]).await;
    let harness = database.synced().await;
    database.run(&["ALTER TABLE t ADD flag int NOT NULL DEFAULT 7"]).await;
    expect(&harness, "1|10", Some("before any change was tracked")).await;
    assert_eq!(sink_columns(&harness).await, "id; n");
    database.run(&["INSERT INTO t VALUES (2, 20, 8)"]).await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT flag FROM copy.t ORDER BY id").await, "7; 8");
}

#[tokio::test]
async fn a_table_that_is_copied_whole_has_no_write_to_wait_for() {
    let database = Database::new(true).await;
    database.run(&["CREATE TABLE t (id int, n int)", "INSERT INTO t VALUES (1, 10)"]).await;
    let harness = database.synced().await;
    database.run(&["ALTER TABLE t ADD flag int", "INSERT INTO t VALUES (2, 20, 8)"]).await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT flag FROM copy.t ORDER BY id").await, "null; 8");
}
