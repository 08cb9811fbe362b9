//! What recordings say as a whole: how each process ended and why, and how two stretches differ.

mod allocations;
pub mod diff;
mod evidence;
pub mod render;
mod verdict;
mod wording;

pub use self::verdict::Verdict;
use crate::event::{Dispatch, Event, Pid, Submit};
use crate::model::Model;
use crate::moment::WallClock;
use crate::progress::Progress;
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
        let mut model = Totals::default();
        let progress = Progress::new();
        loop {
            let (done, all) = playback.reader().progress();
            let has_more = match all - done {
                0..=LATEST_CHUNKS => playback.next_chunk(|event| model.0.fold(event)),
                _ => playback.next_chunk_into(&mut model),
            };
            if !has_more {
                break;
            }
            progress.show(playback.reader());
        }
        Self {
            recording: recording.clone(),
            clock: recording.wall_clock(),
            snapshot: model.0.snapshot(),
            reader: playback.reader().clone(),
            ends_early: window.to_ns <= recording.span().1,
        }
    }
}

/// A model that keeps no single dispatch or submit.
#[derive(Default)]
struct Totals(Model);

impl Sink for Totals {
    fn event(&mut self, event: Event) {
        self.0.fold(event);
    }

    #[inline]
    fn dispatch(&mut self, time_ns: u64, pid: Pid, dispatch: &Dispatch) {
        self.0.tally_dispatch(time_ns, pid, dispatch);
    }

    #[inline]
    fn submit(&mut self, time_ns: u64, pid: Pid, submit: &Submit) {
        self.0.tally_submit(time_ns, pid, submit);
    }
}
