//! Which processes work together, on one host or across several, and with which ranks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::snapshot::{Job, JobMember, Process, Snapshot};
use hsatop_event::{Host, Pid};

/// Of a host among those in view, and of a process there.
pub(crate) type Place = (usize, usize);

const FROM_RCCL: &str = "rccl";

/// Processes that have one of these in common are of one job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Bond<'a> {
    Communicator(&'a str),
    /// With its host, if it holds only there.
    Label(&'a str, Option<usize>),
    Launcher(usize, Pid, Likeness<'a>),
}

/// Peers under one launcher have the same job, and either ranks or the same program.
type Likeness<'a> = [Option<&'a str>; 3];

fn likeness(process: &Process) -> Likeness<'_> {
    let identity = &process.identity;
    let program = identity.rank.is_none().then_some(&*identity.comm);
    [
        identity.slurm_job.as_deref(),
        identity.job.as_deref(),
        program,
    ]
}

fn bonds<'a>(host: usize, snapshot: &'a Snapshot) -> impl Iterator<Item = (Place, Vec<Bond<'a>>)> {
    let members = (snapshot.processes.iter().enumerate()).filter(|it| it.1.uses_a_gpu());
    let launchers = move |process: &'a Process| {
        let ancestors = process.identity.ancestors.iter();
        ancestors.map(move |it| Bond::Launcher(host, it.pid, likeness(process)))
    };
    let mut descendants = HashMap::<_, u32>::new();
    for launcher in members.clone().flat_map(|it| launchers(it.1)) {
        *descendants.entry(launcher).or_default() += 1;
    }
    let nearest = move |process| launchers(process).find(|it| descendants[it] > 1);
    // Communicators prove who works together, so a launcher counts only for one that has none.
    let without_rccl = members.clone().filter(|it| it.1.communicators.is_none());
    let telling: HashSet<_> = without_rccl.filter_map(|it| nearest(it.1)).collect();
    members.map(move |(place, process)| {
        let communicators = process.all_communicators();
        let mut bonds =
            Vec::from_iter(communicators.map(|it| Bond::Communicator(&it.communicator.id)));
        bonds.extend(nearest(process).filter(|it| telling.contains(it)));
        bonds.extend(process.identity.job.as_deref().map(|label| {
            let is_local = [":localhost:", ":127.", ":::1:"]
                .iter()
                .any(|it| label.contains(it));
            Bond::Label(label, is_local.then_some(host))
        }));
        ((host, place), bonds)
    })
}

/// The members of each job.
pub(crate) fn among(hosts: &[&mut Snapshot]) -> Vec<Vec<Place>> {
    let members: Vec<_> = (hosts.iter().enumerate())
        .flat_map(|(host, it)| bonds(host, it))
        .collect();
    // A disjoint-set forest, in which each job's root is its first member.
    let mut parents = Vec::from_iter(0..members.len());
    let root = |parents: &mut [usize], mut member: usize| {
        while parents[member] != member {
            parents[member] = parents[parents[member]];
            member = parents[member];
        }
        member
    };
    let mut first_with = HashMap::new();
    for (member, (_, bonds)) in members.iter().enumerate() {
        for bond in bonds {
            let first = *first_with.entry(bond).or_insert(member);
            let (ours, theirs) = (root(&mut parents, member), root(&mut parents, first));
            parents[ours.max(theirs)] = ours.min(theirs);
        }
    }
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for (member, (place, _)) in members.iter().enumerate() {
        jobs.entry(root(&mut parents, member))
            .or_default()
            .push(*place);
    }
    jobs.into_values().collect()
}

/// The id of its largest communicator, and its rank there. A process may be several ranks of one.
fn in_largest_communicator(process: &Process) -> Option<(&str, Option<u32>)> {
    let all = process.all_communicators().map(|it| &it.communicator);
    let largest = all.clone().max_by_key(|it| (it.size, &it.id))?;
    let is_one_rank = all.filter(|it| it.id == largest.id).count() == 1;
    Some((&largest.id, is_one_rank.then_some(largest.rank)))
}

/// Takes the ranks from RCCL where the launcher gave none, or gave each host the same ones.
pub(crate) fn take_ranks_from_rccl(hosts: &mut [&mut Snapshot], job: &[Place]) {
    let members = job
        .iter()
        .map(|&(host, place)| (host, place, &hosts[host].processes[place]));
    let mut taken = BTreeSet::new();
    let is_ranked = |process: &Process| {
        let identity = &process.identity;
        let is_local = matches!(
            identity.rank_source.as_deref(),
            Some("LOCAL_RANK" | "title")
        );
        !is_local
            && identity
                .rank
                .is_some_and(|it| process.ended_ns.is_some() || taken.insert(it))
    };
    let with_rccl = members.filter_map(|it| Some((it, in_largest_communicator(it.2)?)));
    let ids: BTreeSet<_> = with_rccl.clone().map(|it| it.1.0).collect();
    // Two communicators would each have a rank 0.
    if ids.len() != 1 || with_rccl.clone().map(|it| it.0.2).all(is_ranked) {
        return;
    }
    let ranks = with_rccl.filter_map(|((host, place, _), (_, rank))| Some((host, place, rank?)));
    for (host, place, rank) in Vec::from_iter(ranks) {
        let identity = &mut hosts[host].processes[place].identity;
        (identity.rank, identity.rank_source) = (Some(rank), Some(FROM_RCCL.to_owned()));
    }
}

/// `None` for a process that works alone.
pub(crate) fn describe(hosts: &[&mut Snapshot], job: &[Place]) -> Option<Job> {
    let processes = job
        .iter()
        .map(|&(host, place)| (&hosts[host].host, &hosts[host].processes[place]));
    let member = |(host, process): (&Host, &Process)| JobMember {
        host: host.hostname.clone(),
        pid: process.pid,
        rank: process.identity.rank,
    };
    let mut members: Vec<_> = processes.clone().map(member).collect();
    members.sort_by_key(|it| (it.rank.is_none(), it.rank));
    let label = processes.clone().find_map(|it| it.1.identity.job.clone());
    let by_rccl = || {
        processes
            .clone()
            .find_map(|it| Some(format!("rccl:{}", in_largest_communicator(it.1)?.0)))
    };
    let [first, _, ..] = &members[..] else {
        return None;
    };
    Some(Job {
        id: label
            .or_else(by_rccl)
            .unwrap_or_else(|| format!("{}:{}", first.host, first.pid)),
        members,
    })
}

/// Puts each process that uses no GPU under its nearest ancestor that does, with that one's rank.
pub(crate) fn fold_children(snapshot: &mut Snapshot) {
    let processes = &mut snapshot.processes;
    processes.iter_mut().for_each(|it| it.children = 0);
    let users = processes.iter().enumerate().filter(|it| it.1.uses_a_gpu());
    let users: HashMap<_, _> = users.map(|(place, it)| (it.pid, place)).collect();
    for place in 0..processes.len() {
        let child = &processes[place];
        let mut ancestors = child
            .identity
            .ancestors
            .iter()
            .filter(|_| !child.uses_a_gpu());
        let parent = ancestors.find_map(|it| users.get(&it.pid).copied());
        processes[place].child_of = parent.map(|it| processes[it].pid);
        if let Some(parent) = parent {
            processes[parent].children += u64::from(processes[place].ended_ns.is_none());
            processes[place].identity.rank = processes[parent].identity.rank;
        }
    }
}
