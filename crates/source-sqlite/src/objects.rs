//! What Driftless keeps in the database.

use rusqlite::{Connection, OptionalExtension};

use crate::connection::{list, quote, writing};

/// The log has a column for each of a key's.
pub const MOST_KEY_COLUMNS: usize = 16;
/// How many entries are pruned under one hold of the write lock.
const PRUNE_STEP: i64 = 10_000;
/// What the entries under an aggregate add to their table's row count.
pub const NET_ROWS: &str = "coalesce(sum((op = 'I') - (op = 'D')), 0)";

/// The names of one source's objects, unquoted.
pub struct Objects {
    source: String,
    /// One entry for each changed key. `seq` is the version, and `nonce` tells it from the same version after a restore.
    pub log: String,
    /// For each table, the inserts less the deletes among the entries that were pruned.
    pub tally: String,
    /// A view that is always made after our triggers, so that any trigger further down the schema was made again by
    /// somebody else, as in a rebuild. It also counts our own schema changes.
    pub mark: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub name: String,
    pub sql: String,
}

impl Objects {
    pub fn of(source: &str) -> Self {
        let [log, tally, mark] = ["changes", "tally", "mark"].map(|role| format!("_driftless_{role}_{source}"));
        Self { source: source.to_owned(), log, tally, mark }
    }

    pub fn trigger_name(&self, role: &str, table_id: i64) -> String {
        format!("_driftless_{role}_{table_id}_{}", self.source)
    }

    pub fn trigger(&self, role: &str, table_id: i64, definition: &str) -> Trigger {
        let name = self.trigger_name(role, table_id);
        Trigger { sql: format!("CREATE TRIGGER {} {definition}", quote(&name)), name }
    }

    /// The table id in a trigger's name, if the trigger is this source's.
    pub fn table_id_in(&self, trigger: &str) -> Option<i64> {
        let (id, source) = trigger.strip_prefix("_driftless_")?.split_once('_')?.1.split_once('_')?;
        id.parse().ok().filter(|_| source == self.source)
    }

    /// The triggers that note a table's changes. The log has no constraint that they could break.
    pub fn recorders(&self, table_id: i64, table: &str, key: &[&str]) -> Vec<Trigger> {
        let key: Vec<_> = key.iter().map(|name| quote(name)).collect();
        let note = |op: &str, row: &str| {
            let cells = list(key.iter().map(|column| format!("{row}.{column}")), ", ");
            let (log, slots) = (quote(&self.log), key_slots(key.len()));
            format!("INSERT INTO {log} (table_id, op, nonce, {slots}) SELECT {table_id}, {op}, random(), {cells}")
        };
        let differs = |c| format!("OLD.{c} IS NOT NEW.{c} COLLATE BINARY OR typeof(OLD.{c}) <> typeof(NEW.{c})");
        let moved = list(key.iter().map(differs), " OR ");
        let new_op = format!("CASE WHEN {moved} THEN 'I' ELSE 'U' END");
        let update = format!("{} WHERE {moved}; {}", note("'D'", "OLD"), note(&new_op, "NEW"));
        let bodies = [("insert", note("'I'", "NEW")), ("update", update), ("delete", note("'D'", "OLD"))];
        let definition =
            |role: &str, body| format!("AFTER {} ON {} BEGIN {body}; END", role.to_uppercase(), quote(table));
        bodies.into_iter().map(|(role, body)| self.trigger(role, table_id, &definition(role, body))).collect()
    }

    /// The log is never empty: its last entry holds the version.
    pub fn create_tables(&self, connection: &Connection) -> rusqlite::Result<()> {
        let (log, tally, slots) = (quote(&self.log), quote(&self.tally), key_slots(MOST_KEY_COLUMNS));
        connection.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS {log} (seq INTEGER PRIMARY KEY, table_id INTEGER, op TEXT, nonce INTEGER, {slots});
             CREATE TABLE IF NOT EXISTS {tally} (table_id INTEGER PRIMARY KEY, net_rows INTEGER);
             INSERT INTO {log} (table_id, nonce) SELECT 0, random() WHERE NOT EXISTS (SELECT 1 FROM {log})"
        ))
    }

    /// The first and last versions in the log.
    pub fn span(&self, connection: &Connection) -> rusqlite::Result<Option<(i64, i64)>> {
        let sql = format!("SELECT (SELECT min(seq) FROM {0}), (SELECT max(seq) FROM {0})", quote(&self.log));
        connection.prepare_cached(&sql)?.query_row([], |row| Ok(Option::zip(row.get(0)?, row.get(1)?)))
    }

    pub fn nonce(&self, connection: &Connection, version: i64) -> rusqlite::Result<Option<i64>> {
        let sql = format!("SELECT nonce FROM {} WHERE seq = ?1", quote(&self.log));
        connection.prepare_cached(&sql)?.query_row([version], |row| row.get(0)).optional()
    }

    /// Removes the entries before `version`. Its own stays, as proof that the history leads on from there.
    pub fn prune(&self, connection: &Connection, version: i64) -> rusqlite::Result<()> {
        let (log, tally) = (quote(&self.log), quote(&self.tally));
        let count = format!(
            "INSERT INTO {tally} SELECT table_id, {NET_ROWS} FROM {log} WHERE seq < ?1 GROUP BY table_id
             ON CONFLICT (table_id) DO UPDATE SET net_rows = net_rows + excluded.net_rows"
        );
        while let Some((first, _)) = self.span(connection)?.filter(|(first, last)| *first < version && version <= *last)
        {
            let end = version.min(first.saturating_add(PRUNE_STEP));
            let began = std::time::Instant::now();
            writing(connection, || {
                connection.execute(&count, [end])?;
                connection.execute(&format!("DELETE FROM {log} WHERE seq < ?1"), [end])
            })?;
            // SQLite has no queue for its lock: a waiting writer gets it only by finding it free.
            if end < version {
                std::thread::sleep(began.elapsed());
            }
        }
        Ok(())
    }

    /// Drops every object, and says which there were.
    pub fn remove(&self, connection: &Connection) -> rusqlite::Result<Vec<String>> {
        writing(connection, || {
            let mut statement = connection.prepare("SELECT type, name FROM sqlite_schema ORDER BY type DESC")?;
            let all = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
            let all: Vec<(String, String)> = all.collect::<Result<_, _>>()?;
            let is_ours = |(kind, name): &&(String, String)| match kind.as_str() {
                "trigger" => self.table_id_in(name).is_some(),
                _ => [&self.log, &self.tally, &self.mark].contains(&name),
            };
            let (mut removed, mut triggers) = (Vec::new(), 0);
            for (kind, name) in all.iter().filter(is_ours) {
                connection.execute_batch(&format!("DROP {kind} {}", quote(name)))?;
                match kind.as_str() {
                    "trigger" => triggers += 1,
                    _ => removed.push(format!("{kind} {name}")),
                }
            }
            removed.extend((triggers > 0).then(|| format!("{triggers} triggers")));
            Ok(removed)
        })
    }
}

pub fn key_slot(index: usize) -> String {
    format!("key{}", index + 1)
}

pub fn key_slots(count: usize) -> String {
    list((0..count).map(key_slot), ", ")
}
