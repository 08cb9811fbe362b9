//! How many PC samples hsatop can take, while it times every dispatch.

use std::time::Instant;

use e2e::{Launch, Machine, Rocm};
use gpusim_machine::path::{self, PathStep, StepKind};

use super::bed::{Bed, figure};
use super::table::{Target, row};
use super::usage::{cpu_ns, cpu_percent};

/// On 304 compute units, 1.16 million samples a second.
const OPTIONS: [&str; 3] = ["--pc-sampling", "--pc-interval", "262144"];
const DISPATCHES: f64 = 30_000.0;
const KERNEL_NS: u64 = 100_000;

pub fn speed(bed: &Bed) {
    let machine = Machine::new(Rocm::V7, &["gfx942"]);
    let step = |place: u64| PathStep {
        offset: 4 * place,
        kind: StepKind::Vector,
        stalls: place % 5,
        reason: place % 3,
        lanes: 64 - place,
    };
    path::write(
        machine.root(),
        "iterate",
        &Vec::from_iter((0..40).map(step)),
    )
    .expect("the machine is writable");
    let bed = Bed { machine, ..*bed };
    let rounds = bed.each_round(|_| {
        let mut app = bed.workload("inspected").ready();
        let recorder = bed.record(&app, &OPTIONS);
        let pid = recorder.pid_text();
        let (before_ns, start) = (cpu_ns(&pid), Instant::now());
        app.step(&format!("run n={DISPATCHES} ns={KERNEL_NS} sync=0"));
        let elapsed_ns = start.elapsed().as_nanos() as f64;
        while cpu_percent(&pid, std::time::Duration::from_millis(100)) > 20.0 {}
        let spent_ns = cpu_ns(&pid) - before_ns;
        let process = bed.report(recorder, &app);
        let [samples, lost] = ["samples", "lost"].map(|it| figure(&process["pc_sampling"][0][it]));
        [
            1e3 * samples / elapsed_ns,
            1e3 * samples / spent_ns,
            lost,
            DISPATCHES - figure(&process["dispatches"]),
        ]
    });
    let rows = [
        ("PC samples recorded a second", " M", Target::AtLeast(1.0)),
        ("… a second of one core", " M", Target::AtLeast(1.0)),
        ("… samples lost", "", Target::None),
        ("… dispatches lost", "", Target::AtMost(0.0)),
    ];
    for (place, (name, unit, target)) in rows.into_iter().enumerate() {
        row(name, unit, target, &rounds, |round| round[place]);
    }
}
