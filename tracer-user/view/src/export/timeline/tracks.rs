//! Makes tracks as they are needed. Slices on one track have to nest, so work that overlaps goes
//! on further lanes and keeps its true times.

use std::io;

use rustc_hash::FxHashMap;

use super::{Canvas, Mark};
use crate::export::Scene;
use hsatop_event::{GpuIndex, Pid};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Machine,
    Process(Pid),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Place {
    /// The owner's own track, which holds the others.
    Root,
    Thread(Pid),
    Queue(Option<GpuIndex>, u64),
    Submits(Option<GpuIndex>, u64),
    Copies(Option<GpuIndex>),
    Events,
    Counter(String),
}

pub struct Track {
    /// From 1.
    pub id: u64,
    pub parent_id: Option<u64>,
    pub owner: Owner,
    pub place: Place,
    pub name: String,
    busy_until_ns: u64,
}

pub struct Tracks<C> {
    canvas: C,
    lanes: FxHashMap<(Owner, Place), Vec<Track>>,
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
        place: Place,
        mut mark: Mark,
        scene: &Scene,
    ) -> io::Result<()> {
        mark.end_ns = mark.end_ns.map(|end_ns| end_ns.max(mark.start_ns));
        // One thread's calls nest by themselves.
        let span = mark
            .end_ns
            .filter(|_| !matches!(place, Place::Thread(_)))
            .map(|end_ns| (mark.start_ns, end_ns));
        self.draw(owner, place, span, scene, |canvas, track| {
            canvas.mark(track, mark)
        })
    }

    pub fn value(
        &mut self,
        owner: Owner,
        name: String,
        time_ns: u64,
        value: f64,
        scene: &Scene,
    ) -> io::Result<()> {
        self.draw(owner, Place::Counter(name), None, scene, |canvas, track| {
            canvas.value(track, time_ns, value)
        })
    }

    pub fn finish(self) -> io::Result<()> {
        self.canvas.finish()
    }

    /// Calls `paint` with the first lane that is free for `span`.
    fn draw(
        &mut self,
        owner: Owner,
        place: Place,
        span: Option<(u64, u64)>,
        scene: &Scene,
        paint: impl FnOnce(&mut C, &Track) -> io::Result<()>,
    ) -> io::Result<()> {
        let key = (owner, place);
        let is_free =
            |lane: &&mut Track| span.is_none_or(|(start_ns, _)| lane.busy_until_ns <= start_ns);
        loop {
            if let Some(lane) = self
                .lanes
                .get_mut(&key)
                .and_then(|lanes| lanes.iter_mut().find(is_free))
            {
                lane.busy_until_ns = span.map_or(lane.busy_until_ns, |(_, end_ns)| end_ns);
                return paint(&mut self.canvas, lane);
            }
            self.add_lane(owner, key.1.clone(), scene)?;
        }
    }

    fn add_lane(&mut self, owner: Owner, place: Place, scene: &Scene) -> io::Result<u64> {
        let parent_id = match self.lanes.get(&(owner, Place::Root)) {
            _ if place == Place::Root => None,
            Some(root) => Some(root[0].id),
            None => Some(self.add_lane(owner, Place::Root, scene)?),
        };
        let lanes = self.lanes.entry((owner, place.clone())).or_default();
        let mut name = name(owner, &place, scene);
        if !lanes.is_empty() {
            name += &format!(" (lane {})", lanes.len() + 1);
        }
        self.count += 1;
        let track = Track {
            id: self.count,
            parent_id,
            owner,
            place,
            name,
            busy_until_ns: 0,
        };
        self.canvas.declare(&track)?;
        lanes.push(track);
        Ok(self.count)
    }
}

fn name(owner: Owner, place: &Place, scene: &Scene) -> String {
    let gpu = |gpu: &Option<GpuIndex>| gpu.map(|gpu| format!("GPU {gpu} ")).unwrap_or_default();
    match (place, owner) {
        (Place::Root, Owner::Machine) => format!("GPUs of {}", scene.host.hostname),
        (Place::Root, Owner::Process(pid)) => match scene.identity(Some(pid)) {
            Some(it) => it
                .rank
                .map_or(it.comm.clone(), |rank| format!("{} (rank {rank})", it.comm)),
            None => String::new(),
        },
        (Place::Thread(tid), _) => format!("thread {tid}"),
        (Place::Queue(on, queue), _) => format!("{}queue {queue}", gpu(on)),
        (Place::Submits(on, queue), _) => format!("{}queue {queue} submits", gpu(on)),
        (Place::Copies(on), _) => format!("{}copies", gpu(on)),
        (Place::Events, _) => "events".to_owned(),
        (Place::Counter(name), _) => name.clone(),
    }
}
