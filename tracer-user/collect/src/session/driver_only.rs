//! Processes that only the driver tells of: without root, those of other users.

use std::collections::BTreeMap;

use hsatop_event::{Event, Kind, Pid, ProcessExit, ProcessStart};
use hsatop_target::discovery::GpuProcess;
use hsatop_target::{Target, identity};

#[derive(Debug, Default)]
pub struct DriverOnly(BTreeMap<Pid, Target>);

impl DriverOnly {
    pub fn adopt(&mut self, pid: Pid, now_ns: u64, events: &mut Vec<Event>) {
        if !self.0.contains_key(&pid)
            && let Ok(process) = Target::open(pid)
            && process.is_alive()
        {
            let identity = identity::identify(&process);
            let start = Kind::ProcessStart(Box::new(ProcessStart { identity }));
            events.push(Event::of_process(now_ns, pid, start));
            self.0.insert(pid, process);
        }
    }

    /// Adds its processes to those that were found by their runtime, which take precedence.
    pub fn add_to(&mut self, targets: &mut Vec<GpuProcess>, now_ns: u64, events: &mut Vec<Event>) {
        self.0.retain(|&pid, process| {
            if targets.iter().any(|target| target.pid == pid) {
                return false;
            }
            let is_alive = process.is_alive();
            if is_alive {
                targets.push(GpuProcess {
                    pid,
                    ..GpuProcess::default()
                });
            } else {
                let exit = Kind::ProcessExit(ProcessExit { status: None });
                events.push(Event::of_process(now_ns, pid, exit));
            }
            is_alive
        });
    }
}
