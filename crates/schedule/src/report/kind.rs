//! Which generator a kernel comes from, and what it chose. The text also names the kernel's symbol in an object.

use crate::fuse::Fusion;
use crate::order::{Kernel, Work};
use cwise_kernel::Arithmetic;
use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelKind {
    /// The entry function's own share of a `while`.
    Loop,
    /// Each kind of its works, once.
    Works { kinds: Vec<WorkKind>, is_stage: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    Elementwise,
    Copy,
    Transpose,
    Pad,
    Reduce,
    Scan,
    Scatter,
    /// By its name.
    Algorithm(&'static str),
    /// `side` is that of a square of results.
    Winograd {
        side: i64,
    },
    /// `height` and `width` are those of its largest tile.
    Product {
        kind: ProductKind,
        height: i64,
        width: i64,
        arithmetic: Arithmetic,
    },
}

/// One generator writes all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProductKind {
    Matmul,
    /// The sum has several loops.
    Convolution,
    /// Each lane has its own input.
    Depthwise,
}

impl KernelKind {
    pub(crate) fn of(fusion: &Fusion, kernel: &Kernel) -> KernelKind {
        let mut kinds = vec![];
        for kind in kernel.works.iter().map(|work| WorkKind::of(fusion, work)) {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        KernelKind::Works { kinds, is_stage: kernel.is_stage() }
    }

    pub fn works(&self) -> &[WorkKind] {
        match self {
            KernelKind::Loop => &[],
            KernelKind::Works { kinds, .. } => kinds,
        }
    }
}

impl WorkKind {
    fn of(fusion: &Fusion, work: &Work) -> WorkKind {
        match work {
            _ if work.transposition(fusion).is_some() => WorkKind::Transpose,
            Work::Compute(_) => WorkKind::Elementwise,
            Work::Copy { .. } => WorkKind::Copy,
            Work::Border(_) => WorkKind::Pad,
            Work::Reduce(id) if fusion.flow.reduce(*id).running.is_some() => WorkKind::Scan,
            Work::Reduce(_) => WorkKind::Reduce,
            Work::Scatter(_) => WorkKind::Scatter,
            Work::Algorithm { node, .. } => WorkKind::Algorithm(fusion.flow.algorithm(*node).name),
            Work::Transform { node, .. } => {
                WorkKind::Winograd { side: fusion.flow.transform(*node).variant.side }
            }
            Work::Product(product) => {
                let tiling = &product.tiling;
                let kind = match tiling.sum.len() {
                    _ if tiling.is_lanewise() => ProductKind::Depthwise,
                    _ if tiling.has_blocks() => ProductKind::Matmul,
                    0 | 1 => ProductKind::Matmul,
                    _ => ProductKind::Convolution,
                };
                let arithmetic = tiling.multiply.arithmetic;
                WorkKind::Product {
                    kind,
                    height: tiling.height(),
                    width: tiling.columns.main.size,
                    arithmetic,
                }
            }
        }
    }
}

impl Display for KernelKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let KernelKind::Works { kinds, is_stage } = self else { return f.write_str("loop") };
        let names = Vec::from_iter(kinds.iter().map(WorkKind::to_string));
        write!(f, "{}{}", names.join("+"), if *is_stage { ", piped" } else { "" })
    }
}

impl Display for WorkKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            WorkKind::Elementwise => f.write_str("elementwise"),
            WorkKind::Copy => f.write_str("copy"),
            WorkKind::Transpose => f.write_str("transpose"),
            WorkKind::Pad => f.write_str("pad"),
            WorkKind::Reduce => f.write_str("reduce"),
            WorkKind::Scan => f.write_str("scan"),
            WorkKind::Scatter => f.write_str("scatter"),
            WorkKind::Algorithm(name) => f.write_str(name),
            WorkKind::Winograd { side } => write!(f, "winograd {side}x{side}"),
            WorkKind::Product { kind, height, width, arithmetic } => {
                let name = match kind {
                    ProductKind::Matmul => "matmul",
                    ProductKind::Convolution => "convolution",
                    ProductKind::Depthwise => "depthwise",
                };
                let groups = match arithmetic {
                    Arithmetic::F32 | Arithmetic::F64 | Arithmetic::I32 | Arithmetic::I64 => "",
                    Arithmetic::Bf16 => " in bf16",
                    Arithmetic::Pairs => " in pairs",
                    Arithmetic::Quads => " in quads",
                    Arithmetic::Sixteens => " in sixteens",
                };
                write!(f, "{name} {height}x{width}{groups}")
            }
        }
    }
}
