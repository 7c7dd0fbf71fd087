//! Native code against the interpreter.

use cwise_kernel::{Builder, FunctionId, Interpreter, Module, Op, Scalar, Ty};
use cwise_machine::Cpu;
use fastrand::Rng;

use crate::{Native, cpus, random};

/// Runs the module's last function both ways, and says how they differ.
pub fn compare(module: &Module, cpu: &Cpu, mut memory: Vec<u8>, number: i64) -> Result<(), String> {
    let mut interpreter = Interpreter::new(module);
    let pointer = interpreter.add_buffer(memory.clone());
    let wanted =
        interpreter.call(FunctionId(module.functions.len() as u32 - 1), &[pointer, number as u64])?;
    let found = Native::new(module.clone(), cpu).run(&mut memory, number);
    match memory.iter().zip(interpreter.buffer(pointer)).position(|(found, wanted)| found != wanted) {
        Some(at) => Err(format!("byte {at} differs")),
        None if wanted.is_some_and(|wanted| wanted != found) => Err(format!("{found} is not {wanted:?}")),
        None => Ok(()),
    }
}

#[test]
fn random_functions_agree() {
    for cpu in cpus() {
        for seed in 0..600 {
            let mut rng = Rng::with_seed(seed);
            let size = 2 + seed as usize % 60;
            let mut function = |callees, size| random::function(&mut rng, cpu.target().lanes, callees, size);
            let module = Module { functions: vec![function(0, size / 3), function(1, size)] };
            let words = (0..random::SCRATCH / 4).map(|i| {
                random::awkward_bits(&mut rng, [Scalar::F32, Scalar::I32][i as usize / 16 % 2]) as i32
            });
            let mut memory: Vec<u8> = words.flat_map(i32::to_le_bytes).collect();
            memory.resize(random::MEMORY, 0x55);
            if let Err(fault) = compare(&module, cpu, memory, rng.i64(..)) {
                panic!("{module}\nseed {seed} on {}: {fault}", cpu.name());
            }
        }
    }
}

#[test]
fn a_frame_of_many_pages_holds_its_values() {
    for cpu in cpus() {
        let (b, ty) = (Builder::default(), Ty::new(Scalar::I32, cpu.target().lanes));
        let memory = b.param(Ty::PTR);
        let values: Vec<_> = (0..3000).map(|i| memory.load(4 * i, ty)).collect();
        values.iter().rev().zip(0..).for_each(|(&value, i)| memory.store(64 * i, value));
        let module = Module { functions: vec![b.finish(None)] };
        assert_eq!(compare(&module, cpu, (0..192_000).map(|i| (i % 251) as u8).collect(), 0), Ok(()));
    }
}

#[test]
fn ticks_grow() {
    for cpu in cpus() {
        let b = Builder::default();
        let memory = b.param(Ty::PTR);
        memory.store(0, b.op(Op::Ticks, Ty::I64, &[], 0));
        let (native, mut ticks) = (Native::new(Module { functions: vec![b.finish(None)] }, cpu), [0i64; 2]);
        native.run(&mut ticks[..1], 0);
        std::thread::sleep(std::time::Duration::from_millis(1));
        native.run(&mut ticks[1..], 0);
        assert!(0 < ticks[0] && ticks[0] < ticks[1], "{ticks:?}");
    }
}
