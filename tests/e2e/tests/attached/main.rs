//! What attaching must not do to a process, and the calls and code objects that it reports.

mod calls;
mod code_objects;
mod harmless;
mod soak;

use std::fs;

use e2e::{Launch, Machine, Process, Recorder, Recording, Rocm, Value};

fn on_every_runtime(test: impl Fn(&Machine)) {
    for rocm in Rocm::ALL {
        println!("on ROCm {}", rocm.version());
        test(&Machine::new(rocm, &["gfx90a", "gfx90a"]));
    }
}

/// Returns at once, whether or not it will get to attach.
fn begin_attach(wrapper: &[&str], machine: &Machine, pid: u32) -> Recorder {
    Recorder::spawn(wrapper, machine, &["--attach", "-p", &pid.to_string()])
}

/// The awkward workload, with another tool's wrappers in its API table.
fn start_with_other_tool(machine: &Machine) -> Process {
    let mut app = machine.workload("awkward");
    app.env("HSA_TOOLS_LIB", machine.program("other_tool"))
        .ready()
}

/// Asserts that a workload ends well, its own checks passed, and that nothing else wrote to it.
#[track_caller]
fn assert_ends_well(mut app: Process) -> Value {
    let end = app.finish();
    assert_eq!(end.complaints(), [""; 0]);
    end.json()
}

/// How many threads, descriptors and mappings a process has.
fn footprint(pid: u32) -> [usize; 3] {
    let entries = |name| {
        fs::read_dir(format!("/proc/{pid}/{name}"))
            .expect("the process lives")
            .count()
    };
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).expect("the process lives");
    [entries("task"), entries("fd"), maps.lines().count()]
}
