//! Which sizes a file leaves open. `crates/python/tests/test_open_sizes.py` runs random models in LiteRT.

use crate::{assert_agree, converted, evaluate, operators, parse, reread};
use cwise::{ConvertOptions, Model, Tensor};

/// The file, the first size of each of its inputs, and the notes.
fn convert(model: &Model) -> (Model, Vec<Option<usize>>, String) {
    let written = model.to_tflite(&ConvertOptions::default()).unwrap();
    let file = reread(&written);
    let batches = file.inputs(None).unwrap().iter().map(|input| input.shape[0]).collect();
    (file, batches, written.notes().join("\n"))
}

/// A function of two matrices, whose ops end with `%y`.
fn of_two(ops: &str) -> Model {
    parse(&format!(
        r#"!x = tensor<?x2xf32>
           !y = tensor<*xf32>
           func.func @main(%a: !x, %b: !x) -> !y {{
             %zero = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
             %one = "tf.Const"() {{value = dense<1> : tensor<i32>}} : () -> tensor<i32>
             {ops}
             return %y : !y
           }}"#
    ))
}

#[track_caller]
fn assert_agree_at(model: &Model, file: &Model, all_rows: &[[usize; 2]]) {
    let matrix = |rows: usize| {
        Tensor::from_f32(&[rows, 2], &Vec::from_iter((0..2 * rows).map(|n| (n + rows) as f32))).unwrap()
    };
    for rows in all_rows {
        assert_eq!(evaluate(file, &rows.map(matrix)), evaluate(model, &rows.map(matrix)), "{rows:?}");
    }
}

#[test]
fn independent_sizes_stay_independent() {
    let model = of_two(
        r#"%scores = "tf.MatMul"(%a, %b) {transpose_b = true} : (!x, !x) -> !y
           %y = "tf.Max"(%scores, %one) : (!y, tensor<i32>) -> !y"#,
    );
    let (file, batches, notes) = convert(&model);
    assert_eq!((batches, &*notes), (vec![None, None], ""));
    assert_agree_at(&model, &file, &[[1, 1], [2, 6], [6, 2]]);
}

#[test]
fn either_of_two_sizes_may_be_broadcast() {
    let model = of_two(
        r#"%zeros = "tf.ZerosLike"(%a) : (!x) -> !x
           %both = "tf.AddV2"(%zeros, %b) : (!x, !x) -> !x
           %y = "tf.Sum"(%both, %zero) : (!x, tensor<i32>) -> !y"#,
    );
    let (file, batches, notes) = convert(&model);
    assert_eq!((batches, &*notes), (vec![None, None], ""));
    assert_agree_at(&model, &file, &[[1, 1], [1, 4], [4, 1], [3, 3]]);
}

#[test]
fn sizes_that_the_model_ties_cost_no_check() {
    let (file, batches, notes) =
        convert(&of_two(r#"%y = "tf.ConcatV2"(%a, %b, %one) : (!x, !x, tensor<i32>) -> !y"#));
    assert_eq!((batches, &*notes, &*operators(&file)), (vec![None, None], "", "concatenation"));
}

#[test]
fn sizes_that_are_taken_to_be_equal_are_checked() {
    let model = of_two(
        r#"%sum = "tf.AddV2"(%a, %b) : (!x, !x) -> !x
           %y = "tf.ConcatV2"(%sum, %a, %one) : (!x, !x, tensor<i32>) -> !y"#,
    );
    let (file, batches, notes) = convert(&model);
    assert_eq!(
        (batches, &*operators(&file)),
        (vec![None, None], "shape strided_slice concatenation reshape add concatenation")
    );
    assert!(notes.contains("stops unless"), "{notes}");
    assert_agree_at(&model, &file, &[[1, 1], [3, 3]]);
}

#[test]
fn only_the_size_that_an_op_reads_is_fixed() {
    let model = of_two(
        r#"%row = "tf.Squeeze"(%a) : (!x) -> !y
           %y = "tf.AddV2"(%b, %row) : (!x, !y) -> !y"#,
    );
    let (file, batches, notes) = convert(&model);
    assert_eq!(batches, [Some(1), None]);
    assert!(notes.contains("tf.Squeeze") && notes.contains("--shape") && !notes.contains("arr_1"), "{notes}");
    assert_agree_at(&model, &file, &[[1, 1], [1, 5]]);
}

#[test]
fn a_size_other_than_the_batch_is_never_guessed() {
    let model = parse(
        r#"func.func @main(%x: tensor<3x?xf32>) -> tensor<*xf32> {
             %y = "tf.Squeeze"(%x) : (tensor<3x?xf32>) -> tensor<*xf32>
             return %y : tensor<*xf32>
           }"#,
    );
    let error = model.to_tflite(&ConvertOptions::default()).err().unwrap().to_string();
    assert!(error.contains("other than its batch") && error.contains("tf.Squeeze"), "{error}");
}

#[test]
fn a_length_that_cuts_a_table_stays_open_up_to_the_tables() {
    let model = parse(
        r#"func.func @main(%x: tensor<1x?xf32>) -> tensor<*xf32> {
             %table = arith.constant dense<[[3.0, 1.0, 4.0, 1.0, 5.0]]> : tensor<1x5xf32>
             %starts = arith.constant dense<0> : tensor<2xi64>
             %ends = "onnx.Shape"(%x) : (tensor<1x?xf32>) -> tensor<2xi64>
             %axes = arith.constant dense<[0, 1]> : tensor<2xi64>
             %steps = arith.constant dense<1> : tensor<2xi64>
             %y = "onnx.Slice"(%table, %starts, %ends, %axes, %steps)
               : (tensor<1x5xf32>, tensor<2xi64>, tensor<2xi64>, tensor<2xi64>, tensor<2xi64>) -> tensor<*xf32>
             %z = "onnx.Concat"(%x, %y) {axis = 1 : i64} : (tensor<1x?xf32>, tensor<*xf32>) -> tensor<*xf32>
             return %z : tensor<*xf32>
           }"#,
    );
    let (file, _, notes) = convert(&model);
    assert!(notes.contains("stops if size 1") && notes.contains("over 5"), "{notes}");
    let row = |length| [Tensor::from_f32(&[1, length], &vec![2.0; length]).unwrap()];
    for length in [1, 2, 5] {
        assert_eq!(evaluate(&file, &row(length)), evaluate(&model, &row(length)));
    }
    let mut options = cwise::Options::default();
    options.input_shapes = vec![Some(vec![1, 6])];
    assert!(file.compile(&options).is_err());
}

#[test]
fn the_file_computes_what_the_model_computes_from_a_size() {
    for (op, number) in [("minimum", 2), ("remainder", 3), ("maximum", 1000), ("divide", 2), ("xor", 6)] {
        let model = parse(&format!(
            "func.func @main(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {{
               %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
               %c = stablehlo.constant dense<{number}> : tensor<i32>
               %0 = stablehlo.{op} %n, %c : tensor<i32>
               %1 = stablehlo.convert %0 : (tensor<i32>) -> tensor<f32>
               %2 = chlo.broadcast_multiply %x, %1 : (tensor<?x3xf32>, tensor<f32>) -> tensor<?x3xf32>
               return %2 : tensor<?x3xf32>
             }}"
        ));
        let (file, batches, _) = convert(&model);
        assert_eq!(batches, [None], "{op}");
        assert_agree(&model, &file, 0.0);
    }
}

/// A constant that has as many rows as the number that first stands for the batch is no tensor of the batch's size.
#[test]
fn a_fixed_size_is_never_taken_for_an_open_one() {
    let model = parse(
        r#"func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<*xf32>) {
             %half = "tf.Const"() {value = dense<[0.5]> : tensor<1xf32>} : () -> tensor<1xf32>
             %count = "tf.Const"() {value = dense<[1009]> : tensor<1xi32>} : () -> tensor<1xi32>
             %halves = "tf.Tile"(%half, %count) : (tensor<1xf32>, tensor<1xi32>) -> tensor<*xf32>
             %y = "tf.Neg"(%x) : (tensor<?xf32>) -> tensor<?xf32>
             return %y, %halves : tensor<?xf32>, tensor<*xf32>
           }"#,
    );
    assert_eq!(convert(&model).1, [None]);
    assert_agree(&model, &converted(&model), 0.0);
}

#[test]
fn branches_that_give_different_sizes_fix_them() {
    let model = parse(
        r#"!x = tensor<?xf32>
           func.func @main(%a: !x, %b: !x, %which: tensor<i1>) -> !x {
             %y = "stablehlo.if"(%which) ({ stablehlo.return %a : !x }, { stablehlo.return %b : !x }) : (tensor<i1>) -> !x
             return %y : !x
           }"#,
    );
    let written = model.to_tflite(&ConvertOptions::default()).unwrap();
    assert_eq!(written.notes().iter().filter(|note| note.contains("is fixed")).count(), 2);
}

#[test]
fn ordinary_layers_keep_their_batch() {
    let pool = |name: &str| {
        format!(
            r#"%y = "tf.{name}"(%x) {{ksize = [1, 2, 3, 2, 1], strides = [1, 2, 1, 2, 1], padding = "SAME"}} : (!x) -> !y"#
        )
    };
    let einsum =
        |equation: &str| format!(r#"%y = "tf.Einsum"(%x, %x) {{equation = "{equation}"}} : (!x, !x) -> !y"#);
    let cast_shape = r#"%0 = "tf.Shape"(%x) : (!x) -> tensor<5xi32>
        %1 = "tf.Cast"(%0) : (tensor<5xi32>) -> tensor<5xf32>
        %2 = stablehlo.slice %1 [1:3] : (tensor<5xf32>) -> tensor<2xf32>
        %3 = "tf.Cast"(%2) : (tensor<2xf32>) -> tensor<2xi32>
        %4 = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
        %y = "tf.Fill"(%3, %4) : (tensor<2xi32>, tensor<f32>) -> !y"#;
    for ops in [pool("MaxPool3D"), pool("AvgPool3D"), einsum("abcde,afcge->fab"), cast_shape.into()] {
        let model = parse(&format!(
            "!x = tensor<?x3x4x3x2xf32>
             !y = tensor<*xf32>
             func.func @main(%x: !x) -> !y {{
               {ops}
               return %y : !y
             }}"
        ));
        let (file, batches, _) = convert(&model);
        assert_eq!(batches, [None], "{ops}");
        assert_agree(&model, &file, 1e-3);
    }
}
