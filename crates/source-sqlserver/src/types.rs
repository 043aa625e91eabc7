//! SQL Server's types: what each becomes, and how it is selected so that the driver loses nothing.

use driftless_schema::LogicalType::{self, *};

/// The declared type of an Always Encrypted column, whose ciphertext is all that a reader gets.
pub const ENCRYPTED: &str = "encrypted";

/// A column's type as `sys.columns` has it.
pub struct NativeType {
    pub name: String,
    /// In bytes, and -1 for `max`.
    pub max_length: i16,
    pub precision: u8,
    pub scale: u8,
}

impl NativeType {
    pub fn declared(&self) -> String {
        let Self { name, max_length, precision, scale } = self;
        match name.as_str() {
            "varchar" | "nvarchar" | "varbinary" if *max_length < 0 => format!("{name}(max)"),
            "char" | "varchar" | "binary" | "varbinary" => format!("{name}({max_length})"),
            "nchar" | "nvarchar" => format!("{name}({})", max_length / 2),
            "decimal" | "numeric" => format!("{name}({precision},{scale})"),
            "time" | "datetime2" | "datetimeoffset" => format!("{name}({scale})"),
            "timestamp" => "rowversion".into(),
            _ => name.clone(),
        }
    }

    pub fn logical(&self) -> LogicalType {
        match self.name.as_str() {
            "bit" => Boolean,
            "tinyint" | "smallint" => Int16,
            "int" => Int32,
            "bigint" => Int64,
            "real" => Float32,
            "float" => Float64,
            "decimal" | "numeric" | "money" | "smallmoney" => {
                Decimal { digits: self.precision.saturating_sub(self.scale).into(), scale: self.scale.into() }
            }
            "date" => Date,
            "time" => Time,
            "smalldatetime" | "datetime" | "datetime2" => Timestamp,
            "datetimeoffset" => TimestampTz,
            "uniqueidentifier" => Uuid,
            "json" | "vector" => Json,
            name => match Form::of(name) {
                Form::Binary | Form::Image | Form::Ciphertext | Form::Serialized => Bytes,
                _ => Text,
            },
        }
    }
}

/// How values of a type travel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Native,
    /// As a decimal: the driver would make a float of it.
    Money,
    /// Turned into Unicode by the server, which knows every code page.
    Narrow,
    /// As bytes: UTF-16 is not validated, and the driver would fail on half a surrogate pair or hide it.
    Wide,
    /// In the server's text form.
    Printed,
    Variant,
    Binary,
    Image,
    Ciphertext,
    /// A CLR type of the user's own, as its bytes.
    Serialized,
}

pub fn base_name(declared: &str) -> &str {
    declared.split('(').next().unwrap_or_default()
}

impl Form {
    pub fn of(declared: &str) -> Self {
        match base_name(declared) {
            "bit" | "tinyint" | "smallint" | "int" | "bigint" | "real" | "float" | "decimal" | "numeric" | "date"
            | "time" | "smalldatetime" | "datetime" | "datetime2" | "datetimeoffset" | "uniqueidentifier" => {
                Self::Native
            }
            "money" | "smallmoney" => Self::Money,
            "char" | "varchar" | "text" => Self::Narrow,
            "nchar" | "nvarchar" | "ntext" => Self::Wide,
            "sql_variant" => Self::Variant,
            "binary" | "varbinary" => Self::Binary,
            "image" | "timestamp" | "rowversion" => Self::Image,
            ENCRYPTED => Self::Ciphertext,
            name if name.starts_with("CLR ") => Self::Serialized,
            _ => Self::Printed,
        }
    }
}

/// The expression that selects `column`.
pub fn selected(column: &str, declared: &str) -> String {
    let length = declared.split(['(', ')']).nth(1).and_then(|length| length.parse::<u16>().ok());
    // Short values skip the server's slower path for large objects.
    let (characters, bytes) =
        if length.is_some_and(|length| length <= 4000) { ("4000", "8000") } else { ("max", "max") };
    match Form::of(declared) {
        Form::Native | Form::Binary | Form::Ciphertext => column.into(),
        Form::Money => format!("CONVERT(decimal(19, 4), {column})"),
        Form::Narrow | Form::Printed => format!("CONVERT(nvarchar({characters}), {column})"),
        Form::Wide if declared == "ntext" => format!("CONVERT(varbinary(max), CONVERT(nvarchar(max), {column}))"),
        Form::Wide | Form::Image | Form::Serialized => format!("CONVERT(varbinary({bytes}), {column})"),
        Form::Variant => format!(
            "CASE WHEN CONVERT(sysname, SQL_VARIANT_PROPERTY({column}, 'BaseType')) IN (N'money', N'smallmoney') \
             THEN CONVERT(sql_variant, CONVERT(decimal(19, 4), {column})) ELSE {column} END"
        ),
    }
}

/// The expression that turns a selected key's text, in `parameter`, back into a value that sorts as the column does.
/// Comparing `varchar` with `nvarchar` would sort by other rules, and skip or repeat rows.
pub fn restored(parameter: &str, declared: &str, collation: Option<&str>) -> Option<String> {
    let bytes = format!("CONVERT(varbinary(8000), {parameter}, 2)");
    match Form::of(declared) {
        Form::Native | Form::Money => Some(format!("CONVERT({declared}, {parameter})")),
        Form::Printed => (declared == "hierarchyid").then(|| format!("CONVERT(hierarchyid, {parameter})")),
        Form::Narrow => collation
            .filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
            .map(|collation| format!("CONVERT(varchar(8000), {parameter} COLLATE {collation})")),
        Form::Wide => Some(format!("CONVERT(nvarchar(4000), {bytes})")),
        Form::Binary | Form::Image => Some(bytes),
        Form::Variant | Form::Ciphertext | Form::Serialized => None,
    }
}

/// Whether every value that survives the change reads as it did. The server refuses to cut a string short, but it
/// pads, rounds, and puts `?` for what a code page lacks.
pub fn keeps_values(from: &str, to: &str) -> bool {
    let kept = |from, to| matches!((from, to), ("varchar", "varchar" | "nvarchar") | ("tinyint", "smallint"));
    let (old, new) = (base_name(from), base_name(to));
    from == to || kept(old, new) || old == new && matches!(new, "nvarchar" | "varbinary")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_of_newer_servers_and_of_users_are_not_refused() {
        for (name, logical, expression) in [
            ("json", Json, "CONVERT(nvarchar(max), c)"),
            ("vector", Json, "CONVERT(nvarchar(max), c)"),
            ("a_type_yet_to_come", Text, "CONVERT(nvarchar(max), c)"),
            ("CLR point", Bytes, "CONVERT(varbinary(max), c)"),
            (ENCRYPTED, Bytes, "c"),
        ] {
            let native = NativeType { name: name.into(), max_length: 20, precision: 0, scale: 0 };
            assert_eq!((native.logical(), selected("c", &native.declared()).as_str()), (logical, expression));
            assert_eq!(restored("@P1", &native.declared(), None), None);
        }
    }
}
