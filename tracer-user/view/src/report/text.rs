//! A report as text: the verdict, its evidence, then each host's totals.

use std::io::{self, Write};

use super::opening::write_opening;
use crate::table::{Cell, Need::Always, Table};
use crate::tables::{instant, processes};
use crate::text::{Extent, write_machine, write_process, write_table};
use hsatop_event::text::{self, printable};
use hsatop_event::{Dispatch, FaultKind, Shape};
use hsatop_model::fleet::{Fleet, RecordedHost};
use hsatop_model::postmortem::{Basis, Ending, FaultStory, NEARBY_BYTES, fault_kind, who};
use hsatop_model::snapshot::{FlightState, InFlight, Neighbour};

pub fn write_text(out: &mut impl Write, fleet: &Fleet, extent: Extent) -> io::Result<()> {
    let Fleet { hosts, verdict } = fleet;
    write_opening(out, fleet)?;
    if verdict.processes.len() > 1 {
        writeln!(out)?;
        for ending in &verdict.processes {
            let line = format!("{} {}", who(hosts, ending), ending.text);
            writeln!(out, "  {}", printable(&line))?;
        }
    }
    for ending in &verdict.processes {
        write_evidence(out, hosts, ending, extent)?;
    }
    for host in hosts {
        writeln!(out, "\n==== {} ====", printable(&host.path))?;
        write_machine(out, &host.snapshot)?;
        for process in processes::in_order(&host.snapshot) {
            write_process(out, &host.snapshot, process, extent)?;
        }
    }
    Ok(())
}

fn write_evidence(
    out: &mut impl Write,
    hosts: &[RecordedHost],
    ending: &Ending,
    extent: Extent,
) -> io::Result<()> {
    let (host, Some(moment_ns)) = (&hosts[ending.recording], ending.moment_ns) else {
        return Ok(());
    };
    let who = who(hosts, ending);
    writeln!(
        out,
        "\n== {} at {} ==",
        printable(&who),
        host.when(moment_ns)
    )?;
    let whole = Extent {
        rows: usize::MAX,
        ..extent
    };
    if let Some(story) = &ending.fault {
        write_table(out, &fault(story), whole)?;
        for neighbour in story.allocations.iter().flatten() {
            write_table(out, &allocation(host, neighbour, story.time_ns), whole)?;
        }
    }
    match &ending.in_flight {
        None => writeln!(
            out,
            "\nIn flight: unknown, as its queues were not seen. Record with --attach."
        )?,
        Some(kernels) if kernels.is_empty() => writeln!(out, "\nIn flight: no kernel was seen.")?,
        Some(kernels) => write_table(out, &in_flight(host, ending, kernels), whole)?,
    }
    if ending.more_in_flight > 0 {
        writeln!(out, "… and {} more behind these", ending.more_in_flight)?;
    }
    // For a bystander, a few are enough to tell which step it had reached.
    let shown = if ending.fault.is_some()
        || ending
            .failure
            .as_ref()
            .is_some_and(|it| it.time_ns == moment_ns)
    {
        usize::MAX
    } else {
        5
    };
    let last = &ending.last_dispatches[ending.last_dispatches.len().saturating_sub(shown)..];
    write_table(out, &last_dispatches(host, last), whole)
}

fn fault(story: &FaultStory) -> Table {
    let fault = &story.fault;
    let or_unknown = |text: Option<String>| Cell::text(text.as_deref().unwrap_or("unknown"));
    let if_memory = |cell| {
        if fault.fault == FaultKind::Memory {
            cell
        } else {
            Cell::blank()
        }
    };
    let basis = story.kernel_basis.map(|basis| match basis {
        Basis::Reported => "it was at the head of its queue when the fault was reported",
        Basis::OnlyHead => "no other unfinished kernel was at the head of a queue on that GPU",
        Basis::BeganLast => {
            "a guess: of the unfinished kernels at the heads of queues, it began last"
        }
    });
    let allocation = match &story.allocations {
        None => Cell::text("unknown"),
        Some(none) if none.is_empty() => Cell::text(format!(
            "none that was traced lies within {}",
            text::bytes(NEARBY_BYTES)
        )),
        Some(_) => Cell::blank(),
    };
    Table::facts(
        "Fault",
        [
            ("Kind", Cell::text(fault_kind(fault.fault))),
            ("GPU", or_unknown(fault.gpu.map(|gpu| gpu.to_string()))),
            (
                "Address",
                if_memory(or_unknown(
                    fault.address.map(|address| format!("{address:#x}")),
                )),
            ),
            ("Reason", or_unknown(fault.reason.clone())),
            ("Kernel", or_unknown(fault.kernel.clone())),
            ("Because", Cell::or_blank(basis)),
            (
                "Scratch",
                Cell::or_blank(
                    fault
                        .scratch_bytes
                        .map(|bytes| format!("{bytes} bytes a work-item")),
                ),
            ),
            ("Allocation", if_memory(allocation)),
        ],
    )
}

fn allocation(host: &RecordedHost, neighbour: &Neighbour, fault_ns: u64) -> Table {
    let when = |time_ns| host.when(time_ns);
    Table::facts(
        &format!("The address is {}", neighbour.place_of_fault(fault_ns)),
        [
            ("Bytes", Cell::exact(neighbour.bytes)),
            ("Pool", Cell::or_blank(neighbour.pool.as_ref())),
            (
                "Allocated",
                Cell::text(
                    neighbour
                        .allocated_ns
                        .map_or("before it was watched".to_owned(), when),
                ),
            ),
            (
                "Allocated at",
                Cell::or_blank(neighbour.allocated_at.as_ref()),
            ),
            (
                "Allocated by",
                Cell::or_blank(callers(&neighbour.allocated_by)),
            ),
            ("Freed", Cell::or_blank(neighbour.freed_ns.map(when))),
            ("Freed at", Cell::or_blank(neighbour.freed_at.as_ref())),
            ("Freed by", Cell::or_blank(callers(&neighbour.freed_by))),
        ],
    )
}

fn callers(stack: &[String]) -> Option<String> {
    (!stack.is_empty()).then(|| stack.join(" < "))
}

fn in_flight(host: &RecordedHost, ending: &Ending, kernels: &[InFlight]) -> Table {
    let role = |it: &&InFlight| {
        let fault = ending.fault.as_ref().map(|story| &story.fault);
        Cell::text(match fault {
            _ if !it.at_head => "behind",
            Some(fault) if it.is_named_by(fault) => "suspect",
            Some(fault) if it.is_near(fault) => "candidate",
            _ => "head",
        })
    };
    let state = |it: &&InFlight| {
        Cell::text(match it.state {
            FlightState::Unfinished => "never ended".to_owned(),
            FlightState::Running => "running".to_owned(),
            FlightState::Queued => "queued".to_owned(),
            FlightState::Sampled => format!("seen at {}", instant(&host.snapshot, it.since_ns)),
        })
    };
    Table::of("In flight", kernels)
        .text(Always, "PLACE", "", role)
        .text(Always, "STATE", "", state)
        .number(Always, "GPU", "", |it| Cell::id(it.gpu))
        .number(Always, "QUEUE", "", |it| Cell::exact(it.queue))
        .number(Always, "INDEX", "", |it| Cell::exact(it.index))
        .text(Always, "GRID/WORKGROUP", "", |it| {
            Cell::or_unknown(it.shape.map(shape))
        })
        .name("KERNEL", |it| Cell::text(&it.kernel))
        .or_else("")
}

fn last_dispatches(host: &RecordedHost, dispatches: &[Dispatch]) -> Table {
    Table::of("Last dispatches before that, oldest first", dispatches)
        .text(Always, "SUBMITTED", "", |it| {
            instant(&host.snapshot, it.submit_ns)
        })
        .number(Always, "TOOK", "", |it| {
            Cell::duration(it.span().map(|(start, end)| end.saturating_sub(start)))
        })
        .number(Always, "GPU", "", |it| Cell::id(it.gpu))
        .number(Always, "QUEUE", "", |it| Cell::exact(it.queue))
        .number(Always, "INDEX", "", |it| Cell::exact(it.index))
        .text(Always, "GRID/WORKGROUP", "", |it| {
            Cell::text(shape(it.shape))
        })
        .number(Always, "LDS", "", |it| {
            Cell::bytes(u64::from(it.shape.lds_bytes))
        })
        .number(Always, "SCRATCH", "", |it| {
            Cell::bytes(u64::from(it.shape.scratch_bytes))
        })
        .name("KERNEL", |it| Cell::text(&it.kernel.name))
        .or_else("")
}

fn shape(shape: Shape) -> String {
    let ([x, y, z], [group_x, group_y, group_z]) = (shape.grid, shape.workgroup);
    format!("{x}x{y}x{z}/{group_x}x{group_y}x{group_z}")
}
