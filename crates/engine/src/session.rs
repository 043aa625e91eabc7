//! One connection's worth of work: refresh, catch up, read a round, stream, and again.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use driftless_connector::sink::Guard;
use driftless_connector::source::{BatchEnd, Capture, Pause, Resume};
use driftless_connector::{Error, Result};
use driftless_schema::TableName;
use tokio::time::Instant;

use crate::cache::{Cache, Faults, Scope, Table};
use crate::ledger::Ledger;
use crate::reading::{Round, read_round, settle};
use crate::state::StreamState;
use crate::streaming::prepare;
use crate::{Event, Kind, Mode, Outcome, Pipeline};

/// The longest round under `rows_per_second`, which rests between rounds.
const PACED_ROUND: Duration = Duration::from_millis(250);
/// How long a transaction in the sink gathers the batches of a backlog.
const BACKLOG_COMMIT: Duration = Duration::from_secs(4);
/// How often a stream with no changes records that it is current.
const IDLE_COMMIT: Duration = Duration::from_secs(60);
const RETRY_DEFERRED: Duration = Duration::from_millis(250);
const WARN_DEFERRED: Duration = Duration::from_secs(10);
const COPY_EVERY: TimeDelta = TimeDelta::hours(1);

pub struct Session<'a> {
    pipeline: &'a Pipeline,
    cache: Cache,
    ledger: Ledger<'a>,
    capture: Box<dyn Capture>,
    refreshed_at: DateTime<Utc>,
    /// Whether a barrier was reached, which shows that source and sink both work.
    pub has_caught_up: bool,
    next_round: Instant,
    /// Since when each table's read has been put off, until that is announced.
    deferred: HashMap<TableName, Option<Instant>>,
}

impl<'a> Session<'a> {
    /// Opens the source where the stream's state left off, and holds the tables in `faults`.
    ///
    /// The fence is taken only once the source is open, so that a run which cannot have the log stops no daemon.
    pub async fn open(pipeline: &'a Pipeline, fence: &mut Option<i64>, faults: Faults) -> Result<Self> {
        let (name, mut writer) = (&pipeline.settings.name, pipeline.sink.writer().await?);
        let stored = writer.load(name).await?.unwrap_or_default();
        if fence.is_some_and(|fence| fence != stored.guard.fence) {
            return Err(Error::fenced());
        }
        let state = StreamState::of(&stored)?;
        let mut cache = Cache::load(&stored, state.caught_up_at)?;
        let batch_bytes = pipeline.sink.limits().batch_bytes;
        let capture = pipeline
            .source
            .open(Resume { position: state.position.clone(), tables: cache.reported(), batch_bytes })
            .await?;
        let fence = match fence {
            Some(fence) => *fence,
            None => *fence.insert(writer.take_fence(name).await?),
        };
        let mut ledger = Ledger::new(pipeline, writer, Guard { stream: name.clone(), fence, ..stored.guard }, state);
        let mut plan = ledger.plan();
        cache.resume(faults, &mut plan);
        ledger.apply(plan).await?;
        if ledger.has_news() {
            ledger.commit(cache.take_changed()?).await?;
        }
        let (refreshed_at, next_round) = (Utc::now(), Instant::now());
        Ok(Self {
            pipeline,
            cache,
            ledger,
            capture,
            refreshed_at,
            has_caught_up: false,
            next_round,
            deferred: HashMap::new(),
        })
    }

    pub async fn run(
        &mut self,
        mode: Mode,
        started_at: DateTime<Utc>,
        troubled: Option<&TableName>,
    ) -> Result<Outcome> {
        loop {
            let next_refresh = Instant::now() + self.pipeline.settings.interval;
            self.catch_up().await?;
            let copied_after = if mode == Mode::Once { started_at } else { Utc::now() - COPY_EVERY };
            let is_due =
                |table: &Table| table.is_active() && table.is_copied() && table.complete_until < Some(copied_after);
            self.cache.update_where(is_due, |table| table.reread(Scope::Table));

            let mut reading = self.cache.names_where(|table| table.is_active() && table.rereads.has_work());
            if reading.len() > 1 {
                reading.retain(|name| Some(name) != troubled);
            }
            if reading.is_empty() && mode == Mode::Once {
                self.commit(true).await?;
                let held = self.cache.names_where(|table| table.held_by().is_some());
                return Ok(Outcome { held });
            }
            if reading.is_empty() {
                self.stream(Some(next_refresh)).await?;
            } else if Instant::now() < self.next_round {
                self.stream(Some(self.next_round.min(next_refresh))).await?;
            } else {
                self.read(&reading).await?;
            }
        }
    }

    pub async fn close(self) {
        drop(self.ledger);
        self.capture.close().await;
    }

    async fn catch_up(&mut self) -> Result<()> {
        self.ledger.check_guard().await?;
        self.refreshed_at = Utc::now();
        self.capture.refresh().await?;
        self.stream(None).await?;
        if !std::mem::replace(&mut self.has_caught_up, true) {
            let message =
                format!("metadata resynced: {} tables", self.cache.iter().filter(|table| table.is_reported()).count());
            let Pipeline { settings, observer, .. } = self.pipeline;
            observer.event(Event::new(Kind::MetadataRefreshed, &settings.name, message));
            for name in settings
                .policy_by_table
                .keys()
                .filter(|name| self.cache.iter().all(|table| table.name().to_string() != **name))
            {
                let message = format!("the config has settings for {name}, but no replicated table has that name");
                observer.event(Event::new(Kind::LoadWarning, &settings.name, message));
            }
        }
        Ok(())
    }

    /// Applies changes until that time, or else until the barrier. Leaves no transaction open.
    async fn stream(&mut self, until: Option<Instant>) -> Result<()> {
        let idle_until = until.unwrap_or_else(Instant::now);
        let mut batch = self.capture.next(idle_until).await?;
        loop {
            let mut plan = self.ledger.plan();
            prepare(batch.items, &mut self.cache, &mut *self.capture, &mut plan).await?;
            let is_over = until.is_some_and(|until| Instant::now() >= until);
            let is_fresh = self.ledger.open_since.is_none_or(|since| since.elapsed() < BACKLOG_COMMIT);
            let (position, pause) = match batch.end {
                BatchEnd::At(position, pause) if pause != Pause::Full || is_over || !is_fresh => (position, pause),
                _ => {
                    batch = tokio::try_join!(self.capture.next(idle_until), self.ledger.apply(plan))?.0;
                    continue;
                }
            };
            if pause == Pause::Barrier {
                let has_settling = |table: &Table| table.is_active() && table.rereads.has_settling();
                self.cache.update_where(has_settling, |table| settle(table, &mut plan));
                let expiry = plan.stamp - self.pipeline.settings.keep_restore_points;
                self.cache.update_where(
                    |table| table.has_restore_point_before(expiry),
                    |table| table.expire_restore_points(expiry, &mut plan),
                );
            }
            self.ledger.apply(plan).await?;
            if pause == Pause::Barrier {
                self.ledger.state.caught_up_at = Some(self.refreshed_at);
                self.ledger.state.proven_before = self.ledger.next_stamp();
                self.ledger.state.is_thawed = false;
                self.cache.mark_complete(Some(self.refreshed_at));
            }
            self.ledger.state.position = Some(position);
            let is_first = pause == Pause::Barrier && !self.has_caught_up;
            let is_due = pause == Pause::AwaitsAcknowledgement || self.ledger.committed_at.elapsed() >= IDLE_COMMIT;
            self.commit(is_first || is_due).await?;
            if is_over || until.is_none() && pause == Pause::Barrier {
                return Ok(());
            }
            batch = self.capture.next(idle_until).await?;
        }
    }

    /// One round of re-reads, shared by as many of `tables` as it has time for.
    async fn read(&mut self, tables: &[TableName]) -> Result<()> {
        let rate = self.pipeline.settings.rows_per_second;
        let began = Instant::now();
        let round = self.pipeline.settings.round;
        let until = began + if rate.is_some() { PACED_ROUND.min(round) } else { round };
        let mut rows_read = None;
        for name in tables {
            if rows_read.is_some() && Instant::now() >= until {
                break;
            }
            let Some(table) = self.cache.named(name) else { continue };
            let round = read_round(self.pipeline, table, &mut *self.capture, &mut self.ledger, until).await;
            match round.map_err(|error| error.at(name))? {
                Round::Read { rows } => {
                    self.deferred.remove(name);
                    *rows_read.get_or_insert(0) += rows;
                }
                Round::Deferred(why) => self.note_deferred(name, &why),
            }
        }
        self.next_round = match (rows_read, rate) {
            (None, _) => Instant::now() + RETRY_DEFERRED,
            (Some(rows), Some(rate)) => began + Duration::from_secs_f64(rows as f64 / rate.get() as f64),
            (Some(_), None) => began,
        };
        self.commit(false).await
    }

    fn note_deferred(&mut self, table: &TableName, why: &str) {
        let since = self.deferred.entry(table.clone()).or_insert_with(|| Some(Instant::now()));
        if since.take_if(|since| since.elapsed() >= WARN_DEFERRED).is_some() {
            let message = format!("waiting to read the table: {why}");
            self.pipeline
                .observer
                .event(Event::new(Kind::LoadWarning, &self.pipeline.settings.name, message).table(table));
        }
    }

    /// Commits if anything changed or `even_if_idle`, and only then lets the source go of its log.
    async fn commit(&mut self, even_if_idle: bool) -> Result<()> {
        let changed = self.cache.take_changed()?;
        if !even_if_idle && changed.is_empty() && !self.ledger.has_news() {
            return Ok(());
        }
        self.ledger.commit(changed).await?;
        match &self.ledger.state.position {
            Some(position) => self.capture.acknowledge(position).await,
            None => Ok(()),
        }
    }
}
