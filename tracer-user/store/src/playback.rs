//! A recording as a source: its events, fit for a fresh model, with what it lacks said in them.

use std::path::Path;

use anyhow::Result;

use crate::{EventSink, Missing, MissingCause, Recording, RecordingReader, Window};
use hsatop_event::{Event, Kind, Loss, Notice};

const EARLIER_FAILURE: &str = "a process or a GPU failed before this part of the recording, which may explain it: begin earlier to see how";

/// A position in a recording. It is cheap to copy, so a copy can be kept beside a copy of the model.
#[derive(Clone)]
pub struct Playback {
    recording: Recording,
    reader: RecordingReader,
    /// Set if reading begins after the recording did, until the state at that time has been given.
    late_start_ns: Option<u64>,
    /// How many of the reader's missing parts have been reported as events.
    told: usize,
}

impl Playback {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::of(&Recording::open(path)?, Window::ALL))
    }

    pub fn of(recording: &Recording, window: Window) -> Self {
        Self {
            recording: recording.clone(),
            reader: recording.read(window),
            late_start_ns: Some(window.from_ns.max(recording.span().0)),
            told: 0,
        }
    }

    /// The times of the first event and of the last.
    pub fn span(&self) -> (u64, u64) {
        self.recording.span()
    }

    /// Goes to `time_ns` by the index. The state at that time comes first, then the events from
    /// then on, so a model that folds them counts from `time_ns`.
    pub fn seek(&self, time_ns: u64) -> Self {
        let window = Window {
            from_ns: time_ns,
            ..Window::ALL
        };
        Self::of(&self.recording, window)
    }

    /// Gives `sink` the next batch of events, which may be empty. False once there is no more.
    pub fn next_chunk(&mut self, mut sink: impl FnMut(Event)) -> bool {
        self.next_chunk_into(&mut sink)
    }

    pub fn next_chunk_into(&mut self, sink: &mut impl EventSink) -> bool {
        let has_more = match self.late_start_ns.take() {
            Some(start_ns) => {
                let has_more =
                    (self.reader).next_chunk(|event| sink.event(restated(event, start_ns)));
                if self.reader.follows_a_failure {
                    let notice = Notice::new("earlier_failure", EARLIER_FAILURE);
                    sink.event(Event::of_machine(start_ns, Kind::Notice(notice)));
                }
                has_more
            }
            None => self.reader.next_chunk_into(sink),
        };
        let start_ns = self.span().0;
        for (number, missing) in self.reader.missing().iter().enumerate().skip(self.told) {
            let time_ns = missing
                .to_ns
                .or(missing.from_ns)
                .unwrap_or(start_ns)
                .max(start_ns);
            for kind in tell(number, missing, start_ns) {
                sink.event(Event::of_machine(time_ns, kind));
            }
        }
        self.told = self.reader.missing().len();
        has_more
    }

    pub fn reader(&self) -> &RecordingReader {
        &self.reader
    }
}

/// Earlier state, as if first seen at `start_ns`. What has an age keeps its time.
fn restated(mut event: Event, start_ns: u64) -> Event {
    if let Kind::Coverage(coverage) = &mut event.kind {
        coverage.from_start = false;
    }
    let state = event.kind.state();
    if !state.is_some_and(|(key, _)| key.role.has_an_age()) {
        event.time_ns = start_ns;
    }
    event
}

fn tell(number: usize, missing: &Missing, start_ns: u64) -> impl Iterator<Item = Kind> {
    let cause = match missing.cause {
        MissingCause::Trimmed => "trimmed",
        MissingCause::Unknown => "unknown",
        MissingCause::Damaged
        | MissingCause::Cut
        | MissingCause::PartialContext
        | MissingCause::PartialStacks => "damaged",
    };
    let counts = [
        ("events", missing.events),
        ("dispatches", missing.dispatches),
    ];
    let losses = counts.into_iter().filter_map(move |(what, count)| {
        let count = count.filter(|&count| count > 0)?;
        Some(Kind::Loss(Loss::new(&format!("{cause}_{what}"), count)))
    });
    let notice = Notice::new(
        &format!("recording {number}"),
        missing.describe(start_ns).to_string(),
    );
    losses.chain([Kind::Notice(notice)])
}
