//! Native code against the interpreter.

use cwise_kernel::{Builder, Callee, FunctionId, Interpreter, Module, Op, Scalar, Ty};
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
        // CPUs of one instruction set get the same code, so each has seeds of its own.
        let first = 600 * Cpu::ALL.iter().position(|other| other == cpu).unwrap() as u64;
        let is_default = Cpu::default_for(cpu.architecture()) == Some(*cpu);
        let count = if cpu.runs_here() {
            600
        } else if is_default {
            300
        } else {
            100
        };
        for seed in first..first + count {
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

/// Has a loop, a rare arm, a call, a function's address and constants, each on both sides of `filler` stores.
fn far_apart(lanes: u8, filler: i64) -> Module {
    let (callee, ty) = (Builder::default(), Ty::new(Scalar::F32, lanes));
    let memory = callee.param(Ty::PTR);
    memory.store(0, memory.load(0, ty) * 1.25 + 0.3);
    let b = Builder::default();
    let memory = b.param(Ty::PTR);
    b.each(3, |i| {
        b.call(Callee::Function(FunctionId(0)), &[memory]);
        let x = b.rarely(i.eq(1), &[memory.load(0, ty)], || vec![memory.load(0, ty) * 7.7])[0];
        (0..filler).for_each(|n| memory.store(64 + 128 * (n % 2), x));
        b.call(Callee::Pointer(b.op(Op::FunctionAddress, Ty::PTR, &[], 0).id), &[memory.offset(64)]);
    });
    Module { functions: vec![callee.finish(None), b.finish(None)] }
}

#[test]
fn branches_and_constants_reach_beyond_their_short_forms() {
    for cpu in cpus().filter(|cpu| Cpu::default_for(cpu.architecture()) == Some(**cpu)) {
        assert_eq!(compare(&far_apart(cpu.target().lanes, 270_000), cpu, vec![0; 256], 0), Ok(()));
    }
}

#[test]
fn every_kind_of_number_reaches_a_register() {
    let mut rng = Rng::with_seed(1);
    for cpu in cpus() {
        let b = Builder::default();
        let memory = b.param(Ty::PTR);
        for i in 0..2000 {
            let halves =
                [0, 0xffff, 0x8000, 0x5555, 0x0ff0, 0xff00, rng.i64(0..1 << 16), rng.i64(0..1 << 16)];
            let value = (0..4).fold(0, |value, _| value << 16 | halves[rng.usize(..halves.len())]);
            let value = if i % 5 == 0 { value << 32 | value & 0xffff_ffff } else { value };
            memory.store(8 * i, b.bits(if i % 4 == 0 { Ty::I32 } else { Ty::I64 }, value));
        }
        assert_eq!(compare(&Module { functions: vec![b.finish(None)] }, cpu, vec![1; 16_000], 0), Ok(()));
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
