//! Exit statuses, refusals, and the ways in which a live command ends.

use std::fs;

use e2e::{Launch, Machine, Rocm, json, process_in};

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx90a"])
}

#[test]
fn wrong_usage_gives_status_two_and_names_the_mistake() {
    for (arguments, named) in [
        (&["-p", "0"][..], "--pid"),
        (&["-p", "1", "-d", "0"], "seconds"),
        (&["-p", "1", "-d", "nan"], "seconds"),
        (&["-p", "1", "-n", "0"], "--frames"),
        (&["-p", "1", "--json", "--batch"], "--batch"),
        (&["-p", "1", "--budget", "200"], "percentage"),
        (&["attach"], "PROCESS"),
        (&["record", "--", "true"], "--output"),
        (&["--counter-interval", "20"], "--device-counters"),
        (&["record", "-o", "x", "-p", "1", "--", "true"], "--pid"),
        (
            &["record", "-o", "x", "--max-size", "big", "--", "true"],
            "--max-size",
        ),
        (&["repot"], "report"),
    ] {
        // Beyond any pid, so that a mistake that slipped through would trace nothing.
        let arguments = arguments
            .iter()
            .map(|word| if *word == "1" { "2147483647" } else { word });
        let ran = e2e::hsatop(arguments).run();
        assert_eq!(ran.code(), Some(2), "{ran:?}");
        assert!(ran.stderr.contains(named), "{ran:?}");
    }
}

#[test]
fn a_failed_start_leaves_an_earlier_recording_alone() {
    let machine = machine();
    let file = machine.file("kept");
    fs::write(&file, "earlier").unwrap();
    let ran = machine
        .hsatop(["record", "-o", &file, "--force", "-p", "2147483647"])
        .run();
    assert_eq!(ran.code(), Some(1));
    assert!(ran.stderr.contains("no process 2147483647"), "{ran:?}");
    assert_eq!(fs::read_to_string(&file).unwrap(), "earlier");
}

#[test]
fn record_returns_the_status_of_its_command() {
    let machine = machine();
    for (script, status) in [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", 137)] {
        let file = machine.file(&status.to_string());
        let ran = machine
            .hsatop(["record", "-o", &file, "--", "sh", "-c", script])
            .run();
        assert_eq!(ran.code(), Some(status), "{ran:?}");
        assert!(
            ran.stderr.contains("no process use the HSA runtime"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_command_that_cannot_run_leaves_no_recording() {
    let machine = machine();
    let file = machine.file("none");
    let ran = machine
        .hsatop(["record", "-o", &file, "--", "/no/such/program"])
        .run();
    assert_eq!(ran.code(), Some(1));
    assert!(ran.stderr.contains("/no/such/program"), "{ran:?}");
    assert!(!fs::exists(file).unwrap());
}

#[test]
fn a_command_outlasts_the_duration_and_still_gives_its_status() {
    let machine = machine();
    let file = machine.file("short");
    let arguments = [
        "record",
        "-o",
        &file,
        "--duration",
        "0.1",
        "--",
        "sh",
        "-c",
        "read x; exit 4",
    ];
    let mut recorder = machine.hsatop(arguments).start();
    recorder.wait_for_stderr("wrote");
    e2e::hsatop(["report", &file]).run().success();
    assert_eq!(recorder.finish().code(), Some(4));
}

#[test]
fn frames_end_with_the_target_and_the_last_one_says_how() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    let mut frames = machine
        .hsatop(["--json", "-d", "0.1", "-p", &app.pid_text()])
        .start();
    frames.json();
    app.signal(libc::SIGKILL);
    let last = frames.wait().json();
    assert_eq!(
        process_in(&last, app.pid()).unwrap()["exit"],
        json!({"signal": 9})
    );
}

#[test]
fn each_stop_signal_ends_a_recording_cleanly() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let file = machine.file(&signal.to_string());
        let mut recorder = machine
            .hsatop(["record", "-o", &file, "-p", &app.pid_text()])
            .start();
        recorder.wait_for_stderr("recording");
        recorder.signal(signal);
        recorder.wait().success();
        assert_eq!(e2e::hsatop(["report", &file]).run().success().stderr, "");
    }
    app.finish().success();
}

#[test]
fn a_closed_pipe_ends_the_frames_quietly() {
    let machine = machine();
    let app = machine.start("hsa_basic");
    let script = r#"set -o pipefail; "$0" --json -d 0.05 -p "$1" | head -n 1"#;
    let mut shell = machine.command("bash");
    shell
        .envs(machine.roots())
        .args(["-c", script])
        .arg(e2e::hsatop_path());
    let ran = shell.arg(app.pid_text()).run().success();
    assert!(!ran.stderr.contains("pipe"), "{ran:?}");
}

#[test]
fn completions_offer_no_hidden_command() {
    let script = e2e::hsatop(["completions", "bash"]).run().success().stdout;
    assert!(script.contains("report") && script.contains("--stall-after"));
    assert!(!script.contains("inject-helper"));
}
