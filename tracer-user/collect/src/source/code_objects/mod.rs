//! The code objects that an attached process loads and unloads.

mod reader;
mod uri;

use std::mem;
use std::time::{Duration, Instant};

use tracer_common::code::{Load, MAX_SENT_BYTES};
use tracer_common::record::RecordKind;
use tracer_common::ring::text_bytes;

use self::reader::{BinaryReader, Change, CodeObjectLoad};
pub use self::uri::{MAX_URI_BYTES, Stored};
use super::inject::RecordContext;
use hsatop_event::{Event, Kind, Loss, Pid};
use hsatop_system::clock;
use hsatop_target::{Target, Worker};

const MAX_WAITING: usize = 4096;
/// The reader holds a sent binary until its turn; beyond this, it has to go by the URI.
const MAX_WAITING_BYTES: usize = 32 << 20;
const FINISH_LIMIT: Duration = Duration::from_secs(2);

pub struct CodeObjects {
    pid: Pid,
    reader: Worker<(u64, Change), Vec<Event>>,
    /// The parts so far of the next load's binary.
    sent: Vec<u8>,
    waiting_bytes: usize,
    lost: u64,
}

impl CodeObjects {
    pub fn new(target: &Target, keeps_binaries: bool) -> Self {
        let reader = BinaryReader::new(target.clone(), keeps_binaries);
        Self {
            pid: target.pid(),
            reader: Worker::start("code-objects", reader),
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
            ..MAX_WAITING => self.reader.send((time_ns, change)),
            _ => self.lost += 1,
        }
    }

    pub fn poll(&mut self, out: &mut Vec<Event>) {
        self.collect(Duration::ZERO, out);
        self.report_losses(out);
    }

    /// Waits a little for what is still being read. Call it once, at the end.
    pub fn finish(&mut self, out: &mut Vec<Event>) {
        self.collect(FINISH_LIMIT, out);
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
