//! The nodes that have subgraphs. Lowering works out the shapes of the loops and branches that they become.

use super::Reader;
use super::node::Draft;
use crate::proto::{Node, Subgraph};
use cwise_ir::{Attr, Block, Dense, Elem, NewOp, Result, Type, Value, bail, ensure};
use cwise_stablehlo::{MAY_MISFIT, OPEN_SHAPES, TRIAL};

/// What a round of a loop adds to a stack, and where.
#[derive(Clone, Copy, Default)]
pub(super) struct Stacking {
    axis: i64,
    is_reversed: bool,
}

impl Stacking {
    fn attrs(self) -> [(&'static str, Attr); 2] {
        [("axis", Attr::int(self.axis)), ("is_reversed", Attr::Bool(self.is_reversed))]
    }
}

/// Adds a round, given its number and the carried values. Gives the next ones, and then an item for each stack.
pub(super) type Step<'s, 'a> = &'s dyn Fn(&mut Reader<'a>, Value, &[Value]) -> Result<Vec<Value>>;

impl<'a> Reader<'a> {
    pub(super) fn branches(&mut self, draft: &Draft<'a>) -> Result<Vec<Value>> {
        let mut condition = self.helper("onnx._Scalar", &draft.operands, [])?;
        let [one, other] = [subgraph(draft, "then_branch")?, subgraph(draft, "else_branch")?];
        let one = self.region(&[], |reader, _| reader.subgraph(one, &[]))?;
        let other = self.region(&[], |reader, _| reader.subgraph(other, &[]))?;
        // No sequence is left when the model runs, so the choice among two is made before.
        if [one, other].iter().any(|&branch| self.has_sequence(self.graph.returned(branch))) {
            condition = self.helper("onnx._Known", &[condition], [])?;
        }
        self.choice(condition, [one, other], Some(MAY_MISFIT))
    }

    pub(super) fn choice(
        &mut self,
        condition: Value,
        branches: [Block; 2],
        mark: Option<&str>,
    ) -> Result<Vec<Value>> {
        let [one, other] = branches.map(|branch| self.graph.returned(branch).to_vec());
        ensure!(
            self.open_types(&one) == self.open_types(&other),
            "the branches give values of different types"
        );
        let new = self.with_open_shapes("stablehlo.if", &[condition], &one, &branches);
        let results = self.add(mark.into_iter().fold(new, |new, mark| new.with(mark, Attr::Unit)));
        self.pass_on_sequences(&one, &results);
        self.pass_on_sequences(&other, &results);
        Ok(results)
    }

    pub(super) fn loop_node(&mut self, draft: &Draft<'a>, node: &Node) -> Result<Vec<Value>> {
        let body = subgraph(draft, "body")?;
        let [limit, goes_on, firsts @ ..] = &draft.operands[..] else {
            bail!("a Loop needs a count and a condition")
        };
        let mut scalar_or = |value: Value, elem: Elem, bits: u64| match self.is_absent(value) {
            true => Ok(self.constant(Dense::from_bits(elem, &[], [bits]))),
            false => self.helper("onnx._Scalar", &[value], []),
        };
        let limit = scalar_or(*limit, Elem::I64, i64::MAX as u64)?;
        let firsts = [&[scalar_or(*goes_on, Elem::Bool, 1)?], firsts].concat();
        let step = |reader: &mut Self, round: Value, carried: &[Value]| {
            let mut arguments = [&[round], carried].concat();
            // A body may want its count and its condition as vectors.
            for (argument, input) in arguments.iter_mut().zip(&body.inputs).take(2) {
                if super::stated_type(input).is_ok_and(|ty| ty.dims().is_some_and(|dims| dims.len() == 1)) {
                    *argument = reader.helper("onnx._Vector", &[*argument], [])?;
                }
            }
            let mut results = reader.subgraph(body, &arguments)?;
            ensure!(results.len() >= carried.len(), "the loop's body must give {} values", carried.len());
            results[0] = reader.helper("onnx._Scalar", &results[..1], [])?;
            Ok(results)
        };
        if self.may_be_unrolled || self.reads_sequence(node) {
            return Ok(self.sequence_loop(limit, &firsts, &step)?.split_off(1));
        }
        let (count, mut lasts) = self.stopping_loop(limit, &firsts, &step)?;
        if body.outputs.len() > firsts.len() {
            let samples = self.samples(count, &firsts, &step)?;
            lasts = self.stacking_loop(count, &firsts, &samples, &[], &step)?;
        }
        Ok(lasts.split_off(1))
    }

    /// Gives the number of rounds and the last carried values, of which the first says whether to go on. It stacks nothing:
    /// where it only tells how high the stacks get, and constants decide that, it is dropped.
    pub(super) fn stopping_loop(
        &mut self,
        limit: Value,
        firsts: &[Value],
        step: Step<'_, 'a>,
    ) -> Result<(Value, Vec<Value>)> {
        let results = self.counted_loop(limit, true, firsts, &|reader, round, carried| {
            Ok(step(reader, round, carried)?[..carried.len()].to_vec())
        })?;
        Ok((results[0], results[1..].to_vec()))
    }

    /// Values like the items of the first round. That round's checks are made only if the loop runs it too.
    fn samples(&mut self, count: Value, firsts: &[Value], step: Step<'_, 'a>) -> Result<Vec<Value>> {
        let is_skipped = self.helper("onnx._IsZero", &[count], [])?;
        let tried = self.region(&[], |reader, _| reader.tried_samples(firsts, step))?;
        let computed = self.region(&[], |reader, _| reader.first_items(firsts, step))?;
        self.choice(is_skipped, [tried, computed], None)
    }

    /// Like [`Self::samples`], for a loop that runs no round. They are scalars if values decide their shapes.
    pub(super) fn tried_samples(&mut self, firsts: &[Value], step: Step<'_, 'a>) -> Result<Vec<Value>> {
        Ok(self.trial(|reader| reader.first_items(firsts, step))?.1)
    }

    fn first_items(&mut self, firsts: &[Value], step: Step<'_, 'a>) -> Result<Vec<Value>> {
        let zero = self.first_round();
        Ok(step(self, zero, firsts)?.split_off(firsts.len()))
    }

    /// Gives whether the ops that `fill` adds can be lowered, and then values of the shapes that it gives. They never run.
    pub(super) fn trial(
        &mut self,
        fill: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<(Value, Vec<Value>)> {
        let yes = self.truth();
        let block = self.region(&[], |reader, _| Ok([fill(reader)?, vec![yes]].concat()))?;
        let selector = self.constant(Dense::from_bits(Elem::I32, &[], [0]));
        let new = self.with_open_shapes("stablehlo.case", &[selector], self.graph.returned(block), &[block]);
        let mut results = self.add(new.with(TRIAL, Attr::Unit));
        Ok((results.pop().expect("the truth"), results))
    }

    pub(super) fn scan(&mut self, draft: &Draft<'a>) -> Result<Vec<Value>> {
        let body = subgraph(draft, "body")?;
        let scanned_count = draft.attrs.int("num_scan_inputs").unwrap_or(0);
        ensure!(
            (1..=draft.operands.len() as i64).contains(&scanned_count),
            "a Scan needs an operand to scan"
        );
        let (firsts, scanned) = draft.operands.split_at(draft.operands.len() - scanned_count as usize);
        ensure!(body.outputs.len() >= firsts.len(), "the loop's body must give {} values", firsts.len());
        let stackings = |side: &str, count: usize| {
            let item =
                |what: &str, at: usize| draft.attrs.ints(&format!("scan_{side}_{what}"))?.get(at).copied();
            let stacking = |at| Stacking {
                axis: item("axes", at).unwrap_or(0),
                is_reversed: item("directions", at) == Some(1),
            };
            Vec::from_iter((0..count).map(stacking))
        };
        let inputs = stackings("input", scanned.len());
        let outputs = stackings("output", body.outputs.len() - firsts.len());
        let axes = Attr::Ints(inputs.iter().map(|input| input.axis).collect());
        let count = self.helper("onnx._Height", scanned, [("axes", axes)])?;
        let step = |reader: &mut Self, round: Value, carried: &[Value]| {
            let mut arguments = carried.to_vec();
            for (&stack, stacking) in scanned.iter().zip(&inputs) {
                arguments.push(reader.helper("onnx._Read", &[stack, round], stacking.attrs())?);
            }
            reader.subgraph(body, &arguments)
        };
        let samples = self.samples(count, firsts, &step)?;
        self.stacking_loop(count, firsts, &samples, &outputs, &step)
    }

    pub(super) fn flex_attention(&mut self, draft: &Draft<'a>) -> Result<Vec<Value>> {
        let [query, key, value] = draft.operands[..] else { bail!("FlexAttention needs three operands") };
        let scale = draft.attrs.get("scale").cloned().unwrap_or(Attr::float(0.0, Elem::F32));
        let wide = if self.graph.ty(query).elem() == Some(Elem::F64) { Elem::F64 } else { Elem::F32 };
        let to = draft.attrs.get("softmax_precision").cloned().unwrap_or(Attr::Type(Type::Scalar(wide)));
        let modified = |reader: &mut Self, name: &str, x: Value| match draft.subgraph(name) {
            Some(graph) => {
                let [y] = reader.subgraph(graph, &[x])?[..] else { bail!("`{name}` must give one value") };
                Ok(y)
            }
            None => Ok(x),
        };
        let scores = self.helper("onnx._Scores", &[query, key], [("scale", scale), ("to", to)])?;
        let scores = modified(self, "score_mod", scores)?;
        let shares = self.helper("onnx.Softmax", &[scores], [])?;
        let shares = modified(self, "prob_mod", shares)?;
        Ok(vec![self.helper("onnx._Weighed", &[value, shares], [])?])
    }

    /// Runs `count` rounds, and gives the last carried values and the stacks. The items have the shapes of the `samples`.
    /// Stacks beyond the `stackings` grow along their first dimension.
    pub(super) fn stacking_loop(
        &mut self,
        count: Value,
        firsts: &[Value],
        samples: &[Value],
        stackings: &[Stacking],
        step: Step<'_, 'a>,
    ) -> Result<Vec<Value>> {
        let (carried_count, mut firsts) = (firsts.len(), firsts.to_vec());
        let mut stackings = stackings.to_vec();
        stackings.resize(samples.len(), Stacking::default());
        for (&sample, stacking) in samples.iter().zip(&stackings) {
            firsts.push(self.helper("onnx._Stack", &[sample, count], stacking.attrs())?);
        }
        let count = self.helper("onnx._Known", &[count], [])?;
        let mut results = self.counted_loop(count, false, &firsts, &|reader, round, all| {
            let (carried, stacks) = all.split_at(carried_count);
            let mut results = step(reader, round, carried)?;
            for ((item, &stack), stacking) in results[carried_count..].iter_mut().zip(stacks).zip(&stackings)
            {
                *item = reader.helper("onnx._Write", &[stack, round, *item], stacking.attrs())?;
            }
            Ok(results)
        })?;
        Ok(results.split_off(1))
    }

    /// Gives the number of rounds, and then what the loop carries. If it `may_stop`, the first of that says whether it goes on.
    fn counted_loop(
        &mut self,
        limit: Value,
        may_stop: bool,
        firsts: &[Value],
        step: Step<'_, 'a>,
    ) -> Result<Vec<Value>> {
        let firsts = [&[self.first_round()], firsts].concat();
        let condition = self.region(&firsts, |reader, arguments| {
            let is_early = reader.helper("onnx.Less", &[arguments[0], limit], [])?;
            Ok(vec![if may_stop {
                reader.helper("onnx.And", &[is_early, arguments[1]], [])?
            } else {
                is_early
            }])
        })?;
        let body = self.region(&firsts, |reader, arguments| {
            let next = reader.next_round(arguments[0]);
            reader.rounds.push(arguments[0]);
            let carried = step(reader, arguments[0], &arguments[1..])?;
            reader.rounds.pop();
            Ok([vec![next], carried].concat())
        })?;
        let new = self.while_op(&firsts, [condition, body])?;
        Ok(self.add(new))
    }

    pub(super) fn while_op(&self, firsts: &[Value], [condition, body]: [Block; 2]) -> Result<NewOp> {
        ensure!(
            self.open_types(self.graph.returned(body)) == self.open_types(firsts),
            "the loop's body changes the type of a value"
        );
        Ok(self.with_open_shapes("stablehlo.while", firsts, firsts, &[condition, body]))
    }

    pub(super) fn truth(&mut self) -> Value {
        self.constant(Dense::from_bits(Elem::Bool, &[], [1]))
    }

    pub(super) fn first_round(&mut self) -> Value {
        self.constant(Dense::from_bits(Elem::I64, &[], [0]))
    }

    pub(super) fn next_round(&mut self, round: Value) -> Value {
        let one = self.constant(Dense::from_bits(Elem::I64, &[], [1]));
        self.add(NewOp::new("onnx.Add", [round, one], [Type::tensor([], Elem::I64)]))[0]
    }

    fn open_types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.graph.ty(value).with_dims(None)).collect()
    }

    /// A block whose arguments are `like` these values.
    pub(super) fn region(
        &mut self,
        like: &[Value],
        fill: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Block> {
        let block = self.graph.add_block(self.open_types(like));
        let outer = std::mem::replace(&mut self.block, block);
        let arguments = self.graph.arguments(block).to_vec();
        self.pass_on_sequences(like, &arguments);
        let results = fill(self, &arguments)?;
        self.add(NewOp::new("stablehlo.return", results, []));
        self.block = outer;
        Ok(block)
    }

    fn with_open_shapes(&self, name: &str, operands: &[Value], like: &[Value], blocks: &[Block]) -> NewOp {
        let new = NewOp::new(name, operands, self.open_types(like)).with(OPEN_SHAPES, Attr::Unit);
        NewOp { regions: blocks.iter().map(|&block| vec![block]).collect(), ..new }
    }
}

pub(super) fn subgraph<'a>(draft: &Draft<'a>, name: &str) -> Result<&'a Subgraph> {
    let Some(graph) = draft.subgraph(name) else { bail!("{} needs its `{name}`", draft.name) };
    Ok(graph)
}
