//! One request while it is served, on every GPU of one model.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use tracer_common::counters::{Gpu, is_rdna3_or_later};

use super::PATIENCE;
use super::device::Sampler;
use super::gpu::{card, has_doorbells};
use super::kernels::Brackets;
use super::lanes::{Lanes, has_shared_ring};
use super::lock::Claim;
use super::memory::Signal;
use super::program::Program;
use super::remarks::{Remark, Remarks};
use super::request::Request;
use crate::process::Process;
use crate::queue::Queue;
use crate::timing::Batch;

/// Between looks for other processes on the GPUs whose kernels are measured.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// A full WGP overflows its 32-bit count of wave cycles in little more than this.
const NARROW_INTERVAL: Duration = Duration::from_millis(10);

pub struct Collection {
    program: Program,
    /// Between samples of whole GPUs; `None` to measure kernels.
    interval: Option<Duration>,
    any_queue: bool,
    /// By agent number.
    devices: BTreeMap<usize, Device>,
    lanes: Lanes,
    /// Of the last packets in queues that outlive their use of the counters.
    awaited: Vec<Signal>,
    remarks: Remarks,
    surveyed_at: Option<Instant>,
}

struct Device {
    gpu: Gpu,
    had_queues: bool,
    access: Access,
    brackets: Brackets,
    sampler: Option<Sampler>,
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
    pub fn new(request: &Request, program: Program, gpus: Vec<(usize, Gpu)>) -> Self {
        let device = |(number, gpu): (usize, Gpu)| {
            (
                number,
                Device {
                    gpu,
                    had_queues: request.interval.is_some() && has_doorbells(gpu.agent),
                    access: Access::Unasked,
                    brackets: Brackets::new(gpu, program.passes()),
                    sampler: None,
                },
            )
        };
        Self {
            interval: request.interval,
            any_queue: request.any_queue,
            devices: gpus.into_iter().map(device).collect(),
            lanes: Lanes::default(),
            awaited: Vec::new(),
            surveyed_at: None,
            remarks: Remarks::default(),
            program,
        }
    }

    /// False if another profiler has the GPU's counters.
    fn claim(&mut self, process: &Process, number: usize) -> bool {
        let Some(device) = self.devices.get(&number) else {
            return false;
        };
        let agent = match device.access {
            Access::Unasked => device.gpu.agent,
            Access::Granted(_) => return true,
            Access::Refused => return false,
        };
        let mut locked = self.devices.values().filter(|it| it.has_drivers_lock());
        let has_card = locked.any(|other| card(other.gpu.agent) == card(agent));
        let claim = Claim::take(agent, has_card);
        match &claim {
            None => self.remarks.add(process, Remark::Refused),
            Some(claim) if self.interval.is_some() && !claim.has_drivers_lock() => {
                self.remarks.add(process, Remark::NoDriversLock)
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
        process: &Process,
        queue: &Queue,
        slots: u64,
        shares: Option<bool>,
    ) -> bool {
        let lane = self.lanes.of(queue);
        // Before ROCm 6.2, a queue's GPU is known only from its first kernel.
        (lane.shares, lane.gpu) = (lane.shares.or(shares), queue.agent());
        let is_settled = lane.shares.is_some() || self.any_queue || !has_shared_ring(queue);
        if lane.objection(queue, self.any_queue).is_none()
            && let Some(number) = queue.agent()
            && self.claim(process, number)
            && let Some(device) = self.devices.get_mut(&number)
        {
            if self.interval.is_none() {
                let brackets = &mut device.brackets;
                brackets.tend(process, &mut self.program);
                brackets.before_reserve(&mut self.lanes, queue, slots, process.capturing());
            } else if !device.has_drivers_lock() {
                self.enable(queue, slots);
            }
        }
        is_settled
    }

    /// Has the SQ block count the queue's kernels from here on. The application's own doorbell
    /// will cover the packet.
    fn enable(&mut self, queue: &Queue, spare: u64) {
        let lane = self.lanes.of(queue);
        if lane.counted_from.is_none()
            && let Some(signal) = self.program.take_signal()
        {
            let Some(slots) = lane.ring.reserve(lane.ring.write_index(), 1, spare) else {
                return self.program.return_signal(signal);
            };
            lane.counted_from = Some(slots.start);
            let enable = self.program.enable().signalling(signal.arm());
            lane.ring.write(slots, &[enable]);
            queue.note_appended(1);
            self.awaited.push(signal);
        }
    }

    pub fn after_doorbell(&mut self, process: &Process, queue: &Queue, batch: &Batch) {
        let lane = self.lanes.of(queue);
        (lane.gpu, lane.awaits_doorbell) = (queue.agent(), false);
        if batch.dispatches > 0 {
            lane.busy_until = lane.busy_until.max(batch.end);
        }
        // A doorbell for slots that were reserved before we came says nothing of the producer.
        let is_known = lane.shares.is_some() || batch.reserved || !has_shared_ring(queue);
        let objection = lane.objection(queue, self.any_queue);
        let objection = objection.filter(|_| batch.dispatches > 0 && is_known);
        let is_counted = lane.counted_from.is_some_and(|from| from < batch.first);
        let Some(number) = queue.agent() else { return };
        let Some(device) = self.devices.get_mut(&number) else {
            return self.remarks.add(process, Remark::OtherModel);
        };
        if self.interval.is_none() {
            let brackets = &mut device.brackets;
            brackets.after_doorbell(process, &mut self.program, &self.lanes, queue, batch);
            objection.inspect(|why| self.remarks.add(process, Remark::Unmeasured(why)));
        } else if batch.dispatches > 0 && !is_counted {
            device.note_uncounted_work();
            if device.sampler.is_some() && !device.has_drivers_lock() {
                objection.inspect(|why| self.remarks.add(process, Remark::Uncounted(why)));
            }
        }
    }

    pub fn tend_kernels(&mut self, process: &Process) {
        for device in self.devices.values_mut() {
            device.brackets.tend(process, &mut self.program);
        }
    }

    /// Whether all our packets in the queue have run.
    pub fn has_left(&mut self, process: &Process, queue: &Queue) -> bool {
        self.tend_kernels(process);
        self.devices
            .values()
            .all(|device| device.brackets.is_idle() || !device.brackets.is_of(queue))
    }

    pub fn forget_queue(&mut self, process: &Process, queue: &Queue) {
        let devices = self.devices.values_mut();
        for device in devices.filter(|device| device.brackets.is_of(queue)) {
            // A cooperative queue is shared, and runs on after the call that destroys it.
            let last = device.brackets.give_up(process, &mut self.program);
            self.awaited.extend(last);
        }
        self.lanes.forget(queue);
    }

    /// The collector's share of the work.
    pub fn tend(&mut self, process: &Process) {
        for queue in process.queues.live() {
            self.lanes.of(queue);
        }
        let Some(interval) = self.interval else {
            return self.tend_kernels(process);
        };
        for number in Vec::from_iter(self.devices.keys().copied()) {
            self.start_sampler(process, number, interval);
        }
        for (&number, device) in &mut self.devices {
            if !self.lanes.count_all_on(number) {
                device.note_uncounted_work();
            }
            if let Some(sampler) = &mut device.sampler {
                sampler.tend(process, &mut self.program);
            }
        }
    }

    fn start_sampler(&mut self, process: &Process, number: usize, interval: Duration) {
        let device = &self.devices[&number];
        // A first queue on a GPU would have the runtime make others, which it never destroys.
        let is_used = || process.queues.live().any(|it| it.agent() == Some(number));
        if device.sampler.is_none()
            && !self.remarks.has(Remark::NoQueue)
            && (device.had_queues || is_used())
            && self.claim(process, number)
            && let Some(device) = self.devices.get_mut(&number)
        {
            let interval = match is_rdna3_or_later(device.gpu.gfx()) {
                true => interval.min(NARROW_INTERVAL),
                false => interval,
            };
            device.sampler = Sampler::start(device.gpu, interval, &self.program);
            if device.sampler.is_none() {
                self.remarks.add(process, Remark::NoQueue);
            }
        }
    }

    /// The agents to look for other processes on, if that is due.
    pub fn take_gpus_to_survey(&mut self) -> Vec<u64> {
        let is_due = self.interval.is_none()
            && !self.remarks.has(Remark::SharedGpu)
            && self
                .surveyed_at
                .is_none_or(|at| at.elapsed() > SURVEY_INTERVAL);
        let devices = self.devices.values();
        let measured = devices.filter(|it| is_due && matches!(it.access, Access::Granted(_)));
        let agents: Vec<_> = measured.map(|device| device.gpu.agent).collect();
        if !agents.is_empty() {
            self.surveyed_at = Some(Instant::now());
        }
        agents
    }

    pub fn note_shared_gpu(&mut self, process: &Process) {
        self.remarks.add(process, Remark::SharedGpu);
    }

    /// Reports what ends soon enough, destroys our queues and releases the GPUs.
    pub fn finish(mut self, process: &Process) -> Remains {
        await_briefly(|| {
            self.tend_kernels(process);
            let mut is_done = true;
            for device in self.devices.values_mut() {
                is_done &= device.brackets.is_idle();
                is_done &= device
                    .sampler
                    .as_mut()
                    .is_none_or(|sampler| sampler.wind_down(process, &mut self.program));
            }
            is_done
        });
        let mut awaited = self.awaited;
        for mut device in self.devices.into_values() {
            awaited.extend(device.brackets.give_up(process, &mut self.program));
            if let Some(sampler) = device.sampler {
                sampler.destroy(process);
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
    program: Program,
    awaited: Vec<Signal>,
}

impl Remains {
    pub fn is_idle(&self) -> bool {
        self.awaited.iter().all(Signal::has_fired)
    }

    pub fn free(self) {
        self.program.free();
    }
}
