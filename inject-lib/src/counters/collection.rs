//! One request while it is served, on every GPU of one model.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use tracer_common::counters::is_rdna3_or_later;

use super::bracketed::Bracketed;
use super::counted_queues::{CountedQueues, has_shared_ring};
use super::device::{Access, ClaimedGpu};
use super::env::{CounterEnv, PATIENCE};
use super::gpu::GpuNode;
use super::gpu_sampler::GpuSampler;
use super::lock::Claim;
use super::producer;
use super::remains::{MeasuredGpu, Remains};
use super::remarks::{Remark, Remarks};
use super::request::ParsedRequest;
use super::signal::OwnSignal;
use super::work::CounterWork;
use crate::output::CapturePhase;
use crate::queues::{LiveQueue, QueueEntry};
use crate::timing::Batch;

/// Between looks for other processes on the GPUs whose kernels are measured.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// A full WGP overflows its 32-bit count of wave cycles in little more than this.
const NARROW_INTERVAL: Duration = Duration::from_millis(10);

pub struct Collection {
    work: CounterWork,
    any_queue: bool,
    /// By agent number.
    devices: BTreeMap<usize, ClaimedGpu>,
    states: CountedQueues,
    /// Of the last packets in queues that outlive their use of the counters.
    awaited: Vec<OwnSignal>,
    remarks: Remarks,
    surveyed_at: Option<Instant>,
}

impl Collection {
    pub fn new(request: &ParsedRequest, work: CounterWork, gpus: Vec<GpuNode>) -> Self {
        let device = |node: GpuNode| (node.number, ClaimedGpu::new(node, &work));
        Self {
            any_queue: request.any_queue,
            devices: gpus.into_iter().map(device).collect(),
            states: CountedQueues::default(),
            awaited: Vec::new(),
            surveyed_at: None,
            remarks: Remarks::new(request.capture),
            work,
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
        let claim = Claim::take(node);
        match &claim {
            None => self.remarks.add(env, Remark::Refused),
            Some(claim) if self.work.is_of_whole_gpus() && !claim.has_drivers_lock() => {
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
            if let Some(program) = self.work.bracketed() {
                device.brackets.tend(env, program);
                (device.brackets).before_reserve(env, program, &mut self.states, queue, slots);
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
            && let Some(program) = self.work.of_whole_gpus()
            && let Some(signal) = program.take_signal(ring.alive)
        {
            let Some(slots) = producer::reserve(ring, ring.write_index(), 1, spare) else {
                return program.return_signal(signal);
            };
            state.counted_from = Some(slots.start);
            let enable = program.enable().signalling(signal.arm(ring.alive));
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
        device.has_had_work |= batch.dispatches > 0;
        if let Some(program) = self.work.bracketed() {
            (device.brackets).after_doorbell(env, program, &self.states, &queue, batch);
            objection.inspect(|why| self.remarks.add(env, Remark::Unmeasured(why)));
        } else if batch.dispatches > 0 && !is_counted {
            device.note_uncounted_work();
            let is_streaming = matches!(
                (&self.work, &device.access),
                (CounterWork::Stream(..), Access::Granted(_))
            );
            if (device.sampler.is_some() || is_streaming) && !device.has_drivers_lock() {
                objection.inspect(|why| self.remarks.add(env, Remark::Uncounted(why)));
            }
        }
    }

    pub fn tend_kernels(&mut self, env: CounterEnv) {
        if let Some(program) = self.work.bracketed() {
            (self.devices.values_mut()).for_each(|device| device.brackets.tend(env, program));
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
            let last = (self.work.bracketed()).and_then(|it| device.brackets.give_up(env, it));
            self.awaited.extend(last);
        }
        self.states.forget(queue);
    }

    /// The collector's share of the work.
    pub fn tend(&mut self, env: CounterEnv) {
        env.queues.for_each_followed(env.alive, |queue| {
            self.states.of(queue);
        });
        self.tend_kernels(env);
        for number in Vec::from_iter(self.devices.keys().copied()) {
            let device = &self.devices[&number];
            // A first queue on a GPU would have the runtime make others, which it never destroys.
            let is_needed = !matches!(self.work, CounterWork::Kernels(_))
                && (device.had_queues || env.has_queue_on(&device.node));
            if is_needed && self.claim(env, number) {
                self.tend_gpu(env, number);
            }
        }
        if let CounterWork::Trace(program) = &mut self.work {
            program.tend(env);
        }
    }

    fn tend_gpu(&mut self, env: CounterEnv, number: usize) {
        let Some(device) = self.devices.get_mut(&number) else {
            return;
        };
        let is_all_counted = self.states.count_all_on(env.alive, number);
        match &mut self.work {
            CounterWork::Kernels(_) => {}
            CounterWork::Trace(program) => {
                if let Err(why) = program.prepare(env.alive, &device.node) {
                    self.remarks.add(env, Remark::Declined(why));
                }
            }
            CounterWork::WholeGpus(program, interval) => {
                if device.sampler.is_none() && !self.remarks.has(Remark::NoQueue) {
                    let interval = match is_rdna3_or_later(device.node.gpu.gfx()) {
                        true => NARROW_INTERVAL.min(*interval),
                        false => *interval,
                    };
                    device.sampler = GpuSampler::start(env.alive, &device.node, interval, program);
                }
                if !is_all_counted {
                    device.note_uncounted_work();
                }
                match &mut device.sampler {
                    Some(sampler) => sampler.tend(env, program),
                    None => self.remarks.add(env, Remark::NoQueue),
                }
            }
            CounterWork::Stream(_, stream) => {
                // A burst is short, and would be wasted on an idle GPU or on work that is not counted.
                let is_due = (device.has_had_work || self.states.has_work_on(env.alive, number))
                    && (device.has_drivers_lock() || is_all_counted)
                    && env.output.phase() == CapturePhase::Open;
                if device.burst.is_none() && is_due {
                    device.burst = stream.begin(env.alive, *env.output, device.node);
                }
                if let Some(Some(Err(why))) = device.burst.as_mut().and_then(|it| it.outcome()) {
                    self.remarks.add(env, Remark::Declined(why.to_owned()));
                }
            }
        }
    }

    /// The GPUs to look for other processes on, if that is due.
    pub fn take_gpus_to_survey(&mut self) -> Vec<GpuNode> {
        let is_due = !self.work.is_of_whole_gpus()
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

    /// Reports what ends soon enough, destroys our queues and releases the GPUs that are done.
    pub fn finish(mut self, env: CounterEnv) -> Remains {
        await_briefly(|| {
            self.tend_kernels(env);
            let mut is_done = true;
            for device in self.devices.values_mut() {
                is_done &= device.brackets.is_idle();
                if let Some((sampler, program)) =
                    device.sampler.as_mut().zip(self.work.of_whole_gpus())
                {
                    is_done &= sampler.wind_down(env, program);
                }
                device
                    .burst
                    .iter_mut()
                    .for_each(|burst| burst.ask_to_stop());
            }
            is_done
        });
        let (mut awaited, mut measured) = (self.awaited, Vec::new());
        for mut device in self.devices.into_values() {
            let last = (self.work.bracketed()).and_then(|it| device.brackets.give_up(env, it));
            if let Some(sampler) = device.sampler.take() {
                sampler.destroy(env);
            }
            if let Some(Err(why)) = device.burst.as_mut().and_then(|it| it.finish()) {
                self.remarks.add(env, Remark::Declined(why.to_owned()));
            }
            if let Some(queue) = device.brackets.owner(env).filter(|_| last.is_some()) {
                measured.push(MeasuredGpu {
                    signal: awaited.len(),
                    queue: (queue.address(), queue.id()),
                    _locks: device.access,
                });
            }
            awaited.extend(last);
        }
        if let CounterWork::Trace(program) = &mut self.work {
            program.finish(env);
        }
        Remains {
            work: self.work,
            awaited,
            measured,
        }
    }
}

pub fn await_briefly(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(200));
    }
}
