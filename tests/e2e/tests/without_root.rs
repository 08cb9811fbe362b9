//! Without root, each command does what it can for the user's own processes.
#![cfg(test)]

use std::process::Command;

use e2e::{Launch, Machine, Process, Recording, Rocm, number};

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx90a"])
}

fn own_job(machine: &Machine, name: &str) -> Process {
    machine.workload(name).unprivileged().ready()
}

fn record(machine: &Machine, arguments: &[&str]) -> Command {
    machine
        .hsatop([&["record", "-o", &machine.file("job.hsatop")], arguments].concat())
        .unprivileged()
}

#[test]
fn a_recording_has_the_queues_of_ones_own_job_and_says_what_sudo_would_add() {
    let machine = machine();
    let mut job = own_job(&machine, "hsa_basic");
    job.step("hang wait=0");
    let ran = record(&machine, &["-p", &job.pid_text(), "--duration", "4s"])
        .run()
        .success();
    assert_eq!(ran.stderr.matches("sudo").count(), 1, "{ran:?}");
    let recording = Recording::left_by(ran, machine.file("job.hsatop"));
    let report = recording.report(job.pid());
    assert!(report["queues"].to_string().contains("gemm"), "{report}");
    assert!(
        report["live_bytes"].is_null() && report["coverage"]["calls"] == false,
        "{report}"
    );
}

#[test]
fn ones_own_job_is_timed_and_its_lines_are_read() {
    let machine = machine();
    let mut job = own_job(&machine, "lines_native");
    let mut recorder = record(
        &machine,
        &["--attach", "--budget", "100", "-p", &job.pid_text()],
    )
    .start();
    recorder.wait_for_stderr("recording");
    job.step("two_lines n=5");
    let recording = Recording::left_by(recorder.interrupt().success(), machine.file("job.hsatop"));
    let report = recording.report(job.pid());
    assert_eq!(
        (number(&report["dispatches"]), number(&report["untimed"])),
        (15, 0)
    );
    let first = e2e::line_with("lines_native.hip", "// first");
    assert!(
        report["sites"].to_string().contains(&first),
        "{}",
        report["sites"]
    );

    let stacks = e2e::hsatop(["stacks", &job.pid_text()])
        .unprivileged()
        .run()
        .success();
    assert!(stacks.stdout.contains("main"), "{stacks:?}");
}

#[test]
fn a_command_that_is_started_has_its_status() {
    for options in [&[][..], &["--attach"]] {
        let machine = machine();
        let program = machine.program("host_calls").display().to_string();
        let mut recorder = record(&machine, &[options, &["--", &program]].concat()).start();
        let pid = number(&recorder.json()["pid"]) as u32;
        // Without root it is found by looking, which a brief process would escape.
        e2e::wait_until("it to be recorded", || {
            let report = e2e::hsatop(["report", &machine.file("job.hsatop")]).run();
            report.stdout.contains("Runtime ")
        });
        recorder.send("end code=3");
        let ran = recorder.wait();
        assert_eq!(ran.code(), Some(3));
        let recording = Recording::read(machine.file("job.hsatop"));
        assert_eq!(recording.report(pid)["exit"]["code"], 3, "{options:?}");
    }
}

#[test]
fn a_recording_of_another_users_job_is_refused_with_the_cure() {
    let machine = machine();
    let job = machine.start("hsa_basic");
    let ran = record(&machine, &["-p", &job.pid_text()]).run();
    assert_eq!(ran.code(), Some(1));
    assert!(
        ran.stderr.contains("not yours") && ran.stderr.contains("sudo"),
        "{ran:?}"
    );
}
