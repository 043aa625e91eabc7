//! Rows that are told apart only by their values.

use driftless_connector::{Error, Result, Rows, Values};
use driftless_schema::LogicalType;

use super::TableWriter;
use crate::ddl::list;

/// The temporary table that holds kept columns during a swap.
const REMEMBERED: &str = "driftless_remembered";

impl TableWriter<'_> {
    pub async fn delete_copies(&mut self, rows: Rows<String>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let print = self.fingerprint("", rows.labels());
        // A test of one plain column spares most rows the cost of a fingerprint.
        let is_plain =
            |values: &Values| values.ty.is_integer() || matches!(values.ty, LogicalType::Text | LogicalType::Uuid);
        let sieve = rows.columns.iter().find(|(_, values)| is_plain(values) && values.array.null_count() == 0);
        let sieve = sieve.map(|(name, _)| self.quote(name));
        let wanted_rows = rows.len as u64;
        let stage = self.stage(rows).await?;
        let sieve = sieve.map_or("true".to_owned(), |column| format!("{column} IN (SELECT {column} FROM {stage})"));
        let row_id = self.dialect.row_id();
        let numbered = self.numbered(
            &print,
            &format!("{row_id} AS id"),
            &format!("{sieve} AND {print} IN (SELECT {print} FROM {stage})"),
        );
        let wanted = format!("SELECT {print} AS print, count(*) AS copies FROM {stage} GROUP BY 1");
        let ids = format!(
            "SELECT have.id FROM ({numbered}) have JOIN ({wanted}) wanted ON wanted.print = have.print AND have.nth <= wanted.copies"
        );
        if self.delete(None, &format!("t.{row_id} IN ({ids})")).await? < wanted_rows {
            return Err(Error::table("a row that the source deleted is not in the sink, so the two differ"));
        }
        Ok(())
    }

    pub async fn begin_swap(&mut self, matching: &[String]) -> Result<()> {
        if self.remembers(matching) {
            let kept =
                list(self.layout.kept(), |column| format!("{} AS {}", self.quote(&column.name), column.undo_name()));
            let numbered = self.numbered(&self.fingerprint("", matching), &kept, "true");
            self.execute(format!("CREATE TEMPORARY TABLE {REMEMBERED} AS {numbered}")).await?;
        }
        self.retire(None, "true").await
    }

    pub async fn end_swap(&mut self, matching: &[String]) -> Result<()> {
        if !self.remembers(matching) {
            return Ok(());
        }
        let (table, row_id) = (&self.table, self.dialect.row_id());
        let kept =
            list(self.layout.kept(), |column| format!("{} = s.{}", self.quote(&column.name), column.undo_name()));
        let numbered = self.numbered(&self.fingerprint("", matching), &format!("{row_id} AS id"), "true");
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
        let (table, row_id) = (&self.table, self.dialect.row_id());
        format!(
            "SELECT {print} AS print, row_number() OVER (PARTITION BY {print} ORDER BY {row_id}) AS nth, {columns} FROM {table} WHERE {condition}"
        )
    }

    /// `prefix` is a table's alias and a dot, or nothing.
    pub(super) fn fingerprint<'n>(&self, prefix: &str, names: impl IntoIterator<Item = &'n String>) -> String {
        let text = self.dialect.type_name(&LogicalType::Text);
        self.dialect.fingerprint(
            &names.into_iter().map(|name| format!("CAST({prefix}{} AS {text})", self.quote(name))).collect::<Vec<_>>(),
        )
    }
}
