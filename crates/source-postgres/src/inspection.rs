//! Looks and reads with no slot, for commands that run beside the daemon.

use std::sync::Arc;

use async_trait::async_trait;
use driftless_connector::Result;
use driftless_connector::source::{Chunk, Inspection, Item, ReadOutcome, ReadRequest};
use driftless_schema::TableSchema;
use tokio::sync::mpsc;

use crate::read::{Readers, Reading};
use crate::stream::Tracker;
use crate::{Options, catalog, query_json};

pub struct Inspector {
    options: Arc<Options>,
    tracker: Tracker,
    readers: Readers,
}

impl Inspector {
    pub async fn open(options: Arc<Options>, tables: Vec<TableSchema>) -> Result<Self> {
        let client = options.connect().await?;
        let sql = format!("SELECT to_json({})::text", catalog::DATABASE_ID);
        let tracker = Tracker::new(query_json(&client, &sql, &[]).await?, tables);
        Ok(Self { tracker, readers: Readers::new(options.clone(), Arc::new(client)), options })
    }
}

#[async_trait]
impl Inspection for Inspector {
    async fn drift(&mut self) -> Result<Vec<Item>> {
        let mut look = catalog::look(&self.readers.control, &self.options).await?;
        look.tables.iter_mut().for_each(catalog::Described::assume_published);
        self.tracker.expect(look);
        self.tracker.reach_barrier()?;
        self.tracker.take_output(&self.readers.control).await
    }

    async fn read(&mut self, request: ReadRequest, chunks: mpsc::Sender<Chunk>) -> Result<ReadOutcome> {
        Ok(match self.readers.read(request, chunks).await? {
            Reading::Outcome(outcome) => outcome,
            Reading::Snapshot { .. } => ReadOutcome::Finished { position: None },
        })
    }
}
