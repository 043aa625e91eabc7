//! Saying no to drift, seeing it coming, and proving the copy.

use driftless_engine::Kind;
use driftless_engine::commands::{Amendment, Waiting};
use driftless_schema::{OnDroppedColumn, OnNew, OnRename, OnTruncate, OnTypeChange, Required};
use driftless_testkit::PostgresDatabase;

use crate::support::{Pair, Project, assert_says};

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 10, 100), (2, 20, 200)";

on_both_sinks! {
    async fn each_hold_stops_the_table_before_its_change(mut pair) {
        let policy = pair.policy();
        (policy.on_new_column, policy.on_dropped_column, policy.on_rename) = (OnNew::Hold, OnDroppedColumn::Hold, OnRename::Hold);
        (policy.on_type_change, policy.on_truncate, policy.on_new_table) = (OnTypeChange::WidenInFamily, OnTruncate::Hold, OnNew::Hold);
        pair.play(T).await;
        pair.play("ALTER TABLE t ALTER a TYPE bigint").await;
        let changes = ["ALTER TABLE t ADD c int", "ALTER TABLE t DROP b", "ALTER TABLE t RENAME c TO d", "ALTER TABLE t ALTER a TYPE text", "TRUNCATE t"];
        for (id, change) in (3..).zip(changes) {
            let before = pair.rows("SELECT * FROM copy.t ORDER BY id").await;
            assert_eq!(pair.held_after(&format!("{change}; INSERT INTO t (id) VALUES ({id})")).await, ["t"], "{change}");
            assert_eq!(pair.rows("SELECT * FROM copy.t ORDER BY id").await, before, "{change}");
            pair.approve().await;
            pair.assert_equal("t", "id, a").await;
        }
        assert_eq!(pair.held_after("ALTER TABLE t RENAME TO u; CREATE TABLE v (id int PRIMARY KEY)").await, ["u", "v"]);
        pair.approve().await;
        pair.assert_equal("u", "id").await;
        assert_eq!(pair.events(Kind::TableHeld).len(), 7);
    }

    async fn a_value_that_outgrows_its_family_waits_for_approval(mut pair) {
        pair.policy().on_type_change = OnTypeChange::WidenInFamily;
        pair.play("CREATE TABLE t (id int PRIMARY KEY, v int[]); INSERT INTO t VALUES (1, '{1}'); CREATE TABLE u (id int PRIMARY KEY, i interval)").await;
        assert_eq!(pair.held_after("INSERT INTO t VALUES (2, '{{1}}'); INSERT INTO u VALUES (1, '3000000 hours')").await, ["u"]);
        pair.approve().await;
        pair.assert_equal("u", "id, i").await;
    }

    async fn tables_and_columns_are_truly_renamed_or_aliased(mut pair) {
        (pair.policy().on_rename, pair.policy().on_dropped_column) = (OnRename::Rename, OnDroppedColumn::Clear);
        pair.play(T).await;
        pair.play("ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME id TO k; ALTER TABLE u DROP b; INSERT INTO u VALUES (3, 30)").await;
        assert_eq!(pair.rows("SELECT k, a, b FROM copy.u ORDER BY k").await, "1|10|null; 2|20|null; 3|30|null");
        assert_eq!(pair.columns("t").await, "");
        pair.play("CREATE TABLE t (id int PRIMARY KEY)").await;

        pair.policy().on_rename = OnRename::Alias;
        pair.play("ALTER TABLE u RENAME a TO z").await;
        pair.play("ALTER TABLE u ALTER z TYPE bigint").await;
        pair.play("ALTER TABLE u RENAME TO w; UPDATE w SET z = 9000000000 WHERE k = 1").await;
        assert_eq!(pair.rows("SELECT u.a, u.z, w.z FROM copy.u JOIN copy.w USING (k) WHERE k = 1").await, "9000000000|9000000000|9000000000");
        pair.play("ALTER TABLE w ADD c int DEFAULT 7").await;
        assert_eq!(pair.rows("SELECT max(c) FROM copy.u").await, "7");
        pair.play("ALTER TABLE w RENAME TO u").await;
        pair.assert_equal("u", "k, z, c").await;
    }

    async fn verify_names_what_differs_and_raises_no_false_alarm(pair) {
        pair.play("CREATE TABLE t (id int PRIMARY KEY, n numeric, u uuid[], i interval, f bool, at timestamptz, j jsonb, x bytea, tm time);
                   INSERT INTO t SELECT i, i / 8.0, ARRAY[gen_random_uuid()], nullif(i, 5) * interval '1 day', i > 9, now(), '{\"a\": 1}', 'x', '10:00'
                   FROM generate_series(1, 3000) i; CREATE TABLE k AS SELECT 1 AS a; ALTER TABLE k REPLICA IDENTITY FULL").await;
        let daemon = pair.start();
        let pipeline = pair.pipeline();
        let write = async {
            loop {
                pair.database.execute("UPDATE t SET n = n + 1 WHERE id = (SELECT (random() * 3000)::int)").await;
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        };
        pair.database.execute("UPDATE t SET n = 0 WHERE id = 1").await;
        pair.eventually("SELECT count(*) FROM copy.t WHERE n = 0", "1").await;
        let verdicts = tokio::select! { verdicts = pipeline.verify(None, Waiting::ForOwnDaemon) => verdicts.unwrap(), () = write => unreachable!() };
        daemon.stop().await;
        let found: Vec<_> = verdicts.iter().map(|verdict| (verdict.rows, verdict.differences.len(), verdict.skipped.clone())).collect();
        assert_eq!(found, [(1, 0, None), (3000, 0, None)]);
    }
}

#[tokio::test]
async fn verify_names_keys_and_columns_and_mends_them() {
    let (database, warehouse) = (PostgresDatabase::create().await, PostgresDatabase::create().await);
    let project = Project::with(&format!(
        "sinks: {{w: {{type: postgres, url: '{}'}}}}\nsources: {{src: {{type: postgres, url: '{}'}}}}",
        warehouse.url, database.url
    ));
    database.execute(T).await;
    project.exits(0, &["run", "--once"]);
    warehouse.execute("UPDATE src_public.t SET b = 0 WHERE id = 1; UPDATE src_public.t SET id = 7 WHERE id = 2").await;
    database.execute("INSERT INTO t VALUES (3)").await;
    let report = project.exits(3, &["verify"]);
    assert_says(
        &report,
        "3 of 3 rows differ\n  id = 1: differs in b\n  id = 2: only in the source\n  id = 7: only in the sink",
    );
    assert_says(&project.exits(0, &["verify", "src.public.t", "--repair"]), "were mended");
    assert_says(&project.exits(0, &["verify"]), "equal in 3 rows");
}

#[tokio::test]
async fn required_columns_hold_and_optional_ones_do_not() {
    let mut pair = Pair::into_duckdb().await;
    pair.policy().required = Required::AllBut(vec!["b".into()]);
    pair.play(T).await;
    pair.play("ALTER TABLE t DROP b").await;
    assert_eq!(pair.held_after("ALTER TABLE t RENAME a TO z").await, ["t"]);
    pair.play("ALTER TABLE t RENAME z TO a").await;
}

#[tokio::test]
async fn a_frozen_cache_takes_no_new_name_until_refreshed() {
    let mut pair = Pair::into_duckdb().await;
    pair.policy().refresh_metadata = false;
    pair.play(T).await;
    pair.play("ALTER TABLE t RENAME a TO z; ALTER TABLE t ADD c int DEFAULT 7; INSERT INTO t VALUES (3, 30); CREATE TABLE u (id int PRIMARY KEY)").await;
    assert_eq!((pair.columns("t").await, pair.columns("u").await), ("id; a; b".into(), String::new()));
    assert_eq!(pair.rows("SELECT a FROM copy.t WHERE id = 3").await, "30");
    pair.amend(Amendment::Refresh).await;
    pair.play("ALTER TABLE t ADD d int").await;
    pair.assert_equal("t", "id, z, c, d").await;
    pair.play("ALTER TABLE u ADD late int").await;
    assert_eq!(pair.columns("u").await, "id");
}

#[tokio::test]
async fn a_paused_source_holds_its_new_tables_too() {
    let pair = Pair::into_duckdb().await;
    pair.play(T).await;
    pair.amend(Amendment::Pause(None)).await;
    assert_eq!(pair.held_after("DELETE FROM t WHERE id = 1; CREATE TABLE u (id int PRIMARY KEY)").await, ["t", "u"]);
    assert_eq!(pair.rows("SELECT count(*) FROM copy.t").await, "2");
    pair.amend(Amendment::Resume(None)).await;
    pair.sync().await;
    pair.assert_equal("t", "id").await;
}

#[tokio::test]
async fn plan_shows_the_ddl_here_or_against_staging_and_approve_asks_before_it_drops() {
    let (database, staging) = (PostgresDatabase::create().await, PostgresDatabase::create().await);
    let project = Project::of(&database, "drift: {on_new_column: hold, on_dropped_column: drop}");
    database.execute(T).await;
    staging.execute("CREATE TABLE t (b int, id int PRIMARY KEY, a int)").await;
    project.exits(0, &["run", "--once"]);
    project.exits(0, &["plan", "--against", &staging.url]);
    staging.execute("ALTER TABLE t ALTER a TYPE text").await;
    let plan = project.exits(3, &["plan", "--against", &staging.url]);
    assert_says(&plan, r#"ALTER COLUMN "a" TYPE VARCHAR"#);
    assert_says(&plan, "2 rows would be read again");

    database.execute("ALTER TABLE t DROP b, ADD c int, ADD secret text").await;
    assert_says(&project.exits(3, &["plan"]), "Once approved");
    project.exits(3, &["run", "--once"]);
    assert_says(&project.exits(2, &["schema", "approve", "src.public.t"]), "--yes");
    project.exits(0, &["schema", "approve", "src", "--exclude", "secret", "--yes"]);
    project.exits(0, &["run", "--once"]);
    assert_says(&project.exits(0, &["schema", "history", "src.public.t"]), r#"DROP COLUMN "b""#);
    let diff: serde_json::Value =
        serde_json::from_str(&project.exits(0, &["schema", "diff", "src.public.t", "1", "2", "--json"])).unwrap();
    let changes: Vec<_> =
        diff.as_array().unwrap().iter().map(|column| format!("{} {}", column["column"], column["change"])).collect();
    assert_eq!(changes.join(" ").replace('"', ""), "id existing a existing c new b missing");
}
