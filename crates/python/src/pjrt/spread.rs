//! How an array lies on the devices. JAX has a shard on each, and a program may need the whole.

use super::abi::Ref;
use super::block::Block;
use super::buffer::{Buffer, Elem, each_run};
use super::order::Order;
use super::protos::{OpSharding, TILED};
use super::{Device, MEMORIES, Result, invalid};
use cwise_engine::{Axes, Port, shard_number};
use prost::Message;
use std::ops::Range;
use std::sync::Arc;

/// That of an argument or a result.
pub struct Spread {
    pub elem: Elem,
    pub whole: Vec<usize>,
    pub shard: Vec<usize>,
    /// Of the whole, and of each shard.
    pub order: Order,
    /// One for each device.
    pub places: Vec<Place>,
    /// For each copy of the whole, the devices that have its shards, by their numbers.
    pub copies: Vec<Vec<usize>>,
    /// A place in [`MEMORIES`].
    pub memory_kind: usize,
    is_kept_apart: bool,
}

/// Which shard a device has.
pub struct Place {
    /// In row-major order.
    pub number: usize,
    /// The byte of the whole at which it starts.
    first: usize,
    /// How many earlier devices have it too.
    pub copy: usize,
}

/// XLA's message for an array with these cuts.
pub fn sharding(cuts: &[Axes], devices: usize) -> Vec<u8> {
    let shards: usize = cuts.iter().map(Axes::parts).product();
    if shards == 1 {
        return OpSharding::default().encode_to_vec();
    }
    let copies = Some(devices / shards).filter(|&copies| copies > 1);
    let mut devices = Vec::from_iter(0..devices as i64);
    devices.sort_by_key(|&device| shard_number(cuts, device as usize));
    let tiles = cuts.iter().map(Axes::parts).chain(copies).map(|count| count as i64).collect();
    OpSharding { kind: TILED, tiles, devices, last_counts_copies: copies.is_some() }.encode_to_vec()
}

impl Spread {
    pub fn new(port: &Port, devices: usize) -> Result<Spread> {
        let Port { shape: whole, cuts, .. } = port;
        let elem = Elem::named(&port.elem)?;
        let parts = Vec::from_iter(cuts.iter().map(|axes| axes.parts()));
        let shard = Vec::from_iter(whole.iter().zip(&parts).map(|(size, parts)| size / parts));
        let mut holders = vec![vec![]; parts.iter().product()];
        let mut places = vec![];
        for device in 0..devices {
            let number = shard_number(cuts, device);
            let first =
                port.order.iter().fold(0, |first, &d| first * whole[d] + cuts[d].part_of(device) * shard[d]);
            places.push(Place { number, first: first * elem.width(), copy: holders[number].len() });
            holders[number].push(device);
        }
        if holders.iter().any(|list| list.len() * holders.len() != devices) {
            return Err(invalid("a mesh has too many devices"));
        }
        let copies =
            (0..holders[0].len()).map(|copy| holders.iter().map(|list| list[copy]).collect()).collect();
        let memory_kind =
            MEMORIES.iter().position(|&kind| port.memory_kind.as_deref() == Some(kind)).unwrap_or(0);
        Ok(Spread {
            elem,
            whole: whole.to_vec(),
            shard,
            order: Order::new(port.order.clone()),
            places,
            copies,
            memory_kind,
            is_kept_apart: port.is_kept_apart,
        })
    }

    pub fn is_cut(&self) -> bool {
        self.copies[0].len() > 1
    }

    pub fn shard_bytes(&self) -> usize {
        self.shard.iter().product::<usize>() * self.elem.width()
    }

    pub fn whole_bytes(&self) -> usize {
        self.whole.iter().product::<usize>() * self.elem.width()
    }

    /// A device's shard, which is deleted if it has no block.
    pub fn buffer(&self, device: &Device, block: Option<Arc<Block>>) -> Buffer {
        Buffer::new(
            self.elem,
            self.shard.clone(),
            self.order.clone(),
            device.memories()[self.memory_kind],
            block,
        )
    }

    /// Visits each run of a device's shard: its range in the array that the program has, and in the shard.
    fn each_run(&self, device: usize, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        if self.is_kept_apart {
            return visit(0..self.shard_bytes(), 0..self.shard_bytes());
        }
        let first = self.places[device].first;
        let strides = self.order.arrange(&self.order.strides(&self.whole, self.elem.width()));
        each_run(&self.order.arrange(&self.shard), &strides, self.elem.width(), |offset, range| {
            visit(first + offset as usize..first + offset as usize + range.len(), range)
        });
    }

    /// The bytes of a shard that JAX has passed.
    pub fn read(&self, buffer: &Buffer) -> Result<Arc<Block>> {
        if (buffer.elem, &buffer.shape) != (self.elem, &self.shard) {
            return Err(invalid(format!(
                "an argument of shape {:?} is not of the type and shape {:?} that it was compiled for",
                buffer.shape, self.shard
            )));
        }
        buffer.block_in(&self.order)
    }

    /// The whole array, from the shards that some devices have, one for each number.
    pub fn join(&self, devices: &[usize], buffer: impl Fn(usize) -> Ref<Buffer>) -> Result<Arc<Block>> {
        let block = |device| self.read(&buffer(device));
        if let &[only] = devices {
            return block(only);
        }
        let mut whole = Block::new(&self.whole, self.elem.width())?;
        for &device in devices {
            let shard = block(device)?;
            self.each_run(device, |to, from| whole[to].copy_from_slice(&shard[from]));
        }
        Ok(Arc::new(whole))
    }

    /// A device's shard of the whole.
    fn cut(&self, whole: &[u8], device: usize) -> Result<Arc<Block>> {
        let mut shard = Block::new(&self.shard, self.elem.width())?;
        self.each_run(device, |from, to| shard[to].copy_from_slice(&whole[from]));
        Ok(Arc::new(shard))
    }

    /// Each device's shard, where all have the same whole.
    pub fn split(&self, whole: Block) -> Result<Vec<Arc<Block>>> {
        if !self.is_cut() {
            let shared = Arc::new(whole);
            return Ok(vec![shared; self.places.len()]);
        }
        let shards =
            self.copies[0].iter().map(|&device| self.cut(&whole, device)).collect::<Result<Vec<_>>>()?;
        Ok(self.places.iter().map(|place| shards[place.number].clone()).collect())
    }

    /// Each device's shard of its own whole. Equal copies share their memory.
    pub fn split_each<'a>(&self, whole: impl Fn(usize) -> &'a [u8]) -> Result<Vec<Arc<Block>>> {
        let mut shards: Vec<Arc<Block>> = vec![];
        for (device, place) in self.places.iter().enumerate() {
            let is_equal = |first: &&Arc<Block>| {
                let mut is_equal = true;
                self.each_run(device, |from, to| is_equal &= first[to] == whole(device)[from]);
                is_equal
            };
            let equal = shards.get(self.copies[0][place.number]).filter(is_equal).cloned();
            shards.push(equal.map_or_else(|| self.cut(whole(device), device), Ok)?);
        }
        Ok(shards)
    }
}
