//! What releases after 7.2 do, as far as ROCr 7.2 can be brought to do it.

use e2e::{Launch, Machine, Process, Recorder, Recording, Rocm, Value, number};

/// Of the AMD table: before batch copies, with them, and beyond any release.
const SLOTS_OF_2025: u32 = 78;
const SLOTS_OF_EARLY_2026: u32 = 82;
const SLOTS_OF_THE_FUTURE: u32 = 120;

fn start(amd_slots: u32) -> (Machine, Process) {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("later_release");
    app.step(&format!("grow amd={amd_slots}"));
    (machine, app)
}

fn has_notice(recording: &Recording, topic: &str) -> bool {
    let notices = recording.of_type("notice");
    notices.iter().any(|notice| notice["topic"] == topic)
}

fn timings(recording: &Recording) -> Vec<bool> {
    let dispatches = recording.dispatches();
    dispatches
        .iter()
        .map(|it| it["timing"] == "timed")
        .collect()
}

#[test]
fn longer_tables_are_hooked_where_they_are_known_and_given_back() {
    let (machine, mut app) = start(SLOTS_OF_THE_FUTURE);
    let before = app.step("tables");
    let recorder = Recorder::attach(&machine, &app, &[]);
    for step in ["batches", "copy", "extensions"] {
        app.step(step);
    }
    let during = app.step("tables");
    let recording = recorder.stop();
    assert_ne!(during["whole"], before["whole"]);
    assert_eq!(during["unknown"], before["unknown"]);
    e2e::wait_until("the tables to be given back", || {
        app.step("tables")["whole"] == before["whole"]
    });

    assert!(recording.assert_true_to(&machine, app.pid(), 0) >= 0.9);
    assert!(recording.of_type("copy")[0]["start_ns"].is_u64());
    assert!(!has_notice(&recording, "batch_copies") && !has_notice(&recording, "read_back"));
    let calls = &recording.report(app.pid())["calls"];
    for function in [
        "hsa_amd_memory_async_copy",
        "hsa_ext_program_destroy",
        "hsa_ext_sampler_destroy",
        "hsa_ven_amd_pcs_stop",
    ] {
        assert_eq!(calls[function]["count"], 1, "{function}");
    }
}

#[test]
fn a_runtime_with_longer_tables_is_watched() {
    let (machine, mut app) = start(SLOTS_OF_THE_FUTURE);
    let recorder = Recorder::start(&machine, &["--calls", "all", "-p", &app.pid_text()]);
    app.step("copy");
    app.step("batches n=20");
    let process = recorder.stop().report(app.pid());
    let count = |function: &str| number(&process["calls"][function]["count"]);
    assert_eq!(count("hsa_amd_memory_pool_allocate"), 3);
    assert_eq!(count("hsa_amd_memory_async_copy"), 1);
    assert_eq!(count("hsa_queue_add_write_index_screlease"), 40);
    assert!(number(&process["live_bytes"]) >= 2 << 20);
}

#[test]
fn queues_from_the_newer_calls_are_timed() {
    let (machine, mut app) = start(SLOTS_OF_THE_FUTURE);
    let recorder = Recorder::attach(&machine, &app, &[]);
    for step in ["described_queue", "batches", "counted_queue", "batches"] {
        app.step(step);
    }
    let recording = recorder.stop();
    assert!(recording.assert_true_to(&machine, app.pid(), 0) >= 0.9);
    assert!(!has_notice(&recording, "foreign_queue"));
    let calls = &recording.report(app.pid())["calls"];
    assert_eq!(calls["hsa_amd_queue_create"]["count"], 1);
    assert_eq!(calls["hsa_amd_counted_queue_acquire"]["count"], 1);
}

#[test]
fn no_signal_is_lent_where_a_newer_hip_would_take_it_for_its_own() {
    // Whether the last packet of a batch is lent one, by its fences: agent or system.
    for (amd_slots, lent) in [
        (SLOTS_OF_2025, [true, true, true]),
        (SLOTS_OF_EARLY_2026, [true, false, false]),
        (SLOTS_OF_THE_FUTURE, [true, true, false]),
    ] {
        let (machine, mut app) = start(amd_slots);
        app.step("load_hip");
        let recorder = Recorder::attach(&machine, &app, &[]);
        let mut expected = Vec::new();
        let fences = ["acquire=1 release=1", "acquire=2 release=1", "release=2"];
        for (fences, lent) in fences.into_iter().zip(lent) {
            for size in [1, 3] {
                let result = app.step(&format!("batches n=1 size={size} {fences}"));
                assert_eq!(result["changed"], u64::from(lent), "{amd_slots}: {fences}");
                expected.extend((1..=size).map(|place| lent || place < size));
            }
        }
        let recording = recorder.stop();
        recording.assert_true_to(&machine, app.pid(), 0);
        assert_eq!(timings(&recording), expected, "{amd_slots}");
        assert_eq!(has_notice(&recording, "read_back"), lent.contains(&false));
    }
}

#[test]
fn a_signal_with_hints_is_borrowed_unless_they_forbid_stamps() {
    const NO_INTERRUPT_AND_STAMPS: u32 = 0x12;
    const NO_STAMPS: u32 = 0x20;
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("later_release");
    let recorder = Recorder::attach(&machine, &app, &[]);
    let result = app.step(&format!("signalled n=5 hints={NO_INTERRUPT_AND_STAMPS}"));
    app.step(&format!("signalled n=5 hints={NO_STAMPS}"));
    let recording = recorder.stop();
    recording.assert_true_to(&machine, app.pid(), 0);
    assert_eq!(timings(&recording), [[true; 5], [false; 5]].concat());
    assert_eq!(recording.of_type("submit")[0]["signal"], result["signal"]);
}

#[test]
fn a_batch_copy_is_counted_as_unseen_and_never_gives_a_kernel_its_times() {
    let (machine, mut app) = start(SLOTS_OF_EARLY_2026);
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("batch_copies n=50");
    let recording = recorder.stop();
    assert_eq!(recording.assert_true_to(&machine, app.pid(), 0), 1.0);
    assert_eq!(recording.lost("batch_copies"), 50);
    assert!(has_notice(&recording, "batch_copies"));
}

#[test]
fn a_ring_in_gpu_memory_is_read_and_never_written() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut command = machine.workload("later_release");
    let mut app = command.env("HSA_ALLOCATE_QUEUE_DEV_MEM", "1").ready();
    let recorder = Recorder::attach(&machine, &app, &[]);
    assert_eq!(app.step("batches n=50 size=2")["changed"], 0);
    app.step("signalled n=5");
    let recording = recorder.stop();
    recording.assert_true_to(&machine, app.pid(), 0);
    assert_eq!(
        timings(&recording),
        [&[false; 100][..], &[true; 5]].concat()
    );
    assert!(has_notice(&recording, "device_memory_ring"));

    app.step("hang");
    let arguments = ["--json", "-d", "0.1", "-p", &app.pid_text()];
    let is_hung = |queue: &Value| queue["head_kernel"] == "scale";
    let mut hsatop = machine.hsatop(arguments).start();
    hsatop.process_until(app.pid(), "the kernel at the head", |process| {
        let queues = process["queues"].as_array();
        queues.is_some_and(|queues| queues.iter().any(is_hung))
    });
}
