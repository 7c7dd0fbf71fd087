//! Runs generated code on this machine or under qemu. What neither can run is left out.

mod differential;
mod emulator;
mod guarded;
mod math;
mod quality;
mod random;
mod selection;

use cwise_kernel::Module;
use cwise_machine::Cpu;

fn cpus() -> impl Iterator<Item = &'static Cpu> {
    Cpu::ALL.iter().filter(|cpu| cpu.runs_here() || emulator::can_run(cpu))
}

/// A module's last function, which takes a pointer and an `I64`, ready to run.
struct Native {
    cpu: Cpu,
    bytes: Vec<u8>,
    code: cwise_runtime::Code,
    entry: usize,
}

impl Native {
    fn new(module: Module, cpu: &Cpu) -> Native {
        let code = cwise_machine::compile(module, cpu, 2);
        let entry = code.functions[code.functions.len() - 1].start;
        Native { cpu: *cpu, code: cwise_runtime::Code::new(&code.bytes).unwrap(), bytes: code.bytes, entry }
    }

    #[allow(unsafe_code)]
    fn run<T>(&self, memory: &mut [T], number: i64) -> i32 {
        if !self.cpu.runs_here() {
            // SAFETY: the tests pass numbers, for which any bytes are valid.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(memory.as_mut_ptr().cast(), size_of_val(memory)) };
            return emulator::run(&self.cpu, &self.bytes, self.entry, bytes, number);
        }
        // SAFETY: the tests build functions of this type, for a CPU that runs here, which stay within `memory`.
        unsafe {
            let entry: extern "C" fn(*mut T, i64) -> i32 = std::mem::transmute(self.code.at(self.entry));
            entry(memory.as_mut_ptr(), number)
        }
    }
}
