//! Keeps Driftless's own publication to the tables that can safely be in it.

use driftless_connector::{Class, Error, Result};
use driftless_postgres::{Classify, quote};
use driftless_schema::Tracking;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::Options;
use crate::catalog::{self, Look};
use crate::check::Server;

/// Creates the publication if it is ours and missing, and gives its oid.
pub async fn ensure(client: &Client, options: &Options, server: &Server) -> Result<u32> {
    let name = options.publication_name();
    if !server.has_publication {
        let generated = if server.version >= 18 { ", publish_generated_columns = stored" } else { "" };
        let create = format!("CREATE PUBLICATION {} WITH (publish_via_partition_root = true{generated})", quote(&name));
        client.batch_execute(&create).await.classify()?;
    }
    let row = client.query_typed_one("SELECT oid FROM pg_publication WHERE pubname = $1", &[(&name, Type::TEXT)]).await;
    row.and_then(|row| row.try_get(0)).classify()
}

/// Looks at the catalog, first publishing and unpublishing tables until the publication suits what it shows.
pub async fn reconcile(client: &Client, options: &Options) -> Result<Look> {
    let mut look = catalog::look(client, options).await?;
    let mut refusals = Vec::new();
    // A table may change between a look and the statement that it prompts, so each statement is followed by a look.
    for _ in 0..3 {
        let additions = look.tables.iter().filter(|table| table.awaits_publication);
        let additions = additions.map(|table| ("ADD", table.shape.oid, table.shape.quoted_name()));
        let removals = look.unwanted.iter().map(|(oid, name)| ("DROP", *oid, name.clone()));
        let changes: Vec<_> = removals
            .chain(additions)
            .filter(|(_, oid, _)| refusals.iter().all(|(refused, _)| refused != oid))
            .collect();
        if changes.is_empty() {
            break;
        }
        for (verb, oid, table) in changes {
            // Longer than deadlock_timeout, after which autovacuum gives way. Writers do not queue behind this lock.
            let alter = format!(
                "SELECT set_config('lock_timeout', '1500ms', true); ALTER PUBLICATION {} {verb} TABLE ONLY {table}",
                quote(&options.publication_name())
            );
            match client.batch_execute(&alter).await {
                Err(error) if error.as_db_error().is_some() => refusals.push((oid, Err::<(), _>(error).classify())),
                outcome => outcome.classify()?,
            }
        }
        look = catalog::look(client, options).await?;
    }
    for (oid, refusal) in refusals {
        let Err(Error { class, message, .. }) = refusal else { continue };
        if let Some(table) = look.tables.iter_mut().find(|table| table.shape.oid == oid && table.awaits_publication) {
            let cure = if class == Class::Transient { " (another session holds a lock on it)" } else { "" };
            table.shape.tracking =
                Tracking::Blocked(format!("it could not be added to the publication: {message}{cure}"));
        }
    }
    Ok(look)
}
