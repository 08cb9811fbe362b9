//! The runtime's loader: executables, their code objects, and their kernels.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use tracer_common::code::{self, HEAD_WORDS};

use super::call::{SUCCESS, call_address, hsa, id, info};
use super::life::Alive;
use crate::ffi::linux::is_readable;

const EXTENSION_LOADER: u32 = 0x201;

/// Places in `hsa_ven_amd_loader_1_03_pfn_t`.
const QUERY_HOST_ADDRESS: usize = 0;
const QUERY_SEGMENTS: usize = 1;
const QUERY_EXECUTABLE: usize = 2;
const ITERATE_OBJECTS: usize = 3;
const OBJECT_INFO: usize = 4;

/// `hsa_ven_amd_loader_loaded_code_object_info_t`.
const OBJECT_AGENT: u32 = 3;
const OBJECT_STORAGE_BASE: u32 = 5;
const OBJECT_STORAGE_SIZE: u32 = 6;
const OBJECT_LOAD_BASE: u32 = 9;
const OBJECT_LOAD_SIZE: u32 = 10;
const OBJECT_URI_LENGTH: u32 = 11;
const OBJECT_URI: u32 = 12;

/// `hsa_executable_symbol_info_t`.
const SYMBOL_TYPE: u32 = 0;
const SYMBOL_NAME_LENGTH: u32 = 1;
const SYMBOL_NAME: u32 = 2;
const SYMBOL_AGENT: u32 = 20;
const SYMBOL_KERNEL_OBJECT: u32 = 22;
const TYPE_KERNEL: u64 = 1;

const MAX_URI_BYTES: u64 = 1 << 15;
const LIST_ATTEMPTS: usize = 8;

/// It is reached only under our lock, for which the hook that destroys an executable waits.
pub struct Loader {
    /// Zero for a function that is absent.
    functions: [usize; 7],
    /// For each executable that has been dispatched from, its symbols by kernel object.
    symbols: RefCell<BTreeMap<u64, BTreeMap<u64, u64>>>,
}

/// An executable that exists during `'a`.
#[derive(Clone, Copy)]
pub struct Executable<'a>(u64, PhantomData<&'a ()>);

impl Executable<'_> {
    /// # Safety
    /// It must exist for as long as the result is used.
    pub unsafe fn from_handle(handle: u64) -> Self {
        Self(handle, PhantomData)
    }

    pub fn handle(self) -> u64 {
        self.0
    }
}

/// What the loader says of one loaded code object.
pub struct LoadedCode {
    pub agent: u64,
    pub base: u64,
    pub bytes: u64,
    /// The first words of the loaded image.
    pub head: [u64; HEAD_WORDS],
    pub uri: Vec<u8>,
    /// The address and size of the binary that it was loaded from, which may have been freed.
    pub storage: (u64, u64),
}

/// What the loader says of one kernel.
pub struct KernelSymbol {
    /// `None` if the runtime would not say.
    pub name: Option<Vec<u8>>,
    pub agent: Option<u64>,
    pub descriptor: Option<[u32; 16]>,
    pub fingerprint: Option<u32>,
}

impl Loader {
    pub(super) fn new(_: Alive) -> Self {
        let mut functions = [0_usize; 7];
        let (bytes, table) = (size_of_val(&functions), &raw mut functions);
        // SAFETY: the runtime writes no more than the size that it is given.
        unsafe {
            hsa!(hsa_system_get_major_extension_table(
                EXTENSION_LOADER,
                1,
                bytes,
                table
            ))
        };
        let symbols = RefCell::default();
        Self { functions, symbols }
    }

    /// Whether this runtime has all the functions that listing code objects takes.
    fn can_list(&self) -> bool {
        !self.functions[..=OBJECT_INFO].contains(&0)
    }

    /// # Safety
    /// The arguments must be what the function in that place expects.
    unsafe fn call<const N: usize>(&self, place: usize, arguments: [u64; N]) -> bool {
        // SAFETY: the caller's promise.
        unsafe { call_address(self.functions[place], arguments) as u32 == SUCCESS }
    }

    /// `iterate_executables` would call back under the loader's lock, and with null handles. So
    /// they are taken from the list of segments, whose second word is the executable.
    pub fn executables(&self) -> Vec<Executable<'_>> {
        let read = |_| {
            let mut count = 0_usize;
            let count_place = &raw mut count as u64;
            // SAFETY: a count of zero asks only for the count.
            unsafe { self.call(QUERY_SEGMENTS, [0, count_place]) };
            let mut segments = vec![[0_u64; 8]; count];
            let arguments = [segments.as_mut_ptr() as u64, count_place];
            // SAFETY: it fails, writing nothing, unless there are still as many.
            let is_read = segments.is_empty() || unsafe { self.call(QUERY_SEGMENTS, arguments) };
            is_read.then_some(segments)
        };
        let attempts = if self.can_list() { LIST_ATTEMPTS } else { 0 };
        let segments = (0..attempts).find_map(read).unwrap_or_default();
        let mut handles: Vec<u64> = segments.iter().map(|segment| segment[1]).collect();
        handles.dedup();
        (handles.into_iter().map(|it| Executable(it, PhantomData))).collect()
    }

    pub fn code_objects(&self, executable: Executable) -> Vec<LoadedCode> {
        let mut objects = Vec::<u64>::new();
        let arguments = [
            executable.0,
            push as *const () as u64,
            &raw mut objects as u64,
        ];
        if self.can_list() {
            // SAFETY: the executable exists, and `push` gets the list back.
            unsafe { self.call(ITERATE_OBJECTS, arguments) };
        }
        objects.into_iter().map(|it| self.describe(it)).collect()
    }

    fn describe(&self, object: u64) -> LoadedCode {
        // Zero if the runtime does not know it.
        let word = |attribute: u32| {
            let mut value = 0_u64;
            let arguments = [object, attribute.into(), &raw mut value as u64];
            // SAFETY: the object is loaded, and no attribute but the URI is longer than a word.
            unsafe { self.call(OBJECT_INFO, arguments) };
            value
        };
        let mut uri = Vec::new();
        if let length @ 1..MAX_URI_BYTES = word(OBJECT_URI_LENGTH) {
            uri.resize(length as usize + 1, 0);
            let arguments = [object, OBJECT_URI.into(), uri.as_mut_ptr() as u64];
            // SAFETY: there is room for the URI and a terminator.
            unsafe { self.call(OBJECT_INFO, arguments) };
            uri.pop();
        }
        let (base, bytes) = (word(OBJECT_LOAD_BASE), word(OBJECT_LOAD_SIZE));
        let mut head = [0; HEAD_WORDS];
        if let Some(copy @ 1..) = self.query(QUERY_HOST_ADDRESS, base) {
            let length = size_of_val(&head).min(bytes as usize);
            // SAFETY: the loader keeps a copy of each image in host memory, `bytes` long.
            unsafe { (copy as *const u8).copy_to_nonoverlapping(head.as_mut_ptr().cast(), length) };
        }
        LoadedCode {
            agent: word(OBJECT_AGENT),
            base,
            bytes,
            head,
            uri,
            storage: (word(OBJECT_STORAGE_BASE), word(OBJECT_STORAGE_SIZE)),
        }
    }

    /// `place` is that of one of the two queries by address.
    fn query(&self, place: usize, address: u64) -> Option<u64> {
        let mut answer = 0_u64;
        // SAFETY: both queries compare the address with what is loaded, and write one word.
        unsafe { self.call(place, [address, &raw mut answer as u64]) }.then_some(answer)
    }

    /// `None` unless a loaded kernel has its descriptor at this address.
    pub fn kernel_at(&self, object: u64) -> Option<KernelSymbol> {
        let executable = self.query(QUERY_EXECUTABLE, object)?;
        let mut known = self.symbols.borrow_mut();
        let symbols = known.entry(executable);
        let symbol = *(symbols.or_insert_with(|| kernel_symbols(executable))).get(&object)?;
        // SAFETY: the loader keeps a copy of the 64-byte descriptor in host memory.
        let descriptor = (self.query(QUERY_HOST_ADDRESS, object))
            .filter(|&address| is_readable(address))
            .map(|address| unsafe { (address as *const [u32; 16]).read_unaligned() });
        Some(KernelSymbol {
            name: symbol_name(symbol),
            agent: symbol_attribute(symbol, SYMBOL_AGENT),
            descriptor,
            fingerprint: descriptor.and_then(|words| self.fingerprint(object, &words)),
        })
    }

    fn fingerprint(&self, object: u64, descriptor: &[u32; 16]) -> Option<u32> {
        let entry = code::entry_address(object, descriptor);
        let copy = self.query(QUERY_HOST_ADDRESS, entry)?;
        let is_in_copy = |&bytes: &u64| {
            let last = copy.wrapping_add(bytes - 1);
            self.query(QUERY_HOST_ADDRESS, entry.wrapping_add(bytes - 1)) == Some(last)
                && is_readable(last & !3)
        };
        let bytes = code::code_lengths().find(is_in_copy)?;
        (copy.is_multiple_of(4) && is_readable(copy)).then(|| {
            // SAFETY: both ends are in the loader's copy of an image, at most a page apart, and
            // no executable is destroyed while we hold the loader.
            let words =
                unsafe { std::slice::from_raw_parts(copy as *const u32, bytes as usize / 4) };
            code::fingerprint(descriptor, words)
        })
    }

    /// For an executable that is about to be destroyed. Gives its kernel objects, if any of them
    /// has been asked for.
    pub fn forget(&self, executable: u64) -> Vec<u64> {
        let symbols = self.symbols.borrow_mut().remove(&executable);
        symbols.unwrap_or_default().into_keys().collect()
    }

    /// Executables may have been destroyed while the hooks were out.
    pub(super) fn forget_all(&self) {
        self.symbols.take();
    }
}

extern "C" fn push(_executable: u64, handle: u64, handles: &mut Vec<u64>) -> u32 {
    handles.push(handle);
    SUCCESS
}

fn kernel_symbols(executable: u64) -> BTreeMap<u64, u64> {
    let (callback, mut symbols) = (push as *const (), Vec::<u64>::new());
    // SAFETY: the loader has just named this executable, and the callback fits.
    unsafe {
        hsa!(hsa_executable_iterate_symbols(
            executable,
            callback,
            &raw mut symbols
        ))
    };
    symbols.retain(|&symbol| symbol_attribute(symbol, SYMBOL_TYPE) == Some(TYPE_KERNEL));
    let with_object = |symbol| Some((symbol_attribute(symbol, SYMBOL_KERNEL_OBJECT)?, symbol));
    symbols.into_iter().filter_map(with_object).collect()
}

fn symbol_name(symbol: u64) -> Option<Vec<u8>> {
    let length = symbol_attribute(symbol, SYMBOL_NAME_LENGTH)? as usize;
    let mut name = vec![0_u8; length + 1];
    // SAFETY: the symbol is live, and there is room for its name.
    unsafe {
        hsa!(hsa_executable_symbol_get_info(
            symbol,
            SYMBOL_NAME,
            name.as_mut_ptr()
        ))
    };
    name.pop();
    Some(name)
}

fn symbol_attribute(symbol: u64, name: u32) -> Option<u64> {
    // SAFETY: the symbol is live, and none of the attributes asked for is larger than a word.
    unsafe { info(id!(hsa_executable_symbol_get_info), symbol, name) }
}
