//! The machine that is measured, simulated or real, and the ways of running on it.

use std::process::Command;

use e2e::{Launch, Machine, Process, Rocm, Value, number, process_in};

/// Has ROCr put each queue's ring in GPU memory.
pub const DEVICE_RINGS: (&str, &str) = ("HSA_ALLOCATE_QUEUE_DEV_MEM", "1");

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
            machine: Machine::new(Rocm::V7, &gfx),
            is_hardware,
            rounds,
        }
    }

    /// The same, with its own copy of the runtime.
    pub fn another(&self) -> Self {
        let gfx: Vec<&str> = self.machine.gpus.iter().map(|gpu| gpu.model.gfx).collect();
        Self {
            machine: Machine::new(Rocm::V7, &gfx),
            ..*self
        }
    }

    /// For a program that would use them all.
    pub fn with_one_gpu(&self) -> Self {
        Self {
            machine: Machine::new(Rocm::V7, &[self.machine.gpus[0].model.gfx]),
            ..*self
        }
    }

    /// Takes one figure, or several, once a round.
    pub fn each_round<T>(&self, measure: impl FnMut(usize) -> T) -> Vec<T> {
        (0..self.rounds).map(measure).collect()
    }

    pub fn workload(&self, name: &str) -> Command {
        self.prepared(self.machine.workload(name))
    }

    /// Any command of the machine's, made fit to be measured.
    pub fn prepared(&self, mut command: Command) -> Command {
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

    pub fn recording(&self, app: &Process) -> String {
        self.machine.file(&format!("{}.hsatop", app.pid()))
    }

    pub fn recorder(&self, app: &Process, arguments: &[&str]) -> Command {
        let (file, pid) = (self.recording(app), app.pid_text());
        self.hsatop(&[&["record", "--force", "-o", &file, "-p", &pid], arguments].concat())
    }

    /// Returns once hsatop is recording `app`.
    pub fn record(&self, app: &Process, arguments: &[&str]) -> Process {
        let mut recorder = self.recorder(app, arguments).start();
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
        let recorder = self.record(app, arguments);
        (work(app), self.report(recorder, app))
    }

    /// Ends a recording, and gives what it says of `app`.
    pub fn report(&self, mut recorder: Process, app: &Process) -> Value {
        recorder.interrupt().success();
        let report = e2e::hsatop(["report", "--json", &self.recording(app)])
            .run()
            .json();
        process_in(&report, app.pid())
            .expect("the report has the process")
            .clone()
    }
}

#[track_caller]
pub fn figure(value: &Value) -> f64 {
    number(value) as f64
}
