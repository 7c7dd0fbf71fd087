//! What placement knows of a GPU, and the file that holds it.

use cwise_ir::{Elem, Error, Result, Type, bail, ensure};
use serde_json::{Map, Value, json};

const VERSION: u64 = 1;

#[derive(Clone, Debug, Default)]
pub struct Description {
    pub name: String,
    pub limits: Limits,
    /// Unknown until the GPU has been calibrated.
    pub rates: Option<Rates>,
    pub cpu: Option<CpuRates>,
    /// Core ops and element types that cwise could put on a GPU, but that this one is to go without.
    pub unsupported_ops: Vec<String>,
    pub unsupported_types: Vec<Elem>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub buffer_bytes: i64,
    /// The most buffers that one kernel reads and writes.
    pub bindings: i64,
    pub workgroup_threads: i64,
    pub workgroup_bytes: i64,
    /// Along one dimension of a dispatch.
    pub workgroups: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub gflops: f64,
    pub memory_gb_per_s: f64,
    pub transfer_gb_per_s: f64,
    /// What one more kernel adds to a submission.
    pub kernel_us: f64,
    /// From submitting the least work until its result is back.
    pub submit_us: f64,
}

/// Of one thread.
#[derive(Clone, Copy, Debug)]
pub struct CpuRates {
    pub gflops: f64,
    pub memory_gb_per_s: f64,
}

/// What WebGPU promises of every adapter.
impl Default for Limits {
    fn default() -> Limits {
        Limits {
            buffer_bytes: 128 << 20,
            bindings: 8,
            workgroup_threads: 256,
            workgroup_bytes: 16384,
            workgroups: 65535,
        }
    }
}

impl Limits {
    /// Each limit with its key, and the least that the schedules need.
    fn fields(&mut self) -> [(&'static str, &mut i64, i64); 5] {
        [
            ("buffer_bytes", &mut self.buffer_bytes, 4),
            ("bindings", &mut self.bindings, 4),
            ("workgroup_threads", &mut self.workgroup_threads, 64),
            ("workgroup_bytes", &mut self.workgroup_bytes, 4096),
            ("workgroups", &mut self.workgroups, 1),
        ]
    }

    /// The stricter of each limit.
    pub fn meet(mut self, mut other: Limits) -> Limits {
        self.fields().into_iter().zip(other.fields()).for_each(|(own, other)| *own.1 = *other.1.min(own.1));
        self
    }

    /// The size of the largest tensor. An element takes four bytes, and at worst a workgroup of its own.
    pub(crate) fn elements(&self) -> i64 {
        (self.buffer_bytes / 4).min(self.workgroups.saturating_mul(self.workgroups)).min(1 << 29)
    }
}

/// The keys of a file that are yet to be read.
struct Keys(Map<String, Value>);

impl Keys {
    fn rate(&mut self, key: &str) -> Result<f64> {
        let value = self.0.remove(key).ok_or_else(|| Error::new(format!("{key:?} is missing")))?;
        let rate = value.as_f64().filter(|&rate| rate > 0.0);
        rate.ok_or_else(|| Error::new(format!("{key:?} must be a number above 0, not {value}")))
    }

    fn list<T>(&mut self, key: &str, what: &str, read: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let item = |item: &Value| {
            item.as_str()
                .and_then(&read)
                .ok_or_else(|| Error::new(format!("{item} in {key:?} is not {what}")))
        };
        match self.0.remove(key) {
            None => Ok(vec![]),
            Some(Value::Array(items)) => items.iter().map(item).collect(),
            Some(other) => bail!("{key:?} must be a list, not {other}"),
        }
    }
}

impl Description {
    pub fn parse(text: &str) -> Result<Description> {
        let keys = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let mut keys = Keys(keys.map_err(|problem| Error::new(problem.to_string()))?);
        let version = keys.0.remove("version").unwrap_or(VERSION.into());
        ensure!(version == VERSION, "it has version {version}, but this cwise reads version {VERSION}");
        let name = match keys.0.remove("name") {
            None => "a described GPU".into(),
            Some(Value::String(name)) => name,
            Some(other) => bail!("\"name\" must be a string, not {other}"),
        };
        let rates = Some(Rates {
            gflops: keys.rate("gflops")?,
            memory_gb_per_s: keys.rate("memory_gb_per_s")?,
            transfer_gb_per_s: keys.rate("transfer_gb_per_s")?,
            kernel_us: keys.rate("kernel_us")?,
            submit_us: keys.rate("submit_us")?,
        });
        let cpu = match ["cpu_gflops", "cpu_memory_gb_per_s"] {
            names if names.iter().all(|&name| !keys.0.contains_key(name)) => None,
            [gflops, memory] => {
                Some(CpuRates { gflops: keys.rate(gflops)?, memory_gb_per_s: keys.rate(memory)? })
            }
        };
        let mut limits = Limits::default();
        for (key, limit, least) in limits.fields() {
            if let Some(value) = keys.0.remove(key) {
                let wrong =
                    || Error::new(format!("{key:?} must be a whole number from {least} on, not {value}"));
                *limit = value.as_i64().filter(|&limit| limit >= least).ok_or_else(wrong)?;
            }
        }
        let core_ops = cwise_schedule::compiled_ops();
        let unsupported_ops =
            keys.list("unsupported_ops", "a core op, such as \"stablehlo.tanh\"", |name| {
                core_ops.iter().find(|known| *known == name).cloned()
            })?;
        let unsupported_types =
            keys.list("unsupported_types", "a type, such as \"f16\"", |name| Type::named(name).ok()?.elem())?;
        if let Some(key) = keys.0.keys().next() {
            bail!("there is no key called {key:?}");
        }
        Ok(Description { name, limits, rates, cpu, unsupported_ops, unsupported_types })
    }

    /// What [`Description::parse`] reads, once the rates are known.
    pub fn to_json(&self) -> Value {
        let types = Vec::from_iter(self.unsupported_types.iter().map(Elem::to_string));
        let mut object = json!({
            "version": VERSION, "name": self.name, "unsupported_ops": self.unsupported_ops, "unsupported_types": types,
        });
        { self.limits }.fields().into_iter().for_each(|(key, limit, _)| object[key] = (*limit).into());
        let gpu = self.rates.into_iter().flat_map(|rates| {
            [
                ("gflops", rates.gflops),
                ("memory_gb_per_s", rates.memory_gb_per_s),
                ("transfer_gb_per_s", rates.transfer_gb_per_s),
                ("kernel_us", rates.kernel_us),
                ("submit_us", rates.submit_us),
            ]
        });
        let cpu = self.cpu.into_iter();
        let cpu =
            cpu.flat_map(|cpu| [("cpu_gflops", cpu.gflops), ("cpu_memory_gb_per_s", cpu.memory_gb_per_s)]);
        gpu.chain(cpu).for_each(|(key, rate)| object[key] = rate.into());
        object
    }
}
