//! A product's tile, why it won, and its weights and loops.

use super::{Lines, bytes_text, counted};
use crate::cost::tile::Estimate;
use crate::flow::{Kind, list_text};
use crate::fuse::Fusion;
use crate::product::{Narrow, Product, Tiling, candidates};
use cwise_kernel::{Arithmetic, Target};

/// The winner and its closest rivals.
const SHOWN_TILES: usize = 3;
/// ARCHITECTURE.md explains each.
const HEADINGS: [&str; 12] = [
    "total", "running", "code", "term", "multiply", "load", "issue", "latency", "+loads", "+panel", "+sets",
    "tiles",
];

pub fn describe(lines: &mut Lines, fusion: &Fusion, product: &Product) {
    let Product { tiling, loops, .. } = product;
    let arithmetic = match tiling.multiply.arithmetic {
        Arithmetic::F32 => "f32",
        Arithmetic::F64 => "f64",
        Arithmetic::I32 => "i32",
        Arithmetic::I64 => "i64",
        Arithmetic::Bf16 => "pairs of bf16",
        Arithmetic::Pairs => "pairs of 16 bits",
        Arithmetic::Quads => "quads of bytes",
        Arithmetic::Sixteens => "sixteens of bytes",
    };
    let repeats: i64 = tiling.outer.iter().map(|axis| axis.size).product();
    lines.line(format!(
        "sums   {}{} x {} x {}, of {} in {arithmetic} at {} each",
        if repeats > 1 { format!("{repeats} times ") } else { String::new() },
        counted(tiling.rows.size, "row"),
        counted(tiling.pixels.size, "pixel"),
        counted(tiling.columns.size, "column"),
        counted(tiling.terms(), "term"),
        counted(tiling.multiply.instructions.into(), "instruction")
    ));
    tiles(lines, tiling, fusion.target());
    lines.line(format!("panels {}", weights_text(fusion, product)));
    let mut text =
        format!("loops  {} a round, {} a block", counted(loops.unroll, "term"), counted(loops.block, "band"));
    if loops.prefetches {
        text += ", prefetching the weights";
    }
    if product.scratch.is_some() {
        text += ", the epilogue row by row";
    }
    lines.line(text);
}

/// Runs the search again, since the plan keeps only its winner.
fn tiles(lines: &mut Lines, tiling: &Tiling, target: &Target) {
    let mut all = candidates(tiling, target);
    all.sort_by(|a, b| a.estimate.total.total_cmp(&b.estimate.total));
    all.dedup_by_key(|candidate| [candidate.rows.main, candidate.pixels.main, candidate.columns.main]);
    let registers = counted(tiling.free_registers(target), "register");
    lines.line(format!(
        "tiles  the cheapest of {} tried in {registers}, or the narrowest of equals; in cycles:",
        all.len()
    ));
    let mut table = vec![HEADINGS.map(String::from).to_vec()];
    for candidate in all.iter().take(SHOWN_TILES) {
        let cut = candidate.cut(tiling.clone());
        let Estimate { total, running, code } = candidate.estimate;
        let term = cut.term_cost(target);
        let limits = [term.multiplying, term.loading, term.issuing, term.latency];
        let additions = [term.load_overhead, term.streaming, term.conflicts];
        let mut row = vec![];
        row.extend([total, running, code].map(|cycles| format!("{cycles:.0}")));
        row.extend(
            [term.cycles()].iter().chain(&limits).chain(&additions).map(|cycles| format!("{cycles:.2}")),
        );
        row.push(shapes_text(&cut));
        table.push(row);
    }
    let last = HEADINGS.len() - 1;
    let width = |column: usize| table.iter().map(|row| row[column].len()).max().unwrap_or(0);
    for (number, row) in table.iter().enumerate() {
        let figures = Vec::from_iter((0..last).map(|column| format!("{:>1$}", row[column], width(column))));
        lines.line(format!(
            "     {} {}  {}",
            if number == 1 { '*' } else { ' ' },
            figures.join(" "),
            row[last]
        ));
    }
}

/// How many tiles there are of each shape, the largest first.
fn shapes_text(tiling: &Tiling) -> String {
    let repeats: i64 = tiling.outer.iter().map(|axis| axis.size).product();
    list_text(tiling.shapes().map(|[rows, pixels, columns]| {
        format!(
            "{} of {}x{}x{}",
            repeats * rows.count * pixels.count * columns.count,
            rows.size,
            pixels.size,
            columns.size
        )
    }))
}

fn weights_text(fusion: &Fusion, product: &Product) -> String {
    let tiling = &product.tiling;
    let weights = tiling.operands.weights;
    let when = match fusion[weights].kind {
        Kind::Constant(_) | Kind::Packed(_) if tiling.is_padded => "when compiling",
        _ if product.packing.is_empty() => return format!("none: {weights} is read where it is"),
        _ if product.packs_before_loop => "before the loop",
        _ => "in each run",
    };
    let mut text = format!(
        "{} of {} in {weights}, packed {when}",
        tiling.columns.parts(),
        bytes_text(tiling.panel_bytes())
    );
    match tiling.narrow {
        Some(Narrow::Halves) => text += ", kept in f16",
        Some(Narrow::UpperHalves) => text += ", kept in bf16",
        Some(Narrow::Codes(fields)) => text += &format!(", as codes of {} bits in blocks", fields.bits),
        Some(Narrow::Fields(fields)) => text += &format!(", kept in {} bits", fields.bits),
        None => {}
    }
    if product.remainders.is_some() {
        text += ", clipped, with a list of remainders";
    }
    text
}
