//! How fast dispatches reach a file, and how much room they take there.

use std::process::Command;

use e2e::{Launch, Value};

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

    // The simulator's kernels are too regular for a fair size.
    let example = e2e::hsatop_path().with_file_name("examples/recording");
    let rounds = bed.each_round(|_| Command::new(&example).run().json());
    let field = |name: &'static str| {
        move |round: &Value| round[name].as_f64().expect("the example prints it")
    };
    row(
        "File size, varied kernels with jittered times: a dispatch",
        " bytes",
        Target::AtMost(12.0),
        &rounds,
        field("bytes_per_dispatch"),
    );
}
