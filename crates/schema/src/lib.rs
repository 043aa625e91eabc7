//! What a table looks like at the source and in the sink, and how the sink follows when the source changes.
//!
//! Everything here is pure: no I/O, no clock.

mod diff;
mod evolve;
mod layout;
mod limits;
mod table;
mod types;

pub use diff::{Drift, diff};
pub use evolve::{Alteration, Evolution, Finding, Hints, OldRows, evolve};
pub use layout::{Layout, SYNCED_AT, SinkColumn, SinkName, Widening};
pub use limits::{Limits, stable_hash};
pub use table::{Column, ColumnId, TableId, TableName, TableSchema, Tracking};
pub use types::{LogicalType, MAX_FIXED_PRECISION};
