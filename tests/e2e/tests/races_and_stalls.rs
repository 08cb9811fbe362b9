//! What happens while hsatop is in the middle of something else, or is held up.
#![cfg(test)]

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use e2e::{
    Launch, Machine, Process, Recorder, Recording, Rocm, Terminal, Value, number, process_in,
    wait_until,
};

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx90a"])
}

#[test]
fn no_executable_is_created_or_destroyed_while_an_attach_lists_them() {
    for (rocm, destroy) in [(Rocm::V5, 0), (Rocm::V7, 1)] {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.workload("races");
        let tool = machine.program("other_tool");
        let mut app = app.env("HSA_TOOLS_LIB", tool).ready();
        app.step(&format!("change_during_listing destroy={destroy}"));
        let recorder = Recorder::attach(&machine, &app, &[]);
        assert_eq!(app.step("changed")["during_listing"], 0, "{rocm:?}");
        let recording = recorder.stop();
        let objects = recording.of_type("code_object");
        let unloads = objects.iter().filter(|it| it["unloaded"] == true);
        assert_eq!(unloads.count(), destroy, "{objects:?}");
        app.finish().success();
    }
}

#[test]
fn a_wait_in_progress_is_not_lost_when_waits_prove_busy() {
    const WAIT: &str = "hsa_signal_wait_scacquire";
    let machine = machine();
    let (path, program) = (machine.file("recording"), machine.program("races"));
    let mut record = machine.hsatop(["record", "--calls", WAIT, "-o", &path, "--"]);
    let lines = record.arg(program).arg("waits").run().json_lines();
    let made = &lines[1]["calls"][WAIT];
    let traced = &Recording::read(path).report(number(&lines[0]["pid"]) as u32)["calls"][WAIT];
    assert_eq!((&traced["count"], &traced["timed"]), (made, made));
}

#[test]
fn a_detach_does_not_wait_for_an_attach_that_is_under_way() {
    let machine = machine();
    let mut parent = machine.start("races");
    let lines = [parent.step("child"), parent.json()];
    let child = lines.iter().find_map(|line| line["pid"].as_u64()).unwrap();
    // An injector waits for whichever other holds this lock.
    let turn = File::open(format!("/proc/{child}/task/{child}/mem")).unwrap();
    turn.lock().unwrap();
    let lock = format!(":{} ", turn.metadata().unwrap().ino());
    let is_injector_waiting = || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks
            .lines()
            .any(|it| it.contains("->") && it.contains(&lock))
    };

    let hsatop = machine.hsatop(["-d", "0.1", "-p", &parent.pid_text()]);
    let terminal = Terminal::open(&hsatop, 80, 24);
    terminal.wait_for(&child.to_string());
    terminal.press(&["A"]);
    terminal.wait_for("●");
    wait_until("the child's injector", is_injector_waiting);
    terminal.press(&["D"]);
    terminal.wait_until("the detach", |screen| !screen.contains('●'));
    assert!(is_injector_waiting(), "the screen waited for the injector");

    turn.unlock().unwrap();
    wait_until("the library to arrive", || {
        let maps = fs::read_to_string(format!("/proc/{child}/maps")).unwrap();
        maps.contains("hsatop-shared")
    });
    // Only one hsatop can be attached, so the first must have let go.
    let second = [
        "attach",
        &child.to_string(),
        "--json",
        "-n",
        "1",
        "-d",
        "0.1",
    ];
    wait_until("another attach", || {
        machine.hsatop(second).run().code() == Some(0)
    });
    assert!(!terminal.screen().contains('●'));
}

/// Holds up all but the first `reads` reads of `file`, for as long as it lives.
fn stall(machine: &Machine, file: &Path, reads: u32) -> Process {
    let mut stall = machine.workload("stall");
    stall.arg(file).arg(reads.to_string()).ready()
}

fn has_notice(frame: &Value, topic: &str) -> bool {
    let notices = frame["notices"].as_array().unwrap();
    notices.iter().any(|notice| notice["topic"] == topic)
}

#[test]
fn a_runtime_that_stalls_after_its_tables_is_owned_up_to_and_later_watched() {
    const TABLE_READS: u32 = 5;
    let machine = machine();
    let mut app = machine.start("host_calls");
    let stall = stall(&machine, &machine.runtime(), TABLE_READS);
    let mut hsatop = machine.hsatop(["--json", "-d", "0.1", "-p", &app.pid_text()]);
    let mut hsatop = hsatop.start();
    hsatop.json_until("the notice", |frame| has_notice(frame, "stalled_read"));
    drop(stall);
    hsatop.json_until("the process", |frame| {
        process_in(frame, app.pid()).is_some() && !has_notice(frame, "stalled_read")
    });
    app.step("query n=7");
    hsatop.json_until("its calls", |frame| {
        process_in(frame, app.pid()).unwrap()["calls"]["hsa_agent_get_info"]["count"] == 7
    });
}

#[test]
fn a_caller_whose_file_stalls_holds_up_neither_allocations_nor_the_exit() {
    let machine = machine();
    let program = machine.file("host_calls");
    let mut copy = std::process::Command::new("cp");
    copy.arg(machine.program("host_calls"))
        .arg(&program)
        .run()
        .success();
    let mut app = machine.command(&program).ready();
    let mut stall = stall(&machine, program.as_ref(), 0);
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("allocate");
    assert_eq!(stall.json()["step"], "holding");
    // Other threads of hsatop's read the program too, and may have been held first.
    wait_until("the reader of callers to be held", || {
        let threads = fs::read_dir(format!("/proc/{}/task", recorder.process.pid())).unwrap();
        let mut stats =
            threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("stat")).ok());
        stats.any(|stat| stat.contains("(allocations) D"))
    });
    app.finish().success();

    let recording = recorder.wait();
    assert_eq!(recording.of_type("memory").len(), 4);
    // Those of three allocations and one release.
    assert_eq!(recording.lost("allocation_stacks"), 4);
    assert_eq!(recording.report(app.pid())["exit"]["code"], 0);
}
