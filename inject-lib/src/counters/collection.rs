//! One request while it is served, on every GPU of one model.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use tracer_common::counters::{Gpu, is_rdna3_or_later};

use super::device::Sampler;
use super::gpu::has_doorbells;
use super::kernels::Brackets;
use super::lanes::Lanes;
use super::lock::{Lock, NoLock};
use super::memory::Signal;
use super::notify;
use super::program::Program;
use super::request::Request;
use super::ring::Entry;
use crate::process::Process;
use crate::queue::Queue;
use crate::timing::Batch;

/// How long a detach, an exit or the end of a queue waits for our last packets.
const PATIENCE: Duration = Duration::from_millis(100);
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
    /// Of the enable packets that were sent alone.
    enabling: Vec<Signal>,
    remarks: Remarks,
}

struct Device {
    gpu: Gpu,
    had_queues: bool,
    /// `None` until the GPU is first used.
    lock: Option<Result<Lock, NoLock>>,
    brackets: Brackets,
    sampler: Option<Sampler>,
}

/// What has been said of this collection; each thing only once.
#[derive(Default)]
struct Remarks(Vec<&'static str>);

impl Remarks {
    fn add(&mut self, process: &Process, remark: &'static str) {
        if !self.0.contains(&remark) {
            self.0.push(remark);
            notify(process, &self.0.join(" "));
        }
    }
}

const OTHER_MODEL: &str = "A queue has no counters, as aqlprofile serves one model of GPU in a process, and its GPU is of another.";
const LOCK_HELD: &str = "Counters are off on a GPU, and timing goes on: another profiler holds the driver's lock on its counters.";
const LOCK_FORBIDDEN: &str = "The driver's profiler lock was not taken, as the process lacks CAP_PERFMON, so the shader counters leave out other processes.";
const NO_QUEUE: &str = "A GPU is not sampled, as no queue could be made on it.";

impl Device {
    /// False if another profiler has the GPU's counters.
    fn claim(&mut self, all_queues: bool) -> bool {
        let lock = self
            .lock
            .get_or_insert_with(|| Lock::take(self.gpu.agent, all_queues));
        !matches!(lock, Err(NoLock::Held))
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
                    lock: None,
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
            enabling: Vec::new(),
            remarks: Remarks::default(),
            program,
        }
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
        let device = queue
            .agent()
            .and_then(|number| self.devices.get_mut(&number));
        if let Some(device) = device
            && lane.objection(queue, self.any_queue).is_none()
            && process.capturing()
            && device.claim(self.interval.is_some())
        {
            if self.interval.is_none() {
                device.brackets.harvest(process, &mut self.program);
                device
                    .brackets
                    .open(&mut self.program, &mut self.lanes, queue, slots);
            } else if !lane.is_enabled
                && let Some(signal) = self.program.take_signal()
            {
                let enable = [Entry::signalling(self.program.enable, &signal)];
                lane.is_enabled = lane.ring.append(lane.ring.write_index(), &enable, slots);
                if lane.is_enabled {
                    queue.note_appended(1);
                    self.enabling.push(signal);
                } else {
                    self.program.return_signal(signal);
                }
            }
        }
        self.lanes.of(queue).shares.is_some()
    }

    pub fn after_doorbell(&mut self, process: &Process, queue: &Queue, batch: &Batch) {
        let lane = self.lanes.of(queue);
        lane.gpu = queue.agent();
        if batch.dispatches > 0 {
            lane.busy_until = lane.busy_until.max(batch.end);
            lane.is_unordered |= batch.tally.is_unordered && self.interval.is_none();
        }
        let objection = lane.objection(queue, self.any_queue);
        // A doorbell for slots that were reserved before we came says nothing of the producer.
        let is_known = lane.shares.is_some() || batch.reserved;
        let Some(number) = queue.agent() else { return };
        let Some(device) = self.devices.get_mut(&number) else {
            return self.remarks.add(process, OTHER_MODEL);
        };
        let is_driver_enabled =
            self.interval.is_some() && matches!(device.lock, Some(Ok(_)) | None);
        if let Some(objection) =
            objection.filter(|_| batch.dispatches > 0 && is_known && !is_driver_enabled)
        {
            self.remarks.add(process, objection);
        }
        if self.interval.is_none() {
            let may_append = objection.is_none();
            device.brackets.close(
                process,
                &mut self.program,
                &self.lanes,
                queue,
                batch,
                may_append,
            );
        }
    }

    pub fn harvest(&mut self, process: &Process) {
        for device in self.devices.values_mut() {
            device.brackets.harvest(process, &mut self.program);
        }
    }

    /// Whether all our packets in the queue have run.
    pub fn has_left(&mut self, process: &Process, queue: &Queue) -> bool {
        self.harvest(process);
        self.devices
            .values()
            .all(|device| device.brackets.is_idle() || !device.brackets.is_of(queue))
    }

    pub fn forget_queue(&mut self, queue: &Queue) {
        self.devices
            .values_mut()
            .for_each(|device| device.brackets.abandon(queue));
        self.lanes.forget(queue);
    }

    /// The collector's share of the work.
    pub fn tend(&mut self, process: &Process) {
        self.harvest(process);
        for queue in process.queues.live() {
            self.lanes.of(queue);
        }
        for (&number, device) in &mut self.devices {
            // A first queue on a GPU would have the runtime make others, which it never destroys.
            let is_used = || {
                process
                    .queues
                    .live()
                    .any(|queue| queue.agent() == Some(number))
            };
            if let Some(interval) = self.interval
                && device.sampler.is_none()
                && !self.remarks.0.contains(&NO_QUEUE)
                && (device.had_queues || is_used())
                && device.claim(true)
            {
                let is_narrow = is_rdna3_or_later(device.gpu.gfx());
                let interval = if is_narrow {
                    interval.min(NARROW_INTERVAL)
                } else {
                    interval
                };
                device.sampler = Sampler::start(device.gpu, interval, &mut self.program);
                if device.sampler.is_none() {
                    self.remarks.add(process, NO_QUEUE);
                }
            }
            if let Some(sampler) = &mut device.sampler {
                sampler.tend(process, &mut self.program);
            }
            match device.lock {
                Some(Err(NoLock::Held)) => self.remarks.add(process, LOCK_HELD),
                Some(Err(NoLock::Forbidden)) if self.interval.is_some() => {
                    self.remarks.add(process, LOCK_FORBIDDEN)
                }
                _ => {}
            }
        }
    }

    /// Reports what ends soon enough, destroys our queues and releases the driver's locks.
    pub fn finish(mut self, process: &Process) -> Remains {
        await_briefly(|| {
            self.harvest(process);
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
        let mut awaited = self.enabling;
        for device in self.devices.into_values() {
            awaited.extend(device.brackets.into_awaited());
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
