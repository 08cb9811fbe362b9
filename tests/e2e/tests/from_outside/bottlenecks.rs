//! What sets a job's pace: the GPU, its own launches, or its neighbours.

use std::time::Duration;

use super::*;

/// The share of the time from `from_ns` to `to_ns` in which the simulator ran its kernels.
fn true_busy(machine: &Machine, pid: u32, from_ns: u64, to_ns: u64) -> f64 {
    let kernels = machine.kernels(pid).into_iter();
    let within = kernels.map(|kernel| {
        kernel
            .end_ns
            .min(to_ns)
            .saturating_sub(kernel.start_ns.max(from_ns))
    });
    within.sum::<u64>() as f64 / (to_ns - from_ns) as f64
}

#[test]
fn kernels_with_a_short_copy_behind_them_are_gpu_bound() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.send("pipeline");
    let (text, process) = await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "gpu-bound");
    assert_says(&text, &["estimated"]);
    assert_says(
        &process["sampled_kernels"][0]["name"].to_string(),
        &["gemm"],
    );

    let process = attach(&machine, app.pid()).process_until(app.pid(), "copies", |process| {
        finding(process, "gpu-bound").is_some() && process["copies"][0]["total_ns"].is_u64()
    });
    let copies = &process["copies"][0];
    let each_ns =
        number(&copies["total_ns"]) / (number(&copies["count"]) - number(&copies["untimed"]));
    assert!(
        (1_000_000..30_000_000).contains(&each_ns),
        "the wait for the kernels is no part of it: {copies}"
    );
}

#[test]
fn short_kernels_with_gaps_between_them_are_launch_bound() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hsa_basic");
    app.send("single n=-1 ns=5000 every=50000");
    let (text, _) = await_finding(
        &mut watch(&machine, &[app.pid()]),
        app.pid(),
        "launch-bound",
    );
    assert_says(&text, &["estimated"]);

    let process =
        attach(&machine, app.pid()).process_until(app.pid(), "two seconds of kernels", |process| {
            finding(process, "launch-bound").is_some()
                && process["dispatches"].as_u64() > Some(40_000)
        });
    let busy = number(&process["busy_ns"]) as f64 / number(&process["gpu_time"]["span_ns"]) as f64;
    assert!((0.05..0.15).contains(&busy), "{busy}");
}

#[test]
fn sampling_does_not_fall_into_step_with_a_periodic_load() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hsa_basic");
    // The periods of the collector's rounds, and of two mean samples.
    app.send("single n=-1 ns=10000000 every=20000000 kernel=1");
    let mut hsatop = watch(&machine, &[app.pid()]);
    let frame = hsatop.json_until("enough samples", |frame| {
        frame["processes"][0]["sampled_ns"].as_u64() > Some(4_000_000_000)
    });
    let process = &frame["processes"][0];
    let estimate =
        number(&process["sampled_busy_ns"]) as f64 / number(&process["sampled_ns"]) as f64;
    let truth = true_busy(
        &machine,
        app.pid(),
        number(&process["first_seen_ns"]),
        number(&frame["time_ns"]),
    );
    // A packet is also at the head while a simulated GPU waits for a core.
    assert!(
        (truth - 0.12..truth + 0.3).contains(&estimate),
        "{estimate} for {truth}"
    );
    assert_eq!(process["sampled_kernels"][0]["name"], "reduce(work)");
}

#[test]
fn a_filtered_attach_does_not_turn_a_busy_gpu_into_a_launch_bound_one() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hsa_basic");
    app.send("single n=-1 ns=500000");
    let file = machine.file("filtered");
    let capture = [
        "--attach",
        "--kernels",
        "scale",
        "--duration",
        "2.5",
        "-p",
        &app.pid_text(),
    ];
    machine
        .hsatop(["record", "-o", &file])
        .args(capture)
        .start()
        .wait()
        .success();
    let process = &e2e::hsatop(["report", "--json", &file]).run().json()["processes"][0];
    assert!(
        finding(process, "gpu-bound").is_some(),
        "{}",
        process["findings"]
    );
    assert_eq!(
        (&process["budget"], items(&process["gaps"])),
        (&Value::Null, &[][..])
    );
    // The captured kernels are a third of the busy time, so their share is given nowhere.
    let text = e2e::hsatop(["report", &file]).run().success().stdout;
    assert_says(&text, &["GPU-bound", "Captured", "Work queued"]);
    assert!(!text.contains("WENT TO"), "{text}");
}

#[test]
fn on_a_shared_gpu_the_wait_to_start_rises_while_kernels_take_as_long() {
    let machine = one_gpu(Rocm::V7);
    let start = |_| {
        let mut app = machine.start("hsa_basic");
        app.step("open");
        app
    };
    let mut apps: Vec<_> = (0..8).map(start).collect();
    let pids: Vec<_> = apps.iter().map(Process::pid).collect();
    let measure = |app: &mut Process| {
        let mut hsatop = attach(&machine, app.pid());
        app.step("single n=11 ns=200000 sync=1 kernel=0");
        let process = hsatop.process_until(app.pid(), "its kernels", |process| {
            process["dispatches"] == 11
        });
        hsatop.interrupt().success();
        [
            &process["gpu_time"]["submit_to_start"]["min_ns"],
            &process["kernels"][0]["duration"]["p50_ns"],
        ]
        .map(number)
    };
    let [wait_alone, kernel_alone] = measure(&mut apps[0]);
    pids.iter()
        .for_each(|&pid| machine.set_delay(pid, Duration::from_millis(50)));
    apps[1..]
        .iter_mut()
        .for_each(|app| app.send("single n=-1 ns=200000 sync=1"));
    let [wait_shared, kernel_shared] = measure(&mut apps[0]);
    assert!(wait_shared >= 49_000_000 && wait_shared > wait_alone);
    assert!(kernel_shared.abs_diff(kernel_alone) < 10_000);

    apps[0].send("single n=-1 ns=200000 sync=1");
    watch(&machine, &pids).json_until("all eight", |frame| {
        finding(frame, "shared-gpu")
            .is_some_and(|text| text.contains("GPU 0 is shared by 8 busy processes"))
    });
}

#[test]
fn a_healthy_hip_job_raises_no_alarm_from_start_to_end() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let file = machine.file("healthy");
        let mut recorder = machine.hsatop(["record", "-o", &file, "--calls", "all", "--"]);
        let steps = [
            "single n=200",
            "copies n=3",
            "graph n=3 size=20",
            "threads threads=3 n=50",
            "fill",
        ];
        recorder
            .arg(machine.program("hip_basic"))
            .args(steps)
            .run()
            .success();
        let report = e2e::hsatop(["report", "--json", &file]).run().json();
        assert!(number(&report["processes"][0]["packets"]) > 0);
        assert_calm(&report);
        assert_calm(&report["processes"][0]);
    }
}
