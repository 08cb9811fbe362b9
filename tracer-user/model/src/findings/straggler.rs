//! The rank that differs from its peers, when most of them are stuck in one kernel.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Stretch, has_been_idle, is_active};
use super::peer::Peer;
use super::stall;
use super::words;
use crate::jobs::Place;
use crate::snapshot::{Finding, FindingKind, Process};
use hsatop_event::text::{self, counted};
use hsatop_event::{Exit, QueueState, is_communication};

fn stuck_in<'a>(peer: &Peer<'a>) -> Option<(&'a str, &'a QueueState)> {
    let queue = *stall::culprits(peer.process, peer.threshold_ns()).first()?;
    Some((queue.head_kernel.as_deref()?, queue))
}

/// Of those that `may_be_named`.
pub(super) fn among(job: &[Peer], may_be_named: impl Fn(&Peer) -> bool) -> Vec<(Place, Finding)> {
    let mut by_kernel = BTreeMap::<_, Vec<&Peer>>::new();
    for peer in job {
        if let Some((kernel, _)) = stuck_in(peer) {
            by_kernel.entry(kernel).or_default().push(peer);
        }
    }
    let Some((kernel, waiters)) = by_kernel.iter().max_by_key(|(_, waiters)| waiters.len()) else {
        return Vec::new();
    };
    let ages = waiters.iter().filter_map(|peer| stuck_in(peer));
    let age_ns = ages.map(|(_, queue)| queue.stalled_ns).min().unwrap_or(0);
    let began_ns = waiters[0].last_seen_ns() - i128::from(age_ns);
    // Two processes with one rank are of two jobs.
    let places = BTreeSet::from_iter(waiters.iter().map(|it| it.place));
    let ranks = BTreeSet::from_iter(waiters.iter().filter_map(|it| it.process.identity.rank));
    let is_odd = |peer: &&Peer| {
        !places.contains(&peer.place)
            && peer
                .process
                .identity
                .rank
                .is_none_or(|rank| !ranks.contains(&rank))
            && is_contemporary(peer, waiters[0])
            && peer.is_watched_until(began_ns)
    };
    let odd: Vec<_> = job.iter().filter(is_odd).collect();
    // Of two workers, one that waits points at the other; of two that wait, neither does.
    let are_workers = !ranks.is_empty() || is_communication(kernel);
    let is_majority = waiters.len() > odd.len()
        || (are_workers && waiters.len() == odd.len() && by_kernel.len() == 1);
    let past = waiters
        .iter()
        .all(|waiter| waiter.process.ended_ns.is_some());
    let have = match waiters.len() {
        _ if past => "had",
        1 => "has",
        _ => "have",
    };
    let peers = format!(
        "{} {have} been in {} for at least {}",
        counted(waiters.len() as u64, "peer"),
        words::name(kernel),
        text::duration(age_ns),
    );
    let finding = |peer: &Peer| {
        let text = format!(
            "{} {}, while {peers}.{}",
            peer.who(),
            difference(peer.process, kernel, peer.threshold_ns())?,
            crate::lines::where_it_stands(peer.process),
        );
        let finding = FindingKind::Straggler
            .saying(text)
            .at(crate::lines::standing_line(peer.process));
        Some((peer.place, Finding { past, ..finding }))
    };
    let named = odd
        .into_iter()
        .filter(|peer| is_majority && may_be_named(peer));
    named.filter_map(finding).collect()
}

/// Leaves out a process of an earlier or a later run under the same launcher.
fn is_contemporary(a: &Peer, b: &Peer) -> bool {
    let began_ns =
        |Peer { process, .. }: &Peer| process.identity.started_ns.unwrap_or(process.first_seen_ns);
    let outlived = |a: &Peer, b: &Peer| {
        a.process.ended_ns.is_none() || a.last_seen_ns() > b.wall_ns(began_ns(b))
    };
    outlived(a, b) && outlived(b, a)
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
