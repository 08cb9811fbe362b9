//! roctx's ranges and marks, and capturing by them.

use super::*;

pub const CLASSIC: &str = "roctx libroctx64.so.4";

/// The workload with each of the two libraries, after its first call of that.
fn with_each_library(test: impl Fn(&Machine, &mut Process)) {
    for is_sdk in [false, true] {
        let (machine, mut app) = start(Rocm::V7);
        let sdk = format!("roctx {}", machine.program("sdk_roctx").display());
        app.step(if is_sdk { &sdk } else { CLASSIC });
        app.step("mark early");
        test(&machine, &mut app);
        app.finish().success();
    }
}

/// `[count, dispatches]` by name.
fn totals(process: &Value) -> Value {
    let ranges = list(&process["ranges"]).iter();
    let entry = |it: &Value| {
        let name = it["name"].as_str().unwrap_or("null").to_owned();
        (name, json!([it["count"], it["dispatches"]]))
    };
    ranges.map(entry).collect()
}

#[test]
fn a_kernel_belongs_to_the_innermost_range_of_its_thread_at_its_launch() {
    with_each_library(|machine, app| {
        let steps = ["start epoch", "train n=20 ns=200000", "stop"];
        let recording = record(machine, app, &[], &steps);
        let report = recording.report(app.pid());
        assert_eq!(report["coverage"]["ranges"], true);
        let expected = json!({"epoch": [1, null], "step": [20, 20], "forward": [20, 40]});
        assert_eq!(totals(&report), expected);

        let ranges = recording.of_type("range");
        let with_id = |id: &Value| *ranges.iter().find(|it| it["id"] == *id).unwrap();
        let mut forward_ns = 0;
        for it in recording.dispatches() {
            assert_eq!(it["range"].is_null(), it["kernel"] != "scale", "{it}");
            if it["range_name"] == "forward" {
                let range = with_id(&it["range"]);
                let during = number(&range["start_ns"]) - 1000..number(&range["end_ns"]) + 1000;
                assert!(during.contains(&number(&it["submit_ns"])), "{it} {range}");
                assert_eq!(with_id(&range["parent"])["name"], "step");
                forward_ns += number(&it["end_ns"]) - number(&it["start_ns"]);
            }
        }
        assert_eq!(report["ranges"][0]["total_ns"], forward_ns);
        let marks = recording.of_type("mark");
        assert_eq!(marks.len(), 20);
        assert!(
            marks
                .iter()
                .all(|it| it["name"] == "loss" && it["tid"] == app.pid())
        );
    });
}

#[test]
fn a_range_that_is_open_at_the_attach_or_the_detach_lacks_that_end() {
    with_each_library(|machine, app| {
        app.step("push outer");
        app.step("start epoch");
        let recorder = Recorder::attach(machine, app, &[]);
        app.step("single n=3");
        assert_eq!(app.step("push inner")["depth"], 1, "roctx counts as ever");
        for step in [
            "single n=2",
            "pop",
            "pop",
            "stop",
            "push left open",
            "single n=1",
        ] {
            app.step(step);
        }
        let recording = recorder.stop();
        let seen = |it: &&Value| {
            json!([
                it["name"],
                it["pushed"],
                it["start_ns"].is_u64(),
                it["end_ns"].is_u64()
            ])
        };
        let expected = json!([
            ["inner", true, true, true],
            [null, true, false, true],
            [null, false, false, true],
            ["left open", true, true, false],
        ]);
        assert_eq!(
            Value::from_iter(recording.of_type("range").iter().map(seen)),
            expected
        );
        let expected = json!({"null": [2, null], "inner": [1, 2], "left open": [1, 1]});
        assert_eq!(totals(&recording.report(app.pid())), expected);

        // What the last attach knew of the thread's ranges may no longer hold.
        assert_eq!(app.step("pop")["depth"], 1);
        let again = record(machine, app, &[], &["single n=1"]);
        assert!(again.dispatches()[0]["range"].is_null());
    });
}

#[test]
fn a_library_that_is_loaded_after_the_attach_is_hooked() {
    for is_sdk in [false, true] {
        let (machine, mut app) = start(Rocm::V7);
        let mut live = live(&machine, &app, &["--attach"]);
        let sdk = format!("roctx {}", machine.program("sdk_roctx").display());
        app.step(if is_sdk { &sdk } else { CLASSIC });
        app.step("mark first");
        live.process_until(app.pid(), "the hook", |it| it["coverage"]["ranges"] == true);
        app.step("train n=2");
        let expected = json!({"step": [2, 2], "forward": [2, 4]});
        live.process_until(app.pid(), "the ranges", |it| totals(it) == expected);
    }
}

#[test]
fn a_tracer_that_sets_the_callback_works_before_and_after_ours() {
    let (machine, mut app) = start(Rocm::V7);
    app.step(CLASSIC);
    // `train` makes five calls of roctx.
    let train = |app: &mut Process| {
        let before = number(&app.step("tracer")["seen"]);
        app.step("train n=1");
        number(&app.step("tracer")["seen"]) - before
    };
    app.step("tracer on=1");
    let mut live = live(&machine, &app, &["--attach"]);
    let mut until = |app: &Process, lost: Value, steps: u64| {
        live.process_until(app.pid(), "the steps", |it| {
            it["losses"]["ranges"] == lost && totals(it)["step"][0].as_u64().unwrap_or(0) == steps
        });
    };
    assert_eq!(train(&mut app), 5);
    until(&app, Value::Null, 1);
    for (lost, (step, seen)) in (1..).zip([("tracer on=0", 0), ("tracer on=1", 5)]) {
        app.step(step);
        until(&app, json!(lost), lost);
        assert_eq!(train(&mut app), seen);
        until(&app, json!(lost), lost + 1);
    }
    live.interrupt().success();
    assert_eq!(train(&mut app), 5);
}

#[test]
fn range_captures_every_thread_s_work_while_a_match_is_open() {
    with_each_library(|machine, app| {
        let kernels = |recording: &Recording| {
            let mut counts = BTreeMap::<_, u64>::new();
            for it in recording.dispatches() {
                *counts
                    .entry(it["kernel"].as_str().unwrap().to_owned())
                    .or_default() += 1;
            }
            json!(counts)
        };
        let steps = ["single n=5", "train n=10"];
        let recording = record(machine, app, &["--range", "^st.p$"], &steps);
        assert_eq!(
            kernels(&recording),
            json!({"scale": 30, "reduce(work)": 30})
        );
        let report = recording.report(app.pid());
        assert_eq!(report["gpu_time"]["filtered"], true);
        assert!(!has_notice(&report, "no_range"));

        let recording = record(machine, app, &["--range", "forward"], &steps);
        assert_eq!(
            totals(&recording.report(app.pid())),
            json!({"forward": [10, 20]})
        );
        assert_eq!(
            (kernels(&recording), recording.of_type("mark").len()),
            (json!({"scale": 20}), 0)
        );

        let window = ["--range", "step", "--skip", "4", "--count", "4"];
        let recorder = Recorder::attach(machine, app, &window);
        app.step("train n=10");
        assert_eq!(
            kernels(&recorder.wait()),
            json!({"scale": 2, "reduce(work)": 2})
        );

        let steps = [
            "single n=2",
            "start epoch",
            "single n=3",
            "stop",
            "single n=4",
        ];
        let recording = record(machine, app, &["--range", "epoch"], &steps);
        assert_eq!(kernels(&recording), json!({"scale": 3}));
    });
}

#[test]
fn a_range_that_never_matches_is_said_to() {
    let (machine, mut app) = start(Rocm::V7);
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text(), "--range", "step"]);
    app.step("single n=5");
    let recording = recorder.stop();
    assert_eq!(recording.report(app.pid())["dispatches"], 0);
    assert!(
        recording
            .text("report")
            .contains("no roctx range that matches `step`")
    );
}

#[test]
fn a_name_is_cut_and_stays_text_and_ranges_too_deep_are_a_loss() {
    let (machine, mut app) = start(Rocm::V7);
    app.step(CLASSIC);
    let long = format!("push \x1b[2J{}", "x".repeat(400));
    let steps = [
        &[&*long][..],
        &["push deep"; 65],
        &["single n=1"],
        &["pop"; 65],
        &["single n=2", "pop"],
    ];
    let recording = record(&machine, &mut app, &[], &steps.concat());
    let expected = json!({&long[5..5 + 256]: [1, 2], "deep": [63, 0]});
    assert_eq!(
        (
            totals(&recording.report(app.pid())),
            recording.lost("ranges")
        ),
        (expected, 2)
    );
    for command in ["report", "dump"] {
        let text = recording.text(command);
        assert!(text.contains("[2Jxxx") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn report_and_diff_give_the_time_of_each_range_and_stream() {
    let (machine, mut app) = start(Rocm::V7);
    app.step(CLASSIC);
    app.step("mark early");
    let before = record(&machine, &mut app, &[], &["train n=10 ns=200000"]);
    let after = record(&machine, &mut app, &[], &["train n=10 ns=700000"]);
    let ranges = vec![("(no range)", 20), ("forward", 10), ("step", 5)];
    let streams = vec![("stream 1 on GPU 0", 35)];
    for (by, heading, expected) in [("range", "RANGE", ranges), ("stream", "STREAM", streams)] {
        let report = e2e::hsatop(["report", &after.path, "--by", by])
            .run()
            .success()
            .stdout;
        assert_eq!(report.matches(heading).count(), 1, "{report}");
        let diff = e2e::hsatop(["diff", &before.path, &after.path, "--json", "--by", by])
            .run()
            .json();
        let added = list(&diff["groups"]).iter().map(|it| {
            (
                it["name"].as_str().unwrap(),
                number(&it["added_ns"]) / 1_000_000,
            )
        });
        assert_eq!(Vec::from_iter(added), expected);
    }
}
