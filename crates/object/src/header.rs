//! An object's interface, as a C header. A name from the model appears only as an identifier made from its letters
//! and digits, and as an escaped string.

use crate::names::{element_types, parameters};
use crate::{Footprint, Target};
use cwise_driver::TensorInfo;
use cwise_ir::display::commas;

/// What an object offers to its caller.
pub struct Interface {
    pub name: String,
    pub target: Target,
    pub cpu: &'static str,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// Those of each input and each output. A test's object describes them no further.
    pub tensor_bytes: [Vec<usize>; 2],
    pub footprint: Footprint,
    pub weights_section: Option<String>,
    pub arena_section: Option<String>,
    pub max_threads: usize,
    /// What each status but 0 means, from 1 up.
    pub failures: Vec<String>,
}

/// How the files that cwise may replace start.
pub const MADE_BY: &str = "/* Made by cwise ";

pub const POOL: &str = "#ifndef CWISE_POOL_DEFINED
#define CWISE_POOL_DEFINED
/* `run` calls task(arg, i) for each i below n, in any order or at once, and returns when all have. */
typedef struct {
  void *ctx;
  int workers;
  void (*run)(void *ctx, void (*task)(void *arg, int worker), void *arg, int n);
} cwise_pool;
#endif
";

/// The macros that tell what memory a call needs.
fn memory(interface: &Interface) -> String {
    let upper = interface.name.to_uppercase();
    let Footprint { state, scratch, stack, .. } = interface.footprint;
    let arena = state + scratch;
    // An array of `uint64_t` suits C as it is.
    let (alignment, aligned) =
        if interface.target == Target::C { (8, "") } else { (64, " __attribute__((aligned(64)))") };
    let section = String::from_iter(
        interface.arena_section.iter().map(|name| format!(" __attribute__((section(\"{name}\")))")),
    );
    let stack = String::from_iter(stack.map(|bytes| {
        format!("/* The most stack that a thread uses in a call, beside what a pool's own functions do. */\n#define {upper}_STACK_BYTES {bytes}\n")
    }));
    format!(
        "/* The arena is {alignment}-byte aligned, serves one call at a time, and holds the model's state between calls. */
#define {upper}_ARENA_BYTES {arena}
#define {upper}_ARENA_ALIGNMENT {alignment}
/* Declares one, as in `static {upper}_ARENA(arena);`. */
#define {upper}_ARENA(name) uint64_t name[{upper}_ARENA_BYTES / 8]{aligned}{section}
/* Its two parts. Only the state must last between calls, so models that run in turn can share their scratch. */
#define {upper}_STATE_BYTES {state}
#define {upper}_SCRATCH_BYTES {scratch}
{stack}"
    )
}

/// `?` is escaped too, since it could start a trigraph.
fn string(text: &str) -> String {
    let spell = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(spell).collect::<String>())
}

fn macros(prefix: &str, parameter: &str, info: &TensorInfo) -> String {
    let shape: Vec<usize> = info.shape.iter().flatten().copied().collect();
    let count: usize = shape.iter().product();
    let mut rows = vec![("NAME", string(&info.name)), ("RANK", shape.len().to_string())];
    if !shape.is_empty() {
        rows.push(("SHAPE", format!("{{{}}}", commas(&shape))));
    }
    rows.extend([("COUNT", count.to_string()), ("BYTES", (count * info.dtype.elem().bytes()).to_string())]);
    if let Some(quantization) = &info.quantization {
        let scales = commas(quantization.scales.iter().map(|scale| format!("{scale:e}")));
        let zero_points = commas(&quantization.zero_points);
        match quantization.axis {
            None => rows.extend([("SCALE", scales.to_string()), ("ZERO_POINT", format!("({zero_points})"))]),
            Some(axis) => rows.extend([
                ("QUANTIZED_AXIS", axis.to_string()),
                ("SCALES", format!("{{{scales}}}")),
                ("ZERO_POINTS", format!("{{{zero_points}}}")),
            ]),
        }
    }
    let rows = rows.iter().map(|(key, value)| format!("#define {prefix}_{key} {value}\n"));
    format!("\n/* {parameter}: {}[{}] */\n{}", info.dtype, commas(&shape), rows.collect::<String>())
}

pub fn header(interface: &Interface) -> String {
    let Interface { name, target, cpu, max_threads, .. } = interface;
    let memory = memory(interface);
    let upper = name.to_uppercase();
    let version = env!("CARGO_PKG_VERSION");
    let mut tensors = String::new();
    let mut declared = String::new();
    let sides = [("in", "INPUT", "const ", &interface.inputs), ("out", "OUTPUT", "", &interface.outputs)];
    let [inputs, outputs] = sides.map(|(prefix, role, qualifier, infos)| {
        let names = parameters(prefix, infos);
        for (index, (parameter, info)) in names.iter().zip(infos).enumerate() {
            tensors += &macros(&format!("{upper}_{role}_{index}"), parameter, info);
            declared += &format!("    {qualifier}{} *{parameter},\n", element_types(info.dtype)[0]);
        }
        if names.is_empty() { "NULL".into() } else { commas(names).to_string() }
    });
    let input_count = interface.inputs.len();
    let output_count = interface.outputs.len();
    let case =
        |(failure, status): (&String, usize)| format!("  case {status}: return {};\n", string(failure));
    let failures: String = interface.failures.iter().zip(1..).map(case).collect();
    format!(
        r#"{MADE_BY}{version} for {target}, CPU {cpu}. */
#ifndef CWISE_MODEL_{name}_H
#define CWISE_MODEL_{name}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{POOL}
{memory}/* The most workers of a pool that are used. */
#define {upper}_MAX_THREADS {max_threads}

/* Tensors are dense and row-major. A quantized element q stands for SCALE * (q - ZERO_POINT). */
#define {upper}_INPUTS {input_count}
#define {upper}_OUTPUTS {output_count}
{tensors}
/* Call it before the first run, and again to reset the model's state. It touches only that part of an arena. */
void {name}_init(void *arena);

/* Gives 0 on success. Any other status means that one of the model's own checks has failed: then the outputs mean
   nothing, and the state is as it was. An output overlaps no other tensor. With a NULL pool, this thread does all the work. */
int {name}_run(const void *const *inputs, void *const *outputs, void *arena, const cwise_pool *pool);

/* Likewise with the arena's two parts, each aligned as an arena is. If {upper}_STATE_BYTES is 0, `state` may be NULL. */
int {name}_run_apart(const void *const *inputs, void *const *outputs, void *state, void *scratch, const cwise_pool *pool);

/* Says which layer gave a status, and why. It gives NULL for 0. */
static inline const char *{name}_error(int status) {{
  switch (status) {{
{failures}  default: return NULL;
  }}
}}

/* Like {name}_run, with a typed parameter for each tensor. */
static inline int {name}_call(
{declared}    void *arena,
    const cwise_pool *pool) {{
  const void *const inputs[] = {{{inputs}}};
  void *const outputs[] = {{{outputs}}};
  return {name}_run(inputs, outputs, arena, pool);
}}

#ifdef __cplusplus
}}
#endif

#endif
"#
    )
}
