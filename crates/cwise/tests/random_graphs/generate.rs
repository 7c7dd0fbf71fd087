//! Random StableHLO functions with odd shapes, whose results have one right value.
//!
//! Under `--strict` any float will do, since the order of every sum is fixed. Otherwise the operands of sums and
//! products are small whole numbers, so that no order and no fusion rounds. Math functions, which native code and
//! the evaluator round differently, only ever make outputs.

use cwise_ir::{Dense, Elem};
use fastrand::Rng;

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub dims: Vec<i64>,
    pub elem: Elem,
    /// Its elements are whole and at most this large, if it is finite.
    pub bound: f64,
    pub is_quantized: bool,
}

pub struct Generator {
    pub rng: Rng,
    pub strict: bool,
    /// The least magnitude of an f32 or f64 in an input or constant, but for 0.
    pub tiny: f64,
    pub text: String,
    /// The values that the next op may use, oldest first.
    pub pool: Vec<Value>,
    pub depth: usize,
    /// No tensor is made much larger than this.
    pub limit: i64,
    pub outputs: Vec<Value>,
    names: usize,
    inputs: Vec<(Value, Dense)>,
    inexact: Vec<Value>,
}

pub struct Case {
    pub text: String,
    pub inputs: Vec<Dense>,
    /// The outputs from this number on come from math functions.
    pub first_inexact: usize,
}

pub const TAME: f64 = 8.0;
const OTHER_ELEMS: [Elem; 12] = [
    Elem::Bool,
    Elem::I8,
    Elem::Int(16),
    Elem::I32,
    Elem::I64,
    Elem::UInt(8),
    Elem::UInt(16),
    Elem::UInt(32),
    Elem::UInt(64),
    Elem::F16,
    Elem::BF16,
    Elem::F64,
];

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn array(items: &[i64]) -> String {
    if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {}>", list(items)) }
}

pub fn names(values: &[Value]) -> String {
    list(values.iter().map(|value| &value.name))
}

pub fn types(values: &[Value]) -> String {
    list(values.iter().map(Value::ty))
}

impl Value {
    pub fn ty(&self) -> String {
        let elem =
            if self.is_quantized { "!quant.uniform<i8:f32, 0.5>".into() } else { self.elem.to_string() };
        format!("tensor<{}{elem}>", self.dims.iter().map(|size| format!("{size}x")).collect::<String>())
    }

    pub fn count(&self) -> i64 {
        self.dims.iter().product()
    }
}

/// Any ops, on a tensor of any shape.
pub fn mixture(g: &mut Generator) {
    let (dims, elem) = (g.shape(), g.elem());
    let first = g.source(&dims, elem);
    g.pool.push(first);
    (0..g.rng.usize(1..12)).for_each(|_| g.step());
}

pub fn case(seed: u64, strict: bool, limit: i64, grow: fn(&mut Generator)) -> Case {
    let (rng, text) = (Rng::with_seed(seed), String::new());
    let mut g = Generator {
        rng,
        strict,
        tiny: 1e-40,
        text,
        pool: vec![],
        depth: 0,
        limit,
        outputs: vec![],
        names: 0,
        inputs: vec![],
        inexact: vec![],
    };
    grow(&mut g);
    let mut outputs = vec![g.pool[g.pool.len() - 1].clone()];
    outputs.extend((0..g.rng.usize(0..3)).map(|_| g.pool[g.rng.usize(..g.pool.len())].clone()));
    outputs.append(&mut g.outputs);
    let first_inexact = outputs.len();
    outputs.append(&mut g.inexact);
    let parameters = list(g.inputs.iter().map(|(value, _)| format!("{}: {}", value.name, value.ty())));
    let text = format!(
        "func.func @main({parameters}) -> ({0}) {{\n{1}return {2} : {0}\n}}\n",
        types(&outputs),
        g.text,
        names(&outputs)
    );
    Case { text, inputs: g.inputs.into_iter().map(|(_, dense)| dense).collect(), first_inexact }
}

impl Generator {
    pub fn choose<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())].clone()
    }

    pub fn chance(&mut self, one_in: u32) -> bool {
        self.rng.u32(..one_in) == 0
    }

    pub fn size(&mut self, most: i64) -> i64 {
        let size =
            self.choose(&[1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 67, 130]);
        if size <= most { size } else { self.rng.i64(1..=most.max(1)) }
    }

    pub fn shape(&mut self) -> Vec<i64> {
        let (mut dims, mut room) = (vec![], self.limit);
        for _ in 0..self.choose(&[0, 1, 1, 2, 2, 2, 3, 3, 4, 4]) {
            dims.insert(0, if self.chance(200) { 0 } else { self.size(room) });
            room /= dims[0].max(1);
        }
        dims
    }

    pub fn elem(&mut self) -> Elem {
        if self.chance(3) { self.choose(&OTHER_ELEMS) } else { Elem::F32 }
    }

    pub fn fresh(&mut self, dims: &[i64], elem: Elem) -> Value {
        self.names += 1;
        Value {
            name: format!("%v{}", self.names),
            dims: dims.to_vec(),
            elem,
            bound: f64::INFINITY,
            is_quantized: false,
        }
    }

    /// Writes an op in generic form. `rest` is its regions and attributes.
    pub fn ops(&mut self, op: &str, operands: &[Value], rest: &str, results: &[Value]) -> Vec<Value> {
        let results: Vec<Value> = results.iter().map(|like| self.fresh(&like.dims, like.elem)).collect();
        let op = if op.contains('.') { op.into() } else { format!("stablehlo.{op}") };
        self.text += &format!(
            "{} = \"{op}\"({}) {rest} : ({}) -> ({})\n",
            names(&results),
            names(operands),
            types(operands),
            types(&results)
        );
        results
    }

    pub fn op(&mut self, op: &str, operands: &[&Value], rest: &str, dims: &[i64], elem: Elem) -> Value {
        let (operands, like): (Vec<Value>, _) =
            (operands.iter().map(|&value| value.clone()).collect(), self.fresh(dims, elem));
        self.ops(op, &operands, rest, &[like]).remove(0)
    }

    /// An op whose result has the type of its last operand.
    pub fn map(&mut self, op: &str, operands: &[&Value]) -> Value {
        let last = operands[operands.len() - 1];
        self.op(op, operands, "", &last.dims, last.elem)
    }

    /// An op that only moves the elements of `x`.
    pub fn moved(&mut self, op: &str, x: &Value, rest: &str, dims: &[i64]) -> Value {
        Value { bound: x.bound, ..self.op(op, &[x], rest, dims, x.elem) }
    }

    pub fn compare(&mut self, direction: &str, x: &Value, y: &Value, extra: &str) -> Value {
        self.op(
            "compare",
            &[x, y],
            &format!("{{comparison_direction = #stablehlo<comparison_direction {direction}>{extra}}}"),
            &x.dims,
            Elem::Bool,
        )
    }

    /// A region with arguments like `arguments`, that returns what `body` gives.
    pub fn region(
        &mut self,
        arguments: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> String {
        let arguments: Vec<Value> = arguments.iter().map(|like| self.fresh(&like.dims, like.elem)).collect();
        let (outer, visible) = (std::mem::take(&mut self.text), self.pool.len());
        self.depth += 1;
        let results = body(self, &arguments);
        self.depth -= 1;
        self.pool.truncate(visible);
        let header = list(arguments.iter().map(|value| format!("{}: {}", value.name, value.ty())));
        let body = std::mem::replace(&mut self.text, outer);
        format!(
            "{{\n^bb0({header}):\n{body}\"stablehlo.return\"({}) : ({}) -> ()\n}}",
            names(&results),
            types(&results)
        )
    }

    fn element(&mut self, elem: Elem, is_tame: bool) -> u64 {
        let small = self.rng.i64(-8..=8);
        match elem {
            Elem::Bool => self.rng.bool().into(),
            Elem::Float(kind) if is_tame => kind.encode(small as f64),
            Elem::Float(kind) if self.chance(40) => kind.encode(self.choose(&[
                0.0,
                -0.0,
                0.5,
                -2.5,
                self.tiny,
                6e-8,
                65520.0,
                2147483648.0,
                -1e19,
                3e38,
                f64::INFINITY,
                f64::NEG_INFINITY,
                f64::NAN,
            ])),
            Elem::Float(kind) => kind.encode(self.rng.f64() * 8.0 - 4.0),
            _ if is_tame || !self.chance(4) => small as u64,
            _ => {
                let (top, any) = (1u64 << (elem.bits() - 1), self.rng.u64(..));
                self.choose(&[top, top - 1, u64::MAX, elem.bits().into(), any, any])
            }
        }
    }

    pub fn constant_of(&mut self, dense: &Dense, bound: f64) -> Value {
        let value = format!("{{value = {}}}", cwise_ir::Attr::Dense(dense.clone()));
        Value { bound, ..self.op("constant", &[], &value, dense.shape(), dense.elem()) }
    }

    pub fn splat(&mut self, dims: &[i64], elem: Elem, value: f64) -> Value {
        let bits = if let Elem::Float(kind) = elem { kind.encode(value) } else { value as i64 as u64 };
        self.constant_of(&Dense::from_bits(elem, dims, [bits]), value.abs())
    }

    fn leaf(&mut self, dims: &[i64], elem: Elem, is_constant: bool, is_tame: bool) -> Value {
        let count = if is_constant && self.chance(6) { 1 } else { dims.iter().product() };
        let bits: Vec<u64> = (0..count).map(|_| self.element(elem, is_tame)).collect();
        let (dense, bound) = (Dense::from_bits(elem, dims, bits), if is_tame { TAME } else { f64::INFINITY });
        if is_constant {
            return self.constant_of(&dense, bound);
        }
        let input = Value { bound, ..self.fresh(dims, elem) };
        self.inputs.push((input.clone(), dense));
        input
    }

    /// A new input or constant.
    pub fn source(&mut self, dims: &[i64], elem: Elem) -> Value {
        let (is_constant, is_tame) = (
            !self.pool.is_empty() && self.rng.bool(),
            if self.strict { self.chance(4) } else { !self.chance(4) },
        );
        self.leaf(dims, elem, is_constant, is_tame)
    }

    pub fn weights(&mut self, dims: &[i64], elem: Elem) -> Value {
        let is_constant = !self.chance(3);
        if elem == Elem::I32 && !self.chance(3) {
            let is_small = self.chance(4);
            let bytes = self.leaf(dims, Elem::I8, is_constant, is_small);
            return self.convert(&bytes, elem);
        }
        if elem == Elem::F32 && self.chance(3) {
            let halves = self.leaf(dims, Elem::F16, is_constant, !self.strict);
            return self.convert(&halves, elem);
        }
        self.leaf(dims, elem, is_constant, !self.strict)
    }

    /// A value that has been made, most often the last.
    pub fn pick(&mut self) -> Value {
        let at = if self.chance(4) { self.rng.usize(..self.pool.len()) } else { self.pool.len() - 1 };
        self.pool[at].clone()
    }

    pub fn convert(&mut self, x: &Value, elem: Elem) -> Value {
        if x.elem == elem { x.clone() } else { self.op("convert", &[x], "", &x.dims, elem) }
    }

    /// A value of this type: an earlier one, a broadcast, or a new one.
    pub fn like(&mut self, dims: &[i64], elem: Elem) -> Value {
        let count: i64 = dims.iter().product();
        let earlier: Vec<Value> = self.pool.iter().filter(|value| value.count() == count).cloned().collect();
        if !earlier.is_empty() && self.rng.bool() {
            let found = self.choose(&earlier);
            let found = self.convert(&found, elem);
            return if found.dims == dims { found } else { self.moved("reshape", &found, "", dims) };
        }
        if self.rng.bool() {
            return self.source(dims, elem);
        }
        let kept: Vec<i64> = (0..dims.len() as i64).filter(|_| self.rng.bool()).collect();
        let part = self.source(&kept.iter().map(|&d| dims[d as usize]).collect::<Vec<_>>(), elem);
        self.moved("broadcast_in_dim", &part, &format!("{{broadcast_dimensions = {}}}", array(&kept)), dims)
    }

    /// A value whose sums and products are exact in any order, if they need to be.
    pub fn tame(&mut self, x: &Value) -> Value {
        if self.strict || !x.elem.is_float() || x.bound <= TAME {
            return x.clone();
        }
        let (whole, low, high) =
            (self.convert(x, Elem::I32), self.splat(&[], Elem::I32, -TAME), self.splat(&[], Elem::I32, TAME));
        let clamped = self.op("clamp", &[&low, &whole, &high], "", &x.dims, Elem::I32);
        Value { bound: TAME, ..self.convert(&clamped, x.elem) }
    }

    pub fn math(&mut self, x: &Value) {
        let name = self.choose(&[
            "exponential",
            "exponential_minus_one",
            "exp2",
            "log",
            "log_plus_one",
            "log2",
            "logistic",
            "tanh",
            "chlo.erf",
            "sine",
            "cosine",
            "rsqrt",
            "power",
            "tan",
            "atan2",
            "cbrt",
            "chlo.erfc",
        ]);
        let x = self.convert(x, Elem::F32);
        let y = self.like(&x.dims, x.elem);
        let result =
            if matches!(name, "power" | "atan2") { self.map(name, &[&x, &y]) } else { self.map(name, &[&x]) };
        self.inexact.extend((self.depth == 0).then_some(result));
    }
}
