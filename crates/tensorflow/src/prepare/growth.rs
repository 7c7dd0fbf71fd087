//! Finds how long a loop can make its lists, so that they get their room before it and keep their shapes in it.
//!
//! If each length and index is at most `rise` more than the greatest that the round began with, and a counter ends the
//! loop, then none exceeds the greatest first value by more than `rise` for each round.
//!
//! A loop without such a counter runs from the host. So that this does not copy its lists in every round, each round is
//! followed by a *stint*: a copy of the loop that also ends after about as many rounds as its lists are long.

use super::Builder;
use cwise_ir::{Attr, Block, Def, Elem, Graph, NewOp, Op, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many ops back a count is followed.
const MAX_DEPTH: u32 = 64;
/// The same for a condition, which is followed as a tree.
const MAX_CONDITION_DEPTH: u32 = 8;

/// A loop whose blocks are built, and whose op is not.
pub struct Loop<'a> {
    pub blocks: [Block; 2],
    pub firsts: &'a [Value],
    /// Values with a lower number than this come from outside.
    pub first_inner: usize,
}

/// How a loop's lists grow.
pub struct Rate {
    rise: i64,
    /// The values from outside that a length may start from, and the greatest of the constants.
    starts: Vec<Value>,
    greatest: i64,
    /// The first value and the limit of each counter that ends the loop.
    counters: Vec<[Value; 2]>,
}

impl Rate {
    pub fn is_bounded(&self) -> bool {
        !self.counters.is_empty()
    }
}

struct Growth<'a> {
    graph: &'a Graph,
    it: &'a Loop<'a>,
    /// The loop's values that have been met, and those of them that are yet to be followed.
    slots: FxHashSet<usize>,
    pending: Vec<usize>,
    /// The values from outside that have been met, and the greatest of the constants.
    starts: Vec<Value>,
    greatest: i64,
    rises: FxHashMap<Value, Option<i64>>,
}

fn constant(graph: &Graph, value: Value) -> Option<i64> {
    let numbers = graph.attrs(graph.producer(value)?).dense("value")?;
    let is_number = numbers.count() == 1 && (numbers.elem().is_integer() || numbers.elem() == Elem::Bool);
    is_number.then(|| numbers.integers()[0])
}

/// The name and operands of the op that makes a value. Flex lists are counted by TFLite's ops, which get TensorFlow's names.
fn made(graph: &Graph, value: Value) -> Option<(&str, &[Value])> {
    let op = graph.producer(value)?;
    let name = match &**graph.name(op) {
        "tfl.add" | "tf.Add" => "tf.AddV2",
        "tfl.sub" => "tf.Sub",
        "tfl.less" => "tf.Less",
        "tfl.less_equal" => "tf.LessEqual",
        "tfl.greater" => "tf.Greater",
        "tfl.greater_equal" => "tf.GreaterEqual",
        "tfl.logical_and" => "tf.LogicalAnd",
        "tfl.maximum" => "tf.Maximum",
        "tfl.minimum" => "tf.Minimum",
        "tfl.cast" => "tf.Cast",
        "tfl.select" | "tfl.select_v2" => "tf.SelectV2",
        name => name,
    };
    Some((name, graph.operands(op)))
}

/// What each branch gives for a result of a branching op.
fn alternatives(graph: &Graph, value: Value) -> Vec<Value> {
    let Def::Result(op, at) = graph.def(value) else { return vec![] };
    graph.regions(op).iter().map(|region| graph.returned(region[0])[at as usize]).collect()
}

/// The comparisons `a < b` or `a <= b` that hold where `holds` does.
fn comparisons(graph: &Graph, holds: Value, depth: u32) -> Vec<[Value; 2]> {
    let all = |values: &[Value]| values.iter().flat_map(|&x| comparisons(graph, x, depth + 1)).collect();
    match made(graph, holds).filter(|_| depth < MAX_CONDITION_DEPTH) {
        Some(("tf.ToBool" | "tf.LogicalAnd" | "tf.Squeeze" | "stablehlo.reshape", operands)) => all(operands),
        Some(("tf.Less" | "tf.LessEqual", &[a, b]) | ("tf.Greater" | "tf.GreaterEqual", &[b, a])) => {
            vec![[a, b]]
        }
        // Python's `and` is a branch whose other side is false.
        Some(("stablehlo.if", &[selector])) => {
            let [yes, no] = alternatives(graph, holds)[..] else { return vec![] };
            let is_selector = made(graph, selector).is_some_and(|(_, operands)| operands == [no]);
            if is_selector || constant(graph, no) == Some(0) { all(&[selector, yes]) } else { vec![] }
        }
        _ => vec![],
    }
}

impl Growth<'_> {
    /// The most that a term can add.
    fn step(&self, term: Value) -> Option<i64> {
        match made(self.graph, term)? {
            ("tf.Cast", &[x]) if self.graph.ty(x).elem() == Some(Elem::Bool) => Some(1),
            _ => Some(constant(self.graph, term)?.max(0)),
        }
    }

    fn rise(&mut self, value: Value, depth: u32) -> Option<i64> {
        if let Some(&rise) = self.rises.get(&value) {
            return rise;
        }
        let rise = if depth < MAX_DEPTH { self.new_rise(value, depth) } else { None };
        self.rises.insert(value, rise);
        rise
    }

    fn new_rise(&mut self, value: Value, depth: u32) -> Option<i64> {
        let graph = self.graph;
        graph.ty(value).elem().filter(|elem| elem.is_integer())?;
        if let Some(number) = constant(graph, value) {
            self.greatest = self.greatest.max(number);
            return Some(0);
        }
        if value.index() < self.it.first_inner {
            self.starts.push(value);
            return Some(0);
        }
        if let Some(slot) = graph.arguments(self.it.blocks[1]).iter().position(|&argument| argument == value)
        {
            self.pending.extend(self.slots.insert(slot).then_some(slot));
            return Some(0);
        }
        let (sources, step) = match made(graph, value)? {
            ("tf.AddV2", &[x, term] | &[term, x]) if let Some(step) = self.step(term) => (vec![x], step),
            ("tf.Sub", &[x, term]) if constant(graph, term)? >= 0 => (vec![x], 0),
            ("tf.Maximum" | "tf.Minimum" | "tf.Cast", sources) | ("tf.SelectV2", [_, sources @ ..]) => {
                (sources.to_vec(), 0)
            }
            ("stablehlo.if" | "stablehlo.case", _) => (alternatives(graph, value), 0),
            _ => return None,
        };
        sources
            .into_iter()
            .try_fold(0, |most: i64, x| Some(most.max(self.rise(x, depth + 1)?)))?
            .checked_add(step)
    }

    /// The first value and the limit of each counter that goes up in every round, and ends the loop.
    fn counters(&self) -> Vec<[Value; 2]> {
        let graph = self.graph;
        let [condition, body] = self.it.blocks;
        let counter = |[counter, limit]: [Value; 2]| {
            let slot = graph.arguments(condition).iter().position(|&argument| argument == counter)?;
            let ("tf.AddV2", &[a, b]) = made(graph, graph.returned(body)[slot])? else { return None };
            let goes_up =
                |x: Value, step: Value| x == graph.arguments(body)[slot] && constant(graph, step) > Some(0);
            let is_outside = limit.index() < self.it.first_inner || constant(graph, limit).is_some();
            (is_outside && (goes_up(a, b) || goes_up(b, a))).then_some([self.it.firsts[slot], limit])
        };
        comparisons(graph, graph.returned(condition)[0], 0).into_iter().filter_map(counter).collect()
    }
}

impl Builder<'_> {
    /// That of a loop with these `writes`, if it has some and they can be followed.
    pub(super) fn rate_of_growth(&self, it: &Loop, writes: &[Op]) -> Option<Rate> {
        let graph = &*self.graph;
        let (slots, pending, starts, rises) = Default::default();
        let mut growth = Growth { graph, it, slots, pending, starts, greatest: 0, rises };
        let mut rise = 0;
        for &write in writes {
            let [.., length, _] = *graph.operands(write) else { return None };
            rise = rise.max(growth.rise(length, 0)?);
        }
        while let Some(slot) = growth.pending.pop() {
            growth.rise(it.firsts[slot], 0)?;
            rise = rise.max(growth.rise(graph.returned(it.blocks[1])[slot], 0)?);
        }
        let counters = growth.counters();
        (!writes.is_empty()).then_some(Rate {
            rise,
            starts: growth.starts,
            greatest: growth.greatest,
            counters,
        })
    }

    /// Makes a loop a stint, by one more carried value. Gives the first of that.
    pub(super) fn count_stint(&mut self, it: &Loop, rate: &mut Rate) -> Value {
        let number = Type::tensor([], Elem::I32);
        let first = self.count(0);
        let rounds = self.add(NewOp::new("tf._Stint", &rate.starts[..], [number.clone()]))[0];
        let [condition, body] = it.blocks;
        let [tested, counted] = it.blocks.map(|block| self.graph.add_argument(block, number.with_dims(None)));
        self.return_anew(condition, |builder, verdict| {
            let truth = [Type::tensor([], Elem::Bool)];
            let is_early = builder.add(NewOp::new("tf.Less", [tested, rounds], truth.clone()))[0];
            builder.add(NewOp::new("tf.LogicalAnd", [verdict[0], is_early], truth))
        });
        self.return_anew(body, |builder, nexts| [nexts, vec![builder.plus(counted, 1)]].concat());
        // It is at least each start, and takes few values, so that few shapes are compiled.
        rate.starts = vec![rounds];
        rate.counters = vec![[first, rounds]];
        first
    }

    fn return_anew(&mut self, block: Block, change: impl FnOnce(&mut Self, Vec<Value>) -> Vec<Value>) {
        let values = self.reopen(block);
        let values = self.within(block, |builder| Ok(change(builder, values))).expect("it cannot fail");
        self.end(block, values);
    }

    /// Tells the `writes` in a bounded loop how many items their lists can reach, and gives that number.
    pub(super) fn make_room(&mut self, it: &Loop, rate: Rate, writes: &[Op]) -> Value {
        let operands = [rate.counters.concat(), rate.starts].concat();
        let mut room = NewOp::new("tf._Room", operands, [Type::tensor([], Elem::I32)])
            .with("counters", Attr::int(rate.counters.len() as i64))
            .with("rise", Attr::int(rate.rise))
            .with("start", Attr::int(rate.greatest));
        // A limit may be a constant of the condition's own.
        for operand in room.operands.iter_mut().filter(|operand| operand.index() >= it.first_inner) {
            if let Some(op) =
                self.graph.producer(*operand).filter(|&op| self.graph.block_of(op) != Some(self.block))
            {
                *operand = self.add(self.graph.like(op, []))[0];
            }
        }
        let room = self.add(room)[0];
        for &write in writes {
            self.graph.set_operand(write, self.graph.operands(write).len() - 1, room);
        }
        room
    }
}
