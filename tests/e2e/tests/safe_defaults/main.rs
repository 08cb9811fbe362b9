//! What hsatop does unasked neither harms a job, nor leaks its data, nor hides its failure.
#![cfg(test)]

mod endings;
mod launch;
mod privacy;

use e2e::{Launch, Machine, Recorder, Recording, Rocm, Value, number, wait_until};

fn on_each_runtime(test: impl Fn(&Machine)) {
    for rocm in Rocm::RECENT {
        println!("on ROCm {}", rocm.version());
        test(&Machine::new(rocm, &["gfx90a"]));
    }
}

fn program(machine: &Machine, name: &str) -> String {
    machine.program(name).display().to_string()
}

/// The pid on the next line of a workload that the recorder's command has started.
fn next_ready(recorder: &mut Recorder) -> u32 {
    let ready = (recorder.process).json_until("a workload", |line| line["step"] == "ready");
    number(&ready["pid"]) as u32
}

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("it is a list")
}
