//! Counts, latencies, statuses and single calls.

use e2e::json;

use super::*;

/// What the workload's last line says that it called.
fn own_counts(output: &str) -> Counts {
    counts(
        &serde_json::from_str(output.lines().last().expect("it printed")).expect("it prints JSON"),
    )
}

#[test]
fn all_calls_equal_the_workload_s_own_counts() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("hsa_basic");
        app.step("copies");
        app.step("open queues=3");
        let before = counts(&app.step("calls"));
        let recorder = Recorder::start(&machine, &["--calls", "all", "-p", &app.pid_text()]);

        app.step("threads threads=3 n=4000 sync=50");
        app.step("batch n=20");
        let made = since(&before, counts(&app.step("calls")));
        let traced = recorder.stop().report(app.pid());
        assert_eq!(counts(&traced), made, "{rocm:?}");
        for (name, calls) in traced["calls"].as_object().unwrap() {
            assert_eq!(calls["estimated"], false, "{name}");
            assert_eq!(calls["timed"], calls["count"], "{name}");
        }
    }
}

#[test]
fn a_launched_program_is_counted_from_its_first_call() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let program = machine.program("host_calls").display().to_string();
        let recorder = Recorder::start(
            &machine,
            &["--calls", "all", "--", &program, "signals n=8000"],
        );
        let recording = recorder.wait();
        let traced = &processes(recording.snapshot())[0];
        assert_eq!(counts(traced), own_counts(&recording.stdout), "{rocm:?}");
        assert_eq!(traced["coverage"]["from_start"], true);
    }
}

#[test]
fn counts_stay_exact_while_probes_move_behind_the_table() {
    e2e::isolated(|| {
        let machine = machine();
        let recorder = Recorder::start(&machine, &["--calls", "all"]);
        let mut app = start_probed(&machine, "hsa_basic");
        app.step("threads threads=3 n=6000 sync=50");
        let mut made = counts(&app.step("calls"));
        made.retain(|name, _| name.contains("index") || name.contains("store"));
        let mut traced = counts(&recorder.stop().report(app.pid()));
        traced.retain(|name, _| made.contains_key(name));
        assert_eq!((traced.len(), traced), (4, made));
    });
}

#[test]
fn a_store_is_probed_behind_the_table_and_told_from_a_silent_one() {
    const STORE: &str = "hsa_signal_store_screlease";
    const SILENT: &str = "hsa_signal_silent_store_screlease";
    for rocm in Rocm::ALL {
        for (calls, silent) in [(STORE, None), ("hsa_signal_*store_screlease", Some(&1000))] {
            let machine = Machine::new(rocm, &["gfx90a"]);
            let mut app = machine.start("host_calls");
            let recorder = Recorder::start(&machine, &["--calls", calls, "-p", &app.pid_text()]);
            app.step("stores n=3000");
            let traced = recorder.stop().report(app.pid());
            let counted = counts(&traced);
            assert_eq!(
                (counted[STORE], counted.get(SILENT)),
                (3000, silent),
                "{rocm:?}"
            );
            assert_eq!(traced["calls"][STORE]["timed"], 3000);
        }
    }
}

#[test]
fn a_wait_that_began_earlier_is_unknown_and_not_zero() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    app.step("open");
    app.send("hang");
    wait_until("it hangs", || {
        let syscall = fs::read_to_string(format!("/proc/{}/syscall", app.pid())).unwrap();
        syscall.starts_with(&format!("{} ", libc::SYS_futex))
    });
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    let traced = hsatop.process_until(app.pid(), "its rates", |it| {
        it["rates"]["calls_per_second"] == 0.0
    });
    assert_eq!(traced["rates"]["waiting"], Value::Null);
}

#[test]
fn rocminfo_agrees_with_bpftrace() {
    let machine = Machine::new(Rocm::V5, &["gfx90a", "gfx1030"]);
    let report = Recorder::start(&machine, &["--calls", "all", "--", "rocminfo"])
        .wait()
        .snapshot()
        .clone();
    let traced = counts(&processes(&report)[0]);

    // bpftrace takes a tenth of a second to remove each probe, so it gets only what is imported.
    let rocminfo = Rocm::V5.prefix().join("bin/rocminfo").display().to_string();
    let imports = machine
        .command("nm")
        .args(["-Du", "--without-symbol-versions", "-j", &rocminfo])
        .run()
        .stdout;
    let library = machine.runtime().display().to_string();
    let script: String = imports
        .lines()
        .filter(|name| name.starts_with("hsa_"))
        .map(|name| format!("uprobe:{library}:{name} /pid == cpid/ {{ @{name} = count(); }}\n"))
        .collect();
    let output = machine
        .command("bpftrace")
        .args(["-e", &script, "-c", &rocminfo])
        .run()
        .success()
        .stdout;
    let lines = output
        .lines()
        .filter_map(|line| line.strip_prefix('@')?.split_once(": "));
    let mut expected: Counts = lines
        .map(|(name, count)| (name.into(), count.parse().unwrap()))
        .collect();
    expected.retain(|_, count| *count > 0);
    assert!(expected["hsa_agent_get_info"] > 50, "{expected:?}");
    assert_eq!(traced, expected);
}

#[test]
fn globs_select_functions_and_report_each_call() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    let recorder = Recorder::start(
        &machine,
        &[
            "--calls",
            "hsa_signal_store_sc*,hsa_queue_create",
            "-p",
            &app.pid_text(),
        ],
    );
    let step = app.step("single n=9");
    let recording = recorder.stop();
    let traced = recording.report(app.pid());
    let expected = [
        ("hsa_queue_create".into(), 1),
        ("hsa_signal_store_screlease".into(), 10),
    ];
    assert_eq!(counts(&traced), expected.into());
    assert_eq!(traced["live_bytes"], Value::Null);

    let calls = recording.of_type("call");
    assert_eq!(calls.len(), 11);
    let create = &calls[0];
    assert_eq!(
        (&create["tid"], &create["status"]),
        (&json!(app.pid()), &json!(0))
    );
    assert_eq!(create["arguments"][1], 1024);
    assert_ne!(
        create["arguments"][7], 0,
        "the last argument is on the stack"
    );
    let times = [
        &step["start_ns"],
        &create["start_ns"],
        &create["end_ns"],
        &step["end_ns"],
    ];
    assert!(times.map(number).is_sorted(), "{times:?}");
}

#[test]
fn a_glob_that_matches_nothing_is_wrong_usage() {
    let refusal = e2e::hsatop(["--json", "--calls", "hsa_queue_craete"]).run();
    assert_eq!(refusal.code(), Some(2));
    assert!(
        refusal.stderr.contains("did you mean `hsa_queue_create`"),
        "{}",
        refusal.stderr
    );
}

#[test]
fn with_no_calls_selected_the_process_is_listed_and_untouched() {
    let machine = machine();
    let app = machine.start("host_calls");
    let mut hsatop = live(&machine, &["--calls", "none", "-p", &app.pid_text()]);
    assert_eq!(entry(&hsatop.json(), app.pid())["coverage"]["calls"], false);
    assert_eq!(breakpoints(&machine, app.pid()), 0);
}

#[test]
fn failing_statuses_are_counted() {
    let machine = machine();
    let mut app = machine.start("host_calls");
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("query n=5");
    let status = app.step("fail n=3")["status"].to_string();
    let calls = &recorder.stop().report(app.pid())["calls"]["hsa_agent_get_info"];
    assert_eq!(
        (&calls["count"], &calls["failures"]),
        (&json!(8), &json!({ status: 3 }))
    );
}

#[test]
fn an_exception_from_a_callback_still_reaches_its_handler() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("host_calls");
        let recorder = Recorder::start(&machine, &["--calls", "all", "-p", &app.pid_text()]);
        assert_eq!(app.step("throw")["caught"], 1);
        let calls = &recorder.stop().report(app.pid())["calls"]["hsa_iterate_agents"];
        assert_eq!(
            (&calls["count"], &calls["total_ns"]),
            (&json!(1), &Value::Null)
        );
    }
}

#[test]
fn a_wait_is_shown_while_it_lasts() {
    let machine = machine();
    let mut app = machine.start("host_calls");
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    let signal = app.step("await")["signal"].clone();
    let waiting =
        hsatop.process_until(app.pid(), "the wait", |entry| entry["waits"][0].is_object());
    assert_eq!(waiting["waits"][0]["function"], "hsa_signal_wait_scacquire");
    assert_eq!(waiting["waits"][0]["signal"], signal);
    app.step("release");
    hsatop.process_until(app.pid(), "its end and latency", |entry| {
        entry["waits"] == json!([]) && entry["calls"]["hsa_signal_wait_scacquire"]["timed"] == 1
    });
}

#[test]
fn a_process_survives_hsatop_s_death_in_the_middle_of_its_call() {
    let machine = machine();
    let mut app = machine.start("host_calls");
    let mut hsatop = live(&machine, &["--calls", "all", "-p", &app.pid_text()]);
    app.step("await");
    hsatop.process_until(app.pid(), "the wait", |entry| entry["waits"][0].is_object());
    assert!(breakpoints(&machine, app.pid()) > 200);
    hsatop.signal(libc::SIGKILL);
    wait_until("the probes to go", || breakpoints(&machine, app.pid()) == 0);
    app.step("release");
    app.finish().success();
}

#[test]
fn an_attached_process_loses_its_hot_probes_and_no_call_is_counted_twice() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let before = counts(&app.step("calls"));
    let recorder = Recorder::start(
        &machine,
        &["--calls", "all", "--attach", "-p", &app.pid_text()],
    );
    app.step("single n=2000 sync=100");
    let made = since(&before, counts(&app.step("calls")));
    wait_until("the hot probes to come off", || {
        breakpoints(&machine, app.pid()) < 60
    });
    assert_eq!(counts(&recorder.stop().report(app.pid())), made);
}
