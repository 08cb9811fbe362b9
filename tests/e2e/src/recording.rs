//! An attached recording, and its comparison with what the simulated GPUs really did.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use crate::{Kind, Launch, Machine, Packet, Process, hsatop, number};

/// How far a reported time may be from the true one.
const TOLERANCE_NS: u64 = 1_000;

/// `hsatop record --attach`, under way.
pub struct Recorder {
    pub process: Process,
    path: String,
}

impl Recorder {
    /// Returns once it is attached.
    #[track_caller]
    pub fn attach(machine: &Machine, app: &Process, options: &[&str]) -> Self {
        let (mut command, path) = Self::command(machine, options);
        let mut process = command.args(["-p", &app.pid_text()]).start();
        process.wait_for_stderr("recording");
        Self { process, path }
    }

    /// Has hsatop start `command`, whose input and output are then the recorder's.
    pub fn launch(machine: &Machine, options: &[&str], command: &[&str]) -> Self {
        let (mut hsatop, path) = Self::command(machine, options);
        let process = hsatop.arg("--").args(command).start();
        Self { process, path }
    }

    fn command(machine: &Machine, options: &[&str]) -> (Command, String) {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let path = machine.file(&format!(
            "attached-{}",
            MADE.fetch_add(1, Ordering::Relaxed)
        ));
        let mut command = machine.hsatop(["record", "--attach", "-o", &path]);
        command.args(options);
        (command, path)
    }

    #[track_caller]
    pub fn stop(mut self) -> Recording {
        self.process.interrupt().success();
        Recording::read(self.path)
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(mut self) -> Recording {
        self.process.wait().success();
        Recording::read(self.path)
    }
}

pub struct Recording {
    pub path: String,
    pub events: Vec<Value>,
}

impl Recording {
    #[track_caller]
    pub fn read(path: String) -> Self {
        let events = hsatop(["dump", "--json", &path]).run().json_lines();
        Self { path, events }
    }

    pub fn of_type(&self, name: &str) -> Vec<&Value> {
        self.events.iter().filter(|it| it["type"] == name).collect()
    }

    /// By queue and index.
    pub fn dispatches(&self) -> Vec<&Value> {
        let mut dispatches = self.of_type("dispatch");
        dispatches.sort_by_key(|it| (number(&it["pid"]), place(it)));
        dispatches
    }

    /// The sum of the losses of this name.
    pub fn lost(&self, what: &str) -> u64 {
        let losses = self.of_type("loss").into_iter();
        let named = losses.filter(|it| it["what"] == what);
        named.map(|it| number(&it["count"])).sum()
    }

    /// The process as `report` shows it.
    #[track_caller]
    pub fn report(&self, pid: u32) -> Value {
        let report = hsatop(["report", "--json", &self.path]).run().json();
        let process = crate::process_in(&report, pid);
        process.expect("the process is in the report").clone()
    }

    /// Asserts that the dispatches are exactly the process's kernels after the first `earlier`,
    /// each once, rightly named and, if timed, truly timed. Gives the share that is timed.
    #[track_caller]
    pub fn assert_true_to(&self, machine: &Machine, pid: u32, earlier: u64) -> f64 {
        let packets = machine.packets(pid);
        let by_place = |packet: &Packet| (packet.queue, packet.index);
        let is_copy = |packet: &&Packet| packet.kind == Kind::CopyKernel;
        let mut copies: BTreeMap<_, _> =
            (packets.iter().filter(is_copy).map(|it| (by_place(it), it))).collect();
        let kernels = packets.iter().filter(|packet| packet.kind == Kind::Kernel);
        let mut expected: BTreeMap<_, _> =
            (kernels.skip(earlier as usize).map(|it| (by_place(it), it))).collect();
        assert!(!expected.is_empty(), "the workload ran no kernel");

        let mut dispatches = self.of_type("dispatch");
        dispatches.retain(|dispatch| dispatch["pid"] == pid);
        for dispatch in &dispatches {
            let place = place(dispatch);
            let truth = expected.remove(&place).or_else(|| copies.remove(&place));
            let truth = truth.unwrap_or_else(|| panic!("never ran, or reported twice: {dispatch}"));
            assert_is(dispatch, truth);
        }
        let first = expected.values().next();
        assert!(
            first.is_none(),
            "{} are missing, from {first:?}",
            expected.len()
        );
        let timed = dispatches.iter().filter(|it| !it["start_ns"].is_null());
        timed.count() as f64 / dispatches.len() as f64
    }
}

fn place(dispatch: &Value) -> (u64, u64) {
    (number(&dispatch["queue"]), number(&dispatch["index"]))
}

#[track_caller]
fn assert_is(dispatch: &Value, truth: &Packet) {
    let is_named = truth.symbol.is_empty() || dispatch["symbol"] == *truth.symbol;
    assert!(
        is_named && dispatch["gpu"] == truth.gpu,
        "{dispatch} is {truth:?}"
    );
    if dispatch["start_ns"].is_null() {
        assert!(
            dispatch["end_ns"].is_null() && dispatch["timing"] != "timed",
            "{dispatch}"
        );
    } else {
        assert_spans(dispatch, truth.start_ns, truth.end_ns);
    }
}

/// Asserts that an event has these times, and was submitted before them.
#[track_caller]
pub fn assert_spans(event: &Value, start_ns: u64, end_ns: u64) {
    let is_near = |field, truth: u64| {
        (event[field].as_u64()).is_some_and(|ns| ns.abs_diff(truth) <= TOLERANCE_NS)
    };
    let is_true = is_near("start_ns", start_ns) && is_near("end_ns", end_ns);
    assert!(is_true, "{event} ran from {start_ns} to {end_ns}");
    assert!(
        number(&event["submit_ns"]) <= number(&event["start_ns"]),
        "{event}"
    );
}
