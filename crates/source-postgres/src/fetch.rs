//! Reads single cells by key, for what the log leaves out.

use driftless_connector::{Class, Result, Rows};
use driftless_postgres::{Classify, quote};
use driftless_schema::{ColumnId, LogicalType, TableSchema};
use futures_util::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::catalog::Shape;
use crate::decode::{Binary, Cells, selection};
use crate::read::Readers;

pub async fn cells(
    readers: &mut Readers,
    table: &TableSchema,
    keys: &Rows<ColumnId>,
    columns: &[ColumnId],
    most_bytes: usize,
) -> Result<Option<Rows<ColumnId>>> {
    let shape: Shape = serde_json::from_str(&table.notes)?;
    let Ok(locked) = readers.lock(&shape).await? else { return Ok(None) };
    let outcome = query(&locked.client, &readers.control, &shape, keys, columns, most_bytes).await;
    readers.release(locked.client).await?;
    match outcome {
        // The server does not take our text for every type of key, such as an array.
        Err(error) if error.class == Class::Table => Ok(None),
        outcome => outcome,
    }
}

async fn query(
    client: &Client,
    control: &Client,
    shape: &Shape,
    keys: &Rows<ColumnId>,
    columns: &[ColumnId],
    most_bytes: usize,
) -> Result<Option<Rows<ColumnId>>> {
    let attributes: Vec<_> = columns.iter().filter_map(|id| shape.attribute(*id).cloned()).collect();
    let (mut lists, mut names, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
    for (number, key) in (1..).zip(keys.labels().filter_map(|id| shape.attribute(*id))) {
        let value = match key.codec.ty {
            LogicalType::Bytes => format!("decode(wanted.key{number}, 'hex')"),
            _ => format!("wanted.key{number}::{}", key.declared),
        };
        lists.push(format!("${number}"));
        names.push(format!("key{number}"));
        conditions.push(format!("t.{} = {value}", quote(&key.name)));
    }
    let sql = format!(
        "SELECT {} FROM unnest({}) WITH ORDINALITY wanted ({}, place) LEFT JOIN {} t ON {} ORDER BY wanted.place",
        selection(&attributes),
        lists.join(", "),
        names.join(", "),
        shape.relation(),
        conditions.join(" AND ")
    );
    let texts: Vec<_> = keys.columns.iter().map(|(_, values)| values.to_text()).collect();
    let parameters: Vec<_> = texts.iter().map(|texts| (texts.iter().collect::<Vec<_>>(), Type::TEXT_ARRAY)).collect();
    let mut rows = std::pin::pin!(client.query_typed_raw(&sql, parameters).await.classify()?);

    let mut cells: Vec<_> = attributes.iter().map(|attribute| Cells::selected(attribute, keys.len)).collect();
    let (mut bytes, mut len) = (0, 0);
    while let Some(row) = rows.try_next().await.classify()? {
        for (index, cells) in cells.iter_mut().enumerate() {
            cells.push(row.try_get::<_, Option<Binary>>(index).classify()?.map(|cell| cell.0));
        }
        (bytes, len) = (bytes + row.raw_size_bytes(), len + 1);
        if bytes > most_bytes {
            return Ok(None);
        }
    }
    let mut fetched = Rows { columns: Vec::new(), len };
    for (attribute, cells) in attributes.iter().zip(cells) {
        fetched.columns.push((attribute.id, cells.finish(control).await?));
    }
    Ok(Some(fetched).filter(|fetched| fetched.len == keys.len))
}
