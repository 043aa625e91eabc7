//! DuckDB as a sink, embedded.

mod append;
mod file;
mod session;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use driftless_connector::{Class, Error, Problem, Result};
use driftless_schema::LogicalType::{self, *};
use driftless_schema::{Limits, MAX_FIXED_PRECISION, Widening};
use driftless_sink_sql::{Access, Dialect, Session, SqlSink};
use file::File;

pub const DEFAULT_MEMORY_LIMIT: &str = "1GiB";

/// `memory_limit` is in DuckDB's notation; past it, DuckDB spills to a folder beside the file.
pub fn sink(path: PathBuf, memory_limit: String) -> SqlSink {
    SqlSink::new(DuckDb(Arc::new(File::new(path, memory_limit))))
}

struct DuckDb(Arc<File>);

#[async_trait]
impl Dialect for DuckDb {
    fn limits(&self) -> Limits {
        Limits {
            name_bytes: usize::MAX,
            folds_case: true,
            reserved: &["rowid"],
            decimal_precision: MAX_FIXED_PRECISION,
            has_unbounded_decimal: false,
            has_jsonb: false,
            text_holds_nul: true,
            batch_bytes: 24 << 20,
        }
    }

    fn type_name(&self, ty: &LogicalType) -> String {
        match ty {
            Text | Numeric => "VARCHAR".to_owned(),
            Bytes => "BLOB".to_owned(),
            Jsonb => "JSON".to_owned(),
            List(element) => format!("{}[]", self.type_name(element)),
            standard => standard.to_string().to_uppercase(),
        }
    }

    fn literal(&self, text: &str) -> String {
        literal(text)
    }

    fn widened(&self, value: &str, widening: &Widening) -> String {
        let value = match (&widening.from, &widening.to) {
            (List(_), Json | Text) => format!("to_json({value})"),
            (Bytes, _) => format!("lower(hex({value}))"),
            _ => value.to_owned(),
        };
        format!("CAST({value} AS {})", self.type_name(&widening.to))
    }

    fn fingerprint(&self, texts: &[String]) -> String {
        format!("CAST(to_json([{}]) AS VARCHAR)", texts.join(", "))
    }

    fn row_id(&self) -> &'static str {
        "rowid"
    }

    /// DuckDB would refuse to widen a key, and its index would have to fit in memory.
    fn has_indexed_keys(&self) -> bool {
        false
    }

    fn exists(&self) -> bool {
        self.0.path.exists()
    }

    async fn check(&self) -> Result<Vec<Problem>> {
        if self.exists() {
            self.connect().await?.begin(Access::Read).await?;
        }
        // Even a file that exists gets a write-ahead log beside it.
        let folder = self.0.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let refusal = tempfile::tempfile_in(folder).err();
        Ok(Vec::from_iter(
            refusal.map(|error| Problem::blocking(format!("cannot write in {}: {}", folder.display(), error.kind()))),
        ))
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::DuckSession::new(self.0.clone())))
    }

    async fn close(&self) {
        self.0.close().await;
    }
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''").replace('\0', "' || chr(0) || '"))
}

fn classify(error: duckdb::Error) -> Error {
    let message = error.to_string();
    let message = message.split("\n\nLINE ").next().unwrap_or_default().replace('\n', " ");
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if says(&["Out of Memory Error", "could not allocate", "failed to pin block", "failed to allocate"]) {
        let cause = message.split("Possible solutions").next().unwrap_or_default().trim_end();
        return Error::table(format!("{cause}: raise the sink's `memory_limit`"));
    }
    let is_transient = says(&["IO Error", "FATAL Error", "TransactionContext Error"]);
    Error::new(if is_transient { Class::Transient } else { Class::Table }, message)
}
