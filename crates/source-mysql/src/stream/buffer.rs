//! One table's changes, gathered for a batch.

use chrono::{DateTime, Utc};
use driftless_connector::source::{Changes, Item, Op, Stale};
use driftless_connector::{Class, Result, Rows};
use driftless_schema::{ColumnId, TableId};
use mysql_async::Conn;

use crate::log::{Action, Cell};
use crate::shape::{Kind, Shape};
use crate::values::{Builder, ZERO_DATES, to_utf8};

struct Column {
    id: ColumnId,
    /// The character set of its cells, if they are text.
    charset: Option<String>,
    /// Whether it helps to tell rows apart.
    identifies: bool,
    builder: Builder,
    /// Whether the log lacked one of its cells, so that the engine must fetch them.
    has_holes: bool,
}

pub struct Buffer {
    table: TableId,
    columns: Vec<Column>,
    is_keyless: bool,
    ops: Vec<Op>,
    commits: Vec<(usize, DateTime<Utc>)>,
    last_transaction: Option<u64>,
}

impl Buffer {
    pub fn new(table: TableId, shape: &Shape) -> Self {
        let is_keyless = shape.key.is_empty();
        let columns = shape.fields.iter().map(|field| Column {
            id: field.id,
            charset: field.kind.is_string().then(|| field.charset.clone()),
            identifies: is_keyless || shape.key.contains(&field.id),
            builder: Builder::new(field.kind.logical()),
            has_holes: false,
        });
        Self {
            table,
            columns: columns.collect(),
            is_keyless,
            ops: Vec::new(),
            commits: Vec::new(),
            last_transaction: None,
        }
    }

    /// The next rows belong to the transaction with this serial number.
    pub fn enter(&mut self, transaction: u64, committed_at: DateTime<Utc>) {
        if self.last_transaction.replace(transaction) != Some(transaction) {
            self.commits.push((self.ops.len(), committed_at));
        }
    }

    pub fn push(&mut self, action: Action, kinds: &[Kind], first: &[Cell], second: &[Cell]) {
        if !action.is_update() {
            return self.push_image(if action == Action::Insert { Op::Insert } else { Op::Delete }, kinds, first, &[]);
        }
        let mut cells = self.columns.iter().zip(first.iter().zip(second));
        if self.is_keyless || cells.any(|(column, (old, new))| column.identifies && *new != Cell::Absent && old != new)
        {
            self.push_image(Op::Before, kinds, first, &[]);
        }
        self.push_image(Op::Update, kinds, second, first);
    }

    /// A cell that an update leaves out has not changed, so it is taken from `old` if that has it.
    fn push_image(&mut self, op: Op, kinds: &[Kind], cells: &[Cell], old: &[Cell]) {
        self.ops.push(op);
        let only_identifies = matches!(op, Op::Before | Op::Delete);
        for (index, (column, (kind, cell))) in self.columns.iter_mut().zip(kinds.iter().zip(cells)).enumerate() {
            let cell = if matches!(cell, Cell::Absent) { old.get(index).unwrap_or(cell) } else { cell };
            match cell {
                _ if only_identifies && !column.identifies => {}
                Cell::Value(bytes) if column.builder.push_logged(kind, bytes).is_some() => continue,
                Cell::Null => {}
                _ => column.has_holes = true,
            }
            column.builder.push_null();
        }
    }

    pub async fn finish(self, conn: &mut Conn) -> Result<Vec<Item>> {
        let (table, mut items, mut columns) = (self.table, Vec::new(), Vec::new());
        let stale = |why: &str| Ok(vec![Item::Stale(table.clone(), Stale::Table(why.to_owned()))]);
        for Column { id, charset, identifies, builder, has_holes } in self.columns {
            if identifies && (has_holes || builder.replaced > 0 && !self.is_keyless) {
                return stale("the binlog does not tell which of its rows changed");
            } else if has_holes {
                continue;
            } else if builder.replaced > 0 {
                items.push(Item::Replaced {
                    table: table.clone(),
                    column: id,
                    count: builder.replaced,
                    what: ZERO_DATES,
                });
            }
            let values = match charset {
                Some(charset) => to_utf8(builder, &charset, conn).await,
                None => builder.finish(),
            };
            match values {
                Err(error) if error.class == Class::Table && identifies => return stale(&error.message),
                Err(error) if error.class == Class::Table => {}
                values => columns.push((id, values?)),
            }
        }
        let rows = Rows { columns, len: self.ops.len() };
        items.push(Item::Changes(Changes { table, ops: self.ops, rows, unchanged: Vec::new(), commits: self.commits }));
        Ok(items)
    }
}
