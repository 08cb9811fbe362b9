//! The model as its sources and views meet it.

use std::sync::Arc;

use super::Model;
use crate::snapshot::Process;
use hsatop_event::SECOND_NS;
use hsatop_event::*;

const PID: Pid = 7;
const ATTACHED: Kind = Kind::Attach(Attach {
    attached: true,
    paused: false,
    submits_only: false,
    filtered: false,
    sampled: false,
});

fn processes(events: impl IntoIterator<Item = (u64, Kind)>) -> Vec<Process> {
    let mut model = Model::default();
    for (time_ns, kind) in events {
        model.fold(Event::of_process(time_ns, PID, kind));
    }
    model.snapshot().processes
}

fn process(events: impl IntoIterator<Item = (u64, Kind)>) -> Process {
    processes(events).remove(0)
}

fn start(started_ns: u64) -> (u64, Kind) {
    let identity = Identity {
        started_ns: Some(started_ns),
        ..Identity::default()
    };
    (
        started_ns,
        Kind::ProcessStart(Box::new(ProcessStart { identity })),
    )
}

fn tick(seconds: u64) -> (u64, Kind) {
    (seconds * SECOND_NS, Kind::Tick(Tick::default()))
}

fn dispatch(symbol: &str, submit_ns: u64, span: Option<(u64, u64)>) -> (u64, Kind) {
    let dispatch = Dispatch {
        kernel: Arc::new(Kernel::from_symbol(symbol, None)),
        submit_ns,
        start_ns: span.map(|span| span.0),
        end_ns: span.map(|span| span.1),
        ..Dispatch::default()
    };
    (
        dispatch.end_ns.unwrap_or(submit_ns),
        Kind::Dispatch(dispatch),
    )
}

fn memory(time_ns: u64, op: MemoryOp, address: u64, bytes: u64) -> (u64, Kind) {
    let change = MemoryChange {
        op,
        address,
        bytes: Some(bytes),
        ..MemoryChange::default()
    };
    (time_ns, Kind::Memory(Box::new(change)))
}

#[test]
fn what_was_not_observed_is_unknown_rather_than_zero() {
    let seen = process([start(0), tick(1), tick(2)]);
    let counts = [
        seen.dispatches,
        seen.untimed,
        seen.lost,
        seen.busy_ns,
        seen.live_bytes,
    ];
    assert_eq!(counts, [None; 5]);
    assert_eq!((seen.rates.calls_per_second, seen.rates.busy), (None, None));
}

#[test]
fn busy_time_is_a_union_and_idle_time_is_split_by_cause() {
    let seen = process([
        (0, ATTACHED),
        dispatch("inner", 0, Some((20, 30))),
        dispatch("outer", 0, Some((10, 50))),
        dispatch("outer", 80, Some((100, 110))),
        dispatch("outer", 120, None),
    ]);
    assert_eq!((seen.dispatches, seen.untimed), (Some(4), Some(1)));
    assert_eq!(seen.busy_ns, Some(50));
    let time = seen.gpu_time.unwrap();
    assert_eq!(
        (time.span_ns, time.starved_ns, time.queued_ns),
        (100, 30, 20)
    );
    let outer = &seen.kernels[0];
    assert_eq!(
        (&*outer.name, outer.count, outer.total_ns),
        ("outer", 3, Some(50))
    );
}

#[test]
fn kernels_that_were_all_untimed_have_no_time() {
    let seen = process([(0, ATTACHED), dispatch("k", 5, None)]);
    assert_eq!((seen.busy_ns, seen.kernels[0].total_ns), (None, None));
}

#[test]
fn a_running_kernel_does_not_read_as_an_idle_gpu() {
    let queue = QueueState {
        stalled_ns: SECOND_NS,
        head_kernel: Some("long".into()),
        ..QueueState::default()
    };
    let heads = HeadSamples {
        period_ns: SECOND_NS,
        samples: 10,
        busy_samples: 10,
        ..HeadSamples::default()
    };
    let rates = process([
        (0, ATTACHED),
        tick(1),
        (
            2 * SECOND_NS,
            Kind::Queues(Queues {
                since_ns: None,
                incomplete: false,
                queues: vec![queue],
            }),
        ),
        (2 * SECOND_NS, Kind::HeadSamples(heads)),
        tick(2),
    ])
    .rates;
    assert_eq!((rates.busy, rates.busy_estimated), (Some(1.0), true));
}

#[test]
fn sampled_latency_is_scaled_to_all_calls() {
    let counts = CallCounts {
        function: "hsa_signal_load_relaxed".into(),
        count: 1000,
        timed: 10,
        timed_ns: 50,
        ..CallCounts::default()
    };
    let seen = process([start(0), (1, Kind::CallCounts(Box::new(counts))), tick(2)]);
    let stats = &seen.calls["hsa_signal_load_relaxed"];
    assert_eq!(
        (stats.total_ns, stats.per_second),
        (Some(5000), Some(500.0))
    );
}

#[test]
fn one_slow_sample_does_not_carry_the_estimate_of_all_calls() {
    let mut histogram = vec![0; 25];
    (histogram[10], histogram[24]) = (562, 1);
    let counts = CallCounts {
        count: 78_343,
        timed: 563,
        timed_ns: 562 * 1500 + 26_500_000,
        histogram,
        ..CallCounts::default()
    };
    let seen = process([(1, Kind::CallCounts(Box::new(counts)))]);
    let total_ms = seen.calls[""].total_ns.unwrap() / 1_000_000;
    assert!((140..150).contains(&total_ms), "{total_ms}");
}

#[test]
fn growth_counts_only_what_stays_allocated() {
    let step = |second: u64| {
        let time_ns = second * SECOND_NS;
        [
            memory(time_ns, MemoryOp::Acquire, second, 100),
            memory(time_ns, MemoryOp::Acquire, 999, 5000),
            memory(time_ns, MemoryOp::Release, 999, 5000),
            memory(time_ns, MemoryOp::Release, 888, 5000),
            tick(second),
        ]
    };
    let seen = process((0..10).flat_map(step));
    assert_eq!(seen.live_bytes, Some(1000));
    assert_eq!(seen.memory.growth_bytes_per_minute, Some(6000));
    assert_eq!(seen.memory.peak_bytes, Some(6000));
    let groups = seen.memory.groups.iter();
    assert!(groups.map(|g| (g.each_bytes, g.count)).eq([(100, 10)]));
}

#[test]
fn allocations_too_small_to_be_listed_keep_their_stack() {
    let allocate = |number: u64| {
        let mut event = memory(1, MemoryOp::Acquire, number, number);
        if let Kind::Memory(change) = &mut event.1 {
            change.stack = [if number > 50 { "weights" } else { "leak" }.to_owned()].into();
        }
        event
    };
    let seen = process((1..=150).map(allocate));
    assert_eq!(
        (seen.memory.groups.len(), seen.memory.more_groups),
        (100, 50)
    );
    let stacks = crate::profile::stacks(&seen, crate::profile::Weight::Memory);
    let leaked = stacks.iter().filter(|it| &*it.frames[0].function == "leak");
    assert_eq!(
        leaked.map(|it| it.weight).sum::<u64>(),
        (1..=50).sum::<u64>()
    );
}

#[test]
fn a_reused_pid_is_another_process() {
    let status = Some(Exit::Signal(9));
    let exit = (5, Kind::ProcessExit(ProcessExit { status }));
    let seen = processes([start(1), exit, start(1), start(9)]);
    assert!(seen.iter().map(|p| p.exit).eq([status, None]));
}

#[test]
fn a_process_that_two_sources_tell_of_out_of_order_is_listed_once() {
    let exit = (5, Kind::ProcessExit(ProcessExit { status: None }));
    let nameless = (3, Kind::ProcessStart(Box::default()));
    for events in [
        [nameless.clone(), exit.clone(), start(1)],
        [start(1), exit, nameless],
    ] {
        let starts: Vec<_> = (processes(events).iter())
            .map(|it| it.identity.started_ns)
            .collect();
        assert_eq!(starts, [Some(1)]);
    }
}

#[test]
fn forgotten_processes_are_counted() {
    let mut model = Model::default();
    for pid in 0..1030 {
        let exit = Kind::ProcessExit(ProcessExit { status: None });
        model.fold(Event::of_process(pid.into(), pid, exit));
    }
    model.fold(Event::of_machine(
        2 * SECOND_NS,
        Kind::Tick(Tick::default()),
    ));
    let snapshot = model.snapshot();
    assert_eq!(
        (
            snapshot.processes[0].pid,
            snapshot.losses["ended_processes"]
        ),
        (6, 6)
    );
}

#[test]
fn a_first_rate_is_over_the_time_that_was_counted() {
    let queues = Queues {
        queues: vec![QueueState {
            new_packets: 100,
            ..QueueState::default()
        }],
        since_ns: Some(3 * SECOND_NS),
        ..Queues::default()
    };
    let counts = CallCounts {
        count: 100,
        ..CallCounts::default()
    };
    let process = process([
        start(0),
        (2 * SECOND_NS, ATTACHED),
        (4 * SECOND_NS, Kind::CallCounts(counts.into())),
        (4 * SECOND_NS, Kind::Queues(queues)),
        tick(4),
    ]);
    assert_eq!(process.rates.calls_per_second, Some(50.0));
    assert_eq!(process.rates.packets_per_second, Some(100.0));
    assert_eq!(process.queues[0].packets_per_second, Some(100.0));
}

fn end(model: &mut Model, second: u64, pid: Pid, code: i32) {
    let status = Some(Exit::Code(code));
    model.fold(Event::of_process(
        second * SECOND_NS,
        pid,
        Kind::ProcessExit(ProcessExit { status }),
    ));
}

fn end_interval(model: &mut Model, second: u64) {
    model.fold(Event::of_machine(
        second * SECOND_NS,
        Kind::Tick(Tick::default()),
    ));
}

#[test]
fn in_metrics_old_failures_leave_room_for_a_success() {
    let mut model = Model::for_metrics();
    (0..256).for_each(|pid| end(&mut model, 1, pid, 1));
    end(&mut model, 1000, 300, 0);
    end_interval(&mut model, 1002);
    let snapshot = model.snapshot();
    assert_eq!(
        Vec::from_iter(snapshot.processes.iter().map(|it| it.pid)),
        [300]
    );
    assert!(snapshot.losses.is_empty());
}

#[test]
fn a_process_explains_the_faults_of_its_own_time_also_once_it_is_forgotten() {
    let fault = |model: &mut Model, second: u64, pid| {
        let event = DriverEvent {
            event: DriverEventKind::VmFault,
            ..DriverEvent::default()
        };
        model.fold(Event {
            time_ns: second * SECOND_NS,
            pid,
            kind: Kind::Driver(event),
        });
    };
    let findings =
        |model: &Model| Vec::from_iter(model.snapshot().findings.into_iter().map(|it| it.text));
    for mut model in [Model::default(), Model::for_metrics()] {
        let uses = vec![GpuUse {
            vram_bytes: Some(1 << 30),
            ..GpuUse::default()
        }];
        model.fold(Event::of_process(0, PID, Kind::GpuUse(GpuUses { uses })));
        fault(&mut model, 1, Some(PID));
        end(&mut model, 2, PID, 134);
        fault(&mut model, 3, None);
        for second in [4, 1000] {
            end_interval(&mut model, second);
            assert_eq!(findings(&model), [""; 0]);
        }
        fault(&mut model, 1001, None);
        assert!(findings(&model).concat().contains("of no listed process"));
    }
}
