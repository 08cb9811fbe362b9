//! Recordings. `docs/internals/format.md` describes the file.
//!
//! Events are packed by the [`codec`] into chunks, each of which is compressed, checksummed and
//! readable alone. Every so often a [`context`] chunk repeats the state that earlier events set up,
//! so that reading can begin there: after a seek, after damage, or after trimming.

mod chunk;
mod chunker;
mod codec;
mod context;
mod disk;
mod index;
mod missing;
pub mod moment;
mod playback;
mod progress;
mod read_ahead;
mod reader;
mod recent;
mod recorder;
mod recording;
mod ring;
mod sink;
mod stream;
#[cfg(test)]
mod tests;
mod window;

pub use self::{
    missing::{Missing, MissingCause},
    playback::Playback,
    progress::Progress,
    reader::RecordingReader,
    recent::RecentEvents,
    recorder::{ChunkWriter, Options, Recorder},
    recording::{Recording, Window},
    sink::EventSink,
    stream::{ReceivedChunk, StreamDecoder, StreamEncoder},
    window::TimeRange,
};
