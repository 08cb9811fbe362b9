//! HIP's allocations and waits, through probes.

use super::*;

fn blocking(mut calls: BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    let blocks = |name: &str| tracer_common::catalogue::named(name).blocks();
    calls.retain(|name, _| blocks(name));
    calls
}

#[test]
fn allocations_and_waits_are_counted_timed_and_seen_to_fail() {
    for rocm in Rocm::ALL {
        let (machine, mut app) = start(rocm);
        calls_made(&mut app);
        // The budget would not pay for the launches' calls.
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text(), "--budget", "100"]);
        for step in ["single n=4 sync=2 ns=5000000", "allocate n=3", "exhaust"] {
            app.step(step);
        }
        let report = recorder.stop().report(app.pid());
        assert_eq!(calls_counted(&report), blocking(calls_made(&mut app)));
        let calls = report["hip_calls"].as_object().unwrap();
        assert!(
            calls
                .values()
                .all(|it| it["timed"] == it["count"] && it["estimated"] == false),
            "{calls:?}"
        );
        assert_eq!(calls["hipMalloc"]["failures"], json!({"2": 1}));
        assert_eq!(report["hip_errors"][0]["arguments"][1], 1_u64 << 40);
        assert_eq!(report["coverage"]["hip"], true);
    }
}

#[test]
fn a_wait_is_shown_while_it_lasts() {
    let (machine, mut app) = start(Rocm::V7);
    let mut live = live(&machine, &app, &[]);
    app.send("hang");
    live.process_until(app.pid(), "the wait", |it| {
        it["hip_waits"][0]["function"] == "hipDeviceSynchronize"
            && it["rates"]["blocked"].as_f64() > Some(0.9)
    });
}

#[test]
fn frequent_waits_are_sampled_and_said_to_be() {
    let (machine, mut app) = start(Rocm::V7);
    let mut live = live(&machine, &app, &[]);
    app.send("single n=-1 sync=1");
    let seen = live.process_until(app.pid(), "an estimate", |it| {
        let waits = &it["hip_calls"]["hipStreamSynchronize"];
        waits["estimated"] == true
            && waits["count"].as_u64() > waits["timed"].as_u64().map(|it| 2 * it)
    });
    assert!(seen["losses"]["probe_outages"].is_null(), "{seen}");
}

#[test]
fn a_hip_without_a_table_keeps_its_probes_while_attached() {
    let (machine, mut app) = start(Rocm::V5);
    let mut live = live(&machine, &app, &["--attach"]);
    calls_made(&mut app);
    app.step("allocate n=3");
    let expected = calls_made(&mut app);
    let seen = live.process_until(app.pid(), "the calls", |it| calls_counted(it) == expected);
    assert!(has_notice(&seen, "hip_table"), "{}", seen["notices"]);
}

#[test]
fn a_process_that_starts_under_watch_has_counts_that_may_lack_its_first_calls() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let program = machine.program("hip_api");
    let mut recorder = Recorder::start(&machine, &["--", program.to_str().unwrap()]);
    let pid = number(&recorder.process.json()["pid"]) as u32;
    let maps = || std::fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    // A breakpoint gives the process a page of the code for itself.
    e2e::wait_until("the probes on HIP", || {
        let maps = maps();
        let mut after = maps
            .lines()
            .skip_while(|it| !(it.contains("r-xp") && it.contains("libamdhip64")));
        after
            .find(|it| it.starts_with("Anonymous:"))
            .is_some_and(|it| !it.ends_with(" 0 kB"))
    });
    recorder.process.step("allocate n=200 every=2000000");
    recorder.process.finish();
    let report = recorder.wait().report(pid);
    assert_eq!(report["coverage"]["from_start"], true);
    assert_eq!(report["hip_calls"]["hipMalloc"]["estimated"], true);
}
