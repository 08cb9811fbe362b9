//! Cuts a stream of events into chunks, and puts contexts between them.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::{Duration, Instant};

use super::chunk::{ChunkContent, ChunkHeader, FileChunk, MAX_BODY_BYTES, MAX_EVENTS};
use super::codec::EventEncoder;
use super::context::Context;
use hsatop_event::description::{Bulk, StoredAs};
use hsatop_event::{Event, Kind, Loss};

/// Raw bytes at which a chunk is closed.
const CHUNK_BYTES: u64 = 2 << 20;
/// Stored bytes after which a context is repeated, unless the context is large.
const SEGMENT_BYTES: u64 = 256 << 10;

pub struct Chunker {
    encoder: EventEncoder,
    context: Context,
    /// The header of the chunk that is being filled.
    open: ChunkHeader,
    opened: Instant,
    max_age: Duration,
    /// The size of the file that the chunks must share.
    capacity: u64,
    until_context: u64,
    latest_ns: u64,
    ready: Vec<FileChunk>,
}

impl Chunker {
    pub fn new(capacity: u64, max_age: Duration) -> Self {
        Self {
            encoder: EventEncoder::default(),
            context: Context::default(),
            open: ChunkHeader {
                recording: RandomState::new().hash_one(()),
                first_ns: u64::MAX,
                ..ChunkHeader::default()
            },
            opened: Instant::now(),
            max_age,
            capacity,
            // The first chunk holds the most state, which is repeated at once in case it is damaged.
            until_context: 0,
            latest_ns: 0,
            ready: Vec::new(),
        }
    }

    /// Returns the chunks that are now full or old enough.
    pub fn push(&mut self, events: &[Event]) -> io::Result<Vec<FileChunk>> {
        let chunk_bytes = CHUNK_BYTES.min(self.capacity / 8) as usize;
        let mut events = events.iter().peekable();
        let mut unweighed = 0;
        while let Some(event) = events.next() {
            if self.open.events == 0 {
                self.opened = Instant::now();
            }
            let submit = events.next_if(|next| self.encoder.push_launch(event, next));
            let is_small = matches!(event.kind, Kind::Dispatch(_) | Kind::Submit(_));
            if submit.is_some() {
                self.count(event, 2);
            } else if is_small {
                // Neither is state that a context would keep.
                self.encoder.push(event);
                self.count(event, 1);
            } else if let StoredAs::Bulk(bulk) = event.kind.stored() {
                self.add_bulk(event, &bulk, chunk_bytes)?;
            } else {
                self.add(event);
            }
            // Adding up the columns is too slow to do for every dispatch.
            unweighed = if is_small && events.peek().is_some() {
                (unweighed + 1) % 8
            } else {
                0
            };
            let is_full = unweighed == 0 && self.encoder.bytes() >= chunk_bytes;
            if is_full || self.open.events + 2 > MAX_EVENTS {
                self.close_chunk()?;
            }
        }
        if self.opened.elapsed() >= self.max_age {
            self.close_chunk()?;
        }
        Ok(std::mem::take(&mut self.ready))
    }

    /// The chunks that end a file. The stream may go on afterwards.
    pub fn flush(&mut self) -> io::Result<(Vec<FileChunk>, FileChunk)> {
        self.close_events()?;
        let mut last = self.pack_context()?;
        last.header = self.describe(last.header);
        last.header.flags = ChunkHeader::LAST;
        Ok((std::mem::take(&mut self.ready), last))
    }

    #[inline(never)]
    fn add(&mut self, event: &Event) {
        let position = self.open.events_before + u64::from(self.open.events);
        self.context.observe(position, event);
        self.encoder.push(event);
        self.count(event, 1);
    }

    /// Counts so many events into the open chunk, all at `event`'s time.
    #[inline(always)]
    fn count(&mut self, event: &Event, events: u32) {
        let open = &mut self.open;
        open.events += events;
        open.dispatches += u32::from(matches!(event.kind, Kind::Dispatch(_)));
        open.first_ns = open.first_ns.min(event.time_ns);
        open.last_ns = open.last_ns.max(event.time_ns);
    }

    /// Each piece is a line of JSON, `[name, offset, total]`, and then its bytes.
    fn add_bulk(&mut self, event: &Event, bulk: &Bulk, piece_bytes: usize) -> io::Result<()> {
        let total = bulk.bytes.len();
        if total as u64 > self.capacity / 4 {
            let kind = Kind::Loss(Loss::new(bulk.kind.loss, 1));
            self.add(&Event { kind, ..*event });
            return Ok(());
        }
        self.add(event);
        self.close_chunk()?;
        for (number, piece) in bulk.bytes.chunks(piece_bytes).enumerate() {
            let mut body = serde_json::to_vec(&(&bulk.name, number * piece_bytes, total))?;
            body.push(b'\n');
            body.extend_from_slice(piece);
            self.emit(FileChunk::pack(ChunkContent::Bulk(bulk.kind), &body)?);
            self.repeat_context_if_due()?;
        }
        Ok(())
    }

    pub fn close_chunk(&mut self) -> io::Result<()> {
        if self.open.events > 0 {
            self.close_events()?;
            self.repeat_context_if_due()?;
        }
        Ok(())
    }

    fn close_events(&mut self) -> io::Result<()> {
        if self.open.events > 0 {
            self.latest_ns = self.latest_ns.max(self.open.last_ns);
            let chunk = FileChunk::pack(ChunkContent::Events, &self.encoder.take())?;
            self.emit(chunk);
        }
        Ok(())
    }

    fn repeat_context_if_due(&mut self) -> io::Result<()> {
        if self.until_context == 0 {
            let chunk = self.pack_context()?;
            // Contexts take a few percent of the file and of the time, however large they are.
            let cost = (32 * chunk.file_bytes()).max(chunk.header.raw_bytes.into());
            self.emit(chunk);
            self.until_context = cost.max(SEGMENT_BYTES).min(self.capacity / 8);
        }
        Ok(())
    }

    fn pack_context(&self) -> io::Result<FileChunk> {
        let mut max_bytes =
            (MAX_BODY_BYTES as u64 / 2).min(self.capacity.saturating_mul(2)) as usize;
        loop {
            let body = self.context.to_body(max_bytes);
            let chunk = FileChunk::pack(ChunkContent::Context, &body)?;
            if chunk.file_bytes() <= self.capacity / 8 {
                return Ok(chunk);
            }
            max_bytes = body.len() / 2;
        }
    }

    /// Completes a chunk's header with its place in the stream. While events are waiting, only
    /// their own chunk is emitted, so the open header's counts are always this chunk's.
    fn describe(&self, packed: ChunkHeader) -> ChunkHeader {
        let (first_ns, last_ns) = match self.open.events {
            0 => (self.latest_ns, self.latest_ns),
            _ => (self.open.first_ns, self.open.last_ns),
        };
        ChunkHeader {
            content: packed.content,
            raw_bytes: packed.raw_bytes,
            stored_bytes: packed.stored_bytes,
            body_crc: packed.body_crc,
            first_ns,
            last_ns,
            ..self.open
        }
    }

    fn emit(&mut self, mut chunk: FileChunk) {
        chunk.header = self.describe(chunk.header);
        self.open = ChunkHeader {
            recording: self.open.recording,
            sequence: self.open.sequence + 1,
            events_before: self.open.events_before + u64::from(self.open.events),
            dispatches_before: self.open.dispatches_before + u64::from(self.open.dispatches),
            first_ns: u64::MAX,
            ..ChunkHeader::default()
        };
        self.until_context = self.until_context.saturating_sub(chunk.file_bytes());
        self.ready.push(chunk);
    }
}
