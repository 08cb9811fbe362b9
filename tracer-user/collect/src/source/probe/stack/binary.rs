//! The unwind tables and function names of an untrusted ELF file. It is read, never mapped: its
//! owner could truncate it under us.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::{FileHeader64, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, pod};

use hsatop_event::text::demangle;
use hsatop_target::{Mapping, Segment, UnwindTables};

const MOST_SECTION_BYTES: u64 = 128 << 20;
const MOST_HEADERS: u16 = 1024;
const LONGEST_SYMBOL: usize = 2048;
/// A short symbol can demangle to any length.
const LONGEST_NAME: usize = 2048;

struct Function {
    address: u64,
    bytes: u32,
    /// In the table of names, which stays in the file.
    name: u32,
}

pub(super) struct Binary {
    segments: Vec<Segment>,
    /// At least as much as its tables take in memory.
    pub(super) bytes: u64,
    pub(super) unwind: UnwindTables,
    /// By address.
    functions: Vec<Function>,
    names_offset: u64,
}

impl Binary {
    /// `None` if its tables need more than `room` bytes.
    pub(super) fn read(file: &File, room: u64) -> Option<Self> {
        let data = &ReadCache::new(file);
        let header = FileHeader64::<LE>::parse(data).ok()?;
        // Zero stands for a count too large for the header.
        let counts = [header.e_shnum(LE), header.e_phnum(LE)];
        if !counts.iter().all(|count| (1..MOST_HEADERS).contains(count)) {
            return None;
        }
        let segments = header.program_headers(LE, data).ok()?;
        let sections = header.sections(LE, data).ok()?;
        let named = |name: &str| Some(sections.section_by_name(LE, name.as_bytes())?.1);
        let unwind = || {
            let (index, entries) = (named(".eh_frame_hdr")?, named(".eh_frame")?);
            let (address, index) = (index.sh_addr(LE), contents(file, index)?);
            Some(UnwindTables::new(address, index, contents(file, entries)?))
        };
        let of_type = |kind| sections.iter().find(|section| section.sh_type(LE) == kind);
        let symbols = of_type(SHT_SYMTAB).or_else(|| of_type(SHT_DYNSYM));
        let names = symbols.and_then(|symbols| sections.section(symbols.link(LE)).ok());
        let tables = [named(".eh_frame"), named(".eh_frame_hdr"), symbols];
        let sizes = tables.into_iter().flatten().map(|table| table.sh_size(LE));
        let needed = sizes.filter(|&size| size <= MOST_SECTION_BYTES).sum();
        (needed <= room).then(|| Self {
            segments: segments.iter().map(Segment::from).collect(),
            bytes: needed,
            unwind: unwind().unwrap_or_default(),
            functions: symbols
                .and_then(|symbols| functions(file, symbols))
                .unwrap_or_default(),
            names_offset: names.map_or(0, |names| names.sh_offset(LE)),
        })
    }

    /// What to add to the file's addresses, for the code in this mapping.
    pub(super) fn bias(&self, mapping: &Mapping) -> Option<u64> {
        Segment::bias(&self.segments, mapping)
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
        Some(readable(&String::from_utf8_lossy(name)))
    }
}

fn readable(symbol: &str) -> String {
    let name = demangle(symbol);
    match name.len() {
        ..=LONGEST_NAME => name,
        _ => format!("{}…", &name[..name.floor_char_boundary(LONGEST_NAME)]),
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

#[cfg(test)]
mod tests {
    use super::*;
    use hsatop_target::Target;

    #[test]
    fn a_library_is_read_only_if_there_is_room_for_its_tables() {
        let process = Target::open(std::process::id()).unwrap();
        let (address, mappings) = (
            libc::getppid as *const () as u64,
            process.mappings().unwrap(),
        );
        let mapping = Mapping::at(&mappings, address).unwrap();
        let file = process.open_mapped(mapping).unwrap();
        let libc = Binary::read(&file, u64::MAX).unwrap();
        let name = libc.function_at(&file, address - libc.bias(mapping).unwrap());
        assert!(name.unwrap().ends_with("getppid"));
        assert!(Binary::read(&file, libc.bytes - 1).is_none());
    }

    #[test]
    fn a_symbol_that_expands_is_cut() {
        let symbol = format!("_Z1f200{}{}", "x".repeat(200), "S_".repeat(500));
        let name = readable(&symbol);
        assert!(name.starts_with("f(xxx") && name.ends_with('…'), "{name}");
        assert_eq!(name.chars().count(), LONGEST_NAME + 1);
    }
}
