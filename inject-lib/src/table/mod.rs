//! Putting our functions in the runtime's API tables, and taking them out again.
//!
//! A call goes from the slot to the tracing wrapper, then to [`inner`], which is our hook if the
//! function has one, then to [`next`], which is whatever the slot held before.

#![expect(unsafe_code, reason = "writes the runtime's tables")]

mod find;
pub mod tools;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

use tracer_common::catalogue::{COUNT, FUNCTIONS, FunctionId, Table};

pub use self::find::{Runtimes, Tables};
use crate::{api_trace, hooks, sys};

/// The slots of the tools table follow the catalogue's functions.
const SLOTS: usize = COUNT + hooks::SCRATCH_HOOKS;

static NEXT: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];
static INNER: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];

/// What we put in each slot, for as long as it may be called from there.
static OURS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// The address of each slot that is in the runtime's static data. The extensions' slots are on
/// its heap, and go when it shuts down.
static PLACES: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// Zero for a function that this runtime lacks.
#[inline(always)]
pub fn next(function: FunctionId) -> usize {
    NEXT[usize::from(function.0)].load(Acquire)
}

#[inline(always)]
pub fn inner(function: FunctionId) -> usize {
    INNER[usize::from(function.0)].load(Acquire)
}

/// What the application calls first. Only for a function of the runtime's static tables.
#[inline(always)]
fn outermost(function: FunctionId) -> u64 {
    match PLACES[usize::from(function.0)].load(Relaxed) {
        0 => 0,
        // SAFETY: we hold a reference on the runtime's library, whose data the slot is in.
        place => unsafe { sys::word(place) }.load(Relaxed),
    }
}

/// Zero unless another tool also wants this scratch event.
pub fn next_scratch_hook(event: usize) -> usize {
    NEXT[COUNT + event].load(Acquire)
}

/// Hooks the core, AMD and tools tables, where we are not in the chain of calls already.
pub fn install(tables: &Tables) {
    install_functions(tables, &[Table::Core, Table::Amd], false);
    let Some(tools) = tables.tools() else { return };
    for (event, hook) in hooks::scratch_hooks().into_iter().enumerate() {
        if let Some(address) = tools.slot_address(event as u64) {
            take_slot(tables, COUNT + event, address, hook, |_| ());
        }
    }
}

/// Only while the runtime is kept open.
pub fn install_extensions(tables: &Tables) {
    install_functions(tables, &EXTENSIONS, true);
    install_functions(tables, &[Table::Amd], true);
    tools::survey(tables);
}

const EXTENSIONS: [Table; 3] = [Table::Image, Table::Finalizer, Table::PcSampling];

fn install_functions(tables: &Tables, wanted: &[Table], extensions: bool) {
    let found = wanted.iter().filter_map(|&it| Some((it, tables.get(it)?)));
    for (table, found) in found {
        let listed = FUNCTIONS.iter().filter(|function| function.table == table);
        for function in listed.filter(|it| is_extension(it.id.0.into()) == extensions) {
            let slot = function.slot(found.major, found.bytes);
            let Some(address) = slot.and_then(|slot| found.slot_address(slot as u64)) else {
                continue;
            };
            let index = usize::from(function.id.0);
            let hook = hooks::of(function.id).map(|hook| hook as usize);
            let ours = api_trace::wrapper(function.id).or(hook).unwrap_or(0);
            let link = |next| INNER[index].store(hook.unwrap_or(next), Release);
            take_slot(tables, index, address, ours, link);
        }
    }
}

/// With zero for `ours`, only notes what the slot holds.
fn take_slot(tables: &Tables, index: usize, address: u64, ours: usize, link: impl Fn(usize)) {
    // SAFETY: the slot is within a table of the runtime.
    let (slot, ours) = (unsafe { sys::word(address) }, ours as u64);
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
pub fn restore() {
    (0..SLOTS)
        .filter(|&it| !is_extension(it))
        .for_each(restore_slot);
}

/// Only while the runtime is kept open.
pub fn restore_extensions() {
    (0..COUNT)
        .filter(|&it| is_extension(it))
        .for_each(restore_slot);
}

/// The runtime has shut down, which resets or frees every table.
pub fn forget_extensions() {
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
        let slot = unsafe { sys::word(PLACES[index].load(Relaxed)) };
        if slot.compare_exchange(ours, next, SeqCst, Relaxed).is_ok() {
            OURS[index].store(0, Relaxed);
        }
    }
}
