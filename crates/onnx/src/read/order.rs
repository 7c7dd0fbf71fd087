//! Which nodes a graph's outputs need, and in what order. Edited models often list theirs in another.

use crate::proto::Node;
use rustc_hash::FxHashMap;

/// The names that a node reads, and those that its subgraphs do.
pub fn names_read<'a>(node: &'a Node, names: &mut Vec<&'a str>) {
    names.extend(node.inputs.iter().map(String::as_str));
    for graph in node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref()) {
        graph.nodes.iter().for_each(|inner| names_read(inner, names));
        names.extend(graph.outputs.iter().map(|output| &*output.name));
    }
}

/// Each node comes after those that it reads, unless they form a cycle, and else keeps its place.
pub fn needed<'a>(nodes: &'a [Node], outputs: &[&str]) -> Vec<&'a Node> {
    let mut makers = FxHashMap::default();
    for (place, node) in nodes.iter().enumerate() {
        makers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (&**name, place)));
    }
    let makers_of =
        |names: &[&str]| Vec::from_iter(names.iter().filter_map(|name| makers.get(name).copied()));
    let sources = Vec::from_iter(nodes.iter().map(|node| {
        let mut names = vec![];
        names_read(node, &mut names);
        makers_of(&names)
    }));
    let mut places = sources_first(&sources, &makers_of(outputs));
    places.sort_unstable();
    sources_first(&sources, &places).into_iter().map(|place| &nodes[place]).collect()
}

fn sources_first(sources: &[Vec<usize>], roots: &[usize]) -> Vec<usize> {
    let (mut order, mut is_seen) = (vec![], vec![false; sources.len()]);
    let mut pending = Vec::from_iter(roots.iter().rev().map(|&root| (root, false)));
    while let Some((place, is_ready)) = pending.pop() {
        if is_ready {
            order.push(place);
        } else if !std::mem::replace(&mut is_seen[place], true) {
            pending.push((place, true));
            pending.extend(sources[place].iter().map(|&source| (source, false)));
        }
    }
    order
}
