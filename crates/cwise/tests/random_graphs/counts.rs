//! Objects in which a size is counted from values, against code in memory, which is compiled for each count.

use super::targets::can_link;
use super::{options, seeds};
use cwise::{Options, Target, Tensor};
use cwise_ir::{Dense, Elem};

const BOXES: i64 = 70;

/// Each line makes values of any shape, from `%boxes`, their `%scores` and whether each of those is `%good`. `y` is the result.
const MODELS: &[&str] = &[
    "y: i64 = tfl.where %good",
    "y: i64 = onnx.NonZero %good",
    "whole: i32 = onnx.Cast %scores {to = 6 : i64}
     y: i32 = onnx.Unique %whole {sorted = false}",
    "kept: f32 = onnx.Compress %scores %good
     y: f32 = onnx.CumSum %kept %zero",
    "kept: f32 = onnx.Compress %boxes %good {axis = 0 : i64}
     y: f32 = onnx.ReduceMax %kept %zero",
    "places: i32 = tf.NonMaxSuppressionV3 %boxes %scores %nine %half %half
     y: f32 = tf.GatherV2 %boxes %places %zero",
    "corners: f32 = onnx.Compress %boxes %good {axis = 0 : i64}
     kept: f32 = onnx.Compress %scores %good
     places: i32 = tf.NonMaxSuppressionV3 %corners %kept %nine %half %half
     y: f32 = tf.GatherV2 %corners %places %zero",
    "one: f32 = onnx.Compress %scores %good
     other: f32 = onnx.Compress %scores %good
     sums: f32 = onnx.Add %one %other
     large: i1 = onnx.Greater %sums %three
     fewer: f32 = onnx.Compress %sums %large
     y: f32 = onnx.Concat %fewer %one {axis = 0 : i64}",
    "kept: f32 = onnx.Compress %boxes %good {axis = 0 : i64}
     y: f32 = onnx.Slice %kept %from_0 %to_9 %from_0 %by_1",
    "kept: f32 = onnx.Compress %scores %good
     y: f32 = onnx.Slice %kept %from_2 %to_9 %from_0 %by_1",
    "kept: f32 = onnx.Compress %scores %good
     y: f32 = onnx.Slice %kept %from_0 %one_back %from_0 %by_1",
    "kept: f32 = onnx.Compress %scores %good
     y: f32 = onnx.Slice %kept %three_back %to_end %from_0 %by_1",
    "kept: f32 = onnx.Compress %scores %good
     some: f32 = onnx.Slice %kept %from_0 %to_9 %from_0 %by_1
     y: f32 = onnx.Slice %some %from_0 %from_2 %from_0 %by_1",
    "kept: f32 = onnx.Compress %scores %good
     y: f32 = onnx.Slice %kept %one_back %to_start %from_0 %one_back",
    "kept: f32 = onnx.Compress %scores %good
     y: f32 = onnx.Slice %kept %from_2 %to_end %from_0 %from_2",
    "kept: f32 = onnx.Compress %boxes %good {axis = 0 : i64}
     y: f32 = tf.StridedSlice %kept %from_0 %to_9 %by_1",
    "kept: f32 = onnx.Compress %scores %good
     count: i64 = onnx.Shape %kept
     k: i64 = onnx.Min %count %to_9
     best,places: f32,i64 = onnx.TopK %kept %k
     corners: f32 = onnx.Compress %boxes %good {axis = 0 : i64}
     y: f32 = onnx.Gather %corners %places",
    "kept: f32 = onnx.Compress %scores %good
     count: i64 = onnx.Shape %kept
     y,places: f32,i64 = onnx.TopK %kept %count {largest = false}",
    "kept: f32 = onnx.Compress %scores %good
     y,places: f32,i64 = onnx.TopK %kept %from_2",
    "kept: f32 = onnx.Compress %boxes %good {axis = 0 : i64}
     y: i64 = onnx.ArgMax %kept",
    "kept: f32 = onnx.Compress %scores %good
     y: i64 = tf.ArgMin %kept %zero",
    "kept: f32 = onnx.Compress %scores %good
     whole: i32 = onnx.Cast %kept {to = 6 : i64}
     y: i32 = onnx.Unique %whole {sorted = false}",
    "kept: f32 = onnx.Compress %scores %good
     row: f32 = onnx.Unsqueeze %kept %from_0
     image: f32 = onnx.Unsqueeze %row %from_0
     y: f32 = onnx.MaxPool %image {kernel_shape = [3], pads = [1, 1], strides = [2]}",
];

/// Named lists of one number, for slices.
const BOUNDS: [(&str, &str); 8] = [
    ("from_0", "0"),
    ("by_1", "1"),
    ("from_2", "2"),
    ("to_9", "9"),
    ("one_back", "-1"),
    ("three_back", "-3"),
    ("to_end", "9223372036854775807"),
    ("to_start", "-9223372036854775807"),
];

fn text(lines: &str) -> String {
    let mut types =
        vec![("%boxes".to_owned(), format!("{BOXES}x4xf32")), ("%scores".into(), format!("{BOXES}xf32"))];
    let mut body = String::new();
    let scalars =
        [("zero", "0", "i32"), ("nine", "9", "i32"), ("half", "0.5", "f32"), ("three", "3.0", "f32")];
    for (name, value, ty) in scalars.into_iter().chain(BOUNDS.map(|(name, value)| (name, value, "1xi64"))) {
        body += &format!("%{name} = arith.constant dense<{value}> : tensor<{ty}>\n");
        types.push((format!("%{name}"), ty.into()));
    }
    for line in ["good: i1 = onnx.Greater %scores %half"].into_iter().chain(lines.lines()) {
        let (line, attrs) = line.split_at(line.find('{').unwrap_or(line.len()));
        let [names, elems, _, op, operands @ ..] = &Vec::from_iter(line.split_whitespace())[..] else {
            panic!("{line}")
        };
        let of = |operand: &&str| format!("tensor<{}>", types.iter().find(|it| it.0 == *operand).unwrap().1);
        let taken = Vec::from_iter(operands.iter().map(of)).join(", ");
        let names = Vec::from_iter(names.trim_end_matches(':').split(',').map(|name| format!("%{name}")));
        let given = Vec::from_iter(elems.split(',').map(|elem| format!("tensor<*x{elem}>"))).join(", ");
        body += &format!(
            "{} = \"{op}\"({}) {attrs} : ({taken}) -> ({given})\n",
            names.join(", "),
            operands.join(", ")
        );
        types.extend(names.into_iter().zip(elems.split(',').map(|elem| format!("*x{elem}"))));
    }
    let result = types.iter().position(|it| it.0 == "%y").unwrap();
    let [boxes, scores, result] = [0, 1, result].map(|at| format!("tensor<{}>", types[at].1));
    format!(
        "func.func @main(%boxes: {boxes}, %scores: {scores}) -> {result} {{\n{body}return %y : {result}\n}}"
    )
}

/// Sixteenths, so that no sum is rounded. The first `good` scores, before shuffling, are above a half.
fn inputs(good: i64, rng: &mut fastrand::Rng) -> Vec<Dense> {
    let mut sixteenths = |range| u64::from((rng.i32(range) as f32 / 16.0).to_bits());
    let boxes = Vec::from_iter((0..4 * BOXES).map(|_| sixteenths(0..64)));
    let mut scores = Vec::from_iter((0..BOXES).map(|at| sixteenths(if at < good { 9..64 } else { 0..8 })));
    rng.shuffle(&mut scores);
    vec![Dense::from_bits(Elem::F32, &[BOXES, 4], boxes), Dense::from_bits(Elem::F32, &[BOXES], scores)]
}

#[test]
fn counts_that_may_differ_are_not_taken_for_equal() {
    let lines = "one: f32 = onnx.Compress %scores %good
                 best: i1 = onnx.Greater %scores %three
                 other: f32 = onnx.Compress %scores %best
                 y: f32 = onnx.Sub %one %other";
    let refusal = cwise::load_bytes(text(lines)).unwrap().bounded(&Options::default()).err().unwrap();
    assert!(refusal.to_string().contains("may differ"), "{refusal}");
}

#[test]
fn an_object_gives_what_was_counted_and_its_shape() {
    assert_objects_agree(MODELS.iter().map(|lines| text(lines)));
}

#[test]
fn an_object_takes_random_slices_along_a_count() {
    let sliced = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [start, end] = [(); 2].map(|()| rng.choice(BOUNDS).unwrap().0);
        let step = rng.choice(["by_1", "by_1", "from_2", "one_back", "three_back"]).unwrap();
        text(&format!(
            "kept: f32 = onnx.Compress %scores %good
             y: f32 = onnx.Slice %kept %{start} %{end} %from_0 %{step}"
        ))
    };
    let is_taken =
        |text: &String| cwise::load_bytes(text.clone()).unwrap().bounded(&Options::default()).is_ok();
    let (taken, refused): (Vec<_>, Vec<_>) = seeds(0..40).map(sliced).partition(is_taken);
    // Some that are empty for most counts, such as `x[-3:2]`, have no stand-in.
    assert!(2 * refused.len() < taken.len(), "{refused:#?}");
    assert_objects_agree(taken.into_iter());
}

fn assert_objects_agree(texts: impl Iterator<Item = String>) {
    let rng = &mut fastrand::Rng::with_seed(1);
    let masked = options(|o| o.calling.extents = Some(vec![]));
    let (mut calls, mut wanted) = (vec![], vec![]);
    for text in texts {
        let model = cwise::load_bytes(text.clone()).unwrap();
        let graph = model.bounded(&masked).unwrap_or_else(|error| panic!("{error}\n{text}")).graph;
        let mut session = model.compile(&Options::default()).unwrap().session().unwrap();
        for good in [0, 1, rng.i64(2..9), rng.i64(9..BOXES), BOXES] {
            let inputs = inputs(good, rng);
            let tensors = Vec::from_iter(inputs.iter().map(|input| Tensor::from_dense(input).unwrap()));
            wanted.push((session.run(&tensors).map(|results| results[0].to_dense()), text.clone()));
            calls.push((graph.clone(), inputs));
        }
    }
    for target in [Target::X86_64Linux, Target::Aarch64Linux].into_iter().filter(|&target| can_link(target)) {
        let results = cwise_object::linked::run(calls.clone(), target, &masked).unwrap();
        for (got, (want, text)) in results.into_iter().zip(&wanted) {
            let (got, want) = match (got, want) {
                (Ok(got), Ok(want)) => (got, want),
                // There were too few elements to choose from.
                (Err(_), Err(_)) if text.contains("TopK") || text.contains("ArgMax") => continue,
                (got, want) => panic!("{got:?}, but code in memory gives {want:?}\n{text}"),
            };
            let shape = got
                .get(1)
                .map_or(got[0].shape().to_vec(), |it| it.bits().iter().map(|&n| n as i64).collect());
            assert_eq!(shape, want.shape(), "{text}");
            assert_eq!(got[0].bits()[..want.count() as usize], want.bits(), "{text}");
        }
    }
}
