//! Errors, classed where they arise by what can cure them.

use driftless_schema::TableName;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A retry may cure it.
    Transient,
    /// It will recur for one table, which is held so that the others go on.
    Table,
    /// It will recur until an operator acts.
    Fatal,
    /// Nothing is wrong, but the work must start again from the stored state, as when a command has changed that.
    Outdated,
    /// Another process took over the stream.
    Fenced,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub class: Class,
    /// The cause, and the cure where there is one. Never a secret.
    pub message: String,
    /// The table that was being read or written, which the engine fills in.
    pub table: Option<TableName>,
}

impl Error {
    pub fn new(class: Class, message: impl ToString) -> Self {
        Self { class, message: message.to_string(), table: None }
    }

    pub fn transient(message: impl ToString) -> Self {
        Self::new(Class::Transient, message)
    }

    pub fn table(message: impl ToString) -> Self {
        Self::new(Class::Table, message)
    }

    pub fn fatal(message: impl ToString) -> Self {
        Self::new(Class::Fatal, message)
    }

    pub fn fenced() -> Self {
        Self::new(Class::Fenced, "another Driftless process has taken over this source, so this one stops")
    }

    pub fn context(mut self, doing: impl std::fmt::Display) -> Self {
        self.message = format!("{doing}: {}", self.message);
        self
    }

    pub fn at(mut self, table: &TableName) -> Self {
        self.table.get_or_insert_with(|| table.clone());
        self
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::table(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::fatal(format!("unreadable state: {error}"))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::fatal(error)
    }
}
