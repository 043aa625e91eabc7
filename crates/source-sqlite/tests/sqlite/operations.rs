//! Restores, selections, `check` and `teardown`.

use driftless_connector::Selection;
use driftless_engine::Kind;
use driftless_testkit::Harness;
use driftless_testkit::source_suite::SourceFixture;

use crate::{Database, replicated, resyncs};

const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)";
const IDS: &str = "SELECT id FROM copy.t ORDER BY id";
const OURS: &str = "SELECT count(*) FROM sqlite_schema WHERE name LIKE '_driftless%'";

#[tokio::test]
async fn a_restore_is_noticed_even_once_its_versions_have_caught_up() {
    let (database, harness) = replicated(TABLE).await;
    let backup = database.0.path().join("backup.db");
    database.run(&format!("VACUUM INTO '{}'; INSERT INTO t VALUES (2)", backup.display()));
    harness.sync().await;
    std::fs::rename(backup, database.path()).unwrap();
    database.run("INSERT INTO t VALUES (3), (4)");
    harness.sync().await;
    assert_eq!(harness.rows(IDS).await, "1; 3; 4");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_daemon_follows_a_file_that_is_moved_into_place() {
    let (database, other) = (Database::<false>::create().await, Database::<false>::create().await);
    database.run(TABLE);
    other.run("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (7)");
    let harness = Harness::new(database.source());
    let daemon = harness.start();
    harness.eventually(IDS, "1").await;
    std::fs::rename(other.path(), database.path()).unwrap();
    harness.eventually(IDS, "7").await;
    daemon.stop().await;
}

#[tokio::test]
async fn an_excluded_table_loses_its_triggers_and_is_read_again_on_its_return() {
    let (database, mut harness) = replicated(TABLE).await;
    harness.source = database.source_of("src", Selection::new(None, &["t".into()]).unwrap());
    harness.sync().await;
    assert_eq!(harness.events(Kind::TableExcluded).len(), 1);
    assert_eq!(database.number("SELECT count(*) FROM sqlite_schema WHERE type = 'trigger'"), 0);
    database.run("UPDATE t SET id = 2");
    harness.source = database.source();
    harness.sync().await;
    assert_eq!(harness.rows(IDS).await, "2");
}

#[tokio::test]
async fn two_sources_share_a_file_and_teardown_removes_only_its_own() {
    let (database, first) = replicated(TABLE).await;
    let objects = database.number(OURS);
    let second = Harness::new(database.source_of("1_src", Selection::default()));
    second.sync().await;
    database.run("INSERT INTO t VALUES (2)");
    for harness in [&first, &second] {
        harness.sync().await;
        assert_eq!((harness.rows(IDS).await, resyncs(harness)), ("1; 2".into(), vec![]));
    }
    assert!(first.source.teardown().await.unwrap().contains(&"4 triggers".to_owned()));
    assert_eq!(database.number(OURS), objects);
    second.source.teardown().await.unwrap();
    assert_eq!(database.number(OURS), 0);
    database.run("INSERT INTO t VALUES (3)");
}

#[tokio::test]
async fn check_and_inspect_change_nothing() {
    let database = Database::<false>::create().await;
    database.run("CREATE TABLE heap (v); CREATE VIRTUAL TABLE words USING fts5(body)");
    let problems = database.source().check().await;
    assert_eq!(problems.len(), 3, "{problems:?}");
    for (problem, part) in problems.iter().zip(["journal_mode = WAL", "words is a virtual table", "heap can only be"]) {
        assert!(!problem.blocking && problem.message.contains(part), "{problem:?}");
    }
    assert_eq!(database.source().inspect(Vec::new()).await.unwrap().drift().await.unwrap().len(), 1);
    assert_eq!(database.number(OURS), 0);
}

#[tokio::test]
async fn a_wrong_path_is_an_error_and_makes_no_file() {
    let database = Database::<false>::create().await;
    std::fs::remove_file(database.path()).unwrap();
    let error = Harness::new(database.source()).try_sync().await.unwrap_err();
    assert!(error.message.contains("Set `path`") && !database.path().exists(), "{error}");
    std::fs::write(database.path(), "id,name\n".repeat(100)).unwrap();
    let problems = database.source().check().await;
    assert!(matches!(&problems[..], [problem] if problem.blocking && problem.message.contains("not a database")));
}
