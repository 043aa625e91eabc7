//! What tests share: a harness around the engine, faults, test databases, and the suites that every connector passes.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod faults;
mod harness;
mod postgres;
pub mod sink_suite;
pub mod source_suite;

pub use faults::FaultySink;
pub use harness::{Daemon, Harness, eventually, rows_of};
pub use postgres::PostgresDatabase;

/// A URL or path that `scripts/test` provides. Without it the test fails; it never skips.
pub fn required_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests through scripts/test"))
}
