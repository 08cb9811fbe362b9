//! One request while it is served, on every GPU of one model.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use tracer_common::counters::is_rdna3_or_later;

use super::brackets::Brackets;
use super::counted_queues::{CountedQueues, has_shared_ring};
use super::env::{CounterEnv, PATIENCE};
use super::gpu::GpuNode;
use super::gpu_sampler::GpuSampler;
use super::lock::Claim;
use super::producer;
use super::program::CounterProgram;
use super::remarks::{Remark, Remarks};
use super::request::ParsedRequest;
use super::signal::OwnSignal;
use crate::ffi::rocr::Alive;
use crate::queues::{LiveQueue, QueueEntry};
use crate::timing::Batch;

/// Between looks for other processes on the GPUs whose kernels are measured.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// A full WGP overflows its 32-bit count of wave cycles in little more than this.
const NARROW_INTERVAL: Duration = Duration::from_millis(10);

pub struct Collection {
    program: CounterProgram,
    /// Between samples of whole GPUs; `None` to measure kernels.
    interval: Option<Duration>,
    any_queue: bool,
    /// By agent number.
    devices: BTreeMap<usize, Device>,
    states: CountedQueues,
    /// Of the last packets in queues that outlive their use of the counters.
    awaited: Vec<OwnSignal>,
    remarks: Remarks,
    surveyed_at: Option<Instant>,
}

struct Device {
    node: GpuNode,
    had_queues: bool,
    access: Access,
    brackets: Brackets,
    sampler: Option<GpuSampler>,
}

enum Access {
    /// The GPU has not been used yet.
    Unasked,
    Granted(Claim),
    /// Another profiler has its counters.
    Refused,
}

impl Device {
    fn has_drivers_lock(&self) -> bool {
        matches!(&self.access, Access::Granted(claim) if claim.has_drivers_lock())
    }

    /// Without the driver's lock, SQ is blind to a queue that has had no enable packet.
    fn note_uncounted_work(&mut self) {
        if !self.has_drivers_lock()
            && let Some(sampler) = &mut self.sampler
        {
            sampler.uncounted_at = Some(Instant::now());
        }
    }
}

impl Collection {
    pub fn new(request: &ParsedRequest, program: CounterProgram, gpus: Vec<GpuNode>) -> Self {
        let device = |node: GpuNode| {
            (
                node.number,
                Device {
                    node,
                    had_queues: request.interval.is_some() && node.has_doorbells(),
                    access: Access::Unasked,
                    brackets: Brackets::new(node.gpu, program.passes()),
                    sampler: None,
                },
            )
        };
        Self {
            interval: request.interval,
            any_queue: request.any_queue,
            devices: gpus.into_iter().map(device).collect(),
            states: CountedQueues::default(),
            awaited: Vec::new(),
            surveyed_at: None,
            remarks: Remarks::default(),
            program,
        }
    }

    /// False if another profiler has the GPU's counters.
    fn claim(&mut self, env: CounterEnv, number: usize) -> bool {
        let Some(device) = self.devices.get(&number) else {
            return false;
        };
        let node = match device.access {
            Access::Unasked => &device.node,
            Access::Granted(_) => return true,
            Access::Refused => return false,
        };
        let mut locked = self.devices.values().filter(|it| it.has_drivers_lock());
        let has_card = locked.any(|other| other.node.card() == node.card());
        let claim = Claim::take(node, has_card);
        match &claim {
            None => self.remarks.add(env, Remark::Refused),
            Some(claim) if self.interval.is_some() && !claim.has_drivers_lock() => {
                self.remarks.add(env, Remark::NoDriversLock)
            }
            Some(_) => {}
        }
        let is_granted = claim.is_some();
        let access = claim.map_or(Access::Refused, Access::Granted);
        self.devices
            .entry(number)
            .and_modify(|it| it.access = access);
        is_granted
    }

    /// False if it has to be called again, with whether the caller `shares` its queues.
    pub fn before_reserve(
        &mut self,
        env: CounterEnv,
        queue: LiveQueue,
        slots: u64,
        shares: Option<bool>,
    ) -> bool {
        let state = self.states.of(queue);
        // Before ROCm 6.2, a queue's GPU is known only from its first kernel.
        (state.shares, state.gpu) = (state.shares.or(shares), queue.agent());
        let is_settled = state.shares.is_some() || self.any_queue || !has_shared_ring(&queue);
        if state.objection(&queue, self.any_queue).is_none()
            && let Some(number) = queue.agent()
            && self.claim(env, number)
            && let Some(device) = self.devices.get_mut(&number)
        {
            if self.interval.is_none() {
                let brackets = &mut device.brackets;
                brackets.tend(env, &mut self.program);
                brackets.before_reserve(&mut self.states, queue, slots, env.output.is_capturing());
            } else if !device.has_drivers_lock() {
                self.enable(queue, slots);
            }
        }
        is_settled
    }

    /// Has the SQ block count the queue's kernels from here on. The application's own doorbell
    /// will cover the packet.
    fn enable(&mut self, queue: LiveQueue, spare: u64) {
        let (state, ring) = (self.states.of(queue), queue.ring);
        if state.counted_from.is_none()
            && let Some(signal) = self.program.take_signal(ring.alive)
        {
            let Some(slots) = producer::reserve(ring, ring.write_index(), 1, spare) else {
                return self.program.return_signal(signal);
            };
            state.counted_from = Some(slots.start);
            let enable = self.program.enable().signalling(signal.arm(ring.alive));
            producer::write(ring, slots, &[enable]);
            queue.note_appended(1);
            self.awaited.push(signal);
        }
    }

    pub fn after_doorbell(&mut self, env: CounterEnv, queue: LiveQueue, batch: &Batch) {
        let state = self.states.of(queue);
        (state.gpu, state.awaits_doorbell) = (queue.agent(), false);
        if batch.dispatches > 0 {
            state.busy_until = state.busy_until.max(batch.end);
        }
        // A doorbell for slots that were reserved before we came says nothing of the producer.
        let is_known = state.shares.is_some() || batch.reserved || !has_shared_ring(&queue);
        let objection = state.objection(&queue, self.any_queue);
        let objection = objection.filter(|_| batch.dispatches > 0 && is_known);
        let is_counted = state.counted_from.is_some_and(|from| from < batch.first);
        let Some(number) = queue.agent() else { return };
        let Some(device) = self.devices.get_mut(&number) else {
            return self.remarks.add(env, Remark::OtherModel);
        };
        if self.interval.is_none() {
            let brackets = &mut device.brackets;
            brackets.after_doorbell(env, &mut self.program, &self.states, &queue, batch);
            objection.inspect(|why| self.remarks.add(env, Remark::Unmeasured(why)));
        } else if batch.dispatches > 0 && !is_counted {
            device.note_uncounted_work();
            if device.sampler.is_some() && !device.has_drivers_lock() {
                objection.inspect(|why| self.remarks.add(env, Remark::Uncounted(why)));
            }
        }
    }

    pub fn tend_kernels(&mut self, env: CounterEnv) {
        for device in self.devices.values_mut() {
            device.brackets.tend(env, &mut self.program);
        }
    }

    /// Whether all our packets in the queue have run.
    pub fn has_left(&mut self, env: CounterEnv, queue: &QueueEntry) -> bool {
        self.tend_kernels(env);
        self.devices
            .values()
            .all(|device| device.brackets.is_idle() || !device.brackets.is_of(queue))
    }

    pub fn forget_queue(&mut self, env: CounterEnv, queue: &QueueEntry) {
        let devices = self.devices.values_mut();
        for device in devices.filter(|device| device.brackets.is_of(queue)) {
            // A cooperative queue is shared, and runs on after the call that destroys it.
            let last = device.brackets.give_up(env, &mut self.program);
            self.awaited.extend(last);
        }
        self.states.forget(queue);
    }

    /// The collector's share of the work.
    pub fn tend(&mut self, env: CounterEnv) {
        env.queues.for_each_followed(env.alive, |queue| {
            self.states.of(queue);
        });
        let Some(interval) = self.interval else {
            return self.tend_kernels(env);
        };
        for number in Vec::from_iter(self.devices.keys().copied()) {
            self.start_sampler(env, number, interval);
        }
        for (&number, device) in &mut self.devices {
            if !self.states.count_all_on(env.alive, number) {
                device.note_uncounted_work();
            }
            if let Some(sampler) = &mut device.sampler {
                sampler.tend(env, &mut self.program);
            }
        }
    }

    fn start_sampler(&mut self, env: CounterEnv, number: usize, interval: Duration) {
        let device = &self.devices[&number];
        // A first queue on a GPU would have the runtime make others, which it never destroys.
        let is_used = || env.queues.followed().any(|it| it.agent() == Some(number));
        if device.sampler.is_none()
            && !self.remarks.has(Remark::NoQueue)
            && (device.had_queues || is_used())
            && self.claim(env, number)
            && let Some(device) = self.devices.get_mut(&number)
        {
            let interval = match is_rdna3_or_later(device.node.gpu.gfx()) {
                true => interval.min(NARROW_INTERVAL),
                false => interval,
            };
            device.sampler = GpuSampler::start(env.alive, &device.node, interval, &self.program);
            if device.sampler.is_none() {
                self.remarks.add(env, Remark::NoQueue);
            }
        }
    }

    /// The GPUs to look for other processes on, if that is due.
    pub fn take_gpus_to_survey(&mut self) -> Vec<GpuNode> {
        let is_due = self.interval.is_none()
            && !self.remarks.has(Remark::SharedGpu)
            && self
                .surveyed_at
                .is_none_or(|at| at.elapsed() > SURVEY_INTERVAL);
        let devices = self.devices.values();
        let measured = devices.filter(|it| is_due && matches!(it.access, Access::Granted(_)));
        let nodes: Vec<_> = measured.map(|device| device.node).collect();
        if !nodes.is_empty() {
            self.surveyed_at = Some(Instant::now());
        }
        nodes
    }

    pub fn note_shared_gpu(&mut self, env: CounterEnv) {
        self.remarks.add(env, Remark::SharedGpu);
    }

    /// Reports what ends soon enough, destroys our queues and releases the GPUs.
    pub fn finish(mut self, env: CounterEnv) -> Remains {
        await_briefly(|| {
            self.tend_kernels(env);
            let mut is_done = true;
            for device in self.devices.values_mut() {
                is_done &= device.brackets.is_idle();
                is_done &= device
                    .sampler
                    .as_mut()
                    .is_none_or(|sampler| sampler.wind_down(env, &mut self.program));
            }
            is_done
        });
        let mut awaited = self.awaited;
        for mut device in self.devices.into_values() {
            awaited.extend(device.brackets.give_up(env, &mut self.program));
            if let Some(sampler) = device.sampler {
                sampler.destroy(env);
            }
        }
        Remains {
            program: self.program,
            awaited,
        }
    }
}

pub fn await_briefly(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(200));
    }
}

/// The memory of a collection that has ended, which packets in the application's queues may
/// still refer to.
pub struct Remains {
    program: CounterProgram,
    awaited: Vec<OwnSignal>,
}

impl Remains {
    pub fn is_idle(&self, alive: Alive) -> bool {
        self.awaited.iter().all(|signal| signal.has_fired(alive))
    }

    pub fn free(self, alive: Alive) {
        drop(self.awaited);
        self.program.free(alive);
    }
}
