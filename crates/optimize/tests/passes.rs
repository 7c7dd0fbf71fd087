//! The passes that are plain Rust.

use cwise_ir::{Bytes, Dense, Elem, Graph, Type, text, verify};
use cwise_optimize::{cse, entry, fold, inline, select_entry, specialize};
use cwise_stablehlo::table;

/// `T` stands for `tensor<i32>`.
fn read(source: &str) -> Graph {
    let graph = text::parse(Bytes::new(source.replace('T', "tensor<i32>")), table()).unwrap();
    verify(&graph, table()).unwrap();
    graph
}

fn names(graph: &Graph) -> Vec<&str> {
    verify(graph, table()).unwrap();
    graph.walk(graph.top()).into_iter().filter_map(|op| graph.name(op).strip_prefix("stablehlo.")).collect()
}

/// Functions `f0` to `fN`, each of which calls the next `calls` times.
fn chain(length: usize, calls: usize) -> Graph {
    let link = |i: usize| {
        let body: String =
            (0..calls).map(|n| format!("%{} = call @f{}(%{n}) : (T) -> T\n", n + 1, i + 1)).collect();
        format!("func.func private @f{i}(%0: T) -> T {{ {body} return %{calls} : T }}\n")
    };
    let last =
        format!("func.func private @f{length}(%0: T) -> T {{ %1 = stablehlo.add %0, %0 : T return %1 : T }}");
    let mut graph = read(&((0..length).map(link).collect::<String>() + &last));
    select_entry(&mut graph, Some("f0")).unwrap();
    graph
}

#[test]
fn inlining_keeps_values_and_names_layers() {
    let mut graph = chain(3, 2);
    inline(&mut graph, table()).unwrap();
    assert_eq!(names(&graph), ["add"; 8]);
    assert_eq!(graph.location(graph.walk(graph.top())[1]).layer.as_deref(), Some("f1"));
    let input = Dense::from_bits(Elem::I32, &[], [3]);
    assert_eq!(
        cwise_reference::run(&graph, entry(&graph, None).unwrap(), &[input]).unwrap()[0].bits(),
        [3 << 8]
    );
}

#[test]
fn inlining_takes_long_chains_and_refuses_runaway_ones() {
    let mut graph = chain(10_000, 1);
    inline(&mut graph, table()).unwrap();
    assert_eq!(names(&graph), ["add"]);
    assert!(inline(&mut chain(100, 2), table()).unwrap_err().message.contains("would add more"));
    let mut graph = read("func.func @main() { call @main() : () -> () return }");
    assert!(inline(&mut graph, table()).unwrap_err().message.contains("calls itself"));
}

#[test]
fn an_unclear_entry_lists_the_choices() {
    let mut graph = read("func.func @a() { return } func.func @b() { return }");
    assert!(select_entry(&mut graph, None).unwrap_err().help.clone().unwrap().contains(r#""a", "b""#));
    select_entry(&mut graph, Some("b")).unwrap();
    assert_eq!(graph.symbol("a"), None);
}

#[test]
fn specializing_carries_sizes_through_loops() {
    let source = "func.func @main(%x: tensor<?xf32>, %p: tensor<i1>) -> tensor<?xf32> {
      %0 = stablehlo.while(%y = %x) : tensor<?xf32>
        cond { stablehlo.return %p : tensor<i1> } do { stablehlo.return %y : tensor<?xf32> }
      %1 = stablehlo.concatenate %0, %x, dim = 0 : tensor<?xf32>
      return %1 : tensor<?xf32> }";
    let mut graph = read(source);
    let x = graph.arguments(graph.regions(graph.symbol("main").unwrap())[0][0])[0];
    graph.set_type(x, Type::tensor([3], Elem::F32));
    specialize(&mut graph, table()).unwrap();
    let printed = text::print(&graph, table());
    assert!(printed.contains("-> tensor<6xf32> {") && !printed.contains('?'), "{printed}");
}

#[test]
fn equal_ops_merge_and_others_stay() {
    let reduce =
        |op: &str| format!("stablehlo.reduce(%x init: %y) applies stablehlo.{op} across dimensions = [] : T");
    let (or, xor) = (reduce("or"), reduce("xor"));
    let mut graph = read(&format!(
        "func.func @main(%x: T, %y: T) -> (T, T, T, T, T, T, T) {{
           %0 = stablehlo.add %x, %y : T       %1 = stablehlo.add %y, %x : T
           %2 = stablehlo.divide %x, %y : T    %3 = stablehlo.divide %y, %x : T
           %4 = {or} %5 = {or} %6 = {xor}
           %unused = stablehlo.abs %x : T
           stablehlo.custom_call @print(%x) : (T) -> ()
           return %0, %1, %2, %3, %4, %5, %6 : T, T, T, T, T, T, T }}"
    ));
    cse(&mut graph, table()).unwrap();
    let expected = "add divide divide reduce or return reduce xor return custom_call";
    assert_eq!(names(&graph).join(" "), expected);
}

#[test]
fn folding_never_expands_a_constant() {
    let ty = "tensor<2x1000000000000xi32>";
    let mut graph = read(&format!(
        "func.func @main() -> ({ty}, {ty}, tensor<1x2xi32>) {{
           %c = stablehlo.constant dense<[3, 4]> : tensor<2xi32>
           %0 = stablehlo.broadcast_in_dim %c, dims = [0] : {ty}
           %ten = stablehlo.constant dense<10> : {ty}
           %1 = stablehlo.multiply %0, %ten : {ty}
           %2 = stablehlo.iota dim = 1 : {ty}
           %3 = stablehlo.slice %1 [0:2, 7:8] : tensor<2x1xi32>
           %4 = stablehlo.transpose %3, dims = [1, 0] : tensor<1x2xi32>
           return %1, %2, %4 : {ty}, {ty}, tensor<1x2xi32> }}"
    ));
    fold(&mut graph, table()).unwrap();
    assert_eq!(names(&graph), ["constant", "iota", "constant"]);
    assert_eq!(graph.attrs(graph.walk(graph.top())[3]).dense("value").unwrap().bits(), [30, 40]);
}
