//! Internal to cwise: passes over graphs.
