//! From a thread, a kernel, an allocation or a pause to the user's own line.
#![cfg(test)]

mod harmless;
mod outside;
mod planted;
mod sites;
mod views;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use e2e::{Launch, Machine, Process, Recorder, Recording, Rocm, Value, json, number, repository};

const JOB: &str = "python/lines_job.py";
const RELEASES: [&str; 6] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];
/// Enough for every launch to be walked.
const UNSAMPLED: [&str; 2] = ["--budget", "100"];

fn machine() -> Machine {
    Machine::new(Rocm::V7, &["gfx942"])
}

fn prefix(release: &str) -> PathBuf {
    let prefix = repository().join(format!(".cache/python-{release}"));
    prefix.canonicalize().expect("run `cargo xtask setup`")
}

/// On conda-forge's build of this release.
fn job_on(machine: &Machine, release: &str) -> Command {
    job_run_by(machine, prefix(release).join("bin/python"))
}

/// On Debian's 3.14.
fn job(machine: &Machine) -> Command {
    job_run_by(machine, "/usr/bin/python3".into())
}

fn job_run_by(machine: &Machine, interpreter: PathBuf) -> Command {
    let mut job = machine.script(interpreter, "lines_job.py");
    job.arg(machine.program("lines_library"));
    job
}

/// The job's line with this comment, as hsatop words it.
fn line(comment: &str, function: &str) -> String {
    let place = e2e::line_with(JOB, &format!("# {comment}"));
    format!("{place} in {function}")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The file, the function and the line of each.
fn python_frames(stack: &Value) -> Value {
    let frames = items(&stack["frames"]).iter();
    let python = frames.filter(|frame| frame["language"] == "python");
    Value::from_iter(python.map(|it| json!([it["file"], it["function"], it["line"]])))
}

/// The site of each dispatch, in their order.
fn sites_of_dispatches(recording: &Recording) -> Vec<&Value> {
    let sites = recording.of_type("site").into_iter();
    let sites: BTreeMap<_, _> = sites.map(|it| (number(&it["id"]), it)).collect();
    let dispatches = recording.dispatches().into_iter();
    dispatches.map(|it| sites[&number(&it["site"])]).collect()
}

fn site<'a>(process: &'a Value, id: &Value) -> &'a Value {
    let mut sites = items(&process["sites"]).iter();
    sites.find(|it| it["id"] == *id).unwrap_or(&Value::Null)
}

fn finding<'a>(process: &'a Value, kind: &str) -> &'a str {
    let found = items(&process["findings"])
        .iter()
        .find(|it| it["kind"] == kind);
    found.and_then(|it| it["text"].as_str()).unwrap_or_default()
}

/// Returns once it shows the job, attached if that is asked for.
fn watch(machine: &Machine, job: &Process, options: &[&str]) -> Process {
    let mut hsatop = machine.hsatop(["--json", "-d", "0.2", "--stall-after", "0.5", "-p"]);
    let mut hsatop = hsatop.arg(job.pid_text()).args(options).start();
    hsatop.process_until(job.pid(), "the job", |it| {
        it["attached"] == options.contains(&"--attach") && it["coverage"]["allocations"] == true
    });
    hsatop
}

/// The first `stacks --json` of these processes that `accepts`.
#[track_caller]
fn stacks_when(jobs: &[&Process], accepts: impl Fn(&Value) -> bool) -> Value {
    e2e::wait_for("their stacks", || {
        let mut stacks = e2e::hsatop(["stacks", "--json"]);
        Some(
            stacks
                .args(jobs.iter().map(|it| it.pid_text()))
                .run()
                .json(),
        )
        .filter(&accepts)
    })
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text}");
}
