//! One poll: the catalog, then every table's changes since the saved version.

use std::collections::BTreeMap;

use driftless_connector::source::{Changes, Item, Op};
use driftless_connector::{Class, Error, Result};
use driftless_schema::TableId;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::compare::{by_id, continuing, drift, stale};
use crate::dialect::{
    Attempt, Catalog, ChangePage, ChangesRequest, Dialect, Interruption, Isolation, Table, Version, send,
};

/// How often a poll starts over because of DDL before the engine's back-off takes over.
const ATTEMPTS: usize = 5;
const EXPIRED: &str = "the source no longer keeps its changes as far back as the last run";

/// The position: one for the whole database, so that a quiet table's never falls behind the retention.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: Version,
    lineage: Option<String>,
    /// The row counts of the tables in which a TRUNCATE would leave no other trace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    rows: BTreeMap<TableId, u64>,
}

/// A connection, and what has been reported from it.
pub struct Tracker {
    pub dialect: Box<dyn Dialect>,
    pub known: Vec<Table>,
    pub checkpoint: Option<Checkpoint>,
    pub batch_bytes: usize,
}

impl Tracker {
    /// Sends each full batch, and returns the last one, which has waited for the checks that end the poll.
    pub async fn poll(&mut self, batches: mpsc::Sender<Vec<Item>>) -> Result<(Vec<Item>, Checkpoint)> {
        let mut attempts = 0;
        loop {
            let mut outbox = Outbox { batches: &batches, items: Vec::new(), bytes: 0, has_sent: false };
            self.dialect.prepare().await?;
            let why = match self.attempt(&mut outbox).await {
                Ok((catalog, checkpoint)) => {
                    self.dialect.end().await?;
                    (self.known, self.checkpoint) = (catalog.tables, Some(checkpoint.clone()));
                    return Ok((outbox.items, checkpoint));
                }
                Err(Interruption::Failed(error)) => return Err(error),
                Err(Interruption::SchemaChanged(why)) => why,
            };
            attempts += 1;
            // Only an error makes the engine roll back the rows that it has been sent.
            if outbox.has_sent || attempts == ATTEMPTS {
                return Err(Error::transient(why));
            }
            self.dialect.end().await?;
        }
    }

    async fn attempt(&mut self, outbox: &mut Outbox<'_>) -> Attempt<(Catalog, Checkpoint)> {
        let isolation = self.dialect.begin().await?;
        let version = self.dialect.version().await?;
        let lineage = self.dialect.lineage(version).await?;
        let gap = self.gap(version).await?;
        let saved = self.checkpoint.as_ref().filter(|_| gap.is_none());
        let since = saved.map(|saved| saved.version);
        let catalog = self.dialect.catalog(&self.known, since).await?;
        outbox.items.extend(gap.map(|why| Item::Gap(why.to_owned())));
        outbox.items.extend(drift(&*self.dialect, &self.known, &catalog));

        if let Some(saved) = saved {
            let mut polled = Vec::new();
            for (before, table) in continuing(&self.known, &catalog) {
                let mut tally = Tally::default();
                let has_expired = !table.reaches_back_to(saved.version);
                if !has_expired && version > saved.version {
                    let (after, page_bytes) = (saved.version, self.batch_bytes);
                    let request = ChangesRequest { table, after, up_to: version, page_bytes };
                    tally = read_changes(&mut *self.dialect, request, outbox).await?;
                    polled.push(table);
                }
                if before.epoch != table.epoch {
                    continue;
                }
                if has_expired {
                    outbox.items.push(stale(table, EXPIRED));
                } else if saved.rows.get(&table.schema.id).is_some_and(|rows| !tally.explains(*rows, table.rows)) {
                    outbox.items.push(stale(table, "its changes do not explain its row count, as after TRUNCATE"));
                }
            }
            if isolation == Isolation::None && !polled.is_empty() {
                let afterwards = self.dialect.catalog(&self.known, since).await?;
                outbox.items.extend(confirm(&polled, &afterwards, saved.version)?);
            }
        }
        let counted = catalog.tables.iter().filter(|table| table.is_tracked() && table.hides_truncate);
        let rows = counted.map(|table| (table.schema.id.clone(), table.rows)).collect();
        Ok((catalog, Checkpoint { version, lineage, rows }))
    }

    /// Why the saved version says nothing of this database, if so.
    async fn gap(&mut self, version: Version) -> Result<Option<&'static str>> {
        let Some(saved) = &self.checkpoint else {
            return Ok((!self.known.is_empty()).then_some("no version was saved"));
        };
        let continues = version >= saved.version
            && saved.lineage.is_some()
            && self.dialect.lineage(saved.version).await? == saved.lineage;
        let why = "the database's history no longer leads on from the last run, as after a restore";
        Ok((!continues).then_some(why))
    }
}

/// Without a snapshot, DDL or the clean-up of the history may have run between the catalog and the changes.
fn confirm(polled: &[&Table], afterwards: &Catalog, since: Version) -> Attempt<Vec<Item>> {
    let afterwards = by_id(&afterwards.tables);
    let mut items = Vec::new();
    for Table { schema, .. } in polled {
        let is_unchanged = |now: &&&Table| now.schema.name == schema.name && now.schema.columns == schema.columns;
        let Some(now) = afterwards.get(&schema.id).filter(is_unchanged) else {
            return Err(Interruption::SchemaChanged(format!(
                "{} was altered while its changes were read",
                schema.name
            )));
        };
        items.extend((!now.reaches_back_to(since)).then(|| stale(now, EXPIRED)));
    }
    Ok(items)
}

async fn read_changes(
    dialect: &mut dyn Dialect,
    request: ChangesRequest<'_>,
    outbox: &mut Outbox<'_>,
) -> Attempt<Tally> {
    let (sender, mut pages) = mpsc::channel::<ChangePage>(1);
    let mut tally = Tally::default();
    let forward = async {
        while let Some(page) = pages.recv().await {
            tally.add(&page.ops);
            outbox.push(&request.table.schema.id, page, request.page_bytes).await?;
        }
        Ok::<_, Error>(())
    };
    let (read, ()) = tokio::try_join!(async { Ok(dialect.changes(request, sender).await) }, forward)?;
    match read {
        // Failing here would stop every table. The read meets the same fault, and holds only this one.
        Err(Interruption::Failed(error)) if error.class == Class::Table => {
            outbox.items.push(stale(request.table, error));
        }
        read => read?,
    }
    Ok(tally)
}

#[derive(Default)]
struct Tally {
    inserts: u64,
    deletes: u64,
}

impl Tally {
    fn add(&mut self, ops: &[Op]) {
        self.inserts += ops.iter().filter(|op| **op == Op::Insert).count() as u64;
        self.deletes += ops.iter().filter(|op| **op == Op::Delete).count() as u64;
    }

    /// A delete may be of a row that came and went since, and so need not lower the count.
    fn explains(&self, rows_before: u64, rows_now: u64) -> bool {
        let most = rows_before.saturating_add(self.inserts);
        (most.saturating_sub(self.deletes)..=most).contains(&rows_now)
    }
}

/// Gathers items into batches.
struct Outbox<'a> {
    batches: &'a mpsc::Sender<Vec<Item>>,
    items: Vec<Item>,
    bytes: usize,
    has_sent: bool,
}

impl Outbox<'_> {
    async fn push(&mut self, table: &TableId, ChangePage { ops, page }: ChangePage, batch_bytes: usize) -> Result<()> {
        if self.bytes >= batch_bytes {
            (self.bytes, self.has_sent) = (0, true);
            send(self.batches, std::mem::take(&mut self.items)).await?;
        }
        for (column, count, what) in page.replaced {
            self.items.push(Item::Replaced { table: table.clone(), column, count, what });
        }
        if !ops.is_empty() {
            self.bytes += page.rows.memory_size();
            let (table, rows) = (table.clone(), page.rows);
            self.items.push(Item::Changes(Changes { table, ops, rows, unchanged: Vec::new(), commits: Vec::new() }));
        }
        Ok(())
    }
}
