//! A stand-in for SQL Server in tests. It speaks TDS to real drivers, and interprets a part of T-SQL over tables,
//! catalog views and Change Tracking as Microsoft documents them. It replays no canned answer: a statement is parsed,
//! typed and run, and one that it does not know fails with error [`UNKNOWN`].
//!
//! It models no locks, no query plans and only one collation.

mod error;
mod listener;
mod model;
mod proxy;
mod sql;
mod tds;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use error::UNKNOWN;
pub use listener::Listener;
use model::session::{ADMINISTRATOR, Shared};
use model::store::Database;
pub use proxy::Proxy;
use tds::tls::Identity;

/// That of the login `sa`.
pub const PASSWORD: &str = "Driftless-test-1";
/// Names a folder in which each distinct batch is saved, for a real parser to judge.
const TRANSCRIPT: &str = "DRIFTLESS_TEST_SQLSERVER_TRANSCRIPT";

/// How the server treats new connections.
#[derive(Clone, Default)]
pub struct Behaviour {
    /// The one Entra token that logs in, as `sa`.
    pub access_token: Option<String>,
    /// Where clients are sent after login, as by Azure SQL's gateway.
    pub redirect: Option<(String, u16)>,
    pub refuses_encryption: bool,
}

struct State {
    shared: Arc<Shared>,
    identity: Identity,
    behaviour: Mutex<Behaviour>,
    transcript: Option<PathBuf>,
}

impl State {
    fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.behaviour.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, sql: &str) -> error::Result<()> {
        let Some(folder) = &self.transcript else { return Ok(()) };
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(sql);
        std::fs::write(folder.join(format!("{hash:016x}.sql")), sql).map_err(|cause| error::error(UNKNOWN, cause))
    }
}

/// Listens on 127.0.0.1 until it is dropped.
pub struct Server {
    listener: Listener,
    state: Arc<State>,
}

impl Server {
    pub fn start() -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        shared.lock().logins.insert(ADMINISTRATOR.into(), PASSWORD.into());
        shared.lock().create_database("master");
        let identity = Identity::generate().map_err(io::Error::other)?;
        let transcript = std::env::var_os(TRANSCRIPT).map(PathBuf::from);
        let state = Arc::new(State { shared, identity, behaviour: Mutex::default(), transcript });
        let served = state.clone();
        Ok(Self { listener: Listener::start(move |socket| tds::serve(socket, &served))?, state })
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    /// Self-signed, for the name `localhost`.
    pub fn certificate_pem(&self) -> &str {
        &self.state.identity.certificate_pem
    }

    pub fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.state.behaviour()
    }

    /// Lets the retention period pass, and the clean-up task run.
    pub fn expire_history(&self, database: &str) {
        self.change(database, Database::expire_history);
    }

    /// Makes the database a readable secondary of an availability group.
    pub fn demote(&self, database: &str) {
        self.change(database, |database| database.is_secondary = true);
    }

    /// Makes it an Azure SQL Database, for which `sys.database_recovery_status` is not documented.
    pub fn move_to_azure(&self, database: &str) {
        self.change(database, |database| database.is_in_azure = true);
    }

    /// Goes back to a backup under the same recovery fork, which a storage snapshot might do.
    pub fn rewind(&self, database: &str, backup_file: &str) {
        let backup = self.state.shared.lock().backups[backup_file].clone();
        self.change(database, |database| *database = backup);
    }

    fn change(&self, database: &str, change: impl FnOnce(&mut Database)) {
        change(self.state.shared.lock().database(database).expect("the database exists"));
    }
}
