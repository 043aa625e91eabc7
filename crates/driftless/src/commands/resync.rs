//! `driftless resync`

use driftless_engine::request_resync;

use super::output::print;
use crate::config::Config;
use crate::exit::{Exit, Failure};

pub async fn resync(config: &Config, table: &str) -> Result<Exit, Failure> {
    let (source, name) =
        table.split_once('.').ok_or_else(|| Failure::usage("name the table as source.schema.table"))?;
    if !request_resync(&*config.source(source)?.sink, source, name).await? {
        return Err(Failure::usage(format!("{table} is not being replicated; `driftless status` lists the tables")));
    }
    print(format_args!("{table} will be read again, by the running daemon or the next run."))?;
    Ok(Exit::Fine)
}
