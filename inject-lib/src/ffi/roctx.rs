//! Hooking roctx, of which there are two libraries. Either may go by the other's name.
//!
//! `libroctx64` tells one callback of each call. `librocprofiler-sdk-roctx` goes through three
//! tables, which it fills at its first call, and of which the first begins with our five functions.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::mem::transmute;
use std::sync::atomic::AtomicU64;

use super::atomics::word_at;
use super::hip::decode;
use super::loaded::LoadedObject;
use super::patch::Patch;
use super::pinned::{CodeSegments, PinnedLibrary};

/// A longer name is cut.
pub const MAX_NAME_BYTES: usize = 256;
/// Of each of the two libraries. A wheel may bring its own copy.
const MAX_COPIES: usize = 4;

const CALLBACK_SETTER: &CStr = c"roctxRegisterTracerCallback";
const SDK_MARK: &CStr = c"roctxGetThreadId";
const ROCTX_DOMAIN: u32 = 6;

/// The callback's operations, and the slots of the first table.
const MARK: usize = 0;
const PUSH: usize = 1;
const POP: usize = 2;
const START: usize = 3;
const STOP: usize = 4;

static CALLBACKS: [Patch; MAX_COPIES] = [const { Patch::new() }; _];
static SLOTS: [[Patch; STOP + 1]; MAX_COPIES] = [const { [const { Patch::new() }; _] }; _];

thread_local! {
    /// A tool that finds the callback as we do may have put itself between us and ourselves.
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Each is called whether or not hsatop is attached, on the caller's stack, and must not panic.
/// A `handle` differs between the copies of roctx.
pub trait RoctxHooks: 'static {
    fn mark(name: &[u8]);
    fn push(name: &[u8]);
    fn pop();
    fn start(name: &[u8], handle: u64);
    fn stop(handle: u64);
}

pub fn is_roctx(object: &LoadedObject) -> bool {
    object.symbol(c"roctxRangePushA").is_some()
}

pub enum RoctxLibrary {
    Callback(&'static AtomicU64),
    /// With the slots of its first table, once it has filled them.
    Tables(PinnedLibrary, Option<&'static [AtomicU64]>),
}

pub enum Hooking {
    /// It has made no call yet, or its tables are not as expected.
    NoTables,
    TooManyCopies,
    Hooked,
    /// Another tool had put us out, and calls went unseen.
    HookedAgain,
}

impl RoctxLibrary {
    /// `None` if it is neither of the two.
    pub fn of(library: PinnedLibrary) -> Option<Self> {
        let object = library.object();
        if object.symbol(SDK_MARK).is_some() {
            return Some(Self::Tables(library, None));
        }
        let setter = object.symbol(CALLBACK_SETTER)?;
        let read_word = |address| object.read(address).map(u64::from_le_bytes);
        let variable = decode::stored_to(object.function(CALLBACK_SETTER)?, setter, read_word)?;
        let is_sound = variable.is_multiple_of(8) && object.is_zero_filled(variable, 8);
        // SAFETY: it is an aligned word of a library that stays loaded.
        is_sound.then(|| Self::Callback(unsafe { word_at(variable) }))
    }

    pub fn hook<H: RoctxHooks>(&mut self, code: &CodeSegments) -> Hooking {
        let was_out = match self {
            Self::Callback(word) => {
                let ours = [
                    callback::<H, 0>,
                    callback::<H, 1>,
                    callback::<H, 2>,
                    callback::<H, 3>,
                ];
                let copy = CALLBACKS.iter().zip(ours).find(|it| it.0.claim(word));
                // The word has no getter, so a tool that sets it cannot pass calls on.
                copy.map(|(patch, ours)| patch.take(ours as usize as u64, |_| true))
            }
            Self::Tables(library, slots) => {
                *slots = slots.or_else(|| search(library, code));
                let Some(slots) = slots else {
                    return Hooking::NoTables;
                };
                let ours = [
                    wrappers::<H, 0>,
                    wrappers::<H, 1>,
                    wrappers::<H, 2>,
                    wrappers::<H, 3>,
                ];
                let copy = SLOTS.iter().zip(ours).find(|it| it.0[0].claim(&slots[0]));
                copy.map(|(patches, ours)| {
                    let each = patches.iter().zip(*slots).zip(ours());
                    each.fold(false, |was_out, ((patch, slot), ours)| {
                        patch.claim(slot) && patch.take(ours as u64, |it| library.owns(it))
                            || was_out
                    })
                })
            }
        };
        match was_out {
            None => Hooking::TooManyCopies,
            Some(false) => Hooking::Hooked,
            Some(true) => Hooking::HookedAgain,
        }
    }
}

pub fn unhook() {
    let patches = CALLBACKS.iter().chain(SLOTS.as_flattened());
    patches.for_each(Patch::restore);
}

/// The first of three tables in a row, which had six, two and four slots at first.
fn search(library: &PinnedLibrary, code: &CodeSegments) -> Option<&'static [AtomicU64]> {
    let words = library.zero_filled();
    let mut found = (0..words.len()).filter_map(|at| {
        let core = code.table(&words[at..], 6..16)?;
        let control = code.table(&words[at + core.len() + 1..], 2..16)?;
        code.table(&words[at + core.len() + control.len() + 2..], 4..16)?;
        let is_filled = |slot: &AtomicU64| slot.load(std::sync::atomic::Ordering::Relaxed) != 0;
        core[..=STOP].iter().all(is_filled).then_some(core)
    });
    found.next().filter(|_| found.next().is_none())
}

/// # Safety
/// `message` must be null or a C string.
unsafe fn name<'a>(message: u64) -> &'a [u8] {
    if message == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe {
        let bytes = libc::strnlen(message as *const c_char, MAX_NAME_BYTES);
        std::slice::from_raw_parts(message as *const u8, bytes)
    }
}

/// Each copy counts its ranges from 1.
fn handle(copy: usize, id: u64) -> u64 {
    (copy as u64) << 56 | id & ((1 << 56) - 1)
}

/// `data` has a message and the id of a range, as far as the operation has them.
unsafe extern "C-unwind" fn callback<H: RoctxHooks, const COPY: usize>(
    domain: u32,
    operation: u32,
    data: *const [u64; 2],
) -> i32 {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IS_IN_CALLBACK.set(false);
        }
    }
    type Callback = unsafe extern "C-unwind" fn(u32, u32, *const [u64; 2]) -> i32;

    if IS_IN_CALLBACK.replace(true) {
        return -1;
    }
    let _leave = Leave;
    // SAFETY: roctx passes its own data, with the application's message; and the word held null or
    // another callback.
    unsafe {
        if let Some(&[message, id]) = data.as_ref().filter(|_| domain == ROCTX_DOMAIN) {
            match operation as usize {
                MARK => H::mark(name(message)),
                PUSH => H::push(name(message)),
                POP => H::pop(),
                START => H::start(name(message), handle(COPY, id)),
                STOP => H::stop(handle(COPY, id)),
                _ => {}
            }
        }
        let next = transmute::<u64, Option<Callback>>(CALLBACKS[COPY].next());
        next.map_or(-1, |next| next(domain, operation, data))
    }
}

fn wrappers<H: RoctxHooks, const COPY: usize>() -> [*const (); STOP + 1] {
    [
        wrapper::<H, COPY, MARK> as _,
        wrapper::<H, COPY, PUSH> as _,
        wrapper::<H, COPY, POP> as _,
        wrapper::<H, COPY, START> as _,
        wrapper::<H, COPY, STOP> as _,
    ]
}

/// Each of the five takes at most one word, and gives at most one.
unsafe extern "C-unwind" fn wrapper<H: RoctxHooks, const COPY: usize, const SLOT: usize>(
    argument: u64,
) -> u64 {
    type Next = unsafe extern "C-unwind" fn(u64) -> u64;
    // SAFETY: it is called only as the function whose slot it is in, which `next` is too.
    unsafe {
        let result = transmute::<u64, Next>(SLOTS[COPY][SLOT].next())(argument);
        match SLOT {
            MARK => H::mark(name(argument)),
            PUSH => H::push(name(argument)),
            // With no range open it gives -1.
            POP if (result as i32) < 0 => {}
            POP => H::pop(),
            START => H::start(name(argument), handle(MAX_COPIES + COPY, result)),
            _ => H::stop(handle(MAX_COPIES + COPY, argument)),
        }
        result
    }
}
