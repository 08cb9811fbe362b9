//! GPU times of the ordinary ways to launch, held against the simulator's log.

use e2e::{Kind, Launch, Machine, Process, Recorder, Recording, Rocm, Value, assert_spans, number};

const WORKLOADS: [&str; 2] = ["hsa_basic", "hip_basic"];

fn for_each_workload(test: impl Fn(&Machine, &str)) {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a", "gfx1030"]);
        for workload in WORKLOADS {
            println!("{workload} on ROCm {}", rocm.version());
            test(&machine, workload);
        }
    }
}

/// Attaches after the queues exist, and gives the recording and the share that is timed.
fn record(machine: &Machine, app: &mut Process, steps: &[&str]) -> (Recording, f64) {
    let earlier = machine.kernel_count(app.pid());
    let recorder = Recorder::attach(machine, app, &[]);
    for step in steps {
        app.step(step);
    }
    let recording = recorder.stop();
    let timed = recording.assert_true_to(machine, app.pid(), earlier);
    (recording, timed)
}

fn launches(workload: &str) -> Vec<&'static str> {
    let mut steps = vec![
        "single n=1500",
        "single n=20 sync=1",
        "batch n=3 size=32",
        "threads threads=3 n=300",
        "single n=300 gpu=1",
    ];
    steps.extend((workload == "hip_basic").then_some("graph n=5 size=60"));
    steps
}

#[test]
fn every_later_dispatch_is_reported_once_with_its_name_and_true_times() {
    for_each_workload(|machine, workload| {
        let mut app = machine.start(workload);
        app.step("open queues=3");
        app.step("open gpu=1");
        let (recording, timed) = record(machine, &mut app, &launches(workload));
        assert!(timed >= 0.99, "only {timed} are timed");
        let report = recording.report(app.pid());
        assert_eq!(report["dispatches"], recording.dispatches().len());
        assert_eq!(report["lost"], 0);
        assert_eq!(recording.lost("unseen_packets"), 0);
        // The workload checks its own sums, after the detach too.
        app.step("single n=3000");
        app.finish().success();
    });
}

#[test]
fn with_packets_taken_early_none_is_missed_and_no_time_is_wrong() {
    for_each_workload(|machine, workload| {
        let options = match (machine.rocm, workload) {
            (Rocm::V5, "hsa_basic") => "early-read-index",
            (_, "hsa_basic") => "early-fetch,early-read-index",
            _ => "early-fetch",
        };
        let mut app = machine.workload(workload).gpu_options(options).ready();
        app.step("open queues=3");
        app.step("open gpu=1");
        let (recording, timed) = record(machine, &mut app, &launches(workload));
        assert!(timed >= 0.5, "only {timed} are timed");
        let is_explained =
            |it: &&Value| it["start_ns"].is_u64() || it["untimed_reason"].is_string();
        assert!(recording.dispatches().iter().all(is_explained));
        app.finish().success();
    });
}

#[test]
fn a_small_ring_that_threads_share_and_keep_full_is_timed() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("hsa_basic");
        app.step("open queues=4 slots=64 shared=1");
        let steps = ["single n=6000 ns=1000", "threads threads=4 n=1500 ns=1000"];
        let (_, timed) = record(&machine, &mut app, &steps);
        assert!(timed >= 0.99, "only {timed} are timed");
    }
}

#[test]
fn one_doorbell_for_512_packets_gives_512_timed_kernels_and_one_submit() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("hsa_basic");
        app.step("open");
        let (recording, timed) = record(&machine, &mut app, &["batch n=1 size=512"]);
        assert_eq!((recording.dispatches().len(), timed), (512, 1.0));
        let (kernels, submits) = (machine.kernels(app.pid()), recording.of_type("submit"));
        assert_eq!(submits.len(), 1);
        assert_eq!(submits[0]["packets"], 512);
        assert!(submits[0]["signal"].is_u64());
        assert_spans(submits[0], kernels[0].start_ns, kernels[511].end_ns);
    }
}

#[test]
fn timing_only_submits_lends_to_the_ends_of_each_batch() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let recorder = Recorder::attach(&machine, &app, &["--timing", "submits"]);
    app.step("batch n=5 size=100");
    let recording = recorder.stop();
    assert!(recording.dispatches().is_empty());
    let (kernels, submits) = (machine.kernels(app.pid()), recording.of_type("submit"));
    assert_eq!(submits.len(), 5);
    for (submit, batch) in submits.iter().zip(kernels.chunks(100)) {
        assert_spans(submit, batch[0].start_ns, batch[99].end_ns);
        assert!(batch[1..99].iter().all(|kernel| kernel.signal == 0));
    }
}

#[test]
fn a_dispatch_has_its_shape_registers_and_thread() {
    for_each_workload(|machine, workload| {
        let mut app = machine.start(workload);
        app.step("open");
        let (recording, _) = record(machine, &mut app, &["single n=1 kernel=2"]);
        let dispatch = recording.dispatches()[0];
        assert_eq!(dispatch["kernel"], "void blas::gemm<float, 128>(work)");
        assert_eq!(dispatch["workgroup"], e2e::json!([64, 1, 1]));
        assert_eq!(dispatch["tid"], app.pid());
        assert!(number(&dispatch["registers"]["vgprs"]) >= 4, "{dispatch}");
        assert!(number(&dispatch["registers"]["sgprs"]) >= 16, "{dispatch}");
    });
}

#[test]
fn copies_have_their_direction_size_and_true_times() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a", "gfx90a"]);
        let mut app = machine.start("hsa_basic");
        // Smaller copies within a GPU would go to a DMA engine, not to a queue of the runtime's.
        app.step("copies gpu=1 n=1 bytes=2000000");
        let earlier = machine.packets(app.pid()).len();
        let recorder = Recorder::attach(&machine, &app, &[]);
        app.step("copies gpu=1 n=2 bytes=2000000");
        let recording = recorder.stop();
        let mut truths = machine.packets(app.pid()).split_off(earlier);
        truths.retain(|packet| matches!(packet.kind, Kind::Sdma | Kind::CopyKernel));
        let copies = recording.of_type("copy");
        assert_eq!((copies.len(), truths.len()), (6, 6));
        let directions = ["host_to_device", "device_to_device", "device_to_host"];
        for ((copy, truth), direction) in copies.iter().zip(truths).zip(directions.iter().cycle()) {
            assert_eq!(
                (&copy["direction"], &copy["bytes"]),
                (&(*direction).into(), &2_000_000.into())
            );
            assert!(
                copy["source_gpu"] == 1 || copy["destination_gpu"] == 1,
                "{copy}"
            );
            assert_spans(copy, truth.start_ns, truth.end_ns);
        }
    }
}

#[test]
fn hip_copies_are_timed_though_hip_turns_their_profiling_off() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("hip_basic");
        app.step("copies n=1");
        let earlier = machine.packets(app.pid()).len();
        let recorder = Recorder::attach(&machine, &app, &[]);
        app.step("copies n=3 bytes=4000000");
        let recording = recorder.stop();
        let copies = recording.of_type("copy");
        // HIP 7 does the other two of each three with kernels.
        let packets = machine.packets(app.pid()).split_off(earlier);
        let by_dma = packets.iter().filter(|it| it.kind == Kind::Sdma).count();
        assert!(by_dma >= 3 && copies.len() >= by_dma, "{copies:?}");
        assert!(
            copies.iter().all(|copy| copy["end_ns"].is_u64()),
            "{copies:?}"
        );
    }
}

#[test]
fn a_window_holds_exactly_the_counted_dispatches_of_the_matching_kernels() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let options = [
        "--kernels",
        "gemm<float|^scale$",
        "--skip",
        "5",
        "--count",
        "20",
    ];
    let recorder = Recorder::attach(&machine, &app, &options);
    app.step("single n=300");
    let recording = recorder.wait();
    let matching = (0..).filter(|index| index % 3 != 1);
    let expected: Vec<u64> = matching.skip(5).take(20).collect();
    let dispatches = recording.dispatches();
    let indices: Vec<u64> = dispatches.iter().map(|it| number(&it["index"])).collect();
    assert_eq!(indices, expected);
    assert!(dispatches.iter().all(|it| it["timing"] == "timed"));
    assert_eq!(recording.of_type("submit").len(), 20);
}

#[test]
fn a_started_command_and_its_children_are_timed_from_the_first_kernel() {
    for_each_workload(|machine, workload| {
        let program = machine.program(workload);
        let script = r#""$0" "single n=200" && "$0" "batch n=2" "single n=50 gpu=1""#;
        let earlier = machine.pids().len();
        let command = ["sh", "-c", script, program.to_str().unwrap()];
        let recording = Recorder::launch(machine, &[], &command).wait();
        let mut pids = machine.pids().split_off(earlier);
        pids.retain(|&pid| machine.kernel_count(pid) > 0);
        assert_eq!(pids.len(), 2);
        for pid in pids {
            assert!(recording.assert_true_to(machine, pid, 0) >= 0.99);
        }
    });
}

#[test]
fn a_kill_right_after_the_last_wait_loses_nothing() {
    for_each_workload(|machine, workload| {
        let mut app = machine.start(workload);
        app.step("open");
        let earlier = machine.kernel_count(app.pid());
        let recorder = Recorder::attach(machine, &app, &[]);
        app.step("single n=400 ns=100");
        app.signal(libc::SIGKILL);
        assert!(recorder.wait().assert_true_to(machine, app.pid(), earlier) >= 0.99);
    });
}

#[test]
fn what_was_in_flight_at_a_death_is_reported_as_unfinished() {
    let test = |machine: &Machine, workload: &str| {
        let mut app = machine.start(workload);
        app.step("open");
        let recorder = Recorder::attach(machine, &app, &[]);
        app.step("single n=10");
        app.step("hang behind=5 wait=0");
        app.signal(libc::SIGKILL);
        let recording = recorder.wait();
        let dispatches = recording.dispatches();
        let unfinished: Vec<_> = dispatches
            .iter()
            .map(|it| it["timing"] == "unfinished")
            .collect();
        assert_eq!(
            unfinished,
            [&[false; 10][..], &[true; 6]].concat(),
            "{dispatches:?}"
        );
        assert_eq!(
            dispatches[10]["kernel"],
            "void blas::gemm<float, 128>(work)"
        );
    };
    for_each_workload(test);
    // Its lent signals are in the runtime's memory, which hsatop cannot read afterwards.
    test(&Machine::new(Rocm::V7, &["gfx950"]), "hip_basic");
}

#[test]
fn a_skewed_clock_and_swapped_stamps_give_no_negative_times_and_are_counted() {
    let skews = |rocm| ["skew=200000", "skew=-200000"].map(|skew| (rocm, skew));
    for (rocm, skew) in Rocm::ALL.into_iter().flat_map(skews) {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let options = format!("{skew},swap-stamps=50");
        let mut app = machine.workload("hsa_basic").gpu_options(&options).ready();
        app.step("open");
        let recorder = Recorder::attach(&machine, &app, &[]);
        app.step("single n=60 sync=2 ns=20000");
        let recording = recorder.stop();
        let dispatches = recording.dispatches();
        assert_eq!(dispatches.len(), 60);
        for (dispatch, truth) in dispatches.iter().zip(machine.kernels(app.pid())) {
            let times = ["submit_ns", "start_ns", "end_ns"].map(|it| number(&dispatch[it]));
            assert!(times.is_sorted(), "{dispatch}");
            assert!((times[2] - times[1]).abs_diff(truth.end_ns - truth.start_ns) < 1000);
        }
        assert_eq!(dispatches[49]["timing"], "repaired");
        let repaired = dispatches.iter().filter(|it| it["timing"] == "repaired");
        assert_eq!(
            recording.report(app.pid())["gpu_time"]["repaired"],
            repaired.count()
        );
    }
}

#[test]
fn an_end_stamp_of_zero_is_counted_flagged_and_left_out_of_the_times() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine
            .workload("hsa_basic")
            .gpu_options("zero-end=100")
            .ready();
        app.step("open");
        let (recording, _) = record(
            &machine,
            &mut app,
            &["single n=500", "single n=500 sync=10"],
        );
        let dispatches = recording.dispatches();
        let count = |field, value| dispatches.iter().filter(|it| it[field] == value).count();
        // On a busy machine, the GPU can take a packet before its doorbell.
        let early = count("untimed_reason", "taken_early");
        let flagged = count("timing", "bad_stamps");
        assert!(flagged <= 10 && flagged + early >= 10 && early < 5);
        let report = recording.report(app.pid());
        assert_eq!(
            [&report["dispatches"], &report["untimed"]],
            [1000, flagged + early]
        );
    }
}

#[test]
fn gpus_keep_their_indices_where_the_driver_s_files_cannot_be_seen() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a", "gfx1030"]);
        let mut app = machine
            .workload("hsa_basic")
            .env("ROCR_VISIBLE_DEVICES", "1")
            .ready();
        app.step("open");
        let recorder = Recorder::attach(&machine, &app, &["--sysfs-root", &machine.file("")]);
        app.step("single n=20");
        let recording = recorder.stop();
        assert!(recording.assert_true_to(&machine, app.pid(), 0) >= 0.9);
        assert_eq!(recording.of_type("gpu")[0]["gfx"], "gfx1030");
        assert_eq!(recording.of_type("queue")[0]["gpu"], 1);
    }
}

#[test]
fn a_job_started_with_the_library_is_attached_later_through_it() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let library = machine.file("libhsatop_inject.so");
        e2e::hsatop(["library", "-o", &library]).run().success();
        let mut app = machine
            .workload("hsa_basic")
            .env("HSA_TOOLS_LIB", &library)
            .ready();
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", app.pid())).unwrap();
        assert!(maps.contains("hsatop-shared"), "ptrace would be needed");
        app.step("single n=5");
        assert!(record(&machine, &mut app, &["single n=100"]).1 >= 0.95);
    }
}
