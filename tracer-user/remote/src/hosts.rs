//! All the hosts of one command.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hsatop_system::limits::{self, Resource};

use crate::Launcher;
use crate::host::RemoteHost;
use crate::protocol::{StreamRequest, ToHost};
use crate::receiver::StreamEnd;
use hsatop_event::{ClusterControl, ProcessStacks};
use hsatop_model::cluster::{Cluster, Unseen};
use hsatop_store::Options;

const PING_PERIOD: Duration = Duration::from_secs(1);
/// How much longer than an interval a host may be silent, and stay in view.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
/// How long the hosts have to leave their processes, and their carriers then to exit.
const ENDING: Duration = Duration::from_secs(10);
const EXITING: Duration = Duration::from_secs(2);
const LOOK_PERIOD: Duration = Duration::from_millis(10);

pub struct HostsConfig {
    pub names: Vec<String>,
    /// False where the one host is this one, which sentences then need not name.
    pub are_named: bool,
    pub launcher: Launcher,
    pub request: StreamRequest,
    pub interval: Duration,
    /// The directory in which each host's stream is kept as a recording.
    pub files: Option<(PathBuf, Options)>,
}

impl HostsConfig {
    pub fn file_of(&self, name: &str) -> Option<(PathBuf, Options)> {
        let (directory, options) = self.files.as_ref()?;
        Some((directory.join(format!("{name}.hsatop")), *options))
    }
}

pub struct Hosts {
    hosts: Vec<RemoteHost>,
    are_named: bool,
    patience: Duration,
    pinged: Instant,
}

impl Hosts {
    /// Returns before any has answered.
    pub fn start(config: &HostsConfig) -> Result<Self> {
        // Each host takes several descriptors.
        limits::raise(Resource::Nofile);
        let hosts = config
            .names
            .iter()
            .map(|name| RemoteHost::start(name, config));
        Ok(Self {
            hosts: hosts.collect::<Result<_>>()?,
            are_named: config.are_named,
            patience: config.interval + LONGEST_SILENCE,
            pinged: Instant::now(),
        })
    }

    /// To be called several times a second. A host that hears nothing for long ends by itself.
    pub fn keep_alive(&mut self) {
        if self.pinged.elapsed() >= PING_PERIOD {
            self.pinged = Instant::now();
            self.hosts.iter().for_each(RemoteHost::ping);
        }
    }

    pub fn apply(&self, control: ClusterControl) {
        for (place, host) in self.hosts.iter().enumerate() {
            match &control {
                ClusterControl::On(chosen, control) if *chosen == place => {
                    host.send(&ToHost::Control(control.clone()))
                }
                ClusterControl::On(..) => {}
                ClusterControl::Follow(chosen) => {
                    host.received().keeps_dispatches = *chosen == place
                }
            }
        }
    }

    pub fn cluster(&self) -> Cluster {
        let reports = self.hosts.iter().map(|host| host.report(self.patience));
        Cluster::of(reports.collect(), self.are_named)
    }

    /// Each host's name, and why it is not in view.
    pub fn states(&self) -> impl Iterator<Item = (&str, Option<Unseen>)> {
        self.hosts
            .iter()
            .map(|host| (&*host.name, host.unseen(self.patience)))
    }

    /// Whether no more is to come from any.
    pub fn have_ended(&self) -> bool {
        self.hosts.iter().all(|host| host.received().end.is_some())
    }

    /// The names of those whose streams came to their proper end.
    pub fn whole(&self) -> Vec<&str> {
        let whole = self
            .hosts
            .iter()
            .filter(|host| host.received().end == Some(StreamEnd::Whole));
        whole.map(|host| &*host.name).collect()
    }

    pub fn take_stacks(&self) -> Vec<ProcessStacks> {
        let of_host = |host: &RemoteHost| {
            let mut stacks = host.received().stacks.take().unwrap_or_default();
            stacks
                .iter_mut()
                .for_each(|it| it.host = Some(host.name.as_str().into()));
            stacks
        };
        self.hosts.iter().flat_map(of_host).collect()
    }

    /// Has every host end, and waits for the last events of those that are in view.
    pub fn finish(&mut self) {
        self.hosts.iter().for_each(RemoteHost::ask_to_end);
        let (patience, mut hosts) = (self.patience, Vec::from_iter(&mut self.hosts));
        hosts.retain(|host| host.unseen(patience).is_none());
        let mut wait_for = |limit, is_done: fn(&mut RemoteHost) -> bool| {
            let start = Instant::now();
            while !hosts.iter_mut().all(|host| is_done(host)) && start.elapsed() < limit {
                thread::sleep(LOOK_PERIOD);
            }
        };
        wait_for(ENDING, |host| host.received().end.is_some());
        wait_for(EXITING, RemoteHost::has_exited);
    }
}
