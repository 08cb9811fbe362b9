//! Reads a recording, whole or in part. It yields only events that were written, unchanged.

use std::ops::Range;

use super::chunk::{ChunkContent, ChunkHeader};
use super::codec::{EventDecoder, KernelCache};
use super::missing::{Missing, MissingCause};
use super::recording::{Recording, Window};
use super::sink::EventSink;
use hsatop_event::{Dispatch, Event, Kind, Pid, Submit, Timing};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    Reading,
    Done,
}

/// A position in a recording, which is cheap to copy.
#[derive(Clone)]
pub struct RecordingReader {
    recording: Recording,
    window: Window,
    chunks: Range<usize>,
    next: usize,
    stage: Stage,
    /// The last chunk that was read or passed over on purpose.
    reached: ChunkHeader,
    kernels: KernelCache,
    missing: Vec<Missing>,
    pub(super) follows_a_failure: bool,
    /// Reading began late, and has yet to come to a tick.
    is_amid_an_interval: bool,
    /// An event of the window has been read, so all that follows was written since its start.
    has_entered: bool,
    takes_unfinished: bool,
}

impl RecordingReader {
    pub(super) fn new(recording: Recording, window: Window, chunks: Range<usize>) -> Self {
        Self {
            recording,
            window,
            next: chunks.start,
            chunks,
            stage: Stage::Opening,
            reached: ChunkHeader::default(),
            kernels: KernelCache::default(),
            missing: Vec::new(),
            follows_a_failure: false,
            is_amid_an_interval: false,
            has_entered: false,
            takes_unfinished: false,
        }
    }

    /// Also yields the dispatches from before the window that never ended, and so were still in
    /// flight in it. Those have the time of their submit.
    pub fn with_unfinished(self) -> Self {
        Self {
            takes_unfinished: true,
            ..self
        }
    }

    /// Gives `sink` the next batch of events, which may be empty. False once there is no more.
    pub fn next_chunk(&mut self, mut sink: impl FnMut(Event)) -> bool {
        self.next_chunk_into(&mut sink)
    }

    pub fn next_chunk_into(&mut self, sink: &mut impl EventSink) -> bool {
        match self.stage {
            Stage::Opening => self.open(sink),
            Stage::Reading if self.next < self.chunks.end => self.read_chunk(sink),
            Stage::Reading => self.close(),
            Stage::Done => return false,
        }
        true
    }

    /// Says on stderr what has been found to be missing.
    pub fn warn(&self) {
        const MAX_WARNINGS: usize = 10;
        let path = self.recording.path().display();
        for missing in self.missing.iter().take(MAX_WARNINGS) {
            hsatop_system::warn!(
                "warning: {path}: {}",
                missing.describe(self.recording.span().0)
            );
        }
        if let Some(more @ 1..) = self.missing.len().checked_sub(MAX_WARNINGS) {
            hsatop_system::warn!("warning: {path}: {more} more parts are missing");
        }
    }

    /// What has been found to be missing so far.
    pub fn missing(&self) -> &[Missing] {
        &self.missing
    }

    /// The chunks read, and the chunks to read in all.
    pub fn progress(&self) -> (u64, u64) {
        (
            (self.next - self.chunks.start) as u64,
            self.chunks.len() as u64,
        )
    }

    fn open(&mut self, sink: &mut impl EventSink) {
        self.stage = Stage::Reading;
        let (recording, first) = (self.recording.clone(), self.chunks.start);
        if let Some(before) = first.checked_sub(1) {
            self.reached = recording.chunks()[before].header;
        } else if recording.0.is_trimmed {
            let oldest = recording.chunks()[0].header;
            self.reached = ChunkHeader {
                events: 0,
                dispatches: 0,
                ..oldest
            };
            self.missing.push(Missing {
                events: Some(oldest.events_before),
                dispatches: Some(oldest.dispatches_before),
                to_ns: Some(oldest.first_ns),
                ..Missing::new(MissingCause::Trimmed)
            });
        } else if self.window.from_ns <= recording.span().0 {
            return;
        }
        let context = recording.state_before(first, self.window.from_ns);
        if context.left_out.anything_else {
            self.missing
                .push(Missing::new(MissingCause::PartialContext));
        }
        if let sites @ 1.. = context.left_out.sites {
            self.missing.push(Missing {
                detail: Some(format!("{sites} are missing")),
                ..Missing::new(MissingCause::PartialStacks)
            });
        }
        self.follows_a_failure = context.has_forgotten_a_failure;
        self.is_amid_an_interval = true;
        context
            .entries()
            .into_iter()
            .for_each(|(_, event)| sink.event(event.clone()));
    }

    fn read_chunk(&mut self, sink: &mut impl EventSink) {
        let chunk = self.recording.chunks()[self.next];
        self.next += 1;
        let Some(body) = self.recording.body(&chunk) else {
            return self.note_flaw(chunk.header);
        };
        self.bridge_gap(&chunk.header, sink);
        self.reached = chunk.header;
        if !chunk.header.holds(ChunkContent::Events) {
            return;
        }
        let mut within = Within {
            window: self.window.from_ns..self.window.to_ns,
            takes_old_state: self.next - 1 > self.chunks.start,
            is_amid_an_interval: self.is_amid_an_interval,
            has_entered: self.has_entered,
            takes_unfinished: self.takes_unfinished,
            sink,
        };
        let (mut left, mut unknown) = (chunk.header.events, 0);
        if let Some(mut decoder) = EventDecoder::new(&body, &mut self.kernels) {
            while left > 0
                && let Some(events) = decoder.next(&mut within)
            {
                left = left.saturating_sub(events);
            }
            unknown = decoder.unknown;
        }
        (self.is_amid_an_interval, self.has_entered) =
            (within.is_amid_an_interval, within.has_entered);
        self.count(MissingCause::Damaged, left.into());
        self.count(MissingCause::Unknown, unknown);
    }

    fn count(&mut self, cause: MissingCause, events: u64) {
        match self.missing.last_mut() {
            _ if events == 0 => {}
            Some(last) if last.cause == cause && last.dispatches.is_none() => {
                *last.events.get_or_insert(0) += events;
            }
            _ => self.missing.push(Missing {
                events: Some(events),
                ..Missing::new(cause)
            }),
        }
    }

    /// The events of an unreadable chunk show as a gap before the next; other content does not.
    fn note_flaw(&mut self, header: ChunkHeader) {
        let is_last = self.next == self.recording.chunks().len();
        if header.events == 0 && (!is_last || header.flags & ChunkHeader::LAST != 0) {
            let content = if header.holds(ChunkContent::Context) {
                "a copy of its state"
            } else {
                "a code object or other bulk data"
            };
            self.missing.push(Missing {
                detail: Some(format!("{content} is unreadable")),
                ..Missing::new(if is_last {
                    MissingCause::Cut
                } else {
                    MissingCause::Damaged
                })
            });
        }
    }

    /// Accounts for the events between the last chunk and `header`'s. Those that set up lasting
    /// state are recovered from the next context.
    fn bridge_gap(&mut self, header: &ChunkHeader, sink: &mut impl EventSink) {
        let reached = &self.reached;
        let gap = reached.events_before.saturating_add(reached.events.into())..header.events_before;
        if gap.is_empty() {
            return;
        }
        let dispatches_read = reached
            .dispatches_before
            .saturating_add(reached.dispatches.into());
        let mut missing = Missing {
            events: Some(gap.end - gap.start),
            dispatches: Some(header.dispatches_before.saturating_sub(dispatches_read)),
            from_ns: Some(reached.last_ns),
            to_ns: Some(header.first_ns.max(reached.last_ns)),
            ..Missing::new(MissingCause::Damaged)
        };
        let mut later = self.next - 1..self.recording.chunks().len();
        let context = later
            .find_map(|at| self.recording.context(at))
            .unwrap_or_default();
        for (position, event) in context.entries() {
            if gap.contains(position) && event.time_ns < self.window.to_ns {
                missing.events = missing.events.map(|events| events.saturating_sub(1));
                sink.event(event.clone());
            }
        }
        self.missing.push(missing);
    }

    fn close(&mut self) {
        self.stage = Stage::Done;
        let (index, reached) = (&self.recording.0.index, self.reached);
        let has = |cause| self.missing.iter().any(|missing| missing.cause == cause);
        let is_cut = self.chunks.end == index.chunks.len()
            && reached.flags & ChunkHeader::LAST == 0
            && !has(MissingCause::Cut);
        let stray = (index.stray_bytes > 0 && !has(MissingCause::Damaged))
            .then(|| format!("{} bytes belong to no chunk", index.stray_bytes));
        if let Some(detail) = index.absurd.clone().or(stray) {
            self.missing.push(Missing {
                detail: Some(detail),
                ..Missing::new(MissingCause::Damaged)
            });
        }
        if is_cut {
            self.missing.push(Missing {
                from_ns: Some(reached.last_ns),
                ..Missing::new(MissingCause::Cut)
            });
        }
    }
}

/// Passes on the events of a window.
struct Within<'a, S> {
    window: Range<u64>,
    /// State from before the window came with the opening, unless it was reported late.
    takes_old_state: bool,
    /// These three are the reader's.
    is_amid_an_interval: bool,
    has_entered: bool,
    takes_unfinished: bool,
    sink: &'a mut S,
}

impl<S: EventSink> EventSink for Within<'_, S> {
    fn event(&mut self, mut event: Event) {
        let is_old_state = event.time_ns < self.window.start && event.kind.state().is_some();
        self.has_entered |= event.time_ns >= self.window.start;
        if self.window.contains(&event.time_ns) || self.takes_old_state && is_old_state {
            if let Kind::Tick(tick) = &mut event.kind {
                tick.began_unseen = std::mem::take(&mut self.is_amid_an_interval);
            }
            self.sink.event(event);
        }
    }

    #[inline(always)]
    fn dispatch(&mut self, time_ns: u64, pid: Pid, dispatch: &Dispatch) {
        let is_in_flight = || {
            let is_unfinished = self.takes_unfinished && dispatch.timing == Timing::Unfinished;
            is_unfinished && self.has_entered && time_ns < self.window.start
        };
        if self.window.contains(&time_ns) || is_in_flight() {
            self.sink.dispatch(time_ns, pid, dispatch);
        }
    }

    #[inline(always)]
    fn submit(&mut self, time_ns: u64, pid: Pid, submit: &Submit) {
        if self.window.contains(&time_ns) {
            self.sink.submit(time_ns, pid, submit);
        }
    }
}
