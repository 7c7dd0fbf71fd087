//! Writes what `cwise_optimize::sizes` derived: ops that compute each open size, and types that leave it open.

use crate::edit::{self, constant_of};
use cwise_ir::sizes::{Cause, Factor, Formula, Origin, Size, Sizes};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Block, Dense, Elem, Graph, OPEN, Op, Result, Type, Value};
use cwise_optimize::evaluate::literal;
use cwise_optimize::sizes::{Fate, OpenSize, SIZES, derive_all, sizes_in};
use cwise_optimize::{entry, remove_dead_code};
use cwise_tflite::Shapes;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// An end of a strided slice that lies past any dimension.
const FAR: i64 = i32::MAX as i64;

/// Replaces each tensor of open sizes, where it is used, by a constant that means the same or by ops that compute it.
pub fn compute_sizes(graph: &mut Graph, table: &Table) -> Result<()> {
    let Some(sizes) = graph.sizes.clone() else { return Ok(()) };
    // A dead op must not come alive as the source of a size.
    remove_dead_code(graph, table)?;
    let inputs = graph.arguments(graph.body(entry(graph, None)?)).to_vec();
    let blocks = Vec::from_iter(edit::ops(graph).into_iter().flat_map(|op| graph.regions(op).concat()));
    for block in blocks {
        let Some(at) = graph.ops(block).next() else { continue };
        Writer::new(graph, &sizes, &inputs, at).block(block)?;
    }
    remove_dead_code(graph, table)?;
    derive_all(graph)?;
    // A loop or branch captures what it needs, but another function has only its own arguments.
    let function = entry(graph, None)?;
    for &(user, _) in inputs.iter().flat_map(|&input| graph.uses(input)) {
        if !std::iter::successors(Some(user), |&op| graph.owner(op)).any(|op| op == function) {
            return Err(sizes.refuse_op(Cause::Read, graph, user));
        }
    }
    for op in edit::ops(graph) {
        let is_open_constant = literal(graph, op).is_some() && sizes.touch(graph, op);
        if is_open_constant || Sizes::has_formulas(graph.attrs(op)) {
            return Err(sizes.refuse_op(Cause::Read, graph, op));
        }
    }
    Ok(())
}

/// Replaces the stand-ins in all types, and gives the shapes that open tensors have for the smallest inputs.
pub fn leave_open(graph: &mut Graph, table: &Table, open: &[OpenSize]) -> Result<Shapes> {
    let mut suggested = Shapes::default();
    let Some(sizes) = graph.sizes.clone() else { return Ok(suggested) };
    check_assumptions(graph, &sizes, open)?;
    for value in (0..graph.value_capacity()).map(Value::from_index) {
        let ty = graph.ty(value);
        if let Some(dims) = ty.dims().filter(|_| sizes.has_open(ty)) {
            suggested.insert(value, sizes.dimensions(dims).iter().map(Size::at_least_sizes).collect());
            let dims = dims.iter().map(|&size| if sizes.is_open(size) { OPEN } else { size });
            graph.set_type(value, ty.with_dims(Some(dims.collect())));
        }
    }
    graph.sizes = None;
    for function in Vec::from_iter(graph.ops(graph.top())) {
        graph.restate(function);
    }
    remove_dead_code(graph, table)?;
    Ok(suggested)
}

/// Where a size was taken to equal another, or to keep a limit or a step, its input is reshaped to that. So LiteRT stops if it does not.
fn check_assumptions(graph: &mut Graph, sizes: &Sizes, open: &[OpenSize]) -> Result<()> {
    let body = graph.body(entry(graph, None)?);
    let inputs = graph.arguments(body).to_vec();
    let is_assumed = |size: &&OpenSize| {
        size.limit.is_some() || size.step > 1 || matches!(size.fate, Fate::Tied { is_demanded: false, .. })
    };
    for argument in BTreeSet::from_iter(open.iter().filter(is_assumed).map(|size| size.argument)) {
        let input = inputs[argument];
        let uses = graph.uses(input).to_vec();
        let ty = graph.ty(input).clone();
        let at = graph.ops(body).next().expect("a function ends with an op");
        let limited =
            |size: &Size| sizes.limit(size).map_or(Ok(size.clone()), |it| size.minimum(&sizes.number(it)));
        let wanted = sizes
            .dimensions(ty.dims().unwrap_or_default())
            .iter()
            .map(limited)
            .collect::<Result<Vec<_>>>()?;
        let shape = Writer::new(graph, sizes, &inputs, at).vector(&wanted, Elem::I32);
        let checked = edit::add(graph, at, "tfl.reshape", &[input, shape], Attrs::default(), ty);
        for (user, place) in uses {
            graph.set_operand(user, place as usize, checked);
        }
    }
    Ok(())
}

/// Adds ops to one block.
struct Writer<'w> {
    graph: &'w mut Graph,
    sizes: &'w Sizes,
    /// The arguments of the entry.
    inputs: &'w [Value],
    /// The op before which it adds.
    at: Op,
    /// For each open dimension, the first tensor that has it and its axis there.
    sources: FxHashMap<Formula, (Value, usize)>,
}

impl<'w> Writer<'w> {
    fn new(graph: &'w mut Graph, sizes: &'w Sizes, inputs: &'w [Value], at: Op) -> Self {
        Writer { graph, sizes, inputs, at, sources: FxHashMap::default() }
    }

    fn shape(&self, value: Value) -> Vec<Size> {
        self.sizes.dimensions(self.graph.ty(value).dims().unwrap_or_default())
    }

    fn note_sources(&mut self, values: Vec<Value>) {
        for value in values {
            for (axis, size) in self.shape(value).iter().enumerate() {
                if size.as_number().is_none() {
                    self.sources.entry(size.formula().clone()).or_insert((value, axis));
                }
            }
        }
    }

    fn block(&mut self, block: Block) -> Result<()> {
        self.note_sources(self.graph.arguments(block).to_vec());
        for op in Vec::from_iter(self.graph.ops(block)) {
            self.at = op;
            let operands = self.graph.operands(op).to_vec();
            self.note_sources(operands.clone());
            for (place, operand) in operands.into_iter().enumerate() {
                if self.graph.made_by(operand, SIZES).is_some() {
                    let value = self.operand(place, operand)?;
                    self.graph.set_operand(op, place, value);
                }
            }
            self.note_sources(self.graph.results(op).to_vec());
        }
        Ok(())
    }

    fn operand(&mut self, place: usize, operand: Value) -> Result<Value> {
        let Some(items) = sizes_in(self.graph, operand) else {
            return Err(self.sizes.refuse_op(Cause::Read, self.graph, self.at));
        };
        if let Some(numbers) = self.as_constant(place, &items) {
            return Ok(edit::ints(self.graph, self.at, &numbers));
        }
        let ty = self.graph.ty(operand).clone();
        let vector = self.vector(&items, ty.elem().unwrap_or(Elem::I32));
        if *self.graph.ty(vector) == ty {
            return Ok(vector);
        }
        let dims = edit::ints(self.graph, self.at, ty.dims().unwrap_or_default());
        Ok(self.add("tfl.reshape", &[vector, dims], ty))
    }

    /// Some ops have a number for "all that is left". With it, runtimes know every shape before they run.
    fn as_constant(&self, place: usize, items: &[Size]) -> Option<Vec<i64>> {
        let operands = self.graph.operands(self.at);
        let whole = self.shape(*operands.first()?);
        let with = |rest: i64, is_rest: &dyn Fn(usize) -> bool| {
            let item = |d: usize| items[d].as_number().map(|n| n as i64).or(is_rest(d).then_some(rest));
            (0..items.len()).map(item).collect()
        };
        match (&**self.graph.name(self.at), place) {
            ("tfl.reshape", 1) => {
                let open = items.iter().filter(|item| item.as_number().is_none()).count();
                with(-1, &|_| open == 1 && !items.contains(&self.sizes.number(0)))
            }
            ("tfl.slice", 2) => {
                let starts = constant_of(self.graph, operands[1])?.integers();
                with(-1, &|d| items[d].plus(&self.sizes.number(starts[d])).is_ok_and(|end| end == whole[d]))
            }
            ("tfl.strided_slice", 2) => with(FAR, &|d| items[d] == whole[d]),
            _ => None,
        }
    }

    fn add(&mut self, name: &str, operands: &[Value], ty: Type) -> Value {
        edit::add(self.graph, self.at, name, operands, Attrs::default(), ty)
    }

    fn numbers(&mut self, numbers: &[i128], elem: Elem) -> Value {
        let values = Dense::from_bits(elem, &[numbers.len() as i64], numbers.iter().map(|&n| n as u64));
        edit::constant(self.graph, self.at, values, None)
    }

    fn shape_of(&mut self, tensor: Value, elem: Elem) -> Value {
        let rank = self.shape(tensor).len();
        self.add("tfl.shape", &[tensor], Type::tensor([rank as i64], elem))
    }

    fn vector(&mut self, items: &[Size], elem: Elem) -> Value {
        let sources = items.iter().filter_map(|item| self.sources.get(item.formula()));
        if let Some(tensor) = sources.map(|&(tensor, _)| tensor).find(|&tensor| self.shape(tensor) == items) {
            return self.shape_of(tensor, elem);
        }
        // LiteRT works out a concatenation before it runs, and a sum only as it runs.
        let mut pieces = vec![];
        for run in items.chunk_by(|a, b| a.as_number().is_some() && b.as_number().is_some()) {
            pieces.push(match run.iter().map(Size::as_number).collect::<Option<Vec<_>>>() {
                Some(numbers) => self.numbers(&numbers, elem),
                None => self.single(run[0].formula(), elem),
            });
        }
        if let [only] = pieces[..] {
            return only;
        }
        let attrs = Attrs::default().with("axis", Attr::int(0));
        let ty = Type::tensor([items.len() as i64], elem);
        edit::add(self.graph, self.at, "tfl.concatenation", &pieces, attrs, ty)
    }

    /// A vector with one item. A size that some tensor has is read from there, however it came about.
    fn single(&mut self, formula: &Formula, elem: Elem) -> Value {
        if let Some(&(tensor, axis)) = self.sources.get(formula) {
            return self.dimension(tensor, axis, elem);
        }
        if let Some(number) = formula.as_number() {
            return self.numbers(&[number], elem);
        }
        let (name, operands): (_, Vec<Formula>) = match Vec::from_iter(formula.terms())[..] {
            [([Factor::Quotient(dividend, divisor)], 1)] => {
                ("tfl.floor_div", vec![dividend.clone(), (*divisor).into()])
            }
            [([Factor::Maximum(a, b)], 1)] => ("tfl.maximum", vec![a.clone(), b.clone()]),
            [([Factor::Symbol(symbol)], 1)] => match self.sizes.origin(*symbol) {
                Origin::Largest(members) => ("tfl.maximum", members.into_iter().collect()),
                Origin::Input { argument, axis, step } => {
                    let size = self.dimension(self.inputs[argument], axis, elem);
                    if step == 1 {
                        return size;
                    }
                    let step = self.numbers(&[step.into()], elem);
                    return self.add("tfl.floor_div", &[size, step], Type::tensor([1], elem));
                }
                Origin::Count { .. } => unreachable!("converting allows no counts"),
            },
            [(factors, 1)] => ("tfl.mul", factors.iter().map(|factor| factor.clone().into()).collect()),
            [(factors, count)] => ("tfl.mul", vec![Formula::term(factors.to_vec(), 1), count.into()]),
            ref terms => (
                "tfl.add",
                terms.iter().map(|&(factors, count)| Formula::term(factors.to_vec(), count)).collect(),
            ),
        };
        let mut outcome = self.single(&operands[0], elem);
        for operand in &operands[1..] {
            let next = self.single(operand, elem);
            outcome = self.add(name, &[outcome, next], Type::tensor([1], elem));
        }
        outcome
    }

    /// LiteRT works out a strided slice of a shape before it runs, unlike a plain slice.
    fn dimension(&mut self, tensor: Value, axis: usize, elem: Elem) -> Value {
        let shape = self.shape_of(tensor, elem);
        if self.shape(tensor).len() == 1 {
            return shape;
        }
        let [begin, end, stride] =
            [axis as i64, axis as i64 + 1, 1].map(|n| edit::ints(self.graph, self.at, &[n]));
        let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
        let attrs = Attrs::from_iter(masks.map(|name| (name, Attr::int(0))));
        let ty = Type::tensor([1], elem);
        edit::add(self.graph, self.at, "tfl.strided_slice", &[shape, begin, end, stride], attrs, ty)
    }
}
