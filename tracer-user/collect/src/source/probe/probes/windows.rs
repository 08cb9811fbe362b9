//! Acting on the governors' verdicts.

use anyhow::Result;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use tracer_common::catalogue::FUNCTIONS;
use tracer_common::probe::{ACCOUNTS, BUSY, HOT, RARE};

use super::Probes;
use crate::source::probe::governor::{Phase, Verdict};
use crate::source::probe::placement::Placement;
use crate::source::probe::sites::{TableTarget, table_targets};
use crate::source::probe::subject::Subject;
use hsatop_event::Pid;
use hsatop_event::SECOND_NS;
use hsatop_system::clock::{now_ns, read_ns};

/// Placing a probe visits every process that has the file mapped. With many busy processes,
/// windows are spaced so that opening them takes hsatop one part in this many of its time.
const WINDOW_SPACING: u64 = 200;

impl Probes {
    /// Acts on a limit that the process has passed.
    pub(crate) fn review(&mut self, pid: Pid, account: usize) -> Result<()> {
        let maps = &mut self.kernel.maps;
        let (Some(subject), Some(usage)) = (self.subjects.get_mut(&pid), maps.usage(pid)) else {
            return Ok(());
        };
        let sampling = &mut subject.sampling;
        let group = &mut sampling.groups[account];
        let verdict = group.governor.review(now_ns(), usage.cost_ns[account]);
        let mut ended = Vec::new();
        if verdict == Verdict::WindowEnded && group.governor.phase() == Phase::Gap {
            ended = std::mem::take(&mut group.windows);
            group.changed_ns = now_ns();
            if account == BUSY && std::mem::take(&mut sampling.busy_owes) {
                let debt_ns = sampling.groups[HOT]
                    .governor
                    .forgive(now_ns(), usage.cost_ns[HOT]);
                sampling.groups[BUSY].governor.owe(debt_ns);
            }
        }
        subject.write_control(maps);
        drop(ended);
        match verdict {
            Verdict::CarryOn => {}
            Verdict::WindowEnded => subject.sampling.end_sample(account, maps, now_ns()),
            Verdict::Overspent => self.restrain(pid, account)?,
        }
        Ok(())
    }

    pub(crate) fn review_all(&mut self) -> Result<()> {
        let mut all = self.accounts().collect::<Vec<_>>().into_iter();
        all.try_for_each(|(pid, account)| self.review(pid, account))
    }

    /// Shared probes also hit processes outside hsatop's pid namespace, which can have no windows.
    pub(crate) fn review_unseen(&mut self) -> Result<()> {
        let spent_ns = self.kernel.maps.unseen_cost_ns();
        match self.unseen.review(now_ns(), spent_ns) {
            Verdict::Overspent => self.placement.share_only_essentials(&mut self.subjects),
            _ => Ok(()),
        }
    }

    /// Opens the window that has been due longest, if any is.
    pub(crate) fn open_due_window(&mut self) -> Result<()> {
        let due = self.accounts().filter_map(|(pid, account)| {
            let governor = &self.subjects[&pid].sampling.groups[account].governor;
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

    /// Puts named hot functions behind the table at once, where the process has probes of its own.
    pub(super) fn promote_named(&mut self, pid: Pid) {
        let placement = &self.placement;
        let Some(subject) = self.subjects.get_mut(&pid).filter(|_| !placement.shares) else {
            return;
        };
        let hot = FUNCTIONS.iter().filter(|function| function.is_hot());
        let named: Vec<u16> = hot
            .filter(|function| placement.filter.names(function.name))
            .map(|function| function.id.0)
            .collect();
        if !named.is_empty()
            && let Some(table) = read_table(placement, subject).filter(|table| !table.is_empty())
        {
            subject.sampling.promoted.extend(named);
            subject.sampling.table = Some(table);
        }
    }

    fn accounts(&self) -> impl Iterator<Item = (Pid, usize)> {
        self.subjects
            .keys()
            .flat_map(|&pid| (0..ACCOUNTS).map(move |account| (pid, account)))
    }

    /// Moves the functions that overspend behind the table, and those not named under windows.
    fn restrain(&mut self, pid: Pid, account: usize) -> Result<()> {
        let placement = &self.placement;
        let Some(subject) = self
            .subjects
            .get_mut(&pid)
            .filter(|_| !placement.is_sparing())
        else {
            return Ok(());
        };
        // One that could not be looked at has most often ended. If it has not, there is no telling
        // which file to take probes off.
        let age_ns = now_ns() - subject.sampling.groups[RARE].changed_ns;
        if placement.shares && subject.process.is_none() && age_ns > SECOND_NS / 2 {
            return self.placement.share_only_essentials(&mut self.subjects);
        }
        let sampling = &mut subject.sampling;
        let noisy = match account {
            BUSY => Vec::new(),
            _ => sampling.noisy_functions(account, &self.kernel.maps, now_ns()),
        };
        let is_named = |id: &u16| placement.filter.names(&placement.functions.name(*id));
        let (named, mut unnamed): (Vec<u16>, Vec<u16>) = noisy.into_iter().partition(is_named);
        let has_given_up = sampling.give_up_exits(&mut unnamed, &self.kernel.maps);
        sampling.groups[RARE].governor.cancel_debt();
        let group = &sampling.groups[account];
        let was_continuous =
            group.governor.phase() == Phase::Continuous && !group.functions.is_empty();
        let window = match unnamed.is_empty() {
            true => was_continuous.then_some(account),
            false => Some(sampling.govern(unnamed, now_ns())),
        };
        if !named.is_empty() {
            sampling.promoted.extend(named);
            sampling.groups[RARE].changed_ns = now_ns();
            if let Some(usage) = self.kernel.maps.usage(pid) {
                // What was asked for by name is not the budget's concern.
                sampling.groups[HOT]
                    .governor
                    .forgive(now_ns(), usage.cost_ns[HOT]);
            }
        } else if window.is_none() && !has_given_up {
            return Ok(());
        }
        if subject.sampling.table.is_none() {
            subject.sampling.table = Some(read_table(placement, subject).unwrap_or_default());
        }
        match window {
            Some(account) => self.open_window(pid, account),
            None => self.replace(pid),
        }
    }

    fn open_window(&mut self, pid: Pid, account: usize) -> Result<()> {
        let Some(subject) = self.subjects.get_mut(&pid) else {
            return Ok(());
        };
        let placed = self.placement.place_window(subject, account);
        subject
            .sampling
            .begin_sample(account, &self.kernel.maps, now_ns());
        // This opens the gate, and only then takes new functions off the probes that stay on.
        let replaced = self.replace(pid);
        let maps = &mut self.kernel.maps;
        if let Some((subject, usage)) = self.subjects.get_mut(&pid).zip(maps.usage(pid)) {
            subject.sampling.groups[account]
                .governor
                .open_window(now_ns(), usage.cost_ns[account]);
            subject.write_control(maps);
        }
        placed.and(replaced)
    }
}

fn read_table(placement: &Placement, subject: &Subject) -> Option<FxHashMap<u16, TableTarget>> {
    let memory = subject.process.as_ref()?.memory().ok()?;
    Some(table_targets(
        subject.runtimes.first()?,
        placement.exports_of(subject)?,
        &memory,
    ))
}
