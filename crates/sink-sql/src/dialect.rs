//! What differs between SQL warehouses.

use async_trait::async_trait;
use driftless_connector::sink::Answer;
use driftless_connector::{Error, Problem, Result, Rows};
use driftless_schema::{Limits, LogicalType, SinkName, Widening};
use tokio::sync::mpsc;

#[async_trait]
pub trait Dialect: Send + Sync {
    fn limits(&self) -> Limits;

    fn type_name(&self, ty: &LogicalType) -> String;

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn table(&self, name: &SinkName) -> String {
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.table))
    }

    fn literal(&self, text: &str) -> String;

    /// SQL for `value` in another type. It may not fail for a wider type, nor for the way back from one.
    fn retyped(&self, value: &str, widening: &Widening) -> String;

    /// SQL for one text that is equal for two rows exactly if all of `texts` are, NULLs included.
    fn fingerprint(&self, texts: &[String]) -> String;

    /// The hidden column that identifies a row within a statement.
    fn row_id(&self) -> &'static str;

    /// Whether tables have a primary key, and rows are updated through it. If not, they are deleted and appended.
    fn has_indexed_keys(&self) -> bool;

    /// `false` for a file that the first write will create.
    fn exists(&self) -> bool {
        true
    }

    async fn check(&self) -> Result<Vec<Problem>>;

    async fn connect(&self) -> Result<Box<dyn Session>>;

    /// Lets go of whatever is still held, once all sessions are dropped.
    async fn close(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// All work happens in a transaction, which dropping the session rolls back.
#[async_trait]
pub trait Session: Send {
    async fn begin(&mut self, access: Access) -> Result<()>;

    async fn commit(&mut self) -> Result<()>;

    /// Runs one statement, and gives the number of rows that it changed.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// Runs one query, and gives its cells as text.
    async fn query(&mut self, sql: &str) -> Result<Answer>;

    /// Runs a query whose result has these columns, and sends its rows as they come.
    async fn scan(
        &mut self,
        sql: &str,
        columns: Vec<(String, LogicalType)>,
        chunks: mpsc::Sender<Rows<String>>,
    ) -> Result<()>;

    /// Appends in bulk.
    async fn load(&mut self, table: &SinkName, rows: Rows<String>) -> Result<()>;

    /// Appends in bulk; or, if a key is taken, appends nothing and says `false`. Only used with indexed keys.
    async fn load_unless_taken(&mut self, _table: &SinkName, _rows: Rows<String>) -> Result<bool> {
        Ok(false)
    }

    /// Puts `rows` in a temporary table with the given column definitions, valid until the next call, and names it.
    async fn stage(&mut self, definitions: &str, rows: Rows<String>) -> Result<String>;

    /// Runs the `ddl` that changes a column's type, so that what depends on the column survives.
    async fn widen(&mut self, _table: &SinkName, _column: &str, ddl: &str) -> Result<()> {
        self.execute(ddl).await.map(drop)
    }

    /// `false` if nobody can have written to the warehouse since this session last looked.
    async fn may_have_changed(&mut self) -> bool {
        true
    }

    /// Runs a query that gives one integer.
    async fn number(&mut self, sql: &str) -> Result<i64> {
        let answer = self.query(sql).await?;
        let cell = answer.rows.first().and_then(|row| row.first()?.as_ref()?.parse().ok());
        cell.ok_or_else(|| Error::fatal(format!("expected a number from {sql}")))
    }
}
