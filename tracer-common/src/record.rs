//! Every kind of record that the library sends to hsatop.
//!
//! To add a kind, list it below and send it with the library's `Output`. The compiler then asks for
//! an arm in hsatop's `WorkDecoder::decode`.

use crate::cell::{Cause, CellState, Work, WorkEnding};
use crate::coded::coded;
use crate::origin::{ORIGIN_WORDS, RawOrigin};

/// The id of a kernel that the loader does not know, or whose packet was overwritten.
pub const UNKNOWN_KERNEL: u32 = 0;

/// Stands for an agent, a queue, an index or a size that is not known.
pub const NONE: u64 = u64::MAX;

/// Which ring carries a kind of record, and how much of it the kind may fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The main ring, but for its last eighth.
    Ordinary,
    /// All of the main ring. This is for rare records that others depend on, such as names.
    Vital,
    /// A ring of its own, so that a flood drops no record of another route. hsatop reads such a
    /// record only after all that the main ring was given before it.
    Bulk,
}

/// Each entry is a kind, its tag in the ring and its [`Route`]. If the record starts with fields
/// that are all words, a struct for them follows. What comes after those is the record's tail.
macro_rules! records {
    ($($(#[$doc:meta])* $kind:ident = $tag:literal, $route:ident $(, $name:ident { $($field:ident),* })?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum RecordKind {
            $($(#[$doc])* $kind = $tag,)*
        }

        impl RecordKind {
            #[inline]
            pub const fn from_tag(tag: u8) -> Option<Self> {
                match tag {
                    $($tag => Some(Self::$kind),)*
                    _ => None,
                }
            }

            #[inline(always)]
            pub const fn route(self) -> Route {
                match self {
                    $(Self::$kind => Route::$route,)*
                }
            }
        }

        $($(
            #[doc = concat!("The fields of a [`RecordKind::", stringify!($kind), "`].")]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name {
                $(pub $field: u64,)*
            }

            impl $name {
                #[inline]
                pub fn words(&self) -> [u64; [$(stringify!($field)),*].len()] {
                    [$(self.$field),*]
                }

                /// The fields, and the tail.
                #[inline]
                pub fn parse(words: &[u64]) -> Option<(Self, &[u64])> {
                    let (&[$($field),*], tail) = words.split_first_chunk()?;
                    Some((Self { $($field),* }, tail))
                }
            }
        )?)*
    };
}

records! {
    /// What precedes this belongs to an earlier attach, as does the bulk ring up to `bulk_head`.
    Begin = 1, Vital, BeginRecord { request, bulk_head };

    /// Agents are numbered in the runtime's order, anew each time that it starts. The tail is
    /// the name.
    Agent = 2, Vital, AgentRecord { number, handle, is_gpu, node, pci_domain, location_id };

    /// A global memory pool of the last agent.
    Pool = 3, Vital, PoolRecord { handle, flags, bytes };

    /// The last agent has been described.
    Opened = 4, Vital, OpenedRecord { ticks_per_second };

    /// One instant in an agent's ticks and in the runtime's.
    Clock = 5, Vital, ClockRecord { agent, tick, system_tick };

    /// Sent again when its [`Method`] changes. `obstacle` is an [`Obstacle`], or [`NONE`].
    Queue = 6, Vital, QueueRecord { id, agent, slots, destroyed, method, obstacle };

    /// The tail is the symbol. The other fields are from the kernel's descriptor.
    Kernel = 7, Vital, KernelRecord { id, has_descriptor, resources1, resources3, properties, agent, code };

    /// A dispatch was submitted. Sent only under `--range`, and under `--skip` or `--count`, which
    /// count in this order.
    Submitted = 8, Ordinary, SubmittedRecord { queue, index, kernel, submit };

    /// Several packets were rung at once; `members` of them will have a [`Closed`] record.
    Submit = 9, Ordinary, SubmitRecord { queue, first_index, packets, members, tid, submit, signal };

    /// The tail is the signals that it waits for.
    Barrier = 10, Ordinary, BarrierRecord { queue, index, submit, any, signal };

    Scratch = 11, Ordinary, ScratchRecord { queue, operation, index, bytes, start, end };

    /// `code` is a mask of reasons, a reset's cause or a status, according to `kind`.
    Fault = 12, Vital, GpuFaultRecord { time, kind, agent, address, code, queue, kernel, scratch_bytes };

    /// Something that cannot be seen or timed: a [`Limit`].
    Limit = 13, Vital, LimitRecord { limit, queue };

    /// A packet or a copy has ended: see [`Closed`].
    Closed = 14, Ordinary;

    /// One call of `hsa_amd_memory_async_batch_copy`, whose copies are not seen. It is empty.
    BatchCopy = 15, Ordinary;

    /// The tail is a [copy](crate::python::CodeCopy) of a code object. It precedes its sites.
    PythonCode = 48, Ordinary, PythonCodeRecord { identity };

    /// A stack, before any work that has it. The tail is the identity of the code and the position
    /// of each Python frame, and then the return addresses of the native ones, the innermost first.
    Site = 49, Ordinary, SiteRecord { id, truncated, python_frames };

    /// A long wait has ended.
    LongWait = 50, Ordinary, LongWaitRecord { site, ticks };

    /// One call of the API. `who` has the thread id in its high half and the function's id in its
    /// low half. The times are in host ticks, and the tail is the arguments.
    Call = 64, Ordinary, ApiCallRecord { who, correlation, start, end, result };

    /// The same of HIP's API. `who` also has the flags of [`HipCallRecord`], `site` is a
    /// [`SiteWord`](crate::origin::SiteWord), and `stream` has the graph in its high half.
    HipCall = 66, Ordinary, HipCallRecord { who, correlation, start, end, result, site, stream, range };

    /// The same of RCCL's, which made so many dispatches. `who` may have
    /// [`RcclCallRecord::IS_ASKED_FOR`].
    RcclCall = 67, Ordinary, RcclCallRecord { who, start, end, result, dispatches };

    /// The tail is a communicator's [counters](crate::rccl), as the thread's next `RcclCall` left them.
    RcclCounters = 68, Ordinary, RcclCountersRecord { tid, communicator };

    /// A roctx range began. `handle` is roctx's for one that was started, and [`NONE`] for one that
    /// was pushed. The tail is the name.
    RangeBegin = 70, Ordinary, RangeBeginRecord { id, tid, parent, time, handle };

    /// The end of a pushed range whose beginning was sent, so there are never many to come.
    RangePop = 71, Vital, RangePopRecord { id, time };

    /// The end of any other. `handle` is as at the beginning, and `spare_id` is for a range whose
    /// beginning was not seen.
    RangeStop = 72, Ordinary, RangeStopRecord { spare_id, tid, time, handle };

    /// The tail is the name.
    Mark = 73, Ordinary, MarkRecord { tid, time };

    /// Another tool had taken roctx's callback, so any open range may have ended unseen.
    RangesInterrupted = 74, Vital, RangesInterruptedRecord { time };

    /// The time in host ticks, a [`Load`](crate::code::Load), and then the URI as text.
    CodeLoad = 80, Vital;

    /// The time, and an executable all of whose code objects are about to be unloaded.
    CodeUnload = 81, Vital;

    /// The next part of the binary of the load that follows: its offset, then the bytes as text.
    CodePart = 82, Ordinary;

    /// As [`counters`](crate::counters) describes it.
    CounterReading = 96, Bulk;

    /// Text for the user about counters, which replaces the last such text.
    CounterNotice = 97, Vital;

    /// Sampling has started or stopped on a GPU, or so many more samples were lost. `agent` is a
    /// number, as in the kinds below, and `method` a [`PcMethod`](crate::inside::PcMethod).
    PcSampling = 98, Vital, PcSamplingRecord { agent, method, interval, is_running, lost, may_have_overflowed };

    /// The tail is whole samples, whose times are in the runtime's ticks.
    PcSamples = 99, Bulk, PcSamplesRecord { agent, method };

    /// A sample names its queue by the doorbell, and its packet by the slot. This is sent while
    /// sampling, whenever the indices have moved.
    Doorbell = 100, Ordinary, DoorbellRecord { agent, doorbell, queue, slots, read_index, write_index, time };

    /// The next bytes of one shader engine's trace, as text.
    TracePart = 101, Bulk, TracePartRecord { engine };

    /// The parts since the last of these are the trace of one dispatch. `object` is the id in the
    /// marker of the code object at `base`, and `room` what each engine had of the buffer.
    TraceEnd = 102, Bulk, TraceEndRecord { agent, queue, index, kernel, object, base, cu, room, is_full, is_corrupt, overlapped };

    /// The tail is samples of one XCC: a tick of the GPU's, and then each counter's sum over the
    /// `engines`, two to a word. `burst` is the same for all parts of one stream.
    StreamPart = 103, Bulk, StreamPartRecord { agent, burst, xcc, engines, compute_units, interval, gaps };
}

pub const SCRATCH_OPERATIONS: [&str; 3] = ["allocate", "free", "reclaim"];

impl HipCallRecord {
    /// Its latency is in the shared totals already.
    pub const IS_COUNTED: u64 = 1 << 16;
    /// It was not timed, and `start` is when it returned.
    pub const IS_UNTIMED: u64 = 1 << 17;
}

impl RcclCallRecord {
    /// The call is to be an event of its own.
    pub const IS_ASKED_FOR: u64 = 1 << 16;
}

impl GpuFaultRecord {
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
        /// The process may not call `process_vm_readv`.
        NoOwnReads,
        /// A stream or a graph could not be given a number.
        TooManyHandles,
    }
}

/// A cell was closed. A copy's stamps are in the runtime's ticks, a packet's in its GPU's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed {
    pub queue: u64,
    pub state: CellState,
    pub work: Work,
    pub ending: WorkEnding,
    pub origin: RawOrigin,
}

const CLOSED_WORDS: usize = 12;

impl Closed {
    /// Gives `send` the record, which leaves off the end of the origin as far as that is unknown.
    #[inline]
    pub fn with_words<T>(&self, send: impl FnOnce(&[u64]) -> T) -> T {
        let (mut words, origin) = ([0; CLOSED_WORDS + ORIGIN_WORDS], self.origin.words());
        words[..CLOSED_WORDS].copy_from_slice(&self.head());
        words[CLOSED_WORDS..].copy_from_slice(&origin);
        let unknown = origin.iter().rev().take_while(|&&word| word == 0).count();
        send(&words[..words.len() - unknown])
    }

    #[inline]
    fn head(&self) -> [u64; CLOSED_WORDS] {
        let (ending, [start, end]) = match self.ending {
            WorkEnding::Stamped(stamps) => (0, stamps),
            WorkEnding::Untimed(cause) => (1, [cause as u64, 0]),
            WorkEnding::Unfinished => (2, [0, 0]),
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
        let (words, origin) = words.split_first_chunk::<CLOSED_WORDS>()?;
        let ending = match words[1] & 0xf {
            0 => WorkEnding::Stamped([words[10], words[11]]),
            1 => WorkEnding::Untimed(Cause::from_code(words[10])?),
            2 => WorkEnding::Unfinished,
            _ => return None,
        };
        Some(Self {
            queue: words[0],
            state: CellState(words[1] & !0xf),
            work: Work {
                submit: words[2],
                correlation: words[3],
                kernel: words[4] as u32,
                tid: (words[4] >> 32) as u32,
                detail: [words[5], words[6], words[7], words[8]],
                signal: words[9],
            },
            ending,
            origin: RawOrigin::parse(origin),
        })
    }
}
