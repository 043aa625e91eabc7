//! The YAML's keys. Nothing here derives `Debug`, since URLs hold passwords.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    #[serde(default)]
    pub sinks: BTreeMap<String, SinkEntry>,
    #[serde(default)]
    pub sources: BTreeMap<String, SourceEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a `type`")]
pub struct SinkEntry {
    #[serde(rename = "type")]
    pub kind: String,
    pub path: Option<PathBuf>,
    pub memory_limit: Option<bytesize::ByteSize>,
    pub compress_text: Option<bool>,
    pub url: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a `type`")]
pub struct SourceEntry {
    #[serde(rename = "type")]
    pub kind: String,
    pub url: Option<String>,
    pub path: Option<PathBuf>,
    pub slot: Option<String>,
    pub publication: Option<String>,
    pub sink: Option<String>,
    pub target_schema: Option<String>,
    pub capture: Option<String>,
    #[serde(default, with = "humantime_serde")]
    pub interval: Option<Duration>,
    pub include: Option<Vec<String>>,
    #[serde(default)]
    pub exclude: Vec<String>,
    #[serde(default)]
    pub reread: Reread,
    #[serde(default)]
    pub drift: Drift,
    #[serde(default)]
    pub tables: BTreeMap<String, Table>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
pub struct Reread {
    pub connections: Option<NonZeroUsize>,
    pub rows_per_second: Option<NonZeroU64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
pub struct Drift {
    pub backfill: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
pub struct Table {
    #[serde(default)]
    pub drift: Drift,
}
