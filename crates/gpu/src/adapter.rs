//! Runs a schedule through wgpu.

use crate::schedule::{Buffer, Dispatch, Source};
use crate::{Job, Limits, Schedule};
use cwise_ir::{Error, Result};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::{OnceLock, mpsc};
use wgpu::BufferUsages;

pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    name: String,
    limits: Limits,
    /// The uniform that hides floats from the shader compiler.
    zero: wgpu::Buffer,
}

/// A schedule's pipelines and weights, on the GPU.
pub struct Code {
    gpu: &'static Gpu,
    pipelines: Vec<(wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
    weights: Vec<wgpu::Buffer>,
    words: Vec<usize>,
    submissions: Vec<Vec<Dispatch>>,
    tensors: FxHashMap<usize, (usize, usize)>,
}

/// What one caller of the code needs to itself.
pub struct Memory {
    buffers: Vec<wgpu::Buffer>,
    bind_groups: Vec<Vec<wgpu::BindGroup>>,
    /// The buffer through which the host reads each tensor that it has asked for.
    readable: FxHashMap<usize, wgpu::Buffer>,
}

fn failed(problem: impl std::fmt::Display) -> Error {
    Error::new(format!("the GPU failed: {problem}")).help("`--device cpu` runs the model without it")
}

/// Elements of `width` bytes, each in a word of its own.
fn widened(bytes: &[u8], width: usize) -> Cow<'_, [u8]> {
    let word = |element: &[u8]| std::array::from_fn::<u8, 4, _>(|i| element.get(i).copied().unwrap_or(0));
    if width == 4 { bytes.into() } else { bytes.chunks(width).flat_map(word).collect() }
}

fn narrow(words: &[u8], width: usize, out: &mut [u8]) {
    if width == 4 {
        return out.copy_from_slice(words);
    }
    out.chunks_mut(width)
        .zip(words.chunks(4))
        .for_each(|(element, word)| element.copy_from_slice(&word[..width]));
}

impl Gpu {
    /// The machine's fastest adapter. The first call starts wgpu.
    pub fn open() -> Result<&'static Gpu> {
        static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
        GPU.get_or_init(Gpu::start).as_ref().map_err(Error::clone)
    }

    fn start() -> Result<Gpu> {
        let absent = || {
            Error::new("this machine has no GPU that Vulkan, Metal or DX12 can reach")
                .help("install its driver, or choose `--device auto` or `--device cpu`")
        };
        if wgpu::Instance::enabled_backend_features().is_empty() {
            return Err(absent());
        }
        let mut wanted = wgpu::InstanceDescriptor::new_without_display_handle();
        wanted.flags = wgpu::InstanceFlags::empty();
        let power_preference =
            wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
        let request = wgpu::Instance::new(wanted.with_env())
            .request_adapter(&wgpu::RequestAdapterOptions { power_preference, ..Default::default() });
        let adapter = pollster::block_on(request).map_err(|_| absent())?;
        let (info, has) = (adapter.get_info(), adapter.limits());
        let limits = Limits {
            buffer_bytes: has.max_storage_buffer_binding_size.min(has.max_buffer_size).min(1 << 31) as i64,
            // Metal has 31 slots, which the uniform and wgpu's table of sizes share.
            bindings: has.max_storage_buffers_per_shader_stage.min(16).into(),
            workgroup_threads: has
                .max_compute_invocations_per_workgroup
                .min(has.max_compute_workgroup_size_x)
                .into(),
            workgroup_bytes: has.max_compute_workgroup_storage_size.into(),
            workgroups: has.max_compute_workgroups_per_dimension.into(),
        };
        let request =
            adapter.request_device(&wgpu::DeviceDescriptor { required_limits: has, ..Default::default() });
        let (device, queue) = pollster::block_on(request).map_err(failed)?;
        let zero = buffer(&device, 4, BufferUsages::UNIFORM);
        let name = format!("{} ({:?}, {} {})", info.name, info.backend, info.driver, info.driver_info);
        Ok(Gpu { device, queue, name, limits, zero })
    }

    /// Of the adapter and its driver.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Does some work with the device, and gives any error that wgpu would panic for.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let problems =
            Vec::from_iter(scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())));
        problems.first().map_or(result, |problem| Err(failed(problem)))
    }

    fn pipeline(&self, source: &Source) -> (wgpu::ComputePipeline, wgpu::BindGroupLayout) {
        let entry = |binding: usize| {
            let ty = match binding {
                0 => wgpu::BufferBindingType::Uniform,
                _ => wgpu::BufferBindingType::Storage { read_only: binding <= source.reads },
            };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            }
        };
        let entries = &Vec::from_iter((0..=source.reads + source.writes).map(entry));
        let bindings =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
        let layout =
            wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&bindings)], ..Default::default() };
        let source = wgpu::ShaderSource::Wgsl(source.text.as_str().into());
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.device.create_pipeline_layout(&layout)),
            module: &self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        (pipeline, bindings)
    }

    /// Compiles the shaders, and copies the weights to the GPU for good.
    pub fn load(&'static self, schedule: Schedule) -> Result<Code> {
        let Schedule { shaders, weights, words, submissions, tensors, .. } = schedule;
        let weight = |values: &cwise_ir::Dense| {
            let weight =
                buffer(&self.device, values.count() as usize, BufferUsages::STORAGE | BufferUsages::COPY_DST);
            self.queue.write_buffer(&weight, 0, &widened(&values.bytes(), values.elem().bytes()));
            weight
        };
        self.guarded(|| {
            let pipelines = shaders.iter().map(|source| self.pipeline(source)).collect();
            let weights = weights.iter().map(weight).collect();
            self.wait(self.queue.submit([]))?;
            Ok(Code { gpu: self, pipelines, weights, words, submissions, tensors })
        })
    }

    fn wait(&self, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let submission = submission.ok_or_else(|| failed("it took no more work"))?;
        let until = wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
        self.device.poll(until).map(drop).map_err(failed)
    }
}

fn buffer(device: &wgpu::Device, words: usize, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4 * words as u64,
        usage,
        mapped_at_creation: false,
    })
}

impl Code {
    pub fn memory(&self) -> Result<Memory> {
        let (device, usage) =
            (&self.gpu.device, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
        self.gpu.guarded(|| {
            let buffers = Vec::from_iter(self.words.iter().map(|&words| buffer(device, words, usage)));
            let bind_group = |dispatch: &Dispatch| {
                let own = dispatch.buffers.iter().map(|&buffer| match buffer {
                    Buffer::Weight(number) => &self.weights[number],
                    Buffer::Working(number) => &buffers[number],
                });
                let entries = (0..).zip([&self.gpu.zero].into_iter().chain(own));
                let entries = entries.map(|(binding, buffer)| wgpu::BindGroupEntry {
                    binding,
                    resource: buffer.as_entire_binding(),
                });
                let (layout, entries) = (&self.pipelines[dispatch.shader].1, &Vec::from_iter(entries));
                device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
            };
            let bind_groups =
                self.submissions.iter().map(|all| all.iter().map(bind_group).collect()).collect();
            Ok(Memory { buffers, bind_groups, readable: FxHashMap::default() })
        })
    }

    /// Returns when the job is done. After an error the memory is of no further use.
    pub fn run(&self, memory: &mut Memory, job: Job) -> Result<()> {
        let Gpu { device, queue, .. } = self.gpu;
        self.gpu.guarded(|| {
            for (tensor, bytes) in job.uploads {
                let (number, width) = self.tensors[&tensor];
                queue.write_buffer(&memory.buffers[number], 0, &widened(bytes, width));
            }
            let mut encoder = device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (dispatch, bind_group) in
                self.submissions[job.submission].iter().zip(&memory.bind_groups[job.submission])
            {
                pass.set_pipeline(&self.pipelines[dispatch.shader].0);
                pass.set_bind_group(0, bind_group, &[]);
                pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], 1);
            }
            drop(pass);
            let (sender, outcomes) = mpsc::channel();
            for (tensor, _) in &job.downloads {
                let (number, sender) = (self.tensors[tensor].0, sender.clone());
                let new =
                    || buffer(device, self.words[number], BufferUsages::MAP_READ | BufferUsages::COPY_DST);
                let readable = memory.readable.entry(*tensor).or_insert_with(new);
                encoder.copy_buffer_to_buffer(&memory.buffers[number], 0, readable, 0, None);
                encoder.map_buffer_on_submit(readable, wgpu::MapMode::Read, .., move |outcome| {
                    _ = sender.send(outcome)
                });
            }
            drop(sender);
            self.gpu.wait(queue.submit([encoder.finish()]))?;
            // Another thread's wait may be the one that calls back.
            outcomes.iter().try_for_each(|outcome| outcome.map_err(failed))?;
            for (tensor, out) in job.downloads {
                let readable = &memory.readable[&tensor];
                narrow(&readable.get_mapped_range(..).map_err(failed)?, self.tensors[&tensor].1, out);
                readable.unmap();
            }
            Ok(())
        })
    }
}
