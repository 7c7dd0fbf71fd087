//! Runs the rows of the pass table that the options call for.

use crate::pass::Need;
use crate::passes::PASSES;
use crate::rules::apply_rules;
use crate::{Device, Engine, Options, Result};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Op};

/// Does all that comes before lowering, and needs no shape.
pub fn prepare(graph: &mut Graph, table: &Table) -> Result<()> {
    for pass in PASSES.iter().take_while(|pass| !pass.is_lowering).filter(|pass| pass.need == Need::Shaping) {
        (pass.run)(graph, table)?;
    }
    Ok(crate::front_end::prepare(graph, table)?)
}

/// Runs the passes that work out every shape from the inputs', and gives the entry.
pub fn shape_devices(graph: &mut Graph, table: &Table) -> Result<Op> {
    for pass in PASSES.iter().filter(|pass| pass.need == Need::Shaping) {
        pass.apply(graph, table)?;
    }
    Ok(cwise_optimize::entry(graph, None)?)
}

/// Like [`shape_devices`], with the devices written out as one.
pub fn shape(graph: &mut Graph, table: &Table) -> Result<Op> {
    let function = shape_devices(graph, table)?;
    cwise_optimize::unshard(graph, table)?;
    Ok(function)
}

/// Runs the passes that follow the shaping ones.
pub fn lower(graph: &mut Graph, table: &Table, options: &Options) -> Result<()> {
    for pass in PASSES.iter().filter(|pass| is_wanted(pass.need, options)) {
        if let Some(bytes) = pass.memory {
            options.check_memory(bytes(graph))?;
        }
        pass.apply(graph, table)?;
        if pass.is_followed_by_rules && apply_rules(&options.rules, graph, table)? {
            // The rules may have given back a front end's ops.
            shape(graph, table)?;
        }
    }
    Ok(())
}

fn is_wanted(need: Need, options: &Options) -> bool {
    let is_native = options.engine == Engine::Native;
    let relaxes = is_native && !options.strict;
    match need {
        Need::Shaping | Need::OnRequest => false,
        Need::Required | Need::Optional => true,
        Need::Native => is_native,
        Need::Relaxing => relaxes,
        Need::SmallCore => options.is_for_small_core,
        Need::Requantizing | Need::WithoutFma | Need::RelaxingCpu if options.is_for_small_core => false,
        Need::WithoutFma => relaxes && options.lacks_fma,
        Need::Requantizing if options.lacks_fma => false,
        Need::Requantizing => relaxes || options.relaxed_reference,
        Need::Cpu => is_native && options.device == Device::Cpu,
        Need::RelaxingCpu => relaxes && options.device == Device::Cpu,
        Need::Gpu => relaxes && options.device != Device::Cpu,
    }
}
