//! Keys whose effect goes beyond the screen: on the sources, a replay or a file.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;

use super::Transport;
use super::app::{App, Remote};
use super::screens::{DISPATCHES, Screen};
use crate::table::{Cell, row_id};
use crate::tables::{self, queues};
use crate::text::{self, Extent};
use hsatop_event::text::counted;
use hsatop_event::{Control, Dispatch, Pid};
use hsatop_model::snapshot::Process;

/// Workers of one job: the same Slurm job, pod or container, or else the same launcher.
fn is_same_job(a: &Process, b: &Process) -> bool {
    let job = |process: &Process| {
        let identity = &process.identity;
        let group = [&identity.slurm_job, &identity.pod, &identity.container];
        // Init adopts orphans, which have nothing to do with each other.
        let parent = identity
            .ancestors
            .first()
            .map(|parent| parent.pid)
            .filter(|&pid| pid != 1);
        let named = group.into_iter().flatten().next().cloned();
        (named.ok_or(parent.unwrap_or(process.pid)), identity.uid)
    };
    job(a) == job(b)
}

impl App {
    fn send(&mut self, controls: impl IntoIterator<Item = Control>, message: &str) {
        let send = |control| match &self.remote {
            Remote::Live(sender) => sender.send(control).is_ok(),
            Remote::Hosts(view) => view.send(control),
            Remote::Replay(_) => false,
        };
        if controls.into_iter().all(send) {
            self.thaw();
            self.say(message);
            self.asked_ns = Some(self.snapshot.time_ns);
        }
    }

    /// The live processes that a key acts on, as they are now even if the display is frozen:
    /// the selected one, its whole job, or all below a launcher in the tree.
    pub fn targets(&self, whole_job: bool) -> Vec<&Process> {
        let launcher = self.launcher();
        let is_target = |process: &Process| match (launcher, self.process()) {
            (Some(row), _) => process
                .identity
                .ancestors
                .iter()
                .any(|a| row_id(a.pid) == row.id),
            (None, Some(selected)) if whole_job => is_same_job(selected, process),
            (None, _) => self.selected == Some(process.into()),
        };
        let live = self
            .newest()
            .processes
            .iter()
            .filter(|p| p.ended_ns.is_none());
        live.filter(|process| is_target(process)).collect()
    }

    /// Sends a control for each target that `applies` to, and says so.
    fn act(
        &mut self,
        whole_job: bool,
        applies: fn(&Process) -> bool,
        control: impl Fn(Pid) -> Control,
        [doing, needless]: [&str; 2],
    ) {
        self.is_chosen = true;
        let targets = self.targets(whole_job);
        let pids: Vec<Pid> = targets
            .iter()
            .filter(|p| applies(p))
            .map(|p| p.pid)
            .collect();
        let whom = match pids.as_slice() {
            [] if targets.is_empty() => return self.say("No live process is selected."),
            [] => return self.say(needless),
            [pid] => pid.to_string(),
            pids => counted(pids.len() as u64, "process"),
        };
        self.send(pids.into_iter().map(control), &format!("{doing} {whom}."));
    }

    pub fn attach(&mut self, whole_job: bool) {
        let words = ["Asked to attach to", "Already attached. Press d to detach."];
        self.act(
            whole_job,
            |process| !process.attached,
            Control::Attach,
            words,
        );
    }

    pub fn detach(&mut self, whole_job: bool) {
        let words = ["Asked to detach from", "Not attached."];
        self.act(
            whole_job,
            |process| process.attached,
            Control::Detach,
            words,
        );
    }

    pub fn toggle_capture(&mut self) {
        let pause = !self.targets(false).iter().any(|process| process.paused);
        let doing = if pause {
            "Asked to pause the capture of"
        } else {
            "Asked to resume the capture of"
        };
        let words = [
            doing,
            "Not attached, so there is no capture to pause. Space freezes the display.",
        ];
        self.act(
            false,
            |process| process.attached,
            |pid| Control::PauseCapture(pid, pause),
            words,
        );
    }

    pub fn collect_counters(&mut self, answer: &str) {
        let names = answer.split([',', ' ']).filter(|name| !name.is_empty());
        let names: Vec<String> = names.map(str::to_owned).collect();
        let doing = if names.is_empty() {
            "Asked to stop the counters of"
        } else {
            "Asked for counters of"
        };
        self.act(
            false,
            |_| true,
            |pid| Control::Counters(pid, names.clone()),
            [doing, ""],
        );
        self.screen = Screen::Counters;
    }

    pub fn toggle_call_log(&mut self) {
        self.logs_all_calls ^= true;
        let message = match self.logs_all_calls {
            true => "Logging every call, which slows the targets. Press l again to stop.",
            false => "No longer logging every call.",
        };
        self.send([Control::LogAllCalls(self.logs_all_calls)], message);
    }

    pub fn save_recent(&mut self) {
        self.send(
            [Control::SaveRecent],
            "Saving the last minutes as a recording.",
        );
    }

    pub fn toggle_pause(&mut self) {
        match (&self.remote, &self.held_back) {
            (Remote::Replay(_), _) => self.steer(|transport| {
                transport.playing ^= true;
                if transport.playing && transport.position_ns >= transport.span_ns.1 {
                    transport.position_ns = transport.span_ns.0;
                }
            }),
            (_, None) => self.held_back = Some(self.snapshot.clone()),
            (_, Some(_)) => self.thaw(),
        }
    }

    pub fn thaw(&mut self) {
        self.edge_ns = None;
        if let Some(newest) = self.held_back.take() {
            self.snapshot = newest;
        }
    }

    /// Scales the timeline's width. Zooming in closes in on the dispatch that the user has picked.
    pub fn zoom(&mut self, factor: f64) {
        let Some(process) = self.process() else {
            return;
        };
        let window = self.window(process).scaled(factor);
        let picked = self
            .chosen_row(DISPATCHES)
            .filter(|_| self.screen == Screen::Timeline);
        let picked = (process.recent.of::<Dispatch>())
            .find(|dispatch| Some(tables::work::dispatch_id(dispatch)) == picked);
        if let Some((start_ns, end_ns)) = picked.and_then(|dispatch| dispatch.span()) {
            self.hold_edge(start_ns.midpoint(end_ns).saturating_add(window.span_ns / 2));
        }
        self.span_ns = Some(window.span_ns);
    }

    pub fn pan(&mut self, direction: i64) {
        let Some(process) = self.process() else {
            return;
        };
        let window = self.window(process);
        let oldest_ns = process
            .recent
            .of::<Dispatch>()
            .next()
            .map(|dispatch| dispatch.submit_ns);
        self.span_ns = Some(window.span_ns);
        let edge_ns = window
            .edge_ns
            .saturating_add_signed(direction * (window.span_ns / 4) as i64);
        // A replay can fetch any moment; the live view has only what its snapshot holds. A
        // dispatch is recorded when it ends, so the replay goes a little beyond the window.
        let (from_ns, to_ns) = (
            edge_ns.saturating_sub(window.span_ns),
            edge_ns.saturating_add(window.span_ns),
        );
        if oldest_ns.is_none_or(|oldest_ns| from_ns < oldest_ns) || to_ns > self.snapshot.time_ns {
            self.steer(|transport| transport.position_ns = to_ns);
        }
        self.hold_edge(edge_ns);
    }

    /// Stops time, so that what is under the timeline stays there.
    fn hold_edge(&mut self, edge_ns: u64) {
        self.edge_ns = Some(edge_ns);
        match &self.remote {
            Remote::Live(_) | Remote::Hosts(_) => self.held_back = Some(self.newest().clone()),
            Remote::Replay(transport) => {
                transport.send_modify(|transport| transport.playing = false)
            }
        }
    }

    fn steer(&mut self, change: impl FnOnce(&mut Transport)) {
        if let Remote::Replay(transport) = &self.remote {
            self.edge_ns = None;
            transport.send_modify(|transport| {
                change(transport);
                transport.position_ns = transport
                    .position_ns
                    .clamp(transport.span_ns.0, transport.span_ns.1);
            });
        }
    }

    pub fn seek_by(&mut self, ns: i64) {
        self.steer(|transport| {
            transport.position_ns = transport.position_ns.saturating_add_signed(ns)
        });
    }

    pub fn change_speed(&mut self, factor: f64) {
        self.steer(|transport| {
            transport.speed = (transport.speed * factor).clamp(1.0 / 1024.0, 1024.0)
        });
    }

    pub fn go_to(&mut self, answer: &str) {
        let Some(transport) = self.transport() else {
            return;
        };
        match super::seek::parse(answer, transport.span_ns, self.snapshot.clocks) {
            Ok(position_ns) => self.steer(|transport| {
                (transport.position_ns, transport.playing) = (position_ns, false)
            }),
            Err(why) => self.say(&why),
        }
    }

    pub fn write_text(&mut self) {
        self.say(&match self.write_new_file() {
            Ok(name) => format!("Wrote {name}"),
            Err(error) => format!("{error:#}"),
        });
    }

    fn write_new_file(&self) -> anyhow::Result<String> {
        let time = tables::moment(&self.snapshot, self.snapshot.time_ns, "%Y%m%d-%H%M%S");
        let mut name = format!("hsatop-{time}.txt");
        let mut copies = 1;
        while Path::new(&name).exists() {
            copies += 1;
            name = format!("hsatop-{time}-{copies}.txt");
        }
        let file = hsatop_system::output::create_file(Path::new(&name), false)?;
        self.write_view(&mut BufWriter::new(file))
            .with_context(|| format!("cannot write {name}"))?;
        Ok(name)
    }

    /// This screen's tables with all their rows and whole names, then the rest of the snapshot.
    pub fn write_view(&self, out: &mut impl Write) -> io::Result<()> {
        let snapshot = &*self.snapshot;
        text::write_machine(out, snapshot)?;
        text::write_table(
            out,
            &queues::by_process(snapshot, &self.listed()),
            Extent::WHOLE,
        )?;
        let selected = Cell::or_unknown(self.process().map(tables::processes::caption));
        writeln!(
            out,
            "\n== The {:?} screen, with {selected} selected ==",
            self.screen
        )?;
        for table in self
            .placed
            .iter()
            .filter_map(|placed| placed.pane.as_table())
        {
            text::write_table(out, table, Extent::WHOLE)?;
        }
        for process in self.listed() {
            text::write_process(out, snapshot, process, Extent::WHOLE)?;
        }
        out.flush()
    }
}
