//! Real GPU programs and frameworks, each found running, and held against the simulator's log.
#![cfg(test)]

mod checks;
mod large;

use std::process::Command;

use e2e::{Launch, Machine, Recorder, Rocm, json, line_with, number};

/// Has ROCr put each queue's ring in GPU memory, as HIP does by default from ROCm 10.2.
const RINGS_ON_GPU: (&str, &str) = ("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx942"])
}

fn cupy(machine: &Machine) -> Command {
    machine.cupy("cupy_job.py")
}

fn tinygrad(machine: &Machine) -> Command {
    let comgr = "/usr/lib/x86_64-linux-gnu/libamd_comgr.so.3";
    let mut tinygrad = machine.framework("tinygrad_job.py");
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
fn cupys_kernels_and_copies_land_on_their_lines() {
    let machine = machine();
    let mut job = cupy(&machine).ready();
    job.step("train n=3");
    let recorder = Recorder::attach(&machine, &job, &[]);
    job.step("train n=20");
    job.step("evaluate");
    let recording = recorder.stop();
    let report = recording.report(job.pid());
    let sites = report["sites"].as_array().unwrap();
    for (kernel, code, function, count) in [
        ("cupy_multiply", "cupy.multiply(", "train", 20),
        ("descend", "optimizer.launch(", "train", 400),
        ("cupy_tanh", "cupy.tanh(", "evaluate", 1),
    ] {
        let line = format!("{} in {function}", line_with("python/cupy_job.py", code));
        let mut launched = 0;
        for site in sites {
            let kernels = site["kernels"].as_array().unwrap().iter();
            for found in kernels.filter(|it| it["name"].as_str().unwrap().starts_with(kernel)) {
                assert_eq!(site["text"], line, "{kernel}");
                launched += number(&found["dispatches"]);
            }
        }
        assert_eq!(launched, count, "{kernel}: {}", recording.text("report"));
    }
    let at_a_site = sites.iter().map(|it| number(&it["dispatches"]));
    assert_eq!(at_a_site.sum::<u64>(), number(&report["dispatches"]));
    let upload = format!(
        "{} in train",
        line_with("python/cupy_job.py", "cupy.asarray(")
    );
    let uploads = sites.iter().filter(|it| it["text"] == upload);
    let bytes = uploads.map(|it| number(&it["copied_bytes"]));
    assert_eq!(bytes.sum::<u64>(), 20 << 20);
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
