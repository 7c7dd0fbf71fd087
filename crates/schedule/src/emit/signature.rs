//! Tells equal kernels before they are built. The layers of a transformer make the same few dozen again and again.
//!
//! A signature is all that the generators may read of a kernel and its nodes, with the nodes numbered in the order that
//! they are met. Debug builds make each kernel all the same, and check that equal signatures gave equal code.

use crate::flow::{Blocks, Contract, Id, Kind};
use crate::fuse::{Fusion, Role};
use crate::order::{Kernel, Launch, Work};
use rustc_hash::FxHashMap;
use std::hash::{Hash, Hasher};

pub type Signature = Vec<u8>;

/// It keeps all that it is given, so that derived `Hash`es write each field of a plan, and no new one can be forgotten.
#[derive(Default)]
struct Writer {
    bytes: Signature,
    numbers: FxHashMap<usize, u32>,
    nodes: Vec<Id>,
}

impl Hasher for Writer {
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Only an [`Id`] is written so.
    fn write_u128(&mut self, id: u128) {
        let number = *self.numbers.entry(id as usize).or_insert_with(|| {
            self.nodes.push(Id(id as usize));
            self.nodes.len() as u32
        });
        self.write_u32(number);
    }

    fn finish(&self) -> u64 {
        unreachable!("its bytes are the result")
    }
}

/// There is none for the kinds of kernel that seldom repeat.
pub fn of(fusion: &Fusion, kernel: &Kernel) -> Option<Signature> {
    let writer = &mut Writer::default();
    let Kernel { works, joints, slices, local, unstored, operands, launch, dying: _, cycles: _ } = kernel;
    (operands, local, unstored, works, joints, slices, kernel.is_stage(), kernel.workers()).hash(writer);
    let windows = if let Launch::Stage { windows } = launch { &windows[..] } else { &[] };

    let mut computed = Vec::from_iter(works.iter().filter_map(Work::root));
    for work in works {
        match *work {
            Work::Scatter(_) | Work::Algorithm { .. } => return None,
            Work::Border(id) | Work::Reduce(id) => computed.push(id),
            _ => {}
        }
        work.extents(fusion).hash(writer);
    }
    let mut described = 0;
    while let Some(&id) = writer.nodes.get(described) {
        described += 1;
        let (node, role) = (&fusion[id], fusion.role(id));
        let is_window = !windows.is_empty() && windows.contains(&fusion.place(id).buffer);
        (node.elem, node.count, role, fusion.strided(id), is_window).hash(writer);
        // The pieces of a zip are computed by its kernel.
        let is_computed = computed.contains(&id) || matches!(role, Role::Inline | Role::Dead);
        write_kind(&node.kind, is_computed, writer);
    }
    Some(std::mem::take(&mut writer.bytes))
}

fn write_kind(kind: &Kind, is_computed: bool, writer: &mut Writer) {
    let is_only_loaded = !is_computed && !matches!(kind, Kind::Constant(_) | Kind::View(_) | Kind::Iota);
    (!is_only_loaded).then(|| std::mem::discriminant(kind)).hash(writer);
    match kind {
        _ if is_only_loaded => {}
        Kind::Constant(values) => (values.count() == 1).then(|| values.first_bits()).hash(writer),
        Kind::Map(op, operands) => (op, operands).hash(writer),
        Kind::View(view) => view.hash(writer),
        Kind::Concat { rows, pieces } => (rows, pieces).hash(writer),
        Kind::Pad(pad) => pad.hash(writer),
        Kind::Reduce(reduce) => reduce.hash(writer),
        Kind::Transform(transform) => transform.hash(writer),
        // Its tiling says the rest.
        Kind::Contract(contract) => {
            let Contract { operands, init, blocks, .. } = &**contract;
            let blocks = blocks.as_ref().map(|Blocks { size, bits, code_bias, zero, of_input, .. }| {
                (size, bits, code_bias, zero, of_input)
            });
            (operands, init, blocks).hash(writer);
        }
        Kind::Input(_) | Kind::Packed(_) | Kind::Iota | Kind::Held | Kind::Result(_) => {}
        // No expression holds these.
        Kind::Update { .. } | Kind::Scatter(_) | Kind::Algorithm(_) | Kind::While(_) | Kind::Case(_) => {}
    }
}
