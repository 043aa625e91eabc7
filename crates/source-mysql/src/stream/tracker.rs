//! Each table's shape at the stream's place in the log. No I/O, but for the conversion of text.
//!
//! A shape starts from the catalog and then follows the log's DDL, so old rows are never read with today's catalog.
//! Two checks stand behind the parser: every table map must fit the shape, and at each barrier the shape must equal the
//! catalog's. When either fails, or a statement is not understood, the table is *lost*: it is reported stale, its rows
//! are skipped, and the next look gives it a shape again, with columns matched by name.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::Utc;
use driftless_connector::Result;
use driftless_connector::source::{Item, Stale};
use driftless_schema::{ColumnId, OldRows, TableId, TableName, TableSchema, Tracking};
use mysql_async::Conn;

use super::buffer::Buffer;
use super::checkpoint::Memory;
use crate::catalog::Found;
use crate::shape::{Cascade, Shape};

pub struct Tracked {
    pub id: TableId,
    pub shape: Shape,
    /// Why it cannot be read, if it cannot.
    pub blocked: Option<String>,
    pub buffer: Option<Buffer>,
}

enum Output {
    Item(Item),
    Rows(Buffer),
}

pub struct Tracker {
    pub(super) tables: BTreeMap<TableName, Tracked>,
    pub(super) memory: Memory,
    /// For each parent, the foreign keys that lead from it, and their children.
    pub(super) cascades: HashMap<TableName, Vec<(TableName, Cascade)>>,
    /// Rises whenever a shape or a name may have changed.
    pub(super) revision: u64,
    output: Vec<Output>,
}

impl Tracker {
    pub fn new(schemas: Vec<TableSchema>, memory: Memory, selects: impl Fn(&TableName) -> bool) -> Result<Self> {
        let mut tracker =
            Self { tables: BTreeMap::new(), memory, cascades: HashMap::new(), revision: 0, output: Vec::new() };
        for schema in schemas {
            let shape = Shape::of(&schema)?;
            let blocked = if let Tracking::Blocked(why) = schema.tracking { Some(why) } else { None };
            tracker.tables.insert(schema.name.clone(), Tracked { id: schema.id, shape, blocked, buffer: None });
            if !selects(&schema.name) {
                tracker.retire(&schema.name, Item::Excluded);
            }
        }
        tracker.relink(Vec::new());
        Ok(tracker)
    }

    pub fn names(&self) -> Vec<TableName> {
        self.tables.keys().cloned().collect()
    }

    /// Whether `schema` is its table's shape at the stream's place.
    pub fn is_current(&self, schema: &TableSchema) -> bool {
        let is_same =
            |table: &Tracked| table.id == schema.id && Shape::of(schema).is_ok_and(|s| s.decodes_like(&table.shape));
        !self.memory.lost.contains(&schema.id) && self.tables.get(&schema.name).is_some_and(is_same)
    }

    pub async fn take_output(&mut self, conn: &mut Conn) -> Result<Vec<Item>> {
        self.output.extend(self.tables.values_mut().filter_map(|table| table.buffer.take()).map(Output::Rows));
        let mut items = Vec::new();
        for output in std::mem::take(&mut self.output) {
            match output {
                Output::Item(item) => items.push(item),
                Output::Rows(buffer) => items.extend(buffer.finish(conn).await?),
            }
        }
        Ok(items)
    }

    pub(super) fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    pub(super) fn say(&mut self, item: Item) {
        self.output.push(Output::Item(item));
    }

    /// Takes a table out to change it. Its rows so far go before whatever is said next.
    pub(super) fn take(&mut self, name: &TableName) -> Option<Tracked> {
        let mut table = self.tables.remove(name)?;
        self.output.extend(table.buffer.take().map(Output::Rows));
        self.revision += 1;
        Some(table)
    }

    /// Puts a table in, and reports its schema.
    pub(super) fn put(&mut self, name: &TableName, table: Tracked, old_rows: BTreeMap<ColumnId, OldRows>) {
        let mut schema = table.shape.schema(&table.id, name);
        schema.tracking = table.blocked.clone().map_or(schema.tracking, Tracking::Blocked);
        self.say(Item::Schema { schema, old_rows });
        self.link(table.shape.cascades.iter().map(|cascade| (name.clone(), cascade.clone())));
        self.tables.insert(name.clone(), table);
        self.revision += 1;
    }

    pub(super) fn retire(&mut self, name: &TableName, fate: fn(TableId) -> Item) {
        if let Some(table) = self.take(name) {
            self.forget(table.id, fate);
        }
    }

    pub(super) fn forget(&mut self, id: TableId, fate: fn(TableId) -> Item) {
        self.memory.lost.remove(&id);
        self.memory.owed.remove(&id);
        self.memory.snapshots.remove(&id);
        self.say(fate(id));
    }

    /// Says something of a table, after its rows so far.
    pub(super) fn tell(&mut self, name: &TableName, item: impl FnOnce(TableId) -> Item) {
        let Some(table) = self.tables.get_mut(name) else { return };
        self.output.extend(table.buffer.take().map(Output::Rows));
        self.output.push(Output::Item(item(table.id.clone())));
    }

    pub(super) fn distrust(&mut self, name: &TableName, why: &str) {
        self.tell(name, |id| Item::Stale(id, Stale::Table(why.to_owned())));
    }

    /// No read of a lost table can start, so this one report covers all the rows that are skipped.
    pub(super) fn lose(&mut self, name: &TableName, why: &str) {
        if self.tables.get(name).is_some_and(|table| self.memory.lost.insert(table.id.clone())) {
            self.distrust(name, why);
        }
    }

    /// Any table may have changed in any way.
    pub(super) fn gap(&mut self, why: String) {
        self.output.extend(self.tables.values_mut().filter_map(|table| table.buffer.take()).map(Output::Rows));
        self.memory =
            Memory { lost: self.tables.values().map(|table| table.id.clone()).collect(), ..Memory::default() };
        self.say(Item::Gap(why));
    }

    /// The rows of a table changed unseen, and so may those of all that its foreign keys lead to.
    pub(super) fn owe(&mut self, name: &TableName, why: &str) {
        let (mut waiting, mut seen) = (vec![name], HashSet::from([name]));
        while let Some(name) = waiting.pop() {
            if let Some(table) = self.tables.get(name) {
                self.memory.owed.entry(table.id.clone()).or_insert_with(|| why.to_owned());
            }
            let children = self.cascades.get(name).into_iter().flatten().map(|(child, _)| child);
            waiting.extend(children.filter(|child| seen.insert(child)));
        }
    }

    pub(super) fn owe_all(&mut self, why: &str) {
        self.memory.owed.extend(self.tables.values().map(|table| (table.id.clone(), why.to_owned())));
    }

    /// Reports what is owed, but for the tables that `must_wait`.
    pub(super) fn pay(&mut self, must_wait: impl Fn(&TableId) -> bool) {
        let is_due = |table: &Tracked| self.memory.owed.contains_key(&table.id) && !must_wait(&table.id);
        let due: Vec<_> =
            self.tables.iter().filter(|(_, t)| is_due(t)).map(|(name, t)| (name.clone(), t.id.clone())).collect();
        for (name, id) in due {
            let why = self.memory.owed.remove(&id).unwrap_or_default();
            self.distrust(&name, &why);
        }
    }

    /// Starts over from the tables' own foreign keys and those `seen` in the catalog, which include the ones of tables
    /// that are not replicated.
    pub(super) fn relink(&mut self, seen: Vec<(TableName, Cascade)>) {
        let own =
            self.tables.iter().flat_map(|(name, table)| table.shape.cascades.iter().map(|c| (name.clone(), c.clone())));
        let own: Vec<_> = own.collect();
        self.cascades.clear();
        self.link(own.into_iter().chain(seen));
    }

    pub(super) fn link(&mut self, cascades: impl IntoIterator<Item = (TableName, Cascade)>) {
        for link in cascades {
            let links = self.cascades.entry(link.1.parent.clone()).or_default();
            if !links.contains(&link) {
                links.push(link);
            }
        }
    }

    /// Compares with the catalog as it was at the stream's place, but for tables that DDL changed during the look.
    /// Says whether one of those is left without a shape.
    pub fn reconcile(&mut self, found: BTreeMap<TableName, Found>, raced: impl Fn(&TableName) -> bool) -> bool {
        for name in self.names().iter().filter(|name| !found.contains_key(name) && !raced(name)) {
            self.retire(name, Item::Dropped);
        }
        let mut is_incomplete = false;
        for (name, found) in found {
            if raced(&name) {
                is_incomplete |= self.tables.get(&name).is_none_or(|table| self.memory.lost.contains(&table.id));
            } else {
                self.adopt(&name, found);
            }
        }
        is_incomplete
    }

    fn adopt(&mut self, name: &TableName, found: Found) {
        let known = self.tables.get(name);
        let earlier = known.map(|table| table.shape.clone()).unwrap_or_default();
        let (shape, blocked) = match found {
            Found::Shape(shape) => (shape.inherit_ids(&earlier), None),
            Found::Busy if known.is_some() => return,
            Found::Busy => (earlier.clone(), Some("DDL holds an exclusive lock on it".into())),
            Found::Blocked(why) => (earlier.clone(), Some(why)),
        };
        let new_id = || TableId(format!("{name}@{}", Utc::now().timestamp_micros()));
        let id = known.map_or_else(new_id, |table| table.id.clone());
        let was_lost = self.memory.lost.remove(&id);
        if known.is_some_and(|table| table.shape == shape && table.blocked == blocked) {
            return;
        }
        let was_trusted = !was_lost && known.is_some_and(|table| table.blocked.is_none());
        let is_surprise = was_trusted && !shape.decodes_like(&earlier);
        self.take(name);
        self.put(name, Tracked { id, shape, blocked, buffer: None }, BTreeMap::new());
        if is_surprise {
            self.distrust(name, "its definition changed in a way that the binlog does not show");
        }
    }
}
