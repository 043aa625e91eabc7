//! `soft_delete`, `history` and `append`, under drift, resync and TRUNCATE.

use driftless_engine::commands::Amendment;
use driftless_schema::TableMode;

use crate::support::Pair;

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
    INSERT INTO t VALUES (1, 10, repeat('x', 9000)), (2, 20, NULL)";

fn erase(key: &str) -> Amendment {
    Amendment::Erase { table: "public.t".into(), key: vec![key.into()] }
}

on_both_sinks! {
    async fn soft_deleted_rows_stay_as_they_last_stood(mut pair) {
        const ROWS: &str = "SELECT id, n, length(body), (_deleted_at IS NOT NULL)::int FROM copy.t ORDER BY id";
        pair.policy().mode = TableMode::SoftDelete;
        pair.play(T).await;
        pair.play("UPDATE t SET n = 11 WHERE id = 1; INSERT INTO t VALUES (3, 30); DELETE FROM t WHERE id <> 2").await;
        assert_eq!(pair.rows(ROWS).await, "1|11|9000|1; 2|20|null|0; 3|30|null|1");
        pair.amend(Amendment::Resync("public.t".into())).await;
        pair.play("ALTER TABLE t ALTER n TYPE bigint; INSERT INTO t VALUES (3, 31)").await;
        assert_eq!(pair.rows(ROWS).await, "1|11|9000|1; 2|20|null|0; 3|31|null|0");
        assert!(pair.pipeline().amend(&erase("2")).await.is_err());
        pair.play("TRUNCATE t").await;
        pair.amend(erase("2")).await;
        assert_eq!(pair.rows(ROWS).await, "1|11|9000|1; 3|31|null|1");
    }

    async fn history_has_every_version_with_no_gap_between_them(mut pair) {
        pair.policy().mode = TableMode::History;
        pair.play(T).await;
        for sql in ["UPDATE t SET n = 11 WHERE id = 1", "ALTER TABLE t ADD c int", "UPDATE t SET n = 12, c = 1 WHERE id = 1", "UPDATE t SET id = 3 WHERE id = 2"] {
            pair.database.execute(sql).await;
        }
        pair.sync().await;
        pair.amend(Amendment::Resync("public.t".into())).await;
        pair.sync().await;
        let versions = "SELECT id, n, c, length(body), (_valid_to IS NULL)::int, (_valid_to = lead(_valid_from) OVER (PARTITION BY id ORDER BY _valid_from))::int
            FROM copy.t ORDER BY id, _valid_from";
        assert_eq!(pair.rows(versions).await, "1|10|null|9000|0|1; 1|11|null|9000|0|1; 1|12|1|9000|1|null; 2|20|null|null|0|null; 3|20|null|null|1|null");
        pair.play("TRUNCATE t").await;
        pair.amend(erase("1")).await;
        assert_eq!(pair.rows("SELECT count(*), count(_valid_to) FROM copy.t").await, "2|2");
    }

    async fn append_adds_each_write_once(mut pair) {
        pair.policy().mode = TableMode::Append;
        pair.play(T).await;
        pair.play("UPDATE t SET n = 11 WHERE id = 1; DELETE FROM t WHERE id = 2").await;
        pair.amend(Amendment::Resync("public.t".into())).await;
        pair.sync().await;
        pair.play("TRUNCATE t; ALTER TABLE t ALTER n TYPE bigint; INSERT INTO t VALUES (1, 12)").await;
        assert_eq!(pair.rows("SELECT id, n, length(body) FROM copy.t ORDER BY n").await, "1|10|9000; 1|11|9000; 1|12|null; 2|20|null");
    }

    async fn neither_ddl_nor_truncate_costs_a_version(mut pair) {
        pair.policy().mode = TableMode::History;
        pair.play(T).await;
        for sql in ["ALTER TABLE t ALTER id TYPE bigint", "INSERT INTO t VALUES (3, 30)", "TRUNCATE t", "INSERT INTO t VALUES (3, 31)"] {
            pair.database.execute(sql).await;
        }
        pair.sync().await;
        let versions = "SELECT n, (_valid_to <= lead(_valid_from) OVER (ORDER BY n))::int FROM copy.t WHERE id = 3 ORDER BY n";
        assert_eq!(pair.rows(versions).await, "30|1; 31|null");
    }

    async fn a_new_key_revives_no_deleted_row(mut pair) {
        pair.policy().mode = TableMode::SoftDelete;
        pair.play(&format!("{T}; INSERT INTO t VALUES (3, 10)")).await;
        pair.play("DELETE FROM t WHERE id = 3").await;
        pair.play("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)").await;
        assert_eq!(pair.rows("SELECT id, (_deleted_at IS NULL)::int FROM copy.t ORDER BY id").await, "1|1; 2|1; 3|0");
    }

    async fn a_table_changes_its_mode_only_by_starting_afresh(mut pair) {
        pair.play(T).await;
        pair.policy().mode = TableMode::History;
        assert_eq!(pair.held_after("SELECT").await, ["t"]);
        pair.amend(Amendment::DropTable("public.t".into())).await;
        pair.sync().await;
        assert_eq!(pair.rows("SELECT count(_valid_from) FROM copy.t").await, "2");
    }
}
