//! Gathers what a process was doing at one moment, from the events around it.

use std::collections::{BTreeMap, VecDeque};

use super::allocations::Neighbourhood;
use crate::snapshot::{Evidence, FlightState, InFlight};
use hsatop_event::{Attach, Dispatch, Kind, MemoryChange, Payload, Queues, SECOND_NS, Timing};

pub const LAST_DISPATCHES: usize = 32;
const IN_FLIGHT_PER_QUEUE: usize = 32;

#[derive(Clone, Debug, Default)]
struct QueueWork {
    last_end_ns: u64,
    in_flight: BTreeMap<u64, InFlight>,
}

#[derive(Clone, Debug)]
pub struct Gatherer {
    moment_ns: u64,
    is_attached: bool,
    queues: BTreeMap<u64, QueueWork>,
    more_in_flight: u64,
    last_dispatches: VecDeque<Dispatch>,
    sample: Option<(u64, Queues)>,
    neighbourhood: Option<Neighbourhood>,
}

impl Gatherer {
    pub fn new(moment_ns: u64, fault_address: Option<u64>) -> Self {
        Self {
            moment_ns,
            is_attached: false,
            queues: BTreeMap::new(),
            more_in_flight: 0,
            last_dispatches: VecDeque::new(),
            sample: None,
            neighbourhood: fault_address.map(Neighbourhood::of),
        }
    }

    /// `now_ns` is the latest time in the stream so far.
    pub fn observe(&mut self, time_ns: u64, kind: &Kind, now_ns: u64) {
        if let Some(dispatch) = Dispatch::of(kind) {
            self.dispatch(dispatch, now_ns);
        } else if let Some(attach) = Attach::of(kind) {
            self.attach(time_ns, attach);
        } else if let Some(queues) = Queues::of(kind) {
            self.queues(time_ns, queues);
        } else if let Some(change) = MemoryChange::of(kind) {
            self.memory(time_ns, change);
        }
    }

    pub fn attach(&mut self, time_ns: u64, attach: &Attach) {
        // A detach just before the end is the end itself, reported by another source.
        if time_ns <= self.moment_ns && (attach.attached || !self.is_near(time_ns)) {
            self.is_attached =
                attach.attached && !(attach.paused || attach.submits_only || attach.sampled);
        }
    }

    pub fn queues(&mut self, time_ns: u64, queues: &Queues) {
        if !queues.queues.is_empty() && self.wants_sample(time_ns) {
            self.sample = Some((time_ns, queues.clone()));
        }
    }

    pub fn memory(&mut self, time_ns: u64, change: &MemoryChange) {
        if let Some(neighbourhood) = &mut self.neighbourhood
            && time_ns <= self.moment_ns
        {
            neighbourhood.observe(time_ns, change);
        }
    }

    /// Keeps the last sample of the queues before the moment or, better, one just after it, in
    /// which a faulted kernel is still at the head.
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

    pub fn dispatch(&mut self, dispatch: &Dispatch, now_ns: u64) {
        if !self.concerns(dispatch) {
            return;
        }
        // Of a sample, the first in flight need not be at the head, nor the latest the last to run.
        if dispatch.origin.weight.is_some() {
            (self.queues, self.last_dispatches, self.more_in_flight) = Default::default();
            return;
        }
        let was_given_up_earlier = now_ns < self.moment_ns && !self.is_near(now_ns);
        let queue = self.queues.entry(dispatch.queue).or_default();
        let state = match dispatch.span() {
            Some((start_ns, _)) if start_ns > self.moment_ns => FlightState::Queued,
            Some((_, end_ns)) if end_ns > self.moment_ns => FlightState::Running,
            None if dispatch.timing == Timing::Unfinished && !was_given_up_earlier => {
                FlightState::Unfinished
            }
            _ => {
                queue.last_end_ns = queue.last_end_ns.max(dispatch.end_ns.unwrap_or(0));
                if self.last_dispatches.len() == LAST_DISPATCHES {
                    self.last_dispatches.pop_front();
                }
                return self.last_dispatches.push_back(dispatch.clone());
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
            origin: dispatch.origin.clone(),
        };
        queue.in_flight.insert(dispatch.index, in_flight);
        if queue.in_flight.len() > IN_FLIGHT_PER_QUEUE {
            queue.in_flight.pop_last();
            self.more_in_flight += 1;
        }
    }

    pub fn conclude(&self) -> Evidence {
        let mut in_flight = Vec::new();
        // Work that was passed over may still stand ahead of the first that was seen.
        let has_known_head = |queue: &&QueueWork| {
            let mut in_flight = queue.in_flight.values();
            queue.last_end_ns > 0 || in_flight.all(|it| it.origin.whole_period.is_none())
        };
        for queue in self.queues.values().filter(has_known_head) {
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
            last_dispatches: self.last_dispatches.clone().into(),
            allocations: self
                .neighbourhood
                .as_ref()
                .map(Neighbourhood::nearest)
                .unwrap_or_default(),
            lacks_old_allocations: false,
        }
    }
}

fn sampled(seen_ns: u64, queues: &Queues) -> impl Iterator<Item = InFlight> {
    queues.queues.iter().flat_map(move |queue| {
        queue.pending.iter().filter_map(move |packet| {
            Some(InFlight {
                state: FlightState::Sampled,
                at_head: packet.index == queue.read_index,
                kernel: packet.kernel.as_deref()?.into(),
                gpu: queue.gpu,
                queue: queue.id,
                index: packet.index,
                shape: None,
                submit_ns: None,
                since_ns: seen_ns,
                origin: packet.from.into(),
            })
        })
    })
}
