//! A compiled program, and its runs.

use super::abi::{Named, Ref};
use super::block::Block;
use super::buffer::{Buffer, Elem};
use super::costs::Costs;
use super::order::Layouts;
use super::protos::{Assignment, CompileOptions, Partition};
use super::spread::{Spread, sharding};
use super::{Client, Device, MEMORIES, Result, foreign, invalid};
use crate::signals;
use cwise_engine::{Jitted, Port, Prepared, Workspace};
use prost::Message;
use std::collections::{HashMap, HashSet};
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

/// Both a `PJRT_Executable` and a `PJRT_LoadedExecutable`. The public fields are the answers to jaxlib's questions.
pub struct Executable {
    pub module: Jitted,
    workspace: Arc<Workspace>,
    inputs: Vec<Spread>,
    outputs: Vec<Spread>,
    /// The numbers of the inputs that a run uses up.
    donated: Vec<usize>,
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
    pub layouts: [Layouts; 2],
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
        let program = model.graph.attrs.int(foreign::PROGRAM_KEY);
        let module = Prepared::new(model, devices.len())?;
        for (key, cuts) in &module.inspections {
            foreign::tell_sharding(key, &sharding(cuts, devices.len()))?;
        }
        let functions = foreign::host_functions(client, &module, program, only)?;
        let calls_host = !functions.is_empty();
        let module = client.workspace.compile(module, functions)?;
        let spread = |ports: &[Port]| {
            ports.iter().map(|port| Spread::new(port, devices.len())).collect::<Result<Vec<_>>>()
        };
        let inputs = spread(&module.inputs)?;
        let outputs = spread(&module.outputs)?;
        // On several devices JAX offers every donation. As on XLA, the caller keeps an array that no result could replace.
        let result_bytes: HashSet<usize> = outputs.iter().map(Spread::shard_bytes).collect();
        let is_taken =
            |&at: &usize| module.inputs[at].is_donated && result_bytes.contains(&inputs[at].shard_bytes());
        let sharding_of = |port: &Port| sharding(&port.cuts, devices.len());
        Ok(Executable {
            donated: (0..inputs.len()).filter(is_taken).collect(),
            logical_ids: (0..devices.len() as i32).map(|partition| [0, partition]).collect(),
            assignment: assignment.encode_to_vec(),
            output_elems: outputs.iter().map(|output| output.elem).collect(),
            output_sizes: outputs.iter().flat_map(|output| output.shard.iter().copied()).collect(),
            output_ranks: outputs.iter().map(|output| output.shard.len()).collect(),
            shardings: [
                module.inputs.iter().map(sharding_of).collect(),
                // XLA takes no outputs for one empty tuple, which is on every device.
                module.outputs.iter().map(sharding_of).chain(outputs.is_empty().then(Vec::new)).collect(),
            ],
            memory_kinds: [&inputs, &outputs]
                .map(|all| all.iter().map(|array| MEMORIES[array.memory_kind].into()).collect()),
            layouts: [&inputs, &outputs]
                .map(|all| all.iter().map(|array| array.order.notation(array.shard.len())).collect()),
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
        &self
            .costs
            .get_or_init(|| {
                let is_gathered = |(_, input): &(usize, &Spread)| input.is_cut() && !self.module.is_local;
                let gathered = self.inputs.iter().enumerate().filter(is_gathered);
                Costs::of(&self.module, gathered.map(|(at, input)| (at, input.whole_bytes())))
            })
            .properties
    }

    /// Of the arguments, and of the results.
    pub fn bytes_on_a_device(&self) -> [usize; 2] {
        [&self.inputs, &self.outputs].map(|arrays| arrays.iter().map(Spread::shard_bytes).sum())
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
        let donated = Vec::from_iter(self.donated.iter().copied().filter(|at| !kept.contains(at)));
        for list in arguments {
            check_passed_once(list, &donated)?;
        }
        let interrupts =
            if self.may_be_interrupted { signals::fatal_interrupts() } else { &signals::NO_INTERRUPTS };
        let before = interrupts.load(SeqCst);
        let outcome = match &self.module {
            module if module.is_local => self.run_on_shards(arguments, interrupts),
            module if module.runs_apart() => self.run_apart(arguments, interrupts),
            _ => self.run_as_one(arguments, &donated, interrupts),
        };
        let shards = match outcome {
            // An error would take the place of the `KeyboardInterrupt`, which Python raises as soon as the call returns.
            Err(_)
                if interrupts.load(SeqCst) != before
                    && signals::is_interrupt_pending().map_err(|error| invalid(error.to_string()))? =>
            {
                return Ok(self.lost_results(devices));
            }
            outcome => outcome?,
        };
        for list in arguments {
            for &at in &donated {
                list[at].delete();
            }
        }
        let mut results = Vec::from_iter(devices.iter().map(|_| Vec::with_capacity(shards.len())));
        for (output, shards) in self.outputs.iter().zip(shards) {
            for ((list, &device), shard) in results.iter_mut().zip(devices).zip(shards) {
                list.push(output.buffer(&device, Some(shard)));
            }
        }
        Ok(results)
    }

    fn lost_results(&self, devices: &[Ref<Device>]) -> Vec<Vec<Buffer>> {
        let on =
            |device: &Ref<Device>| self.outputs.iter().map(|output| output.buffer(device, None)).collect();
        devices.iter().map(on).collect()
    }

    /// Gives each output's shard for each device.
    fn run_as_one(
        &self,
        arguments: &[&[Ref<Buffer>]],
        donated: &[usize],
        interrupts: &'static AtomicU32,
    ) -> Result<Vec<Vec<Arc<Block>>>> {
        let join =
            |(at, input): (usize, &Spread)| input.join(&input.copies[0], |device| arguments[device][at]);
        let mut inputs =
            self.inputs.iter().enumerate().map(|each| join(each).map(Some)).collect::<Result<Vec<_>>>()?;

        // A run that may fail leaves its arguments as they were, and so works on copies.
        let mut reused = HashMap::new();
        for donation in self.module.in_place().iter().filter(|_| !self.may_be_interrupted) {
            let buffer = arguments[0][donation.input];
            let input = &mut inputs[donation.input];
            if donated.contains(&donation.input)
                && input.take_if(|block| buffer.block().is_ok_and(|own| Arc::ptr_eq(&own, block))).is_some()
            {
                match buffer.give_up() {
                    Some(block) => _ = reused.insert(donation.output, block),
                    None => *input = Some(buffer.block()?),
                }
            }
        }
        let bytes = Vec::from_iter(inputs.iter().map(|block| block.as_ref().map_or(&[][..], |block| block)));
        let outputs = self.call(&bytes, reused, |output| &output.whole, interrupts)?;
        self.outputs.iter().zip(outputs).map(|(output, whole)| output.split(whole)).collect()
    }

    /// The same, where no device needs another's shards. They take turns, each on all threads, and those that have the
    /// same shards share one turn.
    fn run_on_shards(
        &self,
        arguments: &[&[Ref<Buffer>]],
        interrupts: &'static AtomicU32,
    ) -> Result<Vec<Vec<Arc<Block>>>> {
        let mut results = Vec::from_iter(self.outputs.iter().map(|_| Vec::<Arc<Block>>::new()));
        let mut turns = HashMap::<_, (usize, Vec<Arc<Block>>)>::new();
        for (device, buffers) in arguments.iter().enumerate() {
            let shards = self.inputs.iter().zip(*buffers).map(|(input, buffer)| input.read(buffer));
            let mut inputs = shards.collect::<Result<Vec<_>>>()?;
            let arrays = self.inputs.iter().chain(&self.outputs);
            let places = Vec::from_iter(arrays.map(|array| array.places[device].number));
            let (turn, earlier) = turns.entry(places).or_insert_with(|| (device, inputs.clone()));
            // After a `shard_map` with `check_vma=False`, what are called copies may differ.
            let is_same = |(a, b): (&Arc<Block>, &Arc<Block>)| Arc::ptr_eq(a, b) || a[..] == b[..];
            if *turn != device && earlier.iter().zip(&inputs).all(is_same) {
                for shards in &mut results {
                    shards.push(shards[*turn].clone());
                }
                continue;
            }
            let mut number = Block::new(&[], size_of::<i64>())?;
            number.copy_from_slice(&(device as i64).to_ne_bytes());
            inputs.push(Arc::new(number));
            let outputs = self.call(
                &Vec::from_iter(inputs.iter().map(|block| &block[..])),
                HashMap::new(),
                |output| &output.shard,
                interrupts,
            )?;
            for (shards, output) in results.iter_mut().zip(outputs) {
                shards.push(Arc::new(output));
            }
        }
        Ok(results)
    }

    /// Runs the module once. `shape` says what it gives of an output, and `reused` has the memory of some.
    fn call(
        &self,
        inputs: &[&[u8]],
        mut reused: HashMap<usize, Block>,
        shape: fn(&Spread) -> &[usize],
        interrupts: &'static AtomicU32,
    ) -> Result<Vec<Block>> {
        let room = |(at, output): (usize, &Spread)| {
            reused.remove(&at).map_or_else(|| Block::new(shape(output), output.elem.width()), Ok)
        };
        let mut outputs = self.outputs.iter().enumerate().map(room).collect::<Result<Vec<_>>>()?;
        self.workspace.run(
            &self.module,
            inputs,
            outputs.iter_mut().map(|block| &mut block[..]),
            interrupts,
        )?;
        Ok(outputs)
    }

    /// As `run_as_one`, where each device works on its own copy of an array.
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

/// A donated buffer belongs to the run, so XLA refuses to read it as another argument too.
fn check_passed_once(arguments: &[Ref<Buffer>], donated: &[usize]) -> Result<()> {
    if donated.is_empty() {
        return Ok(());
    }
    let address = |at: usize| std::ptr::from_ref::<Buffer>(&arguments[at]);
    let mut given_up = Vec::from_iter(donated.iter().map(|&at| (address(at), at)));
    given_up.sort_unstable();
    for other in 0..arguments.len() {
        let found = given_up.binary_search_by_key(&address(other), |&(address, _)| address);
        if let Some(at) = found.ok().map(|place| given_up[place].1).filter(|&at| at != other) {
            return Err(invalid(format!(
                "cwise: argument {at} is donated, and the same array is also argument {other}\nhelp: pass a copy as one of them"
            )));
        }
    }
    Ok(())
}
