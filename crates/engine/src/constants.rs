//! The constants of one native code: its own, and those that it shares with the model and the model's other code.

use cwise_driver::{Options, Packed};
use cwise_ir::Dense;
use cwise_runtime::Buffer;
use cwise_schedule::{Constant, Data};
use std::sync::Arc;

/// A server's table of so many bytes, such as a large vocabulary's, is read where the model has it. Only the rows that
/// are looked up then take memory.
const LEAST_BORROWED_BYTES: usize = 32 << 20;

pub struct Constants {
    /// The small ones, and the addresses of the others.
    pub own: Buffer,
    pub slabs: Vec<Arc<Buffer>>,
    /// If there are any, the code may run only while the model's files are unchanged.
    pub borrowed: Vec<Dense>,
}

impl Constants {
    pub fn pack(data: &Data, options: &Options, threads: usize) -> std::io::Result<Constants> {
        let mut constants = Constants { own: Buffer::zeroed(data.bytes())?, slabs: vec![], borrowed: vec![] };
        data.write(&mut constants.own);

        let is_served = options.calling.extents.is_some();
        let mut slots = vec![];
        let mut packed: Vec<&Constant> = vec![];
        for (slot, constant) in &data.apart {
            match constant.original().filter(|_| is_served && constant.bytes >= LEAST_BORROWED_BYTES) {
                Some(table) => {
                    constants.point(*slot, table.stored_bytes().expect("an original"));
                    constants.borrowed.push(table.clone());
                }
                None => {
                    slots.push(*slot);
                    packed.push(constant);
                }
            }
        }
        for (slot, Packed { slab, offset }) in slots.into_iter().zip(options.weights.pack(&packed, threads)?)
        {
            constants.point(slot, &slab[offset..]);
            if !constants.slabs.iter().any(|known| Arc::ptr_eq(known, &slab)) {
                constants.slabs.push(slab);
            }
        }
        Ok(constants)
    }

    fn point(&mut self, slot: usize, bytes: &[u8]) {
        let address = bytes.as_ptr().expose_provenance().to_ne_bytes();
        self.own[slot..][..address.len()].copy_from_slice(&address);
    }

    pub fn bytes(&self) -> usize {
        self.own.len() + self.slabs.iter().map(|slab| slab.len()).sum::<usize>()
    }
}
