//! Looks and reads with no binlog, for commands that run beside the daemon. Tables and columns are matched by name.

use std::sync::Arc;

use async_trait::async_trait;
use driftless_connector::Result;
use driftless_connector::source::{Chunk, Inspection, Item, ReadOutcome, ReadRequest};
use driftless_schema::TableSchema;
use mysql_async::Conn;
use tokio::sync::mpsc;

use crate::read::{Reader, Reading};
use crate::server::Server;
use crate::stream::{Memory, Tracker};
use crate::{Options, catalog};

pub struct Inspector {
    server: Server,
    control: Conn,
    tracker: Tracker,
}

impl Inspector {
    pub async fn open(options: Arc<Options>, tables: Vec<TableSchema>) -> Result<Self> {
        let (server, control) = Server::connect(options).await?;
        let tracker = Tracker::new(tables, Memory::default(), |name| server.selects(name))?;
        Ok(Self { server, control, tracker })
    }
}

#[async_trait]
impl Inspection for Inspector {
    async fn drift(&mut self) -> Result<Vec<Item>> {
        let look = catalog::look(&self.server, &mut self.control, self.tracker.names()).await?;
        self.tracker.reconcile(look.tables, |_| false);
        let mut items = self.tracker.take_output(&mut self.control).await?;
        // A capture will find the DDL in the binlog, and so have no cause to read the table again.
        items.retain(|item| !matches!(item, Item::Stale(..)));
        Ok(items)
    }

    async fn read(&mut self, request: ReadRequest, chunks: mpsc::Sender<Chunk>) -> Result<ReadOutcome> {
        let reader = Reader { server: &self.server, control: &mut self.control, spare: &mut None, scout: None };
        Ok(match reader.read(request, chunks).await? {
            Reading::Outcome(outcome) => outcome,
            Reading::Snapshot(_) => ReadOutcome::Finished { position: None },
        })
    }
}
