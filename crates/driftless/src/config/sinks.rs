//! Makes each `type` of sink from its entry in the config.

use std::sync::Arc;

use driftless_connector::sink::Sink;

use super::model::SinkEntry;
use super::{Built, Section};
use crate::exit::Failure;

pub fn build(section: &Section, entry: &SinkEntry) -> Result<Built<dyn Sink>, Failure> {
    let given = [
        ("path", entry.path.is_some()),
        ("memory_limit", entry.memory_limit.is_some()),
        ("compress_text", entry.compress_text.is_some()),
        ("url", entry.url.is_some()),
    ];
    match entry.kind.as_str() {
        "duckdb" => {
            section.only(&["path", "memory_limit", "compress_text"], &given)?;
            let path = section.folder().join(section.required("path", &entry.path)?);
            let folder = std::path::absolute(&path).and_then(|path| path.parent().unwrap_or(&path).canonicalize());
            let path = path
                .canonicalize()
                .or_else(|_| folder.map(|folder| folder.join(path.file_name().unwrap_or_default())))
                .unwrap_or(path);
            let address = path.display().to_string();
            let mut options = driftless_sink_duckdb::Options::new(path);
            options.memory_limit = entry.memory_limit.map_or(options.memory_limit, |size| size.as_u64());
            options.compress_text = entry.compress_text.unwrap_or(options.compress_text);
            Ok(Built { connector: Arc::new(driftless_sink_duckdb::sink(options)), address })
        }
        "postgres" => {
            section.only(&["url"], &given)?;
            let endpoint = section.postgres_endpoint(&entry.url)?;
            Ok(Built { address: endpoint.to_string(), connector: Arc::new(driftless_sink_postgres::sink(endpoint)) })
        }
        other => {
            Err(section.error("type", format!("unknown type `{other}`; the types of sink are duckdb and postgres")))
        }
    }
}
