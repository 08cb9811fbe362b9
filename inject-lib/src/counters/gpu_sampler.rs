//! Samples a whole GPU from a queue of our own.
//!
//! With one pass the counters run on, and a sample is the difference of two reads. With more,
//! each sample also stops them and starts the next pass.

use std::time::{Duration, Instant};

use tracer_common::counters::{DEVICE, GpuShape, ReadingHead, is_rdna3_or_later};

use super::bracketed::Bracketed;
use super::env::CounterEnv;
use super::gpu::GpuNode;
use super::producer::{self, AddedPacket};
use super::program::CounterProgram;
use crate::ffi::aqlprofile::Packets;
use crate::ffi::rocr::{Alive, OwnQueue};
use crate::output::CapturePhase;

pub struct GpuSampler {
    gpu: GpuShape,
    interval: Duration,
    queue: OwnQueue,
    /// The pass that is counting, and when it was started or last read; `None` once stopped.
    running: Option<(usize, Instant)>,
    pending: Option<Sample>,
    /// The output of the last read; empty if the counters were reset since.
    baseline: Vec<u64>,
    /// Of the window, when the last sample was harvested.
    phase: Option<CapturePhase>,
    /// When the SQ block may last have been blind to one of the process's queues.
    pub uncounted_at: Option<Instant>,
}

struct Sample {
    pass: usize,
    since: Instant,
    elapsed: Duration,
    packets: Packets,
    stops: bool,
}

impl GpuSampler {
    pub fn start(
        alive: Alive,
        node: &GpuNode,
        interval: Duration,
        program: &CounterProgram,
    ) -> Option<Self> {
        let queue = OwnQueue::create(alive, node.agent)?;
        producer::submit(alive, &queue, &[AddedPacket::in_turn(program.start(0))]);
        Some(Self {
            gpu: node.gpu,
            interval,
            queue,
            running: Some((0, Instant::now())),
            pending: None,
            baseline: Vec::new(),
            phase: None,
            uncounted_at: None,
        })
    }

    pub fn tend(&mut self, env: CounterEnv, program: &mut CounterProgram) {
        self.phase.get_or_insert(env.output.phase());
        self.harvest(env, program);
        if self
            .running
            .is_some_and(|(_, since)| since.elapsed() >= self.interval)
        {
            self.sample(env.alive, program, true);
        }
    }

    /// Takes a last sample, and says whether that is over.
    pub fn wind_down(&mut self, env: CounterEnv, program: &mut CounterProgram) -> bool {
        self.harvest(env, program);
        self.sample(env.alive, program, false);
        self.running.is_none() && self.pending.is_none()
    }

    pub fn destroy(self, env: CounterEnv) {
        if self.running.is_some() || self.pending.is_some() {
            env.lose_reading();
        }
        self.queue.destroy(env.alive);
    }

    fn sample(&mut self, alive: Alive, program: &mut CounterProgram, goes_on: bool) -> Option<()> {
        let (pass, since) = self.running.filter(|_| self.pending.is_none())?;
        let packets = program.take_packets(alive, pass)?;
        let next = goes_on.then(|| ((pass + 1) % program.passes(), Instant::now()));
        let read_alone = packets.read.filter(|_| goes_on && program.passes() == 1);
        let signal = self.queue.arm_signal(alive);
        let added = match read_alone {
            Some(read) => vec![AddedPacket::in_turn(read).publishing().signalling(signal)],
            None => {
                let mut added = producer::read_and_stop(&packets, signal);
                added.extend(next.map(|(pass, _)| AddedPacket::in_turn(program.start(pass))));
                added
            }
        };
        producer::submit(alive, &self.queue, &added);
        self.running = next;
        self.pending = Some(Sample {
            pass,
            since,
            elapsed: since.elapsed(),
            packets,
            stops: read_alone.is_none(),
        });
        Some(())
    }

    fn harvest(&mut self, env: CounterEnv, program: &mut CounterProgram) {
        let Some(sample) = self
            .pending
            .take_if(|_| self.queue.has_signalled(env.alive))
        else {
            return;
        };
        let totals = sample.packets.output.values(env.alive);
        let output = increase(&self.baseline, &totals, is_rdna3_or_later(self.gpu.gfx()));
        if output.is_none() {
            env.lose_reading();
        }
        // An interval in which the window opened or closed holds some of it.
        let phase = env.output.phase();
        let is_wanted = self.phase.replace(phase) != Some(phase) || phase == CapturePhase::Open;
        if let Some(output) = output.filter(|_| is_wanted) {
            let head = ReadingHead {
                kind: DEVICE,
                elapsed_ns: sample.elapsed.as_nanos() as u64,
                ..ReadingHead::default()
            };
            let with_sq = self.uncounted_at.is_none_or(|at| at < sample.since);
            env.report(&program.record(head, &self.gpu, sample.pass, &output, with_sq));
        }
        self.baseline = if sample.stops { Vec::new() } else { totals };
        program.return_packets(env.alive, sample.pass, sample.packets);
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
