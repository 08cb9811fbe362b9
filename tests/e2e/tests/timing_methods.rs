//! How each queue is timed where no signal may be lent: rings in GPU memory, and other profilers.

use std::process::Command;

use e2e::{Launch, Machine, Process, Recorder, Recording, Rocm, Value, json, number};

const DEVICE_RINGS: (&str, &str) = ("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");
const LAUNCHES: [&str; 3] = ["graph n=10 size=300", "single n=3000", "threads n=200"];

fn with_device_rings(machine: &Machine, workload: &str) -> Process {
    machine.workload(workload).envs([DEVICE_RINGS]).ready()
}

/// `behaviour` is as tests/workloads/profiler.cpp says.
fn with_profiler(machine: &Machine, workload: &str, behaviour: &str) -> Command {
    let mut command = machine.workload(workload);
    command.env("HSA_TOOLS_LIB", machine.program("profiler"));
    command.env("PROFILER", behaviour);
    command
}

fn tell_profiler(app: &mut Process, signal: i32) {
    app.signal(signal);
    assert_eq!(app.json(), json!({}));
}

/// Attaches late, and asserts that the steps' kernels are all there and 98% are timed.
#[track_caller]
fn assert_timed(machine: &Machine, app: &mut Process, steps: &[&str]) -> Recording {
    let earlier = machine.kernel_count(app.pid());
    let recorder = Recorder::attach(machine, app, &[]);
    for step in steps {
        app.step(step);
    }
    let recording = recorder.stop();
    let timed = recording.assert_true_to(machine, app.pid(), earlier);
    assert!(timed >= 0.98, "only {timed} are timed");
    recording
}

/// Asserts what `report` says of every queue.
#[track_caller]
fn assert_method(recording: &Recording, app: &Process, timed_by: &str, not_lent_because: Value) {
    let report = recording.report(app.pid());
    let queues = report["gpu_time"]["queues"]
        .as_array()
        .expect("it is attached");
    assert!(!queues.is_empty());
    for queue in queues {
        assert_eq!(queue["timed_by"], timed_by, "{queue}");
        assert_eq!(queue["not_lent_because"], not_lent_because, "{queue}");
    }
}

fn reasons(recording: &Recording) -> Vec<&Value> {
    let dispatches = recording.dispatches();
    dispatches.iter().map(|it| &it["untimed_reason"]).collect()
}

#[test]
fn a_ring_in_host_memory_is_lent_signals_and_hip_is_left_alone() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut app = machine.start("hip_basic");
    app.step("open");
    let recording = assert_timed(&machine, &mut app, &["single n=500"]);
    assert_method(&recording, &app, "lent_signals", Value::Null);
    // HIP cycles through a few signals of its own, and each cell has another address.
    let mut signals: Vec<u64> = machine
        .kernels(app.pid())
        .iter()
        .map(|it| it.signal)
        .collect();
    signals.sort_unstable();
    signals.dedup();
    assert!(signals.len() >= 500);
}

#[test]
fn hip_s_launches_and_graphs_are_timed_with_rings_in_gpu_memory() {
    let machines = [
        (Rocm::V7, "gfx942"),
        (Rocm::V7, "gfx950"),
        (Rocm::V7, "gfx1201"),
    ];
    for (rocm, gfx) in machines {
        let machine = Machine::new(rocm, &[gfx]);
        let mut app = with_device_rings(&machine, "hip_basic");
        app.step("open");
        for step in LAUNCHES {
            println!("{step} on {gfx} and ROCm {}", rocm.version());
            let recording = assert_timed(&machine, &mut app, &[step]);
            assert_method(&recording, &app, "hip", json!("device_memory_ring"));
        }
        // Once hsatop has gone, HIP is as it was.
        let earlier = machine.kernels(app.pid()).len();
        app.step("single n=100");
        let later = machine.kernels(app.pid()).split_off(earlier);
        assert!(later.iter().all(|kernel| kernel.signal == 0));
        app.finish().success();
    }
}

#[test]
fn kernels_that_run_before_their_doorbell_get_true_times_from_hip_s_signals() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut command = machine.workload("hip_basic");
    let mut app = (command.envs([DEVICE_RINGS]).gpu_options("early-fetch")).ready();
    app.step("open");
    assert_timed(&machine, &mut app, &LAUNCHES);
}

#[test]
fn graphs_that_are_destroyed_as_soon_as_they_end_are_timed_and_the_job_lives() {
    let machine = Machine::new(Rocm::V7, &["gfx950"]);
    let mut app = with_device_rings(&machine, "hip_basic");
    app.step("open");
    assert_timed(&machine, &mut app, &["graph n=2"; 100]);
    app.finish().success();
}

#[test]
fn a_graph_that_was_replayed_while_attached_keeps_no_signals() {
    for rocm in Rocm::RECENT {
        for rings_on_gpu in ["0", "1"] {
            let machine = Machine::new(rocm, &["gfx942"]);
            let mut command = machine.workload("hip_basic");
            let mut app = command.env(DEVICE_RINGS.0, rings_on_gpu).ready();
            let await_replays = |pid| {
                let earlier = machine.kernel_count(pid);
                e2e::wait_until("replays", || machine.kernel_count(pid) > earlier + 300);
            };
            // One graph, whose launch is the first command that HIP could ask about.
            app.send("graph n=-1 size=30 every=5000000");
            await_replays(app.pid());
            let recorder = Recorder::attach(&machine, &app, &[]);
            await_replays(app.pid());
            let recording = recorder.stop();
            await_replays(app.pid());
            app.stop();
            let kernels = machine.kernels(app.pid());
            let last_replay = &kernels[kernels.len() - 30..];
            assert!(last_replay.iter().all(|it| it.signal == 0), "{rocm:?}");
            assert_eq!(
                recording.text("report").contains("HIP before 7.1"),
                (rocm, rings_on_gpu) == (Rocm::V6, "1")
            );
            app.finish().success();
        }
    }
}

#[test]
fn hip_s_own_kernels_and_a_started_command_are_timed_with_rings_in_gpu_memory() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let program = machine.program("hip_basic").display().to_string();
    let setting = format!("{}={}", DEVICE_RINGS.0, DEVICE_RINGS.1);
    let command = [
        "env",
        &setting,
        &program,
        "graph",
        "fill",
        "copies n=5 bytes=4096",
    ];
    let recording = Recorder::launch(&machine, &[], &command).wait();
    let pid = machine.pids().pop().unwrap();
    assert!(recording.assert_true_to(&machine, pid, 0) >= 0.98);
    let is_hips = |it: &&Value| it["kernel"].as_str().unwrap().starts_with("__amd_rocclr");
    assert!(recording.dispatches().iter().any(is_hips));
    assert!(recording.text("report").contains("HIP's own profiling"));
}

#[test]
fn hip_adds_no_signals_once_the_count_is_reached() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut app = with_device_rings(&machine, "hip_basic");
    app.step("open");
    let pid = app.pid_text();
    let mut live = machine
        .hsatop(["attach", &pid, "--count", "10", "--json", "-d", "0.1"])
        .start();
    live.process_until(app.pid(), "the attach", |it| it["attached"] == true);
    e2e::wait_until("HIP to launch without signals again", || {
        app.step("single n=20");
        machine.kernels(app.pid()).last().unwrap().signal == 0
    });
    assert!(machine.kernels(app.pid())[1].signal != 0);
}

#[test]
fn another_tracer_of_hip_is_never_displaced_and_its_place_is_taken_when_it_leaves() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut app = with_device_rings(&machine, "hip_streams");
    app.step("single n=1");
    app.step("tracer on=1");
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("single n=20");
    let recording = recorder.stop();
    assert_eq!(reasons(&recording), ["no_signal"; 20]);
    assert_method(
        &recording,
        &app,
        "application_signals",
        json!("device_memory_ring"),
    );
    let report = recording.report(app.pid());
    assert_eq!(
        report["gpu_time"]["untimed_reasons"],
        json!({"no_signal": 20})
    );
    assert!(recording.text("report").contains("no completion signal"));
    let mut questions = || number(&app.step("tracer")["questions"]);
    assert!(questions() >= 20);

    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("tracer on=0");
    e2e::wait_until("HIP to add signals", || {
        app.step("single n=1");
        machine.kernels(app.pid()).last().unwrap().signal != 0
    });
    // It overwrites ours this time, and must still have its place after the detach.
    let before = number(&app.step("tracer on=1")["questions"]);
    assert_eq!(
        recorder.stop().dispatches().last().unwrap()["timing"],
        "timed"
    );
    app.step("single n=5");
    assert!(number(&app.step("tracer")["questions"]) >= before + 5);
}

#[test]
fn streams_with_cu_masks_come_and_go_while_hip_adds_signals() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut app = with_device_rings(&machine, "hip_streams");
    app.step("single n=1");
    let queues = machine.queue_count(app.pid());
    // Left to itself, HIP 7.2.4 hangs within a few hundred.
    assert_timed(&machine, &mut app, &["masked n=400"]);
    e2e::wait_until("their queues to go", || {
        machine.queue_count(app.pid()) == queues
    });
    app.finish().success();
}

#[test]
fn a_profiler_that_holds_each_kernel_s_signal_is_lent_none_and_kernels_are_timed() {
    for behaviour in ["doorbell", "doorbell exports"] {
        let machine = Machine::new(Rocm::V7, &["gfx90a"]);
        let mut app = with_profiler(&machine, "hip_basic", behaviour).ready();
        app.step("open");
        let recording = assert_timed(&machine, &mut app, &LAUNCHES);
        assert_method(&recording, &app, "hip", json!("other_tool"));
        app.finish().success();
    }
}

#[test]
fn a_profiler_that_starts_during_the_attach_is_noticed_at_once() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = with_profiler(&machine, "hip_basic", "doorbell late").ready();
    app.step("open");
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("single n=100");
    tell_profiler(&mut app, libc::SIGUSR2);
    app.step("single n=1000");
    app.step("graph n=3");
    let recording = recorder.stop();
    assert!(recording.assert_true_to(&machine, app.pid(), 1) >= 0.98);
    assert_method(&recording, &app, "hip", json!("other_tool"));
    assert_eq!(recording.of_type("queue")[0]["timed_by"], "lent_signals");
    // Our hooks are now beneath its own.
    assert_timed(&machine, &mut app, &["single n=500"]);
    app.finish().success();
}

#[test]
fn beside_a_profiler_a_raw_queue_s_kernels_are_timed_only_by_their_own_signals() {
    for behaviour in ["doorbell", "intercept"] {
        let machine = Machine::new(Rocm::V7, &["gfx90a"]);
        let mut app = with_profiler(&machine, "producers", behaviour).ready();
        let recorder = Recorder::attach(&machine, &app, &[]);
        app.step("plain n=10");
        app.step("fleeting_signals n=10");
        let recording = recorder.stop();
        recording.assert_true_to(&machine, app.pid(), 0);
        let expected = [vec![json!("no_signal"); 10], vec![Value::Null; 10]].concat();
        assert_eq!(reasons(&recording), expected.iter().collect::<Vec<_>>());
        assert!(
            machine.kernels(app.pid())[..10]
                .iter()
                .all(|it| it.signal == 0)
        );
    }
}

#[test]
fn kernels_on_intercept_queues_are_named_and_timed() {
    for rings in [None, Some(DEVICE_RINGS)] {
        let machine = Machine::new(Rocm::V7, &["gfx942"]);
        let mut command = with_profiler(&machine, "hip_basic", "intercept");
        let mut app = command.envs(rings).ready();
        app.step("open");
        let recording = assert_timed(&machine, &mut app, &LAUNCHES);
        assert_method(&recording, &app, "hip", json!("intercept_queue"));
        app.finish().success();
    }
}

#[test]
fn long_kernels_and_a_hung_one_on_an_intercept_queue_are_told_apart() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut app = with_profiler(&machine, "hip_basic", "intercept").ready();
    app.step("open");
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("single n=3 ns=600000000");
    app.step("hang behind=5 wait=0");
    let recording = recorder.stop();
    let dispatches = recording.dispatches();
    let timings: Vec<_> = dispatches.iter().map(|it| &it["timing"]).collect();
    assert_eq!(timings, [&["timed"; 3][..], &["unfinished"; 6]].concat());
}

#[test]
fn a_barrier_to_which_a_profiler_has_moved_the_signal_never_passes_for_the_kernel() {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let mut app = with_profiler(&machine, "hip_basic", "intercept").ready();
    app.step("open");
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("single n=200 ns=50000");
    tell_profiler(&mut app, libc::SIGUSR1);
    app.step("single n=200 ns=50000");
    app.step("graph n=2 size=50");
    let recording = recorder.stop();
    let expected = [vec![Value::Null; 200], vec![json!("moved_by_tool"); 300]].concat();
    assert_eq!(reasons(&recording), expected.iter().collect::<Vec<_>>());
    assert!(
        recording
            .text("report")
            .contains("another profiler was tracing")
    );
}

#[test]
fn launches_on_rdna4_are_timed_through_a_hip_that_reads_them_back() {
    let machine = Machine::new(Rocm::V7, &["gfx1201"]);
    let mut app = with_profiler(&machine, "hip_basic", "longer").ready();
    app.step("open");
    let recording = assert_timed(&machine, &mut app, &["single n=1000"]);
    assert_method(&recording, &app, "hip", json!("read_back"));
}
