//! The unwind tables and function names of an untrusted ELF file. It is read, never mapped: its
//! owner could truncate it under us.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use framehop::ExplicitModuleSectionInfo;
use object::elf::{
    FileHeader64, PF_X, PT_LOAD, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, SectionHeader64, Sym64,
};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, pod};

use crate::text::demangle;

const MOST_SECTION_BYTES: u64 = 128 << 20;
const LONGEST_SYMBOL: usize = 2048;

struct Function {
    address: u64,
    bytes: u32,
    /// In the table of names, which stays in the file.
    name: u32,
}

pub(super) struct Binary {
    /// The address of the code, less its offset in the file.
    pub(super) code_shift: u64,
    pub(super) unwind: ExplicitModuleSectionInfo<Arc<[u8]>>,
    /// By address.
    functions: Vec<Function>,
    names_offset: u64,
}

impl Binary {
    pub(super) fn read(file: &File) -> Option<Self> {
        let data = &ReadCache::new(file);
        let header = FileHeader64::<LE>::parse(data).ok()?;
        // These values stand for counts too large for the header.
        if header.e_shnum(LE) == 0 || header.e_phnum(LE) == u16::MAX {
            return None;
        }
        let segments = header.program_headers(LE, data).ok()?;
        let code = segments
            .iter()
            .find(|s| s.p_type(LE) == PT_LOAD && s.p_flags(LE) & PF_X != 0)?;
        let sections = header.sections(LE, data).ok()?;
        let named = |name: &str| Some(sections.section_by_name(LE, name.as_bytes())?.1);
        let range =
            |name| named(name).map(|s| s.sh_addr(LE)..s.sh_addr(LE).saturating_add(s.sh_size(LE)));
        let bytes = |name| Some(contents(file, named(name)?)?.into());
        let of_type = |kind| sections.iter().find(|section| section.sh_type(LE) == kind);
        let symbols = of_type(SHT_SYMTAB).or_else(|| of_type(SHT_DYNSYM));
        let names = symbols.and_then(|symbols| sections.section(symbols.link(LE)).ok());
        Some(Self {
            code_shift: code.p_vaddr(LE).wrapping_sub(code.p_offset(LE)),
            unwind: ExplicitModuleSectionInfo {
                text_svma: range(".text"),
                got_svma: range(".got"),
                eh_frame_svma: range(".eh_frame"),
                eh_frame: bytes(".eh_frame"),
                eh_frame_hdr_svma: range(".eh_frame_hdr"),
                eh_frame_hdr: bytes(".eh_frame_hdr"),
                ..Default::default()
            },
            functions: symbols
                .and_then(|symbols| functions(file, symbols))
                .unwrap_or_default(),
            names_offset: names.map_or(0, |names| names.sh_offset(LE)),
        })
    }

    pub(super) fn function_at(&self, file: &File, address: u64) -> Option<String> {
        let after = self
            .functions
            .partition_point(|function| function.address <= address);
        let function = self.functions[..after].last()?;
        if address - function.address >= function.bytes.into() {
            return None;
        }
        let mut name = [0; LONGEST_SYMBOL];
        file.read_at(
            &mut name,
            self.names_offset.checked_add(function.name.into())?,
        )
        .ok()?;
        let name = name.split(|&byte| byte == 0).next()?;
        Some(demangle(&String::from_utf8_lossy(name)))
    }
}

fn contents(file: &File, section: &SectionHeader64<LE>) -> Option<Vec<u8>> {
    let (offset, length) = section
        .file_range(LE)
        .filter(|&(_, length)| length <= MOST_SECTION_BYTES)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

fn functions(file: &File, table: &SectionHeader64<LE>) -> Option<Vec<Function>> {
    let bytes = contents(file, table)?;
    let symbols: &[Sym64<LE>] = pod::slice_from_all_bytes(&bytes).ok()?;
    let defined = symbols
        .iter()
        .filter(|s| s.st_type() == STT_FUNC && s.st_size(LE) > 0);
    let mut functions: Vec<Function> = defined
        .map(|symbol| Function {
            address: symbol.st_value(LE),
            bytes: symbol.st_size(LE) as u32,
            name: symbol.st_name(LE),
        })
        .collect();
    functions.sort_unstable_by_key(|function| function.address);
    Some(functions)
}
