//! The ways in which the history of changes misleads, or is incomplete without saying so.

use driftless_connector::Class;
use driftless_engine::Kind;
use driftless_testkit::Harness;

use crate::fixture::{ALL, Database, expect};

const OFF: &str = "ALTER TABLE t DISABLE CHANGE_TRACKING";
const ON: &str = "ALTER TABLE t ENABLE CHANGE_TRACKING";
const BACK_UP: &str = "BACKUP DATABASE $ TO DISK = '$.bak'";

#[tokio::test]
async fn net_changes_leave_the_rows_as_they_are_now() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.run(&["INSERT INTO t VALUES (3, 0)", "UPDATE t SET n = 30 WHERE id = 3"]).await;
    database.run(&["DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (2, 22)"]).await;
    database.run(&["INSERT INTO t VALUES (9, 0)", "DELETE FROM t WHERE id = 9"]).await;
    expect(&harness, "1|10; 2|22; 3|30", None).await;
    database.run(&["UPDATE t SET id = id + 1"]).await;
    expect(&harness, "2|10; 3|22; 4|30", None).await;
}

#[tokio::test]
async fn a_key_that_changes_only_its_case_leaves_no_twin() {
    let database = Database::new(true).await;
    database.track("t", "id varchar(9) COLLATE SQL_Latin1_General_CP1_CI_AS PRIMARY KEY, n int").await;
    database.run(&["INSERT INTO t VALUES ('a', 1), ('b', 2)"]).await;
    let harness = database.synced().await;
    database.run(&["UPDATE t SET n = 3 WHERE id = 'B'"]).await;
    expect(&harness, "a|1; b|3", None).await;
    database.run(&["DELETE FROM t WHERE id = 'a'", "INSERT INTO t VALUES ('A', 4)"]).await;
    expect(&harness, "A|4; b|3", Some("letter case")).await;
    database.run(&["UPDATE t SET id = 'B' WHERE id = 'b'"]).await;
    harness.sync().await;
    assert_eq!(harness.rows(ALL).await, "A|4; B|3");
}

#[tokio::test]
async fn changes_that_outlive_the_retention_mean_a_reread() {
    let (database, harness) = Database::modelled(true).await.loaded().await;
    database.run(&["DELETE FROM t WHERE id = 1"]).await;
    database.model().expire_history(&database.name);
    expect(&harness, "2|20", Some("no longer keeps")).await;
}

#[tokio::test]
async fn a_quiet_table_keeps_up_with_the_clean_up() {
    let (database, harness) = Database::modelled(true).await.loaded().await;
    database.track("busy", "id int PRIMARY KEY").await;
    for id in 0..3 {
        database.run(&[&format!("INSERT INTO busy VALUES ({id})")]).await;
        expect(&harness, "1|10; 2|20", None).await;
        database.model().expire_history(&database.name);
    }
}

#[tokio::test]
async fn a_poll_asks_only_for_changes_and_an_idle_one_not_even_that() {
    let (database, harness) = Database::new(true).await.loaded().await;
    let reads_of_t =
        || database.proxy.take_statements().into_iter().filter(|sql| sql.contains("[dbo].[t]")).collect::<Vec<_>>();
    assert_eq!(reads_of_t().len(), 1);
    harness.sync().await;
    assert_eq!(reads_of_t(), [""; 0]);
    database.run(&["UPDATE t SET n = 0 WHERE id = 1"]).await;
    harness.sync().await;
    assert_eq!(
        reads_of_t(),
        ["SELECT c.[id], c.SYS_CHANGE_OPERATION, c.SYS_CHANGE_CREATION_VERSION, t.[id], t.[n] \
          FROM CHANGETABLE(CHANGES [dbo].[t], @P1) AS c LEFT JOIN [dbo].[t] AS t ON t.[id] = c.[id]"]
    );
}

#[tokio::test]
async fn truncate_is_noticed_by_a_reader_that_had_caught_up() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.run(&["TRUNCATE TABLE t"]).await;
    expect(&harness, "", Some("began afresh")).await;
}

/// Tracking begins after the rows are there, so `begin_version` is the present version and a reset does not move it.
async fn with_no_change_tracked_yet() -> (Database, Harness) {
    let database = Database::new(true).await;
    database.run(&["CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 10), (2, 20)", ON]).await;
    let harness = database.synced().await;
    expect(&harness, "1|10; 2|20", None).await;
    (database, harness)
}

#[tokio::test]
async fn truncate_is_noticed_when_no_version_shows_it() {
    let (database, harness) = with_no_change_tracked_yet().await;
    database.run(&["TRUNCATE TABLE t", "INSERT INTO t VALUES (3, 30), (4, 40)"]).await;
    expect(&harness, "3|30; 4|40", Some("row count")).await;
}

#[tokio::test]
async fn truncate_is_noticed_when_deletes_would_explain_the_row_count() {
    let (database, harness) = with_no_change_tracked_yet().await;
    database
        .run(&["TRUNCATE TABLE t", "INSERT INTO t VALUES (3, 30), (4, 40), (5, 50)", "DELETE FROM t WHERE id > 3"])
        .await;
    expect(&harness, "3|30", Some("TRUNCATE")).await;
}

#[tokio::test]
async fn ordinary_first_changes_cost_no_reread() {
    let (database, harness) = with_no_change_tracked_yet().await;
    database.run(&["DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 30)", "UPDATE t SET n = n + 1"]).await;
    expect(&harness, "2|21; 3|31", None).await;
    database.run(&["ALTER TABLE t ADD m int"]).await;
    expect(&harness, "2|21; 3|31", None).await;
}

#[tokio::test]
async fn switching_off_and_on_is_noticed_when_no_version_shows_it() {
    let (database, harness) = with_no_change_tracked_yet().await;
    database.run(&[OFF, "UPDATE t SET n = 11 WHERE id = 1", ON]).await;
    expect(&harness, "1|11; 2|20", Some("switching tracking off and on")).await;
}

#[tokio::test]
async fn switching_off_and_on_is_noticed_by_a_reader_that_had_caught_up() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.run(&[OFF, "UPDATE t SET n = 11 WHERE id = 1", ON]).await;
    expect(&harness, "1|11; 2|20", Some("began afresh")).await;
}

#[tokio::test]
async fn a_table_is_copied_whole_while_its_tracking_is_off() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.run(&[OFF, "DELETE FROM t WHERE id = 1"]).await;
    harness.sync().await;
    assert_eq!(harness.rows(ALL).await, "2|20");
    assert!(harness.events(Kind::LoadWarning)[0].message.contains("ALTER TABLE [dbo].[t] ENABLE CHANGE_TRACKING;"));
    database.run(&["INSERT INTO t VALUES (3, 30)", ON]).await;
    harness.sync().await;
    database.run(&["INSERT INTO t VALUES (4, 40)"]).await;
    expect(&harness, "2|20; 3|30; 4|40", None).await;
}

#[tokio::test]
async fn tracking_that_is_off_in_the_database_stops_the_source_with_the_cure() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.run(&[OFF, "DELETE FROM t WHERE id = 1"]).await;
    database.run_in_master(&["ALTER DATABASE $ SET CHANGE_TRACKING = OFF"]).await;
    let error = harness.try_sync().await.unwrap_err();
    assert!(error.class == Class::Fatal && error.message.contains("SET CHANGE_TRACKING = ON"), "{error}");
    database.run(&["ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON", ON]).await;
    expect(&harness, "2|20", Some("")).await;
}

/// Without `VIEW CHANGE TRACKING` the minimum version is NULL, and without any grant the table is hidden.
#[tokio::test]
async fn a_lost_grant_holds_the_table_until_it_is_back() {
    for permissions in ["VIEW CHANGE TRACKING", "SELECT", "SELECT, VIEW CHANGE TRACKING"] {
        let (database, harness) = Database::new(true).await.loaded().await;
        database
            .run(&[
                &format!("REVOKE {permissions} ON SCHEMA::dbo FROM {}", database.name),
                "DELETE FROM t WHERE id = 1",
            ])
            .await;
        assert_eq!(harness.try_sync().await.unwrap().held.len(), 1, "{permissions}");
        assert_eq!((harness.rows(ALL).await.as_str(), harness.events(Kind::TableDropped).len()), ("1|10; 2|20", 0));
        let cure = format!("GRANT SELECT, VIEW CHANGE TRACKING ON [dbo].[t] TO [{}];", database.name);
        assert!(harness.events(Kind::TableHeld)[0].message.contains(&cure));
        database.run(&[&cure]).await;
        harness.sync().await;
        assert_eq!(harness.rows(ALL).await, "2|20");
    }
}

#[tokio::test]
async fn a_restore_is_noticed_after_its_versions_have_passed_ours() {
    let (database, harness) = Database::new(true).await.loaded().await;
    database.run_in_master(&[BACK_UP]).await;
    database.run(&["INSERT INTO t VALUES (3, 30)"]).await;
    harness.sync().await;
    let restore =
        ["ALTER DATABASE $ SET OFFLINE WITH ROLLBACK IMMEDIATE", "RESTORE DATABASE $ FROM DISK = '$.bak' WITH REPLACE"];
    database.run_in_master(&restore).await;
    database.run(&["INSERT INTO t VALUES (4, 40)", "INSERT INTO t VALUES (5, 50)"]).await;
    expect(&harness, "1|10; 2|20; 4|40; 5|50", Some("restore")).await;
}

#[tokio::test]
async fn versions_that_go_back_on_the_same_fork_mean_a_reread() {
    let (database, harness) = Database::modelled(true).await.loaded().await;
    database.run_in_master(&[BACK_UP]).await;
    database.run(&["INSERT INTO t VALUES (3, 30)"]).await;
    harness.sync().await;
    database.model().rewind(&database.name, &format!("{}.bak", database.name));
    expect(&harness, "1|10; 2|20", Some("restore")).await;
}

#[tokio::test]
async fn azure_needs_no_recovery_fork() {
    let database = Database::modelled(true).await;
    database.model().move_to_azure(&database.name);
    let (database, harness) = database.loaded().await;
    database.run(&["DELETE FROM t WHERE id = 1"]).await;
    expect(&harness, "2|20", None).await;
}

#[tokio::test]
async fn a_secondary_replica_is_refused_with_the_cure() {
    let (database, harness) = Database::modelled(true).await.loaded().await;
    database.model().demote(&database.name);
    let error = harness.try_sync().await.unwrap_err();
    assert!(error.class == Class::Fatal && error.message.contains("Point the URL at the primary"), "{error}");
}
