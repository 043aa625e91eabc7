//! Classes SQL Server's errors, and adds the cure to the common ones.

use driftless_connector::{Class, Error};
use driftless_source_tracking::dialect::Interruption;
use tiberius::error::Error as DriverError;

pub const NO_SUCH_OBJECT: u32 = 208;
pub const PERMISSION_DENIED: u32 = 229;
/// A column, object or its tracking is gone, or DDL overtook the plan or the snapshot.
const DDL: [u32; 6] = [207, NO_SUCH_OBJECT, 539, 2801, 3961, 22105];
/// Memory, locks, deadlocks, recovery, failover, tempdb, a change of the snapshot option, and Azure SQL's throttling.
const PASSING: [u32; 27] = [
    601, 701, 802, 921, 922, 927, 942, 976, 983, 1101, 1105, 1204, 1205, 1222, 3952, 3956, 3958, 3966, 6005, 8645,
    8651, 10928, 10929, 40197, 40501, 40613, 49918,
];
/// From this severity on, the fault lies with the server and not with the statement.
const SERVER_FAULT: u8 = 17;

pub fn interruption(error: DriverError) -> Interruption {
    match &error {
        DriverError::Server(server) if DDL.contains(&server.code()) => Interruption::SchemaChanged(describe(&error)),
        DriverError::Server(server) => classify(server.code(), server.class(), describe(&error)).into(),
        DriverError::Io { .. } | DriverError::Tls(_) => Error::transient(error).into(),
        _ => Error::table(error).into(),
    }
}

fn classify(code: u32, severity: u8, message: String) -> Error {
    match code {
        22117 => {
            Error::fatal(format!("{message}. Point the URL at the primary, or at the availability group's listener"))
        }
        _ if PASSING.contains(&code) || severity >= SERVER_FAULT => Error::transient(message),
        _ => Error::table(message),
    }
}

/// For a statement that concerns no one table, and that cannot start over by itself.
pub fn general(interruption: Interruption) -> Error {
    match interruption {
        Interruption::SchemaChanged(why) => Error::transient(why),
        Interruption::Failed(error) if error.class == Class::Table => Error::fatal(error),
        Interruption::Failed(error) => error,
    }
}

pub fn login_failure(error: DriverError) -> Error {
    let cured = |cure| Error::fatal(format!("{}. {cure}", describe(&error)));
    match &error {
        DriverError::Server(server) => match server.code() {
            18456 => cured("Correct the user or password, writing characters such as / and % in a URL as %2F and %25"),
            // A database that is recovering or failing over answers the same.
            4060 => Error::transient(format!(
                "{}. Check the database's name, and that the login has a user in it: CREATE USER",
                describe(&error)
            )),
            18470 | 18486..=18488 => cured("Enable the login, or renew its password"),
            40615 => cured("Admit this host in the server's firewall rules"),
            _ => Error::transient(describe(&error)),
        },
        // The driver's own advice is for programmers.
        DriverError::Tls(why) => Error::fatal(format!(
            "{}. Name the server's authority with certificate=FILE, and connect by a name that its certificate lists or \
             give one as hostNameInCertificate. trustServerCertificate=true skips the check",
            why.split(". To connect anyway").next().unwrap_or_default()
        )),
        DriverError::Protocol(why) if why.contains("encryption level") => Error::fatal(
            "the server does not offer TLS: give it a certificate, or connect in the clear with encrypt=disable",
        ),
        _ => Error::transient(error),
    }
}

fn describe(error: &DriverError) -> String {
    match error {
        DriverError::Server(server) => format!("{} (error {})", server.message().trim_end_matches('.'), server.code()),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_table_holds_it() {
        let class = |code, severity| classify(code, severity, String::new()).class;
        assert_eq!([class(1205, 13), class(1222, 16), class(9002, 17)], [Class::Transient; 3]);
        assert_eq!([class(PERMISSION_DENIED, 14), class(8134, 16)], [Class::Table; 2]);
        assert_eq!(class(22117, 16), Class::Fatal);
    }
}
