//! What a database supplies to the change-tracking algorithm: primitives only, with no decisions.
//!
//! A *poll* calls them in this order:
//!
//! ```text
//! prepare, begin, version, lineage, catalog, changes (each table), [catalog again, without a snapshot], end
//! ```
//!
//! A *read* repeats `begin, still_matches, scan, [still_matches again, without a snapshot], end`. An *inspection*
//! calls `begin, catalog, end`, and reads in the same way.

use async_trait::async_trait;
use driftless_connector::source::Op;
use driftless_connector::{Error, Problem, Result, Rows};
use driftless_schema::{ColumnId, TableId, TableSchema};
use tokio::sync::mpsc;

/// A point in the whole database's history of changes. It only rises, until the database is restored.
pub type Version = i64;

/// A configured database. It holds no connection. [`crate::TrackingSource`] makes a source of it.
#[async_trait]
pub trait Database: Send + Sync {
    /// Whether a renamed column always keeps its id.
    fn knows_renames(&self) -> bool;

    /// Every reason why replication would fail or suffer, each with its cure. Changes nothing.
    async fn check(&self) -> Vec<Problem>;

    /// Opens one connection, and changes nothing. A failure that only an operator can cure is fatal, with the cure.
    async fn connect(&self, purpose: Purpose) -> Result<Box<dyn Dialect>>;

    /// Removes what [`Dialect::prepare`] made, and says what that was.
    async fn teardown(&self) -> Result<Vec<String>>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Capture,
    /// Neither `prepare` nor `prune` is called, and the catalog shows each table as `prepare` would leave it.
    Inspect,
}

/// One connection. After [`Interruption::SchemaChanged`] or an error of class `Table` it must stay usable, at least
/// for `end` and a new `begin`. After any other error, or a cancelled call, it is dropped.
#[async_trait]
pub trait Dialect: Send {
    /// Starts tracking the selected tables, where that is the source's job and not a DBA's. Called before each poll,
    /// outside any transaction.
    async fn prepare(&mut self) -> Result<()>;

    /// Starts a snapshot if the database offers one that does not block writers, and says whether it did.
    async fn begin(&mut self) -> Result<Isolation>;

    /// Ends what `begin` started. Also called if it started nothing, or the server has rolled it back already.
    async fn end(&mut self) -> Result<()>;

    /// The version of the last committed change: `CHANGE_TRACKING_CURRENT_VERSION()`.
    async fn version(&mut self) -> Result<Version>;

    /// Names the line of history that version `at` belongs to, or `None` if it is no longer known. Every table is read
    /// again if the answer for the saved version is not the saved answer, or the present version is below the saved
    /// one. SQL Server ignores `at`, and gives `database_guid` with `recovery_fork_guid`.
    async fn lineage(&mut self, at: Version) -> Result<Option<String>>;

    /// The selected tables as they are now. `known` is what was last reported, with changes delivered up to `since`.
    /// Of a table that was stored and resumed, only `schema` and `epoch` are filled in.
    async fn catalog(&mut self, known: &[Table], since: Option<Version>) -> Attempt<Catalog>;

    /// Whether the table still has this id, name, key and columns, so that statements built from it mean the same.
    async fn still_matches(&mut self, table: &Table) -> Attempt<bool>;

    /// Sends one entry for each key that changed strictly after `request.after`, joined to the row as it is now. The
    /// order is free, and a key may repeat. Changes past `request.up_to` may be sent or left out: they come again.
    ///
    /// Called only for a table that is `Tracking::Changes`, and whose history reached back to `after` in the catalog.
    /// An error of class `Table` has that table read again, and held if the read fails too.
    async fn changes(&mut self, request: ChangesRequest<'_>, pages: mpsc::Sender<ChangePage>) -> Attempt<()>;

    /// Sends a table's rows, each once. Returns the cursor to go on from, or `None` once the last row is sent.
    async fn scan(&mut self, request: ScanRequest<'_>, pages: mpsc::Sender<Page>) -> Attempt<Option<Cursor>>;

    /// The sink holds everything up to `version`, so the source may forget it. Called outside any transaction.
    async fn prune(&mut self, version: Version) -> Result<()>;

    /// Why a table's [epoch](Table::epoch) went from one value to the other, for the alert.
    fn explain_epoch(&self, _before: &str, _now: &str) -> String {
        "its history of changes began afresh, as it does after TRUNCATE or when tracking is switched off and on".into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    /// Every call until `end` sees one state of the data, and DDL since then interrupts the call that meets it.
    Snapshot,
    /// Each call sees the present. The algorithm looks at the catalog again afterwards, to catch clean-up and DDL.
    None,
}

pub type Attempt<T> = std::result::Result<T, Interruption>;

#[derive(Debug)]
pub enum Interruption {
    /// DDL got in the way: SQL Server's errors 3961, 207, 208 and 22105, say. The algorithm ends the transaction and
    /// starts again from the catalog, a few times, and then gives up with this text as a transient error.
    SchemaChanged(String),
    Failed(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub tables: Vec<Table>,
    /// The known tables that still exist but are no longer selected. Any other that is missing counts as dropped.
    pub excluded: Vec<TableId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// Ids are the dialect's: `object_id` and `column_id`, say. `notes` is its own too, and comes back in `known`.
    /// A change to any field is reported and stored, so nothing that moves with the data belongs here.
    ///
    /// A table that has no key, or no tracking, is `Copies` or `Blocked` with the cause and the cure. So is one whose
    /// minimum valid version is NULL. The engine reads it again when it returns to `Changes`.
    pub schema: TableSchema,
    /// Changes whenever the history starts afresh, as after TRUNCATE or when tracking is switched off and on:
    /// `begin_version`, with anything else that shows it. The table is then read again.
    pub epoch: String,
    /// The lowest `after` for which the changes are complete: `CHANGE_TRACKING_MIN_VALID_VERSION`. If it is above
    /// the saved version, or `None`, the table is read again.
    pub oldest_valid: Option<Version>,
    /// The row count from metadata, never from a scan. It serves as the estimate for a read.
    pub rows: u64,
    /// Whether a TRUNCATE now would leave `epoch` as it is: `begin_version` is the current version. If so, the next
    /// poll reconciles `rows` with the inserts and deletes that it reads, and has the table read again on a mismatch.
    pub hides_truncate: bool,
    /// Columns whose values DDL may have rewritten since `known`, in a way that their types do not show. They are
    /// read again. Added and retyped columns need not be listed.
    pub rewritten: Vec<ColumnId>,
}

#[derive(Clone, Copy, Debug)]
pub struct ChangesRequest<'a> {
    pub table: &'a Table,
    pub after: Version,
    pub up_to: Version,
    /// The size to aim for in each page.
    pub page_bytes: usize,
}

#[derive(Debug)]
pub struct ChangePage {
    /// `Insert` or `Update` where the join found a row, and `Delete` where it found none, whatever the history says.
    /// Never `Before`: a key update is a `Delete` of the old key and an `Insert` of the new one.
    ///
    /// Where the key's collation joins `'a'` to a row that now spells it `'A'`, send a `Delete` of the one and then
    /// an `Update` of the other: the sink compares keys exactly.
    pub ops: Vec<Op>,
    /// Every column of the schema, with one row for each op. A `Delete` has its key from the history's side of the
    /// join, and NULL elsewhere.
    pub page: Page,
}

#[derive(Debug)]
pub struct Page {
    pub rows: Rows<ColumnId>,
    /// Values that no sink can hold and that were read as NULL: the column, how many, and what they were.
    pub replaced: Vec<(ColumnId, usize, &'static str)>,
}

/// Where a scan stopped, in a form of the dialect's choosing. It is stored, and outlives the connection.
pub type Cursor = serde_json::Value;

#[derive(Clone, Copy, Debug)]
pub struct ScanRequest<'a> {
    pub table: &'a Table,
    /// Any of its columns, in the order wanted. They need not include the key.
    pub columns: &'a [ColumnId],
    pub range: Range<'a>,
    /// The size to aim for in each page. The last page of a call is passed on only after `end`, so a call that sends
    /// one page never waits for the sink while it holds a lock.
    pub page_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Range<'a> {
    /// The next rows in key order, or the first ones for `None`, as many as make a short statement. Only for a table
    /// with a key.
    After(Option<&'a Cursor>),
    /// Every row, by one statement, in any order.
    Whole,
}

/// Sends a page. It fails only if the call is about to be cancelled.
pub async fn send<T>(pages: &mpsc::Sender<T>, page: T) -> Result<()> {
    pages.send(page).await.map_err(|_| Error::transient("the read was cancelled"))
}
