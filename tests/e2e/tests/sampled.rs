//! `--timing sampled`: what is timed is true, the rest is estimated, and the job notices nothing.
#![cfg(test)]

use std::collections::BTreeMap;

use e2e::{Launch, Machine, Process, Recorder, Recording, Rocm, number};

const DEVICE_RINGS: (&str, &str) = ("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");
/// Small enough that even a loaded machine launches too quickly for it.
const SAMPLED: [&str; 4] = ["--timing", "sampled", "--budget", "0.2"];

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx942"])
}

/// Records a step, and holds the sample and the estimates against what the GPU ran.
#[track_caller]
fn assert_estimated(machine: &Machine, app: &mut Process, step: &str) -> Recording {
    println!("{step}");
    let earlier = machine.kernel_count(app.pid()) as usize;
    let recorder = Recorder::attach(machine, app, &SAMPLED);
    app.step(step);
    let recording = recorder.stop();
    let kernels = machine.kernels(app.pid()).split_off(earlier);
    let timed = recording.assert_sample_of(&kernels);
    assert!(timed >= 0.9, "only {timed} of the sample are timed");
    let seen = recording.of_type("dispatch").len();
    assert!(seen < kernels.len() / 2, "{seen} of {}", kernels.len());
    assert_eq!(recording.of_type("loss"), [&e2e::Value::Null; 0]);

    let mut truth = BTreeMap::<&str, [u64; 2]>::new();
    for kernel in &kernels {
        let [count, total_ns] = truth.entry(&kernel.symbol).or_default();
        *count += 1;
        *total_ns += kernel.end_ns - kernel.start_ns;
    }
    let report = recording.report(app.pid());
    assert_eq!(report["dispatches_estimated"], true);
    let estimates = report["kernels"].as_array().unwrap();
    assert_eq!(estimates.len(), truth.len());
    for kernel in estimates {
        let truth = truth[kernel["symbol"].as_str().unwrap()];
        // The benchmark measures the error. This bound is for a short run that may be starved.
        for (field, truth) in ["count", "total_ns"].into_iter().zip(truth) {
            let error = number(&kernel[field]).abs_diff(truth);
            assert!(error < truth / 2, "{field} is {truth}: {kernel}");
        }
        assert!(number(&kernel["estimated_from"]) < number(&kernel["count"]));
    }
    recording
}

#[test]
fn launches_and_graphs_in_host_rings_are_estimated_and_said_to_be() {
    let machine = machine();
    let mut app = machine.start("hip_basic");
    app.step("open");
    assert_estimated(&machine, &mut app, "graph n=2000 size=90");
    assert_estimated(&machine, &mut app, "threads n=50000");
    let recording = assert_estimated(&machine, &mut app, "single n=200000");
    let report = recording.text("report");
    for words in ["Kernels, estimated from a sample", "SEEN", "scaled up"] {
        assert!(report.contains(words), "{report}");
    }
    let launches = &recording.report(app.pid())["hip_calls"]["hipLaunchKernel"];
    assert!(launches["estimated"] == true && launches["total_ns"].is_null());
    assert!(number(&launches["count"]).abs_diff(200_000) < 40_000);

    // A later attach that does not sample misses nothing.
    let earlier = machine.kernel_count(app.pid());
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("single n=500");
    let recording = recorder.stop();
    recording.assert_true_to(&machine, app.pid(), earlier);
    assert_eq!(recording.report(app.pid())["dispatches_estimated"], false);
    app.finish().success();
}

#[test]
fn hip_adds_signals_only_to_the_sample_and_to_none_afterwards() {
    for is_intercepted in [false, true] {
        let machine = machine();
        let mut command = machine.workload("hip_basic");
        if is_intercepted {
            command.env("HSA_TOOLS_LIB", machine.program("profiler"));
            command.env("PROFILER", "intercept");
        }
        let mut app = command.envs([DEVICE_RINGS]).ready();
        app.step("open");
        // Even alone, ROCr 7.2.4 can crash when an intercept queue's ring fills up.
        for step in ["single n=150000 sync=1000", "graph n=15000 size=6"] {
            assert_estimated(&machine, &mut app, step);
        }
        app.step("single n=100");
        let kernels = machine.kernels(app.pid());
        let with_signals = kernels.iter().filter(|it| it.signal != 0).count();
        assert!(with_signals < kernels.len() / 2, "{with_signals}");
        assert!(kernels.iter().rev().take(100).all(|it| it.signal == 0));
        app.finish().success();
    }
}

#[test]
fn raw_hsa_is_estimated_and_signals_that_are_reused_between_windows_stay_its_own() {
    let machine = machine();
    let mut app = machine.start("producers");
    assert_estimated(&machine, &mut app, "plain n=200000");
    let options = ["--timing", "sampled", "--budget", "0.01"];
    let recorder = Recorder::attach(&machine, &app, &options);
    for step in [
        "pointer_reset",
        "counting_signal",
        "fleeting_signals",
        "stale_field",
    ] {
        app.step(&format!("{step} n=3000"));
    }
    let recording = recorder.stop();
    recording.assert_sample_of(&machine.kernels(app.pid()));
    assert!(recording.of_type("dispatch").len() < 12_000);
    app.finish().success();
}

#[test]
fn a_job_that_launches_little_has_every_kernel_timed() {
    let machine = machine();
    let mut app = machine.start("hip_basic");
    app.step("open");
    let earlier = machine.kernel_count(app.pid());
    let recorder = Recorder::attach(&machine, &app, &["--timing", "sampled", "--budget", "50"]);
    app.step("single n=300 every=1000000");
    let recording = recorder.stop();
    recording.assert_true_to(&machine, app.pid(), earlier);
    assert_eq!(recording.report(app.pid())["dispatches"], 300);
}

#[test]
fn a_job_outlives_an_hsatop_that_is_stopped_and_killed_while_it_samples() {
    let machine = machine();
    let mut command = machine.workload("hip_basic");
    let mut app = command.envs([DEVICE_RINGS]).gpu_options("no-log").ready();
    app.send("single n=-1 sync=100");
    let await_work = |pid| {
        let enough = machine.kernel_count(pid) + 50_000;
        e2e::wait_until("kernels", || machine.kernel_count(pid) > enough);
    };
    await_work(app.pid());
    let mut recorder = Recorder::attach(&machine, &app, &SAMPLED);
    for signal in [libc::SIGSTOP, libc::SIGCONT, libc::SIGKILL] {
        await_work(app.pid());
        recorder.process.signal(signal);
    }
    await_work(app.pid());
    app.stop();
    app.finish().success();
}

#[test]
fn options_that_need_every_launch_are_refused() {
    for option in [["--count", "5"], ["--range", "step"], ["--skip", "1"]] {
        let mut hsatop = e2e::hsatop(["attach", "1", "--timing", "sampled"]);
        let refusal = hsatop.args(option).run();
        assert_eq!(refusal.code(), Some(2));
        let says = |words| refusal.stderr.contains(words);
        assert!(says(option[0]) && says("leave out --timing sampled"));
    }
}
