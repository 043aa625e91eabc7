//! `check`, and the statements that it prints.

use crate::fixture::{Database, expect};

/// The SQL after "run" in each problem.
async fn cures(database: &Database) -> Vec<String> {
    let problems = database.source().check().await;
    problems.iter().map(|problem| problem.message.split_once(": run ").map_or("", |(_, sql)| sql).to_owned()).collect()
}

#[tokio::test]
async fn the_printed_statements_are_all_that_a_new_database_needs() {
    let database = Database::bare().await;
    database.run(&["CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 10)"]).await;
    database.run(&[&format!("GRANT SELECT ON t TO {}", database.name)]).await;
    let printed = cures(&database).await;
    assert_eq!(
        printed.iter().map(|sql| sql.replace(&database.name, "x")).collect::<Vec<_>>(),
        [
            "ALTER DATABASE [x] SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 7 DAYS, AUTO_CLEANUP = ON);",
            "ALTER DATABASE [x] SET ALLOW_SNAPSHOT_ISOLATION ON;",
            "GRANT VIEW DEFINITION TO [x];",
            "ALTER TABLE [dbo].[t] ENABLE CHANGE_TRACKING;",
            "GRANT SELECT, VIEW CHANGE TRACKING ON [dbo].[t] TO [x];",
        ]
    );
    database.run(&printed.iter().map(String::as_str).collect::<Vec<_>>()).await;
    assert_eq!(database.source().check().await, []);
    let harness = database.synced().await;
    database.run(&["UPDATE t SET n = 11"]).await;
    expect(&harness, "1|11", None).await;
    assert_eq!(database.source().teardown().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_short_retention_has_a_cure() {
    let database = Database::new(true).await;
    database.track("t", "id int PRIMARY KEY").await;
    database.run(&[&format!("GRANT VIEW DEFINITION TO {}", database.name)]).await;
    database.run_in_master(&["ALTER DATABASE $ SET CHANGE_TRACKING (CHANGE_RETENTION = 23 HOURS)"]).await;
    let [cure] = cures(&database).await.try_into().unwrap();
    database.run(&[&cure]).await;
    assert_eq!(database.source().check().await, []);
}

#[tokio::test]
async fn each_table_that_will_suffer_is_named_with_the_reason() {
    let database = Database::new(true).await;
    database.run(&[&format!("GRANT VIEW DEFINITION TO {}", database.name), "CREATE TABLE heap (n int)"]).await;
    database.track("legacy", "id int PRIMARY KEY, body ntext").await;
    database.run(&["CREATE SCHEMA private"]).await;
    database.track("private.t", "id int PRIMARY KEY").await;
    let problems = database.source().check().await;
    assert_eq!(problems.len(), 3, "{problems:?}");
    for (table, reason, blocking) in [
        ("dbo.heap", "needs a primary key", false),
        ("dbo.legacy", "UPDATETEXT", false),
        ("private.t", "GRANT SELECT", true),
    ] {
        let problem = problems.iter().find(|problem| problem.message.starts_with(table)).unwrap();
        assert!(problem.message.contains(reason) && problem.blocking == blocking, "{problem:?}");
    }
}
