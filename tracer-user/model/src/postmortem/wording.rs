//! The verdict in sentences. Names in them are raw, as everywhere in a report's JSON.

use super::fault_story::FaultStory;
use super::subject::Subject;
use super::verdict::{Ending, Failure, Outcome};
use crate::findings::{refusal, words};
use crate::fleet::{self, RecordedHost};
use crate::snapshot::{CollectiveVerdict, FlightState, Process};
use hsatop_event::{Exit, FaultKind, Loss, text};

pub(super) fn headline(
    hosts: &[RecordedHost],
    hang: Option<&CollectiveVerdict>,
    first: Option<&Failure>,
    endings: &[Ending],
    subject: Option<&Subject>,
) -> String {
    let mut sentences = Vec::from_iter(hang.map(|it| it.text.clone()));
    if let Some(Failure {
        pid: None,
        gpu: Some(gpu),
        recording,
        time_ns,
        ..
    }) = first
    {
        let host = &hosts[*recording];
        let place = on_host(hosts, &host.snapshot.host.hostname);
        sentences.push(format!(
            "GPU {gpu}{place} was reset at {}.",
            host.when(*time_ns)
        ));
    }
    let failed = endings
        .iter()
        .filter(|ending| ending.failure.is_some())
        .count();
    sentences.push(match (endings, failed) {
        ([], _) => "No process used the HSA runtime in this time.".to_owned(),
        ([only], _) => format!("{} {}.", who(hosts, only), only.text),
        (_, 0) => format!(
            "No process is known to have failed: {}.",
            tally(hosts, endings)
        ),
        ([first, ..], _) => {
            format!(
                "{} failed first ({failed} of {} failed): it {}.",
                who(hosts, first),
                endings.len(),
                first.text
            )
        }
    });
    if let Some((subject, finding)) = subject.and_then(|it| Some((it, it.finding()?)))
        && failed == 0
        && hang.is_none()
    {
        sentences.push(match endings {
            [_] => finding.text.clone(),
            _ => format!("{}: {}", who(hosts, subject.ending), finding.text),
        });
    }
    sentences.extend(not_kept(hosts));
    let damaged = hosts.iter().filter(|host| host.extent.is_damaged);
    if let names @ [_, ..] =
        &Vec::from_iter(damaged.map(|it| it.snapshot.host.hostname.clone()))[..]
    {
        let of = (hosts.len() > 1).then(|| format!(" of {}", words::list(names.to_vec())));
        sentences.push(format!(
            "Part of the recording{} is missing, so there may be more to it.",
            of.unwrap_or_default()
        ));
    }
    sentences.join(" ")
}

/// What the caps on a recording and on the model left out.
fn not_kept(hosts: &[RecordedHost]) -> Vec<String> {
    let losses = fleet::losses(hosts);
    let lost = |what| losses.get(what).copied().unwrap_or(0);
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
    if hosts.iter().any(|host| host.extent.is_trimmed) {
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

fn tally(hosts: &[RecordedHost], endings: &[Ending]) -> String {
    let ends_early = hosts.iter().any(|host| host.extent.ends_early);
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

fn on_host(hosts: &[RecordedHost], name: &str) -> String {
    if hosts.len() > 1 {
        format!(" on {name}")
    } else {
        String::new()
    }
}

pub fn who(hosts: &[RecordedHost], ending: &Ending) -> String {
    let rank = ending
        .rank
        .map(|rank| format!(", rank {rank}"))
        .unwrap_or_default();
    format!(
        "Process {} ({}{rank}){}",
        ending.pid,
        ending.comm,
        on_host(hosts, &ending.host)
    )
}

/// What follows the process's name.
pub fn ending(host: &RecordedHost, ending: &Ending) -> String {
    let end = match (ending.exit, ending.ended_ns) {
        (Some(Exit::Code(code)), _) => format!("exited with status {code}"),
        (Some(Exit::Signal(number)), _) => match text::signal_name(number) {
            Some(signal) => format!("was killed by {signal} (signal {number})"),
            None => format!("was killed by signal {number}"),
        },
        (None, Some(_)) => "ended with an unknown status".to_owned(),
        (None, None) => format!("was {}", still_running(host.extent.ends_early)),
    };
    match (&ending.fault, ending.ended_ns) {
        (Some(story), Some(ended_ns)) => {
            let later = text::duration(ended_ns.saturating_sub(story.time_ns));
            format!("{}, and {end} {later} later", fault(host, story))
        }
        (Some(story), None) => format!("{}, and {end}", fault(host, story)),
        (None, Some(ended_ns)) => match &ending.out_of_memory {
            Some(shortage) => format!("{}. It {end} at {}", refusal(shortage), host.when(ended_ns)),
            None => format!("{end} at {}", host.when(ended_ns)),
        },
        (None, None) => end,
    }
}

/// What to add of a process that ended badly while a kernel whose line is known had yet to end.
pub fn left_running(process: &Process) -> Option<String> {
    let in_flight = process.evidence.in_flight.iter().flatten();
    let heads = in_flight.filter(|it| it.at_head && it.state == FlightState::Unfinished);
    let oldest = heads.min_by_key(|it| it.since_ns)?;
    let launch = crate::lines::launched_at(process, (&oldest.origin).into())?;
    let age = text::duration(process.ended_ns?.saturating_sub(oldest.since_ns));
    Some(format!(", {age} into {}, {launch}", oldest.kernel))
}

pub fn fault_kind(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::Memory => "memory fault",
        FaultKind::HardwareException => "hardware exception",
        FaultKind::QueueError => "queue error",
    }
}

fn fault(host: &RecordedHost, story: &FaultStory) -> String {
    let fault = &story.fault;
    let gpu = fault
        .gpu
        .map_or("an unknown GPU".to_owned(), |gpu| format!("GPU {gpu}"));
    let mut words = format!(
        "had a {} on {gpu} at {}",
        fault_kind(fault.fault),
        host.when(story.time_ns)
    );
    if let Some(address) = fault.address {
        words += &format!(", at address {address:#x}");
    }
    if let Some(reason) = &fault.reason {
        words += &format!(" ({reason})");
    }
    if let Some(kernel) = &fault.kernel {
        words += &format!(", {} {kernel}", story.in_or_probably_in());
    }
    if let Some(launch) = &story.launch {
        words += &format!(", {launch}");
    }
    if let Some(place) = story.place() {
        words += &format!(", {place}");
    }
    words
}
