//! An open recording.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;

use super::chunk::{ChunkContent, ChunkHeader};
use super::codec::{EventDecoder, KernelCache};
use super::context::Context;
use super::index::{Index, Located, read_at};
use super::reader::RecordingReader;
use hsatop_event::description::BulkKind;
use hsatop_event::{Clocks, Event, KindId, Payload, WallClock};

/// The events whose `time_ns` is at least `from_ns` and less than `to_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub from_ns: u64,
    pub to_ns: u64,
}

impl Window {
    pub const ALL: Self = Self {
        from_ns: 0,
        to_ns: u64::MAX,
    };
}

/// An open file and its index. Copies share them.
#[derive(Clone)]
pub struct Recording(pub(super) Arc<Opened>);

pub(super) struct Opened {
    path: PathBuf,
    file: File,
    pub index: Index,
    pub is_trimmed: bool,
    span: (u64, u64),
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        Self::index(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn index(path: &Path) -> Result<Self> {
        // Opening a pipe would otherwise wait for its writer.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        ensure!(
            file.metadata()?.is_file(),
            "it is not a regular file, as a recording is"
        );
        let mut index = Index::build(&file)?;
        if let (Some(absurd), true) = (&index.absurd, index.chunks.is_empty()) {
            bail!("{absurd}");
        }
        let is_trimmed = index
            .chunks
            .iter()
            .any(|chunk| chunk.header.flags & ChunkHeader::TRIMMED != 0);
        if is_trimmed {
            // What precedes the oldest context is the remnant of a segment that was given up.
            let first = index
                .chunks
                .iter()
                .position(|chunk| chunk.header.holds(ChunkContent::Context));
            index.chunks.drain(..first.unwrap_or(0));
        }
        let headers = || index.chunks.iter().map(|chunk| &chunk.header);
        let last_ns = headers().map(|header| header.last_ns).max().unwrap_or(0);
        let first_ns = headers().map(|header| header.first_ns).min().unwrap_or(0);
        Ok(Self(Arc::new(Opened {
            path: path.to_owned(),
            file,
            index,
            is_trimmed,
            span: (first_ns.min(last_ns), last_ns),
        })))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The times of the first event and of the last.
    pub fn span(&self) -> (u64, u64) {
        self.0.span
    }

    /// The earliest time among the events written since `time_ns`. A kernel that never ended is
    /// written when its process does, under the time of its submit.
    pub fn earliest_written_since(&self, time_ns: u64) -> u64 {
        let headers = self.chunks().iter().map(|chunk| &chunk.header);
        let since = headers.skip_while(|header| header.last_ns < time_ns);
        since.map(|header| header.first_ns).fold(time_ns, u64::min)
    }

    /// By the latest reading of the clocks, as the end of a recording is what is asked about most.
    pub fn wall_clock(&self) -> WallClock {
        WallClock::of(self.latest::<Clocks>().as_ref(), self.latest().as_ref())
    }

    /// The last event of a kind that describes the machine.
    pub fn latest<T: Payload + Clone>(&self) -> Option<T> {
        let state = self.state_before(self.chunks().len(), u64::MAX);
        let mut entries = state.entries().into_iter();
        entries.find_map(|(_, event)| T::of(&event.kind).cloned())
    }

    /// Yields the earlier events that still hold when the window begins, and then those in it.
    pub fn read(&self, window: Window) -> RecordingReader {
        let chunks = self.chunks();
        let first = chunks
            .iter()
            .position(|chunk| chunk.header.last_ns >= window.from_ns);
        let last = chunks
            .iter()
            .rposition(|chunk| chunk.header.first_ns < window.to_ns);
        let first = first.unwrap_or(chunks.len());
        // One chunk more, so that a gap at the window's end is noticed.
        let end = last.map_or(0, |last| last + 2).clamp(first, chunks.len());
        RecordingReader::new(self.clone(), window, first..end)
    }

    /// Calls `found` with the name and the bytes of each item of a kind that the file holds whole.
    pub fn bulk(
        &self,
        kind: BulkKind,
        mut found: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut partial: BTreeMap<String, Vec<u8>> = BTreeMap::new();
        let pieces = self
            .chunks()
            .iter()
            .filter(|chunk| chunk.header.holds(ChunkContent::Bulk(kind)));
        for body in pieces.filter_map(|chunk| self.body(chunk)) {
            let mut parts = body.splitn(2, |&byte| byte == b'\n');
            let label =
                serde_json::from_slice::<(String, usize, usize)>(parts.next().unwrap_or_default());
            let Ok((name, offset, total)) = label else {
                continue;
            };
            let mut bytes = partial
                .remove(&name)
                .filter(|_| offset > 0)
                .unwrap_or_default();
            if bytes.len() == offset {
                bytes.extend_from_slice(parts.next().unwrap_or_default());
                if bytes.len() == total {
                    found(&name, &bytes)?;
                } else {
                    partial = BTreeMap::from([(name, bytes)]);
                }
            }
        }
        Ok(())
    }

    pub(super) fn chunks(&self) -> &[Located] {
        &self.0.index.chunks
    }

    pub(super) fn body(&self, chunk: &Located) -> Option<Vec<u8>> {
        let stored = read_at(
            &self.0.file,
            chunk.body_offset,
            chunk.header.stored_bytes as usize,
        );
        chunk.header.unpack(&stored.ok()?)
    }

    pub(super) fn context(&self, at: usize) -> Option<Context> {
        let chunk = self
            .chunks()
            .get(at)
            .filter(|chunk| chunk.header.holds(ChunkContent::Context))?;
        Some(Context::from_body(&self.body(chunk)?))
    }

    /// The state just before `time_ns`, which the chunk `first` is the first to reach: the nearest
    /// context, and the rare events that follow it.
    pub(super) fn state_before(&self, first: usize, time_ns: u64) -> Context {
        let found = (0..first.max(1))
            .rev()
            .find_map(|at| Some((at, self.context(at)?)));
        let (at, mut context) = found.unwrap_or_default();
        for chunk in self.chunks().iter().take(first + 1).skip(at) {
            let body = chunk
                .header
                .holds(ChunkContent::Events)
                .then(|| self.body(chunk))
                .flatten();
            let mut cache = KernelCache::default();
            let decoder = body
                .as_deref()
                .and_then(|body| EventDecoder::new(body, &mut cache));
            let lines = decoder.into_iter().flat_map(EventDecoder::rare_lines);
            for (number, line) in lines.enumerate().filter(|(_, line)| may_last(line)) {
                if let Ok(event) = serde_json::from_slice::<Event>(line)
                    && event.time_ns < time_ns
                {
                    context.observe(
                        chunk.header.events_before.saturating_add(number as u64),
                        &event,
                    );
                }
            }
        }
        if time_ns > self.span().0 {
            context.forget_ended_processes();
        }
        context
    }
}

/// Whether a line of JSON is worth parsing for state. Most bytes are in kinds that are none.
fn may_last(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Tagged {
        r#type: KindId,
    }
    serde_json::from_slice(line).is_ok_and(|event: Tagged| event.r#type.may_last())
}
