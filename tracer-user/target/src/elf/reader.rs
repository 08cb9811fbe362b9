//! The headers and tables of an untrusted 64-bit ELF file.
//!
//! The file is read and never mapped, because its owner could truncate it. Only the tables that
//! are asked for are read, each under a cap, so a file costs little whatever size it claims.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::elf::{FileHeader64, PT_LOAD, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::FileHeader as _;
use object::{LittleEndian as LE, Pod, pod};

use super::Segment;
use crate::{ProcessMemory, invalid};

const MAX_TABLE_BYTES: u64 = 128 << 20;
const MAX_SEGMENTS: u16 = 1024;

/// Where an ELF file's bytes are.
pub trait ElfSource {
    fn read_range(&self, offset: u64, length: u64) -> io::Result<Vec<u8>>;

    /// Whether the segments lie at their link-time addresses, and not at their file offsets.
    fn is_loaded(&self) -> bool {
        false
    }
}

impl ElfSource for File {
    fn read_range(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }
}

impl ElfSource for &[u8] {
    fn read_range(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let rest = self.get(offset as usize..);
        let bytes = rest.and_then(|rest| rest.get(..length as usize));
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }
}

/// A shared object in a process's memory. It has segments, but no sections.
pub struct LoadedImage<'a> {
    pub memory: &'a ProcessMemory,
    pub base: u64,
}

impl ElfSource for LoadedImage<'_> {
    fn read_range(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let address = self.base.checked_add(offset);
        let address = address.ok_or(io::ErrorKind::InvalidInput)?;
        self.memory.bytes(address, length as usize)
    }

    fn is_loaded(&self) -> bool {
        true
    }
}

/// Where in the file a symbol table and its names are.
pub(crate) struct SymbolTable {
    offset: u64,
    pub(crate) bytes: u64,
    pub(crate) names_offset: u64,
    pub(crate) names_bytes: u64,
}

pub struct ElfReader<'a> {
    source: &'a dyn ElfSource,
    header: FileHeader64<LE>,
    pub segments: Vec<Segment>,
}

impl<'a> ElfReader<'a> {
    pub fn new(source: &'a dyn ElfSource) -> io::Result<Self> {
        let header = table::<FileHeader64<LE>>(source, 0, 1)?[0];
        if !header.is_supported() || !header.is_little_endian() {
            return Err(invalid("not a 64-bit little-endian ELF file"));
        }
        let count = header.e_phnum(LE).min(MAX_SEGMENTS).into();
        let programs: Vec<ProgramHeader64<LE>> = table(source, header.e_phoff(LE), count)?;
        Ok(Self {
            source,
            header,
            segments: programs.iter().map(Segment::from).collect(),
        })
    }

    /// `EM_X86_64`, `EM_AMDGPU` and the like.
    pub fn machine(&self) -> u16 {
        self.header.e_machine(LE)
    }

    /// The first segment of this kind.
    pub fn segment(&self, kind: u32) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    pub fn sections(&self) -> io::Result<Vec<SectionHeader64<LE>>> {
        let (offset, count) = (self.header.e_shoff(LE), self.header.e_shnum(LE));
        table(self.source, offset, count.into())
    }

    /// The first section with each of these names.
    pub(crate) fn sections_named<const N: usize>(
        &self,
        names: [&str; N],
    ) -> io::Result<[Option<SectionHeader64<LE>>; N]> {
        let sections = self.sections()?;
        let table = sections.get(usize::from(self.header.e_shstrndx(LE)));
        let table = table.ok_or_else(|| invalid("the sections have no names"))?;
        let table = read(self.source, table.sh_offset.get(LE), table.sh_size.get(LE))?;
        Ok(names.map(|name| {
            sections.iter().copied().find(|section| {
                let rest = table.get(section.sh_name.get(LE) as usize..);
                let rest = rest.and_then(|rest| rest.strip_prefix(name.as_bytes()));
                matches!(rest, Some([0, ..]))
            })
        }))
    }

    /// The table of the first of these section types that the file has.
    pub(crate) fn symbol_table(&self, kinds: &[u32]) -> io::Result<Option<SymbolTable>> {
        let sections = self.sections()?;
        let of_kind = |&kind| sections.iter().find(|it| it.sh_type.get(LE) == kind);
        let Some(symbols) = kinds.iter().find_map(of_kind) else {
            return Ok(None);
        };
        let names = sections.get(symbols.sh_link.get(LE) as usize);
        let names = names.ok_or_else(|| invalid("the symbol table has no names"))?;
        Ok(Some(SymbolTable {
            offset: symbols.sh_offset.get(LE),
            bytes: symbols.sh_size.get(LE),
            names_offset: names.sh_offset.get(LE),
            names_bytes: names.sh_size.get(LE),
        }))
    }

    pub(crate) fn symbols(&self, of: &SymbolTable) -> io::Result<Vec<Sym64<LE>>> {
        let count = of.bytes / size_of::<Sym64<LE>>() as u64;
        table(self.source, of.offset, count)
    }

    /// How many bytes the file has for the segment at this link-time address, from there on.
    pub(crate) fn bytes_left_at(&self, address: u64) -> u64 {
        self.locate(address).map_or(0, |(_, left)| left)
    }

    pub(crate) fn bytes_at(&self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        let place = self.locate(address);
        let (offset, _) = place.ok_or_else(|| invalid("an ELF table is in no segment"))?;
        read(self.source, offset, length)
    }

    pub(crate) fn table_at<T: Pod>(&self, address: u64, count: u64) -> io::Result<Vec<T>> {
        entries(&self.bytes_at(address, length_of::<T>(count))?)
    }

    /// Where the source has this link-time address, and how much of its segment is left.
    fn locate(&self, address: u64) -> Option<(u64, u64)> {
        let mut loads = self.segments.iter().filter(|it| it.kind == PT_LOAD);
        loads.find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            let left = segment.file_bytes.checked_sub(within)?;
            let offset = match self.source.is_loaded() {
                true => address,
                false => segment.offset.checked_add(within)?,
            };
            (left > 0).then_some((offset, left))
        })
    }
}

fn table<T: Pod>(source: &dyn ElfSource, offset: u64, count: u64) -> io::Result<Vec<T>> {
    entries(&read(source, offset, length_of::<T>(count))?)
}

fn length_of<T>(count: u64) -> u64 {
    count.saturating_mul(size_of::<T>() as u64)
}

fn read(source: &dyn ElfSource, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    match length {
        0 => Ok(Vec::new()),
        1..=MAX_TABLE_BYTES => source.read_range(offset, length),
        _ => Err(invalid("an ELF table is larger than 128 MiB")),
    }
}

fn entries<T: Pod>(bytes: &[u8]) -> io::Result<Vec<T>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let entries = pod::slice_from_all_bytes(bytes);
    Ok(entries.map_err(|()| invalid("bad ELF table"))?.to_vec())
}
