//! Errors under the numbers that SQL Server gives them.

pub type Result<T> = std::result::Result<T, SqlError>;

/// The number of an error that says "the model does not know this". SQL Server keeps it for users' own errors.
pub const UNKNOWN: u32 = 50_000;

#[derive(Clone, Debug)]
pub struct SqlError {
    pub number: u32,
    pub message: String,
}

pub fn error(number: u32, message: impl ToString) -> SqlError {
    SqlError { number, message: message.to_string() }
}

pub fn fail<T>(number: u32, message: impl ToString) -> Result<T> {
    Err(error(number, message))
}

pub fn unknown<T>(what: impl std::fmt::Display) -> Result<T> {
    fail(UNKNOWN, format!("the test server does not model {what}"))
}
