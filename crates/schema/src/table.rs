//! A table as its source describes it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::LogicalType;

/// What stays the same when a table is renamed, and differs when it is replaced under its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableId(pub String);

/// What stays the same when a column is renamed, and differs when it is dropped and added again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// `None` where the source has no schemas.
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    pub fn new(schema: &str, table: &str) -> Self {
        Self { schema: Some(schema.to_owned()), table: table.to_owned() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.table),
            None => f.write_str(&self.table),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub ty: LogicalType,
    /// The type in the source's own words.
    pub declared: String,
}

/// How a source can keep a table current.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracking {
    /// It reports each change.
    Changes,
    /// It can only be copied whole. The text names the cause and the cure.
    Copies(String),
    /// It cannot be read at present. The text names the cause and the cure.
    Blocked(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    pub id: TableId,
    pub name: TableName,
    pub columns: Vec<Column>,
    /// Empty for a table whose rows are told apart only by their values.
    pub key: Vec<ColumnId>,
    pub tracking: Tracking,
    /// The source's own notes, stored with the schema and handed back when it resumes.
    pub notes: String,
}

impl TableSchema {
    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    pub fn column_names(&self, ids: impl IntoIterator<Item = ColumnId>) -> Vec<&str> {
        ids.into_iter().filter_map(|id| self.column(id)).map(|column| column.name.as_str()).collect()
    }
}
