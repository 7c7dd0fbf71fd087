//! The functions that answer a program's custom calls: Python's callbacks, and the handlers that JAX has for its CPU.

use super::ffi::Handler;
use super::{Client, Result, invalid};
use crate::signals;
use cwise_driver::{Error, HostCall, HostFunction};
use cwise_engine::{ForeignCall, PARTITIONED_CALLBACK, Prepared};
use cwise_ir::{Op, Type};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use std::sync::Arc;

const CALLBACKS: [&str; 2] = ["xla_ffi_python_cpu_callback", PARTITIONED_CALLBACK];
const PYTHON_SIDE: &str = "cwise._callbacks";
/// The attribute by which that knows a program's list of callbacks.
pub const PROGRAM_KEY: &str = "cwise.callbacks";

/// An array's address, element type and shape, or nothing for a token.
type Described<'a> = Option<(usize, String, &'a [i64])>;

/// A call that nothing answers is left for the compiler to refuse. `device` is the program's, unless it has several.
pub fn host_functions(
    client: &Client,
    module: &Prepared,
    program: Option<i64>,
    device: Option<i32>,
) -> Result<Vec<(Op, HostFunction)>> {
    let mut functions = vec![];
    for (number, call) in module.foreign_calls()?.into_iter().enumerate() {
        let (op, name) = (call.op, number.to_string());
        let function = match program.zip(call.config.int("index")) {
            Some(key) if CALLBACKS.contains(&&*call.target) => {
                HostFunction { name, run: Arc::new(move |tensors| call_back(key, &call, tensors)) }
            }
            _ => {
                let Some(handler) = handler(client, program, call, device)? else { continue };
                HostFunction { name, run: Arc::new(move |tensors| handler.run(tensors).map_err(Error::new)) }
            }
        };
        functions.push((op, function));
    }
    Ok(functions)
}

fn handler(
    client: &Client,
    program: Option<i64>,
    call: ForeignCall,
    device: Option<i32>,
) -> Result<Option<Handler>> {
    let target = call.target.clone();
    let find =
        |py: Python| py.import(PYTHON_SIDE)?.call_method1("find_handler", (&target, program))?.extract();
    let found: Option<(usize, Vec<usize>)> =
        Python::attach(|py| find(py).map_err(|error: PyErr| invalid(error.to_string())))?;
    let Some((address, callbacks)) = found else { return Ok(None) };
    if client.is_strict && callbacks.is_empty() {
        return Err(invalid(format!(
            "cwise: {target} runs in a library whose bits differ from CPU to CPU\nhelp: unset CWISE_STRICT"
        )));
    }
    // jaxlib's own handler only labels its DLPack tensors with the number, and the host's memory is always 0 there.
    let device = if callbacks.is_empty() { device } else { Some(0) };
    let handler = Handler::new(address, call, callbacks, device);
    handler.map(Some).map_err(|problem| invalid(format!("cwise: {target} {problem}")))
}

/// Answers a call of `jax.debug.inspect_array_sharding`.
pub fn tell_sharding(key: &str, sharding: &[u8]) -> Result<()> {
    let tell = |py: Python| py.import(PYTHON_SIDE)?.call_method1("tell_sharding", (key, sharding)).map(drop);
    Python::attach(|py| tell(py).map_err(|error| invalid(format!("a callback failed: {error}"))))
}

fn described(types: &[Type], mut addresses: impl Iterator<Item = *const u8>) -> Vec<Described<'_>> {
    let describe = |ty| {
        let (elem, dims) = Type::elem(ty).zip(ty.dims())?;
        Some((addresses.next()?.expose_provenance(), elem.to_string(), dims))
    };
    types.iter().map(describe).collect()
}

fn call_back(key: (i64, i64), call: &ForeignCall, tensors: HostCall) -> cwise_driver::Result<()> {
    let operands = described(&call.operands, tensors.operands.iter().map(|bytes| bytes.as_ptr()));
    let results =
        described(&call.results, tensors.results.into_iter().map(|bytes| bytes.as_mut_ptr().cast_const()));
    Python::attach(|py| {
        let run = || py.import(PYTHON_SIDE)?.call_method1("run", (key, operands, results, tensors.options));
        let Err(error) = run() else { return Ok(()) };
        let traceback = error.traceback(py).and_then(|traceback| traceback.format().ok()).unwrap_or_default();
        let message = format!("a callback failed: {traceback}{error}");
        if error.is_instance_of::<PyKeyboardInterrupt>(py) {
            signals::interrupt_again();
        }
        Err(Error::new(message))
    })
}
