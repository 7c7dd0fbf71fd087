//! Internal to cwise: passes over graphs.

mod annotations;
mod build;
mod canonical;
mod carried;
mod complex;
mod cse;
mod entry;
mod extract;
mod flatten;
mod fold;
mod inline;
mod known_composite;
mod layouts;
mod legalize;
mod loops;
mod open_shapes;
pub mod replicas;
mod rule_file;
pub mod rules;
mod scales;
mod scan;
mod specialize;

pub use canonical::{Lowering, canonicalize_fully, evaluator_steps};
pub use complex::split_complex;
pub use cse::{cse, remove_dead_code};
pub use entry::{entries, entry, remove_unused_functions, select_entry};
pub use extract::extract;
pub use flatten::{flatten, leaves};
pub use fold::fold;
pub use inline::inline;
pub use layouts::choose_layouts;
pub use loops::simplify_loops;
pub use replicas::unshard;
pub use rule_file::RuleFile;
pub use scales::fold_scales;
pub use specialize::specialize;
