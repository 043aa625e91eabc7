//! The pipeline from one source to its sink, written once for all connectors.
//!
//! `docs/architecture.md` explains why it delivers each change exactly once, and why re-reads are right.

mod cache;
pub mod commands;
mod event;
mod fold;
mod ledger;
mod pipeline;
mod plan;
mod reading;
mod session;
mod settings;
mod state;
mod streaming;

pub use event::{Event, Kind, Level, Observer, Progress};
pub use pipeline::{Mode, Outcome, Pipeline};
pub use settings::Settings;
