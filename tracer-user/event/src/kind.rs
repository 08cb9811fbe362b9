//! The list of all kinds of event, and the way from an event to its kind's description.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::description::{
    Appearance, Described, EventRow, LastingState, Lasts, Shown, StateKey, Storage, StoredAs,
};
use crate::*;

/// The type that one kind of event holds.
pub trait Payload: Described {
    const KIND: KindId;

    fn of(kind: &Kind) -> Option<&Self>;
}

macro_rules! unboxed {
    ($payload:ident) => {
        $payload
    };
    ($pointer:ident, $payload:ident) => {
        $payload
    };
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident($outer:ident $(<$inner:ident>)?) = $name:literal,)*) => {
        /// Large or rare kinds are boxed, so that a batch of dispatches stays compact.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "type")]
        pub enum Kind {
            $($(#[$doc])* #[serde(rename = $name)] $variant($outer $(<$inner>)?),)*
        }

        /// A [`Kind`] without its fields. It deserialises from an event's `type`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
        pub enum KindId {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl KindId {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Whether any event of the kind sets up state.
            pub fn may_last(self) -> bool {
                match self {
                    $(Self::$variant => {
                        matches!(<unboxed!($outer $(, $inner)?)>::DESCRIPTION.lasts, Lasts::As(_))
                    })*
                }
            }
        }

        impl Kind {
            #[inline]
            pub fn id(&self) -> KindId {
                match self {
                    $(Self::$variant(_) => KindId::$variant,)*
                }
            }

            /// The state that it concerns, and whether it sets that up rather than ends it.
            #[inline]
            pub fn state(&self) -> Option<(StateKey, bool)> {
                match self {
                    $(Self::$variant(it) => state::<unboxed!($outer $(, $inner)?)>(it),)*
                }
            }

            pub fn stored(&self) -> StoredAs<'_> {
                match self {
                    $(Self::$variant(it) => stored::<unboxed!($outer $(, $inner)?)>(it),)*
                }
            }

            pub fn appearance(&self) -> Appearance<'_> {
                match self {
                    $(Self::$variant(it) => appearance::<unboxed!($outer $(, $inner)?)>(it),)*
                }
            }

            /// Fills in its columns. False if it has none.
            pub fn fill(&self, row: &mut dyn EventRow) -> bool {
                match self {
                    $(Self::$variant(it) => {
                        let columns = <unboxed!($outer $(, $inner)?)>::DESCRIPTION.columns;
                        columns.map(|fill| fill(it, row)).is_some()
                    })*
                }
            }

            /// What follows its type in `dump`, if it has a wording of its own.
            pub fn line(&self) -> Option<String> {
                match self {
                    $(Self::$variant(it) => {
                        <unboxed!($outer $(, $inner)?)>::DESCRIPTION.line.map(|line| line(it))
                    })*
                }
            }
        }

        $(impl Payload for unboxed!($outer $(, $inner)?) {
            const KIND: KindId = KindId::$variant;

            #[inline]
            fn of(kind: &Kind) -> Option<&Self> {
                if let Kind::$variant(it) = kind { Some(it) } else { None }
            }
        })*
    };
}

kinds! {
    // The observer.
    Host(Box<Host>) = "host",
    Clocks(Clocks) = "clocks",
    ClockOffset(ClockOffset) = "clock_offset",
    /// Ends an interval: rates and history are computed from one tick to the next.
    Tick(Tick) = "tick",
    Notice(Notice) = "notice",
    Loss(Loss) = "loss",

    // Processes.
    ProcessStart(Box<ProcessStart>) = "process_start",
    ProcessExit(ProcessExit) = "process_exit",
    Runtime(Box<Runtime>) = "runtime",
    Coverage(Coverage) = "coverage",
    Overhead(Overhead) = "overhead",
    Attach(Attach) = "attach",
    Hooked(Hooked) = "hooked",

    // Calls.
    CallCounts(Box<CallCounts>) = "call_counts",
    Call(Arc<Call>) = "call",
    Waits(Waits) = "waits",
    HipWaits(HipWaits) = "hip_waits",
    Range(RoctxRange) = "range",
    Mark(RoctxMark) = "mark",
    Memory(Box<MemoryChange>) = "memory",
    RefusedAllocation(Box<RefusedAllocation>) = "refused_allocation",
    UnfinishedCopies(UnfinishedCopies) = "unfinished_copies",

    // The user's own lines.
    Site(Arc<Site>) = "site",
    SiteWaits(SiteWaits) = "site_waits",
    HostSample(HostSample) = "host_sample",

    // GPU work, seen from inside.
    Agent(Box<Agent>) = "agent",
    Queue(QueueInfo) = "queue",
    Dispatch(Dispatch) = "dispatch",
    Submit(Submit) = "submit",
    Barrier(Barrier) = "barrier",
    Copy(MemoryCopy) = "copy",
    Collective(Arc<Collective>) = "collective",
    Scratch(Scratch) = "scratch",
    Fault(Box<Fault>) = "fault",
    CodeObject(Box<CodeObject>) = "code_object",
    CodeObjectBinary(Arc<CodeObjectBinary>) = "code_object_binary",
    KernelCounters(Box<KernelCounters>) = "kernel_counters",
    DeviceCounters(Box<DeviceCounters>) = "device_counters",

    // Inside a kernel.
    CodeListing(Arc<CodeListing>) = "code_listing",
    PcSampling(PcSampling) = "pc_sampling",
    PcSample(Box<PcSample>) = "pc_sample",
    ThreadTrace(Arc<ThreadTrace>) = "thread_trace",
    TraceProfile(Arc<TraceProfile>) = "trace_profile",
    Wave(Box<TracedWave>) = "wave",
    CounterStream(Arc<CounterStream>) = "counter_stream",

    // The target's memory and threads, seen from outside.
    Queues(Queues) = "queues",
    HeadSamples(HeadSamples) = "head_samples",
    Threads(Threads) = "threads",
    Communicators(Communicators) = "communicators",

    // The driver.
    Gpu(Box<GpuInfo>) = "gpu",
    GpuSample(Box<GpuSample>) = "gpu_sample",
    GpuUse(GpuUses) = "gpu_use",
    Driver(DriverEvent) = "driver",
}

#[inline(always)]
fn state<T: Payload>(payload: &T) -> Option<(StateKey, bool)> {
    let LastingState { role, id, holds } = match T::DESCRIPTION.lasts {
        Lasts::No => None,
        Lasts::As(state) => state(payload),
    }?;
    let kind = T::KIND;
    Some((StateKey { role, kind, id }, holds))
}

fn stored<T: Payload>(payload: &T) -> StoredAs<'_> {
    match T::DESCRIPTION.storage {
        Storage::Json => StoredAs::Json,
        Storage::Packed(pack) => StoredAs::Packed(pack(payload)),
        Storage::Bulk(bulk) => StoredAs::Bulk(bulk(payload)),
    }
}

fn appearance<T: Payload>(payload: &T) -> Appearance<'_> {
    match T::DESCRIPTION.shown {
        Shown::Nowhere => Appearance::Nowhere,
        Shown::Activity(activity) => Appearance::Activity(activity(payload)),
        Shown::Incident(name) => Appearance::Incident(name(payload)),
        Shown::Gauges(gauges) => Appearance::Gauges(gauges(payload)),
    }
}
