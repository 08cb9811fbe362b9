//! Turning timestamps on for queues that are already in use.
//!
//! Firmware reads the profiling bit when it maps a queue. Setting the queue's priority to what it
//! is already has the driver map it again. The CU mask would do too, but ROCm 7 does not remember
//! it, and may abort when asked for it.

use std::fs::File;
use std::io::{BufRead, BufReader};

use tracer_common::PAGE_BYTES;
use tracer_common::hsa::queue::{
    DOORBELL, PROFILING, PROPERTIES, READ_INDEX, READ_INDEX_OFFSET, SLOTS,
};

use super::call::{SUCCESS, hsa};
use super::queue_object::QueueObject;
use super::runtime::Rocr;
use crate::ffi::linux;

/// Values of `hsa_amd_queue_priority_t`.
const LOW: u32 = 0;
const NORMAL: u32 = 1;
const HIGH: u32 = 2;

/// A queue's structure starts a mapping of its own, unless Linux has merged a few.
const MAX_MAPPING_BYTES: u64 = 64 << 10;
const MAX_PAGES: usize = 8192;
/// Of the queues that ROCr makes for itself.
const INTERNAL_SLOTS: u32 = 64;

/// False if the queue could not be mapped again.
///
/// # Safety
/// The queue must exist.
pub(super) unsafe fn start_on(queue: u64, object: &QueueObject) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        hsa!(hsa_amd_profiling_set_profiler_enabled(queue, 1));
        remap(queue, object)
    }
}

/// Turns timestamps on for copies. That stays on afterwards: it has no getter, and HIP remembers
/// having set it.
///
/// Copies within a GPU run on a queue of ROCr's own, which no call reveals. It is recognised
/// as the queue whose profiling bit this call sets.
pub fn start_profiling_copies(_: &Rocr) {
    let mut queues = small_queues();
    queues.retain(|&queue| is_profiling(queue) == Some(false));
    // SAFETY: it takes a flag.
    unsafe { hsa!(hsa_amd_profiling_async_copy_enable(true)) };
    queues.retain(|&queue| is_profiling(queue) == Some(true));
    for queue in queues {
        // SAFETY: ROCr's own queues live as long as it does.
        unsafe {
            let doorbell = linux::probe_word(queue + DOORBELL as u64);
            remap(queue, &QueueObject::after(doorbell.unwrap_or(0)));
        }
    }
}

/// No call gives the priority, and releases store it by different numberings. So the likeliest is
/// set first, and the others only if the object then holds another value than it did.
///
/// # Safety
/// The queue must be live.
unsafe fn remap(queue: u64, object: &QueueObject) -> bool {
    let Some(priority) = object.priority() else {
        return false;
    };
    let [likeliest, second, third] = match priority.stored {
        ..0 => [LOW, NORMAL, HIGH],
        0 | 1 => [NORMAL, LOW, HIGH],
        _ => [HIGH, NORMAL, LOW],
    };
    // SAFETY: the caller's promise.
    let set = |level| unsafe { hsa!(hsa_amd_queue_set_priority(queue, level)) } == SUCCESS;
    let restores = |level| set(level) && priority.is_unchanged();
    restores(likeliest) || restores(second) || restores(third) || set(likeliest)
}

/// Any of these pages may be unmapped at any time, so fields are only ever compared.
fn holds(queue: u64, offset: usize, value: u32) -> bool {
    linux::holds(queue + offset as u64, value) == Some(true)
}

fn is_profiling(queue: u64) -> Option<bool> {
    let properties = (0..32).find(|&bits| holds(queue, PROPERTIES, bits))?;
    Some(properties & PROFILING != 0)
}

fn small_queues() -> Vec<u64> {
    let Ok(maps) = File::open("/proc/self/maps") else {
        return Vec::new();
    };
    let lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
    let pages = lines.filter_map(|line| candidate_pages(std::str::from_utf8(&line).ok()?));
    (pages.flatten().take(MAX_PAGES))
        .filter(|&page| holds(page, READ_INDEX_OFFSET, READ_INDEX as u32))
        .filter(|&page| holds(page, SLOTS, INTERNAL_SLOTS))
        .collect()
}

/// Queues are in anonymous memory or the GPU's. Reading any other device could have effects.
fn candidate_pages(line: &str) -> Option<impl Iterator<Item = u64> + use<>> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
    let (start, end, access) = (start?, end?, fields.next()?);
    let is_memory = fields
        .nth(3)
        .is_none_or(|path| path.starts_with("/dev/dri/"));
    (is_memory && access.starts_with("rw") && end - start <= MAX_MAPPING_BYTES)
        .then(|| (start..end).step_by(PAGE_BYTES as usize))
}
