//! hsatop's own events: where it runs, its clocks, and the end of each interval.

use std::time::Duration;

use rustix::time::ClockId;

use super::{Scope, SourceConfig};
use hsatop_event::{ClockPair, Clocks, Event, Host, Kind, Tick};
use hsatop_system::clock;

/// Long enough for rates to mean something, and short enough to feel immediate.
const FIRST_INTERVAL: Duration = Duration::from_millis(120);
/// Clocks are reported again once they have moved apart by this much more than their error.
const DRIFT_NS: u64 = 1000;

#[derive(Debug)]
pub(super) struct Intervals {
    interval_ns: u64,
    interval_ends_ns: u64,
    clocks: Clocks,
    last_tick_ns: u64,
    cpu_ns: u64,
}

impl Intervals {
    pub fn start(
        interval: Duration,
        scope: &Scope,
        config: &SourceConfig,
        events: &mut Vec<Event>,
    ) -> Self {
        let now_ns = clock::now_ns();
        let system = rustix::system::uname();
        let own_name = || system.nodename().to_string_lossy().into_owned();
        let host = Host {
            hostname: config.hostname.clone().unwrap_or_else(own_name),
            kernel_release: system.release().to_string_lossy().into_owned(),
            hsatop_version: env!("CARGO_PKG_VERSION").to_owned(),
            title: config.title.clone(),
            stall_after_ns: config.stall_after.as_nanos() as u64,
            sees_whole_jobs: scope.pids.is_empty() || scope.is_whole_job,
        };
        let clocks = clock::correlate();
        events.push(Event::of_machine(now_ns, Kind::Host(Box::new(host))));
        events.push(Event::of_machine(now_ns, Kind::Clocks(clocks)));
        Self {
            interval_ns: interval.as_nanos() as u64,
            interval_ends_ns: u64::MAX,
            clocks,
            last_tick_ns: now_ns,
            cpu_ns: clock::read_ns(ClockId::ProcessCPUTime),
        }
    }

    pub fn begin_first_interval(&mut self) {
        let length_ns = self.interval_ns.min(FIRST_INTERVAL.as_nanos() as u64);
        self.interval_ends_ns = clock::now_ns() + length_ns;
    }

    pub fn interval_ends_ns(&self) -> u64 {
        self.interval_ends_ns
    }

    pub fn end_interval(&mut self, events: &mut Vec<Event>) {
        let now_ns = clock::now_ns();
        // After a suspension, the intervals that were missed are not made up for.
        let on_schedule = self.interval_ends_ns.saturating_add(self.interval_ns);
        self.interval_ends_ns = on_schedule.max(now_ns + self.interval_ns / 2);

        let clocks = clock::correlate();
        if has_drifted(&self.clocks, &clocks) {
            self.clocks = clocks;
            events.push(Event::of_machine(now_ns, Kind::Clocks(clocks)));
        }
        events.push(Event::of_machine(now_ns, Kind::Tick(self.own_cost(now_ns))));
    }

    fn own_cost(&mut self, now_ns: u64) -> Tick {
        let cpu_ns = clock::read_ns(ClockId::ProcessCPUTime);
        let used_ns = cpu_ns - std::mem::replace(&mut self.cpu_ns, cpu_ns);
        let elapsed_ns = now_ns - std::mem::replace(&mut self.last_tick_ns, now_ns);
        let pages = procfs::process::Process::myself().and_then(|own| own.statm());
        Tick {
            began_unseen: false,
            own_cpu: Some(used_ns as f64 / elapsed_ns.max(1) as f64),
            own_rss_bytes: pages.ok().map(|pages| pages.resident * procfs::page_size()),
        }
    }
}

/// The coarse clocks follow these.
fn has_drifted(before: &Clocks, now: &Clocks) -> bool {
    let moved = |before: ClockPair, now: ClockPair| {
        let off_ns = before.convert(now.boottime_ns).abs_diff(now.other_ns);
        off_ns > before.error_ns + now.error_ns + DRIFT_NS
    };
    moved(before.realtime, now.realtime)
        || moved(before.monotonic, now.monotonic)
        || moved(before.monotonic_raw, now.monotonic_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_move_beyond_the_error_is_drift() {
        let at = |boottime_ns, other_ns| Clocks {
            realtime: ClockPair {
                boottime_ns,
                other_ns,
                error_ns: 100,
            },
            ..Clocks::default()
        };
        assert!(!has_drifted(&at(0, 50_000), &at(10_000, 61_200)));
        assert!(has_drifted(&at(0, 50_000), &at(10_000, 61_201)));
        assert!(has_drifted(&at(0, 50_000), &at(10_000, 40_000)));
    }
}
