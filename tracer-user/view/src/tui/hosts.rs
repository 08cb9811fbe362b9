//! The view of many hosts: a screen for all of them, and the choice of the one that the others show.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::app::{App, Remote};
use super::pane::{Band, Pane};
use super::screens::{Screen, if_any};
use crate::tables::hosts;
use hsatop_event::text::counted;
use hsatop_event::{ClusterControl, Control, Pid};
use hsatop_model::cluster::{Cluster, ClusterHost};
use hsatop_model::snapshot::{Job, JobMember};

pub const HOSTS: &str = "hosts";
const ALARMS: &str = "alarms";

pub struct HostsView {
    pub cluster: Arc<Cluster>,
    /// The place of the host that the other screens show.
    chosen: usize,
    pub folds: bool,
    controls: mpsc::UnboundedSender<ClusterControl>,
}

impl HostsView {
    pub fn new(controls: mpsc::UnboundedSender<ClusterControl>) -> Self {
        let _ = controls.send(ClusterControl::Follow(0));
        Self {
            cluster: Arc::default(),
            chosen: 0,
            folds: true,
            controls,
        }
    }

    pub fn host(&self) -> Option<&ClusterHost> {
        self.cluster.hosts.get(self.chosen)
    }

    /// To the chosen host.
    pub fn send(&self, control: Control) -> bool {
        self.controls
            .send(ClusterControl::On(self.chosen, control))
            .is_ok()
    }

    pub fn bands(&self) -> Vec<Band> {
        let cluster = &*self.cluster;
        vec![
            Band::new(
                1,
                6,
                [Pane::table("verdict", hosts::verdict(cluster)).obvious()],
            ),
            Band::new(
                0,
                4,
                [Pane::table(HOSTS, hosts::hosts(cluster, self.folds))],
            ),
            Band::new(2, 4, if_any(ALARMS, hosts::alarms(cluster))).filling(),
            Band::new(3, 2, if_any("notices", hosts::notices(cluster))),
        ]
    }

    /// That of a process on the chosen host, or with none, the largest.
    fn job(&self, pid: Option<Pid>) -> Option<&Job> {
        let (host, mut jobs) = (&self.host()?.name, self.cluster.jobs.iter());
        match pid {
            Some(pid) => jobs.find(|job| {
                job.members
                    .iter()
                    .any(|it| (&it.host, it.pid) == (host, pid))
            }),
            None => jobs.max_by_key(|job| job.members.len()),
        }
    }

    fn place_of_live(&self, member: &JobMember) -> Option<usize> {
        let has_it = |host: &ClusterHost| {
            host.name == member.host && host.workers().any(|it| it.pid == member.pid)
        };
        self.cluster.hosts.iter().position(has_it)
    }
}

impl App {
    pub fn hosts(&self) -> Option<&HostsView> {
        match &self.remote {
            Remote::Hosts(view) => Some(view),
            Remote::Live(_) | Remote::Replay(_) => None,
        }
    }

    pub fn receive_cluster(&mut self, cluster: Arc<Cluster>) {
        let Remote::Hosts(view) = &mut self.remote else {
            return;
        };
        let snapshot = cluster
            .hosts
            .get(view.chosen)
            .and_then(|host| host.snapshot.clone());
        if self.held_back.is_none() {
            view.cluster = cluster;
        }
        self.receive(snapshot.unwrap_or_default());
    }

    fn choose_host(&mut self, place: usize) {
        self.thaw();
        if let Remote::Hosts(view) = &mut self.remote
            && let Some(host) = view.cluster.hosts.get(place)
        {
            self.snapshot = host.snapshot.clone().unwrap_or_default();
            (view.chosen, self.selected, self.is_chosen) = (place, None, false);
            let _ = view.controls.send(ClusterControl::Follow(place));
        }
    }

    /// False for a key that is not particular to many hosts.
    pub fn press_on_hosts(&mut self, letter: char) -> bool {
        let is_overview = self.screen == Screen::Hosts;
        let Remote::Hosts(view) = &mut self.remote else {
            return false;
        };
        let (chosen, count) = (view.chosen, view.cluster.hosts.len().max(1));
        match letter {
            'H' => self.show(Screen::Hosts),
            '{' => self.choose_host((chosen + count - 1) % count),
            '}' => self.choose_host((chosen + 1) % count),
            't' | 'V' if is_overview => view.folds ^= true,
            'a' | 'd' | 'p' | 'C' | 'l' if is_overview => {
                self.say("That key acts on one host: Enter opens one. A attaches to the whole job.")
            }
            's' => {
                self.say("The hosts keep no last minutes: use `hsatop record` with the same hosts.")
            }
            'A' => return self.act_on_job(Control::Attach, "attach to"),
            'D' => return self.act_on_job(Control::Detach, "detach from"),
            _ => return false,
        }
        true
    }

    /// False for a process that is in no job with others.
    fn act_on_job(&mut self, control: fn(Pid) -> Control, doing: &str) -> bool {
        let is_overview = self.screen == Screen::Hosts;
        let pid = self.process().filter(|_| !is_overview).map(|it| it.pid);
        let Some((view, job)) = self.hosts().and_then(|view| Some((view, view.job(pid)?))) else {
            if is_overview {
                self.say("No job of several processes is in view.");
            }
            return is_overview;
        };
        let live = job
            .members
            .iter()
            .filter_map(|it| Some((view.place_of_live(it)?, it.pid)));
        let sent = live.filter(|&(host, pid)| {
            view.controls
                .send(ClusterControl::On(host, control(pid)))
                .is_ok()
        });
        let message = format!(
            "Asked to {doing} {} of job {}.",
            counted(sent.count() as u64, "process"),
            job.id
        );
        self.thaw();
        self.say(&message);
        true
    }

    /// Goes to the host of the row under the cursor. False on a pane whose rows have none.
    pub fn open_host(&mut self) -> bool {
        let pane = self.focus();
        let row = self
            .row(pane)
            .filter(|_| self.screen == Screen::Hosts && [HOSTS, ALARMS].contains(&pane));
        let Some((id, view)) = row.map(|row| row.id).zip(self.hosts()) else {
            return false;
        };
        let process = hosts::process_of_alarm(&view.cluster, id).filter(|_| pane == ALARMS);
        self.choose_host(hosts::host_of_row(id));
        self.show(Screen::Top);
        process.into_iter().for_each(|process| self.choose(process));
        true
    }
}
