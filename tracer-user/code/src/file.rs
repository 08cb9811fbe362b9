//! The functions of a code object.

use std::cell::OnceCell;
use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolIndex, SymbolKind};
use rustc_hash::FxHashMap;
use tracer_common::code::{FINGERPRINTED_BYTES, entry_address, fingerprint};

use hsatop_event::{CodeObjectBinary, GpuFunction, Kernel, text};
use hsatop_target::{FileLine, SourceLines};

/// What a function has beyond this is not listed.
const MAX_FUNCTION_BYTES: usize = 4 << 20;
const MAX_SYMBOL_BYTES: usize = 16 << 10;
const MAX_DEBUG_BYTES: u64 = 256 << 20;

pub struct CodeFile {
    binary: Arc<CodeObjectBinary>,
    pub hash: Arc<str>,
    /// In the order of their addresses.
    functions: Vec<Symbol>,
    /// Those of the kernels, by the address of their code.
    descriptors: FxHashMap<u64, [u32; 16]>,
    lines: OnceCell<Option<SourceLines>>,
}

struct Symbol {
    address: u64,
    /// Where its code is in the file.
    offset: usize,
    bytes: usize,
    index: SymbolIndex,
}

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// A stripped file has only the dynamic ones.
fn symbol_table<'a, 'b>(elf: &'b Elf<'a>) -> Option<impl object::ObjectSymbolTable<'a> + 'b> {
    elf.symbol_table().or_else(|| elf.dynamic_symbol_table())
}

impl CodeFile {
    /// A file that makes no sense has no functions.
    pub fn new(binary: Arc<CodeObjectBinary>) -> Self {
        let mut file = Self {
            hash: binary.hash.as_str().into(),
            binary: Arc::clone(&binary),
            functions: Vec::new(),
            descriptors: FxHashMap::default(),
            lines: OnceCell::new(),
        };
        file.read_symbols(&binary.bytes);
        file.functions.sort_by_key(|it| it.address);
        file.functions.dedup_by_key(|it| it.address);
        for place in 1..file.functions.len() {
            let next = file.functions[place].address;
            let function = &mut file.functions[place - 1];
            function.bytes = function.bytes.min((next - function.address) as usize);
        }
        file
    }

    fn read_symbols(&mut self, bytes: &[u8]) -> Option<()> {
        use object::ObjectSymbolTable as _;
        let elf = Elf::parse(bytes).ok()?;
        let rest_of_section = |section, address: u64| {
            let section = elf.section_by_index(section?).ok()?;
            let within = address.checked_sub(section.address())? as usize;
            let rest = section.data().ok()?.get(within..)?;
            Some((section.file_range()?.0 as usize + within, rest))
        };
        for symbol in symbol_table(&elf)?.symbols() {
            let (address, size) = (symbol.address(), symbol.size() as usize);
            match (
                symbol.kind(),
                rest_of_section(symbol.section_index(), address),
            ) {
                (SymbolKind::Text, Some((offset, rest))) => self.functions.push(Symbol {
                    address,
                    offset,
                    // Code that was written in assembly may state no size.
                    bytes: (rest.len().min(MAX_FUNCTION_BYTES))
                        .min(size.wrapping_sub(1).saturating_add(1)),
                    index: symbol.index(),
                }),
                (SymbolKind::Data, Some((_, rest)))
                    if let (64, Some(bytes)) = (size, rest.get(..64)) =>
                {
                    let descriptor = bytemuck::pod_read_unaligned(bytes);
                    self.descriptors
                        .insert(entry_address(address, &descriptor), descriptor);
                }
                _ => {}
            }
        }
        Some(())
    }

    pub fn binary(&self) -> &Arc<CodeObjectBinary> {
        &self.binary
    }

    fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        let after = self.functions.partition_point(|it| it.address <= address);
        (self.functions[..after].last()).filter(|it| address - it.address < it.bytes as u64)
    }

    /// The start of the function that has this address.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        self.symbol_at(address).map(|it| it.address)
    }

    fn name(elf: &Elf, symbol: &Symbol) -> Option<String> {
        use object::ObjectSymbolTable as _;
        let name = symbol_table(elf)?
            .symbol_by_index(symbol.index)
            .ok()?
            .name_bytes()
            .ok()?;
        Some(String::from_utf8_lossy(&name[..name.len().min(MAX_SYMBOL_BYTES)]).into_owned())
    }

    pub fn function_at(&self, address: u64, gfx: &str) -> Option<GpuFunction> {
        let found = self.symbol_at(address)?;
        let symbol = Self::name(&Elf::parse(&self.binary.bytes).ok()?, found)?;
        let code = self.descriptors.get(&found.address).map(|descriptor| {
            let words = self.binary.bytes[found.offset..].as_chunks().0.iter();
            let words = words.take(FINGERPRINTED_BYTES as usize / 4);
            fingerprint(
                descriptor,
                &Vec::from_iter(words.copied().map(u32::from_le_bytes)),
            )
        });
        Some(GpuFunction {
            code_object: Arc::clone(&self.hash),
            address: found.address,
            bytes: found.bytes as u64,
            function: text::demangle(&symbol).into(),
            symbol,
            code,
            gfx: gfx.to_owned(),
        })
    }

    /// The address of its code.
    pub fn entry_of(&self, kernel: &Kernel) -> Option<u64> {
        let elf = Elf::parse(&self.binary.bytes).ok()?;
        let is_it = |it: &&Symbol| Self::name(&elf, it).is_some_and(|name| name == kernel.symbol);
        self.functions.iter().find(is_it).map(|it| it.address)
    }

    pub(crate) fn code_of(&self, function: &GpuFunction) -> &[u8] {
        let symbol = self.symbol_at(function.address);
        symbol.map_or(&[], |it| &self.binary.bytes[it.offset..][..it.bytes])
    }

    /// As [`SourceLines::of_function`].
    pub(crate) fn lines_of(&self, addresses: &[u64]) -> Vec<[Option<FileLine>; 2]> {
        let read = || SourceLines::read(&&self.binary.bytes[..], MAX_DEBUG_BYTES);
        let lines = self.lines.get_or_init(read).as_ref();
        (lines.and_then(|it| it.of_function(addresses)))
            .unwrap_or_else(|| vec![[None, None]; addresses.len()])
    }
}
