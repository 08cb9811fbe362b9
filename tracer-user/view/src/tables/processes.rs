//! The process table.

use super::{findings, known_sum};
use crate::table::{Builder, Cell, Need::*, ProcessKey, Table, Tone, row_id};
use hsatop_event::text;
use hsatop_event::{Exit, Pid};
use hsatop_model::snapshot::{Finding, Process, Snapshot};

const NO_PROCESS: &str = "No process that uses the HSA runtime is in view. Start a ROCm program, and it will appear here.";

/// Those with an alarm, then the other live ones, then the failed, then the other ended ones.
pub fn in_order(snapshot: &Snapshot) -> Vec<&Process> {
    let mut processes = with_children(snapshot);
    // A rank's row counts its children, unless something is wrong with one.
    processes.retain(|it| it.child_of.is_none() || it.has_alarm() || it.severity().is_failure());
    processes
}

pub fn with_children(snapshot: &Snapshot) -> Vec<&Process> {
    let mut processes: Vec<_> = snapshot.processes.iter().collect();
    processes.sort_by_key(|process| {
        let has_failed = process.severity().is_failure();
        (
            !process.has_alarm(),
            process.ended_ns.is_some(),
            !has_failed,
            process.pid,
        )
    });
    processes
}

fn most_urgent(process: &Process) -> Option<&Finding> {
    let present = process.findings.iter().filter(|finding| !finding.past);
    present.min_by_key(|finding| findings::urgency(finding))
}

pub fn ending(process: &Process) -> Option<Cell> {
    process.ended_ns?;
    Some(match process.exit {
        None => Cell::text("ended").tone(Tone::Quiet),
        Some(Exit::Code(0)) => Cell::text("exit 0").tone(Tone::Quiet),
        Some(Exit::Code(code)) => Cell::text(format!("exit {code}")).tone(Tone::Alarm),
        Some(Exit::Signal(number)) => {
            let name = text::signal_name(number).unwrap_or_else(|| format!("signal {number}"));
            Cell::text(name).tone(Tone::Alarm)
        }
    })
}

fn state(process: &Process) -> Cell {
    let finding = || most_urgent(process).map(findings::kind);
    let attached = || attachment(process).map(|[_, word]| word);
    ending(process)
        .or_else(finding)
        .or_else(attached)
        .unwrap_or_default()
}

/// How an attach shows: as a mark, and as a word.
pub fn attachment(process: &Process) -> Option<[Cell; 2]> {
    let (shown, tone) = match process.paused {
        true => (["○", "paused"], Tone::Warning),
        false => (["●", "attached"], Tone::Good),
    };
    process
        .attached
        .then(|| shown.map(|text| Cell::text(text).tone(tone)))
}

pub fn gpus(process: &Process) -> Cell {
    match process.gpus.as_slice() {
        [] => Cell::unknown(),
        [first, .., last]
            if process.gpus.len() > 2 && process.gpus.iter().copied().eq(*first..=*last) =>
        {
            Cell::text(format!("{first}-{last}"))
        }
        gpus => Cell::list(gpus, ","),
    }
}

/// `4242 python, rank 5, pid 7 in 3f2a9c41d07b`.
pub fn caption(process: &Process) -> String {
    let identity = &process.identity;
    let container = identity.container.as_ref().map(|id| format!("{id:.12}"));
    let parts = [
        Some(format!("{} {}", process.pid, identity.comm)),
        identity.rank.map(|rank| format!("rank {rank}")),
        match (identity.inner_pid, container) {
            (Some(pid), Some(container)) => Some(format!("pid {pid} in {container}")),
            (Some(pid), None) => Some(format!("inner pid {pid}")),
            (None, container) => container.map(|container| format!("in {container}")),
        },
    ];
    Cell::list(parts.into_iter().flatten(), ", ").to_string()
}

pub fn command_line(process: &Process) -> Cell {
    match process.identity.command.as_slice() {
        [] => Cell::text(&process.identity.comm),
        command => Cell::list(command, " "),
    }
}

fn optional_id(id: Option<Pid>) -> Cell {
    id.map_or_else(Cell::blank, Cell::id)
}

/// Starts a table that has a row for each process, and says which it is.
pub fn each<'a>(title: &str, processes: &[&'a Process]) -> Builder<&'a Process> {
    Table::of(title, processes.iter().copied())
        .id(|process| row_id(ProcessKey::from(*process)))
        .process(|process| Some((*process).into()))
        .number(Always, "PID", "", |process| Cell::id(process.pid))
        .number(High, "RANK", "in its job", |process| {
            optional_id(process.identity.rank)
        })
        .text(
            High,
            "GPU",
            "the machine's index, whatever the process calls it",
            |process| gpus(process),
        )
}

pub fn processes(processes: &[&Process], whole_commands: bool) -> Table {
    each("Processes", processes)
        .number(Low, "INNER", "its pid in its own namespace", |p| {
            optional_id(p.identity.inner_pid)
        })
        .number(
            Medium,
            "CHILDREN",
            "those that use no GPU, such as data loaders; the tree lists them",
            |p| Cell::or_blank((p.children > 0).then(|| p.children.to_string())),
        )
        .text(Medium, "USER", "", |p| {
            Cell::or_unknown(p.identity.user.as_ref())
        })
        .text(Medium, "CONTAINER", "", |p| {
            Cell::or_blank(p.identity.container.as_ref().map(|id| format!("{id:.12}")))
        })
        .text(Low, "POD", "", |p| Cell::or_blank(p.identity.pod.as_ref()))
        .text(Low, "SLURM", "the job's id", |p| {
            Cell::or_blank(p.identity.slurm_job.as_ref())
        })
        .number(
            Always,
            "BUSY",
            "time with one of its kernels running; after ≤, running or waiting to start",
            |p| Cell::busy(&p.rates),
        )
        .number(
            High,
            "PKT/s",
            "packets written to its queues: kernels and barriers",
            |p| Cell::rate(p.rates.packets_per_second),
        )
        .number(
            Low,
            "KERN/s",
            "kernels dispatched; known when attached",
            |p| Cell::rate(p.rates.dispatches_per_second).estimated(p.dispatches_estimated),
        )
        .number(Medium, "CALL/s", "calls of the HSA runtime", |p| {
            Cell::rate(p.rates.calls_per_second).estimated(p.rates.calls_estimated)
        })
        .number(
            High,
            "WAIT",
            "time in the runtime's waits, summed over threads",
            |p| Cell::share(p.rates.waiting),
        )
        .number(High, "CPU", "100% is one core", |p| {
            Cell::share(p.rates.cpu)
        })
        .number(High, "GMEM", "VRAM and GTT, by the driver", |p| {
            Cell::number(
                p.memory.driver_bytes.map(|bytes| bytes as f64),
                6,
                |bytes| {
                    bytesize::ByteSize(bytes as u64)
                        .display()
                        .iec_short()
                        .to_string()
                },
            )
        })
        .number(Low, "GROWTH/min", "of its GPU memory", |p| {
            super::memory::growth(p)
        })
        .number(
            High,
            "EVICT",
            "time with its queues taken off the GPU",
            |p| Cell::share(p.rates.evicted).warn_if_positive(),
        )
        .number(Low, "QUEUES", "", |p| super::queues::count(p))
        .number(Low, "COST", "time that hsatop adds to it", |p| {
            Cell::share(p.rates.overhead).estimated(true)
        })
        .picture(Low, "BUSY HISTORY", |p| {
            Cell::trend(p.history.iter().map(|moment| moment.rates.busy), 20)
        })
        .text(
            Always,
            "A",
            "● attached, ○ attached with its capture paused",
            |p| attachment(p).map_or_else(Cell::blank, |[mark, _]| mark),
        )
        .text(Always, "STATE", "", |p| state(p))
        .name("COMMAND", |p| match whole_commands {
            true => command_line(p),
            false => Cell::text(&p.identity.comm),
        })
        .detail("COMMAND LINE", |p| command_line(p))
        .detail("CONTAINER ID", |p| {
            Cell::or_blank(p.identity.container.as_ref())
        })
        .detail("PAGE FAULTS", |p| {
            Cell::exact(known_sum(p.driver.iter().map(|used| used.page_faults)))
        })
        .or_else(NO_PROCESS)
}
