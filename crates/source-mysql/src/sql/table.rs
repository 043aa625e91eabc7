//! `CREATE TABLE`, and the clauses that it shares with `ALTER TABLE`.

use super::column::{Definition, charset_name, charset_of};
use super::tokens::{Cursor, Dialect, Token, tokenize};
use crate::shape::{Cascade, Shape};

/// Reads what `SHOW CREATE TABLE` gives.
pub fn parse_definition(sql: &str, dialect: &Dialect) -> Option<Shape> {
    let tokens = tokenize(sql, dialect);
    let mut cursor = Cursor { rest: &tokens, dialect };
    cursor.expect("create table")?;
    cursor.table_name()?;
    Some(Shape { has_old_times: sql.contains(" /* mariadb-5.3 */"), ..body(cursor)? })
}

/// What follows the table's name.
pub fn body(mut cursor: Cursor) -> Option<Shape> {
    let elements: Vec<_> = cursor.group()?.items().into_iter().map(Element::parse).collect::<Option<_>>()?;
    let mut options = Options::default();
    while !cursor.is_empty() && !cursor.sees("partition by") {
        options.take(&mut cursor).or_else(|| cursor.skip())?;
    }
    let mut shape = Shape::default();
    options.apply(&mut shape);
    let mut key = Vec::new();
    for element in elements {
        match element {
            Element::Column(definition) => {
                let id = shape.new_id();
                shape.fields.push(definition.field(id, &shape.charset));
                key.extend(definition.is_primary.then(|| definition.name().to_owned()));
                shape.cascades.extend(definition.cascade);
            }
            Element::PrimaryKey(names) => key = names,
            Element::Cascade(cascade) => shape.cascades.push(cascade),
            Element::Other => {}
        }
    }
    set_key(&mut shape, &key)?;
    Some(shape)
}

pub fn set_key(shape: &mut Shape, names: &[String]) -> Option<()> {
    shape.key.clear();
    for name in names {
        let index = shape.index_of(name)?;
        shape.fields[index].nullable = false;
        shape.key.push(shape.fields[index].id);
    }
    Some(())
}

/// A column, an index or a constraint.
#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    Column(Box<Definition>),
    PrimaryKey(Vec<String>),
    Cascade(Cascade),
    Other,
}

impl Element {
    pub fn parse(mut cursor: Cursor) -> Option<Self> {
        if cursor.eat("constraint") {
            cursor.eat("if not exists");
            if !cursor.sees_any(&["primary", "unique", "foreign", "check"]) {
                cursor.name()?;
            }
        }
        if cursor.eat("primary key") {
            (!cursor.sees("if not exists")).then_some(())?;
            while !cursor.sees("(") {
                cursor.next()?;
            }
            return names(&mut cursor).map(Self::PrimaryKey);
        }
        if cursor.eat("foreign key") {
            cursor.skip_past("references");
            return Some(references(&mut cursor)?.map_or(Self::Other, Self::Cascade));
        }
        let others =
            ["index", "key", "unique", "fulltext", "spatial", "vector index", "vector key", "check", "period for"];
        match cursor.sees_any(&others) {
            true => Some(Self::Other),
            false => Definition::parse(&mut cursor).map(Box::new).map(Self::Column),
        }
    }
}

fn names(cursor: &mut Cursor) -> Option<Vec<String>> {
    cursor.group()?.items().into_iter().map(|mut item| item.name().map(str::to_owned)).collect()
}

/// What follows `REFERENCES`. The inner `None` is a foreign key that changes no rows.
pub fn references(cursor: &mut Cursor) -> Option<Option<Cascade>> {
    let parent = cursor.table_name()?;
    let parent_columns = if cursor.sees("(") { names(cursor)? } else { Vec::new() };
    let mut cascade = Cascade { parent, parent_columns, on_delete: false, on_update: false };
    cursor.eat_any(&["match full", "match partial", "match simple"]);
    while cursor.eat("on") {
        let acts = if cursor.next()?.is("delete") { &mut cascade.on_delete } else { &mut cascade.on_update };
        *acts = cursor.eat_any(&["cascade", "set null", "set default"]);
        (*acts || cursor.eat_any(&["restrict", "no action"])).then_some(())?;
    }
    Some(Some(cascade).filter(|cascade| cascade.on_delete || cascade.on_update))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub charset: Option<String>,
    collation: Option<String>,
    engine: Option<String>,
    system_versioned: bool,
}

impl Options {
    /// Reads one table option, or stays where it is.
    pub fn take(&mut self, cursor: &mut Cursor) -> Option<()> {
        let mut ahead = *cursor;
        ahead.eat("default");
        if ahead.eat_any(&["character set", "char set", "charset"]) {
            self.charset = Some(charset_name(&ahead.setting().filter(|name| name != "default")?));
        } else if ahead.eat("collate") {
            self.collation = Some(ahead.setting()?);
            self.charset = self.charset.take().or(self.collation.as_deref().and_then(charset_of));
        } else if ahead.eat("engine") {
            self.engine = Some(ahead.setting()?);
        } else if ahead.eat("with system versioning") {
            self.system_versioned = true;
        } else if ahead.eat_any(&["comment", "auto_increment", "row_format", "algorithm", "lock", "tablespace"])
            || matches!(ahead.rest, [_, Token::Symbol('='), ..]) && ahead.name().is_some()
        {
            ahead.setting()?;
        } else {
            return None;
        }
        *cursor = ahead;
        Some(())
    }

    pub fn apply(&self, shape: &mut Shape) {
        let given = [&self.charset, &self.collation, &self.engine];
        for (slot, value) in [&mut shape.charset, &mut shape.collation, &mut shape.engine].into_iter().zip(given) {
            if let Some(value) = value {
                slot.clone_from(value);
            }
        }
        shape.system_versioned |= self.system_versioned;
    }
}
