// The body uses a value from outside.
// OPS: while less add mul
func.func @main(%x: tensor<3xf32>, %factor: tensor<3xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<3xf32>
  cond {
    %1 = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %1 = stablehlo.add %i, %one : tensor<i32>
    %2 = stablehlo.multiply %y, %factor : tensor<3xf32>
    stablehlo.return %1, %2 : tensor<i32>, tensor<3xf32>
  }
  return %0#1 : tensor<3xf32>
}

// -----

// OPS: less if neg abs
func.func @main(%a: tensor<f32>, %b: tensor<f32>, %x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %1 = "stablehlo.if"(%0) ({
    %2 = stablehlo.negate %x : tensor<3xf32>
    stablehlo.return %2 : tensor<3xf32>
  }, {
    %2 = stablehlo.abs %x : tensor<3xf32>
    stablehlo.return %2 : tensor<3xf32>
  }) : (tensor<i1>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// -----

// OPS: cast equal if neg abs cos equal if
func.func @main(%which: tensor<f32>, %x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.convert %which : (tensor<f32>) -> tensor<i32>
  %1 = "stablehlo.case"(%0) ({
    %2 = stablehlo.negate %x : tensor<3xf32>
    stablehlo.return %2 : tensor<3xf32>
  }, {
    %2 = stablehlo.abs %x : tensor<3xf32>
    stablehlo.return %2 : tensor<3xf32>
  }, {
    %2 = stablehlo.cosine %x : tensor<3xf32>
    stablehlo.return %2 : tensor<3xf32>
  }) : (tensor<i32>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// -----

// LiteRT crashes if a branch returns a reshape of a constant.
// OPS: less if abs
func.func @main(%a: tensor<f32>, %b: tensor<f32>, %x: tensor<3xf32>) -> tensor<3xf32> {
  %ones = stablehlo.constant dense<1.0> : tensor<3xf32>
  %0 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %1 = "stablehlo.if"(%0) ({
    stablehlo.return %ones : tensor<3xf32>
  }, {
    %2 = stablehlo.abs %x : tensor<3xf32>
    stablehlo.return %2 : tensor<3xf32>
  }) : (tensor<i1>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// -----

// The regions of `tfl` text become functions.
// OPS: less reshape if neg abs
func.func @main(%a: tensor<1xf32>, %b: tensor<1xf32>) -> tensor<1xf32> {
  %0 = tfl.less(%a, %b) : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xi1>
  %1 = "tfl.if"(%0) ({
    %2 = "tfl.neg"(%a) : (tensor<1xf32>) -> tensor<1xf32>
    "tfl.yield"(%2) : (tensor<1xf32>) -> ()
  }, {
    %2 = "tfl.abs"(%b) : (tensor<1xf32>) -> tensor<1xf32>
    "tfl.yield"(%2) : (tensor<1xf32>) -> ()
  }) : (tensor<1xi1>) -> tensor<1xf32>
  return %1 : tensor<1xf32>
}
