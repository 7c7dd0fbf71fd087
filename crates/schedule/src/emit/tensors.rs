//! Where the entry function finds each tensor: at an address, or in one of its registers.

use super::access;
use super::index::{Index, width_for};
use super::reader::{Known, Reader};
use crate::abi;
use crate::data::{Constant, Data};
use crate::flow::{Encoding, Id, Kind, Piece};
use crate::fuse::{NarrowFloats, Read, Reads, Role};
use crate::plan::Plan;
use cwise_ir::Layout;
use cwise_kernel::{Builder, Ty, V};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

/// The entry's parameters.
#[derive(Clone, Copy)]
pub struct Parameters<'b> {
    pub inputs: V<'b>,
    pub outputs: V<'b>,
    pub arena: V<'b>,
    pub pool: V<'b>,
    pub data: V<'b>,
}

pub struct Tensors<'a, 'b> {
    plan: &'a Plan,
    builder: &'b Builder,
    parameters: Parameters<'b>,
    registers: RefCell<FxHashMap<Id, V<'b>>>,
    /// Where each constant is in the data, and each register's copy in the arena.
    offsets: RefCell<FxHashMap<Id, i64>>,
    pub data: RefCell<Data>,
    /// It grows with each such copy.
    pub arena_bytes: Cell<i64>,
}

impl<'a, 'b> Tensors<'a, 'b> {
    pub fn new(plan: &'a Plan, parameters: Parameters<'b>, arena_bytes: i64) -> Self {
        Tensors {
            plan,
            builder: parameters.arena.builder,
            parameters,
            registers: RefCell::default(),
            offsets: RefCell::default(),
            data: RefCell::default(),
            arena_bytes: Cell::new(arena_bytes),
        }
    }

    /// The address of a tensor's first element. A register is put in memory for this.
    pub fn pointer(&self, id: Id) -> V<'b> {
        let Plan { fusion, memory, .. } = self.plan;
        let Parameters { inputs, outputs, arena, .. } = self.parameters;
        let node = &fusion[id];
        match &node.kind {
            Kind::Input(number) => inputs.load(abi::argument(*number), Ty::PTR),
            Kind::Constant(values) => {
                // As a list it is the same in all programs, whatever shape each gives it.
                let values = values.try_view(&Layout::dense(&[values.count()])).unwrap_or(values.clone());
                let layout = Layout::dense(values.shape());
                self.constant(id, &[Piece { values, layout, encoding: Encoding::Plain }])
            }
            Kind::Packed(pieces) => self.constant(id, pieces),
            _ if fusion.role(id) == Role::Register => {
                let copy = arena.offset(self.offset(id, || {
                    self.arena_bytes.replace(self.arena_bytes.get() + fusion.target().alignment())
                }));
                access::store(copy, node.elem, &self.all_elements(id), self.registers.borrow()[&id]);
                copy
            }
            _ => {
                let buffer = memory.aliases.buffer(fusion, id);
                let within = fusion.place(id).offset * node.elem.bytes() as i64;
                match fusion.output_number(buffer) {
                    Some(number) => outputs.load(abi::argument(number), Ty::PTR).offset(within),
                    None => arena.offset(memory.offsets[&buffer] + within),
                }
            }
        }
    }

    fn offset(&self, id: Id, allocate: impl FnOnce() -> i64) -> i64 {
        *self.offsets.borrow_mut().entry(id).or_insert_with(allocate)
    }

    fn constant(&self, id: Id, pieces: &[Piece]) -> V<'b> {
        let node = &self.plan.fusion[id];
        let constant = Constant::new(node.count as usize, node.elem.bytes(), pieces);
        if self.plan.fusion.options.calling.shares_constants && constant.is_worth_sharing() {
            let slot = self.offset(id, || self.data.borrow_mut().add_apart(constant) as i64);
            return self.parameters.data.load(slot, Ty::PTR);
        }
        let add = || self.data.borrow_mut().add(constant, self.plan.fusion.target()) as i64;
        self.parameters.data.offset(self.offset(id, add))
    }

    /// The index of a tensor that fits in a register.
    fn all_elements(&self, id: Id) -> Index<'b> {
        let count = self.plan.fusion[id].count;
        Index::at(0).run(count, width_for(count))
    }

    /// Runs `body` with a reader that has the addresses of `tensors`, and the registers.
    pub fn with_reader<T>(&self, tensors: &[Id], body: impl FnOnce(Reader<'_, 'b>) -> T) -> T {
        let pointers = tensors.iter().map(|&id| (id, self.pointer(id))).collect();
        self.builder.fence();
        let registers = self.registers.borrow();
        body(Reader {
            narrow_floats: NarrowFloats::Exact,
            fusion: &self.plan.fusion,
            builder: self.builder,
            pointers,
            registers: Some(&registers),
        })
    }

    /// The tensors that straight-line code takes from memory. A register will do unless its index depends on values.
    fn in_memory(&self, reads: &Reads) -> Vec<Id> {
        let fusion = &self.plan.fusion;
        let is_shifted = |&map: &Id| matches!(&fusion[map].kind, Kind::View(view) if view.shift.is_some());
        let is_loaded =
            |read: &&Read| fusion.role(read.leaf) != Role::Register || read.maps.iter().any(is_shifted);
        let leaves = reads.list.iter().filter(is_loaded).map(|read| read.leaf);
        leaves.filter(|&leaf| fusion.needs_address(leaf)).collect()
    }

    /// Computes a node whose role is to be a register.
    pub fn compute(&self, id: Id) {
        let loaded = self.in_memory(&self.plan.fusion.reads_to_compute(id));
        let value =
            self.with_reader(&loaded, |reader| reader.compute(id, &self.all_elements(id), &mut Known::new()));
        self.bind(&[id], &[value]);
    }

    /// A small tensor, in a register of its full width.
    pub fn value(&self, id: Id) -> V<'b> {
        let index = self.all_elements(id);
        let loaded = self.in_memory(&self.plan.fusion.reads(&[id]));
        self.with_reader(&loaded, |reader| reader.read(id, &index).splat(index.width))
    }

    fn is_register(&self, id: Id) -> bool {
        self.plan.fusion.role(id) == Role::Register
    }

    /// The values for those of `targets` that are registers.
    pub fn values_for(&self, ids: &[Id], targets: &[Id]) -> Vec<V<'b>> {
        let pairs = ids.iter().zip(targets).filter(|&(_, &target)| self.is_register(target));
        pairs.map(|(&id, _)| self.value(id)).collect()
    }

    /// Gives those of `targets` that are registers their values.
    pub fn bind(&self, targets: &[Id], values: &[V<'b>]) {
        let registers = targets.iter().copied().filter(|&target| self.is_register(target));
        self.registers.borrow_mut().extend(registers.zip(values.iter().copied()));
    }
}
