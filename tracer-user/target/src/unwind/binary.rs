//! The unwind tables and the function names of one program or library.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, Sym64};
use object::read::elf::Sym;

use crate::{ElfReader, Mapping, Segment, UnwindTables};
use hsatop_event::text::demangle;

/// A larger symbol table is left unread, and frames then have no names.
const MAX_SYMBOLS_BYTES: u64 = 128 << 20;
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
        let elf = ElfReader::new(file).ok()?;
        let table = elf.symbol_table(&[SHT_SYMTAB, SHT_DYNSYM]).ok().flatten();
        let table = table.filter(|table| table.bytes <= MAX_SYMBOLS_BYTES);
        let symbols_bytes = table.as_ref().map_or(0, |table| table.bytes);
        let unwind = match UnwindTables::read(&elf, room.checked_sub(symbols_bytes)?) {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => return None,
            tables => tables.unwrap_or_default(),
        };
        let symbols = table.as_ref().and_then(|table| elf.symbols(table).ok());
        Some(Self {
            bytes: symbols_bytes + unwind.bytes(),
            unwind,
            functions: functions(&symbols.unwrap_or_default()),
            names_offset: table.map_or(0, |table| table.names_offset),
            segments: elf.segments,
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

pub(super) fn readable(symbol: &str) -> String {
    let name = demangle(symbol);
    match name.len() {
        ..=LONGEST_NAME => name,
        _ => format!("{}…", &name[..name.floor_char_boundary(LONGEST_NAME)]),
    }
}

fn functions(symbols: &[Sym64<LE>]) -> Vec<Function> {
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
    functions
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;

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
