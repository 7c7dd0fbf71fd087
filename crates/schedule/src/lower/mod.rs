//! Restates a StableHLO function as a flow. Most ops become one node. Where `cost::forms` says so, these become several:
//!
//! | Case | Becomes |
//! | --- | --- |
//! | a 3x3 convolution with constant filters | Winograd's F(2,3), or on integers F(4,3): a `Transform`, one batched `Contract`, and a `Transform` that takes the epilogue |
//! | a transposed convolution | a `Contract` for each phase of the result, and a view that deals them out |
//! | an integer convolution of few channels, where bytes multiply in groups | a `Contract` whose window has taps of weight zero added |
//! | a convolution with too few outputs to fill the lanes | a view that puts each row's channels first, and a `Contract` with its lanes along the pixels |
//! | any other contraction whose last dimension suits the lanes badly | one with its lanes along another and a transposing view, or a copy of an operand and a reduction along the terms |
//! | a branch whose arms are a few ops on scalars | all arms, and selections |
//! | a cumulative sum, product or extreme | a `Reduce` that keeps each total, or for short rows a map for each column |
//! | a sum whose panel would not stay in the cache, or a vector times a large matrix that is an input | partial sums, then a reduction |
//!
//! Without a target, as for the GPU, sums and products keep their plain forms.

mod algorithm;
mod best_place;
mod blocks;
mod contraction;
mod control;
mod convolution;
mod counters;
mod elementwise;
mod fixed_point;
mod groups;
mod host;
mod indexing;
mod integers;
mod movement;
mod narrow_integers;
mod other_lanes;
mod padding;
mod parts;
mod phases;
mod precision;
mod products;
mod scans;
mod selection;
mod sums;
mod sweep;
mod terms;
mod tiles;
mod winograd;

use crate::element::{self, ElementOp};
use crate::flow::{Body, Flow, FlowBuilder, Id, Kind, Region, Scope};
use crate::{Objective, Precision};
use cwise_ir::{Attrs, Block, Elem, Error, Graph, Op, Result, Value};
use cwise_kernel::{Arithmetic, Target};
use cwise_stablehlo::attrs;
use std::collections::BTreeMap;

/// Gives the op's results, or `None` if this form of it cannot be compiled.
type Lowering = fn(&mut Lowerer, &Site) -> Option<Vec<Id>>;

/// The ops that are not a row of the element-wise table.
static OPS: &[(&str, Lowering)] = &[
    ("stablehlo.constant", |lowerer, op| {
        Some(vec![lowerer.flow.constant(attrs::Constant(op.attrs).value()?)])
    }),
    ("stablehlo.reshape", |_, op| Some(op.ids.clone())),
    ("quant.scast", |_, op| Some(op.ids.clone())),
    ("stablehlo.convert", |lowerer, op| Some(vec![lowerer.flow.convert(op.ids[0], op.elem())])),
    ("stablehlo.compare", elementwise::compare),
    ("stablehlo.clamp", elementwise::clamp),
    ("stablehlo.maximum", elementwise::maximum),
    ("stablehlo.add", products::add),
    ("stablehlo.iota", movement::iota),
    ("stablehlo.broadcast_in_dim", movement::broadcast_in_dim),
    ("stablehlo.transpose", movement::transpose),
    ("stablehlo.slice", movement::slice),
    ("stablehlo.reverse", movement::reverse),
    ("stablehlo.concatenate", movement::concatenate),
    ("stablehlo.pad", movement::pad),
    ("stablehlo.dynamic_slice", indexing::dynamic_slice),
    ("stablehlo.dynamic_update_slice", indexing::dynamic_update_slice),
    ("stablehlo.gather", indexing::gather),
    ("stablehlo.scatter", indexing::scatter),
    ("stablehlo.reduce", sums::reduce),
    ("stablehlo.reduce_window", sums::reduce_window),
    ("stablehlo.dot_general", products::dot_general),
    ("stablehlo.convolution", convolution::convolution),
    ("cwise.block_dot", blocks::block_dot),
    ("cwise.fixed_point", fixed_point::fixed_point),
    ("cwise.algorithm", algorithm::algorithm),
    ("cwise.host_call", host::host_call),
    ("stablehlo.while", control::while_loop),
    ("stablehlo.case", control::case),
    ("stablehlo.if", control::case),
];

/// The most nodes in the body of a reduction or scatter. Emitting one recurses.
const MAX_BODY_NODES: usize = 512;

/// The name of every op that has native code, for at least one type.
pub fn compiled_ops() -> Vec<String> {
    let functions = ElementOp::all().filter_map(|op| Some(format!("{}{}", op.dialect()?, op.name())));
    let mut names: Vec<String> = OPS.iter().map(|(name, _)| name.to_string()).chain(functions).collect();
    names.sort();
    names.dedup();
    names
}

struct Lowerer<'a> {
    graph: &'a Graph,
    /// The CPU to suit. Without one, sums and products keep their plain forms.
    target: Option<&'a Target>,
    strict: bool,
    precision: Precision,
    objective: Objective,
    /// As in `Options`.
    is_thrifty: bool,
    /// As in `Calling`.
    varies_sizes: bool,
    stores_weights: bool,
    flow: FlowBuilder,
    /// The node of each value.
    nodes: Vec<Option<Id>>,
    scopes: usize,
    /// While lowering an arm that always runs: whether its branch chose it. Its updates count only then.
    is_chosen: Option<Id>,
    /// What cannot be compiled, with its first op.
    refused: BTreeMap<String, Op>,
}

/// An op being lowered.
struct Site<'a> {
    graph: &'a Graph,
    op: Op,
    attrs: &'a Attrs,
    /// The nodes of its operands.
    ids: Vec<Id>,
}

impl<'a> Site<'a> {
    fn dims(&self, value: Value) -> &'a [i64] {
        self.graph.ty(value).dims().unwrap_or_default()
    }

    fn shape(&self, operand: usize) -> &'a [i64] {
        self.dims(self.graph.operands(self.op)[operand])
    }

    fn result_shape(&self) -> &'a [i64] {
        self.dims(self.graph.results(self.op)[0])
    }

    fn elem(&self) -> Elem {
        self.graph.ty(self.graph.results(self.op)[0]).elem().expect("a checked type")
    }

    fn block(&self, region: usize) -> Block {
        self.graph.regions(self.op)[region][0]
    }
}

/// An item of a list that may be left out.
fn item(list: &[i64], index: usize, default: i64) -> i64 {
    list.get(index).copied().unwrap_or(default)
}

fn product(sizes: &[i64]) -> i64 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}

/// Restates a verified function that has fixed shapes and no calls.
pub fn lower(graph: &Graph, function: Op, target: Option<&Target>, strict: bool) -> Result<Flow> {
    lower_for(graph, function, target, strict, None)
}

pub(crate) fn for_cpu(graph: &Graph, function: Op, options: &crate::Options) -> Result<Flow> {
    lower_for(graph, function, Some(&options.target), options.strict, Some(options))
}

fn lower_for(
    graph: &Graph,
    function: Op,
    target: Option<&Target>,
    strict: bool,
    options: Option<&crate::Options>,
) -> Result<Flow> {
    let nodes = vec![None; graph.value_capacity()];
    let is_thrifty = options.is_some_and(crate::Options::is_thrifty);
    let byte = target.and_then(|target| match target.multiply(Arithmetic::Quads) {
        Some(quads) if quads.op != cwise_kernel::Op::DotQuads => Some(Elem::UInt(8)),
        Some(_) => Some(Elem::I8),
        None => is_thrifty.then_some(Elem::I8),
    });
    let mut lowerer = Lowerer {
        graph,
        target,
        strict,
        precision: options.map_or(Precision::F32, |options| options.precision),
        objective: options.map_or(Objective::Speed, |options| options.objective),
        is_thrifty,
        stores_weights: options.is_some_and(|options| options.calling.stores_weights),
        varies_sizes: options.is_some_and(|options| options.calling.varies_sizes),
        flow: FlowBuilder::new(byte),
        nodes,
        scopes: 0,
        is_chosen: None,
        refused: BTreeMap::new(),
    };
    let block = graph.body(function);
    let mut inputs = vec![];
    for (i, &argument) in graph.arguments(block).iter().enumerate() {
        let (elem, count) = lowerer.tensor(argument).or(lowerer.pairs(argument)).ok_or_else(|| {
            Error::new(format!("input {i} has the type {}, which cannot be compiled", graph.ty(argument)))
                .at(graph.location(function))
        })?;
        inputs.push(lowerer.flow.add(Kind::Input(i), elem, count));
    }
    let results = lowerer.block(block, &inputs);
    let Some(&first) = lowerer.refused.values().min() else { return Ok(lowerer.flow.finish(results)) };
    let list = lowerer.refused.into_keys().collect::<Vec<_>>().join(", ");
    Err(Error::new(format!("cannot compile these ops: {list}"))
        .at(graph.location(first))
        .help("`cwise ops` lists what is supported"))
}

impl<'a> Lowerer<'a> {
    /// The element type and count of a value that generated code can hold.
    fn tensor(&self, value: Value) -> Option<(Elem, i64)> {
        let ty = self.graph.ty(value);
        Some((ty.elem().filter(|&elem| element::is_supported(elem))?, product(ty.fixed_dims()?)))
    }

    /// A complex input or output, as the real tensor that has the same bytes.
    fn pairs(&self, value: Value) -> Option<(Elem, i64)> {
        let ty = self.graph.ty(value);
        Some((ty.elem()?.part()?, product(ty.fixed_dims()?).saturating_mul(2)))
    }

    fn ids(&self, values: &[Value]) -> Vec<Id> {
        values.iter().map(|value| self.nodes[value.index()].expect("defined before it is used")).collect()
    }

    fn bind(&mut self, values: &[Value], ids: &[Id]) {
        for (value, &id) in values.iter().zip(ids) {
            self.nodes[value.index()] = Some(id);
        }
    }

    fn site(&self, op: Op) -> Site<'a> {
        Site { graph: self.graph, op, attrs: self.graph.attrs(op), ids: self.ids(self.graph.operands(op)) }
    }

    /// The op that makes an operand, if it is in the same block and nothing else uses its result.
    fn sole_producer(&self, op: &Site, operand: usize) -> Option<Site<'a>> {
        let graph = self.graph;
        let value = graph.operands(op.op)[operand];
        let producer =
            graph.producer(value).filter(|&producer| graph.block_of(producer) == graph.block_of(op.op))?;
        (graph.uses(value).len() == 1 && self.refused.is_empty()).then(|| self.site(producer))
    }

    /// Adds a block's ops to the current region, and gives what it returns.
    fn block(&mut self, block: Block, arguments: &[Id]) -> Vec<Id> {
        let graph = self.graph;
        let origin = self.flow.origin;
        self.bind(graph.arguments(block), arguments);
        let terminator = graph.terminator(block).expect("a verified block");
        for op in graph.ops(block).filter(|&op| op != terminator) {
            self.flow.origin = Some(op);
            let results = self.op(op).unwrap_or_else(|| self.refuse(op));
            self.bind(graph.results(op), &results);
        }
        self.flow.origin = origin;
        self.ids(graph.operands(terminator))
    }

    fn op(&mut self, op: Op) -> Option<Vec<Id>> {
        let graph = self.graph;
        let name = &**graph.name(op);
        if name == "stablehlo.bitcast_convert" && self.only_splits_complex(op) {
            return Some(self.ids(graph.operands(op)));
        }
        let takes_quantized = matches!(name, "quant.scast" | "stablehlo.constant");
        let is_usable = |&value: &Value| {
            self.tensor(value).is_some() && (takes_quantized || graph.ty(value).quant().is_none())
        };
        if !graph.operands(op).iter().chain(graph.results(op)).all(is_usable) {
            return None;
        }
        let site = self.site(op);
        let Some((_, lowering)) = OPS.iter().find(|(known, _)| *known == name) else {
            let (dialect, short) = name.split_at(name.find('.')? + 1);
            return self
                .elementwise(ElementOp::named(short).filter(|op| op.dialect() == Some(dialect))?, &site);
        };
        // With no element to compute, the attributes may describe windows that do not fit.
        let results = graph.results(op);
        if !results.is_empty() && results.iter().all(|&value| product(site.dims(value)) == 0) {
            return Some(self.zeros_for(op));
        }
        lowering(self, &site)
    }

    /// Whether a bitcast is between complex numbers and their pairs.
    fn only_splits_complex(&self, op: Op) -> bool {
        let (&[x], &[y]) = (self.graph.operands(op), self.graph.results(op)) else { return false };
        let is_split = |complex: Value, real: Value| {
            self.pairs(complex).is_some_and(|pairs| Some(pairs) == self.tensor(real))
        };
        is_split(x, y) || is_split(y, x)
    }

    fn elementwise(&mut self, function: ElementOp, op: &Site) -> Option<Vec<Id>> {
        let from = self.flow[*op.ids.last()?].elem;
        let changes_width = function == ElementOp::BitcastConvert && from.bits() != op.elem().bits();
        (function.accepts(from) && !changes_width)
            .then(|| vec![self.flow.apply(function, op.elem(), &op.ids)])
    }

    /// Tensors of zeros in place of an op's results.
    fn zeros_for(&mut self, op: Op) -> Vec<Id> {
        let graph = self.graph;
        let zeros = |&value: &Value| {
            let (elem, count) = self.tensor(value).unwrap_or((Elem::F32, 1));
            self.flow.add(Kind::Packed(vec![]), elem, count)
        };
        graph.results(op).iter().map(zeros).collect()
    }

    /// Notes an op that cannot be compiled, and goes on to find the others.
    fn refuse(&mut self, op: Op) -> Vec<Id> {
        let graph = self.graph;
        let name = self.graph.name(op);
        let mut values = graph.operands(op).iter().chain(graph.results(op));
        let culprit = values.clone().find(|&&value| self.tensor(value).is_none()).or(values.next());
        let description = match (graph.attrs(op).str("call_target_name"), culprit) {
            (Some(target), _) => format!("{name} @{target}"),
            (_, Some(&value)) if compiled_ops().iter().any(|known| **known == **name) => {
                match graph.ty(value) {
                    ty if ty.fixed_dims().is_some()
                        && ty.as_tensor().is_some_and(|ty| ty.quant.is_none()) =>
                    {
                        format!("{name} on {}", ty.elem().expect("a tensor"))
                    }
                    ty => format!("{name} on {ty}"),
                }
            }
            _ => name.to_string(),
        };
        self.refused.entry(description).or_insert(op);
        self.zeros_for(op)
    }

    /// Builds a region of its own within `scope`.
    fn region(&mut self, scope: Scope, build: impl FnOnce(&mut Self) -> Vec<Id>) -> Region {
        let outer = self.flow.enter(scope);
        let yields = build(self);
        self.flow.leave(outer, yields)
    }

    fn new_scope(&mut self, kind: fn(usize) -> Scope) -> Scope {
        self.scopes += 1;
        kind(self.scopes)
    }

    /// A body over scalars of these types, if it is element-wise.
    fn body_with(&mut self, types: &[Elem], build: impl FnOnce(&mut Self, &[Id]) -> Vec<Id>) -> Option<Body> {
        let scope = self.new_scope(Scope::Body);
        let mut params = vec![];
        let region = self.region(scope, |lowerer| {
            params = types.iter().map(|&elem| lowerer.flow.add(Kind::Held, elem, 1)).collect();
            build(lowerer, &params)
        });
        let mut used = region.yields.clone();
        for &id in &region.nodes {
            match &self.flow[id].kind {
                _ if self.flow[id].count != 1 => return None,
                Kind::Map(_, operands) => used.extend(operands),
                Kind::Held | Kind::Constant(_) | Kind::Packed(_) => {}
                _ => return None,
            }
        }
        used.retain(|&id| self.flow[id].scope != scope);
        let is_wide = region.nodes.iter().chain(&used).any(|&id| self.flow[id].elem.bits() == 64);
        (region.nodes.len() <= MAX_BODY_NODES).then_some(Body {
            params,
            results: region.yields,
            captures: used,
            is_wide,
        })
    }

    /// A body that applies an op to two scalars.
    fn body_of(&mut self, op: ElementOp, elem: Elem) -> Body {
        self.body_with(&[elem; 2], |lowerer, params| vec![lowerer.flow.map(op, params)])
            .expect("it is element-wise")
    }

    fn body(&mut self, block: Block) -> Option<Body> {
        let types: Option<Vec<Elem>> =
            self.graph.arguments(block).iter().map(|&value| Some(self.tensor(value)?.0)).collect();
        self.body_with(&types?, |lowerer, params| lowerer.block(block, params))
    }
}
