//! Many attaches to one busy process. `cargo xtask soak` runs these at full length.

use std::thread;
use std::time::{Duration, Instant};

use e2e::{number, setting, wait_until};

use super::*;

/// Only a first attach injects, so each process takes only a few kills.
const KILLS_A_PROCESS: u64 = 4;

/// A workload's own pools and heaps still grow a little once it is warm.
const MAPPINGS_OF_ITS_OWN: usize = 8;

/// On 7.2.4, HIP's rings are in GPU memory, so that each of the two ways to time it is soaked.
fn start(machine: &Machine, workload: &str) -> Process {
    let mut command = machine.workload(workload);
    if machine.rocm == Rocm::V7 && workload == "hip_basic" {
        command.env("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");
    }
    let mut app = command.gpu_options("no-log").ready();
    app.step("open queues=4");
    app
}

/// Four threads launch, and check their results when they are stopped.
fn keep_busy(machine: &Machine, app: &mut Process) {
    app.send("threads threads=4 n=-1 every=1000000 sync=16");
    await_progress(machine, app);
}

/// Waits for more kernels than the threads can have had queued.
#[track_caller]
fn await_progress(machine: &Machine, app: &Process) {
    let goal = machine.kernel_count(app.pid()) + 80;
    wait_until("more kernels", || machine.kernel_count(app.pid()) >= goal);
}

#[track_caller]
fn cycle(machine: &Machine, app: &Process, recorder: Recorder) {
    let recorder = recorder.ready();
    await_progress(machine, app);
    let recording = recorder.stop();
    let report = recording.report(app.pid());
    let timed = number(&report["dispatches"]) - number(&report["untimed"]);
    assert!(timed > 0, "{report}");
    fs::remove_file(&recording.path).expect("it was recorded");
}

/// `slots` is the size of the workload's queues.
fn cycle_without_growth(
    machine: &Machine,
    (workload, slots): (&str, u64),
    cycles: u64,
    begin: impl Fn(u32) -> Recorder,
) {
    let mut app = start(machine, workload);
    // A queue gets memory for its timestamps during its first two laps.
    let first = begin(app.pid()).ready();
    app.step(&format!("threads threads=4 ns=0 sync=256 n={}", 2 * slots));
    keep_busy(machine, &mut app);
    cycle(machine, &app, first);

    let before = footprint(app.pid());
    for _ in 1..cycles {
        cycle(machine, &app, begin(app.pid()));
    }
    let [threads, descriptors, mappings] = footprint(app.pid());
    assert_eq!([threads, descriptors], before[..2]);
    assert!(
        mappings <= before[2] + MAPPINGS_OF_ITS_OWN,
        "mappings grew from {} to {mappings}",
        before[2]
    );
    app.stop();
    app.finish().success();
}

/// Without the right to load probes, which is also much quicker.
#[test]
fn a_hundred_cycles_with_only_cap_sys_ptrace_each_yield_data_and_nothing_grows() {
    let machine = &Machine::new(Rocm::V7, &["gfx90a"]);
    let limited = ["setpriv", "--bounding-set=-all,+sys_ptrace"];
    let begin = |pid| begin_attach(&limited, machine, pid);
    cycle_without_growth(machine, ("hsa_basic", 1024), 100, begin);
}

fn cycles_on_hip(rocm: Rocm) {
    let machine = Machine::new(rocm, &["gfx90a"]);
    let begin = |pid| begin_attach(&[], &machine, pid);
    let cycles = setting("SOAK_CYCLES", 4);
    cycle_without_growth(&machine, ("hip_basic", 16384), cycles, begin);
}

fn kills_on_hip(rocm: Rocm) {
    let machine = &Machine::new(rocm, &["gfx90a"]);
    let mut state = setting("SOAK_SEED", 1);
    let mut random = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 40) as f64 / f64::from(1 << 24)
    };
    for _ in 0..setting("SOAK_KILLS", 4).div_ceil(KILLS_A_PROCESS) {
        let mut app = start(machine, "hip_basic");
        keep_busy(machine, &mut app);
        let span = time_to_attach(machine).mul_f64(1.5);
        for _ in 0..KILLS_A_PROCESS {
            let mut recorder = begin_attach(&[], machine, app.pid());
            thread::sleep(span.mul_f64(random()));
            if random() < 0.3 {
                // Some kills fall in the detach.
                recorder.process.signal(libc::SIGINT);
                thread::sleep(Duration::from_millis(20).mul_f64(random()));
            }
            recorder.process.signal(libc::SIGKILL);
            recorder.process.wait();
            await_progress(machine, &app);
        }
        cycle(machine, &app, begin_attach(&[], machine, app.pid()));
        app.stop();
        assert_ends_well(app);
    }
}

/// On this machine under its present load, so that kills are spread over a whole attach.
fn time_to_attach(machine: &Machine) -> Duration {
    let app = machine.start("awkward");
    let start = Instant::now();
    let _recorder = Recorder::attach(machine, &app, &[]);
    start.elapsed()
}

#[test]
fn hip_6_survives_cycles() {
    cycles_on_hip(Rocm::V6);
}

#[test]
fn hip_7_survives_cycles() {
    cycles_on_hip(Rocm::V7);
}

#[test]
fn hip_6_survives_hsatop_being_killed_at_random_moments() {
    kills_on_hip(Rocm::V6);
}

#[test]
fn hip_7_survives_hsatop_being_killed_at_random_moments() {
    kills_on_hip(Rocm::V7);
}
