//! Takes a model from its file to a core graph that can be scheduled or evaluated. It runs no generated code.
//!
//! To follow a compilation, read [`load()`], [`Model::shaped`], [`lower`] and [`schedule()`] in turn. `passes.rs` has a
//! row for each pass, and `front_end` a module for each file format.
//!
//! **Files.** A constant is a lazy view of the mapped file, and is read once, into its packed form. Copying a large
//! file would slow start-up and double the memory. So all work on a model runs inside [`Origin::reading`], which refuses
//! its outcome if the file has changed. That also holds off a `fork`, so that no child inherits a half-filled table.
//!
//! **State.** What a model keeps between calls is its entry's last arguments and results. Every stateful signature
//! of a file takes all of it, in one order.
//!
//! **Staging.** Where a shape depends on values, shaping stops. [`Stages`] then has a [`Backend`] run the graph up to
//! that value, and with the answer lowers further.

mod bounded;
pub mod dump;
mod error;
mod evaluate;
pub mod files;
mod foreign;
mod front_end;
pub mod function;
mod host;
mod load;
mod model;
mod options;
mod origin;
mod packed;
mod pass;
mod passes;
mod pipeline;
pub mod ports;
mod probe;
pub mod ranged;
mod rules;
mod schedule;
mod staging;
pub mod tensor_info;
mod weights;

pub use dump::timed;
pub use error::{Error, contained, io_error};
pub use evaluate::check_reference;
pub use front_end::{all_ops, model_files, onnx, rule_sets, supported_ops, tflite};
pub use host::{HostCall, HostFunction, host_calls};
pub use load::{load, load_bytes, load_graph_def, load_mlir};
pub use model::{Model, Shaped};
pub use options::{
    Device, Engine, Objective, Options, PRECISIONS, Precision, objective_named, precision_named,
};
pub use origin::Origin;
pub use packed::is_packed;
pub use pass::{Need, Pass};
pub use passes::{PASSES, lower_plainly, named_pass};
pub use pipeline::{lower, prepare, shape, shape_devices};
pub use probe::Probe;
pub use rules::{Rules, apply_rules};
pub use schedule::{
    ArenaBuffer, Kernel, MAX_THREADS, check_threads, cpu_named, dump_instructions, layer_name, plan,
    schedule, schedule_for,
};
pub use staging::{Backend, Stages, Staging};
pub use tensor_info::{DType, Quantization, TensorInfo};

pub use weights::{Packed, Weights};

pub type Result<T, E = Error> = std::result::Result<T, E>;
