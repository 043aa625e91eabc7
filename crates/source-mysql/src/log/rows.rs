//! The event that holds rows, and how it splits into cells.

use super::event::inflate;
use super::table_map::{Size, TableMap, Wire};
use crate::bytes::{Reader, bit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Insert,
    Update,
    /// An update whose JSON may be a list of edits.
    PartialUpdate,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Value(&'a [u8]),
    Null,
    /// Left out of a minimal image.
    Absent,
    /// Edits to a value that is not given.
    Edits,
}

#[derive(Debug)]
pub struct RowsEvent {
    pub table_number: u64,
    pub action: Action,
    /// Whether foreign keys were in force.
    pub cascades: bool,
    column_count: usize,
    /// Which columns the first image of each row has, and which the second.
    present: [Vec<u8>; 2],
    images: Vec<u8>,
}

impl RowsEvent {
    pub(super) fn parse(body: &[u8], action: Action, has_extra: bool, is_compressed: bool) -> Option<Self> {
        const NO_FOREIGN_KEY_CHECKS: u64 = 2;
        let mut body = Reader(body);
        let (table_number, flags) = (body.int(6)?, body.int(2)?);
        if has_extra {
            let length = body.int(2)?.checked_sub(2)?;
            body.take(length as usize)?;
        }
        let column_count = body.packed()?;
        let first = body.take(column_count.div_ceil(8))?.to_vec();
        let second = body.take(if action.is_update() { first.len() } else { 0 })?.to_vec();
        let images = if is_compressed { inflate(body.0)? } else { body.0.to_vec() };
        let cascades = flags & NO_FOREIGN_KEY_CHECKS == 0;
        Some(Self { table_number, action, cascades, column_count, present: [first, second], images })
    }

    pub fn size(&self) -> usize {
        self.images.len() + size_of::<Self>()
    }

    /// Calls `each` with every row: its only image, or the old and the new one of an update. `None` if the rows do not
    /// fit `map`.
    pub fn for_each<'a>(&'a self, map: &TableMap, mut each: impl FnMut(&[Cell<'a>], &[Cell<'a>])) -> Option<()> {
        const HAS_EDITS: usize = 1;
        (self.column_count == map.columns.len()).then_some(())?;
        let counts = self.present.each_ref().map(|present| (0..self.column_count).filter(|i| bit(present, *i)).count());
        let json_columns = || map.columns.iter().enumerate().filter(|(_, (wire, _))| matches!(wire, Wire::Json(_)));
        let (mut images, mut first, mut second) = (Reader(&self.images), Vec::new(), Vec::new());
        // An insert of nothing but defaults has an empty minimal image, and so no rows to count.
        (counts[0] > 0).then_some(())?;
        while !images.is_empty() {
            split(&mut images, map, &self.present[0], counts[0], &mut first)?;
            if self.action.is_update() {
                let has_edits = self.action == Action::PartialUpdate && images.packed()? & HAS_EDITS != 0;
                let edited = if has_edits { images.take(json_columns().count().div_ceil(8))? } else { &[] };
                split(&mut images, map, &self.present[1], counts[1], &mut second)?;
                if has_edits {
                    let edited = json_columns().enumerate().filter(|(nth, _)| bit(edited, *nth));
                    edited.for_each(|(_, (index, _))| second[index] = Cell::Edits);
                }
            }
            each(&first, &second);
        }
        Some(())
    }
}

impl Action {
    pub fn is_update(self) -> bool {
        matches!(self, Self::Update | Self::PartialUpdate)
    }
}

fn split<'a>(
    images: &mut Reader<'a>,
    map: &TableMap,
    present: &[u8],
    count: usize,
    cells: &mut Vec<Cell<'a>>,
) -> Option<()> {
    let (nulls, mut nth) = (images.take(count.div_ceil(8))?, 0);
    cells.clear();
    for (index, (_, size)) in map.columns.iter().enumerate() {
        if count < map.columns.len() && !bit(present, index) {
            cells.push(Cell::Absent);
            continue;
        }
        cells.push(match *size {
            _ if bit(nulls, nth) => Cell::Null,
            Size::Fixed(length) => Cell::Value(images.take(length)?),
            Size::Prefixed(prefix) => Cell::Value(images.prefixed(prefix)?),
        });
        nth += 1;
    }
    Some(())
}
