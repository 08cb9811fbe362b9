//! Who a process is, and what it has loaded.

use super::{age, none_from_inside, processes};
use crate::table::{Cell, Need::*, Table, Tone};
use hsatop_event::text;
use hsatop_model::snapshot::{Process, Snapshot};

fn coverage(process: &Process) -> Cell {
    let coverage = process.coverage;
    let traced = match (coverage.calls, coverage.allocations) {
        (true, true) => "calls and allocations",
        (true, false) => "calls",
        (false, true) => "allocations",
        (false, false) => return Cell::text("neither calls nor allocations"),
    };
    let since = match coverage.from_start {
        true => "from its first call",
        false => "but not those from before it came into view",
    };
    Cell::text(format!("{traced}, {since}"))
}

pub fn identity(snapshot: &Snapshot, process: &Process) -> Table {
    let identity = &process.identity;
    let ago = |time_ns| format!("{} ago", age(snapshot, time_ns));
    let number = |number: Option<u32>| Cell::or_blank(number.map(|number| number.to_string()));
    let ancestors = identity
        .ancestors
        .iter()
        .map(|a| format!("{} {}", a.pid, a.comm));
    let ending = processes::ending(process).zip(process.ended_ns);
    let user = format!(
        "{} (uid {})",
        Cell::or_unknown(identity.user.as_ref()),
        Cell::id(identity.uid)
    );
    let mut facts = vec![
        ("Command", processes::command_line(process)),
        ("User", Cell::text(user)),
        ("Inner pid", number(identity.inner_pid)),
        ("Container", Cell::or_blank(identity.container.as_ref())),
        ("Pod", Cell::or_blank(identity.pod.as_ref())),
        ("Slurm job", Cell::or_blank(identity.slurm_job.as_ref())),
        ("Job", Cell::or_blank(identity.job.as_ref())),
        ("Rank", number(identity.rank)),
        ("GPUs", processes::gpus(process)),
        ("Started by", Cell::list(ancestors, " ← ")),
        ("Started", Cell::or_unknown(identity.started_ns.map(ago))),
        (
            "Ended",
            Cell::or_blank(ending.map(|(how, ns)| format!("{}: {how}", ago(ns)))),
        ),
        (
            "Packets",
            Cell::exact(process.packets).at_least(process.packets_is_lower_bound),
        ),
        ("Probes see", coverage(process)),
        (
            "hsatop added",
            Cell::duration(process.overhead_ns).estimated(true),
        ),
    ];
    facts.extend(process.runtimes.iter().map(|runtime| {
        let deleted = if runtime.deleted { " (deleted)" } else { "" };
        ("Runtime", Cell::text(format!("{}{deleted}", runtime.path)))
    }));
    Table::facts("Identity", facts)
}

pub fn agents(process: &Process) -> Table {
    Table::of("Agents", &process.agents)
        .number(Always, "GPU", "", |agent| {
            agent.gpu.map_or_else(Cell::blank, Cell::id)
        })
        .text(Always, "NAME", "", |agent| Cell::text(&agent.name))
        .number(Low, "HANDLE", "", |agent| Cell::address(agent.handle))
        .line("POOLS", |agent| {
            let pools = agent.pools.iter();
            Cell::list(
                pools.map(|pool| format!("{} {}", pool.label, text::bytes(pool.bytes))),
                ", ",
            )
        })
        .or_else(none_from_inside(process, "None reported."))
}

pub fn code_objects(process: &Process) -> Table {
    Table::of("Code objects", &process.code_objects)
        .number(High, "GPU", "", |object| Cell::id(object.gpu))
        .number(Medium, "ADDRESS", "where it was loaded", |object| {
            Cell::address(object.load_base)
        })
        .number(High, "SIZE", "", |object| Cell::bytes(object.load_bytes))
        .text(High, "HASH", "its first digits", |object| {
            Cell::or_unknown(object.hash.as_ref().map(|hash| format!("{hash:.12}")))
        })
        .text(High, "STATE", "", |object| {
            Cell::or_blank(object.unloaded.then_some("unloaded")).tone(Tone::Quiet)
        })
        .name("URI", |object| Cell::text(&object.uri))
        .detail("WHOLE HASH", |object| {
            Cell::or_unknown(object.hash.as_ref())
        })
        .or_else(none_from_inside(process, "None reported."))
}
