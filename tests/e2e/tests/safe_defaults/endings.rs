//! What is said of processes that have ended.

use super::*;

#[test]
fn a_fault_outlasts_more_successes_than_any_cap_keeps() {
    on_each_runtime(|machine| {
        let script = r#""$0" "wild address=4096"; "$1" "start n=1100 every=2000000""#;
        let (faulting, workers) = (program(machine, "faulting"), program(machine, "workers"));
        let command = ["--", "sh", "-c", script, &faulting, &workers];
        for options in [&[][..], &["--max-size", "32000"]] {
            let mut recorder = Recorder::spawn(&[], machine, &[options, &command].concat());
            let pid = next_ready(&mut recorder);
            let recording = recorder.wait();
            let report = recording.snapshot();
            let verdict = report["verdict"]["text"].as_str().unwrap();
            assert_eq!(report["verdict"]["first_failure"]["pid"], pid, "{verdict}");
            assert!(verdict.contains("had a memory fault"), "{verdict}");
            let forgotten = number(&report["losses"]["ended_processes"]);
            assert!(
                verdict.contains(&format!("no room to keep {forgotten} more")),
                "{verdict}"
            );
            assert_eq!(
                verdict.contains("trimmed"),
                !options.is_empty(),
                "{verdict}"
            );
            assert_eq!(list(&report["processes"]).len() as u64 + forgotten, 1102);
        }
    });
}

#[test]
fn a_stall_is_past_once_its_process_is_killed() {
    on_each_runtime(|machine| {
        let mut app = machine.start("hsa_basic");
        app.step("hang wait=0");
        let (pid, options) = (
            app.pid(),
            ["--json", "-d", "0.1", "--stall-after", "0.3", "-p"],
        );
        let mut hsatop = machine.hsatop(options).arg(app.pid_text()).start();
        let stalled = hsatop.process_until(pid, "the stall", |it| {
            it["findings"][0]["kind"] == "stalled"
        });
        assert_eq!(stalled["findings"][0]["past"], false);
        app.signal(libc::SIGKILL);
        let ended = hsatop.process_until(pid, "its end", |it| !it["ended_ns"].is_null());
        let finding = &ended["findings"][0];
        assert!(
            finding["kind"] == "stalled" && finding["past"] == true,
            "{ended}"
        );
    });
}

#[test]
fn a_recording_reaches_the_disk_while_it_is_made() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let app = machine.start("hsa_basic");
    let mut hsatop = machine.hsatop(["record", "-o", &machine.file("run"), "-p", &app.pid_text()]);
    let hsatop = hsatop.env("LD_PRELOAD", machine.program("report_calls"));
    hsatop.start().wait_for_stderr("syncs");
}
