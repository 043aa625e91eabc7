//! Query results as Arrow arrays in our layouts.

use arrow::array::ArrayRef;
use driftless_connector::{Result, Rows, Values, arrow_type};
use driftless_schema::LogicalType;
use duckdb::Connection;

use crate::classify;

/// `columns` are those of `sql`. The connection must have `arrow_lossless_conversion` on, or UUIDs come as text.
pub fn stream(
    connection: &Connection,
    sql: &str,
    columns: &[(String, LogicalType)],
    mut each: impl FnMut(Rows<String>) -> Result<()>,
) -> Result<()> {
    let mut statement = connection.prepare(sql).map_err(classify)?;
    for batch in statement.stream_arrow([]).map_err(classify)? {
        let batch = batch.map_err(classify)?;
        let convert = |((name, ty), array): (&(String, LogicalType), &ArrayRef)| {
            Ok((name.clone(), Values { ty: ty.clone(), array: arrow::compute::cast(array, &arrow_type(ty))? }))
        };
        each(Rows {
            columns: columns.iter().zip(batch.columns()).map(convert).collect::<Result<_>>()?,
            len: batch.num_rows(),
        })?;
    }
    Ok(())
}
