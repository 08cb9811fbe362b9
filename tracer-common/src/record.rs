//! The records of the ring, but for those of calls, code objects and counters.

use crate::coded::coded;
use core::ops::Range;

use crate::cell::{Cause, Ending, State, Work};

pub const CALL_TAGS: Range<u8> = 64..80;
pub const CODE_OBJECT_TAGS: Range<u8> = 80..96;
pub const COUNTER_TAGS: Range<u8> = 96..128;

/// The id of a kernel that the loader does not know, or whose packet was overwritten.
pub const UNKNOWN_KERNEL: u32 = 0;

/// Stands for an agent, a queue, an index or a size that is not known.
pub const NONE: u64 = u64::MAX;

/// Defines records whose fields are all words. What follows the fields is the record's tail.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident = $tag:literal { $($(#[$field_doc:meta])* $field:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        impl $name {
            pub const TAG: u8 = $tag;

            #[inline]
            pub fn words(&self) -> [u64; [$(stringify!($field)),*].len()] {
                [$(self.$field),*]
            }

            /// The record and its tail.
            #[inline]
            pub fn parse(words: &[u64]) -> Option<(Self, &[u64])> {
                let (&[$($field),*], tail) = words.split_first_chunk()?;
                Some((Self { $($field),* }, tail))
            }
        }
    )*};
}

records! {
    /// What precedes this belongs to an earlier attach.
    Begin = 1 { request }

    /// Agents are numbered in the runtime's order, anew each time that it starts. The tail is
    /// the name.
    Agent = 2 { number, handle, is_gpu, node, pci_domain, location_id }

    /// A global memory pool of the last agent.
    Pool = 3 { handle, flags, bytes }

    /// The last agent has been described.
    Opened = 4 { ticks_per_second }

    /// One instant in an agent's ticks and in the runtime's.
    Clock = 5 { agent, tick, system_tick }

    /// Sent again when its [`Method`] changes. `obstacle` is an [`Obstacle`], or [`NONE`].
    Queue = 6 { id, agent, slots, destroyed, method, obstacle }

    /// The tail is the symbol. The other fields are from the kernel's descriptor.
    Kernel = 7 { id, has_descriptor, resources1, resources3, properties, agent }

    /// A dispatch was submitted. Sent only under a capture window, which counts in this order.
    Submitted = 8 { queue, index, kernel }

    /// Several packets were rung at once; `members` of them will have a [`Closed`] record.
    Submit = 9 { queue, first_index, packets, members, tid, submit, signal }

    /// The tail is the signals that it waits for.
    Barrier = 10 { queue, index, submit, any, signal }

    Scratch = 11 { queue, operation, index, bytes, start, end }

    /// `code` is a mask of reasons, a reset's cause or a status, according to `kind`.
    Fault = 12 { time, kind, agent, address, code, queue, kernel, scratch_bytes }

    /// Something that cannot be seen or timed: a [`Limit`].
    Limited = 13 { limit, queue }
}

pub const SCRATCH_OPERATIONS: [&str; 3] = ["allocate", "free", "reclaim"];

impl Fault {
    pub const MEMORY: u64 = 0;
    pub const HARDWARE: u64 = 1;
    pub const QUEUE: u64 = 2;
}

coded! {
    /// Where the signals come from that time a queue's kernels.
    pub enum Method {
        /// A packet that has none is lent a cell's.
        Lent,
        /// HIP has been asked to give each kernel one.
        Hip,
        /// Only those that the application supplies anyway.
        Application,
    }
}

coded! {
    /// Why nothing is written to a queue's ring.
    pub enum Obstacle {
        UnknownGpu,
        InterceptQueue,
        /// Another tool sees its packets, and would take a lent signal for one of ROCr's.
        OtherTool,
        DeviceMemoryRing,
        MetadataRing,
        /// HIP reads the signal field of every launch back.
        ReadBack,
    }
}

coded! {
    pub enum Limit {
        /// Neither a GPU's compute queue nor an intercept queue in front of one.
        ForeignQueue,
        NoRemap,
        NoCells,
        TooManyQueues,
        /// Sent for each call.
        BatchCopy,
        NotInitialised,
        /// HIP reads some packets' signal fields back.
        ReadBack,
        /// ROCr's object for the queue is not laid out as expected.
        UnknownQueueLayout,
        /// HIP's profiling bit was not found.
        UnknownHip,
        /// HIP is too old to be asked for signals safely.
        OldHip,
    }
}

/// A cell was closed. A copy's stamps are in the runtime's ticks, a packet's in its GPU's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed {
    pub queue: u64,
    pub state: State,
    pub work: Work,
    pub ending: Ending,
}

impl Closed {
    pub const TAG: u8 = 14;

    #[inline]
    pub fn words(&self) -> [u64; 12] {
        let (ending, [start, end]) = match self.ending {
            Ending::Stamped(stamps) => (0, stamps),
            Ending::Untimed(cause) => (1, [cause as u64, 0]),
            Ending::Unfinished => (2, [0, 0]),
        };
        let work = &self.work;
        [
            self.queue,
            self.state.0 & !0xf | ending,
            work.submit,
            work.correlation,
            u64::from(work.kernel) | u64::from(work.tid) << 32,
            work.detail[0],
            work.detail[1],
            work.detail[2],
            work.detail[3],
            work.signal,
            start,
            end,
        ]
    }

    #[inline]
    pub fn parse(words: &[u64]) -> Option<Self> {
        let words: &[u64; 12] = words.try_into().ok()?;
        let ending = match words[1] & 0xf {
            0 => Ending::Stamped([words[10], words[11]]),
            1 => Ending::Untimed(Cause::from_code(words[10])?),
            2 => Ending::Unfinished,
            _ => return None,
        };
        Some(Self {
            queue: words[0],
            state: State(words[1] & !0xf),
            work: Work {
                submit: words[2],
                correlation: words[3],
                kernel: words[4] as u32,
                tid: (words[4] >> 32) as u32,
                detail: [words[5], words[6], words[7], words[8]],
                signal: words[9],
            },
            ending,
        })
    }
}
