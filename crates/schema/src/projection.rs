//! From the columns that a source has to those that the sink gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::rules::Subject;
use crate::{Column, ColumnId, HashKey, LogicalType, Policy, Rule, TableName, TableSchema, stable_hash};

/// What a table remembers of its past for the sake of its rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Past {
    /// The names of the first version's columns.
    pub baseline: BTreeSet<String>,
    /// Left out for as long as `on_new_column` is `ignore`.
    pub ignored: BTreeSet<ColumnId>,
    /// Left out for good, at an approval.
    pub declined: BTreeSet<ColumnId>,
    /// For each excluded or hashed column, what it was called when its rule matched. The rule follows it from there.
    pub protected: BTreeMap<ColumnId, Protection>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    table: TableName,
    column: Column,
    position: usize,
    is_drifted: bool,
}

impl Past {
    /// For a table that was replaced by another: carries what is known of each column over to its namesake.
    pub fn adopt_identities(&mut self, old: &TableSchema, new: &TableSchema) {
        let namesake = |id| Some(new.column_named(&old.column(id)?.name)?.id);
        for ids in [&mut self.ignored, &mut self.declined] {
            *ids = ids.iter().filter_map(|id| namesake(*id)).collect();
        }
        self.protected = std::mem::take(&mut self.protected)
            .into_iter()
            .filter_map(|(id, why)| Some((namesake(id)?, why)))
            .collect();
    }
}

/// How one of the sink's columns is made.
#[derive(Clone, Debug)]
pub enum Recipe {
    /// The source's column of the same id.
    Copy,
    Hash(HashKey),
    /// SQL over `inputs`, each named as [`input_name`] says.
    Sql {
        sql: String,
        inputs: Vec<ColumnId>,
    },
}

pub fn input_name(id: ColumnId) -> String {
    format!("input_{}", id.0)
}

/// Gives the type of SQL over these columns, or says why it is not valid.
pub type TypeOf<'a> = &'a dyn Fn(&str, &[&Column]) -> Result<LogicalType, String>;

#[derive(Clone, Debug, Default)]
pub struct Projection {
    pub columns: Vec<Column>,
    pub recipes: BTreeMap<ColumnId, Recipe>,
    pub comments: BTreeMap<ColumnId, String>,
    /// The source's columns that a rule excludes.
    pub excluded: BTreeSet<ColumnId>,
}

impl Projection {
    /// Applies the rules of `policy` to `table`. `policy_of` gives the policy of a name that the table once had.
    pub fn new<'p>(
        source: &str,
        table: &TableSchema,
        past: &mut Past,
        policy_of: impl Fn(&TableName) -> &'p Policy,
        type_of: TypeOf,
    ) -> Result<Self, String> {
        let policy = policy_of(&table.name);
        let first_match =
            |subject: Subject| policy_of(subject.table).rules.iter().find(|rule| rule.matcher.matches(subject));
        let (mut projection, no_rule) = (Self::default(), Rule::default());
        for (column, position) in table.columns.iter().zip(1..) {
            let is_expected = policy
                .projection
                .as_ref()
                .map_or(past.baseline.contains(&column.name), |names| names.contains(&column.name));
            let now =
                Protection { table: table.name.clone(), column: column.clone(), position, is_drifted: !is_expected };
            let protecting = |then: Protection| {
                first_match(then.subject(source)).filter(|rule| rule.protects()).map(|rule| (rule, then))
            };
            let protection = protecting(now.clone()).or_else(|| protecting(past.protected.remove(&column.id)?));
            let rule =
                protection.as_ref().map(|(rule, _)| *rule).or(first_match(now.subject(source))).unwrap_or(&no_rule);
            past.protected.extend(protection.map(|(_, why)| (column.id, why)));
            let is_key = table.key.contains(&column.id);
            if is_key
                && (rule.exclude || rule.expr.is_some() || rule.cast.as_ref().is_some_and(|to| !to.holds(&column.ty)))
            {
                return Err(format!(
                    "a rule excludes, computes or narrows column {}, which is part of the key",
                    column.name
                ));
            }
            if rule.exclude {
                projection.excluded.insert(column.id);
            } else if is_key || !past.ignored.contains(&column.id) && !past.declined.contains(&column.id) {
                projection.add(column, rule, table, past, type_of)?;
            }
        }
        past.protected.retain(|id, _| table.column(*id).is_some());
        for (name, sql) in &policy.derive {
            let id = ColumnId(stable_hash(name) as u32 | ColumnId::FIRST_DERIVED);
            let (recipe, ty) =
                computed(sql, None, table, past, type_of).map_err(|why| format!("derived column {name}: {why}"))?;
            projection.push(Column { id, name: name.clone(), declared: ty.to_string(), ty }, recipe);
        }
        Ok(projection)
    }

    fn add(
        &mut self,
        column: &Column,
        rule: &Rule,
        table: &TableSchema,
        past: &Past,
        type_of: TypeOf,
    ) -> Result<(), String> {
        let cast = rule.cast.as_ref().filter(|to| rule.expr.is_some() || **to != column.ty);
        let (recipe, ty) = match (&rule.hash, cast, rule.expr.as_deref()) {
            (Some(key), ..) => (Recipe::Hash(key.clone()), LogicalType::Text),
            (None, None, None) => (Recipe::Copy, column.ty.clone()),
            // The engine moves values up the lattice by itself.
            (None, Some(to), None) if to.holds(&column.ty) => (Recipe::Copy, to.clone()),
            (None, cast, expr) => {
                let value = expr.unwrap_or("{column}");
                let sql = cast.map_or(value.to_owned(), |to| exact_cast(value, to));
                computed(&sql, Some(column), table, past, type_of)
                    .map_err(|why| format!("the rule for column {}: {why}", column.name))?
            }
        };
        let name = rule.rename.as_ref().map_or(column.name.clone(), |pattern| pattern.replace("{name}", &column.name));
        let declared = if ty == column.ty { column.declared.clone() } else { format!("{} as {ty}", column.declared) };
        self.comments.extend(rule.comment.clone().map(|comment| (column.id, comment)));
        self.push(Column { id: column.id, name, ty, declared }, recipe);
        Ok(())
    }

    fn push(&mut self, column: Column, recipe: Recipe) {
        self.recipes.insert(column.id, recipe);
        self.columns.push(column);
    }

    /// The source's columns that the sink's column `id` is made from.
    pub fn inputs(&self, id: ColumnId) -> Vec<ColumnId> {
        match self.recipes.get(&id) {
            Some(Recipe::Sql { inputs, .. }) => inputs.clone(),
            Some(Recipe::Copy | Recipe::Hash(_)) => vec![id],
            None => Vec::new(),
        }
    }

    /// The sink's columns that are made from any of `inputs`.
    pub fn outputs(&self, inputs: &[ColumnId]) -> Vec<ColumnId> {
        self.recipes.keys().copied().filter(|id| self.inputs(*id).iter().any(|input| inputs.contains(input))).collect()
    }

    /// For each column that is not a plain copy, a text that differs when the way it is made does.
    pub fn signatures(&self) -> BTreeMap<ColumnId, String> {
        let signature = |recipe: &Recipe| match recipe {
            Recipe::Copy => None,
            Recipe::Hash(key) => Some(format!("hashed with {key:?}")),
            Recipe::Sql { sql, .. } => Some(format!("computed by formula {:08x}", stable_hash(sql) as u32)),
        };
        self.recipes.iter().filter_map(|(id, recipe)| Some((*id, signature(recipe)?))).collect()
    }
}

impl Protection {
    fn subject<'a>(&'a self, source: &'a str) -> Subject<'a> {
        Subject {
            source,
            table: &self.table,
            column: &self.column,
            position: self.position,
            is_drifted: self.is_drifted,
        }
    }
}

/// A cast that fails where SQL's would round.
fn exact_cast(value: &str, to: &LogicalType) -> String {
    let cast = format!("CAST(({value}) AS {to})");
    if !to.is_integer() && !matches!(to, LogicalType::Decimal { .. }) {
        return cast;
    }
    let as_number = |sql: &str| format!("TRY_CAST(CAST(({sql}) AS VARCHAR) AS DOUBLE)");
    format!("CASE WHEN {} <> {} THEN error('it would be rounded') ELSE {cast} END", as_number(value), as_number(&cast))
}

/// Quoted text comes first, so that nothing inside it is taken for a reference.
static REFERENCES: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r"(?i)'(?:[^']|'')*'|\bby_name\(\s*'(?<name>(?:[^']|'')*)'\s*\)|\bby_position\(\s*(?<position>\d+)\s*\)|(?<own>\{column\})",
    )
});

/// Binds references to the table as it is now. One that finds no column is NULL.
fn computed(
    sql: &str,
    own: Option<&Column>,
    table: &TableSchema,
    past: &Past,
    type_of: TypeOf,
) -> Result<(Recipe, LogicalType), String> {
    let mut inputs: Vec<&Column> = Vec::new();
    let bound = REFERENCES.as_ref().map_err(ToString::to_string)?.replace_all(sql, |found: &Captures| {
        let column = match (found.name("name"), found.name("position"), found.name("own")) {
            (Some(name), ..) => table.column_named(&name.as_str().replace("''", "'")),
            // Drift could slide a protected column into any position.
            (_, Some(position), _) => {
                let index = position.as_str().parse::<usize>().ok().and_then(|position| position.checked_sub(1));
                index
                    .and_then(|index| table.columns.get(index))
                    .filter(|column| !past.protected.contains_key(&column.id) && !past.declined.contains(&column.id))
            }
            (.., Some(_)) => own,
            _ => return found[0].to_owned(),
        };
        inputs.extend(column.filter(|column| !inputs.contains(column)));
        column.map_or("NULL".to_owned(), |column| input_name(column.id))
    });
    let ty = type_of(&bound, &inputs)?;
    Ok((Recipe::Sql { sql: bound.into_owned(), inputs: inputs.iter().map(|column| column.id).collect() }, ty))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LogicalType::*;
    use crate::Matcher;
    use crate::evolve::tests::table;

    fn project(table: &TableSchema, past: &mut Past, policy: &Policy) -> Result<Projection, String> {
        Projection::new("src", table, past, |_| policy, &|_, _| Ok(Text))
    }

    fn excluding(name: &str) -> Policy {
        let matcher = Matcher { name: name.parse().ok(), ..Matcher::default() };
        Policy { rules: vec![Rule { matcher, exclude: true, ..Rule::default() }], ..Policy::default() }
    }

    #[test]
    fn an_exclusion_follows_renames_for_as_long_as_its_rule_stands() {
        let mut past = Past::default();
        for name in ["ssn", "tax_id", "number"] {
            assert_eq!(project(&table(&[(1, name, Text)]), &mut past, &excluding("ssn")).unwrap().columns.len(), 1);
        }
        assert_eq!(project(&table(&[(1, "number", Text)]), &mut past, &Policy::default()).unwrap().columns.len(), 2);
        assert!(project(&table(&[]), &mut past, &excluding("id")).unwrap_err().contains("part of the key"));
    }

    #[test]
    fn references_bind_to_what_exists_and_may_be_shown() {
        let sql = "concat(by_name('it''s'), by_name('absent'), 'by_position(1)', BY_POSITION( 1 ), by_position(3))";
        let policy = Policy { derive: [("all".into(), sql.into())].into(), ..excluding("ssn") };
        let projection =
            project(&table(&[(5, "it's", Text), (6, "ssn", Text)]), &mut Past::default(), &policy).unwrap();
        let Some((_, Recipe::Sql { sql, inputs })) = projection.recipes.last_key_value() else { panic!("not derived") };
        assert_eq!(
            (sql.as_str(), &inputs[..]),
            ("concat(input_5, NULL, 'by_position(1)', input_0, NULL)", &[ColumnId(5), ColumnId(0)][..])
        );
    }
}
