//! Many hosts at one time, as a live view has them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use crate::findings::{self, advice};
use crate::snapshot::{CollectiveVerdict, Finding, FindingKind, Job, Process, Snapshot};

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// In the order in which they were named.
    pub hosts: Vec<ClusterHost>,
    pub jobs: Arc<[Job]>,
    pub verdict: ClusterVerdict,
}

#[derive(Clone, Debug)]
pub struct ClusterHost {
    pub name: String,
    pub unseen: Option<Unseen>,
    /// How an unseen host last was. It has no part in any verdict.
    pub snapshot: Option<Arc<Snapshot>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ClusterVerdict {
    /// The gravest thing that is wrong now.
    pub text: Option<String>,
    pub next: Option<String>,
    pub collectives: Arc<[CollectiveVerdict]>,
}

/// Nothing is known of how a host is now.
#[derive(Clone, Debug, PartialEq)]
pub struct Unseen {
    /// It has `HOST` for the host's name, so that many hosts can share it.
    pub reason: String,
    pub may_return: bool,
}

/// What is known of one host, before it is compared with the others.
pub struct HostReport {
    pub name: String,
    pub unseen: Option<Unseen>,
    /// From [`Model::snapshot_of_one_among_many`](crate::Model::snapshot_of_one_among_many).
    pub snapshot: Option<Snapshot>,
}

/// What hosts that are alike have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostCondition<'a> {
    /// Its gravest alarm, and how many of its processes use a GPU.
    Alarm(FindingKind, usize),
    Unseen(&'a str),
    /// With what sets their pace.
    Well(Option<FindingKind>, usize),
}

impl Cluster {
    pub fn of(mut reports: Vec<HostReport>, names_hosts: bool) -> Self {
        let seen = reports.iter_mut().filter(|it| it.unseen.is_none());
        let mut seen: Vec<_> = seen.filter_map(|it| it.snapshot.as_mut()).collect();
        findings::assess_together(&mut seen, names_hosts);
        let together = seen
            .first()
            .map(|it| (it.jobs.clone(), it.verdict.collectives.clone()));
        let (jobs, collectives) = together.unwrap_or_default();
        let host = |report: HostReport| ClusterHost {
            name: report.name,
            unseen: report.unseen,
            snapshot: report.snapshot.map(Arc::new),
        };
        let mut cluster = Self {
            hosts: reports.into_iter().map(host).collect(),
            jobs,
            verdict: ClusterVerdict::default(),
        };
        let (text, next) = match (collectives.first(), cluster.alarms().first()) {
            (Some(hang), _) if !hang.past => (
                Some(hang.text.clone()),
                Some(advice::for_hang(hang.cause).to_owned()),
            ),
            (_, Some(&(host, process, finding))) => {
                let (text, next) = host.attribute(process, finding, names_hosts);
                (Some(text), next)
            }
            _ => (None, None),
        };
        cluster.verdict = ClusterVerdict {
            text,
            next,
            collectives,
        };
        cluster
    }

    /// Of the hosts in view, the gravest first. A verdict that many hosts have is there once.
    pub fn alarms(&self) -> Vec<(&ClusterHost, Option<&Process>, &Finding)> {
        let mut said = HashSet::new();
        let mut alarms = Vec::new();
        for (host, snapshot) in self.hosts.iter().filter_map(|it| Some((it, it.current()?))) {
            for process in &snapshot.processes {
                let own = process.findings.iter().filter(|it| it.is_alarm());
                alarms.extend(own.map(|it| (host, Some(process), it)));
            }
            let of_machine = snapshot.findings.iter().filter(|it| it.is_alarm());
            let is_verdict = |it: &Finding| {
                snapshot
                    .verdict
                    .collectives
                    .iter()
                    .any(|hang| hang.text == it.text)
            };
            let own = of_machine.filter(|it| !is_verdict(it) || said.insert(&it.text));
            alarms.extend(own.map(|it| (host, None, it)));
        }
        let blames = alarms
            .iter()
            .filter(|it| it.1.is_some() && it.2.kind <= FindingKind::Straggler);
        let blames: Vec<_> = blames.map(|it| &it.2.text).collect();
        alarms.retain(|it| {
            it.1.is_some() || !blames.iter().any(|blame| it.2.text.starts_with(*blame))
        });
        alarms.sort_by_key(|it| (it.2.kind, it.1.is_some()));
        alarms
    }

    /// What sets the pace of the process that is held back most, and the next thing to try.
    pub fn pace(&self) -> Option<(String, Option<String>)> {
        let workers = (self.hosts.iter()).flat_map(|host| host.workers().map(move |it| (host, it)));
        let findings = workers.flat_map(|(host, process)| {
            let paces = process.findings.iter().filter(|it| it.kind.is_about_pace());
            paces.map(move |finding| (host, process, finding))
        });
        let (host, process, finding) = findings.min_by_key(|it| it.2.kind)?;
        Some(host.attribute(Some(process), finding, self.hosts.len() > 1))
    }

    /// The places of the hosts that are alike. The gravest come first, so that the odd one stands out.
    pub fn folded(&self) -> Vec<(HostCondition<'_>, Vec<usize>)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (place, host) in self.hosts.iter().enumerate() {
            groups.entry(host.condition()).or_default().push(place);
        }
        groups.into_iter().collect()
    }
}

impl ClusterHost {
    pub fn current(&self) -> Option<&Snapshot> {
        self.snapshot.as_deref().filter(|_| self.unseen.is_none())
    }

    /// Those that live and use a GPU.
    pub fn workers(&self) -> impl Iterator<Item = &Process> + Clone {
        let processes = self.current().into_iter().flat_map(|it| &it.processes);
        processes.filter(|it| it.ended_ns.is_none() && it.uses_a_gpu())
    }

    /// The finding's text after whose it is, and the next thing to try.
    fn attribute(
        &self,
        process: Option<&Process>,
        finding: &Finding,
        names_hosts: bool,
    ) -> (String, Option<String>) {
        let whose = process.map(|it| format!("Process {} ({})", it.pid, it.identity.comm));
        let place = match (whose, names_hosts) {
            (Some(whose), true) => format!("{whose} on node {}: ", self.name),
            (Some(whose), false) => format!("{whose}: "),
            (None, true) => format!("Node {}: ", self.name),
            (None, false) => String::new(),
        };
        let next = process.and_then(|it| advice::for_finding(finding.kind, it));
        (place + &finding.text, next)
    }

    pub fn condition(&self) -> HostCondition<'_> {
        let Some(snapshot) = self.current() else {
            return HostCondition::Unseen(self.unseen.as_ref().map_or("", |it| &it.reason));
        };
        // Every host with a waiter has the verdict, which says nothing of the host itself.
        let is_own = |it: &&Finding| {
            snapshot
                .verdict
                .collectives
                .iter()
                .all(|hang| hang.text != it.text)
        };
        let of_processes = snapshot.processes.iter().flat_map(|it| &it.findings);
        let findings = snapshot.findings.iter().filter(is_own).chain(of_processes);
        let kinds = findings.filter(|it| !it.past).map(|it| it.kind);
        match kinds.filter(|it| it.is_grave() || it.is_about_pace()).min() {
            Some(kind) if kind.is_grave() => HostCondition::Alarm(kind, self.workers().count()),
            pace => HostCondition::Well(pace, self.workers().count()),
        }
    }
}
