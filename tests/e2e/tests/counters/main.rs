//! Hardware counters, through a stand-in for aqlprofile. `AQLPROFILE` names a real one to use.

mod device;
mod doctor;
mod kernels;
mod listing;
mod refusals;

use std::path::{Path, PathBuf};
use std::{env, fs};

use e2e::{Machine, Process, Recorder, Recording, Rocm, Value};

const LIBRARY: &str = "libhsa-amd-aqlprofile64.so";

fn stand_in() -> Vec<u8> {
    let path = env::current_exe().map(|test| test.with_file_name("libaqlprofile_replay.so"));
    path.and_then(fs::read).expect("the stand-in is built")
}

fn aqlprofile() -> Vec<u8> {
    env::var_os("AQLPROFILE").map_or_else(stand_in, |real| {
        fs::read(real).expect("AQLPROFILE names a file")
    })
}

/// As a library of before ROCm 6.2: the newer interface is renamed out of reach.
fn older_aqlprofile() -> Vec<u8> {
    let mut library = aqlprofile();
    let name = b"aqlprofile_pmc_create_packets\0";
    let at = library
        .windows(name.len())
        .position(|window| window == name);
    library[at.expect("it has the newer interface")] = b'_';
    library
}

fn install(library: &[u8], directory: &Path) -> PathBuf {
    let path = directory.join(LIBRARY);
    fs::write(&path, library).expect("the machine's directory is writable");
    path
}

/// With aqlprofile beside its runtime.
fn machine(rocm: Rocm, gfx: &[&str]) -> Machine {
    let machine = Machine::new(rocm, gfx);
    install(&aqlprofile(), &machine.root().join("lib"));
    machine
}

/// A workload that has already made its queue and run a kernel.
fn running(machine: &Machine, workload: &str) -> Process {
    let mut app = machine.start(workload);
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
