//! Each table's state, from the sink alone.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use driftless_connector::Result;
use driftless_connector::sink::Sink;
use serde::Serialize;

use crate::cache::Table;

#[derive(Debug, Serialize)]
pub struct SourceStatus {
    pub source: String,
    /// Whether it has a place in its source's log, which `teardown` gives up.
    pub attached: bool,
    pub tables: Vec<TableStatus>,
}

#[derive(Debug, Serialize)]
pub struct TableStatus {
    pub table: String,
    pub sink_table: Option<String>,
    pub state: &'static str,
    /// Why it is held, stale or copied whole.
    pub reason: Option<String>,
    pub rows: Option<u64>,
    pub version: u32,
    pub complete_until: Option<DateTime<Utc>>,
    pub lag_seconds: Option<i64>,
    pub pending_columns: Vec<String>,
    pub kept_columns: Vec<String>,
    pub replaced_values: BTreeMap<String, u64>,
}

/// Every stream that has state in `sink`. Counting rows costs a scan of each table.
pub async fn status(sink: &dyn Sink, count_rows: bool) -> Result<Vec<SourceStatus>> {
    let mut sources = Vec::new();
    for stored in sink.streams().await? {
        let (state, cache) = super::open(&stored)?;
        let names: Vec<_> = cache.iter().filter_map(|table| Some(table.layout.as_ref()?.name.clone())).collect();
        let mut counts = if count_rows { sink.count_rows(&names).await? } else { Vec::new() }.into_iter();
        let tables = cache.iter().map(|table| describe(table, table.layout.as_ref().and_then(|_| counts.next()?)));
        sources.push(SourceStatus {
            source: stored.guard.stream,
            attached: state.position.is_some(),
            tables: tables.collect(),
        });
    }
    Ok(sources)
}

fn describe(table: &Table, rows: Option<u64>) -> TableStatus {
    let (state, reason) = table.status();
    let lagging_since = table.complete_until.filter(|_| table.is_reported());
    TableStatus {
        table: table.name().to_string(),
        sink_table: table.layout.as_ref().map(|layout| layout.name.to_string()),
        state,
        reason: reason.map(str::to_owned),
        rows,
        version: table.version,
        complete_until: table.complete_until,
        lag_seconds: lagging_since.map(|since| (Utc::now() - since).num_seconds().max(0)),
        pending_columns: table.pending.clone(),
        kept_columns: table.layout.iter().flat_map(|layout| layout.kept()).map(|column| column.name.clone()).collect(),
        replaced_values: table.replaced.clone(),
    }
}
