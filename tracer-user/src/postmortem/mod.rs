//! What recordings say as a whole: how each process ended and why, and how two stretches differ.

mod allocations;
pub mod diff;
mod evidence;
pub mod render;
mod verdict;
mod wording;

pub use self::verdict::Verdict;
use crate::model::Model;
use crate::snapshot::Snapshot;
use crate::source::file::Playback;
use crate::store::{Reader, Recording, WallClock, Window};

/// One recording, folded. Each has a model of its own, as pids and clocks differ between machines.
pub struct Folded {
    pub recording: Recording,
    pub clock: WallClock,
    pub snapshot: Snapshot,
    /// At its end, so it knows what is missing.
    pub reader: Reader,
}

impl Folded {
    pub fn new(recording: &Recording, window: Window) -> Self {
        let mut playback = Playback::of(recording, window);
        let mut model = Model::default();
        let progress = crate::export::progress_bar();
        while playback.next_chunk(|event| model.fold(event)) {
            crate::export::show_progress(&progress, playback.reader());
        }
        Self {
            recording: recording.clone(),
            clock: recording.wall_clock(),
            snapshot: model.snapshot(),
            reader: playback.reader().clone(),
        }
    }
}
