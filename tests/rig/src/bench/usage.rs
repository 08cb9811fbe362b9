//! What a running process uses of the machine.

use std::time::{Duration, Instant};
use std::{fs, thread};

/// Over all of its threads.
pub fn cpu_ns(pid: &str) -> f64 {
    entries(pid, "task")
        .filter_map(|task| field(&format!("{task}/schedstat"), ""))
        .sum()
}

/// How long its main thread has been ready to run, and not running.
pub fn waited_for_core_ns(pid: &str) -> f64 {
    let figures = fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap_or_default();
    let waited = figures.split(' ').nth(1).and_then(|it| it.parse().ok());
    waited.expect("the process is running")
}

/// Of one core, during the coming `window`.
pub fn cpu_percent(pid: &str, window: Duration) -> f64 {
    let (before_ns, start) = (cpu_ns(pid), Instant::now());
    thread::sleep(window);
    100.0 * (cpu_ns(pid) - before_ns) / start.elapsed().as_nanos() as f64
}

/// All of its threads have, so that its parent can have its status.
pub fn has_ended(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.is_empty() || status.contains("(zombie)") && status.contains("Threads:\t1\n")
}

/// A size in its `status`, such as `VmRSS:`.
pub fn status_bytes(pid: &str, key: &str) -> f64 {
    1024.0 * field(&format!("/proc/{pid}/status"), key).expect("the process is running")
}

/// Linux's memory in its eBPF maps, each counted once.
pub fn map_bytes(pid: &str) -> f64 {
    let map = |info: String| field(&info, "map_id:").zip(field(&info, "memlock:"));
    let mut maps: Vec<_> = entries(pid, "fdinfo").filter_map(map).collect();
    maps.sort_by(|a, b| a.0.total_cmp(&b.0));
    maps.dedup_by_key(|(id, _)| *id);
    maps.iter().map(|(_, bytes)| bytes).sum()
}

fn entries(pid: &str, directory: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/{directory}"));
    (entries.into_iter().flatten())
        .flatten()
        .map(|entry| entry.path().display().to_string())
}

/// The first number of the first line that starts with `key`.
fn field(path: &str, key: &str) -> Option<f64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(key))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
