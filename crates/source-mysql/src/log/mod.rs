//! The binlog: places in it, and its events. The driver only frames them; all that bears on rows is read here.

mod dump;
mod event;
mod place;
mod rows;
mod table_map;

pub use dump::{Dump, Start};
pub use event::{Event, Query};
pub use place::{Coordinates, Gtid, Gtids};
pub use rows::{Action, Cell, RowsEvent};
pub use table_map::TableMap;
