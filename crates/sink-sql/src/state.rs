//! The schema `_driftless`: checkpoints, the metadata cache and schema history.

use chrono::{DateTime, Utc};
use driftless_connector::sink::{Checkpoint, Completeness, Guard, StoredStream, TableRecord, VersionRecord};
use driftless_connector::{Class, Error, Result};
use driftless_schema::LogicalType::{self, *};
use driftless_schema::SinkName;

use crate::ddl::{definitions, ensure_schema, list, table_exists};
use crate::{Dialect, Session};

const SCHEMA: &str = "_driftless";

const STREAMS: &[(&str, LogicalType)] =
    &[("stream", Text), ("fence", Int64), ("revision", Int64), ("caught_up_at", TimestampTz), ("checkpoint", Text)];

const METADATA_CACHE: &[(&str, LogicalType)] = &[
    ("stream", Text),
    ("table_key", Text),
    ("source_table", Text),
    ("sink_schema", Text),
    ("sink_table", Text),
    ("state", Text),
    ("reason", Text),
    ("version", Int32),
    ("is_current", Boolean),
    ("complete_until", TimestampTz),
    ("entry", Text),
];

const SCHEMA_HISTORY: &[(&str, LogicalType)] = &[
    ("stream", Text),
    ("table_key", Text),
    ("source_table", Text),
    ("version", Int32),
    ("changed_at", TimestampTz),
    ("cause", Text),
    ("ddl", Text),
    ("definition", Text),
];

const TABLES_VIEW: &str = "CREATE VIEW _driftless.tables AS
    SELECT c.stream AS source, c.source_table, c.sink_schema, c.sink_table, c.state, c.reason, c.version,
        CASE WHEN c.is_current THEN s.caught_up_at ELSE c.complete_until END AS complete_until
    FROM _driftless.metadata_cache c JOIN _driftless.streams s ON s.stream = c.stream";

async fn exists(dialect: &dyn Dialect, session: &mut dyn Session) -> Result<bool> {
    table_exists(dialect, session, &SinkName { schema: SCHEMA.into(), table: "streams".into() }).await
}

pub async fn ensure(dialect: &dyn Dialect, session: &mut dyn Session) -> Result<()> {
    if !exists(dialect, session).await? {
        ensure_schema(dialect, session, SCHEMA).await?;
        let tables = [
            ("streams", STREAMS, "stream"),
            ("metadata_cache", METADATA_CACHE, "stream, table_key"),
            ("schema_history", SCHEMA_HISTORY, "stream, table_key, version"),
        ];
        for (name, columns, key) in tables {
            let columns = definitions(dialect, columns.iter().map(|(name, ty)| (*name, ty)));
            let key = if dialect.has_indexed_keys() { format!(", PRIMARY KEY ({key})") } else { String::new() };
            session.execute(&format!("CREATE TABLE _driftless.{name} ({columns}{key})")).await?;
        }
        session.execute(TABLES_VIEW).await?;
    }
    Ok(())
}

pub async fn take_fence(dialect: &dyn Dialect, session: &mut dyn Session, stream: &str) -> Result<i64> {
    let stream = dialect.literal(stream);
    if session.execute(&format!("UPDATE _driftless.streams SET fence = fence + 1 WHERE stream = {stream}")).await? == 0
    {
        session.execute(&format!("INSERT INTO _driftless.streams VALUES ({stream}, 1, 0, NULL, NULL)")).await?;
    }
    session.number(&format!("SELECT fence FROM _driftless.streams WHERE stream = {stream}")).await
}

/// One stream, or all of them.
pub async fn load(dialect: &dyn Dialect, session: &mut dyn Session, stream: Option<&str>) -> Result<Vec<StoredStream>> {
    if !exists(dialect, session).await? {
        return Ok(Vec::new());
    }
    let filter = stream.map(|stream| format!("WHERE stream = {}", dialect.literal(stream))).unwrap_or_default();
    let streams = session
        .query(&format!(
            "SELECT stream, fence, revision, \"checkpoint\" FROM _driftless.streams {filter} ORDER BY stream"
        ))
        .await?;
    let entries = session.query(&format!("SELECT stream, entry FROM _driftless.metadata_cache {filter}")).await?.rows;
    let stored = |row: Vec<Option<String>>| {
        let [Some(stream), Some(fence), Some(revision), state] = <[_; 4]>::try_from(row).ok()? else { return None };
        let tables = entries.iter().filter(|row| row[0].as_ref() == Some(&stream)).map(|row| row[1].clone());
        let tables = tables.collect::<Option<_>>()?;
        Some(StoredStream {
            guard: Guard { stream, fence: fence.parse().ok()?, revision: revision.parse().ok()? },
            state,
            tables,
        })
    };
    streams
        .rows
        .into_iter()
        .map(stored)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::fatal("the state in _driftless is damaged"))
}

pub async fn history(
    dialect: &dyn Dialect,
    session: &mut dyn Session,
    stream: &str,
    key: &str,
) -> Result<Vec<VersionRecord>> {
    let sql = format!(
        "SELECT source_table, version, changed_at, cause, ddl, definition FROM _driftless.schema_history \
         WHERE stream = {} AND table_key = {} ORDER BY version",
        dialect.literal(stream),
        dialect.literal(key)
    );
    let record = |row: Vec<Option<String>>| {
        let [source_table, version, time, cause, ddl, definition] =
            <[_; 6]>::try_from(row.into_iter().flatten().collect::<Vec<_>>()).ok()?;
        let changed_at = DateTime::parse_from_str(&time, "%Y-%m-%d %H:%M:%S%.f%#z").ok()?.to_utc();
        Some(VersionRecord {
            key: key.to_owned(),
            source_table,
            version: version.parse().ok()?,
            changed_at,
            cause,
            ddl,
            definition,
        })
    };
    session
        .query(&sql)
        .await?
        .rows
        .into_iter()
        .map(record)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::fatal("the history in _driftless is damaged"))
}

/// Keeps anyone else from committing to the stream until the transaction ends.
pub async fn lock(dialect: &dyn Dialect, session: &mut dyn Session, stream: &str) -> Result<()> {
    session
        .execute(&format!("UPDATE _driftless.streams SET fence = fence WHERE stream = {}", dialect.literal(stream)))
        .await
        .map(drop)
}

pub async fn verify(dialect: &dyn Dialect, session: &mut dyn Session, guard: &Guard) -> Result<()> {
    let (stream, fence) = (dialect.literal(&guard.stream), guard.fence);
    let sql = format!(
        "SELECT coalesce(max(revision), -1) FROM _driftless.streams WHERE stream = {stream} AND fence = {fence}"
    );
    match session.number(&sql).await? {
        -1 => Err(Error::fenced()),
        revision if revision != guard.revision => Err(Error::new(Class::Outdated, "a command changed the state")),
        _ => Ok(()),
    }
}

pub async fn save(
    dialect: &dyn Dialect,
    session: &mut dyn Session,
    stream: &str,
    checkpoint: Checkpoint,
) -> Result<()> {
    let Checkpoint { state, caught_up_at, tables, versions, removed } = checkpoint;
    let text = |text: &str| dialect.literal(text);
    let stream = text(stream);
    let update = format!(
        "UPDATE _driftless.streams SET \"checkpoint\" = {}, caught_up_at = {}, revision = revision + 1 WHERE stream = {stream}",
        text(&state),
        timestamp(dialect, caught_up_at)
    );
    session.execute(&update).await?;
    let keys = list(tables.iter().map(|table| &table.key).chain(&removed), |key| text(key));
    if !keys.is_empty() {
        session
            .execute(&format!(
                "DELETE FROM _driftless.metadata_cache WHERE stream = {stream} AND table_key IN ({keys})"
            ))
            .await?;
    }
    if !tables.is_empty() {
        let rows = list(&tables, |table| format!("({stream}, {})", cache_cells(dialect, table)));
        session.execute(&format!("INSERT INTO _driftless.metadata_cache VALUES {rows}")).await?;
    }
    if !versions.is_empty() {
        // A name that has left the cache and is taken again starts a new history.
        let restarted = list(versions.iter().filter(|version| version.version == 1), |version| text(&version.key));
        if !restarted.is_empty() {
            session
                .execute(&format!(
                    "DELETE FROM _driftless.schema_history WHERE stream = {stream} AND table_key IN ({restarted})"
                ))
                .await?;
        }
        let rows = list(&versions, |version| {
            let [key, table, cause, ddl, definition] =
                [&version.key, &version.source_table, &version.cause, &version.ddl, &version.definition]
                    .map(|cell| text(cell));
            format!(
                "({stream}, {key}, {table}, {}, {}, {cause}, {ddl}, {definition})",
                version.version,
                timestamp(dialect, Some(version.changed_at))
            )
        });
        session.execute(&format!("INSERT INTO _driftless.schema_history VALUES {rows}")).await?;
    }
    Ok(())
}

fn cache_cells(dialect: &dyn Dialect, table: &TableRecord) -> String {
    let text = |text: Option<&str>| text.map_or("NULL".to_owned(), |text| dialect.literal(text));
    let until = match table.complete {
        Completeness::Current => None,
        Completeness::Until(time) => time,
    };
    let cells = [
        text(Some(&table.key)),
        text(Some(&table.source_table)),
        text(table.sink_table.as_ref().map(|name| name.schema.as_str())),
        text(table.sink_table.as_ref().map(|name| name.table.as_str())),
        text(Some(table.status)),
        text(table.reason.as_deref()),
        table.version.to_string(),
        (table.complete == Completeness::Current).to_string(),
        timestamp(dialect, until),
        text(Some(&table.state)),
    ];
    cells.join(", ")
}

pub fn timestamp(dialect: &dyn Dialect, time: Option<DateTime<Utc>>) -> String {
    let text = time.map_or("NULL".to_owned(), |time| format!("'{}'", time.format("%Y-%m-%d %H:%M:%S%.6f+00")));
    format!("CAST({text} AS {})", dialect.type_name(&TimestampTz))
}
