//! The open stream: batches, barriers and positions.

mod buffer;
mod checkpoint;
mod ddl;
mod decoder;
mod tracker;
mod transactions;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use checkpoint::Checkpoint;
pub use checkpoint::{Memory, Place};
pub use ddl::shadowed_table;
use driftless_connector::source::*;
use driftless_connector::{Error, Result, Rows};
use driftless_schema::{ColumnId, TableId, TableName, TableSchema};
use mysql_async::Conn;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
pub use tracker::Tracker;
use transactions::Transactions;

use crate::catalog::{self, Look};
use crate::log::{Dump, Event};
use crate::read::{CONTENDED, REDEFINED, Reader, Reading, Scout};
use crate::server::Server;
use crate::sql::covers;

/// A batch ends when the log has been quiet for this long, or when its first change has waited for `LONGEST_WAIT`.
const QUIET: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// A stream that moves no closer to its barrier for this long is in a log that was reset under it.
const STALL: Duration = Duration::from_secs(120);
/// Writers queue behind a wait for a lock, so one that ran out is not tried again for this long.
const LOCK_REST: Duration = Duration::from_secs(15);
/// How often one refresh looks, while DDL keeps racing the look of a table that has no shape.
const MOST_LOOKS: usize = 4;

struct Barrier {
    look: Look,
    /// What DDL changed while the look was taken.
    raced: BTreeSet<TableName>,
    looks: usize,
}

pub struct Stream {
    server: Arc<Server>,
    control: Conn,
    /// The connection of the last read.
    spare: Option<Conn>,
    dump: Dump,
    scout: Scout,
    log: Transactions,
    barrier: Option<Barrier>,
    batch_bytes: usize,
    /// The tables under a read, and whether that has finished. Reporting one stale would start its read over, so under
    /// steady cascades it would never end: what is owed waits for the barrier after the one that settles the read.
    being_read: HashMap<TableId, bool>,
    /// When the wait for each table's lock last ran out.
    contended: HashMap<TableId, Instant>,
    /// The file of the last position given out.
    reported_file: String,
}

impl Stream {
    pub async fn open(server: Server, mut control: Conn, resume: Resume) -> Result<Self> {
        let checkpoint =
            resume.position.map(|position| serde_json::from_value::<Checkpoint>(position.0)).transpose()?;
        let (place, memory) = checkpoint.map(|checkpoint| (checkpoint.place, checkpoint.memory)).unzip();
        let mut tracker = Tracker::new(resume.tables, memory.unwrap_or_default(), |name| server.selects(name))?;
        let resumed = match place {
            Some(mut place) => place.resume(&server, &mut control).await?.map(|dump| (place, dump)),
            None => Err("the sink has no position in the binlog".to_owned()),
        };
        let (place, dump) = match resumed {
            Ok(resumed) => resumed,
            Err(why) => {
                tracker.memory = Memory::default();
                if !tracker.tables.is_empty() {
                    tracker.gap(why);
                }
                Place::now(&server, &mut control).await?
            }
        };
        if place.server.is_none() {
            let why = "it was read under a snapshot of the server before the fail-over";
            let snapshots = std::mem::take(&mut tracker.memory.snapshots);
            tracker.memory.owed.extend(snapshots.into_keys().map(|table| (table, why.to_owned())));
        }
        let (server, reported_file) = (Arc::new(server), place.at.file.clone());
        let (batch_bytes, log) =
            (resume.batch_bytes, Transactions::new(server.clone(), tracker, place, resume.batch_bytes));
        let (spare, scout, barrier, being_read, contended) = Default::default();
        Ok(Self {
            server,
            control,
            spare,
            dump,
            scout,
            log,
            barrier,
            batch_bytes,
            being_read,
            contended,
            reported_file,
        })
    }

    fn position(&self) -> Position {
        Position(serde_json::json!(Checkpoint {
            place: self.log.place.clone(),
            memory: self.log.tracker.memory.clone()
        }))
    }

    async fn look(&mut self, looks: usize) -> Result<()> {
        let mut look = catalog::look(&self.server, &mut self.control, self.log.tracker.names()).await?;
        if look.ended < self.log.place.at {
            return Err(Error::transient("the binlog was reset"));
        }
        self.log.tracker.relink(std::mem::take(&mut look.cascades));
        self.barrier = Some(Barrier { look, raced: BTreeSet::new(), looks });
        Ok(())
    }

    fn accept(&mut self, event: Event) {
        if let (Event::Query(query), Some(barrier)) = (&event, &mut self.barrier)
            && self.dump.at > barrier.look.began
        {
            barrier.raced.extend(query.statement.redefines());
        }
        self.log.accept(event, self.dump.logged_at);
        if self.log.is_between() && self.dump.file_created.is_some() {
            self.log.place.at.clone_from(&self.dump.at);
            self.log.place.file_created = self.dump.file_created;
        }
    }

    /// Says whether the stream has reached its barrier, which is then taken down.
    async fn reach_barrier(&mut self) -> Result<bool> {
        let is_reached = |barrier: &mut Barrier| self.log.is_between() && self.log.place.at >= barrier.look.ended;
        let Some(Barrier { look, raced, looks }) = self.barrier.take_if(is_reached) else { return Ok(false) };
        if self.log.tracker.reconcile(look.tables, |name| covers(&raced, name)) && looks < MOST_LOOKS {
            return self.look(looks + 1).await.map(|()| false);
        }
        let place = &mut self.log.place;
        place.server = Some(self.server.identity.clone());
        if place.gtids.is_none()
            && self.server.has_gtids()
            && (look.began == look.ended || !self.server.dialect.is_mariadb)
        {
            place.gtids = Some(look.executed.clone());
        }
        place.gtids.iter_mut().for_each(|gtids| gtids.extend(&look.executed));
        self.log.tracker.memory.snapshots.retain(|_, snapshot| *snapshot > place.at);
        self.suspect_text_writes().await?;
        self.log.tracker.pay(|table| self.being_read.contains_key(table));
        self.being_read.retain(|_, has_finished| !*has_finished);
        Ok(true)
    }

    async fn suspect_text_writes(&mut self) -> Result<()> {
        let names = std::mem::take(&mut self.log.written_as_text);
        let why = "a session logged a write as a statement; it needs binlog_format = ROW";
        match catalog::reach(&self.server, &mut self.control, names).await? {
            Some(names) => names.iter().for_each(|name| self.log.tracker.owe(name, why)),
            None => self.log.tracker.owe_all(why),
        }
        Ok(())
    }

    /// Reads until a batch should end. `None` is inside a transaction.
    async fn gather(&mut self, idle_until: Instant) -> Result<Option<Pause>> {
        let (mut first_news, mut progress) = (None, (self.dump.at.clone(), Instant::now()));
        loop {
            if self.reach_barrier().await? {
                return Ok(Some(Pause::Barrier));
            }
            let is_between = self.log.is_between();
            if self.log.decoder.bytes >= self.batch_bytes {
                return Ok(is_between.then_some(Pause::Full));
            }
            let event = if is_between && self.barrier.is_none() {
                let now = Instant::now();
                if self.log.decoder.bytes > 0 || self.log.tracker.has_output() {
                    first_news.get_or_insert(now);
                }
                let last_moment = first_news.map_or(idle_until, |first| idle_until.min(first + LONGEST_WAIT));
                let deadline = if first_news.is_some() { last_moment.min(now + QUIET) } else { last_moment };
                if now >= last_moment {
                    return Ok(Some(Pause::Idle));
                }
                let Ok(event) = timeout_at(deadline, self.dump.next()).await else { return Ok(Some(Pause::Idle)) };
                event?
            } else {
                self.dump.next().await?
            };
            if matches!(event, Event::Nothing) && self.barrier.is_some() {
                if progress.0 != self.dump.at {
                    progress = (self.dump.at.clone(), Instant::now());
                } else if progress.1.elapsed() > STALL {
                    return Err(Error::transient(format!("the binlog has stood at {} for too long", self.dump.at)));
                }
            }
            // Names must be looked up before DDL gives them to other tables.
            if matches!(&event, Event::Query(query) if !query.statement.redefines().is_empty()) {
                self.suspect_text_writes().await?;
            }
            self.accept(event);
        }
    }

    fn reader(&mut self) -> Reader<'_> {
        let scout = Some((&mut self.scout, &self.log.place));
        Reader { server: &self.server, control: &mut self.control, spare: &mut self.spare, scout }
    }
}

#[async_trait]
impl Capture for Stream {
    async fn refresh(&mut self) -> Result<()> {
        self.scout = Scout::default();
        self.look(1).await
    }

    async fn next(&mut self, idle_until: Instant) -> Result<Batch> {
        let pause = self.gather(idle_until).await?;
        self.suspect_text_writes().await?;
        self.log.decoder.bytes = 0;
        let items = self.log.tracker.take_output(&mut self.control).await?;
        let Some(mut pause) = pause else { return Ok(Batch { items, end: BatchEnd::MidTransaction }) };
        // An idle stream records each new file, since the old one may soon be purged.
        if pause == Pause::Idle && self.reported_file != self.log.place.at.file {
            self.reported_file.clone_from(&self.log.place.at.file);
            pause = Pause::AwaitsAcknowledgement;
        }
        Ok(Batch { items, end: BatchEnd::At(self.position(), pause) })
    }

    /// The server keeps its binlog by age, whoever has read it.
    async fn acknowledge(&mut self, _: &Position) -> Result<()> {
        Ok(())
    }

    async fn read(&mut self, request: ReadRequest, chunks: mpsc::Sender<Chunk>) -> Result<ReadOutcome> {
        let table = request.table.id.clone();
        if !self.log.tracker.is_current(&request.table) {
            return Ok(ReadOutcome::Deferred(REDEFINED.into()));
        }
        self.contended.retain(|_, since| since.elapsed() < LOCK_REST);
        if self.contended.contains_key(&table) {
            return Ok(ReadOutcome::Deferred(CONTENDED.into()));
        }
        let outcome = match self.reader().read(request, chunks).await? {
            Reading::Outcome(outcome) => outcome,
            Reading::Snapshot(at) => {
                self.log.tracker.memory.snapshots.insert(table.clone(), at);
                ReadOutcome::Finished { position: Some(self.position()) }
            }
        };
        match &outcome {
            ReadOutcome::Deferred(why) => self.contended.extend((why == CONTENDED).then(|| (table, Instant::now()))),
            outcome => drop(self.being_read.insert(table, matches!(outcome, ReadOutcome::Finished { .. }))),
        }
        Ok(outcome)
    }

    async fn fetch(
        &mut self,
        table: &TableSchema,
        keys: &Rows<ColumnId>,
        columns: &[ColumnId],
    ) -> Result<Option<Rows<ColumnId>>> {
        if !self.log.tracker.is_current(table) {
            return Ok(None);
        }
        let most_bytes = self.batch_bytes;
        self.reader().fetch(table, keys, columns, most_bytes).await
    }

    async fn close(self: Box<Self>) {
        self.dump.close().await;
        for conn in self.spare.into_iter().chain([self.control]) {
            let _ = conn.disconnect().await;
        }
    }
}
