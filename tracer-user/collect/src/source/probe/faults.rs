//! Events from the records of faults.

use std::collections::VecDeque;

use tracer_common::catalogue::{self, FunctionId};
use tracer_common::probe::{CallRecord, FaultMessage, FaultRecord};
use tracer_common::record;

use super::records;
use crate::fault_reasons::describe_fault;
use hsatop_event::{Fault, FaultKind, GpuInfo, Pid, SECOND_NS};
use hsatop_target::rocr::GpuAgent;

/// More than the processes that can fault at one moment.
const MAX_REMEMBERED: usize = 256;
/// Later, the thread's id may be another's.
const REPEATS_WITHIN_NS: u64 = 10 * SECOND_NS;

/// The runtime offers a fault to each handler, and prints it if none takes it. Each of those makes
/// a record, and only the first is an event.
#[derive(Default)]
pub(super) struct Faults {
    /// The latest faults, each with its time.
    seen: VecDeque<(u64, FaultKey)>,
}

/// A fault's thread, kind and address.
type FaultKey = (Pid, u32, Option<u64>);

impl Faults {
    pub(super) fn event(&mut self, record: &FaultRecord, gpus: &[GpuInfo]) -> Option<Fault> {
        let is_memory = record.header.detail == u32::from(FaultMessage::MEMORY);
        let address = is_memory.then_some(record.address);
        let key = (record.header.tid, record.header.detail, address);
        let time_ns = record.header.time_ns;
        let is_same = |&(seen_ns, seen)| seen == key && time_ns < seen_ns + REPEATS_WITHIN_NS;
        if self.seen.iter().any(is_same) {
            return None;
        }
        self.seen.push_front((time_ns, key));
        self.seen.truncate(MAX_REMEMBERED);
        let (fault, reasons) = describe_fault(&record::GpuFaultRecord {
            kind: match is_memory {
                true => record::GpuFaultRecord::MEMORY,
                false => record::GpuFaultRecord::HARDWARE,
            },
            code: record.reasons,
            ..record::GpuFaultRecord::default()
        });
        let printed = Some(records::text(&record.reason)).filter(|reason| !reason.is_empty());
        let agent = GpuAgent::from_words(record.agent, &record.agent_words);
        Some(Fault {
            fault,
            gpu: agent.and_then(|agent| agent.index(gpus)),
            address,
            reason: printed.or(reasons),
            ..Fault::default()
        })
    }
}

/// A kernel's trap, or a bad packet, goes to the queue's callback and not to those handlers. HIP's
/// callback asks for the text of the status, on the runtime's own thread, and only a queue gives
/// these statuses.
pub(super) fn queue_error(record: &CallRecord) -> Option<Fault> {
    const STATUS_STRING: FunctionId = catalogue::named("hsa_status_string").id;
    // A bad address or instruction, too many registers, a bad packet, and a trap.
    const STATUSES: [u32; 5] = [41, 42, 45, 0x1009, 0x1016];
    let status = record.frame.arguments[0] as u32;
    let is_queue_error = record.header.detail == u32::from(STATUS_STRING.0)
        && record.header.tid != record.header.pid
        && STATUSES.contains(&status);
    is_queue_error.then(|| Fault {
        fault: FaultKind::QueueError,
        reason: catalogue::status_name(status).map(Into::into),
        ..Fault::default()
    })
}
