//! Which tables a source replicates.

use driftless_schema::TableName;
use globset::{Glob, GlobSet};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    include: Option<GlobSet>,
    exclude: GlobSet,
}

impl Selection {
    /// Globs on `schema.table`. With no `include`, every table is included.
    pub fn new(include: Option<&[String]>, exclude: &[String]) -> Result<Self, globset::Error> {
        let set =
            |globs: &[String]| GlobSet::new(globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?);
        Ok(Self { include: include.map(set).transpose()?, exclude: set(exclude)? })
    }

    pub fn contains(&self, table: &TableName) -> bool {
        let schema = table.schema.as_deref().unwrap_or_default();
        let ours = [schema, &table.table].iter().any(|name| name.starts_with("_driftless"));
        let name = table.to_string();
        !ours && self.include.as_ref().is_none_or(|globs| globs.is_match(&name)) && !self.exclude.is_match(&name)
    }

    /// Whether the user listed the tables, rather than taking all there are.
    pub fn is_explicit(&self) -> bool {
        self.include.is_some()
    }
}
