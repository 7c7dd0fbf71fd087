//! The innermost loop of a generated product holds nothing but its loads and multiply-adds.

use cwise::{Options, internal};
use cwise_ir::Bytes;
use cwise_machine::{Cpu, inner_loops};

/// A product whose epilogue has a residual, three math functions and their dozens of constants.
fn product_with_heavy_epilogue([m, k, n]: [i64; 3]) -> String {
    let (lhs, rhs, out) =
        (format!("tensor<{m}x{k}xf32>"), format!("tensor<{k}x{n}xf32>"), format!("tensor<{m}x{n}xf32>"));
    format!(
        "func.func @main(%a: {lhs}, %b: {rhs}, %c: {out}) -> {out} {{
           %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({lhs}, {rhs}) -> {out}
           %1 = stablehlo.add %0, %c : {out}
           %2 = stablehlo.tanh %1 : {out}
           %3 = stablehlo.log_plus_one %1 : {out}
           %4 = chlo.erf %0 : {out} -> {out}
           %5 = stablehlo.maximum %2, %3 : {out}
           %6 = stablehlo.divide %5, %4 : {out}
           return %6 : {out}
         }}"
    )
}

#[test]
fn a_heavy_epilogue_puts_no_move_or_spill_in_the_inner_loop() {
    for cpu in Cpu::ALL {
        for shape in [[96, 256, 128], [49, 960, 160], [131, 200, 67], [784, 96, 16], [1, 640, 128]] {
            let model = internal::read(Bytes::new(product_with_heavy_epilogue(shape))).unwrap();
            let (graph, function) = internal::lowered(&model, &Options::default()).unwrap();
            let options =
                cwise_schedule::Options { target: cpu.target(), threads: 2, strict: false, profile: false };
            let schedule = cwise_schedule::schedule(&graph, function, &options).unwrap();
            let product = schedule.kernels.iter().find(|kernel| kernel.multiply_adds > 0).unwrap();
            assert!(product.fusions.contains(&"epilogue"));
            let loops =
                inner_loops(schedule.module.functions[product.function.unwrap().0 as usize].clone(), cpu);
            assert!(!loops.is_empty());
            for round in loops {
                assert!(round.count("vfmadd") > 0, "{round:?}");
                assert_eq!(
                    (round.moves, round.stack_accesses),
                    (0, 0),
                    "{shape:?} on {}: {round:?}",
                    cpu.name()
                );
            }
        }
    }
}
