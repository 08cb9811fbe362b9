//! A counter never falls, as Prometheus would take that for a restart and count it all again.

use std::sync::Arc;

use hsatop_event::*;
use hsatop_model::{MAX_PROCESSES_IN_METRICS, Model};

/// The value of the one series that has both in its line.
#[track_caller]
fn value(model: &Model, name: &str, label: &str) -> f64 {
    let page = super::render(&model.snapshot()).unwrap();
    let is_it = |line: &&str| line.starts_with(name) && line.contains(label);
    let [line] = page.lines().filter(is_it).collect::<Vec<_>>()[..] else {
        panic!("{page}");
    };
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_kernel_keeps_the_time_of_a_variant_that_leaves_the_top() {
    let mut model = Model::for_metrics();
    let mut run = |name: &str, vgprs, seconds: u64| {
        let registers = Registers {
            vgprs,
            accum_vgprs: 0,
            sgprs: 0,
        };
        let dispatch = Dispatch {
            kernel: Arc::new(Kernel::from_symbol(name, Some(registers))),
            start_ns: Some(0),
            end_ns: Some(seconds * SECOND_NS),
            ..Dispatch::default()
        };
        model.tally_dispatch(0, 7, &dispatch);
    };
    run("fused_moe", 32, 900);
    run("fused_moe", 64, 100);
    (0..30).for_each(|number| run(&format!("other{number}"), 32, 200));
    assert_eq!(value(&model, "hsatop_kernel_seconds", "fused_moe"), 1000.0);
}

#[test]
fn quicker_calls_do_not_take_back_the_estimate_of_earlier_ones() {
    let mut model = Model::for_metrics();
    let mut seconds_after = |count, each_ns: u64| {
        let counts = CallCounts {
            function: "hsa_signal_wait_scacquire".into(),
            count,
            timed: 10,
            timed_ns: 10 * each_ns,
            ..CallCounts::default()
        };
        model.fold(Event::of_process(0, 7, Kind::CallCounts(counts.into())));
        value(&model, "hsatop_call_seconds", "wait")
    };
    assert_eq!(seconds_after(1000, 10_000_000), 10.0);
    assert_eq!(seconds_after(10, 10_000), 10.0001);
}

#[test]
fn the_losses_of_a_process_outlast_it() {
    let mut model = Model::for_metrics();
    let processes = MAX_PROCESSES_IN_METRICS as u32 + 10;
    for pid in 0..processes {
        let loss = Kind::Loss(Loss::new(Loss::DISPATCHES, 1));
        for kind in [loss, Kind::ProcessExit(ProcessExit { status: None })] {
            model.fold(Event::of_process(0, pid, kind));
        }
    }
    model.fold(Event::of_machine(
        2 * SECOND_NS,
        Kind::Tick(Tick::default()),
    ));
    assert_eq!(model.process_count(), MAX_PROCESSES_IN_METRICS);
    assert_eq!(
        value(&model, "hsatop_lost", "\"dispatches"),
        f64::from(processes)
    );
}
