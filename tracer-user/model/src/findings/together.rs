//! The conclusions that come of comparing ranks, on one host or across many.

use std::cmp::Reverse;
use std::sync::Arc;

use super::peer::Peer;
use super::{collectives, late_rank, straggler};
use crate::jobs::{self, Place};
use crate::snapshot::{CollectiveVerdict, CollectiveVerdicts, Finding, Snapshot};

/// Fills in the jobs, the ranks and the verdicts on collectives, and adds their findings to those
/// that each host has been given alone.
pub fn assess_together(hosts: &mut [&mut Snapshot], names_hosts: bool) {
    let all = jobs::among(hosts);
    all.iter()
        .for_each(|job| jobs::take_ranks_from_rccl(hosts, job));
    hosts.iter_mut().for_each(|host| jobs::fold_children(host));
    let described: Arc<[_]> = all
        .iter()
        .filter_map(|job| jobs::describe(hosts, job))
        .collect();

    let (mut hangs, mut findings) = (Vec::new(), Vec::<(Place, Finding)>::new());
    for job in &all {
        let peer = |&place: &Place| Peer {
            place,
            host: hosts[place.0],
            process: &hosts[place.0].processes[place.1],
            names_host: names_hosts,
        };
        let peers: Vec<_> = job.iter().map(peer).collect();
        let mut of_job = collectives::assess(&peers);
        let blamed = Vec::from_iter(of_job.iter_mut().flat_map(|it| it.findings.drain(..)));
        if blamed.is_empty() {
            // A verdict has weighed those whose communicators are known, and has cleared them.
            let is_open = |peer: &Peer| of_job.is_empty() || peer.process.communicators.is_none();
            findings.extend(straggler::among(&peers, is_open));
        }
        findings.extend(blamed);
        findings.extend(late_rank::among(&peers));
        hangs.extend(of_job);
    }
    hangs.sort_by_key(|it| {
        let verdict = &it.verdict;
        (
            verdict.past,
            verdict.cause,
            it.ending,
            Reverse(verdict.waiting.len()),
        )
    });

    for ((host, place), finding) in findings {
        let findings = &mut hosts[host].processes[place].findings;
        // A rank may keep many communicators waiting.
        if findings.iter().all(|it| it.kind != finding.kind) {
            findings.insert(
                findings.partition_point(|it| it.kind <= finding.kind),
                finding,
            );
        }
    }
    for hang in &hangs {
        note_in_hosts(hosts, &hang.verdict, &hang.waiters);
    }
    let collectives: Arc<[_]> = hangs.into_iter().map(|it| it.verdict).collect();
    for host in hosts {
        host.jobs = Arc::clone(&described);
        host.verdict = CollectiveVerdicts {
            collectives: Arc::clone(&collectives),
        };
    }
}

/// Tells each waiter what it waits in, and its host the verdict unless a process there has it.
fn note_in_hosts(hosts: &mut [&mut Snapshot], verdict: &CollectiveVerdict, waiters: &[Place]) {
    for &(host, place) in waiters {
        let all = hosts[host].processes[place]
            .communicators
            .iter_mut()
            .flatten();
        let own = all.filter(|it| it.communicator.id == verdict.communicator);
        for wait in own.filter_map(|it| it.communicator.waiting.as_mut()) {
            (wait.operation, wait.sequence) = (verdict.operation, verdict.sequence);
        }
    }
    let mut places: Vec<_> = waiters.iter().map(|it| it.0).collect();
    places.sort_unstable();
    places.dedup();
    for host in places {
        let host = &mut *hosts[host];
        let mut said = host.processes.iter().flat_map(|it| &it.findings);
        if !said.any(|it| verdict.text.starts_with(&it.text)) {
            let finding = Finding {
                past: verdict.past,
                ..collectives::kind_of(verdict.cause).saying(verdict.text.clone())
            };
            let place = host.findings.partition_point(|it| it.kind <= finding.kind);
            host.findings.insert(place, finding);
        }
    }
}
