//! Column rules and derived columns, from the config to the sink.

use driftless_testkit::PostgresDatabase;

use crate::support::{Project, assert_says};

const ONCE: &[&str] = &["run", "--once"];
const T: &str =
    "CREATE TABLE t (id int PRIMARY KEY, email text, qty text); INSERT INTO t VALUES (1, ' A@example.com', '7')";

async fn loaded(keys: &str) -> (PostgresDatabase, Project) {
    let database = PostgresDatabase::create().await;
    database.execute(T).await;
    let project = Project::of(&database, keys);
    project.exits(0, ONCE);
    (database, project)
}

#[tokio::test]
async fn a_changed_rule_is_a_version_with_its_backfill() {
    let (database, project) =
        loaded("columns: [{match: {name: email}, expr: 'trim({column})', comment: \"it's tidy\"}]").await;
    assert_eq!(project.rows("SELECT email FROM src_public.t"), "A@example.com");
    assert_eq!(project.rows("SELECT comment FROM duckdb_columns() WHERE column_name = 'email'"), "it's tidy");
    project.configure(
        &database,
        "columns: [{match: {name: email}, expr: 'lower(trim({column}))'}, {match: {position: 3}, cast: bigint}]",
    );
    project.exits(3, &["plan"]);
    assert_says(&project.exits(0, ONCE), "rule_changed");
    assert_eq!(project.rows("SELECT email, version FROM src_public.t, _driftless.tables"), "a@example.com|2");
    project.exits(0, &["verify"]);
}

#[tokio::test]
async fn a_value_that_a_cast_would_lose_holds_the_table_and_names_its_row() {
    let (database, project) = loaded("columns: [{match: {name: qty}, cast: bigint}]").await;
    for bad in ["many", "1.5"] {
        database
            .execute(&format!(
                "INSERT INTO t SELECT i, NULL, CASE i WHEN 77 THEN '{bad}' ELSE '1' END FROM generate_series(2, 99) i"
            ))
            .await;
        assert_says(&project.exits(3, ONCE), "column qty cannot be computed for the row where id = 77");
        database.execute("DELETE FROM t WHERE id > 1").await;
        project.exits(3, ONCE);
        project.exits(0, &["resync", "src.public.t"]);
        project.exits(0, ONCE);
    }
    assert_eq!(project.rows("SELECT qty + 1 FROM src_public.t"), "8");
}

#[tokio::test]
async fn protecting_a_column_that_has_landed_leaves_no_plain_copy() {
    let (database, project) = loaded("").await;
    database.execute("ALTER TABLE t RENAME email TO mail; UPDATE t SET qty = '8'").await;
    project.exits(0, ONCE);
    let undo_tables = || project.rows("SELECT count(*) FROM duckdb_tables() WHERE table_name LIKE 'undo%'");
    assert_eq!(undo_tables(), "1");
    project.configure(
        &database,
        "hash_key: hunter2, columns: [{match: {name: mail}, exclude: true}, {match: {name: qty}, hash: true}]",
    );
    assert_says(&project.exits(3, ONCE), "is to be removed from the sink");
    project.exits(0, &["schema", "approve", "src.public.t", "--yes"]);
    project.exits(0, ONCE);
    assert_eq!(project.rows("SELECT * EXCLUDE (_synced_at) REPLACE (length(qty) AS qty) FROM src_public.t"), "1|64");
    assert_eq!(undo_tables(), "0");
    assert!(!project.rows("SELECT entry FROM _driftless.metadata_cache").contains("hunter2"));
}

#[tokio::test]
async fn protection_follows_a_table_to_its_new_name_and_holds_its_replacement() {
    let (database, project) = loaded("tables: {public.t: {columns: [{match: {name: email}, exclude: true}]}}").await;
    database.execute("ALTER TABLE t RENAME TO u").await;
    project.exits(0, ONCE);
    assert_eq!(project.rows("SELECT * EXCLUDE (_synced_at) FROM src_public.u"), "1|7");
    database.execute("CREATE TABLE v AS SELECT id, email AS contact FROM u; ALTER TABLE v ADD PRIMARY KEY (id); DROP TABLE u; ALTER TABLE v RENAME TO u").await;
    assert_says(&project.exits(3, ONCE), "protected column email vanished as contact appeared");
}

#[tokio::test]
async fn a_formula_gets_the_cell_that_the_log_left_out() {
    let (database, project) =
        loaded("tables: {public.t: {derive: {size: \"length(by_name('email')) + by_position(1)\"}}}").await;
    database.execute("ALTER TABLE t ALTER email SET STORAGE EXTERNAL; UPDATE t SET email = repeat('x', 9000)").await;
    project.exits(0, ONCE);
    database.execute("UPDATE t SET qty = '9'").await;
    project.exits(0, ONCE);
    assert_eq!(project.rows("SELECT size, length(email), qty FROM src_public.t"), "9001|9000|9");
}

#[tokio::test]
async fn preview_shows_rows_as_they_would_land_and_pins_drifted_columns() {
    let (database, project) = loaded("columns: [{match: {drifted: true}, rename: 'new_{name}'}]").await;
    database.execute("ALTER TABLE t ADD price numeric(6,2) DEFAULT 1.5").await;
    let sample = project.exits(0, &["preview", "src.public.t"]);
    assert!(sample.contains("new_price") && sample.contains("1.50"), "{sample}");
    let pins = project.exits(0, &["preview", "src.public.t", "--map-drifted"]);
    assert_says(&pins, "- match: { name: \"price\" }\n        rename: \"new_price\"\n        cast: \"decimal(6,2)\"");
    assert_eq!(project.rows("SELECT version FROM _driftless.tables"), "1");
}

#[tokio::test]
async fn a_protected_value_finds_no_other_way_into_the_sink() {
    let rules = "columns: [{match: {name: ssn}, exclude: true}], drift: {on_rename: rename},
        tables: {public.t: {derive: {d: \"by_name('ref')\", odd: \"CAST(by_name('ssn') AS bigint)\"}}}";
    let (database, project) = loaded(&rules.replace('\n', " ")).await;
    let play = async |sql: &str, code| {
        database.execute(sql).await;
        let log = project.exits(code, ONCE);
        let stored = project.rows("SELECT entry FROM _driftless.metadata_cache") + &project.rows("FROM src_public.t");
        assert!(!log.contains("SECRET") && !stored.contains("SECRET"), "{sql}: {log} {stored}");
    };
    play("ALTER TABLE t ADD ssn text DEFAULT 'SECRET'", 3).await;
    play("ALTER TABLE t RENAME ssn TO ref", 3).await;
    project.exits(0, &["resync", "src.public.t"]);
    play("INSERT INTO t VALUES (2)", 0).await;
    play("CREATE TABLE n AS SELECT id, ref AS tax FROM t; ALTER TABLE t RENAME TO old; ALTER TABLE n RENAME TO t", 3)
        .await;

    project.configure(&database, &format!("exclude: [public.t], {}", rules.replace('\n', " ")));
    play("SELECT", 0).await;
    project.configure(&database, &rules.replace('\n', " "));
    play("SELECT", 3).await;
}

#[tokio::test]
async fn a_rule_reaches_a_kept_column() {
    let (database, project) = loaded("").await;
    database.execute("ALTER TABLE t DROP email").await;
    project.exits(0, ONCE);
    project.configure(&database, "columns: [{match: {name: email}, exclude: true}]");
    project.exits(3, ONCE);
    project.exits(0, &["schema", "approve", "src", "--yes"]);
    assert_eq!(project.rows("SELECT * EXCLUDE (_synced_at) FROM src_public.t"), "1|7");
}
