//! What inner loops cost: no move, no spill, and loads folded where they can be.

use cwise_kernel::{Builder, Function, Module, Op, Scalar, Ty, V};
use cwise_machine::{Architecture, Cpu, InnerLoop, inner_loops};

use crate::differential::compare;

/// Two tiles of a matrix product, with an epilogue that keeps `temporaries` more vectors alive.
fn tiles(lanes: u8, rows: i64, vectors: i64, temporaries: usize) -> Function {
    let (b, ty, bytes) = (Builder::default(), Ty::new(Scalar::F32, lanes), 4 * i64::from(lanes));
    let memory = b.param(Ty::PTR);
    let scales: Vec<V> = (0..temporaries as i64).map(|i| memory.load(4 * i, Ty::F32).splat(lanes)).collect();
    b.each(2, |tile| {
        let bias: Vec<V> = (0..vectors).map(|v| memory.load(v * bytes, ty)).collect();
        let mut inits = vec![memory.offset(tile * 64), memory.offset(4096)];
        inits.extend((0..rows).flat_map(|_| &bias));
        let sums = b.fold(3, &inits, |_, carried| {
            let mut nexts = carried.to_vec();
            for k in 0..4 {
                let weights: Vec<V> =
                    (0..vectors).map(|v| carried[1].load((k * vectors + v) * bytes, ty)).collect();
                for (row, sums) in (0..).zip(nexts[2..].chunks_mut(vectors as usize)) {
                    let input = carried[0].load(row * 128 + 4 * k, Ty::F32).splat(lanes);
                    sums.iter_mut().zip(&weights).for_each(|(sum, &weight)| *sum = input.fma(weight, *sum));
                }
            }
            (nexts[0], nexts[1]) = (carried[0].offset(16), carried[1].offset(4 * vectors * bytes));
            nexts
        });
        for (&sum, i) in sums[2..].iter().zip(0..) {
            let parts: Vec<V> =
                scales.iter().zip(0..).map(|(&scale, j)| sum.fma(scale, f64::from(j))).collect();
            let result = parts.into_iter().rev().fold(sum, |total, part| total + part);
            memory.offset(tile * 2048).store(8192 + i * bytes, result.max(0.0).min(6e6));
        }
    });
    b.finish(None)
}

fn only_loop(function: Function, cpu: &Cpu) -> InnerLoop {
    let [round] = inner_loops(function, cpu).try_into().unwrap();
    assert_eq!((round.moves, round.stack_accesses), (0, 0), "{round:?} on {}", cpu.name());
    round
}

#[test]
fn tiles_that_fill_the_registers_have_no_move_or_spill() {
    let shapes: [&[(i64, i64)]; 2] =
        [&[(6, 2), (4, 3), (14, 1)], &[(6, 4), (7, 3), (14, 2), (9, 3), (28, 1), (31, 1)]];
    for (name, shapes) in ["x86-64-v3", "x86-64-v4"].into_iter().zip(shapes) {
        let cpu = &Cpu::named(name).unwrap();
        for (&(rows, vectors), temporaries) in shapes.iter().flat_map(|shape| [0, 6, 40].map(|n| (shape, n)))
        {
            let function = tiles(cpu.target().lanes, rows, vectors, temporaries);
            let round = only_loop(function.clone(), cpu);
            let broadcasts = if vectors == 1 && cpu.target().lanes == 16 { 0 } else { 4 * rows };
            assert_eq!(round.count("vfmadd231ps") as i64, 4 * rows * vectors);
            assert_eq!(round.instructions.len() as i64, 4 * (rows + 1) * vectors + broadcasts + 4);
            if cpu.runs_here() {
                let memory = (0..4096).flat_map(|i| ((i % 13) as f32 - 5.0).to_le_bytes()).collect();
                assert_eq!(compare(&Module { functions: vec![function] }, cpu, memory, 0), Ok(()));
            }
        }
    }
}

#[test]
fn x86_sums_of_dot_products_take_the_fewest_instructions() {
    let cases: &[(&str, Op, &[&str])] = &[
        ("x86-64-v3", Op::DotSaturating, &["vpmaddubsw", "vpmaddwd", "vpaddd"]),
        ("x86-64-v4", Op::DotSaturating, &["vpmaddubsw", "vpmaddwd", "vpaddd"]),
        ("alderlake", Op::DotPairs, &["vpdpwssd"]),
        ("alderlake", Op::DotMixed, &["vpdpbusd"]),
        ("cascadelake", Op::DotPairs, &["vpdpwssd"]),
        ("cascadelake", Op::DotMixed, &["vpdpbusd"]),
    ];
    for &(cpu, op, wanted) in cases {
        let (b, ty) = (Builder::default(), Ty::new(Scalar::I32, 8));
        let memory = b.param(Ty::PTR);
        b.each(100, |_| {
            memory.store(0, memory.load(0, ty) + memory.load(32, ty).binary(op, memory.load(64, ty)))
        });
        let mut found = only_loop(b.finish(None), &Cpu::named(cpu).unwrap()).instructions;
        found.retain(|name| name.starts_with("vp"));
        assert_eq!(found, wanted, "{op:?} on {cpu}");
    }
}

#[test]
fn an_indexed_loop_folds_its_addresses_and_loads() {
    for cpu in Cpu::ALL.iter().filter(|cpu| cpu.architecture() == Architecture::X86_64) {
        let (b, ty) = (Builder::default(), Ty::new(Scalar::F32, 8));
        let (from, to) = (b.param(Ty::PTR), b.param(Ty::PTR));
        b.each(100, |i| to.offset(i * 8).store(0, from.offset(i * 8).load(32, ty) * 3.0));
        assert_eq!(only_loop(b.finish(None), cpu).instructions, ["vmulps", "vmovups", "add", "cmp"]);
    }
}

#[test]
fn a_rare_arm_costs_the_loop_no_register() {
    for cpu in Cpu::ALL {
        let (b, ty) = (Builder::default(), Ty::new(Scalar::F32, cpu.target().lanes));
        let memory = b.param(Ty::PTR);
        let inits: Vec<V> = (0..10).map(|i| memory.load(32 * i, ty)).collect();
        let sums = b.fold(100, &inits, |i, sums| {
            let x = memory.offset(i).load(0, ty) * 2.0;
            let fixed = b.rarely(x.gt(1e9).any(), &[x], || {
                let powers: Vec<V> = (0..40).map(|n| x * f64::from(n)).collect();
                vec![powers.into_iter().rev().fold(x, |total, power| total + power)]
            });
            sums.iter().map(|&sum| sum + fixed[0]).collect()
        });
        sums.into_iter().zip(0..).for_each(|(sum, i)| memory.store(32 * i, sum));
        let round = only_loop(b.finish(None), cpu);
        assert_eq!(["vaddps", "fadd", "xvadd"].map(|name| round.count(name)).iter().sum::<usize>(), 10);
    }
}

#[test]
fn negations_fold_into_multiply_adds() {
    for (negated, mnemonic) in [(0, "vfnmadd"), (1, "vfnmadd"), (2, "vfmsub")] {
        for ty in [Ty::F32, Ty::F64, Ty::new(Scalar::F32, 8)] {
            let b = Builder::default();
            let memory = b.param(Ty::PTR);
            b.each(2, |_| {
                let mut x = [0, 32, 64].map(|offset| memory.load(offset, ty));
                x[negated] = -x[negated];
                memory.store(0, x[0].fma(x[1], x[2]));
            });
            let round = only_loop(b.finish(None), &Cpu::ALL[0]);
            assert_eq!((round.count(mnemonic), round.count("vxorps")), (1, 0));
        }
    }
}
