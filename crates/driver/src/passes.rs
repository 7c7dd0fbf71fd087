//! The passes between a model as it was read and the graph that runs, in order.

use crate::front_end::{self, FRONT_ENDS};
use crate::pass::{Need, Pass};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Result};
use cwise_optimize::replicas::{replicate, unshard};
use cwise_optimize::{checks, cse, fold, inline, rules};
use std::sync::LazyLock;

/// A text may mix dialects, so every model goes through the passes of every front end.
pub static PASSES: LazyLock<Vec<Pass>> = LazyLock::new(|| {
    let mut passes = vec![Pass::new("flatten", Need::Shaping, cwise_optimize::flatten)];
    passes.extend(FRONT_ENDS.iter().flat_map(|front_end| front_end.passes()));
    passes.extend(CORE_PASSES);
    passes
});

const CORE_PASSES: &[Pass] = &[
    // After this there are only core ops and composites.
    Pass { is_lowering: true, ..Pass::new("legalize", Need::Shaping, front_end::legalize) },
    Pass::new("top-k", Need::Shaping, cwise_routines::recognize_top_k),
    // Inlining can bring inputs of clashing shapes together. The model's own assertion explains that best, and
    // `specialize` comes to it first.
    Pass { is_verified: false, ..Pass::new("inline", Need::Shaping, inline) },
    Pass::new("specialize", Need::Shaping, cwise_optimize::specialize),
    Pass::new("prove-checks", Need::Shaping, checks::prove_checks),
    Pass::new("replicate", Need::Shaping, replicate),
    // Devices that run apart have been cut into plain functions by now.
    Pass { alone: replicate_and_unshard, ..Pass::new("unshard", Need::Required, unshard) },
    Pass::new("expand-early", Need::Required, rules::expand_early),
    // Before any rule can take stored integers for the numbers that they stand for.
    Pass::new("dequantize", Need::Required, cwise_routines::dequantize),
    Pass::new("blocks", Need::RelaxingCpu, rules::keep_blocks),
    // Rules match repeated values by identity, and ask whether a value has one use.
    Pass { is_exported: true, ..Pass::new("cse", Need::Optional, cse) },
    // Before a rule makes a layer's results wider for the next one's sake.
    Pass::new("fixed-point", Need::SmallCore, cwise_optimize::requantize_in_integers),
    // Users' rules see the canonical core.
    Pass {
        alone: canonicalize_fully,
        is_followed_by_rules: true,
        is_exported: true,
        ..Pass::new("canonicalize", Need::Optional, rules::canonicalize)
    },
    Pass::new("fold-scales", Need::Relaxing, cwise_optimize::fold_scales),
    // Products are fused here, where their uses are those of the user's graph.
    Pass::new("relax", Need::Requantizing, rules::relax),
    Pass::new("relax-unfused", Need::WithoutFma, rules::relax_unfused),
    Pass::new("sorts", Need::Cpu, cwise_routines::sort_by_keys),
    Pass {
        memory: Some(cwise_routines::fft_pass_table_bytes),
        ..Pass::new("fft", Need::Cpu, cwise_routines::expand_fft)
    },
    Pass::new("linear-algebra", Need::Cpu, cwise_routines::choose_linear_algebra),
    Pass {
        memory: Some(cwise_routines::fft_table_bytes),
        ..Pass::new("routines", Need::Required, cwise_routines::expand)
    },
    Pass { is_exported: true, ..Pass::new("expand", Need::Required, rules::expand) },
    Pass::new("complex", Need::Required, cwise_optimize::split_complex),
    Pass::new("sums", Need::Required, cwise_optimize::widen_sums),
    Pass::new("scans", Need::Gpu, cwise_routines::shorten_scans),
    Pass::new("native-routines", Need::Native, cwise_routines::expand_for_native),
    Pass::new("layouts", Need::Native, cwise_optimize::choose_layouts),
    Pass { is_exported: true, ..Pass::new("fold", Need::Optional, fold) },
    Pass::new("tabulate", Need::SmallCore, cwise_optimize::tabulate),
    // Folding has settled the checks of constants.
    Pass::new("status", Need::Native, checks::return_status),
    Pass::new("loops", Need::Optional, cwise_optimize::simplify_loops),
    Pass::new("sparse-sums", Need::RelaxingCpu, cwise_optimize::add_sparsely),
    Pass::new("updates", Need::Cpu, cwise_optimize::free_bases),
];

/// The pipeline's rules, and all that does not pay for its time there.
fn canonicalize_fully(graph: &mut Graph, table: &Table) -> Result<()> {
    cwise_optimize::canonicalize_fully(graph, table, lower_plainly)
}

fn replicate_and_unshard(graph: &mut Graph, table: &Table) -> Result<()> {
    replicate(graph, table)?;
    unshard(graph, table)
}

/// The pass that a user means by this name.
pub fn named_pass(name: &str) -> Option<Pass> {
    let pass = PASSES.iter().find(|pass| pass.name == name)?;
    Some(Pass { run: pass.alone, ..*pass })
}

/// Runs only the passes that the evaluator needs, and logs none.
pub fn lower_plainly(graph: &mut Graph, table: &Table) -> Result<()> {
    for pass in PASSES.iter().filter(|pass| matches!(pass.need, Need::Shaping | Need::Required)) {
        (pass.run)(graph, table)?;
    }
    Ok(())
}
