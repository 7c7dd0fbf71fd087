//! Objects in which a size is counted from values, against code in memory, which is compiled for each count.

use super::generate::Case;
use super::targets::can_link;
use super::{options, run};
use cwise::{Options, Target};
use cwise_ir::{Dense, Elem};

const BOXES: i64 = 70;

/// Each line makes a value of any shape, from `%boxes`, their `%scores` and whether each of those is `%good`. The last is the result.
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
];

fn text(lines: &str) -> String {
    let mut types =
        vec![("%boxes".to_owned(), format!("{BOXES}x4xf32")), ("%scores".into(), format!("{BOXES}xf32"))];
    let mut body = String::new();
    for (name, value, ty) in
        [("zero", "0", "i32"), ("nine", "9", "i32"), ("half", "0.5", "f32"), ("three", "3.0", "f32")]
    {
        body += &format!("%{name} = arith.constant dense<{value}> : tensor<{ty}>\n");
        types.push((format!("%{name}"), ty.into()));
    }
    for line in ["good: i1 = onnx.Greater %scores %half"].into_iter().chain(lines.lines()) {
        let (line, attrs) = line.split_at(line.find('{').unwrap_or(line.len()));
        let [name, elem, _, op, operands @ ..] = &Vec::from_iter(line.split_whitespace())[..] else {
            panic!("{line}")
        };
        let of = |operand: &&str| format!("tensor<{}>", types.iter().find(|it| it.0 == *operand).unwrap().1);
        let taken = Vec::from_iter(operands.iter().map(of)).join(", ");
        let name = format!("%{}", name.trim_end_matches(':'));
        body +=
            &format!("{name} = \"{op}\"({}) {attrs} : ({taken}) -> tensor<*x{elem}>\n", operands.join(", "));
        types.push((name, format!("*x{elem}")));
    }
    let [boxes, scores, result] = [0, 1, types.len() - 1].map(|at| format!("tensor<{}>", types[at].1));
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
    let rng = &mut fastrand::Rng::with_seed(1);
    let masked = options(|o| o.calling.extents = Some(vec![]));
    let (mut calls, mut wanted) = (vec![], vec![]);
    for text in MODELS.iter().map(|lines| text(lines)) {
        let model = cwise::load_bytes(text.clone()).unwrap();
        let graph = model.bounded(&masked).unwrap_or_else(|error| panic!("{error}\n{text}")).graph;
        for good in [0, 1, rng.i64(2..BOXES), BOXES] {
            let case = Case { text: text.clone(), inputs: inputs(good, rng), first_inexact: 1 };
            wanted.push((run(&model, &case, &Options::default()).unwrap().remove(0), case.text));
            calls.push((graph.clone(), case.inputs));
        }
    }
    for target in [Target::X86_64Linux, Target::Aarch64Linux].into_iter().filter(|&target| can_link(target)) {
        let results = cwise_object::linked::run(calls.clone(), target, &masked).unwrap();
        for (got, (want, text)) in results.into_iter().map(Result::unwrap).zip(&wanted) {
            let shape = got
                .get(1)
                .map_or(got[0].shape().to_vec(), |it| it.bits().iter().map(|&n| n as i64).collect());
            assert_eq!(shape, want.shape(), "{text}");
            assert_eq!(got[0].bits()[..want.count() as usize], want.bits(), "{text}");
        }
    }
}
