//! `--timing sampled`: what it costs, and how good its estimates are.

use e2e::{Launch, Value};

use super::bed::{Bed, DEVICE_RINGS, figure};
use super::table::{Target, row};
use super::turns::{Turn, take_turns};

const SAMPLED: [&str; 3] = ["--attach", "--timing", "sampled"];
/// Each kernel of a step of `bench_hip`: its name, how many there are, and how long each runs.
const KERNELS: [(&str, f64, f64); 3] = [
    ("gemm", 1.0, 20_000.0),
    ("reduce", 68.0, 1_000.0),
    ("scale", 231.0, 100.0),
];

pub fn cost_and_error(bed: &Bed) {
    for (rings, environment) in [
        ("host rings", None),
        ("rings on the GPU", Some(DEVICE_RINGS)),
    ] {
        let start = || bed.workload("bench_hip").envs(environment).ready();
        let loads = [
            ("HIP loop", "launches ms=2", "steps"),
            ("300-node graph", "graph ms=2", "graph_steps"),
        ];
        for (name, step, mixed_step) in loads {
            let rounds = bed.each_round(|_| {
                let [mut app, mut twin] = [start(), start()];
                let mut run = |app: &mut _, ms| take_turns([app, &mut twin], step, ms);
                run(&mut app, 200);
                let before = run(&mut app, 400);
                let ([sampled, control], _) = bed.observe(&mut app, &SAMPLED, |app| run(app, 3000));
                // With so small a budget, the median turn has no window.
                let sparing = [&SAMPLED[..], &["--budget", "0.001"]].concat();
                let ([passed, later_control], _) =
                    bed.observe(&mut app, &sparing, |app| run(app, 600));
                let [first, last] = [before, run(&mut app, 400)]
                    .map(|[bare, control]| bare.typical_ratio(&control));
                let added_ns = sampled.added_ns(&control.scaled(f64::midpoint(first, last)));
                let added = added_ns * sampled.operations() / sampled.elapsed_ns;
                let typical = passed.typical_ratio(&later_control) / last - 1.0;
                [added, typical].map(|share| 100.0 * share)
            });
            let name = format!("Sampled, {name}, {rings}: time added, of that elapsed");
            row(&name, "%", Target::AtMost(1.0), &rounds, |it| it[0]);
            let name = "… between windows: slowdown";
            row(name, "%", Target::Nothing, &rounds, |it| it[1]);

            // One long run takes the place of rounds.
            let step = format!("{mixed_step} ms=15000");
            let (turn, report) = bed.observe(&mut start(), &SAMPLED, |app| Turn::of(app, &step));
            let errors = KERNELS.map(|kernel| error_percent(&report, kernel, turn.operations));
            let name = "… worst error of a kernel's count or total, after 15 s";
            row(name, "%", Target::AtMost(5.0), &[errors], |errors| {
                errors.iter().copied().fold(0.0, f64::max)
            });
        }
    }
}

fn error_percent(report: &Value, (name, each_step, ns): (&str, f64, f64), launched: f64) -> f64 {
    let count = launched * each_step / KERNELS.iter().map(|it| it.1).sum::<f64>();
    let mut kernels = report["kernels"].as_array().into_iter().flatten();
    let Some(kernel) = kernels.find(|it| it["name"].to_string().contains(name)) else {
        return 100.0;
    };
    let error = |field, truth: f64| (figure(&kernel[field]) / truth - 1.0).abs();
    100.0 * error("count", count).max(error("total_ns", count * ns))
}
