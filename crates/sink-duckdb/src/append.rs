//! Bulk loading through DuckDB's Arrow appender, around its flaws.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use driftless_connector::{Rows, Values};
use driftless_schema::LogicalType;
use duckdb::Connection;

/// DuckDB's vector size.
const SLICE: usize = 2048;

/// `place` is the catalog, the schema and the table.
pub fn append(connection: &Connection, place: [&str; 3], rows: &Rows<String>) -> duckdb::Result<()> {
    let [catalog, schema, table] = place;
    let names: Vec<&str> = rows.labels().map(String::as_str).collect();
    let mut appender = connection.appender_with_columns_to_catalog_and_db(table, catalog, schema, &names)?;
    for start in (0..rows.len).step_by(SLICE) {
        let slice = slice(rows, start, SLICE.min(rows.len - start));
        appender.append_record_batch(slice.map_err(|error| duckdb::Error::ToSqlConversionFailure(error.into()))?)?;
    }
    appender.flush()
}

fn slice(rows: &Rows<String>, start: usize, len: usize) -> Result<RecordBatch, ArrowError> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (name, Values { ty, array }) in &rows.columns {
        let array: ArrayRef = match ty {
            // The appender turns NULL intervals into zero, but casts text rightly.
            LogicalType::Interval => Arc::new(Values { ty: ty.clone(), array: array.slice(start, len) }.to_text()),
            // It copies all of a list array's items for each slice, so the slice gets items of its own.
            LogicalType::List(element) => {
                let own = arrow::compute::take(
                    array,
                    &UInt32Array::from_iter_values(start as u32..(start + len) as u32),
                    None,
                )?;
                let (_, offsets, items, nulls) = own.as_list::<i32>().clone().into_parts();
                Arc::new(ListArray::try_new(Arc::new(field("item", element, &items)), offsets, items, nulls)?)
            }
            _ => array.slice(start, len),
        };
        fields.push(field(name, ty, &array));
        arrays.push(array);
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)
}

fn field(name: &str, ty: &LogicalType, array: &dyn Array) -> Field {
    let extension = (*ty == LogicalType::Uuid).then(|| ("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned()));
    Field::new(name, array.data_type().clone(), true).with_metadata(HashMap::from_iter(extension))
}
