//! The kernels that a code object exports, read through its dynamic section, which is all that a
//! loaded image has. The bytes are the target's: each table is read under a cap.

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::FileHeader as _;
use object::{LittleEndian as LE, Pod, pod};

use crate::source::code_objects::Stored;
use hsatop_target::Memory;

const MAX_SEGMENTS: u64 = 64;
const MAX_DYNAMIC_ENTRIES: u64 = 64;
const MAX_SYMBOLS: u64 = 1 << 18;
const SYMBOLS_AT_ONCE: u64 = 512;
const SYMBOL_BYTES: u64 = size_of::<Sym64<LE>>() as u64;
/// Most names are short, so that is tried first.
const NAME_BYTES: [u64; 2] = [512, 128 << 10];

pub(super) enum Image<'a> {
    /// In the target's memory, from this address on.
    Loaded(&'a Memory, u64),
    /// The file or buffer that it was loaded from.
    Stored(&'a Stored),
}

/// A kernel's symbol, and where an image says so.
pub(super) struct Export {
    pub(super) symbol: String,
    /// The link-time addresses and the bytes of its entry and of its name.
    pub(super) evidence: [(u64, Vec<u8>); 2],
}

struct Tables<'a> {
    image: &'a Image<'a>,
    segments: Vec<ProgramHeader64<LE>>,
}

impl Image<'_> {
    /// The kernel whose descriptor has this link-time address.
    pub(super) fn kernel_at(&self, address: u64) -> Option<Export> {
        let header: FileHeader64<LE> = entries(self.read(0, 64)?)?.pop()?;
        if !header.is_supported() || header.e_machine(LE) != elf::EM_AMDGPU {
            return None;
        }
        let bytes = u64::from(header.e_phnum(LE)).min(MAX_SEGMENTS)
            * size_of::<ProgramHeader64<LE>>() as u64;
        let segments = entries(self.read(header.e_phoff(LE), bytes)?)?;
        Tables {
            image: self,
            segments,
        }
        .kernel_at(address)
    }

    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        match *self {
            Self::Loaded(memory, base) => memory.bytes(base.checked_add(offset)?, length as usize),
            Self::Stored(stored) => stored.read(offset, length),
        }
        .ok()
    }
}

impl Tables<'_> {
    fn kernel_at(&self, address: u64) -> Option<Export> {
        let dynamic = self.dynamic()?;
        let value = |tag: i64| {
            let entry = dynamic.iter().find(|entry| entry.d_tag.get(LE) == tag)?;
            Some(entry.d_val.get(LE))
        };
        let (symbols, names) = (value(elf::DT_SYMTAB)?, value(elf::DT_STRTAB)?);
        // The linker puts the hash tables and the names after the symbols.
        let following = [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_STRTAB]
            .into_iter()
            .filter_map(value);
        let end = following.filter(|&table| table > symbols).min()?;
        let count = ((end - symbols) / SYMBOL_BYTES).min(MAX_SYMBOLS);
        for first in (0..count).step_by(SYMBOLS_AT_ONCE as usize) {
            let start = symbols + first * SYMBOL_BYTES;
            let batch = self.read(start, (count - first).min(SYMBOLS_AT_ONCE) * SYMBOL_BYTES)?;
            let batch: Vec<Sym64<LE>> = entries(batch)?;
            let is_it = |entry: &Sym64<LE>| {
                entry.st_value.get(LE) == address && entry.st_type() == elf::STT_OBJECT
            };
            if let Some(place) = batch.iter().position(is_it) {
                let offset = u64::from(batch[place].st_name.get(LE));
                let name = self.name(
                    names.checked_add(offset)?,
                    value(elf::DT_STRSZ)?.checked_sub(offset)?,
                )?;
                let entry = (
                    start + place as u64 * SYMBOL_BYTES,
                    pod::bytes_of(&batch[place]).to_vec(),
                );
                return Some(Export {
                    symbol: String::from_utf8_lossy(name.strip_suffix(b".kd\0")?).into_owned(),
                    evidence: [entry, (names + offset, name)],
                });
            }
        }
        None
    }

    fn dynamic(&self) -> Option<Vec<Dyn64<LE>>> {
        let segment = self
            .segments
            .iter()
            .find(|s| s.p_type.get(LE) == elf::PT_DYNAMIC)?;
        let entry_bytes = size_of::<Dyn64<LE>>() as u64;
        let count = (segment.p_filesz.get(LE) / entry_bytes).min(MAX_DYNAMIC_ENTRIES);
        entries(self.read(segment.p_vaddr.get(LE), count * entry_bytes)?)
    }

    /// With its terminator. The table ends after `room` bytes.
    fn name(&self, address: u64, room: u64) -> Option<Vec<u8>> {
        NAME_BYTES.into_iter().find_map(|length| {
            let bytes = self.read(address, length.min(room))?;
            Some(bytes[..=bytes.iter().position(|&byte| byte == 0)?].to_vec())
        })
    }

    /// By link-time address.
    fn read(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let in_file = |segment: &ProgramHeader64<LE>| {
            let within = address.checked_sub(segment.p_vaddr.get(LE))?;
            let is_loaded =
                segment.p_type.get(LE) == elf::PT_LOAD && within < segment.p_filesz.get(LE);
            segment
                .p_offset
                .get(LE)
                .checked_add(within)
                .filter(|_| is_loaded)
        };
        let offset = self.segments.iter().find_map(in_file)?;
        match self.image {
            Image::Loaded(..) => self.image.read(address, length),
            Image::Stored(_) => self.image.read(offset, length),
        }
    }
}

fn entries<T: Pod>(bytes: Vec<u8>) -> Option<Vec<T>> {
    Some(pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use hsatop_target::Target;
    use test_support::seeded;

    const DESCRIPTOR: u64 = 0x1c0;

    /// One segment, a dynamic section at 176, two symbols at 224 and their names at 272.
    fn code_object() -> Vec<u8> {
        let header = [0x01_0102_464c_457f, 0, 0x1_00e0_0003, 0, 64, 0, 56 << 48, 2];
        let segments = [1, 0, 0, 0, 512, 512, 0, 2, 176, 176, 0, 48, 48, 0];
        let dynamic = [6, 224, 5, 272, 10, 16];
        let symbols = [0, 0, 0, 0x11 << 32 | 1, DESCRIPTOR, 64];
        let words = [&header[..], &segments, &dynamic, &symbols].concat();
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.extend(b"\0saxpy.kd\0");
        bytes.resize(512, 0);
        bytes
    }

    /// By a URI that claims `size` bytes.
    fn kernel_at(bytes: &[u8], size: u64, address: u64) -> Option<Export> {
        let uri = format!("memory://1#offset={:p}&size={size}", bytes.as_ptr());
        let stored = Stored::open(&Target::open(std::process::id()).unwrap(), &uri).unwrap();
        Image::Stored(&stored).kernel_at(address)
    }

    #[test]
    fn names_only_the_address_of_a_descriptor() {
        let bytes = code_object();
        assert_eq!(kernel_at(&bytes, 512, DESCRIPTOR).unwrap().symbol, "saxpy");
        assert!(kernel_at(&bytes, 512, DESCRIPTOR + 64).is_none());
    }

    #[test]
    fn only_the_tables_of_a_huge_code_object_are_read() {
        let export = kernel_at(&code_object(), 1 << 40, DESCRIPTOR);
        assert_eq!(export.unwrap().symbol, "saxpy");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_name_from_a_damaged_image_is_one_that_it_holds(
            damage in prop::collection::vec((0..36_usize, prop_oneof![0..600_u64, any::<u64>(), Just(u64::MAX)]), 1..4),
        ) {
            let mut bytes = code_object();
            for (word, value) in damage {
                bytes[8 * word..][..8].copy_from_slice(&value.to_le_bytes());
            }
            if let Some(Export { evidence: [_, (_, name)], .. }) = kernel_at(&bytes, 512, DESCRIPTOR) {
                prop_assert!(bytes.windows(name.len()).any(|window| window == name));
            }
        }
    }
}
