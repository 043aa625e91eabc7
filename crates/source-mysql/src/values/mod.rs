//! Cells into Arrow. The binlog and query results spell values differently, and meet in one [`Builder`].

mod builder;
mod charset;
mod json;
mod logged;
mod packed;
mod queried;

pub use builder::{Builder, ZERO_DATES};
pub use charset::to_utf8;
