//! Products whose weights stay narrower than f32: codes in blocks, and f32 that hold only bf16 or f16 values.
//!
//! All numbers are small multiples of powers of two, so that no order of the sums and no rounding of a block changes them.

use super::generate::Case;
use super::targets::check_objects;
use super::{compare, interpret, made_up, natively, options, run, scheduled_for, seeds, with_quads};
use cwise::Engine;
use cwise_ir::{Bytes, Dense, Elem};
use cwise_kernel::{Broadcast, Op};
use fastrand::Rng;
use std::collections::BTreeSet;

fn floats(shape: &[i64], mut each: impl FnMut(i64) -> f32) -> Dense {
    Dense::from_bits(Elem::F32, shape, (0..shape.iter().product()).map(|at| each(at).to_bits().into()))
}

fn bytes(rng: &mut Rng, shape: &[i64]) -> Dense {
    let all = Vec::from_iter((0..shape.iter().product()).map(|_| rng.u8(..)));
    Dense::new(Elem::UInt(8), shape, Bytes::new(all)).unwrap()
}

fn ty(values: &Dense) -> String {
    cwise_ir::Type::tensor(values.shape(), values.elem()).to_string()
}

fn constant(name: &str, values: &Dense) -> String {
    let digits = String::from_iter(values.bytes().iter().map(|byte| format!("{byte:02x}")));
    format!("%{name} = stablehlo.constant dense<\"0x{digits}\"> : {}\n", ty(values))
}

fn case(x: Dense, body: &str, result: &str) -> Case {
    let text = format!("func.func @main(%x: {}) -> {result} {{\n{body}\nreturn %y : {result}\n}}", ty(&x));
    Case { text, inputs: vec![x], first_inexact: 1 }
}

fn block_product(rng: &mut Rng) -> Case {
    let (bits, size) = (*rng.choice(&[2, 4, 8]).unwrap(), *rng.choice(&[16, 32, 48, 128]).unwrap());
    let (rows, blocks, columns) = (*rng.choice(&[1, 1, 2, 7, 20]).unwrap(), rng.i64(1..5), rng.i64(1..80));
    let x = floats(&[rows, blocks * size], |at| {
        let step = if at % size == 3 { 127 } else { rng.i16(-127..128) };
        f32::from(step) * (1 + at / size % 2) as f32
    });
    let codes = bytes(rng, &[columns, blocks, size * bits / 8]);
    let scales = floats(&[columns, blocks], |_| *rng.choice(&[0.5, 1.0, -1.0]).unwrap());
    let zeros = bytes(rng, &[columns, (blocks * bits + 7) / 8]);
    let mut body = constant("codes", &codes) + &constant("scales", &scales);
    body += &match rng.u8(..3) {
        0 => constant("zeros", &zeros),
        _ => format!(
            "%zeros = stablehlo.constant dense<{}> : {}\n",
            rng.choice([0xaa, 0x88, 0x80, 0]).unwrap(),
            ty(&zeros)
        ),
    };
    let result = format!("tensor<{rows}x{columns}xf32>");
    let types = [&x, &codes, &scales, &zeros].map(ty).join(", ");
    let attrs = format!("bits = {bits} : i64, block_size = {size} : i64, may_round = {}", rng.bool());
    body += &format!(
        "%0 = \"cwise.block_product\"(%x, %codes, %scales, %zeros) {{{attrs}}} : ({types}) -> {result}\n"
    );
    body += &constant("bias", &floats(&[rows, columns], |at| at as f32 + 1.0));
    case(x, &format!("{body}%y = stablehlo.add %0, %bias : {result}"), &result)
}

/// The weights have 8 or 11 significant bits, or one of them has more.
fn narrow_product(rng: &mut Rng) -> Case {
    let (rows, terms, columns) = (rng.i64(1..4), rng.i64(380..400), rng.i64(380..400));
    let most = *rng.choice(&[255, 2047]).unwrap();
    let odd_one = rng.i64(0..3 * terms * columns);
    let weights =
        floats(&[terms, columns], |at| if at == odd_one { 4097.0 } else { rng.i16(-most..=most).into() });
    let x = floats(&[rows, terms], |_| rng.i8(-3..4).into());
    let result = format!("tensor<{rows}x{columns}xf32>");
    let product = format!(
        "%y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({}, {}) -> {result}",
        ty(&x),
        ty(&weights)
    );
    // Only constants that a file holds as bytes are looked at, and folding leaves such.
    let zeros =
        format!("%0 = stablehlo.constant dense<0.0> : {0}\n%w = stablehlo.add %1, %0 : {0}\n", ty(&weights));
    case(x, &(constant("1", &weights) + &zeros + &product), &result)
}

/// Gives the fusions that were met.
fn check_everywhere(seeds: std::ops::Range<u64>, make: fn(&mut Rng) -> Case) -> BTreeSet<&'static str> {
    let mut fusions = BTreeSet::new();
    let mut known = vec![];
    for seed in seeds {
        let case = make(&mut Rng::with_seed(seed));
        let model = cwise::load_bytes(case.text.clone()).unwrap();
        let want = run(&model, &case, &options(|o| o.engine = Engine::Reference)).unwrap();
        let mut outcomes = natively(&model, &case, false, 1 + 2 * (seed % 2) as usize);
        let plain = made_up(4, 32, Broadcast::Register);
        let without_pairs =
            cwise_kernel::Target { multiplies: plain.multiplies[..3].to_vec(), ..plain.clone() };
        let with_bytes =
            [Op::DotSaturating, Op::DotQuads, Op::DotMixed].map(|op| with_quads(plain.clone(), op));
        for target in [plain, without_pairs].into_iter().chain(with_bytes) {
            outcomes.push(interpret(&model, &case, &scheduled_for(target, 2, false), &mut fusions));
        }
        let mut small =
            scheduled_for(cwise_c::Cpu::ALL[seed as usize % cwise_c::Cpu::ALL.len()].target(), 1, false);
        small.objective = cwise::Objective::Size;
        outcomes.push(interpret(&model, &case, &small, &mut fusions));
        for (engine, got) in outcomes.into_iter().enumerate() {
            if let Err(problem) = got.and_then(|got| compare(&case, &got, &want)) {
                panic!("seed {seed}, engine {engine}: {problem}\n{}", case.listing());
            }
        }
        known.push((seed, case, want));
    }
    for (turn, batch) in known.chunks(known.len().div_ceil(3)).enumerate() {
        check_objects(batch, false, turn);
    }
    fusions
}

#[test]
fn codes_in_blocks_give_the_product_of_their_weights() {
    assert!(check_everywhere(seeds(0..120), block_product).contains("weights in blocks"));
}

#[test]
fn f32_weights_are_narrowed_only_without_loss() {
    let fusions = check_everywhere(seeds(0..9), narrow_product);
    assert!(fusions.contains("bf16 weights") && fusions.contains("f16 weights"), "{fusions:?}");
}
