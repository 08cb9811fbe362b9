//! The verdict in sentences. Names in them are raw, as everywhere in a report's JSON.

use jiff::tz::TimeZone;
use nix::sys::signal::Signal;

use super::Folded;
use super::allocations::{Neighbour, Relation};
use super::verdict::{Basis, Ending, Failure, FaultStory, Outcome};
use hsatop_event::text;
use hsatop_event::{Exit, FaultKind, Loss, MemorySpace};
use hsatop_store::Cause;

pub fn headline(files: &[Folded], first: Option<&Failure>, endings: &[Ending]) -> String {
    let mut sentences = Vec::new();
    if let Some(Failure {
        pid: None,
        gpu: Some(gpu),
        recording,
        time_ns,
        ..
    }) = first
    {
        let file = &files[*recording];
        let place = on_host(files, &file.snapshot.host.hostname);
        sentences.push(format!(
            "GPU {gpu}{place} was reset at {}.",
            when(file, *time_ns)
        ));
    }
    let failed = endings
        .iter()
        .filter(|ending| ending.failure.is_some())
        .count();
    sentences.push(match (endings, failed) {
        ([], _) => "No process used the HSA runtime in this time.".to_owned(),
        ([only], _) => format!("{} {}.", who(files, only), only.text),
        (_, 0) => format!(
            "No process is known to have failed: {}.",
            tally(files, endings)
        ),
        ([first, ..], _) => {
            format!(
                "{} failed first ({failed} of {} failed): it {}.",
                who(files, first),
                endings.len(),
                first.text
            )
        }
    });
    if failed == 0 {
        let findings = files
            .iter()
            .flat_map(|file| &file.snapshot.processes)
            .flat_map(|process| &process.findings);
        let alarm = findings
            .filter(|finding| finding.kind.is_grave())
            .min_by_key(|finding| finding.kind);
        sentences.extend(alarm.map(|alarm| alarm.text.clone()));
    }
    sentences.extend(not_kept(files));
    let mut missing = files.iter().flat_map(|file| file.reader.missing());
    if missing.any(|missing| matches!(missing.cause, Cause::Cut | Cause::Damaged)) {
        sentences.push("Part of the recording is missing, so there may be more to it.".to_owned());
    }
    sentences.join(" ")
}

/// What the caps on a recording and on the model left out.
fn not_kept(files: &[Folded]) -> Vec<String> {
    let lost = |what| {
        let counts = files
            .iter()
            .filter_map(|file| file.snapshot.losses.get(what));
        counts.copied().fold(0, u64::saturating_add)
    };
    let mut sentences = Vec::new();
    if let forgotten @ 1.. = lost(Loss::ENDED_PROCESSES) {
        let failed = match lost(Loss::FAILED_PROCESSES) {
            0 => "none is known to have failed".to_owned(),
            failed => format!("{failed} had failed"),
        };
        sentences.push(format!(
            "There was no room to keep {forgotten} more of the processes that ended; of those, {failed}."
        ));
    }
    let mut missing = files.iter().flat_map(|file| file.reader.missing());
    if missing.any(|missing| missing.cause == Cause::Trimmed) {
        let kept = "The recording was trimmed: from before its newest part, only faults, resets \
                    and how processes ended are known.";
        sentences.push(kept.to_owned());
    }
    sentences
}

fn still_running(ends_early: bool) -> &'static str {
    match ends_early {
        true => "still running when the window ended",
        false => "still running when the recording ended",
    }
}

fn tally(files: &[Folded], endings: &[Ending]) -> String {
    let ends_early = files.iter().any(|file| file.ends_early);
    let kinds = [
        (Outcome::Succeeded, "exited with status 0"),
        (Outcome::Ended, "ended with an unknown status"),
        (Outcome::Running, still_running(ends_early)),
    ];
    let counted = kinds.into_iter().filter_map(|(outcome, words)| {
        let count = endings
            .iter()
            .filter(|ending| ending.outcome == outcome)
            .count();
        (count > 0).then(|| format!("{count} {words}"))
    });
    counted.collect::<Vec<_>>().join(", ")
}

fn on_host(files: &[Folded], host: &str) -> String {
    if files.len() > 1 {
        format!(" on {host}")
    } else {
        String::new()
    }
}

pub fn who(files: &[Folded], ending: &Ending) -> String {
    let rank = ending
        .rank
        .map(|rank| format!(", rank {rank}"))
        .unwrap_or_default();
    format!(
        "Process {} ({}{rank}){}",
        ending.pid,
        ending.comm,
        on_host(files, &ending.host)
    )
}

/// In local time, or else after the start.
pub fn when(file: &Folded, time_ns: u64) -> String {
    match file.clock.timestamp(time_ns) {
        Some(time) => time
            .to_zoned(TimeZone::system())
            .strftime("%F %T%.6f %Z")
            .to_string(),
        None => format!(
            "+{}",
            text::duration(time_ns.saturating_sub(file.recording.span().0))
        ),
    }
}

/// What follows the process's name.
pub fn ending(file: &Folded, ending: &Ending) -> String {
    let end = match (ending.exit, ending.ended_ns) {
        (Some(Exit::Code(code)), _) => format!("exited with status {code}"),
        (Some(Exit::Signal(number)), _) => match Signal::try_from(number) {
            Ok(signal) => format!("was killed by {signal} (signal {number})"),
            Err(_) => format!("was killed by signal {number}"),
        },
        (None, Some(_)) => "ended with an unknown status".to_owned(),
        (None, None) => format!("was {}", still_running(file.ends_early)),
    };
    match (&ending.fault, ending.ended_ns) {
        (Some(story), Some(ended_ns)) => {
            let later = text::duration(ended_ns.saturating_sub(story.time_ns));
            format!("{}, and {end} {later} later", fault(file, story))
        }
        (Some(story), None) => format!("{}, and {end}", fault(file, story)),
        (None, Some(ended_ns)) => format!("{end} at {}", when(file, ended_ns)),
        (None, None) => end,
    }
}

pub fn fault_kind(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::Memory => "memory fault",
        FaultKind::HardwareException => "hardware exception",
        FaultKind::QueueError => "queue error",
    }
}

pub fn fault(file: &Folded, story: &FaultStory) -> String {
    let fault = &story.fault;
    let gpu = fault
        .gpu
        .map_or("an unknown GPU".to_owned(), |gpu| format!("GPU {gpu}"));
    let mut words = format!(
        "had a {} on {gpu} at {}",
        fault_kind(fault.fault),
        when(file, story.time_ns)
    );
    if let Some(address) = fault.address {
        words += &format!(", at address {address:#x}");
    }
    if let Some(reason) = &fault.reason {
        words += &format!(" ({reason})");
    }
    if let Some(kernel) = &fault.kernel {
        let doubt = if story.kernel_basis == Some(Basis::BeganLast) {
            "probably "
        } else {
            ""
        };
        words += &format!(", {doubt}in {kernel}");
    }
    if let Some(nearest) = story.allocations.iter().flatten().next() {
        words += &format!(", {}", place(nearest, story.time_ns));
    }
    words
}

/// Where the fault lies, in terms of an allocation.
pub fn place(neighbour: &Neighbour, fault_ns: u64) -> String {
    let distance = text::bytes(neighbour.distance_bytes);
    let relation = match neighbour.relation {
        Relation::Inside => format!("{distance} into"),
        Relation::PastEnd if neighbour.distance_bytes == 0 => "just past the end of".to_owned(),
        Relation::PastEnd => format!("{distance} past the end of"),
        Relation::BeforeStart => format!("{distance} before"),
        Relation::AfterStart => format!("{distance} after the start of"),
    };
    let noun = match neighbour.space {
        MemorySpace::Reserved => "address reservation",
        MemorySpace::Mapped => "mapping",
        MemorySpace::Allocated | MemorySpace::Handle => "allocation",
    };
    let size = neighbour
        .bytes
        .map_or("unknown size".to_owned(), text::bytes);
    let address = neighbour.address;
    match neighbour
        .freed_ns
        .map(|freed_ns| text::duration(fault_ns.saturating_sub(freed_ns)))
    {
        Some(ago) => {
            format!("{relation} the {noun} of {size} at {address:#x} that was freed {ago} earlier")
        }
        None => format!("{relation} the live {noun} of {size} at {address:#x}"),
    }
}
