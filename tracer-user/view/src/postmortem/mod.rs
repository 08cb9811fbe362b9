//! What recordings say as a whole: how each process ended and why, and how two stretches differ.

mod allocations;
pub mod diff;
mod evidence;
pub mod render;
mod verdict;
mod wording;

pub use self::verdict::Verdict;
use hsatop_event::WallClock;
use hsatop_event::{Dispatch, Event, Kind, Pid, Submit};
use hsatop_model::Model;
use hsatop_model::snapshot::Snapshot;
use hsatop_store::Playback;
use hsatop_store::Progress;
use hsatop_store::{Reader, Recording, Sink, Window};

/// The dispatches of these are also kept singly, for what a report says of the latest.
const LATEST_CHUNKS: u64 = 8;

/// With more, a fault has the whole recording read again for the allocations beside it.
const MOST_MEMORY_CHANGES: usize = 1 << 16;

/// One recording, folded. Each has a model of its own, as pids and clocks differ between machines.
pub struct Folded {
    pub recording: Recording,
    pub clock: WallClock,
    pub snapshot: Snapshot,
    /// At its end, so it knows what is missing.
    pub reader: Reader,
    /// The window ends before the recording does.
    ends_early: bool,
    /// Every allocation and release up to the end of the window, unless some were not kept.
    memory_changes: Option<Vec<Event>>,
}

impl Folded {
    pub fn new(recording: &Recording, window: Window) -> Self {
        let mut playback = Playback::of(recording, window);
        let mut totals = Totals {
            model: Model::default(),
            memory_changes: (window.from_ns <= recording.span().0).then(Vec::new),
        };
        let progress = Progress::start();
        loop {
            let (done, all) = playback.reader().progress();
            let has_more = match all - done {
                0..=LATEST_CHUNKS => playback.next_chunk(|event| totals.event(event)),
                _ => playback.next_chunk_into(&mut totals),
            };
            if !has_more {
                break;
            }
            progress.show(playback.reader());
        }
        Self {
            recording: recording.clone(),
            clock: recording.wall_clock(),
            snapshot: totals.model.snapshot(),
            reader: playback.reader().clone(),
            ends_early: window.to_ns <= recording.span().1,
            memory_changes: totals.memory_changes,
        }
    }
}

/// A model that keeps no dispatch or submit that it is only lent.
struct Totals {
    model: Model,
    memory_changes: Option<Vec<Event>>,
}

impl Sink for Totals {
    fn event(&mut self, event: Event) {
        if let Kind::Memory(_) = event.kind {
            self.memory_changes
                .take_if(|kept| kept.len() == MOST_MEMORY_CHANGES);
            if let Some(kept) = &mut self.memory_changes {
                kept.push(event.clone());
            }
        }
        self.model.fold(event);
    }

    #[inline]
    fn dispatch(&mut self, time_ns: u64, pid: Pid, dispatch: &Dispatch) {
        self.model.tally_dispatch(time_ns, pid, dispatch);
    }

    #[inline]
    fn submit(&mut self, time_ns: u64, pid: Pid, submit: &Submit) {
        self.model.tally_submit(time_ns, pid, submit);
    }
}
