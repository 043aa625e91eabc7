//! How a table follows its source's schema, and the values that outgrow it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use driftless_connector::sink::Step;
use driftless_connector::{Error, Result, Rows};
use driftless_schema::{
    Alteration, ColumnId, Drift, Finding, Hints, Layout, OldRows, SinkName, TableSchema, Tracking, Widening, evolve,
};

use super::rereads::{Rereads, Scope};
use super::table::Table;
use crate::plan::Plan;
use crate::{Event, Kind};

impl Table {
    /// Makes the sink's table, to be filled by a first load.
    pub fn create(&mut self, schema: TableSchema, name: SinkName, plan: &mut Plan) {
        let first_event = plan.events.len();
        let message = format!("new table, loading into {name}");
        let layout = Some(Arc::new(Layout::new(name, &schema, &plan.limits)));
        *self = Self { layout, version: self.version, rereads: Rereads::default(), ..Self::new(schema) };
        self.push(Step::Create, plan);
        plan.say(Kind::TableAdded, self.name(), message);
        self.record_version(first_event, plan);
        self.warn_if_copied(plan);
        self.reread(Scope::Load);
    }

    /// Alters the sink's table to follow `schema`. Events from `first_event` on belong to the same version.
    pub fn follow(
        &mut self,
        schema: TableSchema,
        old_rows: &BTreeMap<ColumnId, OldRows>,
        first_event: usize,
        plan: &mut Plan,
    ) {
        let Some(before) = self.layout.clone() else { return };
        let mut old = std::mem::replace(&mut self.schema, schema.clone());
        let mut layout = Layout::clone(&before);
        if old.id != schema.id {
            layout.adopt_identities(&mut old, &schema);
        }
        let hints = Hints { old_rows, backfill: plan.settings.backfills(&schema.name), version: self.version };
        let evolution = evolve(&mut layout, &old, &schema, hints, &plan.limits);

        let rekeyed = old.key != schema.key;
        let withdraws_key =
            self.key_declared && (rekeyed || before.key != layout.key || moves_key(&evolution.findings, &before));
        if withdraws_key {
            self.push(Step::WithdrawKey(before.key.clone()), plan);
            self.key_declared = !rekeyed;
        }
        self.layout = Some(Arc::new(layout));
        for finding in evolution.findings {
            let event = self.describe(&finding, &old, plan);
            for alteration in finding.alterations {
                if matches!(alteration, Alteration::FillFromColumn { .. } | Alteration::FillWithConstant { .. }) {
                    self.rereads.restart_sweep();
                }
                self.push(Step::Alter(alteration), plan);
            }
            plan.announce(event);
        }
        if withdraws_key && !rekeyed {
            self.push(Step::DeclareKey, plan);
        }
        self.record_version(first_event, plan);

        if rekeyed {
            self.reread(Scope::Swap { stale: BTreeSet::new() });
        }
        self.reread(Scope::Columns { ids: evolution.reread, since: None });
        if old.tracking != schema.tracking {
            self.warn_if_copied(plan);
            self.reread(Scope::Table);
        }
    }

    /// Gives `rows` the sink's names and types, first widening the columns that some value does not fit.
    /// `has_rows` says whether the table holds any that such a widening could respell.
    pub fn conform(&mut self, rows: &Rows<ColumnId>, has_rows: bool, plan: &mut Plan) -> Result<Rows<String>> {
        let mut columns = Vec::with_capacity(rows.columns.len());
        for (id, values) in &rows.columns {
            let unknown = || Error::table("the source sent a column that it never described");
            let mut column = self.layout.as_ref().and_then(|layout| layout.fed_by(*id)).ok_or_else(unknown)?.clone();
            if values.ty != column.stored {
                let needs = values.needs(&column.stored, plan.limits.has_unbounded_decimal);
                let widening = column.admit_values(&needs, &plan.limits);
                if let Some(slot) = self.layout.as_mut().and_then(|layout| Arc::make_mut(layout).fed_by_mut(*id)) {
                    *slot = column.clone();
                }
                if let Some(widening) = widening {
                    self.backfill((has_rows && widening.respells()).then_some(*id), plan);
                    self.widen_for_values(&column.source_name, widening, plan);
                }
            }
            let mut values = values.convert(&column.stored)?;
            if !plan.limits.text_holds_nul {
                self.count_replaced(
                    *id,
                    values.replace_nul(),
                    "NUL, which the sink's text cannot hold, became U+FFFD",
                    plan,
                );
            }
            columns.push((column.name, values));
        }
        Ok(Rows { columns, len: rows.len })
    }

    fn widen_for_values(&mut self, column: &str, widening: Widening, plan: &mut Plan) {
        let (first_event, Widening { from, to, .. }) = (plan.events.len(), &widening);
        let message = format!("column {column} widened from {from} to {to}, for a value that did not fit");
        let event = plan.event(Kind::TypeWidened, self.name(), message).column(column).change(from, to);
        let event = event.warning_if(!from.shares_family_with(to));
        self.push(Step::Alter(Alteration::Widen(widening)), plan);
        plan.announce(event);
        self.record_version(first_event, plan);
    }

    fn warn_if_copied(&self, plan: &mut Plan) {
        if let Tracking::Copies(why) = &self.schema.tracking {
            plan.say(Kind::LoadWarning, self.name(), format!("copied whole, hourly and at each `run --once`: {why}"));
        }
    }

    fn describe(&self, finding: &Finding, before: &TableSchema, plan: &Plan) -> Event {
        let event = |kind, message: String| plan.event(kind, self.name(), message);
        let moved_aside = finding.alterations.iter().find_map(|alteration| match alteration {
            Alteration::RenameColumn { to, .. } => Some(format!("; the kept column of that name is now {to}")),
            _ => None,
        });
        let moved_aside = moved_aside.unwrap_or_default();
        match finding.drift {
            Drift::Added(new) => {
                let message = format!("column {} ({}) added{moved_aside}", new.name, new.declared);
                Event { to: Some(new.declared.clone()), ..event(Kind::ColumnAdded, message).column(&new.name) }
            }
            Drift::Dropped(old) => {
                let message =
                    format!("column {} dropped at the source; the sink keeps it, with NULL in new rows", old.name);
                event(Kind::ColumnDropped, message).column(&old.name)
            }
            Drift::Renamed { old, new } => {
                let (from, to) = (&old.name, &new.name);
                let message =
                    format!("column {from} renamed to {to}; the sink keeps {from}, with NULL in new rows{moved_aside}");
                event(Kind::ColumnRenamed, message).column(to).change(from, to)
            }
            Drift::Retyped { old, new } => {
                let change = format!("column {} changed from {} to {}", new.name, old.declared, new.declared);
                let event = match finding.alterations.last() {
                    Some(Alteration::Widen(Widening { to, .. })) => {
                        event(Kind::TypeWidened, format!("{change}; widened to {to} in the sink"))
                    }
                    _ => event(Kind::TypeKept, format!("{change}; the sink's column holds that already")),
                };
                event
                    .column(&new.name)
                    .change(&old.declared, &new.declared)
                    .warning_if(!old.ty.shares_family_with(&new.ty))
            }
            Drift::KeyChanged => {
                let [from, to] =
                    [before, &self.schema].map(|schema| schema.column_names(schema.key.clone()).join(", "));
                event(Kind::KeyChanged, format!("key changed from ({from}) to ({to}); reading the table again"))
                    .change(from, to)
            }
        }
    }
}

/// Whether a key column moves aside, as when two of them trade names.
fn moves_key(findings: &[Finding], before: &Layout) -> bool {
    let mut alterations = findings.iter().flat_map(|finding| &finding.alterations);
    alterations
        .any(|alteration| matches!(alteration, Alteration::RenameColumn { from, .. } if before.key.contains(from)))
}
