//! The YAML's keys. Nothing here derives `Debug`, since URLs hold passwords.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use driftless_schema::{OnDroppedColumn, OnNew, OnRename, OnTruncate, OnTypeChange, TableMode};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    #[serde(default)]
    pub sinks: BTreeMap<String, SinkEntry>,
    #[serde(default)]
    pub sources: BTreeMap<String, SourceEntry>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a `type`")]
pub struct SinkEntry {
    #[serde(rename = "type")]
    pub kind: String,
    pub path: Option<PathBuf>,
    pub memory_limit: Option<bytesize::ByteSize>,
    pub compress_text: Option<bool>,
    pub url: Option<String>,
}

#[derive(Clone, Deserialize)]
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
    #[serde(default)]
    pub columns: Vec<RuleEntry>,
    pub hash_key: Option<String>,
    #[serde(default, with = "humantime_serde")]
    pub keep_restore_points: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub verify_every: Option<Duration>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
pub struct Reread {
    pub connections: Option<NonZeroUsize>,
    pub rows_per_second: Option<NonZeroU64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
pub struct Drift {
    pub refresh_metadata: Option<bool>,
    #[serde(default, deserialize_with = "word")]
    pub on_new_table: Option<OnNew>,
    #[serde(default, deserialize_with = "word")]
    pub on_new_column: Option<OnNew>,
    #[serde(default, deserialize_with = "word")]
    pub on_dropped_column: Option<OnDroppedColumn>,
    #[serde(default, deserialize_with = "word")]
    pub on_rename: Option<OnRename>,
    #[serde(default, deserialize_with = "word")]
    pub on_type_change: Option<OnTypeChange>,
    #[serde(default, deserialize_with = "word")]
    pub on_truncate: Option<OnTruncate>,
    pub backfill: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
pub struct Table {
    #[serde(default)]
    pub drift: Drift,
    #[serde(default, deserialize_with = "word")]
    pub mode: Option<TableMode>,
    pub required: Option<RequiredEntry>,
    #[serde(default)]
    pub optional: Vec<String>,
    pub projection: Option<Vec<String>>,
    #[serde(default)]
    pub columns: Vec<RuleEntry>,
    #[serde(default)]
    pub derive: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected `all` or a list of columns")]
pub enum RequiredEntry {
    Word(String),
    Names(Vec<String>),
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a `match`")]
pub struct RuleEntry {
    #[serde(rename = "match")]
    pub matcher: MatchEntry,
    #[serde(default)]
    pub exclude: bool,
    /// `true` for the source's `hash_key`, or else a key of its own.
    pub hash: Option<String>,
    pub rename: Option<String>,
    pub cast: Option<String>,
    pub expr: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping")]
pub struct MatchEntry {
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub ty: Option<String>,
    pub position: Option<NonZeroUsize>,
    pub drifted: Option<bool>,
    pub table: Option<String>,
    pub source: Option<String>,
}

/// Serde's own error for an unknown word lists the known ones, which that of `config` does not.
fn word<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(String::deserialize(deserializer)?.into_deserializer()).map(Some)
}
