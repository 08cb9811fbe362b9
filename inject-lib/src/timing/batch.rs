//! What happens to the packets of one doorbell, before it is rung.

use std::ops::Range;
use std::sync::atomic::Ordering::*;

use tracer_common::cell::{Ending, Phase, State, Work, flags};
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

/// Leaves the last batch in `batch`: a thread that reserved in several steps may have more.
#[inline]
pub fn before_doorbell(process: &Process, queue: &Queue, rung: u64, batch: &mut Batch) {
    let held = reservations::ring_each(queue, |slots| {
        let published = published(queue, &slots, rung);
        if !published.is_empty() {
            take(process, queue, published.clone(), Some(slots.end), batch);
        }
        published.end
    });
    if matches!(held, Held::Nothing) {
        take_unreserved(process, queue, rung, batch);
    }
}

/// The slots were reserved before we came, by another thread, or without the table.
fn take_unreserved(process: &Process, queue: &Queue, rung: u64, batch: &mut Batch) {
    let (rung_until, end) = (queue.rung_until.load(Relaxed), rung.wrapping_add(1));
    if rung_until <= rung && rung < queue.write_index() {
        let first = if rung_until == 0 { rung } else { rung_until };
        let first = first.max(end.saturating_sub(queue.slots()));
        take(process, queue, first..end, None, batch);
    }
}

/// The reserved slots that are written: up to the one rung, and on while headers are valid, as
/// HIP has been known to ring a batch's first index. A slot that is not free holds an older packet.
#[inline]
fn published(queue: &Queue, slots: &Range<u64>, rung: u64) -> Range<u64> {
    let free_until = slots.end.min(queue.read_index() + queue.slots());
    let mut end = rung.saturating_add(1).min(free_until).max(slots.start);
    while end < free_until && queue.slot(end)[0].load(Acquire) as u8 != INVALID {
        end += 1;
    }
    // Anything earlier has been overwritten, and shows as a gap.
    slots.start.max(end.saturating_sub(queue.slots()))..end
}

#[inline]
pub fn read_packet(queue: &Queue, index: u64) -> Packet {
    Packet(queue.read_slot(index))
}

/// Whether a packet whose header the GPU has cleared could have been a dispatch. Barriers have
/// zeros where a dispatch has its workgroup.
#[inline]
pub fn has_dispatch_body(packet: &Packet) -> bool {
    matches!(
        packet.kind(),
        PacketKind::Dispatch | PacketKind::ExtendedDispatch | PacketKind::Invalid
    ) && packet.workgroup()[0] != 0
        && packet.kernel_object() >= sys::PAGE_BYTES
}

fn take(
    process: &Process,
    queue: &Queue,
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
            read_packet(queue, index).kind(),
            PacketKind::Pm4 | PacketKind::Unknown
        )
    };
    [slots.clone().find(is_known), slots.clone().rfind(is_known)]
        .map(|index| index.unwrap_or(slots.start))
}

struct Walk<'a> {
    process: &'a Process,
    queue: &'a Queue,
    mode: u32,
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
        let packet = read_packet(queue, index);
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
        let flags = flags | if contested { flags::CONTESTED } else { 0 };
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
            self.report_untimed(index, flags, &self.work);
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
        let flag = |set, flag| if set { flag } else { 0 };
        (reported || is_bound).then_some(
            flag(reported, flags::DISPATCH)
                | flag(is_bound, flags::BOUND)
                | if alone { flags::ALONE } else { flags::MEMBER },
        )
    }

    #[inline]
    fn time(&self, index: u64, packet: &Packet, flags: u16, work: &Work) {
        let (process, cells) = (self.process, &self.queue.cells);
        let taken = packet.kind() == PacketKind::Invalid;
        let place = (!taken).then(|| cells.get_or_prepare(process, index));
        let Some(place) = place.flatten() else {
            return self.report_untimed(index, flags, work);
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
            return self.report_untimed(index, flags, work);
        }
        let state = |phase| State::new(index, flags, phase);
        if work.signal != 0 {
            borrowed::borrow(process, place, state, work);
        } else {
            let is_lent = is_clean && self.lend(index, packet, place);
            let phase = if is_lent { Phase::Lent } else { Phase::Watched };
            place.cell.publish(state(phase), work, 0);
        }
        place.prefetch_later();
    }

    /// If this thread stalled before the swap, it may have hit a later packet. That one then
    /// completes a cell that nobody reads.
    #[inline]
    fn lend(&self, index: u64, packet: &Packet, place: Place) -> bool {
        if self.queue.reads_back(packet.header()) && index + 1 == self.batch.end {
            return false;
        }
        let field = &self.queue.slot(index)[SIGNAL_WORD];
        let signal = place
            .signal(self.process)
            .filter(|_| self.queue.may_write());
        signal.is_some_and(|(it, address)| it.lend(address, field, packet.completion_signal()))
            && !self.may_be_overwritten(index)
    }

    #[cold]
    fn report_untimed(&self, index: u64, flags: u16, work: &Work) {
        let closed = Closed {
            queue: self.queue.id(),
            state: State::new(index, flags, Phase::Free),
            work: *work,
            ending: Ending::Untimed,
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
