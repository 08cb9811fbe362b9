//! Counters of whole GPUs, and what collecting leaves behind.

use std::sync::atomic::Ordering::Relaxed;

use e2e::{Launch, Terminal, wait_until};

use crate::{Measured, await_samples, machine, record, running, sampled, vendor_packets};

#[test]
fn watching_creates_no_queue_and_counters_leave_none_behind() {
    let machine = machine(&["gfx90a", "gfx90a"]);
    let mut app = running(&machine, "hip_basic");
    let pid = app.pid();
    let created = || machine.status(pid, |status| status.queues_created.load(Relaxed));
    let (queues, ever) = (machine.queue_count(pid), created());

    machine
        .hsatop(["--json", "-n", "2", "-d", "0.1", "-p", &app.pid_text()])
        .run()
        .success();
    let recorder = record(&machine, &app, "--counters cache");
    app.step("single");
    recorder.stop();
    assert_eq!(created(), ever);

    for ending in [libc::SIGINT, libc::SIGKILL] {
        let mut recorder = record(&machine, &app, "--device-counters");
        app.step("single");
        wait_until("the sampling queue", || {
            machine.queue_count(pid) == queues + 1
        });
        recorder.process.signal(ending);
        recorder.process.wait();
        wait_until("that queue to go", || machine.queue_count(pid) == queues);
    }
    app.step("single");
}

#[test]
fn the_samples_of_a_gpu_add_up_to_the_waves_launched() {
    // Without the driver's lock, it is the enable packet that has a queue counted.
    for options in ["", "no-profiler-lock"] {
        let machine = machine(&["gfx942"]);
        let mut app = machine.workload("hip_basic").gpu_options(options).ready();
        app.step("open");
        let recorder = record(
            &machine,
            &app,
            "--device-counters --counters SQ_WAVES,cache --counter-interval 20",
        );
        await_samples(&machine, &app);
        app.step("single n=1");
        await_samples(&machine, &app);
        app.step("single n=50 blocks=10 every=2000000");
        await_samples(&machine, &app);
        let recording = recorder.stop();
        assert!(recording.of_type("device_counters").len() > 3);
        // The sample in which the queue was enabled may be left out.
        let waves = sampled(&recording, 0, "SQ_WAVES").unwrap();
        assert!(
            waves == 501.0 || waves == 500.0 && !options.is_empty(),
            "{waves}"
        );
        assert_eq!(
            recording.snapshot()["gpus"][0]["counters"]["counters"]["l2_hit_pct"],
            75.0
        );
        assert!(recording.text("report").contains("Counters of GPU 0"));
    }
}

#[test]
fn a_gpu_is_sampled_though_its_ring_takes_no_packets_and_blind_counters_are_left_out() {
    for (options, waves) in [("", Some(50.0)), ("no-profiler-lock", None)] {
        let machine = machine(&["gfx942"]);
        let mut app = machine.workload("hip_basic");
        app.env("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");
        let mut app = app.gpu_options(options).ready();
        app.step("open");
        let recorder = record(
            &machine,
            &app,
            "--device-counters --counters SQ_WAVES,TCC_HIT",
        );
        await_samples(&machine, &app);
        app.step("single n=50");
        await_samples(&machine, &app);
        let recording = recorder.stop();
        assert_eq!(sampled(&recording, 0, "TCC_HIT"), Some(50.0 * 75.0));
        assert_eq!(sampled(&recording, 0, "SQ_WAVES"), waves);
        if waves.is_none() {
            recording.assert_says("The SQ counters are left out");
        }
    }
}

#[test]
fn a_gpu_is_sampled_in_a_process_that_only_traces_with_rocprofiler_sdk() {
    let machine = machine(&["gfx950"]);
    let mut app = running(&machine, "launch_styles");
    let recorder = record(&machine, &app, "--device-counters --counters SQ_WAVES");
    await_samples(&machine, &app);
    app.step("single n=7");
    await_samples(&machine, &app);
    assert_eq!(sampled(&recorder.stop(), 0, "SQ_WAVES"), Some(7.0));
}

#[test]
fn under_another_tool_kernels_have_no_counters_but_the_gpu_is_sampled() {
    for behaviour in ["intercept", "doorbell"] {
        let machine = machine(&["gfx942"]);
        let mut app = machine.workload("hip_basic");
        app.env("HSA_TOOLS_LIB", machine.program("profiler"));
        let mut app = app.env("PROFILER", behaviour).ready();
        app.step("open");

        let before = vendor_packets(&machine, app.pid());
        let recorder = record(&machine, &app, "--counters SQ_WAVES");
        app.step("single n=9");
        let recording = recorder.stop();
        recording.assert_says("another tool stands between it and the GPU");
        assert_eq!(vendor_packets(&machine, app.pid()), before);

        let recorder = record(&machine, &app, "--device-counters --counters SQ_WAVES");
        await_samples(&machine, &app);
        app.step("single n=9");
        await_samples(&machine, &app);
        assert_eq!(sampled(&recorder.stop(), 0, "SQ_WAVES"), Some(9.0));
        app.finish().success();
    }
}

#[test]
fn the_tui_plots_a_gpus_counters_live() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "hip_basic");
    app.send("single n=-1 block=256 ns=2000000 sync=1");
    let arguments = [
        "attach",
        &app.pid_text(),
        "-d",
        "0.2",
        "--device-counters",
        "--counters",
        "cache",
    ];
    let terminal = Terminal::open(&machine.hsatop(arguments), 120, 40);
    terminal.wait_for("hip_basic");
    terminal.press(&["8"]);
    terminal.wait_until("a plot of the hit rate", |screen| {
        screen.lines().any(|line| {
            line.contains("l2_hit_pct") && line.contains("95.0%") && line.contains("▇▇")
        })
    });
    app.stop();
}
