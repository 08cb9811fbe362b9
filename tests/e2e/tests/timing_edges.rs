//! Timing under unusual producers, signals, packets, queues and code objects.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use e2e::{Kind, Launch, Machine, Process, Recorder, Recording, Rocm, Terminal, Value, number};

struct Run {
    machine: Machine,
    app: Process,
    /// Of the last step.
    result: Value,
    recording: Recording,
}

impl Run {
    /// Runs `before`, attaches, runs `steps`, and detaches.
    fn new(machine: Machine, mut app: Process, before: &[&str], steps: &[&str]) -> Self {
        for step in before {
            app.step(step);
        }
        let recorder = Recorder::attach(&machine, &app, &[]);
        let results: Vec<Value> = steps.iter().map(|step| app.step(step)).collect();
        Self {
            result: results.last().expect("it is there").clone(),
            recording: recorder.stop(),
            machine,
            app,
        }
    }

    fn on_every_runtime(before: &[&str], steps: &[&str]) -> impl Iterator<Item = Self> {
        Self::with("producers", "", before, steps)
    }

    fn with(
        workload: &str,
        options: &str,
        before: &[&str],
        steps: &[&str],
    ) -> impl Iterator<Item = Self> {
        Rocm::ALL.into_iter().map(move |rocm| {
            println!("{steps:?} on ROCm {}", rocm.version());
            let machine = Machine::new(rocm, &["gfx90a"]);
            let app = machine.workload(workload).gpu_options(options).ready();
            Self::new(machine, app, before, steps)
        })
    }

    /// Asserts that every kernel is reported, and none wrongly.
    #[track_caller]
    fn timed_share(&self) -> f64 {
        self.recording
            .assert_true_to(&self.machine, self.app.pid(), 0)
    }

    fn report(&self) -> Value {
        self.recording.report(self.app.pid())
    }

    fn has_notice(&self, text: &str) -> bool {
        let notices = self.recording.of_type("notice");
        notices
            .iter()
            .any(|it| it["text"].as_str().expect("it is there").contains(text))
    }
}

#[test]
fn signals_reset_through_a_pointer_or_destroyed_at_once_give_their_times() {
    let steps = [
        "pointer_reset n=50",
        "fleeting_signals n=50",
        "fleeting_signals n=10 ipc=1",
    ];
    for run in Run::on_every_runtime(&[], &steps) {
        assert!(run.timed_share() >= 0.97);
    }
}

#[test]
fn a_counting_or_unreadable_signal_leaves_its_dispatches_untimed_and_never_mistimed() {
    for run in Run::on_every_runtime(&[], &["counting_signal n=30", "unreadable_signal"]) {
        assert!(run.timed_share() < 2.0 / 31.0);
        let reasons = &run.report()["gpu_time"]["untimed_reasons"];
        assert!(number(&reasons["shared_signal"]) >= 29, "{reasons}");
        assert_eq!(reasons["foreign_signal"], 1);
        assert_eq!(run.report()["gpu_time"]["unfinished"], 0);
    }
}

#[test]
fn the_application_s_own_profiler_and_ours_both_get_their_times() {
    for run in Run::on_every_runtime(&[], &["own_profiler n=20"]) {
        assert!(run.timed_share() >= 0.95);
    }
}

#[test]
fn a_producer_that_resubmits_our_signal_or_keeps_its_own_index_is_timed() {
    let steps = ["private_index n=200", "stale_field n=3000"];
    for mut run in Run::on_every_runtime(&[], &steps) {
        assert!(run.timed_share() >= 0.9);
        run.app.step("plain n=200");
    }
    for run in Run::with("producers", "early-fetch", &[], &steps) {
        assert!(run.timed_share() > 0.0);
    }
}

#[test]
fn a_doorbell_that_comes_a_lap_late_takes_no_other_packet_s_name_or_time() {
    for run in Run::on_every_runtime(&[], &["late_doorbell n=200"]) {
        let dispatches = run.recording.dispatches();
        assert_eq!(dispatches.len(), 201);
        assert_eq!(dispatches[0]["kernel"], "(unknown kernel)");
        assert_eq!(dispatches[0]["timing"], "untimed");
        assert_eq!(dispatches[0]["untimed_reason"], "overtaken");
        let kernels = run.machine.kernels(run.app.pid());
        let timed = dispatches
            .iter()
            .zip(kernels)
            .filter(|(it, _)| it["timing"] == "timed");
        let checked = timed.map(|(it, truth)| e2e::assert_spans(it, truth.start_ns, truth.end_ns));
        assert!(checked.count() >= 195);
    }
}

#[test]
fn packets_rung_without_the_runtime_are_counted_as_unseen() {
    for run in Run::on_every_runtime(&[], &["plain n=10", "direct_doorbell n=300", "plain n=10"]) {
        let seen = run.recording.dispatches().len() as u64;
        assert_eq!(seen + run.recording.lost("unseen_packets"), 320);
        assert!(seen < 320 && run.has_notice("DIRECT_DOORBELL"));
    }
}

#[test]
fn vendor_packets_pass_unchanged_and_are_counted_as_undecoded() {
    for run in Run::on_every_runtime(&[], &["vendor_packets n=40"]) {
        assert!(run.timed_share() >= 0.95);
        assert_eq!(run.recording.lost("undecoded_packets"), 40);
        let text = e2e::hsatop(["report", &run.recording.path]).run().success();
        assert!(text.stdout.contains("undecoded"), "{}", text.stdout);
        let queue = number(&run.recording.dispatches()[0]["queue"]);
        let mut vendor = run.machine.packets(run.app.pid());
        vendor.retain(|packet| packet.kind == Kind::Vendor && packet.queue == queue);
        assert_eq!(
            vendor.iter().map(|it| it.signal).collect::<Vec<_>>(),
            [0; 40]
        );
    }
}

#[test]
fn a_signal_connects_the_submit_that_raises_it_to_the_barrier_that_waits() {
    for run in Run::on_every_runtime(&[], &["dependency"]) {
        let (signal, barrier) = (&run.result["signal"], run.recording.of_type("barrier")[0]);
        assert_eq!(barrier["queue"], run.result["waiter"]);
        assert_eq!(barrier["waits_for"], e2e::json!([signal]));
        let submits = run.recording.of_type("submit");
        let raiser = submits.iter().find(|it| it["signal"] == *signal).unwrap();
        assert_eq!(raiser["queue"], run.result["signaller"]);
    }
}

#[test]
fn overlapping_kernels_keep_their_times_and_busy_time_is_their_union() {
    for run in Run::on_every_runtime(&[], &["nested"]) {
        assert_eq!(run.timed_share(), 1.0);
        let kernels = run.machine.kernels(run.app.pid());
        let start = kernels.iter().map(|it| it.start_ns).min().unwrap();
        let end = kernels.iter().map(|it| it.end_ns).max().unwrap();
        assert!(number(&run.report()["busy_ns"]).abs_diff(end - start) < 2000);
    }
}

#[test]
fn a_collective_of_eight_gpus_completes_with_a_record_on_each() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"; 8]);
        let app = machine.start("producers");
        let run = Run::new(machine, app, &["open_all"], &["collective"]);
        assert_eq!(run.timed_share(), 1.0);
        let dispatches = run.recording.dispatches();
        let all = |field: &'static str| dispatches.iter().map(move |it| number(&it[field]));
        assert_eq!(all("gpu").collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert!(all("start_ns").max().unwrap() <= all("end_ns").min().unwrap() + 1000);
    }
}

#[test]
fn dispatches_outstanding_when_their_queue_is_destroyed_are_unfinished() {
    for run in Run::on_every_runtime(&[], &["abandon_queue", "plain n=5"]) {
        let dispatches = run.recording.dispatches();
        let timings: Vec<_> = dispatches.iter().map(|it| &it["timing"]).collect();
        assert_eq!(timings, [&["unfinished"; 3][..], &["timed"; 5]].concat());
    }
}

/// The priority and the CU mask that the driver has for each compute queue.
fn queue_settings(machine: &Machine, pid: u32) -> Vec<[u32; 2]> {
    machine.status(pid, |status| {
        let queues = status.queues.iter();
        let compute =
            queues.filter(|it| it.gpu_id.load(Relaxed) != 0 && it.kind.load(Relaxed) == 0);
        let settings = compute.map(|it| [&it.priority, &it.cu_mask].map(|it| it.load(Relaxed)));
        settings.collect()
    })
}

#[test]
fn a_used_queue_gets_timestamps_and_keeps_its_priority_and_cu_mask() {
    for (rocm, priority) in Rocm::ALL
        .into_iter()
        .flat_map(|rocm| [0, 1, 2].map(|it| (rocm, it)))
    {
        println!("priority {priority} on ROCm {}", rocm.version());
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("producers");
        for step in [
            "cu_mask set=0xf0f0",
            &format!("priority set={priority}"),
            "plain n=5",
        ] {
            app.step(step);
        }
        let before = queue_settings(&machine, app.pid());
        assert!(before.iter().any(|&[_, mask]| mask == 0xf0f0));
        let run = Run::new(machine, app, &[], &["plain n=3000"]);
        assert!(run.recording.assert_true_to(&run.machine, run.app.pid(), 5) >= 0.98);
        assert_eq!(queue_settings(&run.machine, run.app.pid()), before);
    }
}

#[test]
fn a_command_that_is_confined_to_some_cus_lives_and_is_timed() {
    for (rocm, workload) in Rocm::ALL
        .into_iter()
        .flat_map(|it| [(it, "hsa_basic"), (it, "hip_basic")])
    {
        for variable in ["HSA_CU_MASK=0:0-63", "HSA_CU_MASK_SKIP_INIT=1"] {
            let machine = Machine::new(rocm, &["gfx90a"]);
            let program = machine.program(workload).display().to_string();
            let command = ["env", variable, &program, "single n=100", "copies"];
            let recording = Recorder::launch(&machine, &[], &command).wait();
            let pid = machine.pids().pop().unwrap();
            assert_eq!(recording.report(pid)["exit"], e2e::json!({"code": 0}));
            assert!(recording.assert_true_to(&machine, pid, 0) >= 0.98);
        }
    }
}

#[test]
fn a_kernel_with_a_signal_on_an_intercept_queue_is_timed() {
    for run in Run::on_every_runtime(&["intercept_queue"], &["fleeting_signals n=20"]) {
        assert_eq!(run.timed_share(), 1.0);
        assert!(run.has_notice("another profiler"));
    }
}

#[test]
fn lent_signals_are_seen_to_change_on_gpus_that_cache_pinned_memory() {
    for gfx in ["gfx950", "gfx1201"] {
        let machine = Machine::new(Rocm::V7, &[gfx]);
        let mut app = machine.start("producers");
        let recorder = Recorder::attach(&machine, &app, &[]);
        app.step("unfenced n=50");
        e2e::wait_until("the kernels", || machine.kernel_count(app.pid()) == 50);
        assert_eq!(recorder.stop().assert_true_to(&machine, app.pid(), 0), 1.0);
    }
}

#[test]
fn shared_memory_is_exempt_from_numa_balancing() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let app = machine.start("producers");
    let run = Run::new(machine, app, &[], &["plain n=20"]);
    let policies = fs::read_to_string(format!("/proc/{}/numa_maps", run.app.pid())).unwrap();
    let ours = policies.lines().filter(|it| it.contains("hsatop-shared"));
    let mut ours: Vec<_> = ours.map(|it| it.split(' ').nth(1)).collect();
    ours.dedup();
    assert_eq!(ours, [Some("local")]);
}

#[test]
fn the_hooks_add_at_most_512_bytes_to_the_stack_of_a_launch() {
    let cases = [
        ("producers", "fiber", "default"),
        ("producers", "fiber thread=1", "default"),
        ("producers", "fiber signals=1 thread=1", "default"),
        ("producers", "fiber signals=1", "all"),
        ("hip_streams", "fiber thread=1", "default"),
    ];
    for rocm in Rocm::RECENT {
        for (workload, step, calls) in cases {
            let machine = Machine::new(rocm, &["gfx90a"]);
            let mut app = machine.workload(workload).env("LD_BIND_NOW", "1").ready();
            app.step(step);
            let alone = number(&app.step(step)["stack_bytes"]);
            // The hooks first see the thread, the queue and the kernel on the fiber.
            let recorder = Recorder::attach(&machine, &app, &["--calls", calls]);
            let attached = number(&app.step(step)["stack_bytes"]);
            assert!(recorder.stop().assert_true_to(&machine, app.pid(), 1200) >= 0.98);
            println!("{workload} {step}, {calls} calls: {alone} and {attached} bytes");
            assert!(attached <= alone + 512);
        }
    }
}

#[test]
fn a_kernel_loaded_where_another_was_has_its_own_name() {
    for run in Run::on_every_runtime(&[], &["reload"]) {
        assert_eq!(run.timed_share(), 1.0);
        assert_eq!(run.result["same_address"], 1);
        let dispatches = run.recording.dispatches();
        let [.., before, after, other] = dispatches[..] else {
            panic!("{dispatches:?}")
        };
        assert_ne!(before["kernel"], after["kernel"]);
        assert_eq!(
            [&other["symbol"], &other["kernel"]],
            ["_Z6reduce4work", "reduce(work)"]
        );
    }
}

#[test]
fn long_and_awkward_names_are_kept_whole_and_printed_safely() {
    for run in Run::on_every_runtime(&[], &["long_names"]) {
        assert_eq!(run.timed_share(), 1.0);
        let dispatches = run.recording.dispatches();
        let mut names: Vec<_> = dispatches
            .iter()
            .map(|it| it["kernel"].as_str().unwrap())
            .collect();
        names.sort_unstable();
        let long = |end| "ab".repeat(10_000) + end;
        assert_eq!(
            names,
            [&long("_first"), &long("_other"), "odd,\"name\"\x1b[2J"]
        );
        let text = e2e::hsatop(["report", &run.recording.path])
            .run()
            .success()
            .stdout;
        assert!(text.contains("_first") && text.contains("_other"), "{text}");
        assert!(!text.contains("\x1b[2J") && text.lines().all(|line| line.len() < 1000));
    }
}

#[test]
fn timing_carries_on_when_the_runtime_restarts_during_or_between_attaches() {
    for mut run in Run::on_every_runtime(&[], &["plain n=20", "restart", "plain n=20"]) {
        let is_timed = |it: &&Value| it["timing"] == "timed";
        assert!(
            run.recording
                .dispatches()
                .into_iter()
                .filter(is_timed)
                .count()
                >= 38
        );
        run.app.step("restart");
        let run = Run::new(run.machine, run.app, &[], &["plain n=20"]);
        assert!(
            run.recording
                .assert_true_to(&run.machine, run.app.pid(), 40)
                >= 0.9
        );
    }
}

#[test]
fn a_queue_error_names_the_kernel_and_its_scratch_and_still_reaches_the_application() {
    for run in Run::with("driver_features", "", &[], &["bad_packet scratch=163856"]) {
        assert_eq!(run.result["status"], 0x1008);
        assert_eq!(run.result["callbacks"], 1);
        let faults = run.recording.of_type("fault");
        assert_eq!(faults.len(), 1);
        assert_eq!(faults[0]["reason"], "HSA_STATUS_ERROR_OUT_OF_RESOURCES");
        assert_eq!(faults[0]["kernel"], "scale");
        assert_eq!(faults[0]["scratch_bytes"], 163_856);
    }
}

#[test]
fn a_wait_for_scratch_shows_as_time_before_the_start() {
    for run in Run::with(
        "driver_features",
        "scratch-delay=5000000",
        &[],
        &["timed scratch=256"],
    ) {
        assert_eq!(run.timed_share(), 1.0);
        let dispatch = run.recording.dispatches()[0];
        assert!(number(&dispatch["start_ns"]) - number(&dispatch["submit_ns"]) >= 4_900_000);
        assert_eq!(dispatch["scratch_bytes"], 256);
        if run.machine.rocm != Rocm::V5 {
            let scratch = run.recording.of_type("scratch")[0];
            assert_eq!(scratch["operation"], "allocate");
            assert!(scratch["index"] == dispatch["index"] && number(&scratch["bytes"]) > 0);
        }
    }
}

#[test]
fn a_memory_fault_has_its_address_and_aborts_the_process_as_before() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("driver_features");
        let recorder = Recorder::attach(&machine, &app, &[]);
        app.send("fault address=0x123456000");
        let ended = app.wait();
        assert_eq!(ended.signal(), Some(libc::SIGABRT));
        assert!(ended.stderr.contains("Memory access fault by GPU"));
        let recording = recorder.wait();
        let faults = recording.of_type("fault");
        assert_eq!(faults.len(), 1, "{faults:?}");
        assert_eq!(
            [&faults[0]["address"], &faults[0]["gpu"]],
            [0x1_2345_6000_u64, 0]
        );
        assert_eq!(recording.dispatches()[0]["timing"], "unfinished");
    }
}

#[test]
fn toggling_while_a_thread_holds_a_slot_runs_each_packet_once() {
    Rocm::ALL.into_iter().for_each(toggle_while_a_slot_is_held);
}

fn toggle_while_a_slot_is_held(rocm: Rocm) {
    let machine = Machine::new(rocm, &["gfx90a"]);
    let mut app = machine.start("producers");
    app.step("reserve");
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("ring");
    app.step("reserve");
    assert_eq!(recorder.stop().assert_true_to(&machine, app.pid(), 0), 1.0);

    let terminal = Terminal::open(&machine.hsatop(["attach", &app.pid_text()]), 160, 40);
    terminal.wait_for("●");
    terminal.type_text(&"p".repeat(1001));
    terminal.wait_for("○");
    app.step("ring");
    app.step("plain n=200");
    let kernels = machine.kernels(app.pid());
    assert!(kernels.len() == 202 && kernels.is_sorted_by(|a, b| a.index < b.index));
}

#[test]
fn a_full_ring_drops_and_counts_and_never_holds_the_target_up() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
    app.step("open slots=16384");
    let mut live = machine
        .hsatop(["attach", &app.pid_text(), "--json", "-d", "0.2"])
        .start();
    live.json_until("the attach", |frame| {
        frame["processes"][0]["attached"] == true
    });
    live.signal(libc::SIGSTOP);
    app.step("batch n=40 size=8000 ns=10");
    live.signal(libc::SIGCONT);
    let count = |frame: &Value, name| frame["processes"][0][name].as_u64().unwrap_or(0);
    let frame = live.json_until("all to be counted", |frame| {
        count(frame, "dispatches") + count(frame, "lost") == 320_000
    });
    assert!(count(&frame, "lost") > 0);
}

#[test]
fn a_target_that_overwrites_the_shared_memory_is_left_with_the_reason() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("producers");
    let mut live = machine
        .hsatop(["attach", &app.pid_text(), "--json", "-d", "0.1"])
        .start();
    live.json_until("the attach", |frame| {
        frame["processes"][0]["attached"] == true
    });
    app.step("scribble");
    live.json_until("the reason", |frame| {
        frame.to_string().contains("overwritten the memory")
    });
    assert!(live.is_running());
}
