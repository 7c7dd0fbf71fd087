//! The checks that a model makes as it runs: `cwise.check`, and `cwise.in_range`, which expands to one.
//!
//! [`prove_checks`] removes those that cannot fail. The evaluator stops at any other. Generated code cannot, so
//! [`return_status`] makes the first failure a result of the entry, which [`listed`] explains.

mod linear;
mod ranges;
mod status;

pub(crate) use linear::pinned;
pub use ranges::is_index_into;
pub use status::{listed, return_status};

use crate::sizes::computed;
use cwise_ir::{Error, Graph, Location, Op, Result};
use cwise_stablehlo::attrs;
use rustc_hash::FxHashSet;

pub const CHECK: &str = "cwise.check";
pub const IN_RANGE: &str = "cwise.in_range";
pub const ALL: &[&str] = &[CHECK, IN_RANGE];

/// What a failure of one check says.
#[derive(Clone)]
pub struct Check {
    pub message: String,
    pub location: Location,
    /// Whether it also knows the number that was at fault.
    pub has_found: bool,
}

impl Check {
    pub fn failure(&self, found: Option<i64>) -> Error {
        cwise_stablehlo::failed_check(&self.message, found.filter(|_| self.has_found)).at(&self.location)
    }
}

/// Removes each check of what an earlier one in its block has checked.
pub(crate) fn drop_repeated(graph: &mut Graph) {
    let mut checked = FxHashSet::default();
    for op in graph.walk(graph.top()) {
        if &**graph.name(op) == CHECK && !checked.insert((graph.block_of(op), graph.operands(op)[0])) {
            graph.erase(op);
        }
    }
}

pub(crate) fn is_check(graph: &Graph, op: Op) -> bool {
    ALL.contains(&&**graph.name(op))
}

pub fn has_checks(graph: &Graph) -> bool {
    graph.walk(graph.top()).into_iter().any(|op| is_check(graph, op))
}

fn always_runs(graph: &Graph, op: Op) -> bool {
    graph.owner(op).is_some_and(|owner| &**graph.name(owner) == "func.func" && graph.is_public(owner))
}

/// Removes a `cwise.check` that is known to hold. One that fails in every run is an error now, since the ops after it
/// may not lower.
pub(crate) fn settle(graph: &mut Graph, op: Op) -> Result<()> {
    let Some(holds) = computed(graph, graph.operands(op)[0]) else { return Ok(()) };
    if holds.first_bits() != 0 {
        graph.erase(op);
    } else if always_runs(graph, op) {
        let message = attrs::Check(graph.attrs(op)).message();
        let found = graph.operands(op).get(1).and_then(|&found| computed(graph, found));
        let found = found.map(|found| found.first_bits() as i64);
        return Err(cwise_stablehlo::failed_check(message, found).at(graph.location(op)));
    }
    Ok(())
}

/// Removes the checks that cannot fail, as of a loop's counter, and refuses one that must. Calls must have been inlined.
pub fn prove_checks(graph: &mut Graph, _: &cwise_ir::table::Table) -> Result<()> {
    for op in graph.walk(graph.top()) {
        if !is_check(graph, op) {
            continue;
        }
        refuse_in_bodies(graph, op)?;
        let x = graph.operands(op)[0];
        if &**graph.name(op) == CHECK {
            settle(graph, op)?;
        } else if ranges::always_pass(graph, op) {
            graph.replace(op, &[x]);
        } else if let Some(fault) = ranges::certain_fault(graph, op)
            && always_runs(graph, op)
            && !graph.uses(graph.results(op)[0]).is_empty()
        {
            let message = attrs::Check(graph.attrs(op)).message();
            return Err(cwise_stablehlo::failed_check(message, Some(fault as i64)).at(graph.location(op)));
        }
    }
    Ok(())
}

/// The body of a reduction or a sort runs for many elements at once, in no fixed order.
fn refuse_in_bodies(graph: &Graph, op: Op) -> Result<()> {
    let runs_in_order = |owner: Op| {
        matches!(
            &**graph.name(owner),
            "func.func" | crate::replicas::MANUAL | "stablehlo.while" | "stablehlo.if" | "stablehlo.case"
        )
    };
    let mut owners = std::iter::successors(graph.owner(op), |&op| graph.owner(op));
    match owners.find(|&owner| !runs_in_order(owner)) {
        Some(owner) => {
            let message = format!("an op that checks its operands cannot stand inside {}", graph.name(owner));
            Err(Error::new(message).at(graph.location(op)))
        }
        None => Ok(()),
    }
}

/// Removes the checks with these op names, for a format that cannot hold them. Gives where they stood.
pub fn drop_checks(graph: &mut Graph, names: &[&str]) -> Vec<Location> {
    let mut places = vec![];
    for op in graph.walk(graph.top()) {
        if !names.contains(&&**graph.name(op)) {
            continue;
        }
        if graph.results(op).iter().all(|&checked| !graph.uses(checked).is_empty()) {
            places.push(graph.location(op).clone());
        }
        let operands = graph.operands(op).to_vec();
        graph.replace(op, &operands);
    }
    places
}
