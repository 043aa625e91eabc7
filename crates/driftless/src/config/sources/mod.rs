//! Makes each `type` of source from its entry in the config.

mod mysql;
mod postgres;
mod sqlite;
mod sqlserver;

use driftless_connector::Selection;
use driftless_connector::source::Source;

use super::model::SourceEntry;
use super::{Built, Section};
use crate::exit::Failure;

struct Kind {
    name: &'static str,
    capture: &'static str,
    /// The keys that it takes, beyond those of every source.
    keys: &'static [&'static str],
    build: Build,
}

type Build = fn(&Section, &SourceEntry, Selection) -> Result<Built<dyn Source>, Failure>;

const KINDS: &[Kind] = &[postgres::KIND, mysql::KIND, sqlserver::KIND, sqlite::KIND];

pub fn build(section: &Section, entry: &SourceEntry, selection: Selection) -> Result<Built<dyn Source>, Failure> {
    let Some(kind) = KINDS.iter().find(|kind| kind.name == entry.kind) else {
        let known: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
        return Err(
            section.error("type", format!("unknown type `{}`; the known ones are {}", entry.kind, known.join(", ")))
        );
    };
    if entry.capture.as_ref().is_some_and(|capture| capture != kind.capture) {
        return Err(section.error("capture", format!("type {} captures only by `{}`", kind.name, kind.capture)));
    }
    let given = [
        ("url", entry.url.is_some()),
        ("path", entry.path.is_some()),
        ("slot", entry.slot.is_some()),
        ("publication", entry.publication.is_some()),
    ];
    section.only(kind.keys, &given)?;
    (kind.build)(section, entry, selection)
}
