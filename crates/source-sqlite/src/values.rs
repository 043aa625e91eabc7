//! SQLite's values as Arrow arrays. Any column may hold any value, so one that does not fit widens its page.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::TimestampMicrosecondType;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use driftless_connector::{Error, Result, Rows, Values, arrow_type};
use driftless_schema::LogicalType::{self, *};
use driftless_schema::{ColumnId, MAX_FIXED_PRECISION, TableSchema};
use driftless_source_tracking::dialect::Page;
use rusqlite::types::ValueRef;

/// Follows SQLite's rules of affinity, and then the usual meanings of the names that those make NUMERIC.
pub fn logical_type(declared: &str, is_key: bool) -> LogicalType {
    let declared = declared.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    let (name, size) = declared.split_once('(').unwrap_or((&declared, ""));
    match name.trim() {
        _ if has(&["INT"]) => Int64,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Text,
        _ if has(&["BLOB"]) => Bytes,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Float64,
        "BOOL" | "BOOLEAN" => Boolean,
        "DECIMAL" | "NUMERIC" => decimal_of_size(size).unwrap_or(Numeric),
        // Two spellings of one time are two keys.
        _ if is_key => Text,
        "DATE" => Date,
        "DATETIME" | "TIMESTAMP" => Timestamp,
        _ => Text,
    }
}

fn decimal_of_size(size: &str) -> Option<LogicalType> {
    let size = size.strip_suffix(')')?;
    let (precision, scale) = size.split_once(',').unwrap_or((size, "0"));
    let (precision, scale): (u16, u16) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    let digits = precision.checked_sub(scale)?;
    (1..=MAX_FIXED_PRECISION).contains(&precision).then_some(Decimal { digits, scale })
}

pub fn unusable_key() -> Error {
    Error::table("a row's primary key is NULL or not UTF-8. Give that row a proper key")
}

pub struct PageBuilder {
    columns: Vec<ColumnBuilder>,
    rows: usize,
    pub bytes: usize,
}

impl PageBuilder {
    pub fn new(schema: &TableSchema, ids: &[ColumnId]) -> Self {
        let column = |id: &ColumnId| ColumnBuilder::new(*id, &schema.column(*id)?.ty, schema.key.contains(id)).into();
        Self { columns: ids.iter().filter_map(column).collect(), rows: 0, bytes: 0 }
    }

    /// `cell` gives the value for each column, by its place.
    pub fn push<'a>(&mut self, cell: impl Fn(usize) -> ValueRef<'a>) -> Result<()> {
        for (place, column) in self.columns.iter_mut().enumerate() {
            let value = cell(place);
            self.bytes += 8 + value.as_bytes().map_or(0, <[u8]>::len);
            column.push(value, self.rows)?;
        }
        self.rows += 1;
        Ok(())
    }

    pub fn finish(self) -> Result<Page> {
        let garbled = self.columns.iter().filter(|column| column.garbled > 0);
        let replaced =
            garbled.map(|column| (column.id, column.garbled, "text that is not UTF-8 became NULL")).collect();
        let columns = self.columns.into_iter().map(|column| Ok((column.id, column.finish()?)));
        Ok(Page { rows: Rows { columns: columns.collect::<Result<_>>()?, len: self.rows }, replaced })
    }
}

struct ColumnBuilder {
    id: ColumnId,
    ty: LogicalType,
    is_key: bool,
    /// With NULL in the place of each misfit.
    fitting: Fitting,
    misfits: Vec<(usize, String)>,
    /// The type that holds the misfits too.
    widened: LogicalType,
    garbled: usize,
}

enum Fitting {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Decimal(Decimal128Builder, u32, u32),
    Real(Float64Builder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Bytes(BinaryBuilder),
    Number(StringBuilder),
    Text(StringBuilder),
}

impl ColumnBuilder {
    fn new(id: ColumnId, ty: &LogicalType, is_key: bool) -> Self {
        let fitting = match ty {
            Boolean => Fitting::Boolean(BooleanBuilder::with_capacity(0)),
            Int64 => Fitting::Integer(Int64Builder::with_capacity(0)),
            Decimal { digits, scale } => {
                let builder = Decimal128Builder::with_capacity(0).with_data_type(arrow_type(ty));
                Fitting::Decimal(builder, (*digits).into(), (*scale).into())
            }
            Float64 => Fitting::Real(Float64Builder::with_capacity(0)),
            Date => Fitting::Date(Date32Builder::with_capacity(0)),
            Timestamp => Fitting::Timestamp(TimestampMicrosecondBuilder::with_capacity(0)),
            Bytes => Fitting::Bytes(BinaryBuilder::with_capacity(0, 0)),
            Numeric => Fitting::Number(StringBuilder::with_capacity(0, 0)),
            _ => Fitting::Text(StringBuilder::with_capacity(0, 0)),
        };
        Self { id, ty: ty.clone(), is_key, fitting, misfits: Vec::new(), widened: ty.clone(), garbled: 0 }
    }

    fn push(&mut self, value: ValueRef, row: usize) -> Result<()> {
        let is_null = value == ValueRef::Null;
        if !self.fitting.push(value) && !is_null {
            match text_form(value) {
                Some(text) => self.note_misfit(value, text, row),
                None => self.garbled += 1,
            }
        }
        match self.is_key && (is_null || self.garbled > 0) {
            true => Err(unusable_key()),
            false => Ok(()),
        }
    }

    fn note_misfit(&mut self, value: ValueRef, text: String, row: usize) {
        let (needs, text) = match (&self.ty, plain_digits(value)) {
            (Int64 | Decimal { .. }, Some(digits)) => (Numeric, digits),
            (Date | Timestamp, None) => (parse_time(&text).map_or(Text, |(ty, _)| ty), text),
            _ => (Text, text),
        };
        self.widened = self.widened.widen(&needs);
        self.misfits.push((row, text));
    }

    /// The values that fit are spelled as the sink would spell them, so that a value reads the same in any page.
    fn finish(mut self) -> Result<Values> {
        let values = Values { ty: self.ty, array: self.fitting.finish() };
        if self.misfits.is_empty() {
            return Ok(values);
        }
        let Values { ty, array } = values.convert(&self.widened)?;
        let array: ArrayRef = match array.as_primitive_opt::<TimestampMicrosecondType>() {
            Some(times) => {
                let mut times: Vec<_> = times.iter().collect();
                self.misfits.iter().for_each(|(row, text)| times[*row] = parse_time(text).map(|(_, micros)| micros));
                Arc::new(TimestampMicrosecondArray::from(times).with_data_type(arrow_type(&ty)))
            }
            None => {
                let mut texts: Vec<_> = array.as_string::<i32>().iter().collect();
                self.misfits.iter().for_each(|(row, text)| texts[*row] = Some(text));
                Arc::new(StringArray::from(texts))
            }
        };
        Ok(Values { ty, array })
    }
}

impl Fitting {
    /// Appends the value if it fits, and else NULL. Says whether it did.
    fn push(&mut self, value: ValueRef) -> bool {
        fn append<T>(builder: &mut impl Extend<Option<T>>, value: Option<T>) -> bool {
            let fits = value.is_some();
            builder.extend([value]);
            fits
        }
        let time = || parse_time(value.as_str().ok()?);
        match self {
            Self::Boolean(out) => append(out, value.as_i64().ok().filter(|n| matches!(n, 0 | 1)).map(|n| n == 1)),
            Self::Integer(out) => append(out, value.as_i64().ok()),
            Self::Decimal(out, digits, scale) => append(out, unscaled(value, *digits, *scale)),
            Self::Real(out) => append(out, value.as_f64().ok()),
            Self::Date(out) => {
                append(out, time().filter(|(ty, _)| *ty == Date).map(|(_, micros)| (micros / 86_400_000_000) as i32))
            }
            Self::Timestamp(out) => append(out, time().filter(|(ty, _)| *ty != TimestampTz).map(|(_, micros)| micros)),
            Self::Bytes(out) => append(out, value.as_blob().ok()),
            Self::Number(out) => append(out, plain_digits(value)),
            Self::Text(out) if let Ok(text) = value.as_str() => append(out, Some(text)),
            Self::Text(out) => append(out, text_form(value)),
        }
    }

    fn finish(&mut self) -> ArrayRef {
        let builder: &mut dyn ArrayBuilder = match self {
            Self::Boolean(builder) => builder,
            Self::Integer(builder) => builder,
            Self::Decimal(builder, ..) => builder,
            Self::Real(builder) => builder,
            Self::Date(builder) => builder,
            Self::Timestamp(builder) => builder,
            Self::Bytes(builder) => builder,
            Self::Number(builder) | Self::Text(builder) => builder,
        };
        builder.finish()
    }
}

/// `None` for NULL, and for text that is not UTF-8.
fn text_form(value: ValueRef) -> Option<String> {
    match value {
        ValueRef::Real(real) if real.is_finite() => Some(format!("{real:?}")),
        ValueRef::Blob(bytes) => Some(hex::encode(bytes)),
        ValueRef::Text(_) => value.as_str().ok().map(str::to_owned),
        _ => plain_digits(value),
    }
}

/// A float's are the shortest that read back as the same float.
fn plain_digits(value: ValueRef) -> Option<String> {
    match value {
        ValueRef::Integer(integer) => Some(integer.to_string()),
        ValueRef::Real(real) if real.is_infinite() => Some(if real < 0.0 { "-Infinity" } else { "Infinity" }.into()),
        ValueRef::Real(real) => Some(real.to_string()),
        _ => None,
    }
}

/// The value × 10^`scale`, unless that would round or exceed the type.
fn unscaled(value: ValueRef, digits: u32, scale: u32) -> Option<i128> {
    let (number, decimals) = match value {
        ValueRef::Integer(integer) => (integer.into(), 0),
        _ => {
            let text = plain_digits(value)?;
            let decimals = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            (text.replace('.', "").parse::<i128>().ok()?, u32::try_from(decimals).ok()?)
        }
    };
    let unscaled = number.checked_mul(10i128.pow(scale.checked_sub(decimals)?))?;
    (unscaled.unsigned_abs() < 10u128.pow(digits + scale)).then_some(unscaled)
}

/// The ISO 8601 forms that SQLite's date functions read: the narrowest type for the text, and microseconds since 1970.
fn parse_time(text: &str) -> Option<(LogicalType, i64)> {
    let (date, rest) = text.split_at_checked(10)?;
    let is_shaped = date.bytes().enumerate().all(|(at, byte)| byte.is_ascii_digit() != matches!(at, 4 | 7));
    let date: NaiveDate = is_shaped.then(|| date.parse().ok())??;
    let (ty, time): (_, NaiveDateTime) = match rest.strip_prefix([' ', 'T']) {
        None if rest.is_empty() => (Date, date.into()),
        None => return None,
        Some(clock) => match clock.parse::<NaiveTime>() {
            Ok(clock) => (Timestamp, date.and_time(clock)),
            Err(_) => (TimestampTz, DateTime::parse_from_rfc3339(text).ok()?.naive_utc()),
        },
    };
    // The parser drops digits past the ninth, and takes leap seconds.
    let fraction = rest.split_once('.').map_or("", |(_, fraction)| fraction);
    let is_whole_micros = fraction.bytes().take_while(u8::is_ascii_digit).skip(6).all(|digit| digit == b'0');
    (is_whole_micros && time.nanosecond() < 1_000_000_000).then(|| (ty, time.and_utc().timestamp_micros()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The type and the text of a page of these literals, once SQLite has stored them in such a column.
    fn page(declared: &str, literals: &[&str]) -> String {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        let rows = literals.join("), (");
        connection.execute_batch(&format!("CREATE TABLE t (v {declared}); INSERT INTO t VALUES ({rows})")).unwrap();
        let mut column = ColumnBuilder::new(ColumnId(1), &logical_type(declared, false), false);
        let mut statement = connection.prepare("SELECT v FROM t").unwrap();
        let mut rows = statement.query([]).unwrap();
        for row in 0..literals.len() {
            column.push(rows.next().unwrap().unwrap().get_ref_unwrap(0), row).unwrap();
        }
        let values = column.finish().unwrap();
        assert_eq!(*values.array.data_type(), arrow_type(&values.ty));
        let texts = values.to_text();
        format!("{}: {}", values.ty, texts.iter().map(|text| text.unwrap_or("NULL")).collect::<Vec<_>>().join(" | "))
    }

    #[test]
    fn values_that_fit_keep_the_declared_type() {
        assert_eq!(
            page("tinyint", &["-9223372036854775808", "NULL", "'7'"]),
            "bigint: -9223372036854775808 | NULL | 7"
        );
        assert_eq!(page("decimal(4, 2)", &["99.99", "-1", "0.1"]), "decimal(4,2): 99.99 | -1.00 | 0.10");
        assert_eq!(page("double", &["1", "9e999"]), "double precision: 1 | Infinity");
        assert_eq!(page("boolean", &["true", "0"]), "boolean: true | false");
        assert_eq!(page("date", &["'1969-12-31'"]), "date: 1969-12-31");
        assert_eq!(page("blob", &["x'00ff'"]), "bytea: 00ff");
        assert_eq!(page("", &["1", "1.0", "'a'", "x'ff'"]), "text: 1 | 1.0 | a | ff");
        assert_eq!(
            page("datetime", &["'2024-02-29 10:00'", "'2024-02-29T10:00:01.25'", "'2024-02-29'"]),
            "timestamp: 2024-02-29T10:00:00 | 2024-02-29T10:00:01.25 | 2024-02-29T00:00:00"
        );
    }

    #[test]
    fn a_misfit_widens_and_nothing_is_rounded() {
        assert_eq!(page("integer", &["1", "1.5"]), "numeric: 1 | 1.5");
        assert_eq!(page("integer", &["1", "1.5", "'n/a'"]), "text: 1 | 1.5 | n/a");
        assert_eq!(page("decimal(4,2)", &["1.5", "100", "0.1 + 0.2"]), "numeric: 1.50 | 100 | 0.30000000000000004");
        assert_eq!(
            page("decimal(38,38)", &["9223372036854775807", "9e999"]),
            "numeric: 9223372036854775807 | Infinity"
        );
        assert_eq!(page("boolean", &["1", "2"]), "text: true | 2");
        assert_eq!(page("blob", &["x'ff'", "'a'"]), "text: ff | a");
        assert_eq!(
            page("date", &["'2024-01-01'", "'2024-01-01 02:00:00+01:00'"]),
            "timestamp with time zone: 2024-01-01T00:00:00+00:00 | 2024-01-01T01:00:00+00:00"
        );
    }

    #[test]
    fn only_an_exact_time_is_a_time() {
        for text in
            ["2023-02-29", "2024-1-1", "2024-01-01 23:59:60", "2024-01-01 00:00:00.0000000001", "2024-01-0é", ""]
        {
            assert_eq!(page("timestamp", &[&format!("'{text}'")]), format!("text: {text}"));
        }
        assert_eq!(page("timestamp", &["1700000000"]), "text: 1700000000");
    }

    #[test]
    fn text_that_is_not_utf8_is_null() {
        assert_eq!(page("text", &["CAST(x'ff' AS text)", "'é'"]), "text: NULL | é");
    }
}
