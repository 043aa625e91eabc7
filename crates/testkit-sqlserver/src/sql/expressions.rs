//! Parses expressions and queries.

use super::Parser;
use super::ast::{Expr, Join, Output, Relation, Select, same};
use super::lexer::Token;
use crate::error::{Result, fail, unknown};
use crate::model::convert::convert;
use crate::model::types::{COLLATION, Kind, MAX, Type, Value};

/// From the loosest to the tightest. Comparisons come between the second and the third.
const OPERATORS: [&[&str]; 4] = [&["OR"], &["AND"], &["+", "-"], &["*", "%"]];

fn binary(left: Expr, operator: &'static str, right: Expr) -> Expr {
    Expr::Binary(left.into(), operator, right.into())
}

impl Parser {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.operations(0)
    }

    pub(super) fn scalar(&mut self) -> Result<Expr> {
        self.operations(2)
    }

    fn operations(&mut self, level: usize) -> Result<Expr> {
        let operand = |parser: &mut Self| match level {
            1 => parser.predicate(),
            3 => parser.term(),
            _ => parser.operations(level + 1),
        };
        let mut left = operand(self)?;
        while let Some(operator) = self.accept_any(OPERATORS[level]) {
            left = binary(left, operator, operand(self)?);
        }
        Ok(left)
    }

    fn predicate(&mut self) -> Result<Expr> {
        if self.accept("NOT") {
            return Ok(Expr::Not(self.predicate()?.into()));
        }
        let left = self.scalar()?;
        let operators = ["=", "<>", "<", "<=", ">", ">=", "IS NULL", "IS NOT NULL", "IN", "BETWEEN"];
        Ok(match self.accept_any(&operators) {
            None => left,
            Some("IS NULL") => Expr::IsNull(left.into()),
            Some("IS NOT NULL") => Expr::Not(Expr::IsNull(left.into()).into()),
            Some("IN") => {
                let tests = self.parenthesised(Self::scalar)?.into_iter().map(|item| binary(left.clone(), "=", item));
                tests.fold(Expr::Literal(Kind::Bit.into(), false.into()), |any, test| binary(any, "OR", test))
            }
            Some("BETWEEN") => {
                let lower = binary(left.clone(), ">=", self.scalar()?);
                self.expect("AND")?;
                binary(lower, "AND", binary(left, "<=", self.scalar()?))
            }
            Some(operator) => binary(left, operator, self.scalar()?),
        })
    }

    fn term(&mut self) -> Result<Expr> {
        let term = match self.accept_any(&["(", "-", "NULL", "CONVERT (", "CAST (", "CASE WHEN"]) {
            None => self.atom()?,
            Some("NULL") => Expr::Literal(Kind::Null.into(), Value::Null),
            Some("-") => match self.term()? {
                Expr::Literal(ty, Value::Exact(number)) => Expr::Literal(ty, Value::Exact(-number)),
                Expr::Literal(ty, Value::Float(number)) => Expr::Literal(ty, Value::Float(-number)),
                other => binary(Expr::Literal(Kind::Int.into(), 0.into()), "-", other),
            },
            Some("CASE WHEN") => {
                let when = self.expression()?.into();
                let then = self.expect("THEN").and_then(|()| self.scalar())?.into();
                let otherwise = self.expect("ELSE").and_then(|()| self.scalar())?.into();
                self.expect("END").map(|()| Expr::Case { when, then, otherwise })?
            }
            Some(opener) => {
                let inner = self.inside_parentheses(opener)?;
                self.expect(")").map(|()| inner)?
            }
        };
        self.collation()?;
        Ok(term)
    }

    pub(super) fn collation(&mut self) -> Result<()> {
        match self.after("COLLATE", Self::identifier)? {
            Some(name) if !same(&name, COLLATION) => unknown(format!("the collation {name}")),
            _ => Ok(()),
        }
    }

    fn inside_parentheses(&mut self, opener: &str) -> Result<Expr> {
        match opener {
            "CONVERT (" => {
                let to = self.data_type(30)?;
                let value = self.expect(",").and_then(|()| self.scalar())?.into();
                Ok(Expr::Convert { to, value, style: self.after(",", Self::integer)?.map(i128::from) })
            }
            "CAST (" => {
                let value = self.scalar()?.into();
                Ok(Expr::Convert { to: self.expect("AS").and_then(|()| self.data_type(30))?, value, style: None })
            }
            _ => self.expression(),
        }
    }

    pub(super) fn data_type(&mut self, unsized_length: i32) -> Result<Type> {
        let name = self.identifier()?;
        let size = |parser: &mut Self| if parser.accept("MAX") { Ok(MAX) } else { parser.integer() };
        let sizes = if self.peek() == Some(&Token::Symbol("(")) { self.parenthesised(size)? } else { Vec::new() };
        Type::declared(&name, &sizes, unsized_length)
    }

    fn atom(&mut self) -> Result<Expr> {
        if let Some(name) = self.accept_identifier() {
            return Ok(match self.peek() {
                _ if name.starts_with('@') => Expr::Variable(name),
                Some(Token::Symbol("(")) if self.tokens.get(self.at + 1) == Some(&Token::Symbol(")")) => {
                    self.expect("( )").map(|()| Expr::Call(name.to_uppercase(), Vec::new()))?
                }
                Some(Token::Symbol("(")) => Expr::Call(name.to_uppercase(), self.parenthesised(Self::scalar)?),
                _ => match self.after(".", Self::identifier)? {
                    Some(column) => Expr::Column { table: Some(name), name: column },
                    None => Expr::Column { table: None, name },
                },
            });
        }
        let sized = |kind, length: usize| Type::sized(kind, if length > 4000 { MAX } else { length.max(1) as i32 });
        let (text, ty) = match self.next()? {
            Token::Binary(bytes) => {
                return Ok(Expr::Literal(sized(Kind::VarBinary, bytes.len()), Value::Bytes(bytes.into())));
            }
            Token::Text { text, is_unicode } => {
                let ty = sized(if is_unicode { Kind::NVarChar } else { Kind::VarChar }, text.encode_utf16().count());
                (text, ty)
            }
            Token::Number(text) if text.contains('e') => (text, Kind::Float.into()),
            Token::Number(text) if text.parse::<i32>().is_ok() => (text, Kind::Int.into()),
            Token::Number(text) if text.len() <= 40 => {
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                let precision = (whole.trim_start_matches('0').len() + fraction.len()).clamp(1, 38);
                (text.clone(), Type::decimal(precision as u8, fraction.len() as u8))
            }
            _ => return self.unexpected(),
        };
        Ok(Expr::Literal(ty, convert(&text.as_str().into(), Kind::NVarChar.into(), ty, None)?))
    }

    /// What follows `SELECT`.
    pub(super) fn select(&mut self) -> Result<Select> {
        let top = self.after("TOP", Self::term)?;
        let output = match self.accept_any(&["*", "COUNT ( * )", "COUNT_BIG ( * )"]) {
            Some("*") => Output::Everything,
            Some("COUNT ( * )") => Output::Count(Kind::Int.into()),
            Some(_) => Output::Count(Kind::BigInt.into()),
            None => Output::Expressions(self.separated(",", |parser| {
                let value = parser.scalar()?;
                let own_name = if let Expr::Column { name, .. } = &value { name.clone() } else { String::new() };
                Ok((value, parser.after("AS", Self::identifier)?.unwrap_or(own_name)))
            })?),
        };
        let mut from = Vec::from_iter(self.after("FROM", Self::relation)?);
        while let Some(join) = self.accept_any(&["JOIN", "INNER JOIN", "LEFT JOIN", "LEFT OUTER JOIN"]) {
            let relation = self.relation()?;
            let on = Some(self.expect("ON").and_then(|()| self.expression())?);
            from.push(Join { is_outer: join.starts_with("LEFT"), on, ..relation });
        }
        let filter = self.after("WHERE", Self::expression)?;
        let key = |parser: &mut Self| Ok((parser.scalar()?, parser.descends()));
        let order = self.after("ORDER BY", |parser| parser.separated(",", key))?.unwrap_or_default();
        Ok(Select { top, output, from, filter, order })
    }

    fn relation(&mut self) -> Result<Join> {
        let relation = match self.after("CHANGETABLE ( CHANGES", Self::name)? {
            None => Relation::Named(self.name()?),
            Some(table) => match self.expect(",").and_then(|()| self.scalar())? {
                since @ (Expr::Literal(..) | Expr::Variable(_)) if self.accept(")") => {
                    Relation::Changes { table, since }
                }
                _ => return fail(102, "Incorrect syntax: the version for CHANGETABLE cannot be an expression."),
            },
        };
        self.accept("AS");
        let alias = match (self.accept_identifier(), &relation) {
            (Some(alias), _) => alias,
            (None, Relation::Named(name)) => name.object.clone(),
            (None, _) => return fail(22104, "A table returned by the CHANGETABLE function must be aliased."),
        };
        Ok(Join { relation, alias, is_outer: false, on: None })
    }
}
