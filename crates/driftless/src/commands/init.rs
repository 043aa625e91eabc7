//! `driftless init`

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use driftless_postgres::Endpoint;
use percent_encoding::percent_decode_str;

use super::output::print;
use crate::exit::{Exit, Failure};

pub fn init(config: &Path, url: &str, sink: &str) -> Result<Exit, Failure> {
    let config = if config.is_dir() { config.join("driftless.yaml") } else { config.to_owned() };
    let folder = config.parent().unwrap_or(Path::new(""));
    let endpoint = Endpoint::parse(url, folder).map_err(Failure::usage)?;
    let name = source_name(endpoint.database());
    let mut secrets = Vec::new();
    let url = without_password(url, &name, &mut secrets);
    let sink = match sink.split_once("://") {
        None => format!("type: duckdb\n    path: {}", yaml(&literally(sink))),
        Some(("duckdb", path)) => format!("type: duckdb\n    path: {}", yaml(&literally(path))),
        Some(_) => {
            Endpoint::parse(sink, folder).map_err(|message| Failure::usage(format!("--sink: {message}")))?;
            format!("type: postgres\n    url: {}", yaml(&without_password(sink, "warehouse.sink", &mut secrets)))
        }
    };
    let text = format!(include_str!("init.yaml"), sink = sink, name = yaml(&name), url = yaml(&url));

    let mut files = vec![(config.clone(), text, 0o644)];
    files.extend(secrets.into_iter().map(|(file, password)| (folder.join(file), password, 0o600)));
    if let Some((path, ..)) = files.iter().find(|(path, ..)| path.exists()) {
        return Err(Failure::usage(format!(
            "{} exists already; remove it, or name another place with --config",
            path.display()
        )));
    }
    for (path, text, mode) in files {
        let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))?;
        print(format_args!("Wrote {}.", path.display()))?;
    }
    print("Next: `driftless check`, then `driftless run`.")?;
    Ok(Exit::Fine)
}

fn source_name(database: &str) -> String {
    let name: String = database.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
    Some(name.trim_matches('_').to_lowercase()).filter(|name| !name.is_empty()).unwrap_or_else(|| "source".to_owned())
}

/// Moves the password to a file of its own, so that the config can be shared.
fn without_password(url: &str, owner: &str, secrets: &mut Vec<(PathBuf, String)>) -> String {
    let parts = url.rsplit_once('@').and_then(|(login, address)| {
        let (scheme, login) = login.split_once("://")?;
        login.split_once(':').map(|(user, password)| (scheme, user, password, address))
    });
    let Some((scheme, user, password, address)) = parts else { return literally(url) };
    let file = format!("{owner}.password");
    secrets.push((file.clone().into(), format!("{}\n", percent_decode_str(password).decode_utf8_lossy())));
    format!("{scheme}://{}:${{file:{file}}}@{}", literally(user), literally(address))
}

fn literally(text: &str) -> String {
    text.replace("${", "$${")
}

/// A JSON string is a YAML one.
fn yaml(text: &str) -> String {
    let is_word =
        text.chars().all(|c| c.is_ascii_lowercase() || c == '_') && !["", "null", "true", "false"].contains(&text);
    if is_word { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
