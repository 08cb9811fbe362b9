//! Brackets the application's batches: start goes ahead of one, and read and stop behind it.
//!
//! These packets wait for the kernels ahead of them and hold back those behind, which would
//! deadlock two kernels that have to run together. So their slots are only reserved, as a *gap*
//! ahead of the application's own, and filled once its packet is there to be seen. If that packet
//! waits for the earlier ones anyway, or none is left, ours add no order that was not there.
//! Otherwise the gap gets packets that do nothing. A batch that nothing follows is read once its
//! queue has drained.
//!
//! Start resets the counters of the whole GPU, so one queue at a time has brackets in flight.
//! Other queues are never held back for that: they go unmeasured, and their kernels mark the
//! brackets that they may have run in.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracer_common::counters::{GpuShape, ReadingHead};
use tracer_common::hsa::packet::BARRIER_BIT;

use super::bracket::{Bracket, head_of};
use super::bracketed::Bracketed;
use super::counted_queues::{CountedQueues, has_shared_ring};
use super::env::{CounterEnv, PATIENCE};
use super::passes::Rotation;
use super::producer::{self, AddedPacket};
use super::signal::OwnSignal;
use crate::ffi::rocr::slots::CoreFunction;
use crate::ffi::rocr::{Alive, QueueRef, id};
use crate::other_tools;
use crate::queues::{LiveQueue, QueueEntry};
use crate::timing::Batch;

/// How long a queue keeps the counters while another has kernels too.
const TURN: Duration = Duration::from_millis(50);
/// How long it then leaves them to the other.
const HANDOVER: Duration = Duration::from_millis(20);
/// For read and stop.
const CLOSING_SLOTS: u64 = 2;

/// Slots of ours that are not written yet. The queue cannot get past them.
struct Gap {
    queue: &'static QueueEntry,
    slots: Range<u64>,
    /// The last are for a start.
    opens: bool,
    overlapped: bool,
    since: Instant,
}

impl Gap {
    /// Whether the application's packet behind it has been written, or has been waited for enough.
    fn is_due(&self, alive: Alive) -> bool {
        let next = (self.queue).with(alive, |it| producer::header(it.ring, self.slots.end));
        next.flatten().is_some() || self.since.elapsed() > PATIENCE
    }
}

/// The brackets of one GPU.
pub struct Brackets {
    gpu: GpuShape,
    rotation: Rotation,
    /// The number of the queue that has the counters, and since when.
    owner: (usize, Instant),
    /// When another queue last had a kernel.
    contested_at: Option<Instant>,
    gap: Option<Gap>,
    /// Started, with nothing yet in the queue to end it.
    open: Option<Bracket>,
    closed: VecDeque<Bracket>,
    /// When the oldest bracket was last seen not to have started.
    unstarted_at: Instant,
}

impl Brackets {
    pub fn new(gpu: GpuShape, passes: usize) -> Self {
        let now = Instant::now();
        Self {
            gpu,
            rotation: Rotation::new(passes),
            owner: (usize::MAX, now),
            contested_at: None,
            gap: None,
            open: None,
            closed: VecDeque::new(),
            unstarted_at: now,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.gap.is_none() && self.open.is_none() && self.closed.is_empty()
    }

    pub fn is_of(&self, queue: &QueueEntry) -> bool {
        self.owner.0 == queue.number()
    }

    pub fn owner(&self, env: CounterEnv) -> Option<&'static QueueEntry> {
        env.queues.followed().find(|queue| self.is_of(queue))
    }

    fn may_open(&mut self, queue: &QueueEntry, now: Instant) -> bool {
        let is_owner = self.is_of(queue);
        let gives_way = is_owner
            && now - self.owner.1 > TURN
            && self
                .contested_at
                .is_some_and(|at| !self.is_idle() || now - at < HANDOVER);
        if gives_way || !(is_owner || self.is_idle()) {
            return false;
        }
        if !is_owner || (self.is_idle() && now - self.owner.1 > TURN) {
            (self.owner, self.contested_at) = ((queue.number(), now), None);
        }
        true
    }

    /// Leaves a gap ahead of the slots that the application is about to reserve.
    pub fn before_reserve(
        &mut self,
        env: CounterEnv,
        program: &dyn Bracketed,
        states: &mut CountedQueues,
        queue: LiveQueue,
        slots: u64,
    ) {
        if self.gap.is_some() || states.of(queue).awaits_doorbell {
            return;
        }
        let (ring, since) = (queue.ring, Instant::now());
        let closing = match self.is_of(&queue) && self.open.is_some() {
            true => CLOSING_SLOTS,
            false => 0,
        };
        let reserve = |count, spare| producer::reserve(ring, ring.write_index(), count, spare);
        // A bracket is opened only if there will be room to close it.
        let spare = slots.saturating_add(CLOSING_SLOTS + 1);
        let opening = (program.opening_slots(env, &self.gpu))
            .filter(|_| env.output.is_capturing() && self.may_open(&queue, since))
            .and_then(|opening| reserve(closing + opening, spare));
        let opens = opening.is_some();
        let Some(slots) = opening.or_else(|| (closing > 0).then(|| reserve(closing, slots))?)
        else {
            return;
        };
        self.gap = Some(Gap {
            queue: queue.entry,
            slots: slots.clone(),
            opens,
            overlapped: states.is_another_busy(ring.alive, &queue),
            since,
        });
        queue.note_appended(slots.end - slots.start);
        states.of(queue).awaits_doorbell = true;
    }

    /// After any doorbell on the GPU.
    pub fn after_doorbell(
        &mut self,
        env: CounterEnv,
        program: &mut dyn Bracketed,
        states: &CountedQueues,
        queue: &QueueEntry,
        batch: &Batch,
    ) {
        if !self.is_of(queue) {
            if batch.dispatches > 0 {
                self.tend(env, program);
                self.contested_at = Some(Instant::now());
                let in_flight = self.closed.iter_mut().chain(&mut self.open);
                in_flight.for_each(|bracket| bracket.overlapped = true);
                self.gap.iter_mut().for_each(|gap| gap.overlapped = true);
            }
            return;
        }
        let head = head_of(env, queue, batch).filter(|head| program.accepts(head));
        if let Some(gap) = self.gap.as_mut().filter(|gap| gap.is_due(env.alive)) {
            gap.opens &= head.is_some() || gap.slots.end != batch.first;
            self.fill_gap(env, program, batch.end);
        }
        if let Some(open) = self.open.as_mut().filter(|open| open.end == batch.first) {
            open.extend(batch, head);
            open.overlapped |= states.is_another_busy(env.alive, queue);
        }
    }

    /// Rings for the packets before `written_until` too, which the application has rung for.
    fn fill_gap(&mut self, env: CounterEnv, program: &mut dyn Bracketed, written_until: u64) {
        if let Some(queue) = self.gap.as_ref().map(|gap| gap.queue) {
            queue.with(env.alive, |it| {
                self.fill_gap_in(env, it.ring, program, written_until)
            });
            self.gap = None;
        }
    }

    fn fill_gap_in(
        &mut self,
        env: CounterEnv,
        ring: QueueRef,
        program: &mut dyn Bracketed,
        written_until: u64,
    ) {
        let Some(gap) = &self.gap else { return };
        let (alive, slots) = (ring.alive, gap.slots.clone());
        let (opens, overlapped) = (gap.opens, gap.overlapped);
        let next_waits = producer::header(ring, slots.end).is_some_and(|it| it & BARRIER_BIT != 0);
        let mut added = Vec::new();
        if next_waits || ring.read_index() == slots.start {
            added = self.close(alive, program, slots.start);
            if opens {
                added.extend(self.open(env, program, ring, slots.end, overlapped));
            }
        } else if let Some(open) = self.open.as_mut().filter(|open| open.end == slots.start) {
            open.end = slots.end;
        }
        producer::write(ring, slots.clone(), &added);
        // Only now, so that the end of the attach fills it should anything above panic.
        self.gap = None;
        ring.ring_doorbell(written_until.max(slots.end) - 1);
    }

    /// The packets that begin a bracket ahead of the one at `next`.
    fn open(
        &mut self,
        env: CounterEnv,
        program: &mut dyn Bracketed,
        ring: QueueRef,
        next: u64,
        overlapped: bool,
    ) -> Vec<AddedPacket> {
        let Some(started) = program.take_signal(env.alive) else {
            return Vec::new();
        };
        let pass = self.rotation.pass();
        let Some(packets) = program.open(env, &self.gpu, pass, &ring.packet(next)) else {
            program.return_signal(started);
            return Vec::new();
        };
        let mut added: Vec<_> = packets.into_iter().map(AddedPacket::in_turn).collect();
        added[0] = added[0].signalling(started.arm(env.alive));
        self.open = Some(Bracket {
            pass,
            end: next,
            is_rung: false,
            head: None,
            started,
            stopped: None,
            read: None,
            overlapped,
            opened_at: Instant::now(),
        });
        added
    }

    /// The packets that end the open bracket, if they are to go at `index`. They wait for its
    /// kernels only if it is read, and it is not if an unknown packet has come between.
    fn close(&mut self, alive: Alive, program: &mut dyn Bracketed, index: u64) -> Vec<AddedPacket> {
        let Some(mut bracket) = self.open.take() else {
            return Vec::new();
        };
        bracket.stopped = program.take_signal(alive);
        let mut added = Vec::new();
        if let Some(stopped) = &bracket.stopped {
            let is_worth_reading = bracket.head.is_some() && bracket.end == index;
            bracket.read = is_worth_reading
                .then(|| program.take_packets(alive, bracket.pass))
                .flatten();
            added = match &bracket.read {
                Some(packets) => producer::read_and_stop(packets, stopped.arm(alive)),
                None => Vec::from_iter(
                    (program.stop_at_once(bracket.pass))
                        .map(|it| it.signalling(stopped.arm(alive))),
                ),
            };
        }
        if bracket.read.is_some() {
            self.rotation.advance();
        }
        self.closed.push_back(bracket);
        added
    }

    /// Ends the open bracket at the end of its queue. With `is_last`, it does not wait to be read.
    fn close_at_end(&mut self, env: CounterEnv, program: &mut dyn Bracketed, is_last: bool) {
        const RESERVE: CoreFunction = CoreFunction::new(id!(hsa_queue_add_write_index_screlease));
        if self.open.is_none() || self.gap.is_some() {
            return;
        }
        // A tool that has only just wrapped the table may already keep a write index of its own.
        let may_append =
            |it: &&QueueEntry| has_shared_ring(it) && !other_tools::is_in_front(RESERVE);
        let owner = self.owner(env).filter(may_append);
        let close = |queue: LiveQueue| self.close_at_end_of(env, program, queue, is_last);
        if owner
            .and_then(|owner| owner.with(env.alive, close))
            .is_none()
        {
            self.closed.extend(self.open.take());
        }
    }

    fn close_at_end_of(
        &mut self,
        env: CounterEnv,
        program: &mut dyn Bracketed,
        queue: LiveQueue,
        is_last: bool,
    ) {
        let (Some(open), ring) = (&mut self.open, queue.ring) else {
            return;
        };
        let index = ring.write_index();
        let has_batch = open.is_rung || open.opened_at.elapsed() > PATIENCE;
        let is_over = index != open.end || ring.read_index() == index;
        if is_last && open.head.take().is_some() {
            program.lose(env);
        }
        if (is_last || has_batch && is_over)
            && let Some(slots) = producer::reserve(ring, index, CLOSING_SLOTS, 0)
        {
            queue.note_appended(CLOSING_SLOTS);
            self.gap = Some(Gap {
                queue: queue.entry,
                slots: slots.clone(),
                opens: false,
                overlapped: false,
                since: Instant::now(),
            });
            let added = self.close(env.alive, program, index);
            producer::write(ring, slots.clone(), &added);
            self.gap = None;
            ring.ring_doorbell(slots.end - 1);
        }
    }

    /// Does what no doorbell has done, and reports the brackets that have ended.
    pub fn tend(&mut self, env: CounterEnv, program: &mut dyn Bracketed) {
        // Until its doorbell, a written packet has been lent no signal and must not be let through.
        let rung_until = self.owner(env).map(|it| it.rung_until.load(Relaxed));
        let is_rung = |gap: &Gap| rung_until > Some(gap.slots.end);
        let is_due =
            |gap: &Gap| gap.is_due(env.alive) && is_rung(gap) || gap.since.elapsed() > PATIENCE;
        if self.gap.as_ref().is_some_and(is_due) {
            self.fill_gap(env, program, 0);
        }
        self.close_at_end(env, program, false);
        self.harvest(env, program);
    }

    fn harvest(&mut self, env: CounterEnv, program: &mut dyn Bracketed) {
        let now = Instant::now();
        while let Some(bracket) = self
            .closed
            .pop_front_if(|bracket| bracket.last_signal().has_fired(env.alive))
        {
            let elapsed = Instant::now() - bracket.opened_at.max(self.unstarted_at);
            let head = bracket.head.map(|head| ReadingHead {
                elapsed_ns: elapsed.as_nanos() as u64,
                overlapped: bracket.overlapped.into(),
                ..head
            });
            if bracket.stopped.is_none() {
                program.left_running();
            }
            program.ended(env, &self.gpu, bracket.pass, head.zip(bracket.read));
            bracket
                .stopped
                .into_iter()
                .chain([bracket.started])
                .for_each(|signal| program.return_signal(signal));
        }
        let oldest = self.closed.front().or(self.open.as_ref());
        if oldest.is_some_and(|bracket| !bracket.started.has_fired(env.alive)) {
            self.unstarted_at = now;
        }
    }

    /// Leaves the queue free to run, counts the readings that will not come, and gives the signal
    /// of our last packet. What the packets refer to is not used again.
    pub fn give_up(&mut self, env: CounterEnv, program: &mut dyn Bracketed) -> Option<OwnSignal> {
        if let Some(gap) = self.gap.take() {
            gap.queue.with(env.alive, |queue| {
                producer::write(queue.ring, gap.slots.clone(), &[]);
                queue.ring.ring_doorbell(gap.slots.end - 1);
            });
        }
        self.close_at_end(env, program, true);
        let mut brackets: Vec<_> = self.closed.drain(..).chain(self.open.take()).collect();
        (brackets.iter().filter(|it| it.read.is_some())).for_each(|_| program.lose(env));
        let last = brackets.pop()?;
        if last.stopped.is_none() {
            program.left_running();
        }
        Some(last.stopped.unwrap_or(last.started))
    }
}
