//! When there can be no counters, or no true ones, hsatop says so and timing goes on.

use std::fs;

use e2e::{Launch, Machine, Process, json};

use crate::{
    ANY_QUEUE, Measured, install, machine, older_aqlprofile, record, renamed, running,
    vendor_packets, without_aqlprofile,
};

#[track_caller]
fn assert_refused(machine: &Machine, mut app: Process, options: &str, reason: &str) {
    let recorder = record(machine, &app, options);
    app.step("single n=12 sync=1");
    let recording = recorder.stop();
    recording.assert_says(reason);
    assert_eq!(
        json!([
            recording.process()["dispatches"],
            recording.process()["untimed"]
        ]),
        json!([12, 0])
    );
    assert_eq!(recording.kernel("scale")["counters"], json!({}));
    app.finish().success();
}

fn running_without_aqlprofile(machine: &Machine) -> Process {
    let mut app = without_aqlprofile(&machine.workload("hsa_basic")).ready();
    app.step("open");
    app
}

#[test]
fn a_missing_or_broken_library_is_named_and_timing_goes_on() {
    let machine = machine(&["gfx90a"]);
    let broken = install(b"not a library", &machine.root().join("out"));
    let other = "/lib/x86_64-linux-gnu/libm.so.6";
    for (path, reason) in [
        (None, "install the package hsa-amd-aqlprofile"),
        (Some("/nowhere"), "finds no aqlprofile at /nowhere"),
        (broken.to_str(), "aqlprofile cannot be loaded"),
        (Some(other), "has neither of aqlprofile's interfaces"),
    ] {
        let options = path.map_or(ANY_QUEUE.to_owned(), |path| {
            format!("{ANY_QUEUE} --aqlprofile {path}")
        });
        assert_refused(
            &machine,
            running_without_aqlprofile(&machine),
            &options,
            reason,
        );
    }
}

#[test]
fn a_library_that_rejects_the_gpu_is_named_and_timing_goes_on() {
    // Of a GPU that it does not know, it finds not even this block.
    let machine = machine(&["gfx908"]);
    install(&renamed(b"GRBM\0"), &machine.root().join("lib"));
    assert_refused(
        &machine,
        running(&machine, "hsa_basic"),
        ANY_QUEUE,
        "does not support gfx908",
    );
}

#[test]
fn an_older_library_that_would_abort_the_process_is_not_called() {
    let machine = machine(&["gfx90a"]);
    let library = install(&older_aqlprofile(), &machine.root().join("out"));
    let options = format!("{ANY_QUEUE} --aqlprofile {}", library.display());
    assert_refused(
        &machine,
        running_without_aqlprofile(&machine),
        &options,
        "needs the runtime to find it by name",
    );
}

#[test]
fn another_profiler_in_the_process_keeps_the_counters() {
    let machine = machine(&["gfx90a"]);
    let mut app = machine
        .workload("hsa_basic")
        .env("ROCP_TOOL_LIBRARIES", "libtool.so")
        .ready();
    app.step("open");
    assert_refused(&machine, app, ANY_QUEUE, "another profiler");
}

#[test]
fn a_counter_or_block_that_the_gpu_lacks_is_refused_before_any_packet() {
    let machine = machine(&["gfx90a"]);
    let file = machine.file("own.xml");
    fs::write(
        &file,
        "<gfx90a><metric name=ODD block=NONE event=1/></gfx90a>",
    )
    .unwrap();
    let with_odd = format!("{ANY_QUEUE} --counters odd --counter-defs {file}");
    for (options, reason) in [
        ("--counters GL2C_HIT", "gfx90a has none of these counters"),
        (&with_odd, "no block NONE on gfx90a"),
    ] {
        let app = running(&machine, "hsa_basic");
        let pid = app.pid();
        let before = vendor_packets(&machine, pid);
        assert_refused(&machine, app, options, reason);
        assert_eq!(vendor_packets(&machine, pid), before);
    }
}

#[test]
fn the_counters_that_the_gpu_has_are_collected_and_the_rest_named() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "hsa_basic");
    let recorder = record(&machine, &app, &format!("{ANY_QUEUE} --counters GL2C_HIT"));
    app.step("single n=4 kernel=0");
    let recording = recorder.stop();
    recording.assert_says("GL2C_HIT is not collected on gfx90a");
    assert_eq!(
        recording.kernel("scale")["counters"],
        json!({"SQ_WAVES": 4.0})
    );
}

#[test]
fn an_unknown_producer_gets_no_packets_without_the_flag() {
    let machine = machine(&["gfx90a"]);
    assert_refused(
        &machine,
        running(&machine, "hsa_basic"),
        "--counters SQ_WAVES",
        "give --counters-any-queue",
    );
}

#[test]
fn a_producer_with_its_own_write_index_gets_none_even_with_the_flag() {
    let machine = machine(&["gfx90a"]);
    assert_refused(
        &machine,
        running(&machine, "hsa_own_index"),
        ANY_QUEUE,
        "keeps its own write index",
    );
}

#[test]
fn a_ring_in_gpu_memory_gets_no_packets_and_the_user_is_sent_to_the_whole_gpu() {
    let machine = machine(&["gfx942"]);
    let mut app = machine.workload("hip_basic");
    let mut app = app.env("HSA_ALLOCATE_QUEUE_DEV_MEM", "1").ready();
    app.step("single n=3");
    let before = vendor_packets(&machine, app.pid());
    let recorder = record(&machine, &app, ANY_QUEUE);
    app.step("single n=12");
    let recording = recorder.stop();
    recording.assert_says("its ring is in GPU memory");
    recording.assert_says("--device-counters still samples its GPU");
    assert_eq!(recording.kernel("scale")["counters"], json!({}));
    assert_eq!(vendor_packets(&machine, app.pid()), before);
}

#[test]
fn an_older_library_that_would_miss_wgps_of_a_cut_down_card_is_refused() {
    let machine = machine(&["gfx1101"]);
    install(&older_aqlprofile(), &machine.root().join("lib"));
    let app = running(&machine, "hsa_basic");
    assert_refused(&machine, app, ANY_QUEUE, "its sums would be wrong");
}

#[test]
fn a_second_model_of_gpu_gets_no_packets_of_the_first() {
    let machine = machine(&["gfx1030", "gfx90a"]);
    let mut app = running(&machine, "hsa_basic");
    let recorder = record(&machine, &app, ANY_QUEUE);
    app.step("single n=3 gpu=1");
    app.step("single n=2 gpu=0");
    let recording = recorder.stop();
    recording.assert_says("one model of GPU in a process");
    let gpus: Vec<_> = recording
        .of_type("kernel_counters")
        .iter()
        .map(|event| event["gpu"].clone())
        .collect();
    assert_eq!(gpus, [0, 0]);
}

#[test]
fn zeros_at_performance_level_auto_are_suspect_and_no_setting_is_changed() {
    let machine = machine(&["gfx1201"]);
    let mut app = machine
        .workload("hip_basic")
        .gpu_options("gated-counters")
        .ready();
    app.step("open");
    // On a busy machine, so short a recording can end before the GPU's level has been read.
    let recording = e2e::wait_for("a sample of the GPU", || {
        let recorder = record(&machine, &app, "--counters limiter");
        app.step("single n=6 kernel=0");
        Some(recorder.stop()).filter(|it| !it.of_type("gpu_sample").is_empty())
    });
    recording.assert_says("stable_std");
    let details = &recording.kernel("scale")["counter_details"];
    assert!(
        details["suspect"]
            .to_string()
            .contains("at performance level auto"),
        "{details}"
    );
    assert_eq!(details["limit"], json!(null));
    assert!(recording.text("report").contains("suspect"));
    assert_eq!(recording.of_type("kernel_counters")[0]["suspect"], "zero");
    let level = machine
        .root()
        .join("sys")
        .join(machine.device_file(0, "power_dpm_force_performance_level"));
    assert_eq!(fs::read_to_string(level).unwrap().trim(), "auto");
}

#[test]
fn a_misspelt_name_is_wrong_usage_and_gets_a_suggestion() {
    let machine = machine(&["gfx90a"]);
    let (app, file) = (machine.start("hsa_basic"), machine.file("never"));
    let refused = machine
        .hsatop([
            "record",
            "-o",
            &file,
            "-p",
            &app.pid_text(),
            "--counters",
            "sq_wave",
        ])
        .run();
    assert_eq!(refused.code(), Some(2));
    assert!(
        refused.stderr.contains("did you mean `SQ_WAVES`?"),
        "{}",
        refused.stderr
    );
    assert!(!fs::exists(file).unwrap());
}
