//! Many attaches to one busy process. `cargo xtask soak` runs these at full length.

use std::time::{Duration, Instant};
use std::{env, thread};

use e2e::{number, wait_until};

use super::*;

fn setting(name: &str, short: u64) -> u64 {
    env::var(name).map_or(short, |value| value.parse().expect(name))
}

/// Four threads launch, and check their results when they are stopped.
fn start_busy(machine: &Machine) -> Process {
    let mut app = machine.workload("hip_basic").gpu_options("no-log").ready();
    app.step("open queues=4");
    app.send("threads threads=4 n=-1 every=500000 sync=16");
    await_progress(machine, &app);
    app
}

#[track_caller]
fn await_progress(machine: &Machine, app: &Process) {
    let goal = machine.kernel_count(app.pid()) + 40;
    wait_until("more kernels", || machine.kernel_count(app.pid()) >= goal);
}

#[track_caller]
fn cycle(machine: &Machine, app: &Process) {
    let mut recording = Recording::attach(machine, app.pid(), &[]);
    // Kernels that were already queued end first.
    await_progress(machine, app);
    await_progress(machine, app);
    let report = recording.detach();
    let timed = number(&report["dispatches"]) - number(&report["untimed"]);
    assert!(timed > 0, "{report}");
    fs::remove_file(&recording.file).expect("it was recorded");
}

#[track_caller]
fn assert_no_growth(app: &Process, before: [usize; 3]) {
    let now = footprint(app.pid());
    assert!(
        now.iter().zip(before).all(|(&now, before)| now <= before),
        "threads, descriptors and mappings grew from {before:?} to {now:?}"
    );
}

#[test]
fn every_cycle_yields_data_and_nothing_grows() {
    on_both(|machine| {
        let mut app = start_busy(machine);
        (0..5).for_each(|_| cycle(machine, &app));
        let before = footprint(app.pid());
        (5..setting("SOAK_CYCLES", 100)).for_each(|_| cycle(machine, &app));
        assert_no_growth(&app, before);
        app.stop();
        assert_ends_well(app);
    });
}

#[test]
fn the_target_survives_hsatop_being_killed_at_random_moments() {
    on_both(|machine| {
        let mut state = setting("SOAK_SEED", 1);
        let mut random = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 40) as f64 / f64::from(1 << 24)
        };
        // Only a first attach injects, so each process takes a few kills.
        for _ in 0..setting("SOAK_KILLS", 12).div_ceil(4) {
            let mut app = start_busy(machine);
            let span = time_to_attach(machine).mul_f64(1.5);
            for _ in 0..4 {
                let mut recording = Recording::begin(machine, app.pid(), &[]);
                thread::sleep(span.mul_f64(random()));
                if random() < 0.3 {
                    // Some kills fall in the detach.
                    recording.hsatop.signal(libc::SIGINT);
                    thread::sleep(Duration::from_millis(20).mul_f64(random()));
                }
                recording.hsatop.signal(libc::SIGKILL);
                recording.hsatop.wait();
                await_progress(machine, &app);
            }
            cycle(machine, &app);
            app.stop();
            assert_ends_well(app);
        }
    });
}

/// On this machine under its present load, so that kills are spread over a whole attach.
fn time_to_attach(machine: &Machine) -> Duration {
    let app = machine.start("awkward");
    let start = Instant::now();
    let _recording = Recording::attach(machine, app.pid(), &[]);
    start.elapsed()
}
