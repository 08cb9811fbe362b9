//! Makes the snapshot of any moment of a recording.
//!
//! Totals from the start need every event before that moment. Where folding those takes long,
//! the index gives the moment at once, with totals from just before it, and the whole ones
//! replace them when they are ready.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use hsatop_event::{Event, SECOND_NS};
use hsatop_model::Model;
use hsatop_model::snapshot::Snapshot;
use hsatop_store::Playback;
use hsatop_view::tui::Transport;

const FRAME: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_millis(15);
/// How long one way to a moment is followed before the next is tried.
const EFFORT: Duration = Duration::from_millis(30);
/// How far before a moment to start by the index: enough for rates, or else for a timeline.
const RUN_UPS_NS: [u64; 2] = [3 * SECOND_NS, SECOND_NS / 20];
/// Each holds a copy of the model.
const MAX_CHECKPOINTS: u64 = 8;
const LEAST_EVENTS_BETWEEN_CHECKPOINTS: u64 = 1 << 20;

/// A model, and the events that come after it.
#[derive(Clone)]
struct Position {
    model: Model,
    playback: Playback,
    ahead: VecDeque<Event>,
    has_more: bool,
    /// The latest time that has been folded.
    at_ns: u64,
    folded: u64,
}

impl Position {
    fn new(playback: Playback) -> Self {
        Self {
            model: Model::default(),
            playback,
            ahead: VecDeque::new(),
            has_more: true,
            at_ns: 0,
            folded: 0,
        }
    }

    /// Whether it got to `to_ns` within `effort`.
    fn advance(&mut self, to_ns: u64, effort: Duration) -> bool {
        let start = Instant::now();
        loop {
            while let Some(event) = self.ahead.pop_front_if(|event| event.time_ns <= to_ns) {
                self.at_ns = self.at_ns.max(event.time_ns);
                self.folded += 1;
                self.model.fold(event);
            }
            if !self.ahead.is_empty() || !self.has_more {
                return true;
            }
            if start.elapsed() >= effort {
                return false;
            }
            self.has_more = self
                .playback
                .next_chunk(|event| self.ahead.push_back(event));
        }
    }
}

pub struct Player {
    start: Playback,
    /// Counts from the recording's start.
    whole: Position,
    /// Stands in while `whole` is behind.
    near: Option<Position>,
    /// Earlier states of `whole`, by the part of the recording that each is in.
    checkpoints: BTreeMap<u64, Position>,
}

impl Player {
    pub fn new(start: Playback) -> Self {
        Self {
            whole: Position::new(start.clone()),
            start,
            near: None,
            checkpoints: BTreeMap::new(),
        }
    }

    /// Moves `transport` on and publishes what it points at, until no one looks.
    pub fn play(
        &mut self,
        transport: &watch::Sender<Transport>,
        snapshots: &watch::Sender<Arc<Snapshot>>,
    ) {
        let mut shown = *transport.borrow();
        let mut last_frame = Instant::now();
        while !snapshots.is_closed() {
            let was_steered = *transport.borrow() != shown;
            let has_caught_up = self.near.is_some() && self.catch_up(shown.position_ns);
            if was_steered || has_caught_up || (shown.playing && last_frame.elapsed() >= FRAME) {
                let elapsed = std::mem::replace(&mut last_frame, Instant::now()).elapsed();
                transport.send_modify(|transport| {
                    if transport.playing && *transport == shown {
                        let step_ns = elapsed.mul_f64(transport.speed).as_nanos() as u64;
                        transport.position_ns = transport
                            .position_ns
                            .saturating_add(step_ns)
                            .min(transport.span_ns.1);
                        transport.playing = transport.position_ns < transport.span_ns.1;
                    }
                    shown = *transport;
                });
                snapshots.send_replace(Arc::new(self.snapshot_at(shown.position_ns)));
            } else if self.near.is_none() {
                std::thread::sleep(IDLE);
            }
        }
    }

    pub fn snapshot_at(&mut self, time_ns: u64) -> Snapshot {
        if !self.catch_up(time_ns) {
            self.near = Some(self.by_index(time_ns));
        }
        let mut snapshot = self.near.as_ref().unwrap_or(&self.whole).model.snapshot();
        snapshot.time_ns = time_ns;
        snapshot
    }

    /// Brings `whole` nearer to `time_ns`, and says whether it is there.
    fn catch_up(&mut self, time_ns: u64) -> bool {
        let checkpoint = self
            .checkpoints
            .values()
            .rfind(|position| position.at_ns <= time_ns);
        if self.whole.at_ns > time_ns
            || checkpoint.is_some_and(|position| position.folded > self.whole.folded)
        {
            self.whole = checkpoint
                .cloned()
                .unwrap_or_else(|| Position::new(self.start.clone()));
        }
        if self.whole.advance(time_ns, EFFORT) {
            self.near = None;
            return true;
        }
        let (first_ns, last_ns) = self.start.span();
        let part = self.whole.at_ns.saturating_sub(first_ns)
            / ((last_ns - first_ns) / MAX_CHECKPOINTS + 1);
        let before = self
            .checkpoints
            .range(..=part)
            .next_back()
            .map_or(0, |(_, position)| position.folded);
        if self.whole.folded >= before + LEAST_EVENTS_BETWEEN_CHECKPOINTS {
            self.checkpoints
                .entry(part)
                .or_insert_with(|| self.whole.clone());
        }
        false
    }

    fn by_index(&mut self, time_ns: u64) -> Position {
        let [long_ns, short_ns] = RUN_UPS_NS;
        let starting =
            |run_up_ns| Position::new(self.start.seek(time_ns.saturating_sub(run_up_ns)));
        let is_near = |position: &Position| {
            (position.at_ns..=position.at_ns.saturating_add(long_ns)).contains(&time_ns)
        };
        let mut position = self
            .near
            .take()
            .filter(is_near)
            .unwrap_or_else(|| starting(long_ns));
        if !position.advance(time_ns, EFFORT) {
            position = starting(short_ns);
            position.advance(time_ns, Duration::MAX);
        }
        position
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hsatop_event::Kind;
    use hsatop_store::{Options, Recorder};
    use test_support::synthetic::SyntheticStream;

    #[test]
    fn any_moment_comes_by_index_and_then_with_whole_totals() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("recording");
        let mut recorder = Recorder::create(&path, Options::default()).unwrap();
        let (mut stream, mut events, mut ends) = (
            SyntheticStream::new(1),
            SyntheticStream::opening(),
            Vec::new(),
        );
        for _ in 0..20 {
            recorder.write(&events).unwrap();
            let dispatches = events
                .iter()
                .filter(|event| matches!(event.kind, Kind::Dispatch(_)));
            ends.extend(dispatches.map(|event| event.time_ns));
            stream.refill(&mut events, 5000);
        }
        recorder.finish().unwrap();

        let mut player = Player::new(Playback::open(&path).unwrap());
        // The middles of batches, whose ends overlap.
        for count in [92_500, 2_500, 52_500] {
            let time_ns = ends[count];
            let near = player.by_index(time_ns).model.snapshot();
            let latest = near.processes[0]
                .recent
                .of::<hsatop_event::Dispatch>()
                .next_back()
                .unwrap();
            assert_eq!(
                (latest.end_ns, &*near.processes[0].identity.comm),
                (Some(time_ns), "train")
            );

            while !player.catch_up(time_ns) {}
            let before = ends.iter().filter(|&&end_ns| end_ns <= time_ns).count();
            assert_eq!(
                player.snapshot_at(time_ns).processes[0].dispatches,
                Some(before as u64)
            );
        }
    }
}
