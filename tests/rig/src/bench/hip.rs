//! What attaching costs a HIP program, and what is left of that after a detach.

use e2e::Launch;

use super::bed::{Bed, DEVICE_RINGS, figure};
use super::table::{Target, row};
use super::turns::{Traced, dispatch_checks, take_turns};

struct Round {
    bare_ns: f64,
    attached: Traced,
    detached_percent: f64,
}

const LOADS: [(&str, &str); 2] = [
    ("launch-bound HIP loop", "launches ms=2"),
    ("300-node graph", "graph ms=2"),
];

pub fn attached_and_after(bed: &Bed) {
    for ((name, step), most_percent) in LOADS.into_iter().zip([5.0, 10.0]) {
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
            Target::AtMost(most_percent),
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

pub fn beside_activity_records(bed: &Bed) {
    for (name, step) in LOADS {
        let rounds = bed.each_round(|_| {
            let start = |()| bed.workload("bench_hip").envs([DEVICE_RINGS]).ready();
            let [mut app, mut bare, mut baseline] = [(); 3].map(start);
            baseline.step("collect_activity");
            let work = |app: &mut _| {
                [300, 1000].map(|ms| take_turns([app, &mut bare, &mut baseline], step, ms))
            };
            let ([[first, ..], [attached, bare, collected]], report) =
                bed.observe(&mut app, &["--attach"], work);
            let activities = figure(&baseline.step("collect_activity")["activities"]);
            assert!(
                activities >= collected.operations(),
                "the baseline missed some"
            );
            let traced = Traced {
                added_ns: attached.added_ns(&bare),
                operations: first.operations() + attached.operations(),
                report,
            };
            (traced, bare.each_ns(), collected.added_ns(&bare))
        });
        let untraced = format!("Untraced, {name} with rings on the GPU: a launch");
        row(&untraced, " ns", Target::None, &rounds, |it| it.1);
        let name = "… HIP's activity records alone: added";
        row(name, " ns", Target::None, &rounds, |it| it.2);
        row("… attached: added", " ns", Target::None, &rounds, |it| {
            it.0.added_ns
        });
        let name = "… attached: a launch, of one with activity records";
        row(
            name,
            "×",
            Target::AtMost(1.1),
            &rounds,
            |(traced, bare_ns, baseline_ns)| (bare_ns + traced.added_ns) / (bare_ns + baseline_ns),
        );
        dispatch_checks(&rounds, |round| &round.0);
    }
}
