//! What has been seen of a process since its last report. No I/O.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::communicators::NOT_UNDERSTOOD;
use super::heads::Heads;
use super::queue::{Pending, QueueReading};
use super::thread_stacks::{StackRequest, ThreadStacks};
use crate::source::PacketTotal;
use hsatop_event::{
    Communicators, Kind, Notice, PendingPacket, QueueState, Queues, Runtime, SECOND_NS, Threads,
};

/// Queues are made and destroyed at any time, so the driver's count may differ for a while.
const MISSING_GRACE_NS: u64 = 3 * SECOND_NS;
const UNANSWERED_NS: u64 = 3 * SECOND_NS;

const UNKNOWN_GPU: &str = "The GPU of some of its queues is unknown, as it is not in the driver's \
                           topology that hsatop can see; run hsatop on the host, or name the \
                           host's sysfs with --sysfs-root.";

#[derive(Default)]
pub(super) struct Observations {
    /// The driver's count of its compute queues.
    pub(super) listed_queues: Option<u32>,
    pub(super) runtimes: Arc<[Runtime]>,
    pub(super) threads: Option<Threads>,
    /// On its way to the worker that unwinds stacks,
    pub(super) stack_request: Option<StackRequest>,
    /// and that worker's answer on its way back.
    pub(super) stacks: Option<ThreadStacks>,
    /// Queues with a lower id were there before observation began. `None` until that is known.
    first_new_id: Option<u64>,
    /// When observation began, until that has been reported.
    since_ns: Option<u64>,
    queues: BTreeMap<u64, Tracked>,
    destroyed: Vec<QueueState>,
    /// Packets may have been written after the last reading of a queue that is gone.
    pub(super) incomplete: bool,
    ended: bool,
    /// `None` until its queues have been looked for.
    packets: Option<u64>,
    taken_packets: Option<u64>,
    read_ns: u64,
    heads: Heads,
    refusal: Option<io::Error>,
    missing_since_ns: Option<u64>,
    /// The text of the last notice about its queues.
    caveat: String,
    has_said_gpu_is_unknown: bool,
    /// What is to be said of its communicators.
    of_rccl: Vec<Kind>,
    is_baffled_by_rccl: bool,
}

struct Tracked {
    address: u64,
    /// Without `pending` and `head_kernel`, which are made only for a report.
    state: QueueState,
    pending: Vec<Pending>,
    head_since_ns: u64,
    /// When the read index last changed.
    moved_ns: u64,
}

impl Observations {
    /// All packets of a process that `is_new` count, even those before the first reading.
    pub(super) fn new(now_ns: u64, is_new: bool, runtimes: Arc<[Runtime]>) -> Self {
        Self {
            runtimes,
            first_new_id: is_new.then_some(0),
            read_ns: now_ns,
            heads: Heads::starting(now_ns),
            ..Self::default()
        }
    }

    /// The packets written to the application's queues so far, if that has changed.
    pub(super) fn take_new_packet_total(&mut self) -> Option<PacketTotal> {
        let earlier = std::mem::replace(&mut self.taken_packets, self.packets);
        let own = self.queues.values().filter(|it| !it.state.internal);
        Some(PacketTotal {
            written: self.packets.filter(|_| earlier != self.packets)?,
            write_indices: own.map(|it| (it.address, it.state.write_index)).collect(),
        })
    }

    /// Whether its queues are known, and none of their heads has moved for `length_ns`.
    pub(super) fn has_been_still(&self, now_ns: u64, length_ns: u64) -> bool {
        let moved_ns = self.queues.values().map(|tracked| tracked.moved_ns).max();
        self.packets.is_some() && now_ns >= moved_ns.unwrap_or(0) + length_ns
    }

    pub(super) fn has_queues(&self) -> bool {
        !self.queues.is_empty()
    }

    /// Whether a kernel of RCCL's has stood at a head for `length_ns`.
    pub(super) fn waits_in_rccl(&self, length_ns: u64) -> bool {
        let mut states = self.queues.values().map(|it| &it.state);
        states.any(|it| {
            it.stalled_ns >= length_ns
                && it
                    .head_kernel
                    .as_deref()
                    .is_some_and(hsatop_event::is_rccl_kernel)
        })
    }

    pub(super) fn has_work(&self) -> bool {
        self.queues.values().any(|it| it.state.depth() != 0)
    }

    pub(super) fn scanned(&mut self, outcome: io::Result<()>) {
        self.refusal = outcome.err();
    }

    /// Takes a reading that was made just after that of the queues.
    pub(super) fn note_communicators(&mut self, mut reading: Communicators, is_baffled: bool) {
        let all = reading.communicators.iter_mut().flatten();
        for wait in all.filter_map(|it| it.waiting.as_mut()) {
            if let Some(Tracked { state, .. }) = self.queues.get(&wait.queue) {
                wait.stalled_ns = state.stalled_ns;
                wait.stalled_is_lower_bound = state.stalled_is_lower_bound;
            }
        }
        if std::mem::replace(&mut self.is_baffled_by_rccl, is_baffled) != is_baffled {
            let text = if is_baffled { NOT_UNDERSTOOD } else { "" };
            self.of_rccl
                .push(Kind::Notice(Notice::new("communicators", text)));
        }
        self.of_rccl.push(Kind::Communicators(reading));
    }

    pub(super) fn end(&mut self) {
        self.ended = true;
        self.incomplete = true;
    }

    /// Takes a reading of all the queues that there are now.
    pub(super) fn record(&mut self, now_ns: u64, readings: Vec<QueueReading>, detailed: bool) {
        if self.refusal.is_some() {
            return;
        }
        self.read_ns = now_ns;
        // A detailed reading is not made at a random moment.
        if !detailed || self.heads.is_empty() {
            self.heads.sample(now_ns, &readings);
        }
        let gone = self
            .queues
            .extract_if(.., |id, _| readings.iter().all(|reading| reading.id != *id));
        for (_, Tracked { state, .. }) in gone {
            self.incomplete |= !state.internal;
            self.destroyed.push(QueueState {
                destroyed: true,
                stalled_ns: 0,
                ..state
            });
        }
        let after_last = readings
            .iter()
            .map(|reading| reading.id.saturating_add(1))
            .max();
        if self.first_new_id.is_none() {
            self.since_ns = Some(now_ns);
        }
        let first_new_id = *self.first_new_id.get_or_insert(after_last.unwrap_or(0));
        let packets = self.packets.get_or_insert(0);
        for reading in readings {
            let track = || Tracked::new(now_ns, &reading, reading.id >= first_new_id);
            let tracked = self.queues.entry(reading.id).or_insert_with(track);
            let written = tracked.update(now_ns, reading, detailed);
            if !tracked.state.internal {
                *packets = packets.saturating_add(written);
            }
        }
    }

    pub(super) fn report(&mut self, now_ns: u64, ends_interval: bool, emit: &mut impl FnMut(Kind)) {
        if let Some(threads) = self.threads.take() {
            emit(Kind::Threads(threads));
        }
        self.of_rccl.drain(..).for_each(&mut *emit);
        if !ends_interval {
            return;
        }
        if self.packets.is_some() {
            let mut queues = std::mem::take(&mut self.destroyed);
            queues.extend(self.queues.values_mut().map(Tracked::report));
            emit(Kind::Queues(Queues {
                queues,
                incomplete: self.incomplete,
                since_ns: self.since_ns.take(),
            }));
        }
        if let Some(heads) = self.heads.take(now_ns) {
            emit(Kind::HeadSamples(heads));
        }
        let lacks_gpu = |tracked: &Tracked| tracked.state.gpu.is_none();
        if !self.has_said_gpu_is_unknown && self.queues.values().any(lacks_gpu) {
            self.has_said_gpu_is_unknown = true;
            emit(Kind::Notice(Notice::new("queue_gpus", UNKNOWN_GPU)));
        }
        let caveat = self.caveat(now_ns);
        if caveat != self.caveat && !self.ended {
            emit(Kind::Notice(Notice::new("queues", caveat.clone())));
            self.caveat = caveat;
        }
    }

    fn caveat(&mut self, now_ns: u64) -> String {
        let (found, listed) = (self.queues.len(), self.listed_queues.unwrap_or(0) as usize);
        self.missing_since_ns = (found < listed).then(|| self.missing_since_ns.unwrap_or(now_ns));
        if self.refusal.as_ref().map(io::Error::kind) == Some(io::ErrorKind::PermissionDenied) {
            "Its memory may not be read, so its queues are unknown; sudo would show them."
                .to_owned()
        } else if now_ns > self.read_ns + UNANSWERED_NS {
            let cause = self.refusal.as_ref().map(io::Error::to_string);
            let cause = cause
                .as_deref()
                .unwrap_or("a read is blocked, or the machine is overloaded");
            format!("Its queues are shown as they last were: {cause}.")
        } else if self
            .missing_since_ns
            .is_some_and(|since_ns| now_ns > since_ns + MISSING_GRACE_NS)
        {
            format!(
                "Only {found} of the {listed} queues that the driver lists were found; work on the others is unobserved."
            )
        } else {
            String::new()
        }
    }
}

impl Tracked {
    fn new(now_ns: u64, reading: &QueueReading, is_new: bool) -> Self {
        let state = QueueState {
            id: reading.id,
            slots: reading.slots,
            read_index: reading.read_index,
            write_index: if is_new { 0 } else { reading.write_index },
            stalled_is_lower_bound: !is_new,
            ..QueueState::default()
        };
        Self {
            address: reading.address,
            state,
            pending: Vec::new(),
            head_since_ns: now_ns,
            moved_ns: now_ns,
        }
    }

    /// Returns how many packets have been written since the last reading.
    fn update(&mut self, now_ns: u64, reading: QueueReading, detailed: bool) -> u64 {
        let state = &mut self.state;
        let is_same_head = state.depth() != 0 && state.read_index == reading.read_index;
        if !is_same_head {
            (self.head_since_ns, state.stalled_is_lower_bound) = (now_ns, false);
        }
        if state.read_index != reading.read_index {
            self.moved_ns = now_ns;
        }
        let written = reading.write_index.saturating_sub(state.write_index);
        state.new_packets = state.new_packets.saturating_add(written);
        (state.gpu, state.internal) = (reading.gpu, reading.internal);
        (state.read_index, state.write_index) = (reading.read_index, reading.write_index);
        state.stalled_ns = if state.depth() == 0 {
            0
        } else {
            now_ns - self.head_since_ns
        };
        // A quick reading has only the head, and leaves what is known of the same head alone.
        let kind = |pending: &[Pending]| pending.first().map(|head| head.kind);
        if detailed || !is_same_head || kind(&self.pending) != kind(&reading.pending) {
            self.pending = reading.pending;
        }
        written
    }

    fn report(&mut self) -> QueueState {
        let name = |pending: &Pending| Some(pending.kernel.as_ref()?.name.clone());
        let describe = |(pending, index): (&Pending, u64)| PendingPacket {
            from: Default::default(),
            index,
            packet: pending.kind.to_owned(),
            kernel: name(pending),
            waits_for: pending.waits_for.clone(),
        };
        let indices = self.state.read_index..self.state.write_index;
        QueueState {
            new_packets: std::mem::take(&mut self.state.new_packets),
            head_kernel: self.pending.first().and_then(name),
            pending: self.pending.iter().zip(indices).map(describe).collect(),
            ..self.state.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_that_can_no_longer_be_read_are_not_passed_off_as_idle() {
        let mut observations = Observations::new(0, false, Arc::default());
        observations.record(0, Vec::new(), true);
        observations.scanned(Err(io::Error::from_raw_os_error(libc::EMFILE)));
        assert_eq!(observations.caveat(UNANSWERED_NS), "");
        let caveat = observations.caveat(UNANSWERED_NS + 1);
        assert!(caveat.contains("Too many open files"), "{caveat}");
    }
}
