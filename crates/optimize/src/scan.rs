//! Makes a loop of each `chlo.scan`.

use cwise_ir::{
    Attr, Attrs, Block, Dense, Elem, Graph, Location, NewOp, Op, Place, Result, Type, Value, ensure,
};

pub fn expand_scans(graph: &mut Graph) -> Result<()> {
    for op in graph.walk(graph.top()) {
        if &**graph.name(op) == "chlo.scan" {
            let location = graph.location(op).clone();
            Writer { graph, place: Place::Before(op), location: &location }
                .scan(op)
                .map_err(|error| error.at(&location))?;
        }
    }
    Ok(())
}

struct Writer<'a> {
    graph: &'a mut Graph,
    place: Place,
    location: &'a Location,
}

impl Writer<'_> {
    fn op(&mut self, name: &str, new: NewOp) -> Vec<Value> {
        let (name, location) = (format!("stablehlo.{name}").into(), self.location.clone());
        let op = self.graph.insert(self.place, NewOp { name, location, ..new });
        self.graph.results(op).to_vec()
    }

    fn value(&mut self, name: &str, operands: &[Value], attr: Option<(&str, Attr)>, ty: Type) -> Value {
        let attrs = Attrs::from_iter(attr);
        self.op(name, NewOp { operands: operands.into(), attrs, results: vec![ty], ..NewOp::default() })[0]
    }

    fn index(&mut self, number: i64) -> Value {
        let value = Attr::Dense(Dense::from_bits(Elem::I64, &[], [number as u64]));
        self.value("constant", &[], Some(("value", value)), Type::tensor([], Elem::I64))
    }

    fn open(&mut self, types: &[Type]) -> (Block, Vec<Value>) {
        let block = self.graph.add_block(types.iter().cloned());
        self.place = Place::End(block);
        (block, self.graph.arguments(block).to_vec())
    }

    /// The starts and the type of the slice of `whole` that is at `position` along dimension `d`.
    fn slice(&mut self, whole: Value, d: usize, position: Value) -> (Vec<Value>, Type) {
        let (ty, zero) = (self.graph.ty(whole).clone(), self.index(0));
        let mut dims = ty.dims().unwrap_or_default().to_vec();
        dims[d] = 1;
        let starts = (0..dims.len()).map(|i| if i == d { position } else { zero }).collect();
        (starts, Type::tensor(dims, ty.elem().expect("a verified tensor")))
    }

    /// The loop carries a counter, the outputs and the carries.
    fn scan(&mut self, op: Op) -> Result<()> {
        let (operands, results) = (self.graph.operands(op).to_vec(), self.graph.results(op).to_vec());
        let is_fixed = operands.iter().chain(&results).all(|&x| self.graph.ty(x).fixed_dims().is_some());
        ensure!(is_fixed, "chlo.scan needs fixed shapes");
        let (inputs, carries) = operands.split_at(cwise_stablehlo::scan_inputs(self.graph, op));
        let (d, outputs) =
            (self.graph.attrs(op).int("dimension").unwrap_or(0) as usize, results.len() - carries.len());
        let length = self.graph.ty(inputs[0]).dims().map_or(0, |dims| dims[d]);
        let mut initial = vec![self.index(0)];
        for &output in &results[..outputs] {
            let ty = self.graph.ty(output).clone();
            let elem = ty.elem().expect("a verified tensor");
            let zeros =
                Dense::new(elem, ty.dims().unwrap_or_default(), cwise_ir::Bytes::new(vec![0; elem.bytes()]))?;
            initial.push(self.value("constant", &[], Some(("value", Attr::Dense(zeros))), ty));
        }
        initial.extend(carries);
        let last = if length == 0 { initial } else { self.looped(op, initial, inputs, (d, length), outputs) };
        results.iter().zip(&last[1..]).for_each(|(&old, &new)| self.graph.replace_uses(old, new));
        self.graph.erase(op);
        Ok(())
    }

    fn looped(
        &mut self,
        op: Op,
        initial: Vec<Value>,
        inputs: &[Value],
        (d, length): (usize, i64),
        outputs: usize,
    ) -> Vec<Value> {
        let types: Vec<Type> = initial.iter().map(|&x| self.graph.ty(x).clone()).collect();
        let (final_index, one) = (self.index(length - 1), self.index(1));
        let (condition, state) = self.open(&types);
        let direction = Some(("comparison_direction", Attr::Str("LE".into())));
        let goes_on =
            self.value("compare", &[state[0], final_index], direction, Type::tensor([], Elem::Bool));
        self.op("return", NewOp { operands: vec![goes_on], ..NewOp::default() });

        let ((body, state), step) = (self.open(&types), self.graph.regions(op)[0][0]);
        let position = match self.graph.attrs(op).bool("is_reverse") {
            Some(true) => self.value("subtract", &[final_index, state[0]], None, types[0].clone()),
            _ => state[0],
        };
        for (i, argument) in self.graph.arguments(step).to_vec().into_iter().enumerate() {
            let value = match inputs.get(i) {
                Some(&input) => {
                    let (starts, ty) = self.slice(input, d, position);
                    let sizes = Some(("slice_sizes", Attr::Ints(ty.dims().unwrap_or_default().into())));
                    let slice = self.value("dynamic_slice", &[&[input], &starts[..]].concat(), sizes, ty);
                    self.value("reshape", &[slice], None, self.graph.ty(argument).clone())
                }
                None => state[1 + outputs + i - inputs.len()],
            };
            self.graph.replace_uses(argument, value);
        }
        let mut ops: Vec<Op> = self.graph.ops(step).collect();
        let mut next = ops.pop().map_or(vec![], |last| self.graph.operands(last).to_vec());
        ops.into_iter().for_each(|op| self.graph.move_op(op, self.place));
        for (value, &whole) in next.iter_mut().zip(&state[1..=outputs]) {
            let (starts, ty) = self.slice(whole, d, position);
            let operands = [vec![whole, self.value("reshape", &[*value], None, ty)], starts].concat();
            *value = self.value("dynamic_update_slice", &operands, None, self.graph.ty(whole).clone());
        }
        next.insert(0, self.value("add", &[state[0], one], None, types[0].clone()));
        self.op("return", NewOp { operands: next, ..NewOp::default() });

        self.place = Place::Before(op);
        let regions = vec![vec![condition], vec![body]];
        self.op("while", NewOp { operands: initial, results: types, regions, ..NewOp::default() })
    }
}
