//! Jobs on many hosts, by ssh and by Slurm.
#![cfg(test)]

mod collectives;
mod fleet;
mod hosts;
mod job;
mod one_host;

use e2e::{Cluster, Launch, Value};

/// With a short limit, as the tests' hangs do not end by themselves.
fn diagnose(cluster: &Cluster, hosts: &[&str]) -> Value {
    let mut diagnose = cluster.hsatop(&["diagnose", "--json", "--stall-after", "1"]);
    diagnose.args(hosts).run().json()
}

fn host<'a>(frame: &'a Value, name: &str) -> &'a Value {
    let mut hosts = frame["hosts"].as_array().unwrap().iter();
    hosts.find(|it| it["name"] == name).unwrap()
}

#[track_caller]
fn assert_has(text: &Value, parts: &[&str]) {
    for part in parts {
        assert!(
            text.as_str().unwrap().contains(part),
            "no {part:?} in {text}"
        );
    }
}
