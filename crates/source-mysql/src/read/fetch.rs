//! The cells that the log left out, by their rows' keys.

use arrow::array::{Array, AsArray};
use driftless_connector::{Class, Result, Rows, Values};
use driftless_schema::{ColumnId, LogicalType, TableSchema};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::Reader;
use super::select::{Gathered, Select, literal};
use crate::error::{Classify, unless_locked};
use crate::server::cell;
use crate::shape::Kind;
use crate::sql::quote;

const KEYS_AT_ONCE: usize = 250;

impl Reader<'_> {
    pub async fn fetch(
        mut self,
        table: &TableSchema,
        keys: &Rows<ColumnId>,
        columns: &[ColumnId],
        most_bytes: usize,
    ) -> Result<Option<Rows<ColumnId>>> {
        let select = Select::new(table, columns)?;
        let Some(conditions) = conditions(&select, keys) else { return Ok(None) };
        if !self.await_visibility().await? {
            return Ok(None);
        }
        match cells(self.control, &select, &conditions, most_bytes).await {
            // The read that follows tells DDL from a fault that lasts.
            Err(error) if error.class == Class::Table => Ok(None),
            Ok(Some(_)) if self.is_redefined(&table.name, &select.shape).await? => Ok(None),
            fetched => fetched,
        }
    }
}

async fn cells(
    conn: &mut Conn,
    select: &Select,
    conditions: &[String],
    most_bytes: usize,
) -> Result<Option<Rows<ColumnId>>> {
    let (mut gathered, columns) = (Gathered::new(select), select.column_list());
    for group in conditions.chunks(KEYS_AT_ONCE) {
        // The server says which key each row has, since only it knows which spellings are equal.
        let part = |(index, condition)| format!("SELECT {columns}, {index} FROM {} WHERE {condition}", select.table);
        let sql = group.iter().enumerate().map(part).collect::<Vec<_>>().join(" UNION ALL ");
        let Some(mut result) = unless_locked(conn.exec_iter(sql, ()).await)? else { return Ok(None) };
        let (mut rows, mut bytes) = (vec![None; group.len()], gathered.bytes);
        while let Some(row) = result.next().await.classify()? {
            let sizes = (0..row.len())
                .map(|index| if let Some(Value::Bytes(cell)) = row.as_ref(index) { cell.len() } else { 8 });
            bytes += sizes.sum::<usize>();
            if let Some(slot) = rows.get_mut(cell::<usize>(&row, select.columns.len())?).filter(|_| bytes <= most_bytes)
            {
                *slot = Some(row);
            }
        }
        if bytes > most_bytes {
            return Ok(None);
        }
        for row in rows {
            match row {
                Some(row) => gathered.push(&row)?,
                None => gathered.push_nulls(),
            }
        }
    }
    Ok(Some(gathered.take()?.rows))
}

/// For each key, the condition that finds its row. `None` for a key that text cannot spell exactly.
fn conditions(select: &Select, keys: &Rows<ColumnId>) -> Option<Vec<String>> {
    let mut conditions = vec![Vec::new(); keys.len];
    for part in &select.key {
        for (condition, literal) in conditions.iter_mut().zip(literals(&part.kind, keys.get(&part.id)?)?) {
            condition.push(format!("{} = {literal}", quote(&part.name)));
        }
    }
    Some(conditions.iter().map(|parts| parts.join(" AND ")).collect())
}

fn literals(kind: &Kind, values: &Values) -> Option<Vec<String>> {
    use LogicalType::*;
    let spell = |bytes: &[u8]| literal(kind, &Value::Bytes(bytes.to_vec()));
    if values.ty == Bytes {
        return values.array.as_binary_opt::<i32>()?.iter().map(|bytes| bytes.map(spell)).collect();
    }
    let texts = Some(values.to_text()).filter(|texts| texts.null_count() == 0)?;
    let spelt = texts.iter().flatten().map(|text| match values.ty {
        Boolean | Int16 | Int32 | Int64 | Decimal { .. } => Some(text.to_owned()),
        Timestamp | TimestampTz => Some(spell(text.trim_end_matches("+00:00").replace('T', " ").as_bytes())),
        Date | Interval | Uuid | Text => Some(spell(text.as_bytes())),
        _ => None,
    });
    spelt.collect()
}
