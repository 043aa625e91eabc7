//! Turns the row events of committed transactions into each table's changes.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use driftless_schema::TableName;

use super::buffer::Buffer;
use super::tracker::Tracker;
use crate::log::{Action, Cell, Coordinates, RowsEvent, TableMap};
use crate::shape::{Cascade, Kind};
use crate::sql::Dialect;

/// A server gives a table a new number each time that it opens it.
const MOST_MAPS: usize = 4096;

struct Mapped {
    body: Vec<u8>,
    map: TableMap,
    /// How to read its columns, as of this revision of the tracker.
    checked: Option<(u64, Vec<Kind>)>,
}

/// The transaction that rows belong to.
pub struct Origin<'a> {
    pub serial: u64,
    pub start: &'a Coordinates,
    pub committed_at: DateTime<Utc>,
}

#[derive(Default)]
pub struct Decoder {
    maps: HashMap<u64, Mapped>,
    /// The size of the rows decoded since this was last taken.
    pub bytes: usize,
}

impl Decoder {
    /// `None` if the event cannot be read.
    pub fn map(&mut self, body: Vec<u8>, dialect: &Dialect) -> Option<()> {
        let number = TableMap::number(&body)?;
        if self.maps.get(&number).is_none_or(|known| known.body != body) {
            self.maps.insert(number, Mapped { map: TableMap::parse(&body, dialect)?, body, checked: None });
        }
        Some(())
    }

    pub fn end_transaction(&mut self) {
        if self.maps.len() > MOST_MAPS {
            self.maps.clear();
        }
    }

    /// `None` if no map names their table.
    pub fn rows(&mut self, rows: &RowsEvent, origin: &Origin, tracker: &mut Tracker) -> Option<()> {
        let mapped = self.maps.get_mut(&rows.table_number)?;
        let name = &mapped.map.name;
        let mut is_decoded = false;
        if let Some(table) = tracker.tables.get_mut(name)
            && table.blocked.is_none()
            && !tracker.memory.lost.contains(&table.id)
            && tracker.memory.snapshots.get(&table.id).is_none_or(|snapshot| origin.start >= snapshot)
            && table.shape.why_copied().is_none()
        {
            if mapped.checked.as_ref().is_none_or(|(revision, _)| *revision != tracker.revision) {
                mapped.checked = mapped.map.kinds(&table.shape).map(|kinds| (tracker.revision, kinds));
            }
            if let Some((_, kinds)) = &mapped.checked {
                let buffer = table.buffer.get_or_insert_with(|| Buffer::new(table.id.clone(), &table.shape));
                buffer.enter(origin.serial, origin.committed_at);
                is_decoded = rows.for_each(&mapped.map, |old, new| buffer.push(rows.action, kinds, old, new)).is_some();
                self.bytes += rows.size();
            }
            if !is_decoded {
                tracker.lose(name, "its rows in the binlog do not fit its last known definition");
            }
        }
        if rows.cascades && rows.action != Action::Insert {
            for child in children_reached(rows, &mapped.map, is_decoded, tracker) {
                tracker.owe(&child, &format!("a foreign key cascaded from {name}, which the binlog does not show"));
            }
        }
        Some(())
    }
}

fn children_reached(rows: &RowsEvent, map: &TableMap, is_decoded: bool, tracker: &Tracker) -> Vec<TableName> {
    let Some(links) = tracker.cascades.get(&map.name) else { return Vec::new() };
    let changes_parent_key = |cascade: &Cascade| {
        let shape = &tracker.tables.get(&map.name).filter(|_| is_decoded && !cascade.parent_columns.is_empty())?.shape;
        let key: Vec<_> = cascade.parent_columns.iter().map(|name| shape.index_of(name)).collect::<Option<_>>()?;
        let mut changes = false;
        rows.for_each(map, |old, new| changes |= key.iter().any(|&i| new[i] != Cell::Absent && new[i] != old[i]))?;
        Some(changes)
    };
    let fires = |cascade: &Cascade| match rows.action {
        Action::Delete => cascade.on_delete,
        _ => cascade.on_update && changes_parent_key(cascade).unwrap_or(true),
    };
    links.iter().filter(|(_, cascade)| fires(cascade)).map(|(child, _)| child.clone()).collect()
}
