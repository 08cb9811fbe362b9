//! Which probes each process gets. It has a link of its own on each runtime that it maps, and on
//! its HIP.
//!
//! A link is replaced by placing the new one before removing the old. The programs count a call
//! once however many links see it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use tracer_common::PAGE_BYTES;
use tracer_common::catalogue::FunctionId;
use tracer_common::probe::{Cookie, HOT};

use super::CallFilter;
use super::bpf::{Costs, Probe, Uprobes};
use super::files::{ParsedFile, ParsedFiles};
use super::functions;
use super::memory::effect_of;
use super::process::ProbedProcess;
use super::sites::{self, Export};
use hsatop_target::FileId;
use hsatop_target::discovery::{MappedRuntime, RuntimeFile};

/// In a [`tracer_common::probe::ProcessControl`], 0 means that no window is open.
const LINK_IDS: Range<u8> = 1..64;

pub(super) struct Placement {
    pub(super) parsed: ParsedFiles,
    pub(super) filter: CallFilter,
    pub(super) uprobes: Uprobes,
    pub(super) costs: Costs,
}

impl Placement {
    pub(super) fn new(
        uprobes: Uprobes,
        costs: Costs,
        filter: CallFilter,
        parsed: ParsedFiles,
    ) -> Self {
        let mut placement = Self {
            parsed,
            filter,
            uprobes,
            costs,
        };
        placement.select_missing();
        placement
    }

    /// Whether probes are so slow to remove that only the essential ones are placed unasked.
    pub(super) fn lacks_multi_links(&self) -> bool {
        !self.uprobes.has_multi_links()
    }

    /// Whether the ends of the process's calls can be seen.
    pub(super) fn sees_ends(&self, probed: &ProbedProcess) -> bool {
        let mut files = probed.files().filter_map(|id| self.parsed.get(id));
        files.all(|ParsedFile { exports, .. }| {
            let mut memory = exports.iter().filter(|it| effect_of(it.function).is_some());
            memory.all(|export| !export.exits.is_empty())
        })
    }

    pub(super) fn add_file(&mut self, runtime: &Arc<RuntimeFile>) {
        self.parsed.add(runtime, false);
        self.select_missing();
    }

    pub(super) fn add_hip(&mut self, file: ParsedFile) {
        if self.parsed.get(file.runtime.id).is_none() {
            self.parsed.files.push(file);
            self.select_missing();
        }
    }

    /// Whether any of the process's HIP calls are to be probed.
    pub(super) fn probes_hip(&self, probed: &ProbedProcess) -> bool {
        let file = probed.hip_file().and_then(|id| self.parsed.get(id));
        file.is_some_and(|file| file.selected.iter().flatten().next().is_some())
    }

    /// Takes effect for each process with its next [`Self::place`].
    pub(super) fn set_filter(&mut self, filter: CallFilter) {
        self.filter = filter;
        (self.parsed.files.iter_mut()).for_each(|file| file.selected = None);
        self.select_missing();
    }

    /// Brings the process's steady links up to date. It is no error if the process has ended.
    pub(super) fn place(&mut self, probed: &mut ProbedProcess) -> Result<()> {
        let files: Vec<FileId> = probed.files().chain(probed.hip_file()).collect();
        probed.links.retain(|id, _| files.contains(id));
        let Some(target) = probed.target.clone() else {
            return Ok(());
        };
        for file in files.into_iter().filter_map(|id| self.parsed.get(id)) {
            let selected = file.selected.iter().flatten().copied();
            let probes = self.adapt(probed, selected.filter(|it| probed.wants(it.cookie)));
            let before = probed.links.get(&file.runtime.id);
            if before.map_or(probes.is_empty(), |(link, _)| link.has(&probes)) {
                continue;
            }
            let first_ns = before.map(|&(_, first_ns)| first_ns);
            let id = next_link_id(probed);
            let is_hip = probed.hip == Some(file.runtime.id);
            let generation = &mut probed.generations[usize::from(is_hip)];
            *generation = (*generation + 1) % Cookie::GENERATIONS;
            match (self.uprobes).place(&file.runtime.file, probed.pid, probes, id, *generation) {
                Ok(link) => {
                    let first_ns = first_ns.unwrap_or(link.placed_ns);
                    probed.links.insert(file.runtime.id, (link, first_ns));
                }
                Err(error) if target.live_thread().is_ok() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Places the probes on those of the group's functions that have none. They do not count yet.
    pub(super) fn place_window(
        &mut self,
        probed: &mut ProbedProcess,
        account: usize,
    ) -> Result<()> {
        let windows = &probed.sampling.groups[account].windows;
        let mut missing = probed.sampling.groups[account].functions.clone();
        for probe in windows.iter().flat_map(|link| &link.probes) {
            missing.remove(&probe.cookie.function);
        }
        let id = windows
            .first()
            .map(|link| link.id)
            .unwrap_or_else(|| next_link_id(probed));
        let runtimes = probed.runtimes.iter().map(|runtime| runtime.file.id);
        let hip = (probed.hip_file()).filter(|_| missing.iter().any(|&id| FunctionId(id).is_hip()));
        for file_id in Vec::from_iter(runtimes.chain(hip)) {
            let Some(file) = self.parsed.get(file_id) else {
                continue;
            };
            let is_missing = |probe: &&Probe| {
                !probe.cookie.has(Cookie::FAULT) && missing.contains(&probe.cookie.function)
            };
            let mut probes = self.adapt(
                probed,
                file.selected.iter().flatten().filter(is_missing).copied(),
            );
            for probe in &mut probes {
                probe.cookie.flags = probe.cookie.flags & !(Cookie::REPORT | Cookie::HOT)
                    | Cookie::WINDOW
                    | if account == HOT { Cookie::HOT } else { 0 };
            }
            let link = self
                .uprobes
                .place(&file.runtime.file, probed.pid, probes, id, 0)?;
            probed.sampling.groups[account].windows.push(link);
        }
        Ok(())
    }

    /// The exports of the process's runtime, if it has just one.
    pub(super) fn exports_of(&self, probed: &ProbedProcess) -> Option<&[Export]> {
        let [runtime] = &probed.runtimes[..] else {
            return None;
        };
        Some(&self.parsed.get(runtime.file.id)?.exports)
    }

    /// For each page of the process's code that should have a breakpoint: the address of one, and
    /// the word that is there without it.
    pub(super) fn breakpoints(&self, probed: &ProbedProcess) -> Vec<(u64, u64)> {
        let mut pages = BTreeMap::new();
        for MappedRuntime { file, code } in &probed.runtimes {
            let steady = probed.links.get(&file.id).into_iter();
            let windows = probed.windows().filter(|_| probed.runtimes.len() == 1);
            for (nth, link) in steady.map(|(link, _)| link).chain(windows).enumerate() {
                let is_in_runtime = |it: &&Probe| !FunctionId(it.cookie.function).is_hip();
                for &Probe { offset, .. } in link.probes.iter().filter(is_in_runtime) {
                    let address = code.start.wrapping_add(offset.wrapping_sub(code.offset));
                    if let Entry::Vacant(page) = pages.entry((nth, address / PAGE_BYTES))
                        && address % PAGE_BYTES <= PAGE_BYTES - 8
                        && let Some(word) = sites::word_at(file, offset)
                    {
                        page.insert((address, word));
                    }
                }
            }
        }
        pages.into_values().collect()
    }

    fn select_missing(&mut self) {
        for index in 0..self.parsed.files.len() {
            if self.parsed.files[index].selected.is_none() {
                self.parsed.files[index].selected = Some(self.select(&self.parsed.files[index]));
            }
        }
    }

    fn select(&self, file: &ParsedFile) -> Vec<Probe> {
        let calls = file.exports.iter().filter_map(|export| {
            let name = self.parsed.functions.name(export.function);
            let mut cookie = functions::cookie(
                export.function,
                &name,
                &self.filter,
                self.lacks_multi_links(),
            )?;
            cookie.cost_ns = self.costs.of(false);
            if !export.goes_through_table {
                cookie.flags &= !Cookie::HOOKED;
            }
            match export.exits.is_empty() {
                true => cookie.flags &= !(Cookie::MEMORY | Cookie::STACK),
                false => cookie.flags |= Cookie::RETURNS,
            }
            let probe = move |offset, flag| Probe {
                offset,
                cookie: Cookie {
                    flags: cookie.flags | flag,
                    ..cookie
                },
            };
            let exits = export.exits.iter().map(move |&at| probe(at, Cookie::EXIT));
            Some(exits.chain([probe(export.offset, 0)]))
        });
        let faults = file
            .faults
            .iter()
            .copied()
            .filter(|_| !self.filter.is_none());
        faults.chain(calls.flatten()).collect()
    }

    /// Moves costly probes behind the table, and leaves out the exits that were given up.
    fn adapt(&self, probed: &ProbedProcess, probes: impl Iterator<Item = Probe>) -> Vec<Probe> {
        let mut adapted = Vec::new();
        for mut probe in probes {
            let cookie = &mut probe.cookie;
            if !cookie.has(Cookie::FAULT) {
                if probed.sampling.untimed.contains(&cookie.function) {
                    if cookie.has(Cookie::EXIT) {
                        continue;
                    }
                    cookie.flags &= !Cookie::RETURNS;
                }
                if probed.sampling.behind_table.contains(&cookie.function) {
                    cookie.flags &= !Cookie::HOT;
                }
                let target = probed.table_target(cookie.function);
                if let Some(target) = target.filter(|_| !cookie.has(Cookie::EXIT)) {
                    cookie.cost_ns = self.costs.of(true);
                    // These go first, so that no twin's call is taken for the function's.
                    adapted.extend(target.twins.iter().map(|&at| self.twin(at, *cookie)));
                    cookie.flags |= Cookie::BEHIND_TABLE;
                    probe.offset = target.offset;
                }
            }
            adapted.push(probe);
        }
        adapted
    }

    /// A twin's call pays for this probe, and then for the function's own.
    fn twin(&self, offset: u64, of: Cookie) -> Probe {
        let cookie = Cookie {
            flags: Cookie::TWIN | of.flags & (Cookie::HOT | Cookie::HOOKED | Cookie::BRIEF),
            cost_ns: self.costs.of(false),
            ..of
        };
        Probe { offset, cookie }
    }
}

/// Ids are used in turn, because a link that is being removed still has its own.
fn next_link_id(probed: &mut ProbedProcess) -> u8 {
    let is_free = |&id: &u8| probed.all_links().all(|link| link.id != id);
    let later = LINK_IDS.filter(|&id| id > probed.last_link_id);
    let id = later.chain(LINK_IDS).find(is_free);
    probed.last_link_id = id.unwrap_or(LINK_IDS.start);
    probed.last_link_id
}
