//! PC sampling, thread trace and streaming counters, on the real ROCr and aqlprofile of ROCm 7.2.4.

#![cfg(test)]

mod input_files;
mod refusals;
mod safety;
mod sampling;
mod streams;
mod traces;
mod views;

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use e2e::{Kernel, Launch, Machine, Process, Recording, Rocm, Value};

const SAMPLING: &str = "--pc-sampling";
const TRACE: &str = "--thread-trace --counters-any-queue";
const STREAM: &str = "--stream-counters SQ_WAVES,SQ_INSTS_VALU --stream-interval 65504";

/// A job that was running before hsatop came.
struct Job {
    app: Process,
    kernel: Kernel,
    machine: Machine,
}

impl Job {
    fn on(gfx: &str, gpu_options: &str) -> Self {
        Self::in_machine(Machine::new(Rocm::V7, &[gfx]), gpu_options)
    }

    fn in_machine(machine: Machine, gpu_options: &str) -> Self {
        let mut workload = machine.workload("inspected");
        let kernel = Kernel::install(&machine);
        let mut app = workload
            .gpu_options(gpu_options)
            .in_root(Rocm::V7.root().as_deref())
            .ready();
        app.step("run");
        Self {
            app,
            kernel,
            machine,
        }
    }

    /// In the root that has comgr.
    fn hsatop(&self, arguments: &str) -> Command {
        let mut hsatop = self.machine.hsatop(arguments.split_whitespace());
        hsatop.in_root(Rocm::V7.root().as_deref());
        hsatop
    }

    fn path(&self) -> String {
        self.machine.file("inside.hsatop")
    }

    fn recorder(&self, options: &str) -> Command {
        self.hsatop(&format!(
            "record --force -o {} -p {} {options}",
            self.path(),
            self.app.pid()
        ))
    }

    fn record(&self, options: &str) -> Process {
        let mut recorder = self.recorder(options).start();
        recorder.wait_for_stderr("recording");
        recorder
    }

    fn stop(&self, mut recorder: Process) -> Recording {
        Recording::left_by(recorder.interrupt(), self.path())
    }

    fn is_capturing(&self) -> bool {
        (self.machine).status(self.app.pid(), |it| it.gpus[0].is_capturing.load(Relaxed))
    }

    /// While the recorder still runs.
    fn has_recorded(&self, event: &str) -> bool {
        let dump = e2e::hsatop(["dump", &self.path()]).run();
        dump.stdout.contains(&format!(" {event} "))
    }

    fn await_capture(&self) {
        e2e::wait_until("the capture to begin", || self.is_capturing());
    }

    /// Runs `step` until the recorder has the traces of `--count`.
    fn trace_with(&mut self, mut recorder: Process, step: &str) -> Recording {
        e2e::wait_until("the traces", || {
            self.app.step(step);
            !recorder.is_running()
        });
        Recording::left_by(recorder.wait(), self.path())
    }

    fn trace(&mut self, options: &str, step: &str) -> Recording {
        self.trace_with(self.record(&format!("{TRACE} --count 1 {options}")), step)
    }

    fn truth(&self, name: &str) -> String {
        String::from_utf8(self.machine.truth(self.app.pid(), name).unwrap_or_default()).unwrap()
    }

    /// The job checks its results and its canaries as it ends.
    fn finish(mut self) {
        assert!(!self.is_capturing());
        self.app.finish().success();
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array()
        .unwrap_or_else(|| panic!("{list} is no list"))
}

fn kernel_in(snapshot: &Value) -> &Value {
    let kernels = items(&snapshot["processes"][0]["kernels"]);
    kernels
        .iter()
        .find(|it| it["name"] == "iterate")
        .unwrap_or_else(|| panic!("{snapshot}"))
}
