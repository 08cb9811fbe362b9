//! Which metrics there are. docs/metrics.md lists them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::series::{Labels, Series};
use crate::table::Cell;
use crate::tables::{findings, gpus, known_sum, queues};
use hsatop_event::Exit;
use hsatop_model::snapshot::{Finding, Gpu, Process, Snapshot};
use hsatop_model::{LISTED_AFTER_END_NS, MAX_PROCESSES_IN_METRICS};

const MAX_KERNELS: usize = 20;
const MAX_FUNCTIONS: usize = 20;
const MAX_COMMUNICATORS: usize = 32;

fn seconds(ns: impl Into<Option<u64>>) -> Option<f64> {
    Some(ns.into()? as f64 / 1e9)
}

fn word(variant: impl serde::Serialize) -> String {
    Cell::variant(variant).to_string().replace(' ', "_")
}

pub fn of(snapshot: &Snapshot) -> Series {
    let mut out = Series::default();
    observer(&mut out, snapshot);
    conclusions(&mut out, &snapshot.findings, &Labels::default());
    snapshot.gpus.iter().for_each(|one| gpu(&mut out, one));

    let is_recent = |end_ns| snapshot.time_ns.saturating_sub(end_ns) < LISTED_AFTER_END_NS;
    let latest_first = snapshot.processes.iter().rev();
    let mut listed: Vec<_> = latest_first
        .filter(|process| process.ended_ns.is_none_or(is_recent))
        .collect();
    // Of two processes with one pid, the live one, or else the one that ended worse.
    listed.sort_by_key(|process| (process.ended_ns.is_some(), Reverse(process.severity())));
    let mut pids = BTreeSet::new();
    listed.retain(|process| pids.insert(process.pid));
    listed.sort_by_key(|process| {
        let is_troubled = (process.has_alarm(), process.severity().is_failure());
        (
            Reverse(is_troubled),
            process.ended_ns.is_some(),
            process.first_seen_ns,
        )
    });
    for process in first(&mut out, "processes", &listed, MAX_PROCESSES_IN_METRICS) {
        let labels = Labels::default()
            .with("pid", process.pid)
            .with("comm", &process.identity.comm);
        identity(&mut out, process, &labels);
        conclusions(&mut out, &process.findings, &labels);
        totals(&mut out, process, &labels);
        kernels(&mut out, process, &labels);
        calls(&mut out, process, &labels);
        if process.ended_ns.is_none() {
            activity(&mut out, process, &labels);
            memory(&mut out, process, &labels);
            communicators(&mut out, process, &labels);
        }
    }
    out
}

/// The first `most` items. A metric counts those that are left out.
fn first<'a, T>(out: &mut Series, what: &str, items: &'a [T], most: usize) -> &'a [T] {
    let (kept, rest) = items.split_at(most.min(items.len()));
    let labels = Labels::default().with("what", what);
    out.gauge(
        "omitted",
        "Items left out to bound the number of series.",
        &labels,
        rest.len() as u64,
    );
    kept
}

fn observer(out: &mut Series, snapshot: &Snapshot) {
    let none = &Labels::default();
    let version = none.with("version", &snapshot.host.hsatop_version);
    out.gauge("build_info", "The version of hsatop.", &version, true);
    let wall_ns = snapshot
        .clocks
        .map(|clocks| clocks.realtime.convert(snapshot.time_ns));
    out.gauge(
        "snapshot_timestamp_seconds",
        "When these figures were taken.",
        none,
        seconds(wall_ns),
    );
    out.gauge(
        "own_cpu_ratio",
        "The CPU that hsatop uses; 1 is one core.",
        none,
        snapshot.own_cost.own_cpu,
    );
    out.gauge(
        "own_resident_bytes",
        "The memory that hsatop uses.",
        none,
        snapshot.own_cost.own_rss_bytes,
    );
    let live = snapshot
        .processes
        .iter()
        .filter(|process| process.ended_ns.is_none());
    out.gauge(
        "processes",
        "Live processes that use the HSA runtime.",
        none,
        live.count() as u64,
    );
    for (_, what, count) in findings::each_loss(snapshot) {
        out.counter(
            "lost",
            "Records that hsatop lost.",
            &none.with("what", what),
            count,
        );
    }
    for notice in &snapshot.notices {
        out.gauge(
            "notice",
            "Something that hsatop sees less of, or not at all.",
            &none.with("topic", &notice.topic),
            true,
        );
    }
}

fn conclusions(out: &mut Series, findings: &[Finding], labels: &Labels) {
    for finding in findings.iter().filter(|finding| !finding.past) {
        let labels = labels.with("kind", word(finding.kind));
        out.gauge(
            "findings",
            "Findings that hold now, of a process or of the machine.",
            &labels,
            true,
        );
    }
}

fn gpu(out: &mut Series, gpu: &Gpu) {
    let (at, sample) = (&Labels::default().with("gpu", gpu.info.index), &gpu.sample);
    let hertz = |mhz: Option<u32>| mhz.map(|mhz| f64::from(mhz) * 1e6);
    let info = at
        .with("gfx", &gpu.info.gfx)
        .with_known("name", gpu.info.name.as_ref());
    out.gauge("gpu_info", "What a GPU is.", &info, true);
    out.gauge(
        "gpu_busy_ratio",
        "How busy the driver says that it is.",
        at,
        gpus::busy(sample.busy_percent),
    );
    for (kind, used, total) in [
        ("vram", sample.vram_used_bytes, sample.vram_total_bytes),
        ("gtt", sample.gtt_used_bytes, sample.gtt_total_bytes),
    ] {
        let labels = &at.with("memory", kind);
        out.gauge("gpu_memory_used_bytes", "Memory in use.", labels, used);
        out.gauge("gpu_memory_size_bytes", "All its memory.", labels, total);
    }
    out.gauge(
        "gpu_vram_unowned_bytes",
        "VRAM in use that no process owns.",
        at,
        sample.vram_unowned_bytes,
    );
    for (clock, mhz) in [
        ("shader", sample.shader_clock_mhz),
        ("memory", sample.memory_clock_mhz),
    ] {
        out.gauge(
            "gpu_clock_hertz",
            "Its clocks.",
            &at.with("clock", clock),
            hertz(mhz),
        );
    }
    out.gauge(
        "gpu_power_watts",
        "The power that it draws.",
        at,
        sample.power_watts,
    );
    out.gauge(
        "gpu_power_cap_watts",
        "Its power limit.",
        at,
        sample.power_cap_watts,
    );
    out.gauge(
        "gpu_temperature_celsius",
        "Its temperature.",
        at,
        sample.temperature_celsius,
    );
    out.gauge(
        "gpu_throttled",
        "Whether its clocks are held down.",
        at,
        sample.throttled,
    );
    out.gauge(
        "gpu_suspended",
        "Whether it sleeps, so that its sensors are not read.",
        at,
        sample.suspended,
    );
    for (kind, seen) in &gpu.events {
        out.counter(
            "gpu_events",
            "Events of the driver.",
            &at.with("event", word(kind)),
            seen.count,
        );
    }
}

fn identity(out: &mut Series, process: &Process, at: &Labels) {
    let identity = &process.identity;
    let info = at
        .with_known("user", identity.user.as_ref())
        .with_known("container_id", identity.container.as_ref())
        .with_known("pod_id", identity.pod.as_ref())
        .with_known("slurm_job", identity.slurm_job.as_ref())
        .with_known("job_id", identity.job.as_ref())
        .with_known("rank", identity.rank)
        .with("gpus", Cell::list(&process.gpus, ","));
    out.gauge("process_info", "Who a process is.", &info, true);
    out.gauge(
        "process_running",
        "1 until it ends.",
        at,
        process.ended_ns.is_none(),
    );
    out.gauge(
        "process_attached",
        "Whether hsatop is attached to it.",
        at,
        process.attached && process.ended_ns.is_none(),
    );
    match process.exit {
        Some(Exit::Code(code)) => {
            out.gauge("process_exit_code", "How it ended.", at, f64::from(code))
        }
        Some(Exit::Signal(signal)) => out.gauge(
            "process_exit_signal",
            "What ended it.",
            at,
            f64::from(signal),
        ),
        None => {}
    }
}

fn totals(out: &mut Series, process: &Process, at: &Labels) {
    out.counter(
        "process_packets",
        "Packets written to its queues.",
        at,
        process.packets,
    );
    out.counter(
        "process_dispatches",
        "Kernels dispatched while attached.",
        at,
        process.dispatches,
    );
    out.gauge(
        "process_dispatches_is_lower_bound",
        "Whether some of its dispatches were missed.",
        at,
        process
            .dispatches
            .map(|_| process.dispatches_is_lower_bound),
    );
    out.gauge(
        "process_dispatches_estimated",
        "Whether the counts and times of its kernels are scaled up from a sample.",
        at,
        process.dispatches.map(|_| process.dispatches_estimated),
    );
    out.counter(
        "process_untimed_dispatches",
        "Those of them without GPU times.",
        at,
        process.untimed,
    );
    out.counter(
        "process_gpu_busy_seconds",
        "Time with a kernel running, while attached.",
        at,
        seconds(process.busy_ns),
    );
    out.counter(
        "process_overhead_seconds",
        "Estimated time that hsatop added to it.",
        at,
        seconds(process.overhead_ns),
    );
    let evicted_ms = known_sum(process.driver.iter().map(|used| used.evicted_ms));
    let evicted = evicted_ms.map(|ms| ms as f64 / 1e3);
    out.counter(
        "process_evicted_seconds",
        "Time with its queues off a GPU, summed over GPUs.",
        at,
        evicted,
    );
    for fault in &process.faults {
        let labels = at.with("fault", word(fault.fault.fault));
        out.counter(
            "process_faults",
            "Faults that its runtime reported.",
            &labels,
            true,
        );
    }
    for copies in &process.copies {
        let labels = at.with("direction", word(copies.direction));
        out.counter(
            "process_copied_bytes",
            "Bytes copied while attached.",
            &labels,
            copies.bytes,
        );
    }
}

fn activity(out: &mut Series, process: &Process, at: &Labels) {
    let rates = &process.rates;
    let busy = at.with("estimated", rates.busy_estimated);
    out.gauge(
        "process_gpu_busy_ratio",
        "The share of time with a kernel running.",
        &busy,
        rates.busy,
    );
    // A job that has stopped has no step time, however quick its last steps were.
    let is_stepping = process.attached && rates.packets_per_second != Some(0.0);
    if let Some(steps) = process.steps.as_ref().filter(|_| is_stepping) {
        out.gauge(
            "process_step_seconds",
            "The median time of its latest steps, while attached.",
            &at.with("estimated", steps.estimated),
            seconds(steps.lately_ns),
        );
    }
    out.gauge(
        "process_cpu_ratio",
        "The CPU that it uses; 1 is one core.",
        at,
        rates.cpu,
    );
    out.gauge(
        "process_waiting_ratio",
        "Time in the runtime's waits, summed over threads.",
        at,
        rates.waiting,
    );
    out.gauge(
        "process_queues",
        "Its queues.",
        at,
        queues::count(process).value,
    );
    out.gauge(
        "process_pending_packets",
        "Packets not yet finished.",
        at,
        queues::pending_packets(process).value,
    );
    let still_ns = queues::stillest(process).map(|queue| queue.stalled_ns);
    out.gauge(
        "process_queue_stalled_seconds",
        "The longest that a queue with work has stood still.",
        at,
        seconds(still_ns),
    );
}

fn memory(out: &mut Series, process: &Process, at: &Labels) {
    for used in &process.driver {
        for (kind, bytes) in [("vram", used.vram_bytes), ("gtt", used.gtt_bytes)] {
            let labels = at.with("gpu", used.gpu).with("memory", kind);
            out.gauge(
                "process_gpu_memory_bytes",
                "Its memory, by the driver's account.",
                &labels,
                bytes,
            );
        }
    }
    out.gauge(
        "process_traced_bytes",
        "Allocated since watching began, and not freed.",
        at,
        process.live_bytes,
    );
    let growth = process
        .memory
        .growth_bytes_per_minute
        .map(|bytes| bytes as f64 / 60.0);
    out.gauge(
        "process_memory_growth_bytes_per_second",
        "The trend of its GPU memory over a minute.",
        at,
        growth,
    );
}

fn communicators(out: &mut Series, process: &Process, at: &Labels) {
    let live = process.all_communicators().filter(|it| !it.destroyed);
    let mut live: Vec<_> = live.map(|it| &it.communicator).collect();
    live.sort_by_key(|it| (Reverse(it.size), &it.id));
    for communicator in first(out, "communicators", &live, MAX_COMMUNICATORS) {
        let at = &(at.with("communicator", &communicator.id))
            .with("communicator_rank", communicator.rank)
            .with("rank", process.identity.rank.unwrap_or(communicator.rank));
        out.gauge(
            "communicator_size",
            "How many ranks it has.",
            at,
            u64::from(communicator.size),
        );
        out.gauge(
            "communicator_pending_kernels",
            "Its kernels that have been launched and have not ended.",
            at,
            communicator.in_flight.map(u64::from),
        );
        let at_head = communicator.waiting.filter(|wait| wait.at_head);
        let is_known = communicator.in_flight.or(communicator.waiting.and(Some(0)));
        out.gauge(
            "communicator_waiting_seconds",
            "How long its kernel has stood at the head of a queue.",
            at,
            seconds(is_known.map(|_| at_head.map_or(0, |wait| wait.stalled_ns))),
        );
        for (operation, &count) in communicator.launched.iter().flatten() {
            out.counter(
                "collectives_launched",
                "By RCCL's own count, since the communicator was made.",
                &at.with("operation", word(operation)),
                count,
            );
        }
    }
}

fn kernels(out: &mut Series, process: &Process, at: &Labels) {
    // The variants of a kernel share a series, which would fall if only one of them left the top.
    let mut by_name = BTreeMap::<&str, (Option<u64>, u64)>::new();
    for kernel in &process.kernels {
        let (total_ns, count) = by_name.entry(&kernel.name).or_default();
        *total_ns = known_sum([*total_ns, kernel.total_ns].into_iter());
        *count = count.saturating_add(kernel.count);
    }
    let mut kernels = Vec::from_iter(by_name);
    kernels.sort_by_key(|&(_, totals)| Reverse(totals));
    for &(name, (total_ns, count)) in first(out, "kernels", &kernels, MAX_KERNELS) {
        let labels = &at.with("kernel", name);
        out.counter(
            "kernel_dispatches",
            "Dispatches of a kernel while attached.",
            labels,
            count,
        );
        out.counter(
            "kernel_seconds",
            "The GPU time of those that were timed.",
            labels,
            seconds(total_ns),
        );
    }
}

fn calls(out: &mut Series, process: &Process, at: &Labels) {
    let mut calls: Vec<_> = process.calls.iter().collect();
    calls.sort_by_key(|(_, stats)| {
        Reverse((!stats.failures.is_empty(), stats.total_ns, stats.count))
    });
    for (function, stats) in first(out, "functions", &calls, MAX_FUNCTIONS) {
        let labels = at
            .with("function", function)
            .with("estimated", stats.estimated);
        out.counter("calls", "Calls of an HSA function.", &labels, stats.count);
        out.counter(
            "call_seconds",
            "Their time on the host, scaled up from those timed.",
            &labels,
            seconds(stats.accrued_ns),
        );
        let failed = known_sum(stats.failures.values().copied().map(Some));
        out.counter("call_failures", "Those seen to fail.", &labels, failed);
    }
}
