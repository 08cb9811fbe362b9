//! The library's codes, in words.

use tracer_common::catalogue::status_name;
use tracer_common::record::{Fault, Limit, NONE};
use tracer_common::shared::Refusal;

use crate::event::{FaultKind, Notice};

pub const NOT_INITIALISED: &str = "runtime_not_initialised";

pub fn refusal(refusal: Refusal) -> String {
    match refusal {
        Refusal::NoRuntime => "it has no HSA runtime loaded as a shared library".to_owned(),
        Refusal::NoTable => "its runtime's API table could not be found; \
                             `hsatop record --attach -- COMMAND` is handed the table"
            .to_owned(),
        Refusal::UnknownTable { major, bytes } => format!(
            "its runtime has an unknown API table (version {major}, {bytes} bytes); \
             a newer hsatop may know it"
        ),
        Refusal::Panicked => "the library failed inside the process and has left it running \
                              untraced; please report this"
            .to_owned(),
    }
}

pub fn limit(limit: Limit, queue: u64) -> Notice {
    let untimed = "so its dispatches are timed only if they carry the application's signal";
    let (topic, text) = match limit {
        Limit::ForeignQueue => (
            "foreign_queue",
            format!(
                "queue {queue} is another tool's intercept queue, or no GPU compute queue, so it \
                 is left alone and its dispatches are not seen; run without the other profiler"
            ),
        ),
        Limit::DeviceMemoryRing => (
            "device_memory_ring",
            format!(
                "queue {queue} has its ring in GPU memory, {untimed}; start the job with \
                 DEBUG_CLR_AQL_DEV_QUEUE=0, and without HSA_ALLOCATE_QUEUE_DEV_MEM, to time the \
                 others"
            ),
        ),
        Limit::ReadBack => (
            "read_back",
            "this HIP could mistake a lent signal for its own, so a kernel with a system-wide \
             fence, as the first after a copy has, is untimed if it ends a submit"
                .to_owned(),
        ),
        Limit::MetadataRing => (
            "metadata_ring",
            format!("queue {queue} is on a GPU that prefetches packets' metadata, {untimed}"),
        ),
        Limit::UnknownAgent => (
            "unknown_agent",
            format!("the GPU of queue {queue} is not known, so its dispatches are untimed"),
        ),
        Limit::NoRemap => (
            "no_remap",
            format!(
                "queue {queue} could not be remapped to turn timestamps on, so its dispatches \
                 may be untimed; use `record --attach -- COMMAND`, or before ROCm 7 unset \
                 HSA_CU_MASK_SKIP_INIT"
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
        Limit::BatchCopies => (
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

pub fn fault(fault: &Fault) -> (FaultKind, Option<String>) {
    match fault.kind {
        Fault::MEMORY => (FaultKind::Memory, reasons(fault.code, &MEMORY_REASONS)),
        Fault::HARDWARE => (
            FaultKind::HardwareException,
            reasons(fault.code, &RESET_CAUSES),
        ),
        _ => {
            let name =
                |code| status_name(code as u32).map_or(format!("status {code:#x}"), Into::into);
            (
                FaultKind::QueueError,
                Some(fault.code).filter(|&code| code != NONE).map(name),
            )
        }
    }
}

const MEMORY_REASONS: [(u32, &str); 8] = [
    (0, "page not present"),
    (1, "write to a read-only page"),
    (2, "execution of a no-execute page"),
    (3, "host access only"),
    (4, "DRAM ECC failure"),
    (5, "address may be imprecise"),
    (6, "SRAM ECC failure"),
    (31, "GPU hang"),
];

const RESET_CAUSES: [(u32, &str); 2] = [(0, "GPU hang"), (1, "ECC failure")];

fn reasons(mask: u64, names: &[(u32, &str)]) -> Option<String> {
    let set = names.iter().filter(|(bit, _)| mask >> bit & 1 != 0);
    let set: Vec<&str> = set.map(|&(_, name)| name).collect();
    (!set.is_empty()).then(|| set.join(", "))
}
