//! A job's time is accounted for: by GPU, by gap and by step.

use std::time::Duration;

use e2e::Recorder;

use super::*;

/// The process's part of the report, and the report as text.
fn report_on(
    machine: &Machine,
    app: &mut Process,
    options: &[&str],
    step: &str,
) -> (Value, String) {
    let recorder = Recorder::attach(machine, app, options);
    app.step(step);
    let recording = recorder.stop();
    (recording.report(app.pid()), recording.text("report"))
}

#[test]
fn two_gpus_that_take_turns_each_have_their_true_time_and_share_their_steps() {
    let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx90a"]);
    let mut app = machine.start("paces");
    app.step("split n=1");
    let (process, text) = report_on(&machine, &mut app, &[], "split n=10");
    println!("{text}");
    for (share, each_ns) in items(&process["per_gpu"])
        .iter()
        .zip([5_300_000, 3_400_000])
    {
        assert_eq!(share["dispatches"], 100);
        assert!(
            number(&share["busy_ns"]).abs_diff(100 * each_ns) < 200_000,
            "{share}"
        );
    }
    assert_eq!(process["per_gpu"][1]["gaps"][0]["cause"], "other_gpu");
    let (steps, gap) = (&process["steps"], &process["gaps"][0]);
    assert_eq!(
        (&steps["count"], &steps["kernels"]),
        (&10.into(), &20.0.into())
    );
    assert_eq!(
        [&gap["before"], &gap["after"], &gap["cause"]],
        ["sample(work)", "embed(work)", "nothing_submitted"]
    );
    let shares = items(&process["budget"]["parts"]).iter();
    let whole: f64 = shares.map(|part| part["share"].as_f64().unwrap()).sum();
    assert!((whole - 1.0).abs() < 1e-6, "{whole}");

    let (opening, rest) = text.split_once("\n====").unwrap();
    assert_says(
        opening,
        &[
            "Steps",
            "10 of ",
            "GPU 0 ",
            "GPU 1 ",
            "sample(work) → embed(work)",
            "Next: ",
        ],
    );
    assert!(opening.lines().count() <= 30 && opening.lines().all(|it| it.chars().count() <= 100));
    assert!(
        !rest.contains("Code objects") && !rest.contains("hsa_queue_load"),
        "{rest}"
    );
}

#[test]
fn a_gap_is_charged_to_the_eviction_or_the_neighbour_that_caused_it() {
    let machine = one_gpu(Rocm::V7);
    let (mut app, mut neighbour) = (machine.start("hsa_basic"), machine.start("hsa_basic"));
    app.step("open");
    let pid = app.pid();
    let mut hsatop = machine
        .hsatop(QUICK)
        .args(["--attach", &app.pid_text(), &neighbour.pid_text()])
        .start();
    hsatop.process_until(pid, "the attach", |process| process["attached"] == true);
    let mut await_gap = |cause: &str| {
        hsatop.process_until(pid, cause, |process| {
            let is_it =
                |gap: &Value| gap["cause"] == cause && number(&gap["total_ns"]) > 250_000_000;
            items(&process["gaps"]).iter().any(is_it)
        })
    };
    // With no wait between them, so that the eviction finds kernels in the queue.
    app.send("single n=-1 ns=1000000 kernel=0");
    e2e::wait_until("its kernels", || machine.kernel_count(pid) > 50);
    machine.evict(pid, 0, Duration::from_secs(2));
    await_gap("eviction");
    app.stop();

    neighbour.send("single n=-1 ns=1000000 sync=1");
    machine.set_delay(pid, Duration::from_millis(20));
    app.send("single n=-1 ns=1000 sync=1 kernel=0");
    await_gap("other_process");
}

#[test]
fn kernels_of_one_symbol_have_a_row_each_watched_and_attached() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("run");
    let (process, text) = report_on(&machine, &mut app, &[], "variants n=30");
    let kernels = items(&process["kernels"]);
    let rows = kernels.iter().map(|it| {
        let is_large = number(&it["registers"]["vgprs"]) >= 60;
        (
            number(&it["count"]),
            (number(&it["duration"]["mean_ns"]) + 5000) / 10_000,
            is_large,
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [(10, 200, true), (10, 100, false), (10, 5, false)]
    );
    assert_says(&text, &[&format!("{:08x}", number(&kernels[0]["code"]))]);

    app.send("variants");
    watch(&machine, &[app.pid()]).process_until(app.pid(), "both long ones", |process| {
        let sampled = items(&process["sampled_kernels"]);
        kernels[..2]
            .iter()
            .all(|kernel| sampled.iter().any(|it| it["code"] == kernel["code"]))
    });
}

#[test]
fn a_report_on_submits_alone_has_their_times() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let (process, text) = report_on(&machine, &mut app, &["--timing", "submits"], "batch n=5");
    assert_eq!(process["budget"], Value::Null);
    assert_says(&text, &["Submits: 5; the 5 timed ran for", "PACKETS"]);
}

#[test]
fn a_process_is_attached_to_by_its_name() {
    e2e::isolated(|| {
        let machine = one_gpu(Rocm::V7);
        let (app, _other) = (machine.start("paces"), machine.start("hsa_basic"));
        let frame = machine
            .hsatop(["attach", "paces", "--json", "-n", "1"])
            .run()
            .json();
        let listed = items(&frame["processes"]).iter();
        let listed: Vec<_> = listed
            .map(|it| (number(&it["pid"]), it["attached"] == true))
            .collect();
        assert_eq!(listed, [(app.pid().into(), true)]);

        let refusal = machine.hsatop(["attach", "pacse"]).run();
        assert_eq!(refusal.code(), Some(2));
        assert_says(
            &refusal.stderr,
            &["no process called pacse", &format!("{} (paces)", app.pid())],
        );
    });
}
