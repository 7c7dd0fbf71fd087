//! An object's interface, as Rust source.

use crate::names::{element_types, parameters};
use crate::{Object, Target};
use cwise_driver::{DType, TensorInfo};
use cwise_ir::display::commas;

fn array_type(info: &TensorInfo) -> String {
    let [_, scalar] = element_types(info.dtype);
    let count: usize = info.shape.iter().flatten().product();
    match info.dtype {
        DType::Complex64 | DType::Complex128 => format!("[[{scalar}; 2]; {count}]"),
        _ => format!("[{scalar}; {count}]"),
    }
}

/// Declares `Model`, with `new`, `reset`, `run` and `try_run`.
pub fn bindings(object: &Object) -> String {
    let mut constants = String::new();
    let mut declared = String::new();
    let mut passed = vec![];
    let sides = [("in", "INPUT", "", object.inputs()), ("out", "OUTPUT", "mut ", object.outputs())];
    let [inputs, outputs] = sides.map(|(prefix, role, mutable, infos)| {
        let names = parameters(prefix, infos);
        for (index, (parameter, info)) in names.iter().zip(infos).enumerate() {
            let shape: Vec<usize> = info.shape.iter().flatten().copied().collect();
            constants +=
                &format!("    pub const {role}_{index}_SHAPE: [usize; {}] = {shape:?};\n", shape.len());
            if let Some(quantization) = &info.quantization {
                let scales = &quantization.scales;
                let zero_points = &quantization.zero_points;
                constants += &format!("    pub const {role}_{index}_SCALES: &[f64] = &{scales:?};\n");
                constants +=
                    &format!("    pub const {role}_{index}_ZERO_POINTS: &[i64] = &{zero_points:?};\n");
            }
            declared += &format!(", {parameter}: &{mutable}{}", array_type(info));
            passed.push(parameter.clone());
        }
        let address = if mutable.is_empty() { "as_ptr" } else { "as_mut_ptr" };
        commas(names.iter().map(|name| format!("{name}.{address}().cast()"))).to_string()
    });
    let name = object.name();
    let lines = object.arena_bytes().div_ceil(64);
    let blank = format!("[const {{ Line([core::mem::MaybeUninit::uninit(); 64]) }}; {lines}]");
    // A board may have no heap, and too little stack to move the arena.
    let (arena, is_constant, blank) = match object.interface.target {
        Target::C | Target::Aarch64None => (format!("[Line; {lines}]"), "const ", blank),
        _ => ("Vec<Line>".into(), "", format!("vec!{blank}")),
    };
    let passed = commas(&passed);
    let failures = &object.interface.failures;
    format!(
        r#"#[derive(Clone)]
#[repr(C, align(64))]
struct Line([core::mem::MaybeUninit<u8>; 64]);

unsafe extern "C" {{
    fn {name}_init(arena: *mut Line);
    fn {name}_run(inputs: *const *const u8, outputs: *const *mut u8, arena: *mut Line, pool: *const u8) -> i32;
}}

/// The model's working memory and its state.
#[derive(Clone)]
pub struct Model {{
    arena: {arena},
    has_state: bool,
}}

#[allow(dead_code, non_snake_case, clippy::all)]
impl Model {{
{constants}
    pub {is_constant}fn new() -> Model {{
        Model {{ arena: {blank}, has_state: false }}
    }}

    /// Gives the model's state its first values.
    pub fn reset(&mut self) {{
        // SAFETY: the arena has the size and alignment that the object was made for.
        unsafe {{ {name}_init(self.arena.as_mut_ptr()) }};
        self.has_state = true;
    }}

    /// Like `try_run`, but panics where that gives an error.
    pub fn run(&mut self{declared}) {{
        if let Err(failure) = self.try_run({passed}) {{
            panic!("{{}}", failure);
        }}
    }}

    /// Fails if one of the model's own checks does. Then the outputs mean nothing, and the state is as it was.
    pub fn try_run(&mut self{declared}) -> Result<(), &'static str> {{
        const FAILURES: &[&str] = &{failures:?};
        if !self.has_state {{
            self.reset();
        }}
        let inputs: &[*const u8] = &[{inputs}];
        let outputs: &[*mut u8] = &[{outputs}];
        // SAFETY: as for `reset`, and each tensor has its size. The pool may be null.
        let status = unsafe {{ {name}_run(inputs.as_ptr(), outputs.as_ptr(), self.arena.as_mut_ptr(), core::ptr::null()) }};
        if status == 0 {{ Ok(()) }} else {{ Err(FAILURES[status as usize - 1]) }}
    }}
}}
"#
    )
}
