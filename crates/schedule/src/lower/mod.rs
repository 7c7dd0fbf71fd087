//! Restates a StableHLO function as a flow.

mod control;
mod convolution;
mod indexing;
mod integers;
mod movement;
mod products;
mod quads;
mod sums;

pub use integers::Narrowed;

use crate::element;
use crate::flow::{Body, Flow, Id, Kind, Region};
use cwise_ir::{Attrs, Block, Elem, Error, Graph, Op, Result, Value};
use cwise_kernel::Target;
use std::collections::BTreeMap;

/// Gives the op's results, or `None` if this form of it cannot be compiled.
type Lowering = fn(&mut Lowerer, &Site) -> Option<Vec<Id>>;

/// The ops that are not a row of the element-wise table.
static OPS: &[(&str, Lowering)] = &[
    ("stablehlo.constant", |l, op| Some(vec![l.flow.constant(op.attrs.dense("value")?)])),
    ("stablehlo.reshape", |_, op| Some(op.ids.clone())),
    ("quant.scast", |_, op| Some(op.ids.clone())),
    ("stablehlo.convert", |l, op| Some(vec![l.flow.convert(op.ids[0], op.elem())])),
    ("stablehlo.compare", compare),
    ("stablehlo.clamp", clamp),
    ("stablehlo.maximum", |l, op| Some(vec![l.maximum(op.ids[0], op.ids[1])])),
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
    ("stablehlo.while", control::while_loop),
    ("stablehlo.case", control::case),
    ("stablehlo.if", control::case),
];

/// The most nodes in the body of a reduction or scatter. Emitting one recurses.
const MAX_BODY_NODES: usize = 512;

/// The name of every op that has native code, for at least one type.
pub fn compiled_ops() -> Vec<String> {
    let functions =
        element::FUNCTIONS.iter().filter_map(|row| Some(format!("{}{}", row.dialect()?, row.name)));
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
    flow: Flow,
    nodes: Vec<Option<Id>>,
    scopes: usize,
    /// What cannot be compiled, with its first op.
    refused: BTreeMap<String, Op>,
}

/// An op being lowered.
struct Site<'a> {
    graph: &'a Graph,
    op: Op,
    attrs: &'a Attrs,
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

    fn ints(&self, name: &str) -> &'a [i64] {
        self.attrs.ints(name).unwrap_or_default()
    }

    /// An item of a list that may be left out.
    fn item(&self, name: &str, index: usize, default: i64) -> i64 {
        self.ints(name).get(index).copied().unwrap_or(default)
    }

    fn int(&self, name: &str) -> i64 {
        self.attrs.int(name).unwrap_or(0)
    }

    fn block(&self, region: usize) -> Block {
        self.graph.regions(self.op)[region][0]
    }
}

fn product(sizes: &[i64]) -> i64 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}

/// Restates a verified function that has fixed shapes and no calls.
pub fn lower(graph: &Graph, function: Op, target: Option<&Target>, strict: bool) -> Result<Flow> {
    let nodes = vec![None; graph.value_capacity()];
    let byte = target
        .and_then(|target| target.quads)
        .map(|(op, _)| if op == cwise_kernel::Op::DotQuads { Elem::I8 } else { Elem::UInt(8) });
    let mut lowerer = Lowerer {
        graph,
        target,
        strict,
        flow: Flow { byte, ..Flow::default() },
        nodes,
        scopes: 0,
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
    lowerer.flow.region.yields = lowerer.block(block, &inputs);
    let Some(&first) = lowerer.refused.values().min() else { return Ok(lowerer.flow) };
    let list = lowerer.refused.into_keys().collect::<Vec<_>>().join(", ");
    Err(Error::new(format!("cannot compile these ops: {list}"))
        .at(graph.location(first))
        .help("`cwise ops` lists what is supported"))
}

impl Lowerer<'_> {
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

    /// Adds a block's ops to the current region, and gives what it returns.
    fn block(&mut self, block: Block, arguments: &[Id]) -> Vec<Id> {
        let (graph, origin) = (self.graph, self.flow.origin);
        graph
            .arguments(block)
            .iter()
            .zip(arguments)
            .for_each(|(value, &id)| self.nodes[value.index()] = Some(id));
        let terminator = graph.terminator(block).expect("a verified block");
        for op in graph.ops(block).filter(|&op| op != terminator) {
            self.flow.origin = Some(op);
            let results = self.op(op).unwrap_or_else(|| self.refuse(op));
            graph
                .results(op)
                .iter()
                .zip(results)
                .for_each(|(value, id)| self.nodes[value.index()] = Some(id));
        }
        self.flow.origin = origin;
        self.ids(graph.operands(terminator))
    }

    fn op(&mut self, op: Op) -> Option<Vec<Id>> {
        let (graph, name) = (self.graph, &**self.graph.name(op));
        if let ("stablehlo.bitcast_convert", &[x], &[y]) = (name, graph.operands(op), graph.results(op))
            && [(x, y), (y, x)]
                .iter()
                .any(|&(z, real)| self.pairs(z).is_some() && self.pairs(z) == self.tensor(real))
        {
            return Some(self.ids(&[x]));
        }
        let is_plain = |&value: &Value| {
            name == "quant.scast"
                || name == "stablehlo.constant"
                || graph.ty(value).as_tensor().is_some_and(|ty| ty.quant.is_none())
        };
        if !graph
            .operands(op)
            .iter()
            .chain(graph.results(op))
            .all(|value| self.tensor(*value).is_some() && is_plain(value))
        {
            return None;
        }
        let site = Site { graph, op, attrs: graph.attrs(op), ids: self.ids(graph.operands(op)) };
        match OPS.iter().find(|(known, _)| *known == name) {
            // With no element to compute, the attributes may describe windows that do not fit.
            Some(_)
                if !graph.results(op).is_empty()
                    && graph.results(op).iter().all(|&value| product(site.dims(value)) == 0) =>
            {
                Some(self.stand_ins(op))
            }
            Some((_, lowering)) => lowering(self, &site),
            None => {
                let (dialect, short) = name.split_at(name.find('.')? + 1);
                self.elementwise(element::find(short).filter(|row| row.dialect() == Some(dialect))?, &site)
            }
        }
    }

    fn elementwise(&mut self, function: &'static element::Function, op: &Site) -> Option<Vec<Id>> {
        let from = Some(self.flow[*op.ids.last()?].elem).filter(|&from| function.accepts(from))?;
        let keeps_width = function.name != "bitcast_convert" || from.bits() == op.elem().bits();
        keeps_width.then(|| vec![self.flow.apply(function, op.elem(), &op.ids)])
    }

    /// Tensors of zeros in place of an op's results.
    fn stand_ins(&mut self, op: Op) -> Vec<Id> {
        let graph = self.graph;
        let stand_in = |&value: &Value| {
            let (elem, count) = self.tensor(value).unwrap_or((Elem::F32, 1));
            self.flow.add(Kind::Packed(vec![]), elem, count)
        };
        graph.results(op).iter().map(stand_in).collect()
    }

    /// Notes an op that cannot be compiled, and goes on to find the others.
    fn refuse(&mut self, op: Op) -> Vec<Id> {
        let (graph, name) = (self.graph, self.graph.name(op));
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
        self.stand_ins(op)
    }

    /// Builds a region of its own within `scope`.
    fn region(&mut self, scope: usize, build: impl FnOnce(&mut Self) -> Vec<Id>) -> Region {
        let outer = (std::mem::take(&mut self.flow.region), std::mem::replace(&mut self.flow.scope, scope));
        let yields = build(self);
        self.flow.scope = outer.1;
        Region { yields, ..std::mem::replace(&mut self.flow.region, outer.0) }
    }

    fn new_scope(&mut self) -> usize {
        self.scopes += 1;
        self.scopes
    }

    /// A body over scalars of these types, if it is element-wise.
    fn body_with(&mut self, types: &[Elem], build: impl FnOnce(&mut Self, &[Id]) -> Vec<Id>) -> Option<Body> {
        let (scope, mut params) = (self.new_scope(), vec![]);
        let region = self.region(scope, |l| {
            params = types.iter().map(|&elem| l.flow.add(Kind::Held, elem, 1)).collect();
            build(l, &params)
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

    fn body(&mut self, block: Block) -> Option<Body> {
        let types: Option<Vec<Elem>> =
            self.graph.arguments(block).iter().map(|&value| Some(self.tensor(value)?.0)).collect();
        self.body_with(&types?, |l, params| l.block(block, params))
    }

    /// Whether a float is a sum that started from +0, and so is not -0.
    fn is_never_negative_zero(&self, id: Id, depth: u32) -> bool {
        match &self.flow[id].kind {
            Kind::Contract(_) | Kind::Transform(_) => self.flow[id].elem == Elem::F32,
            Kind::Map(function, operands) if function.name == "add" && depth > 0 => {
                operands.iter().any(|&operand| self.is_never_negative_zero(operand, depth - 1))
            }
            _ => false,
        }
    }

    /// Whether no element of `x` can be as large as any of `y`.
    fn is_below(&self, x: Id, y: Id) -> bool {
        self.flow.range(x).is_some_and(|x| self.flow.range(y).is_some_and(|y| x.high < y.low))
    }

    fn maximum(&mut self, x: Id, y: Id) -> Id {
        let rectifies = |&(value, bound): &(Id, Id)| {
            self.flow.splat_bits(bound) == Some(0) && self.is_never_negative_zero(value, 2)
        };
        match [(x, y), (y, x)].into_iter().find(rectifies) {
            Some((value, _)) => self.flow.map("rectify", &[value]),
            None => self.flow.map("maximum", &[x, y]),
        }
    }
}

fn clamp(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let [low, x, high] = op.ids[..] else { return None };
    let raised = if l.flow[low].count == 1 && l.is_below(low, x) { x } else { l.maximum(x, low) };
    Some(vec![if l.flow[high].count == 1 && l.is_below(raised, high) {
        raised
    } else {
        l.flow.map("minimum", &[raised, high])
    }])
}

fn compare(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let (mut operands, elem) = (op.ids.clone(), l.flow[op.ids[0]].elem);
    if elem.is_float() && op.attrs.str("compare_type") == Some("TOTALORDER") {
        // The bits of some small floats are not in order.
        let elem = if elem.bits() < 16 { Elem::F32 } else { elem };
        operands.iter_mut().for_each(|id| {
            *id = l.flow.convert(*id, elem);
            *id = l.flow.apply(element::named("total_order"), Elem::Int(elem.bits() as u8), &[*id])
        });
    }
    let function = element::find(&format!("compare.{}", op.attrs.str("comparison_direction")?))?;
    Some(vec![l.flow.apply(function, Elem::Bool, &operands)])
}
