//! What must work on every supported Linux. `cargo xtask old-kernel` runs this on Linux 6.1.
#![cfg(test)]

use e2e::{Launch, Machine, Recorder, Recording, Rocm, json, process_in};

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx90a"])
}

#[test]
fn watching_finds_a_new_process_with_its_allocations_and_exit() {
    e2e::isolated(|| {
        let machine = machine();
        let mut hsatop = machine.hsatop(["--json", "-d", "0.2"]).start();
        hsatop.json();
        let mut app = machine.start("host_calls");
        let pid = app.pid();
        hsatop.process_until(pid, "its probes", |it| it["coverage"]["calls"] == true);
        app.step("allocate bytes=4096");
        app.step("query n=5");
        hsatop.json_until("its allocations", |frame| {
            process_in(frame, pid).is_some_and(|process| process["live_bytes"] == 4096 + 8192)
        });
        app.send("end code=3");
        let frame = hsatop.json_until("its exit", |frame| {
            process_in(frame, pid).is_some_and(|process| process["exit"] == json!({"code": 3}))
        });
        let process = process_in(&frame, pid).unwrap();
        let calls = &process["calls"];
        match process["coverage"]["from_start"] == true {
            true => assert_eq!(calls["hsa_init"]["count"], 1),
            false => assert_eq!(process["losses"]["process_starts"], 1),
        }
        let is_reduced = frame["notices"]
            .to_string()
            .contains("only lifecycle and memory calls");
        println!("reduced: {is_reduced}");
        assert_eq!(
            calls["hsa_agent_get_info"].is_null(),
            is_reduced,
            "what is left out is stated"
        );
        hsatop.interrupt().success();
    });
}

#[test]
fn recording_counts_named_functions_on_every_thread() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    let (path, doorbell) = (machine.file("r"), "hsa_signal_store_screlease");
    let mut hsatop = machine
        .hsatop([
            "record",
            "-o",
            &path,
            "--calls",
            doorbell,
            "-p",
            &app.pid_text(),
        ])
        .start();
    hsatop.wait_for_stderr("recording");
    app.step("threads threads=2 n=50");
    let made = app.step("calls")["calls"][doorbell].clone();
    hsatop.interrupt().success();
    assert_eq!(
        Recording::read(path).report(app.pid())["calls"][doorbell]["count"],
        made
    );
    app.finish().success();
}

#[test]
fn attaching_times_kernels() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("single n=100 ns=20000 sync=10");
    let timed = recorder.stop().assert_true_to(&machine, app.pid(), 0);
    assert!(timed > 0.9, "{timed}");
    app.finish().success();
}
