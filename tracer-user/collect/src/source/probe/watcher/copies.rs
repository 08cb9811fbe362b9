//! Copies that the probes saw begin, and whose completion signals have not fired.

use tracer_common::hsa::signal;
use tracer_common::probe::{AGENT_BYTES, CopyCall};

use super::Watcher;
use crate::source::probe::process::ProbedProcess;
use hsatop_event::{Direction, Event, GpuInfo, Kind, Pid, UnfinishedCopies, UnfinishedCopy};
use hsatop_system::clock::now_ns;
use hsatop_target::rocr::GpuAgent;

#[derive(Default)]
pub(in crate::source::probe) struct ProbedCopies {
    /// Those that began before this have been looked at.
    checked_until_ns: u64,
    unfinished: Vec<UnfinishedCopy>,
}

impl Watcher {
    pub(super) fn report_copies(&mut self, pid: Pid) {
        let Some(probes) = &mut self.probes else {
            return;
        };
        let Some((usage, probed)) =
            (probes.bpf.maps.usage(pid)).zip(probes.processes.get_mut(&pid))
        else {
            return;
        };
        let had_any = !probed.copies.unfinished.is_empty();
        follow(probed, &usage.latest_copies, &self.config.gpus);
        let copies = probed.copies.unfinished.clone();
        if had_any || !copies.is_empty() {
            let kind = Kind::UnfinishedCopies(UnfinishedCopies { copies });
            self.events.push(Event::of_process(now_ns(), pid, kind));
        }
    }
}

fn follow(probed: &mut ProbedProcess, latest: &[CopyCall], gpus: &[GpuInfo]) -> Option<()> {
    let until_ns = now_ns().saturating_sub(UnfinishedCopies::LEAST_AGE_NS);
    let unchecked = probed.copies.checked_until_ns + 1..=until_ns;
    // A signal that a later copy has taken has fired for the earlier one.
    let is_latest = |signal, time_ns| {
        !(latest.iter()).any(|later| later.signal == signal && later.time_ns > time_ns)
    };
    let mut new: Vec<_> = (latest.iter())
        .filter(|it| unchecked.contains(&it.time_ns) && is_latest(it.signal, it.time_ns))
        .collect();
    new.sort_by_key(|call| call.time_ns);
    let mut copies = probed.copies.unfinished.clone();
    let signals = (copies.iter().map(|it| it.signal)).chain(new.iter().map(|it| it.signal));
    let places: Vec<_> = (signals.map(|it| it.wrapping_add(signal::VALUE as u64))).collect();
    if !places.is_empty() {
        let mut are_pending = probed.words(places)?.into_iter().map(|it| it as i64 > 0);
        copies.retain(|it| are_pending.next() == Some(true) && is_latest(it.signal, it.submit_ns));
        new.retain(|_| are_pending.next() == Some(true));
    }
    new.truncate(UnfinishedCopies::MAX_LISTED - copies.len());
    for call in new {
        copies.push(describe(probed, call, gpus)?);
    }
    probed.copies = ProbedCopies {
        checked_until_ns: until_ns,
        unfinished: copies,
    };
    Some(())
}

fn describe(
    probed: &mut ProbedProcess,
    call: &CopyCall,
    gpus: &[GpuInfo],
) -> Option<UnfinishedCopy> {
    let mut agent = |address: u64| {
        let places = (0..AGENT_BYTES as u64).step_by(8);
        let words = probed.words(places.map(|at| address.wrapping_add(at)).collect())?;
        Some(GpuAgent::from_words(address, &words.try_into().ok()?))
    };
    let (source, destination) = (agent(call.source_agent)?, agent(call.destination_agent)?);
    // Two agents that do not read as GPUs are more likely of a layout that we do not know.
    let is_gpu = |end: Option<GpuAgent>| source.or(destination).map(|_| end.is_some());
    Some(UnfinishedCopy {
        direction: Direction::between(is_gpu(source), is_gpu(destination)),
        bytes: call.bytes,
        source_gpu: source.and_then(|agent| agent.index(gpus)),
        destination_gpu: destination.and_then(|agent| agent.index(gpus)),
        submit_ns: call.time_ns,
        signal: call.signal,
    })
}
