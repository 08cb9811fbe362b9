//! hsatop's own use of the machine, and how that grows.

use std::thread;
use std::time::{Duration, Instant};

use e2e::{Launch, Process, Terminal};
use rustix::process::Signal;

use super::bed::Bed;
use super::table::{Target, row};
use super::usage::{cpu_percent, has_ended, map_bytes, status_bytes};

const PROCESSES: usize = 64;

struct Watching {
    first_frame_ms: f64,
    cpu_percent: f64,
    peak_mb: f64,
    maps_mb: f64,
    quit_ms: f64,
}

/// Submits 20 kernels five times a second.
fn light_job(bed: &Bed, number: usize) -> Process {
    let mut app = bed.workload("hsa_basic").ready();
    let gpu = number % bed.machine.gpus.len();
    app.step(&format!("open gpu={gpu}"));
    app.send(&format!(
        "batch gpu={gpu} n=-1 size=20 ns=500000 every=200000000"
    ));
    app
}

pub fn start_and_quit(bed: &Bed) {
    let mut apps = Vec::new();
    let [few, many] = [5, 50].map(|count| {
        apps.extend((apps.len()..count).map(|number| light_job(bed, number)));
        bed.each_round(|_| place_and_remove(bed))
    });
    let rounds = Vec::from_iter(few.into_iter().zip(many));
    let name = "Starting, with all probes placed, and quitting: 50 processes";
    row(name, " ms", Target::None, &rounds, |(_, many)| {
        many.placing_ms + many.quit_ms
    });
    row(
        "… of that for 5",
        "×",
        Target::AtMost(10.0),
        &rounds,
        |(few, many)| (many.placing_ms + many.quit_ms) / (few.placing_ms + few.quit_ms),
    );
}

pub fn many_processes(bed: &Bed) {
    let start = |number| light_job(bed, number);
    let mut apps: Vec<Process> = (0..PROCESSES / 10).map(start).collect();
    let few = watch_machine(bed);
    for count in [8, PROCESSES] {
        apps.extend((apps.len()..count).map(start));
        let rounds = bed.each_round(|_| place_and_remove(bed));
        let name = format!("From the start until {count} running processes have their probes");
        row(&name, " ms", Target::None, &rounds, |round| {
            round.placing_ms
        });
        let name = "… from quitting until they are gone";
        row(name, " ms", Target::None, &rounds, |round| {
            round.removing_ms
        });
    }
    let rounds = bed.each_round(|_| watch_machine(bed));
    let name = format!(
        "TUI, {PROCESSES} processes on {} GPUs: share of a core",
        bed.machine.gpus.len()
    );
    row(&name, "%", Target::AtMost(3.0), &rounds, |round| {
        round.cpu_percent
    });
    row(
        "… of that for a tenth as many",
        "×",
        Target::AtMost(10.0),
        &rounds,
        |round| round.cpu_percent / few.cpu_percent,
    );
    row(
        "… peak resident memory",
        " MB",
        Target::AtMost(64.0),
        &rounds,
        |round| round.peak_mb,
    );
    row(
        "… Linux's memory in eBPF maps",
        " MB",
        Target::None,
        &rounds,
        |round| round.maps_mb,
    );
    row(
        "… first frame with the processes",
        " ms",
        Target::AtMost(300.0),
        &rounds,
        |round| round.first_frame_ms,
    );
    row("… quit", " ms", Target::AtMost(300.0), &rounds, |round| {
        round.quit_ms
    });
}

struct Probing {
    placing_ms: f64,
    quit_ms: f64,
    /// This goes on after the quit.
    removing_ms: f64,
}

fn place_and_remove(bed: &Bed) -> Probing {
    let mut hsatop = bed.hsatop(&["--json"]).start();
    let placing_ms = milliseconds(|| drop(hsatop.json()));
    let await_end = |pid: u32| watch_for(Duration::from_millis(2), || has_ended(&pid.to_string()));
    let keeper = e2e::keeper_of(hsatop.pid());
    let quit_ms = milliseconds(|| {
        hsatop.signal(Signal::INT.as_raw());
        await_end(hsatop.pid());
    });
    let removing_ms = quit_ms + milliseconds(|| await_end(keeper));
    hsatop.wait().success();
    Probing {
        placing_ms,
        quit_ms,
        removing_ms,
    }
}

fn watch_machine(bed: &Bed) -> Watching {
    // The shell holds hsatop back, so that tmux's own start is not counted.
    let held = bed
        .hsatop(&[])
        .under(&["sh", "-c", r#"read _; exec "$@""#, "sh"]);
    let terminal = Terminal::open(&held, 200, 50);
    let pid = terminal.variable("pane_pid");
    let first_frame_ms = milliseconds(|| {
        terminal.press(&["Enter"]);
        watch_for(Duration::from_millis(10), || {
            terminal.screen().contains("hsa_basic")
        });
    });
    // The keeper is nearly idle once every process has its probes.
    thread::sleep(Duration::from_secs(2));
    let keeper = e2e::keeper_of(pid.parse().expect("tmux gives a pid")).to_string();
    watch_for(Duration::ZERO, || {
        cpu_percent(&keeper, Duration::from_secs(1)) < 5.0
    });
    let cpu_percent = cpu_percent(&pid, Duration::from_secs(10));
    let peak_mb = status_bytes(&pid, "VmHWM:") / 1e6;
    let maps_mb = map_bytes(&pid) / 1e6;
    let quit_ms = milliseconds(|| {
        terminal.press(&["q"]);
        watch_for(Duration::from_millis(2), || has_ended(&pid));
    });
    assert_eq!(terminal.wait_for_exit(), 0);
    watch_for(Duration::from_millis(10), || has_ended(&keeper));
    Watching {
        first_frame_ms,
        cpu_percent,
        peak_mb,
        maps_mb,
        quit_ms,
    }
}

pub fn names_and_duration(bed: &Bed) {
    let attach = |names: usize| {
        let mut app = bed.workload("bench_hsa").ready();
        // 100,000 dispatches a second.
        app.send(&format!("dispatches ms=60000 every=5120000 names={names}"));
        let mut hsatop = bed.hsatop(&["attach", &app.pid_text(), "--json"]).start();
        hsatop.json_until("every name", |frame| {
            frame["processes"][0]["kernels"]
                .as_array()
                .is_some_and(|kernels| kernels.len() == names)
        });
        (app, hsatop)
    };
    let cpu_for = |names| {
        let (_app, hsatop) = attach(names);
        cpu_percent(&hsatop.pid_text(), Duration::from_secs(1))
    };
    let rounds = bed.each_round(|_| cpu_for(1000) / cpu_for(100));
    row(
        "Attached, 1,000 kernel names against 100: CPU time",
        "×",
        Target::AtMost(10.0),
        &rounds,
        |ratio| *ratio,
    );

    // One long run takes the place of rounds.
    let (_app, hsatop) = attach(100);
    let pid = hsatop.pid_text();
    let tenth = |_| {
        (
            cpu_percent(&pid, Duration::from_secs(3)),
            status_bytes(&pid, "VmRSS:"),
        )
    };
    let run = [(0..10).map(tenth).collect::<Vec<_>>()];
    row(
        "Attached, 30 s against the first 3: CPU time",
        "×",
        Target::AtMost(11.0),
        &run,
        |tenths| tenths.iter().map(|tenth| tenth.0).sum::<f64>() / tenths[0].0,
    );
    row(
        "… resident memory",
        "×",
        Target::AtMost(1.1),
        &run,
        |tenths| tenths[9].1 / tenths[0].1,
    );
}

/// At a steady pace, where a test would look ever more rarely.
fn watch_for(pause: Duration, has_come: impl Fn() -> bool) {
    let start = Instant::now();
    while !has_come() {
        assert!(start.elapsed().as_secs() < 60, "hsatop does not respond");
        thread::sleep(pause);
    }
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    1e3 * start.elapsed().as_secs_f64()
}
