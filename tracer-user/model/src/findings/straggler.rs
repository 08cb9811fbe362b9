//! The rank that differs from its peers, when most of them are stuck in one kernel.

use std::collections::{BTreeMap, HashMap};

use super::history::{Stretch, has_been_idle, is_active};
use super::stall;
use super::words;
use crate::snapshot::{Finding, FindingKind, Job, Process, Snapshot};
use hsatop_event::text::{self, counted};
use hsatop_event::{Exit, QueueState};

/// A process, and its place in the snapshot.
type Member<'a> = (usize, &'a Process);

/// By place in the snapshot's processes.
pub(super) fn among(snapshot: &Snapshot, threshold_ns: u64) -> HashMap<usize, Finding> {
    let of_job = |job: &Job| {
        let member = |&place: &usize| (place, &snapshot.processes[place]);
        let members: Vec<_> = job.members.iter().map(member).collect();
        of_job(&members, threshold_ns)
    };
    snapshot.jobs.iter().flat_map(of_job).collect()
}

fn stuck_in(process: &Process, threshold_ns: u64) -> Option<(&str, &QueueState)> {
    let queue = *stall::culprits(process, threshold_ns).first()?;
    Some((queue.head_kernel.as_deref()?, queue))
}

fn of_job(job: &[Member], threshold_ns: u64) -> Vec<(usize, Finding)> {
    let mut by_kernel = BTreeMap::<_, Vec<Member>>::new();
    for &member in job {
        if let Some((kernel, _)) = stuck_in(member.1, threshold_ns) {
            by_kernel.entry(kernel).or_default().push(member);
        }
    }
    let Some((kernel, waiters)) = by_kernel.iter().max_by_key(|(_, waiters)| waiters.len()) else {
        return Vec::new();
    };
    let is_odd = |(place, process): &&Member| {
        waiters
            .iter()
            .all(|(other, waiter)| other != place && !has_same_rank(process, waiter))
            && is_contemporary(process, waiters[0].1)
    };
    let odd: Vec<_> = job.iter().filter(is_odd).collect();
    let is_ranked = waiters[0].1.identity.rank.is_some();
    // Of two ranks, one that waits points at the other; of two that wait, neither does.
    let is_majority = waiters.len() > odd.len()
        || (is_ranked && waiters.len() == odd.len() && by_kernel.len() == 1);
    let ages = waiters
        .iter()
        .filter_map(|(_, process)| stuck_in(process, threshold_ns));
    let age = text::duration(ages.map(|(_, queue)| queue.stalled_ns).min().unwrap_or(0));
    let past = waiters.iter().all(|(_, waiter)| waiter.ended_ns.is_some());
    let have = match waiters.len() {
        _ if past => "had",
        1 => "has",
        _ => "have",
    };
    let peers = format!(
        "{} {have} been in {} for at least {age}",
        counted(waiters.len() as u64, "peer"),
        words::name(kernel)
    );
    let finding = |&(place, process): &Member| {
        let text = format!(
            "{} {}, while {peers}.{}",
            who(process),
            difference(process, kernel, threshold_ns)?,
            crate::lines::where_it_stands(process),
        );
        let finding = FindingKind::Straggler
            .saying(text)
            .at(crate::lines::standing_line(process));
        Some((place, Finding { past, ..finding }))
    };
    odd.into_iter()
        .filter(|_| is_majority)
        .filter_map(finding)
        .collect()
}

/// Then they are of two jobs.
fn has_same_rank(a: &Process, b: &Process) -> bool {
    a.identity.rank.is_some() && a.identity.rank == b.identity.rank
}

/// Leaves out a process of an earlier or a later run under the same launcher.
fn is_contemporary(process: &Process, peer: &Process) -> bool {
    let began_ns = |process: &Process| process.identity.started_ns.unwrap_or(process.first_seen_ns);
    let outlived =
        |a: &Process, b: &Process| a.ended_ns.is_none_or(|ended_ns| ended_ns > began_ns(b));
    outlived(process, peer) && outlived(peer, process)
}

fn who(process: &Process) -> String {
    match process.identity.rank {
        Some(rank) => format!("Rank {rank}"),
        None => format!("Process {}", process.pid),
    }
}

/// `None` for one that may be just about to join its peers, or is no part of their work.
fn difference(process: &Process, kernel: &str, threshold_ns: u64) -> Option<String> {
    let is_ranked = process.identity.rank.is_some();
    if process.ended_ns.is_some() {
        return (is_ranked || process.exit != Some(Exit::Code(0))).then(|| "has ended".to_owned());
    }
    if let Some(queue) = stall::culprits(process, threshold_ns).first() {
        let head = queue
            .head_kernel
            .as_deref()
            .map_or("a packet that is no kernel".into(), words::name);
        return Some(format!("is stuck in {head}"));
    }
    let mut heads = process
        .queues
        .iter()
        .filter_map(|queue| queue.state.head_kernel.as_deref());
    if heads.any(|head| head == kernel) {
        return None;
    }
    if has_been_idle(process, threshold_ns / 2) {
        return Some("has not submitted: its queues are empty".to_owned());
    }
    let is_working = Stretch::last(process, 1).any(is_active);
    (is_ranked && is_working).then(|| "is still busy with other work".to_owned())
}
