//! `driftless demo`
