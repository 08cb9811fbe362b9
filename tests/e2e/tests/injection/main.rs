//! The injector alone, against processes that are awkward to inject into. Each trial has a fresh
//! one: a second injection meets warm allocators, and hides most hangs.

mod kills;
mod refusals;
mod targets;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use e2e::{Launch, Process, Rocm, Value, wait_until};

fn program(name: &str) -> PathBuf {
    Rocm::V7.program(name, &[])
}

fn bystander(arguments: &[&str]) -> Command {
    let mut command = Command::new(program("bystander"));
    command.args(arguments).env("MALLOC_ARENA_MAX", "1");
    command
}

/// The bystander, built in another way.
fn rebuilt(compiler: &str, flags: &[&str], directory: &tempfile::TempDir) -> PathBuf {
    let output = directory.path().join("bystander");
    let mut build = Command::new(compiler);
    build.args(["-O1", "-D_GNU_SOURCE", "-pthread", "-o"]);
    build.arg(&output);
    build.arg(e2e::repository().join("tests/workloads/bystander.c"));
    build.args(flags).run().success();
    output
}

fn start(mut command: Command) -> Process {
    let mut target = command.start();
    assert_eq!(target.line(), "ready");
    target
}

fn start_parked(command: Command) -> Process {
    let target = start(command);
    wait_until("it to block", || {
        proc_file(target.pid(), "status").contains("(sleeping)")
    });
    target
}

fn injector(pid: u32) -> Command {
    e2e::hsatop(["inject-helper", &pid.to_string()])
}

/// Asserts that the library was started, and returns the injector's account.
#[track_caller]
fn inject(pid: u32) -> Value {
    // On a loaded machine, a thread that never parks may not get far within one search.
    let outcome = e2e::wait_for("a thread at a safe point", || {
        Some(injector(pid).run().json()).filter(|outcome| outcome["Err"] != "no_safe_thread")
    });
    assert_eq!(outcome["Ok"]["result"], 0, "{outcome}");
    outcome["Ok"].clone()
}

#[track_caller]
fn assert_unharmed(mut target: Process) {
    target.signal(libc::SIGUSR1);
    assert_ends_unharmed(target);
}

#[track_caller]
fn assert_ends_unharmed(mut target: Process) {
    let end = target.wait();
    assert_eq!((&*end.stdout, &*end.stderr), ("unharmed\n", ""), "{end:?}");
    end.success();
}

fn proc_file(pid: u32, name: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}

fn entries(pid: u32, directory: &str) -> usize {
    fs::read_dir(format!("/proc/{pid}/{directory}")).map_or(0, Iterator::count)
}

fn copies_of_the_library(pid: u32) -> usize {
    let is_its_code = |line: &&str| line.contains("r-xp") && line.contains("hsatop-inject");
    proc_file(pid, "maps").lines().filter(is_its_code).count()
}
