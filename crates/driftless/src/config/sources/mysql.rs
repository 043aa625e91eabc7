//! `type: mysql`
