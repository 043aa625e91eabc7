//! What one batch asks of the sink, and what is then to be announced.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use driftless_connector::sink::{Sink, Step, VersionRecord};
use driftless_schema::{Layout, Limits, TableName};

use crate::{Event, Kind, Settings};

pub struct Plan<'a> {
    pub settings: &'a Settings,
    pub limits: Limits,
    /// See [`crate::state::StreamState::proven_before`].
    pub proven_before: DateTime<Utc>,
    pub steps: Vec<(TableName, Arc<Layout>, Step)>,
    pub events: Vec<Event>,
    pub versions: Vec<VersionRecord>,
    sink: &'a dyn Sink,
    /// The DDL of the steps pushed since the last event.
    unannounced_ddl: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn new(settings: &'a Settings, sink: &'a dyn Sink, proven_before: DateTime<Utc>) -> Self {
        let (steps, events, versions, unannounced_ddl) = Default::default();
        Self { settings, limits: sink.limits(), proven_before, steps, events, versions, sink, unannounced_ddl }
    }

    pub fn push(&mut self, table: &TableName, layout: &Arc<Layout>, step: Step) {
        self.unannounced_ddl.extend(self.sink.ddl(layout, &step));
        self.steps.push((table.clone(), layout.clone(), step));
    }

    pub fn event(&self, kind: Kind, table: &TableName, message: impl ToString) -> Event {
        Event::new(kind, &self.settings.name, message).table(table)
    }

    /// Queues `event`, with the DDL pushed since the last one.
    pub fn announce(&mut self, mut event: Event) {
        let ddl = std::mem::take(&mut self.unannounced_ddl);
        event.ddl = (!ddl.is_empty()).then(|| ddl.join("; "));
        self.events.push(event);
    }

    pub fn say(&mut self, kind: Kind, table: &TableName, message: impl ToString) {
        self.announce(self.event(kind, table, message));
    }
}
