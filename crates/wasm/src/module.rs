//! The sections of a module. It imports nothing, and its memory has one size.

use crate::locals::value_type;
use crate::statements::{self, Surroundings};
use crate::{fused, rewriter, supports};
use cwise_kernel::{Function, FunctionId, Memo, Module, Op, Ty};
use wasm_encoder::{
    CodeSection, ConstExpr, DataSection, ExportKind, ExportSection, FunctionSection, Instruction,
    MemorySection, MemoryType, NameMap, NameSection, StartSection, TypeSection,
};

const PAGE_BYTES: usize = 1 << 16;
/// What every engine takes.
const MAX_FUNCTION_BYTES: usize = 7_654_321;

/// A function without parameters, which calls one of the module's with these addresses.
pub struct Export<'a> {
    pub name: &'a str,
    pub function: FunctionId,
    pub arguments: &'a [usize],
}

pub struct Contents<'a> {
    /// What a profiler should call each function.
    pub names: &'a [String],
    pub exports: &'a [Export<'a>],
    /// It runs once, as the module is instantiated.
    pub start: FunctionId,
    /// What memory holds at first, each at its address. The rest is zero.
    pub segments: &'a [(usize, Vec<u8>)],
    pub memory_bytes: usize,
    /// Whether the last bit of every result must be that of other targets.
    pub is_strict: bool,
}

fn fuses_doubles(function: &Function) -> bool {
    function.insts.iter().any(|inst| inst.op == Op::Fma && inst.ty == Ty::F64)
}

/// It fails with the number of a function that is too large for an engine.
pub fn encode(module: Module, contents: &Contents) -> Result<Vec<u8>, usize> {
    let mut functions = module.functions;
    let surroundings = Surroundings {
        is_strict: contents.is_strict,
        fma_of_doubles: functions.len() as u32,
        have_results: functions.iter().map(|function| function.result.is_some()).collect(),
    };
    functions.extend(functions.iter().any(fuses_doubles).then(fused::for_doubles));

    let (mut types, mut declarations, mut code) =
        (TypeSection::new(), FunctionSection::new(), CodeSection::new());
    let mut add = |function: &Function, has_params: bool, body: wasm_encoder::Function| {
        let type_of = |&value| value_type(function[value].ty);
        let params = Vec::from_iter(function.params.iter().filter(|_| has_params).map(type_of));
        declarations.function(types.len());
        types.ty().function(params, function.result.iter().map(type_of));
        code.function(&body);
        code.len() - 1
    };
    let mut memo = Memo::default();
    for (number, function) in functions.iter_mut().enumerate() {
        rewriter().run(function, &supports, &mut memo);
        let body = statements::function(function, &surroundings);
        if body.byte_len() > MAX_FUNCTION_BYTES {
            return Err(number);
        }
        add(function, true, body);
    }
    let mut exports = ExportSection::new();
    exports.export("memory", ExportKind::Memory, 0);
    for &Export { name, function, arguments } in contents.exports {
        let mut body = wasm_encoder::Function::new([]);
        let addresses = arguments.iter().map(|&address| Instruction::I32Const(address as i32));
        for instruction in addresses.chain([Instruction::Call(function.0), Instruction::End]) {
            body.instruction(&instruction);
        }
        exports.export(name, ExportKind::Func, add(&functions[function.0 as usize], false, body));
    }

    let pages = contents.memory_bytes.div_ceil(PAGE_BYTES) as u64;
    let mut memory = MemorySection::new();
    memory.memory(MemoryType {
        minimum: pages,
        maximum: Some(pages),
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    let mut data = DataSection::new();
    for (address, bytes) in contents.segments {
        data.active(0, &ConstExpr::i32_const(*address as i32), bytes.iter().copied());
    }
    let (mut names, mut of_functions) = (NameSection::new(), NameMap::new());
    (0..).zip(contents.names).for_each(|(number, name)| of_functions.append(number, name));
    names.functions(&of_functions);

    let mut module = wasm_encoder::Module::new();
    module.section(&types).section(&declarations).section(&memory).section(&exports);
    module.section(&StartSection { function_index: contents.start.0 });
    module.section(&code).section(&data).section(&names);
    Ok(module.finish())
}
