//! The demo shows its four jobs, and only them, each for what it is.
#![cfg(test)]

use std::collections::BTreeMap;
use std::process::Command;

use e2e::{Launch, Terminal, Value};
use signal_hook::consts::SIGINT;

fn demo() -> Command {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_rig"));
    demo.arg("demo").env("HSATOP_BIN", e2e::hsatop_path());
    demo
}

/// The kinds of finding of each process, by its name.
fn findings(frame: &Value) -> BTreeMap<&str, Vec<&str>> {
    let processes = frame["processes"].as_array().unwrap().iter();
    processes
        .map(|process| {
            let findings = process["findings"].as_array().unwrap().iter();
            (
                process["comm"].as_str().unwrap(),
                findings
                    .map(|finding| finding["kind"].as_str().unwrap())
                    .collect(),
            )
        })
        .collect()
}

#[test]
fn each_job_is_named_for_what_ails_it() {
    let mut demo = demo().arg("--json").start();
    let expected = [
        ("finetune", "stalled"),
        ("serve", "growing"),
        ("decode", "launch-bound"),
        ("train", "gpu-bound"),
    ];
    let frame = demo.json_until("every finding", |frame| {
        let found = findings(frame);
        expected
            .iter()
            .all(|(job, kind)| found.get(job).is_some_and(|kinds| kinds.contains(kind)))
    });
    let found = findings(&frame);
    assert_eq!(found.len(), 4);
    for (culprit, alarm) in &expected[..2] {
        assert!(
            found
                .iter()
                .all(|(job, kinds)| job == culprit || !kinds.contains(alarm)),
            "{found:?}"
        );
    }
    assert_eq!(frame["gpus"].as_array().unwrap().len(), 2);
    demo.signal_group(SIGINT);
    demo.wait().success();
}

#[test]
fn the_first_screen_has_every_job_and_says_that_the_gpus_are_simulated() {
    let terminal = Terminal::open(&demo(), 80, 24);
    let words = [
        "demo: simulated GPUs",
        "train",
        "finetune",
        "serve",
        "decode",
    ];
    terminal.wait_until("the jobs", |screen| {
        words.iter().all(|word| screen.contains(word))
    });
    let line = e2e::line_with("python/finetune.py", "gpu.synchronize()");
    terminal.wait_until("the Python job's line", |screen| screen.contains(&line));
    terminal.press(&["q"]);
    assert_eq!(terminal.wait_for_exit(), 0);
}
