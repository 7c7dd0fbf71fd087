//! Internal to cwise: passes over graphs.

pub mod rules;
