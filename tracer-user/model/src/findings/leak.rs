//! Memory, or a number of signals, that keeps growing.
//!
//! A window of history is cut into parts, and the least that the process held in each is compared
//! with the part before. Churn does not move that floor, and a warm-up or a cache flattens it.

use std::collections::HashMap;

use super::history::is_active;
use super::words::{self, tense};
use crate::snapshot::{AllocationGroup, Finding, FindingKind, HistoryPoint, Process};
use hsatop_event::SECOND_NS;
use hsatop_event::text::{self, counted};

/// The longer ones are for jobs whose steps are slow.
const WINDOWS_NS: [u64; 5] = [
    7 * SECOND_NS,
    15 * SECOND_NS,
    30 * SECOND_NS,
    90 * SECOND_NS,
    280 * SECOND_NS,
];
/// Growth over a shorter time may be the loading of a model, and needs more evidence.
const SELF_EVIDENT_NS: u64 = 30 * SECOND_NS;
const PARTS: u64 = 5;
const LEAST_GROWTH_BYTES: u64 = 1 << 20;
/// Most programs' heaps creep up a little.
const LEAST_HOST_GROWTH_BYTES: u64 = 8 << 20;
const LEAST_SIGNALS: u64 = 100;
/// The last rise must be this share of the mean one, or the growth is levelling off.
const LEAST_LAST_RISE: f64 = 0.4;
const TOLERATED_PAUSE_NS: u64 = 3 * SECOND_NS;
const MAX_FRAMES_NAMED: usize = 2;

struct Growth<'a> {
    bytes: u64,
    /// The time over which it grew by that much.
    over_ns: u64,
    parts: Vec<&'a [HistoryPoint]>,
}

impl Growth<'_> {
    fn per_minute(&self) -> f64 {
        self.bytes as f64 / self.over_ns as f64 * 60e9
    }
}

pub(super) fn assess(process: &Process) -> Vec<Finding> {
    let lasting = || WINDOWS_NS.into_iter().filter(|&it| it >= SELF_EVIDENT_NS);
    let of_gpu = lasting().find_map(|window_ns| match traced(process, window_ns) {
        Some([claim, evidence]) => Some(format!("{claim}: {evidence}.")),
        None => by_the_driver(process, window_ns),
    });
    let early = || {
        let [claim, evidence] = WINDOWS_NS.into_iter().find_map(|it| traced(process, it))?;
        let text = format!("{claim}, too briefly to rule out a warm-up: {evidence}.");
        Some(FindingKind::Growing.saying(text))
    };
    let note = of_gpu.is_none().then(early).flatten();
    // Pinned memory is both the runtime's and the host's.
    let of_memory = of_gpu.or_else(|| lasting().find_map(|it| on_the_host(process, it)));
    let leaks = of_memory
        .into_iter()
        .chain(lasting().find_map(|it| signals(process, it)));
    leaks
        .map(|text| FindingKind::Leak.saying(text))
        .chain(note)
        .collect()
}

fn on_the_host(process: &Process, window_ns: u64) -> Option<String> {
    let growth = growth(&process.history, window_ns, LEAST_HOST_GROWTH_BYTES, |it| {
        it.private_bytes
    })?;
    let now = text::bytes(process.history.last()?.private_bytes?);
    Some(format!(
        "{}, to {now}.",
        headline(process, "Host memory", &growth)
    ))
}

fn signals(process: &Process, window_ns: u64) -> Option<String> {
    /// Signals from before hsatop came may be destroyed, which makes the count negative.
    const OFFSET: u64 = 1 << 48;
    let live = |moment: &HistoryPoint| {
        let [created, destroyed] = moment.signals?;
        Some(OFFSET.saturating_add(created).saturating_sub(destroyed))
    };
    let growth = growth(&process.history, window_ns, LEAST_SIGNALS, live)?;
    let [created, destroyed] = process.history.last()?.signals?;
    Some(format!(
        "Signals {} piling up steadily, by {} a minute: {created} were created and {destroyed} destroyed.",
        tense(process, "are", "were"),
        text::count(growth.per_minute()),
    ))
}

/// The claim, and its evidence.
fn traced(process: &Process, window_ns: u64) -> Option<[String; 2]> {
    let growth = growth(&process.history, window_ns, LEAST_GROWTH_BYTES, |moment| {
        moment.lowest_live_bytes
    })?;
    let (first, last) = (growth.parts.first()?.first()?, process.history.last()?);
    // If hsatop started late, a cache that is turning over looks like growth: its new entries are
    // counted, and the sizes of the old ones that it frees are not known.
    let replaced = last
        .untraced_releases
        .saturating_sub(first.untraced_releases);
    if replaced.saturating_mul(2) > last.live_allocations.saturating_sub(first.live_allocations) {
        return None;
    }
    let groups = process.memory.groups.all();
    let still_growing = |group: &&AllocationGroup| {
        group.count >= PARTS - 1
            && group
                .newest_ns
                .saturating_sub(group.oldest_ns.max(first.time_ns))
                >= growth.over_ns / 2
    };
    let culprit = groups
        .iter()
        .filter(still_growing)
        .max_by_key(|group| group.total_bytes());
    let culprit = culprit.filter(|group| group.total_bytes() >= growth.bytes / 2);
    let is_stepping = growth
        .parts
        .iter()
        .all(|part| part.iter().any(|moment| is_active(&moment.rates)));
    if culprit.is_none() && !is_stepping && window_ns < SELF_EVIDENT_NS {
        return None;
    }
    let evidence = match culprit {
        Some(group) => {
            let allocations = counted(group.count, "allocation");
            format!(
                "{allocations} of {}{}",
                text::bytes(group.each_bytes),
                from(process, group)
            )
        }
        None => of_many_sizes(process, first.time_ns),
    };
    let are = tense(process, "are", "were");
    Some([
        headline(process, "Memory", &growth),
        format!("{evidence} {are} still live"),
    ])
}

/// Without root, or for memory that no call of the runtime allocates.
fn by_the_driver(process: &Process, window_ns: u64) -> Option<String> {
    let growth = growth(&process.history, window_ns, LEAST_GROWTH_BYTES, |it| {
        it.driver_bytes
    })?;
    let last = process.history.last()?;
    // ROCr keeps freed blocks, up to twice what is in use, so churn alone makes this figure grow.
    if last.releases > growth.parts.first()?.first()?.releases {
        return None;
    }
    let now = text::bytes(last.driver_bytes?);
    let headline = headline(process, "Memory by the driver's account", &growth);
    Some(format!("{headline}, to {now}."))
}

fn growth(
    history: &[HistoryPoint],
    window_ns: u64,
    least: u64,
    bytes: impl Fn(&HistoryPoint) -> Option<u64>,
) -> Option<Growth<'_>> {
    let start_ns = history.last()?.time_ns.checked_sub(window_ns)?;
    let before = history.partition_point(|moment| moment.time_ns <= start_ns);
    let part_of =
        |moment: &HistoryPoint| (moment.time_ns.saturating_sub(start_ns + 1)) / (window_ns / PARTS);
    let parts: Vec<_> = history[before..]
        .chunk_by(|a, b| part_of(a) == part_of(b))
        .collect();
    if before == 0 || parts.len() as u64 != PARTS {
        return None;
    }
    let floor = |part: &&[HistoryPoint]| {
        part.iter()
            .map(|moment| Some((bytes(moment)?, moment.time_ns)))
            .min()?
    };
    let floors: Vec<(u64, u64)> = parts.iter().map(floor).collect::<Option<_>>()?;
    let &[first, .., before_last, last] = &floors[..] else {
        return None;
    };
    let slope = |from: (u64, u64), to: (u64, u64)| {
        (to.0 - from.0) as f64 / to.1.saturating_sub(from.1) as f64
    };
    let keeps_rising = !has_ceased(&history[before..], &bytes)
        && floors.is_sorted_by(|a, b| a.0 < b.0)
        && last.0 - first.0 >= least
        && slope(before_last, last) >= LEAST_LAST_RISE * slope(first, last);
    keeps_rising.then(|| Growth {
        bytes: last.0 - first.0,
        over_ns: last.1.saturating_sub(first.1).max(1),
        parts,
    })
}

/// Whether the present pause is longer than those between the earlier rises. A long window ends
/// in a long part, and would go on showing growth that has ceased.
fn has_ceased(window: &[HistoryPoint], bytes: impl Fn(&HistoryPoint) -> Option<u64>) -> bool {
    // Going back in time, each new low is a moment after which memory rose for good.
    let (mut low, mut times) = (None, Vec::new());
    for moment in window.iter().rev() {
        if low.is_none() || bytes(moment) < low {
            low = bytes(moment);
            times.push(moment.time_ns);
        }
    }
    let mut pauses = times.windows(2).map(|pair| pair[0].saturating_sub(pair[1]));
    let present_ns = pauses.next().unwrap_or(u64::MAX);
    present_ns
        > pauses
            .max()
            .unwrap_or(0)
            .saturating_mul(2)
            .max(TOLERATED_PAUSE_NS)
}

fn headline(process: &Process, subject: &str, growth: &Growth) -> String {
    let (is, rate) = (
        tense(process, "is", "was"),
        text::bytes(growth.per_minute() as u64),
    );
    format!("{subject} {is} growing steadily, by {rate} a minute")
}

/// Names the caller that has kept most since `since_ns`.
fn of_many_sizes(process: &Process, since_ns: u64) -> String {
    let mut by_caller = HashMap::<_, u64>::new();
    for (group, bytes) in process.memory.by_caller(since_ns) {
        let kept = by_caller.entry(from(process, group)).or_default();
        *kept = kept.saturating_add(bytes);
    }
    let largest = by_caller.into_iter().map(|(from, kept)| (kept, from)).max();
    format!("allocations of many sizes{}", largest.unwrap_or_default().1)
}

/// A clause that names the caller, or empty. Frames inside HIP are the same for every caller.
fn from(process: &Process, group: &AllocationGroup) -> String {
    if let Some(line) = crate::lines::line_and_caller(process, group.from) {
        return format!(" from {line}");
    }
    let stack = &group.stack;
    let is_plumbing = |frame: &&String| {
        ["libamdhip64", "libhsa-runtime"]
            .iter()
            .any(|name| frame.contains(name))
    };
    let frames = stack
        .iter()
        .filter(|frame| !is_plumbing(frame))
        .take(MAX_FRAMES_NAMED);
    let frames: Vec<_> = frames.map(|frame| words::name(frame)).collect();
    if frames.is_empty() {
        String::new()
    } else {
        format!(" from {}", frames.join(" in "))
    }
}
