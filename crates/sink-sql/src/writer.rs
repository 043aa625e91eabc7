//! Carries out steps in one session.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use driftless_connector::sink::{Checkpoint, Guard, Step, StoredStream, Writer};
use driftless_connector::{Error, Result};
use driftless_schema::{Alteration, Layout};

use crate::rows::TableWriter;
use crate::{Access, Dialect, Session, ddl, state};

pub struct SqlWriter {
    dialect: Arc<dyn Dialect>,
    session: Box<dyn Session>,

    /// The open transaction's stream.
    open: Option<String>,
}

impl SqlWriter {
    pub fn new(dialect: Arc<dyn Dialect>, session: Box<dyn Session>) -> Self {
        Self { dialect, session, open: None }
    }

    async fn define(&mut self, layout: &Layout, step: &Step, sql: &str) -> Result<()> {
        let (dialect, session) = (&*self.dialect, &mut *self.session);
        match step {
            Step::Alter(Alteration::Widen(widening)) => {
                return session.widen(&layout.name, &widening.column, sql).await;
            }
            Step::Create | Step::RenameFrom(_) if ddl::table_exists(dialect, session, &layout.name).await? => {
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

    async fn begin(&mut self, guard: &Guard) -> Result<()> {
        self.begin_unguarded(&guard.stream).await?;
        let verdict = state::verify(&*self.dialect, &mut *self.session, guard).await;
        if verdict.is_err() {
            self.open = None;
            return self.end(verdict).await;
        }
        Ok(())
    }

    async fn begin_unguarded(&mut self, stream: &str) -> Result<()> {
        self.session.begin(Access::Write).await?;
        state::lock(&*self.dialect, &mut *self.session, stream).await?;
        self.open = Some(stream.to_owned());
        Ok(())
    }

    async fn apply(&mut self, layout: &Layout, step: Step, stamp: DateTime<Utc>) -> Result<()> {
        self.open.as_ref().ok_or_else(no_transaction)?;
        if let Some(sql) = ddl::statement(&*self.dialect, layout, &step) {
            return self.define(layout, &step, &sql).await;
        }
        let dialect = &*self.dialect;
        let mut table = TableWriter::new(dialect, &mut *self.session, layout, stamp);
        match step {
            Step::Alter(Alteration::FillFromColumn { column, from }) => {
                table.fill(&column, &dialect.quote(&from)).await
            }
            Step::Alter(Alteration::FillWithConstant { column, ty, value }) => {
                table.fill(&column, &format!("CAST({} AS {})", dialect.literal(&value), dialect.type_name(&ty))).await
            }
            Step::Alter(Alteration::Clear { column }) => table.fill(&column, "NULL").await,
            Step::Create
            | Step::Drop
            | Step::RenameFrom(_)
            | Step::Alias(_)
            | Step::DropAlias(_)
            | Step::Alter(_)
            | Step::DeclareKey
            | Step::WithdrawKey(_) => Ok(()),
            Step::CopyFrom(original) => table.copy_from(&original).await,
            Step::Truncate => table.retire(None, "true").await,
            Step::Append(rows) => table.append(rows).await,
            Step::Merge { deleted, updated, inserted } => table.merge(deleted, updated, inserted).await,
            Step::Patch { rows, unchanged } => table.patch(rows, unchanged).await,
            Step::Versions { ended, rows, unchanged } => table.add_versions(ended, rows, unchanged).await,
            Step::Backfill { rows, since } => table.backfill(rows, since).await,
            Step::Restate { rows, expected_new } => table.restate(rows, expected_new).await,
            Step::EndRestate { began } => table.end_restate(began).await,
            Step::Sweep(before) => table.sweep(before).await,
            Step::DeleteCopies(rows) => table.delete_copies(rows).await,
            Step::BeginSwap { matching } => table.begin_swap(&matching).await,
            Step::EndSwap { matching } => table.end_swap(&matching).await,
            Step::SaveImages => table.save_images(None, "true").await,
            Step::DeleteBefore(column, time) => table.delete_by_time(column, "<", time).await,
            Step::DeleteFrom(column, time) => table.delete_by_time(column, ">=", time).await,
            Step::Restore(point) => table.restore(point).await,
            Step::Erase { key, unless_present } => table.erase(&key, unless_present).await,
        }
    }

    async fn commit(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let stream = self.open.take().ok_or_else(no_transaction)?;
        state::save(&*self.dialect, &mut *self.session, &stream, checkpoint).await?;
        self.session.commit().await
    }
}

fn no_transaction() -> Error {
    Error::fatal("the sink has no open transaction")
}
