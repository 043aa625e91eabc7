//! The images that restore points need, and the removal of a row's every trace.
//!
//! Every write raises `_synced_at`, so a row from before the newest restore point is one whose image is not saved yet.
//! The table as of a restore point is then its rows from before that point, and the images that were replaced after it.

use chrono::{DateTime, Utc};
use driftless_connector::{Error, Result};
use driftless_schema::{LogicalType, REPLACED_AT, SYNCED_AT, Widening};

use super::{TableWriter, is_present};
use crate::ddl::list;

impl TableWriter<'_> {
    /// Saves the images of the rows of `t`, joined with a stage `s` if given, that meet `condition`.
    pub async fn save_images(&mut self, stage: Option<&str>, condition: &str) -> Result<()> {
        let Some(undo) = &self.layout.undo else { return Ok(()) };
        let saved: Vec<_> =
            self.layout.columns.iter().filter(|column| undo.table.with_serial(column.serial).is_some()).collect();
        let names: String = saved.iter().map(|column| format!("{}, ", column.undo_name())).collect();
        let values: String = saved.iter().map(|column| format!("t.{}, ", self.quote(&column.name))).collect();
        let (images, stage) =
            (self.dialect.table(&undo.table.name), stage.map(|stage| format!(", {stage} s")).unwrap_or_default());
        self.execute(format!(
            "INSERT INTO {images} ({names}{SYNCED_AT}, {REPLACED_AT}) SELECT {values}t.{SYNCED_AT}, {} FROM {} t{stage} \
             WHERE {condition} AND t.{SYNCED_AT} < {}",
            self.now(),
            self.table,
            self.time(undo.since)
        ))
        .await
    }

    pub async fn restore(&mut self, point: DateTime<Utc>) -> Result<()> {
        let Some(undo) = &self.layout.undo else { return Ok(()) };
        let saved: Vec<_> = self
            .layout
            .columns
            .iter()
            .filter_map(|column| Some((column, undo.table.with_serial(column.serial)?)))
            .collect();
        let names = list(&saved, |(column, _)| self.quote(&column.name));
        let values = list(&saved, |(column, image)| {
            self.dialect.retyped(
                &image.name,
                &Widening { column: String::new(), from: image.stored.clone(), to: column.stored.clone() },
            )
        });
        let (images, point) = (self.dialect.table(&undo.table.name), self.time(point));
        self.execute(format!(
            "INSERT INTO {} ({names}, {SYNCED_AT}) SELECT {values}, {SYNCED_AT} FROM {images} \
             WHERE {SYNCED_AT} < {point} AND {REPLACED_AT} >= {point}",
            self.table
        ))
        .await
    }

    /// `comparison` is `<` or `>=`.
    pub async fn delete_by_time(&mut self, column: &str, comparison: &str, time: DateTime<Utc>) -> Result<()> {
        self.execute(format!("DELETE FROM {} WHERE {column} {comparison} {}", self.table, self.time(time))).await
    }

    pub async fn erase(&mut self, key: &[(Vec<String>, String)], unless_present: bool) -> Result<()> {
        let condition = self.has_key(key);
        let present =
            format!("SELECT count(*) FROM {} t WHERE {condition} AND {}", self.table, is_present(self.layout));
        if unless_present && self.session.number(&present).await? > 0 {
            return Err(Error::table(
                "that row is still there: delete it at the source, and let Driftless catch up first",
            ));
        }
        self.execute(format!("DELETE FROM {} t WHERE {condition}", self.table)).await
    }

    fn has_key(&self, key: &[(Vec<String>, String)]) -> String {
        // Through the column's own type where the value has it, so that 7 finds 7.00.
        let equals = |name: &String, value: &String| {
            let stored = self
                .layout
                .columns
                .iter()
                .find(|column| column.name == *name)
                .map_or(&LogicalType::Text, |column| &column.stored);
            format!(
                "t.{} = CAST({} AS {})",
                self.quote(name),
                self.dialect.literal(value),
                self.dialect.type_name(stored)
            )
        };
        let any = |(names, value): &(Vec<String>, String)| {
            names.iter().map(|name| equals(name, value) + " OR ").collect::<String>()
        };
        key.iter().map(|part| format!("({}false)", any(part))).collect::<Vec<_>>().join(" AND ")
    }
}
