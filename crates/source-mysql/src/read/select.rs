//! The queries that read a table, and their rows in Arrow.

use driftless_connector::source::Chunk;
use driftless_connector::{Error, Result, Rows};
use driftless_schema::{ColumnId, TableSchema};
use mysql_async::{Row, Value};

use crate::shape::{Field, Kind, Shape};
use crate::sql::{quote, quote_table, text_literal};
use crate::values::{Builder, ZERO_DATES};

#[derive(Clone)]
pub struct Select {
    pub shape: Shape,
    pub table: String,
    pub columns: Vec<Field>,
    pub key: Vec<Field>,
}

impl Select {
    pub fn new(schema: &TableSchema, columns: &[ColumnId]) -> Result<Self> {
        let shape = Shape::of(schema)?;
        let fields = |ids: &[ColumnId]| {
            let fields = ids.iter().map(|id| shape.field(*id).cloned()).collect::<Option<Vec<_>>>();
            fields.ok_or_else(|| Error::table("a column was asked for that the table does not have"))
        };
        Ok(Self { table: quote_table(&schema.name), columns: fields(columns)?, key: fields(&shape.key)?, shape })
    }

    pub fn column_list(&self) -> String {
        let spelt = |field: &Field| match field.kind {
            Kind::Unknown(_) => format!("CAST({} AS CHAR)", quote(&field.name)),
            _ => quote(&field.name),
        };
        self.columns.iter().map(spelt).collect::<Vec<_>>().join(", ")
    }

    pub fn all(&self) -> String {
        format!("SELECT {} FROM {}", self.column_list(), self.table)
    }

    /// The next `limit` rows in the key's order, and where in each row the key's parts are.
    pub fn page(&self, after: &[String], limit: usize) -> (String, Vec<usize>) {
        let (mut extras, mut places) = (Vec::new(), Vec::new());
        for part in &self.key {
            // These sort by their number, and not by how they are spelt.
            let is_numbered = matches!(part.kind, Kind::Enum(_) | Kind::Set(_) | Kind::Bit(_));
            let place = self.columns.iter().position(|column| column.id == part.id).filter(|_| !is_numbered);
            places.push(place.unwrap_or(self.columns.len() + extras.len()));
            let name = quote(&part.name);
            let extra = if is_numbered { format!(", CAST({name} AS UNSIGNED)") } else { format!(", {name}") };
            extras.extend(place.is_none().then_some(extra));
        }
        let names: Vec<_> = self.key.iter().map(|part| quote(&part.name)).collect();
        // MariaDB would scan the whole index for `(a, b) > (1, 2)`.
        let beyond = names.iter().zip(after).rev().fold(None, |rest, (name, value)| match rest {
            None => Some(format!("{name} > {value}")),
            Some(rest) => Some(format!("({name} > {value} OR {name} = {value} AND {rest})")),
        });
        let (columns, extras, beyond) = (self.column_list(), extras.concat(), beyond.unwrap_or_else(|| "true".into()));
        let (table, order) = (&self.table, names.join(", "));
        (format!("SELECT {columns}{extras} FROM {table} WHERE {beyond} ORDER BY {order} LIMIT {limit}"), places)
    }

    /// What the order of the rows depends on.
    pub fn order(&self) -> String {
        let part = |part: &Field| format!("{} {} {} {}", part.id.0, part.kind, part.charset, part.collation);
        let table_collation = self.key.iter().any(|part| part.kind.is_string()).then(|| self.shape.collation.clone());
        self.key.iter().map(part).chain(table_collation).collect::<Vec<_>>().join(", ")
    }
}

/// A literal that equals `value` exactly when it is compared with a column of `kind`.
pub fn literal(kind: &Kind, value: &Value) -> String {
    match (value, kind) {
        (Value::Bytes(digits), Kind::Decimal { .. }) if digits.iter().all(|byte| b"-.0123456789".contains(byte)) => {
            String::from_utf8_lossy(digits).into_owned()
        }
        (Value::Bytes(bytes), Kind::Binary(_) | Kind::VarBinary(_) | Kind::Blob(_) | Kind::Opaque(_)) => {
            format!("_binary X'{}'", hex::encode(bytes))
        }
        (Value::Bytes(text), _) => text_literal(text),
        (Value::Float(number), _) => format!("{:e}", f64::from(*number)),
        (Value::Double(number), _) => format!("{number:e}"),
        (value, _) => value.as_sql(false),
    }
}

/// Rows on their way into a chunk.
pub struct Gathered<'a> {
    select: &'a Select,
    builders: Vec<Builder>,
    pub rows: usize,
    pub bytes: usize,
}

impl<'a> Gathered<'a> {
    pub fn new(select: &'a Select) -> Self {
        let builders = select.columns.iter().map(|field| Builder::new(field.kind.logical())).collect();
        Self { select, builders, rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, row: &Row) -> Result<()> {
        for (index, (builder, field)) in self.builders.iter_mut().zip(&self.select.columns).enumerate() {
            let value = row.as_ref(index);
            self.bytes += if let Some(Value::Bytes(bytes)) = value { bytes.len() + 4 } else { 8 };
            if value.and_then(|value| builder.push_queried(&field.kind, value)).is_none() {
                return Err(Error::table(format!("column {} has a value that is not a {}", field.name, field.kind)));
            }
        }
        self.rows += 1;
        Ok(())
    }

    pub fn push_nulls(&mut self) {
        self.builders.iter_mut().for_each(Builder::push_null);
        self.rows += 1;
    }

    pub fn take(&mut self) -> Result<Chunk> {
        let Self { select, builders, rows: len, .. } = std::mem::replace(self, Self::new(self.select));
        let (mut columns, mut replaced) = (Vec::new(), Vec::new());
        for (builder, field) in builders.into_iter().zip(&select.columns) {
            if builder.replaced > 0 && select.shape.key.contains(&field.id) {
                let name = &field.name;
                return Err(Error::table(format!(
                    "key column {name} has a zero date, which no sink can hold: correct it"
                )));
            }
            replaced.extend((builder.replaced > 0).then_some((field.id, builder.replaced, ZERO_DATES)));
            columns.push((field.id, builder.finish()?));
        }
        Ok(Chunk { rows: Rows { columns, len }, expected_rows: 0, replaced })
    }
}
