//! What must hold of every program, whether it is watched, recorded or attached to live.

use std::collections::{BTreeMap, BTreeSet};

use e2e::{
    Kind, Launch, Machine, Packet, Process, Recorder, Recording, Value, assert_spans, number,
    wait_until,
};

const LEAST_TIMED: f64 = 0.98;
/// How far a kernel's start or end may be from the true one.
const TOLERANCE_NS: u64 = 1_000;
/// How many kernels a busy job runs under each check.
const KERNELS: u64 = 500;

/// For a job with the steps `train` and `evaluate`. `kernel` is part of a name that it launches.
pub fn stepped_job(machine: &Machine, mut job: Process, kernel: &str) {
    job.step("train n=3");
    recorded_exactly(machine, &mut job, kernel);
    shown_live_exactly(machine, &mut job);
    job.send("train n=-1 every=5000000");
    busy_job(machine, &job, kernel);
    job.stop();
    // It checks its own copies, after the detach too.
    job.step("train n=3");
    job.finish().success();
}

/// For a job that launches kernels all the while.
pub fn busy_job(machine: &Machine, job: &Process, kernel: &str) {
    watched(machine, job);
    let recording = recorded(machine, job, kernel);
    let dispatches = recording.dispatches();
    let ended = dispatches.iter().filter(|it| it["timing"] != "unfinished");
    let timed = ended.clone().filter(|it| !it["start_ns"].is_null()).count();
    assert_timed(timed as u64, ended.count() as u64);
    shown_live(machine, job);
}

/// `evaluate` has a kernel that the job has not run before.
fn recorded_exactly(machine: &Machine, job: &mut Process, kernel: &str) {
    let earlier = machine.kernel_count(job.pid());
    let recorder = Recorder::attach(machine, job, &[]);
    job.step("train n=20");
    job.step("evaluate");
    let recording = recorder.stop();
    let timed = recording.assert_true_to(machine, job.pid(), earlier);
    assert!(timed >= LEAST_TIMED, "only {timed} are timed");
    assert_whole(&recording, job, kernel);
}

fn shown_live_exactly(machine: &Machine, job: &mut Process) {
    let earlier = machine.packets(job.pid()).len();
    let mut hsatop = attach(machine, job);
    job.step("train n=20");
    let ran = dispatched(machine, job, earlier);
    let shown = hsatop.process_until(job.pid(), "every dispatch", |it| {
        number(&it["dispatches"]) >= ran.len() as u64
    });
    hsatop.interrupt().success();
    let mut counts = BTreeMap::new();
    for packet in &ran {
        *counts.entry(&*packet.symbol).or_default() += 1;
    }
    let kernels = list(&shown["kernels"]).iter();
    let shown_counts = kernels.map(|it| (it["symbol"].as_str().unwrap(), number(&it["count"])));
    assert_eq!(BTreeMap::from_iter(shown_counts), counts);
    assert_durations(&shown, &ran);
}

fn watched(machine: &Machine, job: &Process) {
    let recorder = Recorder::start(machine, &["-p", &job.pid_text()]);
    let least = await_kernels(machine, job);
    let recording = recorder.stop();
    let (seen, ran) = (recording.report(job.pid()), dispatched(machine, job, 0));
    println!("{}", recording.text("report"));
    assert!(seen["dispatches"].is_null(), "{seen}");
    assert!(number(&seen["packets"]) >= least / 2, "{seen}");
    for queue in list(&seen["queues"]) {
        let mut packets = ran.iter().filter(|packet| queue["id"] == packet.queue);
        assert!(packets.all(|it| queue["gpu"] == it.gpu), "{queue}");
    }
    for kernel in list(&seen["sampled_kernels"]) {
        assert!(
            ran.iter().any(|it| kernel["symbol"] == *it.symbol),
            "{kernel}"
        );
    }
    assert_no_alarm(&seen);
}

/// The attach and the detach fall amid the job's launches, so each queue's dispatches must be an
/// unbroken run of those that it ran.
pub fn recorded(machine: &Machine, job: &Process, kernel: &str) -> Recording {
    let recorder = Recorder::attach(machine, job, &[]);
    // These were submitted after the attach, as no job here is that far ahead of its GPU.
    await_kernels(machine, job);
    let earlier = machine.packets(job.pid()).len();
    await_kernels(machine, job);
    let meanwhile = dispatched(machine, job, earlier);
    let recording = recorder.stop();
    await_kernels(machine, job);

    let ran = dispatched(machine, job, 0);
    let ran = BTreeMap::from_iter(ran.iter().map(|it| ((it.queue, it.index), it)));
    let place = |it: &Value| (number(&it["queue"]), number(&it["index"]));
    let dispatches = recording.dispatches();
    for of_queue in dispatches.chunk_by(|a, b| a["queue"] == b["queue"]) {
        let mut truths = ran.range(place(of_queue[0])..);
        for dispatch in of_queue {
            let (true_place, truth) = truths.next().expect("the dispatch ran");
            assert_eq!(place(dispatch), *true_place, "one is missing or repeated");
            assert_eq!(dispatch["symbol"], *truth.symbol);
            assert_eq!(dispatch["gpu"], truth.gpu);
            if !dispatch["start_ns"].is_null() {
                assert_spans(dispatch, truth.start_ns, truth.end_ns);
            }
        }
    }
    let reported = BTreeSet::from_iter(dispatches.iter().map(|it| place(it)));
    for packet in &meanwhile {
        assert!(
            reported.contains(&(packet.queue, packet.index)),
            "{packet:?}"
        );
    }
    assert_whole(&recording, job, kernel);
    recording
}

fn shown_live(machine: &Machine, job: &Process) {
    let mut hsatop = attach(machine, job);
    let shown = hsatop.process_until(job.pid(), "its dispatches", |it| {
        number(&it["dispatches"]) >= KERNELS
    });
    hsatop.interrupt().success();
    assert_durations(&shown, &dispatched(machine, job, 0));
}

/// `hsatop attach`, once it is attached.
fn attach(machine: &Machine, job: &Process) -> Process {
    let command = ["attach", &job.pid_text(), "--json", "-d", "0.2"];
    let mut hsatop = machine.hsatop(command).start();
    hsatop.process_until(job.pid(), "the attach", |it| it["attached"] == true);
    hsatop
}

/// Returns how many more kernels the job has run.
fn await_kernels(machine: &Machine, job: &Process) -> u64 {
    let earlier = machine.kernel_count(job.pid());
    let more = || machine.kernel_count(job.pid()) - earlier;
    wait_until("the job's kernels", || more() >= KERNELS);
    more()
}

/// Its kernels after the first `earlier` packets, with those by which HIP copies and fills.
fn dispatched(machine: &Machine, job: &Process, earlier: usize) -> Vec<Packet> {
    let mut packets = machine.packets(job.pid()).split_off(earlier);
    packets
        .retain(|it| matches!(it.kind, Kind::Kernel | Kind::CopyKernel) && !it.symbol.is_empty());
    packets
}

fn assert_durations(shown: &Value, ran: &[Packet]) {
    let dispatches = number(&shown["dispatches"]);
    assert_timed(dispatches - number(&shown["untimed"]), dispatches);
    for kernel in list(&shown["kernels"]) {
        let truths = ran.iter().filter(|it| kernel["symbol"] == *it.symbol);
        let true_ns = BTreeSet::from_iter(truths.map(|it| it.end_ns - it.start_ns));
        assert!(!true_ns.is_empty(), "{kernel} never ran");
        let extremes = ["min_ns", "max_ns"].map(|it| kernel["duration"][it].as_u64());
        for ns in extremes.into_iter().flatten() {
            let is_true = true_ns.iter().any(|it| it.abs_diff(ns) <= TOLERANCE_NS);
            assert!(is_true, "{kernel} took {true_ns:?}");
        }
    }
}

fn assert_timed(timed: u64, of: u64) {
    let is_enough = of > 0 && timed as f64 >= of as f64 * LEAST_TIMED;
    assert!(is_enough, "only {timed} of {of} are timed");
}

fn assert_whole(recording: &Recording, job: &Process, kernel: &str) {
    let (seen, text) = (recording.report(job.pid()), recording.text("report"));
    println!("{text}");
    assert!(text.contains(kernel), "the report does not name {kernel}");
    assert_eq!(seen["lost"], 0);
    let settings = std::fs::read_to_string(format!("/proc/{}/environ", job.pid())).unwrap();
    let queues = list(&seen["gpu_time"]["queues"]);
    let is_on_gpu = |queue: &Value| queue["not_lent_because"] == "device_memory_ring";
    assert_eq!(
        queues.iter().any(is_on_gpu),
        settings.contains(crate::RINGS_ON_GPU.0),
        "{queues:?}"
    );
    // On a loaded machine, a short attach can end before a large program's code has been hashed.
    let losses = recording.of_type("loss").into_iter();
    for loss in losses.filter(|it| it["pid"] == job.pid()) {
        assert_eq!(loss["what"], "code_objects");
    }
    assert_no_alarm(&seen);
}

/// These jobs are healthy. How busy they keep a simulated GPU depends on the machine.
fn assert_no_alarm(process: &Value) {
    for finding in list(&process["findings"]) {
        let kind = finding["kind"].as_str().unwrap();
        let is_pace = kind.ends_with("-bound") || ["queued", "taking-turns"].contains(&kind);
        assert!(is_pace || kind == "growing", "{finding}");
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("it is a list")
}
