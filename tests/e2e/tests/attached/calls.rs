//! Calls, as the library inside counts and records them.

use e2e::{json, number, process_in};

use super::*;

/// Runs the steps, and asserts that hsatop counted exactly the calls that the workload did.
#[track_caller]
fn trace(
    machine: &Machine,
    app: &mut Process,
    flags: &[&str],
    steps: &[&str],
) -> (Recording, Value) {
    let before = app.step("calls")["calls"].clone();
    let recorder = Recorder::attach(machine, app, flags);
    steps.iter().for_each(|step| drop(app.step(step)));
    let recording = recorder.stop();
    let calls = recording.report(app.pid())["calls"].clone();
    for (function, count) in app.step("calls")["calls"].as_object().expect("counts") {
        let made = number(count) - before[function].as_u64().unwrap_or(0);
        let counted = calls[function]["count"].as_u64().unwrap_or(0);
        assert_eq!(counted, made, "{function}");
        assert_ne!(calls[function]["estimated"], true, "{function}");
    }
    (recording, calls)
}

#[test]
fn counts_are_exact_and_hot_calls_are_sampled_and_not_recorded() {
    on_every_runtime(|machine| {
        let mut app = machine.start("hsa_basic");
        // ROCr 6 calls its own exports when it loads code, which the workload cannot count.
        app.step("open");
        let steps = ["threads threads=4 n=3000 sync=100", "copies n=3"];
        let (recording, calls) = trace(machine, &mut app, &[], &steps);
        let doorbells = &calls["hsa_signal_store_screlease"];
        assert!(
            (100..2000).contains(&number(&doorbells["timed"])),
            "{doorbells}"
        );
        let waits = &calls["hsa_signal_wait_scacquire"];
        assert_eq!(waits["timed"], waits["count"]);
        let events = recording.of_type("call");
        let recorded = |name| events.iter().filter(|e| e["function"] == name).count();
        assert_eq!(recorded("hsa_queue_create"), 3);
        assert_eq!(recorded("hsa_signal_store_screlease"), 0);
    });
}

#[test]
fn a_recorded_call_has_its_arguments_and_is_linked_to_what_it_caused() {
    on_every_runtime(|machine| {
        let mut app = machine.start("hsa_basic");
        app.step("open");
        let steps = ["single n=50", "copies n=1 bytes=12345"];
        let (recording, _) = trace(machine, &mut app, &["--calls", "all"], &steps);
        let calls = recording.of_type("call");
        let cause = |event: &Value| {
            let mut linked = calls
                .iter()
                .filter(|c| c["correlation"] == event["correlation"]);
            let call = linked
                .next()
                .unwrap_or_else(|| panic!("no call caused {event}"));
            assert_eq!((linked.next(), &call["tid"]), (None, &json!(app.pid())));
            call
        };
        let dispatches = recording.of_type("dispatch");
        assert_eq!(dispatches.len(), 50);
        for dispatch in dispatches {
            let call = cause(dispatch);
            assert_eq!(call["function"], "hsa_signal_store_screlease");
            assert_eq!(call["arguments"][1], dispatch["index"]);
            let during = number(&call["start_ns"]) - 1000..number(&call["end_ns"]) + 1000;
            assert!(
                during.contains(&number(&dispatch["submit_ns"])),
                "{call} {dispatch}"
            );
        }
        let copies = recording.of_type("copy");
        assert_eq!(copies.len(), 3);
        for copy in copies {
            let call = cause(copy);
            assert_eq!(call["function"], "hsa_amd_memory_async_copy");
            assert_eq!(
                (&call["arguments"][4], &call["status"]),
                (&json!(12345), &json!(0))
            );
            assert_ne!(call["arguments"][7], 0, "the signal is passed on the stack");
        }
    });
}

#[test]
fn a_filter_leaves_out_the_other_functions() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let recorder = Recorder::attach(machine, &app, &["--calls", "hsa_queue_add_*"]);
        app.step("single n=10");
        let recording = recorder.stop();
        let report = recording.report(app.pid());
        let functions: Vec<_> = report["calls"].as_object().unwrap().keys().collect();
        assert_eq!(functions, ["hsa_queue_add_write_index_screlease"]);
        assert_eq!(
            (
                recording.of_type("call").len(),
                number(&report["dispatches"])
            ),
            (11, 10)
        );
    });
}

#[test]
fn failures_are_counted_by_status_in_every_table() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let (recording, calls) = trace(machine, &mut app, &[], &["failures"]);
        let failures = |function: &str| calls[function]["failures"].clone();
        assert_eq!(
            failures("hsa_agent_get_info"),
            json!({"4097": 3, "4100": 1})
        );
        assert_eq!(failures("hsa_amd_memory_pool_allocate"), json!({"4097": 1}));
        let events = recording.of_type("call");
        for function in ["hsa_ext_image_get_capability", "hsa_ext_program_destroy"] {
            assert_eq!(
                failures(function).as_object().unwrap().len(),
                1,
                "{function}"
            );
            let call = events.iter().find(|call| call["function"] == function);
            assert!(
                call.is_some_and(|call| call["correlation"].is_u64()),
                "{function}"
            );
        }
    });
}

#[test]
fn an_exception_and_a_cancellation_unwind_through_the_wrappers() {
    on_every_runtime(|machine| {
        for filter in ["default", "all"] {
            let mut app = start_with_other_tool(machine);
            let recorder = Recorder::attach(machine, &app, &["--calls", filter]);
            let unwound = app.step("unwind");
            assert_eq!(
                (&unwound["caught"], &unwound["destroyed"]),
                (&json!(42), &json!(1))
            );
            assert_eq!(
                recorder.stop().report(app.pid())["calls"]["hsa_system_get_info"]["count"],
                2
            );
            assert_ends_well(app);
        }
    });
}

#[test]
fn counts_are_exact_with_hundreds_of_threads_that_come_and_go() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let (_, calls) = trace(machine, &mut app, &[], &["crowd n=300"; 3]);
        assert_eq!(calls["hsa_signal_load_relaxed"]["count"], 900_000);
    });
}

#[test]
fn the_waits_of_more_threads_than_can_be_shown_are_a_loss() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("awkward");
    let (recording, _) = trace(&machine, &mut app, &[], &["crowd n=200 waits=1"]);
    assert_eq!(recording.lost("waits"), 0);
    let (recording, _) = trace(&machine, &mut app, &[], &["crowd n=300 waits=1"]);
    assert!(recording.lost("waits") >= 45);
}

#[test]
fn a_full_ring_drops_records_and_says_how_many() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("awkward");
    let mut recorder = Recorder::attach(&machine, &app, &["--calls", "all"]);
    recorder.process.signal(libc::SIGSTOP);
    app.step("crowd n=700");
    recorder.process.signal(libc::SIGCONT);
    let report = recorder.stop().report(app.pid());
    let loads = &report["calls"]["hsa_signal_load_relaxed"];
    let lost = number(&report["losses"]["call_records"]);
    assert_eq!(loads["count"], 700_000);
    assert_eq!(number(&loads["timed"]) + lost, 700_000);
    assert_ends_well(app);
}

#[test]
fn a_wait_in_progress_is_shown_and_calls_outlive_a_killed_process() {
    on_every_runtime(|machine| {
        let mut app = machine.start("hsa_basic");
        let pid = app.pid();
        let mut live = machine
            .hsatop(["attach", &app.pid_text(), "--json", "-d", "0.1"])
            .start();
        let mut until = |what, accepts: &dyn Fn(&Value) -> bool| {
            let frame = live.json_until(what, |frame| process_in(frame, pid).is_some_and(accepts));
            process_in(&frame, pid).unwrap().clone()
        };
        until("the attach", &|process| process["attached"] == true);
        app.send("hang behind=4");
        let waiting = until("a wait", &|p| {
            p["waits"][0]["function"] == "hsa_signal_wait_scacquire"
        });
        assert_eq!(waiting["waits"][0]["tid"], pid);
        app.signal(libc::SIGKILL);
        let last = live.wait().json();
        let dead = process_in(&last, pid).unwrap();
        assert_eq!(dead["exit"]["signal"], libc::SIGKILL);
        assert_eq!(dead["calls"]["hsa_signal_store_screlease"]["count"], 6);
    });
}
