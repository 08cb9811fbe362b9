//! What a job loses by the clock, with hsatop and the simulator on the same cores.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use e2e::{Launch, Process};

use super::bed::Bed;
use super::table::{Target, row};
use super::turns::Turn;
use super::usage::{cpu_ns, waited_for_core_ns};

const WAYS: [(&str, &[&str]); 3] = [
    ("watched", &[]),
    ("attached", &["--attach"]),
    ("sampled", &["--attach", "--timing", "sampled"]),
];
const SHORT_RUN: &str = "launches ms=600";
/// The machine's speed drifts, so each round compares this many runs with their neighbours.
const RUNS: usize = 2;

/// Of one stretch of work. The shares are of the time that passed.
#[derive(Clone, Copy)]
struct Pace {
    each_ns: f64,
    waited_share: f64,
    hsatop_share: f64,
}

/// `work` gives how many operations it did.
fn pace(
    app: &mut Process,
    hsatop: Option<&Process>,
    work: impl FnOnce(&mut Process) -> f64,
) -> Pace {
    let pid = app.pid_text();
    let spent = || {
        [
            waited_for_core_ns(&pid),
            hsatop.map_or(0.0, with_helpers_cpu_ns),
        ]
    };
    let (before, start) = (spent(), Instant::now());
    let operations = work(app);
    let (elapsed_ns, after) = (start.elapsed().as_nanos() as f64, spent());
    Pace {
        each_ns: elapsed_ns / operations,
        waited_share: (after[0] - before[0]) / elapsed_ns,
        hsatop_share: (after[1] - before[1]) / elapsed_ns,
    }
}

fn with_helpers_cpu_ns(hsatop: &Process) -> f64 {
    let pids = [hsatop.pid()]
        .into_iter()
        .chain(e2e::children_of(hsatop.pid()));
    pids.map(|pid| cpu_ns(&pid.to_string())).sum()
}

/// Runs `work` under hsatop, between bare runs. Gives percentages: the slowdown, the added wait for
/// a core, and hsatop's share of one.
fn compare(
    app: &mut Process,
    trace: impl Fn(&mut Process) -> Process,
    work: impl Fn(&mut Process) -> f64,
) -> [f64; 3] {
    let (mut sums, mut before) = ([0.0; 3], pace(app, None, &work));
    for _ in 0..RUNS {
        let mut hsatop = trace(app);
        let traced = pace(app, Some(&hsatop), &work);
        hsatop.interrupt().success();
        // Its probes are being removed.
        thread::sleep(Duration::from_millis(150));
        let after = pace(app, None, &work);
        sums[0] += traced.each_ns / f64::midpoint(before.each_ns, after.each_ns) - 1.0;
        sums[1] += traced.waited_share - f64::midpoint(before.waited_share, after.waited_share);
        sums[2] += traced.hsatop_share;
        before = after;
    }
    sums.map(|sum| 100.0 * sum / RUNS as f64)
}

fn rows(name: &str, target: Target, rounds: &[[f64; 3]]) {
    row(name, "%", target, rounds, |it| it[0]);
    row(
        "… of that, waiting for a core",
        "%",
        Target::None,
        rounds,
        |it| it[1],
    );
    row(
        "… hsatop's share of a core",
        "%",
        Target::None,
        rounds,
        |it| it[2],
    );
}

pub fn hip_loop(bed: &Bed) {
    let work = |app: &mut Process| Turn::of(app, SHORT_RUN).operations;
    for (way, options) in WAYS {
        let start = || {
            let mut app = bed.workload("bench_hip").ready();
            app.step("launches ms=100");
            app
        };
        let at_once = |app: &mut Process| bed.recorder(app, options).start();
        let rounds = bed.each_round(|_| compare(&mut start(), at_once, work));
        let name = format!("HIP loop, {way}: elapsed time, in 0.6 s from hsatop's start");
        rows(&name, Target::None, &rounds);
        let settled = |app: &mut Process| {
            let recorder = bed.record(app, options);
            work(app);
            recorder
        };
        let rounds = bed.each_round(|_| compare(&mut start(), settled, work));
        rows("… elapsed time, later on", Target::None, &rounds);
    }
}

pub fn llama(bed: &Bed) {
    let start = |mut command: Command| {
        command.gpu_options("no-log,kernel-time=10000");
        let mut llama = command.args(["--n-gen", "128"]).start();
        llama.wait_for_stderr("run 2/");
        llama
    };
    let machine = bed.with_one_gpu();
    let mut llama = start(machine.prepared(machine.machine.llama_bench()));
    // Each token has as many kernels.
    let work = |llama: &mut Process| {
        let before = machine.machine.kernel_count(llama.pid());
        thread::sleep(Duration::from_secs(1));
        (machine.machine.kernel_count(llama.pid()) - before) as f64
    };
    for ((way, options), most) in WAYS.into_iter().zip([1.0, 3.0, 1.0]) {
        let trace = |llama: &mut Process| {
            let recorder = machine.record(llama, options);
            thread::sleep(Duration::from_millis(500));
            recorder
        };
        let rounds = bed.each_round(|_| compare(&mut llama, trace, work));
        let name = format!("llama.cpp with kernels of 10 µs, {way}: time per token");
        rows(&name, Target::AtMost(most), &rounds);
    }
}
