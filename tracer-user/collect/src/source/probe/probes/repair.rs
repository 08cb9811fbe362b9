//! Finding out that probes are gone, and putting them back.

use anyhow::Result;

use super::Probes;
use crate::source::probe::bpf::Outage;
use crate::source::probe::handover::CountedBy;
use crate::source::probe::health::Symptoms;
use crate::source::probe::process::ProbedProcess;
use hsatop_event::Pid;
use hsatop_target::Target;

const DOORBELLS: [&str; 2] = ["hsa_signal_store_screlease", "hsa_signal_store_relaxed"];

impl Probes {
    pub(crate) fn symptoms(&mut self, pid: Pid, packets: Option<u64>) -> Option<Symptoms> {
        let (probed, placement) = (self.processes.get_mut(&pid)?, &self.placement);
        let filter = &placement.filter;
        let is_probed =
            |name| filter.names(name) || filter.counts(name) && !placement.lacks_multi_links();
        let is_launch_probed = DOORBELLS.into_iter().all(is_probed)
            && probed.counter == CountedBy::Probes
            && !probed.sampling.has_gap();
        let windows = probed.sampling.groups.each_ref();
        let windows = windows.map(|group| !group.windows.is_empty());
        let usage = self.bpf.maps.usage(pid);
        let health = &mut probed.health;
        Some(health.check(packets, usage.as_ref(), windows, is_launch_probed))
    }

    /// `None` if its memory cannot be read now.
    pub(crate) fn lacks_breakpoints(&mut self, pid: Pid) -> Option<bool> {
        let probed = self.processes.get_mut(&pid)?;
        let (addresses, bare): (_, Vec<u64>) =
            self.placement.breakpoints(probed).into_iter().unzip();
        // Anything else is a breakpoint, or is no longer the runtime.
        let words = probed.words(addresses)?;
        Some(words.iter().zip(&bare).any(|(word, bare)| word == bare))
    }

    pub(crate) fn note_outage(&mut self, pid: Pid, outage: Outage) {
        if let Some(probed) = self.processes.get_mut(&pid) {
            probed.note_outage(outage, self.bpf.maps.usage(pid).as_ref());
            probed.write_control(&mut self.bpf.maps);
        }
    }

    /// Places the process's links again. Linux then writes each breakpoint that it lacks.
    pub(crate) fn renew(&mut self, pid: Pid) -> Result<()> {
        // After a long stop, the id of one that has ended may be another's.
        let is_alive = |it: &&mut ProbedProcess| it.target.as_ref().is_some_and(Target::is_alive);
        let Some(probed) = self.processes.get_mut(&pid).filter(is_alive) else {
            return Ok(());
        };
        probed.mark_links_stale();
        self.placement.place(probed)
    }
}
