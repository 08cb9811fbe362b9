//! What it costs to time one dispatch: by the vendor's way, and by hsatop's.

use std::fs;

use e2e::{Launch, Process};

use super::bed::Bed;
use super::table::{Target, row};
use super::turns::{Traced, Turns, dispatch_checks, take_turns};

/// 256,000 dispatches a second, which every tracer here can keep up with.
const STEP: &str = "dispatches ms=10 every=2000000";
const BASELINE_RECORD_BYTES: f64 = 32.0;

struct Round {
    baseline_ns: f64,
    polling_ns: f64,
    attached: Traced,
}

pub fn beside_intercept_queues(bed: &Bed) {
    let rounds = bed.each_round(|_| measure(bed));
    let row =
        |name, unit, target, figure: fn(&Round) -> f64| row(name, unit, target, &rounds, figure);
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
        |round| round.attached.added_ns,
    );
    row("… of the baseline's", "×", Target::AtMost(0.2), |round| {
        round.attached.added_ns / round.baseline_ns
    });
    row(
        "… of the polling baseline's",
        "×",
        Target::AtMost(0.5),
        |round| round.attached.added_ns / round.polling_ns,
    );
    dispatch_checks(&rounds, |round| &round.attached);
}

fn measure(bed: &Bed) -> Round {
    let [mut bare, mut app] = [(); 2].map(|()| bed.workload("bench_hsa").ready());
    let mut baseline = Baseline::start(bed, "handler", &[]);
    let mut polling = Baseline::start(bed, "poll", &[("BASELINE_POLL", "1")]);
    let work = |app: &mut Process| {
        [400, 2000].map(|ms| {
            take_turns(
                [&mut bare, &mut baseline.app, &mut polling.app, app],
                STEP,
                ms,
            )
        })
    };
    let ([[.., first], [bare, handled, polled, attached]], report) =
        bed.observe(&mut app, &["--attach"], work);
    Round {
        baseline_ns: baseline.finish(&handled).added_ns(&bare),
        polling_ns: polling.finish(&polled).added_ns(&bare),
        attached: Traced {
            added_ns: attached.added_ns(&bare),
            operations: first.operations() + attached.operations(),
            report,
        },
    }
}

struct Baseline {
    app: Process,
    output: String,
}

impl Baseline {
    fn start(bed: &Bed, name: &str, environment: &[(&str, &str)]) -> Self {
        let output = bed.machine.file(name);
        let mut command = bed.workload("bench_hsa");
        command
            .env("HSA_TOOLS_LIB", bed.machine.program("baseline_tracer"))
            .env("BASELINE_OUTPUT", &output);
        let app = command.envs(environment.iter().copied()).ready();
        Self { app, output }
    }

    /// Checks that it really timed these.
    fn finish(mut self, turns: &Turns) -> &Turns {
        self.app.finish();
        let bytes = fs::metadata(self.output).map_or(0, |file| file.len());
        let (records, wanted) = (bytes as f64 / BASELINE_RECORD_BYTES, turns.operations());
        assert!(
            records >= wanted,
            "the baseline timed {records} of {wanted}"
        );
        turns
    }
}
