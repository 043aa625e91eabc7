//! Schema changes, none of which leaves a row in the history.

use driftless_engine::Kind;
use driftless_testkit::Harness;

use crate::fixture::{ALL, Database};

#[tokio::test]
async fn old_rows_get_a_default_only_where_the_source_gives_them_one() {
    let (database, harness) = Database::new(true).await.loaded().await;
    let add = "ALTER TABLE t ADD a int DEFAULT 1, b int DEFAULT 2 WITH VALUES, c int NOT NULL DEFAULT 3, d AS n * 2";
    database.run(&[add, "INSERT INTO t (id, n) VALUES (3, 30)"]).await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT a, b, c, d FROM copy.t ORDER BY id").await, "null|2|3|20; null|2|3|40; 1|2|3|60");
}

#[tokio::test]
async fn columns_are_told_apart_by_id_when_they_swap_names() {
    let database = Database::new(true).await;
    database.track("t", "id int PRIMARY KEY, a int, b int").await;
    database.run(&["INSERT INTO t VALUES (1, 10, 11)"]).await;
    let harness = database.synced().await;
    for (from, to) in [("a", "x"), ("b", "a"), ("x", "b")] {
        database.run(&[&format!("EXEC sp_rename 't.{from}', '{to}', 'COLUMN'")]).await;
    }
    database.run(&["INSERT INTO t (id, a, b) VALUES (2, 21, 20)"]).await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT a, b FROM copy.t ORDER BY id").await, "11|10; 21|20");
}

#[tokio::test]
async fn values_that_a_retyping_converts_are_read_again() {
    let database = Database::new(true).await;
    let columns = "id int PRIMARY KEY, a decimal(6, 2), b datetime2(3), c varchar(3), d nvarchar(3), same varchar(3)";
    database.track("t", columns).await;
    database.run(&["INSERT INTO t VALUES (1, 1.75, '2024-01-01T00:00:00.75', 'x', N'語', 'y')"]).await;
    let harness = database.synced().await;
    for column in ["a decimal(6, 0)", "b datetime2(0)", "c char(3)", "d varchar(3)", "same varchar(9)"] {
        database.run(&[&format!("ALTER TABLE t ALTER COLUMN {column}")]).await;
    }
    harness.sync().await;
    assert_eq!(harness.rows("SELECT a, b::text, c, d, same FROM copy.t").await, "2.00|2024-01-01 00:00:01|x  |?|y");
    let read_again: Vec<_> = harness.events(Kind::BackfillDone).into_iter().filter_map(|event| event.column).collect();
    assert_eq!(read_again, ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn a_new_key_needs_tracking_switched_off_and_so_a_reread() {
    let (database, harness) = Database::new(true).await.loaded().await;
    let drop_key = "ALTER TABLE t DROP CONSTRAINT t_key";
    assert_eq!(database.try_run(&[drop_key]).await.unwrap_err().code(), Some(3735));
    database
        .run(&["ALTER TABLE t DISABLE CHANGE_TRACKING", drop_key, "ALTER TABLE t ALTER COLUMN n int NOT NULL"])
        .await;
    database
        .run(&["ALTER TABLE t ADD PRIMARY KEY (n)", "UPDATE t SET id = 7", "ALTER TABLE t ENABLE CHANGE_TRACKING"])
        .await;
    harness.sync().await;
    database.run(&["DELETE FROM t WHERE n = 10", "INSERT INTO t VALUES (7, 30)"]).await;
    harness.sync().await;
    assert_eq!(harness.rows("SELECT id, n FROM copy.t ORDER BY n").await, "7|20; 7|30");
}

#[tokio::test]
async fn a_table_that_a_migration_rebuilds_is_matched_by_names() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.track("rebuilt", "n int, id int PRIMARY KEY").await;
    database.run(&["INSERT INTO rebuilt VALUES (11, 1)", "DROP TABLE t", "EXEC sp_rename 'rebuilt', 't'"]).await;
    harness.sync().await;
    assert_eq!(harness.rows(ALL).await, "1|11");
}

#[tokio::test]
async fn a_table_without_a_key_is_copied_with_its_duplicates() {
    let database = Database::new(true).await;
    database.run(&["CREATE TABLE t (id int, n int)", "INSERT INTO t VALUES (1, 1), (1, 1), (2, 2)"]).await;
    let harness = database.synced().await;
    database.run(&["DELETE FROM t WHERE id = 2"]).await;
    harness.sync().await;
    assert_eq!(harness.rows(ALL).await, "1|1; 1|1");
    assert!(harness.events(Kind::LoadWarning)[0].message.contains("needs a primary key"));
}

#[tokio::test]
async fn masks_never_pass_for_values() {
    let database = Database::new(true).await;
    database.track("t", "id int PRIMARY KEY, n varchar(9) MASKED WITH (FUNCTION = 'default()')").await;
    database.run(&["INSERT INTO t VALUES (1, 'secret')"]).await;
    let harness = Harness::new(database.source());
    assert_eq!(harness.try_sync().await.unwrap().held.len(), 1);
    assert!(harness.events(Kind::TableHeld)[0].message.contains("GRANT UNMASK"));
    database.run(&[&format!("GRANT UNMASK TO {}", database.name)]).await;
    harness.sync().await;
    assert_eq!(harness.rows(ALL).await, "1|secret");
}

#[tokio::test]
async fn names_stay_names() {
    let database = Database::new(false).await;
    let grant = format!("GRANT SELECT, VIEW CHANGE TRACKING ON SCHEMA::[my.schema] TO {}", database.name);
    database.run(&["CREATE SCHEMA [my.schema]", &grant]).await;
    let table = "[my.schema].[a]]'; --]";
    database.track(table, "[key] int PRIMARY KEY, [@P1 ]]語] int").await;
    database.run(&[&format!("INSERT INTO {table} VALUES (1, 10)")]).await;
    let harness = database.synced().await;
    database.run(&[&format!("INSERT INTO {table} VALUES (2, 20)")]).await;
    harness.sync().await;
    assert_eq!(harness.rows(r#"SELECT "key", "@P1 ]語" FROM copy."a]'; --" ORDER BY 1"#).await, "1|10; 2|20");
}
