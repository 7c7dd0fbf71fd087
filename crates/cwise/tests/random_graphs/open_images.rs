//! Core windows and orders along the open sizes of an image, each served by one padded program, against the evaluator.

use super::open_sizes::{assert_close, evaluated, poisoned, whole_numbers};
use super::targets::can_link;
use super::{options, seeds};
use cwise::{Target, Tensor};
use cwise_ir::{Dense, Elem};
use fastrand::Rng;

const IMAGE: &str = "tensor<?x?x?x4xf32>";
const SCALAR: &str = "tensor<f32>";
const PLACE: &str = "tensor<i32>";

/// Serves `%y`, which the ops make of `%x`, at sizes that share their capacities. Tells how many programs that took, once
/// the first few shapes have had their own.
fn programs(ops: &str, result: &str, rng: &mut Rng, change: impl Fn(Tensor) -> Tensor) -> usize {
    let text = format!("func.func @main(%x: {IMAGE}) -> {result} {{\n{ops}\nreturn %y : {result}\n}}");
    let model = cwise::load_bytes(text.clone()).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let server = poisoned(&model, rng.usize(1..3));
    let mut sizes = Vec::from_iter((0..16).map(|at| [2, 17 + at / 4, 21 + at % 4, 4]));
    rng.shuffle(&mut sizes);
    for shape in sizes {
        let x = change(whole_numbers(rng, shape));
        let context = format!("{shape:?}\n{text}");
        let got = server.run(&[(&x).into()]).unwrap_or_else(|error| panic!("{error}: {context}")).remove(0);
        assert_close(&got.into_tensor().unwrap(), &evaluated(&model, &[x]).unwrap()[0], &context);
    }
    server.compiled_shapes().len()
}

fn filter(rng: &mut Rng, shape: [usize; 4]) -> (String, String) {
    let digits =
        String::from_iter(whole_numbers(rng, shape).bytes().iter().map(|byte| format!("{byte:02x}")));
    let ty = format!("tensor<{}f32>", String::from_iter(shape.map(|size| format!("{size}x"))));
    (format!("stablehlo.constant dense<\"0x{digits}\"> : {ty}"), ty)
}

/// Ops of the core or of TFLite that make `%{y}` of `%{x}`.
fn random_window(rng: &mut Rng, is_core: bool, x: &str, y: &str) -> String {
    let mut pair = |end: usize| [rng.usize(1..end), rng.usize(1..end)];
    let ([height, width], [down, across], gaps, spread) = (pair(5), pair(3), pair(3), pair(3));
    let spread = if rng.u8(..3) == 0 { spread } else { [1, 1] };
    let margins = [(); 2].map(|()| [rng.i8(-1..4), rng.i8(-1..4)]);
    let framed = |[a, b]: [usize; 2]| format!("array<i64: 1, {a}, {b}, 1>");
    let same = format!("padding = \"SAME\", stride_h = {} : i32, stride_w = {across} : i32", down + 1);
    match (is_core, rng.bool()) {
        (true, true) => {
            let groups = *rng.choice(&[1, 2, 4]).unwrap();
            let (weights, ty) = filter(rng, [height, width, 4 / groups, 4]);
            format!(
                "%{y}_w = {weights}
                 %{y} = stablehlo.convolution(%{x}, %{y}_w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
                   window = {{stride = [{down}, {across}], pad = {margins:?}, lhs_dilate = {spread:?}, rhs_dilate = {gaps:?}}}
                   {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}} : ({IMAGE}, {ty}) -> {IMAGE}"
            )
        }
        // The first value is no identity, so the margins must hold just that.
        (true, false) => format!(
            "%{y}_first = stablehlo.constant dense<-1.0> : {SCALAR}
             %{y} = \"stablehlo.reduce_window\"(%{x}, %{y}_first) ({{ ^bb0(%a: {SCALAR}, %b: {SCALAR}):
               %c = stablehlo.{} %a, %b : {SCALAR}
               stablehlo.return %c : {SCALAR}
             }}) {{window_dimensions = {}, window_strides = {}, base_dilations = {}, window_dilations = {},
                 padding = dense<{:?}> : tensor<4x2xi64>}} : ({IMAGE}, {SCALAR}) -> {IMAGE}",
            rng.choice(["add", "maximum", "minimum"]).unwrap(),
            framed([height, width]),
            framed([down, across]),
            framed(spread),
            framed(gaps),
            [[0, 0], margins[0], margins[1], [0, 0]],
        ),
        (false, true) => {
            let (weights, ty) = filter(rng, [4, height, width, 4]);
            format!(
                "%{y}_w = {weights}
                 %{y}_b = stablehlo.constant dense<1.0> : tensor<4xf32>
                 %{y} = \"tfl.conv_2d\"(%{x}, %{y}_w, %{y}_b) {{{same}, dilation_w_factor = {} : i32}}
                   : ({IMAGE}, {ty}, tensor<4xf32>) -> {IMAGE}",
                gaps[0]
            )
        }
        (false, false) => format!(
            "%{y} = \"tfl.{}_pool_2d\"(%{x}) {{{same}, filter_height = {height} : i32, filter_width = {width} : i32}}
               : ({IMAGE}) -> {IMAGE}",
            rng.choice(["max", "average"]).unwrap()
        ),
    }
}

#[test]
fn one_program_serves_two_random_windows() {
    let mut all = vec![];
    for seed in seeds(0..60) {
        let rng = &mut Rng::with_seed(seed);
        let ops =
            [("x", "half"), ("half", "y")].map(|(x, y)| random_window(rng, seed % 2 == 0, x, y)).join("\n");
        let text = format!("func.func @main(%x: {IMAGE}) -> {IMAGE} {{\n{ops}\nreturn %y : {IMAGE}\n}}");
        let smallest =
            evaluated(&cwise::load_bytes(text).unwrap(), &[whole_numbers(rng, [2, 17, 21, 4])]).unwrap();
        // An empty tensor is not padded.
        if !smallest[0].shape().contains(&0) {
            all.push(programs(&ops, IMAGE, rng, |x| x));
        }
    }
    // The rest have SAME margins that a guard tells from none, or halve and double a size so that two stand-ins clash.
    let worse = all.iter().filter(|&&programs| programs != 4 + 1).count();
    assert!(5 * worse < all.len(), "{all:?}");
}

#[test]
fn an_object_takes_the_multiples_of_a_size_that_is_halved_and_doubled() {
    let model = cwise::load_bytes(format!(
        r#"func.func @main(%x: {IMAGE}) -> tensor<*xf32> {{
          %half = "onnx.MaxPool"(%x) {{kernel_shape = [3, 1], strides = [2, 1], pads = [1, 0, 1, 0]}} : ({IMAGE}) -> tensor<*xf32>
          %scales = stablehlo.constant dense<[1.0, 1.0, 2.0, 1.0]> : tensor<4xf32>
          %twice = "onnx.Upsample"(%half, %scales) : (tensor<*xf32>, tensor<4xf32>) -> tensor<*xf32>
          %y = "onnx.Add"(%twice, %x) : (tensor<*xf32>, {IMAGE}) -> tensor<*xf32>
          return %y : tensor<*xf32>
        }}"#
    ))
    .unwrap();
    let bounded = options(|o| {
        o.input_shapes = vec![Some(vec![1, 1, 20, 4])];
        o.bounded_sizes = vec![(0, 2)];
        o.calling.extents = Some(vec![]);
    });
    let graph = model.bounded(&bounded).unwrap().graph;
    let room = whole_numbers(&mut Rng::with_seed(0), [1, 1, 20, 4]);
    let heights = [2, 7, 14, 20, 22];
    let call = |height: usize| {
        (graph.clone(), vec![room.to_dense(), Dense::from_bits(Elem::I32, &[], [height as u64])])
    };
    if !can_link(Target::X86_64Linux) {
        return;
    }
    let results = cwise_object::linked::run(heights.map(call).into(), Target::X86_64Linux, &bounded).unwrap();
    for (height, got) in heights.into_iter().zip(results) {
        assert_eq!(got.is_ok(), height % 2 == 0 && height <= 20, "{height}");
        if let Ok(got) = got {
            let x = Tensor::from_f32(&[1, 1, height, 4], &room.to_f32().unwrap()[..4 * height]).unwrap();
            assert_eq!(got[0].bits()[..4 * height], evaluated(&model, &[x]).unwrap()[0].to_dense().bits());
        }
    }
}

/// With NaNs of either sign, infinities and both zeros.
fn awkward(x: Tensor) -> Tensor {
    let changed = |(at, value): (usize, f32)| match at % 23 {
        0 if value == 3.0 => f32::NAN,
        1 if value == 3.0 => -f32::NAN,
        2 | 3 => value * f32::MAX,
        4..10 => -value,
        _ => value,
    };
    Tensor::from_f32(x.shape(), &Vec::from_iter(x.to_f32().unwrap().into_iter().enumerate().map(changed)))
        .unwrap()
}

#[test]
fn one_program_serves_sorts_and_choices() {
    let places = "tensor<?x?x?x4xi32>";
    let iota = format!(
        "%shape = \"tfl.shape\"(%x) : ({IMAGE}) -> tensor<4xi32>
         %places = stablehlo.dynamic_iota %shape, dim = 2 : (tensor<4xi32>) -> {places}"
    );
    let sort = |comparison: &str| {
        format!(
            "{iota}
             %sorted:2 = \"stablehlo.sort\"(%x, %places) ({{ ^bb0(%a: {SCALAR}, %b: {SCALAR}, %i: {PLACE}, %j: {PLACE}):
               %c = stablehlo.compare {comparison} : ({SCALAR}, {SCALAR}) -> tensor<i1>
               stablehlo.return %c : tensor<i1>
             }}) {{dimension = 2 : i64, is_stable = true}} : ({IMAGE}, {places}) -> ({IMAGE}, {places})
             %y = stablehlo.convert %sorted#1 : ({places}) -> {IMAGE}"
        )
    };
    let best = |order: &str, first: &str, first_place: u8| {
        format!(
            "{iota}
             %first = stablehlo.constant dense<{first}> : {SCALAR}
             %first_place = stablehlo.constant dense<{first_place}> : {PLACE}
             %best:2 = \"stablehlo.reduce\"(%x, %places, %first, %first_place) ({{
               ^bb0(%a: {SCALAR}, %i: {PLACE}, %b: {SCALAR}, %j: {PLACE}):
               %beats = stablehlo.compare {order}, %a, %b : ({SCALAR}, {SCALAR}) -> tensor<i1>
               %is_nan = stablehlo.compare NE, %a, %a : ({SCALAR}, {SCALAR}) -> tensor<i1>
               %wins = stablehlo.or %beats, %is_nan : tensor<i1>
               %is_equal = stablehlo.compare EQ, %a, %b : ({SCALAR}, {SCALAR}) -> tensor<i1>
               %is_earlier = stablehlo.compare LT, %i, %j : ({PLACE}, {PLACE}) -> tensor<i1>
               %ties = stablehlo.and %is_equal, %is_earlier : tensor<i1>
               %is_first = stablehlo.or %wins, %ties : tensor<i1>
               %value = stablehlo.select %wins, %a, %b : tensor<i1>, {SCALAR}
               %place = stablehlo.select %is_first, %i, %j : tensor<i1>, {PLACE}
               stablehlo.return %value, %place : {SCALAR}, {PLACE}
             }}) {{dimensions = array<i64: 2>}} : ({IMAGE}, {places}, {SCALAR}, {PLACE}) -> (tensor<?x?x4xf32>, tensor<?x?x4xi32>)
             %y = stablehlo.convert %best#1 : (tensor<?x?x4xi32>) -> tensor<?x?x4xf32>"
        )
    };
    let top = format!(
        "%rows = stablehlo.transpose %x, dims = [0, 1, 3, 2] : ({IMAGE}) -> tensor<?x?x4x?xf32>
         %top:2 = chlo.top_k(%rows, k = 20) : tensor<?x?x4x?xf32> -> (tensor<?x?x4x20xf32>, tensor<?x?x4x20xi32>)
         %y = stablehlo.convert %top#1 : (tensor<?x?x4x20xi32>) -> tensor<?x?x4x20xf32>"
    );
    let cases = [
        (sort("LT, %a, %b, TOTALORDER"), IMAGE),
        (sort("GT, %a, %b"), IMAGE),
        (sort("GE, %a, %b"), IMAGE),
        (best("GT", "0xFF800000", 0), "tensor<?x?x4xf32>"),
        (best("LT", "0x7F800000", 0), "tensor<?x?x4xf32>"),
        (best("GT", "3.5", 99), "tensor<?x?x4xf32>"),
        (top.clone(), "tensor<?x?x4x20xf32>"),
        (top.replace("20", "1"), "tensor<?x?x4x1xf32>"),
    ];
    let rng = &mut Rng::with_seed(0);
    for (ops, result) in cases {
        for change in [|x| x, awkward] {
            assert_eq!(programs(&ops, result, rng, change), 1, "{ops}");
        }
    }
}
