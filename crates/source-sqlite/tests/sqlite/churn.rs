//! Random migrations and writes between runs, after each of which the sink must equal the source.

use fastrand::Rng;
use rusqlite::Connection;

use crate::replicated;

/// Few, so that names are used again.
const NAMES: [&str; 4] = ["a", "b", "c", "d"];

fn columns(connection: &Connection) -> Vec<String> {
    let mut statement = connection.prepare("SELECT name FROM pragma_table_info('t') WHERE NOT pk").unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn statement(random: &mut Rng, columns: &[String]) -> Option<String> {
    let unused = random.choice(NAMES).filter(|name| !columns.iter().any(|column| column == name));
    let (column, id, value) = (random.choice(columns), random.u8(..12), random.u8(..100));
    Some(match random.u8(..12) {
        0 | 1 => format!("ALTER TABLE t ADD {} integer DEFAULT {value}", unused?),
        2 | 3 => format!("ALTER TABLE t DROP {}", column?),
        4 | 5 => format!("ALTER TABLE t RENAME {} TO {}", column?, unused?),
        6 => format!("UPDATE t SET {} = id + {value} WHERE id > {id}", column?),
        7 => format!("UPDATE t SET {} = '{}' WHERE id = {id}", column?, random.choice(["x", "7"])?),
        8 => format!("UPDATE OR REPLACE t SET id = {} WHERE id = {id}", value % 12),
        9 => format!("DELETE FROM t WHERE id = {id}"),
        10 => format!("REPLACE INTO t (id) VALUES ({id}), ({})", value % 12),
        _ => "VACUUM".to_owned(),
    })
}

#[tokio::test]
async fn the_sink_equals_the_source_after_any_history() {
    for seed in 0..3 {
        let (database, harness) = replicated(
            "CREATE TABLE t (id integer PRIMARY KEY, a integer, b integer);
             INSERT INTO t VALUES (1, 1, 2), (2, 3, 4), (3, 5, 6), (4, 7, 8), (5, 9, 10)",
        )
        .await;
        let (mut random, connection) = (Rng::with_seed(seed), Connection::open(database.path()).unwrap());
        for round in 0..16 {
            for _ in 0..random.u8(1..10) {
                if let Some(sql) = statement(&mut random, &columns(&connection)) {
                    println!("{sql}");
                    database.run(&sql);
                }
            }
            if random.u8(..3) == 0 {
                harness.sync().await;
                continue;
            }
            // A write, so that no column stays pending.
            database.run("REPLACE INTO t (id) VALUES (100)");
            harness.sync().await;
            let cell = |name: &String| format!(" || '|' || coalesce(CAST({name} AS text), 'null')");
            let row = format!("CAST(id AS text){}", columns(&connection).iter().map(cell).collect::<String>());
            let all = format!("SELECT group_concat({row}, '; ' ORDER BY id) FROM t");
            let expected: String = connection.query_row(&all, [], |row| row.get(0)).unwrap();
            assert_eq!(
                harness.rows(&format!("SELECT {row} FROM copy.t ORDER BY id")).await,
                expected,
                "{seed}, {round}"
            );
        }
    }
}
