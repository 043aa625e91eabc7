//! `driftless teardown`

use driftless_engine::forget_position;

use super::output::{confirm, print};
use crate::config::Config;
use crate::exit::{Exit, Failure};

pub async fn teardown(config: &Config, source: &str, yes: bool) -> Result<Exit, Failure> {
    let configured = config.source(source)?;
    let question = format!(
        "This removes what Driftless made at source {source}. The sink keeps its tables, and a later run reads them all again."
    );
    confirm(&question, yes)?;
    let removed = configured.source.teardown().await?;
    for object in &removed {
        print(format_args!("Removed {object}."))?;
    }
    if removed.is_empty() {
        print(format_args!("Source {source} has nothing that Driftless made."))?;
    }
    forget_position(&*configured.sink, source).await?;
    Ok(Exit::Fine)
}
