//! A closed cell: a dispatch, a copy, or one end of a submit.

use tracer_common::cell::{Phase, Work, WorkEnding, flags};
use tracer_common::hsa::packet::{Packet, PacketKind};
use tracer_common::record::{Closed, RangesInterruptedRecord};

use super::super::agents::AgentInfo;
use super::super::submits::{OpenSubmit, SubmitMember};
use super::super::wording;
use super::{RECENT, WorkDecoder, nonzero};
use hsatop_event::{
    Direction, Dispatch, Event, Kind, MemoryCopy, Payload, SECOND_NS, Shape, Submit, Timing,
    UnfinishedCopies, UnfinishedCopy, UntimedReason,
};

/// The two clocks agree to about this, so a start so little before its submit needs no remark.
const CLOCK_ERROR_NS: u64 = 1_000;
/// Work that seems to have ended this long before its submit, or after now, has stale stamps.
const MAX_SKEW_NS: u64 = SECOND_NS / 20;

/// Times that are in order. The GPU's own are never moved, as durations depend on them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    pub submit_ns: u64,
    pub span: Option<(u64, u64)>,
    pub timing: Timing,
    pub untimed_reason: Option<UntimedReason>,
}

impl Times {
    #[inline]
    pub fn new(
        submit_ns: u64,
        ending: WorkEnding,
        now_ns: u64,
        convert: impl Fn(u64) -> Option<u64>,
    ) -> Self {
        let without = |timing| Self {
            submit_ns,
            span: None,
            timing,
            untimed_reason: None,
        };
        let untimed = |reason| Self {
            untimed_reason: Some(reason),
            ..without(Timing::Untimed)
        };
        let [first, second] = match ending {
            WorkEnding::Untimed(cause) => return untimed(wording::untimed_reason(cause)),
            WorkEnding::Stamped([0, 0]) => return untimed(UntimedReason::NotStamped),
            WorkEnding::Unfinished => return without(Timing::Unfinished),
            WorkEnding::Stamped([0, _] | [_, 0]) => return without(Timing::BadStamps),
            WorkEnding::Stamped(stamps) => stamps,
        };
        let Some((a, b)) = convert(first).zip(convert(second)) else {
            return untimed(UntimedReason::UnknownGpu);
        };
        let (start, end) = (a.min(b), a.max(b));
        let possible = submit_ns.saturating_sub(MAX_SKEW_NS)..=now_ns + MAX_SKEW_NS;
        if !possible.contains(&start) || !possible.contains(&end) {
            return without(Timing::BadStamps);
        }
        let is_repaired = second < first || start + CLOCK_ERROR_NS < submit_ns;
        Self {
            submit_ns: submit_ns.min(start),
            span: Some((start, end)),
            timing: if is_repaired {
                Timing::Repaired
            } else {
                Timing::Timed
            },
            untimed_reason: None,
        }
    }

    fn start_ns(&self) -> Option<u64> {
        self.span.map(|span| span.0)
    }

    fn end_ns(&self) -> Option<u64> {
        self.span.map(|span| span.1)
    }

    fn latest_ns(&self) -> u64 {
        self.end_ns().unwrap_or(self.submit_ns)
    }
}

impl WorkDecoder {
    /// Takes what the cells held, before the ring is read for the last time. A cell that was
    /// being closed may be in both, and so may any cell if the library is still running.
    pub fn expect_swept(&mut self, mut left: Vec<Closed>) {
        left.retain(|it| it.state.phase() != Phase::Closing || !self.recent.contains(&key(it)));
        self.swept = left.into_iter().map(|it| (key(&it), it)).collect();
    }

    /// Reports the swept cells. Submits that will never be whole then go out as plain ones, and
    /// open ranges without their ends.
    pub fn finish(&mut self, out: &mut Vec<Event>) {
        for closed in std::mem::take(&mut self.swept).into_values() {
            self.closed(&closed, out);
        }
        for open in self.submits.take_all() {
            self.submit(Some(open), out);
        }
        self.give_up_ranges(RangesInterruptedRecord { time: u64::MAX }, out);
        self.collectives.finish(self.now_ns, out);
    }

    /// Lists those of the copies in flight that are taking long.
    pub fn unfinished_copies(
        &mut self,
        in_flight: impl Iterator<Item = Work>,
        out: &mut Vec<Event>,
    ) {
        let context = &self.context;
        let describe = |work: Work| {
            let [bytes, source, destination, _] = work.detail;
            let [from_gpu, to_gpu] = [source, destination].map(|it| context.agents.is_gpu(it));
            UnfinishedCopy {
                direction: Direction::between(from_gpu, to_gpu),
                bytes,
                source_gpu: context.gpu_of_handle(source),
                destination_gpu: context.gpu_of_handle(destination),
                submit_ns: context.host_ns(work.submit),
                signal: work.signal,
            }
        };
        let latest_ns = self.now_ns.saturating_sub(UnfinishedCopies::LEAST_AGE_NS);
        let old = in_flight
            .map(describe)
            .filter(|it| it.submit_ns <= latest_ns);
        let mut copies: Vec<_> = old.collect();
        copies.sort_by_key(|copy| copy.submit_ns);
        copies.truncate(UnfinishedCopies::MAX_LISTED);
        let had_any = std::mem::replace(&mut self.has_unfinished_copies, !copies.is_empty());
        if had_any || self.has_unfinished_copies {
            out.push(self.event(
                self.now_ns,
                Kind::UnfinishedCopies(UnfinishedCopies { copies }),
            ));
        }
    }

    #[inline]
    fn agent_of(&self, queue: u64) -> Option<&AgentInfo> {
        self.context.agents.get(*self.queues.get(&queue)?)
    }

    #[inline]
    pub(super) fn closed(&mut self, closed: &Closed, out: &mut Vec<Event>) {
        let Closed {
            queue,
            state,
            ref work,
            ending,
            ref origin,
        } = *closed;
        let index = state.index();
        self.recent[self.closed % RECENT] = (queue, index);
        self.closed += 1;
        if !self.swept.is_empty() {
            self.swept.remove(&(queue, index));
        }
        if state.has(flags::COPY) {
            if self.context.ranges.admits(work.submit) {
                self.copy(closed, out);
            }
            return;
        }
        let (tid, submit_ns) = (
            self.context.tid(work.tid),
            self.context.host_ns(work.submit),
        );
        let agent = self.agent_of(queue);
        let gpu = agent.and_then(|agent| agent.gpu);
        let times = Times::new(submit_ns, ending, self.now_ns, |tick| {
            agent?.clock.convert(tick)
        });
        let kernel = self.context.captured(work.kernel);
        let kernel = kernel.filter(|_| self.context.is_in_window(queue, index, work.submit));
        let is_captured = kernel.is_some() && (state.has(flags::DISPATCH) || work.kernel != 0);
        if let Some(kernel) = kernel.filter(|_| state.has(flags::DISPATCH)) {
            let dispatch = || Dispatch {
                gpu,
                queue,
                index,
                kernel: kernel.clone(),
                shape: shape(work),
                tid,
                correlation: nonzero(work.correlation),
                submit_ns: times.submit_ns,
                start_ns: times.start_ns(),
                end_ns: times.end_ns(),
                timing: times.timing,
                untimed_reason: times.untimed_reason,
                origin: self.context.origin(origin),
            };
            push_with(out, || {
                self.event(times.latest_ns(), Kind::Dispatch(dispatch()))
            });
            self.context.window.reported(1);
            self.by_stream[usize::from(origin.stream != 0)] += 1;
        }
        if self.collectives.has_rccl && state.has(flags::DISPATCH) {
            let dispatch = out
                .last()
                .filter(|_| is_captured)
                .and_then(|it| Dispatch::of(&it.kind));
            self.collectives
                .kernel_ended(work.tid, work.submit, dispatch);
        }
        if !state.has(flags::ALONE) {
            let is_bound = state.has(flags::BOUND);
            let member = SubmitMember {
                span: times.span,
                is_bound,
                is_captured,
            };
            let whole = self
                .submits
                .add_member((work.submit, queue, work.tid), member);
            self.submit(whole, out);
        } else if is_captured || !self.is_filtered {
            let submit = || Submit {
                gpu,
                queue,
                first_index: index,
                packets: 1,
                tid,
                submit_ns: times.submit_ns,
                start_ns: times.start_ns(),
                end_ns: times.end_ns(),
                signal: nonzero(work.signal),
            };
            push_with(out, || {
                self.event(times.latest_ns(), Kind::Submit(submit()))
            });
        }
    }

    #[inline]
    pub(super) fn submit(&mut self, open: Option<OpenSubmit>, out: &mut Vec<Event>) {
        let Some(open) = open.filter(|open| open.is_captured || !self.is_filtered) else {
            return;
        };
        let Some(record) = open.record else { return };
        let (submit_ns, span) = (self.context.host_ns(record.submit), open.span());
        let submit = Submit {
            gpu: self.agent_of(record.queue).and_then(|agent| agent.gpu),
            queue: record.queue,
            first_index: record.first_index,
            packets: record.packets as u32,
            tid: self.context.tid(record.tid as u32),
            submit_ns: span.map_or(submit_ns, |(start, _)| start.min(submit_ns)),
            start_ns: span.map(|span| span.0),
            end_ns: span.map(|span| span.1),
            signal: nonzero(record.signal),
        };
        out.push(self.event(submit.end_ns.unwrap_or(submit_ns), Kind::Submit(submit)));
    }

    fn copy(&mut self, closed: &Closed, out: &mut Vec<Event>) {
        let (work, ending) = (&closed.work, closed.ending);
        let [bytes, source, destination, _] = work.detail;
        let submit_ns = self.context.host_ns(work.submit);
        let times = Times::new(submit_ns, ending, self.now_ns, |tick| {
            Some(self.system_ns(tick))
        });
        let agents = &self.context.agents;
        let copy = MemoryCopy {
            direction: Direction::between(agents.is_gpu(source), agents.is_gpu(destination)),
            bytes,
            source_gpu: self.context.gpu_of_handle(source),
            destination_gpu: self.context.gpu_of_handle(destination),
            tid: self.context.tid(work.tid),
            correlation: nonzero(work.correlation),
            submit_ns: times.submit_ns,
            start_ns: times.start_ns(),
            end_ns: times.end_ns(),
            origin: self.context.origin(&closed.origin),
        };
        out.push(self.event(times.latest_ns(), Kind::Copy(copy)));
    }
}

/// Makes room first, so that the event is built in its place rather than copied there.
#[inline(always)]
fn push_with(out: &mut Vec<Event>, event: impl FnOnce() -> Event) {
    out.extend(std::iter::once_with(event));
}

fn key(closed: &Closed) -> (u64, u64) {
    (closed.queue, closed.state.index())
}

#[inline]
fn shape(work: &Work) -> Shape {
    let [a, b, c, d] = work.detail;
    let packet = Packet([a, b, c, d, 0, 0, 0, 0]);
    Shape {
        grid: match packet.kind() {
            PacketKind::ExtendedDispatch => packet.clustered_grid(),
            _ => packet.grid(),
        },
        workgroup: packet.workgroup(),
        lds_bytes: packet.group_segment_bytes(),
        scratch_bytes: packet.private_segment_bytes(),
    }
}
