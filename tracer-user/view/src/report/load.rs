//! Feeds recordings to the model.

use jiff::tz::TimeZone;

use hsatop_event::{Dispatch, Event, Pid, Submit};
use hsatop_model::Model;
use hsatop_model::fleet::{Fleet, RecordedExtent, RecordedHost};
use hsatop_model::selection::ReportScope;
use hsatop_store::{EventSink, Missing, MissingCause, Playback, Progress, Recording, Window};

/// The dispatches of these are also kept singly, for what a report says of the latest.
const LATEST_CHUNKS: u64 = 8;

pub struct Report {
    pub fleet: Fleet,
    /// For each host, what its recording lacks.
    pub missing: Vec<Vec<Missing>>,
}

impl Report {
    /// Takes a window of each of one or more recordings.
    pub fn of(recordings: &[Recording], windows: &[Window], selection: &ReportScope) -> Self {
        let folded = recordings.iter().zip(windows);
        let (hosts, missing) = folded
            .map(|(it, &window)| fold(it, window, selection))
            .unzip();
        let replay = |place: usize, from_ns, each: &mut dyn FnMut(Event)| {
            let recording = &recordings[place];
            let window = Window {
                from_ns: recording.earliest_written_since(from_ns),
                ..Window::ALL
            };
            let mut playback = Playback::of(recording, window);
            while playback.next_chunk(&mut *each) {}
        };
        let fleet = Fleet::of(hosts, selection, replay);
        Self { fleet, missing }
    }
}

/// Also says on stderr what the recording lacks. The snapshot has yet to be narrowed.
pub fn fold(
    recording: &Recording,
    window: Window,
    selection: &ReportScope,
) -> (RecordedHost, Vec<Missing>) {
    let mut playback = Playback::of(recording, window);
    let mut totals = TotalsOnly(Model::for_selection(selection));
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
    drop(progress);
    playback.reader().warn();

    let missing = playback.reader().missing().to_vec();
    let has = |cause| missing.iter().any(|part| part.cause == cause);
    let (first_ns, last_ns) = recording.span();
    let host = RecordedHost {
        path: recording.path().to_string_lossy().into_owned(),
        snapshot: totals.0.snapshot(),
        clock: recording.wall_clock(),
        zone: TimeZone::system(),
        extent: RecordedExtent {
            first_ns,
            begins_late: window.from_ns > first_ns,
            ends_early: window.to_ns <= last_ns,
            is_trimmed: has(MissingCause::Trimmed),
            is_damaged: has(MissingCause::Cut) || has(MissingCause::Damaged),
        },
    };
    (host, missing)
}

/// Adds dispatches and submits to the model's totals, without keeping each.
struct TotalsOnly(Model);

impl EventSink for TotalsOnly {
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
