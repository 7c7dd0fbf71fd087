//! Computes equal values once, and unused ones not at all.

use cwise_ir::table::Table;
use cwise_ir::{Attrs, Block, Graph, Name, Op, Result, Type, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use std::hash::BuildHasher;

pub fn cse(graph: &mut Graph, table: &Table) -> Result<()> {
    for func in graph.ops(graph.top()).collect::<Vec<_>>() {
        for body in graph.regions(func).concat() {
            merge(graph, table, body, &mut vec![]);
        }
    }
    remove_dead_code(graph, table)
}

pub fn remove_dead_code(graph: &mut Graph, table: &Table) -> Result<()> {
    for op in graph.walk(graph.top()).into_iter().rev() {
        if graph.results(op).iter().all(|&result| graph.uses(result).is_empty()) && is_pure(graph, table, op)
        {
            graph.erase(op);
        }
    }
    Ok(())
}

pub(crate) fn is_pure(graph: &Graph, table: &Table, op: Op) -> bool {
    let has_trait = |op: Op, name: &str| table.get(graph.name(op)).is_some_and(|row| row.has_trait(name));

    // TensorFlow says so of an op that has no row.
    let is_stateless =
        |op: Op| graph.attrs(op).bool("is_stateless") == Some(true) && table.number(graph.name(op)).is_none();
    let has_no_effect = |op: Op| has_trait(op, "pure") || is_stateless(op);
    has_no_effect(op) && graph.nested(op).all(|op| has_no_effect(op) || has_trait(op, "terminator"))
}

/// All that decides an op's results, written out so that equal ops give equal lists.
#[derive(PartialEq, Eq, Hash)]
enum Token {
    Op(Name, Attrs),
    Outer(Value),
    /// A value that the op's regions define, by its number among them.
    Inner(usize),
    Defines(Type),
    Block,
}

/// There is none for an op with regions within regions, which is rarely repeated and costly to compare.
fn key(graph: &Graph, table: &Table, op: Op) -> Option<Vec<Token>> {
    let (mut tokens, mut inner) = (vec![], FxHashMap::default());
    let mut write = |op: Option<Op>, defined: &[Value]| {
        tokens.push(op.map_or(Token::Block, |op| Token::Op(graph.name(op).clone(), graph.attrs(op).clone())));
        let mut operands = op.map_or(vec![], |op| graph.operands(op).to_vec());
        if op.and_then(|op| table.get(graph.name(op))).is_some_and(|row| row.has_trait("commutative")) {
            operands.sort();
        }
        tokens.extend(
            operands.iter().map(|value| inner.get(value).map_or(Token::Outer(*value), |&n| Token::Inner(n))),
        );
        for &value in defined {
            inner.insert(value, inner.len());
            tokens.push(Token::Defines(graph.ty(value).clone()));
        }
    };
    write(Some(op), graph.results(op));
    for &block in graph.regions(op).iter().flatten() {
        write(None, graph.arguments(block));
        for op in graph.ops(block) {
            graph.regions(op).is_empty().then(|| write(Some(op), graph.results(op)))?;
        }
    }
    is_pure(graph, table, op).then_some(tokens)
}

/// A hash that equal ops share. Most ops have no equal, and need no more than this.
fn digest(graph: &Graph, table: &Table, op: Op) -> Option<u64> {
    if !graph.regions(op).is_empty() {
        return key(graph, table, op).map(|key| FxBuildHasher.hash_one(key));
    }
    let row = table.get(graph.name(op));
    let mut operands = SmallVec::<[Value; 4]>::from_slice(graph.operands(op));
    if row.is_some_and(|row| row.has_trait("commutative")) {
        operands.sort();
    }
    let ty = graph.results(op).first().map(|&result| graph.ty(result));
    is_pure(graph, table, op).then(|| FxBuildHasher.hash_one((graph.name(op), graph.attrs(op), operands, ty)))
}

/// `scopes` has the ops seen so far in each block around this one, by their digests.
fn merge(
    graph: &mut Graph,
    table: &Table,
    block: Block,
    scopes: &mut Vec<FxHashMap<u64, SmallVec<[Op; 1]>>>,
) {
    let depth = scopes.len();
    scopes.push(FxHashMap::default());
    for op in graph.ops(block).collect::<Vec<_>>() {
        for inner in graph.regions(op).concat() {
            merge(graph, table, inner, scopes);
        }
        let Some(digest) = digest(graph, table, op) else { continue };
        let mut alike = scopes.iter().filter_map(|scope| scope.get(&digest)).flatten();
        match alike.find(|&&earlier| key(graph, table, earlier) == key(graph, table, op)) {
            Some(&earlier) => {
                let results = graph.results(earlier).to_vec();
                graph.replace(op, &results)
            }
            None => scopes[depth].entry(digest).or_default().push(op),
        }
    }
    scopes.pop();
}
