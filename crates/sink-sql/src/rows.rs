//! The statements that write one table's rows. In all of them the table is `t` and the staged rows are `s`.

use std::sync::Arc;

use arrow::array::{BooleanArray, TimestampMicrosecondArray};
use chrono::{DateTime, Utc};
use driftless_connector::{Result, Rows, Values, arrow_type};
use driftless_schema::{Layout, LogicalType, SYNCED_AT, SinkName};

use crate::ddl::{definitions, list};
use crate::state::timestamp;
use crate::{Dialect, Session};

/// The temporary table that holds kept columns during a swap.
const REMEMBERED: &str = "driftless_remembered";

/// What an update does to the columns that the source no longer has.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    Clear,
    Leave,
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
        if self.dialect.has_indexed_keys() {
            self.delete(deleted).await?;
            self.upsert(updated, Kept::Clear, false).await?;
            return self.upsert(inserted, Kept::Clear, true).await;
        }
        let key = &self.layout.key;
        self.delete(Rows::concat(&[deleted, updated.project(key), inserted.project(key)])?).await?;
        self.append(updated).await?;
        self.append(inserted).await
    }

    pub async fn upsert(&mut self, rows: Rows<String>, kept: Kept, expected_new: bool) -> Result<()> {
        let stamped = self.stamped(rows.clone());
        if rows.is_empty() || expected_new && self.session.load_unless_taken(&self.layout.name, stamped).await? {
            return Ok(());
        }
        let (len, names) = (rows.len as u64, rows.labels().cloned().collect::<Vec<_>>());
        let stage = self.stage(rows).await?;
        if self.update(&stage, self.assignments(&names, kept), "true").await? < len {
            let columns = list(&names, |name| self.quote(name));
            let (table, stamp, same_key) = (&self.table, self.now(), self.same_key());
            let sql = format!(
                "INSERT INTO {table} ({columns}, {SYNCED_AT}) SELECT {columns}, {stamp} FROM {stage} s \
                 WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {same_key})"
            );
            self.execute(sql).await?;
        }
        Ok(())
    }

    pub async fn patch(&mut self, mut rows: Rows<String>, unchanged: Vec<(String, BooleanArray)>) -> Result<()> {
        let whole: Vec<_> =
            rows.labels().filter(|name| unchanged.iter().all(|(sparse, _)| sparse != *name)).cloned().collect();
        let mut assignments = self.assignments(&whole, Kept::Clear);
        for (index, (name, mask)) in unchanged.into_iter().enumerate() {
            let is_taken = |flag: &str| rows.labels().any(|label| label.eq_ignore_ascii_case(flag));
            let flag = self.dialect.limits().free_name(&format!("unchanged_{index}"), is_taken);
            let name = self.quote(&name);
            assignments.push(format!("{name} = CASE WHEN s.{flag} THEN t.{name} ELSE s.{name} END"));
            rows.columns.push((flag, Values { ty: LogicalType::Boolean, array: Arc::new(mask) }));
        }
        let stage = self.stage(rows).await?;
        self.update(&stage, assignments, "true").await.map(drop)
    }

    pub async fn backfill(&mut self, rows: Rows<String>, since: Option<DateTime<Utc>>) -> Result<()> {
        let assignments = self.assignments(&rows.labels().cloned().collect::<Vec<_>>(), Kept::Leave);
        let is_recent = since
            .map_or("true".to_owned(), |since| format!("t.{SYNCED_AT} >= {}", timestamp(self.dialect, Some(since))));
        let stage = self.stage(rows).await?;
        self.update(&stage, assignments, &is_recent).await.map(drop)
    }

    pub async fn fill_from(&mut self, column: &str, from: &str) -> Result<()> {
        let (table, stamp, column, from) = (&self.table, self.now(), self.quote(column), self.quote(from));
        self.execute(format!("UPDATE {table} SET {column} = {from}, {SYNCED_AT} = {stamp} WHERE {from} IS NOT NULL"))
            .await
    }

    pub async fn fill_with(&mut self, column: &str, ty: &LogicalType, value: &str) -> Result<()> {
        let value = format!("CAST({} AS {})", self.dialect.literal(value), self.dialect.type_name(ty));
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

    /// Never TRUNCATE, which would block readers or show them an empty table before the commit.
    pub async fn delete_where(&mut self, condition: &str) -> Result<()> {
        self.execute(format!("DELETE FROM {} WHERE {condition}", self.table)).await
    }

    pub async fn sweep(&mut self, before: DateTime<Utc>) -> Result<()> {
        self.delete_where(&format!("{SYNCED_AT} < {}", timestamp(self.dialect, Some(before)))).await
    }

    /// With no index each join scans the table, so a round appends all its rows and then removes the old ones once.
    pub fn restates_by_appending(&self) -> bool {
        !self.dialect.has_indexed_keys() && self.layout.kept().next().is_none()
    }

    pub async fn delete_superseded(&mut self) -> Result<()> {
        let (table, stamp, same_key) = (&self.table, self.now(), self.same_key());
        let sql = format!(
            "DELETE FROM {table} t USING {table} s WHERE {same_key} AND t.{SYNCED_AT} < {stamp} AND s.{SYNCED_AT} = {stamp}"
        );
        self.execute(sql).await
    }

    pub async fn delete_copies(&mut self, rows: Rows<String>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let print = self.fingerprint(&rows.labels().cloned().collect::<Vec<_>>());
        // A test of one plain column spares most rows the cost of a fingerprint.
        let is_plain =
            |values: &Values| values.ty.is_integer() || matches!(values.ty, LogicalType::Text | LogicalType::Uuid);
        let sieve = rows.columns.iter().find(|(_, values)| is_plain(values) && values.array.null_count() == 0);
        let sieve = sieve.map(|(name, _)| self.quote(name));
        let stage = self.stage(rows).await?;
        let sieve = sieve.map_or("true".to_owned(), |column| format!("{column} IN (SELECT {column} FROM {stage})"));
        let row_id = self.dialect.row_id();
        let numbered = self.numbered(
            &print,
            &format!("{row_id} AS id"),
            &format!("{sieve} AND {print} IN (SELECT {print} FROM {stage})"),
        );
        self.delete_where(&format!(
            "{row_id} IN (SELECT t.id FROM ({numbered}) t JOIN (SELECT {print} AS print, count(*) AS copies FROM {stage} GROUP BY 1) s \
             ON s.print = t.print AND t.nth <= s.copies)"
        ))
        .await
    }

    pub async fn begin_swap(&mut self, matching: &[String]) -> Result<()> {
        if self.remembers(matching) {
            let kept = list(self.layout.kept().enumerate(), |(index, column)| {
                format!("{} AS kept_{index}", self.quote(&column.name))
            });
            let numbered = self.numbered(&self.fingerprint(matching), &kept, "true");
            self.execute(format!("CREATE TEMPORARY TABLE {REMEMBERED} AS {numbered}")).await?;
        }
        self.delete_where("true").await
    }

    pub async fn end_swap(&mut self, matching: &[String]) -> Result<()> {
        if !self.remembers(matching) {
            return Ok(());
        }
        let (table, row_id) = (&self.table, self.dialect.row_id());
        let kept = list(self.layout.kept().enumerate(), |(index, column)| {
            format!("{} = s.kept_{index}", self.quote(&column.name))
        });
        let numbered = self.numbered(&self.fingerprint(matching), &format!("{row_id} AS id"), "true");
        let pairs =
            format!("SELECT fresh.id, earlier.* FROM ({numbered}) fresh JOIN {REMEMBERED} earlier USING (print, nth)");
        self.execute(format!("UPDATE {table} t SET {kept} FROM ({pairs}) s WHERE t.{row_id} = s.id")).await?;
        self.execute(format!("DROP TABLE {REMEMBERED}")).await
    }

    fn remembers(&self, matching: &[String]) -> bool {
        !matching.is_empty() && self.layout.kept().next().is_some()
    }

    /// A query for the table's rows, each with its fingerprint and its number among the rows that share that.
    fn numbered(&self, print: &str, columns: &str, condition: &str) -> String {
        format!(
            "SELECT {print} AS print, row_number() OVER (PARTITION BY {print}) AS nth, {columns} FROM {} WHERE {condition}",
            self.table
        )
    }

    fn fingerprint(&self, names: &[String]) -> String {
        let text = self.dialect.type_name(&LogicalType::Text);
        self.dialect
            .fingerprint(&names.iter().map(|name| format!("CAST({} AS {text})", self.quote(name))).collect::<Vec<_>>())
    }

    async fn delete(&mut self, keys: Rows<String>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let stage = self.stage(keys).await?;
        self.execute(format!("DELETE FROM {} t USING {stage} s WHERE {}", self.table, self.same_key())).await
    }

    async fn update(&mut self, stage: &str, assignments: Vec<String>, condition: &str) -> Result<u64> {
        let sql = format!(
            "UPDATE {} t SET {} FROM {stage} s WHERE {} AND {condition}",
            self.table,
            assignments.join(", "),
            self.same_key()
        );
        self.session.execute(&sql).await
    }

    fn assignments(&self, names: &[String], kept: Kept) -> Vec<String> {
        let copied = names
            .iter()
            .filter(|name| !self.layout.key.contains(name))
            .map(|name| format!("{0} = s.{0}", self.quote(name)));
        let cleared = self
            .layout
            .kept()
            .filter(|_| kept == Kept::Clear)
            .map(|column| format!("{} = NULL", self.quote(&column.name)));
        copied.chain(cleared).chain([format!("{SYNCED_AT} = {}", self.now())]).collect()
    }

    async fn stage(&mut self, rows: Rows<String>) -> Result<String> {
        let definitions =
            definitions(self.dialect, rows.columns.iter().map(|(name, values)| (name.as_str(), &values.ty)));
        self.session.stage(&definitions, rows).await
    }

    fn stamped(&self, mut rows: Rows<String>) -> Rows<String> {
        let ty = LogicalType::TimestampTz;
        let stamps = TimestampMicrosecondArray::from_value(self.stamp.timestamp_micros(), rows.len)
            .with_data_type(arrow_type(&ty));
        rows.columns.push((SYNCED_AT.to_owned(), Values { ty, array: Arc::new(stamps) }));
        rows
    }

    fn same_key(&self) -> String {
        self.layout.key.iter().map(|name| format!("t.{0} = s.{0}", self.quote(name))).collect::<Vec<_>>().join(" AND ")
    }

    fn now(&self) -> String {
        timestamp(self.dialect, Some(self.stamp))
    }

    fn quote(&self, name: &str) -> String {
        self.dialect.quote(name)
    }

    async fn execute(&mut self, sql: String) -> Result<()> {
        self.session.execute(&sql).await.map(drop)
    }
}
