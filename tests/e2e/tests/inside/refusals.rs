//! Each refusal names its cause and its cure, timing goes on, and the job's memory is untouched.

use std::fs;

use e2e::{Launch, Machine, Rocm};

use crate::{Job, SAMPLING, STREAM, TRACE, items};

#[track_caller]
fn assert_refused(job: &mut Job, options: &str, reason: &str) {
    let mut recorder = job.record(options);
    let mut dispatches = 0;
    e2e::wait_until(&format!("the refusal of {options}"), || {
        job.app.step("run");
        dispatches += 1;
        ["timing goes on", "are not traced"]
            .iter()
            .any(|it| recorder.stderr().contains(it))
    });
    recorder.wait_for_stderr(reason);
    let process = job.stop(recorder).report(job.app.pid());
    assert!(process["notices"].to_string().contains(reason), "{process}");
    assert_eq!(
        [&process["dispatches"], &process["untimed"]],
        [dispatches, 0]
    );
    job.app.step("check");
}

#[test]
fn what_the_gpu_or_the_driver_lacks_is_refused() {
    for (gfx, gpu_options, options, reason) in [
        ("gfx1100", "", SAMPLING, "gfx1100 has none; --thread-trace"),
        (
            "gfx90a",
            "",
            "--pc-sampling=stochastic",
            "give --pc-sampling=host-trap",
        ),
        (
            "gfx942",
            "upstream-driver",
            SAMPLING,
            "install AMD's own, amdgpu-dkms",
        ),
        (
            "gfx942",
            "sampling-revision=2",
            SAMPLING,
            "an older one can hang the GPU",
        ),
        ("gfx942", "debugged", SAMPLING, "a debugger has the process"),
        (
            "gfx90a",
            "sampled-at=512",
            SAMPLING,
            "give --pc-interval 512",
        ),
        (
            "gfx942",
            "",
            "--pc-sampling --pc-interval 1000",
            "a power of two from 256 cycles",
        ),
        ("gfx1100", "", STREAM, "gfx942"),
        ("gfx90a", "", STREAM, "gfx942"),
        ("gfx942", "upstream-driver", STREAM, "amdgpu-dkms 6.19"),
        (
            "gfx90a",
            "",
            &format!("{TRACE} --aqlprofile /nowhere"),
            "finds no aqlprofile",
        ),
        ("gfx90a", "", "--thread-trace", "--counters-any-queue"),
        (
            "gfx90a",
            "",
            &format!("{TRACE} --trace-engines 0xffff"),
            "give --trace-engines a mask",
        ),
        (
            "gfx1100",
            "",
            &format!("{TRACE} --trace-simds 15"),
            "give --trace-simds its number",
        ),
        (
            "gfx1100",
            "",
            &format!("{TRACE} --trace-buffer 512KiB"),
            "change --trace-buffer",
        ),
    ] {
        let mut job = Job::on(gfx, gpu_options);
        assert_refused(&mut job, options, reason);
        job.finish();
    }
}

#[test]
fn a_runtime_that_would_overwrite_the_jobs_memory_is_refused() {
    for rocm in [Rocm::V5, Rocm::V6] {
        let mut job = Job::in_machine(Machine::new(rocm, &["gfx90a"]), "");
        assert_refused(&mut job, SAMPLING, "run the job on ROCm 7 or later");
        job.finish();
    }
}

/// On a gfx90a whose nodes' properties have these changes.
fn assert_sampling_refused_with(changes: &[[&str; 3]], reason: &str) {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    for [node, from, to] in changes {
        let file = machine.kfd_file(&format!("topology/nodes/{node}/properties"));
        let properties = fs::read_to_string(machine.root().join("sys").join(&file)).unwrap();
        machine.set_file(file, properties.replace(from, to));
    }
    let mut job = Job::in_machine(machine, "");
    assert_refused(&mut job, SAMPLING, reason);
    job.finish();
}

#[test]
fn a_small_bar_or_firmware_without_debugging_is_refused() {
    // With a small BAR the driver calls the memory private, and gives the CPU no link to the GPU.
    let small_bar = [
        ["1/mem_banks/0", "heap_type 1", "heap_type 2"],
        ["0", "io_links_count 1", "io_links_count 0"],
    ];
    assert_sampling_refused_with(&small_bar, "enable Resizable BAR");
    let [with, without] = [0x2000_2280, 0x2280].map(|bits| format!("capability {bits}"));
    assert_sampling_refused_with(
        &[["1", &with, &without]],
        "firmware lacks what debuggers need",
    );
}

#[test]
fn another_profiler_in_the_process_keeps_the_gpu() {
    let mut job = Job::on("gfx942", "");
    job.app = (job.machine.workload("inspected"))
        .env("ROCP_TOOL_LIBRARIES", "libtool.so")
        .ready();
    for options in [SAMPLING, TRACE, STREAM] {
        assert_refused(&mut job, options, "another profiler");
    }
    job.finish();
}

#[test]
fn only_one_capture_runs_on_a_gpu_across_processes() {
    let mut job = Job::on("gfx942", "");
    let mut first = job.machine.start("inspected");
    let holder = e2e::Recorder::attach(&job.machine, &first, &[SAMPLING]);
    std::mem::swap(&mut job.app, &mut first);
    job.await_capture();
    std::mem::swap(&mut job.app, &mut first);
    for options in [SAMPLING, TRACE, STREAM] {
        assert_refused(&mut job, options, "two at once can hang it");
    }
    assert_refused(
        &mut job,
        "--counters SQ_WAVES --counters-any-queue",
        "another profiler holds",
    );
    holder.stop();
    first.finish().success();
    job.finish();
}

#[test]
fn options_that_cannot_work_are_refused_before_any_process_is_touched() {
    for (options, reason) in [
        ("--pc-sampling --counters SQ_WAVES", "cannot be used with"),
        ("--pc-sampling --thread-trace", "cannot be used with"),
        (
            "--stream-counters GRBM_COUNT",
            "`GRBM_COUNT` cannot be streamed",
        ),
        ("--stream-counters waves", "`waves` cannot be streamed"),
        (
            "--stream-counters SQ_WAVES --stream-interval 100",
            "a multiple of 32",
        ),
        ("--thread-trace --trace-buffer 9GiB", "from 512KiB to 1GiB"),
        ("--trace-cu 1", "--thread-trace"),
    ] {
        let refused = e2e::hsatop(["--batch", "-p", "4194303"])
            .args(options.split(' '))
            .run();
        assert!(
            refused.code() == Some(2) && refused.stderr.contains(reason),
            "{refused:?}"
        );
    }
}

#[test]
fn doctor_says_what_each_gpu_offers_and_tries_each_on_request() {
    let machine = Machine::new(Rocm::V7, &["gfx942", "gfx1100"]);
    let ways = "--self-test=pc-sampling,thread-trace,stream-counters";
    let summary = machine.hsatop(["doctor", ways, "--json"]).run().json();
    let detail = |name: &str| {
        let check = items(&summary["checks"])
            .iter()
            .find(|it| it["name"] == name)
            .unwrap();
        assert_eq!(check["status"], "ok", "{check}");
        check["detail"].as_str().unwrap()
    };
    assert!(detail("inside GPU 0").contains("PC sampling (stochastic or host-trap"));
    assert_eq!(
        detail("inside GPU 1"),
        "gfx1100 has thread trace (with aqlprofile 7)"
    );
    for name in [
        "disassembler",
        "test PC sampling",
        "test thread trace",
        "test streaming",
    ] {
        detail(name);
    }
}
