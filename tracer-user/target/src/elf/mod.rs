//! ELF files. Every file of a target's is read through [`ElfReader`].

mod dynamic;
mod reader;

use std::ffi::CStr;
use std::fs::File;
use std::io;

use object::LittleEndian as LE;
use object::elf::{PT_LOAD, ProgramHeader64, SHT_DYNSYM, Sym64};
use object::read::elf::Sym as _;
use tracer_common::PAGE_BYTES;

pub use self::dynamic::{DynamicSection, DynamicSymbol};
pub use self::reader::{ElfReader, ElfSource, LoadedImage};
use super::{Mapping, invalid};

const MAX_EXPORTS_BYTES: u64 = 32 << 20;
const MAX_NAME_BYTES: usize = 1024;

/// A program header.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// `PT_LOAD` and the like.
    pub kind: u32,
    /// `PF_X` and the like.
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_bytes: u64,
    pub memory_bytes: u64,
}

/// A symbol that the file defines and exports.
#[derive(Clone, Copy, Debug)]
pub struct ExportedSymbol<'a> {
    pub name: &'a str,
    /// Before the load bias is added.
    pub address: u64,
    pub is_function: bool,
}

/// A file's segments and exported symbols.
#[derive(Debug)]
pub struct Elf {
    pub segments: Vec<Segment>,
    symbols: Vec<Sym64<LE>>,
    names: Vec<u8>,
}

impl Elf {
    pub fn read(file: &File) -> io::Result<Self> {
        Self::exports_of(&ElfReader::new(file)?, file)
    }

    pub(crate) fn exports_of(reader: &ElfReader, file: &File) -> io::Result<Self> {
        let mut elf = Self {
            segments: reader.segments.clone(),
            symbols: Vec::new(),
            names: Vec::new(),
        };
        if let Some(table) = reader.symbol_table(&[SHT_DYNSYM])? {
            if table.bytes.max(table.names_bytes) > MAX_EXPORTS_BYTES {
                return Err(invalid("an ELF table is larger than 32 MiB"));
            }
            elf.symbols = reader.symbols(&table)?;
            elf.names = file.read_range(table.names_offset, table.names_bytes)?;
        }
        Ok(elf)
    }

    pub fn symbols(&self) -> impl Iterator<Item = ExportedSymbol<'_>> {
        self.definitions().filter_map(|(symbol, tail)| {
            let name = CStr::from_bytes_until_nul(&tail[..tail.len().min(MAX_NAME_BYTES)]);
            Some(ExportedSymbol {
                name: name.ok()?.to_str().ok()?,
                address: symbol.st_value(LE),
                is_function: symbol.st_type() == object::elf::STT_FUNC,
            })
        })
    }

    /// The address of an exported symbol, before the load bias is added.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        self.definitions()
            .find(|(_, tail)| matches!(tail.strip_prefix(name.as_bytes()), Some([0, ..])))
            .map(|(symbol, _)| symbol.st_value(LE))
    }

    /// Each defined symbol, with the name table from its name on.
    fn definitions(&self) -> impl Iterator<Item = (&Sym64<LE>, &[u8])> {
        let defined = self.symbols.iter().filter(|s| !s.is_undefined(LE));
        defined.filter_map(|s| Some((s, self.names.get(s.st_name(LE) as usize..)?)))
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|s| s.kind == PT_LOAD)
    }

    /// What to add to the file's addresses in the process that has this mapping of it.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        Segment::bias(&self.segments, mapping)
    }
}

impl Segment {
    /// As [`Elf::bias`], for a file with these segments.
    pub fn bias(segments: &[Self], mapping: &Mapping) -> Option<u64> {
        // Two segments can share a page of the file; what is executable tells them apart.
        let segment = segments.iter().find(|segment| {
            let first_page = segment.offset & !(PAGE_BYTES - 1);
            segment.kind == PT_LOAD
                && (first_page..segment.offset.saturating_add(segment.file_bytes))
                    .contains(&mapping.offset)
                && (segment.flags & object::elf::PF_X != 0) == mapping.executable
        })?;
        let file_start = mapping.start.wrapping_sub(mapping.offset);
        Some(file_start.wrapping_sub(segment.address.wrapping_sub(segment.offset)))
    }
}

impl From<&ProgramHeader64<LE>> for Segment {
    fn from(header: &ProgramHeader64<LE>) -> Self {
        Self {
            kind: header.p_type.get(LE),
            flags: header.p_flags.get(LE),
            offset: header.p_offset.get(LE),
            address: header.p_vaddr.get(LE),
            file_bytes: header.p_filesz.get(LE),
            memory_bytes: header.p_memsz.get(LE),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::this_process;

    fn mapping_of(address: u64) -> Mapping {
        let mappings = this_process().mappings().unwrap();
        Mapping::at(&mappings, address).unwrap().clone()
    }

    #[test]
    fn finds_a_function_where_the_loader_put_it() {
        let getpid = libc::getpid as *const () as u64;
        let libc = mapping_of(getpid);
        let elf = Elf::read(&this_process().open_mapped(&libc).unwrap()).unwrap();
        assert_eq!(
            elf.bias(&libc).unwrap() + elf.symbol("getpid").unwrap(),
            getpid
        );
        assert_eq!(elf.symbol("getpi"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn damaged_tables_never_panic(
            damage in prop::collection::vec((any::<bool>(), 0..2048_u64, any::<u64>()), 1..24),
        ) {
            let libc = mapping_of(libc::getpid as *const () as u64);
            let mut file = tempfile::tempfile().unwrap();
            let length = io::copy(&mut File::open(&libc.path).unwrap(), &mut file).unwrap();
            for (in_sections, at, value) in damage {
                // Headers are at the start, and the section table is at the end.
                let at = if in_sections { length - 8 - 2 * at } else { at };
                file.write_all_at(&value.to_le_bytes(), at).unwrap();
            }
            if let Ok(elf) = Elf::read(&file) {
                prop_assert!(elf.symbols().all(|symbol| symbol.name.len() < MAX_NAME_BYTES));
                elf.bias(&libc);
            }
        }
    }
}
