//! The one sealed memfd that a target shares with hsatop: a header, the main ring, the bulk
//! ring, and then the cells.
//!
//! The library makes it, and keeps it for the life of the process. Whoever holds a write lock on
//! its first byte (`F_OFD_SETLK`) is attached; Linux drops that lock if they die. Every
//! field is atomic and starts as zero. The file is sparse, so only what is used takes memory.
//!
//! A library cannot be unloaded, so a process may hold those of several versions of hsatop, each
//! with its memfd. All versions agree on the memfd's name, the lock, [`AttachControl`] and the two
//! exported symbols. With these any hsatop can keep the others' libraries dormant.

use core::ffi::CStr;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::cell::TimingCell;
use crate::hsa::signal;
use crate::origin::OriginCell;
use crate::ring::RingCursors;

pub const MEMFD_NAME: &CStr = c"hsatop-shared";

/// The library's function that hsatop's injector calls. No other tool exports it.
pub const START_SYMBOL: &CStr = c"hsatop_start";
/// The library's exported word that holds its [`VERSION`].
pub const VERSION_SYMBOL: &str = "hsatop_version";

/// Raise this when the meaning of anything shared changes, and its size does not.
const REVISION: usize = 7;

/// hsatop uses only a library of its own version. Each release has another, and so has each build
/// with another catalogue or layout. It is never zero.
pub const VERSION: u64 = {
    /// FNV-1a.
    const fn mix(mut hash: u64, mut bytes: &[u8]) -> u64 {
        while let [byte, rest @ ..] = bytes {
            (hash, bytes) = ((hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
        }
        hash
    }
    let mut hash = mix(0xcbf2_9ce4_8422_2325, env!("CARGO_PKG_VERSION").as_bytes());
    hash = mix(hash, &REVISION.to_le_bytes());
    hash = mix(hash, &size_of::<SharedHeader>().to_le_bytes());
    hash = mix(hash, &FILE_BYTES.to_le_bytes());
    let mut functions = crate::catalogue::FUNCTIONS;
    while let [function, rest @ ..] = functions {
        (hash, functions) = (mix(hash, function.name.as_bytes()), rest);
    }
    hash | 1
};

pub const RING_OFFSET: usize = size_of::<SharedHeader>().next_multiple_of(1 << 16);
pub const RING_WORDS: usize = 1 << 22;
pub const BULK_RING_OFFSET: usize = RING_OFFSET + 8 * RING_WORDS;
pub const BULK_RING_WORDS: usize = 1 << 22;
pub const CELLS_OFFSET: usize = BULK_RING_OFFSET + 8 * BULK_RING_WORDS;

/// Cells are pinned a chunk at a time, which keeps each pause short.
pub const CHUNK_CELLS: usize = 2048;
pub const PINNED_BYTES: usize = CHUNK_CELLS * size_of::<TimingCell>();
pub const CHUNK_BYTES: usize = size_of::<Chunk>();
pub const MAX_CHUNKS: usize = 2048;
pub const FILE_BYTES: usize = CELLS_OFFSET + MAX_CHUNKS * CHUNK_BYTES;

#[repr(C)]
pub struct Chunk {
    pub cells: [TimingCell; CHUNK_CELLS],
    pub origins: [OriginCell; CHUNK_CELLS],
}

const _: () = assert!(size_of::<TimingCell>() == 128);
const _: () = assert!(offset_of!(crate::cell::AmdSignal, end) == signal::END_TICK);

#[repr(C)]
pub struct SharedHeader {
    pub control: AttachControl,
    pub settings: CaptureSettings,
    pub totals: SharedTotals,
    pub ring: RingCursors,
    pub bulk_ring: RingCursors,
    /// How many chunks have ever been used.
    pub chunks: AtomicU32,
    /// The id of the queue that each chunk serves.
    pub chunk_queues: [AtomicU64; MAX_CHUNKS],
    /// Bits from [`hooked`].
    pub hooked: AtomicU32,
    pub calls: crate::calls::CallCounters,
    pub counters: crate::counters::CounterControl,
    pub sites: crate::sites::SiteSettings,
}

// Every version of hsatop relies on these offsets in every other.
const _: () = assert!(
    offset_of!(SharedHeader, control) == 0
        && offset_of!(AttachControl, version) == 0
        && offset_of!(AttachControl, owner) == 8
        && offset_of!(AttachControl, request) == 16
        && offset_of!(AttachControl, wanted) == 20
        && offset_of!(AttachControl, answered) == 24
        && offset_of!(AttachControl, active) == 28
);

/// How an attach begins and ends. Its fields up to `active` never move or change their meaning.
#[repr(C, align(64))]
pub struct AttachControl {
    /// Zero for a moment while the library starts.
    pub version: AtomicU64,
    /// The attached hsatop's pid, in its own namespace.
    pub owner: AtomicU32,
    /// The memfd's number in the target. It is closed by an exec.
    pub descriptor: AtomicU32,
    /// A futex. hsatop adds one to end the present attach and, if `wanted`, to begin another.
    pub request: AtomicU32,
    pub wanted: AtomicU32,
    /// A futex: the last request that the library has dealt with.
    pub answered: AtomicU32,
    /// Nonzero while the hooks record.
    pub active: AtomicU32,
    /// Why they do not: a [`LibraryRefusal`] as a word, or zero.
    pub refusal: AtomicU64,
}

#[repr(C, align(64))]
pub struct CaptureSettings {
    /// Bits from [`mode`].
    pub mode: AtomicU32,
    /// Nonzero once this file is exempt from NUMA balancing. Until then no GPU may use it: the
    /// driver stops all of a process's queues each time that Linux unmaps such a page.
    pub is_placed: AtomicU32,
    /// hsatop changes this when the process may have loaded a library. The library cannot keep
    /// asking the loader: a child that was forked meanwhile would inherit its list locked.
    pub loads: AtomicU32,
    /// The millionths of the time that timing may take, under [`mode::SAMPLED`].
    pub budget: AtomicU32,
    /// A bit for each kernel id that `--kernels` leaves out.
    ignored: [AtomicU64; 1 << 14],
}

pub mod mode {
    pub const PAUSED: u32 = 1 << 0;
    pub const SUBMITS_ONLY: u32 = 1 << 1;
    /// Send a `Submitted` record for each dispatch.
    pub const ANNOUNCE: u32 = 1 << 2;
    /// Host ticks are the time-stamp counter's, rather than CLOCK_BOOTTIME nanoseconds.
    pub const TSC: u32 = 1 << 3;
    /// Some kernels may be ignored.
    pub const FILTERED: u32 = 1 << 4;
    /// Only as many launches are timed as the budget allows.
    pub const SAMPLED: u32 = 1 << 5;
    /// Most dispatches are made outside HIP's calls, so those calls do not pace the sampling.
    pub const OUTSIDE_HIP: u32 = 1 << 6;
    /// `--skip` or `--range` has let no dispatch through yet.
    pub const WINDOW_AHEAD: u32 = 1 << 7;
    /// The only cause of `PAUSED` is `--count`, and not all the dispatches that it chose have run.
    pub const WINDOW_ENDING: u32 = 1 << 8;
}

/// What the library has made of HIP, RCCL and roctx in this attach.
pub mod hooked {
    pub const HIP: u32 = 1 << 0;
    /// A HIP is loaded whose exports go through no table that is known.
    pub const HIP_WITHOUT_TABLE: u32 = 1 << 1;
    pub const ROCTX: u32 = 1 << 2;
    /// A library exports roctx's functions, and cannot be hooked.
    pub const UNKNOWN_ROCTX: u32 = 1 << 3;
    pub const RCCL: u32 = 1 << 4;
    pub const RCCL_WITHOUT_TABLE: u32 = 1 << 5;
}

impl CaptureSettings {
    #[inline]
    pub fn ignores(&self, kernel: u32) -> bool {
        let word = self.ignored.get(kernel as usize / 64);
        word.is_some_and(|word| word.load(Ordering::Relaxed) >> (kernel % 64) & 1 != 0)
    }

    pub fn ignore(&self, kernel: u32) {
        if let Some(word) = self.ignored.get(kernel as usize / 64) {
            word.fetch_or(1 << (kernel % 64), Ordering::Relaxed);
        }
    }

    pub fn ignore_none(&self) {
        let set = |word: &&AtomicU64| word.load(Ordering::Relaxed) != 0;
        for word in self.ignored.iter().filter(set) {
            word.store(0, Ordering::Relaxed);
        }
    }
}

/// Counts that only grow.
#[repr(C, align(64))]
pub struct SharedTotals {
    pub lost_dispatches: AtomicU64,
    /// Submits, barriers, copies and the like.
    pub lost_records: AtomicU64,
    pub lost_code_objects: AtomicU64,
    /// Launches and calls that were to have a site, and have none.
    pub lost_sites: AtomicU64,
    /// Ranges and marks.
    pub lost_ranges: AtomicU64,
    pub lost_traces: AtomicU64,
    pub lost_stream_samples: AtomicU64,
    pub undecoded_packets: AtomicU64,
    /// Packets that ran without passing a doorbell hook.
    pub unseen_packets: AtomicU64,
    /// Host ticks spent in the doorbell hook, scaled up from a sample, and in walks of stacks.
    pub added_ticks: AtomicU64,
    /// An estimate of what HIP has spent on giving kernels signals for us.
    pub added_by_hip_ns: AtomicU64,
    /// Under [`mode::SAMPLED`]: the launches that were timed, and those that were passed over.
    pub launches: [AtomicU64; 2],
}

/// What it costs to pass a launch over, which is too little for the hooks to measure.
pub const PASSED_LAUNCH_NS: u64 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LibraryRefusal {
    NoRuntime,
    /// The exports do not jump through a table in a way that we can follow.
    NoTable,
    UnknownTable {
        major: u16,
        bytes: u32,
    },
    Panicked,
}

impl LibraryRefusal {
    pub const fn word(self) -> u64 {
        match self {
            Self::NoRuntime => 1,
            Self::NoTable => 2,
            Self::UnknownTable { major, bytes } => 3 | (major as u64) << 16 | (bytes as u64) << 32,
            Self::Panicked => 4,
        }
    }

    pub const fn from_word(word: u64) -> Option<Self> {
        match word as u16 {
            1 => Some(Self::NoRuntime),
            2 => Some(Self::NoTable),
            3 => Some(Self::UnknownTable {
                major: (word >> 16) as u16,
                bytes: (word >> 32) as u32,
            }),
            4 => Some(Self::Panicked),
            _ => None,
        }
    }
}
