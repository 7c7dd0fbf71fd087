//! The platforms that an object can be made for.

use cwise_driver::{Error, Result};
use cwise_machine::Architecture;
use cwise_machine::object::Format;
use std::fmt;

/// An instruction set and an operating system. It parses from, and prints as, a name such as `aarch64-linux`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    X86_64Linux,
    Aarch64Linux,
    Ppc64leLinux,
    /// Apple silicon.
    Aarch64Macos,
    X86_64Macos,
    Aarch64Android,
    /// A device, and not the simulator.
    Aarch64Ios,
    /// Bare metal.
    Aarch64None,
    /// A file of C, for any board that has a compiler.
    C,
    /// A module for browsers and Node, with the script that loads it.
    Wasm32,
}

/// A CPU of some target.
#[derive(Clone, Copy)]
pub enum Cpu {
    Machine(cwise_machine::Cpu, Format),
    C(cwise_c::Cpu),
    Wasm,
}

impl Cpu {
    pub fn name(&self) -> &'static str {
        match self {
            Cpu::Machine(cpu, _) => cpu.name(),
            Cpu::C(cpu) => cpu.name(),
            Cpu::Wasm => cwise_wasm::CPU,
        }
    }

    pub fn target(&self) -> cwise_kernel::Target {
        match self {
            Cpu::Machine(cpu, _) => cpu.target(),
            Cpu::C(cpu) => cpu.target(),
            Cpu::Wasm => cwise_wasm::target(),
        }
    }
}

impl Target {
    /// Those that an object file can be made for.
    pub const ALL: &[Target] = &[
        Target::X86_64Linux,
        Target::Aarch64Linux,
        Target::Ppc64leLinux,
        Target::Aarch64Macos,
        Target::X86_64Macos,
        Target::Aarch64Android,
        Target::Aarch64Ios,
        Target::Aarch64None,
    ];

    fn row(self) -> (&'static str, Option<(Architecture, Format)>) {
        match self {
            Target::X86_64Linux => ("x86_64-linux", Some((Architecture::X86_64, Format::Elf))),
            Target::Aarch64Linux => ("aarch64-linux", Some((Architecture::Aarch64, Format::Elf))),
            Target::Ppc64leLinux => ("ppc64le-linux", Some((Architecture::Ppc64le, Format::Elf))),
            Target::Aarch64Macos => ("aarch64-macos", Some((Architecture::Aarch64, Format::Macos))),
            Target::X86_64Macos => ("x86_64-macos", Some((Architecture::X86_64, Format::Macos))),
            Target::Aarch64Android => ("aarch64-android", Some((Architecture::Aarch64, Format::Elf))),
            Target::Aarch64Ios => ("aarch64-ios", Some((Architecture::Aarch64, Format::Ios))),
            Target::Aarch64None => ("aarch64-none", Some((Architecture::Aarch64, Format::Elf))),
            Target::C => ("c", None),
            Target::Wasm32 => ("wasm32", None),
        }
    }

    /// Those, and the ones that get something else.
    #[doc(hidden)]
    pub fn every() -> impl Iterator<Item = Target> {
        Target::ALL.iter().copied().chain([Target::C, Target::Wasm32])
    }

    pub(crate) fn is_mach_o(self) -> bool {
        self.row().1.is_some_and(|(_, format)| format != Format::Elf)
    }

    /// Those of the files that are written for it. The first holds the code.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Target::C => &["c", "h"],
            Target::Wasm32 => &["wasm", "mjs", "d.mts"],
            _ => &["o", "h"],
        }
    }

    /// The platform that this program runs on.
    pub fn host() -> Result<Target> {
        use std::env::consts::{ARCH, OS};
        let is_ppc64le = ARCH == "powerpc64" && cfg!(target_endian = "little");
        format!("{}-{OS}", if is_ppc64le { "ppc64le" } else { ARCH }).parse()
    }

    /// The CPU with this name, or else the one whose code runs most widely. Only `native` looks at this machine.
    #[doc(hidden)]
    pub fn cpu(self, name: Option<&str>) -> Result<Cpu> {
        let refusal = |known: Vec<&str>| {
            let error =
                cwise_ir::Error::new(format!("{self} has no CPU called {:?}", name.unwrap_or_default()));
            Error::from(error.help(match name.and_then(cwise_c::Cpu::named) {
                Some(_) => "that CPU needs `--target c`".into(),
                None => format!("choose one of {}", known.join(", ")),
            }))
        };
        if self == Target::Wasm32 {
            let is_known = name.is_none_or(|name| name == cwise_wasm::CPU);
            return is_known.then_some(Cpu::Wasm).ok_or_else(|| refusal(vec![cwise_wasm::CPU]));
        }
        let Some((architecture, format)) = self.row().1 else {
            let cpu = cwise_c::Cpu::named(name.unwrap_or("generic"));
            return cpu.map(Cpu::C).ok_or_else(|| refusal(cwise_c::Cpu::all_names()));
        };
        let cpu = match name {
            None if self == Target::Aarch64Macos => cwise_machine::Cpu::named("apple-m1"),
            None => cwise_machine::Cpu::default_for(architecture),
            Some("native") => {
                Some(cwise_machine::Cpu::host().map_err(|problem| Error::new(problem.to_string()))?)
            }
            Some(name) => cwise_machine::Cpu::named(name),
        };
        let is_ours = |cpu: &cwise_machine::Cpu| cpu.architecture() == architecture;
        let known =
            || cwise_machine::Cpu::ALL.iter().copied().filter(is_ours).map(|cpu| cpu.name()).collect();
        cpu.filter(is_ours).map(|cpu| Cpu::Machine(cpu, format)).ok_or_else(|| refusal(known()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().0)
    }
}

/// How others spell what `target_lexicon` knows by other names. They are replaced in this order.
const SPELLINGS: [(&str, &str); 6] = [
    ("amd64-", "x86_64-"),
    ("ppc64le-", "powerpc64le-"),
    ("-none-linux", "-unknown-linux"),
    ("-generic", "-none"),
    ("-macosx", "-macos"),
    ("-macos", "-macosx"),
];

fn of_triple(name: &str) -> Option<Target> {
    use target_lexicon::Architecture::{Aarch64, Powerpc64le, Wasm32, X86_64};
    use target_lexicon::{Aarch64Architecture, BinaryFormat, Environment, OperatingSystem as System, Triple};
    const ARM64: target_lexicon::Architecture = Aarch64(Aarch64Architecture::Aarch64);

    let name = SPELLINGS.iter().fold(name.to_owned(), |name, (theirs, known)| name.replace(theirs, known));
    // Clang adds the level of Android's API.
    let name =
        if name.contains("-android") { name.trim_end_matches(|c: char| c.is_ascii_digit()) } else { &name };
    let triple: Triple = name.parse().ok()?;
    // Any other environment may have a calling convention of its own.
    let is_usual = matches!(triple.environment, Environment::Unknown | Environment::Gnu | Environment::Musl);
    let target = match (triple.architecture, triple.operating_system) {
        (ARM64, _) if triple.environment == Environment::Android => Target::Aarch64Android,
        _ if !is_usual => return None,
        (X86_64, System::Linux) => Target::X86_64Linux,
        (ARM64, System::Linux) => Target::Aarch64Linux,
        (Powerpc64le, System::Linux) => Target::Ppc64leLinux,
        (X86_64, System::Darwin(_) | System::MacOSX(_)) => Target::X86_64Macos,
        (ARM64, System::Darwin(_) | System::MacOSX(_)) => Target::Aarch64Macos,
        (ARM64, System::IOS(_)) => Target::Aarch64Ios,
        (ARM64, System::None_) => Target::Aarch64None,
        (Wasm32, _) => Target::Wasm32,
        _ => return None,
    };
    let format = triple.binary_format;
    (format != BinaryFormat::Coff && (format == BinaryFormat::Macho) == target.is_mach_o()).then_some(target)
}

/// The triples of Rust, GCC, Clang and CMake are understood too.
impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Target> {
        let own = name.replace("arm64-", "aarch64-");
        Target::every().find(|target| target.row().0 == own).or_else(|| of_triple(name)).ok_or_else(|| {
            let known = cwise_ir::display::commas(Target::ALL);
            Error::new(format!(
                "there is no target called {name:?}; there are {known} and wasm32, and `--target c` serves any other"
            ))
        })
    }
}
