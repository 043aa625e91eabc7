//! `driftless run`: one task for each source.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use driftless_connector::Class;
use driftless_connector::sink::Sink;
use driftless_engine::{Event, Kind, Mode, Observer, Pipeline};
use futures_util::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Context;
use super::verify::verify_every;
use crate::config::Config;
use crate::exit::{Exit, Failure};
use crate::log::Log;

/// While other sources work, one that needs an operator is tried again this often.
const RETRY_STOPPED: Duration = Duration::from_secs(60);

pub async fn run(context: &Context, once: bool) -> Result<Exit, Failure> {
    let Context { config, log } = context;
    let mode = if once { Mode::Once } else { Mode::Daemon };
    let stop = CancellationToken::new();
    stop_on_signal(stop.clone())?;
    let working = Arc::new(AtomicUsize::new(config.sources.len()));
    let (mut tasks, mut verifiers) = (JoinSet::new(), Vec::new());
    for configured in config.sources.values() {
        tasks.spawn(supervise(configured.pipeline(log.clone()), mode, working.clone(), stop.clone()));
        if let Some(period) = configured.verify_every().filter(|_| !once) {
            verifiers.push(verify_every(configured.pipeline(log.clone()), period));
        }
    }
    for (name, sink) in &config.sinks {
        stop.run_until_cancelled(report_orphans(config, name, &**sink, log)).await;
    }
    let is_verifying = !verifiers.is_empty();
    let exits = tokio::select! {
        exits = tasks.join_all() => exits,
        // They never end.
        _ = join_all(verifiers), if is_verifying => Vec::new(),
    };
    Ok([Exit::Failed, Exit::NeedsAttention].into_iter().find(|worst| exits.contains(worst)).unwrap_or(Exit::Fine))
}

/// The daemon fails only once no source works, so that one wrong password does not stop the rest.
async fn supervise(pipeline: Pipeline, mode: Mode, working: Arc<AtomicUsize>, stop: CancellationToken) -> Exit {
    loop {
        let error = match pipeline.run(mode, &stop).await {
            Ok(_) if mode == Mode::Once && stop.is_cancelled() => return Exit::Failed,
            Ok(outcome) => return Exit::attention_if(!outcome.held.is_empty()),
            Err(error) => error,
        };
        if mode == Mode::Once {
            return Exit::Failed;
        }
        if working.fetch_sub(1, Ordering::SeqCst) == 1 {
            stop.cancel();
            return Exit::Failed;
        }
        if error.class == Class::Fenced || stop.run_until_cancelled(tokio::time::sleep(RETRY_STOPPED)).await.is_none() {
            return Exit::Fine;
        }
        working.fetch_add(1, Ordering::SeqCst);
    }
}

fn stop_on_signal(stop: CancellationToken) -> Result<(), Failure> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::new)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::new)?;
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => stop.cancel(),
            _ = interrupt.recv() => stop.cancel(),
        }
    });
    Ok(())
}

/// A sink that cannot be read is reported by the sources that write to it.
async fn report_orphans(config: &Config, sink_name: &str, sink: &dyn Sink, log: &Log) {
    for stored in driftless_engine::commands::status(sink, false).await.unwrap_or_default() {
        let name = &stored.source;
        if stored.attached && config.sources.get(name).is_none_or(|source| source.sink_name != sink_name) {
            let message = format!(
                "it has state in sink {sink_name} but is not in this config. Unless another daemon runs it, its database keeps \
                 its log for it, and may fill its disk: put it back and run `driftless teardown {name}`, or drop its \
                 replication slot (driftless_{name}_…) with pg_drop_replication_slot"
            );
            log.event(Event::new(Kind::SourceOrphaned, name, message));
        }
    }
}
