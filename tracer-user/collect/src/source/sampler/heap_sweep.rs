//! A search of a process's heap for RCCL's communicators, where RCCL keeps no list of them.

use tracer_common::PAGE_BYTES;
use tracer_common::rccl::MAGIC;

use hsatop_target::rccl::is_heap;
use hsatop_target::{Mapping, PageMap, ProcessMemory};

/// One step looks at so many pages. Only those that are in memory are read.
const STEP_PAGES: u64 = 16384;

pub(super) struct HeapSweep {
    pub(super) began_ns: u64,
    next_address: u64,
    /// Where the magic word has been seen.
    pub(super) found: Vec<u64>,
}

impl HeapSweep {
    pub(super) fn starting(now_ns: u64) -> Self {
        Self {
            began_ns: now_ns,
            next_address: 0,
            found: Vec::new(),
        }
    }

    /// True once all of the heap has been read.
    pub(super) fn step(
        &mut self,
        memory: &ProcessMemory,
        page_map: &PageMap,
        mappings: &[Mapping],
    ) -> bool {
        let (mut pages_left, mut words) = (STEP_PAGES, [[0; 8]; PAGE_BYTES as usize / 8 - 1]);
        for mapping in mappings.iter().filter(|it| is_heap(it)) {
            let start = mapping.start.max(self.next_address);
            let pages = (mapping.end.saturating_sub(start) / PAGE_BYTES).min(pages_left);
            for page in page_map.resident(start, pages).unwrap_or_default() {
                // What `malloc` gives is aligned to two words, so a page's last word begins nothing.
                if memory.read(page, words.as_flattened_mut()).is_ok() {
                    let aligned = (page..).step_by(16).zip(words.iter().step_by(2));
                    let magic = aligned.filter(|it| *it.1 == MAGIC.to_le_bytes());
                    self.found.extend(magic.map(|it| it.0));
                }
            }
            self.found.truncate(hsatop_event::Communicator::MAX_LISTED);
            self.next_address = start + pages * PAGE_BYTES;
            pages_left -= pages;
            if pages_left == 0 {
                return false;
            }
        }
        true
    }
}
