//! Compiling a model into a Rust program, from its `build.rs`. The program then needs neither cwise nor the file.
//!
//! ```no_run
//! cwise::build::link("digits.tflite", "digits", &cwise::Options::default()).unwrap();
//! ```
//!
//! `include!(concat!(env!("OUT_DIR"), "/digits.rs"))` then declares `Model`, with `new`, `reset`, `run` and `try_run`.

use crate::{Error, Options, Target};
use std::path::Path;

/// The `--cpu` for C whose Rust target starts so.
const BOARDS: [(&str, &str); 4] = [
    ("thumbv6m", "cortex-m0"),
    ("thumbv7em", "cortex-m4"),
    ("thumbv8m.main", "cortex-m33"),
    ("riscv32", "rv32imac"),
];

/// Compiles a model for the target that Cargo is building for, and has Cargo link it. Writes `NAME.rs`, `NAME.h`
/// and `NAME.o` in `OUT_DIR`. The Rust interface runs on the calling thread, so `threads` is 1 by default.
///
/// For a target that has no objects, or a `cpu` of C, it writes `NAME.c` and runs the target's C compiler. Then the
/// interface needs neither `std` nor a heap.
pub fn link(model: impl AsRef<Path>, name: &str, options: &Options) -> Result<(), Error> {
    let variable = |name| {
        std::env::var_os(name)
            .ok_or_else(|| Error::new(format!("{name} is not set: call this from a build script")))
    };
    let triple = variable("TARGET")?.to_string_lossy().into_owned();
    let prefix = Path::new(&variable("OUT_DIR")?).join(name);
    let mut options = options.clone();
    options.threads.get_or_insert(1);
    let has_cpu_of_c = options.cpu.is_some() && Target::C.cpu(options.cpu.as_deref()).is_ok();
    let target = triple
        .parse()
        .ok()
        .filter(|target| Target::ALL.contains(target) && !has_cpu_of_c)
        .unwrap_or(Target::C);
    if let Some((_, cpu)) = BOARDS.iter().find(|(start, _)| triple.starts_with(start)) {
        options.cpu.get_or_insert(cpu.to_string());
    }
    let object = crate::load(&model)?.compile_object(name, target, &options)?;
    // The model's path as it is given may be a link that is later pointed elsewhere.
    for path in object.files_read().into_iter().chain([model.as_ref().to_owned()]) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    object.save(&prefix)?;
    let path = prefix.with_added_extension("rs");
    std::fs::write(&path, cwise_object::bindings(&object))
        .map_err(|cause| cwise_driver::io_error("write", &path, cause))?;
    let (mut build, code) = (cc::Build::new(), prefix.with_added_extension(target.extensions()[0]));
    if target == Target::C {
        build.file(code).flag_if_supported("-ffreestanding")
    } else {
        build.object(code)
    }
    .try_compile(&format!("cwise_{}", object.name()))
    .map_err(|cause| Error::new(format!("cannot make a library of the model: {cause}")))
}
