//! Which dimensions pass through an op untouched.
//!
//! A *link* is a set of equally long dimensions of an op's values, along which the op treats each position by itself: cut
//! them all in the same place, and the op on each part gives that part of its results. The batch of a product is one, and
//! a dimension that is summed over is in none.

use cwise_ir::table::Table;
use cwise_ir::{Attr, Graph, Op, Value};
use cwise_optimize::replicas::is_annotation;
use cwise_stablehlo::attrs::{self, Indexing};

/// A value, and the number of one of its dimensions.
pub type Dimension = (Value, usize);
pub type Link = Vec<Dimension>;

pub fn sizes(graph: &Graph, value: Value) -> &[i64] {
    graph.ty(value).dims().unwrap_or_default()
}

/// An op's results, and the arguments of its blocks.
pub fn made_by(graph: &Graph, op: Op) -> impl Iterator<Item = Value> {
    let blocks = graph.regions(op).iter().flatten();
    graph.results(op).iter().chain(blocks.flat_map(|&block| graph.arguments(block))).copied()
}

/// `None` for an op of which nothing is known.
pub fn links(graph: &Graph, table: &Table, op: Op) -> Option<Vec<Link>> {
    let (operands, results, given) = (graph.operands(op), graph.results(op), graph.attrs(op));
    let rank = |value| sizes(graph, value).len();
    let first = *operands.first().or(results.first())?;
    let all = [operands, results].concat();
    let aligned_where =
        |holds: &dyn Fn(usize) -> bool| aligned(graph, &all, (0..rank(first)).filter(|&d| holds(d)));
    if is_annotation(graph, op) || table.get(graph.name(op))?.has_trait("cwise") {
        return Some(aligned(graph, &all, 0..rank(*all.last()?)));
    }
    let mut links = match graph.name(op).strip_prefix("stablehlo.")? {
        "constant" => aligned_where(&|_| true),
        "iota" => aligned_where(&|d| d as i64 != attrs::Iota(given).iota_dimension()),
        "bitcast_convert" => aligned_where(&|d| d < rank(results[0])),
        // Any dimension that these change has another size in one of their values.
        "slice" | "dynamic_slice" | "dynamic_update_slice" => aligned_where(&|_| true),
        "concatenate" => aligned_where(&|d| d as i64 != attrs::Concatenate(given).dimension()),
        "pad" => aligned_where(&|d| {
            let pad = attrs::Pad(given);
            [pad.edge_padding_low(), pad.edge_padding_high(), pad.interior_padding()]
                .iter()
                .all(|each| each[d] == 0)
        }),
        "reverse" => aligned_where(&|d| !attrs::Reverse(given).dimensions().contains(&(d as i64))),
        "sort" => {
            aligned_where(&|d| d as i64 != attrs::Sort(given).dimension().rem_euclid(rank(first) as i64))
        }
        "fft" => aligned_where(&|d| d + attrs::Fft(given).fft_length().len() < rank(first)),
        "cholesky" | "triangular_solve" => aligned_where(&|d| d + 2 < rank(first)),
        "custom_call" => aligned(graph, &all, 0..batch_rank(graph, op)?),
        "transpose" => {
            let sources = attrs::Transpose(given).permutation().iter().enumerate();
            sources.map(|(to, &from)| vec![(first, from as usize), (results[0], to)]).collect()
        }
        "broadcast_in_dim" => {
            let places = attrs::BroadcastInDim(given).broadcast_dimensions();
            let link = |(to, size): (usize, &i64)| {
                let from = places.iter().position(|&place| place == to as i64);
                let from = from.filter(|&from| sizes(graph, first)[from] == *size);
                from.map(|from| (first, from)).into_iter().chain([(results[0], to)]).collect()
            };
            sizes(graph, results[0]).iter().enumerate().map(link).collect()
        }
        "reshape" => reshaped(graph, first, results[0]),
        "reduce" => {
            let kept = others(rank(first), &[attrs::Reduce(given).dimensions()]).into_iter().enumerate();
            let inputs = &operands[..results.len()];
            kept.map(|(to, from)| [each(inputs, from), each(results, to)].concat()).collect()
        }
        "dot_general" => multiplied(graph, op),
        "gather" => {
            indexed(graph, attrs::Gather(given).indexing(), &operands[..1], operands[1], results, true)
        }
        "scatter" => {
            let (inputs, rest) = operands.split_at(results.len());
            indexed(
                graph,
                attrs::Scatter(given).indexing(),
                &[inputs, results].concat(),
                rest[0],
                &rest[1..],
                false,
            )
        }
        "while" | "case" | "if" => carried(graph, op),
        _ => return None,
    };
    let size = |&(value, d): &Dimension| sizes(graph, value)[d];
    links.retain(|link| link.iter().all(|dimension| size(dimension) == size(&link[0])));
    Some(links)
}

fn each(values: &[Value], dimension: usize) -> Link {
    values.iter().map(|&value| (value, dimension)).collect()
}

/// The dimensions that are in none of some lists.
fn others(rank: usize, lists: &[&[i64]]) -> Vec<usize> {
    (0..rank).filter(|&d| !lists.iter().any(|list| list.contains(&(d as i64)))).collect()
}

/// Links the dimensions that have the same number. Scalars, such as a slice's starts, have no part in that.
fn aligned(graph: &Graph, values: &[Value], dimensions: impl Iterator<Item = usize>) -> Vec<Link> {
    let arrays = Vec::from_iter(values.iter().copied().filter(|&value| !sizes(graph, value).is_empty()));
    dimensions.map(|d| each(&arrays, d)).collect()
}

/// How many leading dimensions of all its values a custom call declares to be a batch.
fn batch_rank(graph: &Graph, op: Op) -> Option<usize> {
    let given = graph.attrs(op);
    let ranks = || graph.operands(op).iter().chain(graph.results(op)).map(|&value| sizes(graph, value).len());
    let count = match (attrs::call_target(given)?, given.get("mhlo.frontend_attributes")) {
        ("Qr" | "ProductOfElementaryHouseholderReflectors", _) => ranks().next()?.checked_sub(2)?,
        (_, Some(Attr::Dict(notes))) => notes.str("num_batch_dims")?.parse().ok()?,
        _ => return None,
    };
    (given.bool("has_side_effect") != Some(true) && ranks().all(|rank| rank >= count)).then_some(count)
}

/// A dimension stays what it is where as many elements lie before it on both sides.
fn reshaped(graph: &Graph, operand: Value, result: Value) -> Vec<Link> {
    let spans = |value| {
        let dims = sizes(graph, value);
        (0..dims.len()).map(move |d| (dims[..d].iter().product::<i64>(), dims[d]))
    };
    let link =
        |(from, span)| Some(vec![(operand, from), (result, spans(result).position(|other| other == span)?)]);
    spans(operand).enumerate().filter_map(link).collect()
}

/// A product's result has the batch, and then what is left of each operand.
fn multiplied(graph: &Graph, op: Op) -> Vec<Link> {
    let dot = attrs::DotGeneral(graph.attrs(op));
    let (left, right) = (graph.operands(op)[0], graph.operands(op)[1]);
    let batch = dot.lhs_batching_dimensions().iter().zip(dot.rhs_batching_dimensions());
    let mut links = Vec::from_iter(batch.map(|(&a, &b)| vec![(left, a as usize), (right, b as usize)]));
    for (operand, used) in [
        (left, [dot.lhs_batching_dimensions(), dot.lhs_contracting_dimensions()]),
        (right, [dot.rhs_batching_dimensions(), dot.rhs_contracting_dimensions()]),
    ] {
        links.extend(others(sizes(graph, operand).len(), &used).into_iter().map(|d| vec![(operand, d)]));
    }
    for (to, link) in links.iter_mut().enumerate() {
        link.push((graph.results(op)[0], to));
    }
    links
}

/// `arrays` are what the indices point into, and `windows` what is taken from them or put there. Only a gather treats
/// any two indices apart: a scatter's may meet, unless they are in different parts of a batch.
fn indexed(
    graph: &Graph,
    form: Indexing,
    arrays: &[Value],
    indices: Value,
    windows: &[Value],
    is_gather: bool,
) -> Vec<Link> {
    let rank = |value| sizes(graph, value).len();
    let mut links = vec![];
    let spanned = others(rank(arrays[0]), &[form.dropped_dims, form.operand_batch_dims]);
    for (d, &along) in spanned.into_iter().zip(form.window_dims) {
        if !form.index_map.contains(&(d as i64)) {
            links.push([each(arrays, d), each(windows, along as usize)].concat());
        }
    }
    let listed = others(rank(indices), &[&[form.index_vector_dim]]);
    for (d, along) in listed.into_iter().zip(others(rank(windows[0]), &[form.window_dims])) {
        let link = [vec![(indices, d)], each(windows, along)].concat();
        match form.index_batch_dims.iter().position(|&batch| batch == d as i64) {
            Some(at) => links.push([each(arrays, form.operand_batch_dims[at] as usize), link].concat()),
            None if is_gather => links.push(link),
            None => {}
        }
    }
    links
}

/// A loop or a branch only hands values on, to and from its blocks.
fn carried(graph: &Graph, op: Op) -> Vec<Link> {
    let blocks = graph.regions(op).concat();
    let mut lists = vec![graph.results(op)];
    if &**graph.name(op) == "stablehlo.while" {
        lists.extend([graph.operands(op), graph.returned(blocks[1])]);
        lists.extend(blocks.iter().map(|&block| graph.arguments(block)));
    } else {
        lists.extend(blocks.iter().map(|&block| graph.returned(block)));
    }
    let of_result = |(at, &result): (usize, &Value)| {
        aligned(graph, &Vec::from_iter(lists.iter().map(|list| list[at])), 0..sizes(graph, result).len())
    };
    graph.results(op).iter().enumerate().flat_map(of_result).collect()
}
