//! `${VAR}`, `${VAR:-default}` and `${file:PATH}`, inside values that are already parsed.

use std::path::Path;

pub fn expand(mut text: &str, folder: &Path, variable: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let (reference, rest) =
            after.split_once('}').ok_or("a ${ is never closed; write $${ for the characters themselves")?;
        let value = resolve(reference, folder, variable)?;
        let is_in_login = expanded.contains("://") && !expanded.contains('@') && rest.contains('@');
        expanded.push_str(&if is_in_login { escape_login(&value) } else { value });
        text = rest;
    }
    Ok(expanded + text)
}

fn resolve(reference: &str, folder: &Path, variable: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let text =
            std::fs::read_to_string(folder.join(path)).map_err(|error| format!("cannot read {path}: {error}"))?;
        return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
    }
    match reference.split_once(":-") {
        Some((name, default)) => {
            Ok(variable(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned()))
        }
        None => variable(reference).ok_or_else(|| format!("the environment variable {reference} is not set")),
    }
}

/// A password from a secret store is meant as it is, whatever it would mean in a URL.
fn escape_login(value: &str) -> String {
    percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        expand(text, Path::new("."), &|name| (name == "SECRET").then(|| "p@ss%41/${x}".to_owned()))
    }

    #[test]
    fn a_secret_is_taken_as_it_is() {
        assert_eq!(expanded("${SECRET}").unwrap(), "p@ss%41/${x}");
        assert_eq!(
            expanded("postgres://u:${SECRET}@${HOST:-db}/x").unwrap(),
            "postgres://u:p%40ss%2541%2F%24%7Bx%7D@db/x"
        );
        assert_eq!(expanded("$${SECRET} costs $5").unwrap(), "${SECRET} costs $5");
    }

    #[test]
    fn an_unset_variable_is_an_error() {
        assert_eq!(expanded("a${MISSING}").unwrap_err(), "the environment variable MISSING is not set");
    }
}
