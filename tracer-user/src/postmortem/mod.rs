//! What recordings say as a whole: how each process ended and why, and how two stretches differ.

mod allocations;
pub mod diff;
mod evidence;
mod relay;
pub mod render;
mod verdict;
mod wording;

pub use self::verdict::Verdict;
use crate::moment::WallClock;
use crate::snapshot::Snapshot;
use crate::source::file::Playback;
use crate::store::{Reader, Recording, Sink, Window};

/// The dispatches of these are also kept singly, for what a report says of the latest.
const LATEST_CHUNKS: u64 = 8;

/// One recording, folded. Each has a model of its own, as pids and clocks differ between machines.
pub struct Folded {
    pub recording: Recording,
    pub clock: WallClock,
    pub snapshot: Snapshot,
    /// At its end, so it knows what is missing.
    pub reader: Reader,
    /// The window ends before the recording does.
    ends_early: bool,
}

impl Folded {
    pub fn new(recording: &Recording, window: Window) -> Self {
        let mut playback = Playback::of(recording, window);
        let progress = crate::export::progress_bar();
        let model = relay::fold(|relay| {
            let mut has_more = true;
            while has_more {
                let (done, all) = playback.reader().progress();
                has_more = match all - done {
                    0..=LATEST_CHUNKS => playback.next_chunk(|event| relay.event(event)),
                    _ => playback.next_chunk_into(relay),
                };
                crate::export::show_progress(&progress, playback.reader());
            }
        });
        Self {
            recording: recording.clone(),
            clock: recording.wall_clock(),
            snapshot: model.snapshot(),
            reader: playback.reader().clone(),
            ends_early: window.to_ns <= recording.span().1,
        }
    }
}
