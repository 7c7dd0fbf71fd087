//! The kernel rules, each checked on the interpreter before and after it is applied.

mod files;

use cwise_kernel::{
    Builder, Function, FunctionId, Inst, Interpreter, Module, Op, Rewriter, RuleSource, Scalar, Stmt, Ty,
};
use std::sync::LazyLock;

static SOURCE: LazyLock<RuleSource> = LazyLock::new(|| RuleSource::new("", ""));
static REWRITER: LazyLock<Rewriter> = LazyLock::new(|| Rewriter::new(&SOURCE, |_| None));

fn run(function: &Function, memory: &[u8]) -> Vec<u8> {
    assert_eq!(function.verify(), Ok(()));
    let module = Module { functions: vec![function.clone()] };
    let mut interpreter = Interpreter::new(&module);
    let pointer = interpreter.add_buffer(memory.to_vec());
    interpreter.call(FunctionId(0), &[pointer]).unwrap();
    interpreter.buffer(pointer).to_vec()
}

fn rewritten(function: &Function, lacks: impl Fn(&Inst) -> bool) -> Function {
    let mut function = function.clone();
    REWRITER.run(&mut function, &|_, inst| !lacks(inst));
    function
}

#[test]
fn all_rules_are_well_formed() {
    assert_eq!(REWRITER.check(), Ok(()));
}

#[test]
fn division_by_a_constant_needs_no_divide_at_any_width() {
    let types = [Ty::I32, Ty::I64, Ty::new(Scalar::I32, 4), Ty::new(Scalar::I32, 16)];
    for (ty, op) in
        types.into_iter().flat_map(|ty| [Op::SDiv, Op::SRem, Op::UDiv, Op::URem].map(|op| (ty, op)))
    {
        let bits = ty.scalar.bits();
        let powers = (0..bits - 1).map(|power| 1i64 << power);
        let others = powers.clone().flat_map(|power| [power + 1, power + (power - 1), power / 3 + 5]);
        let signs: &[i64] = if matches!(op, Op::SDiv | Op::SRem) { &[1, -1] } else { &[1] };
        let divisors = powers.chain(others).flat_map(|size| signs.iter().map(move |sign| sign * size));
        for divisor in divisors.filter(|&divisor| divisor != -1) {
            let b = Builder::default();
            let memory = b.param(Ty::PTR);
            memory.store(0, memory.load(0, ty).binary(op, divisor));
            let before = b.finish(None);
            let after = rewritten(&before, |_| false);
            assert!(
                !after.body.iter().any(|stmt| matches!(stmt, Stmt::Inst(value) if after[*value].op == op))
            );
            let least = -1i64 << (bits - 1);
            let top = (u64::MAX >> (64 - bits)) / divisor.unsigned_abs() * divisor.unsigned_abs();
            let multiples =
                [0, divisor, -divisor, least / divisor * divisor, !least / divisor * divisor, top as i64];
            let centres = multiples.into_iter().chain([least]);
            for dividend in centres.flat_map(|n| [-1, 0, 1].map(|step| n.wrapping_add(step))) {
                let memory = dividend.to_le_bytes()[..bits as usize / 8].repeat(ty.lanes.into());
                assert_eq!(
                    run(&after, &memory),
                    run(&before, &memory),
                    "{op:?} of {dividend} by {divisor} in {ty}"
                );
            }
        }
    }
}
