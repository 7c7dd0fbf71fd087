//! The kernel rules, each checked on the interpreter before and after it is applied.

mod files;

use cwise_kernel::{
    Builder, Function, FunctionId, Inst, Interpreter, Module, Op, Rewriter, RuleSource, Scalar, Stmt, Ty,
};
use std::sync::LazyLock;

const DIVISIONS: [Op; 4] = [Op::SDiv, Op::SRem, Op::UDiv, Op::URem];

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
    REWRITER.run(&mut function, &|_, inst| !lacks(inst), &mut Default::default());
    function
}

#[test]
fn all_rules_are_well_formed() {
    assert_eq!(REWRITER.check(), Ok(()));
}

#[test]
fn division_by_a_constant_needs_no_divide_at_any_width() {
    let types =
        [Ty::I32, Ty::I64, Ty::new(Scalar::I32, 4), Ty::new(Scalar::I32, 16), Ty::new(Scalar::I64, 4)];
    for (ty, op) in types.into_iter().flat_map(|ty| DIVISIONS.map(|op| (ty, op))) {
        let bits = ty.scalar.bits();
        let powers = (0..bits - 1).map(|power| 1i64 << power);
        let others = powers.clone().flat_map(|power| [power + 1, power + (power - 1), power / 3 + 5]);
        let least = -1i64 << (bits - 1);
        for divisor in powers.chain(others).flat_map(|size| [size, -size]).chain([least]) {
            let b = Builder::default();
            let memory = b.param(Ty::PTR);
            memory.store(0, memory.load(0, ty).binary(op, divisor));
            let before = b.finish(None);
            let after = rewritten(&before, |_| false);
            let divides =
                |stmt: &Stmt| matches!(stmt, Stmt::Inst(value) if DIVISIONS.contains(&after[*value].op));
            assert!(!after.body.iter().any(divides), "{op:?} by {divisor} in {ty}");
            let top = (u64::MAX >> (64 - bits)) / divisor.unsigned_abs() * divisor.unsigned_abs();
            let nearest = |n: i64| n - n.wrapping_rem(divisor);
            let centres =
                [0, divisor, divisor.wrapping_neg(), nearest(least), nearest(!least), top as i64, least];
            let dividends = centres.into_iter().flat_map(|n| [-1, 0, 1].map(|step| n.wrapping_add(step)));
            let overflows = |n: i64| {
                matches!(op, Op::SDiv | Op::SRem) && (ty.scalar.normal_bits(n), divisor) == (least, -1)
            };
            for dividend in dividends.filter(|&n| !overflows(n)) {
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
