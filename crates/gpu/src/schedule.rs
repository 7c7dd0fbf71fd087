//! All that a model has on the GPU, as shaders, buffers and lists of dispatches.

use crate::Limits;
use crate::fuse::Plan;
use crate::shader::shader;
use cwise_ir::{Dense, Elem};
use cwise_schedule::flow::{Id, Kind};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub enum Buffer {
    Weight(usize),
    /// Each caller has its own.
    Working(usize),
}

pub struct Dispatch {
    pub shader: usize,
    /// What it reads, then what it writes.
    pub buffers: Vec<Buffer>,
    pub grid: [u32; 2],
}

pub struct Source {
    pub text: String,
    pub reads: usize,
    pub writes: usize,
}

#[derive(Default)]
pub struct Schedule {
    /// Equal kernels share one.
    pub shaders: Vec<Source>,
    pub weights: Vec<Dense>,
    /// The words of each working buffer.
    pub words: Vec<usize>,
    pub submissions: Vec<Vec<Dispatch>>,
    /// For each tensor that enters or leaves a submission, its working buffer and the bytes of an element on the host.
    pub tensors: FxHashMap<usize, (usize, usize)>,
    /// The size and number of each working buffer that holds nothing.
    free: BTreeSet<(usize, usize)>,
    numbers: FxHashMap<String, usize>,
}

/// One submission, with the tensors that the host gives before it and takes after it.
pub struct Job<'a> {
    pub submission: usize,
    pub uploads: Vec<(usize, &'a [u8])>,
    pub downloads: Vec<(usize, &'a mut [u8])>,
}

impl Schedule {
    /// Of the GPU's memory, for one caller.
    pub fn bytes(&self) -> usize {
        4 * self.weights.iter().map(|weight| weight.count() as usize).chain(self.words.clone()).sum::<usize>()
    }

    fn add_buffer(&mut self, words: usize) -> usize {
        self.words.push(words);
        self.words.len() - 1
    }

    /// The smallest free buffer that is large enough, or else the largest one, made larger.
    fn temporary(&mut self, words: usize) -> usize {
        let Some(&(size, number)) = self.free.range((words, 0)..).next().or(self.free.last()) else {
            return self.add_buffer(words);
        };
        self.free.remove(&(size, number));
        self.words[number] = size.max(words);
        number
    }

    fn tensor(&mut self, number: usize, elem: Elem, count: i64) -> Buffer {
        if !self.tensors.contains_key(&number) {
            let buffer = self.add_buffer(count as usize);
            self.tensors.insert(number, (buffer, elem.bytes()));
        }
        Buffer::Working(self.tensors[&number].0)
    }

    /// Adds a submission whose inputs and outputs are the tensors of these numbers.
    pub(crate) fn add(&mut self, plan: &Plan, [inputs, outputs]: [&[usize]; 2], limits: &Limits) {
        let (flow, mut buffers, mut dispatches) = (&plan.flow, FxHashMap::<Id, Buffer>::default(), vec![]);
        let arguments = (0..inputs.len()).map(Id).zip(inputs);
        for (id, &number) in arguments.chain(flow.region.yields.iter().copied().zip(outputs)) {
            buffers.insert(id, self.tensor(number, flow[id].elem, flow[id].count));
        }
        let reads = plan
            .kernels
            .iter()
            .enumerate()
            .flat_map(|(at, kernel)| kernel.reads.iter().map(move |&id| (id, at)));
        let last_reads: FxHashMap<Id, usize> = reads.filter(|(id, _)| !buffers.contains_key(id)).collect();
        for (at, kernel) in plan.kernels.iter().enumerate() {
            let buffer = |&id: &Id| {
                *buffers.entry(id).or_insert_with(|| match &flow[id].kind {
                    Kind::Constant(values) => {
                        self.weights.push(values.clone());
                        Buffer::Weight(self.weights.len() - 1)
                    }
                    _ => Buffer::Working(self.temporary(flow[id].count as usize)),
                })
            };
            let bound: Vec<Buffer> = kernel.reads.iter().chain(&kernel.targets).map(buffer).collect();
            for id in kernel.reads.iter().filter(|id| last_reads.get(id) == Some(&at)) {
                if let Buffer::Working(number) = buffers[id] {
                    self.free.insert((self.words[number], number));
                }
            }
            let made = shader(flow, kernel, limits);
            tracing::debug!("GPU kernel: {}, in {} workgroups", made.kind, made.groups);
            let shader = *self.numbers.entry(made.text).or_insert_with_key(|text| {
                self.shaders.push(Source {
                    text: text.clone(),
                    reads: kernel.reads.len(),
                    writes: kernel.targets.len(),
                });
                self.shaders.len() - 1
            });
            let groups = made.groups as u32;
            let rows = groups.div_ceil(limits.workgroups.try_into().unwrap_or(u32::MAX));
            dispatches.push(Dispatch { shader, buffers: bound, grid: [groups.div_ceil(rows), rows] });
        }
        self.submissions.push(dispatches);
    }
}
