//! `type: sqlite`
