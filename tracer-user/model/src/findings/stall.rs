//! Queues whose head stands still, and copies that do not end.

use super::history::has_been_idle;
use super::words::{self, on_gpu, tense};
use crate::lines;
use crate::snapshot::{DispatchPosition, Finding, FindingKind, Process, Queue};
use hsatop_event::text::{self, counted};
use hsatop_event::{
    AwaitedSignal, Direction, Exit, FromSite, GpuIndex, Host, PendingPacket, QueueState, SECOND_NS,
};

const DEFAULT_THRESHOLD_NS: u64 = 5 * SECOND_NS;
const MAX_NAMED: usize = 4;

pub(super) fn threshold_ns(host: &Host) -> u64 {
    if host.stall_after_ns == 0 {
        DEFAULT_THRESHOLD_NS
    } else {
        host.stall_after_ns
    }
}

pub(super) fn assess(process: &Process, threshold_ns: u64, now_ns: u64) -> Vec<Finding> {
    let copy = stalled_copy(process, threshold_ns, now_ns);
    let awaits_a_copy = |queue: &&QueueState| {
        let is_copys = |it: &AwaitedSignal| {
            process
                .unfinished_copies
                .iter()
                .any(|copy| copy.signal == it.signal)
        };
        copy.is_some() && unmet(queue).any(is_copys)
    };
    let mut named: Vec<&QueueState> = Vec::new();
    for queue in culprits(process, threshold_ns)
        .into_iter()
        .filter(|it| !awaits_a_copy(it))
    {
        if named.len() < MAX_NAMED
            && named
                .iter()
                .all(|other| other.head_kernel != queue.head_kernel)
        {
            named.push(queue);
        }
    }
    let (standing, line) = (
        lines::where_it_stands(process),
        lines::standing_line(process),
    );
    let finding = |text: String, from: FromSite| {
        let launch = lines::launched_at(process, from).map(|it| format!(" It was {it}."));
        let text = text + &launch.unwrap_or_default() + &standing;
        (FindingKind::Stalled.saying(text)).at(lines::line_of(process, from).or(line.clone()))
    };
    let of_queues = named.into_iter().map(|queue| {
        let from = queue.pending.first().map(|head| head.from);
        finding(
            describe(process, queue) + &position(process, queue, now_ns).unwrap_or_default(),
            from.unwrap_or_default(),
        )
    });
    let copy = copy.or_else(|| thread_in_copy(process, threshold_ns));
    (of_queues.chain(copy.map(|text| finding(text, FromSite::default())))).collect()
}

/// The instruction that PC sampling finds the kernel on, as a further sentence.
fn position(process: &Process, queue: &QueueState, now_ns: u64) -> Option<String> {
    let kernel = queue.head_kernel.as_deref()?;
    let since_ns = process
        .ended_ns
        .unwrap_or(now_ns)
        .saturating_sub(queue.stalled_ns);
    let during = process.positions.iter().filter(|it| it.last_ns >= since_ns);
    let is_its = |it: &&DispatchPosition| match it.queue {
        Some(id) => id == queue.id,
        None => it.place.function.as_deref() == Some(kernel),
    };
    let found = during.filter(is_its).max_by_key(|it| it.queue)?;
    let callee = found.place.function.as_deref().filter(|&it| it != kernel);
    Some(format!(
        " Its waves sit on {}{} in {} of {}.",
        found.place.in_words(),
        callee
            .map(|it| format!(" of {}", words::name(it)))
            .unwrap_or_default(),
        text::percent(found.samples as f64 / found.of_all as f64),
        counted(found.of_all, "sample"),
    ))
}

/// A copy may wait for any work that was submitted before it.
fn stalled_copy(process: &Process, threshold_ns: u64, now_ns: u64) -> Option<String> {
    let copy = process.unfinished_copies.first()?;
    let is_running = |queue: &Queue| queue.state.head_kernel.is_some();
    let sees_all_work = process.attached && process.budget.is_some();
    let kernels_until_ns = (process.history.iter().rev())
        .find(|moment| !sees_all_work && moment.rates.busy > Some(0.0))
        .map_or(0, |moment| moment.time_ns);
    let end_ns = process.ended_ns.unwrap_or(now_ns);
    let since_ns = (copy.submit_ns.max(process.copies_unblocked_ns)).max(kernels_until_ns);
    if end_ns.saturating_sub(since_ns) < threshold_ns
        || process.exit == Some(Exit::Code(0))
        || (process.queues.iter())
            .any(|it| is_running(it) && it.state.stalled_ns >= threshold_ns / 2)
    {
        return None;
    }
    let place =
        |gpu: Option<GpuIndex>| gpu.map_or("the host".to_owned(), |gpu| format!("GPU {gpu}"));
    let route = match (copy.direction, copy.source_gpu.or(copy.destination_gpu)) {
        (Direction::Unknown, _) => String::new(),
        (direction, None) => format!(", {},", text::in_words(direction)),
        _ => format!(
            " from {} to {}",
            place(copy.source_gpu),
            place(copy.destination_gpu)
        ),
    };
    Some(format!(
        "A copy of {}{route} {} not ended after {} (signal {:#x}).",
        text::bytes(copy.bytes),
        tense(process, "has", "had"),
        text::duration(end_ns.saturating_sub(copy.submit_ns)),
        copy.signal,
    ))
}

/// For a copy that began before hsatop did, of which only the waiting thread's stack tells.
fn thread_in_copy(process: &Process, threshold_ns: u64) -> Option<String> {
    let is_copy =
        |frame: &&String| frame.contains("hipMemcpy") || frame.contains("hsa_memory_copy");
    let waiting = (process.threads.iter()).filter(|it| it.unchanged_ns >= threshold_ns);
    let (thread, call) = waiting
        .filter_map(|it| Some((it, it.stack.iter().rfind(is_copy)?)))
        .next()?;
    let is_alone = process.unfinished_copies.is_empty()
        && process.exit != Some(Exit::Code(0))
        && (process.history.last()).is_some_and(|it| it.queueing.copies == 0)
        && has_been_idle(process, threshold_ns);
    is_alone.then(|| {
        format!(
            "A copy {} not ended after at least {}: thread {} ({}) waits in {}, with no kernel queued.",
            tense(process, "has", "had"),
            text::duration(thread.unchanged_ns),
            thread.tid,
            thread.comm,
            words::name(call),
        )
    })
}

/// The stalled queues that wait for no other, the longest stalled first.
pub(super) fn culprits(process: &Process, threshold_ns: u64) -> Vec<&QueueState> {
    // The last kernel of a job that ended well ended too, after our last look at it.
    if process.exit == Some(Exit::Code(0)) {
        return Vec::new();
    }
    let stalled = process
        .queues
        .iter()
        .filter(|it| it.is_stalled(threshold_ns));
    let stalled = stalled.map(|queue| &queue.state);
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
