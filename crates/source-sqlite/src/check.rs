//! `driftless check`

use driftless_connector::{Problem, Result};
use driftless_schema::Tracking;

use crate::Options;
use crate::connection::{Classify, is_wal, open};
use crate::objects::Objects;
use crate::survey::Survey;

pub fn everything(options: &Options) -> Result<Vec<Problem>> {
    let (connection, path) = (open(&options.path)?, options.path.display());
    let survey = Survey::take(&connection, options, &Objects::of(&options.name)).classify()?;
    let mut problems = Vec::new();
    if connection.is_readonly(rusqlite::MAIN_DB).classify()? {
        problems.push(Problem::blocking(format!(
            "{path} is read-only, but Driftless keeps triggers and a table of changes in it. Let this user write to \
             the file and its folder"
        )));
    }
    if !is_wal(&connection).classify()? {
        problems.push(Problem::advice(format!(
            "{path} is not in WAL mode, so the application cannot commit during one of Driftless's reads, and fails \
             unless it has a busy timeout. Run: PRAGMA journal_mode = WAL;"
        )));
    }
    if survey.tables.is_empty() {
        problems
            .push(Problem::advice(format!("no table of {path} is selected. Check `path`, `include` and `exclude`")));
    }
    for name in &survey.virtual_tables {
        problems.push(Problem::advice(format!(
            "{name} is a virtual table, which can have no triggers, and is not replicated. List it under `exclude`"
        )));
    }
    for table in &survey.tables {
        if let Tracking::Copies(why) = &table.schema.tracking {
            problems.push(Problem::advice(format!("{} can only be copied whole: {why}", table.schema.name)));
        }
    }
    Ok(problems)
}
