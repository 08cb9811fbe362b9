//! HIP's calls, streams and graphs, and roctx's ranges.
#![cfg(test)]

mod calls;
mod catalogue;
mod findings;
mod ranges;
mod watching;

use std::collections::BTreeMap;

use e2e::{Launch, Machine, Process, Recorder, Recording, Rocm, Value, json, number};

/// The workload, which has launched already, and its machine.
fn start(rocm: Rocm) -> (Machine, Process) {
    println!("on ROCm {}", rocm.version());
    let machine = Machine::new(rocm, &["gfx90a"]);
    let app = machine.start("hip_api");
    (machine, app)
}

/// Attaches, runs the steps and detaches.
fn record(machine: &Machine, app: &mut Process, options: &[&str], steps: &[&str]) -> Recording {
    let recorder = Recorder::attach(machine, app, options);
    steps.iter().for_each(|step| drop(app.step(step)));
    recorder.stop()
}

/// Frames of the process, from the first in which it is attached, if it is to be.
fn live(machine: &Machine, app: &Process, options: &[&str]) -> Process {
    let arguments = ["--json", "-d", "0.1", "-p", &app.pid_text()];
    let mut live = machine.hsatop([&arguments, options].concat()).start();
    live.process_until(app.pid(), "its HIP", |it| {
        it["coverage"]["hip"] == true && it["attached"] == options.contains(&"--attach")
    });
    live
}

/// By function, the calls that the workload has made since it was last asked.
fn calls_made(app: &mut Process) -> BTreeMap<String, u64> {
    let made = app.step("calls");
    let fields = made.as_object().unwrap().iter();
    let calls = fields.filter(|(name, _)| name.starts_with("hip"));
    calls.map(|(name, it)| (name.clone(), number(it))).collect()
}

fn calls_counted(process: &Value) -> BTreeMap<String, u64> {
    let calls = process["hip_calls"].as_object().unwrap().iter();
    (calls.map(|(name, it)| (name.clone(), number(&it["count"])))).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("it is a list")
}

fn has_notice(process: &Value, topic: &str) -> bool {
    list(&process["notices"])
        .iter()
        .any(|it| it["topic"] == topic)
}
