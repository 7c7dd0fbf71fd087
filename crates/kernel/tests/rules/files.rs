//! Runs `*.test` in this folder, whose forms are `(TYPE EXPRESSION => EXPECTED :lacks OP...)`.
//!
//! `x`, `y` and `z` are values of the type, and a number is a constant with those bits. The target lacks the
//! listed ops.

use cwise_ir::sexpr::{self, Sexpr};
use cwise_kernel::{Builder, Function, Op, Scalar, Stmt, Ty, V, Value};

use crate::{rewritten, run};

const NAMES: [&str; 3] = ["x", "y", "z"];

fn word(form: &Sexpr) -> &str {
    form.word().unwrap()
}

fn build<'b>(memory: V<'b>, inputs: &[V<'b>], form: &Sexpr) -> V<'b> {
    let Some([head, operands @ ..]) = form.items() else {
        let input = NAMES.iter().position(|&name| name == word(form));
        return input.map_or_else(|| inputs[0].constant(word(form).parse::<i64>().unwrap()), |i| inputs[i]);
    };
    let operands: Vec<V> = operands.iter().map(|operand| build(memory, inputs, operand)).collect();
    match (Op::named(word(head)).unwrap(), &operands[..]) {
        (Op::Select, &[condition, x, y]) => condition.select(x, y),
        (op, &[x, y]) => x.binary(op, y),
        (op, _) => memory.builder.op(op, operands[0].ty(), &operands, 0),
    }
}

fn function(ty: Ty, form: &Sexpr) -> Function {
    let b = Builder::default();
    let memory = b.param(Ty::PTR);
    let inputs = [0, 64, 128].map(|offset| memory.load(offset, ty));
    memory.store(0, build(memory, &inputs, form));
    b.finish(None)
}

fn describe(function: &Function, value: Value) -> String {
    let inst = &function[value];
    let operands = inst.operands().iter().map(|&operand| format!(" {}", describe(function, operand)));
    match inst.op {
        Op::Load => NAMES[inst.imm as usize / 64].into(),
        Op::Const => inst.imm.to_string(),
        op => format!("({}{})", op.name(), operands.collect::<String>()),
    }
}

fn text(form: &Sexpr) -> String {
    match form.items() {
        Some(items) => format!("({})", items.iter().map(text).collect::<Vec<_>>().join(" ")),
        None => word(form).into(),
    }
}

fn check(case: &Sexpr) {
    let Some([ty, given, _, expected, lacking @ ..]) = case.items() else {
        panic!("{} is no test", text(case))
    };
    let scalars = [Scalar::I32, Scalar::I64, Scalar::F32, Scalar::F64];
    let mut types = scalars.into_iter().flat_map(|scalar| [1, 4, 8].map(|lanes| Ty::new(scalar, lanes)));
    let ty = types.find(|candidate| candidate.to_string() == word(ty)).unwrap();
    let before = function(ty, given);
    let after = rewritten(&before, |inst| lacking.iter().any(|name| word(name) == inst.op.name()));
    let Some(&Stmt::Inst(store)) = after.body.last() else { unreachable!() };
    assert_eq!(describe(&after, after[store].args[1]), text(expected), "{}", text(given));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        // These bytes make many equal and extreme values, and no NaN, whose bits are open.
        let memory: Vec<u8> = (0..192).map(|_| rng.choice([0, 0, 0, 0x80, 0x3f, 0xc1]).unwrap()).collect();
        assert_eq!(run(&after, &memory), run(&before, &memory), "{}", text(given));
    }
}

#[test]
fn simplify() {
    sexpr::parse(include_str!("simplify.test")).unwrap().iter().for_each(check);
}

#[test]
fn decline() {
    sexpr::parse(include_str!("decline.test")).unwrap().iter().for_each(check);
}

#[test]
fn expand() {
    sexpr::parse(include_str!("expand.test")).unwrap().iter().for_each(check);
}
