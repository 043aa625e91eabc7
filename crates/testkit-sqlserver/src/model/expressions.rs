//! Gives expressions their types, and evaluates them.

use std::cmp::Ordering;

use super::convert::{convert, fit_exact};
use super::store::{Database, Table};
use super::types::{Kind, Type, Value};
use crate::error::{Result, error, fail, unknown};
use crate::sql::ast::{Expr, same};

pub type Parameter = (String, Type, Value);

/// What a statement sees.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub database: &'a Database,
    /// The same database as it is now, which differs under a snapshot.
    pub present: &'a Database,
    pub user: &'a str,
    pub parameters: &'a [Parameter],
}

#[derive(Clone)]
pub struct Field {
    pub table: String,
    pub name: String,
    pub ty: Type,
}

pub fn fields_of(table: &Table) -> Vec<Field> {
    let field = |name: &String, ty| Field { table: table.name.object.clone(), name: name.clone(), ty };
    table.columns.iter().map(|column| field(&column.definition.name, column.ty)).collect()
}

type Evaluate<'a> = Box<dyn Fn(&[Value]) -> Result<Value> + 'a>;

pub struct Bound<'a> {
    pub ty: Type,
    evaluate: Evaluate<'a>,
}

impl<'a> Bound<'a> {
    pub fn new(ty: impl Into<Type>, evaluate: impl Fn(&[Value]) -> Result<Value> + 'a) -> Self {
        Self { ty: ty.into(), evaluate: Box::new(evaluate) }
    }

    pub fn constant(ty: impl Into<Type>, value: impl Into<Value>) -> Self {
        let value = value.into();
        Self::new(ty, move |_| Ok(value.clone()))
    }

    pub fn value(&self, row: &[Value]) -> Result<Value> {
        (self.evaluate)(row)
    }

    pub fn converted(self, to: Type, style: Option<i128>) -> Self {
        Self::new(to, move |row| convert(&self.value(row)?, self.ty, to, style))
    }

    /// Both in the type in which they are compared.
    pub fn comparable(self, other: Self) -> Result<(Self, Self)> {
        let ty = self.ty.common(other.ty);
        match self.ty.kind.is_comparable() && other.ty.kind.is_comparable() {
            true => Ok((self.converted(ty, None), other.converted(ty, None))),
            false => fail(402, format!("The data type {} cannot be compared.", ty.kind.name())),
        }
    }
}

impl<'a> Context<'a> {
    pub fn bind(self, expr: &Expr, fields: &[Field]) -> Result<Bound<'a>> {
        let bind = |expr| self.bind(expr, fields);
        Ok(match expr {
            Expr::Literal(ty, value) => Bound::constant(*ty, value.clone()),
            Expr::Variable(name) => match self.parameters.iter().find(|parameter| same(&parameter.0, name)) {
                Some((_, ty, value)) => Bound::constant(*ty, value.clone()),
                None => return fail(137, format!("Must declare the scalar variable \"{name}\".")),
            },
            Expr::Column { table, name } => {
                let is_meant = |field: &Field| same(&field.name, name) && table.iter().all(|t| same(t, &field.table));
                let first = fields.iter().position(is_meant);
                let index = first.ok_or_else(|| error(207, format!("Invalid column name '{name}'.")))?;
                if fields[index + 1..].iter().any(is_meant) {
                    return fail(209, format!("Ambiguous column name '{name}'."));
                }
                Bound::new(fields[index].ty, move |row| Ok(row[index].clone()))
            }
            Expr::Call(name, arguments) => self.call(name, arguments.iter().map(bind).collect::<Result<_>>()?)?,
            Expr::Convert { to, value, style } => bind(value)?.converted(*to, *style),
            Expr::Not(inner) => {
                let inner = bind(inner)?;
                Bound::new(Kind::Bit, move |row| Ok(inner.value(row)?.as_exact().map(|truth| truth == 0).into()))
            }
            Expr::IsNull(inner) => {
                let inner = bind(inner)?;
                Bound::new(Kind::Bit, move |row| Ok((inner.value(row)? == Value::Null).into()))
            }
            Expr::Case { when, then, otherwise } => {
                let (when, (then, otherwise)) = (bind(when)?, bind(then)?.comparable(bind(otherwise)?)?);
                Bound::new(then.ty, move |row| if when.value(row)?.is_true() { &then } else { &otherwise }.value(row))
            }
            Expr::Binary(left, operator, right) => match *operator {
                "AND" | "OR" => logic(bind(left)?, *operator == "OR", bind(right)?),
                "+" | "-" | "*" | "%" => arithmetic(bind(left)?, operator, bind(right)?)?,
                _ => comparison(bind(left)?, operator, bind(right)?)?,
            },
        })
    }

    /// No filter lets every row pass.
    pub fn bind_filter(self, filter: Option<&Expr>, fields: &[Field]) -> Result<Bound<'a>> {
        filter.map_or_else(|| Ok(Bound::constant(Kind::Bit, true)), |filter| self.bind(filter, fields))
    }
}

/// `decisive` is the truth of one side that settles the whole.
fn logic<'a>(left: Bound<'a>, decisive: bool, right: Bound<'a>) -> Bound<'a> {
    Bound::new(Kind::Bit, move |row| {
        let sides = [left.value(row)?, right.value(row)?];
        let outcomes = [decisive.into(), Value::Null];
        Ok(outcomes.into_iter().find(|outcome| sides.contains(outcome)).unwrap_or((!decisive).into()))
    })
}

fn comparison<'a>(left: Bound<'a>, operator: &'static str, right: Bound<'a>) -> Result<Bound<'a>> {
    let (left, right) = left.comparable(right)?;
    Ok(Bound::new(Kind::Bit, move |row| {
        let (a, b) = (left.value(row)?, right.value(row)?);
        let sign = match a.sort_key(left.ty.kind).cmp(&b.sort_key(left.ty.kind)) {
            _ if a == Value::Null || b == Value::Null => return Ok(Value::Null),
            Ordering::Less => '<',
            Ordering::Equal => '=',
            Ordering::Greater => '>',
        };
        Ok(operator.contains(sign).into())
    }))
}

fn arithmetic<'a>(left: Bound<'a>, operator: &'static str, right: Bound<'a>) -> Result<Bound<'a>> {
    let (left, right) = left.comparable(right)?;
    let ty = left.ty;
    Ok(Bound::new(ty, move |row| match (left.value(row)?, operator, right.value(row)?) {
        (Value::Null, ..) | (.., Value::Null) => Ok(Value::Null),
        (Value::Text(a), "+", Value::Text(b)) => Ok(Value::Text([a, b].concat().into())),
        (Value::Exact(a), _, Value::Exact(b)) => {
            let (result, scale) = match operator {
                "+" => (a.checked_add(b), ty.scale),
                "-" => (a.checked_sub(b), ty.scale),
                "*" => (a.checked_mul(b), ty.scale * 2),
                _ => (a.checked_rem(b), ty.scale),
            };
            fit_exact(result.ok_or_else(|| error(8115, "Arithmetic overflow error."))?, scale, ty)
        }
        _ => unknown(format!("{operator} on {}", ty.kind.name())),
    }))
}
