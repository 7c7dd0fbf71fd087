//! A loop that updates one slice of a large tensor under a branch never copies the tensor.

use cwise::{Options, Tensor};

#[test]
fn an_update_in_a_branch_in_a_loop_is_in_place() {
    let text = "func.func @main(%x: tensor<9000xf32>) -> tensor<9000xf32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<9000xf32> cond {
        %five = stablehlo.constant dense<5> : tensor<i32>
        %more = stablehlo.compare LT, %i, %five : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %one = stablehlo.constant dense<1> : tensor<i32>
        %odd = stablehlo.and %i, %one : tensor<i32>
        %z = \"stablehlo.case\"(%odd) ({ stablehlo.return %y : tensor<9000xf32> }, {
          %seven = stablehlo.constant dense<7.0> : tensor<1xf32>
          %w = stablehlo.dynamic_update_slice %y, %seven, %i : (tensor<9000xf32>, tensor<1xf32>, tensor<i32>) -> tensor<9000xf32>
          stablehlo.return %w : tensor<9000xf32>
        }) : (tensor<i32>) -> tensor<9000xf32>
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %z : tensor<i32>, tensor<9000xf32>
      }
      return %0#1 : tensor<9000xf32>
    }";
    let program = cwise::load_bytes(text).unwrap().compile(&Options::default()).unwrap();
    // The one copy is from the input to the output, before the loop.
    assert_eq!(program.kernels().iter().map(|kernel| &*kernel.kind).collect::<Vec<_>>(), ["copy", "loop"]);
    let outputs =
        program.session().unwrap().run(&[Tensor::from_f32(&[9000], &[1.0; 9000]).unwrap()]).unwrap();
    assert_eq!(outputs[0].to_f32().unwrap()[..6], [1.0, 7.0, 1.0, 7.0, 1.0, 1.0]);
}

#[test]
fn a_tensor_that_an_earlier_loop_read_is_updated_in_place() {
    let text = "func.func @main(%x: tensor<9000xf32>) -> tensor<9000xf32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %four = stablehlo.constant dense<4> : tensor<i32>
      %none = stablehlo.constant dense<0.0> : tensor<1xf32>
      %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<9000xf32> cond {
        %more = stablehlo.compare LT, %i, %four : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %1:2 = stablehlo.while(%j = %zero, %sum = %none) : tensor<i32>, tensor<1xf32> cond {
          %more = stablehlo.compare LE, %j, %i : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %term = stablehlo.dynamic_slice %y, %j, sizes = [1] : (tensor<9000xf32>, tensor<i32>) -> tensor<1xf32>
          %total = stablehlo.add %sum, %term : tensor<1xf32>
          %next = stablehlo.add %j, %one : tensor<i32>
          stablehlo.return %next, %total : tensor<i32>, tensor<1xf32>
        }
        %z = stablehlo.dynamic_update_slice %y, %1#1, %i : (tensor<9000xf32>, tensor<1xf32>, tensor<i32>) -> tensor<9000xf32>
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %z : tensor<i32>, tensor<9000xf32>
      }
      return %0#1 : tensor<9000xf32>
    }";
    let program = cwise::load_bytes(text).unwrap().compile(&Options::default()).unwrap();
    let kinds = Vec::from_iter(program.kernels().iter().map(|kernel| &*kernel.kind));
    assert_eq!(kinds, ["copy", "loop", "loop"]);
    let outputs =
        program.session().unwrap().run(&[Tensor::from_f32(&[9000], &[1.0; 9000]).unwrap()]).unwrap();
    assert_eq!(outputs[0].to_f32().unwrap()[..5], [1.0, 2.0, 4.0, 8.0, 1.0]);
}

#[test]
fn a_condition_leaves_the_carried_tensors_alone() {
    let text = "func.func @main(%x: tensor<400xf32>) -> tensor<400xf32> {
      %0:2 = stablehlo.while(%now = %x, %before = %x) : tensor<400xf32>, tensor<400xf32> cond {
        %sum = stablehlo.add %now, %before : tensor<400xf32>
        %norm = stablehlo.dot_general %sum, %sum, contracting_dims = [0] x [0] : (tensor<400xf32>, tensor<400xf32>) -> tensor<f32>
        %limit = stablehlo.constant dense<1000.0> : tensor<f32>
        %more = stablehlo.compare LT, %norm, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %twice = stablehlo.add %now, %now : tensor<400xf32>
        stablehlo.return %twice, %now : tensor<400xf32>, tensor<400xf32>
      }
      return %0#1 : tensor<400xf32>
    }";
    let program = cwise::load_bytes(text).unwrap().compile(&Options::default()).unwrap();
    let outputs = program.session().unwrap().run(&[Tensor::from_f32(&[400], &[0.25; 400]).unwrap()]).unwrap();
    assert_eq!(outputs[0].to_f32().unwrap(), [1.0; 400]);
}
