//! Query results as Arrow arrays.

use driftless_connector::{Error, Result, Rows, Values};
use driftless_postgres::binary::{Builder, copy_rows};
use driftless_postgres::{COPY_HEADER, Classify};
use driftless_schema::LogicalType;
use futures_util::TryStreamExt;
use tokio::sync::mpsc;
use tokio_postgres::Client;

const CHUNK_BYTES: usize = 4 << 20;

pub async fn stream(
    client: &Client,
    sql: &str,
    columns: &[(String, LogicalType)],
    chunks: mpsc::Sender<Rows<String>>,
) -> Result<()> {
    let mut messages =
        std::pin::pin!(client.copy_out(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)")).await.classify()?);
    let (mut header, mut bytes) = (COPY_HEADER.len(), CHUNK_BYTES);
    while bytes >= CHUNK_BYTES {
        let mut builders: Vec<_> = columns.iter().map(|(_, ty)| Builder::new(ty, 0)).collect();
        let mut rows = Rows { columns: Vec::new(), len: 0 };
        bytes = 0;
        while bytes < CHUNK_BYTES
            && let Some(message) = messages.try_next().await.classify()?
        {
            let count =
                message.get(std::mem::take(&mut header)..).and_then(|message| copy_rows(message, &mut builders, push));
            rows.len +=
                count.ok_or_else(|| Error::table("the sink holds a value that Driftless cannot have written"))?;
            bytes += message.len();
        }
        for ((name, ty), builder) in columns.iter().zip(builders) {
            rows.columns.push((name.clone(), Values { ty: ty.clone(), array: builder.finish()? }));
        }
        chunks.send(rows).await.map_err(Error::transient)?;
    }
    Ok(())
}

fn push(builder: &mut Builder, cell: Option<&[u8]>) -> Option<()> {
    let Some(bytes) = cell else {
        builder.push_null();
        return Some(());
    };
    builder.push(bytes)
}
