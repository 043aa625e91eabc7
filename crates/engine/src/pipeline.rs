//! One source's task: it runs sessions, and decides what each error calls for.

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
use crate::{Event, Kind, Observer, Settings};

/// With the back-off below, `--once` gives up on an outage after about 15 seconds.
const ONCE_RETRIES: usize = 6;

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
    /// The table at which it failed, which then waits its turn behind all others.
    troubled: Option<TableName>,
}

impl Run {
    fn new(mode: Mode, fence: Option<i64>) -> Self {
        Self { mode, started_at: Utc::now(), fence, faults: Faults::new(), worked: false, troubled: None }
    }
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
        let mut run = Run::new(mode, None);
        loop {
            let error = match self.session(&mut run, stop).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            run.troubled = error.table.clone();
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

    /// Catches up under the fence of whichever daemon has it, for a command. Fails if that daemon has the source's log.
    pub(crate) async fn catch_up_as_guest(&self, fence: i64) -> Result<()> {
        self.session(&mut Run::new(Mode::Once, Some(fence)), &CancellationToken::new()).await.map(drop)
    }

    /// Stopping drops the session wherever it is: what it had not committed is delivered again next time.
    async fn session(&self, run: &mut Run, stop: &CancellationToken) -> Result<Outcome> {
        let open = Session::open(self, &mut run.fence, run.faults.clone());
        let Some(mut session) = stop.run_until_cancelled(open).await.transpose()? else {
            return Ok(Outcome::default());
        };
        let outcome = stop.run_until_cancelled(session.run(run.mode, run.started_at, run.troubled.as_ref())).await;
        run.worked = session.has_caught_up;
        session.close().await;
        outcome.unwrap_or_else(|| Ok(Outcome::default()))
    }

    fn announce(&self, kind: Kind, error: &Error, sequel: &str) {
        let event = Event::new(kind, &self.settings.name, format!("{error}{sequel}"));
        self.observer.event(Event { table: error.table.as_ref().map(TableName::to_string), ..event });
    }
}
