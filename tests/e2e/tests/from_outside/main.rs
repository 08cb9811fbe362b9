//! What hsatop makes of a job without attaching: its queues, threads, memory and GPU.

mod agents;
mod bottlenecks;
mod calls;
mod driver;
mod hangs;
mod identity;
mod memory;
mod paces;
mod queues;
mod stacks;

use e2e::{Launch, Machine, Process, Rocm, Value, number, process_in};

const ALARMS: [&str; 10] = [
    "fault",
    "reset",
    "straggler",
    "stalled",
    "leak",
    "evicted",
    "oversubscribed",
    "throttled",
    "failing-calls",
    "two-runtimes",
];
const MIB: u64 = 1 << 20;

fn one_gpu(rocm: Rocm) -> Machine {
    Machine::new(rocm, &["gfx90a"])
}

/// Quick frames, and a stall after one second.
const QUICK: [&str; 5] = ["--json", "-d", "0.25", "--stall-after", "1"];

/// hsatop on these processes, or with none, on the whole machine. It has printed a frame.
fn watch(machine: &Machine, pids: &[u32]) -> Process {
    let mut command = machine.hsatop(QUICK);
    for pid in pids {
        command.args(["-p", &pid.to_string()]);
    }
    let mut hsatop = command.start();
    hsatop.json();
    hsatop
}

fn attach(machine: &Machine, pid: u32) -> Process {
    let mut hsatop = machine
        .hsatop(QUICK)
        .args(["--attach", "-p", &pid.to_string()])
        .start();
    hsatop.process_until(pid, "the attach", |process| process["attached"] == true);
    hsatop
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a finding of a process, or of a frame's about the machine.
fn finding<'a>(owner: &'a Value, kind: &str) -> Option<&'a str> {
    let found = items(&owner["findings"])
        .iter()
        .find(|finding| finding["kind"] == kind);
    found?["text"].as_str()
}

#[track_caller]
fn await_finding(hsatop: &mut Process, pid: u32, kind: &str) -> (String, Value) {
    let process = hsatop.process_until(pid, kind, |process| finding(process, kind).is_some());
    (
        finding(&process, kind).unwrap_or_default().to_owned(),
        process,
    )
}

#[track_caller]
fn await_machine_finding(hsatop: &mut Process, kind: &str) -> (String, Value) {
    let frame = hsatop.json_until(kind, |frame| finding(frame, kind).is_some());
    (finding(&frame, kind).unwrap_or_default().to_owned(), frame)
}

#[track_caller]
fn assert_calm(owner: &Value) {
    for kind in ALARMS {
        assert_eq!(finding(owner, kind), None);
    }
}

/// Reads frames for this long, none of which may raise an alarm. Returns the last.
#[track_caller]
fn stays_calm(hsatop: &mut Process, seconds: f64) -> Value {
    let end_ns = e2e::now_ns() + (seconds * 1e9) as u64;
    hsatop.json_until("time to pass", |frame| {
        assert_calm(frame);
        items(&frame["processes"]).iter().for_each(assert_calm);
        number(&frame["time_ns"]) > end_ns
    })
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}

/// The application's queues.
fn own_queues(process: &Value) -> Vec<&Value> {
    let queues = items(&process["queues"]).iter();
    queues.filter(|queue| queue["internal"] == false).collect()
}
