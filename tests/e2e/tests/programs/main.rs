//! Real GPU programs and frameworks, each found running, and held against the simulator's log.
#![cfg(test)]

mod checks;
mod large;

use std::fs;
use std::process::Command;

use e2e::{Launch, Machine, Rocm, json, repository};

/// Has ROCr put each queue's ring in GPU memory, as HIP does by default from ROCm 10.2.
const RINGS_ON_GPU: (&str, &str) = ("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx942"])
}

/// Runs `tests/workloads/python/NAME`. What it compiles is kept for the next test.
fn python(machine: &Machine, name: &str) -> Command {
    let kept = repository().join("target/workloads/python");
    let mut python = machine.command("/usr/bin/python3");
    python
        .arg(repository().join("tests/workloads/python").join(name))
        .env("PYTHONPYCACHEPREFIX", kept.join("bytecode"))
        .env("CUPY_CACHE_DIR", kept.join("cupy"))
        .env("XDG_CACHE_HOME", kept);
    python
}

fn framework(machine: &Machine, name: &str) -> Command {
    let packages = repository().join(".cache/python-programs");
    assert!(packages.exists(), "run `cargo xtask setup`");
    let mut python = python(machine, name);
    python.env("PYTHONPATH", packages);
    python
}

fn cupy(machine: &Machine) -> Command {
    let roctracer = machine.root().join("lib/libroctracer64.so.4");
    fs::copy(machine.program("roctracer_stub"), roctracer).unwrap();
    let mut cupy = framework(machine, "cupy_job.py");
    cupy.env("ROCM_HOME", "/usr").env_remove("ROCM_PATH");
    cupy
}

fn tinygrad(machine: &Machine) -> Command {
    let comgr = "/usr/lib/x86_64-linux-gnu/libamd_comgr.so.3";
    let mut tinygrad = framework(machine, "tinygrad_job.py");
    tinygrad.envs([
        ("DEV", "HIP"),
        ("HIP_PATH", "/usr/lib/x86_64-linux-gnu/libamdhip64.so.7"),
        ("COMGR_PATH", comgr),
        ("COMGR_3_PATH", comgr),
    ]);
    tinygrad
}

#[test]
fn cupy_is_watched_and_timed() {
    let machine = machine();
    checks::stepped_job(&machine, cupy(&machine).ready(), "descend");
}

#[test]
fn cupy_is_timed_with_its_rings_in_gpu_memory() {
    let machine = machine();
    let job = cupy(&machine).envs([RINGS_ON_GPU]).ready();
    checks::stepped_job(&machine, job, "descend");
}

#[test]
fn cupy_s_hip_calls_streams_and_ranges_are_followed() {
    let machine = machine();
    let mut job = cupy(&machine).ready();
    job.step("train n=1");
    let recorder = e2e::Recorder::attach(&machine, &job, &[]);
    job.step("train n=5");
    let recording = recorder.stop();
    let seen = recording.report(job.pid());
    for function in ["hipGraphLaunch", "hipStreamWaitEvent"] {
        assert_eq!(seen["hip_calls"][function]["count"], 5, "{function}");
    }
    let range = &seen["ranges"][0];
    assert_eq!(
        json!([range["name"], range["count"], range["dispatches"]]),
        json!(["optimize", 5, 100])
    );
    for it in recording.dispatches() {
        let kernel = it["kernel"].as_str().unwrap();
        let stream = if kernel.contains("multiply") { 1 } else { 2 };
        assert!(
            kernel.starts_with("__amd") || it["stream"] == stream,
            "{it}"
        );
        assert_eq!(it["graph"] == 1, kernel == "descend", "{it}");
    }
    assert_eq!(seen["hip_errors"], json!([]));
}

#[test]
fn tinygrad_is_watched_and_timed() {
    let machine = machine();
    checks::stepped_job(&machine, tinygrad(&machine).ready(), "r_");
}

#[test]
fn tinygrad_is_timed_with_its_rings_in_gpu_memory() {
    let machine = machine();
    let job = tinygrad(&machine).envs([RINGS_ON_GPU]).ready();
    checks::stepped_job(&machine, job, "r_");
}

#[test]
fn opencl_is_watched_and_timed() {
    let machine = machine();
    checks::stepped_job(&machine, machine.start("opencl_job"), "descend");
}
