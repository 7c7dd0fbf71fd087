//! Loops that use sequences.
//!
//! A sequence is a list of values that only lowering knows (`ops/sequences.ops`), so no loop that runs can carry one. Such a
//! loop is read in two forms, and a trial of one round chooses between them. If the round keeps all shapes, and only appends
//! to the sequences that it is handed, what it appends is stacked like a scan output. Else the loop is unrolled.

use super::control::{Step, subgraph};
use super::node::Draft;
use super::{Reader, order};
use crate::proto::Node;
use cwise_ir::{Attr, Result, Type, Value, bail, ensure};
use cwise_stablehlo::UNROLLED;

impl<'a> Reader<'a> {
    pub(super) fn has_sequence(&self, values: &[Value]) -> bool {
        values.iter().any(|value| self.sequences.contains(value))
    }

    /// Whether a node or one of its subgraphs takes a sequence from around it.
    pub(super) fn reads_sequence(&self, node: &Node) -> bool {
        let mut names = vec![];
        order::names_read(node, &mut names);
        !self.sequences.is_empty()
            && names.iter().any(|name| self.value(name).is_ok_and(|x| self.has_sequence(&[x])))
    }

    /// Notes that each of the `heirs` is a sequence if its source is.
    pub(super) fn pass_on_sequences(&mut self, sources: &[Value], heirs: &[Value]) {
        for (source, &heir) in sources.iter().zip(heirs) {
            if self.sequences.contains(source) {
                self.sequences.insert(heir);
            }
        }
    }

    pub(super) fn sequence_map(&mut self, draft: &Draft<'a>) -> Result<Vec<Value>> {
        let body = subgraph(draft, "body")?;
        let sequences = Vec::from_iter(draft.operands.iter().copied().filter(|&x| self.has_sequence(&[x])));
        ensure!(!sequences.is_empty(), "a SequenceMap needs a sequence");
        let count = self.helper("onnx._CommonLength", &sequences, [])?;
        let items_of = |reader: &mut Self, round: Value| {
            let mut arguments = draft.operands.clone();
            for argument in arguments.iter_mut().filter(|x| sequences.contains(x)) {
                *argument = reader.helper("onnx.SequenceAt", &[*argument, round], [])?;
            }
            reader.subgraph(body, &arguments)
        };
        // Only the types of these are used.
        let (_, samples) = self.trial(|reader| items_of(reader, count))?;
        let firsts = [vec![self.truth()], self.empty_sequences(&samples)?].concat();
        let step = |reader: &mut Self, round: Value, carried: &[Value]| {
            let items = items_of(reader, round)?;
            Ok([vec![carried[0]], reader.appended(&carried[1..], &items)?].concat())
        };
        Ok(self.sequence_loop(count, &firsts, &step)?.split_off(1))
    }

    /// Gives the last carried values, of which the first says whether to go on, and then the stacks.
    pub(super) fn sequence_loop(
        &mut self,
        limit: Value,
        firsts: &[Value],
        step: Step<'_, 'a>,
    ) -> Result<Vec<Value>> {
        let outer = std::mem::replace(&mut self.may_be_unrolled, true);
        let (sequences, tensors) = self.apart(firsts, firsts);
        // A step that carries only the tensors. Its first items are what it appends to each sequence.
        let appending = |reader: &mut Self, round: Value, carried: &[Value]| {
            let earlier = reader.unknown(&sequences)?;
            let arguments = reader.together(firsts, &earlier, carried);
            let mut nexts = step(reader, round, &arguments)?;
            let items = nexts.split_off(firsts.len());
            let (longer, mut results) = reader.apart(firsts, &nexts);
            for (longer, earlier) in longer.into_iter().zip(earlier) {
                results.push(reader.helper("onnx._Added", &[longer, earlier], [])?);
            }
            Ok([results, items].concat())
        };
        let (fits, mut samples) = self.trial(|reader| {
            let (round, carried) = (reader.unknown(&[limit])?[0], reader.unknown(&tensors)?);
            let mut results = appending(reader, round, &carried)?;
            for (next, first) in results.iter_mut().zip(carried) {
                *next = reader.helper("onnx._Unchanged", &[*next, first], [])?;
            }
            Ok(results)
        })?;
        let samples = samples.split_off(tensors.len());
        let rolled = self.region(&[], |reader, _| {
            let (count, mut lasts) = reader.stopping_loop(limit, &tensors, &appending)?;
            if !samples.is_empty() {
                lasts = reader.stacking_loop(count, &tensors, &samples, &[], &appending)?;
            }
            let stacks = lasts.split_off(firsts.len());
            let mut additions = lasts.split_off(tensors.len());
            for (added, &sequence) in additions.iter_mut().zip(&sequences) {
                *added = reader.helper("onnx._Extend", &[sequence, *added], [])?;
            }
            Ok([reader.together(firsts, &additions, &lasts), stacks].concat())
        })?;
        let has_stacks = samples.len() > sequences.len();
        let unrolled = self.region(&[], |reader, _| {
            let samples = if has_stacks { reader.tried_samples(firsts, step)? } else { vec![] };
            reader.unrolled_loop(limit, firsts, &samples, step)
        })?;
        self.may_be_unrolled = outer;
        self.choice(fits, [rolled, unrolled], None)
    }

    /// Gathers the items in sequences of their own. The `samples` stand for them if no round runs.
    fn unrolled_loop(
        &mut self,
        limit: Value,
        firsts: &[Value],
        samples: &[Value],
        step: Step<'_, 'a>,
    ) -> Result<Vec<Value>> {
        let limit = self.helper("onnx._Known", &[limit], [])?;
        let head = |reader: &mut Self, round: Value, goes_on: Value| -> Result<Vec<Value>> {
            let round = reader.helper("onnx._Known", &[round], [])?;
            Ok(vec![reader.helper("onnx._GoesOn", &[goes_on, round, limit], [])?, round])
        };
        let zero = self.first_round();
        let all = [head(self, zero, firsts[0])?, firsts.to_vec(), self.empty_sequences(samples)?].concat();
        let condition = self.region(&all, |_, arguments| Ok(vec![arguments[0]]))?;
        let body = self.region(&all, |reader, arguments| {
            let (round, (carried, gathered)) = (arguments[1], arguments[2..].split_at(firsts.len()));
            reader.rounds.push(round);
            let mut nexts = step(reader, round, carried)?;
            reader.rounds.pop();
            let items = nexts.split_off(firsts.len());
            let next = reader.next_round(round);
            Ok([head(reader, next, nexts[0])?, nexts, reader.appended(gathered, &items)?].concat())
        })?;
        let new = self.while_op(&all, [condition, body])?.with(UNROLLED, Attr::int(0));
        let mut results = self.add(new);
        let nexts = self.graph.returned(body).to_vec();
        self.pass_on_sequences(&nexts, &results);
        for (gathered, &sample) in results[2 + firsts.len()..].iter_mut().zip(samples) {
            *gathered = self.helper("onnx._Stacked", &[*gathered, sample], [])?;
        }
        Ok(results.split_off(2))
    }

    /// The `values` in whose places `like` has sequences, and the others.
    fn apart(&self, like: &[Value], values: &[Value]) -> (Vec<Value>, Vec<Value>) {
        let those = |are_sequences: bool| {
            let pairs = like.iter().zip(values).filter(|(x, _)| self.sequences.contains(x) == are_sequences);
            Vec::from_iter(pairs.map(|(_, &value)| value))
        };
        (those(true), those(false))
    }

    /// Undoes [`Self::apart`].
    fn together(&self, like: &[Value], sequences: &[Value], tensors: &[Value]) -> Vec<Value> {
        let (mut sequences, mut tensors) = (sequences.iter(), tensors.iter());
        let next = |x| if self.sequences.contains(x) { sequences.next() } else { tensors.next() };
        like.iter().filter_map(next).copied().collect()
    }

    /// Values like these, of which lowering knows only the types.
    fn unknown(&mut self, like: &[Value]) -> Result<Vec<Value>> {
        let values =
            like.iter().map(|&x| self.helper("onnx._Unknown", &[x], [])).collect::<Result<Vec<_>>>()?;
        self.pass_on_sequences(like, &values);
        Ok(values)
    }

    fn empty_sequences(&mut self, samples: &[Value]) -> Result<Vec<Value>> {
        let empty = |&sample: &Value| {
            let Some(elem) = self.graph.ty(sample).elem() else { bail!("an output of the body is left out") };
            self.helper("onnx.SequenceEmpty", &[], [("dtype", Attr::Type(Type::Scalar(elem)))])
        };
        samples.iter().map(empty).collect()
    }

    fn appended(&mut self, sequences: &[Value], items: &[Value]) -> Result<Vec<Value>> {
        let pairs = sequences.iter().zip(items);
        pairs.map(|(&sequence, &item)| self.helper("onnx.SequenceInsert", &[sequence, item], [])).collect()
    }
}
