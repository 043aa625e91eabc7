//! Decides which columns the cells in the log belong to, and when a look at the catalog takes effect.
//!
//! The log names columns but carries no `attnum`, and the catalog only shows the present. So each table has a *known*
//! shape, from the last look that took effect, and perhaps a *pending* one, from a look that the stream has not reached.
//!
//! - Rows whose Relation message matches the known shape belong to it. The first row that matches the pending shape
//!   instead marks where the DDL happened, and that shape takes effect there. Otherwise it does at its barrier.
//! - A column whose `pg_attribute` row is the same in both looks had one name and type all along, so its cells are
//!   right whatever else happened.
//! - The cells of the other columns are right too, unless rows arrived under a shape that neither look saw, or columns
//!   were both dropped and added, so that equal messages may mean different columns. Then those columns are read again.
//!
//! Asking the catalog when each Relation message arrives would not do: in a backlog, it has long moved on.

use std::collections::{BTreeMap, HashSet};

use driftless_connector::Result;
use driftless_connector::source::{Item, Stale};
use driftless_schema::{ColumnId, OldRows, TableId, TableSchema, Tracking};
use hashbrown::HashMap;
use tokio_postgres::Client;

use super::buffer::{Binding, Buffer};
use super::connection::protocol_error;
use super::pgoutput::{Relation, Row, Transaction};
use crate::catalog::{Look, Shape};
use crate::snapshot::{Snapshot, precedes};

pub struct Tracker {
    database: String,
    known: HashMap<u32, Known>,
    pending: BTreeMap<u32, Shape>,
    /// Of the last look: every table's oid, the selected tables' oids, and its snapshot.
    existing: HashSet<u32>,
    selected: HashSet<u32>,
    pub snapshot: Snapshot,
    relations: HashMap<u32, Relation>,
    /// Tables known from another database, all gone by the first barrier.
    strangers: Vec<TableId>,
    output: Vec<Output>,
}

struct Known {
    shape: Shape,
    fit: Option<Fit>,
    buffer: Option<Buffer>,
    /// The last transaction whose rows did not match the shape.
    last_misfit: Option<u32>,
}

/// How the rows of the current Relation message go into the known shape.
enum Fit {
    Exact(Binding),
    ByName(Binding),
    Skip,
}

enum Output {
    Item(Item),
    Rows(Buffer),
}

impl Tracker {
    pub fn new(database: String, tables: Vec<TableSchema>) -> Self {
        let (mut known, mut strangers) = (HashMap::new(), Vec::new());
        for schema in tables {
            match serde_json::from_str::<Shape>(&schema.notes) {
                Ok(shape) if shape.id(&database) == schema.id => drop(known.insert(shape.oid, Known::new(shape))),
                _ => strangers.push(schema.id),
            }
        }
        let (pending, existing, selected, snapshot, relations, output) = Default::default();
        Self { database, known, pending, existing, selected, snapshot, relations, strangers, output }
    }

    pub fn report(&mut self, item: Item) {
        self.output.push(Output::Item(item));
    }

    pub fn expect(&mut self, look: Look) {
        self.pending = look.tables.into_iter().map(|table| (table.shape.oid, table.shape)).collect();
        self.selected = self.pending.keys().copied().collect();
        (self.existing, self.snapshot) = (look.existing, look.snapshot);
        for known in self.known.values_mut() {
            known.fit.take_if(|fit| !matches!(fit, Fit::Exact(_)));
        }
    }

    /// `root` is the table whose Relation message came just before. Says whether this one hints at DDL.
    pub fn relation(&mut self, relation: Relation, root: Option<u32>) -> Result<Hint> {
        let oid = relation.oid;
        // A partition's message follows its root's.
        let parent = root.filter(|root| *root != oid).and_then(|root| self.known.get_mut(&root));
        if let Some(Known { shape, .. }) = parent.filter(|parent| parent.shape.is_partitioned)
            && !shape.segments.contains_key(&oid)
            && shape.visitors.insert(oid)
        {
            let root = shape.oid;
            self.report_shape(root, BTreeMap::new())?;
            if let Some(id) = self.known.get(&oid).map(|visitor| visitor.shape.id(&self.database)) {
                self.report(Item::Stale(id, Stale::Table("it was written as a partition of another table".into())));
            }
        }
        let hint = match self.known.get(&oid) {
            Some(known) if !matches(&relation, &known.shape) => Hint::Altered,
            Some(_) if self.relations.contains_key(&oid) => Hint::Touched,
            _ => Hint::None,
        };
        self.remember(relation);
        Ok(hint)
    }

    /// Also for a table that is not known: it may be by its next row.
    pub fn remember(&mut self, relation: Relation) {
        self.known.get_mut(&relation.oid).into_iter().for_each(|known| known.fit = None);
        self.relations.insert(relation.oid, relation);
    }

    pub fn row(&mut self, Transaction { xid, committed_at, .. }: Transaction, row: Row) -> Result<()> {
        if self.known.get(&row.oid).is_some_and(|known| known.fit.is_none()) {
            self.fit(row.oid, xid)?;
        }
        let Some(known) = self.known.get_mut(&row.oid) else { return Ok(()) };
        let binding = match &known.fit {
            Some(Fit::Exact(binding)) => binding,
            Some(Fit::ByName(binding)) => {
                known.last_misfit = Some(xid);
                binding
            }
            _ => return Ok(()),
        };
        let buffer = known.buffer.get_or_insert_with(|| Buffer::new(known.shape.id(&self.database), &known.shape));
        buffer.push(binding, row, committed_at).ok_or_else(protocol_error)
    }

    pub fn truncate(&mut self, oid: u32, xid: u32) -> Result<()> {
        if self.known.get(&oid).is_some_and(|known| known.fit.is_none()) {
            self.fit(oid, xid)?;
        }
        if let Some(known) = self.known.get_mut(&oid).filter(|known| known.shape.tracking == Tracking::Changes) {
            self.output.extend(known.buffer.take().map(Output::Rows));
            self.output.push(Output::Item(Item::Truncated(known.shape.id(&self.database))));
        }
        Ok(())
    }

    /// The stream has reached the last look's barrier, so all of that look takes effect.
    pub fn reach_barrier(&mut self) -> Result<()> {
        // Tables that are known go first: one of them may be vacating a name that a new one takes.
        let (old, new): (Vec<u32>, Vec<u32>) = self.pending.keys().partition(|oid| self.known.contains_key(*oid));
        for oid in old.into_iter().chain(new) {
            self.adopt(oid)?;
        }
        for (oid, known) in self.known.extract_if(|oid, _| !self.selected.contains(oid)) {
            let id = known.shape.id(&self.database);
            self.output.extend(known.buffer.map(Output::Rows));
            self.output.push(Output::Item(if self.existing.contains(&oid) {
                Item::Excluded(id)
            } else {
                Item::Dropped(id)
            }));
        }
        self.output.extend(self.strangers.drain(..).map(|id| Output::Item(Item::Dropped(id))));

        let is_unsettled = |shape: &Shape| shape.is_in_doubt || shape.attributes.iter().any(|a| a.is_shaky);
        let unsettled: Vec<u32> =
            self.known.iter().filter(|(_, known)| is_unsettled(&known.shape)).map(|(oid, _)| *oid).collect();
        for oid in unsettled {
            let Some(known) = self.known.get_mut(&oid) else { continue };
            let (id, unproven) = (known.shape.id(&self.database), known.shape.settle());
            // Rows that the look did not see may follow DDL that only the next look will show.
            known.shape.is_in_doubt = known.last_misfit.take().is_some_and(|xid| !self.snapshot.sees(xid));
            known.fit = None;
            self.report_shape(oid, BTreeMap::new())?;
            if !unproven.is_empty() {
                self.report(Item::Stale(id, Stale::Unproven(unproven)));
            }
        }
        // The rows of a table that is about to be read again were skipped; later ones must ask for that anew.
        self.known.values_mut().for_each(|known| drop(known.fit.take_if(|fit| matches!(fit, Fit::Skip))));
        Ok(())
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty() || self.known.values().any(|known| known.buffer.is_some())
    }

    pub async fn take_output(&mut self, client: &Client) -> Result<Vec<Item>> {
        self.output.extend(self.known.values_mut().filter_map(|known| known.buffer.take()).map(Output::Rows));
        let mut items = Vec::new();
        for output in std::mem::take(&mut self.output) {
            match output {
                Output::Item(item) => items.push(item),
                Output::Rows(buffer) => items.extend(buffer.finish(client).await?),
            }
        }
        Ok(items)
    }

    /// Decides what the table's current Relation message means, at its first row.
    fn fit(&mut self, oid: u32, xid: u32) -> Result<()> {
        let (Some(relation), Some(known)) = (self.relations.get(&oid), self.known.get(&oid)) else {
            return Err(protocol_error());
        };
        if self.pending.get(&oid).is_some_and(|pending| prefers(relation, pending, &known.shape, xid)) {
            self.adopt(oid)?;
        }
        let (Some(relation), Some(known)) = (self.relations.get(&oid), self.known.get_mut(&oid)) else { return Ok(()) };
        let (binding, id) = (bind(relation, &known.shape), known.shape.id(&self.database));
        if known.shape.tracking != Tracking::Changes {
            known.fit = Some(Fit::Skip);
        } else if matches(relation, &known.shape) {
            known.fit = Some(Fit::Exact(binding));
        } else if !known.shape.key.is_empty() && identifies_rows(relation, &known.shape) {
            known.fit = Some(Fit::ByName(binding));
            known.shape.is_in_doubt = true;
            self.report_shape(oid, BTreeMap::new())?;
        } else {
            known.fit = Some(Fit::Skip);
            self.report(Item::Stale(
                id,
                Stale::Table("rows changed while its key or columns were being altered".into()),
            ));
        }
        Ok(())
    }

    /// Has the table's pending shape, if any, take effect here.
    fn adopt(&mut self, oid: u32) -> Result<()> {
        let Some(mut shape) = self.pending.remove(&oid) else { return Ok(()) };
        let known = self.known.get_mut(&oid);
        let (old_rows, stale) = known.as_ref().map(|known| shape.succeed(&known.shape)).unwrap_or_default();
        let id = shape.id(&self.database);
        match known {
            Some(known) if known.shape == shape => return Ok(()),
            Some(known) if known.shape.name == shape.name => (known.shape, known.fit) = (shape, None),
            _ => {
                // The table that had this name loses its place in the sink, and is a new one if it turns up again.
                for (_, displaced) in
                    self.known.extract_if(|other, known| *other != oid && known.shape.name == shape.name)
                {
                    self.output.extend(displaced.buffer.map(Output::Rows));
                }
                let known = self.known.entry(oid).or_insert_with(|| Known::new(shape.clone()));
                (known.shape, known.fit) = (shape, None);
            }
        }
        self.report_shape(oid, old_rows)?;
        stale.into_iter().for_each(|stale| self.report(Item::Stale(id.clone(), stale)));
        Ok(())
    }

    fn report_shape(&mut self, oid: u32, old_rows: BTreeMap<ColumnId, OldRows>) -> Result<()> {
        let Some(known) = self.known.get_mut(&oid) else { return Ok(()) };
        self.output.extend(known.buffer.take().map(Output::Rows));
        self.output.push(Output::Item(Item::Schema { schema: known.shape.to_schema(&self.database)?, old_rows }));
        Ok(())
    }
}

/// What a Relation message suggests.
#[derive(PartialEq)]
pub enum Hint {
    None,
    /// It repeats the last one. Most often that follows ANALYZE, but so it does a rewrite, or a drop and re-add.
    Touched,
    Altered,
}

impl Known {
    fn new(shape: Shape) -> Self {
        Self { shape, fit: None, buffer: None, last_misfit: None }
    }
}

/// Whether the rows of transaction `xid` under `relation` are better read with `pending` than with `known`.
fn prefers(relation: &Relation, pending: &Shape, known: &Shape, xid: u32) -> bool {
    match (matches(relation, known), matches(relation, pending)) {
        (true, false) => false,
        (false, true) => true,
        // A guess, since both cases end in a re-read; a right one keeps new values out of the dropped column.
        (true, true) => {
            let mut added = pending.attributes.iter().filter(|attribute| known.attribute(attribute.id).is_none());
            pending.is_reshuffled_since(known) && added.all(|attribute| !precedes(xid, attribute.xmin))
        }
        (false, false) => !bind(relation, known).missing.is_empty(),
    }
}

fn matches(relation: &Relation, shape: &Shape) -> bool {
    let sent = relation.columns.iter().map(|column| (&column.name, column.type_oid, column.modifier));
    relation.name == shape.name
        && sent.eq(shape.streamed().map(|attribute| (&attribute.name, attribute.type_oid, attribute.modifier)))
        && (shape.is_partitioned || relation.has_full_identity == shape.has_full_identity)
        && identifies_rows(relation, shape)
}

/// Whether the old images under `relation` carry the shape's key, and come whenever that changes.
fn identifies_rows(relation: &Relation, shape: &Shape) -> bool {
    let key = || shape.key.iter().filter_map(|id| shape.attribute(*id));
    let sent = |name: &str, type_oid| {
        relation.columns.iter().find(|column| column.name == name && column.type_oid == type_oid)
    };
    // For a partitioned table it is each partition's identity that counts, which the looks check.
    let is_enough = relation.has_full_identity || shape.is_partitioned;
    key().all(|attribute| {
        sent(&attribute.name, attribute.type_oid).is_some_and(|column| is_enough || column.is_identity)
    }) && (is_enough || relation.columns.iter().filter(|column| column.is_identity).count() == shape.key.len())
}

fn bind(relation: &Relation, shape: &Shape) -> Binding {
    let target = |name: &str, type_oid| shape.streamed().position(|a| a.name == name && a.type_oid == type_oid);
    let targets: Vec<_> = relation.columns.iter().map(|column| target(&column.name, column.type_oid)).collect();
    let missing = (0..shape.streamed().count()).filter(|index| !targets.contains(&Some(*index))).collect();
    Binding { targets, missing }
}
