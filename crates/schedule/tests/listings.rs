//! Each file of `listings` is a function in core ops, and after it the listing that it must give, as comments.
//!
//! `// ---- plan for avx512` or `// ---- flow for neon, 2 threads` starts that listing. A constant with the attribute
//! `varied = N` gets whole numbers from -N to N, since one whose elements are all equal would be a view of a scalar.
//!
//! `CWISE_BLESS=1 cargo test --test listings` writes the listings anew. Read their diff: it is what your change does.

use cwise_ir::{Attr, Bytes, Dense, Elem, Graph};
use cwise_kernel::{Broadcast, Multiply, Op, Target};
use cwise_schedule::Options;
use std::path::Path;

const HEADING: &str = "// ---- ";

/// These are no real CPUs, so that the listings stay the same when one is described better.
fn target(name: &str) -> Target {
    let (lanes, vector_registers, broadcast, narrow) = match name {
        "avx512" => (
            16,
            32,
            Broadcast::Memory,
            vec![Multiply::pairs(1), Multiply::quads(Op::DotMixed, 1), Multiply::BF16],
        ),
        "avx2" => {
            (8, 16, Broadcast::Register, vec![Multiply::pairs(2), Multiply::quads(Op::DotSaturating, 3)])
        }
        "neon" => (4, 32, Broadcast::Register, vec![Multiply::pairs(3)]),
        _ => panic!("there is no target {name}"),
    };
    Target {
        lanes,
        vector_registers,
        broadcast,
        multiplies: [vec![Multiply::F32, Multiply::F64, Multiply::I32], narrow].concat(),
        fma_ports: 2,
        fma_latency: 4,
        load_ports: 2,
        l1_bytes: 32 << 10,
        l2_bytes: 512 << 10,
        memory_bytes_per_cycle: 5.0,
        sharing_cycles: 12_000,
        rounds_to_f16: true,
        widens_on_load: true,
        is_small_core: false,
        reads_unaligned: true,
    }
}

fn vary_constants(graph: &mut Graph) {
    for op in graph.walk(graph.top()) {
        let Some(most) = graph.attrs(op).int("varied") else { continue };
        let old = graph.attrs(op).dense("value").unwrap();
        let scrambled =
            |at: i64| (at.wrapping_mul(at + 1).wrapping_mul(0x9e37_79b9) >> 16).rem_euclid(2 * most + 1);
        let numbers = (0..old.count()).map(|at| scrambled(at) - most);
        let bits = numbers.map(|number| match old.elem() {
            Elem::Float(kind) => kind.encode(number as f64),
            _ => number as u64,
        });
        let values = Dense::from_bits(old.elem(), old.shape(), bits);
        graph.attrs_mut(op).set("value", Attr::Dense(values));
    }
}

fn listing(source: &str, heading: &str) -> String {
    let table = cwise_stablehlo::table();
    let mut graph = cwise_ir::text::parse(Bytes::new(source.to_owned()), table).unwrap();
    cwise_ir::verify(&graph, table).unwrap();
    vary_constants(&mut graph);

    let (what, rest) = heading.split_once(" for ").expect("a heading names its target");
    let (name, threads) =
        rest.strip_suffix(" threads").and_then(|rest| rest.split_once(", ")).unwrap_or((rest, "1"));
    let threads = threads.parse().unwrap();
    let options = Options::new(target(name), threads);
    let plan = cwise_schedule::plan(&graph, graph.symbol("main").unwrap(), &options).unwrap();
    match what {
        "flow" => cwise_schedule::flow_listing(&plan, &graph),
        "plan" => cwise_schedule::plan_listing(&plan, &graph),
        _ => panic!("there is no listing {what}"),
    }
}

/// What a file should hold.
fn renewed(text: &str) -> String {
    let source = text.split(HEADING).next().unwrap();
    let mut renewed = source.to_string();
    for heading in text.lines().filter_map(|line| line.strip_prefix(HEADING)) {
        renewed += &format!("{HEADING}{heading}\n");
        for line in listing(source, heading).lines() {
            renewed += &format!("// {line}\n");
        }
    }
    renewed
}

#[test]
fn each_file_gives_its_listings() {
    let mut failures = vec![];
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/listings").read_dir().unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.contains(HEADING), "it asks for no listing");
        let renewed = renewed(&text);
        if std::env::var_os("CWISE_BLESS").is_some() {
            std::fs::write(&path, renewed).unwrap();
        } else if renewed != text {
            failures.push(format!(
                "{} now gives:\n{}",
                path.display(),
                &renewed[renewed.find(HEADING).unwrap()..]
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
