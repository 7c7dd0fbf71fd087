//! Runs test functions as objects or as C, many of them linked into one program.

use crate::compile::Request;
use crate::{Object, Target};
use cwise_driver::function::{bytes_of, dense, result_types};
use cwise_driver::{Options, all_ops, contained, io_error};
use cwise_ir::display::commas;
use cwise_ir::{Dense, Error, Graph, Result, Type, bail, ensure};
use std::path::Path;
use std::process::Command;

const TEST: &str = "#include <stddef.h>
struct test {
  int (*run)(void **inputs, void **outputs, void *arena, void *pool);
  size_t arena_bytes, inputs, outputs;
  const size_t *bytes;
};
";

/// A shaped function, and the values to call it with.
pub type Call = (Graph, Vec<Dense>);

/// The command lines that build a program and, unless this machine can, run it.
#[derive(Clone)]
pub struct Tools {
    pub compiler: Vec<String>,
    emulator: Vec<String>,
}

impl Tools {
    /// C that this machine can run is built by `$CC`, which may have flags.
    pub fn new(target: Target, options: &Options) -> Result<Tools> {
        let own = std::env::var("CC").unwrap_or("cc".into());
        let (compiler, emulator) = match (target, target.cpu(options.cpu.as_deref())?.name()) {
            _ if target.is_mach_o() => bail!("objects for {target} cannot be tested"),
            (Target::C, "cortex-m55") => (
                "arm-none-eabi-gcc -O2 -mcpu=cortex-m55 -mfloat-abi=hard -ffreestanding -nostdlib -lgcc \
                 -Wl,-Ttext=0x60000000,--section-start=.vectors=0",
                "qemu-system-arm -M mps3-an547 -display none -chardev stdio,id=out -semihosting-config enable=on,chardev=out -kernel",
            ),
            (Target::C, "cortex-a7") => (
                "arm-linux-gnueabihf-gcc -O2 -static -mcpu=cortex-a7 -mfpu=neon-vfpv4",
                "qemu-arm -cpu cortex-a7",
            ),
            (Target::Wasm32, _) => ("node", ""),
            (Target::C, _) => (&*own, ""),
            _ if Target::host().is_ok_and(|host| host == target) => ("cc -static", ""),
            (Target::Aarch64Linux | Target::Aarch64Android | Target::Aarch64None, _) => {
                ("aarch64-linux-gnu-gcc -static", "qemu-aarch64")
            }
            (Target::Ppc64leLinux, _) => ("powerpc64le-linux-gnu-gcc -static", "qemu-ppc64le"),
            _ => ("x86_64-linux-gnu-gcc -static", "qemu-x86_64"),
        };
        let [compiler, emulator] =
            [compiler, emulator].map(|line| Vec::from_iter(line.split_whitespace().map(String::from)));
        ensure!(!compiler.is_empty(), "CC names no compiler");
        Ok(Tools { compiler, emulator })
    }

    pub fn is_emulated(&self) -> bool {
        !self.emulator.is_empty()
    }

    pub fn are_installed(&self) -> bool {
        let mut tools = [&self.compiler, &self.emulator].into_iter().filter_map(|line| line.first());
        tools.all(|tool| Command::new(tool).arg("--version").output().is_ok())
    }
}

/// What a command line prints, and what it complains of.
fn call(line: &[String], folder: &Path) -> Result<[String; 2]> {
    let done = Command::new(&line[0]).args(&line[1..]).current_dir(folder).output();
    let done = done.map_err(|error| io_error("run", line[0].as_ref(), error))?;
    let [out, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(done.status.success(), "{} failed: {errors}", line[0]);
    Ok([out, errors])
}

/// The object of a graph's entry, whose header is of no use, and the type and size of each result.
fn object(
    graph: Graph,
    name: &str,
    target: Target,
    options: &Options,
) -> Result<(Object, Vec<(Type, usize)>)> {
    let function = cwise_optimize::entry(&graph, None)?;
    let results = result_types(&graph, function)?.iter().map(|ty| (ty.clone(), bytes_of(ty, 0))).collect();
    let request = Request { name, target, inputs: vec![], outputs: vec![], state: &[] };
    Ok((request.compile(graph, function, all_ops(), options)?, results))
}

/// The results of each call. It fails as a whole if the tools do.
pub fn run(calls: Vec<Call>, target: Target, options: &Options) -> Result<Vec<Result<Vec<Dense>>>> {
    run_with(calls, target, options, &Tools::new(target, options)?)
}

pub fn run_with(
    calls: Vec<Call>,
    target: Target,
    options: &Options,
    tools: &Tools,
) -> Result<Vec<Result<Vec<Dense>>>> {
    let folder = tempfile::tempdir().map_err(|error| io_error("write in", &std::env::temp_dir(), error))?;
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).map_err(|error| io_error("write", &path, error))
    };
    let mut declarations = String::new();
    let mut rows = String::new();
    let mut objects = vec![];
    let mut places = String::new();
    let mut compile = |(graph, inputs): Call| {
        let number = objects.len();
        let (object, results) = contained(|| object(graph, &format!("t{number}"), target, options))?;
        let inputs: Vec<_> = inputs.iter().map(Dense::bytes).collect();
        let file = format!("{number}.{}", target.extensions()[0]);
        write(&file, object.bytes())?;
        write(&format!("{number}.in"), &inputs.concat())?;
        let bytes = inputs.iter().map(|input| input.len()).chain(results.iter().map(|result| result.1));
        let tensors =
            object.addresses.iter().zip(bytes.clone()).flat_map(|(&address, bytes)| [address, bytes]);
        places += &format!("{}\n", commas([inputs.len()].into_iter().chain(tensors)));
        let counts = [object.arena_bytes(), inputs.len(), results.len()];
        declarations += &format!("int t{number}_run(void **, void **, void *, void *);\n");
        rows +=
            &format!("{{t{number}_run, {}, (size_t[]){{{}}}}},\n", commas(counts), commas(bytes.chain([0])));
        objects.push(file);
        Ok((number, results))
    };
    let compiled: Vec<Result<_>> = calls.into_iter().map(&mut compile).collect();
    let line = if target == Target::Wasm32 {
        write("tests.txt", places.as_bytes())?;
        write("driver.mjs", include_bytes!("linked.mjs"))?;
        [&tools.compiler[..], &["driver.mjs".into()]].concat()
    } else {
        write(
            "tests.h",
            format!("{TEST}{declarations}static const struct test tests[] = {{\n{rows}{{0}}}};\n").as_bytes(),
        )?;
        let is_on_board = tools.compiler.iter().any(|flag| flag == "-nostdlib");
        write(
            "driver.c",
            if is_on_board { include_bytes!("linked_board.c") } else { include_bytes!("linked.c") },
        )?;
        objects.extend(["driver.c", "-o", "driver"].map(String::from));
        // Libraries must follow what needs them.
        let (compiler, flags) = tools.compiler.split_at(1);
        call(&[compiler, &objects, flags].concat(), folder.path())?;
        [&tools.emulator[..], &[folder.path().join("driver").display().to_string()]].concat()
    };
    let [endings, errors] = call(&line, folder.path())?;
    let endings: Vec<&str> = endings.lines().collect();

    let collect = |(number, results): (usize, Vec<(Type, usize)>)| {
        let path = folder.path().join(format!("{number}.out"));
        match endings.get(number).copied() {
            Some("0") => {}
            None | Some("255") => {
                bail!("{}", format!("the program did not run it to its end\n{errors}").trim())
            }
            Some(signal) => bail!("the code was ended by signal {signal}"),
        }
        let bytes = std::fs::read(&path).map_err(|error| io_error("read", &path, error))?;
        let mut rest = &bytes[..];
        let take = |(ty, size): &(Type, usize)| {
            Ok(dense(ty, rest.split_off(..*size).ok_or_else(|| Error::new("a result is cut short"))?)?)
        };
        results.iter().map(take).collect()
    };
    Ok(compiled.into_iter().map(|compiled| compiled.and_then(collect)).collect())
}
