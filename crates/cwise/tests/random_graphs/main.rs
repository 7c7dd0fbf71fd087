//! Generated code against the reference evaluator, on random graphs.
//!
//! `CWISE_GRAPHS=FIRST..END` runs other seeds than the usual few hundred.

mod blocks;
mod boards;
mod convert;
mod counts;
mod fused;
mod generate;
mod gpu;
mod linear;
mod networks;
mod open_images;
mod open_sizes;
mod ops;
mod outliers;
mod precision;
mod quantized;
mod routines;
mod sorts;
mod targets;
mod transforms;

use cwise::{Engine, Model, Options, Tensor};
use cwise_ir::{Dense, Elem};
use cwise_kernel::{Broadcast, Interpreter, Multiply, Op, Target};
use cwise_machine::Cpu;
use generate::{Case, Generator, mixture};
use networks::network;
use std::collections::BTreeSet;
use std::ops::Range;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("CWISE_GRAPHS") else { return usual };
    let (first, end) = range.split_once("..").expect("FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

impl Case {
    /// Long lines are cut, so the whole is left in a file.
    fn listing(&self) -> String {
        let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/failed.mlir");
        std::fs::write(path, &self.text).unwrap();
        let lines = self.text.lines().flat_map(|line| line.chars().take(420).chain(['\n']));
        lines.chain(path.chars()).collect()
    }
}

fn options(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

fn run(model: &Model, case: &Case, options: &Options) -> Result<Vec<Dense>, String> {
    let inputs: Vec<Tensor> = case.inputs.iter().map(|input| Tensor::from_dense(input).unwrap()).collect();
    let mut session =
        model.compile(options).and_then(|program| program.session()).map_err(|error| error.to_string())?;
    // The second run finds the arena and the outputs as the first left them.
    let mut outputs = session.run(&inputs).unwrap();
    if options.engine == Engine::Native {
        outputs.iter_mut().for_each(|output| output.bytes_mut().fill(0xa5));
        session.run_into(&inputs, &mut outputs).unwrap();
    }
    Ok(outputs.iter().map(Tensor::to_dense).collect())
}

fn compare(case: &Case, got: &[Dense], want: &[Dense]) -> Result<(), String> {
    for (number, (got, want)) in got.iter().zip(want).enumerate() {
        let (elem, ulps) = (want.elem(), if number < case.first_inexact { 0 } else { 3 });
        let is_nan = |bits: u64| matches!(elem, Elem::Float(kind) if kind.decode(bits).is_nan());
        let differs = |&(_, (got, want)): &(usize, (u64, u64))| {
            if is_nan(got) || is_nan(want) { is_nan(got) != is_nan(want) } else { got.abs_diff(want) > ulps }
        };
        if let Some((at, (got, want))) = got.bits().into_iter().zip(want.bits()).enumerate().find(differs) {
            return Err(format!("output {number} has {got:#x} at {at}, not {want:#x}"));
        }
    }
    Ok(())
}

/// The right results. The evaluator knows `cwise.requantize` only by what it means.
fn evaluate(model: &Model, case: &Case) -> cwise_ir::Result<Vec<Dense>> {
    let mut graph = model.graph.clone();
    if case.text.contains("cwise.requantize") {
        cwise_driver::lower_plainly(&mut graph, cwise_driver::all_ops())?;
    }
    cwise_reference::run(&graph, graph.symbol("main").unwrap(), &case.inputs)
}

/// Checks what `engine` gives for each seed's graph. Odd seeds are strict.
fn check(
    seeds: impl Iterator<Item = u64>,
    (grow, limit): (fn(&mut Generator), i64),
    mut engine: impl FnMut(&Model, &Case, bool) -> Vec<Result<Vec<Dense>, String>>,
) {
    for seed in seeds {
        let (strict, case) = (seed % 2 == 1, generate::case(seed, seed % 2 == 1, limit, grow));
        let mut judge = || {
            let model = cwise::load_bytes(case.text.clone()).map_err(|error| error.to_string())?;
            let want = evaluate(&model, &case).map_err(|error| error.to_string())?;
            engine(&model, &case, strict).into_iter().try_for_each(|got| compare(&case, &got?, &want))
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut judge))
            .unwrap_or(Err("it panicked".into()));
        if let Err(problem) = outcome {
            panic!("seed {seed}: {problem}\n{}", case.listing());
        }
    }
}

fn natively(model: &Model, case: &Case, strict: bool, threads: usize) -> Vec<Result<Vec<Dense>, String>> {
    let on = |cpu: &Cpu| {
        run(
            model,
            case,
            &options(|o| {
                (o.strict, o.threads, o.cpu) = (strict, Some(threads), Some(cpu.name().into()));
                o.interruptible = case.text.len().is_multiple_of(2);
            }),
        )
    };
    Cpu::ALL.iter().filter(|cpu| cpu.runs_here()).map(on).collect()
}

#[test]
fn native_code_equals_the_evaluator() {
    let mut compiled = BTreeSet::new();
    check(seeds(0..1500), (mixture, 1500), |model, case, strict| {
        let (graph, _) = model.lowered(&options(|o| o.strict = strict)).unwrap();
        compiled.extend(graph.walk(graph.top()).into_iter().map(|op| graph.name(op).to_string()));
        natively(model, case, strict, 1)
    });
    // The evaluator has no host. `host_calls.rs` tests those.
    compiled.insert("cwise.host_call".into());
    // It knows no composites either. `blocks.rs` tests what this one becomes.
    compiled.insert("cwise.block_dot".into());
    // Only small cores get this one, in `boards.rs`.
    compiled.insert("cwise.fixed_point".into());
    let missing: Vec<String> =
        cwise_schedule::compiled_ops().into_iter().filter(|op| !compiled.contains(op)).collect();
    assert_eq!(missing, [""; 0], "no graph had these ops");
}

#[test]
fn large_graphs_on_several_threads_equal_the_evaluator() {
    check(seeds(2000..2100), (mixture, 60_000), |model, case, strict| natively(model, case, strict, 3));
}

/// The interpreter also checks every access against its buffer.
fn interpret(
    model: &Model,
    case: &Case,
    wanted: &cwise_schedule::Options,
    fusions: &mut BTreeSet<&str>,
) -> Result<Vec<Dense>, String> {
    let lowering =
        options(|o| (o.strict, o.is_for_small_core) = (wanted.strict, wanted.target.is_small_core));
    let (graph, function) = model.lowered(&lowering).map_err(|error| error.to_string())?;
    let schedule = cwise_schedule::schedule(&graph, function, wanted).map_err(|error| error.to_string())?;
    fusions.extend(schedule.kernels.iter().flat_map(|kernel| &kernel.fusions));
    schedule.module.functions.iter().try_for_each(|function| function.verify())?;
    let blanks: Vec<Tensor> = model
        .outputs(None)
        .unwrap()
        .iter()
        .map(|info| Tensor::zeros(info.dtype, &info.fixed_shape().unwrap()).unwrap())
        .collect();
    let (mut interpreter, mut data) = (Interpreter::new(&schedule.module), vec![0; schedule.data.bytes()]);
    schedule.data.write(&mut data);
    let inputs: Vec<u64> =
        case.inputs.iter().map(|input| interpreter.add_buffer(input.bytes().into_owned())).collect();
    let outputs: Vec<u64> =
        blanks.iter().map(|blank| interpreter.add_buffer(vec![0xa5; blank.bytes().len()])).collect();
    let [input_list, output_list] = [&inputs, &outputs]
        .map(|list| interpreter.add_buffer(list.iter().flat_map(|pointer| pointer.to_le_bytes()).collect()));
    // As a float, the first is NaN, which spoils whatever reads it.
    let leftover = if wanted.strict { 0xff } else { 0xa5 };
    let (arena, data) =
        (interpreter.add_buffer(vec![leftover; schedule.arena_bytes]), interpreter.add_buffer(data));
    interpreter.call(schedule.entry, &[input_list, output_list, arena, 0, data])?;
    let result = |(blank, pointer): (&Tensor, u64)| {
        Tensor::from_bytes(blank.dtype(), blank.shape(), interpreter.buffer(pointer)).unwrap().to_dense()
    };
    Ok(blanks.iter().zip(outputs).map(result).collect())
}

fn scheduled_for(target: Target, threads: usize, strict: bool) -> cwise_schedule::Options {
    cwise_schedule::Options { strict, ..cwise_schedule::Options::new(target, threads) }
}

/// The caches are tiny, so that small graphs are blocked, packed, prefetched and shared out like large ones.
fn made_up(lanes: u8, vector_registers: u8, broadcast: Broadcast) -> Target {
    Target {
        lanes,
        vector_registers,
        broadcast,
        fma_ports: 1,
        fma_latency: 4,
        multiplies: vec![Multiply::F32, Multiply::F64, Multiply::I32, Multiply::pairs(2)],
        load_ports: 2,
        l1_bytes: 2048,
        l2_bytes: 8192,
        memory_bytes_per_cycle: 5.0,
        sharing_cycles: 50,
        rounds_to_f16: lanes > 4,
        widens_on_load: lanes > 4,
        is_small_core: false,
        reads_unaligned: true,
    }
}

fn with_quads(mut target: Target, op: Op) -> Target {
    target.multiplies.extend([Multiply::quads(op, 1), Multiply::BF16, Multiply::I64]);
    target
}

fn with_squares(mut target: Target) -> Target {
    let quads = Multiply::quads(Op::DotQuads, 1).with_squares(Op::SquareQuads);
    target.multiplies.extend([quads, Multiply::BF16.with_squares(Op::SquareBf16), Multiply::I64]);
    target
}

#[test]
fn code_for_other_targets_equals_the_evaluator_in_the_interpreter() {
    let mut fusions = BTreeSet::new();
    let mut engine = |model: &Model, case: &Case, strict| {
        let targets = [
            (with_quads(made_up(4, 32, Broadcast::Register), Op::DotSaturating), 1),
            (with_squares(made_up(4, 32, Broadcast::Lane)), 3),
            (with_quads(made_up(16, 32, Broadcast::Memory), Op::DotMixed), 2),
        ];
        targets
            .map(|(target, threads)| {
                interpret(model, case, &scheduled_for(target, threads, strict), &mut fusions)
            })
            .into()
    };
    check(seeds(3000..3600), (mixture, 1000), &mut engine);
    check(seeds(4000..4080), (network, 12_000), &mut engine);
    // `blocks.rs` meets these.
    fusions.extend(["bf16 weights", "weights in blocks"]);
    assert_eq!(fusions, cwise_schedule::fusions().collect());
}

#[test]
fn f16_weights_of_even_and_odd_depth_fill_several_panels() {
    for (depth, units) in [(152, 45), (153, 45), (77, 130)] {
        let weights = Vec::from_iter(
            (0..units).map(|unit| Vec::from_iter((0..depth).map(|term| ((unit * 7 + term * 3) % 17) as f32))),
        );
        let (row, halves) = (format!("tensor<1x{depth}xf32>"), format!("tensor<{units}x{depth}xf16>"));
        let (matrix, result) = (halves.replace("f16", "f32"), format!("tensor<1x{units}xf32>"));
        let text = format!(
            "func.func @main(%x: {row}) -> {result} {{
              %h = stablehlo.constant dense<{weights:?}> : {halves}
              %w = stablehlo.convert %h : ({halves}) -> {matrix}
              %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : ({row}, {matrix}) -> {result}
              return %y : {result}
            }}"
        );
        let ones = Tensor::from_f32(&[1, depth], &vec![1.0; depth]).unwrap().to_dense();
        let (model, case) =
            (cwise::load_bytes(text.clone()).unwrap(), Case { text, inputs: vec![ones], first_inexact: 1 });
        let sums = Tensor::from_f32(&[1, units], &Vec::from_iter(weights.iter().map(|row| row.iter().sum())))
            .unwrap();
        for lanes in [4, 16] {
            let wanted = scheduled_for(made_up(lanes, 32, Broadcast::Register), 1, false);
            compare(
                &case,
                &interpret(&model, &case, &wanted, &mut BTreeSet::new()).unwrap(),
                &[sums.to_dense()],
            )
            .unwrap();
        }
    }
}

#[test]
fn networks_equal_the_evaluator() {
    check(seeds(5000..5150), (network, 60_000), |model, case, strict| natively(model, case, strict, 2));
}

#[test]
fn cumulative_sums_of_many_blocks_are_whole() {
    for (length, columns) in [(4096, 1), (4097, 1), (8195, 1), (12_288, 1), (9000, 3), (4100, 37)] {
        let ty = format!("tensor<2x{length}x{columns}xf32>");
        let text = format!(
            "func.func @main(%x: {ty}) -> {ty} {{
              %zero = stablehlo.constant dense<0.0> : tensor<f32>
              %y = \"stablehlo.reduce_window\"(%x, %zero) ({{
                ^bb0(%a: tensor<f32>, %b: tensor<f32>):
                %sum = stablehlo.add %a, %b : tensor<f32>
                stablehlo.return %sum : tensor<f32>
              }}) {{window_dimensions = array<i64: 1, {length}, 1>,
                   padding = dense<[[0, 0], [{}, 0], [0, 0]]> : tensor<3x2xi64>}} : ({ty}, tensor<f32>) -> {ty}
              return %y : {ty}
            }}",
            length - 1
        );
        let mut numbers = Vec::from_iter((0..2 * length * columns).map(|at| (at % 11) as f32));
        let tensor = |numbers: &[f32]| Tensor::from_f32(&[2, length, columns], numbers).unwrap().to_dense();
        let case = Case { text, inputs: vec![tensor(&numbers)], first_inexact: 1 };
        for plane in numbers.chunks_mut(length * columns) {
            (columns..plane.len()).for_each(|at| plane[at] += plane[at - columns]);
        }
        let model = cwise::load_bytes(case.text.clone()).unwrap();
        for got in natively(&model, &case, false, 2) {
            compare(&case, &got.unwrap(), &[tensor(&numbers)]).unwrap();
        }
    }
}
