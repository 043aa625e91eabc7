//! One module for each command. Results go to stdout.

mod check;
#[cfg(feature = "sqlite")]
mod demo;
mod init;
mod output;
mod query;
mod resync;
mod run;
mod status;
mod teardown;

use std::sync::Arc;

use crate::cli::{Cli, Command, Configured};
use crate::config::Config;
use crate::exit::{Exit, Failure};
use crate::log::Log;

pub async fn dispatch(cli: Cli, log: Arc<Log>) -> Result<Exit, Failure> {
    let (config, command) = match cli.command {
        Command::Init { url, sink } => return init::init(&cli.config, &url, &sink),
        #[cfg(feature = "sqlite")]
        Command::Demo { folder } => return demo::demo(folder, log).await,
        Command::Configured(command) => (Config::load(&cli.config)?, command),
    };
    let outcome = match command {
        Configured::Check { offline, json } => check::check(&config, offline, json).await,
        Configured::Run { once } => run::run(&config, once, log).await,
        Configured::Status { json } => status::status(&config, json).await,
        Configured::Query { sql, sink, json } => query::query(&config, &sql, sink.as_deref(), json).await,
        Configured::Resync { table } => resync::resync(&config, &table).await,
        Configured::Teardown { source, yes } => teardown::teardown(&config, &source, yes).await,
    };
    for sink in config.sinks.values() {
        sink.close().await;
    }
    outcome
}
