//! The programs that are too large for CI. They run in a root of Debian sid, whose own ROCr and HIP
//! are 6.4.3.

use std::fs;
use std::process::Command;

use e2e::{
    Launch, Machine, Process, Recorder, Rocm, Value, large_programs, number, repository, wait_until,
};

use crate::{RINGS_ON_GPU, checks};

/// Debian builds llama.cpp for no later Instinct GPU.
const GFX: &str = "gfx90a";
const NO_GRAPHS: (&str, &str) = ("GGML_CUDA_DISABLE_GRAPHS", "1");
/// Has HIP say when it loads code or builds a graph.
const LOG_CODE_AND_GRAPHS: [(&str, &str); 2] = [("AMD_LOG_LEVEL", "3"), ("AMD_LOG_MASK", "16384")];

/// With ROCr 7.2.4, which the machine's commands find first.
fn machine(gpus: usize) -> Machine {
    Machine::new(Rocm::V7, &vec![GFX; gpus])
}

fn machine_with_the_roots_own_rocr(gpus: usize) -> Machine {
    let machine = machine(gpus);
    let own = large_programs().join("usr/lib/x86_64-linux-gnu/libhsa-runtime64.so.1");
    fs::copy(own, machine.runtime()).unwrap();
    machine
}

fn command(machine: &Machine, program: &str) -> Command {
    let mut command = machine.command(program);
    command.in_root(Some(&large_programs()));
    command
}

/// Generates tokens until it is dropped.
fn start_llama(machine: &Machine, settings: &[(&str, &str)]) -> Process {
    let mut llama = machine.llama_bench();
    llama
        .args(["--n-gen", "0", "-pg", "32,64"])
        .envs(LOG_CODE_AND_GRAPHS)
        .envs(settings.iter().copied());
    let mut llama = llama.start();
    llama.wait_for_stderr("run 2/");
    llama
}

fn check_llama(machine: &Machine, settings: &[(&str, &str)]) {
    let mut llama = start_llama(machine, settings);
    checks::busy_job(machine, &llama, "rms_norm");
    let earlier = machine.kernel_count(llama.pid());
    wait_until("it to run on", || {
        machine.kernel_count(llama.pid()) > earlier
    });
    assert!(llama.is_running());
    let has_graphs = llama.stderr().contains("[hipGraph] Add KernelNode");
    assert_eq!(has_graphs, !settings.contains(&NO_GRAPHS));
    let kernels = machine.kernels(llama.pid());
    for gpu in 0..machine.gpus.len() {
        assert!(kernels.iter().any(|it| it.gpu == gpu), "GPU {gpu} is idle");
    }
}

#[test]
#[ignore = "`cargo xtask large-programs` runs it"]
fn llama_cpp_is_watched_and_timed_on_one_and_two_gpus_with_and_without_graphs() {
    for gpus in [1, 2] {
        for settings in [&[][..], &[NO_GRAPHS]] {
            println!("{gpus} GPUs, {settings:?}");
            check_llama(&machine(gpus), settings);
        }
    }
}

#[test]
#[ignore = "`cargo xtask large-programs` runs it"]
fn llama_cpp_with_its_rings_in_gpu_memory_is_named_and_runs_on() {
    for gpus in [1, 2] {
        let machine = machine(gpus);
        let llama = start_llama(&machine, &[RINGS_ON_GPU]);
        // Asking its HIP for signals would hang it once hsatop had left.
        for _ in 0..2 {
            let report = checks::recorded(&machine, &llama, "rms_norm").text("report");
            assert!(report.contains("HIP before 7.1"));
        }
    }
}

#[test]
#[ignore = "`cargo xtask large-programs` runs it"]
fn llama_cpp_is_timed_on_the_rocr_that_debian_gives_it() {
    check_llama(&machine_with_the_roots_own_rocr(2), &[]);
}

#[test]
#[ignore = "`cargo xtask large-programs` runs it"]
fn llama_cpps_steps_are_its_tokens_and_its_report_opens_with_them() {
    for (gpus, settings) in [(1, &[][..]), (1, &[NO_GRAPHS]), (2, &[]), (2, &[NO_GRAPHS])] {
        let machine = machine(gpus);
        let llama = start_llama(&machine, settings);
        let recorder = Recorder::attach(&machine, &llama, &[]);
        let enough = machine.kernel_count(llama.pid()) + 25_000;
        e2e::wait_until("its tokens", || machine.kernel_count(llama.pid()) > enough);
        let recording = recorder.stop();
        // Each of the model's four layers attends with this kernel once a token, and not in a prompt.
        let attends = |it: &&&Value| it["kernel"].to_string().contains("flash_attn_ext_vec");
        let tokens = recording.dispatches().iter().filter(attends).count() as u64 / 4;
        let process = recording.report(llama.pid());
        let steps = number(&process["steps"]["count"]);
        assert!(
            tokens > 100 && steps.abs_diff(tokens) * 20 <= tokens,
            "{steps} for {tokens}"
        );
        let phases = process["steps"]["phases"].as_array().unwrap();
        assert!(phases.iter().any(|it| it["kind"] == "other"), "no prompt");

        let text = recording.text("report");
        let opening = text.split("\n====").next().unwrap();
        println!("{opening}");
        assert!(
            opening.lines().count() <= 30 && opening.lines().all(|it| it.chars().count() <= 100)
        );
        assert!(opening.contains(&format!("{steps} of ")) && opening.contains("Largest gaps"));
        assert_eq!(opening.contains("GPU 1 "), gpus == 2);
    }
}

#[test]
#[ignore = "`cargo xtask large-programs` runs it"]
fn llama_cpps_kernels_land_on_its_functions() {
    let machine = machine(1);
    let llama = start_llama(&machine, &[NO_GRAPHS]);
    let report = checks::recorded(&machine, &llama, "rms_norm").report(llama.pid());
    let (mut launched, mut norms) = (0, 0);
    for site in report["sites"].as_array().unwrap() {
        let functions = site["frames"].as_array().unwrap().iter();
        let functions: Vec<_> = functions
            .map(|it| it["function"].as_str().unwrap())
            .collect();
        let has = |name| functions.iter().any(|it| it.contains(name));
        for kernel in site["kernels"].as_array().unwrap() {
            println!("{}: {}", kernel["name"], site["text"]);
            launched += number(&kernel["dispatches"]);
            assert!(site["truncated"] == false, "{functions:?}");
            if kernel["name"].as_str().unwrap().contains("rms_norm") {
                norms += 1;
                assert!(
                    site["text"].to_string().contains("ggml_cuda_op_rms_norm")
                        && has("llama_context::decode"),
                    "{functions:?}"
                );
            }
        }
    }
    assert!(norms > 0 && launched == number(&report["dispatches"]));
}

#[test]
#[ignore = "`cargo xtask large-programs` runs it"]
fn openmp_offload_is_watched_and_timed() {
    for machine in [machine(1), machine_with_the_roots_own_rocr(1)] {
        let program = machine.file("openmp_job");
        let mut clang = command(&machine, "/usr/bin/clang-19");
        clang
            .args(["-O2", "-Wall", "-fopenmp", "-nogpulib", "-o", &program])
            .arg("-L/usr/lib/llvm-22/lib")
            .arg(format!("--offload-arch={GFX}"))
            .arg(repository().join("tests/workloads/openmp_job.c"))
            .arg("-lomptarget.devicertl");
        clang.run().success();
        let mut job = command(&machine, &program);
        // It would otherwise fall back to the CPU in silence.
        let job = job.env("OMP_TARGET_OFFLOAD", "mandatory").ready();
        checks::stepped_job(&machine, job, "train [omp line");
    }
}
