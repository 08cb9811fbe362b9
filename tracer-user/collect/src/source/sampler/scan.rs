//! Finding queues in an address space, without any call to go by.
//!
//! The runtime gives each `amd_queue_t` a page of its own between guard pages, so the small
//! mappings are enough. Larger ones are swept, some pages at a time, only while the driver lists
//! queues that are still missing.

use std::io;
use std::os::unix::ffi::OsStrExt;

use tracer_common::PAGE_BYTES;

use super::queue::FoundQueue;
use hsatop_event::{GpuInfo, SECOND_NS};
use hsatop_target::rccl::RcclLibrary;
use hsatop_target::{Mapping, PageMap, ProcessMemory, Target};

const SMALL_MAPPING_BYTES: u64 = 64 << 10;
const LARGEST_SWEPT_BYTES: u64 = 64 << 20;
/// How many pages one scan, or one step of a sweep, looks at.
const PAGE_BUDGET: u64 = 4096;
/// The driver allows a process no more.
const MAX_QUEUES: usize = 1024;
/// A new queue changes the size of the address space, unless something else undoes that.
const RESCAN_AFTER_NS: u64 = 10 * SECOND_NS;

#[derive(Default)]
pub(super) struct Scanner {
    /// The size of the address space at the last whole scan.
    size: Option<u64>,
    rescan_ns: u64,
    /// Where the budget ended the last scan, and the last step of the sweep.
    scanned_to: u64,
    swept_to: u64,
    /// Listed queues that a whole sweep did not find.
    given_up_on: usize,
    /// RCCL's code, as of the last scan.
    pub(super) rccl: Option<Mapping>,
}

impl Scanner {
    pub(super) fn look_again(&mut self) {
        self.size = None;
    }

    /// Adds new queues to `queues`. The driver has `listed` of them, if it says.
    pub(super) fn scan(
        &mut self,
        target: &Target,
        memory: &mut ProcessMemory,
        gpus: &[GpuInfo],
        listed: usize,
        queues: &mut Vec<FoundQueue>,
        now_ns: u64,
    ) -> io::Result<()> {
        let size = Some(target.mapped_pages()?);
        let has_changed = size != self.size || now_ns >= self.rescan_ns || self.scanned_to != 0;
        let missing = listed.saturating_sub(queues.len());
        if !has_changed && missing <= self.given_up_on {
            return Ok(());
        }
        if queues.is_empty() {
            // With no queue to read, nothing else would notice an exec.
            *memory = target.memory()?;
        }
        let mappings = target.mappings()?;
        self.rccl = mappings.iter().find(|it| RcclLibrary::is_code(it)).cloned();
        let (sizes, cursor) = if has_changed {
            if self.scanned_to == 0 {
                (self.size, self.rescan_ns) = (size, now_ns + RESCAN_AFTER_NS);
            }
            (0..SMALL_MAPPING_BYTES + 1, &mut self.scanned_to)
        } else {
            (
                SMALL_MAPPING_BYTES + 1..LARGEST_SWEPT_BYTES,
                &mut self.swept_to,
            )
        };
        let wanted = |mapping: &&Mapping| sizes.contains(&(mapping.end - mapping.start));
        let candidates = mappings
            .iter()
            .filter(wanted)
            .filter(|m| may_hold_a_queue(m));
        let pages = readable_pages(&target.page_map()?, candidates, cursor);
        let unknown = |page: &u64| queues.iter().all(|known| known.address != *page);
        let probe = |page| FoundQueue::at(memory, page, &mappings, gpus);
        let new: Vec<_> = pages
            .into_iter()
            .filter(unknown)
            .filter_map(probe)
            .collect();
        queues.extend(new);
        queues.sort_by_key(FoundQueue::id);
        queues.dedup_by_key(|found| found.id());
        queues.truncate(MAX_QUEUES);
        mark_internal(queues);
        if !has_changed && self.swept_to == 0 {
            self.given_up_on = listed.saturating_sub(queues.len());
        }
        Ok(())
    }
}

/// Anonymous or shared memory, or a GPU's. Reading any other device could have an effect.
fn may_hold_a_queue(mapping: &Mapping) -> bool {
    let path = mapping.path.as_os_str().as_bytes();
    let is_memory = match path.strip_prefix(b"/dev/") {
        Some(device) => [&b"dri/"[..], b"zero", b"shm/"]
            .iter()
            .any(|name| device.starts_with(name)),
        None => mapping.file.inode == 0 || (mapping.shared && path.ends_with(b" (deleted)")),
    };
    mapping.readable && mapping.writable && is_memory
}

/// Up to the budget, from `cursor` on. Leaves that where to go on, or at 0 after the last.
fn readable_pages<'a>(
    page_map: &PageMap,
    mappings: impl Iterator<Item = &'a Mapping>,
    cursor: &mut u64,
) -> Vec<u64> {
    let from = std::mem::take(cursor);
    let (mut pages, mut budget) = (Vec::new(), PAGE_BUDGET);
    for mapping in mappings.filter(|mapping| mapping.end > from) {
        let start = mapping.start.max(from);
        let count = ((mapping.end - start) / PAGE_BYTES).min(budget);
        if mapping.path.starts_with("/dev/dri") {
            // The page map does not show a device's pages. A queue there has a buffer of its own.
            pages.push(mapping.start);
        } else {
            pages.extend(page_map.resident(start, count).unwrap_or_default());
        }
        budget -= count;
        if budget == 0 {
            *cursor = start + count * PAGE_BYTES;
            break;
        }
    }
    pages
}

/// Before an application's first queue on a GPU, the runtime makes a smallest one for itself.
fn mark_internal(queues: &mut [FoundQueue]) {
    let mut seen = Vec::new();
    for found in queues {
        let is_first = !seen.contains(&found.doorbell_mapping);
        found.internal = is_first && found.is_smallest();
        seen.extend(is_first.then_some(found.doorbell_mapping));
    }
}
