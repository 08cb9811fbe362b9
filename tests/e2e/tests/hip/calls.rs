//! HIP's calls after a late attach.

use std::collections::BTreeSet;

use super::*;

#[test]
fn counts_equal_the_workload_s_own_on_every_thread() {
    for rocm in Rocm::RECENT {
        let (machine, mut app) = start(rocm);
        for options in [&[][..], &["--calls", "hip*"]] {
            calls_made(&mut app);
            let steps = ["mix n=100 threads=4", "graphs", "single n=600", "ask"];
            let report = record(&machine, &mut app, options, &steps).report(app.pid());
            assert_eq!(calls_counted(&report), calls_made(&mut app));
            assert_eq!(report["coverage"]["hip"], true);
            let calls = &report["hip_calls"];
            assert_eq!(calls["hipEventSynchronize"]["timed"], 40);
            assert_eq!(calls["hipEventQuery"]["failures"], json!({}));
            assert_eq!(calls["hipGetLastError"]["failures"], json!({}));
            assert_eq!(
                calls["hipPointerGetAttributes"]["failures"],
                json!({"1": 1})
            );
            let launches = &calls["hipLaunchKernel"];
            assert_eq!(launches["timed"] == launches["count"], !options.is_empty());
        }
        app.finish().success();
    }
}

#[test]
fn a_named_call_has_its_arguments_and_is_linked_to_its_kernel() {
    let (machine, mut app) = start(Rocm::V7);
    let recording = record(&machine, &mut app, &["--calls", "hip*"], &["mix n=3"]);
    let calls = recording.of_type("call");
    let mut causes = BTreeMap::<_, u64>::new();
    for dispatch in recording.dispatches() {
        let is_cause = |it: &&&Value| it["correlation"] == dispatch["hip_correlation"];
        let call = calls.iter().find(is_cause).expect("a call made it");
        assert_eq!(
            (&call["tid"], &call["stream"]),
            (&dispatch["tid"], &json!(2))
        );
        assert_eq!(dispatch["stream"], 2, "{call}");
        let during = number(&call["start_ns"]) - 1000..number(&call["end_ns"]) + 1000;
        assert!(during.contains(&number(&dispatch["submit_ns"])));
        *causes
            .entry(call["function"].as_str().unwrap())
            .or_default() += 1;
    }
    causes.retain(|function, _| function.contains("Launch"));
    assert_eq!(Vec::from_iter(causes.into_values()), [3; 5]);
    let dump = recording.text("dump");
    for text in [
        "gridDimX=2, gridDimY=3, gridDimZ=4, blockDimX=8, blockDimY=4, blockDimZ=2, args=0x",
        ", size=12345) = hipSuccess",
    ] {
        assert!(dump.contains(text), "{dump}");
    }
}

#[test]
fn each_stream_has_a_number_of_its_own_and_its_kernels_time() {
    for rocm in Rocm::RECENT {
        let (machine, mut app) = start(rocm);
        // The second stream of `mix` is likely to have the address of the first.
        let steps = ["single n=7", "mix n=2", "mix n=4", "mix n=1 threads=6"];
        let recording = record(&machine, &mut app, &["--calls", "none"], &steps);
        let mut expected = BTreeMap::<u64, (u64, u64, BTreeSet<u64>)>::new();
        for it in recording.dispatches() {
            let (count, total_ns, tids) = expected.entry(number(&it["stream"])).or_default();
            *count += 1;
            *total_ns += it["end_ns"]
                .as_u64()
                .map_or(0, |ns| ns - number(&it["start_ns"]));
            tids.insert(number(&it["tid"]));
        }
        assert_eq!(
            Vec::from_iter(expected.keys().copied()),
            Vec::from_iter(1..=9)
        );
        assert_eq!(expected[&1].0, 7);
        assert!(expected.values().all(|(.., tids)| tids.len() == 1));
        let report = recording.report(app.pid());
        assert_eq!(list(&report["streams"]).len(), 9);
        for it in list(&report["streams"]) {
            let (count, total_ns, _) = expected[&number(&it["stream"])];
            assert_eq!(
                (&it["dispatches"], &it["total_ns"]),
                (&json!(count), &json!(total_ns))
            );
        }
        assert_eq!(
            (&report["coverage"]["hip"], &report["hip_calls"]),
            (&json!(false), &json!({}))
        );
    }
}

#[test]
fn a_graph_s_kernels_are_numbered_alike_in_each_launch() {
    for rocm in Rocm::RECENT {
        let (machine, mut app) = start(rocm);
        let recording = record(
            &machine,
            &mut app,
            &[],
            &["graphs n=3 size=500", "single n=1"],
        );
        let mut nodes = BTreeMap::<_, u64>::new();
        for it in recording.dispatches() {
            let Some(graph) = it["graph"].as_u64() else {
                assert!(it["graph_node"].is_null(), "{it}");
                continue;
            };
            let node = number(&it["graph_node"]);
            assert_eq!(it["kernel"] == "scale", !node.is_multiple_of(3), "{it}");
            assert_eq!(it["stream"], 2);
            *nodes.entry((graph, node)).or_default() += 1;
        }
        let expected = (1..=2).flat_map(|graph| (0..500).map(move |node| ((graph, node), 3)));
        assert_eq!(nodes, expected.collect());
    }
}

#[test]
fn the_last_error_is_what_it_is_without_hsatop() {
    for rocm in Rocm::RECENT {
        let (machine, mut app) = start(rocm);
        let errors = |app: &mut Process| {
            ["exhaust", "misshapen", "ask"].map(|step| {
                let it = app.step(step);
                ["returned", "peeked", "last", "cleared"].map(|field| number(&it[field]))
            })
        };
        let untraced = errors(&mut app);
        assert_eq!(untraced[0], [2, 2, 2, 0]);
        assert!(untraced.iter().all(|it| it[2] != 0), "{untraced:?}");
        for options in [&[][..], &["--calls", "all"]] {
            let recorder = Recorder::attach(&machine, &app, options);
            // Enough that the launch which fails is not one of those that are timed.
            app.step("single n=260");
            assert_eq!(errors(&mut app), untraced);
            let report = recorder.stop().report(app.pid());
            let [memory, launch] = list(&report["hip_errors"]) else {
                panic!("{}", report["hip_errors"]);
            };
            assert_eq!(memory["error"], "hipErrorOutOfMemory");
            assert_eq!(memory["arguments"][1], 1_u64 << 40);
            assert_eq!(launch["status"], untraced[1][0]);
            assert_eq!(launch["arguments"][4], 5000);
            assert_eq!(launch["end_ns"].is_null(), options.is_empty());
        }
    }
}

#[test]
fn a_second_tool_works_before_and_after_ours() {
    for rocm in Rocm::RECENT {
        let (machine, mut app) = start(rocm);
        let original = app.step("tool")["slot"].clone();
        // What `single n=10` adds to the tool's count and to ours.
        let mut seen = 0;
        let mut launch = |app: &mut Process| {
            app.step("single n=10");
            let before = std::mem::replace(&mut seen, number(&app.step("tool")["seen"]));
            seen - before
        };
        let ours = |recorder: Recorder, app: &Process| {
            calls_counted(&recorder.stop().report(app.pid()))["hipLaunchKernel"]
        };

        let tool = app.step("tool on=1")["slot"].clone();
        let recorder = Recorder::attach(&machine, &app, &[]);
        assert_eq!((launch(&mut app), ours(recorder, &app)), (10, 10));
        assert_eq!((launch(&mut app), &app.step("tool")["slot"]), (10, &tool));
        assert_eq!(app.step("tool on=0")["slot"], original);

        let recorder = Recorder::attach(&machine, &app, &[]);
        app.step("tool on=1");
        assert_eq!((launch(&mut app), ours(recorder, &app)), (10, 10));
        assert_eq!((launch(&mut app), &app.step("tool")["slot"]), (10, &tool));
        // Our wrapper is now behind the tool's, and must not go in front of it too.
        let recorder = Recorder::attach(&machine, &app, &[]);
        assert_eq!(launch(&mut app), 10);
        app.step("tool on=0");
        assert_eq!((launch(&mut app), ours(recorder, &app)), (0, 20));
        assert_eq!(app.step("tool")["slot"], original);
        app.finish().success();
    }
}

#[test]
fn attaching_again_and_again_changes_no_result() {
    let (machine, mut app) = start(Rocm::V7);
    app.send("mix n=-1 threads=1 every=3000000");
    for _ in 0..e2e::setting("SOAK_CYCLES", 4) {
        let mut live = live(&machine, &app, &["--attach", "--calls", "all"]);
        live.process_until(app.pid(), "a stream", |it| it["streams"][0]["stream"] == 2);
        live.interrupt().success();
    }
    assert_eq!(app.stop()["step"], "mix");
    app.finish().success();
}

#[test]
fn a_program_that_hsatop_starts_is_hooked_within_its_first_call() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let program = machine.program("hip_api");
    let recording =
        Recorder::launch(&machine, &[], &[program.to_str().unwrap(), "single n=5"]).wait();
    let report = &recording.snapshot()["processes"][0];
    assert_eq!(calls_counted(report)["hipLaunchKernel"], 15);
    assert_eq!(report["streams"][0]["dispatches"], 15);
}

#[test]
fn kernels_that_hip_s_own_threads_submit_get_a_notice_and_no_stream() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = (machine.workload("hip_api").env("AMD_DIRECT_DISPATCH", "0")).ready();
    let report = record(&machine, &mut app, &[], &["single n=50"]).report(app.pid());
    assert_eq!(calls_counted(&report)["hipLaunchKernel"], 50);
    assert_eq!(
        (&report["dispatches"], &report["streams"]),
        (&json!(50), &json!([]))
    );
    assert!(has_notice(&report, "hip_workers"), "{}", report["notices"]);
}

#[test]
fn a_call_that_blocks_is_shown_while_it_does_and_is_on_the_first_screen() {
    let (machine, mut app) = start(Rocm::V7);
    let mut live = live(&machine, &app, &["--attach"]);
    app.send("hang");
    let hung = live.process_until(app.pid(), "the wait", |it| {
        it["hip_waits"][0]["function"] == "hipDeviceSynchronize"
            && it["rates"]["blocked"].as_f64() > Some(0.9)
    });
    assert_eq!(hung["hip_waits"][0]["tid"], app.pid());
    live.process_until(app.pid(), "its site", |it| {
        it["hip_waits"][0]["site"].is_u64()
    });
    live.interrupt().success();

    let (machine, mut app) = start(Rocm::V7);
    let recording = record(&machine, &mut app, &[], &["single n=50"]);
    let terminal = e2e::Terminal::open(&e2e::hsatop(["replay", "--end", &recording.path]), 160, 48);
    let screen = terminal.wait_for("hipLaunchKernel");
    assert!(!screen.contains("hsa_queue_load"), "{screen}");
    terminal.press(&["6"]);
    terminal.wait_for("hsa_queue_load");
}
