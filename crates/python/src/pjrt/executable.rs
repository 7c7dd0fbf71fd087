//! A compiled program. JAX passes a shard for each device, and cwise runs on whole arrays.

use super::abi::Ref;
use super::block::Block;
use super::buffer::{Buffer, Elem, dense_strides, each_run};
use super::protos::{Assignment, CompileOptions, OpSharding, Partition, TILED};
use super::{Client, Device, Result, invalid};
use cwise::internal::{Jitted, Port, Workspace};
use prost::Message;
use std::ops::Range;
use std::sync::Arc;

/// Byte strings as PJRT lists them: their starts, and their lengths.
pub struct Strings {
    _owned: Vec<Vec<u8>>,
    pub starts: Vec<Ref<u8>>,
    pub lengths: Vec<usize>,
}

impl FromIterator<Vec<u8>> for Strings {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(items: I) -> Strings {
        let owned = Vec::from_iter(items);
        let (starts, lengths) = owned.iter().map(|item| (Ref::first(item), item.len())).unzip();
        Strings { _owned: owned, starts, lengths }
    }
}

/// How an argument or a result lies on the devices.
struct Spread {
    elem: Elem,
    whole: Vec<usize>,
    shard: Vec<usize>,
    /// For each device, the number of its shard in row-major order, and the byte of the whole at which that starts.
    places: Vec<(usize, usize)>,
    parts: Vec<usize>,
}

impl Spread {
    fn new(port: &Port, devices: usize) -> Result<Spread> {
        let (elem, parts) =
            (Elem::named(&port.elem)?, Vec::from_iter(port.cuts.iter().map(|axes| axes.parts())));
        let shard = Vec::from_iter(port.shape.iter().zip(&parts).map(|(size, parts)| size / parts));
        let place = |device| {
            let (number, first) = (0..shard.len()).fold((0, 0), |(number, first), d| {
                let part = port.cuts[d].part_of(device);
                (number * parts[d] + part, first * port.shape[d] + part * shard[d])
            });
            (number, first * elem.width())
        };
        let places = (0..devices).map(place).collect();
        Ok(Spread { elem, whole: port.shape.clone(), shard, places, parts })
    }

    fn count(&self) -> usize {
        self.parts.iter().product()
    }

    fn sharding(&self) -> Vec<u8> {
        if self.count() == 1 {
            return OpSharding::default().encode_to_vec();
        }
        let copies = Some(self.places.len() / self.count()).filter(|&copies| copies > 1);
        let mut devices = Vec::from_iter(0..self.places.len() as i64);
        devices.sort_by_key(|&device| self.places[device as usize].0);
        let tiles = self.parts.iter().chain(&copies).map(|&count| count as i64).collect();
        OpSharding { kind: TILED, tiles, devices, last_counts_copies: copies.is_some() }.encode_to_vec()
    }

    /// For each shard in turn, a device that has it and where it starts.
    fn shards(&self) -> Result<Vec<(usize, usize)>> {
        let find =
            |number| self.places.iter().position(|place| place.0 == number).map(|at| (at, self.places[at].1));
        (0..self.count())
            .map(find)
            .collect::<Option<_>>()
            .ok_or_else(|| invalid("a mesh has too many devices"))
    }

    /// Visits each run of the shard that starts at `first`: its range in the whole, and in the shard.
    fn each_run(&self, first: usize, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        let strides = dense_strides(&self.whole, self.elem.width());
        each_run(&self.shard, &strides, self.elem.width(), |offset, range| {
            visit(first + offset as usize..first + offset as usize + range.len(), range)
        });
    }

    fn join(&self, buffer: impl Fn(usize) -> Ref<Buffer>) -> Result<Arc<Block>> {
        let block = |device| match buffer(device) {
            found if (found.elem, &found.shape) == (self.elem, &self.shard) => found.block(),
            found => Err(invalid(format!(
                "an argument of shape {:?} is not of the type and shape {:?} that it was compiled for",
                found.shape, self.shard
            ))),
        };
        if self.count() == 1 {
            return block(0);
        }
        let mut whole = Block::new(&self.whole, self.elem.width())?;
        for (device, first) in self.shards()? {
            let shard = block(device)?;
            self.each_run(first, |to, from| whole[to].copy_from_slice(&shard[from]));
        }
        Ok(Arc::new(whole))
    }

    /// The shards, by their numbers.
    fn split(&self, whole: Block) -> Result<Vec<Arc<Block>>> {
        if self.count() == 1 {
            return Ok(vec![Arc::new(whole)]);
        }
        let shard = |(_, first)| {
            let mut shard = Block::new(&self.shard, self.elem.width())?;
            self.each_run(first, |from, to| shard[to].copy_from_slice(&whole[from]));
            Ok(Arc::new(shard))
        };
        self.shards()?.into_iter().map(shard).collect()
    }
}

/// Both a `PJRT_Executable` and a `PJRT_LoadedExecutable`. The public fields are the answers to jaxlib's questions.
pub struct Executable {
    module: Jitted,
    workspace: Arc<Workspace>,
    inputs: Vec<Spread>,
    outputs: Vec<Spread>,
    pub devices: Vec<Ref<Device>>,
    /// The replica and the partition of each device.
    pub logical_ids: Vec<[i32; 2]>,
    pub assignment: Vec<u8>,
    pub output_elems: Vec<Elem>,
    /// The sizes of all outputs' shards, one after another.
    pub output_sizes: Vec<usize>,
    pub output_ranks: Vec<usize>,
    /// Of the inputs, and of the outputs.
    pub shardings: [Strings; 2],
    pub memory_kinds: [Strings; 2],
}

impl Executable {
    pub fn compile(client: &Client, code: &[u8], options: &[u8]) -> Result<Executable> {
        let options = CompileOptions::decode(options).map_err(|error| invalid(error.to_string()))?;
        let first = || Assignment {
            replica_count: 1,
            partition_count: 1,
            partitions: vec![Partition { devices: vec![0] }],
        };
        let assignment = options.build.and_then(|build| build.assignment).unwrap_or_else(first);
        let device = |partition: &Partition| match partition.devices[..] {
            [id] => client.device(id),
            _ => Err(invalid("cwise takes programs of one replica, with any number of partitions")),
        };
        let devices = assignment.partitions.iter().map(device).collect::<Result<Vec<_>>>()?;
        let module = client.workspace.compile(cwise::load_bytes(code.to_vec())?, devices.len())?;
        let spread = |ports: &[Port]| {
            ports.iter().map(|port| Spread::new(port, devices.len())).collect::<Result<Vec<_>>>()
        };
        let (inputs, outputs) = (spread(&module.inputs)?, spread(&module.outputs)?);
        Ok(Executable {
            logical_ids: (0..devices.len() as i32).map(|partition| [0, partition]).collect(),
            assignment: assignment.encode_to_vec(),
            output_elems: outputs.iter().map(|output| output.elem).collect(),
            output_sizes: outputs.iter().flat_map(|output| output.shard.iter().copied()).collect(),
            output_ranks: outputs.iter().map(|output| output.shard.len()).collect(),
            shardings: [
                inputs.iter().map(Spread::sharding).collect(),
                // XLA takes no outputs for one empty tuple, which is on every device.
                outputs.iter().map(Spread::sharding).chain(outputs.is_empty().then(Vec::new)).collect(),
            ],
            memory_kinds: [&inputs, &outputs].map(|all| all.iter().map(|_| super::MEMORY.into()).collect()),
            workspace: client.workspace.clone(),
            module,
            inputs,
            outputs,
            devices,
        })
    }

    /// Takes and gives a list of buffers for each of `devices`. The arguments in `kept` are not donated.
    pub fn run(
        &self,
        devices: &[Ref<Device>],
        arguments: &[&[Ref<Buffer>]],
        kept: &[usize],
    ) -> Result<Vec<Vec<Buffer>>> {
        if arguments.len() != self.devices.len()
            || arguments.iter().any(|list| list.len() != self.inputs.len())
        {
            let (count, devices) = (self.inputs.len(), self.devices.len());
            return Err(invalid(format!("the program takes {count} arguments on each of {devices} devices")));
        }
        let inputs =
            self.inputs.iter().enumerate().map(|(at, input)| input.join(|device| arguments[device][at]));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = self.outputs.iter().map(|output| Block::new(&output.whole, output.elem.width()));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let bytes = Vec::from_iter(inputs.iter().map(|block| &block[..]));
        self.workspace.run(&self.module, &bytes, outputs.iter_mut().map(|block| &mut block[..]))?;
        for at in (0..inputs.len()).filter(|at| self.module.inputs[*at].is_donated && !kept.contains(at)) {
            arguments.iter().for_each(|list| list[at].delete());
        }
        let mut results = Vec::from_iter(devices.iter().map(|_| Vec::with_capacity(outputs.len())));
        for (output, whole) in self.outputs.iter().zip(outputs) {
            let shards = output.split(whole)?;
            for ((list, &device), place) in results.iter_mut().zip(devices).zip(&output.places) {
                list.push(Buffer::new(output.elem, output.shard.clone(), device, shards[place.0].clone()));
            }
        }
        Ok(results)
    }
}
