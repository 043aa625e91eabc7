//! The difference between two versions of a table, by column identity.

use crate::{Column, TableSchema};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drift<'a> {
    Dropped(&'a Column),
    Renamed { old: &'a Column, new: &'a Column },
    Added(&'a Column),
    Retyped { old: &'a Column, new: &'a Column },
    KeyChanged,
}

/// Drops first, then each column of `new` in its order, then the key. A column may be both renamed and retyped.
pub fn diff<'a>(old: &'a TableSchema, new: &'a TableSchema) -> Vec<Drift<'a>> {
    let mut drifts: Vec<_> = old.columns.iter().filter(|c| new.column(c.id).is_none()).map(Drift::Dropped).collect();
    for column in &new.columns {
        let Some(before) = old.column(column.id) else {
            drifts.push(Drift::Added(column));
            continue;
        };
        if before.name != column.name {
            drifts.push(Drift::Renamed { old: before, new: column });
        }
        if before.ty != column.ty || before.declared != column.declared {
            drifts.push(Drift::Retyped { old: before, new: column });
        }
    }
    if old.key != new.key {
        drifts.push(Drift::KeyChanged);
    }
    drifts
}
