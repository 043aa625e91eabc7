//! `ALTER TABLE`, and what it does to a table.

use std::collections::BTreeMap;

use driftless_schema::{ColumnId, OldRows, TableName};

use super::column::{Definition, Place, length_bytes};
use super::table::{Element, Options, set_key};
use super::tokens::Cursor;
use crate::shape::{Cascade, Field, Kind, Shape, charset_width};

#[derive(Clone, Debug, PartialEq)]
enum Change {
    Add(Definition),
    Drop(String),
    Redefine(String, Definition),
    Rename(String, String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Alter {
    /// Each with whether it says `IF EXISTS` or `IF NOT EXISTS`.
    changes: Vec<(Change, bool)>,
    drops_key: bool,
    new_key: Option<Vec<String>>,
    cascades: Vec<Cascade>,
    options: Options,
    converts: bool,
    sets_defaults: bool,
    pub new_name: Option<TableName>,
    /// Whether rows come or go with no trace in the binlog.
    pub moves_rows: bool,
    /// The table that trades rows with one of the partitions.
    pub partner: Option<TableName>,
}

/// A table after an `ALTER`.
#[derive(Debug)]
pub struct Altered {
    pub shape: Shape,
    pub old_rows: BTreeMap<ColumnId, OldRows>,
    pub rewritten: Vec<ColumnId>,
}

impl Alter {
    /// Reads what follows the table's name.
    pub(super) fn parse(cursor: Cursor) -> Option<Self> {
        let mut alter = Self::default();
        for mut clause in cursor.items() {
            // Their lists have commas of their own, and nothing that matters can follow.
            if alter.partitions(&mut clause)? || clause.sees("order by") {
                break;
            }
            alter.clause(clause)?;
        }
        Some(alter)
    }

    fn partitions(&mut self, cursor: &mut Cursor) -> Option<bool> {
        if cursor.eat("exchange partition") {
            cursor.skip_past("table");
            self.partner = Some(cursor.table_name()?);
        }
        let verb_is = |verbs: &[&str]| verbs.iter().any(|verb| cursor.sees(&format!("{verb} partition")));
        let moves_rows = self.partner.is_some()
            || verb_is(&["drop", "truncate", "discard", "import", "repair"])
            || cursor.sees_any(&["discard tablespace", "import tablespace"]);
        self.moves_rows |= moves_rows;
        Some(
            moves_rows
                || verb_is(&["add", "coalesce", "reorganize", "analyze", "check", "optimize", "rebuild"])
                || cursor.sees_any(&["partition by", "remove partitioning"]),
        )
    }

    fn clause(&mut self, mut cursor: Cursor) -> Option<()> {
        let constraints = ["index", "key", "foreign key", "check", "constraint"];
        if cursor.eat("add") {
            cursor.eat("column");
            let is_conditional = cursor.eat("if not exists");
            (!cursor.sees("system versioning")).then_some(())?;
            for item in cursor.group().map_or(vec![cursor], Cursor::items) {
                match Element::parse(item)? {
                    Element::Column(definition) => self.changes.push((Change::Add(*definition), is_conditional)),
                    Element::PrimaryKey(names) => self.new_key = Some(names),
                    Element::Cascade(cascade) => self.cascades.push(cascade),
                    Element::Other => {}
                }
            }
        } else if cursor.eat("drop primary key") {
            self.drops_key = true;
        } else if cursor.eat("drop") {
            let is_constraint = cursor.eat_any(&constraints);
            cursor.eat("column");
            let is_conditional = cursor.eat("if exists");
            let name = cursor.name()?.to_owned();
            cursor.eat_any(&["restrict", "cascade"]);
            cursor.is_empty().then_some(())?;
            self.drops_key |= is_constraint && name.eq_ignore_ascii_case("primary");
            self.changes.extend((!is_constraint).then_some((Change::Drop(name), is_conditional)));
        } else if cursor.sees_any(&["change", "modify"]) {
            let names_old = cursor.next()?.is("change");
            cursor.eat("column");
            let is_conditional = cursor.eat("if exists");
            let old = if names_old { cursor.name()? } else { cursor.rest.first()?.name()? }.to_owned();
            self.changes.push((Change::Redefine(old, Definition::parse(&mut cursor)?), is_conditional));
        } else if cursor.eat("rename column") {
            let is_conditional = cursor.eat("if exists");
            let old = cursor.name()?.to_owned();
            cursor.expect("to")?;
            self.changes.push((Change::Rename(old, cursor.name()?.to_owned()), is_conditional));
        } else if cursor.eat("alter") {
            self.sets_defaults |= !cursor.sees_any(&constraints);
        } else if cursor.eat_any(&["rename index", "rename key", "enable keys", "disable keys", "force"])
            || cursor.eat_any(&["with validation", "without validation"])
        {
        } else if cursor.eat("rename") {
            cursor.eat_any(&["to", "as", "="]);
            self.new_name = Some(cursor.table_name()?);
        } else {
            self.converts |= cursor.eat("convert to");
            while !cursor.is_empty() && !self.partitions(&mut cursor)? {
                self.options.take(&mut cursor)?;
            }
        }
        Some(())
    }

    pub(super) fn dropping_key() -> Self {
        Self { drops_key: true, ..Self::default() }
    }

    /// `None` if it does not fit `before`. As at the server, all clauses name columns as they were before, and only
    /// then are columns placed, in the order of the clauses and by their new names.
    pub fn apply(&self, before: &Shape) -> Option<Altered> {
        let mut after = Altered { shape: before.clone(), old_rows: BTreeMap::new(), rewritten: Vec::new() };
        self.options.apply(&mut after.shape);
        let mut targets = Vec::new();
        for (change, is_conditional) in &self.changes {
            targets.push(match change {
                Change::Add(new) if *is_conditional && before.index_of(new.name()).is_some() => None,
                Change::Add(_) => Some(after.shape.new_id()),
                Change::Drop(name) | Change::Redefine(name, _) | Change::Rename(name, _) => {
                    let found = before.index_of(name).map(|index| before.fields[index].id);
                    (found.is_some() || *is_conditional).then_some(found)?
                }
            });
        }
        let changes = || self.changes.iter().zip(&targets).filter_map(|((change, _), id)| Some((change, (*id)?)));
        for (change, id) in changes() {
            after.change(change, id)?;
        }
        let mut new_key = self.new_key.clone();
        for (change, id) in changes() {
            let (Change::Add(definition) | Change::Redefine(_, definition)) = change else { continue };
            after.place(definition, id, matches!(change, Change::Add(_)))?;
            after.shape.cascades.extend(definition.cascade.clone());
            if definition.is_primary {
                new_key = Some(vec![definition.name().to_owned()]);
            }
        }
        let shape = &mut after.shape;
        shape.key.retain(|id| !self.drops_key && shape.fields.iter().any(|field| field.id == *id));
        if let Some(names) = new_key {
            // A NULL in a new key's column becomes the type's zero.
            let parts = names.iter().filter_map(|name| shape.index_of(name)).map(|index| &shape.fields[index]);
            after.rewritten.extend(parts.filter(|field| field.nullable).map(|field| field.id));
            set_key(shape, &names)?;
        }
        shape.cascades.extend(self.cascades.iter().cloned());
        if self.converts {
            after.convert(self.options.charset.as_ref().filter(|charset| *charset != "binary")?);
        }
        if !after.rewritten.is_empty() {
            after.rewritten.extend(after.shape.fields.iter().filter(|field| field.generated).map(|field| field.id));
        }
        after.rewritten.sort();
        after.rewritten.dedup();
        after.old_rows.retain(|id, _| !self.sets_defaults && !after.rewritten.contains(id));
        let fields = &after.shape.fields;
        fields
            .iter()
            .enumerate()
            .all(|(index, field)| after.shape.index_of(&field.name) == Some(index))
            .then_some(after)
    }
}

impl Altered {
    fn index_of(&self, id: ColumnId) -> Option<usize> {
        self.shape.fields.iter().position(|field| field.id == id)
    }

    fn change(&mut self, change: &Change, id: ColumnId) -> Option<()> {
        let index = self.index_of(id);
        match change {
            Change::Add(_) => {}
            Change::Drop(_) => drop(self.shape.fields.remove(index?)),
            Change::Rename(_, name) => self.shape.fields[index?].name.clone_from(name),
            Change::Redefine(_, definition) => {
                let mut field = definition.field(id, &self.shape.charset);
                field.nullable &= !self.shape.key.contains(&id);
                if !self.shape.fields[index?].keeps_values_as(&field) {
                    self.rewritten.push(id);
                }
                self.shape.fields[index?] = field;
            }
        }
        Some(())
    }

    fn place(&mut self, definition: &Definition, id: ColumnId, is_new: bool) -> Option<()> {
        if is_new {
            let field = definition.field(id, &self.shape.charset);
            self.old_rows.extend(definition.old_rows(&field).map(|old_rows| (id, old_rows)));
            self.shape.fields.push(field);
        }
        let Some(place) = &definition.place else { return Some(()) };
        let from = self.index_of(id)?;
        let field = self.shape.fields.remove(from);
        let to = match place {
            Place::First => 0,
            Place::After(name) => self.shape.index_of(name)? + 1,
        };
        self.shape.fields.insert(to, field);
        Some(())
    }

    fn convert(&mut self, charset: &str) {
        let differs = |field: &&mut Field| field.kind.has_charset() && field.charset != charset;
        for field in self.shape.fields.iter_mut().filter(differs) {
            if let Kind::Text(size) = &mut field.kind {
                let characters = ((1u64 << (8 * *size)) - 1) / u64::from(charset_width(&field.charset));
                *size = length_bytes(characters * u64::from(charset_width(charset)));
            }
            charset.clone_into(&mut field.charset);
            self.rewritten.push(field.id);
        }
    }
}
