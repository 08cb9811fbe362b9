//! The code objects that an attached process loads and unloads.

mod attribution;
mod loaded;
mod reader;
mod uri;

use std::mem;
use std::time::{Duration, Instant};

use tracer_common::code::{Load, MAX_SENT_BYTES};
use tracer_common::inside::DeepCapture;
use tracer_common::record::RecordKind;
use tracer_common::ring::text_bytes;

use self::attribution::Attribution;
pub use self::attribution::{CodeCapture, RawTrace};
use self::reader::{BinaryReader, Change, CodeObjectLoad};
pub use self::uri::{MAX_URI_BYTES, Stored};
use super::inject::{CaptureConfig, RecordContext};
use hsatop_event::{Event, Kind, Loss, Pid};
use hsatop_system::clock;
use hsatop_target::{Service, Target, Worker};

const MAX_WAITING: usize = 4096;
/// The reader holds a sent binary until its turn; beyond this, it has to go by the URI.
const MAX_WAITING_BYTES: usize = 32 << 20;
const FINISH_LIMIT: Duration = Duration::from_secs(2);
/// Samples and traces may wait for a disassembler.
const ATTRIBUTING_FINISH_LIMIT: Duration = Duration::from_secs(40);

enum Job {
    Change(Change),
    Capture(CodeCapture),
}

/// A sample is attributed after the loads that came before it, so one thread has both.
struct CodeService {
    pid: Pid,
    reader: BinaryReader,
    attribution: Option<Attribution>,
}

impl Service for CodeService {
    /// With its time.
    type Job = (u64, Job);
    type Answer = Vec<Event>;

    fn serve(&mut self, (time_ns, job): Self::Job) -> Vec<Event> {
        let event = |kind| Event::of_process(time_ns, self.pid, kind);
        match (job, &mut self.attribution) {
            (Job::Change(change), attribution) => {
                let mut kinds = self.reader.apply(change);
                if let Some(attribution) = attribution {
                    kinds.retain(|kind| attribution.observe(time_ns, kind));
                }
                kinds.into_iter().map(event).collect()
            }
            (Job::Capture(capture), Some(attribution)) => attribution.attribute(time_ns, capture),
            (Job::Capture(_), None) => Vec::new(),
        }
    }
}

pub struct CodeObjects {
    pid: Pid,
    reader: Worker<(u64, Job), Vec<Event>>,
    finish_limit: Duration,
    /// The parts so far of the next load's binary.
    sent: Vec<u8>,
    waiting_bytes: usize,
    lost: u64,
}

impl CodeObjects {
    pub fn new(target: &Target, args: &CaptureConfig) -> Self {
        let attributes = matches!(
            args.counters.inside,
            Some(DeepCapture::PcSampling(_) | DeepCapture::ThreadTrace(_))
        );
        let service = CodeService {
            pid: target.pid(),
            reader: BinaryReader::new(target.clone(), args.code_objects || attributes),
            attribution: attributes.then(|| Attribution::new(target, args)),
        };
        Self {
            pid: target.pid(),
            reader: Worker::start("code-objects", service),
            finish_limit: if attributes {
                ATTRIBUTING_FINISH_LIMIT
            } else {
                FINISH_LIMIT
            },
            sent: Vec::new(),
            waiting_bytes: 0,
            lost: 0,
        }
    }

    /// Its events come from a later [`poll`](Self::poll).
    pub fn decode(&mut self, kind: RecordKind, words: &[u64], context: &mut RecordContext) {
        match (kind, words) {
            (RecordKind::CodePart, [offset, part @ ..]) => self.add_part(*offset, part),
            (RecordKind::CodeLoad, [ticks, words @ ..]) => match self.loaded(words, context) {
                Some(loaded) => self.queue(context.host_ns(*ticks), Change::Load(loaded.into())),
                None => self.lost += 1,
            },
            (RecordKind::CodeUnload, &[ticks, executable]) => {
                self.queue(context.host_ns(ticks), Change::Unload { executable });
            }
            _ => self.lost += 1,
        }
    }

    fn add_part(&mut self, offset: u64, part: &[u64]) {
        if offset == 0 {
            self.sent.clear();
        }
        if offset == self.sent.len() as u64 && offset < MAX_SENT_BYTES {
            self.sent.extend(text_bytes(part).into_iter().flatten());
        }
    }

    fn loaded(&mut self, words: &[u64], context: &mut RecordContext) -> Option<CodeObjectLoad> {
        let mut sent = mem::take(&mut self.sent);
        let (load, uri) = Load::parse(words)?;
        let uri: Vec<u8> = text_bytes(uri)?.take(MAX_URI_BYTES).collect();
        self.waiting_bytes += sent.len();
        if self.waiting_bytes > MAX_WAITING_BYTES {
            sent = Vec::new();
        }
        Some(CodeObjectLoad {
            load,
            uri: String::from_utf8_lossy(&uri).into_owned(),
            gpu: context.gpu_of_handle(load.agent),
            sent,
        })
    }

    fn queue(&mut self, time_ns: u64, change: Change) {
        match self.reader.pending() {
            ..MAX_WAITING => self.reader.send((time_ns, Job::Change(change))),
            _ => self.lost += 1,
        }
    }

    /// Its events come from a later [`poll`](Self::poll). False if too much is waiting, which
    /// leaves room for loads.
    pub fn attribute(&mut self, time_ns: u64, capture: CodeCapture) -> bool {
        let has_room = self.reader.pending() < MAX_WAITING / 4;
        if has_room {
            self.reader.send((time_ns, Job::Capture(capture)));
        }
        has_room
    }

    pub fn is_idle(&self) -> bool {
        self.reader.pending() == 0
    }

    pub fn poll(&mut self, out: &mut Vec<Event>) {
        self.collect(Duration::ZERO, out);
        self.report_losses(out);
    }

    /// Waits a little for what is still being read. Call it once, at the end.
    pub fn finish(&mut self, out: &mut Vec<Event>) {
        self.collect(self.finish_limit, out);
        self.lost += self.reader.pending() as u64;
        self.report_losses(out);
    }

    fn collect(&mut self, limit: Duration, out: &mut Vec<Event>) {
        let start = Instant::now();
        while let Some(events) = (self.reader).answer_within(limit.saturating_sub(start.elapsed()))
        {
            out.extend(events);
        }
        if self.reader.pending() == 0 {
            self.waiting_bytes = 0;
        }
    }

    fn report_losses(&mut self, out: &mut Vec<Event>) {
        if self.lost > 0 {
            let loss = Loss::new("code_objects", mem::take(&mut self.lost));
            out.push(Event::of_process(
                clock::now_ns(),
                self.pid,
                Kind::Loss(loss),
            ));
        }
    }
}
