//! The framing of a file: a sequence of Zstandard frames (RFC 8878), in which our headers and
//! padding are skippable frames. All integers are little-endian.

use std::io;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use hsatop_event::description::BulkKind;

const _: () = assert!(cfg!(target_endian = "little"));

pub const VERSION: u32 = 1;
/// A skippable frame of 12 bytes: this, then the version.
pub const FILE_MAGIC: &[u8; 16] = b"\x58\x2a\x4d\x18\x0c\0\0\0HSATOP\r\n";
pub const FILE_HEADER_BYTES: u64 = FILE_MAGIC.len() as u64 + 4;
/// Starts each chunk, and is what a reader searches for after damage.
pub const MARKER: [u8; 12] = *b"\x59\x2a\x4d\x18\x50\0\0\0hsa1";
pub const HEADER_BYTES: usize = size_of::<ChunkHeader>();
const _: () = assert!(HEADER_BYTES == 8 + MARKER[4] as usize);
/// Followed by a length: that many bytes hold nothing.
pub const PADDING_MAGIC: [u8; 4] = *b"\x5a\x2a\x4d\x18";
pub const PADDING_HEADER_BYTES: u64 = 8;

/// Of a chunk's body, compressed or not.
pub const MAX_BODY_BYTES: usize = 32 << 20;
pub const MAX_EVENTS: u32 = 1 << 16;

pub fn file_header() -> Vec<u8> {
    [FILE_MAGIC.as_slice(), &VERSION.to_le_bytes()].concat()
}

#[derive(Clone, Copy, Debug)]
pub enum ChunkContent {
    Events,
    Context,
    /// A piece of an event's bulk data.
    Bulk(BulkKind),
}

impl ChunkContent {
    fn number(self) -> u16 {
        match self {
            Self::Events => 1,
            Self::Context => 2,
            Self::Bulk(kind) => kind.content,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ChunkHeader {
    pub marker: [u8; 12],
    pub content: u16,
    pub flags: u16,
    /// Orders the chunks, which a capped file holds out of order.
    pub sequence: u64,
    pub first_ns: u64,
    pub last_ns: u64,
    /// In all earlier chunks, so that a reader can tell exactly what it lacks.
    pub events_before: u64,
    pub dispatches_before: u64,
    pub events: u32,
    pub dispatches: u32,
    /// Random, and the same throughout a recording.
    pub recording: u64,
    pub raw_bytes: u32,
    pub stored_bytes: u32,
    pub body_crc: u32,
    pub header_crc: u32,
}

impl ChunkHeader {
    /// The recorder closed the file with this chunk.
    pub const LAST: u16 = 1;
    /// Older chunks had been dropped on purpose when this one was written.
    pub const TRIMMED: u16 = 2;

    /// The header at the start of `bytes`, if a whole and undamaged one is there.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let header: Self = bytemuck::pod_read_unaligned(bytes.get(..HEADER_BYTES)?);
        (header.marker == MARKER && header.header_crc == header.crc()).then_some(header)
    }

    pub fn sealed(mut self) -> Self {
        self.marker = MARKER;
        self.header_crc = self.crc();
        self
    }

    fn crc(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..offset_of!(Self, header_crc)])
    }

    pub fn holds(&self, content: ChunkContent) -> bool {
        self.content == content.number()
    }

    pub fn is_within_limits(&self) -> bool {
        self.raw_bytes.max(self.stored_bytes) as usize <= MAX_BODY_BYTES
            && self.events <= MAX_EVENTS
    }

    /// The body, if `stored` is what was written.
    pub fn unpack(&self, stored: &[u8]) -> Option<Vec<u8>> {
        if crc32fast::hash(stored) != self.body_crc {
            return None;
        }
        zstd::bulk::decompress(stored, self.raw_bytes as usize).ok()
    }
}

#[derive(Clone, Debug)]
pub struct FileChunk {
    pub header: ChunkHeader,
    pub stored: Vec<u8>,
}

impl FileChunk {
    pub fn pack(content: ChunkContent, body: &[u8]) -> io::Result<Self> {
        // Higher levels gain little on columns of differences, and cost several times as much.
        let stored = zstd::bulk::compress(body, 1)?;
        let header = ChunkHeader {
            content: content.number(),
            raw_bytes: body.len() as u32,
            stored_bytes: stored.len() as u32,
            body_crc: crc32fast::hash(&stored),
            ..ChunkHeader::default()
        };
        Ok(Self { header, stored })
    }

    pub fn file_bytes(&self) -> u64 {
        (HEADER_BYTES + self.stored.len()) as u64
    }

    pub fn to_bytes(&self, more_flags: u16) -> Vec<u8> {
        let flags = self.header.flags | more_flags;
        let header = ChunkHeader {
            flags,
            ..self.header
        }
        .sealed();
        [bytemuck::bytes_of(&header), &self.stored].concat()
    }
}
