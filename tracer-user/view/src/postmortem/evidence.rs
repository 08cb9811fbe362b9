//! What each process was doing at the moment of a failure. That moment is known only once a
//! recording has been folded, so this is a second pass over the part around it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Folded;
use super::allocations::{Neighbour, Neighbourhood};
use hsatop_event::SECOND_NS;
use hsatop_event::{Dispatch, Event, Fault, GpuIndex, Kind, Pid, Queues, Shape, Timing};
use hsatop_model::snapshot::Process;
use hsatop_store::Playback;
use hsatop_store::Window;

const LAST_DISPATCHES: usize = 32;
const IN_FLIGHT_PER_QUEUE: usize = 32;
/// Longer than any usual interval between two looks at the queues.
const LOOK_BACK_NS: u64 = 10 * SECOND_NS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It never ended.
    Unfinished,
    /// It had started, and ended later.
    Running,
    /// It started and ended later.
    Queued,
    /// It was in the queue when hsatop last looked from outside.
    Sampled,
}

#[derive(Clone, Debug, Serialize)]
pub struct InFlight {
    pub state: State,
    /// Nothing in flight was ahead of it in its queue.
    pub at_head: bool,
    pub kernel: Arc<str>,
    pub gpu: Option<GpuIndex>,
    pub queue: u64,
    pub index: u64,
    #[serde(flatten)]
    pub shape: Option<Shape>,
    pub submit_ns: Option<u64>,
    /// When it could start, its queue's previous kernel having ended; or when it was sampled.
    pub since_ns: u64,
}

impl InFlight {
    /// Whether it is on the fault's GPU, or may be.
    pub fn is_near(&self, fault: &Fault) -> bool {
        fault
            .gpu
            .zip(self.gpu)
            .is_none_or(|(one, other)| one == other)
    }

    pub fn is_named_by(&self, fault: &Fault) -> bool {
        fault.kernel.as_deref() == Some(&*self.kernel)
            && fault.queue.is_none_or(|queue| queue == self.queue)
    }
}

#[derive(Default)]
pub struct Evidence {
    /// `None` if the process's queues were not seen.
    pub in_flight: Option<Vec<InFlight>>,
    /// In flight too, behind those listed.
    pub more_in_flight: u64,
    pub last_dispatches: Vec<Dispatch>,
    pub allocations: Vec<Neighbour>,
}

#[derive(Default)]
struct QueueWork {
    last_end_ns: u64,
    in_flight: BTreeMap<u64, InFlight>,
}

struct Gatherer {
    moment_ns: u64,
    is_attached: bool,
    queues: BTreeMap<u64, QueueWork>,
    more_in_flight: u64,
    last_dispatches: VecDeque<Dispatch>,
    sample: Option<(u64, Queues)>,
    neighbourhood: Option<Neighbourhood>,
}

/// The evidence for each process of the snapshot, as of its entry in `moments`.
pub fn gather(folded: &Folded, moments: &[Option<u64>]) -> Vec<Evidence> {
    let processes = &folded.snapshot.processes;
    let asked = || processes.iter().zip(moments.iter().copied());
    let mut gatherers: Vec<_> = asked()
        .map(|(process, moment)| Some(Gatherer::new(process, moment?)))
        .collect();
    let mut places: FxHashMap<Pid, Vec<usize>> = FxHashMap::default();
    for (place, process) in processes.iter().enumerate() {
        places.entry(process.pid).or_default().push(place);
    }

    let mut observe = |event: Event, now_ns: u64| {
        let holders = event
            .pid
            .and_then(|pid| places.get(&pid))
            .map_or(&[][..], Vec::as_slice);
        let holder = holders
            .iter()
            .rfind(|&&place| processes[place].first_seen_ns <= now_ns);
        if let Some(gatherer) = holder
            .or(holders.first())
            .and_then(|&place| gatherers[place].as_mut())
        {
            gatherer.observe(event, now_ns);
        }
    };
    let kept = folded.memory_changes.as_ref();
    for change in kept.into_iter().flatten() {
        observe(change.clone(), change.time_ns);
    }
    let start_of = |(process, moment_ns): (_, Option<u64>)| match fault_address(process) {
        // The memory may have been freed at any time.
        Some(_) if kept.is_none() => Some(0),
        _ => Some(earliest_of_interest(process, moment_ns?)),
    };
    if let Some(start_ns) = asked().filter_map(start_of).min() {
        let from_ns = folded.recording.earliest_written_since(start_ns);
        // What was in flight within the window is reported when it ends, which may be later.
        let mut playback = Playback::of(
            &folded.recording,
            Window {
                from_ns,
                ..Window::ALL
            },
        );
        let mut now_ns = 0;
        while playback.next_chunk(|event| {
            now_ns = event.time_ns.max(now_ns);
            if kept.is_none() || !matches!(event.kind, Kind::Memory(_)) {
                observe(event, now_ns);
            }
        }) {}
    }
    let conclude =
        |gatherer: Option<Gatherer>| gatherer.map(Gatherer::conclude).unwrap_or_default();
    gatherers.into_iter().map(conclude).collect()
}

fn fault_address(process: &Process) -> Option<u64> {
    process.faults.iter().find_map(|timed| timed.fault.address)
}

fn earliest_of_interest(process: &Process, moment_ns: u64) -> u64 {
    let earlier = process
        .recent
        .dispatches
        .iter()
        .filter(|it| it.end_ns.is_some_and(|end_ns| end_ns <= moment_ns));
    let look_back_ns = moment_ns.saturating_sub(LOOK_BACK_NS);
    match earlier.rev().nth(LAST_DISPATCHES) {
        Some(early_enough) => look_back_ns.min(early_enough.submit_ns),
        None if process.dispatches.is_some() => 0,
        None => look_back_ns,
    }
}

impl Gatherer {
    fn new(process: &Process, moment_ns: u64) -> Self {
        Self {
            moment_ns,
            is_attached: false,
            queues: BTreeMap::new(),
            more_in_flight: 0,
            last_dispatches: VecDeque::new(),
            sample: None,
            neighbourhood: fault_address(process).map(Neighbourhood::of),
        }
    }

    /// `now_ns` is the latest time in the stream so far.
    fn observe(&mut self, event: Event, now_ns: u64) {
        let is_before = event.time_ns <= self.moment_ns;
        match event.kind {
            Kind::Dispatch(dispatch) if self.concerns(&dispatch) => self.dispatch(dispatch, now_ns),
            // A detach just before the end is the end itself, reported by another source.
            Kind::Attach(attach)
                if is_before && (attach.attached || !self.is_near(event.time_ns)) =>
            {
                self.is_attached = attach.attached && !attach.paused && !attach.submits_only;
            }
            Kind::Queues(queues)
                if !queues.queues.is_empty() && self.wants_sample(event.time_ns) =>
            {
                self.sample = Some((event.time_ns, queues));
            }
            Kind::Memory(change) if is_before => {
                self.neighbourhood
                    .iter_mut()
                    .for_each(|near| near.observe(event.time_ns, &change));
            }
            _ => {}
        }
    }

    /// The last look before the moment or, better, one just after, which sees a kernel that is stuck.
    fn wants_sample(&self, time_ns: u64) -> bool {
        let has_later = self
            .sample
            .as_ref()
            .is_some_and(|(seen_ns, _)| *seen_ns >= self.moment_ns);
        !has_later && (time_ns <= self.moment_ns || self.is_near(time_ns))
    }

    /// A kernel that never ended counts even if it came just after the moment, which may be inexact.
    fn concerns(&self, dispatch: &Dispatch) -> bool {
        dispatch.submit_ns <= self.moment_ns
            || dispatch.timing == Timing::Unfinished && self.is_near(dispatch.submit_ns)
    }

    fn is_near(&self, time_ns: u64) -> bool {
        time_ns.abs_diff(self.moment_ns) < SECOND_NS
    }

    fn dispatch(&mut self, dispatch: Dispatch, now_ns: u64) {
        let was_given_up_earlier = now_ns < self.moment_ns && !self.is_near(now_ns);
        let queue = self.queues.entry(dispatch.queue).or_default();
        let state = match dispatch.span() {
            Some((start_ns, _)) if start_ns > self.moment_ns => State::Queued,
            Some((_, end_ns)) if end_ns > self.moment_ns => State::Running,
            None if dispatch.timing == Timing::Unfinished && !was_given_up_earlier => {
                State::Unfinished
            }
            _ => {
                queue.last_end_ns = queue.last_end_ns.max(dispatch.end_ns.unwrap_or(0));
                if self.last_dispatches.len() == LAST_DISPATCHES {
                    self.last_dispatches.pop_front();
                }
                return self.last_dispatches.push_back(dispatch);
            }
        };
        let in_flight = InFlight {
            state,
            at_head: false,
            kernel: dispatch.kernel.name.as_str().into(),
            gpu: dispatch.gpu,
            queue: dispatch.queue,
            index: dispatch.index,
            shape: Some(dispatch.shape),
            submit_ns: Some(dispatch.submit_ns),
            since_ns: dispatch.submit_ns,
        };
        queue.in_flight.insert(dispatch.index, in_flight);
        if queue.in_flight.len() > IN_FLIGHT_PER_QUEUE {
            queue.in_flight.pop_last();
            self.more_in_flight += 1;
        }
    }

    fn conclude(self) -> Evidence {
        let mut in_flight = Vec::new();
        for queue in self.queues.values() {
            in_flight.extend(
                queue
                    .in_flight
                    .values()
                    .enumerate()
                    .map(|(place, it)| InFlight {
                        at_head: place == 0,
                        since_ns: it.since_ns.max(queue.last_end_ns),
                        ..it.clone()
                    }),
            );
        }
        // A look from outside may be stale, so it counts only where nothing was seen from inside.
        let is_unseen = |queue: u64| !self.is_attached || !self.queues.contains_key(&queue);
        let mut sampled = self
            .sample
            .iter()
            .flat_map(|(seen_ns, queues)| sampled(*seen_ns, queues))
            .collect::<Vec<_>>();
        sampled.retain(|it| {
            is_unseen(it.queue) && in_flight.iter().all(|known| known.queue != it.queue)
        });
        in_flight.extend(sampled);
        let is_known = self.is_attached || self.sample.is_some() || !in_flight.is_empty();
        Evidence {
            in_flight: is_known.then_some(in_flight),
            more_in_flight: self.more_in_flight,
            last_dispatches: self.last_dispatches.into(),
            allocations: self
                .neighbourhood
                .map(Neighbourhood::nearest)
                .unwrap_or_default(),
        }
    }
}

fn sampled(seen_ns: u64, queues: &Queues) -> impl Iterator<Item = InFlight> {
    queues.queues.iter().flat_map(move |queue| {
        queue.pending.iter().filter_map(move |packet| {
            Some(InFlight {
                state: State::Sampled,
                at_head: packet.index == queue.read_index,
                kernel: packet.kernel.as_deref()?.into(),
                gpu: queue.gpu,
                queue: queue.id,
                index: packet.index,
                shape: None,
                submit_ns: None,
                since_ns: seen_ns,
            })
        })
    })
}
