//! Code that serves all sizes up to some capacities, and the copies into and out of its padded tensors.

use crate::cache::{Block, Input, Output};
use crate::executable::Executable;
use crate::grid::Grid;
use crate::native::{Native, NativeScratch, no_memory};
use crate::tensor::{CACHE_LINE, Tensor};
use crate::view::Array;
use cwise_driver::ranged::{Fit, Ranged};
use cwise_driver::{DType, Error, Options, Result};
use cwise_ir::table::Table;
use cwise_optimize::padding::{Length, Padded, Part};
use cwise_runtime::Buffer;
use cwise_schedule::{Offer, OutputExtent};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct PaddedCode {
    pub ranged: Arc<Ranged>,
    pub capacities: Vec<i64>,
    pub native: Native,
    lengths: Vec<Length>,
    reports_overwrites: bool,
    /// Whether a call has wanted to change the rows that a cache came with. From then on caches are copied first.
    rewrites_caches: AtomicBool,
    /// Room for each input and output that may need a padded copy.
    pub staging_bytes: usize,
    poisons: bool,
}

/// What one caller needs to itself. It serves any code that is small enough.
pub struct PaddedScratch {
    native: NativeScratch,
    staging: Buffer,
    arena_bytes: usize,
}

impl PaddedScratch {
    pub fn bytes(&self) -> usize {
        self.arena_bytes + self.staging.len()
    }
}

/// The size of each part of a tensor, given those of the open lengths.
fn sizes(parts: &[Vec<Part>], open: &[i64]) -> Vec<usize> {
    parts.iter().flatten().map(|part| part.size(open) as usize).collect()
}

fn bytes(dtype: DType, sizes: &[usize]) -> usize {
    sizes.iter().product::<usize>() * dtype.elem().bytes()
}

/// Where a call has the padded form of a tensor.
enum Home<'a> {
    /// It has no padding.
    Caller(&'a [u8]),
    Result(Tensor),
    /// So many bytes of the staging memory.
    Staging(usize),
    Block(Arc<Block>),
    /// An input whose output starts as it.
    InOutput,
}

impl PaddedCode {
    pub fn compile(
        ranged: Arc<Ranged>,
        capacities: Vec<i64>,
        Padded { graph, lengths, reports_overwrites, .. }: Padded,
        table: &Table,
        options: &Options,
    ) -> Result<PaddedCode> {
        let caches = &ranged.template.caches;
        let is_cache = |output: usize| caches.iter().any(|cache| cache.output == output);
        let mut extents = vec![];
        // A cache's padding counts, since it must stay zero.
        for (output, parts) in ranged.output_parts.iter().enumerate().filter(|(output, _)| !is_cache(*output))
        {
            let mut stride = 1;
            for part in parts.iter().flatten().rev() {
                let size = part.size(&capacities);
                if let Part::Open(number) = *part {
                    extents.push(OutputExtent {
                        output,
                        stride,
                        size,
                        length_input: ranged.input_parts.len() + number,
                    });
                }
                stride *= size;
            }
        }
        let mut options = options.clone();
        options.calling.varies_sizes = true;
        options.calling.extents = Some(extents);
        options.calling.offers =
            caches.iter().map(|it| Offer { input: it.input, output: Some(it.output) }).collect();

        let function = cwise_optimize::entry(&graph, None)?;
        let [input_bytes, output_bytes] = cwise_driver::function::tensor_bytes(&graph, function);
        let inputs =
            (0..).zip(input_bytes).filter(|(input, _)| caches.iter().all(|cache| cache.input != *input));
        let outputs = (0..).zip(output_bytes).filter(|(output, _)| !is_cache(*output));
        let staging_bytes = inputs.chain(outputs).map(|(_, bytes)| bytes.next_multiple_of(CACHE_LINE)).sum();
        let Executable::Native(native) = Executable::compile(graph, function, table, &options)? else {
            return Err(Error::new("only code for one CPU can be padded"));
        };
        Ok(PaddedCode {
            ranged,
            capacities,
            native: *native,
            lengths,
            reports_overwrites,
            rewrites_caches: false.into(),
            staging_bytes,
            poisons: options.poisons_padding,
        })
    }

    /// A scratch that suits this code, and whatever the old one did.
    pub fn scratch(&self, old: Option<PaddedScratch>) -> Result<PaddedScratch> {
        let mut scratch = match old {
            Some(old) => old,
            None => PaddedScratch {
                native: NativeScratch::new(0, 1)?,
                staging: Buffer::zeroed(0).map_err(no_memory)?,
                arena_bytes: 0,
            },
        };
        scratch.native.grow(self.native.arena_bytes, self.native.threads)?;
        scratch.arena_bytes = scratch.arena_bytes.max(self.native.arena_bytes);
        if scratch.staging.len() < self.staging_bytes {
            scratch.staging = Buffer::zeroed(self.staging_bytes).map_err(no_memory)?;
        }
        Ok(scratch)
    }

    pub fn output_shapes(&self, fit: &Fit) -> Vec<Vec<usize>> {
        let size = |parts: &Vec<Part>| parts.iter().map(|part| part.size(&fit.lengths) as usize).product();
        self.ranged.output_parts.iter().map(|dims| dims.iter().map(size).collect()).collect()
    }

    /// The inputs must have the types of the model's, and the shapes that gave `fit`.
    pub fn run(&self, scratch: &mut PaddedScratch, fit: &Fit, inputs: &[Input]) -> Result<Vec<Output>> {
        if !self.rewrites_caches.load(Relaxed) {
            match self.try_run(scratch, fit, inputs, true) {
                Ok(Some(outputs)) => return Ok(outputs),
                Ok(None) => self.rewrites_caches.store(true, Relaxed),
                // A check may have failed on the rows of a write that was held back.
                Err(_) if self.reports_overwrites => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.try_run(scratch, fit, inputs, false)?.expect("no write is below a floor of 0"))
    }

    /// Gives nothing if it would have had to change rows that the caller can see.
    fn try_run(
        &self,
        scratch: &mut PaddedScratch,
        fit: &Fit,
        inputs: &[Input],
        may_share: bool,
    ) -> Result<Option<Vec<Output>>> {
        let ranged = &*self.ranged;
        let shapes = self.output_shapes(fit);
        let mut input_homes = Vec::from_iter(inputs.iter().zip(&ranged.input_parts).map(|(input, parts)| {
            match (input, sizes(parts, &self.capacities)) {
                (Input::View(view), padded) if padded == input.shape() => Home::Caller(view.bytes()),
                (_, padded) => Home::Staging(bytes(input.dtype(), &padded)),
            }
        }));
        let mut output_homes = vec![];
        for (number, (info, parts)) in ranged.outputs.iter().zip(&ranged.output_parts).enumerate() {
            let padded = sizes(parts, &self.capacities);
            output_homes.push(match ranged.template.caches.iter().find(|cache| cache.output == number) {
                Some(cache) => {
                    let (input, output) =
                        self.cache_homes(cache.input, &inputs[cache.input], padded, may_share)?;
                    input_homes[cache.input] = input;
                    output
                }
                None if padded == sizes(parts, &fit.lengths) => {
                    Home::Result(Tensor::zeros(info.dtype, &shapes[number])?)
                }
                None => Home::Staging(bytes(info.dtype, &padded)),
            });
        }
        if self.poisons {
            scratch.staging.fill(0xff);
            scratch.native.fill(0xff);
        }
        let is_shared = |input: &Input| match input {
            Input::Cache(cache) => {
                output_homes.iter().filter_map(Home::block).any(|it| Arc::ptr_eq(it, &cache.block))
            }
            Input::View(_) => false,
        };
        let has_floor = inputs.iter().any(is_shared);
        if !self.run_in_homes(scratch, fit, inputs, &input_homes, &mut output_homes, has_floor)? {
            return Ok(None);
        }

        let mut staged = &scratch.staging[input_homes.iter().map(Home::staged_bytes).sum()..];
        let mut outputs = vec![];
        for (((home, shape), info), parts) in
            output_homes.into_iter().zip(shapes).zip(&ranged.outputs).zip(&ranged.output_parts)
        {
            let own = staged.split_off(..home.staged_bytes()).expect("room for all");
            outputs.push(match home {
                Home::Block(block) => Output::Cache(block.filled(shape)),
                Home::Result(tensor) => Output::Tensor(tensor),
                _ => {
                    let mut tensor = Tensor::zeros(info.dtype, &shape)?;
                    let dense = sizes(parts, &fit.lengths);
                    Grid::new(info.dtype, &dense).copy(
                        own,
                        &sizes(parts, &self.capacities),
                        tensor.bytes_mut(),
                        &dense,
                    );
                    Output::Tensor(tensor)
                }
            });
        }
        Ok(Some(outputs))
    }

    /// For a cache and its result, which has this capacity.
    fn cache_homes<'a>(
        &self,
        number: usize,
        input: &Input,
        capacity: Vec<usize>,
        may_share: bool,
    ) -> Result<(Home<'a>, Home<'a>)> {
        let is_in_place = self.native.in_place.iter().any(|donation| donation.input == number);
        if let Input::Cache(cache) = input
            && may_share
            && is_in_place
            && cache.block.capacity == capacity
            && cache.claim()
        {
            return Ok((Home::InOutput, Home::Block(cache.block.clone())));
        }
        let copy = Block::new(input.dtype(), sizes(&self.ranged.input_parts[number], &self.capacities))?;
        input.copy_to(&mut copy.memory(), &copy.capacity);
        Ok(match is_in_place {
            true => (Home::InOutput, Home::Block(copy)),
            false => (Home::Block(copy), Home::Block(Block::new(input.dtype(), capacity)?)),
        })
    }

    /// Tells whether every write to a cache was made.
    fn run_in_homes(
        &self,
        PaddedScratch { native, staging, .. }: &mut PaddedScratch,
        fit: &Fit,
        inputs: &[Input],
        input_homes: &[Home],
        output_homes: &mut [Home],
        has_floor: bool,
    ) -> Result<bool> {
        let mut free = &mut staging[..];
        let mut staged = |home: &Home| free.split_off_mut(..home.staged_bytes()).expect("room for all");
        let mut sources: Vec<&[u8]> = vec![];
        for ((home, input), parts) in input_homes.iter().zip(inputs).zip(&self.ranged.input_parts) {
            sources.push(match *home {
                Home::Caller(bytes) => bytes,
                Home::Staging(bytes) => {
                    let room = &mut staged(home)[..bytes];
                    input.copy_to(room, &sizes(parts, &self.capacities));
                    room
                }
                _ => &[],
            });
        }
        let value = |length: &Length| match length {
            Length::Floor(_) if !has_floor => 0,
            Length::Open(it) | Length::Derived(it) | Length::Floor(it) => it.evaluate(&fit.symbols) as i64,
        };
        let values = Vec::from_iter(self.lengths.iter().map(|length| value(length).to_le_bytes()));
        sources
            .extend(values.iter().zip(&self.lengths).map(|(bytes, length)| &bytes[..length.elem().bytes()]));

        // Blocks are locked only now that all copies are made. No other call can have claimed these, so none waits for long.
        let blocks = Vec::from_iter(output_homes.iter().filter_map(|home| home.block().cloned()));
        let mut written = Vec::from_iter(blocks.iter().map(|block| block.memory()));
        let read = Vec::from_iter(
            (0..).zip(input_homes).filter_map(|(at, home)| Some((at, home.block()?.memory()))),
        );
        for (at, memory) in &read {
            sources[*at] = memory;
        }
        let mut written = written.iter_mut();
        let mut overwrites = [0];
        let mut targets: Vec<&mut [u8]> = vec![];
        for home in output_homes {
            targets.push(match home {
                Home::Result(tensor) => tensor.bytes_mut(),
                &mut Home::Staging(bytes) => &mut staged(home)[..bytes],
                _ => written.next().expect("a block"),
            });
        }
        targets.extend(self.reports_overwrites.then_some(&mut overwrites[..]));
        self.native.run(native, sources.into_iter(), targets.into_iter())?;
        Ok(overwrites == [0])
    }
}

impl Home<'_> {
    fn staged_bytes(&self) -> usize {
        if let Home::Staging(bytes) = self { bytes.next_multiple_of(CACHE_LINE) } else { 0 }
    }

    fn block(&self) -> Option<&Arc<Block>> {
        if let Home::Block(block) = self { Some(block) } else { None }
    }
}
