//! The one target writer for SQL warehouses. A warehouse supplies a [`Dialect`]: its types, its bulk load, its sessions.

mod ddl;
mod dialect;
mod rows;
mod state;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
pub use dialect::{Access, Dialect, Session};
use driftless_connector::sink::{Answer, Sink, Step, StoredStream, VersionRecord, Writer};
use driftless_connector::{Problem, Result, Rows};
use driftless_schema::{Layout, Limits, SinkName};
use tokio::sync::{Mutex, mpsc};

pub struct SqlSink {
    dialect: Arc<dyn Dialect>,
    /// Keeps sources that start together from each creating the state's tables.
    setup: Mutex<()>,
}

impl SqlSink {
    pub fn new(dialect: impl Dialect + 'static) -> Self {
        Self { dialect: Arc::new(dialect), setup: Mutex::default() }
    }

    async fn reader(&self) -> Result<Box<dyn Session>> {
        let mut session = self.dialect.connect().await?;
        session.begin(Access::Read).await?;
        Ok(session)
    }
}

#[async_trait]
impl Sink for SqlSink {
    fn limits(&self) -> Limits {
        self.dialect.limits()
    }

    fn ddl(&self, table: &Layout, step: &Step) -> Vec<String> {
        ddl::statement(&*self.dialect, table, step).into_iter().collect()
    }

    async fn check(&self) -> Vec<Problem> {
        self.dialect.check().await.unwrap_or_else(|error| vec![Problem::blocking(error)])
    }

    async fn writer(&self) -> Result<Box<dyn Writer>> {
        let (mut session, _alone) = (self.dialect.connect().await?, self.setup.lock().await);
        session.begin(Access::Write).await?;
        state::ensure(&*self.dialect, &mut *session).await?;
        session.commit().await?;
        Ok(Box::new(writer::SqlWriter::new(self.dialect.clone(), session)))
    }

    async fn streams(&self) -> Result<Vec<StoredStream>> {
        if !self.dialect.exists() {
            return Ok(Vec::new());
        }
        state::load(&*self.dialect, &mut *self.reader().await?, None).await
    }

    async fn count_rows(&self, tables: &[SinkName]) -> Result<Vec<Option<u64>>> {
        let mut session = self.reader().await?;
        let mut counts = Vec::new();
        for table in tables {
            counts.push(match ddl::table_exists(&*self.dialect, &mut *session, table).await? {
                true => {
                    Some(session.number(&format!("SELECT count(*) FROM {}", self.dialect.table(table))).await? as u64)
                }
                false => None,
            });
        }
        Ok(counts)
    }

    async fn history(&self, stream: &str, key: &str) -> Result<Vec<VersionRecord>> {
        state::history(&*self.dialect, &mut *self.reader().await?, stream, key).await
    }

    async fn scan(&self, table: &Layout, columns: &[String], chunks: mpsc::Sender<Rows<String>>) -> Result<()> {
        let wanted = columns.iter().filter_map(|name| table.columns.iter().find(|column| column.name == *name));
        let typed = wanted.map(|column| (column.name.clone(), column.stored.clone())).collect();
        let selection = ddl::list(columns, |name| format!("t.{}", self.dialect.quote(name)));
        let sql =
            format!("SELECT {selection} FROM {} t WHERE {}", self.dialect.table(&table.name), rows::is_present(table));
        self.reader().await?.scan(&sql, typed, chunks).await
    }

    async fn query(&self, sql: &str) -> Result<Answer> {
        self.reader().await?.query(sql).await
    }

    async fn close(&self) {
        self.dialect.close().await;
    }
}
