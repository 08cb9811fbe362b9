//! The library's codes, in words.

use tracer_common::cell::Cause;
use tracer_common::record::{self, Limit, Method, Obstacle};
use tracer_common::shared::LibraryRefusal;

use hsatop_event::{NotLent, Notice, QueueTiming, TimedBy, UntimedReason};

pub const NOT_INITIALISED: &str = "runtime_not_initialised";

pub fn refusal(refusal: LibraryRefusal) -> String {
    match refusal {
        LibraryRefusal::NoRuntime => "it has no HSA runtime loaded as a shared library".to_owned(),
        LibraryRefusal::NoTable => "its runtime's API table could not be found; \
                             `hsatop record --attach -- COMMAND` is handed the table"
            .to_owned(),
        LibraryRefusal::UnknownTable { major, bytes } => format!(
            "its runtime has an unknown API table (version {major}, {bytes} bytes); \
             a newer hsatop may know it"
        ),
        LibraryRefusal::Panicked => {
            "the library failed inside the process and has left it running \
                              untraced; please report this"
                .to_owned()
        }
    }
}

pub fn untimed_reason(cause: Cause) -> UntimedReason {
    match cause {
        Cause::NotStamped => UntimedReason::NotStamped,
        Cause::NoSignal => UntimedReason::NoSignal,
        Cause::TakenEarly => UntimedReason::TakenEarly,
        Cause::SharedSignal => UntimedReason::SharedSignal,
        Cause::ForeignSignal => UntimedReason::ForeignSignal,
        Cause::SignalReused => UntimedReason::SignalReused,
        Cause::MovedByTool => UntimedReason::MovedByTool,
        Cause::Overtaken => UntimedReason::Overtaken,
        Cause::NoMemory => UntimedReason::NoMemory,
        Cause::ProcessEnded => UntimedReason::ProcessEnded,
    }
}

pub fn queue_timing(queue: &record::QueueRecord) -> Option<QueueTiming> {
    let timed_by = match Method::from_code(queue.method)? {
        Method::Lent => TimedBy::LentSignals,
        Method::Hip => TimedBy::Hip,
        Method::Application => TimedBy::ApplicationSignals,
    };
    let not_lent_because = Obstacle::from_code(queue.obstacle).map(|obstacle| match obstacle {
        Obstacle::UnknownGpu => NotLent::UnknownGpu,
        Obstacle::InterceptQueue => NotLent::InterceptQueue,
        Obstacle::OtherTool => NotLent::OtherTool,
        Obstacle::DeviceMemoryRing => NotLent::DeviceMemoryRing,
        Obstacle::MetadataRing => NotLent::MetadataRing,
        Obstacle::ReadBack => NotLent::ReadBack,
    });
    Some(QueueTiming {
        timed_by: Some(timed_by),
        not_lent_because,
    })
}

/// What a user should know of a queue that is lent nothing.
pub fn about_timing(timing: QueueTiming) -> Option<Notice> {
    let (topic, fact) = match timing.not_lent_because? {
        NotLent::UnknownGpu => {
            let text =
                "the GPU of one of its queues is not known, so that one's kernels are untimed";
            return Some(Notice::new("unknown_agent", text));
        }
        NotLent::InterceptQueue => (
            "intercept_queue",
            "passes its packets through another profiler",
        ),
        NotLent::OtherTool => ("other_tool", "is open to another profiler"),
        NotLent::DeviceMemoryRing => ("device_memory_ring", "has its ring in GPU memory"),
        NotLent::MetadataRing => (
            "metadata_ring",
            "is on a GPU that prefetches packets' metadata",
        ),
        NotLent::ReadBack => ("read_back", "has its packets read back by HIP"),
    };
    let outcome = match timing.timed_by? {
        TimedBy::Hip => {
            "its kernels are timed through HIP's own profiling. That can double the time of a launch, \
             unless --timing sampled is given"
        }
        _ => {
            "its kernels are timed only if they carry a completion signal already. hsatop has HIP \
             add one, except while another tracer has that job or before HIP 7.1"
        }
    };
    Some(Notice::new(topic, format!("a queue {fact}, so {outcome}")))
}

pub fn limit(limit: Limit, queue: u64) -> Notice {
    let (topic, text) = match limit {
        Limit::ForeignQueue => (
            "foreign_queue",
            format!(
                "queue {queue} is no GPU's compute queue, or is not laid out as one is known to \
                 be, so it is left alone and its dispatches are not seen"
            ),
        ),
        Limit::ReadBack => (
            "read_back",
            "this HIP could mistake a lent signal for its own, so a kernel with a system-wide \
             fence, as the first after a copy has, is untimed if it ends a submit"
                .to_owned(),
        ),
        Limit::UnknownQueueLayout => (
            "unknown_queue_layout",
            "this ROCr lays its queues out in a way that is not known, so a queue's error may go \
             unseen; a newer hsatop may know it"
                .to_owned(),
        ),
        Limit::NoOwnReads => (
            "sites",
            "its seccomp filter denies process_vm_readv, without which its stacks cannot be read \
             safely, so its work has no sites; `hsatop stacks` still shows where its threads are"
                .to_owned(),
        ),
        Limit::TooManyHandles => (
            "too_many_streams",
            "it has made more streams or graphs than can be numbered, so the kernels of the later \
             ones have no stream or graph; their times and lines are still right"
                .to_owned(),
        ),
        Limit::UnknownHip => (
            "unknown_hip",
            "the switch for this HIP's own profiling was not found, so it cannot be asked to time \
             its kernels; a newer hsatop may know it"
                .to_owned(),
        ),
        Limit::OldHip => (
            "old_hip",
            "a HIP before 7.1 is not asked to time its kernels, as its graphs could hang afterwards; \
             a newer ROCm has no such limit"
                .to_owned(),
        ),
        Limit::NoRemap => (
            "no_remap",
            format!(
                "timestamps could not be turned on for queue {queue}, which was in use, so its \
                 dispatches may be untimed; `record --attach -- COMMAND` has them from the start"
            ),
        ),
        Limit::NoCells => (
            "no_cells",
            "memory for timestamps could not be pinned, so some work is untimed".to_owned(),
        ),
        Limit::TooManyQueues => (
            "too_many_queues",
            "the process has over 1024 queues, and the later ones are not seen".to_owned(),
        ),
        Limit::BatchCopy => (
            "batch_copies",
            "copies made with hsa_amd_memory_async_batch_copy are not seen".to_owned(),
        ),
        Limit::NotInitialised => (
            NOT_INITIALISED,
            "attached, and waiting for the process to call hsa_init".to_owned(),
        ),
    };
    Notice::new(topic, text)
}

pub const UNSEEN_PACKETS: &str = "some packets ran without passing the runtime's doorbell call, \
                                  and are not in the counts; under HIP, unset \
                                  DEBUG_CLR_DIRECT_DOORBELL";

pub const NO_RANGE: &str = "no_range";

pub fn no_range(pattern: &str) -> Notice {
    let text = format!(
        "no roctx range that matches `{pattern}` has begun, so nothing is captured; one that was \
         open before the attach has no name. Without --range, `ranges` lists those that there are"
    );
    Notice::new(NO_RANGE, text)
}
