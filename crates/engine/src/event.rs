//! What the engine tells its users.

use driftless_schema::TableName;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ColumnAdded,
    ColumnPending,
    ColumnIgnored,
    ColumnDropped,
    ColumnRenamed,
    RuleChanged,
    TypeWidened,
    TypeKept,
    KeyChanged,
    ValueReplaced,
    TableAdded,
    TableRenamed,
    TableDropped,
    TableTruncated,
    TableExcluded,
    TableIgnored,
    TableHeld,
    TableReleased,
    TableRolledBack,
    RowErased,
    ResyncStarted,
    BackfillDone,
    LoadDone,
    LoadWarning,
    LoadFailed,
    MetadataRefreshed,
    MetadataFailed,
    SourceOrphaned,
    VerifyDone,
    VerifyFailed,
}

impl Kind {
    fn level(self) -> Level {
        use Kind::*;
        match self {
            TableHeld | VerifyFailed | LoadFailed | MetadataFailed => Level::Error,
            ColumnPending | TableRolledBack | ColumnDropped | ColumnRenamed | KeyChanged | ValueReplaced
            | TableRenamed | TableDropped | TableTruncated | TableExcluded | ResyncStarted | LoadWarning
            | SourceOrphaned => Level::Warning,
            _ => Level::Info,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub event: Kind,
    pub level: Level,
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ddl: Option<String>,
    pub message: String,
}

impl Event {
    pub fn new(event: Kind, source: &str, message: impl ToString) -> Self {
        let (source, message) = (source.to_owned(), message.to_string());
        let level = event.level();
        Self {
            event,
            level,
            source,
            message,
            table: None,
            column: None,
            from: None,
            to: None,
            version: None,
            ddl: None,
        }
    }

    pub(crate) fn table(self, table: &TableName) -> Self {
        Self { table: Some(table.to_string()), ..self }
    }

    pub(crate) fn column(self, column: &str) -> Self {
        Self { column: Some(column.to_owned()), ..self }
    }

    pub(crate) fn change(self, from: impl ToString, to: impl ToString) -> Self {
        Self { from: Some(from.to_string()), to: Some(to.to_string()), ..self }
    }

    pub(crate) fn warning_if(self, breaks_queries: bool) -> Self {
        Self { level: if breaks_queries { Level::Warning } else { self.level }, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Reading { rows: u64, expected_rows: u64 },
    Done,
}

/// Hears of an event only once what it reports is committed.
pub trait Observer: Send + Sync {
    fn event(&self, event: Event);
    fn progress(&self, source: &str, table: &TableName, progress: Progress);
}
