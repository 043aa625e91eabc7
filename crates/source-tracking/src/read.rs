//! Reads a table's present rows, in short scans that each have a transaction of their own.

use driftless_connector::source::{Chunk, Extent, ReadOutcome, ReadRequest};
use driftless_connector::{Class, Error, Result};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::dialect::{Attempt, Cursor, Dialect, Interruption, Isolation, Page, Range, ScanRequest, Table, send};

const PAGE_BYTES: usize = 4 << 20;
const MOVED_ON: &str = "its schema has changed since the last look";

/// A change that a read already shows is reported all the same, even after [`Extent::Snapshot`]: only tables with a
/// key have changes, and those can be applied twice.
pub async fn read(
    dialect: &mut dyn Dialect,
    known: &[Table],
    request: ReadRequest,
    chunks: mpsc::Sender<Chunk>,
) -> Result<ReadOutcome> {
    let has_the_columns =
        |table: &&Table| request.columns.iter().all(|id| table.schema.column(*id) == request.table.column(*id));
    let Some(table) = known.iter().find(|table| table.schema.id == request.table.id).filter(has_the_columns) else {
        return Ok(ReadOutcome::Deferred(MOVED_ON.to_owned()));
    };
    let (mut cursor, until) = match request.extent {
        Extent::Resumable { cursor, until, .. } if !table.schema.key.is_empty() => (cursor, Some(until)),
        _ => (None, None),
    };
    let mut has_advanced = false;
    loop {
        let range = if until.is_some() { Range::After(cursor.as_ref()) } else { Range::Whole };
        let request = ScanRequest { table, columns: &request.columns, range, page_bytes: PAGE_BYTES };
        let mut relay = Relay { chunks: &chunks, expected_rows: table.rows, held: None, has_sent: false };
        match scan(dialect, request, &mut relay).await {
            Ok(next) => {
                dialect.end().await?;
                relay.replace(None).await?;
                match next {
                    None => return Ok(ReadOutcome::Finished { position: None }),
                    Some(cursor) if until.is_some_and(|until| Instant::now() >= until) => {
                        return Ok(ReadOutcome::Paused { cursor });
                    }
                    next => (cursor, has_advanced) = (next, true),
                }
            }
            Err(Interruption::Failed(error)) => {
                if error.class == Class::Table {
                    dialect.end().await?;
                }
                return Err(error);
            }
            // Only an error makes the engine roll back the rows that it has been sent.
            Err(Interruption::SchemaChanged(why)) if relay.has_sent => return Err(Error::transient(why)),
            Err(Interruption::SchemaChanged(why)) => {
                dialect.end().await?;
                let paused = cursor.filter(|_| has_advanced).map(|cursor| ReadOutcome::Paused { cursor });
                return Ok(paused.unwrap_or(ReadOutcome::Deferred(why)));
            }
        }
    }
}

async fn scan(dialect: &mut dyn Dialect, request: ScanRequest<'_>, relay: &mut Relay<'_>) -> Attempt<Option<Cursor>> {
    let isolation = dialect.begin().await?;
    require_match(dialect, request.table).await?;
    let (sender, mut pages) = mpsc::channel(1);
    let forward = async {
        while let Some(page) = pages.recv().await {
            relay.replace(Some(page)).await?;
        }
        Ok(())
    };
    let (next, ()) = tokio::try_join!(dialect.scan(request, sender), forward)?;
    if isolation == Isolation::None {
        require_match(dialect, request.table).await?;
    }
    Ok(next)
}

async fn require_match(dialect: &mut dyn Dialect, table: &Table) -> Attempt<()> {
    match dialect.still_matches(table).await? {
        true => Ok(()),
        false => Err(Interruption::SchemaChanged(MOVED_ON.to_owned())),
    }
}

/// Passes pages on one behind, so that the last waits until its scan is confirmed and its transaction over.
struct Relay<'a> {
    chunks: &'a mpsc::Sender<Chunk>,
    expected_rows: u64,
    held: Option<Page>,
    has_sent: bool,
}

impl Relay<'_> {
    async fn replace(&mut self, page: Option<Page>) -> Result<()> {
        let Some(Page { rows, replaced }) = std::mem::replace(&mut self.held, page) else { return Ok(()) };
        self.has_sent = true;
        send(self.chunks, Chunk { rows, expected_rows: self.expected_rows, replaced }).await
    }
}
