//! Branches and loops. They also carry every variable and the length of each list, and keep only those that they change.

use super::growth::Loop;
use super::{Builder, Copies, Module};
use cwise_ir::{Attr, Block, Elem, NewOp, Op, Place, Result, Type, Value, bail, ensure};
use cwise_stablehlo::OPEN_SHAPES;

/// An op's regions, or else the bodies of the functions that these attributes name.
fn bodies(module: &Module, op: Op, names: &[&str]) -> Result<Vec<Block>> {
    let (graph, mut bodies) = (module.graph, vec![]);
    for region in graph.regions(op) {
        let [block] = region[..] else { bail!("a region of {} must have one block", graph.name(op)) };
        bodies.push(block);
    }
    for attr in names.iter().filter_map(|name| graph.attrs(op).get(name)) {
        for symbol in attr.items() {
            bodies.push(module.body(if let Attr::Symbol(name) = symbol { Some(name) } else { None })?);
        }
    }
    Ok(bodies)
}

impl Builder<'_> {
    /// A region sees the values around it, and a function does not.
    fn enter(
        &mut self,
        module: &Module,
        op: Op,
        body: Block,
        arguments: &[Value],
        copies: &mut Copies,
    ) -> Result<Vec<Value>> {
        let (is_region, mut own) = (module.graph.parent(body) == Some(op), Copies::default());
        self.inline(module, body, arguments, if is_region { copies } else { &mut own })
    }

    fn truth(&mut self, value: Value) -> Value {
        self.add(NewOp::new("tf.ToBool", [value], [Type::tensor([], Elem::Bool)]))[0]
    }

    /// Takes the return from a block, and gives its operands.
    pub(super) fn reopen(&mut self, block: Block) -> Vec<Value> {
        let values = self.graph.returned(block).to_vec();
        self.graph.erase(self.graph.terminator(block).expect("an ended block"));
        values
    }

    pub(super) fn end(&mut self, block: Block, values: Vec<Value>) -> Vec<Block> {
        self.graph.append(block, NewOp::new("stablehlo.return", values, []).at(&self.location));
        vec![block]
    }

    fn with_open_shapes(
        &mut self,
        name: &str,
        operands: Vec<Value>,
        like: &[Value],
        regions: Vec<Vec<Block>>,
    ) -> Vec<Value> {
        let results = Vec::from_iter(like.iter().map(|&value| self.graph.ty(value).with_dims(None)));
        self.add(NewOp { regions, ..NewOp::new(name, operands, results).with(OPEN_SHAPES, Attr::Unit) })
    }

    pub(super) fn branches(
        &mut self,
        module: &Module,
        op: Op,
        operands: &[Value],
        copies: &mut Copies,
    ) -> Result<Vec<Value>> {
        let bodies = bodies(module, op, &["then_branch", "else_branch", "branches"])?;
        let (is_case, selector, arguments) =
            (module.graph.name(op).contains("Case"), operands[0], &operands[1..]);
        ensure!(
            if is_case { !bodies.is_empty() } else { bodies.len() == 2 },
            "{} lacks a branch",
            module.graph.name(op)
        );
        // Keras chooses so between training and inference, and the other branch may assign to variables.
        let constant = self.graph.producer(selector).filter(|&op| &**self.graph.name(op) == "tf.Const");
        let constant = constant.and_then(|op| self.graph.attrs(op).dense("value"));
        if let Some(flag) =
            constant.filter(|flag| !is_case && flag.shape().is_empty() && flag.elem() == Elem::Bool)
        {
            return self.enter(module, op, bodies[usize::from(flag.first_bits() == 0)], arguments, copies);
        }
        let selector = if is_case { selector } else { self.truth(selector) };
        let (before, count, first_new) =
            (self.variables.values.clone(), module.graph.results(op).len(), self.graph.value_capacity());
        let (mut blocks, mut yields, mut lists) = (vec![], vec![], None);
        for body in bodies {
            let block = self.graph.add_block([]);
            let mut values =
                self.within(block, |builder| builder.enter(module, op, body, arguments, copies))?;
            ensure!(values.len() == count, "each branch must give {count} values");
            let lists = lists.get_or_insert_with(|| self.lists.places(&values));
            values.extend(self.lists.lengths(&values, lists)?);
            values.extend(self.variables.carried(&before));
            self.variables.restore(&before);
            blocks.push(block);
            yields.push(values);
        }
        let slots = self.yield_candidates(&blocks, &mut yields);
        let blocks =
            blocks.into_iter().zip(&yields).map(|(block, values)| self.end(block, values.clone())).collect();
        let name = if is_case { "stablehlo.case" } else { "stablehlo.if" };
        let mut results = self.with_open_shapes(name, vec![selector], &yields[0], blocks);
        for (i, result) in results.iter_mut().enumerate() {
            if yields.iter().all(|values| values[i] == yields[0][i]) && yields[0][i].index() < first_new {
                *result = yields[0][i];
            }
        }
        for (candidate, slot) in results.split_off(results.len() - slots.len()).into_iter().zip(slots) {
            // An optional from outside that all branches hand on has its candidates already.
            if results[slot].index() >= first_new {
                self.optionals.entry(results[slot]).or_default().push(candidate);
            }
        }
        let lists = lists.unwrap_or_default();
        self.variables.assign_carried(&before, &results.split_off(count + lists.len()));
        for (at, length) in lists.into_iter().zip(results.split_off(count)) {
            self.lists.follow(yields[0][at], results[at], length);
        }
        Ok(results)
    }

    /// Moves the steps of counters to the start of a loop's body. Once they are lowered, their bounds are known to the rest.
    fn count_first(&mut self, body: Block) {
        let graph = &mut *self.graph;
        for (slot, next) in graph.returned(body).to_vec().into_iter().enumerate() {
            let is_sum = |&op: &Op| matches!(&**graph.name(op), "tf.AddV2" | "tf.Add" | "tfl.add");
            let Some(sum) =
                graph.producer(next).filter(is_sum).filter(|&op| graph.block_of(op) == Some(body))
            else {
                continue;
            };
            let &[counter, step] = graph.operands(sum) else { continue };
            let Some(step) = graph.producer(step).filter(|&op| graph.attrs(op).dense("value").is_some())
            else {
                continue;
            };
            if counter == graph.arguments(body)[slot] {
                let is_inner = graph.block_of(step) == Some(body);
                for op in [sum].into_iter().chain(is_inner.then_some(step)) {
                    let first = graph.ops(body).next().filter(|&first| first != op);
                    if let Some(first) = first {
                        graph.move_op(op, Place::Before(first));
                    }
                }
            }
        }
    }

    pub(super) fn repeat(
        &mut self,
        module: &Module,
        op: Op,
        firsts: Vec<Value>,
        copies: &mut Copies,
    ) -> Result<Vec<Value>> {
        self.loop_or_stint(module, op, firsts, copies, false)
    }

    fn loop_or_stint(
        &mut self,
        module: &Module,
        op: Op,
        mut firsts: Vec<Value>,
        copies: &mut Copies,
        is_stint: bool,
    ) -> Result<Vec<Value>> {
        let [condition, body] = bodies(module, op, &["cond", "body"])?[..] else {
            bail!("a loop needs a condition and a body")
        };
        let before = self.variables.values.clone();
        let count = firsts.len();
        let lists = self.lists.places(&firsts);
        firsts.extend(self.lists.lengths(&firsts, &lists)?);
        for &at in &lists {
            firsts[at] = self.own_list(firsts[at]);
        }
        let first_variable = firsts.len();
        firsts.extend(self.variables.carried(&before));
        let first_inner = self.graph.value_capacity();
        let first_write = self.lists.growing.len();
        let open: Vec<Type> = firsts.iter().map(|&first| self.graph.ty(first).with_dims(None)).collect();
        let blocks = [(); 2].map(|()| self.graph.add_block(open.clone()));
        let start = |builder: &mut Self| {
            let mut arguments = builder.graph.arguments(builder.block).to_vec();
            for (argument, first) in arguments.iter_mut().zip(&firsts) {
                if builder.variables.is_handle(*first) {
                    *argument = *first;
                }
            }
            for (&at, &length) in lists.iter().zip(&arguments[count..]) {
                builder.lists.follow(firsts[at], arguments[at], length);
            }
            builder.variables.assign_carried(&before, &arguments[first_variable..]);
            arguments
        };
        let test = self.within(blocks[0], |builder| {
            let arguments = start(builder);
            let values = builder.enter(module, op, condition, &arguments[..count], copies)?;
            let is_plain = values.len() == 1 || values.get(1..) == Some(&arguments[..count]);
            ensure!(
                is_plain && builder.variables.carried(&before) == arguments[first_variable..],
                "a loop's condition may only give its verdict"
            );
            Ok(builder.truth(values[0]))
        })?;
        let (arguments, nexts) = self.within(blocks[1], |builder| {
            let arguments = start(builder);
            let values = builder.enter(module, op, body, &arguments[..count], copies)?;
            ensure!(values.len() == count, "the loop's body must give {count} values");
            let lengths = builder.lists.lengths(&values, &lists)?;
            Ok((arguments, [values, lengths, builder.variables.carried(&before)].concat()))
        })?;
        let regions = vec![self.end(blocks[0], vec![test]), self.end(blocks[1], nexts.clone())];
        // What a loop only hands on stays the constant that it may be.
        let is_handed_on = |i: usize| nexts[i] == arguments[i] || nexts[i] == firsts[i];
        for (i, &first) in firsts.iter().enumerate() {
            if is_handed_on(i) {
                for block in blocks {
                    self.graph.replace_uses(self.graph.arguments(block)[i], first);
                }
            } else {
                ensure!(!self.variables.is_handle(first), "a loop may not exchange its variables");
            }
        }
        self.count_first(blocks[1]);
        let mut operands = firsts.clone();
        let writes = self.lists.growing.split_off(first_write);
        let it = Loop { blocks, firsts: &firsts, first_inner };
        match self.rate_of_growth(&it, &writes) {
            Some(mut rate) if is_stint || rate.is_bounded() => {
                if !rate.is_bounded() {
                    operands.push(self.count_stint(&it, &mut rate));
                }
                let room = self.make_room(&it, rate, &writes);
                for (&at, _) in lists.iter().zip(count..).filter(|&(_, length)| !is_handed_on(length)) {
                    operands[at] =
                        self.add(NewOp::new("tf._WithRoom", [firsts[at], room], [open[at].clone()]))[0];
                }
            }
            Some(_) => {
                let mut values = self.reopen(blocks[1]);
                self.variables.assign_carried(&before, &values[first_variable..]);
                values.truncate(count);
                let nexts = self.within(blocks[1], |builder| {
                    let values = builder.loop_or_stint(module, op, values, copies, true)?;
                    let lengths = builder.lists.lengths(&values, &lists)?;
                    Ok([values, lengths, builder.variables.carried(&before)].concat())
                })?;
                self.end(blocks[1], nexts);
            }
            None => {}
        }
        let mut results = self.with_open_shapes("stablehlo.while", operands.clone(), &operands, regions);
        results.truncate(firsts.len());
        for i in (0..firsts.len()).filter(|&i| is_handed_on(i)) {
            results[i] = firsts[i];
        }
        self.variables.assign_carried(&before, &results.split_off(first_variable));
        for (&at, length) in lists.iter().zip(results.split_off(count)) {
            self.lists.follow(firsts[at], results[at], length);
        }
        Ok(results)
    }
}
