//! The SQL that the binlog and `SHOW CREATE TABLE` hold.
//!
//! The parser knows what bears on rows and skips the rest. It never guesses: a clause that it does not know makes the
//! statement [`Statement::Unclear`].

mod alter;
mod column;
mod statement;
mod table;
#[cfg(test)]
mod tests;
mod tokens;

pub use alter::Alter;
use driftless_schema::TableName;
pub use statement::{Statement, covers, names_in, parse};
pub use table::parse_definition;
pub use tokens::Dialect;

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_table(name: &TableName) -> String {
    format!("{}.{}", quote(name.schema.as_deref().unwrap_or_default()), quote(&name.table))
}

/// A literal that means the same in every `sql_mode`.
pub fn text_literal(text: &[u8]) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}
