//! What the dynamic section leads to. It is the only way to the symbols of a loaded image.

use object::elf::{self, Dyn64, Rela64, Sym64};
use object::{LittleEndian as LE, pod};

use super::ElfReader;

const MAX_ENTRIES: u64 = 256;
const MAX_SYMBOLS: u64 = 1 << 18;
const MAX_RELOCATIONS: u64 = 1 << 20;
const SYMBOLS_AT_ONCE: u64 = 512;
const SYMBOL_BYTES: u64 = size_of::<Sym64<LE>>() as u64;
/// Most names are short, so that length is tried first.
const NAME_BYTES: [u64; 2] = [512, 128 << 10];

pub struct DynamicSection<'a> {
    reader: &'a ElfReader<'a>,
    entries: Vec<Dyn64<LE>>,
}

/// Each part is its link-time address and its bytes.
pub struct DynamicSymbol {
    pub entry: (u64, Vec<u8>),
    /// With its terminator.
    pub name: (u64, Vec<u8>),
}

impl<'a> DynamicSection<'a> {
    pub fn of(reader: &'a ElfReader<'a>) -> Option<Self> {
        let segment = reader.segment(elf::PT_DYNAMIC)?;
        let count = (segment.file_bytes / size_of::<Dyn64<LE>>() as u64).min(MAX_ENTRIES);
        let entries = reader.table_at(segment.address, count).ok()?;
        Some(Self { reader, entries })
    }

    /// The data symbol with this link-time address. The table is read in pieces, up to that one.
    pub fn object_at(&self, address: u64) -> Option<DynamicSymbol> {
        let symbols = self.value(elf::DT_SYMTAB)?;
        // The table's size is not stated, but the linker puts one of these right after it.
        let following = [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_STRTAB].into_iter();
        let following = following.filter_map(|tag| self.value(tag));
        let end = following.filter(|&table| table > symbols).min()?;
        let count = ((end - symbols) / SYMBOL_BYTES).min(MAX_SYMBOLS);
        let is_it = |entry: &Sym64<LE>| {
            entry.st_value.get(LE) == address && entry.st_type() == elf::STT_OBJECT
        };
        for first in (0..count).step_by(SYMBOLS_AT_ONCE as usize) {
            let start = symbols + first * SYMBOL_BYTES;
            let batch = (self.reader).table_at(start, (count - first).min(SYMBOLS_AT_ONCE));
            let batch: Vec<Sym64<LE>> = batch.ok()?;
            if let Some(index) = batch.iter().position(is_it) {
                let bytes = pod::bytes_of(&batch[index]).to_vec();
                return Some(DynamicSymbol {
                    entry: (start + index as u64 * SYMBOL_BYTES, bytes),
                    name: self.name(batch[index].st_name.get(LE).into())?,
                });
            }
        }
        None
    }

    /// Each address at which the loader writes a pointer into the file, with that pointer.
    pub(crate) fn relative_relocations(&self) -> Option<impl Iterator<Item = (u64, u64)> + use<>> {
        let count = self.value(elf::DT_RELASZ)? / size_of::<Rela64<LE>>() as u64;
        let table = (self.reader).table_at(self.value(elf::DT_RELA)?, count.min(MAX_RELOCATIONS));
        let is_relative = |it: &Rela64<LE>| it.r_info.get(LE) == u64::from(elf::R_X86_64_RELATIVE);
        let relative = table.ok()?.into_iter().filter(is_relative);
        Some(relative.map(|it| (it.r_offset.get(LE), it.r_addend.get(LE) as u64)))
    }

    fn name(&self, offset: u64) -> Option<(u64, Vec<u8>)> {
        let address = self.value(elf::DT_STRTAB)?.checked_add(offset)?;
        let room = self.value(elf::DT_STRSZ)?.checked_sub(offset)?;
        NAME_BYTES.into_iter().find_map(|length| {
            let mut bytes = self.reader.bytes_at(address, length.min(room)).ok()?;
            bytes.truncate(memchr::memchr(0, &bytes)? + 1);
            Some((address, bytes))
        })
    }

    fn value(&self, tag: i64) -> Option<u64> {
        let entry = self.entries.iter().find(|it| it.d_tag.get(LE) == tag)?;
        Some(entry.d_val.get(LE))
    }
}
