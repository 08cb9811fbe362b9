//! Finds the chunks of a file by hopping from header to header, and by searching past damage.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Result, bail, ensure};

use super::chunk::{
    ChunkHeader, FILE_HEADER_BYTES, FILE_MAGIC, HEADER_BYTES, MARKER, MAX_BODY_BYTES, MAX_EVENTS,
    PADDING_HEADER_BYTES, PADDING_MAGIC, VERSION,
};

/// How far into a file without our magic number a chunk is sought, in case only its start is damaged.
const FOREIGN_SEARCH_BYTES: u64 = 4 << 20;
const SEARCH_BLOCK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub header: ChunkHeader,
    pub body_offset: u64,
}

#[derive(Debug, Default)]
pub struct Index {
    /// In the order in which they were written.
    pub chunks: Vec<Located>,
    /// Bytes before the last chunk that belong to none.
    pub stray_bytes: u64,
    /// The first chunk that was refused for its size.
    pub absurd: Option<String>,
}

impl Index {
    pub fn build(file: &File) -> Result<Self> {
        let length = file.metadata()?.len();
        let mut index = Self::default();
        let mut offset = first_chunk_offset(file, length)?;
        if offset != FILE_HEADER_BYTES {
            index.stray_bytes = offset;
        }
        // Where to search from if `offset` holds no chunk: the hop to it may have been what is wrong.
        let mut trusted = offset;
        while offset < length || trusted < length && offset > length {
            let bytes = read_at(file, offset, HEADER_BYTES)?;
            if let Some(header) =
                ChunkHeader::parse(&bytes).filter(|header| index.accepts(header, offset))
            {
                trusted = offset + HEADER_BYTES as u64;
                index.chunks.push(Located {
                    header,
                    body_offset: trusted,
                });
                offset = trusted + u64::from(header.stored_bytes);
            } else if let Some(skip) = bytes
                .strip_prefix(&PADDING_MAGIC)
                .and_then(|rest| rest.first_chunk())
            {
                offset += PADDING_HEADER_BYTES + u64::from(u32::from_le_bytes(*skip));
            } else if let Some(found) = search(file, trusted, length)? {
                // Moving on even from a header that is refused again.
                index.stray_bytes += found.abs_diff(offset);
                (offset, trusted) = (found, found + 1);
            } else {
                break;
            }
        }
        index.chunks.sort_by_key(|chunk| chunk.header.sequence);
        index.chunks.dedup_by_key(|chunk| chunk.header.sequence);
        Ok(index)
    }

    fn accepts(&mut self, header: &ChunkHeader, offset: u64) -> bool {
        if !header.is_within_limits() {
            self.absurd.get_or_insert_with(|| {
                let (bytes, events) = (header.raw_bytes.max(header.stored_bytes), header.events);
                format!(
                    "the chunk at byte {offset} claims {bytes} bytes and {events} events, \
                     where the format allows {MAX_BODY_BYTES} and {MAX_EVENTS}"
                )
            });
            return false;
        }
        self.chunks
            .first()
            .is_none_or(|first| first.header.recording == header.recording)
    }
}

fn first_chunk_offset(file: &File, length: u64) -> Result<u64> {
    ensure!(length > 0, "it is empty, and not an hsatop recording");
    let start = read_at(file, 0, FILE_HEADER_BYTES as usize)?;
    if let Some(version) = start
        .strip_prefix(FILE_MAGIC)
        .and_then(|rest| rest.first_chunk())
    {
        let version = u32::from_le_bytes(*version);
        ensure!(
            version <= VERSION,
            "its format is version {version}, and this hsatop reads up to version {VERSION}: use a newer hsatop"
        );
        return Ok(FILE_HEADER_BYTES);
    }
    ensure!(
        !FILE_MAGIC.starts_with(&start[..start.len().min(FILE_MAGIC.len())]),
        "it is cut short within its header"
    );
    match search(file, 0, length.min(FOREIGN_SEARCH_BYTES))? {
        Some(offset) => Ok(offset),
        None => bail!("it is not an hsatop recording: `hsatop record -o FILE` makes one"),
    }
}

/// The first undamaged chunk header that starts in `from..to`.
fn search(file: &File, from: u64, to: u64) -> io::Result<Option<u64>> {
    for start in (from..to).step_by(SEARCH_BLOCK_BYTES) {
        let block = read_at(file, start, SEARCH_BLOCK_BYTES + HEADER_BYTES)?;
        let is_header = |bytes: &[u8]| bytes[0] == MARKER[0] && ChunkHeader::parse(bytes).is_some();
        if let Some(at) = block.windows(HEADER_BYTES).position(is_header) {
            return Ok(Some(start + at as u64));
        }
    }
    Ok(None)
}

/// Fewer than `length` bytes only at the end of the file.
pub fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let mut filled = 0;
    while filled < length {
        match file.read_at(&mut bytes[filled..], offset + filled as u64)? {
            0 => break,
            read => filled += read,
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}
