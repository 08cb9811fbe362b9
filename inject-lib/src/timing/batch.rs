//! What happens to the packets of one doorbell, before it is rung.

use std::ops::Range;
use std::sync::atomic::Ordering::*;

use tracer_common::cell::{Cause, Ending, Phase, State, Work, flags};
use tracer_common::hsa::packet::{INVALID, Packet, PacketKind, SIGNAL_WORD};
use tracer_common::record::{Barrier, Closed, Submit, Submitted, UNKNOWN_KERNEL};
use tracer_common::shared::mode;

use super::borrowed::{self, Occasion};
use super::cells::Place;
use super::reservations::{self, Held};
use super::{cost, harvest};
use crate::process::Process;
use crate::queue::Queue;
use crate::{api_trace, counters, names, sys, thread};

/// The consecutive packets that a doorbell publishes.
#[derive(Default)]
pub struct Batch {
    pub first: u64,
    pub end: u64,
    pub dispatches: u32,
    /// Of the last dispatch.
    pub kernel: u32,
    /// By this thread, through the table.
    pub reserved: bool,

    pub tally: counters::Tally,
}

/// A store to a queue's doorbell.
#[derive(Clone, Copy)]
pub struct Doorbell {
    pub index: u64,
    /// It came to us through another tool, which has had its look at the packets.
    pub is_relayed: bool,
}

/// Leaves the last batch in `batch`: a thread that reserved in several steps may have more.
#[inline]
pub fn before_doorbell(process: &Process, queue: &Queue, doorbell: Doorbell, batch: &mut Batch) {
    let held = reservations::ring_each(queue, |slots| {
        let published = published(queue, &slots, doorbell.index);
        if !published.is_empty() {
            let reserved_until = Some(slots.end);
            take(
                process,
                queue,
                doorbell,
                published.clone(),
                reserved_until,
                batch,
            );
        }
        published.end
    });
    // A tool in front of us may keep a write index of its own, and pass no reservation on.
    if matches!(
        (held, doorbell.is_relayed),
        (Held::Nothing, _) | (Held::Spent, true)
    ) {
        take_unreserved(process, queue, doorbell, batch);
    }
}

/// The slots were reserved before we came, by another thread, or without the table.
fn take_unreserved(process: &Process, queue: &Queue, doorbell: Doorbell, batch: &mut Batch) {
    let rung = doorbell.index;
    let (rung_until, end) = (queue.rung_until.load(Relaxed), rung.wrapping_add(1));
    if rung_until <= rung && rung < queue.write_index() {
        let first = if rung_until == 0 { rung } else { rung_until };
        let first = first.max(end.saturating_sub(queue.slots()));
        take(process, queue, doorbell, first..end, None, batch);
    }
}

/// The reserved slots that are written: up to the one rung, and on while they are valid or have
/// been read, as HIP 7.2 rings a batch's first index. A slot that is not free holds an older
/// packet.
#[inline]
fn published(queue: &Queue, slots: &Range<u64>, rung: u64) -> Range<u64> {
    let free_until = slots.end.min(queue.read_index() + queue.slots());
    let mut end = rung.saturating_add(1).min(free_until).max(slots.start);
    let is_valid = |index| queue.ring.slot(index)[0].load(Acquire) as u8 != INVALID;
    while end < free_until && (is_valid(end) || end < queue.read_index()) {
        end += 1;
    }
    // Anything earlier has been overwritten, and shows as a gap.
    slots.start.max(end.saturating_sub(queue.slots()))..end
}

/// Whether a packet whose header the GPU has cleared could have been a dispatch. Barriers have
/// zeros where a dispatch has its workgroup.
#[inline]
pub fn has_dispatch_body(packet: &Packet) -> bool {
    (packet.is_dispatch() || packet.kind() == PacketKind::Invalid)
        && packet.workgroup()[0] != 0
        && packet.kernel_object() >= sys::PAGE_BYTES
}

fn take(
    process: &Process,
    queue: &Queue,
    doorbell: Doorbell,
    slots: Range<u64>,
    reserved_until: Option<u64>,
    batch: &mut Batch,
) {
    let (packets, submit) = (slots.end - slots.start, process.now());
    *batch = Batch {
        first: slots.start,
        end: slots.end,
        reserved: reserved_until.is_some(),
        ..Batch::default()
    };
    let mut walk = Walk {
        process,
        queue,
        mode: process.mode(),
        may_lend: queue.may_write() && !doorbell.is_relayed,
        rung: doorbell.index,
        reserved_until: reserved_until.unwrap_or(0),
        bounds: bounds(queue, &slots),
        work: Work {
            submit,
            correlation: api_trace::correlation(),
            tid: thread::id(),
            ..Work::default()
        },
        members: 0,
        signal: 0,
        batch,
    };
    for index in slots.clone() {
        walk.visit(index);
    }
    walk.report_submit();
    queue.rung_until.store(slots.end, Relaxed);
    cost::sample_if_due(process, queue.note_seen(packets), packets, submit);
}

/// The first and last packets that take a signal, whose times are the submit's.
#[inline]
fn bounds(queue: &Queue, slots: &Range<u64>) -> [u64; 2] {
    if slots.end - slots.start == 1 {
        return [slots.start; 2];
    }
    let is_known = |&index: &u64| {
        !matches!(
            queue.ring.packet(index).kind(),
            PacketKind::Pm4 | PacketKind::Unknown
        )
    };
    [slots.clone().find(is_known), slots.clone().rfind(is_known)]
        .map(|index| index.unwrap_or(slots.start))
}

#[inline(always)]
fn flag(is_set: bool, flag: u16) -> u16 {
    if is_set { flag } else { 0 }
}

struct Walk<'a> {
    process: &'a Process,
    queue: &'a Queue,
    mode: u32,
    may_lend: bool,
    rung: u64,
    reserved_until: u64,
    bounds: [u64; 2],
    /// What all packets of the batch have in common.
    work: Work,
    members: u64,
    /// The last one that the application supplied.
    signal: u64,
    batch: &'a mut Batch,
}

impl Walk<'_> {
    #[inline]
    fn visit(&mut self, index: u64) {
        let (process, queue) = (self.process, self.queue);
        let packet = queue.ring.packet(index);
        if self.may_be_overwritten(index) {
            return self.visit_overwritten(index);
        }
        let signal = self.application_signal(&packet);
        // It may have been reset through a pointer, with no call that we could see.
        let contested = signal != 0 && borrowed::settle(process, signal, Occasion::Reused);
        if signal != 0 {
            self.signal = signal;
        }
        let kernel = self.kernel_of(&packet);
        match kernel {
            Some(kernel) => self.count_dispatch(index, &packet, kernel),
            None if self.visit_other(index, &packet, signal) => {}
            None => return,
        }
        let Some(flags) = self.flags(index, kernel) else {
            return;
        };
        let flags = flags
            | flag(contested, flags::CONTESTED)
            | flag(queue.behind().is_some(), flags::UNCONFIRMED);
        let work = Work {
            kernel: kernel.unwrap_or(UNKNOWN_KERNEL),
            detail: packet.shape(),
            signal,
            ..self.work
        };
        self.time(index, &packet, flags, &work);
    }

    /// Whether the GPU has passed the packet and another thread holds its slot for the next lap.
    #[inline]
    fn may_be_overwritten(&self, index: u64) -> bool {
        let next_lap = index + self.queue.slots();
        self.queue.write_index() > next_lap
            && next_lap >= self.reserved_until
            && self.queue.read_index() > index
    }

    /// This thread stalled for a whole lap. What the packet was is known only if the queue has
    /// never held anything else.
    #[cold]
    fn visit_overwritten(&mut self, index: u64) {
        if self.queue.is_mixed.load(Relaxed) {
            self.process
                .header
                .totals
                .unseen_packets
                .fetch_add(1, Relaxed);
        } else if let Some(flags) = self.flags(index, Some(UNKNOWN_KERNEL)) {
            self.report_untimed(index, flags, &self.work, Cause::Overtaken);
        }
    }

    /// A producer that never rewrites the field submits the cell that we lent a lap ago.
    #[inline]
    fn application_signal(&self, packet: &Packet) -> u64 {
        let signal = packet.completion_signal();
        if signal == 0 || self.process.borrowed.is_known_signal(signal) {
            return signal;
        }
        let Some(old) = self.queue.cells.lent_as(self.process, signal) else {
            return signal;
        };
        harvest::close_before_reuse(self.process, self.queue, old);
        0
    }

    /// `None` unless the packet is, or was, a dispatch.
    #[inline]
    fn kernel_of(&self, packet: &Packet) -> Option<u32> {
        let id = || names::kernel_id(self.process, packet.kernel_object());
        match packet.kind() {
            PacketKind::Dispatch | PacketKind::ExtendedDispatch => Some(id()),
            PacketKind::Invalid if has_dispatch_body(packet) => {
                Some(id()).filter(|&id| id != UNKNOWN_KERNEL)
            }
            _ => None,
        }
    }

    #[inline]
    fn count_dispatch(&mut self, index: u64, packet: &Packet, kernel: u32) {
        self.batch.dispatches += 1;
        self.batch.kernel = kernel;
        self.batch.tally.add(index, packet, kernel);
    }

    /// False for a packet that is not understood well enough to be timed.
    fn visit_other(&self, index: u64, packet: &Packet, signal: u64) -> bool {
        self.queue.is_mixed.store(true, Relaxed);
        let kind = packet.kind();
        if self.mode & mode::PAUSED != 0 {
            return false;
        }
        if matches!(kind, PacketKind::Pm4 | PacketKind::Unknown) {
            let totals = &self.process.header.totals;
            totals.undecoded_packets.fetch_add(1, Relaxed);
            return false;
        }
        if kind != PacketKind::Invalid {
            self.report_barrier(index, packet, signal);
        }
        true
    }

    fn report_barrier(&self, index: u64, packet: &Packet, signal: u64) {
        let fields = Barrier {
            queue: self.queue.id(),
            index,
            submit: self.work.submit,
            any: (packet.kind() == PacketKind::BarrierOr).into(),
            signal,
        };
        let (mut words, mut length) = ([0; 10], 0);
        for word in fields.words().into_iter().chain(packet.awaited_signals()) {
            words[length] = word;
            length += 1;
        }
        self.process.report(Barrier::TAG, &words[..length]);
    }

    /// What the packet's record will stand for, or `None` if it needs none.
    #[inline(always)]
    fn flags(&mut self, index: u64, kernel: Option<u32>) -> Option<u16> {
        let ignored = kernel.is_some_and(|kernel| self.process.header.settings.ignores(kernel));
        let alone = self.batch.end - self.batch.first == 1;
        if self.mode & mode::PAUSED != 0 || (alone && ignored) {
            self.members += u64::from(alone);
            return None;
        }
        let wanted = kernel.filter(|_| !ignored);
        if let Some(kernel) = wanted.filter(|_| self.mode & mode::ANNOUNCE != 0) {
            let (queue, kernel) = (self.queue.id(), kernel.into());
            let record = Submitted {
                queue,
                index,
                kernel,
            };
            self.process.report(Submitted::TAG, &record.words());
        }
        let reported = wanted.is_some() && self.mode & mode::SUBMITS_ONLY == 0;
        let is_bound = self.bounds.contains(&index);
        self.members += u64::from(reported || is_bound);
        (reported || is_bound).then_some(
            flag(reported, flags::DISPATCH)
                | flag(is_bound, flags::BOUND)
                | if alone { flags::ALONE } else { flags::MEMBER },
        )
    }

    #[inline]
    fn time(&self, index: u64, packet: &Packet, flags: u16, work: &Work) {
        let (process, cells) = (self.process, &self.queue.cells);
        if self.has_own_signal(index, flags, work.signal) {
            if let Some(ending) = borrowed::completed(process, work.signal) {
                return self.report(index, flags, work, ending);
            }
        } else if packet.kind() == PacketKind::Invalid {
            return self.report_untimed(index, flags, work, Cause::TakenEarly);
        }
        let Some(place) = cells.get_or_prepare(process, index) else {
            return self.report_untimed(index, flags, work, Cause::NoMemory);
        };
        let mut seen = place.cell.state();
        if seen.has_reached(index) {
            // Another thread rang this packet too, and came first.
            return;
        }
        let mut is_clean = true;
        if seen.is_in_flight() {
            is_clean = harvest::close_before_reuse(process, self.queue, place);
            seen = place.cell.state();
        }
        if !place.cell.claim(seen, index) {
            return self.report_untimed(index, flags, work, Cause::Overtaken);
        }
        if work.signal != 0 {
            borrowed::borrow(process, place, index, flags, work);
        } else {
            let lent = is_clean.then(|| self.lend(index, packet, place));
            let state = match lent.unwrap_or(Err(Cause::Overtaken)) {
                Ok(more) => State::new(index, flags | more, Phase::Lent),
                Err(cause) => State::watched(index, flags, cause),
            };
            place.cell.publish(state, work, 0);
        }
        place.prefetch_later();
    }

    /// Gives the flags that go with the signal. If this thread stalled before the swap, it may
    /// have hit a later packet. That one then completes a cell that nobody reads.
    #[inline]
    fn lend(&self, index: u64, packet: &Packet, place: Place) -> Result<u16, Cause> {
        let is_read_back = self.queue.reads_back(packet.header()) && index + 1 == self.batch.end;
        if !self.may_lend || is_read_back {
            return Err(Cause::NoSignal);
        }
        let lent = place.signal(self.process).ok_or(Cause::NoMemory)?;
        let field = &self.queue.ring.slot(index)[SIGNAL_WORD];
        let is_lent = (lent.signal).lend(lent.address, field, packet.completion_signal())
            && !self.may_be_overwritten(index);
        is_lent.then_some(lent.flags).ok_or(Cause::Overtaken)
    }

    /// Whether the signal cannot have gone to other work, even if the GPU has run the packet already.
    /// So it is with one that HIP wrote for this doorbell, as HIP holds its stream's lock until then.
    #[inline]
    fn has_own_signal(&self, index: u64, flags: u16, signal: u64) -> bool {
        signal != 0
            && self.queue.is_timed_by_hip()
            && (self.rung..self.reserved_until).contains(&index)
            && flags & (flags::CONTESTED | flags::UNCONFIRMED) == 0
    }

    #[cold]
    fn report_untimed(&self, index: u64, flags: u16, work: &Work, cause: Cause) {
        self.report(index, flags, work, Ending::Untimed(cause));
    }

    #[cold]
    fn report(&self, index: u64, flags: u16, work: &Work, ending: Ending) {
        let closed = Closed {
            queue: self.queue.id(),
            state: State::new(index, flags, Phase::Free),
            work: *work,
            ending,
        };
        harvest::report(self.process, &closed);
    }

    /// A lone packet's record stands for its submit too.
    #[inline]
    fn report_submit(&self) {
        let packets = self.batch.end - self.batch.first;
        if self.mode & mode::PAUSED == 0 && (packets > 1 || self.members == 0) {
            let record = Submit {
                queue: self.queue.id(),
                first_index: self.batch.first,
                packets,
                members: self.members,
                tid: self.work.tid.into(),
                submit: self.work.submit,
                signal: self.signal,
            };
            self.process.report(Submit::TAG, &record.words());
        }
    }
}
