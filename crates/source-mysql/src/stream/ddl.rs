//! How the tracker follows the log's DDL. A table that is created is taken up by the next look.

use std::collections::{BTreeMap, BTreeSet};

use driftless_connector::source::{Item, Stale};
use driftless_schema::TableName;

use super::tracker::{Tracked, Tracker};
use crate::log::Query;
use crate::shape::{Cascade, Shape};
use crate::sql::{Alter, Statement};

const NOT_UNDERSTOOD: &str = "the binlog has a statement about it that is not understood";

/// The table that gh-ost or pt-online-schema-change made `name` for, if that `exists`.
pub fn shadowed_table(name: &TableName, exists: impl Fn(&TableName) -> bool) -> Option<TableName> {
    let (stem, suffix) = name.table.strip_prefix('_')?.rsplit_once('_')?;
    ["gho", "ghc", "ghk", "del", "new", "old"].contains(&suffix).then_some(())?;
    // gh-ost can add the time, and pt-online-schema-change adds underscores until the name is free.
    let is_time = |time: &str| time.len() == 14 && time.bytes().all(|byte| byte.is_ascii_digit());
    let stem = stem.rsplit_once('_').filter(|(_, time)| is_time(time)).map_or(stem, |(stem, _)| stem);
    let candidates = std::iter::successors(Some(stem), |stem| stem.strip_prefix('_'));
    candidates.map(|table| TableName { table: table.to_owned(), ..name.clone() }).find(exists)
}

impl Tracker {
    pub(super) fn follow(&mut self, query: Query, selects: impl Fn(&TableName) -> bool) {
        let named = query.statement.redefines();
        if query.is_doubtful && !named.is_empty() {
            let foreign = self.names().into_iter().filter(|name| query.is_garbled && !name.to_string().is_ascii());
            return self.lose_all(&named.into_iter().chain(foreign).collect());
        }
        match query.statement {
            Statement::Create(name, shape) => self.create(name, shape),
            Statement::CreateLike(name, model) => {
                let shape = self.tables.get(&model).map(|table| table.shape.clone());
                self.create(name, shape);
            }
            Statement::Alter(name, alter) => {
                self.alter(&name, &alter);
                self.rename(Vec::from_iter(alter.new_name.map(|new_name| (name, new_name))), selects);
            }
            Statement::Rename(pairs) => self.rename(pairs, selects),
            Statement::Drop(names) => self.drop_where(|name| names.contains(name)),
            Statement::DropDatabase(database) => self.drop_where(|name| name.schema.as_ref() == Some(&database)),
            Statement::Truncate(name) if query.may_be_temporary => self.distrust(&name, "it may have been truncated"),
            Statement::Truncate(name) => self.tell(&name, Item::Truncated),
            Statement::Unclear(names) => self.lose_all(&names),
            _ => {}
        }
    }

    fn lose_all(&mut self, names: &BTreeSet<TableName>) {
        self.memory.shadows.retain(|(name, _)| !names.contains(name));
        names.iter().for_each(|name| self.lose(name, NOT_UNDERSTOOD));
    }

    fn drop_where(&mut self, is_dropped: impl Fn(&TableName) -> bool) {
        self.memory.shadows.retain(|(name, _)| !is_dropped(name));
        self.names().iter().filter(|name| is_dropped(name)).for_each(|name| self.retire(name, Item::Dropped));
    }

    fn take_shadow(&mut self, name: &TableName) -> Option<Shape> {
        self.memory.shadows.extract_if(.., |(shadow, _)| shadow == name).last().map(|(_, shape)| shape)
    }

    /// A shadow starts with its original's column ids, so that a rename in it is known at the cut-over.
    fn create(&mut self, name: TableName, shape: Option<Shape>) {
        self.lose(&name, "another table has taken its name");
        self.take_shadow(&name);
        let original =
            shadowed_table(&name, |name| self.tables.contains_key(name)).and_then(|name| self.tables.get(&name));
        if let Some((original, shape)) = original.zip(shape) {
            self.memory.shadows.push((name, shape.inherit_ids(&original.shape)));
        }
    }

    fn alter(&mut self, name: &TableName, alter: &Alter) {
        if let Some(altered) = self.take_shadow(name).and_then(|shape| alter.apply(&shape)) {
            self.memory.shadows.push((name.clone(), altered.shape));
        }
        for moved in alter.partner.iter().chain(alter.moves_rows.then_some(name)) {
            self.distrust(moved, "ALTER TABLE moved or removed rows, which the binlog does not list");
        }
        let Some(table) = self.tables.get(name).filter(|table| !self.memory.lost.contains(&table.id)) else { return };
        let Some(altered) = alter.apply(&table.shape) else { return self.lose(name, NOT_UNDERSTOOD) };
        if altered.shape != table.shape
            && let Some(table) = self.take(name)
        {
            self.put(name, Tracked { shape: altered.shape, ..table }, altered.old_rows);
        }
        if !altered.rewritten.is_empty() {
            self.tell(name, |id| Item::Stale(id, Stale::Rewritten(altered.rewritten)));
        }
    }

    /// Only where each table ends up counts.
    fn rename(&mut self, pairs: Vec<(TableName, TableName)>, selects: impl Fn(&TableName) -> bool) {
        let mut moves: Vec<(TableName, TableName)> = Vec::new();
        for (from, to) in pairs {
            match moves.iter_mut().find(|(_, so_far)| *so_far == from) {
                Some((_, so_far)) => *so_far = to,
                None => moves.push((from, to)),
            }
        }
        moves.retain(|(from, to)| from != to);
        self.move_cascades(&moves);
        let was_tracked: BTreeSet<_> =
            moves.iter().map(|(from, _)| from).filter(|from| self.tables.contains_key(from)).collect();
        let moving: Vec<_> = moves.iter().filter_map(|(from, to)| Some((from, to, self.take(from)?))).collect();
        for (from, to, mut table) in moving {
            let is_retired = shadowed_table(to, |original| original == from).is_some();
            let successor = moves.iter().find(|(source, target)| target == from && !was_tracked.contains(source));
            match successor {
                Some((shadow, _)) if is_retired || !selects(to) => {
                    let shape = self.take_shadow(shadow);
                    let is_known = shape.is_some();
                    table.shape = shape.unwrap_or(table.shape);
                    self.put(from, table, BTreeMap::new());
                    let why = "an online schema change replaced it with a copy";
                    if is_known { self.distrust(from, why) } else { self.lose(from, why) }
                }
                // The first step of a cut-over in two.
                None if is_retired => self.forget(table.id, Item::Dropped),
                _ if selects(to) => self.put(to, table, BTreeMap::new()),
                _ => self.forget(table.id, Item::Excluded),
            }
        }
        self.memory.shadows.retain(|(name, _)| moves.iter().all(|(from, _)| from != name));
    }

    /// Foreign keys follow a table that is renamed. The old ones stay until the next look, which does no harm.
    fn move_cascades(&mut self, moves: &[(TableName, TableName)]) {
        let new_name = |name: &TableName| moves.iter().find(|(from, _)| from == name).map(|(_, to)| to.clone());
        let moved = |cascade: &Cascade| Some(Cascade { parent: new_name(&cascade.parent)?, ..cascade.clone() });
        let links = self.cascades.values().flatten().map(|(child, cascade)| {
            (new_name(child).unwrap_or_else(|| child.clone()), moved(cascade).unwrap_or_else(|| cascade.clone()))
        });
        self.link(links.collect::<Vec<_>>());
        for name in self.names() {
            let more: Vec<_> = self.tables[&name].shape.cascades.iter().filter_map(moved).collect();
            if !more.is_empty()
                && let Some(mut table) = self.take(&name)
            {
                table.shape.cascades.extend(more);
                self.put(&name, table, BTreeMap::new());
            }
        }
    }
}
