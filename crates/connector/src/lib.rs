//! The contract between the engine and its sources and sinks.
//!
//! Sources report schemas and changes; sinks carry out typed steps. Neither knows a drift policy.

mod convert;
mod decimal;
mod error;
mod rows;
mod selection;
pub mod sink;
pub mod source;
mod text;

pub use decimal::write_decimal;
pub use error::{Class, Error, Result};
pub use rows::{INFINITE_DATE, INFINITE_TIMESTAMP, Rows, Values, arrow_type};
pub use selection::Selection;

/// Something that `driftless check` found.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Problem {
    /// Whether replication, of one table at least, cannot go on until it is fixed.
    pub blocking: bool,
    /// The cause and the cure.
    pub message: String,
}

impl Problem {
    pub fn blocking(message: impl ToString) -> Self {
        Self { blocking: true, message: message.to_string() }
    }

    pub fn advice(message: impl ToString) -> Self {
        Self { blocking: false, message: message.to_string() }
    }
}
