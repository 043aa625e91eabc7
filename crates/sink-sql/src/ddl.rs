//! The statements that define tables.

use driftless_connector::Result;
use driftless_connector::sink::Step;
use driftless_schema::{Alteration, Layout, LogicalType, SYNCED_AT, SinkName, TableMode};

use crate::{Dialect, Session};

/// The DDL of `step`, if it has any in this dialect.
pub fn statement(dialect: &dyn Dialect, layout: &Layout, step: &Step) -> Option<String> {
    let table = || dialect.table(&layout.name);
    let quote = |name: &str| dialect.quote(name);
    let key_name = || quote(&format!("driftless_key_{:016x}", layout.identity));
    let is_unique = layout.mode == TableMode::Mirror;
    let action = match step {
        Step::Create => {
            let columns = layout.columns.iter().map(|column| (column.name.as_str(), &column.stored));
            let definitions = definitions(dialect, columns.chain([(SYNCED_AT, &LogicalType::TimestampTz)]));
            return Some(format!("CREATE TABLE {} ({definitions})", table()));
        }
        Step::Drop => return Some(format!("DROP TABLE IF EXISTS {}", table())),
        Step::RenameFrom(old) => {
            return Some(format!("ALTER TABLE {} RENAME TO {}", dialect.table(old), quote(&layout.name.table)));
        }
        Step::DropAlias(view) => return Some(format!("DROP VIEW IF EXISTS {}", dialect.table(view))),
        Step::Alias(view) => return Some(format!("CREATE VIEW {} AS SELECT * FROM {}", dialect.table(view), table())),
        Step::Alter(Alteration::Comment { column, text }) => {
            let text = text.as_ref().map_or("NULL".to_owned(), |text| dialect.literal(text));
            return Some(format!("COMMENT ON COLUMN {}.{} IS {text}", table(), quote(column)));
        }
        Step::Alter(Alteration::DropColumn { column }) => format!("DROP COLUMN {}", quote(column)),
        Step::DeclareKey if dialect.has_indexed_keys() && !is_unique => {
            return Some(format!(
                "CREATE INDEX {} ON {} ({})",
                key_name(),
                table(),
                list(&layout.key, |name| quote(name))
            ));
        }
        Step::WithdrawKey(_) if dialect.has_indexed_keys() && !is_unique => {
            return Some(format!("DROP INDEX IF EXISTS {}.{}", quote(&layout.name.schema), key_name()));
        }
        Step::Alter(Alteration::AddColumn { column, ty }) => {
            format!("ADD COLUMN {} {}", quote(column), dialect.type_name(ty))
        }
        Step::Alter(Alteration::RenameColumn { from, to }) => format!("RENAME COLUMN {} TO {}", quote(from), quote(to)),
        Step::Alter(Alteration::Widen(widening)) => {
            let column = quote(&widening.column);
            format!(
                "ALTER COLUMN {column} TYPE {} USING {}",
                dialect.type_name(&widening.to),
                dialect.retyped(&column, widening)
            )
        }
        Step::DeclareKey if dialect.has_indexed_keys() => {
            format!("ADD CONSTRAINT {} PRIMARY KEY ({})", key_name(), list(&layout.key, |name| quote(name)))
        }
        Step::WithdrawKey(columns) if dialect.has_indexed_keys() => {
            let nullable = list(columns, |name| format!("ALTER COLUMN {} DROP NOT NULL", quote(name)));
            format!("DROP CONSTRAINT IF EXISTS {}, {nullable}", key_name())
        }
        _ => return None,
    };
    Some(format!("ALTER TABLE {} {action}", table()))
}

pub fn definitions<'a>(dialect: &dyn Dialect, columns: impl Iterator<Item = (&'a str, &'a LogicalType)>) -> String {
    list(columns, |(name, ty)| format!("{} {}", dialect.quote(name), dialect.type_name(ty)))
}

pub fn list<T>(items: impl IntoIterator<Item = T>, write: impl Fn(T) -> String) -> String {
    items.into_iter().map(write).collect::<Vec<_>>().join(", ")
}

pub async fn table_exists(dialect: &dyn Dialect, session: &mut dyn Session, name: &SinkName) -> Result<bool> {
    let (schema, table) =
        (same_name(dialect, "table_schema", &name.schema), same_name(dialect, "table_name", &name.table));
    let sql = format!(
        "SELECT count(*) FROM information_schema.tables WHERE table_catalog = current_database() AND {schema} AND {table}"
    );
    Ok(session.number(&sql).await? > 0)
}

/// Asks first, since even `IF NOT EXISTS` needs the right to create schemas.
pub async fn ensure_schema(dialect: &dyn Dialect, session: &mut dyn Session, name: &str) -> Result<()> {
    let schema = same_name(dialect, "schema_name", name);
    let sql = format!(
        "SELECT count(*) FROM information_schema.schemata WHERE catalog_name = current_database() AND {schema}"
    );
    if session.number(&sql).await? == 0 {
        session.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", dialect.quote(name))).await?;
    }
    Ok(())
}

fn same_name(dialect: &dyn Dialect, column: &str, name: &str) -> String {
    let name = dialect.literal(name);
    if dialect.limits().folds_case { format!("lower({column}) = lower({name})") } else { format!("{column} = {name}") }
}
