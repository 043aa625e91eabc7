//! What a statement in the binlog means for tables and transactions.

use std::collections::BTreeSet;

use driftless_schema::TableName;

use super::alter::Alter;
use super::table::body;
use super::tokens::{Cursor, Dialect, Token, tokenize};
use crate::shape::Shape;

#[derive(Debug, PartialEq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    /// With its shape, if the statement spells that out.
    Create(TableName, Option<Shape>),
    CreateLike(TableName, TableName),
    Alter(TableName, Box<Alter>),
    Rename(Vec<(TableName, TableName)>),
    Drop(Vec<TableName>),
    DropDatabase(String),
    Truncate(TableName),
    /// A write that was logged as text, and the tables, views and functions through which it may have written.
    Write(BTreeSet<TableName>),
    /// It may have done anything to these tables.
    Unclear(BTreeSet<TableName>),
    /// It changes no table's rows or columns.
    Harmless,
}

impl Statement {
    /// The tables that it may redefine. An empty name stands for all of a database.
    pub fn redefines(&self) -> BTreeSet<TableName> {
        match self {
            Self::Create(name, _) | Self::CreateLike(name, _) | Self::Truncate(name) => [name.clone()].into(),
            Self::Alter(name, alter) => {
                [name].into_iter().chain(&alter.new_name).chain(&alter.partner).cloned().collect()
            }
            Self::Rename(pairs) => pairs.iter().flat_map(|(from, to)| [from.clone(), to.clone()]).collect(),
            Self::Drop(names) => names.iter().cloned().collect(),
            Self::DropDatabase(database) => [TableName::new(database, "")].into(),
            Self::Unclear(names) => names.clone(),
            _ => BTreeSet::new(),
        }
    }
}

/// Whether `table` is among those that statements [redefined](Statement::redefines).
pub fn covers(redefined: &BTreeSet<TableName>, table: &TableName) -> bool {
    redefined.contains(table) || redefined.contains(&TableName { table: String::new(), ..table.clone() })
}

pub fn parse(sql: &str, dialect: &Dialect) -> Statement {
    let tokens = tokenize(sql, dialect);
    let mut cursor = Cursor { rest: &tokens, dialect };
    while cursor.eat("set statement") {
        cursor.skip_past("for");
    }
    statement(cursor).unwrap_or_else(|| Statement::Unclear(mentions(cursor, |_| true)))
}

/// Every name in `sql` that could be a table's. Names in double quotes count, whatever the `sql_mode` was.
pub fn names_in(sql: &str, dialect: &Dialect) -> BTreeSet<TableName> {
    let under = |sql_mode| {
        let dialect = &Dialect { sql_mode, ..dialect.clone() };
        mentions(Cursor { rest: &tokenize(sql, dialect), dialect }, |_| true)
    };
    [0, Dialect::ANSI_QUOTES | Dialect::NO_BACKSLASH_ESCAPES].into_iter().flat_map(under).collect()
}

fn statement(mut cursor: Cursor) -> Option<Statement> {
    let whole = cursor;
    let verb = cursor.name()?.to_lowercase();
    Some(match verb.as_str() {
        "begin" => Statement::Begin,
        "commit" => Statement::Commit,
        "savepoint" => Statement::Savepoint(cursor.name()?.to_lowercase()),
        "rollback" if cursor.eat("to") => Statement::RollbackTo(cursor.rest.last()?.name()?.to_lowercase()),
        "rollback" => Statement::Rollback,
        "xa" => match cursor.name()?.to_lowercase().as_str() {
            "start" | "begin" => Statement::Begin,
            "end" => Statement::XaEnd(xid(cursor)),
            "commit" => Statement::XaCommit(xid(cursor)),
            "rollback" => Statement::XaRollback(xid(cursor)),
            _ => Statement::Harmless,
        },
        "create" => create(cursor)?,
        "alter" => alter(cursor)?,
        "drop" => drop(cursor)?,
        "rename" if cursor.eat_any(&["table", "tables"]) => {
            // With IF EXISTS, the log does not say which of them were renamed.
            (!cursor.sees("if exists")).then_some(())?;
            let pair = |mut item: Cursor| Some((item.table_name()?, item.skip_past("to").then(|| item.table_name())??));
            Statement::Rename(cursor.items().into_iter().map(pair).collect::<Option<_>>()?)
        }
        "truncate" => {
            cursor.eat("table");
            Statement::Truncate(cursor.table_name()?)
        }
        "insert" | "replace" => {
            while cursor.eat_any(&["low_priority", "delayed", "high_priority", "ignore", "into"]) {}
            let mut names = mentions(whole, |after| after.sees("("));
            names.insert(cursor.table_name()?);
            Statement::Write(names)
        }
        // MariaDB's ANALYZE runs the statement that it explains.
        "analyze" if cursor.sees_any(&["format", "insert", "replace", "update", "delete"]) => {
            Statement::Write(mentions(whole, |_| true))
        }
        "update" | "delete" | "load" | "select" | "do" | "call" | "with" | "repair" => {
            Statement::Write(mentions(whole, |_| true))
        }
        "rename" | "grant" | "revoke" | "set" | "flush" | "analyze" | "optimize" | "install" | "uninstall"
        | "release" => Statement::Harmless,
        _ => return None,
    })
}

fn create(mut cursor: Cursor) -> Option<Statement> {
    let replaces = cursor.eat("or replace");
    if replaces && cursor.eat_any(&["database", "schema"]) {
        return drop_database(cursor);
    }
    if !cursor.eat("table") {
        return Some(Statement::Harmless);
    }
    let is_conditional = cursor.eat("if not exists");
    let name = cursor.table_name()?;
    let mut like = cursor.clone().group().unwrap_or(cursor);
    Some(match like.eat("like") {
        // The table may well have been there, and if not, the next look finds it.
        _ if is_conditional => Statement::Harmless,
        true => Statement::CreateLike(name, like.table_name()?),
        false => Statement::Create(name, body(cursor)),
    })
}

fn alter(mut cursor: Cursor) -> Option<Statement> {
    cursor.eat("online");
    let drops_duplicates = cursor.eat("ignore");
    cursor.eat("online");
    if !cursor.eat("table") {
        return Some(Statement::Harmless);
    }
    cursor.eat("if exists");
    let name = cursor.table_name()?;
    if cursor.eat("wait") {
        cursor.next();
    }
    cursor.eat("nowait");
    let Some(mut alter) = Alter::parse(cursor) else {
        // Any other table that it touches follows one of these words.
        let mut names = BTreeSet::from([name]);
        while let Some(token) = cursor.next() {
            if ["table", "rename", "to", "as"].iter().any(|word| token.is(word)) {
                names.extend(cursor.clone().table_name());
            }
        }
        return Some(Statement::Unclear(names));
    };
    alter.moves_rows |= drops_duplicates;
    Some(Statement::Alter(name, Box::new(alter)))
}

fn drop(mut cursor: Cursor) -> Option<Statement> {
    if cursor.eat_any(&["database", "schema"]) {
        return drop_database(cursor);
    }
    if cursor.eat_any(&["table", "tables"]) {
        cursor.eat("if exists");
        return cursor.items().iter_mut().map(Cursor::table_name).collect::<Option<_>>().map(Statement::Drop);
    }
    if cursor.eat_any(&["index if exists", "index"]) && cursor.name()?.eq_ignore_ascii_case("primary") {
        cursor.expect("on")?;
        return Some(Statement::Alter(cursor.table_name()?, Box::new(Alter::dropping_key())));
    }
    Some(Statement::Harmless)
}

fn drop_database(mut cursor: Cursor) -> Option<Statement> {
    cursor.eat("if exists");
    let name = cursor.name()?;
    cursor.dialect.table_name(name, "").schema.map(Statement::DropDatabase)
}

/// The server always logs one as `X'…',X'…',n`.
fn xid(cursor: Cursor) -> String {
    let part = |item: &Cursor| match item.rest {
        [_, Token::Text(part)] | [Token::Word(part), ..] => part.to_lowercase(),
        _ => String::new(),
    };
    cursor.items().iter().map(part).collect::<Vec<_>>().join(",")
}

/// Every name that could be a table's, of those that `is_wanted` by what follows them.
fn mentions(mut cursor: Cursor, is_wanted: impl Fn(&Cursor) -> bool) -> BTreeSet<TableName> {
    let mut names = BTreeSet::new();
    while !cursor.is_empty() {
        let is_number = matches!(&cursor.rest[0], Token::Word(word) if word.bytes().all(|b| b.is_ascii_digit()));
        names.extend(cursor.table_name().filter(|_| !is_number && is_wanted(&cursor)));
    }
    names
}
