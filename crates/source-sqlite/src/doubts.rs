//! What the triggers cannot see, and how a poll finds it out.

use driftless_schema::{ColumnId, TableSchema};
use rusqlite::{Connection, Result};

use crate::connection::{list, quote};
use crate::objects::{NET_ROWS, Objects, key_slots};
use crate::survey::{Found, Origin};

/// How many rows may be looked at for proof that a column is the one it was.
const SAMPLE: usize = 1000;

/// A table's rows, less the inserts and plus the deletes that were ever noted.
///
/// REPLACE removes the rows in its way without firing their delete triggers. Nothing else moves this number, so while
/// it stands still, no row has gone unseen. A trigger that looked for such rows would have to name the unique columns
/// and the table, and could then fail a migration.
pub fn unnoted_rows(connection: &Connection, objects: &Objects, table: &Found) -> Result<i64> {
    let (name, log, tally) = (quote(&table.schema.name.table), quote(&objects.log), quote(&objects.tally));
    let sql = format!(
        "SELECT (SELECT count(*) FROM {name}) - (SELECT {NET_ROWS} FROM {log} WHERE table_id = ?1)
              - coalesce((SELECT net_rows FROM {tally} WHERE table_id = ?1), 0)"
    );
    connection.query_row(&sql, [table.id], |row| row.get(0))
}

/// The columns that `statements` of DDL may have dropped and added again, which leaves the schema as it was.
///
/// That takes two statements for each, and works only for the last columns. It also leaves the default in every row
/// that has not changed `since`, so two such rows that differ clear a column.
pub fn possibly_readded(
    connection: &Connection,
    objects: &Objects,
    table: &Found,
    before: &TableSchema,
    statements: i64,
    since: i64,
) -> Result<Vec<ColumnId>> {
    let survivors = table.schema.columns.iter().zip(&table.origins).filter(|(c, _)| before.column(c.id).is_some());
    let last = survivors.rev().take_while(|(_, origin)| **origin != Origin::Original);
    let (name, log, slots) = (quote(&table.schema.name.table), quote(&objects.log), key_slots(table.key.len()));
    let key = list(table.key.iter().map(|(column, _)| column.clone()), ", ");
    let mut doubted = Vec::new();
    for (column, origin) in last.take(usize::try_from(statements / 2).unwrap_or(0)) {
        let sql = format!(
            "SELECT count(*) > 0 AND (count(cell) = 0 OR count(cell) = count(*) AND min(cell) = max(cell))
             FROM (SELECT {} AS cell FROM {name}
                   WHERE CASE WHEN ({key}) IN (SELECT {slots} FROM {log} WHERE table_id = ?1 AND seq > ?2) THEN 0 ELSE 1 END
                   LIMIT {SAMPLE})",
            quote(&column.name)
        );
        let is_uniform = || connection.query_row(&sql, [table.id, since], |row| row.get(0));
        // A column that cannot be compared here, for a collation of the application's, cannot be cleared either.
        if *origin == Origin::Generated || is_uniform().unwrap_or(true) {
            doubted.push(column.id);
        }
    }
    Ok(doubted)
}
