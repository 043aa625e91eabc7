//! The config, checked and turned into connectors.

mod document;
mod expand;
mod model;
mod policy;
mod sinks;
mod sources;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use document::Document;
use driftless_connector::Selection;
use driftless_connector::sink::Sink;
use driftless_connector::source::Source;
use driftless_engine::{Observer, Pipeline, Settings};
use driftless_postgres::Endpoint;
use model::{Root, SourceEntry};

use crate::exit::Failure;

const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);

const TEN_YEARS_IN_SECONDS: u64 = 3653 * 24 * 3600;

pub struct Config {
    pub sinks: BTreeMap<String, Arc<dyn Sink>>,
    pub sources: BTreeMap<String, ConfiguredSource>,
    document: Document,
}

pub struct ConfiguredSource {
    settings: Settings,
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub sink_name: String,
    entry: SourceEntry,
}

impl ConfiguredSource {
    pub fn pipeline(&self, observer: Arc<dyn Observer>) -> Pipeline {
        Pipeline { settings: self.settings.clone(), source: self.source.clone(), sink: self.sink.clone(), observer }
    }

    pub fn verify_every(&self) -> Option<Duration> {
        self.entry.verify_every
    }
}

impl Config {
    /// Connects to nothing.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let (root, document) = Document::load::<Root>(path)?;
        for (key, is_empty) in [("sinks", root.sinks.is_empty()), ("sources", root.sources.is_empty())] {
            if is_empty {
                return Err(document.error(&[key], "at least one is needed"));
            }
        }
        let mut sinks: BTreeMap<String, Built<dyn Sink>> = BTreeMap::new();
        for (name, entry) in &root.sinks {
            let section = Section { document: &document, group: "sinks", name };
            let sink = sinks::build(&section, entry)?;
            if let Some((other, _)) = sinks.iter().find(|(_, other)| other.address == sink.address) {
                return Err(section
                    .error("type", format!("sink `{other}` is {} too; sources can share one sink", sink.address)));
            }
            sinks.insert(name.clone(), sink);
        }
        let mut sources = BTreeMap::new();
        for (name, entry) in &root.sources {
            let section = Section { document: &document, group: "sources", name };
            sources.insert(name.clone(), configure_source(&section, entry, &sinks)?);
        }
        Ok(Self { sinks: sinks.into_iter().map(|(name, sink)| (name, sink.connector)).collect(), sources, document })
    }

    /// The source `name` as it would be with another URL or, for a file, path.
    pub fn source_at(&self, name: &str, place: &str) -> Result<Arc<dyn Source>, Failure> {
        let mut entry = SourceEntry { slot: None, publication: None, ..self.source(name)?.entry.clone() };
        match &mut entry.path {
            Some(path) => *path = std::path::absolute(place).map_err(Failure::usage)?,
            None => entry.url = Some(place.to_owned()),
        }
        let section = Section { document: &self.document, group: "sources", name };
        let built = sources::build(&section, &entry, selection(&section, &entry)?);
        Ok(built.map_err(|failure| Failure::usage(format!("--against, in place of {}", failure.message)))?.connector)
    }

    pub fn source(&self, name: &str) -> Result<&ConfiguredSource, Failure> {
        let unknown = || Failure::usage(format!("the config has no source `{name}`; it has {}", names(&self.sources)));
        self.sources.get(name).ok_or_else(unknown)
    }
}

pub fn names<T>(entries: &BTreeMap<String, T>) -> String {
    entries.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn configure_source(
    section: &Section,
    entry: &SourceEntry,
    sinks: &BTreeMap<String, Built<dyn Sink>>,
) -> Result<ConfiguredSource, Failure> {
    let name = section.name;
    if name.is_empty() || name.starts_with('_') || !name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-') {
        let rule = "a source's name starts with a letter or digit, and has only those, _ and -";
        return Err(section.document.error(&[section.group, name], rule));
    }
    let source = sources::build(section, entry, selection(section, entry)?)?;
    let sink = match &entry.sink {
        Some(name) => sinks.get_key_value(name),
        None => sinks.first_key_value().filter(|_| sinks.len() == 1),
    };
    let (sink_name, sink) =
        sink.ok_or_else(|| section.error("sink", format!("name one of the sinks: {}", names(sinks))))?;
    if sink.address == source.address && entry.path.is_some() {
        return Err(section.error("path", "this is the sink's own file"));
    }
    Ok(ConfiguredSource {
        settings: settings(section, entry)?,
        source: source.connector,
        sink: sink.connector.clone(),
        sink_name: sink_name.clone(),
        entry: entry.clone(),
    })
}

fn selection(section: &Section, entry: &SourceEntry) -> Result<Selection, Failure> {
    Selection::new(entry.include.as_deref(), &[]).map_err(|error| section.error("include", error))?;
    Selection::new(entry.include.as_deref(), &entry.exclude).map_err(|error| section.error("exclude", error))
}

fn settings(section: &Section, entry: &SourceEntry) -> Result<Settings, Failure> {
    let defaults = Settings::new(section.name, Arc::new(driftless_sink_duckdb::Expressions::default()));
    let interval = entry.interval.unwrap_or(defaults.interval);
    if !INTERVALS.contains(&interval) {
        return Err(section.error("interval", "expected between 100ms and 24h"));
    }
    if entry.target_schema.as_ref().is_some_and(|schema| schema.is_empty() || schema.starts_with("_driftless")) {
        return Err(section.error("target_schema", "expected a name that does not start with _driftless"));
    }
    let keep_restore_points = entry.keep_restore_points.unwrap_or(defaults.keep_restore_points);
    for (key, period, least) in
        [("keep_restore_points", Some(keep_restore_points), 0), ("verify_every", entry.verify_every, 1)]
    {
        if period.is_some_and(|period| !(least..=TEN_YEARS_IN_SECONDS).contains(&period.as_secs())) {
            return Err(section.error(key, format!("expected between {least}s and 10 years")));
        }
    }
    let (policy, policy_by_table) = policy::build(section, entry)?;
    Ok(Settings {
        interval,
        target_schema: entry.target_schema.clone(),
        connections: entry.reread.connections.map_or(defaults.connections, usize::from),
        rows_per_second: entry.reread.rows_per_second,
        keep_restore_points,
        policy,
        policy_by_table,
        ..defaults
    })
}

/// A connector, and where it points, in a form that is equal for the same place and holds no secret.
struct Built<T: ?Sized> {
    connector: Arc<T>,
    address: String,
}

/// One source's or sink's entry, for errors that name its place.
struct Section<'a> {
    document: &'a Document,
    group: &'static str,
    name: &'a str,
}

impl Section<'_> {
    fn error(&self, key: &str, message: impl Display) -> Failure {
        self.error_at(&[key], message)
    }

    fn error_at(&self, keys: &[&str], message: impl Display) -> Failure {
        self.document.error(&[&[self.group, self.name], keys].concat(), message)
    }

    fn folder(&self) -> &Path {
        self.document.folder(&[self.group, self.name])
    }

    fn required<'v, T>(&self, key: &str, value: &'v Option<T>) -> Result<&'v T, Failure> {
        value.as_ref().ok_or_else(|| self.error(key, "this key is missing"))
    }

    fn postgres_endpoint(&self, url: &Option<String>) -> Result<Endpoint, Failure> {
        Endpoint::parse(self.required("url", url)?, self.folder()).map_err(|message| self.error("url", message))
    }

    /// Refuses a key that is `given` but belongs to another type.
    fn only(&self, allowed: &[&str], given: &[(&str, bool)]) -> Result<(), Failure> {
        match given.iter().find(|(key, is_given)| *is_given && !allowed.contains(key)) {
            Some((key, _)) => Err(self.error(key, format!("this type takes no such key, only {}", allowed.join(", ")))),
            None => Ok(()),
        }
    }
}
