//! Tells hsatop which code objects are loaded and unloaded.

#![expect(unsafe_code, reason = "calls the runtime's loader extension")]

use std::fs::File;
use std::mem::transmute;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::code::{HEAD_WORDS, LOAD_TAG, Load, MAX_SENT_BYTES, PART_TAG, UNLOAD_TAG};
use tracer_common::ring::text_words;

use crate::process::Process;
use crate::runtime::Runtime;

/// `hsa_ven_amd_loader_loaded_code_object_info_t`.
mod info {
    pub const AGENT: u32 = 3;
    pub const STORAGE_BASE: u32 = 5;
    pub const STORAGE_SIZE: u32 = 6;
    pub const LOAD_BASE: u32 = 9;
    pub const LOAD_SIZE: u32 = 10;
    pub const URI_LENGTH: u32 = 11;
    pub const URI: u32 = 12;
}

const PART_BYTES: usize = 1 << 17;
const MAX_URI_BYTES: u64 = 1 << 15;
const LIST_ATTEMPTS: usize = 8;

/// `hsa_ven_amd_loader_segment_descriptor_t`, whose second word is the executable.
type Segment = [u64; 8];
type Visit = extern "C" fn(u64, u64, &mut Vec<u64>) -> u32;

/// The start of `hsa_ven_amd_loader_1_03_pfn_t`.
#[repr(C)]
struct Loader {
    host_address: unsafe extern "C" fn(u64, &mut *const u8) -> u32,
    segments: unsafe extern "C" fn(*mut Segment, &mut usize) -> u32,
    _executable_at: usize,
    iterate_objects: unsafe extern "C" fn(u64, Visit, &mut Vec<u64>) -> u32,
    object_info: unsafe extern "C" fn(u64, u32, *mut u8) -> u32,
}

/// Reports what was loaded before the attach. hsatop reads those binaries by itself.
pub fn list(process: &Process, runtime: &Runtime) {
    let Some(loader) = Loader::of(runtime) else {
        return;
    };
    for executable in loader.executables() {
        for object in loader.objects(executable) {
            loader.report(process, executable, object);
        }
    }
}

pub fn loaded(process: &Process, runtime: &Runtime, executable: u64) {
    let Some(loader) = Loader::of(runtime) else {
        return;
    };
    for object in loader.objects(executable) {
        let [address, size] =
            [info::STORAGE_BASE, info::STORAGE_SIZE].map(|i| loader.word(object, i));
        if size <= MAX_SENT_BYTES {
            send_binary(process, address, size as usize);
        }
        loader.report(process, executable, object);
    }
}

pub fn unloading(process: &Process, _: &Runtime, executable: u64) {
    announce(process, UNLOAD_TAG, &[process.now(), executable]);
}

fn announce(process: &Process, tag: u8, words: &[u64]) {
    if !process.emit_vital(tag, words) {
        process
            .header
            .totals
            .lost_code_objects
            .fetch_add(1, Relaxed);
    }
}

/// The application may have freed the binary already, so the kernel does the reading.
fn send_binary(process: &Process, address: u64, size: usize) -> Option<()> {
    let mut binary = vec![0; size];
    let memory = File::open("/proc/thread-self/mem").ok()?;
    memory.read_exact_at(&mut binary, address).ok()?;
    for (part, offset) in binary.chunks(PART_BYTES).zip((0..).step_by(PART_BYTES)) {
        let words: Vec<u64> = [offset].into_iter().chain(text_words(part)).collect();
        process.emit(PART_TAG, &words).then_some(())?;
    }
    Some(())
}

// The caller's lock keeps the runtime open and its executables alive.
impl Loader {
    fn of(runtime: &Runtime) -> Option<Self> {
        let functions = *runtime.loader.first_chunk()?;
        // SAFETY: these are the runtime's functions in the table's order, and none is null.
        (!functions.contains(&0)).then(|| unsafe { transmute::<[usize; 5], Self>(functions) })
    }

    /// `iterate_executables` would call back under the loader's lock, and with null handles.
    fn executables(&self) -> Vec<u64> {
        let read = |_| {
            let mut count = 0;
            // SAFETY: a count of zero asks only for the count.
            unsafe { (self.segments)(null_mut(), &mut count) };
            let mut segments = vec![[0; 8]; count];
            // SAFETY: it fails, writing nothing, unless there are still `count` of them.
            let is_read =
                count == 0 || unsafe { (self.segments)(segments.as_mut_ptr(), &mut count) } == 0;
            is_read.then_some(segments)
        };
        let segments = (0..LIST_ATTEMPTS).find_map(read).unwrap_or_default();
        let mut executables: Vec<u64> = segments.iter().map(|segment| segment[1]).collect();
        executables.dedup();
        executables
    }

    fn objects(&self, executable: u64) -> Vec<u64> {
        extern "C" fn keep(_executable: u64, object: u64, objects: &mut Vec<u64>) -> u32 {
            objects.push(object);
            0
        }
        let mut objects = Vec::new();
        // SAFETY: the executable is alive, and `keep` gets `objects` back.
        unsafe { (self.iterate_objects)(executable, keep, &mut objects) };
        objects
    }

    /// Zero if the runtime does not know it.
    fn word(&self, object: u64, attribute: u32) -> u64 {
        let mut value = 0_u64;
        // SAFETY: no attribute but the URI is longer than a word.
        unsafe { (self.object_info)(object, attribute, (&raw mut value).cast()) };
        value
    }

    fn uri(&self, object: u64) -> Vec<u8> {
        let length @ 1..MAX_URI_BYTES = self.word(object, info::URI_LENGTH) else {
            return Vec::new();
        };
        let mut uri = vec![0; length as usize + 1];
        // SAFETY: there is room for the URI and a terminator.
        unsafe { (self.object_info)(object, info::URI, uri.as_mut_ptr()) };
        uri.pop();
        uri
    }

    fn head(&self, base: u64, bytes: u64) -> [u64; HEAD_WORDS] {
        let mut head = [0; HEAD_WORDS];
        let mut copy = std::ptr::null();
        // SAFETY: the loader keeps a copy of each image in host memory, `bytes` long.
        unsafe {
            if (self.host_address)(base, &mut copy) == 0 && !copy.is_null() {
                let length = size_of_val(&head).min(bytes as usize);
                copy.copy_to_nonoverlapping(head.as_mut_ptr().cast(), length);
            }
        }
        head
    }

    fn report(&self, process: &Process, executable: u64, object: u64) {
        let [agent, base, bytes] =
            [info::AGENT, info::LOAD_BASE, info::LOAD_SIZE].map(|i| self.word(object, i));
        let load = Load {
            executable,
            agent,
            base,
            bytes,
            head: self.head(base, bytes),
        };
        let uri = self.uri(object);
        let words: Vec<u64> = ([process.now()].into_iter())
            .chain(load.words())
            .chain(text_words(&uri))
            .collect();
        announce(process, LOAD_TAG, &words);
    }
}
