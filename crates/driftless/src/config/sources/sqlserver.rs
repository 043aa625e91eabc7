//! `type: sqlserver`

use std::sync::Arc;

use driftless_connector::Selection;
use driftless_connector::source::Source;
use driftless_source_sqlserver::{Endpoint, source};

use super::{Built, Failure, Kind, Section, SourceEntry};

pub const KIND: Kind = Kind { name: "sqlserver", capture: "change_tracking", keys: &["url"], build };

fn build(section: &Section, entry: &SourceEntry, selection: Selection) -> Result<Built<dyn Source>, Failure> {
    let url = section.required("url", &entry.url)?;
    let endpoint = Endpoint::parse(url, section.folder()).map_err(|message| section.error("url", message))?;
    Ok(Built { address: endpoint.to_string(), connector: Arc::new(source(endpoint, selection)) })
}
