//! What attaching costs the target.

use std::fs;

use e2e::{Launch, Process, now_ns};

use super::bed::{Bed, Cost, Twin, figure};
use super::table::{Target, row};

/// 256,000 dispatches a second, which every tracer here can keep up with.
const DISPATCHES: &str = "dispatches ms=400 every=2000000";
const WARM_UP: &str = "dispatches ms=50 every=2000000";
const BASELINE_RECORD_BYTES: f64 = 32.0;

struct Dispatch {
    baseline_ns: f64,
    polling_ns: f64,
    attached_ns: f64,
    percent_timed: f64,
    shown_over_measured: f64,
}

pub fn beside_intercept_queues(bed: &Bed) {
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("bench_hsa").ready();
        app.step(WARM_UP);
        let bare = Cost::of(&mut app, DISPATCHES);
        let ((attached, whole), process) = bed.observe(&mut app, &["--attach"], dispatch_cost);
        Dispatch {
            baseline_ns: under_baseline(bed, &[]).added_ns(bare),
            polling_ns: under_baseline(bed, &[("BASELINE_POLL", "1")]).added_ns(bare),
            attached_ns: attached.added_ns(bare),
            percent_timed: whole.percent_timed(&process),
            shown_over_measured: whole.shown_over_measured(bare, &process),
        }
    });
    let row =
        |name, unit, target, figure: fn(&Dispatch) -> f64| row(name, unit, target, &rounds, figure);
    row(
        "Baseline tracer, a dispatch: added",
        " ns",
        Target::None,
        |round| round.baseline_ns,
    );
    row(
        "Baseline tracer that polls, a dispatch: added",
        " ns",
        Target::None,
        |round| round.polling_ns,
    );
    row(
        "Attached, a timed dispatch: added",
        " ns",
        Target::None,
        |round| round.attached_ns,
    );
    row("… of the baseline's", "×", Target::AtMost(0.2), |round| {
        round.attached_ns / round.baseline_ns
    });
    row(
        "… of the polling baseline's",
        "×",
        Target::None,
        |round| round.attached_ns / round.polling_ns,
    );
    row("… dispatches timed", "%", Target::AtLeast(99.0), |round| {
        round.percent_timed
    });
    row(
        "… overhead shown, of that measured",
        "×",
        Target::Between(0.5, 2.0),
        |round| round.shown_over_measured,
    );
}

/// The cost after a first run, in which a queue is prepared; and that cost again with the
/// operations of both, which is what hsatop reports on.
fn settled([first, cost]: [Cost; 2]) -> (Cost, Cost) {
    (
        cost,
        Cost {
            operations: first.operations + cost.operations,
            ..cost
        },
    )
}

fn dispatch_cost(app: &mut Process) -> (Cost, Cost) {
    settled([WARM_UP, DISPATCHES].map(|step| Cost::of(app, step)))
}

fn under_baseline(bed: &Bed, environment: &[(&str, &str)]) -> Cost {
    let output = bed.machine.file("baseline");
    let mut command = bed.workload("bench_hsa");
    command
        .env("HSA_TOOLS_LIB", bed.machine.program("baseline_tracer"))
        .env("BASELINE_OUTPUT", &output);
    let mut app = command.envs(environment.iter().copied()).ready();
    let (cost, whole) = dispatch_cost(&mut app);
    app.finish();
    let records = fs::metadata(output).map_or(0, |file| file.len()) as f64 / BASELINE_RECORD_BYTES;
    assert!(
        records >= 0.9 * whole.operations,
        "the baseline timed {records} of {}",
        whole.operations
    );
    cost
}

struct Modes {
    bare: Cost,
    attached: Cost,
    detached: Cost,
    percent_timed: f64,
    shown_over_measured: f64,
}

pub fn hip(bed: &Bed) {
    for (name, step) in [
        ("launch-bound HIP loop", "launches"),
        ("300-node graph", "graph"),
    ] {
        let mut twin = Twin::start(bed, "bench_hip", step);
        let mut settle = |app: &mut Process| settled([150, 800].map(|ms| twin.cost_of(app, ms)));
        let rounds = bed.each_round(|_| {
            let mut app = bed.workload("bench_hip").ready();
            let (bare, _) = settle(&mut app);
            let ((attached, whole), process) = bed.observe(&mut app, &["--attach"], &mut settle);
            Modes {
                bare,
                attached,
                detached: settle(&mut app).0,
                percent_timed: whole.percent_timed(&process),
                shown_over_measured: whole.shown_over_measured(bare, &process),
            }
        });
        let row = |name: &str, unit, target, figure: fn(&Modes) -> f64| {
            row(name, unit, target, &rounds, figure)
        };
        row(
            &format!("Untraced, {name}: a launch"),
            " ns",
            Target::None,
            |round| round.bare.each_ns,
        );
        row(
            "… attached: slowdown",
            "%",
            Target::AtMost(10.0),
            |round| round.attached.percent_over(round.bare),
        );
        row("… dispatches timed", "%", Target::AtLeast(99.0), |round| {
            round.percent_timed
        });
        row(
            "… overhead shown, of that measured",
            "×",
            Target::Between(0.5, 2.0),
            |round| round.shown_over_measured,
        );
        row("… after detach: slowdown", "%", Target::Nothing, |round| {
            round.detached.percent_over(round.bare)
        });
    }
}

pub fn pause_and_delay(bed: &Bed) {
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("bench_hsa").ready();
        app.step(WARM_UP);
        app.send("pauses");
        let typed_ns = now_ns();
        bed.record(&app, &["--attach", "--duration", "0.3"])
            .wait()
            .success();
        let longest_pause_ns = figure(&app.stop()["longest_pause_ns"]);
        let events = e2e::hsatop(["dump", "--json", &bed.recording()])
            .run()
            .json_lines();
        let starts = events
            .iter()
            .filter(|event| event["type"] == "dispatch")
            .filter_map(|event| event["start_ns"].as_u64());
        (
            longest_pause_ns,
            (starts.min().expect("a kernel was timed") - typed_ns) as f64,
        )
    });
    row(
        "Attaching: longest pause of a thread",
        " ms",
        Target::AtMost(5.0),
        &rounds,
        |round| round.0 / 1e6,
    );
    row(
        "… from hsatop's start to the first timed kernel",
        " ms",
        Target::AtMost(100.0),
        &rounds,
        |round| round.1 / 1e6,
    );
}
