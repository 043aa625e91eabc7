//! SQL logins, and Microsoft Entra access tokens.
//!
//! A token is only checked at login. Each connection gets a new one, so none can expire in our hands.

use std::path::{Path, PathBuf};

use driftless_connector::{Class, Error, Result};
use reqwest::Url;
use serde::Deserialize;
use tiberius::AuthMethod;

use super::options::Options;

const RESOURCE: &str = "https://database.windows.net/";
const AUTHORITY: &str = "https://login.microsoftonline.com";
const VIRTUAL_MACHINE_IDENTITY: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone)]
pub enum Credentials {
    Login { user: String, password: String },
    TokenFile(PathBuf),
    Application { endpoint: Url, client_id: String, proof: Proof },
    ManagedIdentity { endpoint: Url, client_id: Option<String>, host_secret: Option<String> },
}

#[derive(Clone)]
pub enum Proof {
    Secret(String),
    FederatedToken(PathBuf),
}

impl Credentials {
    pub fn parse(options: &Options, folder: &Path, environment: Environment) -> Result<Self, String> {
        if options.is_on("integratedsecurity")? {
            return Err("Windows authentication is not supported: use a SQL login or Microsoft Entra".into());
        }
        let given = |name, variable| options.get(name).map(str::to_owned).or_else(|| environment(variable));
        let required = |name, variable| given(name, variable).ok_or(format!("set {name} in the URL, or {variable}"));
        let url = |text: &str| Url::parse(text).map_err(|error| format!("invalid tokenendpoint: {error}"));
        let application = |proof| {
            let authority = environment("AZURE_AUTHORITY_HOST").unwrap_or(AUTHORITY.into());
            let authority = authority.trim_end_matches('/');
            let endpoint = match options.get("tokenendpoint") {
                Some(endpoint) => url(endpoint)?,
                None => url(&format!("{authority}/{}/oauth2/v2.0/token", required("tenantid", "AZURE_TENANT_ID")?))?,
            };
            if endpoint.scheme() != "https" && !matches!(endpoint.host_str(), Some("localhost" | "127.0.0.1")) {
                return Err("the token endpoint is sent a secret, so it must use https".into());
            }
            Ok(Self::Application { endpoint, client_id: required("user", "AZURE_CLIENT_ID")?, proof })
        };
        match (options.word("authentication").as_deref(), options.get("accesstokenfile")) {
            (None, Some(file)) => Ok(Self::TokenFile(folder.join(file))),
            (Some(_), Some(_)) => Err("give either authentication or accesstokenfile".into()),
            (None | Some("sqlpassword"), _) => Ok(Self::Login {
                user: options.required("user")?.into(),
                password: options.get("password").unwrap_or_default().into(),
            }),
            (Some("activedirectoryserviceprincipal"), _) => {
                application(Proof::Secret(required("password", "AZURE_CLIENT_SECRET")?))
            }
            (Some("activedirectoryworkloadidentity"), _) => {
                let file = required("federatedtokenfile", "AZURE_FEDERATED_TOKEN_FILE")?;
                application(Proof::FederatedToken(folder.join(file)))
            }
            (Some("activedirectorymanagedidentity" | "activedirectorymsi"), _) => Ok(Self::ManagedIdentity {
                endpoint: url(given("tokenendpoint", "IDENTITY_ENDPOINT")
                    .as_deref()
                    .unwrap_or(VIRTUAL_MACHINE_IDENTITY))?,
                client_id: given("user", "AZURE_CLIENT_ID"),
                host_secret: environment("IDENTITY_HEADER").filter(|_| options.get("tokenendpoint").is_none()),
            }),
            _ => Err("authentication must be SqlPassword, ActiveDirectoryServicePrincipal, \
                      ActiveDirectoryWorkloadIdentity or ActiveDirectoryManagedIdentity"
                .into()),
        }
    }

    pub async fn present(&self) -> Result<AuthMethod> {
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let request = match self {
            Self::Login { user, password } => return Ok(AuthMethod::sql_server(user, password)),
            Self::TokenFile(file) => return read_token(file).map(AuthMethod::aad_token),
            Self::Application { endpoint, client_id, proof } => {
                let mut form = match proof {
                    Proof::Secret(secret) => vec![("client_secret", secret.clone())],
                    Proof::FederatedToken(file) => {
                        vec![("client_assertion_type", ASSERTION_TYPE.into()), ("client_assertion", read_token(file)?)]
                    }
                };
                form.extend([
                    ("grant_type", "client_credentials".into()),
                    ("client_id", client_id.clone()),
                    ("scope", format!("{RESOURCE}.default")),
                ]);
                // Plain HTTP is for this machine only, and must not go by way of a proxy.
                let http = if endpoint.scheme() == "https" { http } else { http.no_proxy() };
                http.build().map_err(unreachable)?.post(endpoint.clone()).form(&form)
            }
            Self::ManagedIdentity { endpoint, client_id, host_secret } => {
                let (version, header, value) = match host_secret {
                    Some(secret) => ("2019-08-01", "X-IDENTITY-HEADER", secret.as_str()),
                    None => ("2018-02-01", "Metadata", "true"),
                };
                let query =
                    [("api-version", Some(version)), ("resource", Some(RESOURCE)), ("client_id", client_id.as_deref())];
                http.no_proxy().build().map_err(unreachable)?.get(endpoint.clone()).header(header, value).query(&query)
            }
        };
        fetch_token(request)
            .await
            .map(AuthMethod::aad_token)
            .map_err(|error| error.context("no token from Microsoft Entra"))
    }
}

/// The file may be missing or empty for a moment while whatever renews it is at work.
fn read_token(file: &Path) -> Result<String> {
    match std::fs::read_to_string(file) {
        Ok(token) if token.trim().is_empty() => Err(Error::transient("it is empty")),
        token => token.map(|token| token.trim().to_owned()).map_err(Error::transient),
    }
    .map_err(|error| error.context(format_args!("cannot read a token from {}", file.display())))
}

async fn fetch_token(request: reqwest::RequestBuilder) -> Result<String> {
    #[derive(Default, Deserialize)]
    struct Answer {
        access_token: Option<String>,
        #[serde(alias = "message")]
        error_description: Option<String>,
    }
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    let answer: Answer = serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).unwrap_or_default();
    answer.access_token.ok_or_else(|| {
        let class = if matches!(status.as_u16(), 400 | 401 | 403) { Class::Fatal } else { Class::Transient };
        Error::new(class, format!("{status}: {}", answer.error_description.as_deref().unwrap_or("no reason was given")))
    })
}

fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Error::transient(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}
