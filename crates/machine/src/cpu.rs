//! The CPUs that code can be made for.

use std::sync::LazyLock;

use cwise_kernel::{Broadcast, Function, Inst, Multiply, Op, Rewriter, Target};

use crate::{Isa, aarch64, ppc64le, x86};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    X86_64,
    Aarch64,
    Ppc64le,
}

impl Architecture {
    pub fn name(self) -> &'static str {
        match self {
            Architecture::X86_64 => "x86_64",
            Architecture::Aarch64 => "aarch64",
            Architecture::Ppc64le => "ppc64le",
        }
    }
}

/// An instruction set with its extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Avx2,
    AvxVnni,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
    Neon,
    Dotprod,
    I8mm,
    Power9,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    name: &'static str,
    level: Level,
    fma_ports: u8,
    fma_latency: u8,
    load_ports: u8,
    l1_bytes: i64,
    l2_bytes: i64,
}

const fn cpu(name: &'static str, level: Level, fma: [u8; 2], load_ports: u8, cache_kib: [i64; 2]) -> Cpu {
    let ([fma_ports, fma_latency], [l1, l2]) = (fma, cache_kib);
    Cpu { name, level, fma_ports, fma_latency, load_ports, l1_bytes: l1 << 10, l2_bytes: l2 << 10 }
}

/// The machine that this runs on has no back end.
#[derive(Debug)]
pub struct UnsupportedHost;

impl std::fmt::Display for UnsupportedHost {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let found = if cfg!(target_arch = "x86_64") { "lacks them" } else { "is neither" };
        write!(
            f,
            "native code needs ARM64, or an x86-64 CPU with AVX2, FMA, F16C and BMI2, and this one {found}"
        )
    }
}

impl std::error::Error for UnsupportedHost {}

impl Cpu {
    /// For each architecture, from the least capable to the most.
    pub const ALL: &[Cpu] = &[
        // Name, instructions, multiply-add ports and latency, load ports, and the usual caches of one core.
        cpu("x86-64-v3", Level::Avx2, [2, 4], 2, [32, 512]),
        cpu("alderlake", Level::AvxVnni, [2, 4], 3, [48, 1280]),
        cpu("x86-64-v4", Level::Avx512, [2, 4], 2, [32, 1024]),
        cpu("cascadelake", Level::Avx512Vnni, [2, 4], 2, [32, 1024]),
        cpu("cooperlake", Level::Avx512Bf16, [2, 4], 2, [32, 1024]),
        cpu("cortex-a53", Level::Neon, [1, 8], 1, [32, 128]),
        cpu("cortex-a72", Level::Neon, [1, 4], 1, [32, 256]),
        cpu("apple-m1", Level::Dotprod, [4, 4], 3, [128, 3072]),
        cpu("cortex-a76", Level::Dotprod, [2, 4], 2, [64, 512]),
        cpu("neoverse-v1", Level::I8mm, [4, 4], 3, [64, 1024]),
        cpu("power9", Level::Power9, [2, 7], 2, [32, 256]),
    ];

    /// The CPU whose code runs on all the others of its architecture.
    pub fn default_for(architecture: Architecture) -> Option<Cpu> {
        Cpu::ALL.iter().copied().find(|cpu| cpu.architecture() == architecture)
    }

    /// The most capable CPU whose code runs here, with this machine's caches.
    pub fn host() -> Result<Cpu, UnsupportedHost> {
        static HOST: LazyLock<Option<Cpu>> = LazyLock::new(|| {
            let usual = *Cpu::ALL.iter().rfind(|cpu| cpu.runs_here())?;
            let [l1, l2] = host::cache_bytes();
            Some(Cpu {
                l1_bytes: l1.unwrap_or(usual.l1_bytes),
                l2_bytes: l2.unwrap_or(usual.l2_bytes),
                ..usual
            })
        });
        HOST.ok_or(UnsupportedHost)
    }

    pub fn named(name: &str) -> Option<Cpu> {
        Cpu::ALL.iter().copied().find(|cpu| cpu.name == name)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn runs_here(&self) -> bool {
        host::has(self.level)
    }

    pub fn architecture(&self) -> Architecture {
        match self.level {
            Level::Avx2 | Level::AvxVnni | Level::Avx512 | Level::Avx512Vnni | Level::Avx512Bf16 => {
                Architecture::X86_64
            }
            Level::Neon | Level::Dotprod | Level::I8mm => Architecture::Aarch64,
            Level::Power9 => Architecture::Ppc64le,
        }
    }

    pub fn target(&self) -> Target {
        let (lanes, vector_registers, broadcast) = match self.level {
            Level::Avx2 | Level::AvxVnni => (8, 16, Broadcast::Register),
            Level::Avx512 | Level::Avx512Vnni | Level::Avx512Bf16 => (16, 32, Broadcast::Memory),
            // One register of the 32 is for the scalar that is loaded early.
            Level::Neon => (4, 31, Broadcast::Register),
            Level::Dotprod | Level::I8mm => (4, 32, Broadcast::Lane),
            Level::Power9 => (4, 32, Broadcast::Register),
        };
        let narrow: &[Multiply] = match self.level {
            Level::Avx2 | Level::Avx512 => &[Multiply::pairs(2), Multiply::quads(Op::DotSaturating, 3)],
            Level::AvxVnni | Level::Avx512Vnni | Level::Power9 => {
                &[Multiply::pairs(1), Multiply::quads(Op::DotMixed, 1)]
            }
            Level::Avx512Bf16 => &[Multiply::pairs(1), Multiply::quads(Op::DotMixed, 1), Multiply::BF16],
            Level::Neon => &[Multiply::pairs(3)],
            Level::Dotprod => &[Multiply::pairs(3), Multiply::quads(Op::DotQuads, 1)],
            Level::I8mm => &[
                Multiply::pairs(3),
                Multiply::quads(Op::DotQuads, 1).with_squares(Op::SquareQuads),
                Multiply::BF16.with_squares(Op::SquareBf16),
            ],
        };
        // Only AVX-512 multiplies vectors of 64-bit integers.
        let wide: &[Multiply] = if lanes == 16 { &[Multiply::F64, Multiply::I64] } else { &[Multiply::F64] };
        let Cpu { fma_ports, fma_latency, load_ports, l1_bytes, l2_bytes, .. } = *self;
        Target {
            lanes,
            vector_registers,
            broadcast,
            fma_ports,
            fma_latency,
            multiplies: [&[Multiply::F32, Multiply::I32], wide, narrow].concat(),
            rounds_to_f16: self.architecture() == Architecture::X86_64,
            widens_on_load: self.architecture() == Architecture::X86_64,
            load_ports,
            l1_bytes,
            l2_bytes,
            memory_bytes_per_cycle: 5.0,
            sharing_cycles: 12_000,
            is_small_core: false,
            reads_unaligned: true,
        }
    }

    pub fn rewriter(&self) -> &'static Rewriter<'static> {
        self.isa().rewriter()
    }

    /// Whether an op needs no rule to expand it.
    pub fn supports(&self, function: &Function, inst: &Inst) -> bool {
        self.isa().supports(function, inst)
    }

    pub(crate) fn isa(&self) -> &'static dyn Isa {
        match self.level {
            Level::Avx2 => &*x86::AVX2,
            Level::AvxVnni => &*x86::AVX_VNNI,
            Level::Avx512 => &*x86::AVX512,
            Level::Avx512Vnni => &*x86::AVX512_VNNI,
            Level::Avx512Bf16 => &*x86::AVX512_BF16,
            Level::Neon => &*aarch64::NEON,
            Level::Dotprod => &*aarch64::DOTPROD,
            Level::I8mm => &*aarch64::I8MM,
            Level::Power9 => &*ppc64le::POWER9,
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod host {
    use super::Level;

    pub fn has(level: Level) -> bool {
        use std::arch::is_x86_feature_detected as has;
        let avx512 = || has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
        let avx2 = has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2");
        match level {
            Level::Avx2 => avx2,
            Level::AvxVnni => avx2 && has!("avxvnni"),
            Level::Avx512 => avx2 && avx512(),
            Level::Avx512Vnni => avx2 && avx512() && has!("avx512vnni"),
            Level::Avx512Bf16 => has(Level::Avx512Vnni) && has!("avx512bf16"),
            _ => false,
        }
    }

    /// The sizes of the first two levels of data cache.
    pub fn cache_bytes() -> [Option<i64>; 2] {
        #[allow(unsafe_code, unused_unsafe)]
        // SAFETY: every x86-64 CPU has this instruction.
        let cpuid = |leaf, index| unsafe { std::arch::x86_64::__cpuid_count(leaf, index) };
        let mut sizes = [None; 2];
        // Intel describes its caches in the first leaf, and AMD in the second, in the same way.
        let leaf = if cpuid(4, 0).eax & 31 != 0 { 4 } else { 0x8000_001d };
        for cache in (0..3).map(|index| cpuid(leaf, index)) {
            let (holds_data, level) = (cache.eax & 1 == 1, cache.eax as usize >> 5 & 7);
            let factors = [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx & 0xf_ffff];
            if holds_data && (1..=2).contains(&level) {
                let bytes = factors.into_iter().map(|factor| i64::from(factor) + 1).product();
                sizes[level - 1] = Some(bytes).filter(|bytes| (16 << 10..=64 << 20).contains(bytes));
            }
        }
        sizes
    }
}

#[cfg(target_arch = "aarch64")]
mod host {
    use super::Level;

    pub fn has(level: Level) -> bool {
        use std::arch::is_aarch64_feature_detected as has;
        match level {
            Level::Neon => true,
            Level::Dotprod => has!("dotprod"),
            Level::I8mm => has!("dotprod") && has!("i8mm") && has!("bf16"),
            _ => false,
        }
    }

    /// Only the kernel may ask the CPU. Linux lists a core's data cache first, then its instruction cache.
    pub fn cache_bytes() -> [Option<i64>; 2] {
        let kibibytes = |index| {
            let cache = format!("/sys/devices/system/cpu/cpu0/cache/index{index}");
            let read = |name| std::fs::read_to_string(format!("{cache}/{name}")).ok();
            let sharers: u32 =
                read("shared_cpu_map")?.chars().filter_map(|c| c.to_digit(16)).map(u32::count_ones).sum();
            read("size")?.trim_end().strip_suffix('K')?.parse::<i64>().ok()?.checked_div(sharers.into())
        };
        [0, 2].map(|index| {
            kibibytes(index).filter(|size| (16..=64 << 10).contains(size)).map(|size| size << 10)
        })
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod host {
    pub fn has(_: super::Level) -> bool {
        false
    }

    pub fn cache_bytes() -> [Option<i64>; 2] {
        [None; 2]
    }
}
