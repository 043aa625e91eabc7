//! Identities for tables and columns, of which SQLite has none.
//!
//! Each table carries a *witness*: a trigger that never fires and lists the table's columns in `UPDATE OF`. SQLite
//! moves it with a renamed table, drops it with a dropped one, rewrites the list when a column is renamed, and lets a
//! listed column be dropped. So the list has each column that we knew, under the name that it has now.

use driftless_schema::ColumnId;
use serde::{Deserialize, Serialize};

use crate::connection::{list, quote};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    /// Drawn anew whenever the triggers that note changes are made.
    pub epoch: i64,
    pub ids: Vec<ColumnId>,
    /// The highest id ever given.
    last_id: u32,
    /// One for each id.
    #[serde(skip)]
    names: Vec<String>,
}

impl Witness {
    /// The trigger's statement after its name.
    pub fn definition(&self, table: &str) -> String {
        let columns = list(self.names.iter().map(|name| quote(name)), ", ");
        let state = serde_json::json!(self);
        format!("AFTER UPDATE OF {columns} ON {} WHEN 0 BEGIN SELECT '{state}'; END", quote(table))
    }

    pub fn parse(sql: &str) -> Option<Self> {
        let mut rest = sql.split_once(" AFTER UPDATE OF ")?.1;
        let mut names = Vec::new();
        loop {
            let (name, after) = take_quoted(rest)?;
            names.push(name);
            let Some(more) = after.strip_prefix(", ") else { break };
            rest = more;
        }
        let state = sql.strip_suffix("'; END")?.rsplit_once('\'')?.1;
        Some(Self { names, ..serde_json::from_str(state).ok()? }).filter(|read| read.ids.len() == read.names.len())
    }

    /// The witness for a table that now has these columns, in this order.
    ///
    /// ALTER TABLE keeps the order and adds only at the end, so a known name out of its place is a new column. A name
    /// that is listed twice is one column's that was dropped and another's that took it, and nothing tells which.
    pub fn follow(&self, names: Vec<String>) -> Self {
        let (mut last_id, mut next_place) = (self.last_id, 0);
        let identify = |name: &String| {
            let places: Vec<_> = (0..self.names.len()).filter(|place| self.names[*place] == *name).collect();
            match places[..] {
                [place] if place >= next_place => {
                    next_place = place + 1;
                    return self.ids[place];
                }
                [] | [_] => next_place = usize::MAX,
                _ => {}
            }
            last_id = last_id.wrapping_add(1);
            ColumnId(last_id)
        };
        let ids = names.iter().map(identify).collect();
        Self { epoch: self.epoch, ids, last_id, names }
    }
}

fn take_quoted(text: &str) -> Option<(String, &str)> {
    let (mut name, mut rest) = (String::new(), text.strip_prefix('"')?);
    loop {
        let (part, after) = rest.split_once('"')?;
        name.push_str(part);
        let Some(more) = after.strip_prefix('"') else { return Some((name, after)) };
        name.push('"');
        rest = more;
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::*;

    fn columns(connection: &Connection) -> Vec<String> {
        let mut statement = connection.prepare("SELECT name FROM pragma_table_info('t')").unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    fn ids_after(alterations: &[&str]) -> Vec<u32> {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(r#"CREATE TABLE t ("it's "", ON", a, b, c)"#).unwrap();
        let definition = Witness::default().follow(columns(&connection)).definition("t");
        connection.execute_batch(&format!("CREATE TRIGGER w {definition}")).unwrap();
        for alteration in alterations {
            connection.execute_batch(&format!("ALTER TABLE t {alteration}")).unwrap();
        }
        let sql: String =
            connection.query_row("SELECT sql FROM sqlite_schema WHERE name = 'w'", [], |row| row.get(0)).unwrap();
        Witness::parse(&sql).unwrap().follow(columns(&connection)).ids.iter().map(|id| id.0).collect()
    }

    #[test]
    fn a_renamed_column_keeps_its_id() {
        assert_eq!(ids_after(&["RENAME a TO [x\"y]"]), [1, 2, 3, 4]);
        assert_eq!(ids_after(&["RENAME a TO x", "RENAME b TO a", "RENAME x TO b"]), [1, 2, 3, 4]);
        assert_eq!(ids_after(&["RENAME c TO x", "ADD c"]), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn a_name_that_is_used_again_gets_a_new_id() {
        assert_eq!(ids_after(&["DROP a", "ADD a"]), [1, 3, 4, 5]);
        assert_eq!(ids_after(&["DROP c", "ADD x", "ADD c"]), [1, 2, 3, 5, 6]);
        assert_eq!(ids_after(&["DROP a", "RENAME b TO a"]), [1, 5, 4]);
    }
}
