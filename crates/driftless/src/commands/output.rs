//! Results on stdout, and questions to the user.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use comfy_table::{Table, presets};
use driftless_connector::sink::Answer;
use driftless_engine::Event;
use driftless_engine::commands::ColumnChange;
use serde::Serialize;

use crate::exit::Failure;
use crate::log::printable;

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<(), Failure> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Failure::new(error)),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print(serde_json::to_string_pretty(value).map_err(Failure::new)?)
}

pub fn print_table(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> Result<(), Failure> {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(header.iter().map(|name| printable(name.as_ref())));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    print(table)
}

pub fn print_answer(answer: Answer, json: bool) -> Result<(), Failure> {
    if json {
        return print_json(&serde_json::json!({ "columns": answer.columns, "rows": answer.rows }));
    }
    let cells =
        |row: Vec<Option<String>>| row.into_iter().map(|cell| cell.unwrap_or_else(|| "NULL".to_owned())).collect();
    print_table(&answer.columns, answer.rows.into_iter().map(cells))
}

pub fn print_columns(columns: &[ColumnChange]) -> Result<(), Failure> {
    let row = |column: &ColumnChange| {
        vec![column.column.clone(), column.ty.clone(), column.change.to_owned(), column.was.clone().unwrap_or_default()]
    };
    print_table(&["column", "type", "change", "was"], columns.iter().map(row))
}

/// Each with its DDL under it.
pub fn print_events(events: &[Event], indent: &str) -> Result<(), Failure> {
    events.iter().try_for_each(|event| {
        print(printable(&format!("{indent}{}: {}", event.table.as_deref().unwrap_or(&event.source), event.message)))?;
        event.ddl.iter().try_for_each(|ddl| print(printable(&format!("{indent}  {ddl};"))))
    })
}

pub fn confirm(question: &str, yes: bool) -> Result<(), Failure> {
    if yes {
        return Ok(());
    }
    if !std::io::stdin().is_terminal() {
        return Err(Failure::usage(format!("{question} Pass --yes to go ahead")));
    }
    eprint!("{question} Go ahead? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).map_err(Failure::new)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::new("nothing was changed")),
    }
}
