//! The `STABLEHLO_*` builtins: where their options lie, and their subgraphs. The values follow the specification.

use super::writer::Field::{self, Absent, Long, Vector, Word};
use super::writer::{F32, I32, Model, floats, longs, text};
use super::{BOOL, code, options2, run, sessions};

const X: [f32; 6] = [1.0, 5.0, 3.0, 4.0, 2.0, 6.0];

/// A model whose input, tensor 0, is `X` as 2x3. Then come the float 10, the integer 1, and the indices [[1], [0]].
fn start() -> Model {
    let mut model = Model::default();
    model.tensor("x", F32, &[2, 3], &[]);
    model.tensor("ten", F32, &[], &floats(&[10.0]));
    model.tensor("one", I32, &[], &1i32.to_le_bytes());
    model.tensor("indices", I32, &[2, 1], &[1, 0].map(i32::to_le_bytes).concat());
    model
}

impl Model {
    fn stablehlo(&mut self, name: &str, inputs: &[i32], elem: i32, shape: &[i32], rest: Vec<Field>) -> i32 {
        let result = self.tensor(name, elem, shape, &[]);
        self.operator_with(code(&format!("STABLEHLO_{name}")), inputs, &[result], rest);
        result
    }

    /// Adds a subgraph of one operator on so many floats of one shape.
    fn body(&mut self, name: &str, count: usize, elem: i32, shape: &[i32], rest: Vec<Field>) {
        let inputs: Vec<i32> = (0..count).map(|_| self.tensor("parameter", F32, shape, &[])).collect();
        let result = self.stablehlo(name, &inputs, elem, shape, rest);
        self.end_subgraph(&inputs, &[result]);
    }

    #[track_caller]
    fn gives(&self, expected: &[f32]) {
        for mut session in sessions(self) {
            let found = run(&mut session, &[2, 3], &X);
            let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-6 * b.abs();
            assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{found:?}");
        }
    }
}

#[test]
fn elementwise_builtins_are_the_ops_of_their_names() {
    type Meaning<T> = fn(T, T) -> T;
    let on_floats: [(&str, usize, Meaning<f32>); 18] = [
        ("ABS", 1, |a, _| a.abs()),
        ("CBRT", 1, |a, _| a.cbrt()),
        ("COSINE", 1, |a, _| a.cos()),
        ("EXPONENTIAL", 1, |a, _| a.exp()),
        ("FLOOR", 1, |a, _| a.floor()),
        ("LOG", 1, |a, _| a.ln()),
        ("LOGISTIC", 1, |a, _| 1.0 / (1.0 + (-a).exp())),
        ("NEGATE", 1, |a, _| -a),
        ("RSQRT", 1, |a, _| 1.0 / a.sqrt()),
        ("TANH", 1, |a, _| a.tanh()),
        ("ADD", 2, |a, b| a + b),
        ("DIVIDE", 2, |a, b| a / b),
        ("MAXIMUM", 2, f32::max),
        ("MINIMUM", 2, f32::min),
        ("MULTIPLY", 2, |a, b| a * b),
        ("POWER", 2, f32::powf),
        ("REMAINDER", 2, |a, b| a % b),
        ("SUBTRACT", 2, |a, b| a - b),
    ];
    for (name, count, meaning) in on_floats {
        let mut model = start();
        let other = model.tensor("other", F32, &[2, 3], &floats(&[2.5; 6]));
        model.stablehlo(name, &[0, other][..count], F32, &[2, 3], vec![]);
        model.gives(&X.map(|x| meaning(x, 2.5)));
    }
    let on_integers: [(&str, Meaning<i32>); 3] =
        [("AND", |a, b| a & b), ("OR", |a, b| a | b), ("SHIFT_LEFT", |a, b| a << b)];
    for (name, meaning) in on_integers {
        let mut model = start();
        let threes = model.tensor("threes", I32, &[2, 3], &3i32.to_le_bytes().repeat(6));
        let whole = model.stablehlo("CONVERT", &[0], I32, &[2, 3], vec![]);
        let result = model.stablehlo(name, &[whole, threes], I32, &[2, 3], vec![]);
        model.stablehlo("CONVERT", &[result], F32, &[2, 3], vec![]);
        model.gives(&X.map(|x| meaning(x as i32, 3) as f32));
    }
}

#[test]
fn options_reach_the_core() {
    let check = |name, inputs: &[i32], shape: &[i32], tag, fields, expected: &[f32]| {
        let mut model = start();
        let result = model.stablehlo(name, inputs, F32, shape, options2(tag, fields));
        model.end_subgraph(&[0], &[result]);
        model.body("ADD", 2, F32, &[], vec![]);
        model.body("COMPARE", 2, BOOL, &[], options2(8, vec![Word(3), Word(1)]));
        model.gives(expected);
    };
    let lists = |lists: &[&[i64]]| lists.iter().map(|list| longs(list)).collect::<Vec<_>>();
    let with = |fields: Vec<Field>, more: &[Field]| [&fields, more].concat();
    check("RESHAPE", &[0], &[6], 0, vec![], &X);
    check("CONCATENATE", &[0, 0], &[2, 6], 1, vec![Long(1)], &[&X[..3], &X[..3], &X[3..], &X[3..]].concat());
    check("BROADCAST_IN_DIM", &[0], &[2, 2, 3], 2, lists(&[&[1, 2]]), &X.repeat(2));
    check("SLICE", &[0], &[1, 2], 3, lists(&[&[1, 0], &[2, 3], &[1, 2]]), &[4.0, 6.0]);
    check("REDUCE", &[0, 1], &[2], 6, vec![longs(&[1]), Word(1)], &[19.0, 22.0]);
    let scatter = [vec![Absent], lists(&[&[1], &[0], &[0]]), vec![Long(1), Absent, Word(1)]].concat();
    check("SCATTER", &[0, 3, 0], &[2, 3], 7, scatter, &[5.0, 7.0, 9.0, 5.0, 7.0, 9.0]);
    check("DYNAMIC_SLICE", &[0, 2, 2], &[1, 2], 9, lists(&[&[1, 2]]), &[2.0, 6.0]);
    check(
        "PAD",
        &[0, 1],
        &[1, 6],
        10,
        lists(&[&[-1, 0], &[0, 1], &[0, 1]]),
        &[4.0, 10.0, 2.0, 10.0, 6.0, 10.0],
    );
    check("IOTA", &[], &[2, 2], 11, vec![Long(1)], &[0.0, 1.0, 0.0, 1.0]);
    check("DOT_GENERAL", &[0, 0], &[2], 12, lists(&[&[0], &[0], &[1], &[1]]), &[35.0, 56.0]);
    let windows = with(lists(&[&[1, 2], &[2, 1], &[1, 1], &[1, 2], &[0, 0, 0, 0]]), &[Word(1)]);
    check("REDUCE_WINDOW", &[0, 1], &[1, 1], 13, windows, &[14.0]);
    check("SORT", &[0], &[2, 3], 14, vec![Long(1), Absent, Word(2)], &[5.0, 3.0, 1.0, 6.0, 4.0, 2.0]);
    let gather = with(lists(&[&[1], &[0], &[0]]), &[Long(1), longs(&[1, 2])]);
    check("GATHER", &[0, 3], &[2, 2], 16, gather, &[4.0, 2.0, 1.0, 5.0]);
    check("TRANSPOSE", &[0], &[3, 2], 17, lists(&[&[1, 0]]), &[1.0, 4.0, 5.0, 2.0, 3.0, 6.0]);
}

#[test]
fn a_convolution_and_an_update_are_read() {
    let mut model = start();
    let image = model.stablehlo("RESHAPE", &[0], F32, &[2, 3, 1], vec![]);
    let filter = model.tensor("filter", F32, &[1, 1, 2], &floats(&[1.0, 10.0]));
    let mut fields = vec![longs(&[2]), longs(&[1, 0]), longs(&[1]), longs(&[1]), Vector(1, vec![0])];
    for [first, second, spatial] in [[0, 2, 1], [1, 0, 2], [0, 2, 1]] {
        fields.extend([Long(first), Long(second), longs(&[spatial])]);
    }
    fields.extend([Long(1), Long(1)]);
    let sums = model.stablehlo("CONVOLUTION", &[image, filter], F32, &[2, 2, 1], options2(4, fields));
    let sums = model.stablehlo("RESHAPE", &[sums], F32, &[2, 2], vec![]);
    model.stablehlo("DYNAMIC_UPDATE_SLICE", &[0, sums, 2, 2], F32, &[2, 3], vec![]);
    model.gives(&[1.0, 10.0, 35.0, 4.0, 40.0, 62.0]);
}

#[test]
fn a_comparison_selects() {
    let mut model = start();
    let fours = model.tensor("fours", F32, &[2, 3], &floats(&[4.0; 6]));
    let is_high = model.stablehlo("COMPARE", &[0, fours], BOOL, &[2, 3], options2(8, vec![Word(2)]));
    let squares = model.stablehlo("MULTIPLY", &[0, 0], F32, &[2, 3], vec![]);
    let bounded = model.stablehlo("CLAMP", &[fours, squares, 1], F32, &[2, 3], vec![]);
    model.stablehlo("SELECT", &[is_high, 0, bounded], F32, &[2, 3], vec![]);
    model.gives(&[4.0, 5.0, 9.0, 4.0, 4.0, 6.0]);
}

#[test]
fn a_case_takes_its_last_branch_for_any_other_index() {
    for (index, expected) in
        [(0, X.map(|x| -x)), (1, X.map(f32::exp)), (-1, X.map(f32::cos)), (7, X.map(f32::cos))]
    {
        let mut model = start();
        let index = model.tensor("index", I32, &[1], &i32::to_le_bytes(index));
        let branches = options2(23, vec![super::writer::ints(&[1, 2, 3])]);
        let result = model.stablehlo("CASE", &[index, 0], F32, &[2, 3], branches);
        model.end_subgraph(&[0], &[result]);
        ["NEGATE", "EXPONENTIAL", "COSINE"].iter().for_each(|name| model.body(name, 1, F32, &[2, 3], vec![]));
        model.gives(&expected);
    }
}

#[test]
fn a_loop_runs_a_composite() {
    let mut model = start();
    let result = model.stablehlo("WHILE", &[1], F32, &[], options2(15, vec![Word(1), Word(2)]));
    model.end_subgraph(&[0], &[result]);
    let (x, limit) = (model.tensor("x", F32, &[], &[]), model.tensor("limit", F32, &[], &floats(&[50.0])));
    let goes_on = model.stablehlo("COMPARE", &[x, limit], BOOL, &[], options2(8, vec![Word(5)]));
    model.end_subgraph(&[x], &[goes_on]);
    let x = model.tensor("x", F32, &[], &[]);
    let doubled =
        model.stablehlo("COMPOSITE", &[x, x], F32, &[], options2(21, vec![text("odml.sum"), Word(3)]));
    model.end_subgraph(&[x], &[doubled]);
    model.body("ADD", 2, F32, &[], vec![]);
    model.gives(&[80.0]);
}

/// The decomposition is a mere sum, so it shows which of the two ran.
#[test]
fn the_attention_composite_is_the_cores_if_its_operands_fit() {
    for (count, expected) in [(4, [4.0, 2.0, 6.0, 4.0, 2.0, 6.0]), (2, X.map(|x| x + x))] {
        let (mut model, shape) = (start(), [1, 2, 1, 3]);
        let x = model.stablehlo("RESHAPE", &[0], F32, &shape, vec![]);
        let mask = model.tensor("mask", F32, &[1, 1, 1, 2], &floats(&[f32::NEG_INFINITY, 0.0]));
        let name = options2(21, vec![text("odml.scaled_dot_product_attention"), Word(1)]);
        let result = model.stablehlo("COMPOSITE", &[x, x, x, mask][..count], F32, &shape, name);
        model.end_subgraph(&[0], &[result]);
        let inputs =
            [&shape, &shape, &shape, &[1, 1, 1, 2]].map(|shape| model.tensor("parameter", F32, shape, &[]));
        let sum = model.stablehlo("ADD", &inputs[..2], F32, &shape, vec![]);
        model.end_subgraph(&inputs[..count], &[sum]);
        model.gives(&expected);
    }
}
