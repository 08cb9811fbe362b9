//! How fast dispatches reach a file, and how much room they take there.

use std::process::{Command, Stdio};
use std::time::Duration;

use e2e::{Launch, Process, Value};
use rustix::process::Signal;

use super::bed::{Bed, figure};
use super::table::{Target, row};
use super::turns::Turn;
use super::usage::{cpu_ns, cpu_percent};

/// Most of what the ring holds.
const BACKLOG: &str = "dispatches n=400 ms=10000 names=100";
const BACKLOGS: usize = 5;

pub fn speed_and_size(bed: &Bed) {
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("bench_hsa").ready();
        let mut recorder = bed.record(&app, &["--attach"]);
        // The first touches the ring's pages.
        let backlogs = [(); 1 + BACKLOGS].map(|()| drain(&mut app, &mut recorder));
        let dispatched: f64 = backlogs.iter().map(|backlog| backlog.0).sum();
        let [timed, spent_ns] = backlogs[1..]
            .iter()
            .fold([0.0; 2], |[a, b], it| [a + it.0, b + it.1]);
        let recorded = figure(&bed.report(recorder, &app)["dispatches"]);
        (1e3 * timed / spent_ns, dispatched - recorded)
    });
    let name = "From ring to compressed file: dispatches a second, one core";
    row(name, " M", Target::AtLeast(5.0), &rounds, |round| round.0);
    row("… lost", "", Target::AtMost(0.0), &rounds, |round| {
        round.1
    });
    synthetic();
}

/// No GPU dispatches as fast as hsatop reads, so the ring is filled while hsatop is stopped.
/// Gives the dispatches, and the CPU time that hsatop then took.
fn drain(app: &mut Process, recorder: &mut Process) -> (f64, f64) {
    let pid = recorder.pid_text();
    recorder.signal(Signal::STOP.as_raw());
    let dispatched = Turn::of(app, BACKLOG).operations;
    let before_ns = cpu_ns(&pid);
    recorder.signal(Signal::CONT.as_raw());
    while cpu_percent(&pid, Duration::from_millis(40)) > 10.0 {}
    (dispatched, cpu_ns(&pid) - before_ns)
}

/// The simulator's kernels are too regular for a fair size. The stream is seeded, and long enough
/// for one run to do.
fn synthetic() {
    let example = e2e::hsatop_path().with_file_name("examples/recording");
    // It can take longer than a test may.
    let output = Command::new(example)
        .arg("100000000")
        .stderr(Stdio::inherit())
        .output();
    let figures = output
        .ok()
        .and_then(|output| String::from_utf8(output.stdout).ok()?.parse().ok());
    let run: [Value; 1] = [figures.expect("the example runs, and prints JSON")];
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
