//! The metadata cache: every table that a source has ever had, under its name there.

mod drift;
mod rereads;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use driftless_connector::Result;
use driftless_connector::sink::{Step, StoredStream, TableRecord};
use driftless_schema::{ColumnId, Layout, OldRows, SinkName, TableId, TableName, TableSchema, Tracking};
pub use rereads::{Reread, Scope, Started};
use table::Hold;
pub use table::{Life, Table};

use crate::Kind;
use crate::plan::Plan;

/// Why tables must be held: errors that ended the last session, and that the next would meet again.
pub type Faults = HashMap<TableName, String>;

#[derive(Default)]
pub struct Cache {
    tables: BTreeMap<TableName, Table>,
    /// The tables that the source still reports on.
    names: HashMap<TableId, TableName>,
    touched: BTreeSet<TableName>,
    /// Each table's state as the sink has it.
    saved: HashMap<TableName, String>,
    faults: Faults,
}

impl Cache {
    pub fn load(stored: &StoredStream, caught_up_at: Option<DateTime<Utc>>) -> Result<Self> {
        let mut cache = Self::default();
        for json in &stored.tables {
            let table: Table = serde_json::from_str(json)?;
            cache.saved.insert(table.name().clone(), json.clone());
            cache.names.extend(table.reported().map(|schema| (schema.id.clone(), schema.name.clone())));
            cache.tables.insert(table.name().clone(), table);
        }
        cache.mark_complete(caught_up_at);
        Ok(cache)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Table> {
        self.tables.values()
    }

    pub fn names_where(&self, wanted: impl Fn(&Table) -> bool) -> Vec<TableName> {
        self.iter().filter(|table| wanted(table)).map(|table| table.name().clone()).collect()
    }

    pub fn named(&mut self, name: &TableName) -> Option<&mut Table> {
        self.touched.insert(name.clone());
        self.tables.get_mut(name)
    }

    /// The table with this id, unless it is held or gone.
    pub fn active(&mut self, id: &TableId) -> Option<&mut Table> {
        let name = self.names.get(id)?.clone();
        self.named(&name).filter(|table| table.is_active())
    }

    pub fn update_where(&mut self, wanted: impl Fn(&Table) -> bool, mut update: impl FnMut(&mut Table)) {
        for table in self.tables.values_mut().filter(|table| wanted(table)) {
            self.touched.insert(table.name().clone());
            update(table);
        }
    }

    pub fn mark_complete(&mut self, until: Option<DateTime<Utc>>) {
        self.tables.values_mut().filter(|table| table.is_current()).for_each(|table| table.complete_until = until);
    }

    /// The records that differ from what the sink has, which the caller must now commit.
    pub fn take_changed(&mut self) -> Result<Vec<TableRecord>> {
        let mut records = Vec::new();
        for name in std::mem::take(&mut self.touched) {
            let Some(record) = self.tables.get(&name).map(Table::record).transpose()? else { continue };
            if self.saved.insert(name, record.state.clone()).as_ref() != Some(&record.state) {
                records.push(record);
            }
        }
        Ok(records)
    }

    /// Acts on what was asked for since the state was stored: resyncs, and holds for `faults`.
    pub fn resume(&mut self, faults: Faults, plan: &mut Plan) {
        self.faults = faults;
        for name in self.names_where(|table| table.resync_requested || self.faults.contains_key(table.name())) {
            let fault = self.faults.get(&name).cloned();
            let Some(table) = self.named(&name) else { continue };
            table.resync_requested = false;
            let Some(latest) = table.reported().cloned() else { continue };
            match fault {
                Some(reason) => table.hold(Hold { reason, by_source: false, latest }, plan),
                None if table.is_active() && table.layout.is_some() => {
                    table.resync("`driftless resync` asked for it", plan)
                }
                None => self.start_over(latest, plan),
            }
        }
    }

    /// The source reported `schema`: a new table, a new name, or a new version.
    pub fn observe(&mut self, schema: TableSchema, old_rows: &BTreeMap<ColumnId, OldRows>, plan: &mut Plan) {
        let (first_event, name) = (plan.events.len(), schema.name.clone());
        self.names.retain(|id, taken| *taken != name || *id == schema.id);
        let known_as = self.names.insert(schema.id.clone(), name.clone());
        let continues = match known_as {
            Some(old_name) if old_name != name => self.rename(&old_name, &schema, plan),
            known_as => known_as.is_some(),
        };
        let is_readable = !matches!(schema.tracking, Tracking::Blocked(_));
        match self.named(&name).filter(|_| continues && is_readable) {
            Some(table) if table.is_active() => table.follow(schema, old_rows, first_event, plan),
            Some(Table { life: Life::Held(hold), .. }) if !hold.by_source => hold.latest = schema,
            _ => self.start_over(schema, plan),
        }
    }

    /// The source no longer reports on a table. The sink keeps it.
    pub fn retire(&mut self, id: &TableId, life: Life, plan: &mut Plan) {
        let Some(table) = self.names.remove(id).and_then(|name| self.named(&name)) else { return };
        let (kind, message) = match life {
            Life::Excluded => (Kind::TableExcluded, "no longer selected; the sink keeps its table, marked stale"),
            _ => (Kind::TableDropped, "dropped at the source; the sink keeps its table"),
        };
        plan.say(kind, table.name(), message);
        table.life = life;
    }

    /// Takes up a table whose rows in the sink, if it has any, cannot be trusted.
    fn start_over(&mut self, schema: TableSchema, plan: &mut Plan) {
        let sink_name = self.free_sink_name(&schema.name, plan);
        self.touched.insert(schema.name.clone());
        let table = self.tables.entry(schema.name.clone()).or_insert_with(|| Table::new(schema.clone()));
        let (blocked, fault) = match &schema.tracking {
            Tracking::Blocked(reason) => (true, Some(reason)),
            _ => (false, self.faults.get(&schema.name)),
        };
        if let Some(reason) = fault.cloned() {
            return table.hold(Hold { reason, by_source: blocked, latest: schema }, plan);
        }
        let why = match std::mem::replace(&mut table.life, Life::Active) {
            Life::Held(_) => {
                plan.say(Kind::TableReleased, &schema.name, "no longer held");
                "it missed changes while it was held"
            }
            Life::Excluded => "it is selected again",
            _ => "another table has taken its name",
        };
        if table.layout.is_none() {
            return table.create(schema, sink_name, plan);
        }
        table.follow(schema, &BTreeMap::new(), plan.events.len(), plan);
        table.resync(why, plan);
    }

    /// Keeps the table under its old name, and says whether a copy of it now stands under the new one.
    fn rename(&mut self, old_name: &TableName, schema: &TableSchema, plan: &mut Plan) -> bool {
        let new_name = &schema.name;
        let sink_name = self.free_sink_name(new_name, plan);
        let is_free = !self.tables.contains_key(new_name) && !self.faults.contains_key(new_name);
        let Some(old) = self.named(old_name) else { return false };
        let mut copy = old.clone();
        old.life = Life::Renamed;
        let source_layout = copy.layout.take().filter(|_| is_free && copy.is_active());
        if let Some(layout) = &source_layout {
            copy.schema.name = new_name.clone();
            copy.layout = Some(Arc::new(Layout { name: sink_name, ..Layout::clone(layout) }));
            copy.version = 0;
            copy.push(Step::Create, plan);
            copy.push(Step::CopyFrom(layout.name.clone()), plan);
            if copy.key_declared {
                copy.push(Step::DeclareKey, plan);
            }
            self.tables.insert(new_name.clone(), copy);
        }
        let message = format!("renamed from {old_name}; the sink keeps the old table as it stands");
        plan.announce(plan.event(Kind::TableRenamed, new_name, message).change(old_name, new_name));
        source_layout.is_some()
    }

    fn free_sink_name(&self, name: &TableName, plan: &Plan) -> SinkName {
        let limits = &plan.limits;
        let schema = limits.free_name(&plan.settings.sink_schema(name), |_| false);
        let taken = || self.iter().filter_map(|table| table.layout.as_ref()).map(|layout| &layout.name);
        let is_taken =
            |table: &str| taken().any(|t| limits.same_name(&t.table, table) && limits.same_name(&t.schema, &schema));
        SinkName { table: limits.free_name(&name.table, is_taken), schema }
    }
}
