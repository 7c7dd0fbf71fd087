//! A compiled program. JAX passes a shard for each device, and cwise runs on whole arrays.

use super::abi::{Named, Ref};
use super::block::Block;
use super::buffer::{Buffer, Elem, dense_strides, each_run};
use super::costs::Costs;
use super::protos::{Assignment, CompileOptions, OpSharding, Partition, TILED};
use super::{Client, Device, MEMORIES, Result, foreign, invalid};
use crate::signals;
use cwise_engine::{Jitted, Port, Workspace};
use prost::Message;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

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
    /// One for each device.
    places: Vec<Place>,
    /// For each copy of the whole, the devices that have its shards, by their numbers.
    copies: Vec<Vec<usize>>,
    parts: Vec<usize>,
    /// A place in [`MEMORIES`].
    memory_kind: usize,
    is_kept_apart: bool,
}

/// Which shard a device has.
struct Place {
    /// In row-major order.
    number: usize,
    /// The byte of the whole at which it starts.
    first: usize,
    /// How many earlier devices have it too.
    copy: usize,
}

impl Spread {
    fn new(port: &Port, devices: usize) -> Result<Spread> {
        let elem = Elem::named(&port.elem)?;
        let parts = Vec::from_iter(port.cuts.iter().map(|axes| axes.parts()));
        let shard = Vec::from_iter(port.shape.iter().zip(&parts).map(|(size, parts)| size / parts));
        let mut holders = vec![vec![]; parts.iter().product()];
        let mut places = vec![];
        for device in 0..devices {
            let (number, first) = (0..shard.len()).fold((0, 0), |(number, first), d| {
                let part = port.cuts[d].part_of(device);
                (number * parts[d] + part, first * port.shape[d] + part * shard[d])
            });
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
            whole: port.shape.clone(),
            shard,
            places,
            copies,
            parts,
            memory_kind,
            is_kept_apart: port.is_kept_apart,
        })
    }

    fn count(&self) -> usize {
        self.parts.iter().product()
    }

    fn sharding(&self) -> Vec<u8> {
        if self.count() == 1 {
            return OpSharding::default().encode_to_vec();
        }
        let copies = Some(self.copies.len()).filter(|&copies| copies > 1);
        let mut devices = Vec::from_iter(0..self.places.len() as i64);
        devices.sort_by_key(|&device| self.places[device as usize].number);
        let tiles = self.parts.iter().chain(&copies).map(|&count| count as i64).collect();
        OpSharding { kind: TILED, tiles, devices, last_counts_copies: copies.is_some() }.encode_to_vec()
    }

    /// Visits each run of a device's shard: its range in the array that the program has, and in the shard.
    fn each_run(&self, device: usize, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        if self.is_kept_apart {
            let bytes = self.shard.iter().product::<usize>() * self.elem.width();
            return visit(0..bytes, 0..bytes);
        }
        let first = self.places[device].first;
        let strides = dense_strides(&self.whole, self.elem.width());
        each_run(&self.shard, &strides, self.elem.width(), |offset, range| {
            visit(first + offset as usize..first + offset as usize + range.len(), range)
        });
    }

    /// The whole array, from the shards that some devices have, one for each number.
    fn join(&self, devices: &[usize], buffer: impl Fn(usize) -> Ref<Buffer>) -> Result<Arc<Block>> {
        let block = |device| match buffer(device) {
            found if (found.elem, &found.shape) == (self.elem, &self.shard) => found.block(),
            found => Err(invalid(format!(
                "an argument of shape {:?} is not of the type and shape {:?} that it was compiled for",
                found.shape, self.shard
            ))),
        };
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
    fn split(&self, whole: Block) -> Result<Vec<Arc<Block>>> {
        if self.count() == 1 {
            let shared = Arc::new(whole);
            return Ok(vec![shared; self.places.len()]);
        }
        let shards =
            self.copies[0].iter().map(|&device| self.cut(&whole, device)).collect::<Result<Vec<_>>>()?;
        Ok(self.places.iter().map(|place| shards[place.number].clone()).collect())
    }

    /// Each device's shard of its own whole. Equal copies share their memory.
    fn split_each<'a>(&self, whole: impl Fn(usize) -> &'a [u8]) -> Result<Vec<Arc<Block>>> {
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

/// Both a `PJRT_Executable` and a `PJRT_LoadedExecutable`. The public fields are the answers to jaxlib's questions.
pub struct Executable {
    pub module: Jitted,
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
    costs: OnceLock<Costs>,
    may_be_interrupted: bool,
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
        let model = cwise_driver::load_bytes(code.to_vec())?;
        let only = if let [only] = &devices[..] { Some(only.id as i32) } else { None };
        let functions = foreign::host_functions(client, &model, only)?;
        let calls_host = !functions.is_empty();
        let module = client.workspace.compile(model, devices.len(), functions)?;
        let spread = |ports: &[Port]| {
            ports.iter().map(|port| Spread::new(port, devices.len())).collect::<Result<Vec<_>>>()
        };
        let inputs = spread(&module.inputs)?;
        let outputs = spread(&module.outputs)?;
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
            memory_kinds: [&inputs, &outputs]
                .map(|all| all.iter().map(|array| MEMORIES[array.memory_kind].into()).collect()),
            costs: OnceLock::new(),
            may_be_interrupted: calls_host || module.may_loop(),
            workspace: client.workspace.clone(),
            module,
            inputs,
            outputs,
            devices,
        })
    }

    pub fn costs(&self) -> &[Named] {
        &self.costs.get_or_init(|| Costs::of(&self.module)).properties
    }

    /// Of the arguments, and of the results.
    pub fn bytes_on_a_device(&self) -> [usize; 2] {
        let bytes = |array: &Spread| array.shard.iter().product::<usize>() * array.elem.width();
        [&self.inputs, &self.outputs].map(|arrays| arrays.iter().map(bytes).sum())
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
            let count = self.inputs.len();
            let devices = self.devices.len();
            return Err(invalid(format!("the program takes {count} arguments on each of {devices} devices")));
        }
        let interrupts =
            if self.may_be_interrupted { signals::fatal_interrupts() } else { &signals::NO_INTERRUPTS };
        let before = interrupts.load(SeqCst);
        let run = if self.module.runs_apart() { Self::run_apart } else { Self::run_as_one };
        let shards = match run(self, arguments, interrupts) {
            // An error would take the place of the `KeyboardInterrupt`, which Python raises as soon as the call returns.
            Err(_)
                if interrupts.load(SeqCst) != before
                    && signals::is_interrupt_pending().map_err(|error| invalid(error.to_string()))? =>
            {
                return Ok(self.lost_results(devices));
            }
            outcome => outcome?,
        };
        for (at, input) in self.module.inputs.iter().enumerate() {
            if input.is_donated && !kept.contains(&at) {
                for list in arguments {
                    list[at].delete();
                }
            }
        }
        let mut results = Vec::from_iter(devices.iter().map(|_| Vec::with_capacity(shards.len())));
        for (output, shards) in self.outputs.iter().zip(shards) {
            for ((list, &device), shard) in results.iter_mut().zip(devices).zip(shards) {
                list.push(Buffer::new(
                    output.elem,
                    output.shard.clone(),
                    device.memories()[output.memory_kind],
                    shard,
                ));
            }
        }
        Ok(results)
    }

    fn lost_results(&self, devices: &[Ref<Device>]) -> Vec<Vec<Buffer>> {
        let on = |device: &Ref<Device>| {
            let lost =
                |it: &Spread| Buffer::deleted(it.elem, it.shard.clone(), device.memories()[it.memory_kind]);
            self.outputs.iter().map(lost).collect()
        };
        devices.iter().map(on).collect()
    }

    /// Gives each output's shard for each device.
    fn run_as_one(
        &self,
        arguments: &[&[Ref<Buffer>]],
        interrupts: &'static AtomicU32,
    ) -> Result<Vec<Vec<Arc<Block>>>> {
        let join =
            |(at, input): (usize, &Spread)| input.join(&input.copies[0], |device| arguments[device][at]);
        let inputs = self.inputs.iter().enumerate().map(join).collect::<Result<Vec<_>>>()?;
        let outputs = self.outputs.iter().map(|output| Block::new(&output.whole, output.elem.width()));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let bytes = Vec::from_iter(inputs.iter().map(|block| &block[..]));
        self.workspace.run(
            &self.module,
            &bytes,
            outputs.iter_mut().map(|block| &mut block[..]),
            interrupts,
        )?;
        self.outputs.iter().zip(outputs).map(|(output, whole)| output.split(whole)).collect()
    }

    /// The same, where each device works on its own copy of an array.
    fn run_apart(
        &self,
        arguments: &[&[Ref<Buffer>]],
        interrupts: &'static AtomicU32,
    ) -> Result<Vec<Vec<Arc<Block>>>> {
        let join = |(at, input): (usize, &Spread)| {
            input.copies.iter().map(|devices| input.join(devices, |device| arguments[device][at])).collect()
        };
        let copies = self.inputs.iter().enumerate().map(join).collect::<Result<Vec<Vec<_>>>>()?;
        let inputs_of = |device: usize| {
            Vec::from_iter(
                self.inputs.iter().zip(&copies).map(|(input, all)| &all[input.places[device].copy][..]),
            )
        };
        self.module.run_apart(&Vec::from_iter((0..arguments.len()).map(inputs_of)), interrupts, |whole| {
            let split = |(at, output): (usize, &Spread)| output.split_each(|device| whole(device, at));
            self.outputs.iter().enumerate().map(split).collect()
        })?
    }
}
