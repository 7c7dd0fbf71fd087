//! The evaluator against values worked out from the specification, without it.

use cwise_ir::{Bytes, text, verify};
use cwise_stablehlo::table;

/// `expression` is an op on `%0`, `%1`, ... without its types. Each constant is written `VALUE : SHAPExTYPE`.
#[track_caller]
fn check(expression: &str, operands: &[&str], expected: &str) {
    let split = |constant: &str| {
        let (value, ty) = constant.rsplit_once(" : ").unwrap();
        (format!("stablehlo.constant dense<{value}> : tensor<{ty}>"), format!("tensor<{ty}>"))
    };
    let (constants, types): (Vec<_>, Vec<_>) = operands.iter().map(|operand| split(operand)).unzip();
    let constants: String = constants.iter().enumerate().map(|(i, op)| format!("%{i} = {op}\n")).collect();
    let ((want, ty), types) = (split(expected), types.join(", "));
    let source = format!(
        "func.func @main() -> ({ty}, {ty}) {{ {constants} %want = {want}
           %got = {expression} : ({types}) -> {ty}
           return %got, %want : {ty}, {ty} }}"
    );
    let graph = text::parse(Bytes::new(source), table()).unwrap();
    verify(&graph, table()).unwrap();
    let results = cwise_reference::run(&graph, graph.symbol("main").unwrap(), &[]).unwrap();
    assert_eq!(results[0].to_string(), results[1].to_string());
}

#[track_caller]
fn binary(name: &str, ty: &str, [a, b, expected]: [&str; 3]) {
    let typed = |value: &str| format!("{value} : {ty}");
    check(&format!("stablehlo.{name} %0, %1"), &[&typed(a), &typed(b)], &typed(expected));
}

fn region(op: &str, elem: &str) -> String {
    let ty = format!("tensor<{elem}>");
    format!("({{ ^bb0(%a: {ty}, %b: {ty}): %r = stablehlo.{op} %a, %b : {ty} stablehlo.return %r : {ty} }})")
}

#[test]
fn integers_at_their_edges() {
    binary("divide", "4xi8", ["[7, -7, 5, -128]", "[2, 2, 0, -1]", "[3, -3, -1, -128]"]);
    binary("divide", "2xui8", ["[200, 5]", "[3, 0]", "[66, 255]"]);
    binary("remainder", "3xi8", ["[-7, 5, -128]", "[2, 0, -1]", "[-1, 5, 0]"]);
    binary("multiply", "ui64", ["0xFFFFFFFFFFFFFFFF", "0xFFFFFFFFFFFFFFFF", "1"]);
    binary("power", "5xi32", ["[3, 2, -1, 2, 0]", "[4, -1, -3, 32, 0]", "[81, 0, -1, 0, 1]"]);
    binary("shift_left", "3xi8", ["1", "[7, 8, -1]", "[-128, 0, 0]"]);
    binary("shift_right_logical", "2xi8", ["-128", "[7, 8]", "[1, 0]"]);
    binary("shift_right_arithmetic", "2xui8", ["128", "[1, 200]", "[192, 255]"]);
    binary("add", "2xi1", ["true", "[true, false]", "true"]);
    check("stablehlo.count_leading_zeros %0", &["[0, 1, -1] : 3xi16"], "[16, 15, 0] : 3xi16");
}

#[test]
fn floats_at_their_edges() {
    binary(
        "maximum",
        "3xf32",
        ["[-0.0, 1.0, 0x7FC00000]", "[0.0, 0x7FC00000, 1.0]", "[0.0, 0x7FC00000, 0x7FC00000]"],
    );
    binary("minimum", "2xf32", ["[-0.0, 0.0]", "[0.0, -0.0]", "-0.0"]);
    binary("add", "2xf16", ["2048.0", "[1.0, 3.0]", "[2048.0, 2052.0]"]);
    let operands = ["[-0.0, 0xFFC00000, -2.0] : 3xf32", "[0.0, 0xFF800000, -1.0] : 3xf32"];
    check("stablehlo.compare LT, %0, %1, TOTALORDER", &operands, "true : 3xi1");
    check("stablehlo.compare LT, %0, %1", &operands, "[false, false, true] : 3xi1");
    check("stablehlo.fma %0, %1, %2", &["4097.0 : f32", "4097.0 : f32", "-16785408.0 : f32"], "1.0 : f32");
}

#[test]
fn conversions() {
    let floats = "[300.0, -300.0, -1.9, 0x7FC00000] : 4xf32";
    check("stablehlo.convert %0", &[floats], "[127, -128, -1, 0] : 4xi8");
    check("stablehlo.convert %0", &[floats], "[255, 0, 0, 0] : 4xui8");
    // Both lie just above a tie, which rounding twice would miss.
    check("stablehlo.convert %0", &["0x3FF0020000000001 : f64"], "0x3C01 : f16");
    check("stablehlo.convert %0", &["0x1000001000000001 : i64"], "0x5D800001 : f32");
    check("stablehlo.bitcast_convert %0", &["0x0102FF04 : i32"], "[4, -1, 2, 1] : 4xi8");
    check("stablehlo.bitcast_convert %0", &["[4, -1, 2, 1] : 4xi8"], "0x0102FF04 : i32");
}

#[test]
fn windows_stay_inside() {
    let x = "[[1, 2, 3], [4, 5, 6]] : 2x3xi32";
    let pad = "stablehlo.pad %0, %1, low = [-1, -1], high = [0, 1], interior = [0, 1]";
    check(pad, &[x, "9 : i32"], "[[9, 5, 9, 6, 9]] : 1x5xi32");
    check(
        "stablehlo.dynamic_slice %0, %1, %2, sizes = [1, 2]",
        &[x, "-5 : i8", "9 : i8"],
        "[[2, 3]] : 1x2xi32",
    );
    let gather = r#""stablehlo.gather"(%0, %1) {slice_sizes = array<i64: 1, 2>, dimension_numbers = #stablehlo.gather<
      offset_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1],
      index_vector_dim = 1>}"#;
    check(gather, &[x, "[7, -1] : 2xi32"], "[[2, 3], [4, 5]] : 2x2xi32");
    let scatter = format!(
        r#""stablehlo.scatter"(%0, %1, %2) {} {{scatter_dimension_numbers = #stablehlo.scatter<
        update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}"#,
        region("subtract", "i32")
    );
    let updates = "[[1, 2], [10, 20], [100, 200]] : 3x2xi32";
    check(&scatter, &["0 : 3xi32", "[1, 2, 0] : 3xi32", updates], "[-100, -201, -2] : 3xi32");
    let window = format!(
        r#""stablehlo.reduce_window"(%0, %1) {} {{window_dimensions = array<i64: 2>, base_dilations = array<i64: 2>,
        padding = dense<[[1, 0]]> : tensor<1x2xi64>}}"#,
        region("add", "i32")
    );
    check(&window, &["[1, 2] : 2xi32", "10 : i32"], "[21, 21, 22] : 3xi32");
}

#[test]
fn long_sums_go_in_blocks() {
    // Each 1 alone is lost beside 2^24, so only the later blocks count.
    let sum = "stablehlo.reduce(%0 init: %1) applies stablehlo.add across dimensions = [0]";
    check(sum, &["1.0 : 4096xf32", "16777216.0 : f32"], "16777216.0 : f32");
    check(sum, &["1.0 : 4098xf32", "16777216.0 : f32"], "16781314.0 : f32");
    let dot = "stablehlo.dot_general %0, %1, contracting_dims = [0] x [0]";
    check(dot, &["1.0 : 3000xf16", "1.0 : 3000xf16"], "3000.0 : f16");
    check(dot, &["-1.0 : 1xf32", "0.0 : 1xf32"], "0.0 : f32");
    check(dot, &["100 : 2xi8", "[-100, 3] : 2xi8"], "-9700 : i32");
}

#[test]
fn convolutions() {
    let conv = |window: &str, groups: &str| {
        format!(
            "stablehlo.convolution(%0, %1) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {{{window}}} {groups}"
        )
    };
    let (x, k) = ("[[[1, 2, 3]]] : 1x1x3xi32", "[[[1, 10]]] : 1x1x2xi32");
    check(&conv("pad = [[1, 0]]", ""), &[x, k], "[[[10, 21, 32]]] : 1x1x3xi32");
    check(&conv("reverse = [true]", ""), &[x, k], "[[[12, 23]]] : 1x1x2xi32");
    check(&conv("lhs_dilate = [2], stride = [3]", ""), &[x, k], "[[[1, 30]]] : 1x1x2xi32");
    check(&conv("rhs_dilate = [2]", ""), &[x, k], "31 : 1x1x1xi32");
    let (k, both) = ("[[[2]], [[3]]] : 2x1x1xi32", "[[[10], [21]]] : 1x2x1xi32");
    check(&conv("", "{feature_group_count = 2}"), &["[[[5], [7]]] : 1x2x1xi32", k], both);
    check(&conv("", "{batch_group_count = 2}"), &["[[[5]], [[7]]] : 2x1x1xi32", k], both);
}

#[test]
fn sorting_keeps_ties_in_order() {
    let sort = r#""stablehlo.sort"(%0) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %r = stablehlo.compare LT, %a, %b : tensor<i1> stablehlo.return %r : tensor<i1> }) {dimension = 0}"#;
    check(sort, &["[[1.0], [0.0], [-0.0], [-1.0]] : 4x1xf32"], "[[-1.0], [0.0], [-0.0], [1.0]] : 4x1xf32");
}

#[test]
fn every_core_op_is_supported() {
    // The ops of the other tables are decomposed into these.
    let primitives = cwise_ir::table::Table::load(cwise_stablehlo::OPS, |_| None).unwrap();
    let names = primitives.rows().filter(|row| row.property(":means").is_none()).map(|row| &*row.name);
    assert_eq!(
        names.filter(|name| !cwise_reference::supports(name)).collect::<Vec<_>>(),
        ["stablehlo.custom_call"]
    );
}
