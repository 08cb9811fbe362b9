//! Acting on the governors' verdicts.

use anyhow::Result;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use tracer_common::catalogue::FUNCTIONS;
use tracer_common::probe::{ACCOUNTS, BUSY, HOT, RARE};

use super::Probes;
use crate::source::probe::governor::{GovernorDecision, GovernorPhase};
use crate::source::probe::placement::Placement;
use crate::source::probe::process::ProbedProcess;
use crate::source::probe::sites::{TableTarget, table_targets};
use hsatop_event::Pid;
use hsatop_system::clock::{now_ns, read_ns};

/// Placing a probe visits every process that has the file mapped. With many busy processes,
/// windows are spaced so that opening them takes hsatop one part in this many of its time.
const WINDOW_SPACING: u64 = 200;

impl Probes {
    /// Acts on a limit that the process has passed, but leaves any placing to [`Self::reduce_cost`].
    pub(crate) fn review(&mut self, pid: Pid, account: usize) {
        let maps = &mut self.bpf.maps;
        let (Some(probed), Some(usage)) = (self.processes.get_mut(&pid), maps.usage(pid)) else {
            return;
        };
        let sampling = &mut probed.sampling;
        let group = &mut sampling.groups[account];
        let verdict = group.governor.review(now_ns(), usage.cost_ns[account]);
        let mut ended = Vec::new();
        if verdict == GovernorDecision::WindowEnded && group.governor.phase() == GovernorPhase::Gap
        {
            ended = std::mem::take(&mut group.windows);
            group.changed_ns = now_ns();
            if account == BUSY && std::mem::take(&mut sampling.busy_has_unpaid_cost) {
                let debt_ns = sampling.groups[HOT]
                    .governor
                    .refill(now_ns(), usage.cost_ns[HOT]);
                sampling.groups[BUSY].governor.owe(debt_ns);
            }
        }
        probed.write_control(maps);
        // Before the probes are removed, which takes as long as a window.
        if verdict == GovernorDecision::WindowEnded {
            let target = probed.target.as_ref();
            probed.sampling.end_sample(account, maps, target, now_ns());
        }
        drop(ended);
        if verdict == GovernorDecision::Overspent && !self.overspent.contains(&(pid, account)) {
            self.overspent.push_back((pid, account));
        }
    }

    pub(crate) fn review_all(&mut self) {
        for (pid, account) in Vec::from_iter(self.accounts()) {
            self.review(pid, account);
        }
    }

    /// Opens the window that has been due longest, if any is.
    pub(crate) fn open_due_window(&mut self) -> Result<()> {
        let due = self.accounts().filter_map(|(pid, account)| {
            let governor = &self.processes[&pid].sampling.groups[account].governor;
            Some((governor.next_window_ns()?, pid, account))
        });
        let is_due =
            |&(due_ns, ..): &(u64, Pid, usize)| due_ns.max(self.no_window_before_ns) <= now_ns();
        let Some((_, pid, account)) = due.min().filter(is_due) else {
            return Ok(());
        };
        let spent_ns =
            |it: &Self| read_ns(ClockId::ThreadCPUTime) + it.placement.uprobes.placing_ns;
        let began_ns = spent_ns(self);
        let opened = self.open_window(pid, account);
        let took_ns = spent_ns(self) - began_ns;
        self.no_window_before_ns = now_ns() + took_ns * WINDOW_SPACING;
        opened
    }

    /// Puts named hot functions behind the table at once.
    pub(super) fn move_named_behind_table(&mut self, pid: Pid) {
        let placement = &self.placement;
        let Some(probed) = self.processes.get_mut(&pid) else {
            return;
        };
        let hot = FUNCTIONS.iter().filter(|function| function.is_hot());
        let named: Vec<u16> = hot
            .filter(|function| placement.filter.names(function.name))
            .map(|function| function.id.0)
            .collect();
        if !named.is_empty()
            && let Some(table) = read_table(placement, probed).filter(|table| !table.is_empty())
        {
            probed.sampling.behind_table.extend(named);
            probed.sampling.table = Some(table);
        }
    }

    fn accounts(&self) -> impl Iterator<Item = (Pid, usize)> {
        self.processes
            .keys()
            .flat_map(|&pid| (0..ACCOUNTS).map(move |account| (pid, account)))
    }

    /// Moves the functions that overspend behind the table, and those not named under windows.
    pub(crate) fn reduce_cost(&mut self, pid: Pid, account: usize) -> Result<()> {
        let placement = &self.placement;
        let Some(probed) = self
            .processes
            .get_mut(&pid)
            .filter(|_| !placement.lacks_multi_links())
        else {
            return Ok(());
        };
        let sampling = &mut probed.sampling;
        let costly = match account {
            BUSY => Vec::new(),
            _ => sampling.find_costly_functions(account, &self.bpf.maps, now_ns()),
        };
        let is_named = |id: &u16| {
            placement
                .filter
                .names(&placement.parsed.functions.name(*id))
        };
        let (named, mut unnamed): (Vec<u16>, Vec<u16>) = costly.into_iter().partition(is_named);
        let has_given_up = sampling.give_up_exits(&mut unnamed, &self.bpf.maps);
        sampling.groups[RARE].governor.cancel_debt();
        let group = &sampling.groups[account];
        let was_continuous =
            group.governor.phase() == GovernorPhase::Continuous && !group.functions.is_empty();
        let window = match unnamed.is_empty() {
            true => was_continuous.then_some(account),
            false => Some(sampling.sample_in_windows(unnamed, now_ns())),
        };
        if !named.is_empty() {
            sampling.behind_table.extend(named);
            sampling.groups[RARE].changed_ns = now_ns();
            if let Some(usage) = self.bpf.maps.usage(pid) {
                // What was asked for by name is not the budget's concern.
                sampling.groups[HOT]
                    .governor
                    .refill(now_ns(), usage.cost_ns[HOT]);
            }
        } else if window.is_none() && !has_given_up {
            return Ok(());
        }
        if probed.sampling.table.is_none() {
            probed.sampling.table = Some(read_table(placement, probed).unwrap_or_default());
        }
        match window {
            Some(account) => self.open_window(pid, account),
            None => self.update(pid),
        }
    }

    fn open_window(&mut self, pid: Pid, account: usize) -> Result<()> {
        let Some(probed) = self.processes.get_mut(&pid) else {
            return Ok(());
        };
        let placed = self.placement.place_window(probed, account);
        probed
            .sampling
            .begin_sample(account, &self.bpf.maps, probed.target.as_ref(), now_ns());
        // This lets the window count, and only then takes newly sampled functions off the steady link.
        let replaced = self.update(pid);
        let maps = &mut self.bpf.maps;
        if let Some((probed, usage)) = self.processes.get_mut(&pid).zip(maps.usage(pid)) {
            probed.sampling.groups[account]
                .governor
                .open_window(now_ns(), usage.cost_ns[account]);
            probed.write_control(maps);
        }
        placed.and(replaced)
    }
}

fn read_table(
    placement: &Placement,
    probed: &ProbedProcess,
) -> Option<FxHashMap<u16, TableTarget>> {
    let memory = probed.target.as_ref()?.memory().ok()?;
    Some(table_targets(
        probed.runtimes.first()?,
        placement.exports_of(probed)?,
        &memory,
    ))
}
