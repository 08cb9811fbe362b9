//! Samples a whole GPU from a queue of our own.
//!
//! With one pass the counters run on, and a sample is the difference of two reads. With more,
//! each sample also stops them and starts the next pass.

use std::time::{Duration, Instant};

use tracer_common::counters::{DEVICE, Gpu, Head, is_rdna3_or_later};

use super::aqlprofile::Packets;
use super::memory::Signal;
use super::program::Program;
use super::ring::{Entry, PrivateQueue};
use super::{lose, report};
use crate::process::Process;

pub struct Sampler {
    gpu: Gpu,
    interval: Duration,
    queue: PrivateQueue,
    /// The pass that is counting, and when it was started or last read; `None` once stopped.
    running: Option<(usize, Instant)>,
    pending: Option<Sample>,
    /// The output of the last read; empty if the counters were reset since.
    baseline: Vec<u64>,
    has_read: Signal,
}

struct Sample {
    pass: usize,
    elapsed: Duration,
    packets: Packets,
    stops: bool,
}

impl Sampler {
    pub fn start(gpu: Gpu, interval: Duration, program: &mut Program) -> Option<Self> {
        let has_read = program.take_signal()?;
        let queue = PrivateQueue::create(gpu.agent)?;
        let is_started = queue.submit(&[program.enable, program.start(0)].map(Entry::plain));
        Some(Self {
            gpu,
            interval,
            queue,
            running: is_started.then(|| (0, Instant::now())),
            pending: None,
            baseline: Vec::new(),
            has_read,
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
    pub fn destroy(self, process: &Process) {
        if self.running.is_some() || self.pending.is_some() {
            lose(process);
        }
        self.queue.destroy();
    }

    fn sample(&mut self, program: &mut Program, goes_on: bool) -> Option<()> {
        let (pass, since) = self.running.filter(|_| self.pending.is_none())?;
        let packets = program.take_packets(pass)?;
        let next = goes_on.then(|| ((pass + 1) % program.passes(), Instant::now()));
        let read_alone = packets.read.filter(|_| goes_on && program.passes() == 1);
        let entries = match read_alone {
            Some(read) => vec![Entry::publishing(read, &self.has_read)],
            None => {
                let start = next.map(|(pass, _)| Entry::plain(program.start(pass)));
                packets
                    .read_and_stop(&self.has_read)
                    .into_iter()
                    .chain(start)
                    .collect()
            }
        };
        if self.queue.submit(&entries) {
            self.running = next;
            self.pending = Some(Sample {
                pass,
                elapsed: since.elapsed(),
                packets,
                stops: read_alone.is_none(),
            });
        } else {
            program.return_packets(pass, packets);
        }
        Some(())
    }

    fn harvest(&mut self, process: &Process, program: &mut Program) {
        let Some(sample) = self.pending.take_if(|_| self.has_read.has_fired()) else {
            return;
        };
        let totals = sample.packets.output.values();
        let output = increase(&self.baseline, &totals, is_rdna3_or_later(self.gpu.gfx()));
        if output.is_none() {
            lose(process);
        }
        if let Some(output) = output.filter(|_| process.capturing()) {
            let head = Head {
                kind: DEVICE,
                elapsed_ns: sample.elapsed.as_nanos() as u64,
                ..Head::default()
            };
            report(
                process,
                &program.record(head, &self.gpu, sample.pass, &output),
            );
        }
        self.baseline = if sample.stops { Vec::new() } else { totals };
        program.return_packets(sample.pass, sample.packets);
    }
}

/// `None` if a counter went back and cannot have wrapped: someone else has reset it.
fn increase(baseline: &[u64], totals: &[u64], has_narrow_counters: bool) -> Option<Vec<u64>> {
    let since = |(word, &now): (usize, &u64)| {
        let before = baseline.get(word).copied().unwrap_or(0);
        let could_wrap = has_narrow_counters && before <= u32::MAX.into();
        now.checked_sub(before)
            .or_else(|| could_wrap.then(|| (1 << 32) + now - before))
    };
    totals.iter().enumerate().map(since).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_goes_back_has_wrapped_only_if_it_is_narrow() {
        let (before, now) = ([5, u32::MAX.into()], [7, 2]);
        assert_eq!(increase(&before, &now, true), Some(vec![2, 3]));
        assert_eq!(increase(&before, &now, false), None);
    }
}
