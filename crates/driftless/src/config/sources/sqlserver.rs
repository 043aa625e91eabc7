//! `type: sqlserver`
