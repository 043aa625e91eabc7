//! `driftless schema history` and `driftless schema diff`

use super::Context;
use super::output::{print, print_columns, print_json};
use crate::exit::{Exit, Failure};
use crate::log::printable;

pub async fn history(context: &Context, table: &str, json: bool) -> Result<Exit, Failure> {
    let (pipeline, table) = context.table(table)?;
    let versions = pipeline.history(&table).await?;
    if json {
        return print_json(&versions).map(|()| Exit::Fine);
    }
    for version in versions {
        let restorable = if version.restorable { " (can be restored)" } else { "" };
        print(format_args!(
            "Version {}, {}{restorable}",
            version.version,
            version.changed_at.format("%Y-%m-%d %H:%M:%S UTC")
        ))?;
        for text in [version.cause, version.ddl].iter().filter(|text| !text.is_empty()) {
            print(format_args!("  {}", printable(text)))?;
        }
    }
    Ok(Exit::Fine)
}

pub async fn diff(context: &Context, table: &str, from: u32, to: u32, json: bool) -> Result<Exit, Failure> {
    let (pipeline, table) = context.table(table)?;
    let columns = pipeline.diff(&table, from, to).await?;
    if json { print_json(&columns) } else { print_columns(&columns) }.map(|()| Exit::Fine)
}
