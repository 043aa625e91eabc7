//! Rollback restores rows as well as columns.

use std::time::Duration;

use driftless_engine::commands::Amendment;
use driftless_schema::{OnDroppedColumn, OnRename};

use crate::support::Pair;

const T: &str =
    "CREATE TABLE t (id int PRIMARY KEY, a int, b bytea); INSERT INTO t SELECT i, i, 'x' FROM generate_series(1, 6) i";

fn roll_back(version: u32) -> Amendment {
    Amendment::RollBack { table: "public.t".into(), version }
}

async fn contents(pair: &Pair) -> String {
    let mut columns: Vec<_> =
        pair.columns("t").await.split("; ").map(|name| format!("{name}, pg_typeof({name})::text")).collect();
    columns.sort();
    format!("{columns:?} {}", pair.rows(&format!("SELECT {} FROM copy.t ORDER BY id", columns.join(", "))).await)
}

async fn images(pair: &Pair) -> String {
    match pair.rows("SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'undo%'").await {
        name if name.is_empty() => "no table".into(),
        name => pair.rows(&format!("SELECT count(*) FROM _driftless.{name}")).await,
    }
}

on_both_sinks! {
    async fn every_version_comes_back_as_it_last_stood(mut pair) {
        (pair.policy().on_dropped_column, pair.policy().on_rename) = (OnDroppedColumn::Drop, OnRename::Rename);
        pair.play(T).await;
        let mut versions = Vec::new();
        let changes = ["ADD c int DEFAULT 7", "ALTER a TYPE numeric(12,2) USING a / 2.0", "RENAME a TO z", "ADD d int DEFAULT 8", "DROP c", "ALTER b TYPE text"];
        for (id, change) in (1..).zip(changes) {
            pair.play(&format!("UPDATE t SET id = id + 10 WHERE id = {id}; UPDATE t SET b = 'y{id}' WHERE id % 2 = {id} % 2")).await;
            versions.push(contents(&pair).await);
            pair.play(&format!("ALTER TABLE t {change}; INSERT INTO t (id) VALUES (100 + {id})")).await;
        }
        for version in [6, 5, 3, 2, 1] {
            pair.amend(roll_back(version)).await;
            assert_eq!(contents(&pair).await, versions[version as usize - 1], "version {version}");
        }
        assert_eq!(pair.held_after("SELECT").await, ["t"]);
        pair.approve().await;
        pair.assert_equal("t", "id, z, b, d").await;
    }

    async fn a_restore_point_costs_what_changes_and_expires(mut pair) {
        pair.play(T).await;
        pair.play("ALTER TABLE t ADD c int DEFAULT 7").await;
        assert_eq!(images(&pair).await, "0");
        for sql in ["UPDATE t SET a = 0 WHERE id = 1", "UPDATE t SET a = -1 WHERE id = 1", "DELETE FROM t WHERE id = 2"] {
            pair.play(sql).await;
        }
        assert_eq!(images(&pair).await, "2");
        pair.harness.settings.keep_restore_points = Duration::ZERO;
        pair.sync().await;
        assert_eq!(images(&pair).await, "no table");
        assert!(pair.pipeline().amend(&roll_back(1)).await.is_err());
    }

    async fn a_truncation_belongs_to_the_version_that_it_follows(pair) {
        pair.play(T).await;
        pair.play("ALTER TABLE t DROP b; TRUNCATE t").await;
        pair.amend(roll_back(1)).await;
        assert_eq!(pair.rows("SELECT count(b) FROM copy.t").await, "6");
    }

    async fn what_was_erased_does_not_come_back(pair) {
        pair.play(T).await;
        pair.play("ALTER TABLE t RENAME id TO k; DELETE FROM t WHERE k > 4").await;
        pair.amend(Amendment::Erase { table: "public.t".into(), key: vec!["5".into()] }).await;
        pair.amend(roll_back(1)).await;
        assert_eq!(pair.rows("SELECT id FROM copy.t WHERE id > 3 ORDER BY id").await, "4; 6");
    }
}
