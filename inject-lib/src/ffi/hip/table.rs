//! Finding HIP's dispatch table, and putting our wrappers in it.
//!
//! Nothing of HIP's is called, not even the getter of the table: its first call starts other tools.
//! HIP fills the table at its own first call, and we find it among the zero-filled data.

use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracer_common::catalogue::Function;
use tracer_common::catalogue::hip::{HIP_FUNCTIONS, TABLE_SLOTS};

use super::wrappers::{HipHooks, PATCHES, wrapper_of};
use crate::ffi::pinned::{CodeSegments, PinnedLibrary};

/// So many exports must show their slots. An export of an older HIP may by chance.
const FEWEST_CONFIRMED: usize = HIP_FUNCTIONS.len() / 2;

pub struct HipTable {
    library: PinnedLibrary,
    /// The places in `HIP_FUNCTIONS` of those that are where the catalogue says.
    confirmed: Vec<usize>,
    slots: Option<&'static [AtomicU64]>,
}

impl HipTable {
    /// `None` unless the library's exports go through a table with the catalogue's slots.
    pub fn of(library: PinnedLibrary) -> Option<Self> {
        let object = library.object();
        let shows_slot = |function: &Function| {
            let code = object.function(&CString::new(function.name).ok()?)?;
            let displacement = (function.hip_offset() as u32).to_le_bytes();
            Some(code.windows(4).any(|it| it == displacement))
        };
        let shown = Vec::from_iter(HIP_FUNCTIONS.iter().map(shows_slot));
        let last = shown.iter().rposition(|&it| it == Some(true))?;
        let is_table = shown.iter().filter(|&&it| it == Some(true)).count() >= FEWEST_CONFIRMED;
        // A few are exported only under their C++ names.
        let confirmed = (0..=last).filter(|&place| shown[place] != Some(false));
        is_table.then(|| Self {
            library,
            confirmed: confirmed.collect(),
            slots: None,
        })
    }

    /// Hooks each function where we are not in the chain of calls already. False until HIP has
    /// filled its table, and if the wrappers serve another copy of HIP.
    pub fn hook<H: HipHooks>(&mut self, code: &CodeSegments) -> bool {
        self.slots = self.slots.or_else(|| self.search(code));
        let mut is_hooked = false;
        for &place in self.slots.iter().flat_map(|_| &self.confirmed) {
            let slot =
                (self.slots).and_then(|it| it.get(HIP_FUNCTIONS[place].hip_offset() / 8 - 1));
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
        let mut tables = (0..words.len()).filter_map(|at| code.table(&words[at..], TABLE_SLOTS));
        tables.next().filter(|_| tables.next().is_none())
    }
}

pub fn unhook() {
    PATCHES.iter().for_each(|patch| patch.restore());
}
