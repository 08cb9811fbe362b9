//! Finding out that probes are gone, and putting them back.

use anyhow::Result;

use super::Probes;
use crate::source::probe::handover::Counter;
use crate::source::probe::health::Symptoms;
use crate::source::probe::kernel::Outage;
use hsatop_event::Pid;

const DOORBELLS: [&str; 2] = ["hsa_signal_store_screlease", "hsa_signal_store_relaxed"];

impl Probes {
    pub(crate) fn symptoms(&mut self, pid: Pid, packets: Option<u64>) -> Option<Symptoms> {
        let (subject, placement) = (self.subjects.get_mut(&pid)?, &self.placement);
        let filter = &placement.filter;
        let is_probed = |name| filter.names(name) || filter.counts(name) && !placement.is_sparing();
        let is_launch_probed = DOORBELLS.into_iter().all(is_probed)
            && subject.counter == Counter::Probes
            && !subject.sampling.has_gap();
        let windows = subject.sampling.groups.each_ref();
        let windows = windows.map(|group| !group.windows.is_empty());
        let usage = self.kernel.maps.usage(pid);
        let health = &mut subject.health;
        Some(health.check(packets, usage.as_ref(), windows, is_launch_probed))
    }

    /// `None` if its memory cannot be read now.
    pub(crate) fn lacks_breakpoints(&mut self, pid: Pid) -> Option<bool> {
        let subject = self.subjects.get_mut(&pid)?;
        let (addresses, bare): (_, Vec<u64>) =
            self.placement.breakpoints(subject).into_iter().unzip();
        // Anything else is a breakpoint, or is no longer the runtime.
        let words = subject.words(addresses)?;
        Some(words.iter().zip(&bare).any(|(word, bare)| word == bare))
    }

    pub(crate) fn note_outage(&mut self, pid: Pid, outage: Outage) {
        if let Some(subject) = self.subjects.get_mut(&pid) {
            subject.note_outage(outage, self.kernel.maps.usage(pid).as_ref());
            subject.write_control(&mut self.kernel.maps);
        }
    }

    /// Places again the shared links, and those of one process or of all. The kernel then writes
    /// each breakpoint that a process lacks.
    pub(crate) fn renew(&mut self, only: Option<Pid>) -> Result<()> {
        for subject in self.subjects.values_mut() {
            // After a long stop, the id of one that has ended may be another's.
            let is_alive = subject.process.as_ref().is_some_and(|it| it.is_alive());
            if is_alive && only.is_none_or(|pid| pid == subject.pid) {
                subject.doubt_links();
            }
        }
        self.placement.doubt_shared();
        self.placement.place_all(&mut self.subjects)
    }
}
