//! The code objects that an attached process loads and unloads.

mod reader;
mod uri;

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{mem, thread};

use tracer_common::code::{LOAD_TAG, Load, MAX_SENT_BYTES, PART_TAG, UNLOAD_TAG};
use tracer_common::ring::text_bytes;

use self::reader::{Change, Loaded, Reader};
pub use self::uri::{MAX_URI_BYTES, Stored};
use super::inject::Context;
use hsatop_event::{Event, Kind, Loss, Pid};
use hsatop_system::clock;
use hsatop_target::Target;

const MAX_WAITING: usize = 4096;
/// The reader holds a sent binary until its turn; beyond this, it has to go by the URI.
const MAX_WAITING_BYTES: usize = 32 << 20;
const FINISH_LIMIT: Duration = Duration::from_secs(2);

pub struct CodeObjects {
    pid: Pid,
    changes: SyncSender<(u64, Change)>,
    /// One batch for each change.
    results: Receiver<Vec<Event>>,
    /// The parts so far of the next load's binary.
    sent: Vec<u8>,
    waiting: usize,
    waiting_bytes: usize,
    lost: u64,
}

impl CodeObjects {
    pub fn new(target: &Target, keeps_binaries: bool) -> Self {
        let pid = target.pid();
        let mut reader = Reader::new(target.clone(), keeps_binaries);
        let (changes, inbox) = mpsc::sync_channel(MAX_WAITING);
        let (outbox, results) = mpsc::channel();
        thread::spawn(move || {
            for (time_ns, change) in inbox {
                let kinds = reader.apply(change).into_iter();
                let events = kinds.map(|kind| Event::of_process(time_ns, pid, kind));
                if outbox.send(events.collect()).is_err() {
                    return;
                }
            }
        });
        Self {
            pid,
            changes,
            results,
            sent: Vec::new(),
            waiting: 0,
            waiting_bytes: 0,
            lost: 0,
        }
    }

    /// Its events come from a later [`poll`](Self::poll).
    pub fn decode(&mut self, tag: u8, words: &[u64], context: &mut Context) {
        match (tag, words) {
            (PART_TAG, [offset, part @ ..]) => self.add_part(*offset, part),
            (LOAD_TAG, [ticks, words @ ..]) => match self.loaded(words, context) {
                Some(loaded) => self.queue(context.host_ns(*ticks), Change::Load(loaded.into())),
                None => self.lost += 1,
            },
            (UNLOAD_TAG, &[ticks, executable]) => {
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

    fn loaded(&mut self, words: &[u64], context: &mut Context) -> Option<Loaded> {
        let mut sent = mem::take(&mut self.sent);
        let (load, uri) = Load::parse(words)?;
        let uri: Vec<u8> = text_bytes(uri)?.take(MAX_URI_BYTES).collect();
        self.waiting_bytes += sent.len();
        if self.waiting_bytes > MAX_WAITING_BYTES {
            sent = Vec::new();
        }
        Some(Loaded {
            load,
            uri: String::from_utf8_lossy(&uri).into_owned(),
            gpu: context.gpu_of_handle(load.agent),
            sent,
        })
    }

    fn queue(&mut self, time_ns: u64, change: Change) {
        match self.changes.try_send((time_ns, change)) {
            Ok(()) => self.waiting += 1,
            Err(_) => self.lost += 1,
        }
    }

    pub fn poll(&mut self, out: &mut Vec<Event>) {
        self.collect(Duration::ZERO, out);
        self.report_losses(out);
    }

    /// Waits a little for what is still being read.
    pub fn finish(&mut self, out: &mut Vec<Event>) {
        self.collect(FINISH_LIMIT, out);
        self.lost += mem::take(&mut self.waiting) as u64;
        self.report_losses(out);
    }

    fn collect(&mut self, limit: Duration, out: &mut Vec<Event>) {
        let start = Instant::now();
        while self.waiting > 0 {
            let left = limit.saturating_sub(start.elapsed());
            let Ok(events) = self.results.recv_timeout(left) else {
                return;
            };
            self.waiting -= 1;
            out.extend(events);
        }
        self.waiting_bytes = 0;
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
