//! One source's transactions. DuckDB's calls block, so each runs on a thread of its own.

use std::sync::Arc;

use async_trait::async_trait;
use driftless_connector::sink::Answer;
use driftless_connector::{Error, Result, Rows};
use driftless_schema::{LogicalType, SinkName};
use driftless_sink_sql::{Access, Session};
use duckdb::{Connection, InterruptHandle};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::append::append;
use crate::file::{CATALOG, File, Lease};
use crate::{classify, literal};

const STAGE: &str = "driftless_stage";

pub struct DuckSession {
    file: Arc<File>,
    lease: Option<Lease>,
    /// Set while a call runs, so that dropping the session cuts it short.
    running: Option<Arc<InterruptHandle>>,
    foreign_writes_seen: Option<u64>,
}

impl DuckSession {
    pub fn new(file: Arc<File>) -> Self {
        Self { file, lease: None, running: None, foreign_writes_seen: None }
    }

    async fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> duckdb::Result<T> + Send + 'static,
    ) -> Result<T> {
        let lease = self.lease.take().ok_or_else(|| Error::fatal("the sink has no open transaction"))?;
        self.running = Some(lease.connection.interrupt_handle());
        let (outcome, lease) = spawn_blocking(move || (work(&lease.connection), lease)).await?;
        (self.lease, self.running) = (Some(lease), None);
        outcome.map_err(|error| self.file.explain(classify(error)))
    }
}

impl Drop for DuckSession {
    fn drop(&mut self) {
        self.running.iter().for_each(|call| call.interrupt());
    }
}

#[async_trait]
impl Session for DuckSession {
    async fn begin(&mut self, access: Access) -> Result<()> {
        self.lease = Some(self.file.lease(access).await?);
        let mode = if access == Access::Read { "READ ONLY" } else { "" };
        let memory = if access == Access::Write {
            format!("SET memory_limit = '{}B';", self.file.memory())
        } else {
            String::new()
        };
        let begin = format!("{memory} USE {CATALOG}; BEGIN TRANSACTION {mode}");
        self.call(move |connection| connection.execute_batch(&begin)).await
    }

    async fn commit(&mut self) -> Result<()> {
        let outcome = self.call(|connection| connection.execute_batch("COMMIT")).await;
        self.lease = None;
        outcome
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        let sql = sql.to_owned();
        self.call(move |connection| connection.execute(&sql, [])).await.map(|rows| rows as u64)
    }

    async fn query(&mut self, sql: &str) -> Result<Answer> {
        // `query` takes one SELECT and nothing else.
        let sql = format!("SELECT CAST(COLUMNS(*) AS VARCHAR) FROM query({})", literal(sql));
        self.call(move |connection| {
            let mut statement = connection.prepare(&sql)?;
            let rows = statement
                .query_map([], |row| (0..row.as_ref().column_count()).map(|index| row.get(index)).collect())?;
            let rows = rows.collect::<duckdb::Result<_>>()?;
            Ok(Answer { columns: statement.column_names(), rows })
        })
        .await
    }

    async fn scan(
        &mut self,
        sql: &str,
        columns: Vec<(String, LogicalType)>,
        chunks: mpsc::Sender<Rows<String>>,
    ) -> Result<()> {
        let (sql, send) = (sql.to_owned(), move |rows| chunks.blocking_send(rows).map_err(Error::transient));
        self.call(move |connection| {
            connection.execute_batch("SET arrow_lossless_conversion = true")?;
            Ok(crate::scan::stream(connection, &sql, &columns, send))
        })
        .await?
    }

    async fn load(&mut self, table: &SinkName, rows: Rows<String>) -> Result<()> {
        let SinkName { schema, table } = table.clone();
        self.call(move |connection| append(connection, [CATALOG, &schema, &table], &rows)).await
    }

    async fn stage(&mut self, definitions: &str, rows: Rows<String>) -> Result<String> {
        let create = format!("CREATE OR REPLACE TEMPORARY TABLE {STAGE} ({definitions})");
        self.call(move |connection| {
            connection.execute_batch(&create)?;
            append(connection, ["temp", "main", STAGE], &rows)
        })
        .await?;
        Ok(format!("temp.main.{STAGE}"))
    }

    async fn may_have_changed(&mut self) -> bool {
        let writes = Some(self.file.foreign_writes().await);
        std::mem::replace(&mut self.foreign_writes_seen, writes) != writes
    }
}
