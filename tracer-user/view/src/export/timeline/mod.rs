//! Lays events out on tracks, once, for both trace viewers' formats.

mod chrome;
mod perfetto;
mod tracks;
mod wire;

use std::io;

use anyhow::Result;
use rustc_hash::FxHashSet;

use self::tracks::{LaneContent, Owner, TrackLane, Tracks};
pub use self::{chrome::Chrome, perfetto::Perfetto};
use super::{Exporter, Metadata};
use hsatop_event::description::{Activity, Appearance, Gauges, TraceArgument, Track};
use hsatop_event::{Attach, Event, Origin, Payload, Pid};

/// One end of the arrow with this id.
#[derive(Clone, Copy)]
pub enum Arrow {
    From(u64),
    To(u64),
}

/// A slice or, without an end, an instant.
#[derive(Clone, Copy, Default)]
pub struct Mark<'a> {
    category: &'static str,
    name: &'a str,
    start_ns: u64,
    end_ns: Option<u64>,
    arguments: &'a [(&'static str, TraceArgument)],
    arrow: Option<Arrow>,
}

pub trait Canvas {
    /// Called before anything is drawn on the track.
    fn declare(&mut self, track: &TrackLane) -> io::Result<()>;
    fn mark(&mut self, track: &TrackLane, mark: Mark) -> io::Result<()>;
    fn value(&mut self, track: &TrackLane, time_ns: u64, value: f64) -> io::Result<()>;
    fn finish(self) -> io::Result<()>;
}

pub struct TimelineExporter<C> {
    tracks: Tracks<C>,
    arrows: u64,
    /// Processes of which only whole batches are timed.
    submits_only: FxHashSet<Owner>,
    /// Kept from one activity to the next for its room.
    arguments: Vec<(&'static str, TraceArgument)>,
}

impl<C: Canvas> TimelineExporter<C> {
    pub fn new(canvas: C) -> Self {
        Self {
            tracks: Tracks::new(canvas),
            arrows: 0,
            submits_only: FxHashSet::default(),
            arguments: Vec::new(),
        }
    }

    /// Marks where a thread submitted something. If its call was recorded, the mark lies within it.
    fn launch(
        &mut self,
        owner: Owner,
        tid: Pid,
        submit_ns: u64,
        metadata: &Metadata,
    ) -> io::Result<Arrow> {
        self.arrows += 1;
        let mark = Mark {
            category: "launch",
            name: "launch",
            start_ns: submit_ns,
            arrow: Some(Arrow::From(self.arrows)),
            ..Mark::default()
        };
        self.tracks.mark(
            owner,
            LaneContent::Track(Track::Thread(tid)),
            mark,
            metadata,
        )?;
        Ok(Arrow::To(self.arrows))
    }

    fn activity(&mut self, owner: Owner, it: &dyn Activity, metadata: &Metadata) -> io::Result<()> {
        if it.repeats_a_dispatch() && !self.submits_only.contains(&owner) {
            return Ok(());
        }
        let at = it.occurrence();
        // The kernels of a batch have arrows of their own.
        let submitter = at
            .submitter
            .filter(|_| !matches!(at.track, Track::Submits(..)));
        let arrow = submitter.map(|tid| self.launch(owner, tid, at.begin_ns, metadata));
        let (origin, arguments) = (it.origin().and_then(Origin::known), &mut self.arguments);
        arguments.clear();
        arguments.append(&mut it.arguments());
        if let Some(origin) = origin {
            arguments.extend(origin.arguments());
        }
        // Streams share a few queues, and it is the stream that the program chose.
        let place = match (at.track, origin.and_then(|it| it.stream)) {
            (Track::Queue(gpu, queue), Some(stream)) => {
                arguments.push(("queue", TraceArgument::Number(queue)));
                LaneContent::Stream(gpu, stream)
            }
            (track, _) => LaneContent::Track(track),
        };
        let mark = Mark {
            category: it.category(),
            name: &it.name(),
            start_ns: at.span.map_or(at.begin_ns, |(start_ns, _)| start_ns),
            end_ns: at.span.map(|(_, end_ns)| end_ns),
            arguments,
            arrow: arrow.transpose()?,
        };
        self.tracks.mark(owner, place, mark, metadata)
    }

    /// An instant with all the event's fields.
    fn incident(
        &mut self,
        owner: Owner,
        event: &Event,
        name: &str,
        metadata: &Metadata,
    ) -> io::Result<()> {
        let details = serde_json::to_string(&event.kind)?;
        let mark = Mark {
            category: "event",
            name,
            start_ns: event.time_ns,
            arguments: &[("details", TraceArgument::Text(details))],
            ..Mark::default()
        };
        self.tracks
            .mark(owner, LaneContent::Track(Track::Events), mark, metadata)
    }

    fn gauges(
        &mut self,
        owner: Owner,
        time_ns: u64,
        gauges: Gauges,
        metadata: &Metadata,
    ) -> io::Result<()> {
        let owner = if gauges.of_machine {
            Owner::Machine
        } else {
            owner
        };
        // A viewer holds a value until the next, so it is put where its interval begins. State
        // from before the window still holds at its start.
        let time_ns = (time_ns.saturating_sub(gauges.duration_ns)).max(metadata.start_ns);
        for (name, points) in gauges.series {
            for (time_ns, value) in points {
                self.tracks
                    .value(owner, name.clone(), time_ns, value, metadata)?;
            }
        }
        for (name, value) in gauges.values {
            if let Some(value) = value {
                self.tracks.value(owner, name, time_ns, value, metadata)?;
            }
        }
        Ok(())
    }
}

impl<C: Canvas> Exporter for TimelineExporter<C> {
    fn event(&mut self, event: &Event, metadata: &Metadata) -> Result<()> {
        let owner = event.pid.map_or(Owner::Machine, Owner::Process);
        if Attach::of(&event.kind).is_some_and(|attach| attach.submits_only) {
            self.submits_only.insert(owner);
        }
        match event.kind.appearance() {
            Appearance::Nowhere => {}
            Appearance::Activity(activity) => self.activity(owner, activity, metadata)?,
            Appearance::Incident(name) => self.incident(owner, event, &name, metadata)?,
            Appearance::Gauges(gauges) => self.gauges(owner, event.time_ns, gauges, metadata)?,
        }
        Ok(())
    }

    fn next_recording(&mut self) {
        self.tracks.next_recording();
        self.submits_only.clear();
    }

    fn finish(self: Box<Self>, _: &Metadata) -> Result<Vec<String>> {
        self.tracks.finish()?;
        Ok(Vec::new())
    }
}
