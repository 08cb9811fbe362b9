//! The race between a starting process and its probes, while the whole machine is watched.

use std::thread;
use std::time::Duration;

use e2e::{Launch, Process, process_in};

use super::bed::Bed;
use super::table::{Target, row};

const STARTS: usize = 16;
/// Linux places a probe sooner if it has only just placed or removed one.
const REST: Duration = Duration::from_millis(300);

pub fn races(bed: &Bed) {
    for (workload, name) in [("hip_basic", "HIP job"), ("hsa_basic", "bare HSA program")] {
        for together in [1, 8] {
            let rounds = bed.each_round(|_| percent_seen(bed, workload, together));
            let target = match (workload, together) {
                ("hip_basic", 1) => Target::AtLeast(90.0),
                _ => Target::None,
            };
            let name = format!("Seen from its start: a {name}, {together} at a time");
            row(&name, "%", target, &rounds, |percent| *percent);
        }
    }
}

fn percent_seen(bed: &Bed, workload: &str, together: usize) -> f64 {
    let mut hsatop = bed.hsatop(&["--json", "-d", "0.2"]).start();
    hsatop.json();
    let mut seen = 0;
    for _ in 0..STARTS / together {
        let mut commands = Vec::from_iter((0..together).map(|_| bed.workload(workload)));
        thread::sleep(REST);
        let mut apps: Vec<Process> = commands.iter_mut().map(Launch::start).collect();
        apps.iter_mut().for_each(|app| drop(app.json()));
        apps.iter_mut().for_each(|app| drop(app.finish().success()));
        let frame = hsatop.json_until("their ends", |frame| {
            let has_ended = |app: &Process| process_in(frame, app.pid())?["ended_ns"].as_u64();
            apps.iter().all(|app| has_ended(app).is_some())
        });
        let entries = apps.iter().filter_map(|app| process_in(&frame, app.pid()));
        seen += entries
            .filter(|it| it["coverage"]["from_start"] == true)
            .count();
    }
    100.0 * seen as f64 / STARTS as f64
}
