//! Random graphs with open sizes, served at sizes in a random order, against the evaluator at each.

use super::{options, seeds};
use cwise::{Engine, Input, Model, Output, Server, Tensor};
use fastrand::Rng;

const WIDTH: usize = 6;

/// A tensor of f32, with a name for each of its sizes. Equal names are equal sizes.
#[derive(Clone)]
struct Value {
    name: String,
    sizes: Vec<String>,
}

/// It writes ONNX's ops, whose shapes are left to lowering.
struct Writer {
    rng: Rng,
    lines: Vec<String>,
    values: Vec<Value>,
}

const FLOATS: &str = "tensor<*xf32>";
const INTEGERS: &str = "tensor<*xi64>";
const TRUTHS: &str = "tensor<*xi1>";

/// An operand, with its type.
#[derive(Clone)]
struct Typed(String, String);

impl Value {
    fn typed(&self) -> Typed {
        let ty = if self.name.starts_with("%arg") { input_type() } else { FLOATS.into() };
        Typed(self.name.clone(), ty)
    }

    fn with_size(&self, d: usize, size: String) -> Vec<String> {
        let mut sizes = self.sizes.clone();
        sizes[d] = size;
        sizes
    }
}

fn input_type() -> String {
    format!("tensor<?x?x{WIDTH}xf32>")
}

impl Writer {
    fn op(&mut self, name: &str, operands: &[Typed], attrs: &str, ty: &str) -> Typed {
        let result = format!("%{}", self.lines.len());
        let (names, types): (Vec<_>, Vec<_>) =
            operands.iter().map(|Typed(name, ty)| (&**name, &**ty)).unzip();
        self.lines.push(format!(
            "{result} = \"onnx.{name}\"({}) {{{attrs}}} : ({}) -> {ty}",
            names.join(", "),
            types.join(", ")
        ));
        Typed(result, ty.into())
    }

    fn constant(&mut self, items: &[i64], shape: &str, elem: &str) -> Typed {
        let (result, ty) = (format!("%{}", self.lines.len()), format!("tensor<{shape}{elem}>"));
        let bytes = items.iter().flat_map(|&item| match elem {
            "f32" => (item as f32).to_le_bytes().to_vec(),
            _ => item.to_le_bytes().to_vec(),
        });
        let digits = String::from_iter(bytes.map(|byte| format!("{byte:02x}")));
        self.lines.push(format!("{result} = stablehlo.constant dense<\"0x{digits}\"> : {ty}"));
        Typed(result, ty)
    }

    fn list(&mut self, items: &[i64]) -> Typed {
        self.constant(items, &format!("{}x", items.len()), "i64")
    }

    fn weights(&mut self, shape: &[usize]) -> Typed {
        let items = Vec::from_iter((0..shape.iter().product()).map(|_| self.rng.i64(-2..3)));
        self.constant(&items, &String::from_iter(shape.iter().map(|size| format!("{size}x"))), "f32")
    }

    /// Some of a tensor's sizes, as a list.
    fn sizes_of(&mut self, x: &Value, start: usize, end: usize) -> Typed {
        self.op("Shape", &[x.typed()], &format!("start = {start} : i64, end = {end} : i64"), INTEGERS)
    }

    fn float(&mut self, name: &str, operands: &[Typed], attrs: &str, sizes: Vec<String>) -> Value {
        Value { name: self.op(name, operands, attrs, FLOATS).0, sizes }
    }

    fn pick(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        let wanted = Vec::from_iter(self.values.iter().filter(|value| is_wanted(value)));
        // The newest are the likeliest, which makes chains.
        let count = wanted.len();
        wanted.get(self.rng.usize(..count.max(1)).max(self.rng.usize(..count.max(1)))).copied().cloned()
    }

    /// One that has the sizes of `x` in all dimensions but `d`.
    fn beside(&mut self, x: &Value, d: usize) -> Option<Value> {
        self.pick(|y| {
            y.sizes.len() == x.sizes.len() && y.with_size(d, String::new()) == x.with_size(d, String::new())
        })
    }

    fn swapped(&mut self, x: &Value, a: usize, b: usize) -> Value {
        let (mut order, mut sizes) = (Vec::from_iter(0..x.sizes.len()), x.sizes.clone());
        order.swap(a, b);
        sizes.swap(a, b);
        self.float("Transpose", &[x.typed()], &format!("perm = {order:?}"), sizes)
    }

    /// The attributes of a window of so many cells.
    fn window(&mut self, span: usize) -> String {
        let margins = match self.rng.u8(..4) {
            0 => "auto_pad = \"SAME_UPPER\"".into(),
            1 => "auto_pad = \"SAME_LOWER\"".into(),
            _ => format!("pads = {:?}", [(); 2].map(|()| self.rng.usize(..span))),
        };
        format!("{margins}, strides = [{}], dilations = [{}]", self.rng.u8(1..4), self.rng.u8(1..3))
    }

    /// Numbers with many ties, whose order no rounding changes.
    fn coarse(&mut self, x: &Value) -> Typed {
        let sines = self.op("Sin", &[x.typed()], "", FLOATS);
        self.op("Round", &[sines], "", FLOATS)
    }

    fn step(&mut self) -> Option<Value> {
        let x = self.pick(|_| true)?;
        let rank = x.sizes.len();
        let d = self.rng.usize(..rank);
        let axis = format!("axis = {d} : i64");
        let axes = self.list(&[d as i64]);
        let new_size = format!("n{}", self.lines.len());
        let same = x.sizes.clone();
        Some(match self.rng.u8(..31) {
            0 => {
                let name = *self.rng.choice(&["Relu", "Neg", "Abs", "Sign"])?;
                self.float(name, &[x.typed()], "", same)
            }
            1 | 2 => {
                let fits = |(own, other): (&String, &String)| own == other || other == "1";
                let y = self.pick(|y| y.sizes.len() == rank && x.sizes.iter().zip(&y.sizes).all(fits))?;
                let name = *self.rng.choice(&["Add", "Sub", "Max", "Min"])?;
                self.float(name, &[x.typed(), y.typed()], "", same)
            }
            3 | 4 => {
                let dims = Vec::from_iter((0..rank).filter(|&at| at == d || self.rng.u8(..3) == 0));
                let axes = self.list(&Vec::from_iter(dims.iter().map(|&at| at as i64)));
                let sizes = (0..rank)
                    .map(|at| if dims.contains(&at) { "1".into() } else { same[at].clone() })
                    .collect();
                let name = *self.rng.choice(&["ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"])?;
                self.float(name, &[x.typed(), axes], "", sizes)
            }
            5 => self.float("Softmax", &[x.typed()], &axis, same),
            6 => {
                let other = self.rng.usize(..rank);
                self.swapped(&x, d, other)
            }
            7 => {
                let columns = *self.rng.choice(&[WIDTH, 40, 300])?;
                let weights = self.weights(&[x.sizes[rank - 1].parse().ok()?, columns]);
                self.float("MatMul", &[x.typed(), weights], "", x.with_size(rank - 1, columns.to_string()))
            }
            8 | 9 if rank > 1 => {
                let y = self.beside(&x, rank - 2)?;
                let turned = self.swapped(&y, rank - 2, rank - 1);
                let sizes = x.with_size(rank - 1, y.sizes[rank - 2].clone());
                let scores = self.float("MatMul", &[x.typed(), turned.typed()], "", sizes);
                if self.rng.bool() {
                    scores
                } else {
                    self.float("MatMul", &[scores.typed(), y.typed()], "", same)
                }
            }
            10 | 11 => {
                let y = self.beside(&x, d)?;
                let size = format!("({}+{})", x.sizes[d], y.sizes[d]);
                self.float("Concat", &[x.typed(), y.typed()], &axis, x.with_size(d, size))
            }
            12 => {
                let bounds = [
                    [1, i64::MAX, 1],
                    [0, -1, 1],
                    [-1, i64::MAX, 1],
                    [0, 3, 1],
                    [-3, i64::MAX, 1],
                    [1, i64::MAX, 2],
                ];
                let [start, end, step] = self.rng.choice(bounds)?.map(|bound| self.list(&[bound]));
                self.float("Slice", &[x.typed(), start, end, axes, step], "", x.with_size(d, new_size))
            }
            13 => {
                let margins = [self.rng.i64(0..3), self.rng.i64(0..3)];
                let operands = [x.typed(), self.list(&margins), self.weights(&[]), axes];
                self.float("Pad", &operands, "", x.with_size(d, new_size))
            }
            14 => {
                let axis = self.constant(&[d as i64], "", "i64");
                self.float("CumSum", &[x.typed(), axis], "", same)
            }
            15 if d + 1 < rank => {
                let parts = [self.sizes_of(&x, 0, d), self.list(&[-1]), self.sizes_of(&x, d + 2, rank)];
                let shape = self.op("Concat", &parts, "axis = 0 : i64", INTEGERS);
                let mut sizes = x.with_size(d, format!("({}*{})", same[d], same[d + 1]));
                sizes.remove(d + 1);
                let joined = self.float("Reshape", &[x.typed(), shape], "", sizes);
                if self.rng.bool() {
                    return Some(joined);
                }
                let operands = [self.op("Neg", &[joined.typed()], "", FLOATS), self.sizes_of(&x, 0, rank)];
                self.float("Reshape", &operands, "", same)
            }
            16 => {
                let places = [self.rng.i64(-2..2), self.rng.i64(-1..1)];
                let places = self.list(&places);
                self.float("Gather", &[x.typed(), places], &axis, x.with_size(d, "2".into()))
            }
            17 => {
                // Places that are 0, 1 or 2 by the tensor's own values, so some are out of range.
                let signs = self.op("Sign", &[x.typed()], "", FLOATS);
                let operands = [self.op("Cast", &[signs], "", INTEGERS), self.list(&[1])];
                let places = self.op("Add", &operands, "", INTEGERS);
                match self.rng.bool() {
                    true => self.float("GatherElements", &[x.typed(), places], &axis, same),
                    false => self.float(
                        "ScatterElements",
                        &[x.typed(), places, x.typed()],
                        &format!("{axis}, reduction = \"add\""),
                        same,
                    ),
                }
            }
            18 => {
                // The start of a table of positions, which some calls are too long for.
                let operands = [self.weights(&[40]), self.list(&[0]), self.sizes_of(&x, rank - 1, rank)];
                let positions = self.op("Slice", &operands, "", FLOATS);
                self.float("Add", &[x.typed(), positions], "", same)
            }
            19 if rank > 1 => {
                let lower = self.op("Trilu", &[x.typed()], "upper = false", FLOATS);
                let holds = self.op("Less", &[lower, x.typed()], "", TRUTHS);
                let filler = self.weights(&[]);
                self.float("Where", &[holds, filler, x.typed()], "", same)
            }
            20 | 25 if rank == 3 => {
                let channels = x.sizes.iter().position(|size| size.parse::<usize>().is_ok())?;
                let x = self.swapped(&x, channels, 1);
                let (span, inputs) = (self.rng.usize(1..5), x.sizes[1].parse().ok()?);
                let (name, filter) =
                    *self.rng.choice(&[("Conv", [4, inputs, span]), ("ConvTranspose", [inputs, 4, span])])?;
                let (filter, attrs) = (self.weights(&filter), self.window(span));
                self.float(name, &[x.typed(), filter], &attrs, vec![x.sizes[0].clone(), "4".into(), new_size])
            }
            26 | 27 if rank == 3 => {
                let (x, span) = (self.swapped(&x, d, 2), self.rng.usize(1..5));
                let attrs = format!(
                    "{}, kernel_shape = [{span}], ceil_mode = {}",
                    self.window(span),
                    self.rng.bool()
                );
                let name = *self.rng.choice(&["MaxPool", "AveragePool"])?;
                self.float(name, &[x.typed()], &attrs, x.with_size(2, new_size))
            }
            28 | 29 => {
                let (k, size) = match self.rng.bool() {
                    true => (self.list(&[2]), "2".into()),
                    false => (self.sizes_of(&x, d, d + 1), same[d].clone()),
                };
                let wants_places = self.rng.bool();
                let operands = [if wants_places { self.coarse(&x) } else { x.typed() }, k];
                let attrs = format!("{axis}, largest = {}", self.rng.bool());
                let Typed(both, _) = self.op("TopK", &operands, &attrs, &format!("({FLOATS}, {INTEGERS})"));
                *self.lines.last_mut()? = self.lines.last()?.replacen(" =", ":2 =", 1);
                let (at, ty) = if wants_places { (1, INTEGERS) } else { (0, FLOATS) };
                self.float("Cast", &[Typed(format!("{both}#{at}"), ty.into())], "", x.with_size(d, size))
            }
            30 => {
                let (name, keys) = (*self.rng.choice(&["ArgMax", "ArgMin"])?, self.coarse(&x));
                let attrs = format!("{axis}, select_last_index = {}", self.rng.bool());
                let places = self.op(name, &[keys], &attrs, INTEGERS);
                self.float("Cast", &[places], "", x.with_size(d, "1".into()))
            }
            21 => {
                let [start, end, step] = [-1, i64::MIN, -1].map(|bound| self.list(&[bound]));
                self.float("Slice", &[x.typed(), start, end, axes, step], "", same)
            }
            22 | 23 if rank > 1 => {
                // Two different cells of the first two dimensions.
                let places = [0, self.rng.i64(-2..2), 1, self.rng.i64(-1..1)];
                let places = self.constant(&places, "2x2x", "i64");
                let sizes = [vec!["2".into()], same[2..].to_vec()].concat();
                let cells = self.float("GatherND", &[x.typed(), places.clone()], "", sizes);
                if self.rng.bool() {
                    return Some(cells);
                }
                self.float("ScatterND", &[x.typed(), places, cells.typed()], "reduction = \"add\"", same)
            }
            24 if rank == 3 => {
                let y = self.beside(&x, 2)?;
                let (equation, sizes) = match self.rng.bool() {
                    true => ("abc,abd->adc", vec![&same[0], &y.sizes[2], &same[2]]),
                    false => ("abc,abd->cb", vec![&same[2], &same[1]]),
                };
                let attrs = format!("equation = {equation:?}");
                self.float("Einsum", &[x.typed(), y.typed()], &attrs, sizes.into_iter().cloned().collect())
            }
            _ => return None,
        })
    }
}

/// Its inputs have the sizes `[batch, length, WIDTH]` twice, and `[batch, other, WIDTH]`.
fn graph(seed: u64) -> String {
    let input = |(at, length): (usize, &str)| Value {
        name: format!("%arg{at}"),
        sizes: vec!["batch".into(), length.into(), WIDTH.to_string()],
    };
    let values = ["length", "length", "other"].into_iter().enumerate().map(input).collect();
    let mut writer = Writer { rng: Rng::with_seed(seed), lines: vec![], values };
    let count = 3 + writer.rng.usize(2..8);
    while writer.values.len() < count {
        let value = writer.step();
        // Some would be too large to evaluate soon.
        writer.values.extend(value.filter(|value| value.sizes.concat().len() < 40));
    }
    let results = [&writer.values[count - 1], &writer.values[writer.rng.usize(3..count - 1)]];
    let ty = input_type();
    format!(
        "func.func @main(%arg0: {ty}, %arg1: {ty}, %arg2: {ty}) -> ({FLOATS}, {FLOATS}) {{\n{}\nreturn {}, {} : {FLOATS}, {FLOATS}\n}}",
        writer.lines.join("\n"),
        results[0].name,
        results[1].name
    )
}

pub fn whole_numbers<const RANK: usize>(rng: &mut Rng, shape: [usize; RANK]) -> Tensor {
    Tensor::from_f32(&shape, &Vec::from_iter((0..shape.iter().product()).map(|_| rng.i8(-3..4).into())))
        .unwrap()
}

pub fn evaluated(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>, cwise::Error> {
    let shapes = inputs.iter().map(|input| Some(input.shape().to_vec())).collect();
    model
        .compile(&options(|o| (o.engine, o.input_shapes) = (Engine::Reference, shapes)))?
        .session()?
        .run(inputs)
}

pub fn poisoned(model: &Model, threads: usize) -> Server {
    model.serve(&options(|o| (o.poisons_padding, o.threads) = (true, Some(threads)))).unwrap()
}

pub fn assert_close(got: &Tensor, want: &Tensor, context: &str) {
    assert_eq!(got.shape(), want.shape(), "{context}");
    let (got, want) = (got.to_f32().unwrap(), want.to_f32().unwrap());
    let largest = want.iter().filter(|x| x.is_finite()).fold(1f32, |largest, x| largest.max(x.abs()));
    for (at, (got, want)) in got.into_iter().zip(want).enumerate() {
        let is_close = got == want || got.is_nan() && want.is_nan() || (got - want).abs() <= 1e-4 * largest;
        assert!(is_close, "element {at} is {got}, not {want}: {context}");
    }
}

#[test]
fn served_graphs_equal_the_evaluator_at_all_sizes() {
    let (mut calls, mut compilations) = (0, 0);
    for seed in seeds(0..250) {
        let text = graph(seed);
        let model = cwise::load_bytes(text.clone()).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let server = poisoned(&model, 1 + 2 * (seed % 2) as usize);
        let mut rng = Rng::with_seed(seed);
        let mut shapes = std::collections::BTreeSet::new();
        for round in 0..24 {
            // Half of the calls are within one set of capacities.
            let [batch, length, other] = match round % 2 {
                0 => [rng.usize(0..6), rng.usize(0..20) * rng.usize(1..4), rng.usize(0..20)],
                _ => [rng.usize(2..5), rng.usize(17..25), rng.usize(5..8)],
            };
            let inputs =
                [length, length, other].map(|length| whole_numbers(&mut rng, [batch, length, WIDTH]));
            let context = format!("seed {seed} at {:?}\n{text}", [batch, length, other]);
            let before = server.compiled_shapes();
            match (server.run(&inputs.each_ref().map(Input::from)), evaluated(&model, &inputs)) {
                (Ok(got), Ok(want)) => {
                    got.into_iter()
                        .zip(&want)
                        .for_each(|(got, want)| assert_close(&got.into_tensor().unwrap(), want, &context));
                    if round % 2 == 1 && shapes.insert([batch, length, other]) {
                        calls += 1;
                        compilations +=
                            usize::from(server.compiled_shapes().iter().any(|new| !before.contains(new)));
                    }
                }
                (Err(_), Err(_)) => {}
                (got, want) => panic!("{:?}, but the evaluator gives {:?}: {context}", got.err(), want.err()),
            }
        }
    }
    assert!(3 * compilations < calls, "{compilations} of {calls} new shapes were compiled");
}

/// Attention to all rows so far, which also gives them back.
const DECODER: &str = r#"
func.func @main(%past: tensor<?x?x6xf32>, %new: tensor<?x?x6xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %all = "onnx.Concat"(%past, %new) {axis = 1 : i64} : (tensor<?x?x6xf32>, tensor<?x?x6xf32>) -> tensor<*xf32>
  %keys = "onnx.Transpose"(%all) {perm = [0, 2, 1]} : (tensor<*xf32>) -> tensor<*xf32>
  %scores = "onnx.MatMul"(%new, %keys) : (tensor<?x?x6xf32>, tensor<*xf32>) -> tensor<*xf32>
  %shares = "onnx.Softmax"(%scores) : (tensor<*xf32>) -> tensor<*xf32>
  %y = "onnx.MatMul"(%shares, %all) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %y, %all : tensor<*xf32>, tensor<*xf32>
}"#;

#[test]
fn caches_grow_in_place_and_older_ones_never_change() {
    let model = cwise::load_bytes(DECODER).unwrap();
    let server = poisoned(&model, 1);
    let mut rng = Rng::with_seed(0);
    for batch in [1, 3] {
        let empty = whole_numbers(&mut rng, [batch, 0, WIDTH]);
        let mut history = vec![(Output::Tensor(empty.clone()), empty)];
        let mut grown_in_place = 0;
        for step in 0..200 {
            let back = if rng.u8(..8) == 0 { rng.usize(..history.len().min(5)) } else { 0 };
            let (past, past_copy) = &history[history.len() - 1 - back];
            let count = *rng.choice(&[1, 1, 1, 2, 7]).unwrap();
            let new = whole_numbers(&mut rng, [batch, count, WIDTH]);
            let want = evaluated(&model, &[past_copy.clone(), new.clone()]).unwrap();
            let [y, all] = server.run(&[past.as_input(), (&new).into()]).unwrap().try_into().unwrap();
            assert_close(&y.into_tensor().unwrap(), &want[0], &format!("step {step}"));
            if let (Output::Cache(old), Output::Cache(new)) = (past, &all) {
                grown_in_place += usize::from(old.place() == new.place());
            }
            history.push((all, want[1].clone()));
        }
        for (kept, copy) in history {
            assert_eq!(kept.into_tensor().unwrap().bytes(), copy.bytes());
        }
        assert!(grown_in_place > 160, "{grown_in_place} of 200 steps with a batch of {batch}");
    }
}

/// Each makes `%y` of `%x` and its `%shape`.
const ONE_PROGRAM_SERVES: &[&str] = &[
    // A reshape, as TFLite's converter writes that of an einsum.
    r#"%ids = stablehlo.constant dense<[0, 0, 1]> : tensor<3xi32>
       %count = stablehlo.constant dense<2> : tensor<i32>
       %sizes = "tfl.unsorted_segment_prod"(%shape, %ids, %count) : (tensor<3xi32>, tensor<3xi32>, tensor<i32>) -> tensor<2xi32>
       %y = "tfl.reshape"(%x, %sizes) : (tensor<?x?x6xf32>, tensor<2xi32>) -> tensor<*xf32>"#,
    // Numbers that follow from the sizes, and wrap.
    r#"%large = stablehlo.constant dense<1000000007> : tensor<3xi32>
       %wrapped = stablehlo.multiply %shape, %large : tensor<3xi32>
       %y = "tfl.cast"(%wrapped) : (tensor<3xi32>) -> tensor<*xf32>"#,
    // All rows but one, as JAX exports that.
    r#"%one = stablehlo.constant dense<[0, 1, 0]> : tensor<3xi32>
       %sizes = stablehlo.subtract %shape, %one : tensor<3xi32>
       %start = stablehlo.constant dense<5> : tensor<1xi32>
       %y = "stablehlo.dynamic_gather"(%x, %start, %sizes) {dimension_numbers = #stablehlo.gather<offset_dims = [0, 1, 2],
         start_index_map = [1], index_vector_dim = 0>} : (tensor<?x?x6xf32>, tensor<1xi32>, tensor<3xi32>) -> tensor<*xf32>"#,
];

#[test]
fn what_exporters_compute_from_shapes_keeps_the_sizes_open() {
    let mut rng = Rng::with_seed(0);
    for ops in ONE_PROGRAM_SERVES {
        let ty = input_type();
        let shape = format!("%shape = \"tfl.shape\"(%x) : ({ty}) -> tensor<3xi32>");
        let text =
            format!("func.func @main(%x: {ty}) -> {FLOATS} {{\n{shape}\n{ops}\nreturn %y : {FLOATS}\n}}");
        let model = cwise::load_bytes(text).unwrap();
        let server = poisoned(&model, 1);
        for [batch, length] in [[3, 20], [2, 31], [4, 19]] {
            let x = whole_numbers(&mut rng, [batch, length, WIDTH]);
            let got = server.run(&[(&x).into()]).unwrap().remove(0).into_tensor().unwrap();
            assert_close(&got, &evaluated(&model, &[x]).unwrap()[0], ops);
        }
        assert_eq!(server.compiled_shapes().len(), 1, "{ops}");
    }
}
