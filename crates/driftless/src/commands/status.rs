//! `driftless status`

use driftless_engine::commands::{SourceStatus, TableStatus};

use super::output::{print, print_json, print_table};
use crate::config::Config;
use crate::exit::{Exit, Failure};
use crate::log::printable;

pub async fn status(config: &Config, json: bool) -> Result<Exit, Failure> {
    let mut sources = Vec::new();
    for sink in config.sinks.values() {
        sources.extend(driftless_engine::commands::status(&**sink, true).await?);
    }
    if json {
        print_json(&sources)?;
    } else {
        print_report(config, &sources)?;
    }
    let configured = sources.iter().filter(|source| config.sources.contains_key(&source.source));
    Ok(Exit::attention_if(configured.flat_map(|source| &source.tables).any(|table| table.state == "held")))
}

fn print_report(config: &Config, sources: &[SourceStatus]) -> Result<(), Failure> {
    let named = |source: &SourceStatus, table: &TableStatus| format!("{}.{}", source.source, table.table);
    let tables: Vec<_> = sources
        .iter()
        .flat_map(|source| source.tables.iter().map(move |table| (named(source, table), table)))
        .collect();
    if !tables.is_empty() {
        print_table(
            &["table", "state", "rows", "lag", "version", "pending", "kept"],
            tables.iter().map(|(name, table)| row(name, table)),
        )?;
    }
    for (name, table) in &tables {
        if let Some(reason) = &table.reason {
            print(printable(&format!("{name} is {}: {reason}", table.state)))?;
        }
    }
    for name in config
        .sources
        .keys()
        .filter(|name| sources.iter().all(|source| source.source != **name || source.tables.is_empty()))
    {
        print(format_args!("Source {name} has no tables in the sink yet."))?;
    }
    for source in sources.iter().filter(|source| !config.sources.contains_key(&source.source)) {
        print(printable(&format!("Source {} is not in this config.", source.source)))?;
    }
    Ok(())
}

fn row(name: &str, table: &TableStatus) -> Vec<String> {
    let lag = |seconds: i64| {
        humantime_serde::re::humantime::format_duration(std::time::Duration::from_secs(seconds.unsigned_abs()))
    };
    vec![
        name.to_owned(),
        table.state.to_owned(),
        table.rows.map(|rows| rows.to_string()).unwrap_or_default(),
        table.lag_seconds.map(|seconds| lag(seconds).to_string()).unwrap_or_default(),
        table.version.to_string(),
        table.pending_columns.join(", "),
        table.kept_columns.join(", "),
    ]
}
