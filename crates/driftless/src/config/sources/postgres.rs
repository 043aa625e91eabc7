//! `type: postgres`

use std::sync::Arc;

use driftless_connector::Selection;
use driftless_connector::source::Source;
use driftless_source_postgres::{Options, PostgresSource};

use super::{Built, Failure, Kind, Section, SourceEntry};

pub const KIND: Kind = Kind { name: "postgres", capture: "log", keys: &["url", "slot", "publication"], build };

fn build(section: &Section, entry: &SourceEntry, selection: Selection) -> Result<Built<dyn Source>, Failure> {
    let endpoint = section.postgres_endpoint(&entry.url)?;
    let (name, slot, publication) = (section.name.to_owned(), entry.slot.clone(), entry.publication.clone());
    let address = endpoint.to_string();
    Ok(Built {
        connector: Arc::new(PostgresSource::new(Options { name, endpoint, selection, slot, publication })),
        address,
    })
}
