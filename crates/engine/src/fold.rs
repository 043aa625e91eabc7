//! Reduces a run of changes to its net effect on each row.

use arrow::array::UInt32Array;
use arrow::row::{RowConverter, SortField};
use driftless_connector::source::{Changes, Op};
use driftless_connector::{Result, Rows};
use driftless_schema::ColumnId;
use hashbrown::HashMap;

/// Where the value of a cell that was not sent can be had.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// In this row of the batch.
    Row(u32),
    /// In the sink, under the same key.
    Sink,
    /// Only at the source: the row moved to another key.
    Source,
}

/// Indices into the batch, in its order. Each key is in at most one list.
#[derive(Debug, Default)]
pub struct Folded {
    pub deleted: Vec<u32>,
    /// Rows whose key was first seen in an insert.
    pub inserted: Vec<u32>,
    pub updated: Vec<u32>,
    /// For each column of [`Changes::unchanged`], the origin of each row's cell.
    pub origins: Vec<Vec<Origin>>,
    /// The first row for each key.
    pub firsts: Vec<u32>,
    /// For each row, the next one with its key.
    pub successors: Vec<Option<u32>>,
}

#[derive(Clone, Copy)]
struct Latest {
    row: usize,
    began_with_insert: bool,
}

pub fn fold(changes: &Changes, key: &[ColumnId]) -> Result<Folded> {
    let keys = comparable(&changes.rows.project(key))?;
    let ops = &changes.ops;
    let own_rows = || (0..ops.len() as u32).map(Origin::Row).collect::<Vec<_>>();
    let mut folded = Folded { origins: changes.unchanged.iter().map(|_| own_rows()).collect(), ..Folded::default() };
    let mut latest: HashMap<&[u8], Latest> = HashMap::with_capacity(ops.len());
    folded.successors = vec![None; ops.len()];
    let mut last_words = vec![None; ops.len()];
    // Set by a key change: the last row seen under the old key, if any.
    let mut moved_from = None;

    for (row, op) in ops.iter().enumerate() {
        let key = keys.row(row).data();
        if *op == Op::Before && row + 1 < ops.len() && key == keys.row(row + 1).data() {
            continue;
        }
        let moved = moved_from.take();
        let slot = latest.entry(key).or_insert(Latest { row, began_with_insert: *op == Op::Insert || moved.is_some() });
        let earlier = Some(std::mem::replace(&mut slot.row, row)).filter(|earlier| *earlier != row);
        match earlier {
            Some(earlier) => (last_words[earlier], folded.successors[earlier]) = (None, Some(row as u32)),
            None => folded.firsts.push(row as u32),
        }
        last_words[row] = Some(slot.began_with_insert);
        if *op == Op::Before {
            moved_from = Some(earlier);
        }
        for ((_, unchanged), origins) in changes.unchanged.iter().zip(&mut folded.origins) {
            if unchanged.value(row) {
                origins[row] = match moved.unwrap_or(earlier).map(|previous| (ops[previous], origins[previous])) {
                    Some((Op::Insert | Op::Update, origin @ Origin::Row(_))) => origin,
                    Some((Op::Update, Origin::Sink)) | None if moved.is_none() => Origin::Sink,
                    _ => Origin::Source,
                };
            }
        }
    }
    for (row, (op, last_word)) in (0..).zip(ops.iter().zip(last_words)) {
        match (op, last_word) {
            (_, None) => {}
            (Op::Delete | Op::Before, _) => folded.deleted.push(row),
            (_, Some(true)) => folded.inserted.push(row),
            (_, Some(false)) => folded.updated.push(row),
        }
    }
    Ok(folded)
}

/// For a table with no key: the rows to remove and the rows to add, an index for each copy.
pub fn net_copies(changes: &Changes) -> Result<(UInt32Array, UInt32Array)> {
    let rows = comparable(&changes.rows)?;
    let mut balances: HashMap<&[u8], i64> = HashMap::with_capacity(rows.num_rows());
    for (row, op) in rows.iter().zip(&changes.ops) {
        *balances.entry(row.data()).or_default() += if matches!(op, Op::Insert | Op::Update) { 1 } else { -1 };
    }
    let (mut removed, mut added) = (Vec::new(), Vec::new());
    for (index, row) in (0..).zip(rows.iter()) {
        let balance = balances.remove(row.data()).unwrap_or(0);
        let list = if balance < 0 { &mut removed } else { &mut added };
        list.extend(std::iter::repeat_n(index, balance.unsigned_abs() as usize));
    }
    Ok((removed.into(), added.into()))
}

/// Bytes for each row that are equal exactly if the rows are.
pub fn comparable<Label>(rows: &Rows<Label>) -> Result<arrow::row::Rows> {
    let arrays: Vec<_> = rows.columns.iter().map(|(_, values)| values.array.clone()).collect();
    let fields = arrays.iter().map(|array| SortField::new(array.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(&arrays)?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use arrow::array::Int32Array;
    use driftless_connector::Values;
    use driftless_schema::{LogicalType, TableId};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// An op, its key, and its value unless that was not sent.
    type Change = (Op, i32, Option<i32>);

    fn changes(log: &[Change]) -> Changes {
        let column = |cells: Int32Array| Values { ty: LogicalType::Int32, array: Arc::new(cells) };
        let keys = column(log.iter().map(|change| change.1).collect());
        let values = column(log.iter().map(|change| change.2).collect());
        Changes {
            table: TableId(String::new()),
            commits: Vec::new(),
            ops: log.iter().map(|change| change.0).collect(),
            rows: Rows { columns: vec![(ColumnId(0), keys), (ColumnId(1), values)], len: log.len() },
            unchanged: vec![(
                ColumnId(1),
                log.iter().map(|(op, _, value)| *op == Op::Update && value.is_none()).collect(),
            )],
        }
    }

    /// Plays random writes on `table`, and gives the log of those that were legal.
    fn play(table: &mut BTreeMap<i32, i32>, writes: &[(u8, i32, i32, Option<i32>)]) -> Vec<Change> {
        let mut log = Vec::new();
        for &(kind, key, target, value) in writes {
            match (table.remove(&key), kind) {
                (None, _) => log.push((Op::Insert, key, Some(*table.entry(key).or_insert(value.unwrap_or(0))))),
                (Some(_), 0) => log.push((Op::Delete, key, None)),
                (Some(old), _) => {
                    let target = if kind == 1 && !table.contains_key(&target) { target } else { key };
                    log.extend((kind <= 2).then_some((Op::Before, key, None)));
                    log.push((Op::Update, target, value));
                    table.insert(target, value.unwrap_or(old));
                }
            }
        }
        log
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_fold_leaves_what_the_changes_would(
            before in proptest::collection::btree_map(0..5, 100..200, 0..5),
            writes in proptest::collection::vec((0..4u8, 0..5, 0..5, proptest::option::of(0..99)), 1..25),
        ) {
            let (mut source, mut sink) = (before.clone(), before.clone());
            let log = play(&mut source, &writes);
            let folded = fold(&changes(&log), &[ColumnId(0)]).unwrap();
            for row in &folded.deleted {
                sink.remove(&log[*row as usize].1);
            }
            for row in folded.inserted.iter().chain(&folded.updated) {
                let key = log[*row as usize].1;
                sink.insert(key, match folded.origins[0][*row as usize] {
                    Origin::Row(origin) => log[origin as usize].2.unwrap(),
                    Origin::Sink => before[&key],
                    Origin::Source => source[&key],
                });
            }
            prop_assert_eq!(sink, source);
            prop_assert!(folded.inserted.iter().all(|row| !before.contains_key(&log[*row as usize].1)));
        }
    }

    #[test]
    fn a_cell_is_fetched_only_when_its_row_moved() {
        let log = [
            (Op::Update, 1, None),
            (Op::Before, 2, None),
            (Op::Update, 3, None),
            (Op::Insert, 4, Some(9)),
            (Op::Update, 4, None),
        ];
        let origins = fold(&changes(&log), &[ColumnId(0)]).unwrap().origins.remove(0);
        assert_eq!([origins[0], origins[2], origins[4]], [Origin::Sink, Origin::Source, Origin::Row(3)]);
    }

    #[test]
    fn equal_rows_without_a_key_are_counted() {
        let log = [
            (Op::Delete, 1, None),
            (Op::Delete, 1, None),
            (Op::Insert, 2, None),
            (Op::Before, 2, None),
            (Op::Update, 3, Some(1)),
        ];
        let (removed, added) = net_copies(&changes(&log)).unwrap();
        assert_eq!((&removed.values()[..], &added.values()[..]), (&[0, 0][..], &[4][..]));
    }
}
