//! TLS, logins, tokens and redirects. Each test has servers of its own, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};

use driftless_connector::{Class, Error};
use driftless_source_sqlserver::Endpoint;
use driftless_testkit::Harness;
use driftless_testkit_sqlserver::{Listener, PASSWORD, Server};
use tempfile::TempDir;

use crate::fixture::{Database, expect, source_at};

/// A server, and a folder in which `server.pem` is its certificate.
fn server() -> (Server, TempDir) {
    let (server, folder) = (Server::start().unwrap(), TempDir::new().unwrap());
    std::fs::write(folder.path().join("server.pem"), server.certificate_pem()).unwrap();
    (server, folder)
}

async fn query(url: &str, folder: &TempDir) -> Result<(), Error> {
    let mut client = Endpoint::parse(url, folder.path()).unwrap().connect().await?;
    let row = client.simple_query("SELECT DB_NAME()").await.unwrap().into_row().await.unwrap().unwrap();
    assert_eq!(row.get(0), Some("master"));
    Ok(())
}

fn assert_fails(outcome: Result<(), Error>, class: Class, cure: &str) {
    let error = outcome.unwrap_err();
    assert!(error.class == class && error.message.contains(cure), "{error:?}");
    assert!(!error.message.contains(PASSWORD), "{error}");
}

#[tokio::test]
async fn the_certificate_is_verified_unless_the_url_says_otherwise() {
    let (server, folder) = server();
    let with = async |host: &str, options: &str| {
        query(&format!("sqlserver://sa:{PASSWORD}@{host}:{}/master?{options}", server.port()), &folder).await
    };
    for options in ["", "encrypt=strict", "encrypt=false"] {
        assert_fails(with("localhost", options).await, Class::Fatal, "certificate=FILE");
        with("localhost", &format!("{options}&certificate=server.pem")).await.unwrap();
    }
    assert_fails(with("127.0.0.1", "certificate=server.pem").await, Class::Fatal, "hostNameInCertificate");
    with("127.0.0.1", "certificate=server.pem&hostNameInCertificate=localhost").await.unwrap();
    with("127.0.0.1", "trustServerCertificate=true").await.unwrap();

    server.behaviour().refuses_encryption = true;
    assert_fails(with("localhost", "trustServerCertificate=true").await, Class::Fatal, "does not offer TLS");
    with("localhost", "encrypt=disable").await.unwrap();
}

#[tokio::test]
async fn a_failed_login_says_what_to_correct() {
    let (server, folder) = server();
    let with = async |database: &str, password: &str| {
        let text = format!("Server=tcp:localhost,{};Database={database};User ID=sa;Password={password}", server.port());
        query(&format!("{text};Server Certificate=server.pem"), &folder).await
    };
    with("master", PASSWORD).await.unwrap();
    assert_fails(with("master", &format!("{PASSWORD}!")).await, Class::Fatal, "Correct the user or password");
    assert_fails(with("missing", PASSWORD).await, Class::Transient, "Check the database's name");
}

#[tokio::test]
async fn a_server_that_says_nothing_does_not_hang_us() {
    let silent = Listener::start(|mut socket| socket.read_to_end(&mut Vec::new()).map(drop)).unwrap();
    let url = format!("sqlserver://sa@127.0.0.1:{}/master?connectTimeout=1", silent.port);
    assert_fails(query(&url, &TempDir::new().unwrap()).await, Class::Transient, "no answer");
}

#[tokio::test]
async fn a_redirect_is_followed_and_its_target_verified() {
    let ((gateway, folder), node) = (server(), Server::start().unwrap());
    let url = format!("sqlserver://sa:{PASSWORD}@localhost:{}/master?certificate=server.pem", gateway.port());
    gateway.behaviour().redirect = Some(("localhost\\node".into(), node.port()));
    assert_fails(query(&url, &folder).await, Class::Fatal, "certificate");
    std::fs::write(folder.path().join("server.pem"), [gateway.certificate_pem(), node.certificate_pem()].concat())
        .unwrap();
    query(&url, &folder).await.unwrap();
    node.behaviour().redirect = Some(("localhost".into(), gateway.port()));
    assert_fails(query(&url, &folder).await, Class::Transient, "redirects again and again");
}

#[tokio::test]
async fn a_token_file_is_read_for_each_connection() {
    let (database, _) = Database::modelled(true).await.loaded().await;
    let folder = TempDir::new().unwrap();
    let (file, Database { address, name, .. }) = (folder.path().join("token"), &database);
    let url = format!("sqlserver://{address}/{name}?trustServerCertificate=true&accessTokenFile={}", file.display());
    let harness = Harness::new(source_at(&url));
    for token in ["first", "second"] {
        database.model().behaviour().access_token = Some(token.into());
        std::fs::write(&file, format!("{token}\n")).unwrap();
        expect(&harness, "1|10; 2|20", None).await;
    }
}

/// Gives the token `token-N` for request number N, unless the request holds `wrong`.
fn token_service() -> (Listener, Arc<Mutex<Vec<String>>>) {
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let seen = requests.clone();
    let listener = Listener::start(move |socket| {
        let (mut reader, mut request) = (BufReader::new(&socket), String::new());
        while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request)? > 0 {}
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut request)?;
        let mut seen = seen.lock().unwrap();
        let (status, body) = match request.contains("wrong") {
            true => (401, r#"{"error_description": "Invalid client secret"}"#.to_owned()),
            false => (200, format!(r#"{{"access_token": "token-{}", "expires_in": 3599}}"#, seen.len())),
        };
        seen.push(request);
        write!(&socket, "HTTP/1.1 {status} \r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len())
    });
    (listener.unwrap(), requests)
}

#[tokio::test]
async fn each_connection_gets_a_new_entra_token() {
    let ((server, folder), (service, requests)) = (server(), token_service());
    std::fs::write(folder.path().join("federated"), "signed\n").unwrap();
    let with = async |options: &str| {
        let address = format!("Server=localhost,{};Database=master;Certificate=server.pem", server.port());
        query(
            &format!("{address};User ID=app;Token Endpoint=http://127.0.0.1:{}/token;{options}", service.port),
            &folder,
        )
        .await
    };
    let grant = "grant_type=client_credentials&client_id=app&scope=https%3A%2F%2Fdatabase.windows.net%2F.default";
    let cases = [
        ("Authentication=Active Directory Service Principal;Password=a&b", ["client_secret=a%26b&", grant]),
        (
            "Authentication=Active Directory Workload Identity;Federated Token File=federated",
            ["client_assertion=signed&", grant],
        ),
        (
            "Authentication=Active Directory Managed Identity",
            [
                "GET /token?api-version=2018-02-01&resource=https%3A%2F%2Fdatabase.windows.net%2F&client_id=app ",
                "metadata: true",
            ],
        ),
    ];
    for (number, (options, expected)) in cases.iter().flat_map(|case| [case, case]).enumerate() {
        server.behaviour().access_token = Some(format!("token-{number}"));
        with(options).await.unwrap();
        let request = requests.lock().unwrap()[number].clone();
        assert!(expected.iter().all(|part| request.contains(part)), "{request}");
    }
    let refused = with(&format!("Authentication=Active Directory Service Principal;Password=wrong{PASSWORD}")).await;
    assert_fails(refused, Class::Fatal, "Invalid client secret");
}
