//! Runs generated code on this machine. What needs a CPU that it lacks is left out.

mod differential;
mod guarded;
mod math;
mod quality;
mod random;

use cwise_kernel::Module;
use cwise_machine::Cpu;

fn cpus() -> impl Iterator<Item = &'static Cpu> {
    Cpu::ALL.iter().filter(|cpu| cpu.runs_here())
}

/// A module's last function, which takes a pointer and an `I64`, ready to run.
struct Native {
    code: cwise_runtime::Code,
    entry: usize,
}

impl Native {
    fn new(module: Module, cpu: &Cpu) -> Native {
        let code = cwise_machine::compile(module, cpu);
        let entry = code.functions[code.functions.len() - 1].start;
        Native { code: cwise_runtime::Code::new(&code.bytes).unwrap(), entry }
    }

    #[allow(unsafe_code)]
    fn run<T>(&self, memory: &mut [T], number: i64) -> i32 {
        // SAFETY: the tests build functions of this type, for a CPU that runs here, which stay within `memory`.
        unsafe {
            let entry: extern "C" fn(*mut T, i64) -> i32 = std::mem::transmute(self.code.at(self.entry));
            entry(memory.as_mut_ptr(), number)
        }
    }
}
