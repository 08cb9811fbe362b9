//! What the sites of launches cost a CuPy job, beyond the rest of an attach.

use e2e::{Launch, Value};

use super::bed::{Bed, figure};
use super::table::{Target, row};
use super::turns::{Turns, take_turns};

const STEP: &str = "launches ms=2";
const NO_STACKS: [&str; 3] = ["--attach", "--stacks", "none"];

struct Round {
    launch_ns: f64,
    every_walked_ns: f64,
    /// These two are under the default budget.
    added_percent: f64,
    walked_percent: f64,
}

pub fn on_cupy(bed: &Bed) {
    let rounds = bed.each_round(|_| measure(bed));
    let row = |name: &str, unit, target, figure: fn(&Round) -> f64| {
        row(name, unit, target, &rounds, figure)
    };
    let plain = "CuPy under 20 frames, attached with no stacks: a launch";
    row(plain, " ns", Target::None, |it| it.launch_ns);
    let every = "… with every launch walked: added";
    row(every, " ns", Target::AtMost(1000.0), |it| {
        it.every_walked_ns
    });
    let budgeted = "… under the default budget: time added, of that elapsed";
    row(budgeted, "%", Target::AtMost(1.0), |it| it.added_percent);
    row("… launches walked", "%", Target::None, |it| {
        it.walked_percent
    });
}

/// The twin is attached with no stacks throughout.
fn measure(bed: &Bed) -> Round {
    let [mut app, mut twin] =
        [(); 2].map(|()| bed.prepared(bed.machine.cupy("bench_cupy.py")).ready());
    let mut recorder = bed.record(&twin, &NO_STACKS);
    // The first second spends what the budget had saved up.
    let mut run = |arguments: &[&str]| {
        let ([_, turns], report) = bed.observe(&mut app, arguments, |app| {
            [1000, 3000].map(|ms| take_turns([app, &mut twin], STEP, ms))
        });
        (turns, report)
    };
    let ([before, control_before], _) = run(&NO_STACKS);
    let (every, _) = run(&["--attach", "--budget", "100"]);
    let (budgeted, report) = run(&["--attach"]);
    let ([after, control_after], _) = run(&NO_STACKS);
    recorder.interrupt().success();

    let bias =
        (before.typical_ratio(&control_before)).midpoint(after.typical_ratio(&control_after));
    let added_ns = |[own, control]: &[Turns; 2]| own.added_ns(&control.clone().scaled(bias));
    let added_in_all_ns = added_ns(&budgeted) * budgeted[0].operations();
    Round {
        launch_ns: before.each_ns(),
        every_walked_ns: added_ns(&every),
        added_percent: 100.0 * added_in_all_ns / budgeted[0].elapsed_ns,
        walked_percent: 100.0 * (1.0 - passed_over(&report) / figure(&report["dispatches"])),
    }
}

fn passed_over(report: &Value) -> f64 {
    let sites = report["sites"].as_array().into_iter().flatten();
    let kernels = sites.filter_map(|it| it["kernels"].as_array()).flatten();
    kernels.map(|it| figure(&it["inferred"])).sum()
}
