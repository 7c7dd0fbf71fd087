//! Internal to cwise: `cwise._native`, on which the Python package in `../cwise` is built.
//!
//! The wheel's one library is also the command line, and a PJRT plugin (`pjrt`, where `calls.rs` has a row for each
//! function). JAX compiles hundreds of small modules in a process, so they borrow their arena and threads from one
//! `Workspace` (`engine/src/jit.rs`). The plugin joins and splits shards; the compiler sees whole arrays.
#![cfg(feature = "module")]

#[allow(unsafe_code)]
mod arrays;
mod files;
mod pjrt;
mod rooms;
mod runner;
mod shared;
#[allow(unsafe_code)]
mod signals;
mod wired;

use pyo3::prelude::*;
use std::ffi::OsString;
use std::process::ExitCode;

pyo3::import_exception!(cwise._types, Error);

fn raise(error: cwise_driver::Error) -> PyErr {
    Error::new_err((error.to_string(), error.layer().map(String::from), error.help().map(String::from)))
}

/// Runs the command line, and gives its exit code.
#[pyfunction]
fn command(words: Vec<OsString>) -> u8 {
    u8::from(cwise_cli::execute(words) != ExitCode::SUCCESS)
}

/// Keeps an object from being freed, even as the interpreter ends.
#[pyfunction]
fn keep_for_ever(object: Py<PyAny>) {
    std::mem::forget(object);
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    cwise_runtime::guard_forks(cwise_engine::interrupt);
    // Looking it up at the first error could hang a fork that is made meanwhile.
    module.py().get_type::<Error>();
    module.add_function(wrap_pyfunction!(keep_for_ever, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<files::Source>()?;
    module.add_class::<files::Options>()?;
    module.add_class::<runner::Runner>()?;
    module.add_class::<wired::Wired>()?;
    module.add_class::<runner::State>()?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
