//! Internal to cwise: passes over graphs. It knows neither file formats nor instructions.
//!
//! A local rewrite is a rule ([`rules`]). A pass is Rust where it must see a whole function, move a region, or work on the
//! bytes of large constants. All of them get the values of constants from [`evaluate`].
//!
//! # Canonicalize
//!
//! Compiling runs [`rules::canonicalize`]. In `cwise opt` the name stands for [`canonicalize_fully`], which stays in the
//! input's dialect. It folds an op of any dialect by lowering it alone and evaluating that.
//!
//! # Layouts
//!
//! Before the scheduler, [`choose_layouts`] puts a network's channels last, whatever order its model has, unless a cost
//! model finds the transposes dearer than the gain.
//!
//! # Open sizes
//!
//! Lowering needs numbers in its types. So an open size gets a large prime as its *stand-in*, and the graph's `Sizes`
//! ([`cwise_ir::sizes`]) keeps the formula behind each large dimension and attribute. No number may have two formulas, so
//! Rust code that only copies or compares shapes is right as it is. Rules get the formula: they can compute with it, and
//! compare it where all sizes give one answer. Any other use is an error, which makes a rule's condition fail or else
//! stops lowering. So every front end's `:means` rows are their own analysis, and only the core ops that compute sizes
//! have a row here (`sizes/rows.rs`).
//!
//! [`sizes::lower_with_open_sizes`] starts with all sizes open and independent, ties or fixes those that stopped it, and
//! tries again. After the shaping passes it leaves a core graph in which each dimension has a formula, and `cwise.sizes`
//! ops stand where a size is data. A Rust pass that computes with dimensions must ask `Sizes::touch`, as [`fold()`] does,
//! or run [`sizes::guarded`], as the routines do.
//!
//! # Checks
//!
//! A model's own checks are ops without results, at which the reference evaluator stops. For generated code, the pass
//! `status` turns them into two more results of the entry, so that the CPU, the GPU and objects need no effects
//! ([`checks`]).
//!
//! # Replicas
//!
//! The pass `replicate` gives every replicated program one form: all devices run the whole entry, `cwise.own` picks a
//! device's own value, and `cwise.exchange` moves bytes ([`replicas`]). No region or cluster is left. [`unshard`] writes
//! that out as one function. Otherwise `cut` splits it at the exchanges into plain functions, and `engine/src/replicas.rs`
//! takes the steps between them, loops included. So generated code never calls MPI, and an error in an exchange needs no
//! unwinding. In one process the devices advance in step, so no task waits for another.

mod annotations;
mod build;
mod canonical;
mod carried;
pub mod checks;
mod complex;
mod conditions;
mod cse;
mod entry;
pub mod evaluate;
mod extract;
mod fixed_point;
mod flatten;
mod fold;
pub mod foreign;
mod inline;
mod kept_rules;
mod known_composite;
mod layouts;
mod legalize;
mod loops;
mod open_shapes;
pub mod padding;
pub mod replicas;
mod rule_file;
pub mod rules;
mod scales;
mod scan;
pub mod sizes;
mod specialize;
mod sums;
mod tabulate;
mod updates;

pub use canonical::{Lowering, canonicalize_fully, evaluator_steps};
pub use complex::split_complex;
pub use cse::{cse, remove_dead_code};
pub use entry::{entries, entry, remove_unused_functions, select_entry};
pub use extract::extract;
pub use fixed_point::requantize_in_integers;
pub use flatten::{flatten, leaves};
pub use fold::{fold, fold_up_to};
pub use inline::inline;
pub use layouts::{choose_layouts, put_channels_last};
pub use loops::simplify_loops;
pub use replicas::unshard;
pub use rule_file::RuleFile;
pub use scales::{fold_scales, scale_channels};
pub use specialize::specialize;
pub use sums::widen_sums;
pub use tabulate::tabulate;
pub use updates::{Saved, add_sparsely, free_bases, save_overwritten};
