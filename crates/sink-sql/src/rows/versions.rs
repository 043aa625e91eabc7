//! Tables that keep every version of a row.

use arrow::array::BooleanArray;
use driftless_connector::{Result, Rows};
use driftless_schema::{SYNCED_AT, TableMode, VALID_FROM, VALID_TO};

use super::{TableWriter, is_present};
use crate::ddl::list;

const RESOLVED: &str = "driftless_resolved";

impl TableWriter<'_> {
    pub async fn add_versions(
        &mut self,
        ended: Rows<String>,
        rows: Rows<String>,
        unchanged: Vec<(String, BooleanArray)>,
    ) -> Result<()> {
        if unchanged.is_empty() {
            self.end_versions(ended).await?;
            return self.append(rows).await;
        }
        // The cells that were not sent must be taken from the present versions before those are ended.
        let (stage, values) = self.stage_sparse(rows, unchanged).await?;
        let (table, present) = (self.table.clone(), self.same_present_key());
        let selection = list(&values, |(name, value)| format!("{value} AS {}", self.quote(name)));
        let resolve = format!(
            "CREATE TEMPORARY TABLE {RESOLVED} AS SELECT {selection} FROM {stage} s LEFT JOIN {table} t ON {present}"
        );
        self.execute(resolve).await?;
        self.end_versions(ended).await?;
        let columns = list(&values, |(name, _)| self.quote(name));
        self.execute(format!(
            "INSERT INTO {table} ({columns}, {SYNCED_AT}) SELECT {columns}, {} FROM {RESOLVED}",
            self.now()
        ))
        .await?;
        self.execute(format!("DROP TABLE {RESOLVED}")).await
    }

    async fn end_versions(&mut self, ended: Rows<String>) -> Result<()> {
        let stage = self.stage(ended).await?;
        // A version from a read is dated by our clock, and its end by the source's.
        let end = format!("{VALID_TO} = GREATEST(t.{VALID_FROM}, s.{VALID_TO})");
        // So is the end that a truncation gave a version, which must not overlap the next one.
        let condition = format!(
            "{} AND (t.{VALID_TO} IS NULL OR t.{VALID_TO} > s.{VALID_TO} AND t.{VALID_FROM} < s.{VALID_TO})",
            self.same_key()
        );
        self.update(Some(&stage), vec![end], &condition).await.map(drop)
    }

    /// Adds the rows that differ from what the table has. In a history table, the sweep then ends the versions that
    /// were not confirmed here.
    pub async fn restate_versions(&mut self, rows: Rows<String>) -> Result<()> {
        let names: Vec<String> = rows.labels().cloned().collect();
        let stage = self.stage(rows).await?;
        let is_equal = format!("{} = {}", self.fingerprint("t.", &names), self.fingerprint("s.", &names));
        let is_known = format!("{} AND {is_equal} AND {}", self.same_key(), is_present(self.layout));
        let (table, now, columns) = (self.table.clone(), self.now(), list(&names, |name| self.quote(name)));
        let (mut own_columns, mut own_values) = (SYNCED_AT.to_owned(), now.clone());
        if self.layout.mode == TableMode::History {
            self.update(Some(&stage), Vec::new(), &is_known).await?;
            (own_columns, own_values) = (format!("{SYNCED_AT}, {VALID_FROM}"), format!("{now}, {now}"));
        }
        // Equal rows of a table with no key may come in several chunks.
        let is_earlier = if self.layout.key.is_empty() { format!("t.{SYNCED_AT} < {now}") } else { "true".to_owned() };
        self.execute(format!(
            "INSERT INTO {table} ({columns}, {own_columns}) SELECT {columns}, {own_values} FROM {stage} s \
             WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {is_known} AND {is_earlier})"
        ))
        .await
    }
}
