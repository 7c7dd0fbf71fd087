//! Keeps a batch dimension open. Lowering needs fixed shapes, so a model is lowered for two batch sizes. If the two
//! graphs differ only in sizes that are multiples of the batch, they are one graph with those sizes left open.

use crate::edit::{self, constant_of};
use cwise_ir::{Attrs, Dense, Elem, Graph, OPEN, Op, Type, Value};
use rustc_hash::FxHashMap;

/// Far apart and without a common factor, so that no other dependence on the batch looks like a multiple of it.
pub const PROBES: [i64; 2] = [3, 514];

/// For each of two lists' places, the number that is there in both, or else the factor of the batch.
fn compared(small: &[i64], large: &[i64]) -> Option<Vec<Result<i64, i64>>> {
    let each = small.iter().zip(large).map(|(&a, &b)| match a == b {
        true => Some(Ok(a)),
        false => (a % PROBES[0] == 0 && (a / PROBES[0]).checked_mul(PROBES[1]) == Some(b))
            .then_some(Err(a / PROBES[0])),
    });
    (small.len() == large.len()).then(|| each.collect())?
}

/// Each layer's shape, and its elements if they are a few integers that are known before the model runs.
pub type Facts = Vec<(Vec<i64>, Option<Vec<i64>>)>;

pub fn facts(graph: &Graph, layers: &[Value]) -> Option<Facts> {
    let is_small = |x: &&Dense| x.count() <= 64 && !x.elem().is_float() && x.elem().part().is_none();
    let each = layers.iter().map(|&y| {
        Some((
            graph.ty(y).fixed_dims()?.to_vec(),
            constant_of(graph, y).filter(is_small).map(Dense::integers),
        ))
    });
    each.collect()
}

/// Whether what the probes have in common also holds for a batch of 1 and for a very large one. The probes cannot tell
/// `x[:1000]` from `x`, nor `batch > 1` from true. A batch that the model cannot take gives no facts.
pub fn holds_at_the_ends(facts_for: impl Fn(i64) -> Option<Facts>) -> bool {
    let Some((small, large)) = facts_for(PROBES[0]).zip(facts_for(PROBES[1])) else { return true };
    let largest = large.iter().map(|(dims, _)| dims.iter().product::<i64>() / PROBES[1]).max().unwrap_or(0);
    let most = (i64::from(i32::MAX) / (largest + 1)).clamp(1, 1 << 20);
    [1, most].into_iter().all(|batch| {
        let follows = |small: &[i64], large: &[i64], found: &[i64]| {
            let expected = |size: &Result<i64, i64>| size.unwrap_or_else(|factor| factor.wrapping_mul(batch));
            compared(small, large).is_none_or(|sizes| sizes.iter().map(expected).eq(found.iter().copied()))
        };
        let found = facts_for(batch).unwrap_or_default();
        small.iter().zip(&large).zip(&found).all(|((a, b), c)| {
            let mut numbers = a.1.iter().zip(&b.1).zip(&c.1);
            follows(&a.0, &b.0, &c.0) && numbers.all(|((a, b), c)| follows(a, b, c))
        })
    })
}

/// The graph for any batch, and the shapes that its open tensors have for a batch of 1.
pub fn open(mut graph: Graph, other: &Graph) -> Option<(Graph, FxHashMap<Value, Vec<i64>>)> {
    let (ops, others) = (edit::ops(&graph), edit::ops(other));
    (ops.len() == others.len()).then_some(())?;
    let defined = |graph: &Graph, op: Op| -> Vec<Value> {
        let arguments = graph.regions(op).iter().flatten().flat_map(|&block| graph.arguments(block));
        arguments.chain(graph.results(op)).copied().collect()
    };
    let (mut twins, mut suggested) = (FxHashMap::default(), FxHashMap::default());
    for (&op, &twin) in ops.iter().zip(&others) {
        let is_free = |name: &str| matches!(name, "value" | "function_type");
        let attrs = |graph: &Graph, op| {
            graph.attrs(op).iter().filter(|(name, _)| !is_free(name)).cloned().collect::<Attrs>()
        };
        let (own, theirs) = (defined(&graph, op), defined(other, twin));
        let operands = graph.operands(op).iter().map(|x| twins.get(x));
        let is_alike = graph.name(op) == other.name(twin)
            && attrs(&graph, op) == attrs(other, twin)
            && own.len() == theirs.len();
        (is_alike && operands.eq(other.operands(twin).iter().map(Some))).then_some(())?;
        for (value, twin) in own.into_iter().zip(theirs) {
            twins.insert(value, twin);
            if graph.ty(value) != other.ty(twin) {
                constant_of(&graph, value).is_none().then_some(())?;
                let sizes = compared(graph.ty(value).dims()?, other.ty(twin).dims()?)?;
                suggested
                    .insert(value, sizes.iter().map(|size| size.unwrap_or_else(|factor| factor)).collect());
                let dims = Some(sizes.iter().map(|size| size.unwrap_or(OPEN)).collect());
                graph.set_type(value, graph.ty(value).with_dims(dims));
            }
        }
    }
    for &op in &ops {
        for (at, operand) in graph.operands(op).to_vec().into_iter().enumerate() {
            let Some((small, large)) = constant_of(&graph, operand).zip(constant_of(other, twins[&operand]))
            else {
                continue;
            };
            if small != large && small.bytes() != large.bytes() {
                (small.elem() == Elem::I32 && small.shape().len() == 1).then_some(())?;
                let sizes = compared(&small.integers(), &large.integers())?;
                let sizes = open_sizes(&mut graph, op, at, &sizes, &suggested)?;
                graph.set_operand(op, at, sizes);
            }
        }
    }
    graph.ops(graph.top()).collect::<Vec<_>>().into_iter().for_each(|function| graph.restate(function));
    Some((graph, suggested))
}

/// Operand `at` of `op`, which lists sizes, for any batch.
fn open_sizes(
    graph: &mut Graph,
    op: Op,
    at: usize,
    sizes: &[Result<i64, i64>],
    suggested: &FxHashMap<Value, Vec<i64>>,
) -> Option<Value> {
    let with = |rest: i64| sizes.iter().map(|size| size.unwrap_or(rest)).collect::<Vec<_>>();
    let is_whole = |(d, size): (usize, &Result<i64, i64>)| {
        size.is_ok()
            || suggested.get(&graph.operands(op)[0]).and_then(|dims| dims.get(d).copied()) == size.err()
    };
    let is_whole_slice =
        edit::is(graph, op, "tfl.slice") && at == 2 && sizes.iter().enumerate().all(is_whole);
    match (&**graph.name(op), at) {
        ("tfl.reshape", 1) if sizes.iter().filter(|size| size.is_err()).count() == 1 => {
            return Some(edit::ints(graph, op, &with(-1)));
        }
        // After a start that only running tells, -1 would be a size that only running tells.
        _ if is_whole_slice && constant_of(graph, graph.operands(op)[1]).is_some() => {
            return Some(edit::ints(graph, op, &with(-1)));
        }
        ("tfl.strided_slice", 2) if sizes.iter().enumerate().all(is_whole) => {
            return Some(edit::ints(graph, op, &with(1 << 30)));
        }
        _ => {}
    }
    let is_batched = |x: &Value| {
        graph.ty(*x).dims().is_some_and(|dims| dims.first() == Some(&OPEN)) && suggested[x][0] == 1
    };
    let input = match is_whole_slice {
        true => graph.operands(op)[0],
        false => graph.arguments(graph.block_of(op)?).iter().copied().find(is_batched)?,
    };
    let vector = |length: usize| Type::tensor([length as i64], Elem::I32);
    let shape = edit::unary(graph, op, "tfl.shape", input, vector(graph.ty(input).dims()?.len()));
    let (batch, factors): (_, Vec<i64>) = if is_whole_slice {
        (shape, sizes.iter().map(|size| size.is_err().into()).collect())
    } else {
        let [start, length] = [0, 1].map(|n| edit::ints(graph, op, &[n]));
        let batch = edit::add(graph, op, "tfl.slice", &[shape, start, length], Attrs::default(), vector(1));
        (batch, sizes.iter().map(|size| size.err().unwrap_or(0)).collect())
    };
    let (factors, fixed) = (edit::ints(graph, op, &factors), edit::ints(graph, op, &with(0)));
    let multiples = edit::add(graph, op, "tfl.mul", &[batch, factors], Attrs::default(), vector(sizes.len()));
    Some(edit::add(graph, op, "tfl.add", &[multiples, fixed], Attrs::default(), vector(sizes.len())))
}
