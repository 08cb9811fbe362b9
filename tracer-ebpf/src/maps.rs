//! The maps, and safe access to them.

#![expect(unsafe_code, reason = "map values and ring entries are raw memory")]

use aya_ebpf::bindings::{
    BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, RingBuf};
use tracer_common::probe::{
    CallFrame, Cookie, FailureKey, FrameChain, FrameKey, Layout, ProcessControl, RING_BYTES,
    RecordHeader, Stats, StatsKey, Usage,
};

use crate::linux::{Thread, now_ns};

#[map]
pub static CONTROLS: HashMap<u32, ProcessControl> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);
#[map]
pub static USAGES: HashMap<u32, Usage> = HashMap::with_max_entries(1 << 12, BPF_F_NO_PREALLOC);
#[map]
pub static STATS: HashMap<StatsKey, Stats> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);
#[map]
pub static FAILURES: HashMap<FailureKey, u64> =
    HashMap::with_max_entries(1 << 13, BPF_F_NO_PREALLOC);
/// The loader sizes this and the next by the number of processors.
#[map]
pub static FRAMES: LruHashMap<FrameKey, CallFrame> = LruHashMap::with_max_entries(1, 0);
/// These are closed rather than removed, which saves a tenth of a probe's cost.
#[map]
static BRIEF_FRAMES: LruHashMap<FrameKey, CallFrame> = LruHashMap::with_max_entries(1, 0);
/// By thread. Those of threads that have ended are left to age.
#[map]
static FRAME_CHAINS: LruHashMap<u32, FrameChain> = LruHashMap::with_max_entries(1 << 12, 0);
#[map]
pub static LAYOUT: Array<Layout> = Array::with_max_entries(1, 0);
/// Counts records about processes for which the ring had no room.
#[map]
static LOST_PROCESS_RECORDS: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// A new value starts as these, which would not fit on the stack.
static ZEROES: [u64; 160] = [0; 160];

#[inline(always)]
#[expect(
    clippy::mut_from_ref,
    reason = "the value is in Linux's memory, not in the map's handle"
)]
pub fn find<K, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    // SAFETY: Linux keeps a value's memory until the program ends. Values are integers,
    // and those that threads share are only added to, atomically.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// `None` if the map is full.
#[inline(always)]
#[expect(
    clippy::mut_from_ref,
    reason = "the value is in Linux's memory, not in the map's handle"
)]
pub fn create<K, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    const { assert!(size_of::<V>() <= size_of_val(&ZEROES)) };
    // SAFETY: there are enough zeroes, and values are integers.
    let zero = unsafe { &*ZEROES.as_ptr().cast::<V>() };
    // It fails harmlessly if another thread was first.
    let _ = map.insert(key, zero, BPF_NOEXIST.into());
    find(map, key)
}

#[inline(always)]
pub fn find_or_create<K, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    match find(map, key) {
        None => create(map, key),
        found => found,
    }
}

#[inline(always)]
pub fn frames(cookie: Cookie) -> &'static LruHashMap<FrameKey, CallFrame> {
    if cookie.has(Cookie::BRIEF) {
        &BRIEF_FRAMES
    } else {
        &FRAMES
    }
}

#[inline(always)]
pub fn frame(cookie: Cookie, key: &FrameKey) -> Option<&'static mut CallFrame> {
    // SAFETY: as in `find`; only its own thread uses a frame.
    frames(cookie)
        .get_ptr_mut(key)
        .map(|frame| unsafe { &mut *frame })
}

#[inline(always)]
pub fn frame_chain(tid: u32) -> Option<&'static mut FrameChain> {
    // SAFETY: as in `find`.
    (FRAME_CHAINS.get_ptr_mut(&tid)).map(|chain| unsafe { &mut *chain })
}

/// Waking hsatop costs the target about as much as the probe does.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Now,
    Later,
}

/// In eighths.
#[inline(always)]
pub fn ring_fullness() -> u64 {
    RECORDS.query(BPF_RB_AVAIL_DATA.into()) / u64::from(RING_BYTES / 8)
}

/// False if the ring has no room. `fill` must write every field.
#[inline(always)]
pub fn send<T: 'static>(urgency: Urgency, fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut entry) = RECORDS.reserve::<T>(0) else {
        return false;
    };
    // SAFETY: records are integers, and the ring's memory is initialised.
    fill(unsafe { entry.assume_init_mut() });
    let wakes = urgency == Urgency::Now || ring_fullness() >= 2;
    entry.submit(
        if wakes {
            BPF_RB_FORCE_WAKEUP
        } else {
            BPF_RB_NO_WAKEUP
        }
        .into(),
    );
    true
}

#[inline(always)]
pub fn header(kind: u32, thread: Thread, detail: u32) -> RecordHeader {
    RecordHeader {
        time_ns: now_ns(),
        kind,
        pid: thread.pid,
        tid: thread.tid,
        detail,
    }
}

/// For a record whose loss hsatop must know of, so that it can scan the machine again.
#[inline(always)]
pub fn send_or_count_loss<T: 'static>(urgency: Urgency, fill: impl FnOnce(&mut T)) {
    if !send(urgency, fill)
        && let Some(lost) = LOST_PROCESS_RECORDS.get_ptr_mut(0)
    {
        // SAFETY: as in `find`.
        crate::linux::add(unsafe { &mut *lost }, 1);
    }
}

#[inline(always)]
pub fn announce(urgency: Urgency, kind: u32, thread: Thread, detail: u32) {
    let announced = header(kind, thread, detail);
    send_or_count_loss(urgency, |record: &mut RecordHeader| *record = announced);
}
