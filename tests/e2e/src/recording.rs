//! A recording, and its comparison with what the simulated GPUs really did.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use crate::{Finished, Kind, Launch, Machine, Packet, Process, hsatop, number};

/// How far a reported time may be from the true one.
const TOLERANCE_NS: u64 = 1_000;

/// `hsatop record`, under way.
pub struct Recorder {
    pub process: Process,
    path: String,
}

impl Recorder {
    /// Returns at once. `wrapper` is a command to run it under, or empty.
    pub fn spawn(wrapper: &[&str], machine: &Machine, arguments: &[&str]) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let path = machine.file(&format!("{}.hsatop", MADE.fetch_add(1, Ordering::Relaxed)));
        let mut command = machine.hsatop([&["record", "-o", &path], arguments].concat());
        let process = match wrapper {
            [] => command.start(),
            wrapper => command.under(wrapper).start(),
        };
        Self { process, path }
    }

    /// Waits until its probes and any attach are in place.
    #[track_caller]
    pub fn ready(mut self) -> Self {
        self.process.wait_for_stderr("recording");
        self
    }

    /// Returns once it is recording.
    #[track_caller]
    pub fn start(machine: &Machine, arguments: &[&str]) -> Self {
        Self::spawn(&[], machine, arguments).ready()
    }

    /// Returns once it is attached.
    #[track_caller]
    pub fn attach(machine: &Machine, app: &Process, options: &[&str]) -> Self {
        Self::start(
            machine,
            &[&["--attach", "-p", &app.pid_text()], options].concat(),
        )
    }

    /// Has hsatop start `command` attached. Its input and output are then the recorder's.
    pub fn launch(machine: &Machine, options: &[&str], command: &[&str]) -> Self {
        Self::spawn(
            &[],
            machine,
            &[&["--attach"], options, &["--"], command].concat(),
        )
    }

    #[track_caller]
    pub fn stop(mut self) -> Recording {
        Recording::left_by(self.process.interrupt(), self.path)
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(mut self) -> Recording {
        Recording::left_by(self.process.wait(), self.path)
    }
}

/// It is read when it is first asked about, so its machine must still be there.
#[derive(Default)]
pub struct Recording {
    pub path: String,
    /// Of the recorder, and of a command that it started.
    pub stdout: String,
    pub stderr: String,
    events: OnceCell<Vec<Value>>,
    snapshot: OnceCell<Value>,
}

impl Recording {
    pub fn read(path: String) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    /// Asserts that the recorder succeeded.
    #[track_caller]
    pub fn left_by(recorder: Finished, path: String) -> Self {
        let Finished { stdout, stderr, .. } = recorder.success();
        Self {
            stdout,
            stderr,
            ..Self::read(path)
        }
    }

    pub fn events(&self) -> &[Value] {
        self.events
            .get_or_init(|| hsatop(["dump", "--json", &self.path]).run().json_lines())
    }

    pub fn of_type(&self, name: &str) -> Vec<&Value> {
        self.events()
            .iter()
            .filter(|it| it["type"] == name)
            .collect()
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

    /// All of `report --json`.
    pub fn snapshot(&self) -> &Value {
        self.snapshot
            .get_or_init(|| hsatop(["report", "--json", &self.path]).run().json())
    }

    /// The process as `report` shows it.
    #[track_caller]
    pub fn report(&self, pid: u32) -> Value {
        let process = crate::process_in(self.snapshot(), pid);
        process
            .unwrap_or_else(|| panic!("{pid} is not in {}", self.snapshot()))
            .clone()
    }

    /// What a command such as `report` or `dump` prints of it.
    #[track_caller]
    pub fn text(&self, command: &str) -> String {
        hsatop([command, &self.path]).run().success().stdout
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
        let mut reasons = BTreeMap::<_, u64>::new();
        for reason in dispatches
            .iter()
            .filter_map(|it| it["untimed_reason"].as_str())
        {
            *reasons.entry(reason).or_default() += 1;
        }
        println!(
            "of {} dispatches, these are untimed: {reasons:?}",
            dispatches.len()
        );
        timed_share(&dispatches)
    }

    /// The same of dispatches that are only some of these kernels.
    #[track_caller]
    pub fn assert_sample_of(&self, kernels: &[Packet]) -> f64 {
        let by_place = kernels.iter().map(|it| ((it.queue, it.index), it));
        let (mut expected, dispatches) = (BTreeMap::from_iter(by_place), self.of_type("dispatch"));
        for dispatch in &dispatches {
            let truth = expected.remove(&place(dispatch));
            let truth = truth.unwrap_or_else(|| panic!("never ran, or reported twice: {dispatch}"));
            assert_is(dispatch, truth);
        }
        timed_share(&dispatches)
    }
}

/// On a busy machine, a thread can stall between a packet and its doorbell until the GPU has taken
/// the packet. That would sink the share of a short run, so one such packet is left out.
fn timed_share(dispatches: &[&Value]) -> f64 {
    let timed = dispatches.iter().filter(|it| !it["start_ns"].is_null());
    let has_early = (dispatches.iter()).any(|it| it["untimed_reason"] == "taken_early");
    timed.count() as f64 / (dispatches.len() - usize::from(has_early)) as f64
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
