//! `type: mysql`

use std::sync::Arc;

use driftless_connector::Selection;
use driftless_connector::source::Source;
use driftless_source_mysql::{Endpoint, MySqlSource, Options};

use super::{Built, Failure, Kind, Section, SourceEntry};

pub const KIND: Kind = Kind { name: "mysql", capture: "log", keys: &["url"], build };

fn build(section: &Section, entry: &SourceEntry, selection: Selection) -> Result<Built<dyn Source>, Failure> {
    let url = section.required("url", &entry.url)?;
    let endpoint = Endpoint::parse(url, section.folder()).map_err(|message| section.error("url", message))?;
    let address = endpoint.to_string();
    Ok(Built { connector: Arc::new(MySqlSource::new(Options { endpoint, selection })), address })
}
