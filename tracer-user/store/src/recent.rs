//! The last minutes of a stream, compressed in memory, for when someone wishes they had recorded.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::chunk::{self, ChunkContent, ChunkHeader, FileChunk};
use super::chunker::Chunker;
use hsatop_event::{Event, SECOND_NS};

const MAX_BYTES: u64 = 16 << 20;
/// Older data goes even if there is room.
const MAX_AGE_NS: u64 = 600 * SECOND_NS;

pub struct RecentEvents {
    chunker: Chunker,
    chunks: VecDeque<FileChunk>,
    bytes: u64,
}

impl Default for RecentEvents {
    fn default() -> Self {
        Self {
            chunker: Chunker::new(MAX_BYTES, Duration::from_secs(5)),
            chunks: VecDeque::new(),
            bytes: 0,
        }
    }
}

impl RecentEvents {
    pub fn push(&mut self, events: &[Event]) {
        // Compression fails only when memory runs out, and a saved file would show the gap.
        let chunks = self.chunker.push(events).unwrap_or_default();
        self.keep(chunks);
    }

    /// The bytes of a recording of them.
    pub fn to_recording(&mut self) -> io::Result<Vec<u8>> {
        let (chunks, last) = self.chunker.flush()?;
        self.keep(chunks);
        let is_trimmed = self
            .chunks
            .front()
            .is_some_and(|first| first.header.sequence > 0);
        let flags = if is_trimmed { ChunkHeader::TRIMMED } else { 0 };
        let chunks = self
            .chunks
            .iter()
            .chain([&last])
            .map(|chunk| chunk.to_bytes(flags));
        let parts = std::iter::once(chunk::file_header()).chain(chunks);
        Ok(Vec::from_iter(parts).concat())
    }

    fn keep(&mut self, chunks: Vec<FileChunk>) {
        for mut chunk in chunks {
            let oldest_wanted_ns = chunk.header.last_ns.saturating_sub(MAX_AGE_NS);
            chunk.stored.shrink_to_fit();
            self.bytes += chunk.file_bytes();
            self.chunks.push_back(chunk);
            while let Some(second) = self.second_segment()
                && (self.bytes > MAX_BYTES || self.chunks[second].header.last_ns < oldest_wanted_ns)
            {
                self.bytes -= self
                    .chunks
                    .drain(..second)
                    .map(|old| old.file_bytes())
                    .sum::<u64>();
            }
        }
    }

    fn second_segment(&self) -> Option<usize> {
        (1..self.chunks.len()).find(|&at| self.chunks[at].header.holds(ChunkContent::Context))
    }
}
