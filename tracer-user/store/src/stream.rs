//! A recording on its way from one host to another: its chunks, one at a time.

use std::io;

use super::chunk::{ChunkContent, ChunkHeader, FileChunk, HEADER_BYTES};
use super::chunker::Chunker;
use super::codec::{EventDecoder, KernelCache};
use super::recorder::MAX_AGE;
use super::{EventSink, Options};
use hsatop_event::Event;

pub struct StreamEncoder(Chunker);

impl StreamEncoder {
    /// For a file with these options at the other end.
    pub fn new(options: Options) -> Self {
        Self(Chunker::new(
            options.capacity().max(Options::SMALLEST_MAX_BYTES),
            MAX_AGE,
        ))
    }

    /// Gives the chunks that are ready, which at the end of an interval is all of them.
    pub fn push(&mut self, events: &[Event], ends_interval: bool) -> io::Result<Vec<Vec<u8>>> {
        let mut chunks = self.0.push(events)?;
        if ends_interval {
            self.0.close_chunk()?;
            chunks.extend(self.0.push(&[])?);
        }
        Ok(chunks.iter().map(|it| it.to_bytes(0)).collect())
    }

    pub fn finish(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let (chunks, last) = self.0.flush()?;
        Ok(chunks
            .iter()
            .chain([&last])
            .map(|it| it.to_bytes(0))
            .collect())
    }
}

/// It has been checked, and follows the one before it.
pub struct ReceivedChunk(pub(super) FileChunk);

impl ReceivedChunk {
    pub fn is_last(&self) -> bool {
        self.0.header.flags & ChunkHeader::LAST != 0
    }
}

#[derive(Default)]
pub struct StreamDecoder {
    next_sequence: u64,
    kernels: KernelCache,
}

impl StreamDecoder {
    /// Gives `sink` the chunk's events. `None` if it is damaged or out of turn.
    pub fn take(&mut self, bytes: &[u8], sink: &mut impl EventSink) -> Option<ReceivedChunk> {
        let header = ChunkHeader::parse(bytes).filter(ChunkHeader::is_within_limits)?;
        let stored = &bytes[HEADER_BYTES..];
        (header.sequence == self.next_sequence && stored.len() == header.stored_bytes as usize)
            .then_some(())?;
        self.next_sequence += 1;
        let body = header.unpack(stored)?;
        if header.holds(ChunkContent::Events) {
            let (mut decoder, mut left) =
                (EventDecoder::new(&body, &mut self.kernels)?, header.events);
            while left > 0 {
                left = left.saturating_sub(decoder.next(sink)?);
            }
        }
        let stored = stored.to_vec();
        Some(ReceivedChunk(FileChunk { header, stored }))
    }
}
