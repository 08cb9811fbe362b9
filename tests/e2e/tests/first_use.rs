//! The whole path, as a new user first meets it: watch, attach, record, report.
#![cfg(test)]

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;
use std::time::Duration;

use e2e::{Launch, Machine, Process, Rocm, Terminal, Value, number, process_in};

const GEMM: &str = "void blas::gemm<float, 128>(work)";

#[test]
fn attaching_late_times_kernels_on_queues_that_exist_already() {
    let machines = Rocm::ALL.map(|rocm| Machine::new(rocm, &["gfx90a"]));
    let start = |machine: &Machine, workload| {
        // It has nothing in its environment but the simulated driver.
        let prepared = machine.workload(workload);
        let variables = prepared
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        let mut app = Command::new(prepared.get_program())
            .env_clear()
            .envs(variables)
            .ready();
        app.step("open");
        app.send("single n=-1 ns=20000 every=1000000 kernel=2");
        app
    };
    let runs = machines.each_ref().map(|machine| {
        ["hsa_basic", "hip_basic"].map(|workload| (machine, start(machine, workload)))
    });
    thread::sleep(Duration::from_secs(2));

    for (machine, mut app) in runs.into_iter().flatten() {
        let mut hsatop = machine
            .hsatop(["attach", &app.pid_text(), "--json", "-d", "0.1"])
            .start();
        let frame = hsatop.json_until("100 kernels", |frame| {
            frame["processes"][0]["dispatches"].as_u64() >= Some(100)
        });
        let process = process_in(&frame, app.pid()).unwrap();
        assert_eq!(process["attached"], true);
        assert_eq!(process["kernels"][0]["name"], GEMM);
        let timed = number(&process["dispatches"]) - number(&process["untimed"]);
        assert!(timed >= 95, "on {:?}: {}", machine.rocm, process["notices"]);
        let mean_ns = number(&process["kernels"][0]["total_ns"]) / timed;
        assert!(mean_ns.abs_diff(20_000) < 100, "{process}");
        hsatop.interrupt().success();
        app.finish().success();
    }
}

#[test]
fn attaching_to_a_process_without_a_runtime_fails_and_says_why() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut idle = Command::new("cat").start();
    let (pid, file) = (idle.pid_text(), machine.file("recording"));
    for arguments in [
        &["attach", &pid, "--json", "-n", "1"][..],
        &["record", "-o", &file, "--attach", "-p", &pid],
    ] {
        let end = machine.hsatop(arguments).run();
        assert_eq!((end.code(), &*end.stdout), (Some(1), ""), "{end:?}");
        assert!(
            end.stderr.contains(&pid) && end.stderr.contains("runtime"),
            "{end:?}"
        );
    }
    idle.finish().success();
}

#[test]
fn a_process_that_is_gone_is_named() {
    let mut gone = Command::new("true").start();
    gone.wait();
    let end = e2e::hsatop(["--json", "-n", "1", "-p", &gone.pid_text()]).run();
    assert_eq!(end.code(), Some(1));
    assert!(end.stderr.contains(&gone.pid_text()), "{end:?}");
}

#[test]
fn attaching_without_root_says_to_use_sudo() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let app = machine.start("hsa_basic");
    let end = machine
        .hsatop(["attach", &app.pid_text(), "--json", "-n", "1"])
        .unprivileged()
        .run();
    assert_eq!(end.code(), Some(1));
    assert!(end.stderr.contains("sudo"), "{end:?}");
}

/// What must not depend on whether it was seen live or read from a file.
fn totals(process: &Value) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for field in ["dispatches", "untimed", "lost", "live_bytes"] {
        totals.insert(field.to_owned(), number(&process[field]));
    }
    for kernel in process["kernels"].as_array().unwrap() {
        totals.insert(
            format!("{} count", kernel["name"]),
            number(&kernel["count"]),
        );
        totals.insert(
            format!("{} ms", kernel["name"]),
            (number(&kernel["total_ns"]) + 500_000) / 1_000_000,
        );
    }
    for (function, calls) in process["calls"].as_object().unwrap() {
        totals.insert(function.clone(), number(&calls["count"]));
    }
    totals
}

#[test]
fn an_ordinary_user_gets_the_live_totals_from_a_recording() {
    let work = |mut app: Process| {
        app.step("single n=300 ns=100000");
        app.step("copies n=2");
        app.finish().success();
    };
    let opened = |machine: &Machine| {
        let mut app = machine.start("hsa_basic");
        app.step("open");
        app
    };
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let app = opened(&machine);
        let mut live = machine
            .hsatop([
                "attach",
                &app.pid_text(),
                "--json",
                "-d",
                "0.1",
                "--calls",
                "all",
            ])
            .start();
        live.json_until("the attach", |frame| {
            frame["processes"][0]["attached"] == true
        });
        work(app);
        let last_frame = live.wait().json();

        let (app, file) = (opened(&machine), machine.file("recording"));
        let mut recorder = machine.hsatop([
            "record",
            "-o",
            &file,
            "--attach",
            "--calls",
            "all",
            "-p",
            &app.pid_text(),
        ]);
        let mut recorder = recorder
            .env("SUDO_UID", "65534")
            .env("SUDO_GID", "65534")
            .start();
        recorder.wait_for_stderr("recording");
        work(app);
        recorder.wait().success();
        let report = e2e::hsatop(["report", "--json", &file])
            .unprivileged()
            .run()
            .json();

        let recorded = totals(&report["processes"][0]);
        assert_eq!(recorded, totals(&last_frame["processes"][0]), "{rocm:?}");
        assert_eq!(
            (recorded["dispatches"], recorded["\"scale\" ms"]),
            (300, 10)
        );
        assert_eq!(recorded["hsa_amd_memory_async_copy"], 6);
    }
}

#[test]
fn one_key_shows_the_kernels_of_a_hip_program_found_on_the_machine() {
    e2e::isolated(|| {
        let machine = Machine::new(Rocm::V7, &["gfx90a"]);
        let terminal = Terminal::open(&machine.hsatop(["-d", "0.2"]), 200, 50);
        terminal.wait_for("gfx90a");
        let mut app = machine.start("hip_basic");
        app.send("single n=-1 ns=777000 sync=3 every=2000000");
        terminal.wait_for("hip_basic");
        terminal.press(&["a"]);
        terminal.wait_until("a timed kernel", |screen| {
            screen
                .lines()
                .any(|line| line.contains("gemm") && line.contains("777"))
        });
        terminal.press(&["q"]);
        assert_eq!(terminal.wait_for_exit(), 0);
        app.finish().success();
    });
}
