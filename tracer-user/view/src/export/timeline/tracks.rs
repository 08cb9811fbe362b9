//! Makes tracks as they are needed. Slices on one track have to nest, so work that overlaps goes
//! on further lanes and keeps its true times.

use std::io;
use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::{Canvas, Mark};
use crate::export::Metadata;
use hsatop_event::description::Track;
use hsatop_event::{GpuIndex, Pid};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Machine,
    Process(Pid),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum LaneContent {
    /// The owner's own track, which holds the others.
    Root,
    Track(Track),
    /// The kernels of a HIP stream.
    Stream(Option<GpuIndex>, NonZeroU32),
    Counter(String),
}

pub struct TrackLane {
    /// From 1.
    pub id: u64,
    pub parent_id: Option<u64>,
    /// What the viewer knows its process and its thread by, if it is of either. Where hosts are
    /// joined, these are the ids of their lanes, as the hosts' own numbers would clash.
    pub pid: Option<u64>,
    pub tid: Option<u64>,
    pub place: LaneContent,
    pub name: String,
    busy_until_ns: u64,
}

pub struct Tracks<C> {
    canvas: C,
    lanes: FxHashMap<(Owner, LaneContent), Vec<TrackLane>>,
    count: u64,
}

impl<C: Canvas> Tracks<C> {
    pub fn new(canvas: C) -> Self {
        Self {
            canvas,
            lanes: FxHashMap::default(),
            count: 0,
        }
    }

    pub fn mark(
        &mut self,
        owner: Owner,
        place: LaneContent,
        mut mark: Mark,
        metadata: &Metadata,
    ) -> io::Result<()> {
        let shifted = |ns: u64| ns.saturating_add(metadata.shift_ns.unwrap_or(0));
        mark.end_ns = mark.end_ns.map(|end_ns| shifted(end_ns.max(mark.start_ns)));
        mark.start_ns = shifted(mark.start_ns);
        // One thread's calls and ranges nest by themselves.
        let span = mark
            .end_ns
            .filter(|_| !matches!(place, LaneContent::Track(Track::Thread(_))))
            .map(|end_ns| (mark.start_ns, end_ns));
        self.draw(owner, place, span, metadata, |canvas, track| {
            canvas.mark(track, mark)
        })
    }

    pub fn value(
        &mut self,
        owner: Owner,
        name: String,
        time_ns: u64,
        value: f64,
        metadata: &Metadata,
    ) -> io::Result<()> {
        self.draw(
            owner,
            LaneContent::Counter(name),
            None,
            metadata,
            |canvas, track| {
                canvas.value(
                    track,
                    time_ns.saturating_add(metadata.shift_ns.unwrap_or(0)),
                    value,
                )
            },
        )
    }

    /// Later marks go on tracks of their own.
    pub fn next_recording(&mut self) {
        self.lanes.clear();
    }

    pub fn finish(self) -> io::Result<()> {
        self.canvas.finish()
    }

    /// Calls `paint` with the first lane that is free for `span`.
    fn draw(
        &mut self,
        owner: Owner,
        place: LaneContent,
        span: Option<(u64, u64)>,
        metadata: &Metadata,
        paint: impl FnOnce(&mut C, &TrackLane) -> io::Result<()>,
    ) -> io::Result<()> {
        let key = (owner, place);
        let is_free =
            |lane: &&mut TrackLane| span.is_none_or(|(start_ns, _)| lane.busy_until_ns <= start_ns);
        loop {
            if let Some(lane) = self
                .lanes
                .get_mut(&key)
                .and_then(|lanes| lanes.iter_mut().find(is_free))
            {
                lane.busy_until_ns = span.map_or(lane.busy_until_ns, |(_, end_ns)| end_ns);
                return paint(&mut self.canvas, lane);
            }
            self.add_lane(owner, key.1.clone(), metadata)?;
        }
    }

    fn add_lane(
        &mut self,
        owner: Owner,
        place: LaneContent,
        metadata: &Metadata,
    ) -> io::Result<u64> {
        let parent_id = match self.lanes.get(&(owner, LaneContent::Root)) {
            _ if place == LaneContent::Root => None,
            Some(root) => Some(root[0].id),
            None => Some(self.add_lane(owner, LaneContent::Root, metadata)?),
        };
        let lanes = self.lanes.entry((owner, place.clone())).or_default();
        let mut name = name(owner, &place, metadata);
        if !lanes.is_empty() {
            name += &format!(" (lane {})", lanes.len() + 1);
        }
        self.count += 1;
        let is_joined = metadata.shift_ns.is_some();
        let track = TrackLane {
            id: self.count,
            parent_id,
            pid: match owner {
                _ if is_joined => Some(parent_id.unwrap_or(self.count)),
                Owner::Process(pid) => Some(pid.into()),
                Owner::Machine => None,
            },
            tid: match place {
                LaneContent::Track(Track::Thread(_)) if is_joined => Some(self.count),
                LaneContent::Track(Track::Thread(tid)) => Some(tid.into()),
                _ => None,
            },
            place,
            name,
            busy_until_ns: 0,
        };
        self.canvas.declare(&track)?;
        lanes.push(track);
        Ok(self.count)
    }
}

fn name(owner: Owner, place: &LaneContent, metadata: &Metadata) -> String {
    let gpu = |gpu: &Option<GpuIndex>| gpu.map(|gpu| format!("GPU {gpu} ")).unwrap_or_default();
    match (place, owner) {
        (LaneContent::Root, Owner::Machine) => format!("GPUs of {}", metadata.host.hostname),
        (LaneContent::Root, Owner::Process(pid)) => {
            let identity = metadata.identity(Some(pid));
            let rank = identity
                .and_then(|it| it.rank)
                .map(|rank| format!(" (rank {rank})"));
            let place =
                (metadata.shift_ns).map(|_| format!(", {pid} on {}", metadata.host.hostname));
            [identity.map(|it| it.comm.clone()), rank, place]
                .into_iter()
                .flatten()
                .collect()
        }
        (LaneContent::Track(Track::Thread(tid)), _) => format!("thread {tid}"),
        (LaneContent::Track(Track::Queue(on, queue)), _) => format!("{}queue {queue}", gpu(on)),
        (LaneContent::Track(Track::Submits(on, queue)), _) => {
            format!("{}queue {queue} submits", gpu(on))
        }
        (LaneContent::Track(Track::Copies(on)), _) => format!("{}copies", gpu(on)),
        (LaneContent::Track(Track::Collectives), _) => "collectives".to_owned(),
        (LaneContent::Track(Track::Waves(on, [engine, array, cu])), _) => {
            format!("{}waves on SE {engine} SA {array} CU {cu}", gpu(on))
        }
        (LaneContent::Track(Track::Events), _) => "events".to_owned(),
        (LaneContent::Stream(on, stream), _) => format!("{}stream {stream}", gpu(on)),
        (LaneContent::Counter(name), _) => name.clone(),
    }
}
