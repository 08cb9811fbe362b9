//! What RCCL's library tells of its communicators: where they are, and where their counters are.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use object::elf::{PF_W, PF_X};
use tracer_common::rccl::counters_offset;

use super::{has_magic, is_heap_pointer, words_from};
use crate::{ElfReader, Mapping, ProcessMemory, Segment, Target};
use hsatop_event::Communicator;

const MAX_CODE_BYTES: u64 = 32 << 20;
const MAX_DATA_BYTES: u64 = 4 << 20;
const MAX_POINTERS: usize = 4096;
/// The list grows by so many entries at a time.
const LIST_STEP: usize = 32;

#[derive(Debug)]
pub struct RcclLibrary {
    /// `None` for a release that keeps no counts.
    pub counters_offset: Option<u64>,
    /// The address and the size of its zero-filled data.
    data: (u64, u64),
}

impl RcclLibrary {
    /// The code of RCCL, and not that of its network plugin. A wheel adds a hash to the name.
    pub fn is_code(mapping: &Mapping) -> bool {
        let name = mapping.path.file_name().unwrap_or_default().as_bytes();
        let is_plugin = [&b"net"[..], b"tuner", b"profiler"]
            .map(|it| name.get(8..).is_some_and(|rest| rest.starts_with(it)));
        mapping.executable && name.starts_with(b"librccl") && !is_plugin.contains(&true)
    }

    /// The file is read, as a probe may have changed the code in memory.
    pub fn read(target: &Target, code: &Mapping) -> Option<Self> {
        let file = target.open_mapped(code).ok()?;
        let reader = ElfReader::new(&file).ok()?;
        let bias = Segment::bias(&reader.segments, code)?;
        let largest = |flag, size: fn(&Segment) -> u64| {
            let segments = reader.segments.iter().filter(|it| it.flags & flag != 0);
            segments.max_by_key(|it| size(it))
        };
        let text = largest(PF_X, |it| it.file_bytes)?;
        let text = reader.bytes_at(text.address, text.file_bytes.min(MAX_CODE_BYTES));
        let zero_bytes = |it: &Segment| it.memory_bytes.saturating_sub(it.file_bytes);
        let data = largest(PF_W, zero_bytes)?;
        let start = bias
            .wrapping_add(data.address)
            .wrapping_add(data.file_bytes);
        Some(Self {
            counters_offset: counters_offset(&text.ok()?),
            data: (start & !7, zero_bytes(data).min(MAX_DATA_BYTES)),
        })
    }

    /// The variable that points to the list of all communicators. RCCL has one from 2.24 on, unless
    /// `NCCL_RAS_ENABLE` is 0, and only once it has made a communicator.
    pub fn find_list(&self, memory: &ProcessMemory, mappings: &[Mapping]) -> Option<u64> {
        let words = words_from(memory, self.data.0, self.data.1 as usize / 8);
        let variables = words.into_iter().zip((self.data.0..).step_by(8));
        let pointers: BTreeMap<_, _> = (variables.filter(|it| is_heap_pointer(mappings, it.0)))
            .take(MAX_POINTERS)
            .collect();
        let is_list = |array: u64| {
            let Ok(entries) = memory.words::<LIST_STEP>(array) else {
                return false;
            };
            let mut used = entries.into_iter().filter(|&it| it != 0).peekable();
            used.peek().is_some()
                && used.all(|it| is_heap_pointer(mappings, it) && has_magic(memory, it))
        };
        let mut lists = pointers.into_iter().filter(|it| is_list(it.0));
        Some(lists.next().filter(|_| lists.next().is_none())?.1)
    }

    /// The addresses in that list now. Any of them may be of no communicator.
    pub fn listed(memory: &ProcessMemory, variable: u64) -> Option<Vec<u64>> {
        let entries = words_from(memory, memory.u64(variable).ok()?, Communicator::MAX_LISTED);
        // The allocator's own word after the list is a size, and ends it.
        let may_be_entry = |word: &u64| *word == 0 || word.is_multiple_of(16) && *word >> 20 != 0;
        let entries = entries.into_iter().take_while(may_be_entry);
        Some(entries.filter(|&it| it != 0).collect())
    }
}
