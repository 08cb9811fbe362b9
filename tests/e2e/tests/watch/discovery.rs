//! Finding processes and copies of the runtime, and leaving alone those not asked for.

use e2e::{isolated, json};

use super::*;

const INIT: &str = "hsa_init";

/// A shell that starts the step's workers side by side once it has read a line.
fn launcher(machine: &Machine, workers: usize, step: &str) -> Process {
    let script =
        format!("read go; for i in $(seq {workers}); do \"$0\" '{step}' >/dev/null & done; wait");
    machine
        .command("sh")
        .args(["-c", &script])
        .arg(machine.program("hsa_basic"))
        .start()
}

/// Each worker has its hundred kernels and the barrier after them, or says that it missed some.
/// Gives how many had their probes in time, which on a busy machine may be none.
fn check_eight_workers(report: &Value, launcher: u32) -> usize {
    assert_eq!(processes(report).len(), 8, "{report}");
    for worker in processes(report) {
        assert_eq!(worker["comm"], "hsa_basic", "{worker}");
        // On a busy machine, one can end while its siblings' probes are being placed.
        if worker["ancestors"] != json!([]) {
            assert_eq!(worker["ancestors"][0]["pid"], launcher);
        }
        assert_eq!(worker["exit"], json!({"code": 0}));
        if worker["coverage"]["from_start"] == true {
            assert_eq!(
                counts(worker)["hsa_signal_store_screlease"],
                101,
                "{worker}"
            );
            assert_eq!(counts(worker)[INIT], 1);
        } else {
            assert!(
                worker["notices"].to_string().contains("may be missing"),
                "{worker}"
            );
        }
    }
    let is_whole = |worker: &&Value| worker["coverage"]["from_start"] == true;
    processes(report).iter().filter(is_whole).count()
}

#[test]
fn eight_short_workers_are_listed_under_their_launcher() {
    isolated(|| {
        let machine = machine();
        wait_until("a worker to be counted whole", || {
            let recorder = Recorder::start(&machine, &["--calls", "all"]);
            let mut launcher = launcher(&machine, 8, "single n=100");
            launcher.send("go");
            launcher.wait().success();
            check_eight_workers(recorder.stop().snapshot(), launcher.pid()) > 0
        });
    });
}

#[test]
fn naming_a_launcher_includes_its_later_workers() {
    let machine = machine();
    wait_until("a worker to be counted whole", || {
        let mut launcher = launcher(&machine, 8, "single n=100");
        let recorder = Recorder::start(&machine, &["--calls", "all", "-p", &launcher.pid_text()]);
        launcher.send("go");
        check_eight_workers(recorder.wait().snapshot(), launcher.pid()) > 0
    });
}

#[test]
fn naming_a_process_leaves_others_untouched() {
    let machine = machine();
    let (named, earlier) = (machine.start("host_calls"), machine.start("host_calls"));
    let recorder = Recorder::start(&machine, &["--calls", "all", "-p", &named.pid_text()]);
    let later = machine.start("host_calls");
    assert!(breakpoints(&machine, named.pid()) > 200);
    assert_eq!(
        [&earlier, &later].map(|other| breakpoints(&machine, other.pid())),
        [0, 0]
    );
    assert_eq!(processes(recorder.stop().snapshot()).len(), 1);
    assert_eq!(breakpoints(&machine, named.pid()), 0);
}

#[test]
fn a_renamed_runtime_that_is_loaded_later_is_found() {
    let machine = machine();
    let copy = machine.file("libvendored-1a2b.so");
    fs::copy(machine.runtime(), &copy).unwrap();
    let mut app = machine
        .workload("late_loader")
        .env("LIBRARY", &copy)
        .ready();
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    assert_eq!(processes(&hsatop.json()).len(), 0);
    app.step("load");
    let found = hsatop.process_until(app.pid(), "the process", |_| true);
    assert_eq!(found["runtimes"][0]["path"], copy);
    app.step("init");
    let traced = hsatop.process_until(app.pid(), "its call", |entry| {
        entry["calls"][INIT]["timed"] == 1
    });
    assert_eq!(traced["coverage"]["from_start"], true);
}

#[test]
fn a_deleted_runtime_is_probed() {
    let machine = machine();
    let mut app = machine.start("host_calls");
    fs::remove_file(machine.runtime()).unwrap();
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("query n=7");
    let traced = recorder.stop().report(app.pid());
    assert_eq!(traced["runtimes"][0]["deleted"], true);
    assert_eq!(counts(&traced)["hsa_agent_get_info"], 7);
}

#[test]
fn containers_that_share_an_image_are_each_counted_once() {
    isolated(|| {
        let machine = machine();
        let (lib, empty) = (machine.root().join("lib"), machine.file("empty"));
        fs::create_dir(&empty).unwrap();
        let mount = format!(
            "mount -t overlay -o lowerdir={0}:{empty} image {0} && exec \"$@\"",
            lib.display()
        );
        let wrapper = [
            "unshare",
            "--mount",
            "--pid",
            "--kill-child",
            "sh",
            "-c",
            &mount,
            "sh",
        ];
        let mut containers = [0; 2].map(|_| machine.workload("host_calls").under(&wrapper).ready());
        let recorder = Recorder::start(&machine, &[]);
        containers
            .iter_mut()
            .for_each(|app| drop(app.step("query n=300")));
        let recording = recorder.stop();
        let report = recording.snapshot().clone();
        assert_eq!(processes(&report).len(), 2);
        for process in processes(&report) {
            assert_eq!(process["inner_pid"], 1);
            assert_eq!(counts(process), [("hsa_agent_get_info".into(), 300)].into());
        }
        assert_eq!(recording.of_type("call").len(), 600);
    });
}

#[test]
fn a_process_outside_hsatop_s_namespace_is_never_listed() {
    let machine = machine();
    let mut outside = machine.start("host_calls");
    let wrapper = ["unshare", "--pid", "--mount-proc", "--kill-child"];
    let mut hsatop = machine
        .hsatop(["--json", "-d", "0.1", "-n", "8"])
        .under(&wrapper)
        .start();
    hsatop.json();
    outside.step("query n=5");
    let frames = hsatop.wait().json_lines();
    assert!(frames.len() == 7 && frames.iter().all(|frame| processes(frame).is_empty()));
}

#[test]
fn exit_codes_and_signals_are_reported() {
    let machine = machine();
    for (step, exit) in [
        ("end code=0", json!({"code": 0})),
        ("end code=3", json!({"code": 3})),
        ("end signal=9", json!({"signal": 9})),
        ("end signal=15", json!({"signal": 15})),
    ] {
        let mut app = machine.start("host_calls");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        app.send(step);
        app.wait();
        assert_eq!(recorder.wait().report(app.pid())["exit"], exit);
    }
}

#[test]
fn helpers_that_a_process_forks_and_execs_are_unharmed_and_unlisted() {
    let machine = machine();
    let mut app = machine.start("host_calls");
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("helpers n=60");
    assert_eq!(processes(recorder.stop().snapshot()).len(), 1);
}

#[test]
fn without_root_one_s_own_processes_are_listed_and_sudo_is_suggested() {
    isolated(|| {
        let machine = machine();
        let mut hsatop = machine
            .hsatop(["--json", "-d", "0.1"])
            .unprivileged()
            .start();
        assert!(hsatop.json()["notices"].to_string().contains("sudo"));
        let mut app = machine.workload("host_calls").unprivileged().ready();
        let found = hsatop.process_until(app.pid(), "the process", |entry| {
            entry["runtimes"][0].is_object()
        });
        assert_eq!(
            (&found["coverage"]["calls"], &found["live_bytes"]),
            (&json!(false), &Value::Null)
        );
        app.finish();
        hsatop.process_until(app.pid(), "its end", |entry| entry["ended_ns"].is_u64());
    });
}

#[test]
fn capabilities_serve_in_place_of_root() {
    let capabilities = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+checkpoint_restore,+sys_nice";
    let (inherited, ambient) = (
        format!("--inh-caps={capabilities}"),
        format!("--ambient-caps={capabilities}"),
    );
    let wrapper = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "--pdeathsig=KILL",
        &inherited,
        &ambient,
    ];
    let machine = machine();
    let mut app = machine.start("host_calls");
    let recorder = Recorder::spawn(&wrapper, &machine, &["-p", &app.pid_text()]).ready();
    app.step("allocate bytes=4096");
    let traced = recorder.stop().report(app.pid());
    assert_eq!(traced["live_bytes"], 4096 + 8192, "{traced}");

    let mut launched = Recorder::spawn(
        &wrapper,
        &machine,
        &["--", "grep", "CapEff", "/proc/self/status"],
    )
    .ready();
    assert_eq!(
        launched.process.wait().stdout,
        "CapEff:\t0000000000000000\n"
    );
}

#[test]
fn a_missing_process_is_an_error() {
    let refusal = e2e::hsatop(["--json", "-n", "1", "-p", "4194305"]).run();
    assert_eq!(refusal.code(), Some(1));
    assert!(
        refusal.stderr.contains("no process 4194305"),
        "{}",
        refusal.stderr
    );
}
