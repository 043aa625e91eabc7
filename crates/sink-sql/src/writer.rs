//! Carries out steps in one session.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use driftless_connector::sink::{Checkpoint, Guard, Step, StoredStream, Writer};
use driftless_connector::{Error, Result};
use driftless_schema::{Alteration, Layout};
use tokio::sync::Mutex;

use crate::rows::{Kept, TableWriter};
use crate::{Access, Dialect, Session, ddl, state};

pub struct SqlWriter {
    dialect: Arc<dyn Dialect>,
    session: Box<dyn Session>,
    setup: Arc<Mutex<()>>,
    /// The open transaction's stream and stamp.
    open: Option<(String, DateTime<Utc>)>,
}

impl SqlWriter {
    pub fn new(dialect: Arc<dyn Dialect>, session: Box<dyn Session>, setup: Arc<Mutex<()>>) -> Self {
        Self { dialect, session, setup, open: None }
    }

    async fn define(&mut self, layout: &Layout, step: &Step, sql: &str) -> Result<()> {
        let (dialect, session) = (&*self.dialect, &mut *self.session);
        match step {
            Step::Alter(Alteration::Widen(widening)) => {
                return session.widen(&layout.name, &widening.column, sql).await;
            }
            Step::Create if ddl::table_exists(dialect, session, &layout.name).await? => {
                return Err(Error::table(format!(
                    "the sink already has a table {} that this source did not make: rename or drop it, or set `target_schema`",
                    layout.name
                )));
            }
            Step::Create => ddl::ensure_schema(dialect, session, &layout.name.schema).await?,
            _ => {}
        }
        session.execute(sql).await.map(drop)
    }

    /// Gives `outcome` once the transaction that led to it is over.
    async fn end<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let ended = self.session.commit().await;
        outcome.and_then(|value| ended.map(|()| value))
    }
}

#[async_trait]
impl Writer for SqlWriter {
    async fn take_fence(&mut self, stream: &str) -> Result<i64> {
        let _setup = self.setup.lock().await;
        self.session.begin(Access::Write).await?;
        let fence = state::take_fence(&*self.dialect, &mut *self.session, stream).await?;
        self.session.commit().await?;
        Ok(fence)
    }

    async fn load(&mut self, stream: &str) -> Result<Option<StoredStream>> {
        let is_open = self.open.is_some();
        if !is_open {
            self.session.begin(Access::Read).await?;
        }
        let stored = state::load(&*self.dialect, &mut *self.session, Some(stream)).await.map(|mut all| all.pop());
        if is_open { stored } else { self.end(stored).await }
    }

    async fn check_guard(&mut self, guard: &Guard) -> Result<()> {
        if !self.session.may_have_changed().await {
            return Ok(());
        }
        self.session.begin(Access::Read).await?;
        let verdict = state::verify(&*self.dialect, &mut *self.session, guard).await;
        self.end(verdict).await
    }

    async fn begin(&mut self, guard: &Guard, stamp: DateTime<Utc>) -> Result<()> {
        self.session.begin(Access::Write).await?;
        let locked = state::lock(&*self.dialect, &mut *self.session, guard).await;
        if locked.is_err() {
            return self.end(locked).await;
        }
        self.open = Some((guard.stream.clone(), stamp));
        Ok(())
    }

    async fn apply(&mut self, layout: &Layout, step: Step) -> Result<()> {
        let stamp = self.open.as_ref().ok_or_else(no_transaction)?.1;
        if let Some(sql) = ddl::statement(&*self.dialect, layout, &step) {
            return self.define(layout, &step, &sql).await;
        }
        let mut table = TableWriter::new(&*self.dialect, &mut *self.session, layout, stamp);
        match step {
            Step::Alter(Alteration::FillFromColumn { column, from }) => table.fill_from(&column, &from).await,
            Step::Alter(Alteration::FillWithConstant { column, ty, value }) => {
                table.fill_with(&column, &ty, &value).await
            }
            Step::Create | Step::Alter(_) | Step::DeclareKey | Step::WithdrawKey(_) => Ok(()),
            Step::CopyFrom(original) => table.copy_from(&original).await,
            Step::Truncate => table.delete_where("true").await,
            Step::Append(rows) => table.append(rows).await,
            Step::Merge { deleted, updated, inserted } => table.merge(deleted, updated, inserted).await,
            Step::Patch { rows, unchanged } => table.patch(rows, unchanged).await,
            Step::Backfill { rows, since } => table.backfill(rows, since).await,
            Step::Restate { rows, .. } if table.restates_by_appending() => table.append(rows).await,
            Step::Restate { rows, expected_new } => table.upsert(rows, Kept::Leave, expected_new).await,
            Step::EndRestate if table.restates_by_appending() => table.delete_superseded().await,
            Step::EndRestate => Ok(()),
            Step::Sweep(before) => table.sweep(before).await,
            Step::DeleteCopies(rows) => table.delete_copies(rows).await,
            Step::BeginSwap { matching } => table.begin_swap(&matching).await,
            Step::EndSwap { matching } => table.end_swap(&matching).await,
        }
    }

    async fn commit(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let (stream, stamp) = self.open.take().ok_or_else(no_transaction)?;
        state::save(&*self.dialect, &mut *self.session, &stream, stamp, checkpoint).await?;
        self.session.commit().await
    }
}

fn no_transaction() -> Error {
    Error::fatal("the sink has no open transaction")
}
