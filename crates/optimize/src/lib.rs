//! Internal to cwise: passes over graphs.

mod build;
mod complex;
mod cse;
mod entry;
mod flatten;
mod fold;
mod inline;
mod known_composite;
mod loops;
pub mod rules;
mod scan;
mod specialize;
mod unshard;

pub use complex::split_complex;
pub use cse::{cse, remove_dead_code};
pub use entry::{entries, entry, select_entry};
pub use flatten::{flatten, leaves};
pub use fold::fold;
pub use inline::inline;
pub use loops::simplify_loops;
pub use specialize::specialize;
pub use unshard::unshard;
