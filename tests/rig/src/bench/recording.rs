//! How fast dispatches reach a file, and how much room they take there.

use std::process::Command;

use e2e::Launch;

use super::bed::{Bed, Cost, figure};
use super::table::{Target, row};
use super::usage::cpu_ns;

pub fn speed_and_size(bed: &Bed) {
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("bench_hsa").ready();
        let mut recorder = bed.record(&app, &["--attach"]);
        let before_ns = cpu_ns(&recorder.pid_text());
        let dispatched = Cost::of(&mut app, "dispatches ms=2000 names=100");
        let spent_ns = cpu_ns(&recorder.pid_text()) - before_ns;
        recorder.interrupt().success();
        let recorded = figure(&bed.report(&app)["dispatches"]);
        [
            dispatched.operations / 2e6,
            1e3 * recorded / spent_ns,
            dispatched.operations - recorded,
        ]
    });
    row(
        "Recording a raw HSA loop: dispatches a second",
        " M",
        Target::None,
        &rounds,
        |round| round[0],
    );
    row(
        "… from ring to file, for each second of hsatop's CPU time",
        " M",
        Target::AtLeast(5.0),
        &rounds,
        |round| round[1],
    );
    row("… lost", "", Target::AtMost(0.0), &rounds, |round| {
        round[2]
    });
    synthetic();
}

/// The simulator's kernels are too regular for a fair size. The stream is seeded, and long enough
/// for one run to do.
fn synthetic() {
    let example = e2e::hsatop_path().with_file_name("examples/recording");
    let run = [Command::new(example).arg("100000000").run().json()];
    #[rustfmt::skip]
    let rows = [
        ("File of 100 M varied dispatches with jittered times: each", "bytes_per_dispatch", 1.0, " bytes", Target::AtMost(12.0)),
        ("… written a second, one core", "written_per_second", 1e6, " M", Target::AtLeast(5.0)),
        ("… reported a second, one core", "reported_per_second", 1e6, " M", Target::AtLeast(10.0)),
        ("… peak resident memory", "peak_rss_bytes", 1e6, " MB", Target::AtMost(200.0)),
        ("… opening for replay", "open_ms", 1.0, " ms", Target::AtMost(200.0)),
        ("… slowest seek", "slowest_seek_ms", 1.0, " ms", Target::AtMost(200.0)),
    ];
    for (name, field, scale, unit, target) in rows {
        row(name, unit, target, &run, |figures| {
            figures[field].as_f64().expect("the example prints it") / scale
        });
    }
}
