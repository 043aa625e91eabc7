//! What happens between two of our statements, with and without snapshot isolation.

use driftless_testkit::Harness;

use crate::fixture::{Database, expect};

/// The statements of one poll that has changes to read, each by a word that marks it.
async fn order_of_calls(allows_snapshot: bool) -> Vec<&'static str> {
    let (database, harness) = Database::new(allows_snapshot).await.loaded().await;
    database.run(&["DELETE FROM t WHERE id = 1"]).await;
    database.proxy.take_statements();
    harness.sync().await;
    let marks =
        ["SNAPSHOT; BEGIN", "CURRENT_VERSION", "MIN_VALID_VERSION", "CHANGETABLE", "ROLLBACK", "SELECT snapshot_"];
    let statements = database.proxy.take_statements();
    let marked: Vec<_> =
        statements.iter().filter_map(|sql| marks.into_iter().find(|mark| sql.contains(mark))).collect();
    marked.split(|mark| *mark == "SELECT snapshot_").nth(1).unwrap().to_vec()
}

#[tokio::test]
async fn the_version_comes_first_and_without_a_snapshot_validation_comes_last_too() {
    assert_eq!(
        order_of_calls(true).await,
        ["SNAPSHOT; BEGIN", "CURRENT_VERSION", "MIN_VALID_VERSION", "CHANGETABLE", "ROLLBACK"]
    );
    assert_eq!(
        order_of_calls(false).await,
        ["CURRENT_VERSION", "MIN_VALID_VERSION", "CHANGETABLE", "MIN_VALID_VERSION"]
    );
}

#[tokio::test]
async fn a_snapshot_keeps_tables_consistent_with_each_other() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.track("u", "id int PRIMARY KEY, n int").await;
    database.run(&["INSERT INTO u VALUES (1, 10)"]).await;
    harness.sync().await;
    database.run(&["UPDATE t SET n = 11 WHERE id = 1", "UPDATE u SET n = 11"]).await;
    database.before("CHANGES [dbo].[u]", &["BEGIN TRANSACTION; UPDATE t SET n = 12; UPDATE u SET n = 12; COMMIT"]);
    let both = "SELECT t.n, u.n FROM copy.t JOIN copy.u USING (id)";
    harness.sync().await;
    assert!(database.proxy.all_actions_ran());
    assert!(["11|11", "12|12"].contains(&harness.rows(both).await.as_str()));
    harness.sync().await;
    assert_eq!(harness.rows(both).await, "12|12");
}

#[tokio::test]
async fn writes_during_a_poll_are_not_lost() {
    for allows_snapshot in [true, false] {
        let (database, harness) = Database::new(allows_snapshot).await.loaded().await;
        database.run(&["INSERT INTO t VALUES (3, 30)"]).await;
        database.before("CHANGETABLE", &["DELETE FROM t WHERE id = 3", "UPDATE t SET n = 21 WHERE id = 2"]);
        harness.sync().await;
        expect(&harness, "1|10; 2|21", None).await;
    }
}

#[tokio::test]
async fn a_transaction_that_commits_late_is_not_skipped() {
    let (database, harness) = Database::new(true).await.loaded().await;
    let url = format!("sqlserver://{}@{}/{}?encrypt=disable", database.administrator, database.address, database.name);
    let mut writer = driftless_source_sqlserver::Endpoint::parse(&url, ".".as_ref()).unwrap().connect().await.unwrap();
    writer.simple_query("BEGIN TRANSACTION; INSERT INTO t VALUES (3, 30)").await.unwrap().into_results().await.unwrap();
    expect(&harness, "1|10; 2|20", None).await;
    writer.simple_query("COMMIT").await.unwrap().into_results().await.unwrap();
    expect(&harness, "1|10; 2|20; 3|30", None).await;
}

#[tokio::test]
async fn clean_up_between_validation_and_reading_is_caught() {
    let (database, harness) = Database::modelled(false).await.loaded().await;
    database.run(&["DELETE FROM t WHERE id = 1"]).await;
    let database = std::sync::Arc::new(database);
    let expiring = database.clone();
    database.proxy.before("CHANGETABLE", move || expiring.model().expire_history(&expiring.name));
    expect(&harness, "2|20", Some("no longer keeps")).await;
}

/// Each goes unnoticed by the statement that follows it, or fails it in a way of its own. With each, a column and
/// the rows that it must hold in the end.
const RACING_DDL: [(&[&str], &str, &str); 6] = [
    (&["ALTER TABLE t ALTER COLUMN n varchar(9)"], "n", "1|11; 2|20"),
    (&["ALTER TABLE t DROP COLUMN n", "ALTER TABLE t ADD n int NOT NULL DEFAULT 7"], "n", "1|7; 2|7"),
    (&["EXEC sp_rename 't.n', 'm', 'COLUMN'", "ALTER TABLE t ADD n int NOT NULL DEFAULT 7"], "m", "1|11; 2|20"),
    (&["TRUNCATE TABLE t", "INSERT INTO t VALUES (3, 30)"], "n", "3|30"),
    (&["ALTER TABLE t DISABLE CHANGE_TRACKING", "DELETE FROM t WHERE id = 2"], "n", "1|11"),
    (&["DROP TABLE t", "CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (4, 40)"], "n", "4|40"),
];

async fn race(allows_snapshot: bool, statement: &str) {
    for (ddl, column, expected) in RACING_DDL {
        let database = Database::new(allows_snapshot).await;
        database.track("t", "id int PRIMARY KEY, n int").await;
        database.run(&["INSERT INTO t VALUES (1, 10), (2, 20)"]).await;
        let harness =
            if statement == "CHANGETABLE" { database.synced().await } else { Harness::new(database.source()) };
        database.run(&["UPDATE t SET n = 11 WHERE id = 1"]).await;
        database.before(statement, ddl);
        harness.sync().await;
        assert!(database.proxy.all_actions_ran());
        // Lands any pending column, and writes none of the rows in question.
        database.run(&["INSERT INTO t (id) VALUES (99)"]).await;
        harness.sync().await;
        let found = harness.rows(&format!("SELECT id, {column} FROM copy.t WHERE id < 99 ORDER BY id")).await;
        assert_eq!(found, expected, "{ddl:?}");
    }
}

#[tokio::test]
async fn ddl_races_a_poll_under_a_snapshot() {
    race(true, "CHANGETABLE").await;
}

#[tokio::test]
async fn ddl_races_a_poll_without_a_snapshot() {
    race(false, "CHANGETABLE").await;
}

#[tokio::test]
async fn ddl_races_a_load_under_a_snapshot() {
    race(true, "FROM [dbo].[t] AS t").await;
}

#[tokio::test]
async fn ddl_races_a_load_without_a_snapshot() {
    race(false, "FROM [dbo].[t] AS t").await;
}

#[tokio::test]
async fn rows_that_move_across_a_load_all_arrive() {
    let database = Database::new(false).await;
    database.track("t", "id int PRIMARY KEY, n int").await;
    database.insert("t", (1..=1500).map(|id| format!("({id}, {id})"))).await;
    database.before(
        "WHERE t.[id] >",
        &["UPDATE t SET id = -id WHERE id > 1400", "UPDATE t SET id = id + 2000 WHERE id IN (1, 2)"],
    );
    let harness = database.synced().await;
    harness.sync().await;
    assert!(database.proxy.all_actions_ran());
    assert_eq!(harness.rows("SELECT count(*), sum(n), min(id), max(id) FROM copy.t").await, "1500|1125750|-1500|2002");
}
