//! `driftless query`

use super::output::{print_json, print_table};
use crate::config::{Config, names};
use crate::exit::{Exit, Failure};

pub async fn query(config: &Config, sql: &str, sink: Option<&str>, json: bool) -> Result<Exit, Failure> {
    let sink = match sink {
        Some(name) => config.sinks.get(name),
        None => config.sinks.values().next().filter(|_| config.sinks.len() == 1),
    };
    let sink = sink.ok_or_else(|| Failure::usage(format!("name a sink with --sink: {}", names(&config.sinks))))?;
    let answer = sink.query(sql).await?;
    if json {
        print_json(&serde_json::json!({ "columns": answer.columns, "rows": answer.rows }))?;
    } else {
        let cells =
            |row: Vec<Option<String>>| row.into_iter().map(|cell| cell.unwrap_or_else(|| "NULL".to_owned())).collect();
        print_table(&answer.columns, answer.rows.into_iter().map(cells))?;
    }
    Ok(Exit::Fine)
}
