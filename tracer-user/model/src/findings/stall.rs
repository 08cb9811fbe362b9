//! Queues whose head stands still.

use super::words::{self, on_gpu, tense};
use crate::snapshot::{Finding, FindingKind, Process};
use hsatop_event::text::{self, counted};
use hsatop_event::{AwaitedSignal, Exit, Host, PendingPacket, QueueState, SECOND_NS};

const DEFAULT_THRESHOLD_NS: u64 = 5 * SECOND_NS;
const MAX_NAMED: usize = 4;

pub(super) fn threshold_ns(host: &Host) -> u64 {
    if host.stall_after_ns == 0 {
        DEFAULT_THRESHOLD_NS
    } else {
        host.stall_after_ns
    }
}

pub(super) fn assess(process: &Process, threshold_ns: u64) -> Vec<Finding> {
    let mut named: Vec<&QueueState> = Vec::new();
    for queue in culprits(process, threshold_ns) {
        if named.len() < MAX_NAMED
            && named
                .iter()
                .all(|other| other.head_kernel != queue.head_kernel)
        {
            named.push(queue);
        }
    }
    let finding = |queue| FindingKind::Stalled.saying(describe(process, queue));
    named.into_iter().map(finding).collect()
}

/// The stalled queues that wait for no other, the longest stalled first.
pub(super) fn culprits(process: &Process, threshold_ns: u64) -> Vec<&QueueState> {
    // The last kernel of a job that ended well ended too, after our last look at it.
    if process.exit == Some(Exit::Code(0)) {
        return Vec::new();
    }
    let queues = process.queues.iter().map(|queue| &queue.state);
    let stalled = queues.filter(|queue| queue.depth() != 0 && queue.stalled_ns >= threshold_ns);
    let mut culprits: Vec<_> = stalled.filter(|queue| is_culprit(process, queue)).collect();
    culprits.sort_by_key(|queue| (queue.head_kernel.is_none(), u64::MAX - queue.stalled_ns));
    culprits
}

/// A barrier that waits for another queue is only as stuck as that one, unless they deadlock.
fn is_culprit(process: &Process, queue: &QueueState) -> bool {
    let mut waiter = queue;
    for _ in &process.queues {
        let debtors: Option<Vec<u64>> = unmet(waiter).map(|signal| signal.owed_by_queue).collect();
        let debtor = debtors.and_then(|ids| ids.first().copied());
        let Some(next) = process
            .queues
            .iter()
            .find(|other| Some(other.state.id) == debtor)
        else {
            return waiter.id == queue.id;
        };
        waiter = &next.state;
        if waiter.id == queue.id {
            return true;
        }
    }
    false
}

/// What the barrier at the head is still waiting for.
fn unmet(queue: &QueueState) -> impl Iterator<Item = &AwaitedSignal> {
    let awaited = queue
        .pending
        .iter()
        .take(1)
        .flat_map(|head| &head.waits_for);
    awaited.filter(|signal| signal.value != Some(0))
}

fn describe(process: &Process, queue: &QueueState) -> String {
    let (is, has) = (tense(process, "is", "was"), tense(process, "has", "had"));
    let at_least = if queue.stalled_is_lower_bound {
        "at least "
    } else {
        ""
    };
    let age = format!("{at_least}{}", text::duration(queue.stalled_ns));
    let place = format!("queue {}{}", queue.id, on_gpu(queue.gpu));
    let head = queue.pending.first().map(|head| head.packet.as_str());
    let claim = match (&queue.head_kernel, head) {
        (Some(kernel), _) => format!(
            "Kernel {} {is} still running after {age} in {place}",
            words::name(kernel)
        ),
        (_, Some(PendingPacket::DISPATCH)) => {
            format!("A kernel of unknown name {is} still running after {age} in {place}")
        }
        (_, Some(PendingPacket::BARRIER)) => format!(
            "A barrier in {place} {has} waited {age} for {}",
            awaited(queue)
        ),
        (_, Some(PendingPacket::UNWRITTEN)) => {
            format!("A slot in {place} {has} been reserved and left unwritten for {age}")
        }
        _ => format!("The head of {place} {has} not moved for {age}"),
    };
    let behind = counted(queue.depth() - 1, "packet");
    format!(
        "{claim}, with {behind} behind it (read index {}, write index {}).",
        queue.read_index, queue.write_index
    )
}

fn awaited(queue: &QueueState) -> String {
    let describe = |awaited: &AwaitedSignal| {
        let value = awaited
            .value
            .map_or("unreadable".to_owned(), |value| format!("value {value}"));
        let debtor = awaited
            .owed_by_queue
            .map(|id| format!(", owed by queue {id}"));
        format!(
            "signal {:#x} ({value}{})",
            awaited.signal,
            debtor.unwrap_or_default()
        )
    };
    let signals = words::list(unmet(queue).map(describe));
    if signals.is_empty() {
        "the GPU to take it".to_owned()
    } else {
        signals
    }
}
