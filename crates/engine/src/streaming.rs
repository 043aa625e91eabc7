//! Turns what a source reports into steps for the sink.

use arrow::array::{BooleanArray, UInt32Array};
use driftless_connector::sink::Step;
use driftless_connector::source::{Capture, Changes, Item, Stale};
use driftless_connector::{Result, Rows};
use driftless_schema::ColumnId;

use crate::cache::{Cache, Life, Scope, Table};
use crate::fold::{Origin, fold, net_copies};
use crate::plan::Plan;
use crate::{Event, Kind};

pub async fn prepare(
    items: Vec<Item>,
    cache: &mut Cache,
    capture: &mut dyn Capture,
    plan: &mut Plan<'_>,
) -> Result<()> {
    for item in items {
        match item {
            Item::Schema { schema, old_rows } => cache.observe(schema, &old_rows, plan),
            Item::Dropped(id) => cache.retire(&id, Life::Dropped, plan),
            Item::Excluded(id) => cache.retire(&id, Life::Excluded, plan),
            Item::Gap(why) => {
                let message = format!("reading every table again: {why}");
                plan.announce(Event::new(Kind::ResyncStarted, &plan.settings.name, message));
                cache.update_where(Table::is_active, |table| table.reread(Scope::Table));
            }
            Item::Stale(id, stale) => {
                cache.active(&id).into_iter().for_each(|table| table.distrust(stale.clone(), plan))
            }
            Item::Replaced { table, column, count, what } => {
                cache.active(&table).into_iter().for_each(|table| table.count_replaced(column, count, what, plan));
            }
            Item::Truncated(id) => {
                let Some(table) = cache.active(&id) else { continue };
                table.push(Step::Truncate, plan);
                plan.say(Kind::TableTruncated, table.name(), "truncated at the source, and so in the sink");
            }
            Item::Changes(changes) => {
                let Some(table) = cache.active(&changes.table).filter(|table| table.takes_changes()) else { continue };
                let prepared = match table.schema.key.is_empty() {
                    true => prepare_copies(table, &changes, plan),
                    false => prepare_keyed(table, changes, capture, plan).await,
                };
                prepared.map_err(|error| error.at(table.name()))?;
            }
        }
    }
    Ok(())
}

fn prepare_copies(table: &mut Table, changes: &Changes, plan: &mut Plan) -> Result<()> {
    let (removed, added) = net_copies(changes)?;
    let rows = table.conform(&changes.rows, true, plan)?;
    table.push(Step::DeleteCopies(rows.take(&removed)?), plan);
    table.push(Step::Append(rows.take(&added)?), plan);
    Ok(())
}

async fn prepare_keyed(
    table: &mut Table,
    mut changes: Changes,
    capture: &mut dyn Capture,
    plan: &mut Plan<'_>,
) -> Result<()> {
    let key = table.schema.key.clone();
    let mut folded = fold(&changes, &key)?;
    let sparse: Vec<ColumnId> = changes.unchanged.iter().map(|(id, _)| *id).collect();
    for (id, values) in &mut changes.rows.columns {
        let Some(index) = sparse.iter().position(|sparse| sparse == id) else { continue };
        let rows =
            folded.origins[index].iter().map(|origin| if let Origin::Row(row) = origin { Some(*row) } else { None });
        *values = values.take(&rows.collect())?;
    }
    let rows = table.conform(&changes.rows, true, plan)?;
    let Some(layout) = table.layout.clone() else { return Ok(()) };

    // While a re-read is under way, the sink may lack the row or hold a stale cell.
    let sink_is_exact = table.rereads.is_empty();
    let origins = std::mem::take(&mut folded.origins);
    let has = |row: u32, origin: Origin| origins.iter().any(|column| column[row as usize] == origin);
    let needs_source = |row: u32| has(row, Origin::Source) || !sink_is_exact && has(row, Origin::Sink);
    let written: Vec<u32> = [&folded.inserted[..], &folded.updated].concat();
    let patched: Vec<u32> =
        folded.updated.extract_if(.., |row| has(*row, Origin::Sink) && !needs_source(*row)).collect();

    let deleted = rows.project(&layout.key).take(&folded.deleted.into())?;
    let (updated, inserted) = (rows.take(&folded.updated.into())?, rows.take(&folded.inserted.into())?);
    table.push(Step::Merge { deleted, updated, inserted }, plan);
    if !patched.is_empty() {
        let mask =
            |column: &Vec<Origin>| patched.iter().map(|row| Some(column[*row as usize] == Origin::Sink)).collect();
        let masks: Vec<BooleanArray> = origins.iter().map(mask).collect();
        let unchanged = layout.names_of(&sparse).into_iter().zip(masks).collect();
        table.push(Step::Patch { rows: rows.take(&patched.into())?, unchanged }, plan);
    }

    let unsent: Vec<_> =
        table.schema.columns.iter().map(|c| c.id).filter(|id| changes.rows.get(id).is_none()).collect();
    let incomplete: Vec<u32> = written.iter().copied().filter(|row| needs_source(*row)).collect();
    for (columns, rows) in [(sparse, incomplete), (unsent, written)] {
        if !columns.is_empty() && !rows.is_empty() {
            let keys = changes.rows.project(&key).take(&UInt32Array::from(rows))?;
            fetch(table, keys, columns, capture, plan).await?;
        }
    }
    Ok(())
}

/// Fills cells from the source as it is now. If that is ahead of the stream, a later change writes them again.
async fn fetch(
    table: &mut Table,
    mut keys: Rows<ColumnId>,
    columns: Vec<ColumnId>,
    capture: &mut dyn Capture,
    plan: &mut Plan<'_>,
) -> Result<()> {
    match capture.fetch(&table.schema, &keys, &columns).await? {
        Some(cells) => {
            keys.columns.extend(cells.columns);
            let rows = table.conform(&keys, true, plan)?;
            table.push(Step::Backfill { rows, since: None }, plan);
        }
        None => table.distrust(Stale::Unproven(columns), plan),
    }
    Ok(())
}
