//! What attaching must not do to a process, and the calls and code objects that it reports.

mod calls;
mod code_objects;
mod harmless;
mod soak;

use std::fs;

use e2e::{Launch, Machine, Process, Rocm, Value, process_in};

fn on_both(test: impl Fn(&Machine)) {
    for rocm in Rocm::BOTH {
        println!("on ROCm {}", rocm.version());
        test(&Machine::new(rocm, &["gfx90a", "gfx90a"]));
    }
}

/// An attached `hsatop record`.
struct Recording {
    hsatop: Process,
    file: String,
    pid: u32,
}

impl Recording {
    #[track_caller]
    fn attach(machine: &Machine, pid: u32, flags: &[&str]) -> Self {
        let mut recording = Self::begin(machine, pid, flags);
        recording.hsatop.wait_for_stderr("recording");
        recording
    }

    fn begin(machine: &Machine, pid: u32, flags: &[&str]) -> Self {
        Self::begin_under(&["env"], machine, pid, flags)
    }

    fn begin_under(wrapper: &[&str], machine: &Machine, pid: u32, flags: &[&str]) -> Self {
        let file = machine.file(&format!("{pid}-{}.hsatop", e2e::now_ns()));
        let mut record = machine.hsatop(["record", "--attach", "-o", &file]);
        record.args(["-p", &pid.to_string()]).args(flags);
        let hsatop = record.under(wrapper).start();
        Self { hsatop, file, pid }
    }

    /// Detaches, and returns the report on the process.
    #[track_caller]
    fn detach(&mut self) -> Value {
        self.hsatop.interrupt().success();
        let report = e2e::hsatop(["report", "--json", &self.file]).run().json();
        let process = process_in(&report, self.pid);
        process.expect("the process is in the report").clone()
    }

    #[track_caller]
    fn events(&self, kind: &str) -> Vec<Value> {
        let mut events = e2e::hsatop(["dump", "--json", &self.file])
            .run()
            .json_lines();
        events.retain(|event| event["type"] == kind);
        events
    }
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
    assert_eq!(end.stderr, "");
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
