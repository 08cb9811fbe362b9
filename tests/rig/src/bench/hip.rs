//! What attaching costs a HIP program, and what is left of that after a detach.

use e2e::Launch;

use super::bed::Bed;
use super::table::{Target, row};
use super::turns::{Traced, dispatch_checks, take_turns};

struct Round {
    bare_ns: f64,
    attached: Traced,
    detached_percent: f64,
}

pub fn attached_and_after(bed: &Bed) {
    for (name, step) in [
        ("launch-bound HIP loop", "launches ms=2"),
        ("300-node graph", "graph ms=2"),
    ] {
        let rounds = bed.each_round(|_| measure(bed, step));
        let row = |name: &str, unit, target, figure: fn(&Round) -> f64| {
            row(name, unit, target, &rounds, figure)
        };
        let untraced = format!("Untraced, {name}: a launch");
        row(&untraced, " ns", Target::None, |round| round.bare_ns);
        row("… attached: added", " ns", Target::None, |round| {
            round.attached.added_ns
        });
        row(
            "… attached: slowdown",
            "%",
            Target::AtMost(10.0),
            |round| 100.0 * round.attached.added_ns / round.bare_ns,
        );
        dispatch_checks(&rounds, |round| &round.attached);
        row("… after detach: slowdown", "%", Target::Nothing, |round| {
            round.detached_percent
        });
    }
}

fn measure(bed: &Bed, step: &str) -> Round {
    let [mut app, mut twin] = [(); 2].map(|()| bed.workload("bench_hip").ready());
    let mut settled = |app: &mut _| [300, 700].map(|ms| take_turns([app, &mut twin], step, ms));
    let [_, [bare, control]] = settled(&mut app);
    let bias = bare.typical_ratio(&control);
    let ([[first, _], [attached, control]], report) =
        bed.observe(&mut app, &["--attach"], &mut settled);
    let control = control.scaled(bias);
    let [_, [detached, later_control]] = settled(&mut app);
    Round {
        bare_ns: control.each_ns(),
        attached: Traced {
            added_ns: attached.added_ns(&control),
            operations: first.operations() + attached.operations(),
            report,
        },
        detached_percent: 100.0 * (detached.typical_ratio(&later_control) / bias - 1.0),
    }
}
