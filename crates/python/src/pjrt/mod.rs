//! The PJRT plugin, through which JAX compiles and runs programs with cwise.
//!
//! Every call does its work before it returns, so events are born ready. A buffer's bytes never change, so
//! results may share them.

#[macro_use]
#[allow(unsafe_code)]
mod abi;
#[allow(unsafe_code)]
mod block;
mod buffer;
mod calls;
mod costs;
mod executable;
#[allow(unsafe_code)]
mod ffi;
mod foreign;
mod order;
mod protos;
mod spread;

use abi::Ref;
use cwise_engine::Workspace;
use cwise_runtime::NoFork;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

const MAX_DEVICES: usize = 1024;
/// The kinds of memory that a device has, as on JAX's CPU. Only their names differ.
const MEMORIES: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

/// A `PJRT_Error`.
#[repr(C)]
pub struct Failure {
    /// None: jaxlib goes through the plugin's table.
    functions: usize,
    code: Code,
    message: String,
}

#[derive(Clone, Copy)]
#[repr(C)]
enum Code {
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
}

type Result<T> = std::result::Result<T, Failure>;

impl Code {
    fn because(self, message: impl Into<String>) -> Failure {
        Failure { functions: 0, code: self, message: message.into() }
    }
}

fn invalid(message: impl Into<String>) -> Failure {
    Code::InvalidArgument.because(message)
}

impl From<cwise_driver::Error> for Failure {
    fn from(error: cwise_driver::Error) -> Failure {
        // The compiler's errors have no kinds, and its advice on these two is for the command.
        let message = &error.0.message;
        if ["the model needs", "cannot get memory", "there is not enough"]
            .iter()
            .any(|start| message.starts_with(start))
            && message.contains("memory")
        {
            return Code::ResourceExhausted.because(format!("cwise: {error}"));
        }
        let help = match message.starts_with("cannot compile") && message.contains("custom_call @") {
            true => Some(
                "no handler is registered for that target: see jax.ffi.register_ffi_target(platform=\"cpu\")",
            ),
            false => error.help(),
        };
        let help = help.map(|help| format!("\nhelp: {help}")).unwrap_or_default();
        invalid(format!("cwise: {error}{help}"))
    }
}

/// A `PJRT_Device`, and also its description.
struct Device {
    id: usize,
    name: String,
}

/// A `PJRT_Memory`.
#[repr(C)]
struct Memory {
    /// None, as for a [`Failure`].
    functions: usize,
    device: Ref<Device>,
    /// Its place in [`MEMORIES`].
    kind: usize,
}

/// Each client has the first few.
fn all_devices() -> &'static [Ref<Device>] {
    static DEVICES: LazyLock<Vec<Ref<Device>>> = LazyLock::new(|| {
        (0..MAX_DEVICES).map(|id| Ref::new(Device { id, name: format!("CwiseDevice(id={id})") })).collect()
    });
    &DEVICES
}

/// Those of a range of devices, one device after another.
fn memories(devices: Range<usize>) -> &'static [Ref<Memory>] {
    static ALL: LazyLock<Vec<Ref<Memory>>> = LazyLock::new(|| {
        let of =
            |&device| (0..MEMORIES.len()).map(move |kind| Ref::new(Memory { functions: 0, device, kind }));
        all_devices().iter().flat_map(of).collect()
    });
    &ALL[devices.start * MEMORIES.len()..devices.end * MEMORIES.len()]
}

impl Device {
    fn memories(&self) -> &'static [Ref<Memory>] {
        memories(self.id..self.id + 1)
    }
}

struct Client {
    devices: &'static [Ref<Device>],
    workspace: Arc<Workspace>,
    is_strict: bool,
}

impl Client {
    fn new(option: impl Fn(&str) -> Option<i64>) -> Result<Client> {
        let _no_fork = NoFork::default();
        let devices = all_devices().get(..option("devices").unwrap_or(1) as usize);
        let devices = devices.ok_or_else(|| invalid(format!("cwise has at most {MAX_DEVICES} devices")))?;
        let mut options = cwise_driver::Options::default();
        options.threads = option("threads").map(|threads| threads as usize);
        options.strict = option("strict").is_some_and(|flag| flag != 0);
        let precision = cwise_driver::PRECISIONS.into_iter().find(|(name, _)| option(name).is_some());
        options.precision = precision.map(|(_, precision)| precision).unwrap_or_default();
        options.interruptible = true;
        Ok(Client { devices, is_strict: options.strict, workspace: Arc::new(Workspace::new(options)?) })
    }

    fn device(&self, id: i64) -> Result<Ref<Device>> {
        self.devices.get(id as usize).copied().ok_or_else(|| invalid(format!("cwise has no device {id}")))
    }
}
