//! Says which processes were to be attached from their start, and were not.

use std::collections::BTreeMap;

use crate::source::inject::{NOT_INITIALISED, Preload};
use hsatop_event::{Event, Kind, Notice, Pid};

const SEEN_ONLY_LATER: &str = "hsatop finds a new process only once it runs; \
                               `hsatop record --attach -- COMMAND` attaches before its first call";

enum Standing {
    /// The probes came too late to tell whether it has used the runtime.
    Unprobed,
    /// It has used the runtime with no attach, for this reason.
    Unattached(&'static str),
    /// It came in time, or the user asked for it later, or its notice has been given.
    Settled,
}

pub struct Latecomers {
    /// Each process was meant to load the library by itself.
    is_preloaded: bool,
    standings: BTreeMap<Pid, Standing>,
    ended: Vec<(Pid, u64)>,
}

impl Latecomers {
    pub fn new(is_preloaded: bool) -> Self {
        Self {
            is_preloaded,
            standings: BTreeMap::new(),
            ended: Vec::new(),
        }
    }

    /// Notes that this process needs no notice: it was attached in time, or only on a later request.
    pub fn excuse(&mut self, pid: Pid) {
        self.standings.insert(pid, Standing::Settled);
    }

    /// For a process that runs on without the attach that it had, as after an exec.
    pub fn forget(&mut self, pid: Pid) {
        self.standings.remove(&pid);
    }

    /// Finds in the probes' events who uses the runtime, and who has ended.
    pub fn observe(&mut self, events: &[Event]) {
        for event in events {
            match (&event.kind, event.pid) {
                (Kind::CallCounts(_) | Kind::Memory(_), Some(pid)) => self.note_use(pid),
                (Kind::Loss(loss), Some(pid)) if loss.what == "process_starts" => {
                    self.standings.entry(pid).or_insert(Standing::Unprobed);
                }
                (Kind::ProcessExit(_), Some(pid)) => self.ended.push((pid, event.time_ns)),
                _ => {}
            }
        }
    }

    /// Gives the notices of the processes that have ended. Call it only while no preloaded library
    /// is waiting to be accepted.
    pub fn report_ended(&mut self, events: &mut Vec<Event>) {
        for (pid, time_ns) in self.ended.drain(..) {
            let cause = match self.standings.remove(&pid) {
                Some(Standing::Unattached(cause)) => cause,
                Some(Standing::Unprobed) => cause(self.is_preloaded, pid),
                Some(Standing::Settled) | None => continue,
            };
            events.push(never_attached(time_ns, pid, cause));
        }
    }

    /// The cause is looked up now, while the process may still be there.
    pub fn note_use(&mut self, pid: Pid) {
        if matches!(self.standings.get(&pid), None | Some(Standing::Unprobed)) {
            let cause = cause(self.is_preloaded, pid);
            self.standings.insert(pid, Standing::Unattached(cause));
        }
    }

    /// Judges a new attach by the events from `from` on, which are its first.
    pub fn note_attach(&mut self, now_ns: u64, pid: Pid, events: &mut Vec<Event>, from: usize) {
        let has_worked = matches!(self.standings.get(&pid), Some(Standing::Unattached(_)));
        if has_worked || !events[from..].iter().any(says_not_initialised) {
            self.note_late_attach(now_ns, pid, events);
        }
    }

    /// An attach that finds no runtime open may be early, or may come after its shutdown. It was
    /// early if it goes on to describe one.
    pub fn follow_attach(&mut self, pid: Pid, its_events: &[Event]) {
        let is_agent = |event: &Event| matches!(event.kind, Kind::Agent(_));
        let is_settled = matches!(self.standings.get(&pid), Some(Standing::Settled));
        if !is_settled && its_events.iter().any(is_agent) {
            self.excuse(pid);
        }
    }

    /// For an attach that began after the process's `hsa_init`.
    pub fn note_late_attach(&mut self, now_ns: u64, pid: Pid, events: &mut Vec<Event>) {
        self.note_use(pid);
        if let Some(Standing::Unattached(cause)) = self.standings.insert(pid, Standing::Settled) {
            let text = format!(
                "attached late, so its counts of dispatches, copies and calls are lower bounds: \
                 {cause}"
            );
            events.push(notice(now_ns, pid, text));
        }
    }

    pub fn finish(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        for (pid, standing) in std::mem::take(&mut self.standings) {
            if let Standing::Unattached(cause) = standing {
                events.push(never_attached(now_ns, pid, cause));
            }
        }
    }
}

fn says_not_initialised(event: &Event) -> bool {
    let Kind::Notice(notice) = &event.kind else {
        return false;
    };
    notice.topic == NOT_INITIALISED && !notice.text.is_empty()
}

fn cause(is_preloaded: bool, pid: Pid) -> &'static str {
    match is_preloaded {
        true => Preload::why_missed(pid),
        false => SEEN_ONLY_LATER,
    }
}

fn never_attached(time_ns: u64, pid: Pid, cause: &str) -> Event {
    let text = format!(
        "it ran with no attach, so any dispatches and copies from then are unknown, and its \
         counts of calls are lower bounds: {cause}"
    );
    notice(time_ns, pid, text)
}

fn notice(time_ns: u64, pid: Pid, text: String) -> Event {
    let notice = Notice::new(Notice::MISSED_START, text);
    Event::of_process(time_ns, pid, Kind::Notice(notice))
}
