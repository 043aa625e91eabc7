//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

/// Copies databases into warehouses and keeps them current while their schemas change.
#[derive(Parser)]
#[command(version, after_help = "Exit codes: 0 fine, 1 failure, 2 bad usage or config, 3 needs attention.")]
pub struct Cli {
    /// A YAML file, or a folder of them
    #[arg(long, global = true, value_name = "PATH", default_value = "driftless.yaml")]
    pub config: PathBuf,
    /// The form of the log on stderr
    #[arg(long, global = true, value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch a small SQLite shop replicate into DuckDB while its schema drifts
    #[cfg(feature = "sqlite")]
    Demo {
        /// Where to put the shop, the warehouse and the config [default: a new folder here]
        folder: Option<PathBuf>,
    },
    /// Write a commented config for a source
    Init {
        /// The source, such as postgres://user:password@host/database
        url: String,
        /// A PostgreSQL URL, or the path of a DuckDB file
        #[arg(long, value_name = "URL", default_value = "warehouse.duckdb")]
        sink: String,
    },
    #[command(flatten)]
    Configured(Configured),
}

/// The commands that read the config.
#[derive(Subcommand)]
pub enum Configured {
    /// Validate the config, connections, settings and grants
    Check {
        /// Validate only the config
        #[arg(long)]
        offline: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Replicate until stopped
    Run {
        /// Catch up to now, loads and backfills too, and exit
        #[arg(long)]
        once: bool,
    },
    /// Show each table's state, rows, lag and schema version
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a read-only query on the sink
    Query {
        sql: String,
        /// Which sink, if the config has several
        #[arg(long, value_name = "NAME")]
        sink: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Have one table read again, and released if it is held
    Resync {
        /// source.schema.table
        table: String,
    },
    /// Remove what Driftless made at a source
    Teardown {
        source: String,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
}
