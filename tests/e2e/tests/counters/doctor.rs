//! `doctor` finds the aqlprofile that an attach would load, and no other.

use std::fs;
use std::process::Command;

use e2e::{Launch, Value};

use crate::{aqlprofile, install, machine, without_aqlprofile};

/// The status of the search, and of the counters of the self-test.
fn statuses(doctor: &mut Command) -> Vec<Value> {
    let summary = doctor.args(["--self-test", "--json"]).run().json();
    let checks = summary["checks"].as_array().expect("there are checks");
    let is_of_counters =
        |check: &&Value| check["name"] == "aqlprofile" || check["name"] == "test counters";
    checks
        .iter()
        .filter(is_of_counters)
        .map(|check| check["status"].clone())
        .collect()
}

#[test]
fn one_below_rocm_path_is_found_and_counts() {
    let machine = machine(&["gfx90a"]);
    let prefix = machine.root().join("out");
    fs::create_dir(prefix.join("lib")).unwrap();
    install(&aqlprofile(), &prefix.join("lib"));
    assert_eq!(
        statuses(without_aqlprofile(&machine.hsatop(["doctor"])).env("ROCM_PATH", prefix)),
        ["ok", "ok"]
    );
}

#[test]
fn none_stands_in_for_a_named_one_that_is_missing() {
    let machine = machine(&["gfx90a"]);
    let mut doctor = machine.hsatop(["doctor"]);
    doctor.env("HSATOP_AQLPROFILE", machine.file("missing"));
    assert_eq!(statuses(&mut doctor), ["reduced", "reduced"]);
}
