//! Makes each `type` of source and sink from its entry in the config.

use std::sync::Arc;

use driftless_connector::Selection;
use driftless_connector::sink::Sink;
use driftless_connector::source::Source;
use driftless_postgres::Endpoint;
use driftless_source_postgres::PostgresSource;

use super::Section;
use super::model::{SinkEntry, SourceEntry};
use crate::exit::Failure;

/// A connector, and where it points, in a form that is equal for the same place and holds no secret.
pub struct Built<T: ?Sized> {
    pub connector: Arc<T>,
    pub address: String,
}

pub fn sink(section: &Section, entry: &SinkEntry) -> Result<Built<dyn Sink>, Failure> {
    let given =
        [("path", entry.path.is_some()), ("memory_limit", entry.memory_limit.is_some()), ("url", entry.url.is_some())];
    match entry.kind.as_str() {
        "duckdb" => {
            section.only(&["path", "memory_limit"], &given)?;
            let path = section.folder().join(section.required("path", &entry.path)?);
            let path = path
                .canonicalize()
                .or_else(|_| std::path::absolute(&path))
                .map_err(|error| section.error("path", error))?;
            let memory_limit = entry.memory_limit.as_deref().unwrap_or(driftless_sink_duckdb::DEFAULT_MEMORY_LIMIT);
            let address = path.display().to_string();
            Ok(Built { connector: Arc::new(driftless_sink_duckdb::sink(path, memory_limit.to_owned())), address })
        }
        "postgres" => {
            section.only(&["url"], &given)?;
            let endpoint = postgres_endpoint(section, &entry.url)?;
            Ok(Built { address: endpoint.to_string(), connector: Arc::new(driftless_sink_postgres::sink(endpoint)) })
        }
        other => {
            Err(section.error("type", format!("unknown type `{other}`; the types of sink are duckdb and postgres")))
        }
    }
}

pub fn source(section: &Section, entry: &SourceEntry, selection: Selection) -> Result<Built<dyn Source>, Failure> {
    match entry.kind.as_str() {
        "postgres" => {
            only_capture(section, entry, "log")?;
            let endpoint = postgres_endpoint(section, &entry.url)?;
            let (name, slot, publication) = (section.name.to_owned(), entry.slot.clone(), entry.publication.clone());
            let address = endpoint.to_string();
            let options = driftless_source_postgres::Options { name, endpoint, selection, slot, publication };
            Ok(Built { connector: Arc::new(PostgresSource::new(options)), address })
        }
        other => Err(section.error("type", format!("unknown type `{other}`; the only type of source is postgres"))),
    }
}

fn only_capture(section: &Section, entry: &SourceEntry, method: &str) -> Result<(), Failure> {
    match entry.capture.as_ref().is_none_or(|capture| capture == method) {
        true => Ok(()),
        false => Err(section.error("capture", format!("type {} captures only by `{method}`", entry.kind))),
    }
}

fn postgres_endpoint(section: &Section, url: &Option<String>) -> Result<Endpoint, Failure> {
    Endpoint::parse(section.required("url", url)?, section.folder()).map_err(|message| section.error("url", message))
}
