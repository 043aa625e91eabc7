//! Gathers one table's changes under one shape.

use arrow::array::BooleanBufferBuilder;
use chrono::{DateTime, Utc};
use driftless_connector::source::{Changes, Item, Op, Stale};
use driftless_connector::{Class, Result, Rows, Values};
use driftless_schema::{ColumnId, TableId};
use tokio_postgres::Client;

use super::pgoutput::{Cell, Row, Tuple};
use crate::catalog::Shape;
use crate::decode::Cells;

/// For each cell of a tuple, the index among the shape's streamed columns that it belongs to.
pub struct Binding {
    pub targets: Vec<Option<usize>>,
    /// The shape's columns that the tuple lacks.
    pub missing: Vec<usize>,
}

pub struct Buffer {
    table: TableId,
    ops: Vec<Op>,
    commits: Vec<(usize, DateTime<Utc>)>,
    columns: Vec<Column>,
}

struct Column {
    id: ColumnId,
    /// Whether an old image needs it.
    identifies: bool,
    cells: Cells,
    unchanged_rows: Vec<usize>,
}

impl Buffer {
    pub fn new(table: TableId, shape: &Shape) -> Self {
        let columns = shape.streamed().map(|attribute| Column {
            id: attribute.id,
            identifies: shape.key.is_empty() || shape.key.contains(&attribute.id),
            cells: Cells::streamed(attribute),
            unchanged_rows: Vec::new(),
        });
        Self { table, ops: Vec::new(), commits: Vec::new(), columns: columns.collect() }
    }

    /// `None` if a tuple does not have the cells that `binding` expects.
    pub fn push(&mut self, binding: &Binding, row: Row, committed_at: DateTime<Utc>) -> Option<()> {
        let Row { is_insert, old, new, .. } = row;
        if self.commits.last().is_none_or(|(_, time)| *time != committed_at) {
            self.commits.push((self.ops.len(), committed_at));
        }
        if let Some(old) = old {
            self.push_image(if new.is_some() { Op::Before } else { Op::Delete }, binding, old, None)?;
        }
        new.map_or(Some(()), |new| self.push_image(if is_insert { Op::Insert } else { Op::Update }, binding, new, old))
    }

    fn push_image(&mut self, op: Op, binding: &Binding, mut tuple: Tuple, mut old: Option<Tuple>) -> Option<()> {
        let is_old_image = matches!(op, Op::Before | Op::Delete);
        for target in &binding.targets {
            let (cell, old_cell) = (tuple.next()?, old.as_mut().and_then(Iterator::next));
            let Some(column) = target.map(|index| &mut self.columns[index]) else { continue };
            // An unchanged value is never NULL, so a NULL in the old image is a cell that it does not carry.
            match if cell == Cell::Unchanged { old_cell.filter(|old| *old != Cell::Null).unwrap_or(cell) } else { cell }
            {
                _ if is_old_image && !column.identifies => column.cells.push(None),
                Cell::Binary(bytes) => column.cells.push(Some(bytes)),
                Cell::Text(bytes) => column.cells.push_text(bytes),
                Cell::Null => column.cells.push(None),
                Cell::Unchanged => {
                    column.unchanged_rows.push(self.ops.len());
                    column.cells.push(None);
                }
            }
        }
        binding.missing.iter().for_each(|index| self.columns[*index].cells.push(None));
        self.ops.push(op);
        Some(())
    }

    /// A column that cannot be decoded is reported as NULL and stale, so that one value never stops the stream.
    pub async fn finish(self, client: &Client) -> Result<Vec<Item>> {
        let len = self.ops.len();
        let (mut items, mut columns, mut unchanged) = (Vec::new(), Vec::new(), Vec::new());
        for column in self.columns {
            let ty = column.cells.logical_type().clone();
            let values = match column.cells.finish(client).await {
                Err(error) if error.class != Class::Table => return Err(error),
                Ok(values) if !column.identifies || column.unchanged_rows.is_empty() => values,
                _ if column.identifies => {
                    return Ok(vec![Item::Stale(
                        self.table,
                        Stale::Table("the log holds a key that cannot be decoded".into()),
                    )]);
                }
                _ => {
                    items.push(Item::Stale(self.table.clone(), Stale::Unproven(vec![column.id])));
                    Values::nulls(&ty, len)
                }
            };
            columns.push((column.id, values));
            if !column.unchanged_rows.is_empty() {
                let mut mask = BooleanBufferBuilder::new(len);
                mask.append_n(len, false);
                column.unchanged_rows.into_iter().for_each(|row| mask.set_bit(row, true));
                unchanged.push((column.id, mask.finish()));
            }
        }
        items.push(Item::Changes(Changes {
            table: self.table,
            ops: self.ops,
            commits: self.commits,
            rows: Rows { columns, len },
            unchanged,
        }));
        Ok(items)
    }
}
