//! A column's definition.

use driftless_schema::{ColumnId, OldRows};

use super::table::references;
use super::tokens::{Cursor, Dialect, Token};
use crate::shape::{Cascade, Field, Kind, charset_width};

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    First,
    After(String),
}

#[derive(Clone, Debug, PartialEq)]
enum Default {
    Null,
    Number(String),
    Text(String),
    Expression,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    /// With no id yet, and no character set unless it names its own.
    field: Field,
    /// The `n` of `TEXT(n)`, whose type depends on the character set.
    text_length: Option<u32>,
    default: Default,
    pub is_primary: bool,
    pub place: Option<Place>,
    pub cascade: Option<Cascade>,
}

impl Definition {
    pub fn parse(cursor: &mut Cursor) -> Option<Self> {
        let field = Field {
            id: ColumnId(0),
            name: cursor.name()?.to_owned(),
            kind: Kind::Year,
            charset: String::new(),
            collation: String::new(),
            nullable: true,
            generated: false,
            auto_increment: false,
        };
        let mut definition =
            Self { field, text_length: None, default: Default::Null, is_primary: false, place: None, cascade: None };
        definition.field.kind = definition.kind(cursor)?;
        while !cursor.is_empty() {
            definition.attribute(cursor)?;
        }
        Some(definition)
    }

    pub fn name(&self) -> &str {
        &self.field.name
    }

    /// The column that it makes in a table whose default character set is `table_charset`.
    pub fn field(&self, id: ColumnId, table_charset: &str) -> Field {
        let mut field = Field { id, ..self.field.clone() };
        if field.charset.is_empty() {
            field.charset = table_charset.to_owned();
        }
        if let Some(length) = self.text_length {
            field.kind = Kind::Text(length_bytes(u64::from(length) * u64::from(charset_width(&field.charset))));
        }
        field.kind = match field.kind {
            Kind::Char(length) if field.charset == "binary" => Kind::Binary(length),
            Kind::VarChar(length) if field.charset == "binary" => Kind::VarBinary(length),
            Kind::Text(size) if field.charset == "binary" => Kind::Blob(size),
            kind => kind,
        };
        if !field.kind.has_charset() {
            field.charset.clear();
        }
        field
    }

    /// What rows from before hold once it is added as `field`, where that is certain.
    pub fn old_rows(&self, field: &Field) -> Option<OldRows> {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-.".contains(&byte));
        let constant = match (&self.default, &field.kind) {
            // A server's settings can give a TIMESTAMP a default that the statement does not show.
            _ if field.generated || field.auto_increment || matches!(field.kind, Kind::Timestamp(_)) => None,
            (Default::Null, _) if field.nullable => return Some(OldRows::Null),
            (Default::Number(digits) | Default::Text(digits), Kind::Int { .. } | Kind::Decimal { .. }) => {
                digits.parse::<i64>().ok().map(|number| number.to_string())
            }
            (Default::Text(text), Kind::Char(_) | Kind::VarChar(_)) => {
                Some(text.clone()).filter(|text| is_plain(text) && !text.is_empty() && !text.ends_with(' '))
            }
            _ => None,
        };
        constant.map(OldRows::Constant)
    }

    fn kind(&mut self, cursor: &mut Cursor) -> Option<Kind> {
        if cursor.eat("national") || cursor.sees_any(&["nchar", "nvarchar"]) {
            self.field.charset = "utf8mb3".into();
        }
        let name = if cursor.eat_any(&["char varying", "character varying", "nchar varying", "nchar varchar"]) {
            "varchar".to_owned()
        } else if cursor.eat("long varbinary") {
            "mediumblob".to_owned()
        } else if cursor.eat_any(&["long varchar", "long char varying", "long"]) {
            "mediumtext".to_owned()
        } else if cursor.eat("double precision") {
            "double".to_owned()
        } else {
            cursor.name()?.to_lowercase()
        };
        let arguments = cursor.group().map(Cursor::items).unwrap_or_default();
        if name == "enum" || name == "set" {
            let label = |item: &Cursor| match item.rest {
                [Token::Text(label)] => Some(label.trim_end_matches(' ').to_owned()),
                _ => None,
            };
            let Some(labels) = arguments.iter().map(label).collect() else { return Some(Kind::Unknown(name)) };
            return Some(if name == "enum" { Kind::Enum(labels) } else { Kind::Set(labels) });
        }
        let numbers: Vec<u32> =
            arguments.into_iter().map(|mut item| item.name()?.parse().ok()).collect::<Option<_>>()?;
        let length = numbers.first().copied();
        let small = |index: usize, default: u8| numbers.get(index).map_or(Some(default), |n| u8::try_from(*n).ok());
        let int = |bytes| Kind::Int { bytes, unsigned: false };
        Some(match name.as_str() {
            "tinyint" | "int1" | "bool" | "boolean" => int(1),
            "smallint" | "int2" => int(2),
            "mediumint" | "int3" | "middleint" => int(3),
            "int" | "integer" | "int4" => int(4),
            "bigint" | "int8" => int(8),
            "serial" => {
                (self.field.nullable, self.field.auto_increment) = (false, true);
                Kind::Int { bytes: 8, unsigned: true }
            }
            "decimal" | "dec" | "numeric" | "fixed" => {
                let precision = Some(small(0, 10)?).filter(|precision| *precision > 0).unwrap_or(10);
                Kind::Decimal { precision, scale: small(1, 0)?, unsigned: false }
            }
            "float" | "float4" if matches!(numbers[..], [bits] if bits > 24) => Kind::Double,
            "float" | "float4" => Kind::Float,
            "real" if cursor.dialect.has(Dialect::REAL_AS_FLOAT) => Kind::Float,
            "double" | "float8" | "real" => Kind::Double,
            "bit" => Kind::Bit(small(0, 1)?.max(1)),
            "year" if length != Some(2) => Kind::Year,
            "date" => Kind::Date,
            "time" => Kind::Time(small(0, 0)?),
            "datetime" => Kind::DateTime(small(0, 0)?),
            "timestamp" => Kind::Timestamp(small(0, 0)?),
            "char" | "character" | "nchar" => Kind::Char(length.unwrap_or(1)),
            "varchar" | "varcharacter" | "nvarchar" => Kind::VarChar(length?),
            "binary" => Kind::Binary(length.unwrap_or(1)),
            "varbinary" => Kind::VarBinary(length?),
            "tinytext" => Kind::Text(1),
            "text" => {
                self.text_length = length.filter(|length| *length > 0);
                Kind::Text(2)
            }
            "mediumtext" => Kind::Text(3),
            "longtext" => Kind::Text(4),
            "tinyblob" => Kind::Blob(1),
            "blob" => Kind::Blob(length.filter(|length| *length > 0).map_or(2, |length| length_bytes(length.into()))),
            "mediumblob" => Kind::Blob(3),
            "longblob" => Kind::Blob(4),
            "json" if cursor.dialect.is_mariadb => {
                self.field.charset = "utf8mb4".into();
                Kind::Text(4)
            }
            "json" => Kind::Json,
            "uuid" => Kind::Uuid,
            "inet4" => Kind::Inet4,
            "inet6" => Kind::Inet6,
            "geomcollection" => Kind::Opaque("geometrycollection".into()),
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geometrycollection" | "vector" => Kind::Opaque(name),
            _ => Kind::Unknown(name),
        })
    }

    fn attribute(&mut self, cursor: &mut Cursor) -> Option<()> {
        let field = &mut self.field;
        if cursor.eat_any(&["unsigned", "zerofill"]) {
            if let Kind::Int { unsigned, .. } | Kind::Decimal { unsigned, .. } = &mut field.kind {
                *unsigned = true;
            }
        } else if cursor.eat_any(&["character set", "char set", "charset"]) {
            field.charset = charset_name(&cursor.setting()?);
        } else if cursor.eat("collate") {
            field.collation = cursor.setting()?;
            if let Some(charset) = charset_of(&field.collation).filter(|_| field.charset.is_empty()) {
                field.charset = charset;
            }
        } else if let Some((_, charset)) =
            [("ascii", "latin1"), ("unicode", "ucs2"), ("byte", "binary")].iter().find(|(word, _)| cursor.eat(word))
        {
            field.charset = (*charset).to_owned();
        } else if cursor.eat("not null") {
            field.nullable = false;
        } else if cursor.eat_any(&["auto_increment", "serial default value"]) {
            (field.nullable, field.auto_increment) = (false, true);
        } else if cursor.eat_any(&["primary key", "key"]) {
            (field.nullable, self.is_primary) = (false, true);
        } else if cursor.eat("default") {
            self.default = value(cursor)?;
        } else if cursor.eat("on update") {
            value(cursor)?;
        } else if cursor.eat_any(&["generated always as", "as"]) {
            field.generated = true;
            cursor.eat_any(&["row start", "row end"]).then_some(()).or_else(|| cursor.group().map(drop))?;
        } else if cursor.eat("references") {
            self.cascade = references(cursor)?;
        } else if cursor.eat("first") {
            self.place = Some(Place::First);
        } else if cursor.eat("after") {
            self.place = Some(Place::After(cursor.name()?.to_owned()));
        } else if cursor.eat("constraint") {
            cursor.skip_past("check").then(|| cursor.group())??;
        } else if cursor.eat("check") {
            cursor.group()?;
        } else if cursor.eat_any(&["comment", "column_format", "storage", "srid", "compressed ="])
            || cursor.eat_any(&["engine_attribute", "secondary_engine_attribute", "ref_system_id"])
        {
            cursor.setting()?;
        } else if cursor.rest.get(1).is_some_and(|token| token.is("=")) {
            // An option of MariaDB's storage engines.
            cursor.name().and_then(|_| cursor.setting())?;
        } else {
            let visibility = ["virtual", "stored", "persistent", "visible", "invisible", "compressed", "not secondary"];
            let versioning = ["with system versioning", "without system versioning"];
            let rest = ["null", "signed", "binary", "unique key", "unique", "enforced", "not enforced"];
            (cursor.eat_any(&visibility) || cursor.eat_any(&versioning) || cursor.eat_any(&rest)).then_some(())?;
        }
        Some(())
    }
}

/// What follows `DEFAULT` or `ON UPDATE`.
fn value(cursor: &mut Cursor) -> Option<Default> {
    let sign = if cursor.eat("-") { "-" } else { "" };
    let start = cursor.rest;
    let is_word = |token: &Token| matches!(token, Token::Word(_));
    cursor.eat("+");
    let lacks_whole_part = cursor.eat(".");
    cursor.skip()?;
    if !lacks_whole_part && cursor.eat(".") && cursor.rest.first().is_some_and(starts_with_digit) {
        cursor.next();
    }
    if cursor.eat_any(&["-", "+"]) {
        cursor.next()?;
    }
    if start.first().is_some_and(is_word) {
        cursor.group();
    }
    // A prefix, as in b'1' or DATE '2020-01-01', or strings side by side.
    while matches!(cursor.rest.first(), Some(Token::Text(_))) {
        cursor.next();
    }
    Some(match &start[..start.len() - cursor.rest.len()] {
        [token] if token.is("null") => Default::Null,
        [Token::Word(digits)] => Default::Number(format!("{sign}{digits}")),
        [Token::Text(text)] if sign.is_empty() => Default::Text(text.clone()),
        _ => Default::Expression,
    })
}

fn starts_with_digit(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.starts_with(|c: char| c.is_ascii_digit()))
}

/// The bytes that hold the length of a value of up to `most` bytes.
pub fn length_bytes(most: u64) -> u8 {
    (1..4).find(|bytes| most < 1 << (8 * bytes)).unwrap_or(4)
}

pub fn charset_name(name: &str) -> String {
    if name == "utf8" { "utf8mb3" } else { name }.to_owned()
}

/// `None` for a collation that serves several character sets.
pub fn charset_of(collation: &str) -> Option<String> {
    collation.split('_').next().filter(|prefix| !["uca1400", "default"].contains(prefix)).map(charset_name)
}
