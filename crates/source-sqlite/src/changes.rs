//! Joins the log's entries to their rows.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use driftless_connector::Result;
use driftless_connector::source::Op;
use driftless_source_tracking::dialect::{ChangePage, Version};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

use crate::connection::{Classify, list, quote};
use crate::objects::{Objects, key_slot};
use crate::scan::STATEMENT_ROWS;
use crate::survey::{Found, all};
use crate::values::PageBuilder;

/// Past this size the keys that were sent are forgotten, and may be sent again.
const REMEMBERED_BYTES: usize = 16 << 20;
/// The log's `seq` and `op` come first, then its key, then the row.
const FIRST_KEY_CELL: usize = 2;

/// For each table with entries after `version`, its first and last. A table without any then costs a poll nothing.
pub type Activity = HashMap<i64, RangeInclusive<Version>>;

pub fn activity(connection: &Connection, objects: &Objects, version: Version) -> rusqlite::Result<Activity> {
    let sql = format!("SELECT table_id, min(seq), max(seq) FROM {} WHERE seq > ?1 GROUP BY 1", quote(&objects.log));
    all(connection, &sql, [version], |row| Ok((row.get(0)?, row.get(1)?..=row.get(2)?)))
}

pub struct ChangeReader {
    table: Found,
    sql: String,
    unread: RangeInclusive<Version>,
    page_bytes: usize,
    sent_keys: HashSet<Vec<u8>>,
    sent_bytes: usize,
}

impl ChangeReader {
    pub fn new(objects: &Objects, table: Found, versions: RangeInclusive<Version>, page_bytes: usize) -> Self {
        let noted = list((0..table.key.len()).map(|index| format!("noted.{}", key_slot(index))), ", ");
        let cells = list(table.schema.columns.iter().map(|column| format!("present.{}", quote(&column.name))), ", ");
        let matches = table.key.iter().enumerate().map(|(index, (column, collation))| {
            format!("present.{column} IS +noted.{} COLLATE {collation}", key_slot(index))
        });
        let sql = format!(
            "SELECT noted.seq, noted.op, {noted}, {cells} FROM {} noted LEFT JOIN {} present ON {}
             WHERE noted.seq BETWEEN ?1 AND ?2 AND noted.table_id = {} ORDER BY noted.seq",
            quote(&objects.log),
            quote(&table.schema.name.table),
            list(matches, " AND "),
            table.id
        );
        Self { table, sql, unread: versions, page_bytes, sent_keys: HashSet::new(), sent_bytes: 0 }
    }

    /// One short statement's worth, so that no lock is held while the sink works.
    pub fn next_page(&mut self, connection: &Connection) -> Result<Option<ChangePage>> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let schema = &self.table.schema;
        let ids: Vec<_> = schema.columns.iter().map(|column| column.id).collect();
        let places_in_key: Vec<_> = ids.iter().map(|id| schema.key.iter().position(|part| part == id)).collect();
        let first_cell = FIRST_KEY_CELL + schema.key.len();
        let (mut builder, mut ops) = (PageBuilder::new(schema, &ids), Vec::new());

        let (first, last) = (*self.unread.start(), *self.unread.end());
        let mut reached = last.min(first.saturating_add(STATEMENT_ROWS as i64));
        let mut statement = connection.prepare_cached(&self.sql).classify()?;
        let mut rows = statement.query([first, reached]).classify()?;
        while let Some(row) = rows.next().classify()? {
            let key = key_bytes(row, schema.key.len());
            let noted = |part| row.get_ref_unwrap(FIRST_KEY_CELL + part);
            let present = |place| row.get_ref_unwrap(first_cell + place);
            let has_null = (0..schema.key.len()).any(|part| noted(part) == ValueRef::Null);
            // The join follows the key's collation, but the sink tells 'a' from 'A'.
            let exists = (0..).zip(&places_in_key).all(|(place, part)| part.is_none_or(|p| noted(p) == present(place)));
            if has_null && !exists || self.sent_keys.contains(&key) {
                continue;
            }
            self.sent_bytes += key.len() + size_of::<Vec<u8>>();
            self.sent_keys.insert(key);
            if exists {
                ops.push(if row.get_ref_unwrap(1).as_str() == Ok("I") { Op::Insert } else { Op::Update });
                builder.push(present)?;
            } else {
                ops.push(Op::Delete);
                builder.push(|place| places_in_key[place].map_or(ValueRef::Null, noted))?;
            }
            if builder.bytes >= self.page_bytes {
                reached = row.get(0).classify()?;
                break;
            }
        }
        self.unread = reached.saturating_add(1)..=last;
        if self.sent_bytes > REMEMBERED_BYTES {
            self.sent_keys.clear();
            self.sent_bytes = 0;
        }
        Ok(Some(ChangePage { ops, page: builder.finish()? }))
    }
}

/// Equal only for keys of the same types and bytes.
fn key_bytes(row: &Row, parts: usize) -> Vec<u8> {
    let mut key = Vec::new();
    for part in 0..parts {
        let (tag, number, bytes): (u8, u64, &[u8]) = match row.get_ref_unwrap(FIRST_KEY_CELL + part) {
            ValueRef::Null => (0, 0, &[]),
            ValueRef::Integer(integer) => (1, integer.cast_unsigned(), &[]),
            ValueRef::Real(real) => (2, real.to_bits(), &[]),
            ValueRef::Text(bytes) => (3, bytes.len() as u64, bytes),
            ValueRef::Blob(bytes) => (4, bytes.len() as u64, bytes),
        };
        key.extend([tag].iter().chain(&number.to_le_bytes()).chain(bytes));
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::survey::tests::{KEYS, plan, tracked};

    #[test]
    fn changes_are_found_by_index_on_both_sides() {
        for definition in KEYS {
            let (connection, objects, table) = tracked(definition);
            let steps = plan(&connection, &ChangeReader::new(&objects, table, 1..=1, 1).sql);
            let is_search = |step: &String| step.starts_with("SEARCH") && !step.contains("AUTOMATIC");
            assert!(steps.len() == 2 && steps.iter().all(is_search), "{definition}: {steps:?}");
        }
    }

    #[test]
    fn each_key_is_sent_once_however_small_the_pages() {
        let (connection, objects, table) = tracked(KEYS[0]);
        let writes = "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0); UPDATE t SET b = 1; DELETE FROM t WHERE a = 2";
        connection.execute_batch(writes).unwrap();
        let mut reader = ChangeReader::new(&objects, table, 3..=8, 1);
        let pages = std::iter::from_fn(|| reader.next_page(&connection).unwrap());
        assert_eq!(pages.flat_map(|page| page.ops).collect::<Vec<_>>(), [Op::Delete, Op::Insert, Op::Update]);
    }
}
