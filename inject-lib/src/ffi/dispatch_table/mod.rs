//! Finding the dispatch table of HIP or of RCCL, and putting our wrappers in it.
//!
//! Nothing of the library's is called, not even the getter of the table: its first call starts other
//! tools. The library fills the table at its own first call, and we find it among the zero-filled data.

pub mod wrappers;

use std::ffi::CString;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracer_common::catalogue::{Function, HSA_COUNT, hip, rccl};

use self::wrappers::{CallHooks, PATCHES, wrapper_of};
use crate::ffi::pinned::{CodeSegments, PinnedLibrary};

pub struct DispatchTable {
    library: PinnedLibrary,
    /// Those that are where the catalogue says.
    confirmed: Vec<&'static Function>,
    possible_slots: Range<usize>,
    slots: Option<&'static [AtomicU64]>,
}

impl DispatchTable {
    pub fn of_hip(library: PinnedLibrary) -> Option<Self> {
        Self::of(library, hip::HIP_FUNCTIONS, hip::TABLE_SLOTS)
    }

    pub fn of_rccl(library: PinnedLibrary) -> Option<Self> {
        Self::of(library, rccl::RCCL_FUNCTIONS, rccl::TABLE_SLOTS)
    }

    /// `None` unless the library's exports go through a table with the catalogue's slots.
    fn of(
        library: PinnedLibrary,
        functions: &'static [Function],
        possible_slots: Range<usize>,
    ) -> Option<Self> {
        let object = library.object();
        let shows_slot = |function: &Function| {
            let code = object.function(&CString::new(function.name).ok()?)?;
            Some(has_displacement(code, function.table_offset()))
        };
        let shown = Vec::from_iter(functions.iter().map(shows_slot));
        let last = shown.iter().rposition(|&it| it == Some(true))?;
        // An export of a release with no table may show one by chance.
        let is_table = shown.iter().filter(|&&it| it == Some(true)).count() >= functions.len() / 2;
        // A few are exported only under their C++ names.
        let confirmed = (0..=last).filter(|&place| shown[place] != Some(false));
        is_table.then(|| Self {
            library,
            confirmed: confirmed.map(|place| &functions[place]).collect(),
            possible_slots,
            slots: None,
        })
    }

    /// Hooks each function where we are not in the chain of calls already. False until the library
    /// has filled its table, and if the wrappers serve another copy of it.
    pub fn hook<H: CallHooks>(&mut self, code: &CodeSegments) -> bool {
        self.slots = self.slots.or_else(|| self.search(code));
        let mut is_hooked = false;
        for function in self.slots.iter().flat_map(|_| &self.confirmed) {
            let place = usize::from(function.id.0) - HSA_COUNT;
            let slot = (self.slots).and_then(|it| it.get(function.table_offset() / 8 - 1));
            if let Some(slot) = slot.filter(|it| it.load(Relaxed) != 0)
                && PATCHES[place].claim(slot)
            {
                PATCHES[place].take(wrapper_of::<H>(place), |it| self.library.owns(it));
                is_hooked = true;
            }
        }
        is_hooked
    }

    fn search(&self, code: &CodeSegments) -> Option<&'static [AtomicU64]> {
        let words = self.library.zero_filled();
        let table = |at| code.table(&words[at..], self.possible_slots.clone());
        let mut tables = (0..words.len()).filter_map(table);
        tables.next().filter(|_| tables.next().is_none())
    }
}

/// A short one is a single byte, so the `mov`, `call` or `jmp` before it must match too.
fn has_displacement(code: &[u8], offset: usize) -> bool {
    let long = (offset as u32).to_le_bytes();
    code.windows(4).any(|bytes| match i8::try_from(offset) {
        Ok(_) => matches!(*bytes, [_, 0x8b | 0xff, 0x40..=0x7f, short] if short == long[0]),
        Err(_) => bytes == long,
    })
}

pub fn unhook() {
    PATCHES.iter().for_each(|patch| patch.restore());
}
