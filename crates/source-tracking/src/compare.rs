//! What one look at the catalog says, compared with the last, and how a table is stored between runs.

use std::collections::{BTreeMap, HashMap, HashSet};

use driftless_connector::Result;
use driftless_connector::source::{Item, Stale};
use driftless_schema::{TableId, TableSchema, Tracking};

use crate::dialect::{Catalog, Dialect, Table, Version};

impl Table {
    /// The schema as the engine stores it, with the epoch among its notes.
    pub(crate) fn reported(&self) -> TableSchema {
        TableSchema { notes: serde_json::json!([self.epoch, self.schema.notes]).to_string(), ..self.schema.clone() }
    }

    pub(crate) fn resumed(schema: TableSchema) -> Result<Self> {
        let (epoch, notes) = serde_json::from_str(&schema.notes)?;
        let schema = TableSchema { notes, ..schema };
        Ok(Self { schema, epoch, oldest_valid: None, rows: 0, hides_truncate: false, rewritten: Vec::new() })
    }

    pub(crate) fn is_tracked(&self) -> bool {
        self.schema.tracking == Tracking::Changes
    }

    pub(crate) fn reaches_back_to(&self, version: Version) -> bool {
        self.oldest_valid.is_some_and(|oldest| oldest <= version)
    }
}

pub fn by_id(tables: &[Table]) -> HashMap<&TableId, &Table> {
    tables.iter().map(|table| (&table.schema.id, table)).collect()
}

/// The tables that were tracked at the last look and still are, each as it was and as it is.
pub fn continuing<'a>(known: &'a [Table], catalog: &'a Catalog) -> Vec<(&'a Table, &'a Table)> {
    let known = by_id(known);
    let pairs = catalog.tables.iter().filter_map(|now| Some((*known.get(&now.schema.id)?, now)));
    pairs.filter(|(before, now)| before.is_tracked() && now.is_tracked()).collect()
}

/// The tables that are gone, new or different, and what DDL has made stale in them.
pub fn drift(dialect: &dyn Dialect, known: &[Table], catalog: &Catalog) -> Vec<Item> {
    let (before, now) = (by_id(known), by_id(&catalog.tables));
    let names: HashSet<_> = catalog.tables.iter().map(|table| &table.schema.name).collect();
    let mut items = Vec::new();
    // A table whose name another has taken was replaced, which the newcomer's schema says.
    for Table { schema, .. } in known.iter().filter(|table| !now.contains_key(&table.schema.id)) {
        if !names.contains(&schema.name) {
            let gone = if catalog.excluded.contains(&schema.id) { Item::Excluded } else { Item::Dropped };
            items.push(gone(schema.id.clone()));
        }
    }
    for table in &catalog.tables {
        if before.get(&table.schema.id).is_none_or(|old| old.schema != table.schema || old.epoch != table.epoch) {
            items.push(Item::Schema { schema: table.reported(), old_rows: BTreeMap::new() });
        }
    }
    for (before, now) in continuing(known, catalog) {
        if before.epoch != now.epoch {
            items.push(stale(now, dialect.explain_epoch(&before.epoch, &now.epoch)));
        } else if !now.rewritten.is_empty() {
            items.push(Item::Stale(now.schema.id.clone(), Stale::Rewritten(now.rewritten.clone())));
        }
    }
    items
}

pub fn stale(table: &Table, why: impl ToString) -> Item {
    Item::Stale(table.schema.id.clone(), Stale::Table(why.to_string()))
}
