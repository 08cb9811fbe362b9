//! Findings about a GPU, rather than about one of its processes.

use super::history::{Stretch, has_been_idle, is_active};
use super::words;
use crate::snapshot::{Finding, FindingKind, Gpu, Process, Snapshot};
use hsatop_event::text::{self, counted};
use hsatop_event::{DriverEventKind, SECOND_NS, ThrottleCause};

/// The driver reports thermal throttling at most once a minute.
const THROTTLE_EVENT_NS: u64 = 65 * SECOND_NS;
const NEAR_POWER_CAP: f64 = 0.95;
const LOAD_WINDOW_NS: u64 = 2 * SECOND_NS;
const DEVICE_BUSY_PERCENT: u32 = 90;
/// The driver itself holds some hundreds of MiB.
const LEAST_UNOWNED_BYTES: u64 = 1 << 30;

/// A GPU, and the live processes on it.
struct GpuAndUsers<'a> {
    gpu: &'a Gpu,
    users: Vec<&'a Process>,
    now_ns: u64,
}

pub(super) fn assess(gpu: &Gpu, snapshot: &Snapshot) -> Vec<Finding> {
    let is_user =
        |process: &&Process| process.ended_ns.is_none() && process.gpus.contains(&gpu.info.index);
    let used = GpuAndUsers {
        gpu,
        users: snapshot.processes.iter().filter(is_user).collect(),
        now_ns: snapshot.time_ns,
    };
    let rules = [
        reset,
        oversubscribed,
        throttled,
        shared,
        busy_elsewhere,
        unowned_memory,
    ];
    let findings = rules.iter().filter_map(|rule| rule(&used));
    let name = |(kind, text): Claim| kind.saying(format!("GPU {} {text}.", gpu.info.index));
    findings
        .chain(unclaimed_faults(gpu, snapshot))
        .map(name)
        .collect()
}

/// What follows the GPU's name in a sentence.
type Claim = (FindingKind, String);

fn reset(used: &GpuAndUsers) -> Option<Claim> {
    let resets = used.gpu.events.get(&DriverEventKind::Reset)?;
    let ago = text::duration(used.now_ns.saturating_sub(resets.last_ns));
    let text = format!(
        "was reset {ago} ago, which ends all work on it ({} in all)",
        counted(resets.count, "reset")
    );
    Some((FindingKind::Reset, text))
}

/// Faults that the driver ascribed to no process in view.
fn unclaimed_faults(gpu: &Gpu, snapshot: &Snapshot) -> Option<Claim> {
    let faults = gpu.unascribed_faults?;
    let is_claimed = |process: &Process| process.explains_fault(gpu.info.index, faults.last_ns);
    let text = format!(
        "had {} of no listed process",
        counted(faults.count, "memory fault")
    );
    (!snapshot.processes.iter().any(is_claimed)).then_some((FindingKind::Fault, text))
}

impl GpuAndUsers<'_> {
    /// By the driver's count, or else by ours. Copy engines have slots of their own.
    fn compute_queues(&self, process: &Process) -> u64 {
        let index = self.gpu.info.index;
        let listed = process.driver.iter().find(|on_gpu| on_gpu.gpu == index);
        let found = || {
            process
                .queues
                .iter()
                .filter(|queue| queue.state.gpu == Some(index))
                .count() as u64
        };
        listed
            .and_then(|on_gpu| on_gpu.compute_queues)
            .map_or_else(found, u64::from)
    }
}

fn oversubscribed(used: &GpuAndUsers) -> Option<Claim> {
    let slots = *used
        .gpu
        .info
        .properties
        .get("num_cp_queues")
        .filter(|&&slots| slots != 0)?;
    let owners = used
        .users
        .iter()
        .map(|process| (used.compute_queues(process), process.pid));
    let mut owners: Vec<_> = owners.filter(|&(queues, _)| queues != 0).collect();
    owners.sort_by_key(|&(queues, pid)| (u64::MAX - queues, pid));
    let queues: u64 = owners.iter().map(|(queues, _)| queues).sum();
    (queues > slots).then(|| {
        let owners = words::list(
            owners
                .iter()
                .map(|(queues, pid)| format!("{queues} of process {pid}")),
        );
        let text = format!(
            "has {queues} compute queues for {slots} hardware slots, so they take turns: {owners}"
        );
        (FindingKind::Oversubscribed, text)
    })
}

fn throttled(used: &GpuAndUsers) -> Option<Claim> {
    let sample = &used.gpu.sample;
    let event = used.gpu.events.get(&DriverEventKind::ThermalThrottle);
    let was_reported =
        event.is_some_and(|event| used.now_ns.saturating_sub(event.last_ns) < THROTTLE_EVENT_NS);
    // Some GPUs claim to be throttled whenever they are idle.
    if !was_reported && (sample.throttled != Some(true) || sample.busy_percent == Some(0)) {
        return None;
    }
    let at_cap = sample
        .power_watts
        .zip(sample.power_cap_watts)
        .is_some_and(|(watts, cap)| watts >= NEAR_POWER_CAP * cap);
    let (kind, claim) = match sample.throttle_cause {
        Some(ThrottleCause::Thermal) => (FindingKind::Throttled, "is throttled by its temperature"),
        _ if was_reported => (
            FindingKind::Throttled,
            "was throttled by its temperature in the last minute",
        ),
        None if !at_cap => (FindingKind::Throttled, "is throttled"),
        _ => (FindingKind::PowerLimited, "is held back by its power limit"),
    };
    let readings = [
        sample
            .temperature_celsius
            .map(|celsius| format!("{celsius:.0} °C")),
        sample.power_watts.map(|watts| format!("{watts:.0} W")),
        sample.shader_clock_mhz.map(|mhz| format!("{mhz} MHz")),
    ];
    let readings = words::list(readings.into_iter().flatten());
    Some((
        kind,
        if readings.is_empty() {
            claim.to_owned()
        } else {
            format!("{claim}, at {readings}")
        },
    ))
}

fn shared(used: &GpuAndUsers) -> Option<Claim> {
    let works_here = |process: &&&Process| {
        let mut here = process
            .own_queues()
            .filter(|queue| queue.state.gpu == Some(used.gpu.info.index));
        here.any(|queue| queue.packets_per_second > Some(0.0) || queue.state.depth() != 0)
            && Stretch::last(process, LOAD_WINDOW_NS).any(is_active)
    };
    let mut sharers: Vec<_> = used.users.iter().filter(works_here).collect();
    sharers.sort_by_key(|process| process.pid);
    let waits = sharers
        .iter()
        .filter_map(|process| process.gpu_time.as_ref()?.submit_to_start);
    let wait = waits.map(|waits| waits.p50_ns).max();
    let wait = wait.map(|ns| {
        format!(
            ", and kernels wait up to a median {} from submit to start",
            text::duration(ns)
        )
    });
    let pids = words::list(sharers.iter().map(|process| process.pid.to_string()));
    let text = format!(
        "is shared by {} busy processes ({pids}){}",
        sharers.len(),
        wait.unwrap_or_default()
    );
    (sharers.len() > 1).then_some((FindingKind::SharedGpu, text))
}

fn busy_elsewhere(used: &GpuAndUsers) -> Option<Claim> {
    let busy = used
        .gpu
        .sample
        .busy_percent
        .filter(|&busy| busy >= DEVICE_BUSY_PERCENT)?;
    let all_idle = used
        .users
        .iter()
        .all(|process| has_been_idle(process, LOAD_WINDOW_NS));
    let here = |process: &Process| {
        process
            .own_queues()
            .filter(|queue| queue.state.gpu == Some(used.gpu.info.index))
            .count()
    };
    let queues = used.users.iter().copied().map(here).sum::<usize>() as u64;
    let text = format!(
        "reads {busy}% busy with no packet in the {} listed here: the work is another program's, or idle queues alone keep its scheduler busy",
        counted(queues, "queue")
    );
    (all_idle && queues != 0).then_some((FindingKind::BusyElsewhere, text))
}

fn unowned_memory(used: &GpuAndUsers) -> Option<Claim> {
    let bytes = used
        .gpu
        .sample
        .vram_unowned_bytes
        .filter(|&bytes| bytes >= LEAST_UNOWNED_BYTES)?;
    let text = format!(
        "has {} of VRAM in use that belongs to no listed process",
        text::bytes(bytes)
    );
    Some((FindingKind::UnownedMemory, text))
}
