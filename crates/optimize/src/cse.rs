//! Computes equal values once, and unused ones not at all.

use cwise_ir::table::Table;
use cwise_ir::{Attrs, Block, Graph, Name, Op, Result, Type, Value};
use rustc_hash::FxHashMap;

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

/// `scopes` has the ops seen so far in each block around this one.
fn merge(graph: &mut Graph, table: &Table, block: Block, scopes: &mut Vec<FxHashMap<Vec<Token>, Op>>) {
    let depth = scopes.len();
    scopes.push(FxHashMap::default());
    for op in graph.ops(block).collect::<Vec<_>>() {
        for inner in graph.regions(op).concat() {
            merge(graph, table, inner, scopes);
        }
        let Some(key) = key(graph, table, op) else { continue };
        match scopes.iter().find_map(|scope| scope.get(&key)) {
            Some(&earlier) => {
                let results = graph.results(earlier).to_vec();
                graph.replace(op, &results)
            }
            None => _ = scopes[depth].insert(key, op),
        }
    }
    scopes.pop();
}
