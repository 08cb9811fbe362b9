//! What it costs to time one call: by bpftrace, by hsatop's probes, and from inside.

use std::process::Command;

use e2e::{Launch, Process, Value};

use super::bed::{Bed, Cost, figure};
use super::table::{Target, row};

/// Those of the `calls` step.
const FUNCTIONS: [&str; 3] = [
    "hsa_queue_load_read_index_scacquire",
    "hsa_queue_load_write_index_scacquire",
    "hsa_signal_store_screlease",
];
/// At most 900,000 calls a second, which a recorder can keep up with.
const STEP: &str = "calls ms=400 every=1000000";

struct Round {
    bpftrace_ns: f64,
    probed_ns: f64,
    traced_ns: f64,
    probed_percent_timed: f64,
    traced_lost: f64,
    shown_over_measured: f64,
}

pub fn beside_bpftrace(bed: &Bed) {
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("bench_hsa").ready();
        let cost = |app: &mut Process| Cost::of(app, STEP);
        let bare = cost(&mut app);
        let peer = under_bpftrace(bed, &mut app);
        let (probed, watched) = bed.observe(&mut app, &["--calls", "all"], cost);
        let (traced, attached) = bed.observe(
            &mut app,
            &["--attach", "--calls", &FUNCTIONS.join(",")],
            cost,
        );
        let timed: f64 = FUNCTIONS
            .iter()
            .map(|function| figure(&watched["calls"][function]["timed"]))
            .sum();
        let losses = attached["losses"]
            .as_object()
            .into_iter()
            .flat_map(|losses| losses.values());
        Round {
            bpftrace_ns: peer.added_ns(bare),
            probed_ns: probed.added_ns(bare),
            traced_ns: traced.added_ns(bare),
            probed_percent_timed: 100.0 * timed / probed.operations,
            traced_lost: losses
                .filter_map(Value::as_f64)
                .fold(0.0, |sum, lost| sum + lost),
            shown_over_measured: probed.shown_over_measured(bare, &watched),
        }
    });
    let row =
        |name, unit, target, figure: fn(&Round) -> f64| row(name, unit, target, &rounds, figure);
    row(
        "bpftrace, a call with latency: added",
        " ns",
        Target::None,
        |round| round.bpftrace_ns,
    );
    row(
        "Probed call with latency: added",
        " ns",
        Target::None,
        |round| round.probed_ns,
    );
    row("… of bpftrace's", "×", Target::AtMost(0.45), |round| {
        round.probed_ns / round.bpftrace_ns
    });
    row("… calls timed", "%", Target::AtLeast(100.0), |round| {
        round.probed_percent_timed
    });
    row(
        "… overhead shown, of that measured",
        "×",
        Target::Between(0.5, 2.0),
        |round| round.shown_over_measured,
    );
    row(
        "Attached, a traced call with its record: added",
        " ns",
        Target::None,
        |round| round.traced_ns,
    );
    row("… of bpftrace's", "×", Target::AtMost(0.02), |round| {
        round.traced_ns / round.bpftrace_ns
    });
    row("… records lost", "", Target::AtMost(0.0), |round| {
        round.traced_lost
    });
}

/// The usual script for a latency histogram, on the same functions.
fn under_bpftrace(bed: &Bed, app: &mut Process) -> Cost {
    let runtime = bed.machine.runtime();
    let probes = FUNCTIONS.map(|function| {
        let site = format!("{}:{function}", runtime.display());
        format!(
            "uprobe:{site} {{ @start[tid] = nsecs; }}
             uretprobe:{site} /@start[tid]/ {{ @{function} = hist(nsecs - @start[tid]); delete(@start[tid]); }}"
        )
    });
    // A timer fires only once every probe is attached.
    let script = format!(
        r#"{} interval:ms:100 {{ printf("ready\n"); }}"#,
        probes.join("\n")
    );
    let mut bpftrace = Command::new("bpftrace")
        .args(["-B", "line", "-p", &app.pid_text(), "-e", &script])
        .start();
    while bpftrace.line() != "ready" {}
    let cost = Cost::of(app, STEP);
    let histograms = bpftrace.interrupt().success().stdout;
    assert!(
        FUNCTIONS
            .iter()
            .all(|function| histograms.contains(function)),
        "bpftrace missed a function:\n{histograms}"
    );
    cost
}
