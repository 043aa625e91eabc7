//! What SQL Server does with statements, as its documentation describes it. Nothing here knows of the wire.

mod administration;
mod catalog;
pub mod convert;
mod definitions;
mod expressions;
mod functions;
pub mod query;
pub mod session;
pub mod store;
pub mod types;
mod writes;
