//! Wraps a padded function for a caller that has only dense tensors and their sizes, as that of an object has.

use super::counts::{self, COUNT};
use super::{Length, Padded, Padder, Part, Template};
use crate::build::{Builder, ints};
use cwise_ir::sizes::{Factor, Formula, Guard, Origin, Symbol};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Block, Elem, Graph, NewOp, Place, Result, Type, Value};
use cwise_stablehlo::build;
use std::collections::{BTreeMap, BTreeSet};

const OUT_OF_RANGE: &str = "the sizes are not among those that the model was compiled for";

impl Template {
    /// The function's inputs are the template's, and an `i32` with the size behind each symbol but the counts. Its results are the
    /// template's, and the shape of each that has open sizes. A tensor fills the start of the room that its capacities give it.
    pub fn dense(
        &self,
        table: &Table,
        capacities: &[i64],
        bounds: &[i64],
        guards: &[Guard],
    ) -> Result<Graph> {
        let Padded { mut graph, lengths, guards: own_guards, .. } = self.padded(table, capacities)?;
        let inner = graph.body(self.function);
        let [inputs, outputs] = self.ports();
        let parameters = graph.arguments(inner).to_vec();
        let symbol_types = bounds.iter().map(|_| Type::tensor([], Elem::I32));
        let body = graph.add_block(graph.types(&parameters[..inputs.len()]).into_iter().chain(symbol_types));
        let arguments = graph.arguments(body).to_vec();
        let builder =
            Builder { place: Place::End(body), ..Builder::before(&mut graph, table, self.function) };
        let mut wrapper = Wrapper {
            padder: Padder::new(self, capacities, builder),
            symbols: BTreeMap::new(),
            lengths: BTreeMap::new(),
            waiting_guards: [guards, &own_guards].concat(),
            waiting_lengths: lengths.into_iter().zip(parameters[inputs.len()..].to_vec()).collect(),
        };

        wrapper.take_symbols(&arguments[inputs.len()..], bounds)?;
        for (number, parts) in inputs.iter().enumerate() {
            let mut padded = wrapper.spread_out(arguments[number], &parts.concat())?;
            if self.caches.iter().any(|cache| cache.input == number) {
                padded = wrapper.padder.cleaned(padded, &self.shape(parameters[number]))?;
            }
            wrapper.padder.builder.graph.replace_uses(parameters[number], padded);
        }

        let padded_results = wrapper.padder.builder.graph.move_body(inner, Place::End(body));
        wrapper.take_counts(body)?;
        let (mut results, mut shapes) = (vec![], vec![]);
        for ((parts, &padded), &stated) in outputs.iter().zip(&padded_results).zip(self.graph.returned(inner))
        {
            let shape = self.shape(stated);
            // The mask tells the scheduler what it may skip.
            let masked = if self.graph.ty(stated).quant().is_some() {
                padded
            } else {
                wrapper.padder.cleaned(padded, &shape)?
            };
            results.push(wrapper.close_up(masked, &parts.concat())?);
            if shape.iter().any(super::is_open) {
                shapes.push(wrapper.list(&shape)?);
            }
        }
        let attrs = graph.attrs(self.function).clone();
        graph.erase(self.function);
        build::function(&mut graph, attrs, body, &[results, shapes].concat());
        Ok(graph)
    }
}

struct Wrapper<'a> {
    padder: Padder<'a>,
    /// As `i64` within their bounds, so that a call with other sizes stays within its buffers until it fails.
    symbols: BTreeMap<Symbol, Value>,
    /// An `i32` for each open length, by its number.
    lengths: BTreeMap<usize, Value>,
    /// These have a symbol whose value is yet to come. Each length has the parameter that stands for it.
    waiting_guards: Vec<Guard>,
    waiting_lengths: Vec<(Length, Value)>,
}

impl Wrapper<'_> {
    fn apply(&mut self, name: &str, a: Value, b: Value) -> Result<Value> {
        self.padder.with_scalar(name, a, b)
    }

    fn with(&mut self, name: &str, a: Value, number: i64) -> Result<Value> {
        let number = self.padder.scalar(self.padder.elem(a), number as u64);
        self.apply(name, a, number)
    }

    fn check(&mut self, holds: Value) {
        self.padder.builder.add(
            NewOp::new(crate::checks::CHECK, [holds], []).with("message", Attr::Str(OUT_OF_RANGE.into())),
        );
    }

    /// Checks that a number is from `least` to `bound`, and gives one that is.
    fn within(&mut self, number: Value, least: i64, bound: i64) -> Result<Value> {
        let raised = self.with("stablehlo.maximum", number, least)?;
        let clamped = self.with("stablehlo.minimum", raised, bound)?;
        let is_same = self.apply("compare EQ", number, clamped)?;
        self.check(is_same);
        Ok(clamped)
    }

    fn take_symbols(&mut self, arguments: &[Value], bounds: &[i64]) -> Result<()> {
        for (number, (&argument, &bound)) in arguments.iter().zip(bounds).enumerate() {
            let mut wide = self.padder.builder.convert(argument, Elem::I64)?;
            if let Origin::Input { step: step @ 2.., .. } = self.padder.template.sizes.origin(Symbol(number))
            {
                let rest = self.with("stablehlo.remainder", wide, step)?;
                let is_multiple = self.with("compare EQ", rest, 0)?;
                self.check(is_multiple);
                wide = self.with("stablehlo.divide", wide, step)?;
            }
            let symbol = self.within(wide, 1, bound)?;
            self.symbols.insert(Symbol(number), symbol);
        }
        self.serve_waiting()
    }

    /// Gives each count its value where the model has computed it.
    fn take_counts(&mut self, body: Block) -> Result<()> {
        let Template { graph, sizes, function, .. } = self.padder.template;
        for op in graph.ops(graph.body(*function)).filter(|&op| &**graph.name(op) == COUNT) {
            let builder = &mut self.padder.builder;
            (builder.place, builder.location) = (Place::Before(op), graph.location(op).clone());
            let count = builder.convert(builder.graph.operands(op)[0], Elem::I64)?;
            self.symbols.entry(counts::symbol(graph, sizes, op)).or_insert(count);
            self.serve_waiting()?;
            self.padder.builder.graph.erase(op);
        }
        self.padder.builder.place = Place::End(body);
        cwise_ir::ensure!(self.waiting_guards.is_empty(), "a size is never counted");
        Ok(())
    }

    fn serve_waiting(&mut self) -> Result<()> {
        let known = BTreeSet::from_iter(self.symbols.keys().copied());
        let is_known = |formula: &Formula| formula.symbols().is_subset(&known);
        for guard in Vec::from_iter(self.waiting_guards.extract_if(.., |guard| is_known(&guard.formula))) {
            self.check_guard(&guard)?;
        }
        let ready = self.waiting_lengths.extract_if(.., |(length, _)| is_known(length.formula()));
        for (length, parameter) in Vec::from_iter(ready) {
            let value = self.length(length)?;
            self.padder.builder.graph.replace_uses(parameter, value);
        }
        Ok(())
    }

    fn check_guard(&mut self, guard: &Guard) -> Result<()> {
        let value = self.value(&guard.formula)?;
        for (direction, _) in ["compare GE", "compare NE", "compare LE"]
            .into_iter()
            .zip(guard.signs)
            .filter(|(_, may_be)| !may_be)
        {
            let holds = self.with(direction, value, 0)?;
            self.check(holds);
        }
        Ok(())
    }

    fn length(&mut self, length: Length) -> Result<Value> {
        let value = match &length {
            Length::Floor(_) => return Ok(self.padder.zero(Elem::I32)),
            Length::Derived(formula) => self.value(formula)?,
            Length::Open(formula) => {
                let wide = self.value(formula)?;
                let template = self.padder.template;
                let number = template.open_lengths().iter().position(|open| open == formula).expect("open");
                let least = i64::from(!template.sizes.is_counted(formula));
                let within = self.within(wide, least, self.padder.capacities[number])?;
                let narrow = self.padder.builder.convert(within, Elem::I32)?;
                self.lengths.insert(number, narrow);
                narrow
            }
        };
        self.padder.lengths.push((length, value));
        Ok(value)
    }

    /// As an `i64`.
    fn value(&mut self, formula: &Formula) -> Result<Value> {
        let mut sum = self.padder.zero(Elem::I64);
        for (factors, coefficient) in formula.terms() {
            let mut term = self.padder.scalar(Elem::I64, coefficient as u64);
            for factor in factors {
                let factor = self.factor(factor)?;
                term = self.apply("stablehlo.multiply", term, factor)?;
            }
            sum = self.apply("stablehlo.add", sum, term)?;
        }
        Ok(sum)
    }

    fn factor(&mut self, factor: &Factor) -> Result<Value> {
        match factor {
            Factor::Symbol(symbol) => Ok(self.symbols[symbol]),
            Factor::Maximum(a, b) => {
                let (a, b) = (self.value(a)?, self.value(b)?);
                self.apply("stablehlo.maximum", a, b)
            }
            Factor::Quotient(dividend, divisor) => {
                let dividend = self.value(dividend)?;
                let quotient = self.with("stablehlo.divide", dividend, *divisor as i64)?;
                // That was rounded towards zero.
                let rest = self.with("stablehlo.remainder", dividend, *divisor as i64)?;
                let borrow = self.with("stablehlo.shift_right_arithmetic", rest, 63)?;
                self.apply("stablehlo.add", quotient, borrow)
            }
        }
    }

    fn list(&mut self, shape: &[Formula]) -> Result<Value> {
        let mut sizes = vec![];
        for size in shape {
            let size = self.value(size)?;
            sizes.push(self.padder.builder.reshape(size, &[1])?);
        }
        let all = self.padder.builder.join(&sizes, 0)?;
        self.padder.builder.convert(all, Elem::I32)
    }

    fn spread_out(&mut self, dense: Value, parts: &[Part]) -> Result<Value> {
        self.move_rows(dense, parts, |capacity, length| [capacity, length])
    }

    fn close_up(&mut self, padded: Value, parts: &[Part]) -> Result<Value> {
        self.move_rows(padded, parts, |capacity, length| [length, capacity])
    }

    /// Gives each row the one of `x` that has the same coordinates. From a part's capacity and length, `sizes` picks its size
    /// in the result and in `x`.
    fn move_rows(
        &mut self,
        x: Value,
        parts: &[Part],
        sizes: fn(Value, Value) -> [Value; 2],
    ) -> Result<Value> {
        let Some(last_open @ 1..) = parts.iter().rposition(|part| matches!(part, Part::Open(_))) else {
            return Ok(x);
        };
        let count =
            |parts: &[Part]| parts.iter().map(|part| part.size(self.padder.capacities)).product::<i64>();
        let (rows, width) = (count(&parts[..=last_open]), count(&parts[last_open + 1..]));
        cwise_ir::ensure!(rows <= i32::MAX.into(), "the bounds are too large");

        let mut outer = self.padder.iota(rows);
        let mut stride = self.padder.scalar(Elem::I32, 1);
        let mut sources = self.with("stablehlo.multiply", outer, 0)?;
        for part in parts[..=last_open].iter().rev() {
            let capacity = self.padder.scalar(Elem::I32, part.size(self.padder.capacities) as u64);
            let [own, other] =
                sizes(capacity, if let Part::Open(number) = part { self.lengths[number] } else { capacity });
            let coordinate = self.apply("stablehlo.remainder", outer, own)?;
            let offset = self.apply("stablehlo.multiply", coordinate, stride)?;
            sources = self.padder.builder.plain("stablehlo.add", &[sources, offset])?;
            outer = self.apply("stablehlo.divide", outer, own)?;
            stride = self.apply("stablehlo.multiply", stride, other)?;
        }
        let builder = &mut self.padder.builder;
        let (dims, table) = (builder.dims(x)?, builder.reshape(x, &[rows, width])?);
        let lists = [
            ("offset_dims", vec![1]),
            ("collapsed_slice_dims", vec![0]),
            ("start_index_map", vec![0]),
            ("slice_sizes", vec![1, width]),
        ];
        let attrs = Attrs::from_iter(lists.map(|(name, list)| (name, ints(list))))
            .with("index_vector_dim", Attr::int(1));
        let moved = builder.op("stablehlo.gather", &[table, sources], attrs, None)?;
        builder.reshape(moved, &dims)
    }
}
