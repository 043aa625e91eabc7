//! `driftless init`

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::output::print;
use crate::config::Config;
use crate::exit::{Exit, Failure};

pub fn init(config: &Path, url: &str, sink: &str) -> Result<Exit, Failure> {
    let holds_secret =
        |text: &&str| ["password=", "pwd=", "secret=", "token="].iter().any(|key| text.to_lowercase().contains(key));
    if [url, sink].iter().any(holds_secret) {
        return Err(Failure::usage(
            "write the password as scheme://user:password@host/database, so that it can be kept out of the config",
        ));
    }
    let config = if config.is_dir() { config.join("driftless.yaml") } else { config.to_owned() };
    let folder = config.parent().unwrap_or(Path::new(""));
    let (name, mut secrets) = (source_name(url), Vec::new());
    let source = entry(url, "sqlite", &name, folder, &mut secrets)?;
    let sink = entry(sink, "duckdb", "warehouse.sink", folder, &mut secrets)?;
    let text = format!(include_str!("init.yaml"), sink = sink, name = yaml(&name), source = source);

    let mut files = vec![(config.clone(), text, 0o644)];
    files.extend(secrets.into_iter().map(|(file, password)| (folder.join(file), password, 0o600)));
    if let Some((path, ..)) = files.iter().find(|(path, ..)| path.exists()) {
        return Err(Failure::usage(format!(
            "{} exists already; remove it, or name another place with --config",
            path.display()
        )));
    }
    let write = |(path, text, mode): &(PathBuf, String, u32)| {
        let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(*mode).open(path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))
    };
    // Each type checks its own URL as the config is loaded.
    if let Err(failure) = files.iter().try_for_each(write).and_then(|()| Config::load(&config)) {
        files.iter().for_each(|(path, ..)| drop(std::fs::remove_file(path)));
        return Err(failure);
    }
    files.iter().try_for_each(|(path, ..)| print(format_args!("Wrote {}.", path.display())))?;
    print("Next: `driftless check`, then `driftless run`.")?;
    Ok(Exit::Fine)
}

/// The `type` and the `url` or `path` of a source or sink. What has no scheme is a file of `file_type`.
fn entry(
    place: &str,
    file_type: &str,
    owner: &str,
    folder: &Path,
    secrets: &mut Vec<(PathBuf, String)>,
) -> Result<String, Failure> {
    let (kind, key, value) = match place.split_once("://").unwrap_or((file_type, place)) {
        (scheme, path) if scheme == file_type && folder.as_os_str().is_empty() => (file_type, "path", literally(path)),
        (scheme, path) if scheme == file_type => {
            (file_type, "path", literally(&std::path::absolute(path).map_err(Failure::usage)?.to_string_lossy()))
        }
        ("postgresql", _) => ("postgres", "url", without_password(place, owner, secrets)),
        ("mssql", _) => ("sqlserver", "url", without_password(place, owner, secrets)),
        ("mariadb", _) => ("mysql", "url", without_password(place, owner, secrets)),
        (scheme, _) => (scheme, "url", without_password(place, owner, secrets)),
    };
    Ok(format!("type: {}\n    {key}: {}", yaml(kind), yaml(&value)))
}

/// After the database, or the file.
fn source_name(url: &str) -> String {
    let address = url.rsplit('@').next().unwrap_or(url).split('?').next().unwrap_or_default();
    let database = address.rsplit_once('/').map_or(if url.contains("://") { "" } else { address }, |(_, last)| last);
    let stem = database
        .split('.')
        .next()
        .filter(|_| !url.contains("://") || url.contains('@') || url.starts_with("sqlite"))
        .unwrap_or_default();
    let name: String = stem.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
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
