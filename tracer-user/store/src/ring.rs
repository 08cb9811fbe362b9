//! Lays chunks out in a file, going back to its start when it reaches its cap.
//!
//! Old data is given up one segment (a context and what follows it) at a time, so the oldest that
//! remains begins with a context. Padding covers the rest of a segment that is partly overwritten.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::chunk::{
    self, ChunkContent, ChunkHeader, FILE_HEADER_BYTES, FileChunk, PADDING_HEADER_BYTES,
    PADDING_MAGIC,
};

pub struct FileRing {
    file: File,
    capacity: u64,
    position: u64,
    /// The offsets of the contexts that are left from before the file last wrapped.
    ahead: VecDeque<u64>,
    /// The offsets of the contexts written since.
    behind: VecDeque<u64>,
    has_wrapped: bool,
}

impl FileRing {
    pub fn new(file: File, capacity: u64) -> io::Result<Self> {
        file.write_all_at(&chunk::file_header(), 0)?;
        Ok(Self {
            file,
            capacity,
            position: FILE_HEADER_BYTES,
            ahead: VecDeque::new(),
            behind: VecDeque::new(),
            has_wrapped: false,
        })
    }

    pub fn write(&mut self, chunk: &FileChunk) -> io::Result<()> {
        let length = chunk.file_bytes();
        // Such a chunk would evict the only context. Readers see that it is missing, and say so.
        if length > self.capacity / 2 {
            return Ok(());
        }
        if self.position + length > self.capacity {
            self.file.set_len(self.position)?;
            self.ahead = std::mem::take(&mut self.behind);
            self.position = FILE_HEADER_BYTES;
            self.has_wrapped = true;
        }
        let end = self.position + length;
        let mut bytes = chunk.to_bytes(if self.has_wrapped {
            ChunkHeader::TRIMMED
        } else {
            0
        });
        while self
            .ahead
            .pop_front_if(|at| *at < end + PADDING_HEADER_BYTES)
            .is_some()
        {}
        match self.ahead.front() {
            Some(intact) => {
                bytes.extend(PADDING_MAGIC);
                bytes.extend(((intact - end - PADDING_HEADER_BYTES) as u32).to_le_bytes());
            }
            None if self.has_wrapped => self.file.set_len(self.position)?,
            None => {}
        }
        self.file.write_all_at(&bytes, self.position)?;
        if chunk.header.holds(ChunkContent::Context) && self.capacity != u64::MAX {
            self.behind.push_back(self.position);
        }
        self.position = end;
        Ok(())
    }
}
