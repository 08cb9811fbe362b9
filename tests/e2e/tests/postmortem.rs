//! Recordings of processes that die, and of recorders that do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use e2e::{Launch, Machine, Process, Rocm, Value, json, number, process_in, wait_until};

const GEMM: &str = "void blas::gemm<float, 128>(work)";

fn start_recording(mut command: Command) -> Process {
    let mut recorder = command.start();
    recorder.wait_for_stderr("recording");
    recorder
}

fn record(machine: &Machine, apps: &[&Process], options: &[&str]) -> Process {
    let mut command = machine.hsatop(["record", "-o", &machine.file("run")]);
    for app in apps {
        command.args(["-p", &app.pid_text()]);
    }
    command.args(options);
    start_recording(command)
}

fn report(machine: &Machine) -> Value {
    e2e::hsatop(["report", "--json", &machine.file("run")])
        .run()
        .json()
}

fn report_text(machine: &Machine) -> String {
    e2e::hsatop(["report", &machine.file("run")])
        .run()
        .success()
        .stdout
}

fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is not a list"))
}

/// Runs `steps` of a program that the last of them makes the runtime abort.
fn abort(machine: &Machine, options: &[&str], steps: &[&str]) -> (Value, Value) {
    let mut app = machine.start("faulting");
    let mut recorder = record(machine, &[&app], options);
    let (fatal, harmless) = steps.split_last().expect("there is a step");
    let printed = harmless.iter().fold(Value::Null, |_, step| app.step(step));
    app.send(fatal);
    let end = app.wait();
    assert_eq!(end.signal(), Some(libc::SIGABRT));
    assert!(end.stderr.contains("Memory access fault by GPU"), "{end:?}");
    recorder.wait().success();
    (printed, report(machine)["verdict"]["processes"][0].take())
}

#[test]
fn a_killed_worker_keeps_every_dispatch_and_its_signal() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("hsa_basic");
        app.step("open");
        let mut recorder = record(&machine, &[&app], &["--attach"]);
        // Stopped, the recorder can neither delay the kill nor read anything before it.
        recorder.signal(libc::SIGSTOP);
        app.step("single n=10000 ns=1000");
        app.signal(libc::SIGKILL);
        assert_eq!(app.wait().signal(), Some(libc::SIGKILL));
        recorder.signal(libc::SIGCONT);
        recorder.wait().success();

        let report = report(&machine);
        let process = &report["processes"][0];
        assert_eq!(process["dispatches"], 10_000);
        assert_eq!(process["exit"], json!({"signal": 9}));
        assert_eq!(report["verdict"]["processes"][0]["in_flight"], json!([]));
        let text = report_text(&machine);
        assert!(
            text.lines()
                .next()
                .is_some_and(|verdict| verdict.contains("killed by SIGKILL")),
            "{text}"
        );
    }
}

#[test]
fn interrupting_the_group_ends_a_recording_although_a_child_ignores_it() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let script = r#"(trap '' INT; exec sleep 600) >/dev/null 2>&1 & exec "$0" 'single n=100' 'sleep ms=600000'"#;
    let mut command = machine.hsatop([
        "record",
        "-o",
        &machine.file("run"),
        "--attach",
        "--",
        "sh",
        "-c",
        script,
    ]);
    command.arg(machine.program("hsa_basic"));
    let mut recorder = start_recording(command);
    recorder.json_until("its kernels", |line| line["dispatches"] == 100);
    recorder.signal_group(libc::SIGINT);
    let end = recorder.wait();
    recorder.signal_group(libc::SIGKILL);
    assert_eq!(end.code(), Some(128 + libc::SIGINT));

    let report = report(&machine);
    assert_eq!(report["recordings"][0]["missing"], json!([]));
    assert_eq!(report["processes"][0]["dispatches"], 100);
    assert_eq!(
        report["processes"][0]["exit"],
        json!({"signal": libc::SIGINT})
    );
}

#[test]
fn a_killed_recorder_leaves_a_readable_file_and_a_live_target() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let mut recorder = record(&machine, &[&app], &["--attach"]);
    app.step("single n=500");
    wait_until("the dispatches to reach the file", || {
        report(&machine)["processes"][0]["dispatches"] == 500
    });
    recorder.signal(libc::SIGKILL);
    recorder.wait();

    assert_eq!(app.step("single n=500")["dispatches"], 1000);
    app.finish().success();
    let end = e2e::hsatop(["report", "--json", &machine.file("run")]).run();
    assert!(end.stderr.contains("cut short"), "{end:?}");
    let report = end.json();
    assert_eq!(report["processes"][0]["dispatches"], 500);
    assert_eq!(report["verdict"]["processes"][0]["outcome"], "running");
}

#[test]
fn a_capped_recording_keeps_the_newest_dispatches_with_their_names() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
    app.step("open");
    let mut recorder = record(&machine, &[&app], &["--attach", "--max-size", "64KiB"]);
    let dispatches = e2e::setting("SOAK_DISPATCHES", 60_000);
    for _ in 0..10 {
        app.step(&format!("single n={} ns=100", dispatches / 10));
        assert!(fs::metadata(machine.file("run")).unwrap().len() <= 64 << 10);
    }
    app.finish().success();
    recorder.wait().success();

    let report = report(&machine);
    let process = &report["processes"][0];
    let trimmed = number(&report["losses"]["trimmed_dispatches"]);
    assert!(
        trimmed > 0 && number(&process["dispatches"]) > 1000,
        "{report}"
    );
    assert_eq!(
        trimmed + number(&process["dispatches"]) + number(&process["lost"]),
        dispatches
    );
    assert_eq!(
        (&process["comm"], &process["exit"]),
        (&json!("hsa_basic"), &json!({"code": 0}))
    );
    assert!(
        list(&process["kernels"])
            .iter()
            .any(|kernel| kernel["name"] == GEMM)
    );
    assert!(!list(&process["agents"]).is_empty() && report["clocks"].is_object());
    assert_eq!(report["gpus"][0]["gfx"], "gfx90a");
    Command::new("zstd")
        .args(["--test", "--quiet", &machine.file("run")])
        .run()
        .success();
}

#[test]
fn a_full_disk_is_reported_and_harms_neither_the_target_nor_the_file() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
    app.step("open");
    let (disk, kept) = (machine.file("disk"), machine.file("run"));
    fs::create_dir(&disk).unwrap();
    let script = format!(
        r#"mount -t tmpfs -o size=64k small {disk}; "$@"; status=$?; cp {disk}/run {kept}
        head -c 8000 /dev/zero > {disk}/checkpoint && exit $status; exit 99"#
    );
    let command = machine.hsatop([
        "record",
        "-o",
        &format!("{disk}/run"),
        "--attach",
        "-p",
        &app.pid_text(),
    ]);
    let mut recorder =
        start_recording(command.under(&["unshare", "--mount", "sh", "-c", &script, "sh"]));
    app.step("single n=100");
    app.send("single n=-1 every=200000");
    let end = recorder.wait();
    assert_eq!(end.code(), Some(1));
    assert!(end.stderr.contains("the disk is full"), "{end:?}");

    app.stop();
    app.finish().success();
    let report = report(&machine);
    assert!(number(&report["processes"][0]["dispatches"]) >= 100);
    assert_eq!(report["recordings"][0]["missing"][0]["cause"], "cut");
}

#[test]
fn a_hardware_exception_names_the_gpu_and_what_each_rank_had_in_flight() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"; 8]);
    let start = |rank: usize| {
        let mut app = machine
            .workload("hsa_basic")
            .env("RANK", rank.to_string())
            .ready();
        app.step(&format!("open gpu={rank}"));
        app
    };
    let mut ranks: Vec<_> = (0..8).map(start).collect();
    let mut recorder = record(&machine, &ranks.iter().collect::<Vec<_>>(), &["--attach"]);
    for (rank, app) in ranks.iter_mut().enumerate() {
        app.step(&format!("hang gpu={rank} behind=1 wait=0"));
    }
    let before_ns = e2e::now_ns();
    machine.reset_gpu(5);
    for app in &mut ranks {
        assert_eq!(app.wait().signal(), Some(libc::SIGABRT));
    }
    recorder.wait().success();

    let verdict = &report(&machine)["verdict"];
    assert_eq!(verdict["first_failure"]["gpu"], 5);
    assert!((before_ns..e2e::now_ns()).contains(&number(&verdict["first_failure"]["time_ns"])));
    assert!(
        verdict["text"]
            .as_str()
            .unwrap()
            .contains("hardware exception on GPU 5"),
        "{verdict}"
    );
    assert_eq!(list(&verdict["processes"]).len(), 8);
    for process in list(&verdict["processes"]) {
        let in_flight: Vec<_> = list(&process["in_flight"])
            .iter()
            .map(|it| json!([it["kernel"], it["gpu"]]))
            .collect();
        assert_eq!(
            in_flight,
            [
                json!([GEMM, process["rank"]]),
                json!(["scale", process["rank"]])
            ],
            "{verdict}"
        );
    }
}

#[test]
fn a_fault_names_the_third_kernel_and_lists_other_work_as_a_candidate() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let (_, ending) = abort(
            &machine,
            &["--attach"],
            &["bystander", "wild address=0x123456789"],
        );
        let fault = &ending["fault"];
        assert_eq!(fault["address"], 0x1_2345_6000_u64);
        assert!(
            fault["reason"]
                .as_str()
                .unwrap()
                .to_lowercase()
                .contains("not present"),
            "{fault}"
        );
        assert_eq!(
            (&fault["kernel"], &fault["candidates"]),
            (&json!(GEMM), &json!(["reduce(work)"]))
        );
        assert_eq!(list(&ending["in_flight"]).len(), 4);
        let last: Vec<_> = list(&ending["last_dispatches"])
            .iter()
            .map(|it| json!([it["kernel"], it["grid"]]))
            .collect();
        assert_eq!(last, vec![json!(["scale", [64, 1, 1]]); 2]);

        let text = report_text(&machine);
        let verdict = text.lines().next().unwrap();
        assert!(
            verdict.contains("0x123456000")
                && verdict.contains(GEMM)
                && !verdict.contains("reduce"),
            "{text}"
        );
        assert!(
            text.lines()
                .any(|line| line.starts_with("candidate") && line.contains("reduce")),
            "{text}"
        );
    }
}

#[test]
fn a_fault_past_a_buffer_or_in_a_freed_one_names_that_buffer() {
    for (rocm, options) in [
        (Rocm::V5, &["--attach"][..]),
        (Rocm::V7, &["--attach"]),
        (Rocm::V7, &[]),
    ] {
        for (step, relation, distance) in [
            ("overrun", "past_end", 0),
            ("use_after_free", "inside", 8192),
        ] {
            let machine = Machine::new(rocm, &["gfx90a"]);
            let (buffer, ending) = abort(&machine, options, &["allocate", step]);
            let nearest = &ending["fault"]["allocations"][0];
            assert_eq!(
                (&nearest["address"], &nearest["bytes"]),
                (&buffer["address"], &buffer["bytes"]),
                "{ending}"
            );
            assert_eq!(
                (&nearest["relation"], &nearest["distance_bytes"]),
                (&json!(relation), &json!(distance))
            );
            assert!(
                (number(&buffer["start_ns"])..=number(&buffer["end_ns"]))
                    .contains(&number(&nearest["allocated_ns"]))
            );
            assert_eq!(nearest["freed_ns"].is_u64(), step == "use_after_free");
            let has_callers = |who: &str| nearest[who][0].is_string();
            assert!(has_callers("allocated_by"), "{nearest}");
            assert_eq!(has_callers("freed_by"), step == "use_after_free");
            assert!(
                ending["text"]
                    .as_str()
                    .unwrap()
                    .contains("allocation of 6.0 MiB"),
                "{ending}"
            );
        }
    }
}

#[test]
fn a_recording_belongs_to_the_user_of_sudo_and_is_not_overwritten_unasked() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let app = machine.start("hsa_basic");
    let file = machine.file("run");
    let record = |more: &[&str]| {
        let mut command = machine.hsatop([
            "record",
            "-o",
            &file,
            "--duration",
            "0.1",
            "-p",
            &app.pid_text(),
        ]);
        command
            .args(more)
            .envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")])
            .run()
    };
    fs::write(&file, "precious").unwrap();
    assert_eq!(record(&[]).code(), Some(1));
    assert_eq!(fs::read(&file).unwrap(), b"precious");

    record(&["--force"]).success();
    assert_eq!(fs::metadata(&file).unwrap().uid(), 65534);
    let report = e2e::hsatop(["report", "--json", &file])
        .unprivileged()
        .run()
        .json();
    assert!(process_in(&report, app.pid()).is_some());
}
