//! Names a kernel from its loaded code object, which keeps its ELF header and dynamic symbols.

const PAGE_BYTES: usize = 4096;
const PT_DYNAMIC: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;

pub struct Symbol<'a> {
    /// Without `.kd`.
    pub name: &'a [u8],
    pub code_object_version: u8,
}

/// The kernel whose descriptor is at `offset` in `mapping`.
pub fn find(mapping: &[u8], offset: usize) -> Option<Symbol<'_>> {
    let mut pages = (0..=offset / PAGE_BYTES)
        .rev()
        .map(|page| page * PAGE_BYTES);
    let base = pages.find(|page| mapping[*page..].starts_with(b"\x7fELF"))?;
    let image = Image(&mapping[base..]);
    let name = image.descriptor_at((offset - base) as u64)?;
    Some(Symbol {
        name,
        code_object_version: image.number(8, 1)? as u8 + 2,
    })
}

struct Image<'a>(&'a [u8]);

impl<'a> Image<'a> {
    fn number(&self, at: u64, bytes: usize) -> Option<u64> {
        let bytes = self.0.get(at as usize..)?.get(..bytes)?;
        Some(
            bytes
                .iter()
                .rev()
                .fold(0, |value, byte| value << 8 | u64::from(*byte)),
        )
    }

    fn dynamic(&self, tag: u64) -> Option<u64> {
        let (first, count) = (self.number(32, 8)?, self.number(56, 2)?);
        let mut segments = (0..count).map(|index| first + 56 * index);
        let segment = segments.find(|segment| self.number(*segment, 4) == Some(PT_DYNAMIC))?;
        let (start, bytes) = (self.number(segment + 16, 8)?, self.number(segment + 40, 8)?);
        let entry = (start..start + bytes)
            .step_by(16)
            .find(|entry| self.number(*entry, 8) == Some(tag))?;
        self.number(entry + 8, 8)
    }

    fn descriptor_at(&self, address: u64) -> Option<&'a [u8]> {
        let (symbols, strings) = (self.dynamic(DT_SYMTAB)?, self.dynamic(DT_STRTAB)?);
        let count = self.number(self.dynamic(DT_HASH)? + 4, 4)?;
        (0..count)
            .map(|index| symbols + 24 * index)
            .filter(|symbol| self.number(symbol + 8, 8) == Some(address))
            .find_map(|symbol| {
                let name = self.0.get((strings + self.number(symbol, 4)?) as usize..)?;
                name.split(|byte| *byte == 0).next()?.strip_suffix(b".kd")
            })
    }
}
