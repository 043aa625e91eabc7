//! DDL in the log.

use driftless_engine::Kind;
use driftless_testkit::source_suite::SourceFixture;

use crate::database::{Database, resyncs};

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, a int, b varchar(9)); INSERT INTO t VALUES (1, 10, 'x'), (2, 20, 'y')";

#[tokio::test(flavor = "multi_thread")]
async fn rows_between_statements_are_read_with_the_shape_of_their_time() {
    let (database, harness) = Database::loaded(TABLE).await;
    let backlog = "ALTER TABLE t CHANGE a b int AFTER id, CHANGE b a varchar(9) FIRST; INSERT INTO t VALUES ('z', 3, 30);
        ALTER TABLE t ADD c decimal(5,2) NOT NULL DEFAULT -4 AFTER a, ADD d char(3) DEFAULT 'USD' FIRST, ADD e int;
        UPDATE t SET e = 7 WHERE id = 1; ALTER TABLE t DROP e, MODIFY b bigint; INSERT INTO t (id, b) VALUES (4, 1 << 40)";
    let in_two_phases = if database.version >= (10, 8, 0) { "SET binlog_alter_two_phase = ON" } else { "DO 0" };
    database.change(&harness, &format!("{in_two_phases}; {backlog}")).await;
    database.assert_equal(&harness, "id, a, b, c, d", "t").await;
    assert_eq!(harness.rows("SELECT e FROM copy.t WHERE id = 1").await, "7");
    assert_eq!((resyncs(&harness).len(), harness.events(Kind::BackfillDone).len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_ddl_rewrites_are_read_again() {
    let create = "CREATE TABLE t (id int PRIMARY KEY, n int, s varchar(9), u text, g int AS (n + 1), f double) CHARSET utf8mb4;
        INSERT INTO t (id, n, s, u, f) VALUES (1, NULL, 'abcdef', '😀é', 1.256), (2, 300, 'x ', NULL, NULL); SET sql_mode = ''";
    let (database, harness) = Database::loaded(create).await;
    for ddl in [
        "MODIFY n int NOT NULL",
        "MODIFY n tinyint NOT NULL",
        "MODIFY s char(3)",
        "MODIFY f decimal(5,2)",
        "CONVERT TO CHARACTER SET latin1",
        "CONVERT TO CHARSET utf8mb4",
    ] {
        database.change(&harness, &format!("ALTER TABLE t {ddl}")).await;
        database.assert_equal(&harness, "id, n, s, u, g, f", "t").await;
    }
    assert_eq!(resyncs(&harness), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_come_change_and_go() {
    let (database, harness) = Database::loaded(TABLE).await;
    for ddl in [
        "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (b, id)",
        "DROP INDEX `PRIMARY` ON t",
        "ALTER TABLE t ADD CONSTRAINT pk PRIMARY KEY (a)",
    ] {
        database.change(&harness, &format!("{ddl}; UPDATE t SET a = a + 1")).await;
        database.change(&harness, "UPDATE t SET b = upper(b), id = id + 10, a = a + 100").await;
        database.assert_equal(&harness, "id, a, b", "t").await;
    }
    assert_eq!((harness.events(Kind::KeyChanged).len(), resyncs(&harness).len()), (3, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_over_is_a_change_of_the_one_table() {
    let copies = [("_t_gho", "_t_del", "LIKE t"), ("__t_new", "_t_old", "(id int PRIMARY KEY, a int, b varchar(9))")];
    for (shadow, retired, definition) in copies {
        let (database, harness) = Database::loaded(TABLE).await;
        let prepare =
            format!("CREATE TABLE {shadow} {definition}; ALTER TABLE {shadow} CHANGE a z bigint, ADD w int DEFAULT 3");
        database.change(&harness, &format!("{prepare}; INSERT INTO {shadow} (id, z, b) SELECT * FROM t")).await;
        database
            .change(
                &harness,
                &format!("RENAME TABLE t TO {retired}, {shadow} TO t; INSERT INTO t VALUES (3, 1 << 40, 'z', 4)"),
            )
            .await;
        database.assert_equal(&harness, "id, z, b, w", "t").await;
        let count = |kind| harness.events(kind).len();
        assert_eq!([Kind::TableAdded, Kind::ColumnRenamed, Kind::ColumnAdded].map(count), [1, 1, 1]);
        assert_eq!([Kind::TableRenamed, Kind::TableDropped, Kind::ColumnDropped].map(count), [0, 0, 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_like_a_shadows_is_a_table_if_it_has_no_original() {
    let (_database, harness) =
        Database::loaded("CREATE TABLE _u_old (id int PRIMARY KEY); INSERT INTO _u_old VALUES (1)").await;
    assert_eq!(harness.rows("SELECT id FROM copy._u_old").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_tables_trade_names() {
    let (database, harness) =
        Database::loaded(&format!("{TABLE}; CREATE TABLE u LIKE t; INSERT INTO u VALUES (9, 9, 'u')")).await;
    database.change(&harness, "RENAME TABLE t TO x, u TO t, x TO u; INSERT INTO t (id) VALUES (5)").await;
    database.assert_equal(&harness, "id, a, b", "t").await;
    database.assert_equal(&harness, "id, a, b", "u").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn partition_ddl_moves_rows() {
    let create = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10),
        PARTITION b VALUES LESS THAN (20), PARTITION c VALUES LESS THAN (30)); CREATE TABLE u (id int PRIMARY KEY, n int);
        INSERT INTO t VALUES (1, 1), (11, 11), (21, 21); INSERT INTO u VALUES (22, 22)";
    let (database, harness) = Database::loaded(create).await;
    for ddl in [
        "ADD PARTITION (PARTITION d VALUES LESS THAN (40))",
        "DROP PARTITION a",
        "TRUNCATE PARTITION b, d",
        "EXCHANGE PARTITION c WITH TABLE u",
        "REMOVE PARTITIONING",
    ] {
        database.change(&harness, &format!("ALTER TABLE t {ddl}")).await;
        database.assert_equal(&harness, "id, n", "t").await;
        database.assert_equal(&harness, "id, n", "u").await;
    }
    assert_eq!(resyncs(&harness), ["t", "t", "u", "t"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_is_not_understood_costs_only_its_table() {
    let (database, harness) =
        Database::loaded(&format!("{TABLE}; CREATE TABLE u LIKE t; CREATE TABLE other LIKE t")).await;
    database
        .change(
            &harness,
            "ALTER TABLE t DEFAULT CHARSET latin1, ADD c enum(x'41', 'b'); INSERT INTO t VALUES (3, 3, 'z', 'A')",
        )
        .await;
    database
        .change(
            &harness,
            "SET NAMES latin1; ALTER TABLE u ADD `é` int DEFAULT 1; SET NAMES utf8mb4; INSERT INTO u (id) VALUES (1)",
        )
        .await;
    database.assert_equal(&harness, "id, a, b, c", "t").await;
    assert_eq!(harness.rows(r#"SELECT id, "Ã©" FROM copy.u"#).await, "1|1");
    assert_eq!(resyncs(&harness), ["t", "u"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_that_change_no_rows_cost_nothing() {
    let (database, harness) = Database::loaded(TABLE).await;
    let statements = "CREATE TEMPORARY TABLE t (x int); TRUNCATE t; DROP TABLE t; CREATE TABLE IF NOT EXISTS t (y int);
        CREATE INDEX i ON t (a); ALTER TABLE t RENAME INDEX i TO j, ENGINE = InnoDB COMMENT 'DROP a', ALTER b SET DEFAULT 'q';
        ALTER TABLE t ADD CONSTRAINT positive CHECK (a > 0), AUTO_INCREMENT 5, FORCE; DROP INDEX j ON t; ANALYZE TABLE t;
        SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE \"t\" MODIFY \"b\" varchar(20) COMMENT 'é'; CREATE VIEW v AS SELECT * FROM t;
        CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.a = 1; INSERT INTO t (id) VALUES (3)";
    database.change(&harness, statements).await;
    database.assert_equal(&harness, "id, a, b", "t").await;
    assert_eq!((resyncs(&harness).len(), harness.events(Kind::BackfillDone).len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn ddl_that_was_not_logged_is_found() {
    let (database, harness) = Database::loaded(TABLE).await;
    for (ddl, columns) in [("ADD c int DEFAULT 4 FIRST", "id, a, b, c"), ("MODIFY a int unsigned", "id, a")] {
        let unlogged = format!("SET sql_log_bin = 0; ALTER TABLE t {ddl}; SET sql_log_bin = 1");
        let value = if ddl.ends_with("unsigned") { "4000000000" } else { "1" };
        database.change(&harness, &format!("{unlogged}; UPDATE t SET a = {value} WHERE id = 1")).await;
        database.assert_equal(&harness, columns, "t").await;
    }
    assert_eq!(resyncs(&harness), ["t", "t"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_made_by_a_select_is_loaded() {
    let (database, harness) = Database::loaded(TABLE).await;
    database
        .change(
            &harness,
            "CREATE TABLE u (PRIMARY KEY (id)) SELECT * FROM t; UPDATE t SET a = 0; DELETE FROM u WHERE id = 1",
        )
        .await;
    database.assert_equal(&harness, "id, a, b", "t").await;
    database.assert_equal(&harness, "id, a, b", "u").await;
    assert_eq!(resyncs(&harness), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_the_log_cannot_follow_is_copied() {
    let database = Database::create().await;
    let merged = "ENGINE = MyISAM; CREATE TABLE u (id int PRIMARY KEY, a int) ENGINE = MERGE UNION = (t)";
    let kind = database.either("WITH SYSTEM VERSIONING", merged);
    let harness = database
        .load(&format!("CREATE TABLE t (id int PRIMARY KEY, a int) {kind}; INSERT INTO t VALUES (1, 1), (2, 2)"))
        .await;
    database.change(&harness, "UPDATE t SET a = 3; DELETE FROM t WHERE id = 1").await;
    database.assert_equal(&harness, "id, a", database.either("t", "u")).await;
    assert!(harness.events(Kind::LoadWarning)[0].message.contains("copied whole"));
}
