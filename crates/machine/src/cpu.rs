//! The CPUs that code can be made for.

use cwise_kernel::{Broadcast, Target};

use crate::{Isa, x86};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Avx2,
    Avx512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    name: &'static str,
    level: Level,
    l1_bytes: i64,
    l2_bytes: i64,
}

/// The machine that this runs on has no back end.
#[derive(Debug)]
pub struct UnsupportedHost;

impl std::fmt::Display for UnsupportedHost {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let found = if cfg!(target_arch = "x86_64") { "lacks them" } else { "is not x86-64" };
        write!(f, "native code needs an x86-64 CPU with AVX2, FMA and BMI2, and this one {found}")
    }
}

impl std::error::Error for UnsupportedHost {}

impl Cpu {
    /// From the least capable to the most, with the caches that are usual for each.
    pub const ALL: &[Cpu] = &[
        Cpu { name: "x86-64-v3", level: Level::Avx2, l1_bytes: 32 << 10, l2_bytes: 512 << 10 },
        Cpu { name: "x86-64-v4", level: Level::Avx512, l1_bytes: 32 << 10, l2_bytes: 1 << 20 },
    ];

    /// The most capable CPU whose code runs here, with this machine's caches.
    pub fn host() -> Result<Cpu, UnsupportedHost> {
        static HOST: std::sync::LazyLock<Option<Cpu>> = std::sync::LazyLock::new(|| {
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

    pub fn target(&self) -> Target {
        let (lanes, vector_registers, broadcast) = match self.level {
            Level::Avx2 => (8, 16, Broadcast::Register),
            Level::Avx512 => (16, 32, Broadcast::Memory),
        };
        let Cpu { l1_bytes, l2_bytes, .. } = *self;
        Target {
            lanes,
            vector_registers,
            broadcast,
            fma_ports: 2,
            fma_latency: 4,
            pair_instructions: Some(2),
            quads: None,
            load_ports: 2,
            l1_bytes,
            l2_bytes,
            sharing_cycles: 12_000,
        }
    }

    pub(crate) fn isa(&self) -> &'static dyn Isa {
        match self.level {
            Level::Avx2 => &*x86::AVX2,
            Level::Avx512 => &*x86::AVX512,
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod host {
    use super::Level;

    pub fn has(level: Level) -> bool {
        use std::arch::is_x86_feature_detected as has;
        let avx512 = || has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
        has!("avx2") && has!("fma") && has!("bmi2") && (level == Level::Avx2 || avx512())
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

#[cfg(not(target_arch = "x86_64"))]
mod host {
    pub fn has(_: super::Level) -> bool {
        false
    }

    pub fn cache_bytes() -> [Option<i64>; 2] {
        [None; 2]
    }
}
