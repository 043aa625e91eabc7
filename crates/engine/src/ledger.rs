//! The sink's side of a session: the open transaction, and what is committed with it.

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use driftless_connector::Result;
use driftless_connector::sink::{Checkpoint, Guard, TableRecord, VersionRecord, Writer};
use tokio::time::Instant;

use crate::plan::Plan;
use crate::state::StreamState;
use crate::{Event, Pipeline};

pub struct Ledger<'a> {
    pipeline: &'a Pipeline,
    writer: Box<dyn Writer>,
    guard: Guard,
    pub state: StreamState,
    /// When the open transaction began.
    pub open_since: Option<Instant>,
    pub committed_at: Instant,
    events: Vec<Event>,
    versions: Vec<VersionRecord>,
}

impl<'a> Ledger<'a> {
    pub fn new(pipeline: &'a Pipeline, writer: Box<dyn Writer>, guard: Guard, state: StreamState) -> Self {
        let (events, versions) = Default::default();
        Self { pipeline, writer, guard, state, open_since: None, committed_at: Instant::now(), events, versions }
    }

    pub fn plan(&self) -> Plan<'a> {
        Plan::new(&self.pipeline.settings, &*self.pipeline.sink, self.state.proven_before)
    }

    pub async fn check_guard(&mut self) -> Result<()> {
        self.writer.check_guard(&self.guard).await
    }

    /// Opens a transaction unless one is open, and gives its stamp.
    pub async fn begin(&mut self) -> Result<DateTime<Utc>> {
        if self.open_since.is_none() {
            self.state.stamp = Utc::now().trunc_subsecs(6).max(self.next_stamp());
            self.writer.begin(&self.guard, self.state.stamp).await?;
            self.open_since = Some(Instant::now());
        }
        Ok(self.state.stamp)
    }

    /// The earliest stamp that a later transaction can have.
    pub fn next_stamp(&self) -> DateTime<Utc> {
        self.state.stamp + TimeDelta::microseconds(1)
    }

    pub async fn apply(&mut self, plan: Plan<'_>) -> Result<()> {
        for (table, layout, step) in plan.steps {
            self.begin().await?;
            self.writer.apply(&layout, step).await.map_err(|error| error.at(&table))?;
        }
        self.events.extend(plan.events);
        self.versions.extend(plan.versions);
        Ok(())
    }

    pub fn has_news(&self) -> bool {
        self.open_since.is_some() || !self.events.is_empty()
    }

    pub async fn commit(&mut self, tables: Vec<TableRecord>) -> Result<()> {
        self.begin().await?;
        let checkpoint = Checkpoint {
            state: serde_json::to_string(&self.state)?,
            caught_up_at: self.state.caught_up_at,
            tables,
            versions: std::mem::take(&mut self.versions),
            raises_revision: false,
        };
        self.writer.commit(checkpoint).await?;
        (self.open_since, self.committed_at) = (None, Instant::now());
        self.events.drain(..).for_each(|event| self.pipeline.observer.event(event));
        Ok(())
    }
}
