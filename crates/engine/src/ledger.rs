//! The sink's side of a session or a command: the open transaction, and what is committed with it.

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use driftless_connector::Result;
use driftless_connector::sink::{Checkpoint, Guard, VersionRecord, Writer};
use tokio::time::Instant;

use crate::cache::Changed;
use crate::plan::{Plan, Planned};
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

    /// For a writer whose transaction a command has begun.
    pub fn already_open(mut self) -> Self {
        self.state.stamp = self.stamp();
        Self { open_since: Some(Instant::now()), ..self }
    }

    pub fn plan(&self) -> Plan<'a> {
        Plan::new(self.pipeline, self.state.clone(), self.stamp())
    }

    /// The stamp for what is written now. A transaction's is later than the last one's, whatever the clock does.
    pub fn stamp(&self) -> DateTime<Utc> {
        if self.open_since.is_some() { self.state.stamp } else { Utc::now().trunc_subsecs(6).max(self.next_stamp()) }
    }

    /// The earliest stamp that a later transaction can have.
    pub fn next_stamp(&self) -> DateTime<Utc> {
        self.state.stamp + TimeDelta::microseconds(1)
    }

    pub async fn check_guard(&mut self) -> Result<()> {
        self.writer.check_guard(&self.guard).await
    }

    async fn begin(&mut self) -> Result<()> {
        if self.open_since.is_none() {
            self.writer.begin(&self.guard).await?;
            self.open_since = Some(Instant::now());
        }
        Ok(())
    }

    pub async fn apply(&mut self, plan: Plan<'_>) -> Result<()> {
        for Planned { table, layout, step, stamp } in plan.steps {
            self.begin().await?;
            self.writer.apply(&layout, step, stamp).await.map_err(|error| error.at(&table))?;
        }
        self.state.stamp = self.state.stamp.max(plan.stamp);
        self.events.extend(plan.events);
        self.versions.extend(plan.versions);
        Ok(())
    }

    pub fn has_news(&self) -> bool {
        self.open_since.is_some() || !self.events.is_empty()
    }

    pub async fn commit(&mut self, Changed { records, removed }: Changed) -> Result<()> {
        self.begin().await?;
        let (state, caught_up_at) = (serde_json::to_string(&self.state)?, self.state.caught_up_at);
        let versions = std::mem::take(&mut self.versions);
        self.writer.commit(Checkpoint { state, caught_up_at, tables: records, versions, removed }).await?;
        self.guard.revision += 1;
        (self.open_since, self.committed_at) = (None, Instant::now());
        self.events.drain(..).for_each(|event| self.pipeline.observer.event(event));
        Ok(())
    }
}
