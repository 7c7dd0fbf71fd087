//! A model as WebAssembly: the module, the JavaScript that loads and calls it, and that script's types.
//!
//! The module's memory holds the weights, a list of the tensors' addresses, the arena, and then the tensors.

mod compact;

use crate::header::{Interface, MADE_BY};
use crate::names::{element_types, parameters};
use compact::{Compact, compact};
use cwise_driver::{Error, Result, TensorInfo};
use cwise_ir::display::commas;
use cwise_kernel::{FunctionId, LINE_BYTES, Module};
use cwise_wasm::{Contents, Export, FIRST_ADDRESS};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Pointers are compared as signed.
const MAX_MEMORY_BYTES: usize = 1 << 31;
/// Engines take a file of 1 GiB, which also has the code.
const MAX_WEIGHT_BYTES: usize = 1_000_000_000;
/// What an address takes in a list.
const CELL_BYTES: usize = 8;

/// The module, whose functions `init` and `run` take nothing, and the address of each input and then each output. The
/// footprint gets the sizes that the file has.
pub fn module(
    interface: &mut Interface,
    mut module: Module,
    names: &[String],
    [init, run]: [FunctionId; 2],
    mut data: Vec<u8>,
    is_strict: bool,
) -> Result<(Vec<u8>, Vec<usize>)> {
    let [input_bytes, output_bytes] = &interface.tensor_bytes;
    let mut end = FIRST_ADDRESS;
    let mut place = |bytes: usize| {
        let start = end;
        end = end.saturating_add(bytes.min(MAX_MEMORY_BYTES).next_multiple_of(LINE_BYTES as usize));
        start
    };
    let weights = place(data.len());
    let list = place(CELL_BYTES * (input_bytes.len() + output_bytes.len()));
    let arena = place(interface.footprint.state + interface.footprint.scratch);
    let addresses = Vec::from_iter(input_bytes.iter().chain(output_bytes).map(|&bytes| place(bytes)));
    if end > MAX_MEMORY_BYTES || data.len() > MAX_WEIGHT_BYTES {
        return Err(Error::new(
            "a model in WebAssembly has at most 1 GB of weights, and 2 GiB of memory in all",
        ));
    }
    data.resize(list - weights, 0);
    data.extend(addresses.iter().flat_map(|&address| (address as u64).to_le_bytes()));
    data.resize(arena - weights, 0);
    let Compact { segments, widen } = compact(&data, weights, arena);
    let start = FunctionId(module.functions.len() as u32);
    module.functions.push(widen);
    let memory_bytes = segments.iter().map(|(address, bytes)| address + bytes.len()).fold(end, usize::max);
    let stored_bytes: usize = segments.iter().map(|(_, bytes)| bytes.len()).sum();

    let outputs = list + CELL_BYTES * input_bytes.len();
    let seal = seal(&description(interface, &addresses));
    let exports = [
        Export { name: &seal, function: init, arguments: &[arena, weights] },
        Export { name: "init", function: init, arguments: &[arena, weights] },
        Export { name: "run", function: run, arguments: &[list, outputs, arena, 0, weights] },
    ];
    let contents = Contents { names, exports: &exports, start, segments: &segments, memory_bytes, is_strict };
    let bytes = cwise_wasm::encode(module, &contents).map_err(|number| {
        Error::new(format!("the kernel {} has more code than a function of WebAssembly may", names[number]))
    })?;
    interface.footprint.weights = stored_bytes;
    interface.footprint.code = Some(bytes.len() - stored_bytes);
    Ok((bytes, addresses))
}

/// It has only letters, digits and harmless signs, so it is safe within a page too.
fn string(text: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() || b" _-.,:;/()[]%".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!("\\u{unit:04x}"),
    };
    format!("\"{}\"", String::from_iter(text.encode_utf16().map(spell)))
}

fn array_type(info: &TensorInfo) -> &'static str {
    match &*element_types(info.dtype)[1] {
        "i8" => "Int8Array",
        "i16" => "Int16Array",
        "i32" => "Int32Array",
        "i64" => "BigInt64Array",
        "u16" => "Uint16Array",
        "u32" => "Uint32Array",
        "u64" => "BigUint64Array",
        "f32" => "Float32Array",
        "f64" => "Float64Array",
        _ => "Uint8Array",
    }
}

fn port(info: &TensorInfo, address: usize, bytes: usize) -> String {
    let quantization = info.quantization.as_ref().map(|it| {
        let axis = it.axis.map_or("null".into(), |axis| axis.to_string());
        let scales = commas(it.scales.iter().map(|scale| format!("{scale:e}")));
        format!("{{ scales: [{scales}], zeroPoints: [{}], axis: {axis} }}", commas(&it.zero_points))
    });
    format!(
        "  {{ name: {}, dtype: \"{}\", shape: [{}], quantization: {}, type: {}, address: {address}, bytes: {bytes} }},\n",
        string(&info.name),
        info.dtype,
        commas(info.shape.iter().flatten()),
        quantization.as_deref().unwrap_or("null"),
        array_type(info)
    )
}

/// What the script must know of its module.
fn description(interface: &Interface, addresses: &[usize]) -> String {
    let mut addresses = addresses.iter();
    let sides =
        [(&interface.inputs, &interface.tensor_bytes[0]), (&interface.outputs, &interface.tensor_bytes[1])];
    let [inputs, outputs] = sides.map(|(infos, bytes)| {
        let rows = infos.iter().zip(bytes).zip(&mut addresses);
        String::from_iter(rows.map(|((info, &bytes), &address)| port(info, address, bytes)))
    });
    let failures = commas(interface.failures.iter().map(|failure| string(failure)));
    format!("const INPUTS = [\n{inputs}];\nconst OUTPUTS = [\n{outputs}];\nconst FAILURES = [{failures}];\n")
}

/// The name of an export by which the script knows its own module. A cache may keep just one of the two files.
fn seal(description: &str) -> String {
    format!("seal_{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(description))
}

/// `file` is the module's name. It is written out, so that a bundler finds it.
pub fn script(interface: &Interface, addresses: &[usize], file: &[u8]) -> String {
    let in_url = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let description = description(interface, addresses);
    format!(
        "{MADE_BY}{} for wasm32. */\nconst FILE = () => new URL(\"./{}\", import.meta.url);\n\
         const SEAL = \"{}\";\n{description}\n{}",
        env!("CARGO_PKG_VERSION"),
        String::from_iter(file.iter().map(in_url)),
        seal(&description),
        include_str!("loader.mjs")
    )
}

/// The script's declarations for TypeScript.
pub fn types(interface: &Interface) -> String {
    let [inputs, outputs] =
        [("in", &interface.inputs), ("out", &interface.outputs)].map(|(prefix, infos)| {
            let typed = parameters(prefix, infos).into_iter().zip(infos);
            commas(Vec::from_iter(typed.map(|(name, info)| format!("{name}: {}", array_type(info)))))
                .to_string()
        });
    format!(
        "{MADE_BY}{} for wasm32. */\ntype Inputs = [{inputs}];\ntype Outputs = [{outputs}];\n\n{}",
        env!("CARGO_PKG_VERSION"),
        include_str!("loader.d.mts")
    )
}
