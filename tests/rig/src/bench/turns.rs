//! Comparing workloads on a machine whose speed drifts by more than the costs being measured.
//!
//! They take turns of a few milliseconds on one core, so each turn has a neighbour that met the
//! same machine.

use std::fs;
use std::time::Instant;

use e2e::{Process, Value};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::bed::figure;
use super::table::{Target, median, row};

/// What a step of `workloads/bench.h` measured.
#[derive(Clone, Copy)]
pub struct Turn {
    pub operations: f64,
    each_ns: f64,
}

impl Turn {
    pub fn of(app: &mut Process, step: &str) -> Self {
        let reply = app.step(step);
        let operations = figure(&reply["operations"]);
        Self {
            operations,
            each_ns: figure(&reply["cpu_ns"]) / operations,
        }
    }
}

/// All the turns of one workload.
#[derive(Clone)]
pub struct Turns {
    turns: Vec<Turn>,
    /// The others' turns included.
    pub elapsed_ns: f64,
}

/// Has each run `step` in turn, again and again, for about `ms` in all.
pub fn take_turns<const N: usize>(mut apps: [&mut Process; N], step: &str, ms: u128) -> [Turns; N] {
    apps.iter().for_each(|app| give_the_first_core(app));
    let (start, mut laps) = (Instant::now(), Vec::new());
    while start.elapsed().as_millis() < ms {
        laps.push(apps.each_mut().map(|app| Turn::of(app, step)));
    }
    let elapsed_ns = start.elapsed().as_nanos() as f64;
    std::array::from_fn(|place| Turns {
        turns: laps.iter().map(|lap| lap[place]).collect(),
        elapsed_ns,
    })
}

/// To the main thread alone. The other threads, the simulator's among them, get the other cores.
fn give_the_first_core(app: &Process) {
    let mut others = sched_getaffinity(None).expect("a process may ask for its own");
    let core = (0..CpuSet::MAX_CPU).find(|&core| others.is_set(core));
    let (core, mut first) = (core.expect("this runs on some core"), CpuSet::new());
    first.set(core);
    others.unset(core);
    let threads = fs::read_dir(format!("/proc/{}/task", app.pid())).expect("it is running");
    for tid in threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok()) {
        let cores = if tid == app.pid() { &first } else { &others };
        // It fails for a thread that has ended, and where there is only one core.
        let _ = sched_setaffinity(Pid::from_raw(tid as i32), cores);
    }
}

impl Turns {
    pub fn operations(&self) -> f64 {
        self.turns.iter().map(|turn| turn.operations).sum()
    }

    fn cpu_ns(&self) -> f64 {
        self.cpu_ns_at(self)
    }

    /// What these operations would have taken at the speed of the neighbouring turns.
    fn cpu_ns_at(&self, control: &Self) -> f64 {
        let pairs = self.turns.iter().zip(&control.turns);
        pairs
            .map(|(own, other)| own.operations * other.each_ns)
            .sum()
    }

    pub fn each_ns(&self) -> f64 {
        self.cpu_ns() / self.operations()
    }

    /// Nanoseconds an operation, beyond the control's.
    pub fn added_ns(&self, control: &Self) -> f64 {
        (self.cpu_ns() - self.cpu_ns_at(control)) / self.operations()
    }

    /// The cost as a multiple of the control's, in the median turn.
    pub fn typical_ratio(&self, control: &Self) -> f64 {
        let pairs = self.turns.iter().zip(&control.turns);
        median(
            pairs
                .map(|(own, other)| own.each_ns / other.each_ns)
                .collect(),
        )
    }

    /// For a control that is this much quicker than its twin even when both are left alone, as
    /// two processes of one program are by a few percent.
    pub fn scaled(mut self, ratio: f64) -> Self {
        self.turns.iter_mut().for_each(|turn| turn.each_ns *= ratio);
        self
    }
}

/// What a tracer adds to each operation, and what hsatop reports of the process.
pub struct Traced {
    pub added_ns: f64,
    /// All that hsatop saw, those of the warm-up included.
    pub operations: f64,
    pub report: Value,
}

impl Traced {
    /// The time that hsatop says it added, as a multiple of that measured.
    pub fn shown_over_measured(&self) -> f64 {
        figure(&self.report["overhead_ns"]) / (self.operations * self.added_ns)
    }

    fn percent_timed(&self) -> f64 {
        let timed = figure(&self.report["dispatches"]) - figure(&self.report["untimed"]);
        100.0 * timed / self.operations
    }
}

/// The rows that say whether hsatop timed the dispatches, and knew what that cost.
pub fn dispatch_checks<T>(rounds: &[T], traced: fn(&T) -> &Traced) {
    let timed = |round: &T| traced(round).percent_timed();
    row(
        "… dispatches timed",
        "%",
        Target::AtLeast(99.0),
        rounds,
        timed,
    );
    let shown = |round: &T| traced(round).shown_over_measured();
    row(
        "… overhead shown, of that measured",
        "×",
        Target::SHOWN,
        rounds,
        shown,
    );
}
