//! GPUs, as the driver describes them.

use super::{age, ratio};
use crate::table::{Builder, Cell, Need::*, ProcessKey, Table, Tone};
use hsatop_event::text::{counted, pci_address};
use hsatop_event::{DriverEventKind, GpuIndex, ThrottleCause};
use hsatop_model::snapshot::{Gpu, Process, Snapshot};

const NO_GPU: &str = "No GPU is known: the driver's files are not visible.";

pub fn busy(percent: Option<u32>) -> Option<f64> {
    percent.map(|percent| f64::from(percent) / 100.0)
}

/// The live processes that use a GPU.
pub fn users(snapshot: &Snapshot, gpu: GpuIndex) -> impl Iterator<Item = &Process> {
    let uses = move |process: &&Process| process.ended_ns.is_none() && process.gpus.contains(&gpu);
    snapshot.processes.iter().filter(uses)
}

/// `1.5/64G`: two of these fit where one pair of whole figures would.
fn used_of(used: Option<u64>, total: Option<u64>) -> Cell {
    let gib = |bytes: Option<u64>| Cell::rate(bytes.map(|bytes| bytes as f64 / f64::from(1 << 30)));
    Cell::number(used.map(|used| used as f64), 8, |_| {
        format!("{}/{}G", gib(used), gib(total))
    })
}

fn with_unit(value: Option<impl Into<f64>>, room: usize, unit: &str) -> Cell {
    Cell::number(value.map(Into::into), room, |value| {
        format!("{value:.0}{unit}")
    })
}

fn state(gpu: &Gpu) -> Cell {
    let saw = |kind| gpu.events.contains_key(&kind);
    let is_throttled = gpu.sample.throttled == Some(true);
    let is_at_power_limit = gpu.sample.throttle_cause == Some(ThrottleCause::Power);
    let states = [
        (saw(DriverEventKind::Reset), "was reset", Tone::Alarm),
        (saw(DriverEventKind::VmFault), "faulted", Tone::Alarm),
        (
            is_throttled && !is_at_power_limit,
            "throttled",
            Tone::Warning,
        ),
        (
            is_throttled && is_at_power_limit,
            "power limit",
            Tone::Plain,
        ),
        (gpu.sample.suspended, "suspended", Tone::Quiet),
    ];
    let held: Vec<_> = states.into_iter().filter(|state| state.0).collect();
    let tone = held.first().map_or(Tone::Plain, |state| state.2);
    Cell::list(held.iter().map(|state| state.1), ", ").tone(tone)
}

fn each<'a>(title: &str, gpus: &'a [Gpu]) -> Builder<&'a Gpu> {
    Table::of(title, gpus).number(
        Always,
        "GPU",
        "its place among all of the machine's GPUs",
        |gpu| Cell::id(gpu.info.index),
    )
}

pub fn gpus(snapshot: &Snapshot, gpus: &[Gpu]) -> Table {
    each("GPUs", gpus)
        .text(Medium, "GFX", "", |gpu| Cell::text(&gpu.info.gfx))
        .number(
            Always,
            "BUSY",
            "by the driver; an empty queue can count as busy",
            |gpu| Cell::share(busy(gpu.sample.busy_percent)),
        )
        .picture(Medium, "", |gpu| {
            Cell::meter(busy(gpu.sample.busy_percent), 10)
        })
        .number(High, "VRAM", "used and total, in GiB", |gpu| {
            used_of(gpu.sample.vram_used_bytes, gpu.sample.vram_total_bytes)
        })
        .picture(Low, "", |gpu| {
            Cell::meter(
                ratio(gpu.sample.vram_used_bytes, gpu.sample.vram_total_bytes),
                10,
            )
        })
        .number(
            Medium,
            "GTT",
            "system memory mapped for the GPU, in GiB",
            |gpu| used_of(gpu.sample.gtt_used_bytes, gpu.sample.gtt_total_bytes),
        )
        .number(High, "CLOCK", "of the shaders", |gpu| {
            with_unit(gpu.sample.shader_clock_mhz, 7, "MHz")
        })
        .number(Low, "MCLK", "of the memory", |gpu| {
            with_unit(gpu.sample.memory_clock_mhz, 7, "MHz")
        })
        .number(High, "POWER", "", |gpu| {
            with_unit(gpu.sample.power_watts, 4, "W")
        })
        .number(Low, "CAP", "the power limit", |gpu| {
            with_unit(gpu.sample.power_cap_watts, 4, "W")
        })
        .number(High, "TEMP", "", |gpu| {
            with_unit(gpu.sample.temperature_celsius, 4, "°C")
        })
        .number(Medium, "PROCS", "listed processes that use it", |gpu| {
            // Who uses which GPU is first read during the first interval.
            let count = users(snapshot, gpu.info.index).count() as u64;
            Cell::exact((count > 0 || !gpu.history.is_empty()).then_some(count))
        })
        .text(Always, "STATE", "", |gpu| state(gpu))
        .text(Low, "NAME", "", |gpu| {
            Cell::or_blank(gpu.info.name.as_ref())
        })
        .picture(Low, "BUSY HISTORY", |gpu| {
            Cell::trend(
                gpu.history.iter().map(|moment| busy(moment.busy_percent)),
                40,
            )
        })
        .detail("PERFORMANCE LEVEL", |gpu| {
            Cell::or_unknown(gpu.sample.performance_level.as_ref())
        })
        .detail("PCI", |gpu| {
            Cell::text(pci_address(gpu.info.pci_domain, gpu.info.location_id))
        })
        .detail("NODE", |gpu| Cell::id(gpu.info.node))
        .detail("PROPERTIES", |gpu| {
            let properties = gpu.info.properties.iter();
            Cell::list(
                properties.map(|(name, value)| format!("{name}={value}")),
                " ",
            )
        })
        .or_else(NO_GPU)
}

pub fn memory(snapshot: &Snapshot) -> Table {
    each("GPU memory, by the driver", &snapshot.gpus)
        .number(Always, "VRAM", "in use", |gpu| {
            Cell::bytes(gpu.sample.vram_used_bytes)
        })
        .number(High, "OF", "", |gpu| {
            Cell::bytes(gpu.sample.vram_total_bytes)
        })
        .picture(Low, "", |gpu| {
            Cell::meter(
                ratio(gpu.sample.vram_used_bytes, gpu.sample.vram_total_bytes),
                16,
            )
        })
        .number(
            Always,
            "NO OWNER",
            "VRAM in use that belongs to no listed process",
            |gpu| Cell::bytes(gpu.sample.vram_unowned_bytes),
        )
        .number(High, "GTT", "system memory mapped for the GPU", |gpu| {
            Cell::bytes(gpu.sample.gtt_used_bytes)
        })
        .text(Medium, "USED BY", "", |gpu| {
            Cell::text(counted(
                users(snapshot, gpu.info.index).count() as u64,
                "process",
            ))
        })
        .or_else(NO_GPU)
}

pub fn events(snapshot: &Snapshot) -> Table {
    let of_gpus = snapshot.gpus.iter().flat_map(|gpu| {
        let events = gpu.events.iter();
        events.map(|event| (format!("GPU {}", gpu.info.index), None, event))
    });
    let of_processes = snapshot.processes.iter().flat_map(|process| {
        let (events, key) = (process.driver_events.iter(), ProcessKey::from(process));
        events.map(move |event| (format!("pid {}", key.pid), Some(key), event))
    });
    Table::of("Driver events", of_gpus.chain(of_processes))
        .process(|row| row.1)
        .text(Always, "WHERE", "", |row| Cell::text(&row.0))
        .text(Always, "EVENT", "", |row| Cell::variant(row.2.0))
        .number(Always, "COUNT", "", |row| Cell::exact(row.2.1.count))
        .number(High, "FIRST", "how long ago", |row| {
            age(snapshot, row.2.1.first_ns)
        })
        .number(High, "LAST", "how long ago", |row| {
            age(snapshot, row.2.1.last_ns)
        })
        .or_else("No fault, reset, eviction or throttling event was seen.")
}

/// The driver's account of one process.
pub fn uses(process: &Process) -> Table {
    let exact = |figure: Option<u32>| Cell::exact(figure.map(u64::from));
    Table::of("The driver's account", &process.driver)
        .number(Always, "GPU", "", |used| Cell::id(used.gpu))
        .number(Always, "VRAM", "", |used| Cell::bytes(used.vram_bytes))
        .number(Always, "GTT", "", |used| Cell::bytes(used.gtt_bytes))
        .number(
            High,
            "EVICTED",
            "time with its queues off the GPU, since it began",
            |used| {
                Cell::duration(used.evicted_ms.map(|ms| ms.saturating_mul(1_000_000)))
                    .warn_if_positive()
            },
        )
        .number(High, "CUs", "compute units that it occupies", |used| {
            exact(used.cu_occupancy)
        })
        .number(High, "PAGE FAULTS", "", |used| {
            Cell::exact(used.page_faults)
        })
        .number(High, "QUEUES", "compute queues", |used| {
            exact(used.compute_queues)
        })
        .number(High, "SDMA", "copy queues", |used| exact(used.sdma_queues))
        .or_else("The driver's files say nothing of this process.")
}
