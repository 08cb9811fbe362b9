//! The machine that is measured, simulated or real, and the ways of running on it.

use std::process::Command;

use e2e::{Launch, Machine, Process, Rocm, Value, number, process_in};

pub struct Bed {
    /// On hardware it supplies only the runtime and the workloads.
    pub machine: Machine,
    pub is_hardware: bool,
    pub rounds: usize,
}

impl Bed {
    pub fn new(hardware: &[String], rounds: usize) -> Self {
        let is_hardware = !hardware.is_empty();
        let gfx = if is_hardware {
            hardware.iter().map(String::as_str).collect()
        } else {
            vec!["gfx90a"; 8]
        };
        Self {
            machine: Machine::new(Rocm::V6, &gfx),
            is_hardware,
            rounds,
        }
    }

    /// Takes one figure, or several, once a round.
    pub fn each_round<T>(&self, measure: impl FnMut(usize) -> T) -> Vec<T> {
        (0..self.rounds).map(measure).collect()
    }

    pub fn workload(&self, name: &str) -> Command {
        let mut command = self.machine.workload(name);
        if self.is_hardware {
            command.env_remove("LD_PRELOAD");
        }
        command.gpu_options("no-log");
        command
    }

    pub fn hsatop(&self, arguments: &[&str]) -> Command {
        if self.is_hardware {
            e2e::hsatop(arguments)
        } else {
            self.machine.hsatop(arguments)
        }
    }

    pub fn recording(&self) -> String {
        self.machine.file("recording")
    }

    /// Returns once hsatop is recording `app`.
    pub fn record(&self, app: &Process, arguments: &[&str]) -> Process {
        let mut command = self.hsatop(&[
            "record",
            "--force",
            "-o",
            &self.recording(),
            "-p",
            &app.pid_text(),
        ]);
        let mut recorder = command.args(arguments).start();
        recorder.wait_for_stderr("recording");
        recorder
    }

    /// Runs `work` while hsatop records, and also returns what it reports of the process.
    pub fn observe<T>(
        &self,
        app: &mut Process,
        arguments: &[&str],
        work: impl FnOnce(&mut Process) -> T,
    ) -> (T, Value) {
        let mut recorder = self.record(app, arguments);
        let outcome = work(app);
        recorder.interrupt().success();
        (outcome, self.report(app))
    }

    /// What the last recording says of `app`.
    pub fn report(&self, app: &Process) -> Value {
        let report = e2e::hsatop(["report", "--json", &self.recording()])
            .run()
            .json();
        process_in(&report, app.pid())
            .expect("the report has the process")
            .clone()
    }
}

/// What a step of `workloads/bench.h` measured.
#[derive(Clone, Copy)]
pub struct Cost {
    pub operations: f64,
    pub each_ns: f64,
}

impl Cost {
    pub fn of(app: &mut Process, step: &str) -> Self {
        let reply = app.step(step);
        let operations = figure(&reply["operations"]);
        Self {
            operations,
            each_ns: figure(&reply["cpu_ns"]) / operations,
        }
    }

    /// Nanoseconds an operation, beyond `bare`.
    pub fn added_ns(self, bare: Self) -> f64 {
        self.each_ns - bare.each_ns
    }

    pub fn percent_over(self, bare: Self) -> f64 {
        100.0 * self.added_ns(bare) / bare.each_ns
    }

    /// The time that hsatop says it added, as a multiple of that measured.
    pub fn shown_over_measured(self, bare: Self, process: &Value) -> f64 {
        figure(&process["overhead_ns"]) / (self.operations * self.added_ns(bare))
    }

    /// The share of these dispatches that hsatop timed, in percent.
    pub fn percent_timed(self, process: &Value) -> f64 {
        100.0 * (figure(&process["dispatches"]) - figure(&process["untimed"])) / self.operations
    }
}

/// A second, untraced copy of a workload. A shared machine's speed drifts by more than the costs
/// being measured, so the two take short turns, and the twin's cost is divided out.
pub struct Twin {
    process: Process,
    step: &'static str,
    usual_ns: f64,
}

impl Twin {
    const APP_TURN_MS: u32 = 45;
    const TWIN_TURN_MS: u32 = 5;

    pub fn start(bed: &Bed, workload: &str, step: &'static str) -> Self {
        let mut process = bed.workload(workload).ready();
        let usual_ns =
            [100, 200].map(|ms| Cost::of(&mut process, &format!("{step} ms={ms}")))[1].each_ns;
        Self {
            process,
            step,
            usual_ns,
        }
    }

    /// What the step costs `app` over about `ms`, at the machine's usual speed.
    pub fn cost_of(&mut self, app: &mut Process, ms: u32) -> Cost {
        let (mut operations, mut app_ns, mut twin_ns) = (0.0, 0.0, 0.0);
        for _ in 0..ms / (Self::APP_TURN_MS + Self::TWIN_TURN_MS) {
            let turn = |process, ms| Cost::of(process, &format!("{} ms={ms}", self.step));
            let (cost, control) = (
                turn(&mut *app, Self::APP_TURN_MS),
                turn(&mut self.process, Self::TWIN_TURN_MS),
            );
            operations += cost.operations;
            app_ns += cost.operations * cost.each_ns;
            twin_ns += cost.operations * control.each_ns;
        }
        Cost {
            operations,
            each_ns: self.usual_ns * app_ns / twin_ns,
        }
    }
}

#[track_caller]
pub fn figure(value: &Value) -> f64 {
    number(value) as f64
}
