//! The settings and grants that replication needs, each with its cure.

use driftless_connector::{Error, Problem, Result};
use driftless_postgres::quote;
use driftless_schema::Tracking;
use serde::Deserialize;
use tokio_postgres::Client;
use tokio_postgres::config::ChannelBinding;
use tokio_postgres::types::Type;

use crate::stream::Connection;
use crate::{Options, catalog, query_json, slot};

/// Whether the server could make its commits wait for our acknowledgement.
const IS_SYNCHRONOUS: &str = r#"string_to_array(btrim(regexp_replace(lower(current_setting('synchronous_standby_names')),
    '[\s(),"]+', ' ', 'g')), ' ') && ARRAY['*', lower(current_setting('application_name'))]"#;
const SYNCHRONOUS: &str = "synchronous_standby_names would let Driftless become a synchronous standby, and the application's \
    commits would wait for it: list the standbys by name there, in place of *";

/// The setting can change at any time, and the stream must then hang up.
pub async fn refuse_to_be_synchronous(client: &Client) -> Result<()> {
    match query_json(client, &format!("SELECT ({IS_SYNCHRONOUS})::text"), &[]).await? {
        true => Err(Error::fatal(SYNCHRONOUS)),
        false => Ok(()),
    }
}

#[derive(Deserialize)]
pub struct Server {
    pub version: u32,
    pub database_oid: u32,
    pub encoding: String,
    pub has_publication: bool,
    wal_level: String,
    is_standby: bool,
    may_replicate: bool,
    may_create: bool,
    limits_retention: bool,
    free_slots: i64,
    is_synchronous: bool,
}

impl Server {
    pub async fn inspect(client: &Client, options: &Options) -> Result<Self> {
        let sql = format!(
            "SELECT json_build_object(
            'version', current_setting('server_version_num')::int / 10000,
            'database_oid', (SELECT oid::int8 FROM pg_database WHERE datname = current_database()),
            'encoding', current_setting('server_encoding'),
            'has_publication', EXISTS (SELECT FROM pg_publication WHERE pubname = $1),
            'wal_level', current_setting('wal_level'),
            'is_standby', pg_is_in_recovery(),
            'may_replicate', EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolreplication OR rolsuper)
                                     OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
            'may_create', has_database_privilege(current_database(), 'CREATE'),
            'is_synchronous', {IS_SYNCHRONOUS},
            'limits_retention', coalesce(current_setting('max_slot_wal_keep_size', true), '-1') <> '-1',
            'free_slots', current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)
        )::text"
        );
        query_json(client, &sql, &[(&options.publication_name(), Type::TEXT)]).await
    }

    pub fn problems(&self, options: &Options) -> Vec<Problem> {
        let (user, database) = (quote(options.endpoint.user()), quote(options.endpoint.database()));
        let publication = quote(&options.publication_name());
        let blockers = [
            (self.version < 14, format!("PostgreSQL {} is too old: Driftless needs 14 or later", self.version)),
            (self.is_synchronous, SYNCHRONOUS.into()),
            (self.is_standby, "the server is a standby: point the URL at the primary".into()),
            (
                self.wal_level != "logical",
                format!(
                    "wal_level is {}: run ALTER SYSTEM SET wal_level = logical; and restart the server (on RDS and \
                     Aurora, set rds.logical_replication to 1 in the parameter group and reboot)",
                    self.wal_level
                ),
            ),
            (
                !self.may_replicate,
                format!(
                    "{user} may not replicate: run ALTER ROLE {user} REPLICATION; (on RDS and Aurora, GRANT \
                     rds_replication TO {user};)"
                ),
            ),
            (
                !self.has_publication && options.publication.is_none() && !self.may_create,
                format!(
                    "{user} may not create a publication: run GRANT CREATE ON DATABASE {database} TO {user}; or name \
                     one that a DBA made with `publication:`"
                ),
            ),
            (
                !self.has_publication && options.publication.is_some(),
                format!(
                    "there is no publication {publication}: run CREATE PUBLICATION {publication} FOR TABLE … WITH \
                     (publish_via_partition_root = true);"
                ),
            ),
            (
                options.endpoint.config().get_channel_binding() == ChannelBinding::Require,
                "the replication connection cannot do channel_binding=require: put sslmode=verify-full in its place"
                    .into(),
            ),
        ];
        let mut problems: Vec<_> =
            blockers.into_iter().filter(|(applies, _)| *applies).map(|(_, why)| Problem::blocking(why)).collect();
        if !self.limits_retention {
            problems.push(Problem::advice(
                "the server keeps WAL without limit while Driftless is stopped, and could fill its disk: run ALTER SYSTEM \
                 SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf(); with a size that suits it (on RDS, set it \
                 in the parameter group)",
            ));
        }
        problems
    }
}

pub async fn everything(options: &Options) -> Result<Vec<Problem>> {
    let client = options.connect().await?;
    let server = Server::inspect(&client, options).await?;
    let mut problems = server.problems(options);
    if server.version < 14 {
        return Ok(problems);
    }
    if !problems.iter().any(|problem| problem.blocking) {
        problems.extend(Connection::open(&options.endpoint, &server.encoding).await.err().map(Problem::blocking));
    }
    match slot::inspect(&client, options, &server).await {
        Ok(None) if server.free_slots < 1 => {
            problems
                .push(Problem::blocking("every replication slot is taken: raise max_replication_slots, or drop one"));
        }
        Ok(_) => {}
        Err(error) => problems.push(Problem::blocking(error)),
    }
    if server.has_publication || options.publication.is_none() {
        let look = catalog::look(&client, options).await?;
        if look.tables.is_empty() {
            problems.push(Problem::advice("no table is selected: see `include` and `exclude`, and the URL's database"));
        }
        for table in look.tables {
            match &table.shape.tracking {
                Tracking::Blocked(why) if !table.awaits_publication => {
                    problems.push(Problem::blocking(format!("{}: {why}", table.shape.name)));
                }
                Tracking::Copies(why) => {
                    problems.push(Problem::advice(format!("{} will be copied whole: {why}", table.shape.name)));
                }
                _ => {}
            }
        }
    }
    Ok(problems)
}
