//! The default watch: what it costs, and how good its sampled counts are.

use e2e::Launch;

use super::bed::{Bed, figure};
use super::table::{Target, row};
use super::turns::{Traced, take_turns};

struct Round {
    added_ns: f64,
    /// In all, as a share of the time that passed.
    added_percent: f64,
    typical_percent: f64,
    shown_over_measured: f64,
}

pub fn slowdown(bed: &Bed) {
    let loads = [
        ("launch-bound HIP loop", "bench_hip", "launches ms=2"),
        ("300-node graph", "bench_hip", "graph ms=2"),
        ("nothing but calls", "bench_hsa", "calls ms=2"),
    ];
    for (name, workload, step) in loads {
        let rounds = bed.each_round(|_| measure(bed, workload, step));
        let row = |name: &str, unit, target, figure: fn(&Round) -> f64| {
            row(name, unit, target, &rounds, figure)
        };
        let watched = format!("Watched, {name}: time added, of that elapsed");
        row(&watched, "%", Target::AtMost(1.0), |round| {
            round.added_percent
        });
        row(
            "… added to each, on average",
            " ns",
            Target::None,
            |round| round.added_ns,
        );
        row(
            "… between windows: slowdown",
            "%",
            Target::Nothing,
            |round| round.typical_percent,
        );
        row(
            "… overhead shown, of that measured",
            "×",
            Target::SHOWN,
            |round| round.shown_over_measured,
        );
    }
}

/// The watched run lies between two bare ones.
fn measure(bed: &Bed, workload: &str, step: &str) -> Round {
    let [mut app, mut twin] = [(); 2].map(|()| bed.workload(workload).ready());
    let mut run = |app: &mut _, ms| take_turns([app, &mut twin], step, ms);
    run(&mut app, 300);
    let before = run(&mut app, 500);
    let ([watched, control], report) = bed.observe(&mut app, &[], |app| run(app, 3000));
    let [first, last] =
        [before, run(&mut app, 500)].map(|[bare, control]| bare.typical_ratio(&control));
    let control = control.scaled(f64::midpoint(first, last));
    let traced = Traced {
        added_ns: watched.added_ns(&control),
        operations: watched.operations(),
        report,
    };
    Round {
        added_ns: traced.added_ns,
        added_percent: 100.0 * traced.added_ns * traced.operations / watched.elapsed_ns,
        typical_percent: 100.0 * (watched.typical_ratio(&control) - 1.0),
        shown_over_measured: traced.shown_over_measured(),
    }
}

pub fn sampled_counts(bed: &Bed) {
    const HOT: [&str; 3] = [
        "hsa_queue_add_write_index_screlease",
        "hsa_queue_load_read_index_scacquire",
        "hsa_signal_store_screlease",
    ];
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("hsa_basic").ready();
        app.step("open");
        // 100,000 dispatches a second, for three seconds.
        let (_, process) = bed.observe(&mut app, &[], |app| {
            app.step("single n=300000 ns=1000 every=10000")
        });
        let truth = app.step("calls");
        let error = |function: &&str| {
            let counted = process["calls"][function]["count"].as_f64().unwrap_or(0.0);
            (counted / figure(&truth["calls"][function]) - 1.0).abs()
        };
        100.0 * HOT.iter().map(error).fold(0.0, f64::max)
    });
    row(
        "Sampled call counts, steady load: worst error",
        "%",
        Target::AtMost(5.0),
        &rounds,
        |percent| *percent,
    );
}
