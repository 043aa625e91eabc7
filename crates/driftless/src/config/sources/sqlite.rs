//! `type: sqlite`

use std::sync::Arc;

use driftless_connector::Selection;
use driftless_connector::source::Source;
use driftless_source_sqlite::Options;

use super::{Built, Failure, Kind, Section, SourceEntry};

pub const KIND: Kind = Kind { name: "sqlite", capture: "change_tracking", keys: &["path"], build };

fn build(section: &Section, entry: &SourceEntry, selection: Selection) -> Result<Built<dyn Source>, Failure> {
    let path = section.folder().join(section.required("path", &entry.path)?);
    let path = std::path::absolute(path).map_err(|error| section.error("path", error))?;
    let (name, address) = (section.name.to_owned(), path.display().to_string());
    Ok(Built { connector: Arc::new(driftless_source_sqlite::source(Options { name, path, selection })), address })
}
