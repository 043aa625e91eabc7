//! Classes PostgreSQL's errors, and adds the cure to the common ones.

use std::error::Error as _;

use driftless_connector::{Class, Error, Result};

pub trait Classify<T> {
    fn classify(self) -> Result<T>;
}

impl<T> Classify<T> for Result<T, tokio_postgres::Error> {
    fn classify(self) -> Result<T> {
        self.map_err(|error| match (error.as_db_error(), error.source()) {
            (Some(server), _) => classify_server_error(server.code().code(), server.message()),
            (None, None) => Error::transient(error),
            (None, Some(cause)) => match cause.downcast_ref::<std::io::Error>() {
                Some(io) => classify_io(io),
                None => Error::fatal(format!("{error}: {cause}")),
            },
        })
    }
}

impl<T> Classify<T> for std::io::Result<T> {
    fn classify(self) -> Result<T> {
        self.map_err(|error| classify_io(&error))
    }
}

fn classify_io(error: &std::io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => Error::fatal(format!(
            "{error}. Name the server's authority with `sslrootcert=FILE` in the URL (on RDS, its certificate bundle), \
             and connect by a host name that its certificate lists"
        )),
        _ => Error::transient(error),
    }
}

pub fn classify_server_error(code: &str, message: &str) -> Error {
    let (class, cure) = match (code, code.get(..2).unwrap_or_default()) {
        ("28P01", _) => {
            (Class::Fatal, ". Correct the password in the URL, writing characters such as @ and % as %40 and %25")
        }
        (_, "28") => (Class::Fatal, ". Check the user in the URL, and that pg_hba.conf admits it from this host"),
        ("3D000", _) => (Class::Fatal, ". Correct the database's name in the URL"),
        ("53400", _) => (Class::Fatal, ". Raise max_replication_slots, or drop a slot that is no longer used"),
        ("55P03" | "55006" | "25006" | "25P03", _) | (_, "08" | "40" | "53" | "57" | "58") => (Class::Transient, ""),
        _ => (Class::Table, ""),
    };
    Error::new(class, format!("{message}{cure}"))
}
