//! What one poll costs, by the size of the table and the number of rows that changed. No sink takes part.
//!
//!     scripts/cargo bench -p driftless-source-sqlite --bench poll

use std::path::Path;
use std::time::Duration;

use driftless_connector::source::{BatchEnd, Capture, Item, Position, Resume, Source};
use driftless_connector::{Result, Selection};
use driftless_source_sqlite::{Options, execute, source};
use tokio::time::Instant;

const TABLE_ROWS: [usize; 4] = [10_000, 100_000, 1_000_000, 10_000_000];
const CHANGED_ROWS: [usize; 4] = [0, 100, 1_000, 10_000];
const REPEATS: usize = 9;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("Median of {REPEATS} polls, in ms, by rows changed\n");
    println!("| Rows in the table | Unique index | {} |", CHANGED_ROWS.map(|rows| rows.to_string()).join(" | "));
    for has_unique_index in [false, true] {
        for rows in TABLE_ROWS {
            let folder = tempfile::tempdir()?;
            let times = measure(&folder.path().join("bench.db"), rows, has_unique_index).await?;
            let times: Vec<_> = times.iter().map(|time| format!("{:.1}", time.as_secs_f64() * 1000.0)).collect();
            println!("| {rows} | {} | {} |", if has_unique_index { "yes" } else { "no" }, times.join(" | "));
        }
    }
    Ok(())
}

async fn measure(path: &Path, rows: usize, has_unique_index: bool) -> Result<Vec<Duration>> {
    let unique = if has_unique_index { "UNIQUE" } else { "" };
    let create = format!(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, code INTEGER {unique}, quantity INTEGER, note TEXT);
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
         INSERT INTO orders SELECT i, i, 1, 'order number ' || i FROM n;
         PRAGMA journal_mode = WAL"
    );
    execute(path, &create)?;
    let source = source(Options { name: "bench".into(), path: path.to_owned(), selection: Selection::default() });
    let mut capture = source.open(Resume { position: None, tables: Vec::new(), batch_bytes: 16 << 20 }).await?;
    poll(&mut *capture).await?;
    let mut medians = Vec::new();
    for changed in CHANGED_ROWS {
        let mut times = Vec::new();
        for _ in 0..REPEATS {
            let stride = rows / changed.max(1);
            let update = format!(
                "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {changed})
                 UPDATE orders SET quantity = quantity + 1 WHERE id IN (SELECT i * {stride} FROM n)"
            );
            execute(path, &update)?;
            let began = Instant::now();
            let (reported, position) = poll(&mut *capture).await?;
            times.push(began.elapsed());
            assert_eq!(reported, changed);
            capture.acknowledge(&position).await?;
        }
        times.sort();
        medians.push(times[REPEATS / 2]);
    }
    Ok(medians)
}

/// How many rows it reported, and where it ended.
async fn poll(capture: &mut dyn Capture) -> Result<(usize, Position)> {
    capture.refresh().await?;
    let mut rows = 0;
    loop {
        let batch = capture.next(Instant::now()).await?;
        let count = |item: &Item| if let Item::Changes(changes) = item { changes.ops.len() } else { 0 };
        rows += batch.items.iter().map(count).sum::<usize>();
        if let BatchEnd::At(position, _) = batch.end {
            return Ok((rows, position));
        }
    }
}
