//! Polls and reads, in the shape that the engine drives.

use std::sync::Arc;

use async_trait::async_trait;
use driftless_connector::source::{
    Batch, BatchEnd, Capture, Chunk, Inspection, Item, Pause, Position, ReadOutcome, ReadRequest, Resume,
};
use driftless_connector::{Error, Result, Rows};
use driftless_schema::{ColumnId, TableSchema};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::compare::drift;
use crate::dialect::{Dialect, Interruption, Table};
use crate::poll::{Checkpoint, Tracker};
use crate::read::read;

pub struct Poller {
    tracker: Arc<Mutex<Tracker>>,
    position: Option<Position>,
    running: Option<RunningPoll>,
}

/// A poll has a task of its own, so that it reads the next batch while the sink applies the last.
struct RunningPoll {
    /// Dropping a set aborts its task.
    task: JoinSet<Result<(Vec<Item>, Checkpoint)>>,
    batches: mpsc::Receiver<Vec<Item>>,
}

impl Poller {
    pub fn new(dialect: Box<dyn Dialect>, Resume { position, tables, batch_bytes }: Resume) -> Result<Self> {
        let checkpoint = position.as_ref().map(checkpoint_at).transpose()?;
        let tracker = Tracker { dialect, known: resumed(tables)?, checkpoint, batch_bytes };
        Ok(Self { tracker: Arc::new(Mutex::new(tracker)), position, running: None })
    }
}

#[async_trait]
impl Capture for Poller {
    async fn refresh(&mut self) -> Result<()> {
        if self.running.is_some() {
            return Err(Error::transient("a poll was started before the last one had ended"));
        }
        let (tracker, (sender, batches), mut task) = (self.tracker.clone(), mpsc::channel(1), JoinSet::new());
        task.spawn(async move { tracker.lock().await.poll(sender).await });
        self.running = Some(RunningPoll { task, batches });
        Ok(())
    }

    async fn next(&mut self, idle_until: Instant) -> Result<Batch> {
        loop {
            match (&mut self.running, &self.position) {
                (None, None) => self.refresh().await?,
                (None, Some(position)) => {
                    tokio::time::sleep_until(idle_until).await;
                    return Ok(Batch { items: Vec::new(), end: BatchEnd::At(position.clone(), Pause::Idle) });
                }
                (Some(poll), _) => {
                    if let Some(items) = poll.batches.recv().await {
                        return Ok(Batch { items, end: BatchEnd::MidTransaction });
                    }
                    let ended = poll.task.join_next().await.ok_or_else(|| Error::transient("the poll has failed"))?;
                    let (items, checkpoint) = ended??;
                    let position = Position(serde_json::to_value(checkpoint)?);
                    (self.running, self.position) = (None, Some(position.clone()));
                    return Ok(Batch { items, end: BatchEnd::At(position, Pause::Barrier) });
                }
            }
        }
    }

    async fn acknowledge(&mut self, position: &Position) -> Result<()> {
        // A poll that has the connection waits for `next`. A later acknowledgement covers this one.
        let Ok(mut tracker) = self.tracker.try_lock() else { return Ok(()) };
        tracker.dialect.prune(checkpoint_at(position)?.version).await
    }

    async fn read(&mut self, request: ReadRequest, chunks: mpsc::Sender<Chunk>) -> Result<ReadOutcome> {
        let Tracker { dialect, known, .. } = &mut *self.tracker.lock().await;
        read(&mut **dialect, known, request, chunks).await
    }

    /// Every change carries its whole row, so no cell is ever missing.
    async fn fetch(&mut self, _: &TableSchema, _: &Rows<ColumnId>, _: &[ColumnId]) -> Result<Option<Rows<ColumnId>>> {
        Ok(None)
    }

    async fn close(self: Box<Self>) {}
}

pub struct Inspector {
    dialect: Box<dyn Dialect>,
    known: Vec<Table>,
}

impl Inspector {
    pub fn new(dialect: Box<dyn Dialect>, tables: Vec<TableSchema>) -> Result<Self> {
        Ok(Self { dialect, known: resumed(tables)? })
    }
}

#[async_trait]
impl Inspection for Inspector {
    async fn drift(&mut self) -> Result<Vec<Item>> {
        self.dialect.begin().await?;
        let catalog = match self.dialect.catalog(&self.known, None).await {
            Ok(catalog) => catalog,
            Err(Interruption::SchemaChanged(why)) => return Err(Error::transient(why)),
            Err(Interruption::Failed(error)) => return Err(error),
        };
        self.dialect.end().await?;
        let items = drift(&*self.dialect, &self.known, &catalog);
        self.known = catalog.tables;
        Ok(items)
    }

    async fn read(&mut self, request: ReadRequest, chunks: mpsc::Sender<Chunk>) -> Result<ReadOutcome> {
        read(&mut *self.dialect, &self.known, request, chunks).await
    }
}

fn resumed(tables: Vec<TableSchema>) -> Result<Vec<Table>> {
    tables.into_iter().map(Table::resumed).collect()
}

fn checkpoint_at(position: &Position) -> Result<Checkpoint> {
    Ok(serde_json::from_value(position.0.clone())?)
}
