//! Logins, TLS, grants and selection.

use driftless_connector::{Class, Selection};
use driftless_engine::Kind;
use driftless_testkit::source_suite::SourceFixture;
use driftless_testkit::{Harness, required_variable};

use crate::database::{Database, source};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

/// Makes a user named after the database, and gives its URL.
async fn user(database: &Database, how: &str) -> String {
    let name = &database.name;
    database.execute(&format!("DROP USER IF EXISTS {name}; CREATE USER {name} IDENTIFIED {how}")).await;
    format!("mysql://{name}:hunter2@{}", database.url.rsplit('@').next().unwrap())
}

async fn blockers(url: &str) -> Vec<String> {
    let problems = source(url, Selection::default()).check().await;
    problems.into_iter().filter(|problem| problem.blocking).map(|problem| problem.message).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_grants_that_check_names_are_enough_under_each_plugin() {
    let database = Database::create().await;
    database.execute(&format!("{TABLE}; {}", database.either("INSTALL SONAME 'auth_ed25519'", "DO 0"))).await;
    let second =
        database.either("VIA ed25519 USING PASSWORD('hunter2')", "WITH caching_sha2_password BY 'hunter2' REQUIRE SSL");
    for (how, mode) in [("BY 'hunter2'", "disabled"), (second, "required")] {
        let url = format!("{}?ssl-mode={mode}", user(&database, how).await);
        let harness = Harness::new(source(&url, Selection::default()));
        assert_eq!(harness.try_sync().await.unwrap_err().class, Class::Fatal);
        let problems = blockers(&url).await;
        assert_eq!(problems.len(), 2, "{problems:?}");
        for problem in problems {
            database.execute(&problem[problem.find("GRANT").unwrap()..]).await;
        }
        assert_eq!(blockers(&url).await, [""; 0]);
        harness.sync().await;
        database.change(&harness, "UPDATE t SET id = id + 1").await;
        database.assert_equal(&harness, "id, id", "t").await;
        let refusal = blockers(&url.replace("hunter2", "hunter3")).await.concat();
        assert!(refusal.contains("Access denied") && !refusal.contains("hunter"), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_are_verified_as_far_as_asked() {
    let database = Database::create().await;
    let authority = required_variable("DRIFTLESS_TEST_MYSQL_AUTHORITY");
    let (by_address, by_name) = (&database.url, &database.url.replace("127.0.0.1", "localhost"));
    for (url, query, is_accepted) in [
        (by_address, format!("ssl-ca={authority}"), true),
        (by_address, format!("ssl-ca={authority}&ssl-mode=verify_identity"), false),
        (by_name, format!("ssl-ca={authority}&ssl-mode=verify_identity"), true),
        (by_name, "ssl-mode=verify_identity".to_owned(), false),
    ] {
        let problems = blockers(&format!("{url}?{query}")).await.concat();
        assert!(
            if is_accepted { problems.is_empty() } else { problems.contains("TLS failed") },
            "{url}?{query}: {problems}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_grant_holds_its_table_until_it_is_back() {
    let database = Database::create().await;
    let (url, name) = (user(&database, "BY 'hunter2'").await, &database.name);
    let grants = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}; GRANT SELECT ON u TO {name}");
    database.execute(&format!("{TABLE}; CREATE TABLE u LIKE t; {grants}; GRANT SELECT ON t TO {name}")).await;
    let harness = Harness::new(source(&url, Selection::default()));
    harness.sync().await;
    database.execute(&format!("REVOKE SELECT ON t FROM {name}; INSERT INTO u VALUES (1)")).await;
    assert_eq!(harness.try_sync().await.unwrap().held.len(), 1);
    assert_eq!(harness.rows("SELECT id FROM copy.u").await, "1");
    database.change(&harness, &format!("INSERT INTO t VALUES (2); GRANT SELECT ON t TO {name}")).await;
    database.assert_equal(&harness, "id, id", "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn include_reaches_other_databases() {
    let (database, mut harness) = Database::loaded(TABLE).await;
    let other = format!("{}_other", database.name);
    harness.source = source(&database.url, Selection::new(Some(&[format!("{other}.*")]), &[]).unwrap());
    database.change(&harness, &format!("CREATE DATABASE {other}; CREATE TABLE {other}.u LIKE t")).await;
    database.change(&harness, &format!("INSERT INTO {other}.u VALUES (5); DROP DATABASE {other}")).await;
    assert_eq!(harness.rows("SELECT id FROM copy.u").await, "5");
    assert_eq!([Kind::TableExcluded, Kind::TableDropped].map(|kind| harness.events(kind).len()), [1, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_logs_statements_is_refused_with_the_cure() {
    let database = Database::alone().await;
    database.execute("SET GLOBAL binlog_format = MIXED").await;
    let outcome = Harness::new(database.source()).try_sync().await;
    database.execute("SET GLOBAL binlog_format = ROW").await;
    assert!(outcome.unwrap_err().message.contains("SET GLOBAL binlog_format = ROW"));
}
