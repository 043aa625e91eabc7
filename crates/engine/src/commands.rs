//! What commands do to a stream's stored state. They work whether or not its daemon runs, and never take the fence.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use driftless_connector::sink::{Checkpoint, Sink, StoredStream};
use driftless_connector::{Class, Error, Result};
use serde::Serialize;

use crate::cache::{Cache, Table};
use crate::state::StreamState;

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
    pub kept_columns: Vec<String>,
    pub replaced_values: BTreeMap<String, u64>,
}

/// Every stream that has state in `sink`. Counting rows costs a scan of each table.
pub async fn status(sink: &dyn Sink, count_rows: bool) -> Result<Vec<SourceStatus>> {
    let mut sources = Vec::new();
    for stored in sink.streams().await? {
        let (state, cache) = open(&stored)?;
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

/// Has the next run read `table` again, releasing it if it is held. `false` if the stream has no such table.
pub async fn request_resync(sink: &dyn Sink, stream: &str, table: &str) -> Result<bool> {
    let is_wanted = |candidate: &Table| candidate.reported().is_some() && candidate.name().to_string() == table;
    let Some(stored) = find(sink, stream).await? else { return Ok(false) };
    let Some(found) = open(&stored)?.1.iter().find(|table| is_wanted(table)).cloned() else { return Ok(false) };
    let sink_names: Vec<_> = found.layout.iter().map(|layout| layout.name.clone()).collect();
    let was_removed = sink.count_rows(&sink_names).await? == [None];
    amend(sink, stream, |_, cache| {
        cache.update_where(is_wanted, |table| {
            table.resync_requested = true;
            table.layout.take_if(|_| was_removed);
        });
    })
    .await?;
    Ok(true)
}

/// After a teardown: the stream has no place in the log any more, so a later run reads every table again.
pub async fn forget_position(sink: &dyn Sink, stream: &str) -> Result<()> {
    match find(sink, stream).await? {
        Some(_) => amend(sink, stream, |state, _| state.position = None).await,
        None => Ok(()),
    }
}

async fn amend(sink: &dyn Sink, stream: &str, change: impl Fn(&mut StreamState, &mut Cache)) -> Result<()> {
    let missing = || Error::fatal(format!("the sink has no state for source {stream}"));
    let mut writer = sink.writer().await?;
    loop {
        let guard = writer.load(stream).await?.ok_or_else(missing)?.guard;
        match writer.begin(&guard, Utc::now()).await {
            Err(error) if matches!(error.class, Class::Fenced | Class::Outdated) => {}
            begun => break begun?,
        }
    }
    // Only now does the transaction keep the daemon from committing.
    let (mut state, mut cache) = open(&writer.load(stream).await?.ok_or_else(missing)?)?;
    change(&mut state, &mut cache);
    let (caught_up_at, state, tables) = (state.caught_up_at, serde_json::to_string(&state)?, cache.take_changed()?);
    writer.commit(Checkpoint { state, caught_up_at, tables, versions: Vec::new(), raises_revision: true }).await
}

async fn find(sink: &dyn Sink, stream: &str) -> Result<Option<StoredStream>> {
    Ok(sink.streams().await?.into_iter().find(|stored| stored.guard.stream == stream))
}

fn open(stored: &StoredStream) -> Result<(StreamState, Cache)> {
    let state = StreamState::of(stored)?;
    let cache = Cache::load(stored, state.caught_up_at)?;
    Ok((state, cache))
}

fn describe(table: &Table, rows: Option<u64>) -> TableStatus {
    let (state, reason) = table.status();
    let lagging_since = table.complete_until.filter(|_| table.reported().is_some());
    TableStatus {
        table: table.name().to_string(),
        sink_table: table.layout.as_ref().map(|layout| layout.name.to_string()),
        state,
        reason: reason.map(str::to_owned),
        rows,
        version: table.version,
        complete_until: table.complete_until,
        lag_seconds: lagging_since.map(|since| (Utc::now() - since).num_seconds().max(0)),
        kept_columns: table.layout.iter().flat_map(|layout| layout.kept()).map(|column| column.name.clone()).collect(),
        replaced_values: table.replaced.clone(),
    }
}
