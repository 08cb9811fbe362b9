//! Asks for one thread trace at a time, and puts its parts together.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::counters::CounterControl;
use tracer_common::record::{TraceEndRecord, TracePartRecord};
use tracer_common::ring::text_bytes;

use crate::counters::DispatchLookup;
use crate::source::code_objects::{CodeCapture, CodeObjects, RawTrace};
use crate::source::inject::RecordContext;
use crate::source::inject::decoder::WorkDecoder;
use hsatop_event::{
    Dispatch, Event, Kind, Loss, Notice, Payload, SECOND_NS, ThreadTrace, TraceProfile,
    TracedDispatch,
};

const MAX_ENGINES: u64 = 64;
/// That of `--trace-buffer`.
const MAX_TRACE_BYTES: usize = 1 << 30;
/// So many dispatches may end while a trace is being read from the GPU.
const MAX_SPANS: usize = 1 << 17;
/// RDNA has no flag for a full buffer, and stops this short of its end.
const LAST_WRITE_BYTES: u64 = 32;

/// With no trace for this long, the user is told why there may be none.
const OVERDUE_NS: u64 = 5 * SECOND_NS;

const TOPIC: &str = "thread_trace";
const NONE_YET: &str = "No dispatch has been traced. One that is launched by itself can be, but not \
    the nodes of a graph; --pc-sampling covers those.";
const DISTURBED: &str =
    "A traced dispatch runs slower than usual, so its time is no measure of the kernel's.";

/// A start and an end, if the dispatch was timed.
type Span = Option<(u64, u64)>;

pub struct TraceReceiver {
    to_take: u64,
    is_counted: bool,
    has_asked: bool,
    first_asked_ns: Option<u64>,
    taken: u64,
    /// The count that the last notice was about.
    announced: Option<u64>,
    parts: BTreeMap<u32, Vec<u8>>,
    /// A trace, and when it came. It waits for the times of its dispatch.
    waiting: Option<(RawTrace, u64)>,
    spans: VecDeque<([u64; 2], Span)>,
}

impl TraceReceiver {
    pub fn new(count: Option<u64>) -> Self {
        Self {
            to_take: count.unwrap_or(1),
            is_counted: count.is_some(),
            has_asked: false,
            first_asked_ns: None,
            taken: 0,
            announced: None,
            parts: BTreeMap::new(),
            waiting: None,
            spans: VecDeque::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.is_counted && self.taken == self.to_take
    }

    pub fn add_part(&mut self, words: &[u64]) -> Option<()> {
        let (record, text) =
            TracePartRecord::parse(words).filter(|it| it.0.engine < MAX_ENGINES)?;
        let held: usize = self.parts.values().map(Vec::len).sum();
        (self.has_asked && held < MAX_TRACE_BYTES).then_some(())?;
        self.parts
            .entry(record.engine as u32)
            .or_default()
            .extend(text_bytes(text)?);
        Some(())
    }

    pub fn end(&mut self, words: &[u64], context: &RecordContext, now_ns: u64) -> Option<()> {
        let parts = std::mem::take(&mut self.parts);
        std::mem::take(&mut self.has_asked).then_some(())?;
        let (end, _) = TraceEndRecord::parse(words)?;
        let (agent, kernel) = (
            context.agents.get(end.agent)?,
            context.kernel(end.kernel as u32),
        );
        if !context.wanted(end.queue, end.index, Some(&kernel)) {
            return Some(());
        }
        let is_full = |data: &[u8]| data.len() as u64 + LAST_WRITE_BYTES >= end.room;
        // On gfx11 a unit that wrote nothing can give a whole buffer of zeros, and be called full.
        let is_empty = |data: &[u8]| data.iter().all(|&byte| byte == 0);
        let has_full_engine = parts.values().any(|data| is_full(data));
        let trace = |(engine, data): (u32, Vec<u8>)| ThreadTrace {
            gpu: agent.gpu,
            queue: end.queue,
            index: end.index,
            engine,
            cu: end.cu as u32,
            bytes: data.len() as u64,
            truncated: is_full(&data),
            name: format!("{}-{}-{}-{engine}", context.pid, end.queue, end.index),
            data,
        };
        let engines: Vec<_> = parts
            .into_iter()
            .filter(|it| !is_empty(&it.1))
            .map(trace)
            .collect();
        let dispatch = TracedDispatch {
            gpu: agent.gpu,
            queue: end.queue,
            index: end.index,
            truncated: end.is_full != 0 && !has_full_engine
                || engines.iter().any(|it| it.truncated),
            corrupt: end.is_corrupt != 0,
            overlapped: end.overlapped != 0,
            ..TracedDispatch::default()
        };
        let profile = TraceProfile {
            dispatch,
            kernel,
            gfx: agent.name.clone(),
            code_object_id: end.object,
            ..TraceProfile::default()
        };
        self.waiting = Some((
            RawTrace {
                profile,
                engines,
                base: end.base,
                span: None,
            },
            now_ns,
        ));
        Some(())
    }

    pub fn note_dispatches(&mut self, events: &[Event]) {
        if self.taken < self.to_take {
            let dispatches = events.iter().filter_map(|it| Dispatch::of(&it.kind));
            self.spans
                .extend(dispatches.map(|it| ([it.queue, it.index], it.span())));
            self.spans
                .drain(..self.spans.len().saturating_sub(MAX_SPANS));
        }
    }

    pub fn poll(
        &mut self,
        decoder: &WorkDecoder,
        control: &CounterControl,
        code: &mut CodeObjects,
        is_last: bool,
    ) -> Vec<Kind> {
        let mut kinds = Vec::new();
        if let Some((mut trace, came_ns)) = self.waiting.take() {
            let key = [trace.profile.dispatch.queue, trace.profile.dispatch.index];
            let found = self.spans.iter().rfind(|it| it.0 == key);
            if found.is_none() && !is_last && decoder.now_ns < came_ns + SECOND_NS {
                self.waiting = Some((trace, came_ns));
                return kinds;
            }
            trace.span = found.and_then(|it| it.1);
            self.taken += 1;
            if !code.attribute(came_ns, CodeCapture::Trace(trace.into())) {
                kinds.push(Kind::Loss(Loss::new(ThreadTrace::BULK.loss, 1)));
            }
        }
        if is_last && !self.parts.is_empty() {
            kinds.push(Kind::Loss(Loss::new(ThreadTrace::BULK.loss, 1)));
        }
        let is_overdue = (self.first_asked_ns).is_some_and(|it| decoder.now_ns > it + OVERDUE_NS);
        if self.announced != Some(self.taken.min(1)) && (self.taken > 0 || is_last || is_overdue) {
            self.announced = Some(self.taken.min(1));
            kinds.push(Kind::Notice(Notice::new(
                TOPIC,
                if self.taken == 0 { NONE_YET } else { DISTURBED },
            )));
        }
        if !self.has_asked
            && self.taken < self.to_take
            && decoder.context.is_window_open()
            && code.is_idle()
        {
            self.has_asked = true;
            self.first_asked_ns.get_or_insert(decoder.now_ns);
            control.trace_ticket.store(1, Relaxed);
        }
        kinds
    }
}
