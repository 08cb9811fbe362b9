//! From the kernel object in a packet to the id of a name that hsatop has been sent.

#![expect(unsafe_code, reason = "calls the runtime and reads kernel descriptors")]

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::record::{self, NONE, UNKNOWN_KERNEL};
use tracer_common::ring::text_words;

use crate::hsa::{SUCCESS, call_address, info};
use crate::process::Process;
use crate::runtime::Runtime;
use crate::sys;

const TABLE_BITS: u32 = 17;
const ID_BITS: u32 = 22;
/// In a place whose address has been unloaded.
const FORGOTTEN: u32 = (1 << ID_BITS) - 1;
const LONGEST_SYMBOL: usize = 250_000;

/// Places in the loader's table.
const QUERY_HOST_ADDRESS: usize = 0;
const QUERY_EXECUTABLE: usize = 2;

const SYMBOL_TYPE: u32 = 0;
const SYMBOL_NAME_LENGTH: u32 = 1;
const SYMBOL_NAME: u32 = 2;
const SYMBOL_AGENT: u32 = 20;
const SYMBOL_KERNEL_OBJECT: u32 = 22;
const TYPE_KERNEL: u64 = 1;

/// An open-addressed table that hooks read without a lock. A descriptor is 64-byte aligned and
/// a GPU address has 48 bits, so an address and an id fit in one word.
pub struct Kernels(Box<[AtomicU64; 1 << TABLE_BITS]>);

impl Kernels {
    pub fn new() -> Self {
        Self(sys::zeroed_words())
    }

    #[inline(always)]
    pub fn get(&self, object: u64) -> Option<u32> {
        let entry = is_descriptor(object).then(|| self.place(object).1)?;
        Some(entry as u32 & FORGOTTEN).filter(|&id| entry != 0 && id != FORGOTTEN)
    }

    /// Where `object` is or would go, and what is there. The table is never more than half full.
    #[inline(always)]
    fn place(&self, object: u64) -> (&AtomicU64, u64) {
        let mut index = sys::spread(object, TABLE_BITS);
        loop {
            let place = &self.0[index % (1 << TABLE_BITS)];
            let entry = place.load(Acquire);
            if entry == 0 || entry >> ID_BITS == object >> 6 {
                return (place, entry);
            }
            index += 1;
        }
    }

    /// Whether that took a new place.
    pub(crate) fn set(&self, object: u64, id: u32) -> bool {
        let (place, entry) = self.place(object);
        place.store(object >> 6 << ID_BITS | u64::from(id), Release);
        entry == 0
    }

    fn forget(&self, object: u64) {
        if self.get(object).is_some() {
            self.set(object, FORGOTTEN);
        }
    }

    pub fn forget_all(&self) {
        for place in self.0.iter().filter(|place| place.load(Relaxed) != 0) {
            place.store(0, Relaxed);
        }
    }
}

/// What the slow path remembers.
#[derive(Default)]
pub struct Symbols {
    /// For each executable that has been dispatched from, its symbols by kernel object.
    executables: BTreeMap<u64, BTreeMap<u64, u64>>,
    /// By a hash of the record, so that a kernel that is loaded again keeps its id.
    ids: BTreeMap<u64, u32>,
    unknown: Vec<u64>,
    places_used: usize,
}

#[inline]
pub fn kernel_id(process: &Process, object: u64) -> u32 {
    if !is_descriptor(object) {
        return UNKNOWN_KERNEL;
    }
    (process.kernels.get(object)).unwrap_or_else(|| first_sight(process, object))
}

#[inline(always)]
fn is_descriptor(object: u64) -> bool {
    object != 0 && object & !((1 << 48) - 64) == 0
}

#[cold]
fn first_sight(process: &Process, object: u64) -> u32 {
    let id = process.with_runtime(|runtime| learn(process, runtime, object));
    id.flatten().unwrap_or(UNKNOWN_KERNEL)
}

/// `None` if the name could not be sent, in which case it is tried again next time.
fn learn(process: &Process, runtime: &mut Runtime, object: u64) -> Option<u32> {
    let id = match find_symbol(runtime, object) {
        Some(symbol) => send_name(process, runtime, object, symbol)?,
        None => {
            runtime.symbols.unknown.push(object);
            UNKNOWN_KERNEL
        }
    };
    let symbols = &mut runtime.symbols;
    symbols.places_used += usize::from(process.kernels.set(object, id));
    if symbols.places_used >= 1 << (TABLE_BITS - 1) {
        process.kernels.forget_all();
        symbols.unknown.clear();
        symbols.places_used = 0;
    }
    Some(id)
}

/// An address that meant nothing may now be a kernel.
pub fn executable_frozen(process: &Process, runtime: &mut Runtime) {
    for object in runtime.symbols.unknown.drain(..) {
        process.kernels.forget(object);
    }
}

/// Its addresses will recur.
pub fn executable_ending(process: &Process, runtime: &mut Runtime, executable: u64) {
    let symbols = runtime.symbols.executables.remove(&executable);
    for object in symbols.unwrap_or_default().into_keys() {
        process.kernels.forget(object);
    }
}

fn find_symbol(runtime: &mut Runtime, object: u64) -> Option<u64> {
    let executable = ask_loader(runtime, QUERY_EXECUTABLE, object)?;
    let symbols = runtime.symbols.executables.entry(executable);
    let symbols = symbols.or_insert_with(|| kernel_symbols(executable));
    symbols.get(&object).copied()
}

fn ask_loader(runtime: &Runtime, query: usize, address: u64) -> Option<u64> {
    let mut answer = 0_u64;
    // SAFETY: both queries compare the address with what is loaded, and write one word.
    let status = unsafe { call_address(runtime.loader[query], [address, &raw mut answer as u64]) };
    Some(answer).filter(|_| status as u32 == SUCCESS)
}

fn kernel_symbols(executable: u64) -> BTreeMap<u64, u64> {
    extern "C" fn push(_executable: u64, symbol: u64, symbols: &mut Vec<u64>) -> u32 {
        symbols.push(symbol);
        SUCCESS
    }
    let (callback, mut symbols) = (push as *const (), Vec::<u64>::new());
    // SAFETY: the application is dispatching from this executable, and the callback fits.
    unsafe {
        hsa!(hsa_executable_iterate_symbols(
            executable,
            callback,
            &raw mut symbols
        ))
    };
    symbols.retain(|&symbol| attribute(symbol, SYMBOL_TYPE) == Some(TYPE_KERNEL));
    let with_object = |symbol| Some((attribute(symbol, SYMBOL_KERNEL_OBJECT)?, symbol));
    symbols.into_iter().filter_map(with_object).collect()
}

fn send_name(process: &Process, runtime: &mut Runtime, object: u64, symbol: u64) -> Option<u32> {
    // The loader keeps a copy of the descriptor in host memory.
    // SAFETY: a descriptor is 64 aligned bytes, and its executable is in use.
    let descriptor = ask_loader(runtime, QUERY_HOST_ADDRESS, object)
        .filter(|&address| sys::is_readable(address))
        .map(|address| unsafe { (address as *const [u32; 16]).read_unaligned() });
    let word = |index: usize| descriptor.map_or(0, |words| words[index].into());
    let agent = attribute(symbol, SYMBOL_AGENT).and_then(|agent| runtime.agent_number(agent));
    let mut fields = record::Kernel {
        id: 0,
        has_descriptor: descriptor.is_some().into(),
        resources1: word(12),
        resources3: word(11),
        properties: word(14) & 0xffff,
        agent: agent.map_or(NONE, |agent| agent as u64),
    };
    let name = symbol_name(symbol)?;
    let mut hasher = DefaultHasher::new();
    (&name, fields.words()).hash(&mut hasher);
    let ids = &mut runtime.symbols.ids;
    if let Some(&id) = ids.get(&hasher.finish()) {
        return Some(id);
    }
    let id = Some(ids.len() as u32 + 1).filter(|&id| id < FORGOTTEN)?;
    fields.id = id.into();
    let words: Vec<u64> = fields
        .words()
        .into_iter()
        .chain(text_words(&name))
        .collect();
    process.emit_vital(record::Kernel::TAG, &words).then(|| {
        ids.insert(hasher.finish(), id);
        id
    })
}

fn symbol_name(symbol: u64) -> Option<Vec<u8>> {
    let length = attribute(symbol, SYMBOL_NAME_LENGTH)? as usize;
    let mut name = vec![0_u8; length + 1];
    // SAFETY: the symbol is live, and there is room for its name.
    unsafe {
        hsa!(hsa_executable_symbol_get_info(
            symbol,
            SYMBOL_NAME,
            name.as_mut_ptr()
        ))
    };
    name.truncate(length.min(LONGEST_SYMBOL));
    Some(name)
}

fn attribute(symbol: u64, name: u32) -> Option<u64> {
    // SAFETY: the symbol is live, and none of the attributes asked for is larger than a word.
    unsafe { info(id!(hsa_executable_symbol_get_info), symbol, name) }
}
