//! `driftless preview`

use serde_json::Value;

use super::Context;
use super::output::{print, print_answer};
use crate::exit::{Exit, Failure};

pub async fn preview(context: &Context, table: &str, map_drifted: bool, json: bool) -> Result<Exit, Failure> {
    let (pipeline, table) = context.table(table)?;
    let preview = pipeline.preview(&table).await?;
    if !map_drifted {
        return print_answer(preview.sample, json).map(|()| Exit::Fine);
    }
    let quoted = |text: &str| Value::from(text.replace("${", "$${"));
    print(format_args!(
        "tables:\n  {}:\n    columns:{}",
        Value::from(table),
        if preview.drifted.is_empty() { " []" } else { "" }
    ))?;
    for (name, column) in &preview.drifted {
        let is_literal = !name.contains(['*', '?', '/']);
        let pattern =
            if is_literal { name.clone() } else { format!("/^{}$/", driftless_schema::Pattern::escape(name)) };
        let (pattern, rename, cast) = (quoted(&pattern), quoted(&column.name), quoted(&column.ty.to_string()));
        print(format_args!("      - match: {{ name: {pattern} }}\n        rename: {rename}\n        cast: {cast}"))?;
    }
    Ok(Exit::Fine)
}
