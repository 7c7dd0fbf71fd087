//! The innermost loop of a generated product holds nothing but its loads and multiply-adds.

use std::io::Write;
use std::process::{Command, Stdio};

use cwise::Options;
use cwise_kernel::{Function, Module};
use cwise_machine::{Cpu, InnerLoop, inner_loops, listing};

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

/// A product of bytes, with an epilogue in float.
fn integer_product([m, k, n]: [i64; 3]) -> String {
    let (lhs, rhs, sums) =
        (format!("tensor<{m}x{k}xi8>"), format!("tensor<{k}x{n}xi8>"), format!("tensor<{m}x{n}xi32>"));
    let (out, weights) = (
        format!("tensor<{m}x{n}xf32>"),
        (0..k * n).map(|i| format!("{:02x}", if i % 4001 == 0 { 127 } else { i % 61 })),
    );
    format!(
        "func.func @main(%a: {lhs}) -> {out} {{
           %b = stablehlo.constant dense<\"0x{}\"> : {rhs}
           %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({lhs}, {rhs}) -> {sums}
           %1 = stablehlo.convert %0 : ({sums}) -> {out}
           %2 = stablehlo.tanh %1 : {out}
           return %2 : {out}
         }}",
        weights.collect::<String>()
    )
}

fn depthwise([size, channels, taps]: [i64; 3]) -> String {
    let (input, filter) = (
        format!("tensor<1x{size}x{size}x{channels}xf32>"),
        format!("tensor<{taps}x{taps}x1x{channels}xf32>"),
    );
    let out = format!("tensor<1x{0}x{0}x{channels}xf32>", size - taps + 1);
    format!(
        "func.func @main(%a: {input}, %b: {filter}) -> {out} {{
           %0 = stablehlo.convolution(%a, %b) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {{}}
             {{batch_group_count = 1 : i64, feature_group_count = {channels} : i64}} : ({input}, {filter}) -> {out}
           %1 = stablehlo.tanh %0 : {out}
           return %1 : {out}
         }}"
    )
}

/// The kernel that multiplies, which must have taken in the model's epilogue unless it makes partial sums.
fn product_kernel(text: String, cpu: &Cpu) -> Function {
    let model = cwise::load_bytes(text).unwrap();
    let (graph, function) = model.lowered(&Options::default()).unwrap();
    let options = cwise_schedule::Options::new(cpu.target(), 2);
    let schedule = cwise_schedule::schedule(&graph, function, &options).unwrap();
    let product = schedule.kernels.iter().find(|kernel| kernel.multiply_adds > 0).unwrap();
    assert!(
        product.fusions.contains(&"epilogue")
            || schedule
                .kernels
                .iter()
                .any(|kernel| kernel.kind.works().first() == Some(&cwise_schedule::WorkKind::Reduce))
    );
    schedule.module.functions[product.function.unwrap().0 as usize].clone()
}

/// The inner loops but for the epilogue's own, which has the division of `tanh`.
fn summing_loops(kernel: Function, cpu: &Cpu) -> Vec<InnerLoop> {
    let divides = |round: &InnerLoop| round.instructions.iter().any(|name| name.contains("div"));
    inner_loops(kernel, cpu).into_iter().filter(|round| !divides(round)).collect()
}

fn assert_clean(loops: &[InnerLoop], shape: [i64; 3], cpu: &Cpu) {
    assert!(!loops.is_empty());
    for round in loops {
        assert!(["vfmadd", "fmla", "xvmadd"].iter().any(|name| round.count(name) > 0), "{round:?}");
        let waste = [round.moves, round.stack_accesses, round.count("ld1r"), round.count("dup")];
        assert_eq!(waste, [0; 4], "{shape:?} on {}: {round:?}", cpu.name());
    }
}

#[test]
fn a_heavy_epilogue_puts_no_move_or_spill_in_the_inner_loop() {
    for cpu in Cpu::ALL {
        for shape in [[96, 256, 128], [49, 960, 160], [131, 200, 67], [784, 96, 16], [1, 640, 128]] {
            assert_clean(
                &summing_loops(product_kernel(product_with_heavy_epilogue(shape), cpu), cpu),
                shape,
                cpu,
            );
        }
    }
}

#[test]
fn a_depthwise_convolution_has_no_move_or_spill_in_the_inner_loop() {
    for cpu in Cpu::ALL {
        for shape in [[58, 32, 3], [16, 384, 3], [18, 240, 5], [9, 960, 3]] {
            assert_clean(&summing_loops(product_kernel(depthwise(shape), cpu), cpu), shape, cpu);
        }
    }
}

#[test]
fn a_product_of_bytes_multiplies_four_at_a_time_with_no_move_or_spill() {
    let [fused, apart] = [("vpdpbusd", 0), ("vpmaddubsw", 1)];
    for (name, (product, additions)) in
        [("alderlake", fused), ("cascadelake", fused), ("x86-64-v3", apart), ("x86-64-v4", apart)]
    {
        let cpu = Cpu::named(name).unwrap();
        for shape in [[96, 256, 128], [49, 960, 160], [131, 200, 67], [784, 96, 16], [1, 640, 128]] {
            let loops = summing_loops(product_kernel(integer_product(shape), &cpu), &cpu);
            assert!(!loops.is_empty());
            for round in loops {
                assert!(round.count(product) > 0, "{shape:?} on {}: {round:?}", cpu.name());
                let waste = [round.moves, round.stack_accesses, round.count("vpadd")];
                assert_eq!(
                    waste,
                    [0, 0, additions * round.count(product)],
                    "{shape:?} on {}: {round:?}",
                    cpu.name()
                );
            }
        }
    }
}

#[test]
fn a_product_of_bytes_multiplies_squares_with_no_move_or_spill() {
    let cpu = Cpu::named("neoverse-v1").unwrap();
    for shape in [[96, 256, 128], [49, 960, 160], [784, 96, 16], [128, 3072, 768]] {
        let loops = summing_loops(product_kernel(integer_product(shape), &cpu), &cpu);
        let widest = loops.iter().max_by_key(|round| round.count("smmla")).unwrap();
        assert_eq!([widest.moves, widest.stack_accesses], [0, 0], "{shape:?}: {widest:?}");
        // Pairing rows takes the same pipes as multiplying.
        assert!(widest.count("smmla") > 5 * widest.count("zip"), "{shape:?}: {widest:?}");
    }
}

/// How many `instruction`s llvm-mca's model of a CPU finishes in a cycle of this loop, if llvm-mca is installed.
fn simulated_rate(lines: &[&str], instruction: &str, cpu: &str) -> Option<f64> {
    let mut command = Command::new("llvm-mca");
    command.args(["-mtriple=aarch64", "-iterations=100", "-all-views=false", "-summary-view"]);
    command.arg(format!("-mcpu={cpu}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
    child.stdin.take().unwrap().write_all(lines.join("\n").as_bytes()).unwrap();
    let report = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let cycles = report.lines().find_map(|line| line.strip_prefix("Total Cycles:")).unwrap();
    let count = lines.iter().filter(|line| line.contains(instruction)).count();
    Some(100.0 * count as f64 / cycles.trim().parse::<f64>().unwrap())
}

/// The lines from each label to a branch back to it, with no label between.
fn listed_loops(text: &str) -> Vec<Vec<&str>> {
    let lines: Vec<&str> = text.lines().collect();
    let looping = |block: &[&str]| {
        let label = block[0].strip_suffix(':')?;
        block.iter().position(|line| line.split(' ').next_back() == Some(label))
    };
    lines
        .chunk_by(|_, next| !next.ends_with(':'))
        .filter_map(|block| Some(block[..=looping(block)?].to_vec()))
        .collect()
}

#[test]
fn products_are_near_the_peaks_of_simulated_arm_cores() {
    let floats = product_with_heavy_epilogue as fn([i64; 3]) -> String;
    for (name, model, instruction, operands) in [
        ("cortex-a76", floats, "fmla", "v30.4s, v31.s[0]"),
        ("cortex-a76", integer_product, "sdot", "v30.16b, v31.4b[0]"),
    ] {
        let independent = Vec::from_iter((0..30).map(|sum| format!("{instruction} v{sum}.4s, {operands}")));
        let independent = Vec::from_iter(independent.iter().map(String::as_str));
        let Some(peak) = simulated_rate(&independent, instruction, name) else {
            return cwise_testing::left_out("the simulation, which needs llvm-mca");
        };
        let cpu = Cpu::named(name).unwrap();
        for shape in [[96, 256, 128], [49, 960, 160], [784, 96, 16], [128, 3072, 768]] {
            let functions = vec![product_kernel(model(shape), &cpu)];
            let text = listing(Module { functions }, &cpu).remove(0);
            let loops = listed_loops(&text).into_iter().filter(|lines| !lines.concat().contains("fdiv"));
            let widest = loops.max_by_key(|lines| lines.concat().matches(instruction).count()).unwrap();
            let share = simulated_rate(&widest, instruction, name).unwrap() / peak;
            println!("{shape:?}: {:.0}% of {peak:.2} {instruction} a cycle", 100.0 * share);
            assert!(share >= 0.85, "{shape:?} on {name}:\n{}", widest.join("\n"));
        }
    }
}
