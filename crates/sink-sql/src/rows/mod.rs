//! The statements that write one table's rows. In all of them the table is `t` and the staged rows are `s`.

mod keyless;
mod undo;
mod versions;

use std::sync::Arc;

use arrow::array::BooleanArray;
use chrono::{DateTime, Utc};
use driftless_connector::{Result, Rows, Values};
use driftless_schema::{DELETED_AT, Layout, LogicalType, SYNCED_AT, SinkName, TableMode, VALID_FROM, VALID_TO};

use crate::ddl::{definitions, list};
use crate::state::timestamp;
use crate::{Dialect, Session};

/// What an update does to the columns that the source no longer has.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Clear,
    Leave,
}

/// The condition that a row of `t` stands for one that the source has now.
pub fn is_present(layout: &Layout) -> String {
    match layout.mode {
        TableMode::SoftDelete => format!("t.{DELETED_AT} IS NULL"),
        TableMode::History => format!("t.{VALID_TO} IS NULL"),
        TableMode::Mirror | TableMode::Append => "true".to_owned(),
    }
}

pub struct TableWriter<'a> {
    dialect: &'a dyn Dialect,
    session: &'a mut dyn Session,
    layout: &'a Layout,
    table: String,
    stamp: DateTime<Utc>,
}

impl<'a> TableWriter<'a> {
    pub fn new(
        dialect: &'a dyn Dialect,
        session: &'a mut dyn Session,
        layout: &'a Layout,
        stamp: DateTime<Utc>,
    ) -> Self {
        Self { dialect, session, layout, table: dialect.table(&layout.name), stamp }
    }

    pub async fn append(&mut self, rows: Rows<String>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let rows = self.stamped(rows);
        self.session.load(&self.layout.name, rows).await
    }

    pub async fn merge(&mut self, deleted: Rows<String>, updated: Rows<String>, inserted: Rows<String>) -> Result<()> {
        if self.dialect.has_indexed_keys() || self.layout.mode != TableMode::Mirror {
            self.retire_keys(deleted).await?;
            self.upsert(updated, Kept::Clear, false).await?;
            return self.upsert(inserted, Kept::Clear, true).await;
        }
        let key = &self.layout.key;
        self.retire_keys(Rows::concat(&[deleted, updated.project(key), inserted.project(key)])?).await?;
        self.append(updated).await?;
        self.append(inserted).await
    }

    pub async fn patch(&mut self, rows: Rows<String>, unchanged: Vec<(String, BooleanArray)>) -> Result<()> {
        let (stage, values) = self.stage_sparse(rows, unchanged).await?;
        self.update(Some(&stage), self.assignments(values, Kept::Clear), &self.same_present_key()).await.map(drop)
    }

    pub async fn backfill(&mut self, rows: Rows<String>, since: Option<DateTime<Utc>>) -> Result<()> {
        let is_recent = since.map_or("true".to_owned(), |since| format!("t.{SYNCED_AT} >= {}", self.time(since)));
        // Most re-reads only confirm what the sink has, and a row that is left alone costs no write and no image.
        let cells = rows.columns.iter().filter(|(name, _)| !self.layout.key.contains(name));
        let differs: String = cells.map(|(name, values)| self.differs(name, &values.ty) + " OR ").collect();
        let (stage, values) = self.stage_sparse(rows, Vec::new()).await?;
        let condition = format!("{} AND {is_recent} AND ({differs}false)", self.same_present_key());
        self.update(Some(&stage), self.assignments(values, Kept::Leave), &condition).await.map(drop)
    }

    pub async fn restate(&mut self, rows: Rows<String>, expected_new: bool) -> Result<()> {
        match self.layout.mode {
            mode if mode.keeps_versions() => self.restate_versions(rows).await,
            _ if self.restates_by_appending() => self.append(rows).await,
            _ => self.upsert(rows, Kept::Leave, expected_new).await,
        }
    }

    pub async fn end_restate(&mut self, began: DateTime<Utc>) -> Result<()> {
        if !self.restates_by_appending() {
            return Ok(());
        }
        let began = self.time(began);
        let condition = format!("{} AND t.{SYNCED_AT} < {began} AND s.{SYNCED_AT} >= {began}", self.same_key());
        self.retire(Some(&self.table.clone()), &condition).await
    }

    /// Sets a column in every row. The engine has had the images saved.
    pub async fn fill(&mut self, column: &str, value: &str) -> Result<()> {
        self.execute(format!(
            "UPDATE {} SET {} = {value}, {SYNCED_AT} = {}",
            self.table,
            self.quote(column),
            self.now()
        ))
        .await
    }

    pub async fn copy_from(&mut self, original: &SinkName) -> Result<()> {
        let columns =
            list(self.layout.columns.iter().map(|c| c.name.as_str()).chain([SYNCED_AT]), |name| self.quote(name));
        self.execute(format!(
            "INSERT INTO {} ({columns}) SELECT {columns} FROM {}",
            self.table,
            self.dialect.table(original)
        ))
        .await
    }

    pub async fn sweep(&mut self, before: DateTime<Utc>) -> Result<()> {
        self.retire(None, &format!("t.{SYNCED_AT} < {}", self.time(before))).await
    }

    /// Never by TRUNCATE, which would block readers or show them an empty table before the commit.
    pub async fn retire(&mut self, stage: Option<&str>, condition: &str) -> Result<()> {
        let mark = match self.layout.mode {
            TableMode::Append => return Ok(()),
            TableMode::SoftDelete => format!("{DELETED_AT} = {}", self.now()),
            TableMode::History => format!("{VALID_TO} = GREATEST(t.{VALID_FROM}, {})", self.now()),
            TableMode::Mirror => return self.delete(stage, condition).await.map(drop),
        };
        self.update(stage, vec![mark], &format!("{condition} AND {}", is_present(self.layout))).await.map(drop)
    }

    async fn delete(&mut self, stage: Option<&str>, condition: &str) -> Result<u64> {
        self.save_images(stage, condition).await?;
        let using = stage.map(|stage| format!("USING {stage} s")).unwrap_or_default();
        self.session.execute(&format!("DELETE FROM {} t {using} WHERE {condition}", self.table)).await
    }

    async fn retire_keys(&mut self, keys: Rows<String>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let stage = self.stage(keys).await?;
        self.retire(Some(&stage), &self.same_key()).await
    }

    /// With no index each join scans the table, so a round appends all its rows and then removes the old ones once.
    fn restates_by_appending(&self) -> bool {
        !self.dialect.has_indexed_keys() && self.layout.kept().next().is_none() && self.layout.mode == TableMode::Mirror
    }

    async fn upsert(&mut self, rows: Rows<String>, kept: Kept, expected_new: bool) -> Result<()> {
        let is_mirror = self.layout.mode == TableMode::Mirror;
        if rows.is_empty() {
            return Ok(());
        }
        if expected_new && is_mirror {
            let stamped = self.stamped(rows.clone());
            if self.session.load_unless_taken(&self.layout.name, stamped).await? {
                return Ok(());
            }
        }
        let (len, columns) = (rows.len as u64, list(rows.labels(), |name| self.quote(name)));
        let (stage, values) = self.stage_sparse(rows, Vec::new()).await?;
        let mut assignments = self.assignments(values, kept);
        assignments.extend((!is_mirror).then(|| format!("{DELETED_AT} = NULL")));
        let condition = if is_mirror { self.same_key() } else { self.is_last_with_its_key() };
        if self.update(Some(&stage), assignments, &condition).await? == len
            && is_mirror
            && self.dialect.has_indexed_keys()
        {
            return Ok(());
        }
        let (table, stamp, same_key) = (&self.table, self.now(), self.same_key());
        self.execute(format!(
            "INSERT INTO {table} ({columns}, {SYNCED_AT}) SELECT {columns}, {stamp} FROM {stage} s \
             WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {same_key})"
        ))
        .await
    }

    async fn update(&mut self, stage: Option<&str>, mut assignments: Vec<String>, condition: &str) -> Result<u64> {
        self.save_images(stage, condition).await?;
        assignments.push(format!("{SYNCED_AT} = {}", self.now()));
        let from = stage.map(|stage| format!("FROM {stage} s")).unwrap_or_default();
        self.session
            .execute(&format!("UPDATE {} t SET {} {from} WHERE {condition}", self.table, assignments.join(", ")))
            .await
    }

    fn assignments(&self, values: Vec<(String, String)>, kept: Kept) -> Vec<String> {
        let cleared =
            self.layout.kept().filter(|_| kept == Kept::Clear).map(|column| (column.name.clone(), "NULL".to_owned()));
        let written = values.into_iter().filter(|(name, _)| !self.layout.key.contains(name));
        written.chain(cleared).map(|(name, value)| format!("{} = {value}", self.quote(&name))).collect()
    }

    /// Stages `rows`, and gives the SQL for each column's value: the staged one, or `t`'s where it is `unchanged`.
    async fn stage_sparse(
        &mut self,
        mut rows: Rows<String>,
        unchanged: Vec<(String, BooleanArray)>,
    ) -> Result<(String, Vec<(String, String)>)> {
        let mut values: Vec<_> = rows.labels().map(|name| (name.clone(), format!("s.{}", self.quote(name)))).collect();
        for (index, (name, mask)) in unchanged.into_iter().enumerate() {
            let is_taken = |flag: &str| rows.labels().any(|label| label.eq_ignore_ascii_case(flag));
            let flag = self.dialect.limits().free_name(&format!("unchanged_{index}"), is_taken);
            if let Some((_, value)) = values.iter_mut().find(|(column, _)| *column == name) {
                *value = format!("CASE WHEN s.{flag} THEN t.{} ELSE {value} END", self.quote(&name));
            }
            rows.columns.push((flag, Values { ty: LogicalType::Boolean, array: Arc::new(mask) }));
        }
        Ok((self.stage(rows).await?, values))
    }

    async fn stage(&mut self, rows: Rows<String>) -> Result<String> {
        let definitions =
            definitions(self.dialect, rows.columns.iter().map(|(name, values)| (name.as_str(), &values.ty)));
        self.session.stage(&definitions, rows).await
    }

    fn stamped(&self, mut rows: Rows<String>) -> Rows<String> {
        rows.columns.push((SYNCED_AT.to_owned(), Values::times(vec![self.stamp.timestamp_micros(); rows.len])));
        rows
    }

    /// As text unless they are integers, since 1.0 equals 1.00 and JSON has no equality.
    fn differs(&self, name: &str, ty: &LogicalType) -> String {
        let (name, text) = (self.quote(name), self.dialect.type_name(&LogicalType::Text));
        match ty.is_integer() {
            true => format!("t.{name} IS DISTINCT FROM s.{name}"),
            false => format!("CAST(t.{name} AS {text}) IS DISTINCT FROM CAST(s.{name} AS {text})"),
        }
    }

    fn same_key(&self) -> String {
        self.layout.key.iter().map(|name| format!("t.{0} = s.{0} AND ", self.quote(name))).collect::<String>() + "true"
    }

    /// After a change of key, rows that were marked as deleted may share the new one. Only one of them may come back.
    fn is_last_with_its_key(&self) -> String {
        let (same_key, row_id) = (self.same_key(), self.dialect.row_id());
        let twins: String =
            self.layout.key.iter().map(|name| format!("twin.{0} = t.{0} AND ", self.quote(name))).collect();
        let is_later = format!(
            "twin.{DELETED_AT} IS NULL OR twin.{DELETED_AT} > t.{DELETED_AT} OR twin.{DELETED_AT} = t.{DELETED_AT} AND twin.{row_id} > t.{row_id}"
        );
        format!(
            "{same_key} AND (t.{DELETED_AT} IS NULL OR NOT EXISTS (SELECT 1 FROM {} twin WHERE {twins}({is_later})))",
            self.table
        )
    }

    fn same_present_key(&self) -> String {
        format!("{} AND {}", self.same_key(), is_present(self.layout))
    }

    fn now(&self) -> String {
        self.time(self.stamp)
    }

    fn time(&self, time: DateTime<Utc>) -> String {
        timestamp(self.dialect, Some(time))
    }

    fn quote(&self, name: &str) -> String {
        self.dialect.quote(name)
    }

    async fn execute(&mut self, sql: String) -> Result<()> {
        self.session.execute(&sql).await.map(drop)
    }
}
