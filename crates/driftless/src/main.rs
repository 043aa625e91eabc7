//! The `driftless` command: the only crate that names every connector.

mod cli;
mod commands;
mod config;
mod exit;
mod log;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let log = Arc::new(log::Log::new(cli.log_format));
    let exit = commands::dispatch(cli, log.clone()).await.unwrap_or_else(|failure| {
        log.error(&failure.message);
        failure.exit
    });
    ExitCode::from(exit as u8)
}
