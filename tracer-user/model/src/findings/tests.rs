//! The rules at their edges, on histories that would take minutes to live through.

use super::*;
use crate::snapshot::{
    AllocationGroup, FindingKind, Gpu, GpuHistoryPoint, HistoryPoint, Queue, Queueing, Rates,
};
use hsatop_event::{Ancestor, Exit, Identity, QueueState, SECOND_NS};

const MIB: u64 = 1 << 20;

fn process(seconds: u64, moment: impl Fn(u64) -> HistoryPoint) -> Process {
    let history = (1..=seconds).map(|second| HistoryPoint {
        time_ns: second * SECOND_NS,
        ..moment(second)
    });
    Process {
        history: history.collect(),
        packets: Some(0),
        ..Process::default()
    }
}

fn findings(processes: Vec<Process>) -> Vec<Vec<Finding>> {
    let mut snapshot = Snapshot {
        processes,
        ..Snapshot::default()
    };
    assess(&mut snapshot, Period::Lately);
    assess_together(&mut [&mut snapshot], false);
    snapshot
        .processes
        .into_iter()
        .map(|process| process.findings)
        .collect()
}

fn kinds(process: Process) -> Vec<FindingKind> {
    findings(vec![process])[0]
        .iter()
        .map(|finding| finding.kind)
        .collect()
}

fn load(packets_per_second: f64, busy: f64) -> HistoryPoint {
    let (packets_per_second, busy) = (Some(packets_per_second), Some(busy));
    let rates = Rates {
        packets_per_second,
        busy,
        busy_estimated: true,
        ..Rates::default()
    };
    // A full queue, if the GPU is ever the slower of the two.
    let pending = if busy > Some(0.8) { 1000 } else { 1 };
    let queueing = Queueing {
        samples: 100,
        close_samples: 50,
        pending_packets: 100 * pending,
        ..Queueing::default()
    };
    HistoryPoint {
        rates,
        queueing,
        ..HistoryPoint::default()
    }
}

/// Holds `mib(second)` allocations of 1 MiB, from one caller.
fn holding(seconds: u64, mib: impl Fn(u64) -> u64) -> Process {
    let mut process = process(seconds, |second| HistoryPoint {
        lowest_live_bytes: Some(mib(second) * MIB),
        live_allocations: mib(second),
        ..HistoryPoint::default()
    });
    let newest_ns = seconds * SECOND_NS;
    let group = AllocationGroup {
        each_bytes: MIB,
        count: mib(seconds),
        newest_ns,
        ..Default::default()
    };
    process.memory.groups.all.push(group);
    process
}

#[test]
fn steady_growth_is_a_note_within_eight_seconds_and_an_alarm_after_thirty() {
    assert_eq!(
        kinds(holding(29, |second| 10 * second)),
        [FindingKind::Growing]
    );
    assert_eq!(
        kinds(holding(31, |second| 10 * second)),
        [FindingKind::Leak]
    );
    assert_eq!(kinds(holding(6, |second| 10 * second)), []);
    assert_eq!(
        findings(vec![holding(8, |second| 10 * second)])[0][0].text,
        "Memory is growing steadily, by 600.0 MiB a minute, too briefly to rule out a warm-up: \
         80 allocations of 1.0 MiB are still live."
    );
    assert_eq!(
        findings(vec![holding(31, |second| 10 * second)])[0][0].text,
        "Memory is growing steadily, by 600.0 MiB a minute: 310 allocations of 1.0 MiB are still live."
    );
}

#[test]
fn a_leak_of_slow_steps_is_found_in_a_longer_window() {
    assert_eq!(
        kinds(holding(100, |second| second / 12)),
        [FindingKind::Leak]
    );
}

#[test]
fn warm_ups_plateaus_and_saw_teeth_are_never_leaks() {
    let shapes: [fn(u64) -> u64; 4] = [
        |second| 100 * second.min(5),
        |second| 1000 - (1000 >> second.min(60)),
        |second| 10 * (second % 4),
        |second| if second < 20 { 5 } else { 5000 },
    ];
    for (shape, seconds) in shapes
        .into_iter()
        .flat_map(|shape| (1..300).map(move |s| (shape, s)))
    {
        assert_eq!(kinds(holding(seconds, shape)), [], "after {seconds} s");
    }
}

#[test]
fn a_leak_is_withdrawn_soon_after_growth_ends() {
    for seconds in 44..300 {
        assert_eq!(
            kinds(holding(seconds, |second| 10 * second.min(40))),
            [],
            "after {seconds} s"
        );
    }
}

#[test]
fn a_cache_that_replaces_entries_from_before_we_came_is_no_leak() {
    let mut cache = holding(20, |second| 10 * second);
    for moment in &mut cache.history {
        moment.untraced_releases = moment.live_allocations;
    }
    assert_eq!(kinds(cache), []);
}

#[test]
fn growth_of_many_sizes_needs_running_kernels_or_half_a_minute() {
    let loading = |seconds| Process {
        memory: Default::default(),
        ..holding(seconds, |second| 500 * second)
    };
    assert_eq!(kinds(loading(25)), []);
    assert_eq!(kinds(loading(35)), [FindingKind::Leak]);
    let mut stepping = loading(8);
    stepping
        .history
        .iter_mut()
        .for_each(|moment| moment.rates = load(20.0, 0.6).rates);
    assert_eq!(kinds(stepping), [FindingKind::Growing]);
}

#[test]
fn the_drivers_account_alone_shows_a_leak_after_half_a_minute() {
    let growing = |seconds| {
        process(seconds, |second| HistoryPoint {
            driver_bytes: Some(second * MIB),
            ..HistoryPoint::default()
        })
    };
    assert_eq!(
        (kinds(growing(25)), kinds(growing(31))),
        (vec![], vec![FindingKind::Leak])
    );
}

#[test]
fn verdicts_need_a_clear_case() {
    let verdict = |packets, busy| kinds(process(5, |_| load(packets, busy)));
    assert_eq!(verdict(20_000.0, 0.1), [FindingKind::LaunchBound]);
    assert_eq!(verdict(3.0, 0.97), [FindingKind::GpuBound]);
    assert_eq!(verdict(5_000.0, 0.65), [FindingKind::Queued]);
    for (packets, busy) in [(0.0, 0.0), (10.0, 0.01), (10.0, 0.65)] {
        assert_eq!(verdict(packets, busy), []);
    }
}

#[test]
fn packets_that_pass_the_head_one_by_one_may_only_be_waiting_to_start() {
    let mut delayed = process(5, |_| load(10_000.0, 0.87));
    (delayed.history.iter_mut()).for_each(|it| it.queueing.pending_packets = 87);
    let found = &findings(vec![delayed])[0];
    assert_eq!((found.len(), found[0].kind), (1, FindingKind::Queued));
    assert!(
        found[0]
            .text
            .starts_with("It has work queued for an estimated 87% of the last 5.00 s")
    );
}

#[test]
fn a_watched_busy_share_is_given_as_an_upper_bound() {
    let found = &findings(vec![process(5, |_| load(10_000.0, 0.1))])[0][0];
    assert_eq!(found.kind, FindingKind::LaunchBound);
    assert!(found.text.contains("busy at most an estimated 10%"));
}

#[test]
fn the_gpus_own_figure_overrules_an_estimate_far_above_it() {
    let verdict = |percent, close_samples| {
        let moment = |second| GpuHistoryPoint {
            time_ns: second * SECOND_NS,
            busy_percent: Some(percent),
            ..Default::default()
        };
        let gpu = Gpu {
            history: (1..=5).map(moment).collect(),
            ..Gpu::default()
        };
        let mut process = Process {
            gpus: vec![0],
            ..process(5, |_| load(10_000.0, 1.0))
        };
        (process.history.iter_mut()).for_each(|it| it.queueing.close_samples = close_samples);
        let snapshot = Snapshot {
            gpus: vec![gpu],
            ..Snapshot::default()
        };
        pace::assess(&process, &snapshot, Period::Lately).unwrap()
    };
    let expected = [
        FindingKind::LaunchBound,
        FindingKind::GpuBound,
        FindingKind::GpuBound,
    ];
    assert_eq!([9, 70, 0].map(|it| verdict(it, 50).kind), expected);
    // Tables show the share with work queued, so each figure says which it is.
    assert_eq!(
        verdict(9, 50).text,
        "It is launch-bound: work is queued for an estimated 100% of the last 5.00 s, at 10.0k \
         packets a second, but the driver reports the GPU busy only 9%."
    );
    let undecided = verdict(9, 0).text;
    assert!(
        undecided.starts_with("It has work queued for an estimated 100%"),
        "{undecided}"
    );
}

#[test]
fn start_up_and_idleness_do_not_colour_a_verdict() {
    let late_start = process(5, |second| {
        if second < 4 {
            load(0.0, 0.0)
        } else {
            load(900.0, 1.0)
        }
    });
    assert_eq!(kinds(late_start), [FindingKind::GpuBound]);
    let burst = |second| {
        if second == 3 || second == 7 {
            load(5_000.0, 0.3)
        } else {
            load(0.0, 0.0)
        }
    };
    assert_eq!(kinds(process(7, burst)), []);
    let finished = process(9, |second| {
        if second < 6 {
            load(900.0, 1.0)
        } else {
            load(0.0, 0.0)
        }
    });
    assert_eq!(kinds(finished.clone()), []);
    let ended = Process {
        ended_ns: Some(9 * SECOND_NS),
        ..finished
    };
    assert_eq!(kinds(ended), [FindingKind::GpuBound]);
}

/// A child of `parent`, stuck in `kernel` or else idle.
fn rank(parent: u32, rank: Option<u32>, kernel: Option<&str>) -> Process {
    let state = QueueState {
        write_index: kernel.is_some().into(),
        stalled_ns: if kernel.is_some() { 9 * SECOND_NS } else { 0 },
        head_kernel: kernel.map(str::to_owned),
        ..QueueState::default()
    };
    let ancestors = [parent, 1]
        .map(|pid| Ancestor {
            pid,
            comm: String::new(),
        })
        .into();
    Process {
        identity: Identity {
            rank,
            ancestors,
            ..Identity::default()
        },
        queues: vec![Queue {
            state,
            ..Queue::default()
        }],
        ..process(9, |_| load(0.0, 0.0))
    }
}

fn stragglers(processes: Vec<Process>) -> Vec<String> {
    let all = findings(processes).into_iter().flatten();
    all.filter(|finding| finding.kind == FindingKind::Straggler)
        .map(|finding| finding.text)
        .collect()
}

#[test]
fn the_odd_rank_is_the_one_that_is_idle_stuck_elsewhere_or_dead() {
    let with = |odd: Process| {
        stragglers(vec![
            rank(7, Some(0), Some("ring")),
            rank(7, Some(1), Some("ring")),
            odd,
        ])
    };
    let peers = "while 2 peers have been in ring for at least 9.00 s.";
    assert_eq!(
        with(rank(7, Some(2), None)),
        [format!(
            "Rank 2 has not submitted: its queues are empty, {peers}"
        )]
    );
    assert_eq!(
        with(rank(7, Some(2), Some("gemm"))),
        [format!("Rank 2 is stuck in gemm, {peers}")]
    );
    let dead = Process {
        ended_ns: Some(5),
        exit: Some(Exit::Signal(9)),
        ..rank(7, Some(2), None)
    };
    assert_eq!(with(dead), [format!("Rank 2 has ended, {peers}")]);
    assert_eq!(with(rank(7, Some(2), Some("ring"))), [""; 0]);
}

#[test]
fn a_stranger_is_nobodys_straggler() {
    let hung = || {
        vec![
            rank(7, Some(0), Some("ring")),
            rank(7, Some(1), Some("ring")),
        ]
    };
    let other_job = vec![rank(8, Some(0), None), rank(8, Some(1), None)];
    assert_eq!(
        stragglers([hung(), other_job, vec![rank(7, None, None)]].concat()),
        [""; 0]
    );
    assert_eq!(
        stragglers(vec![rank(7, None, Some("gemm")), rank(7, None, None)]),
        [""; 0]
    );
    // Two jobs of one rank each, started from one shell.
    assert_eq!(
        stragglers(vec![rank(7, Some(0), Some("gemm")), rank(7, Some(0), None)]),
        [""; 0]
    );
}

#[test]
fn a_name_of_any_length_leaves_a_short_sentence_with_both_its_ends() {
    let name = format!("head{}tail", "é".repeat(20_000));
    let text = &findings(vec![rank(7, None, Some(&name))])[0][0].text;
    assert!(text.contains("head") && text.contains("tail") && text.chars().count() < 300);
}
