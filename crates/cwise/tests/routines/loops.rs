//! What is left in a loop's body.

use crate::{gives, model};
use cwise::Options;

/// Five rounds that carry `%x`, `%w`, which never changes, and `%spare`, which nothing needs.
fn looped(x: &str, body: &str) -> String {
    format!(
        "(%x0: {x}, %w0: <4>) -> {x} {{
           %zero = stablehlo.constant dense<0> : <i32>
           %r:4 = stablehlo.while(%i = %zero, %x = %x0, %w = %w0, %spare = %w0) : <i32>, {x}, <4>, <4>
           cond {{
             %n = stablehlo.constant dense<5> : <i32>
             %go = stablehlo.compare LT, %i, %n : (<i32>, <i32>) -> <i1>
             stablehlo.return %go : <i1>
           }} do {{
             {body}
             %one = stablehlo.constant dense<1> : <i32>
             %j = stablehlo.add %i, %one : <i32>
             %wasted = stablehlo.tanh %spare : <4>
             stablehlo.return %j, %next, %w, %wasted : <i32>, {x}, <4>, <4>
           }}
           return %r#1 : {x} }}"
    )
}

#[test]
fn dead_values_go_and_invariant_work_leaves_but_broadcasts_stay() {
    let body = "%root = stablehlo.sqrt %w : <4>
        %wide = stablehlo.broadcast_in_dim %root, dims = [1] : (<4>) -> <1000x4>
        %rows = stablehlo.iota dim = 0 : <1000x4>
        %step = stablehlo.multiply %wide, %rows : <1000x4>
        %next = stablehlo.subtract %step, %x : <1000x4>";
    let text = looped("<1000x4>", body);
    let mut options = Options::default();
    options.strict = true;
    let (graph, _) = model(&text).lowered(&options).unwrap();
    let op = graph.walk(graph.top()).into_iter().find(|&op| &**graph.name(op) == "stablehlo.while").unwrap();
    let names = graph.ops(graph.regions(op)[1][0]).map(|op| graph.name(op).trim_start_matches("stablehlo."));
    let work: Vec<&str> = names.filter(|name| !["constant", "iota", "return"].contains(name)).collect();
    assert_eq!(
        (graph.operands(op).len(), &work[..]),
        (2, &["broadcast_in_dim", "multiply", "subtract", "add"][..])
    );
    let want: Vec<f64> = (0..4000).map(|at| f64::from(at / 4 * (at % 4) - 1)).collect();
    gives(&text, &[&[1.0; 4000], &[0.0, 1.0, 4.0, 9.0]], &[&want]);
}

#[test]
fn updating_a_slice_of_a_carried_tensor_costs_the_slice() {
    let body = "%row = stablehlo.dynamic_slice %x, %i, %zero, sizes = [1, 1000] : (<1000x1000>, <i32>, <i32>) -> <1x1000>
        %turned = stablehlo.reverse %row, dims = [1] : <1x1000>
        %next = stablehlo.dynamic_update_slice %x, %turned, %i, %zero : (<1000x1000>, <1x1000>, <i32>, <i32>) -> <1000x1000>";
    let (graph, function) = model(&looped("<1000x1000>", body)).lowered(&Options::default()).unwrap();
    let target = cwise_machine::Cpu::ALL[0].target();
    let options = cwise_schedule::Options::new(target, 2);
    let schedule = cwise_schedule::schedule(&graph, function, &options).unwrap();
    // The input is copied to the output before the loop. After that, there is no room for another copy.
    let is_whole_copy = |kernel: &&cwise_schedule::KernelInfo| kernel.bytes >= 8_000_000;
    assert_eq!(schedule.kernels.iter().filter(is_whole_copy).count(), 1, "{:?}", schedule.kernels);
    assert!(
        is_whole_copy(&&schedule.kernels[0]) && schedule.arena_bytes < 100_000,
        "{}",
        schedule.arena_bytes
    );
}
