//! Queues, their heads and the host's threads: what a hang is made of.

use super::{age, processes};
use crate::table::{Cell, Need::*, Table, Tone, row_id};
use hsatop_event::text::counted;
use hsatop_event::{PendingPacket, QueueState, ThreadState, Wait};
use hsatop_model::snapshot::{Process, Queue, Snapshot};

const NO_QUEUE: &str = "No queue was found in this process.";

fn own_queues(process: &Process) -> impl Iterator<Item = &QueueState> {
    process.own_queues().map(|queue| &queue.state)
}

/// Whether the process's queues could be looked for, even if it has none.
fn is_seen(process: &Process) -> bool {
    process.packets.is_some() || !process.queues.is_empty()
}

pub fn count(process: &Process) -> Cell {
    Cell::exact(is_seen(process).then(|| own_queues(process).count() as u64))
}

pub fn pending_packets(process: &Process) -> Cell {
    let pending = own_queues(process)
        .map(QueueState::depth)
        .fold(0, u64::saturating_add);
    Cell::exact(is_seen(process).then_some(pending))
}

fn still(snapshot: &Snapshot, process: &Process, queue: &QueueState) -> Cell {
    if queue.depth() == 0 {
        return Cell {
            room: 8,
            ..Cell::blank()
        };
    }
    let limit_ns = snapshot.host.stall_after_ns;
    let is_it = |it: &Queue| it.state.id == queue.id && it.is_stalled(limit_ns);
    let is_stalled = process.ended_ns.is_none() && limit_ns > 0 && process.queues.iter().any(is_it);
    let cell = Cell::duration(queue.stalled_ns).at_least(queue.stalled_is_lower_bound);
    cell.tone(if is_stalled { Tone::Alarm } else { Tone::Plain })
}

fn describe(packet: &PendingPacket) -> String {
    let signals = packet.waits_for.iter().map(|awaited| {
        let value = Cell::or_unknown(awaited.value.map(|value| value.to_string()));
        let owed = awaited
            .owed_by_queue
            .map(|queue| format!(" (owed by queue {queue})"));
        format!("{:#x} = {value}{}", awaited.signal, Cell::or_blank(owed))
    });
    match (&packet.kernel, Cell::list(signals, ", ")) {
        (Some(kernel), _) => kernel.clone(),
        (None, signals) if signals.is_blank() => format!("[{}]", packet.packet),
        (None, signals) => format!("{} on {signals}", packet.packet),
    }
}

fn head(queue: &QueueState) -> Cell {
    if queue.depth() == 0 {
        return Cell::text("empty").tone(Tone::Quiet);
    }
    Cell::or_unknown(
        queue
            .head_kernel
            .clone()
            .or(queue.pending.first().map(describe)),
    )
}

/// The queue that has had work and stood still the longest.
pub fn stillest(process: &Process) -> Option<&QueueState> {
    own_queues(process).max_by_key(|queue| (queue.depth() > 0, queue.stalled_ns))
}

/// What the host is doing: the oldest wait, or else the main thread.
fn host(process: &Process) -> Cell {
    let main = process
        .threads
        .iter()
        .find(|thread| thread.tid == process.pid);
    match (processes::ending(process), process.waits.len()) {
        (Some(ending), _) => ending,
        (None, 0) => Cell::or_unknown(main.map(|thread| &thread.activity)),
        (None, waits) => Cell::text(counted(waits as u64, "signal wait")),
    }
}

/// One row a process, so that ranks can be compared.
pub fn by_process(snapshot: &Snapshot, listed: &[&Process]) -> Table {
    processes::each("Each process's stillest queue", listed)
        .text(Medium, "COMMAND", "", |p| Cell::text(&p.identity.comm))
        .number(Low, "QUEUES", "", |p| count(p))
        .number(
            Always,
            "PENDING",
            "packets not yet finished, in all its queues",
            |p| pending_packets(p),
        )
        .number(Low, "PKT/s", "", |p| Cell::rate(p.rates.packets_per_second))
        .number(Always, "STILL", "how long the head has not moved", |p| {
            stillest(p).map_or_else(Cell::unknown, |queue| still(snapshot, p, queue))
        })
        .name("AT THE HEAD", |p| {
            stillest(p).map_or_else(Cell::unknown, head)
        })
        .text(
            High,
            "HOST",
            "its waits, or else what its main thread does",
            |p| host(p),
        )
        .or_else("No process.")
}

pub fn queues(snapshot: &Snapshot, process: &Process) -> Table {
    let mut queues: Vec<_> = process.queues.iter().collect();
    queues.sort_by_key(|queue| (queue.state.internal, queue.state.id));
    Table::of("Queues", queues)
        .id(|queue| queue.state.id)
        .number(Always, "QUEUE", "", |queue| Cell::exact(queue.state.id))
        .number(High, "GPU", "", |queue| Cell::id(queue.state.gpu))
        .number(Always, "READ", "the GPU's index", |queue| {
            Cell::exact(queue.state.read_index)
        })
        .number(Always, "WRITE", "the host's index", |queue| {
            Cell::exact(queue.state.write_index)
        })
        .number(High, "DEPTH", "packets pending", |queue| {
            Cell::exact(queue.state.depth())
        })
        .number(Low, "SLOTS", "", |queue| {
            Cell::exact(u64::from(queue.state.slots))
        })
        .number(High, "PKT/s", "", |queue| {
            Cell::rate(queue.packets_per_second)
        })
        .number(
            Always,
            "STILL",
            "how long the head has not moved",
            |queue| still(snapshot, process, &queue.state),
        )
        .text(Medium, "OWNER", "", |queue| {
            Cell::or_blank(queue.state.internal.then_some("runtime"))
        })
        .name("AT THE HEAD", |queue| head(&queue.state))
        .detail("PENDING", |queue| {
            Cell::list(queue.state.pending.iter().map(describe), "; ")
        })
        .or_else(NO_QUEUE)
}

pub fn pending(process: &Process) -> Table {
    let packets = own_queues(process)
        .flat_map(|queue| queue.pending.iter().map(move |packet| (queue.id, packet)));
    Table::of(
        "Pending packets: the read index can lag, so any of these may be running",
        packets,
    )
    .number(Always, "QUEUE", "", |row| Cell::exact(row.0))
    .number(Always, "INDEX", "", |row| Cell::exact(row.1.index))
    .name("PACKET", |row| Cell::text(describe(row.1)))
    .or_else("None.")
}

fn doing(thread: &ThreadState) -> String {
    match thread.in_runtime {
        Some(true) => format!("{}, in the runtime", thread.activity),
        _ => thread.activity.clone(),
    }
}

/// A recording may have a thread's stack only as text.
fn from_the_users_line(thread: &ThreadState) -> Vec<String> {
    match &*thread.frames {
        [] => thread.stack.to_vec(),
        frames => hsatop_model::lines::from_the_users_line(frames),
    }
}

pub fn threads(snapshot: &Snapshot, process: &Process) -> Table {
    let in_hsa = |tid| process.waits.iter().find(|wait| wait.tid == tid);
    // HIP's is the call that the program made.
    let wait_of = |tid| (process.hip_waits.iter().find(|wait| wait.tid == tid)).or(in_hsa(tid));
    let mut rows: Vec<_> = process
        .threads
        .iter()
        .map(|t| (t.tid, Some(t), wait_of(t.tid)))
        .collect();
    let unlisted = |wait: &&Wait| process.threads.iter().all(|thread| thread.tid != wait.tid);
    rows.extend(
        process
            .waits
            .iter()
            .filter(unlisted)
            .map(|wait| (wait.tid, None, wait_of(wait.tid))),
    );
    rows.sort_by_key(|&(tid, thread, wait)| {
        let is_spinning = thread.is_some_and(|thread| thread.cpu > Some(0.5));
        (wait.is_none(), !is_spinning, tid)
    });
    Table::of("Threads", rows)
        .id(|row| row_id(row.0))
        .number(Always, "TID", "", |row| Cell::id(row.0))
        .text(Medium, "NAME", "", |row| {
            Cell::or_unknown(row.1.map(|thread| &thread.comm))
        })
        .number(High, "CPU", "100% is one core", |row| {
            Cell::share(row.1.and_then(|thread| thread.cpu))
        })
        .text(Always, "DOING", "", |row| match row.2 {
            Some(wait) => Cell::text(&*wait.function),
            None => Cell::or_unknown(row.1.map(doing)),
        })
        .number(
            High,
            "FOR",
            "how long it has been doing that",
            |row| match row {
                (_, _, Some(wait)) => age(snapshot, wait.since_ns),
                (_, Some(thread), _) if thread.unchanged_ns > 0 => {
                    Cell::duration(thread.unchanged_ns).at_least(true)
                }
                _ => Cell::blank(),
            },
        )
        .number(High, "SIGNAL", "", |row| {
            in_hsa(row.0).map_or_else(Cell::blank, |wait| Cell::address(wait.signal))
        })
        .line("STACK", |row| {
            Cell::list(row.1.map(from_the_users_line).unwrap_or_default(), " ← ")
        })
        .detail("WHOLE STACK", |row| {
            let frames = row.1.iter().flat_map(|thread| &*thread.frames);
            Cell::list(Vec::from_iter(frames.map(ToString::to_string)), " ← ")
        })
        .or_else("Its threads could not be read.")
}
