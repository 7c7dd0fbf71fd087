//! MLIR text: what is read, what is written, and what is refused.

use cwise_ir::{Bytes, Graph, Position, Result, text, verify};
use cwise_stablehlo::table;

const FORMS: &str = include_str!("forms.mlir");

fn read(source: impl Into<Vec<u8>>) -> Result<Graph> {
    let graph = text::parse(Bytes::new(source.into()), table())?;
    verify(&graph, table()).map(|()| graph)
}

fn reprint(source: &str) -> String {
    text::print(&read(source).unwrap(), table())
}

fn function(arguments: &str, body: &str) -> String {
    format!("func.func @main({arguments}) {{\n{body}\nreturn\n}}")
}

#[track_caller]
fn assert_refused(source: &str, reason: &str) {
    let message = read(source).err().expect("an error").message.clone();
    assert!(message.contains(reason), "{message}");
}

#[test]
fn every_form_prints_as_it_was_read() {
    assert_eq!(reprint(FORMS), FORMS);
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    assert_eq!(reprint(&format!("\u{feff}{}", FORMS.replace('\n', "\r\n"))), FORMS);
}

#[test]
fn no_truncation_or_changed_byte_panics() {
    for end in (1..FORMS.len() - 2).step_by(3) {
        assert!(read(&FORMS[..end]).is_err(), "{end}");
        let mut changed = FORMS.as_bytes().to_vec();
        changed[end] = b"0-9<>\"%x?[,\xff"[end / 3 % 12];
        if let Ok(graph) = read(changed) {
            text::print(&graph, table());
        }
    }
}

#[test]
fn generic_and_custom_forms_read_alike() {
    let arguments = "%x: tensor<1x5x2xf32>, %k: tensor<3x2x4xf32>";
    let generic = r#"
      %0 = "stablehlo.compare"(%x, %x) <{comparison_direction = #stablehlo<comparison_direction LT>}>
        : (tensor<1x5x2xf32>, tensor<1x5x2xf32>) -> tensor<1x5x2xi1>
      %1 = "stablehlo.dot_general"(%x, %k) <{dot_dimension_numbers =
        #stablehlo.dot<lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>}>
        : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x5x3x4xf32>
      %2 = "stablehlo.convolution"(%x, %k) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, f, 0]>,
        padding = dense<1> : tensor<1x2xi64>, window_reversal = array<i1: true>}>
        : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x4x5xf32>"#;
    let custom = "
      %0 = stablehlo.compare LT, %x, %x : (tensor<1x5x2xf32>, tensor<1x5x2xf32>) -> tensor<1x5x2xi1>
      %1 = stablehlo.dot_general %x, %k, contracting_dims = [2] x [1], precision = [DEFAULT, DEFAULT]
        : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x5x3x4xf32>
      %2 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, f, 0],
        window = {pad = [[1, 1]], reverse = [true]} : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x4x5xf32>";
    assert_eq!(reprint(&function(arguments, generic)), reprint(&function(arguments, custom)));
}

#[test]
fn hex_resources_and_aliases_give_their_values() {
    let body = r#"
      %0 = stablehlo.constant dense<"0x0100FEFF"> : !pair
      %1 = stablehlo.constant dense_resource<blob> : !pair
      %2 = stablehlo.constant #three
      %3 = stablehlo.constant dense<"0x05"> : tensor<3xi1>"#;
    let printed = reprint(&format!(
        "!pair = tensor<2xi16>\n#three = dense<3> : !pair\n{}\n{}",
        function("", body),
        r#"{-# dialect_resources: { builtin: { blob: "0x0200000007000800" } } #-}"#
    ));
    for value in ["dense<[1, -2]>", "dense<[7, 8]>", "dense<3> : tensor<2xi16>", "dense<[true, false, true]>"]
    {
        assert!(printed.contains(value), "{printed}");
    }
}

#[test]
fn locations_name_the_layer() {
    let body = "  %0 = stablehlo.abs %x : tensor<f32> loc(#b)";
    let aliases = r#"#a = loc("f.py":1:2 to :9) #b = loc(callsite(fused["Abs:", "net/abs"(#a)] at #a))"#;
    let graph = read(function("%x: tensor<f32>", body) + aliases).unwrap();
    let location = graph.location(graph.walk(graph.top())[1]);
    assert_eq!(location.layer.as_deref(), Some("net/abs"));
    assert_eq!(location.position, Some(Position { line: 2, column: 8 }));
}

#[test]
fn limits_are_refused() {
    assert_refused(&format!("#a = {}", "[".repeat(100_000)), "nests deeper");
    assert_refused(&"\"a.b\"() ({".repeat(100_000), "nests deeper");
    assert_refused(&function(&format!("%x: tensor<{}f32>", "1x".repeat(65)), ""), "the limit is 64");
    assert_refused(&function("%x: tensor<4294967296x4294967296xf32>", ""), "too many elements");
    let doubling: String = (0..60).map(|i| format!("#a{} = [#a{i}, #a{i}]\n", i + 1)).collect();
    assert_refused(&format!("#a0 = 1\n{doubling}"), "aliases expand");
}

#[test]
fn broken_constraints_are_refused() {
    let arguments = "%x: tensor<2x3xf32>, %s: tensor<f32>, %i: tensor<4x1xi32>";
    let gather = |numbers: &str, sizes: &str| {
        format!(
            r#""stablehlo.gather"(%x, %i) {{dimension_numbers = #stablehlo.gather<{numbers}, index_vector_dim = 1>,
            slice_sizes = array<i64: {sizes}>}} : (tensor<2x3xf32>, tensor<4x1xi32>) -> tensor<4x3xf32>"#
        )
    };
    let rows = "offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0]";
    read(function(arguments, &gather(rows, "1, 3"))).unwrap();
    for (op, reason) in [
        (&*gather(rows, "1, 4"), "does not fit"),
        (&gather(rows, "0, 3"), "slice size of 1"),
        (&gather(&rows.replace("map = [0]", "map = [2]"), "1, 3"), "names dimension 2"),
        ("%0 = stablehlo.add %x, %s : tensor<2x3xf32>", "same shape"),
        ("%0 = stablehlo.add %x, %y : tensor<2x3xf32>", "`%y` is not defined"),
        ("%0 = stablehlo.not %x : tensor<2x3xf32>", "not defined on f32"),
        ("%0 = stablehlo.abs %x : tensor<3x2xf32>", "but the model says"),
        ("%0 = stablehlo.reshape %x : tensor<7xf32>", "number of elements"),
        ("%0 = stablehlo.transpose %x, dims = [1, 1] : tensor<3x3xf32>", "twice"),
        ("%0 = stablehlo.slice %x [0:2, 1:4] : tensor<2x3xf32>", "cannot take 1:4:1"),
        ("%0 = stablehlo.broadcast_in_dim %x, dims = [1, 0] : tensor<2x3xf32>", "cannot broadcast"),
        ("%0 = stablehlo.dot_general %x, %x, contracting_dims = [0] x [1] : tensor<3x2xf32>", "differ"),
        (
            "%0 = stablehlo.pad %x, %s, low = [0, 0], high = [0, -4], interior = [0, 0] : tensor<2x0xf32>",
            "removes",
        ),
        ("%0 = stablehlo.constant dense<[1, 2]> : tensor<3xi8>", "2 items, not 3"),
        ("%0 = stablehlo.constant dense<256> : tensor<i8>", "not a value of i8"),
        ("call @main() : () -> ()", "is called as"),
        ("stablehlo.return", "must be the last"),
    ] {
        assert_refused(&function(arguments, op), reason);
    }
}
