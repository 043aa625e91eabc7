//! A server's address, and connections to it.

mod credentials;
mod options;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use credentials::{Credentials, Environment};
use driftless_connector::{Error, Result};
use options::Options;
use socket2::{SockRef, TcpKeepalive};
use tiberius::{Config, EncryptionLevel};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::error::login_failure;

pub type Client = tiberius::Client<Compat<TcpStream>>;

const DEFAULT_PORT: u16 = 1433;
const CONNECT_SECONDS: u64 = 30;
const MOST_REDIRECTS: usize = 3;
/// The largest that works under TLS.
const PACKET_BYTES: u32 = 16_383;
/// With these, a peer that vanished is noticed in about a minute.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));

/// Shown without its credentials.
#[derive(Clone)]
pub struct Endpoint {
    host: String,
    port: u16,
    database: String,
    credentials: Credentials,
    name_in_certificate: Option<String>,
    timeout: Duration,
    /// What stays the same across redirects.
    config: Config,
}

impl Endpoint {
    /// Takes a URL or an ADO.NET connection string. Files that it names are relative to `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        Self::parse_in(text, folder, &|name| std::env::var(name).ok())
    }

    fn parse_in(text: &str, folder: &Path, environment: Environment) -> Result<Self, String> {
        let options = Options::parse(text)?;
        let (host, port) = address(options.required("server")?)?;
        if options.word("applicationintent").is_some_and(|intent| intent != "readwrite") {
            return Err("Change Tracking cannot be read on a secondary replica: remove ApplicationIntent".into());
        }
        let seconds = options.get("connecttimeout").map_or(Ok(CONNECT_SECONDS), str::parse).ok();
        let seconds = seconds.filter(|seconds| (1..=3600).contains(seconds));
        let database = options.required("database")?.to_owned();
        let mut config = encryption(&options, folder)?;
        config.database(&database);
        config.application_name(options.get("applicationname").unwrap_or("driftless"));
        config.packet_size(PACKET_BYTES);
        config.handshake_timeout(None);
        // A large CHANGETABLE may take long to give its first row. Waits for locks are bounded by LOCK_TIMEOUT.
        config.command_timeout(None);
        Ok(Self {
            host,
            port,
            database,
            credentials: Credentials::parse(&options, folder, environment)?,
            name_in_certificate: options.get("hostnameincertificate").map(str::to_owned),
            timeout: Duration::from_secs(seconds.ok_or("connecttimeout must be from 1 to 3600 seconds")?),
            config,
        })
    }

    pub async fn connect(&self) -> Result<Client> {
        let outcome = tokio::time::timeout(self.timeout, self.log_in()).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Error::transient("no answer")));
        outcome.map_err(|error| error.context(format_args!("cannot connect to {self}")))
    }

    /// Azure SQL's gateway answers a login with the address of the node that holds the database.
    async fn log_in(&self) -> Result<Client> {
        let authentication = self.credentials.present().await?;
        let (mut server, mut port) = (self.host.clone(), self.port);
        for _ in 0..=MOST_REDIRECTS {
            let host = server.split('\\').next().unwrap_or_default();
            let mut config = self.config.clone();
            config.host(&server);
            config.hostname_in_certificate(self.name_in_certificate.as_deref().unwrap_or(host));
            config.authentication(authentication.clone());
            let socket = TcpStream::connect((host, port)).await.map_err(Error::transient)?;
            SockRef::from(&socket)
                .set_tcp_keepalive(&KEEPALIVE)
                .and(socket.set_nodelay(true))
                .map_err(Error::transient)?;
            (server, port) = match tiberius::Client::connect(config, socket.compat_write()).await {
                Err(tiberius::error::Error::Routing { host, port }) => (host, port),
                outcome => return outcome.map_err(login_failure),
            };
        }
        Err(Error::transient("the server redirects again and again"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sqlserver://{}:{}/{}", self.host, self.port, self.database)
    }
}

/// `[tcp:]host[\instance][,port]`
fn address(server: &str) -> Result<(String, u16), String> {
    let server = server.strip_prefix("tcp:").unwrap_or(server);
    let (name, port) = match server.split_once(',') {
        Some((name, port)) => (name, port.trim().parse().map_err(|_| "the port is not a number up to 65535")?),
        None if server.contains('\\') => return Err("give a named instance's port, as in host\\instance,1433".into()),
        None => (server, DEFAULT_PORT),
    };
    match name.split('\\').next().unwrap_or_default().trim().trim_matches(['[', ']']) {
        "." | "(local)" => Ok(("localhost".into(), port)),
        host if !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._:".contains(c)) => {
            Ok((host.into(), port))
        }
        _ => Err("the server's name is not a host name or an address".into()),
    }
}

fn encryption(options: &Options, folder: &Path) -> Result<Config, String> {
    let level = match options.word("encrypt").as_deref() {
        None | Some("true" | "yes" | "mandatory") => EncryptionLevel::Required,
        Some("strict") => EncryptionLevel::Strict,
        Some("false" | "no" | "optional") => EncryptionLevel::Off,
        Some("disable") => EncryptionLevel::NotSupported,
        Some(_) => return Err("encrypt must be true, strict, false or disable".into()),
    };
    let mut config = Config::new();
    config.encryption(level);
    match (options.is_on("trustservercertificate")?, options.get("certificate")) {
        (true, None) if level != EncryptionLevel::Strict => config.trust_cert(),
        (true, _) => return Err("trustservercertificate goes with neither certificate nor encrypt=strict".into()),
        (false, Some(file)) => {
            let file = folder.join(file);
            let unreadable = |error| format!("cannot read the certificate {}: {error}", file.display());
            config.trust_cert_ca_bundle(std::fs::read(&file).map_err(unreadable)?);
        }
        (false, None) => {}
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Endpoint, String> {
        Endpoint::parse_in(text, Path::new("/config"), &|name| (name == "AZURE_TENANT_ID").then(|| "tenant".into()))
    }

    fn login(text: &str) -> String {
        let endpoint = parse(text).unwrap();
        let Credentials::Login { user, password } = &endpoint.credentials else { panic!("not a SQL login") };
        format!("{endpoint} {user} {password}")
    }

    #[test]
    fn urls_and_connection_strings_say_the_same() {
        for text in [
            "sqlserver://app:p%3B'w%2F%C3%A9}@db/my%20shop",
            "mssql://app:p;'w%2Fé}@db:1433?database=my%20shop&Encrypt=strict",
            "Server=tcp:db,1433;Initial Catalog=my shop;Persist Security Info=False;User ID=app;Password='p;''w/é}';",
            " data source = db\\one, 1433 ; Database=\"my shop\" ; UID=app ; PWD={p;'w/é}}}",
        ] {
            assert_eq!(login(text), "sqlserver://db:1433/my shop app p;'w/é}", "{text}");
        }
        assert_eq!(login("sqlserver://a@b:c@d@[::1]:14/x"), "sqlserver://::1:14/x a@b c@d");
        assert_eq!(login("sqlserver://a@[::1]/x"), "sqlserver://::1:1433/x a ");
    }

    #[test]
    fn mistakes_are_named_without_the_password() {
        for (text, expected) in [
            ("postgres://app:hunter2@db/shop", "expected sqlserver://"),
            ("sqlserver://app:hunter2@db", "the database is missing"),
            ("sqlserver://app:hunter2/x@db/shop", "%2F"),
            ("sqlserver://app:hunter2/shop", "the port"),
            ("sqlserver://app:hunter2@db/shop?encrypt=maybe", "encrypt must be"),
            ("sqlserver://app:hunter2@db/shop?connect_timeout=0", "from 1 to 3600"),
            ("sqlserver://app:hunter2@db/shop?certificate=none.pem", "/config/none.pem"),
            ("sqlserver://app:hunter2@db/shop?certificate=a&trustServerCertificate=yes", "goes with neither"),
            ("sqlserver://app:hunter2@db/shop?authentication=ActiveDirectoryInteractive", "authentication must be"),
            (
                "sqlserver://a:hunter2@db/s?authentication=ActiveDirectoryServicePrincipal&tokenEndpoint=http://x",
                "https",
            ),
            ("Server=db;Database=shop;User ID=app;Password=a;hunter2=b", "an option is unknown"),
            ("Server=db;Database=shop;User ID=app;Password='hunter2", "does not end"),
            ("Server=db Password=hunter2;Database=shop;User ID=app", "not a host name"),
            ("Server=db\\one;Database=shop;User ID=app;Password=hunter2", "named instance's port"),
            ("Server=db;Database=shop;Integrated Security=SSPI", "Windows authentication"),
            ("Server=db;Database=shop;User ID=app;ApplicationIntent=ReadOnly", "secondary replica"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    #[test]
    fn the_tenant_may_come_from_the_environment() {
        let text = "Server=db;Database=shop;Authentication=Active Directory Service Principal;User ID=app;Password=x";
        let Credentials::Application { endpoint, .. } = parse(text).unwrap().credentials else { panic!() };
        assert_eq!(endpoint.as_str(), "https://login.microsoftonline.com/tenant/oauth2/v2.0/token");
    }
}
