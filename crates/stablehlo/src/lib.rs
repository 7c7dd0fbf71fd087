//! Internal to cwise: the core's rows, type rules and composites. It knows no other front end.
//!
//! Passes, the evaluator and the scheduler see StableHLO in one normal form, whichever syntax it was read from.
//!
//! - A function is a `func.func` op with the attributes `sym_name` and `function_type` and one block that ends in
//!   `func.return`. Other regions end in `stablehlo.return`, and may use values from the blocks around them.
//! - Attributes are flat and carry the names of the StableHLO specification: `lhs_contracting_dimensions`,
//!   `input_spatial_dimensions`, `offset_dims`. The printer regroups them. Read them through [`attrs`].
//! - Integer lists are `Attr::Ints`. `padding` is `[low0, high0, low1, high1, ...]`. Enumerations are `Attr::Str`
//!   (`"LT"`, `"TOTALORDER"`). An absent list is empty, and an empty window list means strides and dilations of 1,
//!   no padding and no reversal (`window_reversal` is a list of 0 and 1).
//! - The parser fills in the defaults that a row gives.
//! - A constant is `stablehlo.constant` with a `Dense` in `value`.
//! - A named composite is an op of the `cwise` dialect whose row holds its decomposition.
//! - `quant.scast` passes between a quantized type and its storage type. It changes no bit.
//! - A model's own checks are ops without results (`checks.ops`).

pub mod attrs;
pub mod build;
mod chlo_forms;
pub mod constraints;
mod convolution_forms;
mod einsum;
mod forms;
mod plumbing;
pub mod portable;
pub mod sharding;
mod type_rules;
mod window;

use cwise_ir::table::Table;
use cwise_ir::{Block, Elem, Graph, Layout, Op, Value};
use std::sync::LazyLock;

pub use einsum::Einsum;
pub use type_rules::type_rule;
pub use window::Window;

/// The text of the core's rows.
pub const OPS: &str = include_str!("stablehlo.ops");

/// Marks a loop or branch whose shapes `legalize` works out from the ops that it lowers in it.
pub const OPEN_SHAPES: &str = "cwise.open_shapes";

/// Marks such an `if` whose branches are meant for different shapes, so that one which does not fit is an error only if it runs.
pub const MAY_MISFIT: &str = "cwise.may_misfit";
/// Marks such a `while` whose condition is its first value, and which `legalize` replaces by a copy of its body for each
/// round. It counts the copies so far.
pub const UNROLLED: &str = "cwise.unrolled";
/// Marks a `case` of one branch that never runs. `legalize` only tries to lower it. Its last result tells whether that
/// worked, and the others are zeros: of the shapes that the branch gives, or else scalars.
pub const TRIAL: &str = "cwise.trial";
/// Marks a `case` of one branch, whose core ops `legalize` specialises to the shapes of the values that they use.
pub const OPEN_SIZES: &str = "cwise.open_sizes";

/// The attributes that lay out a convolution's input, kernel and output.
pub const CONVOLUTION_DIMS: [[&str; 3]; 3] = [
    ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"],
    ["kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"],
    ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"],
];

pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let load = |text| Table::load(text, type_rule).expect("the rows are tested");
        let others = [
            include_str!("notation.ops"),
            include_str!("arrays.ops"),
            include_str!("checks.ops"),
            include_str!("layers.ops"),
            include_str!("selection.ops"),
            include_str!("random.ops"),
            include_str!("factors.ops"),
            include_str!("composites.ops"),
            include_str!("complex.ops"),
            include_str!("chlo.ops"),
            include_str!("special.ops"),
            include_str!("routines.ops"),
            include_str!("plumbing.ops"),
        ];
        let table = others.into_iter().fold(load(OPS), |table, text| table.merge(&load(text)));
        let table = table.with_spellings(plumbing::SPELLINGS).with_text(chlo_forms::HOOKS, &[]);
        table.with_text(plumbing::HOOKS, plumbing::NORMALIZERS).with_text(forms::HOOKS, forms::NORMALIZERS)
    });
    &TABLE
}

/// What a `cwise.check` says when it fails.
pub fn failed_check(message: &str, found: Option<i64>) -> cwise_ir::Error {
    cwise_ir::Error::new(found.map_or(message.into(), |found| format!("{message}, but is {found}")))
}

pub fn is_token(ty: &cwise_ir::Type) -> bool {
    matches!(ty, cwise_ir::Type::Opaque(text) if matches!(&**text, "!stablehlo.token" | "!mhlo.token"))
}

/// The op that a region applies, if the region is just that op on its two arguments, in order.
pub fn applied_op(graph: &Graph, op: Op) -> Option<Op> {
    let &[block] = &graph.regions(op).first()?[..] else { return None };
    let mut ops = graph.ops(block);
    let (inner, last) = (ops.next()?, ops.next()?);
    let is_direct =
        graph.operands(inner) == graph.arguments(block) && graph.operands(last) == graph.results(inner);
    let is_binary = graph.operands(inner).len() == 2 && graph.regions(inner).is_empty();
    (is_direct && is_binary && ops.next().is_none()).then_some(inner)
}

/// How many operands of a `chlo.scan` are inputs, of which its region gets slices.
pub fn scan_inputs(graph: &Graph, op: Op) -> usize {
    let rank = |value| graph.ty(value).dims().map(<[i64]>::len);
    let arguments = graph.regions(op).iter().flatten().flat_map(|&block| graph.arguments(block));
    graph.operands(op).iter().zip(arguments).take_while(|&(&x, &argument)| rank(x) != rank(argument)).count()
}

/// For an op that only picks elements of its operand, which ones.
pub fn view(graph: &Graph, op: Op) -> Option<Layout> {
    let [from, to] =
        [graph.operands(op), graph.results(op)].map(|values| graph.ty(*values.first()?).fixed_dims());
    let from = Layout::dense(from?);
    let to = to?;
    let attrs = graph.attrs(op);
    Some(match graph.name(op).strip_prefix("stablehlo.")? {
        "broadcast_in_dim" => from.broadcast(to, attrs::BroadcastInDim(attrs).broadcast_dimensions()),
        "reshape" => Layout::dense(to),
        "transpose" => from.transpose(attrs::Transpose(attrs).permutation()),
        "reverse" => from.reverse(attrs::Reverse(attrs).dimensions()),
        "slice" => from.slice(to, attrs::Slice(attrs).start_indices(), attrs::Slice(attrs).strides()),
        _ => return None,
    })
}

/// Whether a body is `log(exp(a) + exp(b))`, as JAX writes it.
fn is_log_add_exp(graph: &Graph, body: Block) -> bool {
    const FORMULA: &str = "select(compare.NE(subtract(a b) subtract(a b)) add(a b) \
        add(maximum(a b) log_plus_one(exponential(negate(abs(subtract(a b)))))))";
    fn formula(graph: &Graph, body: Block, value: Value, depth: u32) -> Option<String> {
        if let Some(at) = graph.arguments(body).iter().position(|&argument| argument == value) {
            return Some(["a", "b"].get(at)?.to_string());
        }
        let op = graph.producer(value).filter(|&op| graph.operands(op).len() <= 3)?;
        let operands = graph.operands(op).iter().map(|&x| formula(graph, body, x, depth.checked_sub(1)?));
        let operands = operands.collect::<Option<Vec<_>>>()?.join(" ");
        Some(match graph.name(op).strip_prefix("stablehlo.")? {
            "compare" => {
                format!("compare.{}({operands})", attrs::Compare(graph.attrs(op)).comparison_direction())
            }
            name => format!("{name}({operands})"),
        })
    }
    formula(graph, body, graph.returned(body)[0], 7).as_deref() == Some(FORMULA)
}

/// If an op is a cumulative sum, product, extreme, bitwise op or log-sum-exp: its dimension, and whether it starts at the
/// end. Its initial value may be combined any number of times.
pub fn scanned_dimension(graph: &Graph, op: Op) -> Option<(usize, bool)> {
    let scanned = cumulated_dimension(graph, op)?;
    let constant =
        graph.producer(graph.operands(op)[1]).and_then(|op| attrs::Constant(graph.attrs(op)).value());
    let number = constant
        .filter(|dense| !matches!(dense.elem(), Elem::Complex(_)))
        .map(|dense| dense.elem().decode(dense.first_bits()));
    let is_neutral = match applied_op(graph, op).and_then(|op| graph.name(op).strip_prefix("stablehlo.")) {
        Some("add" | "xor") => number == Some(0.0),
        Some("multiply") => number == Some(1.0),
        Some(name) => matches!(name, "maximum" | "minimum" | "and" | "or"),
        None => number == Some(f64::NEG_INFINITY) && is_log_add_exp(graph, graph.body(op)),
    };
    is_neutral.then_some(scanned)
}

/// Likewise for any body and initial value, if the op's windows all reach to one end of their rows.
pub fn cumulated_dimension(graph: &Graph, op: Op) -> Option<(usize, bool)> {
    let ("stablehlo.reduce_window", &[x, _]) = (&**graph.name(op), graph.operands(op)) else {
        return None;
    };
    let (dims, windows) = (graph.ty(x).fixed_dims()?, Window::of_reduction(graph.attrs(op)).ok()?);
    let d = windows.iter().position(|window| window.size > 1)?;
    let fits = |(at, w): (usize, &Window)| {
        let size = if at == d { dims[d] } else { 1 };
        (w.size, w.stride, w.dilation, w.base_dilation) == (size, 1, 1, 1)
            && (w.low.min(w.high), w.low.max(w.high)) == (0, size - 1)
    };
    let keeps_type = graph.ty(x) == graph.ty(graph.results(op)[0]);
    (keeps_type && windows.iter().enumerate().all(fits)).then_some((d, windows[d].high > 0))
}

/// The dimensions below `rank` that are in none of `lists`, in ascending order.
pub fn other_dims(rank: usize, lists: &[&[i64]]) -> Vec<i64> {
    (0..rank as i64).filter(|d| !lists.iter().any(|list| list.contains(d))).collect()
}

/// The items at the given positions.
pub fn pick(items: &[i64], positions: &[i64]) -> Vec<i64> {
    positions.iter().map(|&at| items[at as usize]).collect()
}

/// The number of the region that an `if` or a `case` runs for a selector with these bits.
pub fn chosen_branch(graph: &Graph, op: Op, selector: u64) -> usize {
    let number = if &**graph.name(op) == "stablehlo.if" { u64::from(selector == 0) } else { selector };
    (number as usize).min(graph.regions(op).len() - 1)
}

#[test]
fn every_row_has_a_type_rule() {
    let missing: Vec<_> = table().rows().filter(|row| row.infer.is_none()).map(|row| &row.name).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
