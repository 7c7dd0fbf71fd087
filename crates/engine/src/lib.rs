//! Runs a model in this process: as native code, on the GPU, on several devices, in stages, or in the evaluator.
//!
//! [`compile`] makes a [`Program`]. It asks the driver for a shaped entry, and `executable.rs` chooses what runs that.
//! Each kind of executable has a *scratch*: the arena and threads that one caller needs to itself.
//!
//! **State.** What a model keeps between calls is its entry's last arguments and results. A [`Session`] holds it twice,
//! and swaps the copies after a run that succeeds. A tensor of which a run only updates some rows is held once, and a run
//! that fails puts those back (`undo.rs`). Every stateful signature of a file takes all of it, in one order, so their
//! sessions can trade it.
//!
//! **Any shapes.** A [`Server`] compiles what each call needs. Where the driver can lower the model for a range of shapes,
//! that is code with capacities (`padded.rs`), in which a [`Cache`] grows in place. Otherwise it is a program for those
//! shapes alone. All code of one model finds its packed weights in one store.
//!
//! **Staging.** Where a shape depends on values, the driver cuts the model into stages, which `staged.rs` compiles and runs.
//!
//! **Checks.** Generated code reports a failed check in two more results (`checks.rs`).
//!
//! **Host calls.** The entry's last argument is a context, with a table of the functions that its `cwise.host_call`s
//! name (`host.rs`). The first that fails ends the calls and the loops, and its error is the run's. JAX's callbacks become
//! such calls in `jit.rs`.
//!
//! **Interrupts.** Code that Python runs can be interrupted: its `while` loops watch a counter that a signal handler
//! raises (`interrupt.rs`). Other code does not look.
//!
//! **Shards.** JAX may spread an array over devices. `cuts.rs` follows how, along the dimensions that ops pass through
//! (`links.rs`). Such a program runs once on whole arrays, or once for each shard where `local.rs` finds that possible.
//!
//! **Replicas.** The optimizer cuts a program for several devices into plain functions at its exchanges, and
//! `replicas.rs` takes the steps between them, loops included. So generated code never calls MPI, and an error in an
//! exchange needs no unwinding. In one process the devices advance in step, so that no task waits for another.

mod cache;
mod calibration;
mod checks;
mod constants;
mod cuts;
mod device;
mod executable;
mod footprint;
mod generated;
mod grid;
#[allow(unsafe_code)]
mod host;
mod interrupt;
mod jit;
mod links;
mod local;
#[allow(unsafe_code)]
mod native;
mod orders;
mod padded;
#[allow(unsafe_code)]
mod peaks;
mod placed;
mod precompute;
mod program;
mod replicas;
mod server;
mod staged;
mod state;
mod tensor;
mod undo;
mod view;

pub use cache::{Cache, Input, Output};
pub use cuts::{PARTITIONED_CALLBACK, Port};
pub use cwise_optimize::foreign::ForeignCall;
pub use cwise_stablehlo::sharding::{Axes, shard_number};
pub use device::{Decision, explain};
pub use executable::run_once;
pub use generated::{accepted_inputs, accepted_samples};
pub use interrupt::{interrupt, interrupts};
pub use jit::{Jitted, Prepared, Workspace};
pub use peaks::{Floor, Peaks};
pub use placed::{Placed, share_on_gpu};
pub use program::{Program, Session, compile};
pub use server::{Ready, Server};
pub use state::State;
pub use tensor::Tensor;
pub use view::{Element, View, ViewMut};
