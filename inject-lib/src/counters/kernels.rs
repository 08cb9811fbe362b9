//! Brackets the application's batches: start goes in ahead of a reservation, and read and stop
//! follow its doorbell.
//!
//! Start resets the counters of the whole GPU, so one queue at a time has brackets in flight.
//! Other queues are never held back for that: they go unmeasured, and their kernels mark the
//! brackets that they may have run in.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracer_common::counters::{Gpu, Head, KERNEL};
use tracer_common::hsa::packet::{Packet, PacketKind};

use super::aqlprofile::Packets;
use super::lanes::Lanes;
use super::memory::Signal;
use super::passes::Rotation;
use super::program::Program;
use super::ring::{Entry, Ring};
use super::{IS_ON, report};
use crate::process::Process;
use crate::queue::Queue;
use crate::timing::Batch;

/// How long a queue keeps the counters while another has kernels too.
const TURN: Duration = Duration::from_millis(50);
/// How long it then leaves them to the other.
const HANDOVER: Duration = Duration::from_millis(20);

/// What counters need to know of a batch's dispatches.
#[derive(Default)]
pub struct Tally {
    /// Its index and its kernel.
    first: Option<(u64, u32)>,
    is_mixed: bool,
    pub is_unordered: bool,
    max_waves: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, index: u64, packet: &Packet, kernel: u32) {
        if IS_ON.load(Relaxed) {
            self.is_mixed |= self.first.get_or_insert((index, kernel)).1 != kernel;
            // The header of a packet that the GPU has taken is gone.
            self.is_unordered |= packet.kind() != PacketKind::Invalid && !packet.has_barrier_bit();
            self.max_waves = self.max_waves.saturating_add(max_waves(packet));
        }
    }
}

fn max_waves(packet: &Packet) -> u64 {
    let workgroup = packet.workgroup().map(u64::from);
    let groups = packet
        .grid()
        .into_iter()
        .zip(workgroup)
        .map(|(all, size)| u64::from(all).div_ceil(size.max(1)));
    groups.fold(
        workgroup.into_iter().product::<u64>().div_ceil(32),
        u64::saturating_mul,
    )
}

struct Bracket {
    pass: usize,
    /// The index that follows the start packet.
    next: u64,
    started: Signal,
    stopped: Option<Signal>,
    reading: Option<(Head, Packets)>,
    overlapped: bool,
    opened_at: Instant,
}

impl Bracket {
    fn last_signal(&self) -> &Signal {
        self.stopped.as_ref().unwrap_or(&self.started)
    }
}

/// Those of one GPU.
pub struct Brackets {
    gpu: Gpu,
    rotation: Rotation,
    /// The number of the queue whose they are, and since when.
    owner: (usize, Instant),
    /// When another queue last had a kernel.
    contested_at: Option<Instant>,
    /// Its batch has not been rung yet.
    open: Option<Bracket>,
    closed: VecDeque<Bracket>,
    /// When the oldest of `closed` was last seen not to have started.
    unstarted_at: Instant,
}

impl Brackets {
    pub fn new(gpu: Gpu, passes: usize) -> Self {
        let now = Instant::now();
        Self {
            gpu,
            rotation: Rotation::new(passes),
            owner: (usize::MAX, now),
            contested_at: None,
            open: None,
            closed: VecDeque::new(),
            unstarted_at: now,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.closed.is_empty()
    }

    pub fn is_of(&self, queue: &Queue) -> bool {
        self.owner.0 == queue.number()
    }

    fn may_open(&mut self, queue: &Queue, now: Instant) -> bool {
        let is_owner = self.is_of(queue);
        let gives_way = is_owner
            && now - self.owner.1 > TURN
            && self
                .contested_at
                .is_some_and(|at| !self.is_idle() || now - at < HANDOVER);
        if self.open.is_some() || gives_way || !(is_owner || self.is_idle()) {
            return false;
        }
        if !is_owner || (self.is_idle() && now - self.owner.1 > TURN) {
            (self.owner, self.contested_at) = ((queue.number(), now), None);
        }
        true
    }

    /// The application's own doorbell will cover what this appends.
    pub fn open(&mut self, program: &mut Program, lanes: &mut Lanes, queue: &Queue, slots: u64) {
        let opened_at = Instant::now();
        let Some(started) = self
            .may_open(queue, opened_at)
            .then(|| program.take_signal())
            .flatten()
        else {
            return;
        };
        let overlapped = lanes.is_another_busy(queue);
        let (lane, pass) = (lanes.of(queue), self.rotation.pass());
        let entries = [
            Entry::plain(program.enable),
            Entry::signalling(program.start(pass), &started),
        ];
        let entries = &entries[usize::from(lane.is_enabled)..];
        let (index, count) = (lane.ring.write_index(), entries.len() as u64);
        if !lane.ring.append(index, entries, slots.saturating_add(2)) {
            return program.return_signal(started);
        }
        lane.is_enabled = true;
        queue.note_appended(count);
        self.open = Some(Bracket {
            pass,
            next: index + count,
            started,
            stopped: None,
            reading: None,
            overlapped,
            opened_at,
        });
    }

    /// After any doorbell on the GPU.
    pub fn close(
        &mut self,
        process: &Process,
        program: &mut Program,
        lanes: &Lanes,
        queue: &Queue,
        batch: &Batch,
        may_append: bool,
    ) {
        if !self.is_of(queue) {
            if batch.dispatches > 0 {
                self.harvest(process, program);
                self.contested_at = Some(Instant::now());
                let in_flight = self.closed.iter_mut().chain(&mut self.open);
                in_flight.for_each(|bracket| bracket.overlapped = true);
            }
            return;
        }
        let Some(mut bracket) = self.open.take_if(|open| batch.end > open.next) else {
            return;
        };
        bracket.overlapped |= lanes.is_another_busy(queue);
        if let Some(stopped) = may_append.then(|| program.take_signal()).flatten() {
            let ring = Ring(queue.address());
            let head = head(process, queue, batch)
                .filter(|_| batch.reserved && batch.first == bracket.next);
            bracket.reading = head.and_then(|head| {
                Some((
                    head,
                    read(program, bracket.pass, queue, batch.end, &stopped)?,
                ))
            });
            let stop = [Entry::signalling(program.bare_stop(bracket.pass), &stopped)];
            if bracket.reading.is_some() {
                self.rotation.advance();
                bracket.stopped = Some(stopped);
            } else if ring.submit(ring.write_index(), &stop) {
                queue.note_appended(1);
                bracket.stopped = Some(stopped);
            } else {
                program.return_signal(stopped);
            }
        }
        self.closed.push_back(bracket);
    }

    pub fn harvest(&mut self, process: &Process, program: &mut Program) {
        let now = Instant::now();
        while let Some(bracket) = self
            .closed
            .pop_front_if(|bracket| bracket.last_signal().has_fired())
        {
            if let Some((head, packets)) = bracket.reading {
                let elapsed = Instant::now() - bracket.opened_at.max(self.unstarted_at);
                let head = Head {
                    elapsed_ns: elapsed.as_nanos() as u64,
                    overlapped: bracket.overlapped.into(),
                    ..head
                };
                report(
                    process,
                    &program.record(head, &self.gpu, bracket.pass, &packets.output.values()),
                );
                program.return_packets(bracket.pass, packets);
            }
            bracket
                .stopped
                .into_iter()
                .chain([bracket.started])
                .for_each(|signal| program.return_signal(signal));
        }
        if self
            .closed
            .front()
            .is_some_and(|bracket| !bracket.started.has_fired())
        {
            self.unstarted_at = now;
        }
    }

    /// The queue is about to be destroyed. What its packets refer to is not used again.
    pub fn abandon(&mut self, queue: &Queue) {
        if self.is_of(queue) {
            self.open = None;
            self.closed.clear();
        }
    }

    /// The signal of our last packet.
    pub fn into_awaited(mut self) -> Option<Signal> {
        let last = self.open.or(self.closed.pop_back())?;
        Some(last.stopped.unwrap_or(last.started))
    }
}

/// `None` if the batch has no kernel that is wanted.
fn head(process: &Process, queue: &Queue, batch: &Batch) -> Option<Head> {
    let tally = &batch.tally;
    let (first_dispatch, kernel) = tally.first?;
    (tally.is_mixed || !process.header.settings.ignores(kernel)).then_some(Head {
        kind: KERNEL,
        queue: queue.id(),
        first_dispatch,
        dispatches: batch.dispatches.into(),
        kernel: if tally.is_mixed {
            u64::MAX
        } else {
            kernel.into()
        },
        max_waves: tally.max_waves,
        ..Head::default()
    })
}

/// Appends read and stop, unless something else has been put at `index`.
fn read(
    program: &mut Program,
    pass: usize,
    queue: &Queue,
    index: u64,
    stopped: &Signal,
) -> Option<Packets> {
    let packets = program.take_packets(pass)?;
    let entries = packets.read_and_stop(stopped);
    if Ring(queue.address()).submit(index, &entries) {
        queue.note_appended(entries.len() as u64);
        return Some(packets);
    }
    program.return_packets(pass, packets);
    None
}
