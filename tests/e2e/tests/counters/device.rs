//! Counters of whole GPUs, and what collecting leaves behind.

use std::sync::atomic::Ordering::Relaxed;

use e2e::{Launch, Rocm, Terminal, wait_until};

use crate::{machine, record, running};

#[test]
fn watching_creates_no_queue_and_counters_leave_none_behind() {
    for rocm in [Rocm::V5, Rocm::V6] {
        let machine = machine(rocm, &["gfx90a", "gfx90a"]);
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
}

#[test]
fn the_samples_of_a_gpu_add_up_to_the_waves_launched() {
    // Without the driver's lock, it is the enable packet that has a queue counted.
    for options in ["", "no-profiler-lock"] {
        let machine = machine(Rocm::V6, &["gfx942"]);
        let mut app = machine.workload("hip_basic").gpu_options(options).ready();
        app.step("open");
        let recorder = record(
            &machine,
            &app,
            "--device-counters --counters SQ_WAVES,cache --counter-interval 20",
        );
        let pid = app.pid();
        let reads = || {
            machine
                .packets(pid)
                .iter()
                .filter(|packet| packet.kind == e2e::Kind::Vendor)
                .count()
        };
        let await_samples = || {
            let before = reads();
            wait_until("a few samples", || reads() > before + 3);
        };
        await_samples();
        app.step("single n=50 blocks=10 every=2000000");
        await_samples();
        let recording = recorder.stop();
        let samples = recording.of_type("device_counters");
        let waves: f64 = samples
            .iter()
            .filter_map(|sample| sample["counters"]["SQ_WAVES"].as_f64())
            .sum();
        assert!(
            samples.len() > 3 && waves == 500.0,
            "{} samples, {waves} waves",
            samples.len()
        );
        assert_eq!(
            recording.snapshot()["gpus"][0]["counters"]["counters"]["l2_hit_pct"],
            75.0
        );
        assert!(recording.text("report").contains("Counters of GPU 0"));
    }
}

#[test]
fn the_drivers_lock_keeps_a_second_profiler_out_until_it_is_released() {
    let machine = machine(Rocm::V6, &["gfx90a"]);
    let [first, mut second] = ["hsa_basic"; 2].map(|name| running(&machine, name));
    let holder = record(&machine, &first, "--device-counters");
    let queues = machine.queue_count(second.pid());
    wait_until("the sampling queue", || {
        machine.queue_count(first.pid()) > queues
    });

    let mut refused = record(
        &machine,
        &second,
        "--counters SQ_WAVES --counters-any-queue",
    );
    second.step("single n=9");
    refused.process.wait_for_stderr("another profiler holds");
    let refused = refused.stop();
    assert_eq!(
        (
            refused.of_type("dispatch").len(),
            refused.of_type("kernel_counters").len()
        ),
        (9, 0)
    );

    holder.stop();
    let recorder = record(
        &machine,
        &second,
        "--counters SQ_WAVES --counters-any-queue",
    );
    second.step("single n=9");
    assert_eq!(recorder.stop().of_type("kernel_counters").len(), 9);
}

#[test]
fn the_tui_plots_a_gpus_counters_live() {
    let machine = machine(Rocm::V6, &["gfx90a"]);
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
