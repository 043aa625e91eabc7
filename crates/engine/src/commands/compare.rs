//! Digests of a table's rows, which are equal for equal rows from any engine: both sides are in the sink's types by then.

use std::hash::BuildHasher;

use arrow::array::UInt32Array;
use driftless_connector::{Result, Rows};
use hashbrown::{DefaultHashBuilder, HashMap};

use crate::fold::comparable;

/// Rows fall into ranges by the hash of their key, which needs no order that two engines would have to agree on.
const RANGES: usize = 1 << 16;

#[derive(Clone)]
pub struct Digester {
    hasher: DefaultHashBuilder,
    pub columns: Vec<String>,
    /// All columns, for a table with no key.
    key: Vec<String>,
}

/// For each range, how many rows it has and the sum of their hashes.
pub struct Checksums(Vec<(u64, u64)>);

/// Some rows, by the hash of their key.
pub type Details = HashMap<u64, Detail>;

#[derive(Debug, PartialEq)]
pub struct Detail {
    /// Such as `id = 7`.
    pub key: String,
    pub copies: u32,
    pub cells: Vec<u64>,
}

impl Default for Checksums {
    fn default() -> Self {
        Self(vec![(0, 0); RANGES])
    }
}

impl Checksums {
    pub fn rows(&self) -> u64 {
        self.0.iter().map(|(rows, _)| rows).sum()
    }

    /// The ranges that differ, in groups of about `most_rows`, each as a flag for every range.
    pub fn differing(&self, other: &Self, most_rows: u64) -> Vec<Vec<bool>> {
        let (mut groups, mut rows) = (Vec::<Vec<bool>>::new(), most_rows);
        for (range, (ours, theirs)) in
            self.0.iter().zip(&other.0).enumerate().filter(|(_, (ours, theirs))| ours != theirs)
        {
            if rows >= most_rows {
                groups.push(vec![false; RANGES]);
                rows = 0;
            }
            rows += ours.0.max(theirs.0);
            groups.last_mut().into_iter().for_each(|group| group[range] = true);
        }
        groups
    }
}

impl Digester {
    pub fn new(columns: Vec<String>, key: &[String]) -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            key: if key.is_empty() { columns.clone() } else { key.to_vec() },
            columns,
        }
    }

    pub fn sum(&self, rows: &Rows<String>, checksums: &mut Checksums) -> Result<()> {
        for (key, row) in self.hashes(rows, &self.key)?.into_iter().zip(self.hashes(rows, &self.columns)?) {
            let (count, sum) = &mut checksums.0[key as usize % RANGES];
            (*count, *sum) = (*count + 1, sum.wrapping_add(row));
        }
        Ok(())
    }

    pub fn detail(&self, rows: &Rows<String>, ranges: &[bool], details: &mut Details) -> Result<()> {
        let keys = self.hashes(rows, &self.key)?;
        let (indices, keys): (Vec<u32>, Vec<u64>) =
            (0..).zip(keys).filter(|(_, key)| ranges[*key as usize % RANGES]).unzip();
        let rows = rows.take(&UInt32Array::from(indices))?;
        let cells = self
            .columns
            .iter()
            .map(|name| self.hashes(&rows, std::slice::from_ref(name)))
            .collect::<Result<Vec<_>>>()?;
        let labels: Vec<_> =
            rows.project(&self.key).columns.into_iter().map(|(name, values)| (name, values.to_text())).collect();
        for (row, key) in keys.into_iter().enumerate() {
            let cell = |(name, texts): &(String, arrow::array::StringArray)| {
                format!("{name} = {:.80}", texts.iter().nth(row).flatten().unwrap_or("NULL"))
            };
            let key_text = || labels.iter().map(cell).collect::<Vec<_>>().join(", ");
            details
                .entry(key)
                .or_insert_with(|| Detail {
                    key: key_text(),
                    copies: 0,
                    cells: cells.iter().map(|cells| cells[row]).collect(),
                })
                .copies += 1;
        }
        Ok(())
    }

    fn hashes(&self, rows: &Rows<String>, columns: &[String]) -> Result<Vec<u64>> {
        Ok(comparable(&rows.project(columns))?.iter().map(|row| self.hasher.hash_one(row.data())).collect())
    }
}
