//! What happens to the packets of one doorbell, before it is rung.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::atomic::Ordering::*;

use tracer_common::cell::{Cause, CellState, Phase, Work, WorkEnding, flags};
use tracer_common::hsa::packet::{Packet, PacketKind};
use tracer_common::origin::{RawOrigin, SiteWord};
use tracer_common::record::{
    BarrierRecord, Closed, RecordKind, SubmitRecord, SubmittedRecord, UNKNOWN_KERNEL,
};
use tracer_common::shared::mode;

use super::borrowed::{self, Occasion};
use super::lending::{Lending, record_flags};
use super::summary::DispatchSummary;
use super::timer::Timer;
use super::{cost, fast_path, harvest};
use crate::cells::CellRef;
use crate::ffi::linux;
use crate::ffi::rocr::RocrSignal;
use crate::queues::{LiveQueue, WrittenPackets};
use crate::{api_trace, origin, sites, windows};

/// A single launch may come with a barrier or two.
const LEAST_GRAPH_PACKETS: u64 = 4;

/// The consecutive packets that a doorbell publishes.
#[derive(Default)]
pub struct Batch {
    pub first: u64,
    pub end: u64,
    pub dispatches: u32,
    /// This thread reserved them, through the table.
    pub reserved: bool,
    /// Empty unless it was asked for.
    pub summary: DispatchSummary,
}

/// A store to a queue's doorbell.
#[derive(Clone, Copy)]
pub struct Doorbell {
    pub index: u64,
    /// It came to us through another tool, which has had its look at the packets.
    pub is_relayed: bool,
    /// Whether to fill in [`Batch::summary`].
    pub wants_summary: bool,
}

/// Times, and reports, the packets in `slots`. If this thread reserved them, `newly_reserved` is
/// the part of its reservation that is newer than its last doorbell.
pub(super) fn walk_batch(
    timer: &Timer,
    queue: &LiveQueue,
    doorbell: Doorbell,
    slots: Range<u64>,
    newly_reserved: Option<Range<u64>>,
    batch: &mut Batch,
) {
    let (packets, submit) = (slots.end - slots.start, timer.output.now());
    *batch = Batch {
        first: slots.start,
        end: slots.end,
        reserved: newly_reserved.is_some(),
        ..Batch::default()
    };
    sites::note_launch(submit);
    let written = queue.written_packets();
    let mut walk = BatchWalk {
        written,
        timer,
        queue,
        lending: Lending {
            queue: *queue,
            end: slots.end,
            reserved_until: newly_reserved.as_ref().map_or(0, |it| it.end),
            is_relayed: doorbell.is_relayed,
        },
        mode: timer.output.mode() | if windows::is_open() { 0 } else { mode::PAUSED },
        newly_reserved: newly_reserved.unwrap_or_default(),
        wants_summary: doorbell.wants_summary,
        bounds: bounds(written, &slots),
        work: Work {
            submit,
            correlation: api_trace::correlation(),
            tid: linux::thread_id(),
            ..Work::default()
        },
        site: OnceCell::new(),
        origin: RawOrigin::default(),
        members: 0,
        signal: 0,
        batch,
    };
    let mut index = slots.start;
    while index < slots.end {
        walk.visit(index);
        index = walk.visit_usual(index + 1);
    }
    walk.report_submit();
    queue.rung_until.store(slots.end, Relaxed);
    let by_hip = queue.is_timed_by_hip() && walk.mode & mode::PAUSED == 0;
    let hip_ns = if by_hip {
        cost::of_hips_signals(walk.batch.dispatches)
    } else {
        0
    };
    cost::sample_if_due(
        &timer.output,
        queue.note_seen(packets),
        packets,
        submit,
        hip_ns,
    );
}

/// The first and last packets that take a signal, whose times are the submit's.
#[inline]
fn bounds(written: WrittenPackets, slots: &Range<u64>) -> [u64; 2] {
    if slots.end - slots.start == 1 {
        return [slots.start; 2];
    }
    let is_known = |&index: &u64| {
        !matches!(
            written.at(index).kind(),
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

struct BatchWalk<'a> {
    timer: &'a Timer,
    queue: &'a LiveQueue<'a>,
    written: WrittenPackets<'a>,
    lending: Lending<'a>,
    mode: u32,
    /// The index that was stored to the doorbell.
    newly_reserved: Range<u64>,
    wants_summary: bool,
    bounds: [u64; 2],
    /// What all packets of the batch have in common.
    work: Work,
    /// Looked up for the first dispatch that is to be reported.
    site: OnceCell<SiteWord>,
    /// Of the packet that is being visited.
    origin: RawOrigin,
    /// How many of them will have a record of their own.
    members: u64,
    /// The last completion signal that the application supplied.
    signal: u64,
    batch: &'a mut Batch,
}

impl BatchWalk<'_> {
    #[inline]
    fn visit(&mut self, index: u64) {
        let (timer, queue) = (self.timer, self.queue);
        let packet = self.written.at(index);
        if self.lending.may_be_overwritten(index) {
            return self.visit_overwritten(index);
        }
        let signal = self.application_signal(&packet);
        // It may have been reset through a pointer, with no call that we could see.
        let contested =
            signal != 0 && borrowed::settle(timer, queue.ring.alive, signal, Occasion::Reused);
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
            | flag(queue.is_intercepted(), flags::UNCONFIRMED);
        let work = Work {
            kernel: kernel.unwrap_or(UNKNOWN_KERNEL),
            detail: packet.shape(),
            signal,
            ..self.work
        };
        self.time(index, &packet, flags, &work);
    }

    /// Once the site is known, the packets before the last can go the shortest way. Gives the first
    /// from `index` on that could not.
    #[inline]
    fn visit_usual(&mut self, index: u64) -> u64 {
        let is_usual = index < self.bounds[1]
            && fast_path::is_usual_mode(self.mode)
            && self.lending.may_write()
            && !self.wants_summary;
        let Some(&site) = self.site.get().filter(|_| is_usual) else {
            return index;
        };
        let (slots, submit) = (index..self.bounds[1], self.work.submit);
        let end = fast_path::time_usual_members(self.timer, &self.lending, slots, submit, site);
        self.batch.dispatches += (end - index) as u32;
        self.members += end - index;
        end
    }

    /// This thread stalled for a whole lap. What the packet was is known only if the queue has
    /// never held anything else.
    #[cold]
    fn visit_overwritten(&mut self, index: u64) {
        if self.queue.is_mixed.load(Relaxed) {
            self.timer
                .output
                .header
                .totals
                .unseen_packets
                .fetch_add(1, Relaxed);
            return;
        }
        self.origin = origin::of_dispatch(SiteWord::UNKNOWN);
        if let Some(flags) = self.flags(index, Some(UNKNOWN_KERNEL)) {
            self.report_untimed(index, flags, &self.work, Cause::Overtaken);
        }
    }

    /// A walk takes time, in which the GPU could take the packet. So a signal is lent first.
    #[inline]
    fn origin_with_site(&self, flags: u16, work: &Work) -> RawOrigin {
        let find = || match self.batch.end - self.batch.first {
            ..LEAST_GRAPH_PACKETS => sites::of_launch(&self.timer.output, work.kernel),
            _ => sites::of_graph(&self.timer.output, work.kernel),
        };
        let site = (flags & flags::DISPATCH != 0).then(|| *self.site.get_or_init(find));
        RawOrigin {
            site: site.unwrap_or_default(),
            ..self.origin
        }
    }

    /// A producer that never rewrites the field submits the cell that we lent a lap ago.
    #[inline]
    fn application_signal(&self, packet: &Packet) -> u64 {
        let signal = packet.completion_signal();
        if signal == 0 || RocrSignal::is_in_known_page(signal) {
            return signal;
        }
        let Some(old) = self.queue.cells.lent_as(&self.timer.pool, signal) else {
            return signal;
        };
        harvest::close_before_reuse(self.timer, self.queue, old);
        0
    }

    /// `None` unless the packet is, or was, a dispatch.
    #[inline]
    fn kernel_of(&self, packet: &Packet) -> Option<u32> {
        let (timer, alive) = (self.timer, self.queue.ring.alive);
        let id = || {
            timer
                .kernels
                .id(&timer.output, alive, packet.kernel_object())
        };
        match packet.kind() {
            PacketKind::Dispatch | PacketKind::ExtendedDispatch => Some(id()),
            PacketKind::Invalid if packet.has_dispatch_body() => {
                Some(id()).filter(|&id| id != UNKNOWN_KERNEL)
            }
            _ => None,
        }
    }

    #[inline]
    fn count_dispatch(&mut self, index: u64, packet: &Packet, kernel: u32) {
        self.batch.dispatches += 1;
        self.origin = origin::of_dispatch(SiteWord::UNKNOWN);
        if self.wants_summary {
            self.batch.summary.add(index, packet, kernel);
        }
    }

    /// False for a packet that is not understood well enough to be timed.
    fn visit_other(&self, index: u64, packet: &Packet, signal: u64) -> bool {
        self.queue.is_mixed.store(true, Relaxed);
        let kind = packet.kind();
        if self.mode & mode::PAUSED != 0 {
            return false;
        }
        if matches!(kind, PacketKind::Pm4 | PacketKind::Unknown) {
            let totals = &self.timer.output.header.totals;
            totals.undecoded_packets.fetch_add(1, Relaxed);
            return false;
        }
        if kind != PacketKind::Invalid {
            self.report_barrier(index, packet, signal);
        }
        true
    }

    fn report_barrier(&self, index: u64, packet: &Packet, signal: u64) {
        let fields = BarrierRecord {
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
        self.timer
            .output
            .report(RecordKind::Barrier, &words[..length]);
    }

    /// What the packet's record will stand for, or `None` if it needs none.
    #[inline(always)]
    fn flags(&mut self, index: u64, kernel: Option<u32>) -> Option<u16> {
        let ignored =
            kernel.is_some_and(|kernel| self.timer.output.header.settings.ignores(kernel));
        let alone = self.batch.end - self.batch.first == 1;
        if self.mode & mode::PAUSED != 0 || (alone && ignored) {
            self.members += u64::from(alone);
            return None;
        }
        let wanted = kernel.filter(|_| !ignored);
        if let Some(kernel) = wanted.filter(|_| self.mode & mode::ANNOUNCE != 0) {
            let (queue, kernel) = (self.queue.id(), kernel.into());
            let record = SubmittedRecord {
                queue,
                index,
                kernel,
                submit: self.work.submit,
            };
            self.timer
                .output
                .report(RecordKind::Submitted, &record.words());
        }
        let reported = wanted.is_some() && self.mode & mode::SUBMITS_ONLY == 0;
        let is_bound = self.bounds.contains(&index);
        self.members += u64::from(reported || is_bound);
        (reported || is_bound).then_some(record_flags(reported, is_bound, alone))
    }

    #[inline]
    fn time(&self, index: u64, packet: &Packet, flags: u16, work: &Work) {
        let (timer, alive) = (self.timer, self.queue.ring.alive);
        if self.has_own_signal(index, flags, work.signal) {
            if let Some(ending) = borrowed::completed(alive, work.signal) {
                return self.report(index, flags, work, ending);
            }
        } else if packet.kind() == PacketKind::Invalid {
            return self.report_untimed(index, flags, work, Cause::TakenEarly);
        }
        let Some(cell) = self.queue.cells.get_or_prepare(&timer.pool, alive, index) else {
            return self.report_untimed(index, flags, work, Cause::NoMemory);
        };
        let mut seen = cell.cell.state();
        if seen.has_reached(index) {
            // Either another thread rang this packet too and came first, or this thread has
            // stalled for a lap since it read the packet, and no one else will report it.
            if self.batch.reserved && seen.has_reached(index + 1) {
                self.report_untimed(index, flags, work, Cause::Overtaken);
            }
            return;
        }
        let mut is_clean = true;
        if seen.is_in_flight() {
            is_clean = harvest::close_before_reuse(timer, self.queue, cell);
            seen = cell.cell.state();
        }
        if !cell.cell.claim(seen, index) {
            return self.report_untimed(index, flags, work, Cause::Overtaken);
        }
        if work.signal != 0 {
            if !self.queue.is_hips.load(Relaxed) {
                self.queue.borrowed_until.store(index + 1, Relaxed);
                windows::note_unguarded_borrow();
            }
            cell.origin.store(&self.origin_with_site(flags, work));
            borrowed::borrow(timer, alive, cell, index, flags, work);
        } else {
            let state = match is_clean {
                true => self.lend(index, packet, cell, flags),
                false => CellState::watched(index, flags, Cause::Overtaken),
            };
            cell.origin.store(&self.origin_with_site(flags, work));
            cell.cell.publish(state, work, 0);
        }
        cell.prefetch_later();
    }

    /// Gives the state to publish the cell in.
    #[inline]
    fn lend(&self, index: u64, packet: &Packet, cell: CellRef, flags: u16) -> CellState {
        let lending = &self.lending;
        if !lending.may_write() || lending.is_read_back(index, packet) {
            return CellState::watched(index, flags, Cause::NoSignal);
        }
        match self.timer.pool.lendable(self.queue.ring.alive, cell) {
            Some(lendable) => lending.lend(index, packet.completion_signal(), lendable, flags),
            None => CellState::watched(index, flags, Cause::NoMemory),
        }
    }

    /// Whether the signal cannot have gone to other work, even if the GPU has run the packet
    /// already. So it is with one that HIP wrote for this doorbell, as HIP holds its stream's lock
    /// until then.
    #[inline]
    fn has_own_signal(&self, index: u64, flags: u16, signal: u64) -> bool {
        signal != 0
            && self.queue.is_timed_by_hip()
            && self.newly_reserved.contains(&index)
            && flags & (flags::CONTESTED | flags::UNCONFIRMED) == 0
    }

    #[cold]
    fn report_untimed(&self, index: u64, flags: u16, work: &Work, cause: Cause) {
        self.report(index, flags, work, WorkEnding::Untimed(cause));
    }

    #[cold]
    fn report(&self, index: u64, flags: u16, work: &Work, ending: WorkEnding) {
        let closed = Closed {
            queue: self.queue.id(),
            state: CellState::new(index, flags, Phase::Free),
            work: *work,
            ending,
            origin: self.origin_with_site(flags, work),
        };
        self.timer.report(&closed);
    }

    /// The record of a batch's only packet stands for the submit too.
    #[inline]
    fn report_submit(&self) {
        let packets = self.batch.end - self.batch.first;
        if self.mode & mode::PAUSED == 0 && (packets > 1 || self.members == 0) {
            let record = SubmitRecord {
                queue: self.queue.id(),
                first_index: self.batch.first,
                packets,
                members: self.members,
                tid: self.work.tid.into(),
                submit: self.work.submit,
                signal: self.signal,
            };
            self.timer
                .output
                .report(RecordKind::Submit, &record.words());
        }
    }
}
