//! One table's entry in the metadata cache, and the changes of its life. No I/O: each change adds to a [`Plan`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use driftless_connector::sink::{Completeness, Step, TableRecord, VersionRecord};
use driftless_connector::source::Stale;
use driftless_schema::{ColumnId, Layout, TableName, TableSchema, Tracking};
use serde::{Deserialize, Serialize};

use super::rereads::{Rereads, Scope};
use crate::Kind;
use crate::plan::Plan;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    Active,
    Held(Box<Hold>),
    Renamed,
    Dropped,
    Excluded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub reason: String,
    /// Whether the source reported the table as blocked, and so will also report when it no longer is.
    pub by_source: bool,
    /// The source's schema goes on changing while the sink's table stands still.
    pub latest: TableSchema,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// The schema that `layout` follows.
    pub schema: TableSchema,
    /// `None` while the sink has no table for it.
    pub layout: Option<Arc<Layout>>,
    pub version: u32,
    pub life: Life,
    pub rereads: Rereads,
    pub key_declared: bool,
    pub resync_requested: bool,
    /// Not stored while the table is as complete as its stream.
    pub complete_until: Option<DateTime<Utc>>,
    /// How many values were replaced, for each column.
    pub replaced: BTreeMap<String, u64>,
}

impl Table {
    pub fn new(schema: TableSchema) -> Self {
        Self {
            schema,
            layout: None,
            version: 0,
            life: Life::Active,
            rereads: Rereads::default(),
            key_declared: false,
            resync_requested: false,
            complete_until: None,
            replaced: BTreeMap::new(),
        }
    }

    pub fn name(&self) -> &TableName {
        &self.schema.name
    }

    /// The source's last word on this table, if it still reports on it.
    pub fn reported(&self) -> Option<&TableSchema> {
        match &self.life {
            Life::Active => Some(&self.schema),
            Life::Held(hold) => Some(&hold.latest),
            Life::Renamed | Life::Dropped | Life::Excluded => None,
        }
    }

    pub fn is_active(&self) -> bool {
        self.life == Life::Active
    }

    pub fn is_copied(&self) -> bool {
        matches!(self.schema.tracking, Tracking::Copies(_))
    }

    pub fn takes_changes(&self) -> bool {
        self.is_active() && !self.is_copied() && !self.rereads.will_replace_all()
    }

    pub fn is_current(&self) -> bool {
        self.is_active() && !self.is_copied() && self.rereads.is_empty()
    }

    pub fn status(&self) -> (&'static str, Option<&str>) {
        match (&self.life, &self.schema.tracking) {
            (Life::Held(hold), _) => ("held", Some(&hold.reason)),
            (Life::Renamed, _) => ("renamed", None),
            (Life::Dropped, _) => ("dropped", None),
            (Life::Excluded, _) => ("stale", Some("it no longer matches `include` and `exclude`")),
            _ if self.rereads.covers_every_row() && self.complete_until.is_none() => ("loading", None),
            (_, Tracking::Copies(why)) => ("copied", Some(why)),
            _ if self.rereads.covers_every_row() || self.resync_requested => ("resyncing", None),
            _ if !self.rereads.is_empty() => ("backfilling", None),
            _ => ("streaming", None),
        }
    }

    pub fn push(&self, step: Step, plan: &mut Plan) {
        if let Some(layout) = &self.layout {
            plan.push(self.name(), layout, step);
        }
    }

    pub fn reread(&mut self, scope: Scope) {
        let scope = match scope {
            Scope::Columns { ids, .. } if ids.is_empty() => return,
            Scope::Columns { ids, .. } if self.schema.key.iter().any(|id| ids.contains(id)) => Scope::Table,
            scope => scope,
        };
        self.rereads.add(scope, self.schema.key.is_empty() || self.is_copied());
    }

    /// Reads columns again for rows from before a change, as far as `drift.backfill` allows.
    pub fn backfill(&mut self, ids: impl IntoIterator<Item = ColumnId>, plan: &Plan) {
        let wanted = plan.settings.backfills(self.name()) || self.schema.key.is_empty();
        let ids = ids.into_iter().filter(|id| wanted || self.schema.key.contains(id)).collect();
        self.reread(Scope::Columns { ids, since: None });
    }

    pub fn resync(&mut self, why: &str, plan: &mut Plan) {
        if self.rereads.waiting_whole().is_none() {
            plan.say(Kind::ResyncStarted, self.name(), format!("reading the table again: {why}"));
        }
        self.reread(Scope::Table);
    }

    pub fn distrust(&mut self, stale: Stale, plan: &mut Plan) {
        match stale {
            Stale::Rewritten(ids) => self.backfill(ids, plan),
            Stale::Unproven(ids) => {
                let since = (!plan.settings.backfills(self.name())).then_some(plan.proven_before);
                self.reread(Scope::Columns { ids: BTreeSet::from_iter(ids), since });
            }
            Stale::Part(part) => self.reread(Scope::Part(part)),
            Stale::Table(why) => self.resync(&why, plan),
        }
    }

    pub fn hold(&mut self, hold: Hold, plan: &mut Plan) {
        if !matches!(&self.life, Life::Held(before) if before.reason == hold.reason) {
            let release = match hold.by_source {
                true => "It is read again as soon as that is fixed".to_owned(),
                false => format!("Fix that, then run `driftless resync {}.{}`", plan.settings.name, self.name()),
            };
            plan.say(
                Kind::TableHeld,
                self.name(),
                format!("held, while other tables go on: {}. {release}", hold.reason),
            );
        }
        self.life = Life::Held(Box::new(hold));
    }

    pub fn count_replaced(&mut self, id: ColumnId, count: usize, what: &str, plan: &mut Plan) {
        let Some(column) = self.schema.column(id).filter(|_| count > 0) else { return };
        let total = self.replaced.entry(column.name.clone()).or_default();
        if *total == 0 {
            let message = format!("column {}: {what}; `driftless status --json` counts such values", column.name);
            plan.announce(plan.event(Kind::ValueReplaced, &self.schema.name, message).column(&column.name));
        }
        *total += count as u64;
    }

    /// Makes the events from `first_event` on, if any, the cause of a new version.
    pub fn record_version(&mut self, first_event: usize, plan: &mut Plan) {
        let events = &mut plan.events[first_event..];
        if events.is_empty() {
            return;
        }
        self.version += 1;
        events.iter_mut().for_each(|event| event.version = Some(self.version));
        let schema = TableSchema { notes: String::new(), ..self.schema.clone() };
        plan.versions.push(VersionRecord {
            key: self.key(),
            source_table: self.name().to_string(),
            version: self.version,
            cause: events.iter().map(|event| event.message.as_str()).collect::<Vec<_>>().join("; "),
            ddl: events.iter().filter_map(|event| event.ddl.as_deref()).collect::<Vec<_>>().join("; "),
            definition: serde_json::json!({ "schema": schema, "layout": self.layout }).to_string(),
        });
    }

    pub fn record(&self) -> serde_json::Result<TableRecord> {
        let (status, reason) = self.status();
        let complete_until = self.complete_until.filter(|_| !self.is_current());
        Ok(TableRecord {
            key: self.key(),
            source_table: self.name().to_string(),
            sink_table: self.layout.as_ref().map(|layout| layout.name.clone()),
            status,
            reason: reason.map(str::to_owned),
            version: self.version,
            complete: if self.is_current() { Completeness::Current } else { Completeness::Until(complete_until) },
            state: serde_json::to_string(&Self { complete_until, ..self.clone() })?,
        })
    }

    /// Unlike the dotted name, this tells `"a.b".c` from `a."b.c"`.
    fn key(&self) -> String {
        serde_json::json!([self.name().schema, self.name().table]).to_string()
    }
}
