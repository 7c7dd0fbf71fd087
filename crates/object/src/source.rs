//! A model as one file of C, which needs nothing but `<stdint.h>`. It does not include the model's header.

use crate::header::{Interface, MADE_BY, POOL};
use crate::state::Exports;
use cwise_c::{Cpu, Source, Title};
use cwise_kernel::Module;
use std::fmt::Write;

const WORDS_PER_LINE: usize = 6;

/// Words of 64 bits, so that plain C aligns them for any element.
fn weights(interface: &Interface, data: &[u8]) -> String {
    let section =
        interface.weights_section.iter().map(|name| format!(" __attribute__((section(\"{name}\")))"));
    let mut text =
        format!("\nstatic const uint64_t {}_weights[]{} = {{", interface.name, String::from_iter(section));
    // An array has at least one element.
    for (at, bytes) in data.chunks(8).chain(data.is_empty().then_some(&[][..])).enumerate() {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let start = if at % WORDS_PER_LINE == 0 { "\n " } else { "" };
        write!(text, "{start} {word:#018x}u,").expect("a string takes any text");
    }
    text + "\n};\n"
}

/// The functions that the header declares. They hand the tensors' addresses on in cells of one size.
fn exported(interface: &Interface, titles: &[Title], exports: Exports) -> String {
    let name = &interface.name;
    let state_bytes = interface.footprint.state;
    let [init, run_apart] =
        [exports.init, exports.run_apart].map(|function| &titles[function.0 as usize].name);
    let [input_count, output_count] = interface.tensor_bytes.each_ref().map(Vec::len);
    let cells = input_count + output_count + 1;
    let mut copies = String::new();
    for (list, first, count) in [("inputs", 0, input_count), ("outputs", input_count, output_count)] {
        copies.extend(
            (0..count).map(|at| format!("  tensors[{}].value = (uintptr_t){list}[{at}];\n", first + at)),
        );
        copies.extend((count == 0).then(|| format!("  (void){list};\n")));
    }
    format!(
        r#"
{POOL}
#ifdef __cplusplus
extern "C" {{
#endif

void {name}_init(void *arena);
int {name}_run(const void *const *inputs, void *const *outputs, void *arena, const cwise_pool *pool);
int {name}_run_apart(const void *const *inputs, void *const *outputs, void *state, void *scratch, const cwise_pool *pool);

void {name}_init(void *arena) {{ {init}((uintptr_t)arena, (uintptr_t){name}_weights); }}

int {name}_run(const void *const *inputs, void *const *outputs, void *arena, const cwise_pool *pool) {{
  return {name}_run_apart(inputs, outputs, arena, (unsigned char *)arena + {state_bytes}, pool);
}}

int {name}_run_apart(const void *const *inputs, void *const *outputs, void *state, void *scratch, const cwise_pool *pool) {{
  cwise_cell_address tensors[{cells}];
{copies}  (void)pool;
  return {run_apart}((uintptr_t)tensors, (uintptr_t)(tensors + {input_count}), (uintptr_t)state, (uintptr_t)scratch, 0, (uintptr_t){name}_weights);
}}

#ifdef __cplusplus
}}
#endif
"#
    )
}

/// The text, and whether it computes with floats.
pub fn source(
    interface: &Interface,
    module: Module,
    titles: &[Title],
    exports: Exports,
    data: &[u8],
    cpu: &Cpu,
) -> (String, bool) {
    let Source { preamble, functions, has_floats } = cwise_c::print(module, titles, cpu);
    let title = format!("{MADE_BY}{} for the CPU {}. */\n", env!("CARGO_PKG_VERSION"), cpu.name());
    (
        [title, preamble, weights(interface, data), functions, exported(interface, titles, exports)].concat(),
        has_floats,
    )
}
