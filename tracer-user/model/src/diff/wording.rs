//! A diff in sentences: how much faster or slower B is, then what made it so.

use super::{Diff, Growth, NOTABLE_SHARE, Side, step_times_ns};
use crate::findings::words::short_name;
use crate::selection::OF_OTHER_GPUS_TOO;
use hsatop_event::text::{self, signed_duration};

pub(super) fn summary(diff: &Diff) -> String {
    let is_faster =
        diff.shrank != Growth::Neither && (diff.grew == Growth::Neither || diff.speedup > 1.0);
    let (changed, verb) = if is_faster {
        (diff.shrank, "shrank")
    } else {
        (diff.grew, "grew")
    };
    let lead = match changed {
        Growth::Kernels => format!("The kernels {verb}"),
        Growth::Gaps => format!("The gaps between kernels {verb}"),
        Growth::Both => format!("Both the kernels and the gaps between them {verb}"),
        Growth::Neither => {
            "Neither the kernels nor the gaps between them changed notably".to_owned()
        }
    };
    let (kernels, gaps) = (
        signed_duration(diff.kernels_added_ns),
        signed_duration(diff.gaps_added_ns),
    );
    let mut sentences = vec![
        speed(diff),
        format!("{lead}: kernels {kernels}, gaps {gaps}."),
    ];
    let moved = if is_faster { "saved" } else { "added" };
    let of_groups =
        most(&diff.groups, is_faster).and_then(|it| Some((it.name.clone(), it.added_ns?)));
    let of_kernels =
        most(&diff.kernels, is_faster).and_then(|it| Some((short_name(&it.name), it.added_ns?)));
    if let (Growth::Kernels | Growth::Both, Some((name, ns))) = (changed, of_groups.or(of_kernels))
    {
        sentences.push(format!(
            "Most was {moved} by {name} ({}).",
            signed_duration(ns)
        ));
    }
    if let (Growth::Gaps | Growth::Both, Some(most)) = (changed, most(&diff.gaps, is_faster)) {
        sentences.push(format!(
            "Of the gaps, most was {moved} between {} and {} ({}{}, {}).",
            short_name(&most.before),
            short_name(&most.after),
            if most.estimated { "about " } else { "" },
            signed_duration(most.added_ns),
            text::in_words(most.cause),
        ));
    }
    sentences.extend(caveats(diff));
    sentences.join(" ")
}

/// Of changes with the most time added first.
fn most<T>(changes: &[T], is_faster: bool) -> Option<&T> {
    if is_faster {
        changes.last()
    } else {
        changes.first()
    }
}

fn speed(diff: &Diff) -> String {
    let percent = |ratio: f64| text::percent(ratio - 1.0);
    let claim = match diff.speedup {
        ratio if (ratio - 1.0).abs() < NOTABLE_SHARE / 2.0 => "B is about as fast as A".to_owned(),
        ratio @ 2.0.. => format!("B is {ratio:.1} times as fast as A"),
        ratio @ 1.0.. => format!("B is {} faster than A", percent(ratio)),
        ratio @ 0.5.. => format!("B takes {} longer than A", percent(1.0 / ratio)),
        ratio => format!("B takes {:.1} times as long as A", 1.0 / ratio),
    };
    match step_times_ns(&diff.a, &diff.b).map(|times| times.map(text::duration)) {
        Some([a, b]) => format!("{claim}: a step takes {b}, against {a}."),
        None => format!("{claim}."),
    }
}

fn caveats(
    Diff {
        a, b, work_ratio, ..
    }: &Diff,
) -> impl Iterator<Item = String> {
    let scaled = ((work_ratio - 1.0).abs() >= 0.0005).then(|| {
        format!("B did {work_ratio:.3} times the work of A, and is compared with A scaled to that.")
    });
    let shared_ns = (a.end_ns.min(b.end_ns)).saturating_sub(a.start_ns.max(b.start_ns));
    let overlap = (a.path == b.path && shared_ns > 0).then(|| {
        format!(
            "A and B overlap for {} of one recording, which hides a change: narrow the windows.",
            text::duration(shared_ns)
        )
    });
    let is_partial = |side: &Side| side.filtered || side.dispatches_is_lower_bound;
    let partial = (is_partial(a) || is_partial(b)).then(|| {
        "Some dispatches were lost or left out, so gaps need not be idle time.".to_owned()
    });
    let sampled = (a.dispatches_estimated || b.dispatches_estimated)
        .then(|| "Timing was sampled, so counts, totals and gaps are estimates.".to_owned());
    let untimed_shares = [a, b].map(|side| side.untimed as f64 / side.dispatches as f64);
    let untimed = (untimed_shares.iter().any(|&it| it >= NOTABLE_SHARE)).then(|| {
        let [a, b] = untimed_shares.map(text::percent);
        format!(
            "{a} of A's dispatches and {b} of B's have no times, so a change in them may not show."
        )
    });
    let other_gpus =
        (a.has_unchosen_gpus || b.has_unchosen_gpus).then(|| OF_OTHER_GPUS_TOO.to_owned());
    [scaled, overlap, partial, untimed, sampled, other_gpus]
        .into_iter()
        .flatten()
}
