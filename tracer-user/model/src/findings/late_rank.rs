//! The rank that is last to enter nearly every collective.
//!
//! A collective ends at about the same time on all its ranks, so the one whose kernel is shortest
//! came last. That needs no common clock.

use std::collections::BTreeMap;

use super::peer::Peer;
use super::words::{self, tense};
use crate::jobs::Place;
use crate::snapshot::{CollectiveTotals, Finding, FindingKind};
use hsatop_event::Operation;
use hsatop_event::text::{self, counted};

const FEWEST_COMPARED: u64 = 20;
const LAST_IN: f64 = 0.8;
/// Of the others' time.
const LEAST_COST: f64 = 0.05;

type Measured<'a> = (Peer<'a>, &'a CollectiveTotals);

pub(super) fn among(job: &[Peer]) -> Vec<(Place, Finding)> {
    let mut groups = BTreeMap::<_, Vec<Measured>>::new();
    for &peer in job {
        // The root of a broadcast or a reduce may end before the others have begun.
        let awaits_all = |it: &&CollectiveTotals| {
            !matches!(it.operation, Operation::Broadcast | Operation::Reduce)
        };
        for totals in peer.process.collectives.iter().filter(awaits_all) {
            if let Some(id) = totals
                .communicator
                .as_deref()
                .filter(|_| !totals.sampled_ns.is_empty())
            {
                groups
                    .entry((id, totals.operation))
                    .or_default()
                    .push((peer, totals));
            }
        }
    }
    let mut late: Vec<_> = groups
        .iter()
        .filter_map(|(key, group)| last_of(key.0, group))
        .collect();
    late.sort_by(|a, b| b.0.total_cmp(&a.0));
    late.into_iter().map(|it| it.1).collect()
}

/// With the share of the others' time that it costs.
fn last_of(id: &str, group: &[Measured]) -> Option<(f64, (Place, Finding))> {
    let (first, first_totals) = group.first()?;
    let mut communicators = first.process.all_communicators().map(|it| &it.communicator);
    let size = communicators.find(|it| *it.id == *id)?.size as usize;
    // The last of those that are measured may be waiting for one that is not.
    (size == group.len() && size > 1).then_some(())?;

    // For each rank: how often it was last, and how long the others then waited for it in all.
    let (mut compared, mut tallies) = (0_u64, vec![(0_u64, 0.0); size]);
    for sequence in first_totals.sampled_ns.keys() {
        let times = group
            .iter()
            .map(|it| it.1.sampled_ns.get(sequence).copied());
        let Some(times) = times.collect::<Option<Vec<_>>>() else {
            continue;
        };
        let (last, &shortest_ns) = times.iter().enumerate().min_by_key(|it| it.1)?;
        compared += 1;
        tallies[last].0 += 1;
        tallies[last].1 += times
            .iter()
            .map(|ns| (ns - shortest_ns) as f64)
            .sum::<f64>();
    }
    let (last, &(times_last, waited_ns)) = tallies.iter().enumerate().max_by_key(|it| it.1.0)?;
    let (peer, totals) = group[last];
    let share_last = times_last as f64 / compared as f64;
    let each_ns = waited_ns / (size - 1) as f64 / compared as f64;
    let sampled_span_ns = peer.process.gpu_time.as_ref()?.sampled_span_ns;
    let span_ns = sampled_span_ns.or(peer.process.budget.as_ref().map(|it| it.span_ns))?;
    let cost = (each_ns * totals.count as f64 / span_ns as f64).min(1.0);
    (compared >= FEWEST_COMPARED && share_last >= LAST_IN && cost >= LEAST_COST).then_some(())?;

    let line = peer
        .process
        .site(totals.site)
        .and_then(|it| it.text.as_deref());
    let text = format!(
        "{} {} the last to enter {} of {compared} {}s compared{}. That {} the other {} about {} in \
         each, or {} of the time.",
        peer.who(),
        tense(peer.process, "is", "was"),
        text::percent(share_last),
        totals.operation,
        line.map(|it| format!(", at {}", words::name(it)))
            .unwrap_or_default(),
        tense(peer.process, "costs", "cost"),
        counted(size as u64 - 1, "rank"),
        text::duration(each_ns as u64),
        text::percent(cost),
    );
    let finding = Finding {
        past: peer.process.ended_ns.is_some(),
        ..FindingKind::LateRank
            .saying(text)
            .at(line.map(str::to_owned))
    };
    Some((cost, (peer.place, finding)))
}
