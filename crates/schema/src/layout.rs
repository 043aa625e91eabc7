//! A table as it stands in the sink.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Column, ColumnId, Limits, LogicalType, TableSchema};

/// The column that every write to a row raises.
pub const SYNCED_AT: &str = "_synced_at";

/// Our own columns.
const RESERVED: [&str; 4] = [SYNCED_AT, "_deleted_at", "_valid_from", "_valid_to"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkName {
    pub schema: String,
    pub table: String,
}

impl fmt::Display for SinkName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkColumn {
    pub name: String,
    /// The source column that feeds it; `None` once that is gone and this one is only kept.
    pub source: Option<ColumnId>,
    /// The name that it has or had at the source.
    pub source_name: String,
    /// The type that it has in the sink.
    pub stored: LogicalType,
    /// The narrowest type that holds all that it was ever given.
    needs: LogicalType,
    /// Whether it stands in for a decimal of any size, and so widens as values need.
    elastic: bool,
}

/// A change of a column's stored type.
#[derive(Clone, Debug, PartialEq)]
pub struct Widening {
    pub column: String,
    pub from: LogicalType,
    pub to: LogicalType,
}

impl Widening {
    /// Whether the sink's cast may spell values differently from the source, so that they must be read again.
    pub fn respells(&self) -> bool {
        matches!(self.to, LogicalType::Text | LogicalType::Json)
    }
}

impl SinkColumn {
    pub(crate) fn new(name: String, column: &Column, limits: &Limits) -> Self {
        let (needs, elastic) = first_need(&column.ty, limits);
        let stored = limits.store(&needs, elastic);
        Self { name, source: Some(column.id), source_name: column.name.clone(), stored, needs, elastic }
    }

    /// Makes room for a column declared as `ty`.
    pub fn admit_type(&mut self, ty: &LogicalType, limits: &Limits) -> Option<Widening> {
        let (needs, elastic) = first_need(ty, limits);
        self.elastic |= elastic;
        self.admit_values(&needs, limits)
    }

    /// Makes room for values that were measured to need `ty`.
    pub fn admit_values(&mut self, ty: &LogicalType, limits: &Limits) -> Option<Widening> {
        self.needs = self.needs.widen(ty);
        let to = limits.store(&self.needs, self.elastic);
        let from = std::mem::replace(&mut self.stored, to.clone());
        (from != to).then(|| Widening { column: self.name.clone(), from, to })
    }
}

fn first_need(declared: &LogicalType, limits: &Limits) -> (LogicalType, bool) {
    match declared {
        LogicalType::Numeric if !limits.has_unbounded_decimal => (LogicalType::Decimal { digits: 0, scale: 0 }, true),
        other => (other.clone(), false),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub name: SinkName,
    pub columns: Vec<SinkColumn>,
    /// The names of the key's columns.
    pub key: Vec<String>,
}

impl Layout {
    pub fn new(name: SinkName, schema: &TableSchema, limits: &Limits) -> Self {
        let mut layout = Self { name, columns: Vec::new(), key: Vec::new() };
        for column in &schema.columns {
            let name = layout.free_name(&column.name, limits);
            layout.columns.push(SinkColumn::new(name, column, limits));
        }
        layout.key = layout.names_of(&schema.key);
        layout
    }

    pub fn fed_by(&self, id: ColumnId) -> Option<&SinkColumn> {
        self.columns.iter().find(|column| column.source == Some(id))
    }

    pub fn fed_by_mut(&mut self, id: ColumnId) -> Option<&mut SinkColumn> {
        self.columns.iter_mut().find(|column| column.source == Some(id))
    }

    /// The columns that the source no longer has.
    pub fn kept(&self) -> impl Iterator<Item = &SinkColumn> {
        self.columns.iter().filter(|column| column.source.is_none())
    }

    pub fn names_of(&self, ids: &[ColumnId]) -> Vec<String> {
        ids.iter().filter_map(|id| self.fed_by(*id)).map(|column| column.name.clone()).collect()
    }

    /// Pairs the columns of `old` with those of `new` by name, for a table that was replaced by another.
    pub fn adopt_identities(&mut self, old: &mut TableSchema, new: &TableSchema) {
        let namesake = |name: &str| new.columns.iter().find(|column| column.name == name).map(|column| column.id);
        let mut unused = (0..).map(ColumnId).filter(|id| new.column(*id).is_none());
        let pairs: Vec<_> = old.columns.iter().map(|c| (c.id, namesake(&c.name).or_else(|| unused.next()))).collect();
        let ids = old.columns.iter_mut().map(|column| &mut column.id).chain(&mut old.key);
        for id in ids.chain(self.columns.iter_mut().filter_map(|column| column.source.as_mut())) {
            *id = pairs.iter().find(|(from, _)| from == id).and_then(|(_, to)| *to).unwrap_or(*id);
        }
    }

    pub(crate) fn free_name(&self, wanted: &str, limits: &Limits) -> String {
        let names = || self.columns.iter().map(|column| column.name.as_str()).chain(RESERVED);
        limits
            .free_name(wanted, |name| names().chain(limits.reserved.iter().copied()).any(|n| limits.same_name(n, name)))
    }
}
