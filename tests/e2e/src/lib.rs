//! The harness of the end-to-end tests: real programs on the real ROCr and HIP, a simulated
//! driver beneath them, and the built hsatop binary. Whatever goes wrong here panics.
//!
//! ```no_run
//! use e2e::{Launch, Machine, Rocm};
//!
//! let machine = Machine::new(Rocm::V7, &["gfx90a"]);
//! let mut app = machine.start("hip_basic");
//! app.step("single n=100 ns=5000");
//! let frame = machine.hsatop(["--json", "-n", "1", "-p", &app.pid_text()]).run().json();
//! assert_eq!(machine.kernels(app.pid()).len(), 100);
//! ```

mod build;
mod cluster;
mod isolate;
mod kernel_code;
mod kernel_files;
mod llama;
mod machine;
mod process;
pub mod prometheus;
mod python;
mod recording;
mod root;
mod terminal;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub use gpusim_machine::gpu::Gpu;
pub use gpusim_machine::log::{Kind, Packet};
pub use gpusim_machine::now_ns;
pub use recording::{Recorder, Recording, assert_spans};
pub use serde_json::{Value, json};

pub use self::build::Rocm;
pub use self::cluster::{Cluster, Host};
pub use self::isolate::{isolated, isolated_self};
pub use self::kernel_code::Kernel;
pub use self::llama::large_programs;
pub use self::machine::Machine;
pub use self::process::{Finished, Launch, Process};
pub use self::python::{RCCL_SETTINGS, line_with};
pub use self::root::enter_root;
pub use self::terminal::Terminal;

/// How long any one wait may take. On a loaded machine, RCCL alone can take a minute to start.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// The root of the repository.
pub fn repository() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest
        .ancestors()
        .nth(2)
        .expect("this package is tests/e2e")
}

/// `HSATOP_BIN`, or else the debug build.
pub fn hsatop_path() -> PathBuf {
    let path = env::var_os("HSATOP_BIN").map_or_else(
        || repository().join("target/debug/hsatop"),
        |path| repository().join(path),
    );
    assert!(
        path.exists(),
        "{} is missing: run `cargo build -p hsatop`",
        path.display()
    );
    path
}

/// hsatop with no simulated machine, as for reading a recording.
pub fn hsatop(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(hsatop_path());
    command.args(arguments);
    command
}

/// A number that `cargo xtask soak` raises through the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("it is a number"))
}

/// The entry of `pid` among a snapshot's processes.
pub fn process_in(snapshot: &Value, pid: u32) -> Option<&Value> {
    snapshot["processes"]
        .as_array()?
        .iter()
        .find(|process| process["pid"] == pid)
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("it is running");
    let lists = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
    let children: String = lists.collect();
    children.split(' ').flat_map(str::parse).collect()
}

/// The child of hsatop's that holds its probes.
pub fn keeper_of(hsatop: u32) -> u32 {
    let is_keeper =
        |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it == b"probe-keeper\n");
    let keeper = children_of(hsatop).into_iter().find(is_keeper);
    keeper.expect("it has a keeper")
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is not a count"))
}

/// Asks until there is an answer. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, answer: impl FnMut() -> Option<T>) -> T {
    match poll(answer) {
        Some(answer) => answer,
        None => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

fn poll<T>(mut answer: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match answer() {
            None if start.elapsed() < PATIENCE => {}
            answer => return answer,
        }
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
}
