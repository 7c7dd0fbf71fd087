//! The PJRT plugin, through which JAX compiles and runs programs with cwise.
//!
//! Every call does its work before it returns, so events are born ready. A buffer's bytes never change, so
//! buffers share them freely.

#[macro_use]
#[allow(unsafe_code)]
mod abi;
#[allow(unsafe_code)]
mod block;
mod buffer;
mod calls;
mod executable;
#[allow(unsafe_code)]
mod ffi;
mod foreign;
mod protos;

use abi::Ref;
use cwise_engine::Workspace;
use cwise_runtime::NoFork;
use std::sync::{Arc, LazyLock};

const MAX_DEVICES: usize = 1024;
/// The kind of every memory.
const MEMORY: &str = "device";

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
        let help = error.help().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
        invalid(format!("cwise: {error}{help}"))
    }
}

/// A `PJRT_Device`, and also its description and its one memory.
#[repr(C)]
struct Device {
    /// None, as for a [`Failure`].
    functions: usize,
    id: usize,
    name: String,
}

/// Each client has the first few.
fn all_devices() -> &'static [Ref<Device>] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
        (0..MAX_DEVICES)
            .map(|id| Device { functions: 0, id, name: format!("CwiseDevice(id={id})") })
            .collect()
    });
    static HANDLES: LazyLock<Vec<Ref<Device>>> = LazyLock::new(|| DEVICES.iter().map(Ref::to).collect());
    &HANDLES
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
        options.interruptible = true;
        Ok(Client { devices, is_strict: options.strict, workspace: Arc::new(Workspace::new(options)?) })
    }

    fn device(&self, id: i64) -> Result<Ref<Device>> {
        self.devices.get(id as usize).copied().ok_or_else(|| invalid(format!("cwise has no device {id}")))
    }
}
