//! The GPU's schedules. Each builds a kernel in kernel IR, with the CPU's element-wise table and math library, and
//! `wgsl` prints that.

mod fold;
mod index;
mod reader;
mod tiles;
mod wgsl;

pub use fold::is_too_long;

use crate::Limits;
use crate::fuse::Kernel;
use cwise_kernel::{Builder, V};
use cwise_schedule::flow::{Contract, Flow, Id, Kind};
use index::Index;
use reader::Reader;

/// About how many threads keep a GPU busy.
const ENOUGH_THREADS: i64 = 1 << 15;

pub struct Shader {
    /// Its bindings are a uniform 0, then the kernel's reads, then its targets.
    pub text: String,
    pub groups: i64,
    /// The schedule and what it chose, such as `tiles 64x64`.
    pub kind: String,
}

/// How a kernel is to be run.
struct Launch {
    threads: i64,
    groups: i64,
    kind: String,
}

fn parts(count: i64, size: i64) -> i64 {
    (count + size - 1) / size
}

/// The threads of a workgroup that has no reason for another size.
fn usual_threads(limits: &Limits) -> i64 {
    1 << limits.workgroup_threads.min(256).ilog2()
}

/// `sum + a * b`, rounded once or twice.
fn multiply_add<'b>(sum: V<'b>, a: V<'b>, b: V<'b>) -> V<'b> {
    if sum.ty().scalar.is_float() {
        sum.builder.op(wgsl::MULTIPLY_ADD, sum.ty(), &[a, b, sum], 0)
    } else {
        sum + a * b
    }
}

/// Stores what follows from one sum of a contraction.
fn write_sum<'b>(reader: &Reader<'_, 'b>, (id, contract): (Id, &Contract), index: &Index<'b>, sum: V<'b>) {
    reader.write(index, vec![(id, contract.init.map_or(sum, |init| sum + reader.read(init, index)))]);
}

/// A thread for each element.
fn each(reader: &Reader, count: i64, limits: &Limits) -> Launch {
    let threads = usual_threads(limits);
    let element = reader.group * threads + reader.thread;
    reader.builder.when(element.lt(count), || reader.write(&Index::below(element, count), vec![]));
    Launch { threads, groups: parts(count, threads), kind: "each".into() }
}

pub fn shader(flow: &Flow, kernel: &Kernel, limits: &Limits) -> Shader {
    let builder = Builder::default();
    let reader = Reader::new(flow, kernel, &builder);
    let Launch { threads, groups, kind } = match kernel.sum.map(|id| (id, &flow[id].kind)) {
        Some((id, Kind::Contract(contract))) => tiles::tiles(&reader, id, contract, limits)
            .unwrap_or_else(|| fold::contract(&reader, id, contract, limits)),
        Some((_, Kind::Reduce(reduce))) => fold::reduce(&reader, reduce, limits),
        _ => each(&reader, flow[kernel.values[0]].count, limits),
    };
    Shader { text: reader.finish(threads), groups, kind }
}
