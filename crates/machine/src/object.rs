//! Code and its data as a relocatable object: ELF, or Mach-O for Apple's systems.
//!
//! The code needs no relocation. Only the stub in front of each exported function has one: it puts the address of
//! the data in the function's last argument.

use object::write::{self, MachOBuildVersion, Relocation, SectionId, StandardSection, Symbol, SymbolSection};
use object::{BinaryFormat, Endianness, FileFlags, RelocationFlags, SectionKind};
use object::{SymbolFlags, SymbolKind, SymbolScope, elf, macho};

use crate::x86::LANDING_PAD;
use crate::{Architecture, Code};

/// As far as a stub can jump on every architecture.
pub const MAX_CODE_BYTES: usize = 120 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Elf,
    /// Mach-O, as is the next.
    Macos,
    Ios,
}

pub struct Contents<'a> {
    /// At most [`MAX_CODE_BYTES`].
    pub code: &'a Code,
    /// A local symbol for each function of the code.
    pub names: &'a [String],
    pub exports: &'a [Export],
    pub data: &'a [u8],
    pub data_name: &'a str,
    /// In place of the platform's own for read-only data. Mach-O's is `SEGMENT,SECTION`.
    pub data_section: Option<&'a str>,
}

/// A global symbol.
pub struct Export {
    pub name: String,
    pub function: usize,
    /// Those that its caller passes, of which there are at most five.
    pub arguments: u8,
}

struct Stub {
    bytes: Vec<u8>,
    /// Where the data's address goes, how, and what is added to it.
    relocations: Vec<(u64, RelocationFlags, i64)>,
}

/// The stub for a function that starts `distance` bytes after the stub does.
fn stub(architecture: Architecture, format: Format, distance: i32, arguments: u8) -> Stub {
    let elf = |r_type| RelocationFlags::Elf { r_type };
    let macho = |r_type, r_pcrel| RelocationFlags::MachO { r_type, r_pcrel, r_length: 2 };
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    match architecture {
        // endbr64; lea ARGUMENT, [rip + data]; jmp function
        Architecture::X86_64 => {
            let register = [7, 6, 2, 1, 8, 9][usize::from(arguments)];
            let lea = [0x48 | register >> 3 << 2, 0x8d, (register & 7) << 3 | 5, 0, 0, 0, 0];
            let relative = if format == Format::Elf {
                elf(elf::R_X86_64_PC32)
            } else {
                macho(macho::X86_64_RELOC_SIGNED, true)
            };
            Stub {
                bytes: [&LANDING_PAD[..], &lea, &[0xe9], &(distance - 16).to_le_bytes()].concat(),
                relocations: vec![(7, relative, -4)],
            }
        }
        // bti c; adrp ARGUMENT, data; add ARGUMENT, ARGUMENT, :lo12:data; b function
        Architecture::Aarch64 => {
            let [page, within] = match format {
                Format::Elf => [elf::R_AARCH64_ADR_PREL_PG_HI21, elf::R_AARCH64_ADD_ABS_LO12_NC].map(elf),
                Format::Macos | Format::Ios => {
                    [macho(macho::ARM64_RELOC_PAGE21, true), macho(macho::ARM64_RELOC_PAGEOFF12, false)]
                }
            };
            let jump = 0x1400_0000 | ((distance - 12) / 4) as u32 & 0x03ff_ffff;
            let register = u32::from(arguments);
            Stub {
                bytes: words(&[
                    0xd503_245f,
                    0x9000_0000 | register,
                    0x9100_0000 | register << 5 | register,
                    jump,
                ]),
                relocations: vec![(4, page, 0), (8, within, 0)],
            }
        }
        // lnia r12; addis ARGUMENT, r12, data@ha; addi ARGUMENT, ARGUMENT, data@l; likewise r12 for the function; mtctr r12; bctr
        Architecture::Ppc64le => {
            let [high, low] = [(distance - 4 + 0x8000) >> 16, distance - 4].map(|half| half as u32 & 0xffff);
            let register = 3 + u32::from(arguments);
            let to_data =
                [0x4d80_0004, 0x3c0c_0000 | register << 21, 0x3800_0000 | register << 21 | register << 16];
            let to_function = [0x3d8c_0000 | high, 0x398c_0000 | low, 0x7d89_03a6, 0x4e80_0420];
            Stub {
                bytes: words(&[&to_data[..], &to_function].concat()),
                relocations: vec![(4, elf(elf::R_PPC64_REL16_HA), 0), (8, elf(elf::R_PPC64_REL16_LO), 4)],
            }
        }
    }
}

/// The guards of control flow that the code works under. A linker turns one off for the whole program unless every object
/// lists it. Each function starts with a landing pad, and returns to where it was called from, as a shadow stack demands.
fn protections(architecture: Architecture) -> Option<(elf::GnuPropertyType, u32)> {
    const AARCH64_GUARDED_CONTROL_STACK: u32 = 1 << 2;
    match architecture {
        Architecture::X86_64 => Some((
            elf::GNU_PROPERTY_X86_FEATURE_1_AND,
            elf::GNU_PROPERTY_X86_FEATURE_1_IBT | elf::GNU_PROPERTY_X86_FEATURE_1_SHSTK,
        )),
        Architecture::Aarch64 => Some((
            elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND,
            elf::GNU_PROPERTY_AARCH64_FEATURE_1_BTI
                | elf::GNU_PROPERTY_AARCH64_FEATURE_1_PAC
                | AARCH64_GUARDED_CONTROL_STACK,
        )),
        Architecture::Ppc64le => None,
    }
}

/// An object with nothing in it but what the platform's linker wants to be told.
fn blank<'a>(architecture: Architecture, format: Format) -> write::Object<'a> {
    let machine = match architecture {
        Architecture::X86_64 => object::Architecture::X86_64,
        Architecture::Aarch64 => object::Architecture::Aarch64,
        Architecture::Ppc64le => object::Architecture::PowerPc64,
    };
    let binary_format = if format == Format::Elf { BinaryFormat::Elf } else { BinaryFormat::MachO };
    let mut object = write::Object::new(binary_format, machine, Endianness::Little);
    if format != Format::Elf {
        let mut version = MachOBuildVersion::default();
        (version.platform, version.minos) = match format {
            Format::Ios => (macho::PLATFORM_IOS, macho::Version::new(12, 0, 0)),
            _ => (macho::PLATFORM_MACOS, macho::Version::new(11, 0, 0)),
        };
        object.set_macho_build_version(version);
    } else {
        // Without it the program's stack would be executable.
        object.add_section(vec![], b".note.GNU-stack".to_vec(), SectionKind::Other);
        if let Some((property, features)) = protections(architecture) {
            object.add_elf_gnu_property_u32(property, features);
        }
    }
    if architecture == Architecture::Ppc64le {
        object.flags =
            FileFlags::Elf { os_abi: elf::ELFOSABI_NONE, abi_version: 0, e_flags: elf::FileFlags(2) };
    }
    object
}

fn local(name: &str, kind: SymbolKind, section: SectionId, start: usize, size: usize) -> Symbol {
    Symbol {
        name: name.into(),
        value: start as u64,
        size: size as u64,
        kind,
        scope: SymbolScope::Compilation,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    }
}

pub fn write(contents: &Contents, architecture: Architecture, format: Format) -> Vec<u8> {
    let Contents { code, names, exports, data, data_name, data_section } = *contents;
    let mut object = blank(architecture, format);
    let text = object.section_id(StandardSection::Text);
    let constants = match data_section {
        Some(name) => {
            let (segment, name) = name.split_once(',').unwrap_or(("", name));
            object.add_section(segment.into(), name.into(), SectionKind::ReadOnlyData)
        }
        None => object.section_id(StandardSection::ReadOnlyData),
    };
    // A symbol in an empty section has no address in Mach-O.
    object.set_section_data(constants, if data.is_empty() { &[0] } else { data }, 64);
    let data = object.add_symbol(local(data_name, SymbolKind::Data, constants, 0, data.len()));

    object.append_section_data(text, &code.bytes, 64);
    for (name, range) in names.iter().zip(&code.functions) {
        object.add_symbol(local(name, SymbolKind::Text, text, range.start, range.len()));
    }
    let first_stub = code.bytes.len().next_multiple_of(16);
    for Export { name, function, arguments } in exports {
        let start = object.section(text).data().len().next_multiple_of(16);
        let stub =
            stub(architecture, format, code.functions[*function].start as i32 - start as i32, *arguments);
        object.append_section_data(text, &stub.bytes, 16);
        let symbol = local(name, SymbolKind::Text, text, start, stub.bytes.len());
        object.add_symbol(Symbol { scope: SymbolScope::Dynamic, ..symbol });
        for (offset, flags, addend) in stub.relocations {
            let relocation = Relocation { offset: start as u64 + offset, symbol: data, addend, flags };
            object.add_relocation(text, relocation).expect("a relocation of this format");
        }
    }
    // These keep a linker that works around a Cortex-A53 erratum from taking a constant for an instruction.
    if (architecture, format) == (Architecture::Aarch64, Format::Elf) {
        let end = code.functions.iter().map(|range| range.end).max().unwrap_or(0);
        for (name, start) in [("$x", 0), ("$d", end), ("$x", first_stub)] {
            object.add_symbol(local(name, SymbolKind::Label, text, start, 0));
        }
    }
    object.write().expect("a well-formed object")
}
