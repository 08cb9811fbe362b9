//! A code object whose one kernel ends at once.
//!
//! It is put together here because the self-test has to run on any GPU with no compiler at hand.
//! The layout is that of code object version 4 in LLVM's "AMDGPU Usage". File offsets and
//! addresses are equal.

use anyhow::{Context, Result};
use object::elf::{self, Dyn64, FileHeader64, Ident, ProgramHeader64, SectionHeader64, Sym64};
use object::{I64, LittleEndian as LE, Pod, U16, U32, U64, pod};
use serde_json::json;

pub const KERNEL: &str = "hsatop_self_test";

/// `EF_AMDGPU_MACH`, by processor.
#[rustfmt::skip]
const MACHINES: &[(&str, u32)] = &[
    ("gfx900", 0x2c), ("gfx902", 0x2d), ("gfx904", 0x2e), ("gfx906", 0x2f), ("gfx908", 0x30),
    ("gfx909", 0x31), ("gfx90a", 0x3f), ("gfx90c", 0x32), ("gfx940", 0x40), ("gfx941", 0x4b),
    ("gfx942", 0x4c), ("gfx950", 0x4f), ("gfx1010", 0x33), ("gfx1011", 0x34), ("gfx1012", 0x35),
    ("gfx1013", 0x42), ("gfx1030", 0x36), ("gfx1031", 0x37), ("gfx1032", 0x38), ("gfx1033", 0x39),
    ("gfx1034", 0x3e), ("gfx1035", 0x3d), ("gfx1036", 0x45), ("gfx1100", 0x41), ("gfx1101", 0x46),
    ("gfx1102", 0x47), ("gfx1103", 0x44), ("gfx1150", 0x43), ("gfx1151", 0x4a), ("gfx1152", 0x55),
    ("gfx1153", 0x58), ("gfx1200", 0x48), ("gfx1201", 0x4e),
];

const SEGMENT_COUNT: usize = 3;
const SEGMENTS: u64 = 0x40;
const SYMBOLS: u64 = 0x100;
const HASH: u64 = 0x180;
const NAMES: u64 = 0x200;
const DYNAMIC: u64 = 0x280;
const DESCRIPTOR: u64 = 0x300;
const NOTE: u64 = 0x340;
const CODE: u64 = 0x600;
/// Instructions are prefetched, so the one that matters is repeated this far.
const SECTIONS: u64 = 0xe00;
const END: u64 = 0x1000;

/// The index of each section that another refers to.
const NAMES_SECTION: u16 = 1;
const DESCRIPTOR_SECTION: u16 = 2;
const CODE_SECTION: u16 = 3;

pub fn for_processor(gfx: &str) -> Result<Vec<u8>> {
    let known = MACHINES.iter().find(|(name, _)| *name == gfx);
    let (_, machine) = known.with_context(|| format!("the self-test has no kernel for {gfx}"))?;
    let is_gfx9 = gfx.starts_with("gfx9");
    let s_endpgm: u32 = match is_gfx9 || gfx.starts_with("gfx10") {
        true => 0xbf81_0000,
        false => 0xbfb0_0000,
    };

    let mut names = Names::default();
    let symbols = symbols(&mut names);
    let note = metadata_note(gfx)?;
    let note_bytes = note.len() as u64;
    let sections = sections(&mut names, note_bytes);
    let mut image = Image(vec![0; END as usize]);
    image.put(0, &[header(*machine, sections.len())]);
    image.put(SEGMENTS, &segments(note_bytes));
    image.put(SYMBOLS, &symbols);
    // One bucket, chaining symbol 1 to symbol 2.
    image.put(HASH, &[1_u32, 3, 1, 0, 2, 0]);
    image.put(NAMES, &names.0);
    image.put(DYNAMIC, &dynamic());
    image.put(DESCRIPTOR, &descriptor(is_gfx9));
    image.put(NOTE, &note);
    image.put(CODE, &[s_endpgm; (SECTIONS - CODE) as usize / 4]);
    image.put(SECTIONS, &sections);
    Ok(image.0)
}

/// The work-items in one of the kernel's waves.
pub fn wave_size(gfx: &str) -> u32 {
    if gfx.starts_with("gfx9") { 64 } else { 32 }
}

/// The fewest registers, no arguments, and no memory.
fn descriptor(is_gfx9: bool) -> [u32; 16] {
    const WGP_MODE_AND_MEM_ORDERED: u32 = 0b11 << 29;
    const SGPR_WORKGROUP_ID_X: u32 = 1 << 7;
    const WAVEFRONT_SIZE_32: u32 = 1 << 10;
    let mut words = [0; 16];
    words[4] = (CODE - DESCRIPTOR) as u32;
    words[13] = SGPR_WORKGROUP_ID_X;
    if !is_gfx9 {
        words[12] = WGP_MODE_AND_MEM_ORDERED;
        words[14] = WAVEFRONT_SIZE_32;
    }
    words
}

/// HIP learns of a kernel from this, where the HSA runtime goes by the symbols.
fn metadata_note(gfx: &str) -> Result<Vec<u8>> {
    const OWNER: &[u8] = b"AMDGPU\0";
    const NT_AMDGPU_METADATA: u32 = 32;
    let metadata = rmp_serde::to_vec(&json!({
        "amdhsa.version": [1, 1],
        "amdhsa.target": format!("amdgcn-amd-amdhsa--{gfx}"),
        "amdhsa.kernels": [{
            ".name": KERNEL,
            ".symbol": format!("{KERNEL}.kd"),
            ".args": [],
            ".kernarg_segment_size": 0,
            ".kernarg_segment_align": 4,
            ".group_segment_fixed_size": 0,
            ".private_segment_fixed_size": 0,
            ".wavefront_size": wave_size(gfx),
            ".max_flat_workgroup_size": 1024,
            ".sgpr_count": 1,
            ".vgpr_count": 1,
        }],
    }))?;
    let header = [
        OWNER.len() as u32,
        metadata.len() as u32,
        NT_AMDGPU_METADATA,
    ];
    let mut note = pod::bytes_of_slice(&header).to_vec();
    for part in [OWNER, &metadata] {
        note.extend(part);
        note.resize(note.len().next_multiple_of(4), 0);
    }
    Ok(note)
}

struct Image(Vec<u8>);

impl Image {
    fn put<T: Pod>(&mut self, offset: u64, items: &[T]) {
        let bytes = pod::bytes_of_slice(items);
        self.0[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// One string table serves symbols and sections.
struct Names(Vec<u8>);

impl Default for Names {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Names {
    fn add(&mut self, name: &str) -> U32<LE> {
        let offset = self.0.len() as u32;
        self.0.extend(name.bytes().chain([0]));
        U32::new(LE, offset)
    }
}

fn header(machine: u32, sections: usize) -> FileHeader64<LE> {
    const CODE_OBJECT_V4: u8 = 2;
    FileHeader64 {
        e_ident: Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: 64,
            abi_version: CODE_OBJECT_V4,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_DYN),
        e_machine: U16::new(LE, elf::EM_AMDGPU),
        e_version: U32::new(LE, elf::EV_CURRENT.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(LE, SEGMENTS),
        e_shoff: U64::new(LE, SECTIONS),
        e_flags: U32::new(LE, machine),
        e_ehsize: U16::new(LE, size_of::<FileHeader64<LE>>() as u16),
        e_phentsize: U16::new(LE, size_of::<ProgramHeader64<LE>>() as u16),
        e_phnum: U16::new(LE, SEGMENT_COUNT as u16),
        e_shentsize: U16::new(LE, size_of::<SectionHeader64<LE>>() as u16),
        e_shnum: U16::new(LE, sections as u16),
        e_shstrndx: U16::new(LE, NAMES_SECTION),
    }
}

fn segments(note_bytes: u64) -> [ProgramHeader64<LE>; SEGMENT_COUNT] {
    let segment = |kind, start, end: u64| ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, elf::PF_R | elf::PF_X),
        p_offset: U64::new(LE, start),
        p_vaddr: U64::new(LE, start),
        p_paddr: U64::new(LE, start),
        p_filesz: U64::new(LE, end - start),
        p_memsz: U64::new(LE, end - start),
        p_align: U64::new(LE, if kind == elf::PT_LOAD { END } else { 4 }),
    };
    [
        segment(elf::PT_LOAD, 0, SECTIONS),
        segment(elf::PT_DYNAMIC, DYNAMIC, DESCRIPTOR),
        segment(elf::PT_NOTE, NOTE, NOTE + note_bytes),
    ]
}

fn symbols(names: &mut Names) -> [Sym64<LE>; 3] {
    let mut symbol = |name: &str, kind: u8, section, address, bytes| Sym64 {
        st_name: names.add(name),
        st_info: elf::STB_GLOBAL << 4 | kind,
        st_other: elf::STV_PROTECTED,
        st_shndx: U16::new(LE, section),
        st_value: U64::new(LE, address),
        st_size: U64::new(LE, bytes),
    };
    [
        Sym64::default(),
        symbol(KERNEL, elf::STT_FUNC, CODE_SECTION, CODE, 4),
        symbol(
            &format!("{KERNEL}.kd"),
            elf::STT_OBJECT,
            DESCRIPTOR_SECTION,
            DESCRIPTOR,
            64,
        ),
    ]
}

fn dynamic() -> [Dyn64<LE>; 5] {
    [
        (elf::DT_SYMTAB, SYMBOLS),
        (elf::DT_SYMENT, size_of::<Sym64<LE>>() as u64),
        (elf::DT_STRTAB, NAMES),
        (elf::DT_STRSZ, DYNAMIC - NAMES),
        (elf::DT_HASH, HASH),
    ]
    .map(|(tag, value)| Dyn64 {
        d_tag: I64::new(LE, tag),
        d_val: U64::new(LE, value),
    })
}

fn sections(names: &mut Names, note_bytes: u64) -> [SectionHeader64<LE>; 7] {
    const SYMBOL_BYTES: u64 = size_of::<Sym64<LE>>() as u64;
    let code = elf::SHF_ALLOC | elf::SHF_EXECINSTR;
    [
        ("", elf::SHT_NULL, 0, 0, 0),
        (
            ".strtab",
            elf::SHT_STRTAB,
            elf::SHF_ALLOC,
            NAMES,
            DYNAMIC - NAMES,
        ),
        (".rodata", elf::SHT_PROGBITS, elf::SHF_ALLOC, DESCRIPTOR, 64),
        (".text", elf::SHT_PROGBITS, code, CODE, SECTIONS - CODE),
        (
            ".dynsym",
            elf::SHT_DYNSYM,
            elf::SHF_ALLOC,
            SYMBOLS,
            3 * SYMBOL_BYTES,
        ),
        (".symtab", elf::SHT_SYMTAB, 0, SYMBOLS, 3 * SYMBOL_BYTES),
        (".note", elf::SHT_NOTE, elf::SHF_ALLOC, NOTE, note_bytes),
    ]
    .map(|(name, kind, flags, offset, bytes)| {
        let has_symbols = u16::from(matches!(kind, elf::SHT_DYNSYM | elf::SHT_SYMTAB));
        SectionHeader64 {
            sh_name: names.add(name),
            sh_type: U32::new(LE, kind),
            sh_flags: U64::new(LE, flags.into()),
            sh_addr: U64::new(LE, offset),
            sh_offset: U64::new(LE, offset),
            sh_size: U64::new(LE, bytes),
            sh_link: U32::new(LE, (has_symbols * NAMES_SECTION).into()),
            sh_info: U32::new(LE, has_symbols.into()),
            sh_addralign: U64::new(LE, if kind == elf::SHT_NOTE { 4 } else { 64 }),
            sh_entsize: U64::new(LE, u64::from(has_symbols) * SYMBOL_BYTES),
        }
    })
}
