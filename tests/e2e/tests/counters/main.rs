//! Hardware counters, through the real aqlprofile of ROCm 7.2.4.

mod device;
mod doctor;
mod kernels;
mod listing;
mod locks;
mod order;
mod refusals;
mod values;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::{Kind, Launch, Machine, Process, Recorder, Recording, Rocm, Value};

const LIBRARY: &str = "libhsa-amd-aqlprofile64.so";
const ANY_QUEUE: &str = "--counters SQ_WAVES --counters-any-queue";

fn aqlprofile() -> Vec<u8> {
    fs::read(Rocm::V7.prefix().join("lib").join(LIBRARY)).expect("the root has aqlprofile")
}

/// As a library of before ROCm 6.2, which cannot be had: the newer interface is renamed out of
/// reach, and the real older one is left.
fn older_aqlprofile() -> Vec<u8> {
    renamed(b"aqlprofile_pmc_create_packets\0")
}

fn renamed(name: &[u8]) -> Vec<u8> {
    let mut library = aqlprofile();
    let mut windows = library.windows(name.len());
    let at = windows.position(|window| window == name);
    library[at.expect("the library has that name")] = b'_';
    library
}

fn install(library: &[u8], directory: &Path) -> PathBuf {
    let path = directory.join(LIBRARY);
    fs::write(&path, library).expect("the machine's directory is writable");
    path
}

/// The command, in a copy of its root from which aqlprofile cannot be loaded.
fn without_aqlprofile(command: &Command) -> Command {
    let hide = format!("mount --bind /dev/null /usr/lib/x86_64-linux-gnu/{LIBRARY}; exec \"$@\"");
    command.under(&["unshare", "--mount", "sh", "-ec", &hide, "sh"])
}

fn machine(gfx: &[&str]) -> Machine {
    Machine::new(Rocm::V7, gfx)
}

/// Those of hsatop's and the runtime's that have run.
fn vendor_packets(machine: &Machine, pid: u32) -> usize {
    let packets = machine.packets(pid).into_iter();
    packets.filter(|it| it.kind == Kind::Vendor).count()
}

/// Returns once a whole sample of the GPU has been taken since the call.
fn await_samples(machine: &Machine, app: &Process) {
    let before = vendor_packets(machine, app.pid());
    e2e::wait_until("a few samples", || {
        vendor_packets(machine, app.pid()) > before + 3
    });
}

/// Over the samples of a GPU that have the counter; `None` if none has.
fn sampled(recording: &Recording, gpu: u64, name: &str) -> Option<f64> {
    let samples = recording.of_type("device_counters").into_iter();
    let of_gpu = samples.filter(|sample| sample["gpu"] == gpu);
    let values = of_gpu.filter_map(|sample| sample["counters"][name].as_f64());
    values.reduce(|sum, value| sum + value)
}

/// A workload that has already made its queue and run a kernel. Whatever its runtime, it is in the
/// root that has aqlprofile.
fn running(machine: &Machine, workload: &str) -> Process {
    let mut app = machine
        .workload(workload)
        .in_root(Rocm::V7.root().as_deref())
        .ready();
    app.step("single n=1");
    app
}

fn record(machine: &Machine, app: &Process, options: &str) -> Recorder {
    Recorder::attach(machine, app, &Vec::from_iter(options.split(' ')))
}

/// What these tests ask of a recording of one process.
trait Measured {
    fn process(&self) -> &Value;
    fn kernel(&self, name: &str) -> &Value;
    /// Both as it happened and in the report.
    fn assert_says(&self, text: &str);
}

impl Measured for Recording {
    fn process(&self) -> &Value {
        &self.snapshot()["processes"][0]
    }

    #[track_caller]
    fn kernel(&self, name: &str) -> &Value {
        let kernels = &self.process()["kernels"];
        let mut each = kernels.as_array().into_iter().flatten();
        let found = each.find(|kernel| kernel["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {kernels}\n{}", self.stderr))
    }

    #[track_caller]
    fn assert_says(&self, text: &str) {
        assert!(self.stderr.contains(text), "{}", self.stderr);
        let notices = self.process()["notices"].to_string();
        assert!(notices.contains(text), "{notices}");
    }
}

fn length(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}
