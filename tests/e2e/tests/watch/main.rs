//! Watching with uprobes, with nothing injected.
#![cfg(test)]

mod bystanders;
mod calls;
mod catalogue;
mod discovery;
mod governor;
mod launch;
mod memory;
mod outages;
mod starts;
mod unwinding;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use e2e::{Launch, Machine, Process, Recorder, Rocm, Value, number, process_in, wait_until};

type Counts = BTreeMap<String, u64>;

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx90a"])
}

fn live(machine: &Machine, arguments: &[&str]) -> Process {
    let mut hsatop = machine
        .hsatop(["--json", "-d", "0.1"])
        .args(arguments)
        .start();
    hsatop.json();
    hsatop
}

#[track_caller]
fn entry(snapshot: &Value, pid: u32) -> Value {
    let entry = process_in(snapshot, pid);
    entry
        .unwrap_or_else(|| panic!("{pid} is not in {snapshot}"))
        .clone()
}

fn processes(snapshot: &Value) -> &[Value] {
    snapshot["processes"]
        .as_array()
        .expect("a snapshot lists processes")
}

/// From a line of a workload's, or from a process's entry.
fn counts(with_calls: &Value) -> Counts {
    let calls = with_calls["calls"].as_object().expect("it has calls");
    let count = |value: &Value| number(value.get("count").unwrap_or(value));
    calls
        .iter()
        .map(|(name, value)| (name.clone(), count(value)))
        .collect()
}

fn since(before: &Counts, mut after: Counts) -> Counts {
    after.retain(|name, count| {
        *count -= before.get(name).unwrap_or(&0);
        *count > 0
    });
    after
}

fn breakpoints(machine: &Machine, pid: u32) -> usize {
    breakpoint_offsets(machine, pid).count()
}

/// Where in the file the runtime's code differs from what the process has.
fn breakpoint_offsets(machine: &Machine, pid: u32) -> impl Iterator<Item = u64> + use<> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).expect("the process lives");
    let is_code = |line: &&str| line.contains("r-xp") && line.contains("libhsa-runtime64");
    let fields: Vec<&str> = maps
        .lines()
        .find(is_code)
        .expect("it has the runtime")
        .split([' ', '-'])
        .collect();
    let [start, end, offset] =
        [0, 1, 4].map(|at| u64::from_str_radix(fields[at], 16).expect("it is hex"));
    let read = |path, at| {
        let mut bytes = vec![0; (end - start) as usize];
        let read = File::open(path).and_then(|file| file.read_exact_at(&mut bytes, at));
        read.map(|()| bytes).expect("the code can be read")
    };
    let (loaded, stored) = (
        read(format!("/proc/{pid}/mem").into(), start),
        read(machine.runtime(), offset),
    );
    let bytes = (offset..).zip(loaded.into_iter().zip(stored));
    bytes.filter_map(|(offset, (loaded, stored))| (loaded != stored).then_some(offset))
}

/// Whether the function's export has a breakpoint.
fn is_probed(machine: &Machine, pid: u32, function: &str) -> bool {
    let mut nm = std::process::Command::new("nm");
    nm.args(["-D", "--without-symbol-versions"]);
    let symbols = nm.arg(machine.runtime()).run().success().stdout;
    let suffix = format!(" T {function}");
    let address = symbols.lines().find_map(|line| line.strip_suffix(&suffix));
    let address = u64::from_str_radix(address.expect("it is exported"), 16).expect("it is hex");
    breakpoint_offsets(machine, pid).any(|offset| offset == address)
}

/// Starts a workload under an hsatop that runs already, and waits for the probes on its hot
/// functions. Those are placed before this function's.
fn start_probed(machine: &Machine, workload: &str) -> Process {
    let app = machine.start(workload);
    wait_until("its probes", || {
        is_probed(machine, app.pid(), "hsa_agent_get_info")
    });
    app
}

/// Whether the probes were in time for the process's first call. If not, that must be stated.
#[track_caller]
fn was_seen_from_the_start(process: &Value) -> bool {
    let is_seen = process["coverage"]["from_start"] == true;
    let says_missed = process["notices"].to_string().contains("may be missing");
    assert_eq!(says_missed, !is_seen, "{process}");
    assert_eq!(
        process["losses"]["process_starts"] == 1,
        !is_seen,
        "{process}"
    );
    is_seen
}
