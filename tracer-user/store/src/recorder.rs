//! Writes a recording.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use signal_hook::consts::SIGXFSZ;

use super::chunk::FileChunk;
use super::chunker::Chunker;
use super::disk::Disk;
use super::ring::FileRing;
use super::stream::ReceivedChunk;
use hsatop_event::Event;
use hsatop_event::text;
use hsatop_system::output::create_file;

/// How long an event may wait in memory, where it would die with hsatop.
pub(super) const MAX_AGE: Duration = Duration::from_millis(400);
/// How many chunks may wait for a slow disk before the caller has to.
const QUEUED_CHUNKS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The file never grows beyond this: the oldest data makes room.
    pub max_bytes: Option<u64>,
    pub overwrite: bool,
}

impl Options {
    pub const SMALLEST_MAX_BYTES: u64 = 32_000;

    pub(super) fn capacity(&self) -> u64 {
        self.max_bytes.unwrap_or(u64::MAX)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.capacity() >= Self::SMALLEST_MAX_BYTES,
            "a recording does not fit in {}: give --max-size at least {}",
            text::bytes(self.capacity()),
            Self::SMALLEST_MAX_BYTES
        );
        Ok(())
    }
}

pub struct Recorder {
    chunker: Chunker,
    writer: ChunkWriter,
}

/// Puts chunks in a file, on a thread of its own.
pub struct ChunkWriter {
    path: PathBuf,
    capacity: u64,
    thread: Option<(SyncSender<FileChunk>, JoinHandle<io::Result<()>>)>,
}

impl Recorder {
    pub fn create(path: &Path, options: Options) -> Result<Self> {
        let writer = ChunkWriter::create(path, options)?;
        Ok(Self {
            chunker: Chunker::new(writer.capacity, MAX_AGE),
            writer,
        })
    }

    /// Call this often, even with no events: it is also what writes out those that have waited.
    /// After an error the file stays readable, and later events are dropped.
    pub fn write(&mut self, events: &[Event]) -> Result<()> {
        let chunks = self.chunker.push(events)?;
        self.writer.send(chunks)
    }

    pub fn finish(mut self) -> Result<()> {
        self.close()
    }

    fn close(&mut self) -> Result<()> {
        let (chunks, last) = self.chunker.flush()?;
        self.writer.send(chunks.into_iter().chain([last]))?;
        self.writer.finish()
    }
}

impl ChunkWriter {
    pub fn create(path: &Path, options: Options) -> Result<Self> {
        options.check()?;
        let capacity = options.capacity();
        let file = create_file(path, options.overwrite)?;
        let disk = Disk::of(&file)?;
        let ring = FileRing::new(file, capacity)
            .with_context(|| format!("cannot record to {}", path.display()))?;
        let (sender, receiver) = mpsc::sync_channel(QUEUED_CHUNKS);
        let thread = thread::Builder::new().name("recorder".to_owned());
        Ok(Self {
            path: path.to_owned(),
            capacity,
            thread: Some((
                sender,
                thread.spawn(move || write_all(ring, &disk, options, receiver))?,
            )),
        })
    }

    /// Its stream must have been cut for a file of this size.
    pub fn write(&mut self, chunk: ReceivedChunk) -> Result<()> {
        let fits = chunk.0.file_bytes() <= self.capacity / 2;
        ensure!(fits, "a chunk is too large for {}", self.path.display());
        self.send([chunk.0])
    }

    fn send(&mut self, chunks: impl IntoIterator<Item = FileChunk>) -> Result<()> {
        let Some((sender, thread)) = &self.thread else {
            return Ok(());
        };
        let mut chunks = chunks.into_iter();
        if chunks.all(|chunk| sender.send(chunk).is_ok()) && !thread.is_finished() {
            return Ok(());
        }
        self.finish()
    }

    /// Waits until all that it was given is written.
    pub fn finish(&mut self) -> Result<()> {
        let Some((sender, thread)) = self.thread.take() else {
            return Ok(());
        };
        drop(sender);
        let outcome = thread
            .join()
            .map_err(|_| anyhow!("the recorder's thread panicked"))?;
        outcome.map_err(|error| {
            let cure = match error.kind() {
                io::ErrorKind::StorageFull
                | io::ErrorKind::QuotaExceeded
                | io::ErrorKind::FileTooLarge => {
                    "; the disk is full: free some space, or cap the file with --max-size"
                }
                _ => "",
            };
            let path = self.path.display();
            anyhow!("cannot write {path}: {error}{cure}. What was recorded until then is readable")
        })
    }
}

/// An early return elsewhere must not cost the last events.
impl Drop for Recorder {
    fn drop(&mut self) {
        if self.writer.thread.is_some() {
            let _ = self.close();
        }
    }
}

fn write_all(
    mut ring: FileRing,
    disk: &Disk,
    options: Options,
    chunks: Receiver<FileChunk>,
) -> io::Result<()> {
    // Past `ulimit -f`, a write then fails instead of killing hsatop.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    for chunk in chunks {
        // With a cap, the user has said how much it may take.
        if options.max_bytes.is_none() {
            disk.check_reserve()?;
        }
        ring.write(&chunk)?;
    }
    Ok(())
}
