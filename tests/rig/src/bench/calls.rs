//! What it costs to time one call: by bpftrace, by hsatop's probes, and from inside.

use std::process::Command;

use e2e::{Launch, Process};

use super::bed::{Bed, figure};
use super::table::{Target, row};
use super::turns::{Traced, take_turns};

/// Those of the `calls` step.
const FUNCTIONS: [&str; 3] = [
    "hsa_queue_load_read_index_scacquire",
    "hsa_queue_load_write_index_scacquire",
    "hsa_signal_store_screlease",
];
/// At most 900,000 calls a second, which a recorder can keep up with.
const STEP: &str = "calls ms=5 every=1000000";

struct Round {
    bpftrace_ns: f64,
    probed: Traced,
    traced: Traced,
}

pub fn beside_bpftrace(bed: &Bed) {
    let rounds = bed.each_round(|_| measure(bed));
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
        |round| round.probed.added_ns,
    );
    row("… of bpftrace's", "×", Target::AtMost(0.45), |round| {
        round.probed.added_ns / round.bpftrace_ns
    });
    row("… calls timed", "%", Target::AtLeast(100.0), |round| {
        let timed = |function| figure(&round.probed.report["calls"][function]["timed"]);
        100.0 * FUNCTIONS.into_iter().map(timed).sum::<f64>() / round.probed.operations
    });
    row(
        "… overhead shown, of that measured",
        "×",
        Target::SHOWN,
        |round| round.probed.shown_over_measured(),
    );
    row(
        "Attached, a traced call with its record: added",
        " ns",
        Target::None,
        |round| round.traced.added_ns,
    );
    row("… of bpftrace's", "×", Target::AtMost(0.02), |round| {
        round.traced.added_ns / round.bpftrace_ns
    });
    row("… records lost", "", Target::AtMost(0.0), |round| {
        let losses = round.traced.report["losses"]
            .as_object()
            .into_iter()
            .flatten();
        losses.fold(0.0, |sum, (_, lost)| sum + figure(lost))
    });
    row(
        "… overhead shown, of that measured",
        "×",
        Target::SHOWN,
        |round| round.traced.shown_over_measured(),
    );
}

fn measure(bed: &Bed) -> Round {
    // bpftrace probes every process that has the file, so it gets a runtime of its own.
    let apart = bed.another();
    let mut apps = [bed, &apart, bed, bed].map(|bed| bed.workload("bench_hsa").ready());
    let names = FUNCTIONS.join(",");
    let mut bpftrace = start_bpftrace(&apart);
    let watcher = bed.record(&apps[2], &["--calls", &names]);
    let attached = bed.record(&apps[3], &["--attach", "--calls", &names]);
    let [bare, peer, probed, traced] = take_turns(apps.each_mut(), STEP, 2000);
    let histograms = bpftrace.interrupt().success().stdout;
    let has_all = FUNCTIONS.iter().all(|name| histograms.contains(name));
    assert!(has_all, "bpftrace missed a function:\n{histograms}");
    let [probed, traced] = [(probed, watcher, &apps[2]), (traced, attached, &apps[3])].map(
        |(turns, recorder, app)| Traced {
            added_ns: turns.added_ns(&bare),
            operations: turns.operations(),
            report: bed.report(recorder, app),
        },
    );
    Round {
        bpftrace_ns: peer.added_ns(&bare),
        probed,
        traced,
    }
}

/// The usual script for a latency histogram, on the same functions.
fn start_bpftrace(bed: &Bed) -> Process {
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
        .args(["-B", "line", "-e", &script])
        .start();
    while bpftrace.line() != "ready" {}
    bpftrace
}
