//! One source's task: it runs sessions, and decides what each error calls for.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::{DateTime, Utc};
use driftless_connector::sink::Sink;
use driftless_connector::source::Source;
use driftless_connector::{Class, Error, Result};
use driftless_schema::TableName;
use tokio_util::sync::CancellationToken;

use crate::cache::Faults;
use crate::session::Session;
use crate::{Event, Kind, Observer};

/// With the back-off below, `--once` gives up on an outage after about 15 seconds.
const ONCE_RETRIES: usize = 6;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The source's name, which is also its stream's.
    pub name: String,
    pub interval: Duration,
    pub target_schema: Option<String>,
    /// How long a re-read may keep the stream waiting, and so the age of its snapshot.
    pub round: Duration,
    pub connections: usize,
    pub rows_per_second: Option<NonZeroU64>,
    pub backfill: bool,
    /// Overrides `backfill`, by `schema.table`.
    pub backfill_by_table: HashMap<String, bool>,
}

impl Settings {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            interval: Duration::from_secs(10),
            target_schema: None,
            round: Duration::from_secs(5),
            connections: 2,
            rows_per_second: None,
            backfill: true,
            backfill_by_table: HashMap::new(),
        }
    }

    pub(crate) fn backfills(&self, table: &TableName) -> bool {
        *self.backfill_by_table.get(&table.to_string()).unwrap_or(&self.backfill)
    }

    pub(crate) fn sink_schema(&self, table: &TableName) -> String {
        match (&self.target_schema, &table.schema) {
            (Some(target), _) => target.clone(),
            (None, Some(schema)) => format!("{}_{schema}", self.name),
            (None, None) => self.name.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Catch up to the present, loads and backfills too, and return.
    Once,
    Daemon,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub held: Vec<TableName>,
}

pub struct Pipeline {
    pub settings: Settings,
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub observer: Arc<dyn Observer>,
}

/// What outlasts a session.
struct Run {
    mode: Mode,
    started_at: DateTime<Utc>,
    fence: Option<i64>,
    faults: Faults,
    /// Whether the last session got as far as catching up.
    worked: bool,
}

impl Pipeline {
    /// Replicates until done, stopped, or met by an error that needs an operator. Each error is also announced.
    pub async fn run(&self, mode: Mode, stop: &CancellationToken) -> Result<Outcome> {
        let retries = if mode == Mode::Once { ONCE_RETRIES } else { usize::MAX };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(30))
            .with_max_times(retries);
        let mut delays = backoff.build();
        let mut run = Run { mode, started_at: Utc::now(), fence: None, faults: Faults::new(), worked: false };
        loop {
            let error = match self.session(&mut run, stop).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            let worked = std::mem::take(&mut run.worked);
            if worked {
                run.faults.clear();
                delays = if mode == Mode::Daemon { backoff.build() } else { delays };
            }
            let kind = if worked || error.table.is_some() { Kind::LoadFailed } else { Kind::MetadataFailed };
            match (error.class, &error.table) {
                (Class::Outdated, _) => {}
                (Class::Table, Some(table)) if !run.faults.contains_key(table) => {
                    run.faults.insert(table.clone(), error.message);
                }
                (Class::Transient, _) if let Some(delay) = delays.next() => {
                    self.announce(kind, &error, &format!(" (trying again in {delay:.2?})"));
                    stop.run_until_cancelled(tokio::time::sleep(delay)).await;
                }
                _ => {
                    self.announce(kind, &error, "");
                    return Err(error);
                }
            }
        }
    }

    /// Stopping drops the session wherever it is: what it had not committed is delivered again next time.
    async fn session(&self, run: &mut Run, stop: &CancellationToken) -> Result<Outcome> {
        let open = async {
            let mut writer = self.sink.writer().await?;
            let fence = match run.fence {
                Some(fence) => fence,
                None => *run.fence.insert(writer.take_fence(&self.settings.name).await?),
            };
            Session::open(self, writer, fence, run.faults.clone()).await
        };
        let Some(mut session) = stop.run_until_cancelled(open).await.transpose()? else {
            return Ok(Outcome::default());
        };
        let outcome = stop.run_until_cancelled(session.run(run.mode, run.started_at)).await;
        run.worked = session.has_caught_up;
        session.close().await;
        outcome.unwrap_or_else(|| Ok(Outcome::default()))
    }

    fn announce(&self, kind: Kind, error: &Error, sequel: &str) {
        let event = Event::new(kind, &self.settings.name, format!("{error}{sequel}"));
        self.observer.event(Event { table: error.table.as_ref().map(TableName::to_string), ..event });
    }
}
