//! Which processes of a host work together.

use std::collections::{BTreeMap, HashMap};

use crate::snapshot::{Job, Process};
use hsatop_event::Pid;

/// Peers have the same nearest launcher, and either ranks or the same program.
pub fn among(processes: &[Process]) -> Vec<Job> {
    fn peer_key(process: &Process) -> (Option<&str>, Option<&str>) {
        let identity = &process.identity;
        (
            identity.slurm_job.as_deref(),
            identity.rank.is_none().then_some(&identity.comm),
        )
    }
    let members = || {
        processes
            .iter()
            .enumerate()
            .filter(|(_, process)| uses_a_gpu(process))
    };
    let mut descendants = HashMap::<_, u32>::new();
    for (_, process) in members() {
        for ancestor in &process.identity.ancestors {
            *descendants
                .entry((ancestor.pid, peer_key(process)))
                .or_default() += 1;
        }
    }
    let mut jobs = BTreeMap::<(Pid, _), Vec<_>>::new();
    for (place, process) in members() {
        let mut keys = process
            .identity
            .ancestors
            .iter()
            .map(|ancestor| (ancestor.pid, peer_key(process)));
        if let Some(key) = keys.find(|key| descendants[key] > 1) {
            jobs.entry(key).or_default().push(place);
        }
    }
    let job = |((launcher, _), members)| Job { launcher, members };
    jobs.into_iter().map(job).collect()
}

/// A launcher or a data loader has the runtime mapped too, and is nobody's peer.
fn uses_a_gpu(process: &Process) -> bool {
    !process.queues.is_empty() || process.packets > Some(0)
}
