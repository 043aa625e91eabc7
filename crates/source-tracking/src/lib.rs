//! The change-tracking algorithm, over small dialects.
