//! How the demo looks.

use driftless_connector::sink::Answer;
use driftless_engine::{Event, Kind, Level};

use super::story::Step;
use crate::commands::output::{print, print_table};
use crate::exit::Failure;

const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 11;

pub fn paragraph(text: &str) -> Result<(), Failure> {
    print(wrap(text, WIDTH).join("\n"))
}

pub fn step(number: usize, count: usize, step: &Step) -> Result<(), Failure> {
    print(format!("\n{:─<WIDTH$}", format!("── {number}/{count}  {} ", step.title)))?;
    paragraph(step.explanation)?;
    print("")?;
    step.statements.iter().try_for_each(|statement| labelled("shop", &format!("{statement};")))
}

pub fn event(event: &Event) -> Result<(), Failure> {
    let label = match event.level {
        Level::Info => "log",
        Level::Warning => "warning",
        Level::Error => "error",
    };
    let table = event.table.as_ref().map(|table| format!(" in {table}")).unwrap_or_default();
    labelled(label, &format!("{}{table}: {}", name_of(event.event), event.message))?;
    let statements = event.ddl.iter().flat_map(|ddl| ddl.split("; "));
    statements.into_iter().try_for_each(|statement| labelled("warehouse", &format!("{statement};")))
}

pub fn rows(table: &str, answer: Answer) -> Result<(), Failure> {
    print(format!("\nThe warehouse's {table}:"))?;
    let cells = |row: Vec<Option<String>>| row.into_iter().map(|cell| cell.unwrap_or_else(|| "NULL".into())).collect();
    print_table(&answer.columns, answer.rows.into_iter().map(cells))
}

/// As in the log.
pub fn name_of(kind: Kind) -> String {
    serde_json::json!(kind).as_str().unwrap_or_default().to_owned()
}

fn labelled(label: &str, text: &str) -> Result<(), Failure> {
    let lines = wrap(text, WIDTH - LABEL_WIDTH - 2).join(&format!("\n{:LABEL_WIDTH$}  ", ""));
    print(format!("{label:>width$} │ {lines}", width = LABEL_WIDTH - 1))
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
