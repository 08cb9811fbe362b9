//! Many hosts, with those that are alike in one row.

use std::collections::BTreeMap;

use super::findings;
use crate::table::{Cell, Need::*, ProcessKey, Table, Tone};
use hsatop_event::hostlist::fold_hosts;
use hsatop_event::text;
use hsatop_model::cluster::{Cluster, HostCondition};
use hsatop_model::snapshot::Process;

/// A row's id has the place of its first host in its upper half.
pub fn host_of_row(id: u64) -> usize {
    (id >> 32) as usize
}

fn row_of(host: usize, within: u64) -> u64 {
    (host as u64) << 32 | within >> 32
}

pub fn verdict(cluster: &Cluster) -> Table {
    let said = cluster
        .verdict
        .text
        .as_ref()
        .map(|it| Cell::text(it).tone(Tone::Alarm));
    let facts = [
        (
            "Verdict",
            said.unwrap_or_else(|| Cell::text(nothing_wrong(cluster))),
        ),
        ("Next", Cell::or_blank(cluster.verdict.next.as_ref())),
    ];
    Table::facts("The job", facts)
}

pub fn nothing_wrong(cluster: &Cluster) -> String {
    let workers = cluster.hosts.iter().flat_map(|host| host.workers()).count();
    let unseen = cluster.hosts.iter().filter(|host| host.current().is_none());
    let seen = match workers {
        0 => "No process in view uses a GPU.".to_owned(),
        _ => format!(
            "No alarm has been raised for the {} on GPUs.",
            text::counted(workers as u64, "process")
        ),
    };
    match fold_hosts(unseen.map(|host| &*host.name)) {
        none if none.is_empty() => seen,
        names => format!("{seen} Nothing is known of {names}."),
    }
}

fn state(condition: &HostCondition) -> Cell {
    match condition {
        HostCondition::Alarm(kind, _) => Cell::variant(kind).tone(Tone::Alarm),
        HostCondition::Unseen(_) => Cell::text("unseen").tone(Tone::Warning),
        HostCondition::Well(Some(kind), _) => Cell::variant(kind).tone(Tone::Accent),
        HostCondition::Well(None, _) => Cell::text("no alarm").tone(Tone::Quiet),
    }
}

pub fn hosts(cluster: &Cluster, folds: bool) -> Table {
    let mut groups = cluster.folded();
    if !folds {
        let each = groups.iter().flat_map(|(condition, places)| {
            places.iter().map(|&place| (condition.clone(), vec![place]))
        });
        groups = each.collect();
    }
    let workers = |places: &[usize]| {
        Vec::from_iter(places.iter().flat_map(|&it| cluster.hosts[it].workers()))
    };
    let is_seen = |condition: &HostCondition| !matches!(condition, HostCondition::Unseen(_));
    let mean = |places: &[usize], of: fn(&Process) -> Option<f64>| {
        let known: Vec<_> = workers(places).into_iter().filter_map(of).collect();
        (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64)
    };
    Table::of("Hosts", groups)
        .id(|it| row_of(it.1[0], 0))
        .text(
            Always,
            "STATE",
            "the gravest alarm, or else the pace",
            |it| state(&it.0),
        )
        .number(High, "COUNT", "of hosts", |it| {
            Cell::exact(it.1.len() as u64)
        })
        .text(Always, "HOSTS", "", |it| {
            Cell::text(brief(fold_hosts(
                it.1.iter().map(|&it| &*cluster.hosts[it].name),
            )))
        })
        .number(High, "PROCS", "processes that use a GPU", |it| {
            Cell::exact(is_seen(&it.0).then(|| workers(&it.1).len() as u64))
        })
        .number(Medium, "ATTACHED", "", |it| {
            let attached = workers(&it.1).into_iter().filter(|it| it.attached).count();
            Cell::or_blank((attached > 0).then(|| attached.to_string()))
        })
        .number(High, "BUSY", "their mean", |it| {
            let is_estimate = workers(&it.1).iter().any(|it| it.rates.busy_estimated);
            Cell::share(mean(&it.1, |it| it.rates.busy)).estimated(is_estimate)
        })
        .number(Medium, "PKT/s", "their mean", |it| {
            Cell::rate(mean(&it.1, |it| it.rates.packets_per_second))
        })
        .prose("RANKS, OR WHY UNSEEN", |it| match it.0 {
            HostCondition::Unseen(reason) => Cell::text(reason).tone(Tone::Warning),
            _ => {
                let mut ranks: Vec<_> = workers(&it.1)
                    .iter()
                    .filter_map(|it| it.identity.rank)
                    .collect();
                ranks.sort_unstable();
                Cell::text(text::ranges(&ranks))
            }
        })
        .detail("ALL HOSTS", |it| {
            Cell::text(fold_hosts(it.1.iter().map(|&it| &*cluster.hosts[it].name)))
        })
        .or_else("None.")
}

fn brief(names: String) -> String {
    crate::table::fit::truncate(&names, 40)
}

/// Hosts that have an alarm in common differ in its figures, so each has its row.
pub fn alarms(cluster: &Cluster) -> Table {
    let place = |name: &str| {
        cluster
            .hosts
            .iter()
            .position(|host| host.name == name)
            .unwrap_or(0)
    };
    Table::of(
        "Alarms",
        cluster.alarms().into_iter().take(super::MAX_LOGGED),
    )
    .id(|it| row_of(place(&it.0.name), findings::finding_id(it.1, it.2)))
    .text(Always, "ALARM", "", |it| findings::kind(it.2))
    .text(Always, "HOST", "", |it| Cell::text(&it.0.name))
    .number(High, "PID", "", |it| {
        it.1.map_or_else(Cell::blank, |it| Cell::id(it.pid))
    })
    .number(High, "RANK", "", |it| {
        it.1.and_then(|it| it.identity.rank)
            .map_or_else(Cell::blank, Cell::id)
    })
    .prose("EVIDENCE", |it| Cell::text(&it.2.text))
    .or_else("None.")
}

/// The process that a row of [`alarms`] is about.
pub fn process_of_alarm(cluster: &Cluster, id: u64) -> Option<ProcessKey> {
    let host = &cluster.hosts.get(host_of_row(id))?.name;
    let mut alarms = cluster.alarms().into_iter().filter(|it| it.0.name == *host);
    let (_, process, _) =
        alarms.find(|it| row_of(host_of_row(id), findings::finding_id(it.1, it.2)) == id)?;
    process.map(ProcessKey::from)
}

/// What hosts say of themselves, such as that hsatop is not root there. Each text is there once.
pub fn notices(cluster: &Cluster) -> Table {
    let mut by_text = BTreeMap::<_, Vec<_>>::new();
    for (host, snapshot) in cluster
        .hosts
        .iter()
        .filter_map(|it| Some((&*it.name, it.current()?)))
    {
        let of_processes = snapshot
            .processes
            .iter()
            .filter(|it| it.ended_ns.is_none())
            .flat_map(|it| &it.notices);
        for notice in snapshot.notices.iter().chain(of_processes) {
            by_text.entry(&notice.text).or_default().push(host);
        }
    }
    by_text.values_mut().for_each(Vec::dedup);
    Table::of("Notices", by_text)
        .text(Always, "", "", |it| {
            Cell::text(brief(fold_hosts(it.1.iter().copied()))).tone(Tone::Warning)
        })
        .prose("", |it| Cell::text(it.0))
        .or_else("None.")
}
