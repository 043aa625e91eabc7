//! From the columns that a source has to those that the sink gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::rules::Subject;
use crate::{Column, ColumnId, HashKey, LogicalType, Policy, Rule, SinkColumn, TableName, TableSchema, stable_hash};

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
    pub protected: BTreeMap<ColumnId, Sighting>,
}

/// A column as a rule saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    table: TableName,
    column: Column,
    position: usize,
    is_drifted: bool,
}

impl Past {
    /// Notes which columns of `table` a rule protects. It must see every schema that the source reports, applied or not.
    /// `policy_of` gives the policy of any name that the table has had.
    pub fn observe<'p>(&mut self, source: &str, table: &TableSchema, policy_of: impl Fn(&TableName) -> &'p Policy) {
        if self.baseline.is_empty() {
            self.baseline = table.columns.iter().map(|column| column.name.clone()).collect();
        }
        let mut earlier = std::mem::take(&mut self.protected);
        for (column, position) in table.columns.iter().zip(1..) {
            let candidates =
                [Some(self.sighting(table, column, position, policy_of(&table.name))), earlier.remove(&column.id)];
            let protects = |sighting: &Sighting| sighting.rule(source, &policy_of).is_some_and(Rule::protects);
            self.protected
                .extend(candidates.into_iter().flatten().find(protects).map(|sighting| (column.id, sighting)));
        }
    }

    pub fn is_drifted(&self, column: &str, policy: &Policy) -> bool {
        !policy
            .projection
            .as_ref()
            .map_or(self.baseline.contains(column), |names| names.iter().any(|name| name == column))
    }

    /// Whether the column's values must not be shown.
    pub fn conceals(&self, id: ColumnId) -> bool {
        self.protected.contains_key(&id) || self.declined.contains(&id)
    }

    pub fn conceals_any(&self) -> bool {
        !self.protected.is_empty() || !self.declined.is_empty()
    }

    /// Whether a rule excludes a column that the sink only keeps.
    pub fn excludes_kept(&self, source: &str, table: &TableSchema, kept: &SinkColumn, policy: &Policy) -> bool {
        let name = kept.source_name.rsplit_once("__v").map_or(kept.source_name.as_str(), |(name, _)| name).to_owned();
        let column = Column { id: ColumnId(0), name, ty: kept.stored.clone(), declared: kept.stored.to_string() };
        self.sighting(table, &column, 0, policy).rule(source, |_| policy).is_some_and(|rule| rule.exclude)
    }

    fn sighting(&self, table: &TableSchema, column: &Column, position: usize, policy: &Policy) -> Sighting {
        Sighting {
            table: table.name.clone(),
            column: column.clone(),
            position,
            is_drifted: self.is_drifted(&column.name, policy),
        }
    }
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
    /// Applies the rules to `table`, whose reported schema `past` has observed.
    pub fn new<'p>(
        source: &str,
        table: &TableSchema,
        past: &Past,
        policy_of: impl Fn(&TableName) -> &'p Policy,
        type_of: TypeOf,
    ) -> Result<Self, String> {
        let policy = policy_of(&table.name);
        let (mut projection, no_rule) = (Self::default(), Rule::default());
        for (column, position) in table.columns.iter().zip(1..) {
            let sighting = past
                .protected
                .get(&column.id)
                .cloned()
                .unwrap_or_else(|| past.sighting(table, column, position, policy));
            let rule = sighting.rule(source, &policy_of).unwrap_or(&no_rule);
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

impl Sighting {
    fn rule<'p>(&self, source: &str, policy_of: impl Fn(&TableName) -> &'p Policy) -> Option<&'p Rule> {
        let subject = Subject {
            source,
            table: &self.table,
            column: &self.column,
            position: self.position,
            is_drifted: self.is_drifted,
        };
        policy_of(&self.table).rules.iter().find(|rule| rule.matcher.matches(subject))
    }
}

/// A cast that fails where SQL's would round, other than to a float.
fn exact_cast(value: &str, to: &LogicalType) -> String {
    let cast = format!("CAST(({value}) AS {to})");
    let finer_types: &[&str] = match to {
        LogicalType::Int16 | LogicalType::Int32 | LogicalType::Int64 | LogicalType::Decimal { .. } => {
            &["DOUBLE", "DECIMAL(38, 18)"]
        }
        LogicalType::Date => &["TIMESTAMP"],
        _ => return cast,
    };
    let differs =
        |ty| format!("TRY_CAST(CAST(({value}) AS VARCHAR) AS {ty}) <> TRY_CAST(CAST({cast} AS VARCHAR) AS {ty})");
    format!(
        "CASE WHEN {} THEN error('it would be rounded') ELSE {cast} END",
        finer_types.iter().map(differs).collect::<Vec<_>>().join(" OR ")
    )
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
            // Only the name that a rule protects shows that the user means that very column.
            (Some(name), ..) => table.column_named(&name.as_str().replace("''", "'")).filter(|column| {
                !past.conceals(column.id)
                    || past.protected.get(&column.id).is_some_and(|seen| seen.column.name == column.name)
            }),
            // Drift could slide a protected column into any position.
            (_, Some(position), _) => {
                let index = position.as_str().parse::<usize>().ok().and_then(|position| position.checked_sub(1));
                index.and_then(|index| table.columns.get(index)).filter(|column| !past.conceals(column.id))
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
        past.observe("src", table, |_| policy);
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
