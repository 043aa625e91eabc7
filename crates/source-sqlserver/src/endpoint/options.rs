//! Reads a URL or an ADO.NET connection string into named options. No error quotes a value, or anything that could be
//! a stray piece of a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// Each option's own name, then its synonyms. Letter case, spaces and underscores do not count.
const NAMES: [&[&str]; 17] = [
    &["server", "datasource", "address", "addr"],
    &["database", "initialcatalog"],
    &["user", "userid", "uid"],
    &["password", "pwd"],
    &["encrypt"],
    &["trustservercertificate"],
    &["certificate", "servercertificate"],
    &["hostnameincertificate"],
    &["connecttimeout", "connectiontimeout", "timeout"],
    &["applicationname", "app"],
    &["applicationintent"],
    &["integratedsecurity", "trustedconnection"],
    &["authentication"],
    &["tenantid"],
    &["tokenendpoint"],
    &["federatedtokenfile"],
    &["accesstokenfile"],
];
/// Common in strings copied from elsewhere, and without meaning here.
const IGNORED: [&str; 6] =
    ["persistsecurityinfo", "multipleactiveresultsets", "multisubnetfailover", "pooling", "minpoolsize", "maxpoolsize"];
const FORMS: &str = "expected sqlserver://user:password@host:1433/database, or Server=host,1433;Database=…;User ID=…";

#[derive(Default)]
pub struct Options(BTreeMap<&'static str, String>);

pub fn normalised(word: &str) -> String {
    word.to_lowercase().replace([' ', '_'], "")
}

impl Options {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pairs = match ["sqlserver://", "mssql://"].iter().find_map(|scheme| text.strip_prefix(scheme)) {
            Some(rest) => url_pairs(rest)?,
            None => ado_pairs(text)?,
        };
        let mut options = Self::default();
        for (name, value) in pairs {
            let name = normalised(name.trim());
            match NAMES.iter().find(|names| names.contains(&name.as_str())) {
                Some(names) => drop(options.0.insert(names[0], value)),
                None if IGNORED.contains(&name.as_str()) => {}
                None => {
                    let known = NAMES.map(|names| names[0]).join(", ");
                    return Err(format!("an option is unknown; the known ones are {known}. Otherwise, {FORMS}"));
                }
            }
        }
        Ok(options)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str, String> {
        self.get(name).ok_or_else(|| format!("the {name} is missing: {FORMS}"))
    }

    /// A value that is one of a fixed set of words.
    pub fn word(&self, name: &str) -> Option<String> {
        self.get(name).map(normalised)
    }

    pub fn is_on(&self, name: &str) -> Result<bool, String> {
        match self.word(name).as_deref() {
            Some("true" | "yes" | "sspi") => Ok(true),
            Some("false" | "no") | None => Ok(false),
            Some(_) => Err(format!("{name} must be true or false")),
        }
    }
}

fn url_pairs(url: &str) -> Result<Vec<(String, String)>, String> {
    let (location, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    if database.contains('@') || query.contains('@') {
        return Err("write / and ? in a password as %2F and %3F, and @ after the host as %40".into());
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let server = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => format!("{host},{port}"),
        _ => address.to_owned(),
    };
    let own = [("server", server.as_str()), ("database", database), ("user", user), ("password", password)];
    let others =
        query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Ok(own.into_iter().chain(others).map(|(name, value)| (decoded(name), decoded(value))).collect())
}

fn ado_pairs(mut rest: &str) -> Result<Vec<(String, String)>, String> {
    let mut pairs = Vec::new();
    loop {
        rest = rest.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        if rest.is_empty() {
            return Ok(pairs);
        }
        let (name, after) = rest.split_once('=').ok_or(FORMS)?;
        let value;
        (value, rest) = ado_value(after.trim_start()).ok_or("a quoted value does not end before the next ;")?;
        pairs.push((name.to_owned(), value));
    }
}

/// The value and what follows it. Inside quotes or braces, a closing mark that is doubled stands for itself.
fn ado_value(text: &str) -> Option<(String, &str)> {
    let close = match text.chars().next() {
        Some('{') => '}',
        Some(quote @ ('"' | '\'')) => quote,
        _ => {
            let (value, rest) = text.split_once(';').unwrap_or((text, ""));
            return Some((value.trim_end().to_owned(), rest));
        }
    };
    let (mut rest, mut value) = (&text[1..], String::new());
    loop {
        let (part, after) = rest.split_once(close)?;
        value += part;
        match after.strip_prefix(close) {
            Some(after) => (value, rest) = (format!("{value}{close}"), after),
            None => return after.trim_start().chars().next().is_none_or(|next| next == ';').then_some((value, after)),
        }
    }
}
