//! Built-in scalar functions.

use super::convert::convert;
use super::expressions::{Bound, Context};
use super::store::Table;
use super::types::{Kind, SYSNAME, Type, Value};
use crate::error::{Result, fail, unknown};
use crate::sql::ast::same;
use crate::sql::{name_parts, table_name};

/// SQL Server 2022.
pub const PRODUCT_VERSION: &str = "16.0.1000.6";
const ENTERPRISE_EDITION: i32 = 3;
const AZURE_EDITION: i32 = 5;

fn variant(ty: impl Into<Type>, value: impl Into<Value>) -> Value {
    Value::Variant((ty.into(), value.into()).into())
}

impl<'a> Context<'a> {
    pub(super) fn call(self, name: &str, arguments: Vec<Bound<'a>>) -> Result<Bound<'a>> {
        let ty = match (name, arguments.as_slice()) {
            ("CHANGE_TRACKING_CURRENT_VERSION", []) | ("CHANGE_TRACKING_MIN_VALID_VERSION", [_]) => {
                self.refuse_on_secondary().map(|()| Kind::BigInt.into())?
            }
            ("DB_ID", []) | ("OBJECT_ID", [_]) | ("HAS_PERMS_BY_NAME", [_, _, _] | [_, _, _, _, _]) => Kind::Int.into(),
            ("DB_NAME" | "USER_NAME", []) | ("TYPE_NAME", [_]) => SYSNAME,
            ("QUOTENAME", [_]) => Type::sized(Kind::NVarChar, 258),
            ("SERVERPROPERTY", [_]) | ("SQL_VARIANT_PROPERTY", [_, _]) => Kind::Variant.into(),
            ("REPLICATE", [text, _]) if text.ty.max_length() < 0 => text.ty,
            ("CONCAT", [_, _, ..]) => Kind::NVarChar.into(),
            _ => return unknown(format!("the function {name} with these arguments")),
        };
        let name = name.to_owned();
        Ok(Bound::new(ty, move |row| {
            let mut values = arguments.iter().map(|argument| argument.value(row)).collect::<Result<Vec<_>>>()?;
            if name == "CONCAT" {
                let texts = values.iter().zip(&arguments).map(|(value, bound)| convert(value, bound.ty, ty, None));
                values = texts.collect::<Result<_>>()?;
            }
            self.evaluate(&name, &values)
        }))
    }

    pub(super) fn refuse_on_secondary(self) -> Result<()> {
        match self.present.is_secondary {
            true => fail(22117, "Change tracking is not supported on a secondary availability replica."),
            false => Ok(()),
        }
    }

    pub(super) fn visible_tables(self) -> impl Iterator<Item = &'a Table> {
        let tables = self.database.tables.values().map(AsRef::as_ref);
        tables.filter(move |table: &&Table| self.database.permits(self.user, None, Some(&table.name)))
    }

    pub(super) fn min_valid_version(self, table: &Table) -> Option<i64> {
        let is_permitted = self.database.permits(self.user, Some("VIEW CHANGE TRACKING"), Some(&table.name));
        table.tracking.as_ref().filter(|_| is_permitted).map(|tracking| tracking.min_valid_version())
    }

    fn table_called(self, text: &str) -> Option<&'a Table> {
        let name = table_name(&name_parts(text)?)?;
        self.visible_tables().find(|table| table.name.is(&name))
    }

    fn evaluate(self, name: &str, values: &[Value]) -> Result<Value> {
        let texts: Vec<String> = values.iter().map(|value| value.as_string().unwrap_or_default()).collect();
        let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        Ok(match (name, texts.as_slice(), values) {
            ("CONCAT", ..) => texts.concat().as_str().into(),
            _ if values.contains(&Value::Null) => Value::Null,
            ("CHANGE_TRACKING_CURRENT_VERSION", ..) => self.database.retention.map(|_| self.database.version).into(),
            ("CHANGE_TRACKING_MIN_VALID_VERSION", _, [id]) => {
                let table = self.visible_tables().find(|table| Value::from(table.id) == *id);
                table.and_then(|table| self.min_valid_version(table)).into()
            }
            ("DB_ID", ..) => self.database.id.into(),
            ("DB_NAME", ..) => self.database.name.as_str().into(),
            ("USER_NAME", ..) => self.user.into(),
            ("OBJECT_ID", [text], _) => self.table_called(text).map(|table| table.id).into(),
            ("TYPE_NAME", _, [Value::Exact(id)]) => Kind::with_id(*id).map(Kind::name).into(),
            ("QUOTENAME", [text], _) => format!("[{}]", text.replace(']', "]]")).as_str().into(),
            ("REPLICATE", [text, _], [_, Value::Exact(count @ 0..)]) => text.repeat(*count as usize).as_str().into(),
            ("SERVERPROPERTY", ["ProductVersion"], _) => variant(SYSNAME, PRODUCT_VERSION),
            ("SERVERPROPERTY", ["EngineEdition"], _) if self.database.is_in_azure => variant(Kind::Int, AZURE_EDITION),
            ("SERVERPROPERTY", ["EngineEdition"], _) => variant(Kind::Int, ENTERPRISE_EDITION),
            ("SQL_VARIANT_PROPERTY", [_, "BaseType"], [Value::Variant(inner), _]) => {
                variant(SYSNAME, inner.0.kind.name())
            }
            ("HAS_PERMS_BY_NAME", [database, "DATABASE", permission], _) => {
                let is_this = name_parts(database).is_some_and(|parts| same(&parts.join("."), &self.database.name));
                (is_this && self.database.permits(self.user, Some(permission), None)).into()
            }
            ("HAS_PERMS_BY_NAME", [table, "OBJECT", permission] | [table, "OBJECT", permission, _, "COLUMN"], _) => {
                let permits = |table: &Table| self.database.permits(self.user, Some(permission), Some(&table.name));
                self.table_called(table).is_some_and(permits).into()
            }
            _ => return unknown(format!("{name} of {texts:?}")),
        })
    }
}
