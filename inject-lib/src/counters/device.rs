//! Samples a whole GPU from a queue of our own.
//!
//! Each sample reads, stops and starts again, so that passes can take turns and no counter has
//! to hold more than one interval.

use std::time::{Duration, Instant};

use tracer_common::counters::{DEVICE, Gpu, Head};

use super::aqlprofile::Packets;
use super::memory::Signal;
use super::program::Program;
use super::report;
use super::ring::{Entry, PrivateQueue};
use crate::process::Process;

pub struct Sampler {
    gpu: Gpu,
    interval: Duration,
    queue: PrivateQueue,
    /// The pass that is counting, and since when; `None` once the counters are stopped.
    running: Option<(usize, Instant)>,
    /// A sample that is on its way: its pass, its length and its packets.
    pending: Option<(usize, Duration, Packets)>,
    stopped: Signal,
}

impl Sampler {
    pub fn start(gpu: Gpu, interval: Duration, program: &mut Program) -> Option<Self> {
        let stopped = program.take_signal()?;
        let queue = PrivateQueue::create(gpu.agent)?;
        let is_started = queue.submit(&[program.enable, program.start(0)].map(Entry::plain));
        Some(Self {
            gpu,
            interval,
            queue,
            running: is_started.then(|| (0, Instant::now())),
            pending: None,
            stopped,
        })
    }

    pub fn tend(&mut self, process: &Process, program: &mut Program) {
        self.harvest(process, program);
        if self
            .running
            .is_some_and(|(_, since)| since.elapsed() >= self.interval)
        {
            self.sample(program, true);
        }
    }

    /// Takes a last sample, and says whether that is over.
    pub fn wind_down(&mut self, process: &Process, program: &mut Program) -> bool {
        self.harvest(process, program);
        self.sample(program, false);
        self.running.is_none() && self.pending.is_none()
    }

    /// The driver takes the queue off the GPU before this returns.
    pub fn destroy(self) {
        self.queue.destroy();
    }

    fn sample(&mut self, program: &mut Program, goes_on: bool) -> Option<()> {
        let (pass, since) = self.running.filter(|_| self.pending.is_none())?;
        let packets = program.take_packets(pass)?;
        let next = goes_on.then(|| ((pass + 1) % program.passes(), Instant::now()));
        let mut entries = packets.read_and_stop(&self.stopped);
        entries.extend(next.map(|(pass, _)| Entry::plain(program.start(pass))));
        if self.queue.submit(&entries) {
            (self.running, self.pending) = (next, Some((pass, since.elapsed(), packets)));
        } else {
            program.return_packets(pass, packets);
        }
        Some(())
    }

    fn harvest(&mut self, process: &Process, program: &mut Program) {
        if let Some((pass, elapsed, packets)) = self.pending.take_if(|_| self.stopped.has_fired()) {
            let head = Head {
                kind: DEVICE,
                elapsed_ns: elapsed.as_nanos() as u64,
                ..Head::default()
            };
            if process.capturing() {
                report(process, &program.record(head, &self.gpu, pass, &packets));
            }
            program.return_packets(pass, packets);
        }
    }
}
