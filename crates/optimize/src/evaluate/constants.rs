//! One op on constants. A large constant is only ever viewed, or gives one that stores no more elements.

use cwise_ir::sizes::Sizes;
use cwise_ir::{Dense, Elem, Graph, Layout, Op, Value};
use cwise_stablehlo::attrs;

/// A result of up to this many elements is computed even if its operands store fewer.
pub const SMALL: i64 = 1024;
/// The usual budget of the reference evaluator. A step is about one op on one element.
pub const MAX_STEPS: i64 = 1 << 25;
/// What an op in a region costs, since the evaluator runs those one element at a time.
const STEPS_IN_REGION: i64 = 16;
/// How many elements are copied in the time of one step.
const COPIES_PER_STEP: i64 = 8;

/// How many elements a constant has, leaving out those that only repeat others.
pub fn stored(dense: &Dense) -> i64 {
    dense.layout().dims().map(|(size, stride)| if stride == 0 { size.min(1) } else { size }).product()
}

/// What a `get_dimension_size` gives, if the operand's type says so. No open size may touch the op.
pub fn fixed_dimension(graph: &Graph, op: Op) -> Option<Dense> {
    let dimension = attrs::GetDimensionSize(graph.attrs(op)).dimension();
    let size = graph.ty(graph.operands(op)[0]).dims()?[dimension as usize];
    Some(Dense::from_bits(Elem::I32, &[], [u64::try_from(size).ok()?]))
}

/// Calls and control flow are left out, since nothing bounds their cost.
pub fn is_supported(name: &str) -> bool {
    let is_control = matches!(name, "stablehlo.while" | "stablehlo.case" | "stablehlo.if");
    !is_control && !is_call(name) && name != "stablehlo.constant" && cwise_reference::supports(name)
}

fn is_call(name: &str) -> bool {
    matches!(name, "func.call" | "stablehlo.composite")
}

/// The results of an op on these operands, if they hold for all open sizes and take no more than `steps_left`.
pub fn apply(graph: &Graph, op: Op, operands: &[Dense], steps_left: &mut i64) -> Option<Vec<Dense>> {
    apply_up_to(graph, op, operands, steps_left, SMALL)
}

/// Like [`apply`], where a computed result may have `largest` elements, however few its operands store.
pub fn apply_up_to(
    graph: &Graph,
    op: Op,
    operands: &[Dense],
    steps_left: &mut i64,
    largest: i64,
) -> Option<Vec<Dense>> {
    let name = &**graph.name(op);
    if !is_supported(name) || Sizes::has_formulas(graph.attrs(op)) {
        return None;
    }
    let ty = graph.ty(*graph.results(op).first()?);
    let dims = ty.fixed_dims()?;
    if let Some(cast) = lazy_cast(name, operands, ty.elem()?) {
        return Some(vec![cast]);
    }
    if cwise_reference::is_elementwise(name) {
        return Some(vec![elementwise(graph, op, operands, dims, steps_left, largest)?]);
    }
    let open_sizes = graph.sizes.as_ref().filter(|sizes| sizes.touch(graph, op));
    match (cwise_stablehlo::view(graph, op), open_sizes) {
        (Some(view), None) => Some(vec![viewed(&operands[0], &view, steps_left)?]),
        // A constant holds for all sizes only if it just repeats along its open dimensions.
        (Some(view), Some(sizes)) => {
            let value = operands[0].try_view(&view)?;
            let repeats = value.layout().dims().all(|(size, stride)| stride == 0 || !sizes.is_open(size));
            repeats.then(|| vec![value])
        }
        (None, None) => {
            spend(steps_left, steps(graph, op, operands, Layout::dense(dims).count(), largest)?)?;
            cwise_reference::evaluate(graph, op, operands).ok()
        }
        (None, Some(_)) => None,
    }
}

fn spend(steps_left: &mut i64, steps: i64) -> Option<()> {
    if steps > *steps_left {
        return None;
    }
    *steps_left -= steps;
    Some(())
}

/// A cast to `elem` that reads no element.
fn lazy_cast(name: &str, operands: &[Dense], elem: Elem) -> Option<Dense> {
    match (name, operands) {
        ("stablehlo.convert" | "stablehlo.bitcast_convert" | "quant.scast", [x]) if x.elem() == elem => {
            Some(x.clone())
        }
        ("stablehlo.convert", [x]) => x.widen(elem),
        _ => None,
    }
}

/// Copies only where strides cannot express the view.
fn viewed(x: &Dense, view: &Layout, steps_left: &mut i64) -> Option<Dense> {
    if let Some(value) = x.try_view(view) {
        return Some(value);
    }
    if x.count() > stored(x).max(SMALL) {
        return None;
    }
    spend(steps_left, x.count() / COPIES_PER_STEP)?;
    Some(x.view(view))
}

/// Evaluates once along the dimensions in which all operands only repeat.
fn elementwise(
    graph: &Graph,
    op: Op,
    operands: &[Dense],
    dims: &[i64],
    steps_left: &mut i64,
    largest: i64,
) -> Option<Dense> {
    let varies =
        |d: usize| operands.iter().any(|x| x.layout().strides.get(d).is_some_and(|&stride| stride != 0));
    let compact: Vec<i64> =
        (0..dims.len()).map(|d| if varies(d) { dims[d] } else { dims[d].min(1) }).collect();
    let result = Layout::dense(&compact);
    if result.count() > operands.iter().map(stored).fold(largest, i64::max) {
        return None;
    }
    spend(steps_left, result.count())?;
    let corner = Layout { shape: compact, ..Layout::dense(dims) };
    let cut = |x: &Dense| if x.shape().is_empty() { Some(x.clone()) } else { x.try_view(&corner) };
    let operands: Vec<Dense> = operands.iter().map(cut).collect::<Option<_>>()?;
    let value = super::tables::by_table(graph, op, &operands)
        .or_else(|| cwise_reference::evaluate(graph, op, &operands).ok()?.pop())?;
    value.try_view(&result.broadcast(dims, &Vec::from_iter(0..dims.len() as i64)))
}

/// A bound on the steps for a result of `count` elements. `None` if that is larger than the operands, or if a region
/// does more than arithmetic on scalars.
fn steps(graph: &Graph, op: Op, operands: &[Dense], count: i64, largest: i64) -> Option<i64> {
    let total = |size: fn(&Dense) -> i64| operands.iter().map(size).fold(0, i64::saturating_add);
    let inner: Vec<Op> = graph.regions(op).iter().flatten().flat_map(|&block| graph.ops(block)).collect();
    let is_scalar = |&value: &Value| graph.ty(value).dims() == Some(&[]);
    let is_simple = |&op: &Op| {
        graph.regions(op).is_empty()
            && !is_call(graph.name(op))
            && graph.operands(op).iter().chain(graph.results(op)).all(is_scalar)
    };
    // Integer weights are padded to whole groups of bytes, and must stay constants to be packed.
    let is_grouping = &**graph.name(op) == "stablehlo.pad" && operands[0].elem().is_integer();
    if count > (total(stored) * (1 + i64::from(is_grouping))).max(largest) || !inner.iter().all(is_simple) {
        return None;
    }
    let touched = total(Dense::count).saturating_add(count);
    let steps = match graph.name(op).strip_prefix("stablehlo.") {
        Some("dot_general" | "convolution") => count.saturating_mul(operands[1].count()).max(touched),
        Some("reduce_window") => {
            let window = Layout::dense(attrs::ReduceWindow(graph.attrs(op)).window_dimensions());
            count.saturating_mul(window.count()).max(touched)
        }
        Some("sort") => touched.saturating_mul(i64::from(touched.max(2).ilog2())),
        _ => touched,
    };
    // A region of one op and its return runs as a plain function.
    let further_ops = inner.len().saturating_sub(2) as i64;
    Some(steps.saturating_mul(1 + STEPS_IN_REGION * further_ops))
}
