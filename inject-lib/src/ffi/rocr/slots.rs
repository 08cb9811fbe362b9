//! Putting our functions in the runtime's API tables, and taking them out again.
//!
//! A call goes from the slot to the tracing wrapper, then to [`inner`], which is our hook if the
//! function has one, then to [`next`], which is whatever the slot held before.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

use tracer_common::catalogue::{ApiTable, COUNT, FUNCTIONS, FunctionId};

use super::call::{NEXT, SCRATCH_EVENTS, SLOTS, id, next};
use super::find_tables::Tables;
use crate::ffi::atomics::word_at;

/// The addresses of the functions that the runtime is given to call.
#[derive(Clone, Copy)]
pub struct Shims {
    pub(in crate::ffi) wrapper: fn(FunctionId) -> Option<usize>,
    pub(in crate::ffi) hook: fn(FunctionId) -> Option<usize>,
    pub(in crate::ffi) scratch_events: [usize; SCRATCH_EVENTS],
    pub(in crate::ffi) system_event: usize,
    pub(in crate::ffi) queue_error: usize,
}

static INNER: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];

/// What we put in each slot, for as long as it may be called from there.
static OURS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// The address of each slot. Most are in the runtime's static data. The extensions' slots are on
/// its heap, and go when it shuts down.
static PLACES: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

#[inline(always)]
pub fn inner(function: FunctionId) -> usize {
    INNER[usize::from(function.0)].load(Acquire)
}

/// A function of the core table, whose slot stays for as long as the runtime's library.
#[derive(Clone, Copy)]
pub struct CoreFunction(u16);

impl CoreFunction {
    /// # Panics
    /// If the function is in another table. It is meant for constants.
    pub const fn new(function: FunctionId) -> Self {
        assert!(matches!(
            FUNCTIONS[function.0 as usize].table,
            ApiTable::Core
        ));
        Self(function.0)
    }

    /// Less than the number of functions in the catalogue.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The address of what its slot holds now, which is what the application calls.
    #[inline(always)]
    pub fn outermost(self) -> u64 {
        match PLACES[self.index()].load(Relaxed) {
            0 => 0,
            // SAFETY: we hold a reference on the runtime's library, whose data the slot is in.
            place => unsafe { word_at(place) }.load(Relaxed),
        }
    }

    /// The address of what we put in its slot.
    pub fn ours(self) -> u64 {
        OURS[self.index()].load(Relaxed)
    }

    /// The address of what its slot held before.
    pub fn next(self) -> u64 {
        next(FunctionId(self.0)) as u64
    }
}

/// Hooks the core, AMD and tools tables, where we are not in the chain of calls already.
pub(super) fn install(tables: &Tables, shims: &Shims) {
    install_functions(tables, shims, &[ApiTable::Core, ApiTable::Amd], false);
    let Some(tools) = tables.tools() else { return };
    for (event, hook) in shims.scratch_events.into_iter().enumerate() {
        if let Some(address) = tools.slot_address(event as u64) {
            take_slot(tables, COUNT + event, address, hook, |_| ());
        }
    }
}

/// Only while the runtime is kept open.
pub(super) fn install_extensions(tables: &Tables, shims: &Shims) {
    install_functions(tables, shims, &EXTENSIONS, true);
    install_functions(tables, shims, &[ApiTable::Amd], true);
}

const EXTENSIONS: [ApiTable; 3] = [ApiTable::Image, ApiTable::Finalizer, ApiTable::PcSampling];

fn install_functions(tables: &Tables, shims: &Shims, wanted: &[ApiTable], extensions: bool) {
    let found = wanted.iter().filter_map(|&it| Some((it, tables.get(it)?)));
    for (table, found) in found {
        let listed = FUNCTIONS.iter().filter(|function| function.table == table);
        for function in listed.filter(|it| is_extension(it.id.0.into()) == extensions) {
            let slot = function.slot(found.major, found.bytes);
            let Some(address) = slot.and_then(|slot| found.slot_address(slot as u64)) else {
                continue;
            };
            let index = usize::from(function.id.0);
            let hook = (shims.hook)(function.id);
            let ours = (shims.wrapper)(function.id).or(hook).unwrap_or(0);
            let link = |next| INNER[index].store(hook.unwrap_or(next), Release);
            take_slot(tables, index, address, ours, link);
        }
    }
}

/// With zero for `ours`, only notes what the slot holds.
fn take_slot(tables: &Tables, index: usize, address: u64, ours: usize, link: impl Fn(usize)) {
    // SAFETY: the slot is within a table of the runtime.
    let (slot, ours) = (unsafe { word_at(address) }, ours as u64);
    let present = slot.load(Acquire);
    // Another tool has wrapped us. Wrapping it in turn would have the two call each other.
    let buried = OURS[index].load(Relaxed) != 0
        && ![0, ours, NEXT[index].load(Relaxed) as u64].contains(&present)
        && !tables.owns(present);
    if buried || (present == 0 && index < COUNT) {
        return;
    }
    PLACES[index].store(address, Relaxed);
    if present != ours {
        NEXT[index].store(present as usize, Release);
        link(present as usize);
        let taken = ours != 0
            && slot
                .compare_exchange(present, ours, SeqCst, Relaxed)
                .is_ok();
        OURS[index].store(if taken { ours } else { 0 }, Relaxed);
    }
}

/// Gives back each slot of the static tables that is still ours. Safe in a forked child.
pub(super) fn restore() {
    (0..SLOTS)
        .filter(|&it| !is_extension(it))
        .for_each(restore_slot);
}

/// Only while the runtime is kept open.
pub(super) fn restore_extensions() {
    (0..COUNT)
        .filter(|&it| is_extension(it))
        .for_each(restore_slot);
}

/// The runtime has shut down, which resets or frees every table.
pub(super) fn forget_extensions() {
    for index in (0..COUNT).filter(|&it| is_extension(it)) {
        OURS[index].store(0, Relaxed);
    }
}

/// `hsa_init` fills in one slot of the AMD table with the image extension, and asserts that it was
/// untouched until then.
fn is_extension(index: usize) -> bool {
    FUNCTIONS.get(index).is_some_and(|function| {
        EXTENSIONS.contains(&function.table) || function.id == id!(hsa_amd_image_create)
    })
}

fn restore_slot(index: usize) {
    let (ours, next) = (OURS[index].load(Relaxed), NEXT[index].load(Relaxed) as u64);
    if ours != 0 {
        // SAFETY: we hold a reference on the library, and an extension's table is known to live.
        let slot = unsafe { word_at(PLACES[index].load(Relaxed)) };
        if slot.compare_exchange(ours, next, SeqCst, Relaxed).is_ok() {
            OURS[index].store(0, Relaxed);
        }
    }
}
