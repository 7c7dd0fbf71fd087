//! What a session does beyond one run of fixed code: it keeps state, and compiles the stages that values call for.

use cwise::{DType, Engine, Options, Session, Tensor};

fn sessions(text: &'static str) -> [Session; 2] {
    [Engine::Native, Engine::Reference].map(|engine| {
        let mut options = Options::default();
        options.engine = engine;
        cwise::load_bytes(text).unwrap().compile(&options).unwrap().session().unwrap()
    })
}

fn run(session: &mut Session, values: &[f32]) -> Vec<Vec<f32>> {
    let outputs = session.run(&[Tensor::from_f32(&[values.len()], values).unwrap()]).unwrap();
    outputs.iter().map(|output| output.to_f32().unwrap()).collect()
}

#[test]
fn state_lasts_from_call_to_call() {
    let running_total =
        "func.func @main(%x: tensor<2xf32>, %total: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
        attributes {cwise.state = [dense<[10.0, 20.0]> : tensor<2xf32>]} {
      %0 = stablehlo.add %x, %total : tensor<2xf32>
      return %total, %0 : tensor<2xf32>, tensor<2xf32>
    }";
    for mut session in sessions(running_total) {
        let totals = [[1.0, 2.0], [3.0, 4.0], [0.0, 0.0]].map(|x| run(&mut session, &x));
        assert_eq!(totals, [[[10.0, 20.0]], [[11.0, 22.0]], [[14.0, 26.0]]]);
    }
}

#[test]
fn shapes_follow_the_values_of_each_call() {
    let unique_twice = r#"func.func @main(%x: tensor<6xf32>) -> (tensor<?xf32>, tensor<6xf32>, tensor<?xf32>) {
      %0:2 = "tfl.unique"(%x) : (tensor<6xf32>) -> (tensor<?xf32>, tensor<6xi32>)
      %1 = "tfl.cast"(%0#1) : (tensor<6xi32>) -> tensor<6xf32>
      %2 = "tfl.abs"(%0#0) : (tensor<?xf32>) -> tensor<?xf32>
      %3:2 = "tfl.unique"(%2) : (tensor<?xf32>) -> (tensor<?xf32>, tensor<?xi32>)
      return %0#0, %1, %3#0 : tensor<?xf32>, tensor<6xf32>, tensor<?xf32>
    }"#;
    for mut session in sessions(unique_twice) {
        for _ in 0..2 {
            let found = run(&mut session, &[3.0, -1.0, 3.0, 1.0, -1.0, 7.0]);
            assert_eq!(
                found,
                [&[3.0, -1.0, 1.0, 7.0][..], &[0.0, 1.0, 0.0, 2.0, 1.0, 3.0], &[3.0, 1.0, 7.0]]
            );
            assert_eq!(run(&mut session, &[-5.0; 6]), [&[-5.0][..], &[0.0; 6], &[5.0]]);
        }
    }
}

#[test]
fn tflite_takes_complex_numbers_apart() {
    let parts = r#"func.func @main(%z: tensor<1xcomplex<f32>>) -> (tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) {
      %0 = "tfl.real"(%z) : (tensor<1xcomplex<f32>>) -> tensor<1xf32>
      %1 = "tfl.imag"(%z) : (tensor<1xcomplex<f32>>) -> tensor<1xf32>
      %2 = "tfl.complex_abs"(%z) : (tensor<1xcomplex<f32>>) -> tensor<1xf32>
      return %0, %1, %2 : tensor<1xf32>, tensor<1xf32>, tensor<1xf32>
    }"#;
    let z =
        [Tensor::from_bytes(DType::Complex64, &[1], &[3f32.to_le_bytes(), (-4f32).to_le_bytes()].concat())
            .unwrap()];
    for mut session in sessions(parts) {
        let found: Vec<f32> =
            session.run(&z).unwrap().iter().flat_map(|output| output.to_f32().unwrap()).collect();
        assert_eq!(found, [3.0, -4.0, 5.0]);
    }
}

#[test]
fn tflite_pads_before_its_fourier_transform() {
    let spectrum = r#"func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
      %0 = stablehlo.reshape %x : (tensor<3xf32>) -> tensor<1x3xf32>
      %lengths = stablehlo.constant dense<[1, 4]> : tensor<2xi32>
      %1 = "tfl.rfft2d"(%0, %lengths) : (tensor<1x3xf32>, tensor<2xi32>) -> tensor<1x3xcomplex<f32>>
      %2 = stablehlo.reshape %1 : (tensor<1x3xcomplex<f32>>) -> tensor<3xcomplex<f32>>
      %3 = "tfl.real"(%2) : (tensor<3xcomplex<f32>>) -> tensor<3xf32>
      %4 = "tfl.imag"(%2) : (tensor<3xcomplex<f32>>) -> tensor<3xf32>
      return %3, %4 : tensor<3xf32>, tensor<3xf32>
    }"#;
    for mut session in sessions(spectrum) {
        assert_eq!(run(&mut session, &[1.0, 2.0, 3.0]), [[6.0, -2.0, 2.0], [0.0, -2.0, 0.0]]);
    }
}

/// It writes a row of its state twice, and only then checks its input.
#[test]
fn a_failed_check_takes_back_the_rows_that_were_updated_in_place() {
    let log = r#"func.func @main(%x: tensor<2xf32>, %log: tensor<500x2xf32>) -> (tensor<f32>, tensor<500x2xf32>)
        attributes {cwise.state = [dense<1.0> : tensor<500x2xf32>]} {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %nothing = stablehlo.constant dense<0.0> : tensor<f32>
      %sum = stablehlo.reduce(%x init: %nothing) applies stablehlo.add across dimensions = [0] : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
      %place = stablehlo.convert %sum : (tensor<f32>) -> tensor<i32>
      %row = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<1x2xf32>
      %double = stablehlo.add %row, %row : tensor<1x2xf32>
      %0 = stablehlo.dynamic_update_slice %log, %double, %place, %zero : (tensor<500x2xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<500x2xf32>
      %1 = stablehlo.dynamic_update_slice %0, %row, %place, %zero : (tensor<500x2xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<500x2xf32>
      %total = stablehlo.reduce(%1 init: %nothing) applies stablehlo.add across dimensions = [0, 1] : (tensor<500x2xf32>, tensor<f32>) -> tensor<f32>
      %limit = stablehlo.constant dense<1100.0> : tensor<f32>
      %holds = stablehlo.compare LT, %total, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
      "cwise.check"(%holds) {message = "the log is full"} : (tensor<i1>) -> ()
      return %total, %1 : tensor<f32>, tensor<500x2xf32>
    }"#;
    let program = cwise::load_bytes(log).unwrap().compile(&Options::default()).unwrap();
    assert!(program.kernels().len() <= 1, "the state is copied: {:?}", program.kernels());
    for mut session in sessions(log) {
        assert_eq!(run(&mut session, &[3.0, 4.0]), [[1005.0]]);
        for too_much in [[100.0, 101.0], [400.0, 400.0], [207.0, -1.0]] {
            assert!(session.run(&[Tensor::from_f32(&[2], &too_much).unwrap()]).is_err());
        }
        assert_eq!(run(&mut session, &[1.0, 2.0]), [[1006.0]]);
        session.reset_all_but(&[]);
        assert_eq!(run(&mut session, &[1.0, 2.0]), [[1001.0]]);
    }
}

#[test]
fn a_large_product_of_constants_is_computed_once() {
    let text = "func.func @main(%x: tensor<400xf32>) -> tensor<400xf32> {
      %rows = stablehlo.iota dim = 0 : tensor<400x400xf32>
      %columns = stablehlo.iota dim = 1 : tensor<400x400xf32>
      %signs = stablehlo.sign %columns : tensor<400x400xf32>
      %table = stablehlo.dot_general %rows, %signs, contracting_dims = [1] x [0] : (tensor<400x400xf32>, tensor<400x400xf32>) -> tensor<400x400xf32>
      %y = stablehlo.dot_general %table, %x, contracting_dims = [1] x [0] : (tensor<400x400xf32>, tensor<400xf32>) -> tensor<400xf32>
      return %y : tensor<400xf32>
    }";
    let program = cwise::load_bytes(text).unwrap().compile(&Options::default()).unwrap();
    let x = Vec::from_iter((0..400).map(|at| if at < 3 { 1.0 } else { 0.0 }));
    let expected = Vec::from_iter((0..400).map(|row| 800.0 * row as f32));
    assert_eq!(run(&mut program.session().unwrap(), &x), [expected]);
    assert!(program.arena_bytes() < 400 * 400, "the table is made in each run");
}
