//! Whom the ranks that are stalled in a communicator are waiting for.
//!
//! Unequal counts alone mean nothing, as a host runs ahead of its GPU. They are compared only in a
//! communicator whose kernel has stood at the head of a queue for long.

mod roll_call;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::{BTreeMap, BTreeSet};

use self::roll_call::{Absence, EndOrder, RollCall};
use super::peer::Peer;
use crate::jobs::Place;
use crate::lines;
use crate::snapshot::{CollectiveVerdict, CommunicatorState, Finding, FindingKind, HangCause};

/// Of one job.
const MAX_VERDICTS: usize = 256;
/// Of one communicator.
const MAX_FINDINGS: usize = 64;

pub(super) struct Hang {
    pub(super) verdict: CollectiveVerdict,
    pub(super) waiters: Vec<Place>,
    /// Of the rank that it names, if that has ended.
    pub(super) ending: Option<EndOrder>,
    /// For those who are at fault.
    pub(super) findings: Vec<(Place, Finding)>,
}

/// One process's part in one communicator.
#[derive(Clone, Copy)]
struct Member<'a> {
    peer: Peer<'a>,
    state: &'a CommunicatorState,
}

type RollCalls<'a> = BTreeMap<&'a str, RollCall<'a>>;

pub(super) fn kind_of(cause: HangCause) -> FindingKind {
    match cause {
        HangCause::Mismatch => FindingKind::CollectiveMismatch,
        HangCause::Ended | HangCause::NotEntered | HangCause::Queued | HangCause::Idle => {
            FindingKind::Straggler
        }
        HangCause::Unseen
        | HangCause::AllEntered
        | HangCause::Unknown
        | HangCause::WaitsElsewhere => FindingKind::Stalled,
    }
}

pub(super) fn assess(job: &[Peer]) -> Vec<Hang> {
    let members = job.iter().flat_map(|&peer| {
        (peer.process.all_communicators()).map(move |state| Member { peer, state })
    });
    let stalled = members.clone().filter(|it| it.stalled_wait().is_some());
    let mut groups: BTreeMap<&str, Vec<_>> = stalled.map(|it| (it.id(), Vec::new())).collect();
    for member in members.clone() {
        groups
            .entry(member.id())
            .and_modify(|group| group.push(member));
    }
    let calls = groups
        .into_iter()
        .filter_map(|(id, group)| Some((id, RollCall::take(&group)?)));
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|(_, call)| (call.is_past(), !call.has_a_culprit()));
    let calls: RollCalls = calls.into_iter().take(MAX_VERDICTS).collect();
    let job_size = members.map(|it| it.state.communicator.size).max();
    let judge = |call: &RollCall| {
        let is_whole_job =
            Some(call.size) == job_size && call.has_the_jobs_ranks() && calls.len() == 1;
        judge(call, &calls, is_whole_job)
    };
    calls.values().map(judge).collect()
}

fn judge(call: &RollCall, calls: &RollCalls, is_whole_job: bool) -> Hang {
    let cause_of = |absence: &Absence| match absence {
        Absence::Ended | Absence::Gone | Absence::Left => HangCause::Ended,
        Absence::NotEntered => HangCause::NotEntered,
        Absence::OtherOperation(_) => HangCause::Mismatch,
        Absence::WaitsIn(other) if !call.has_an_idle_rank() && leads_to(calls, other, call.id) => {
            HangCause::Mismatch
        }
        Absence::WaitsIn(_) => HangCause::WaitsElsewhere,
        Absence::QueuedBehind(_) => HangCause::Queued,
        Absence::Idle => HangCause::Idle,
    };
    let mut absentees: Vec<_> = call
        .absentees
        .iter()
        .map(|it| (cause_of(&it.absence), it))
        .collect();
    absentees.sort_by_key(|it| (it.0, it.1.end_order()));
    let sentences = wording::Sentences { call, is_whole_job };
    let (cause, text) = match absentees.split_first() {
        Some((&(cause, first), others)) => {
            let others = Vec::from_iter(others.iter().map(|it| it.1));
            (
                cause,
                sentences.about(first, cause) + &sentences.also_missing(&others),
            )
        }
        None if !call.unseen.is_empty() => (HangCause::Unseen, sentences.some_unseen()),
        None if call.have_all_entered => (HangCause::AllEntered, sentences.all_entered()),
        None => (HangCause::Unknown, sentences.nobody_in_particular()),
    };
    let at_fault = absentees
        .iter()
        .filter(|it| it.0 != HangCause::WaitsElsewhere);
    let findings = at_fault
        .take(MAX_FINDINGS)
        .filter_map(|&(cause, absentee)| {
            let peer = Some(absentee.member.peer)
                .filter(|_| !matches!(absentee.absence, Absence::Gone))?;
            let finding = Finding {
                past: call.is_past(),
                ..kind_of(cause).saying(sentences.about(absentee, cause))
            };
            Some((peer.place, finding.at(lines::standing_line(peer.process))))
        });
    let (operation, sequence) = match absentees.first().map(|it| &it.1.lacking[..]) {
        Some(&[only]) => Some(only),
        _ => None,
    }
    .unzip();
    Hang {
        ending: absentees.first().and_then(|it| it.1.end_order()),
        findings: findings.collect(),
        waiters: call.waiters.iter().map(|it| it.peer.place).collect(),
        verdict: CollectiveVerdict {
            communicator: call.id.into(),
            size: call.size,
            cause,
            operation,
            sequence,
            text,
            stalled_ns: call.stalled_ns,
            waiting: call.waiters.iter().map(Member::rank).collect(),
            absent: call.absentees.iter().map(|it| it.rank).collect(),
            unseen: call.unseen.clone(),
            past: call.is_past(),
        },
    }
}

/// Whether the ranks in `from` wait, through any others, for one that waits in `to`.
fn leads_to(calls: &RollCalls, from: &str, to: &str) -> bool {
    let (mut visited, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(id) = next.pop() {
        if id == to {
            return true;
        }
        if let Some(call) = calls
            .get(id)
            .filter(|it| !it.has_an_idle_rank() && visited.insert(id))
        {
            next.extend(call.absentees.iter().filter_map(|it| match it.absence {
                Absence::WaitsIn(other) => Some(other),
                _ => None,
            }));
        }
    }
    false
}
