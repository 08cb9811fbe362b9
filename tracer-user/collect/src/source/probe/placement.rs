//! Which probes go on which file, and for whom.
//!
//! On the whole machine, one link on each file serves every process, including those yet to
//! start. A function leaves that link once some process cannot bear it, and the others then get
//! it in a link of their own. With `-p` there are only such links, so no other process is touched.
//!
//! A link is replaced by placing the new one before removing the old. The programs count a call
//! once however many links see it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_common::PAGE_BYTES;
use tracer_common::probe::{Cookie, HOT};

use super::CallFilter;
use super::functions::{self, Functions};
use super::kernel::{Costs, Link, Probe, Uprobes};
use super::memory::effect_of;
use super::sites::{self, Export};
use super::subject::Subject;
use hsatop_event::Pid;
use hsatop_event::SECOND_NS;
use hsatop_system::clock::now_ns;
use hsatop_target::FileId;
use hsatop_target::discovery::{MappedRuntime, RuntimeFile};

const SHARED_IDS: Range<u8> = 0..32;
const OWN_IDS: Range<u8> = 32..64;
/// Holding a file keeps its mount busy, but the next job is likely to use the same one.
const KEEP_UNUSED_NS: u64 = 60 * SECOND_NS;

struct ProbedFile {
    runtime: Arc<RuntimeFile>,
    exports: Vec<Export>,
    faults: Vec<Probe>,
    /// All that the filter asks for.
    selected: Vec<Probe>,
    shared: Option<(Link, u64)>,
    /// Functions that have left the shared link.
    unshared: BTreeSet<u16>,
    /// `None` for one that is kept for good.
    used_ns: Option<u64>,
}

pub(super) struct Placement {
    pub(super) functions: Functions,
    pub(super) filter: CallFilter,
    pub(super) uprobes: Uprobes,
    pub(super) costs: Costs,
    /// Whether there are links for all processes.
    pub(super) shares: bool,
    /// Some process that can have no links of its own is too busy for the shared ones.
    shares_only_essentials: bool,
    /// The most recently used last.
    files: Vec<ProbedFile>,
    last_shared_id: u8,
}

impl Placement {
    pub(super) fn new(
        uprobes: Uprobes,
        costs: Costs,
        filter: CallFilter,
        whole_machine: bool,
    ) -> Self {
        Self {
            functions: Functions::default(),
            filter,
            uprobes,
            costs,
            shares: whole_machine,
            shares_only_essentials: false,
            files: Vec::new(),
            last_shared_id: 0,
        }
    }

    /// Whether probes are so slow to remove that only the essential ones are placed unasked.
    pub(super) fn is_sparing(&self) -> bool {
        !self.uprobes.has_multi_links()
    }

    /// Whether the ends of the subject's calls can be seen.
    pub(super) fn sees_ends(&self, subject: &Subject) -> bool {
        let mut files = subject.files().filter_map(|id| self.index(id));
        files.all(|index| {
            let exports = &self.files[index].exports;
            let mut memory = exports.iter().filter(|it| effect_of(it.function).is_some());
            memory.all(|export| !export.exits.is_empty())
        })
    }

    /// The likeliest first.
    pub(super) fn known_files(&self) -> impl Iterator<Item = FileId> {
        self.files.iter().rev().map(|file| file.runtime.id)
    }

    pub(super) fn add_file(&mut self, runtime: &Arc<RuntimeFile>, for_good: bool) -> Result<()> {
        if !runtime.is_unchanged() {
            return Ok(());
        }
        if let Some(index) = self.index(runtime.id) {
            self.files[index..].rotate_left(1);
            return Ok(());
        }
        let exports = sites::exports(runtime, &mut self.functions);
        let mut file = ProbedFile {
            faults: sites::fault_probes(runtime),
            runtime: runtime.clone(),
            exports,
            selected: Vec::new(),
            shared: None,
            unshared: BTreeSet::new(),
            used_ns: (!for_good).then(now_ns),
        };
        if self.shares_only_essentials {
            file.unshare_inessentials();
        }
        file.selected = self.select(&file);
        self.files.push(file);
        self.place_shared(self.files.len() - 1)
    }

    /// Takes effect with the next [`Self::place_all`].
    pub(super) fn set_filter(&mut self, filter: CallFilter) {
        self.filter = filter;
        for index in 0..self.files.len() {
            self.files[index].selected = self.select(&self.files[index]);
        }
    }

    /// Since when the subject has had all its probes, if it has them.
    pub(super) fn placed_ns(&self, subject: &Subject) -> Option<u64> {
        let placed_ns = |id| {
            let file = &self.files[self.index(id)?];
            let own_ns = subject.links.get(&id).map(|&(_, placed_ns)| placed_ns);
            match &file.shared {
                Some((_, shared_ns)) if file.unshared.is_empty() => Some(*shared_ns),
                _ => own_ns,
            }
        };
        subject
            .files()
            .map(placed_ns)
            .collect::<Option<Vec<u64>>>()?
            .into_iter()
            .max()
    }

    /// Brings every link up to date. A subject that has ended is passed over.
    pub(super) fn place_all(&mut self, subjects: &mut FxHashMap<Pid, Subject>) -> Result<()> {
        let mut outcome = Ok(());
        for subject in subjects.values_mut() {
            outcome = outcome.and(self.place_own(subject));
        }
        (0..self.files.len()).fold(outcome, |outcome, index| {
            outcome.and(self.place_shared(index))
        })
    }

    /// Takes off the shared links what the subject cannot bear. True if that concerns others.
    pub(super) fn unshare_for(&mut self, subject: &Subject) -> bool {
        let mut changed = false;
        for file in self.files.iter_mut().filter(|file| file.shared.is_some()) {
            if subject.files().any(|id| id == file.runtime.id) {
                for export in file
                    .exports
                    .iter()
                    .filter(|export| subject.shuns(export.function))
                {
                    changed |= file.unshared.insert(export.function);
                }
            }
        }
        changed
    }

    /// From now on, every function that could be sampled is only in the subjects' own links.
    pub(super) fn share_only_essentials(
        &mut self,
        subjects: &mut FxHashMap<Pid, Subject>,
    ) -> Result<()> {
        self.shares_only_essentials = true;
        self.files
            .iter_mut()
            .for_each(ProbedFile::unshare_inessentials);
        self.place_all(subjects)
    }

    pub(super) fn place_own(&mut self, subject: &mut Subject) -> Result<()> {
        let files: Vec<FileId> = subject.files().collect();
        subject.links.retain(|id, _| files.contains(id));
        let Some(process) = subject.process.clone() else {
            return Ok(());
        };
        for index in files
            .into_iter()
            .filter_map(|id| self.index(id))
            .collect::<Vec<_>>()
        {
            let file = &self.files[index];
            let is_shared = |probe: &Probe| file.shared.is_some() && file.shares(probe);
            let wanted = file
                .selected
                .iter()
                .filter(|probe| subject.wants(probe.cookie) && !is_shared(probe));
            let probes = self.adapt(subject, wanted.copied());
            let id = file.runtime.id;
            let before = subject
                .links
                .get(&id)
                .map(|(link, placed_ns)| (link, *placed_ns));
            if before.map_or(probes.is_empty(), |(link, _)| link.has(&probes)) {
                continue;
            }
            let placed_ns = before.map(|(_, placed_ns)| placed_ns);
            match self.uprobes.place(
                &file.runtime.file,
                Some(subject.pid),
                probes,
                own_id(subject),
            ) {
                Ok(link) => drop(
                    subject
                        .links
                        .insert(id, (link, placed_ns.unwrap_or_else(now_ns))),
                ),
                Err(error) if process.live_thread().is_ok() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Places the probes on those of the group's functions that have none. They do not count yet.
    pub(super) fn place_window(&mut self, subject: &mut Subject, account: usize) -> Result<()> {
        let windows = &subject.sampling.groups[account].windows;
        let mut missing = subject.sampling.groups[account].functions.clone();
        for probe in windows.iter().flat_map(|link| &link.probes) {
            missing.remove(&probe.cookie.function);
        }
        let id = windows
            .first()
            .map(|link| link.id)
            .unwrap_or_else(|| own_id(subject));
        for runtime in subject.runtimes.clone() {
            let Some(file) = self.index(runtime.file.id).map(|index| &self.files[index]) else {
                continue;
            };
            let is_missing = |probe: &&Probe| {
                !probe.cookie.has(Cookie::FAULT) && missing.contains(&probe.cookie.function)
            };
            let mut probes = self.adapt(subject, file.selected.iter().filter(is_missing).copied());
            for probe in &mut probes {
                probe.cookie.flags = probe.cookie.flags & !(Cookie::REPORT | Cookie::HOT)
                    | Cookie::WINDOW
                    | if account == HOT { Cookie::HOT } else { 0 };
            }
            let link = self
                .uprobes
                .place(&runtime.file.file, Some(subject.pid), probes, id)?;
            subject.sampling.groups[account].windows.push(link);
        }
        Ok(())
    }

    /// The exports of the subject's runtime, if it has just one.
    pub(super) fn exports_of(&self, subject: &Subject) -> Option<&[Export]> {
        let [runtime] = &subject.runtimes[..] else {
            return None;
        };
        Some(&self.files[self.index(runtime.file.id)?].exports)
    }

    /// Lets go of files that have long been unused, and shares again those that no one uses.
    pub(super) fn tidy(&mut self, subjects: &FxHashMap<Pid, Subject>, now_ns: u64) -> Result<()> {
        for index in 0..self.files.len() {
            let file = &mut self.files[index];
            let is_used = subjects
                .values()
                .flat_map(Subject::files)
                .any(|id| id == file.runtime.id);
            if is_used {
                file.used_ns = file.used_ns.map(|_| now_ns);
            } else if !self.shares_only_essentials && !std::mem::take(&mut file.unshared).is_empty()
            {
                self.place_shared(index)?;
            }
        }
        self.files.retain(|file| {
            file.used_ns
                .is_none_or(|used_ns| now_ns < used_ns + KEEP_UNUSED_NS)
        });
        Ok(())
    }

    /// Has every shared link placed again by the next [`Self::place_all`].
    pub(super) fn doubt_shared(&mut self) {
        let shared = self
            .files
            .iter_mut()
            .filter_map(|file| file.shared.as_mut());
        shared.for_each(|(link, _)| link.is_stale = true);
    }

    /// For each page of the subject's code that should have a breakpoint: the address of one, and
    /// the word that is there without it.
    pub(super) fn breakpoints(&self, subject: &Subject) -> Vec<(u64, u64)> {
        let mut pages = BTreeMap::new();
        for MappedRuntime { file, code } in &subject.runtimes {
            let shared = self
                .index(file.id)
                .and_then(|index| self.files[index].shared.as_ref());
            let steady = shared.into_iter().chain(subject.links.get(&file.id));
            let windows = subject.windows().filter(|_| subject.runtimes.len() == 1);
            for (nth, link) in steady.map(|(link, _)| link).chain(windows).enumerate() {
                for offset in link.probes.iter().map(|probe| probe.offset) {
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

    /// Lets go of the files that have been written to, where no offset holds any more.
    pub(super) fn drop_rewritten(&mut self) -> Vec<FileId> {
        let rewritten = self
            .files
            .extract_if(.., |file| !file.runtime.is_unchanged());
        rewritten.map(|file| file.runtime.id).collect()
    }

    fn index(&self, id: FileId) -> Option<usize> {
        self.files.iter().position(|file| file.runtime.id == id)
    }

    fn select(&self, file: &ProbedFile) -> Vec<Probe> {
        let calls = file.exports.iter().filter_map(|export| {
            let name = self.functions.name(export.function);
            let mut cookie =
                functions::cookie(export.function, &name, &self.filter, self.is_sparing())?;
            cookie.cost_ns = self.costs.of(false);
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
    fn adapt(&self, subject: &Subject, probes: impl Iterator<Item = Probe>) -> Vec<Probe> {
        let mut adapted = Vec::new();
        for mut probe in probes {
            let cookie = &mut probe.cookie;
            if !cookie.has(Cookie::FAULT) {
                if subject.sampling.untimed.contains(&cookie.function) {
                    if cookie.has(Cookie::EXIT) {
                        continue;
                    }
                    cookie.flags &= !Cookie::RETURNS;
                }
                if subject.sampling.promoted.contains(&cookie.function) {
                    cookie.flags &= !Cookie::HOT;
                }
                let target = subject.table_target(cookie.function);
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

    fn place_shared(&mut self, index: usize) -> Result<()> {
        let file = &self.files[index];
        let probes: Vec<Probe> = file
            .selected
            .iter()
            .copied()
            .filter(|probe| file.shares(probe))
            .collect();
        if !self.shares
            || file
                .shared
                .as_ref()
                .is_some_and(|(link, _)| link.has(&probes))
        {
            return Ok(());
        }
        let taken = self
            .files
            .iter()
            .filter_map(|file| Some(file.shared.as_ref()?.0.id));
        let id = next_id(
            &mut self.last_shared_id,
            SHARED_IDS,
            &taken.collect::<Vec<_>>(),
        );
        let link = self.uprobes.place(&file.runtime.file, None, probes, id)?;
        let placed_ns = file
            .shared
            .as_ref()
            .map_or_else(now_ns, |&(_, placed_ns)| placed_ns);
        self.files[index].shared = Some((link, placed_ns));
        Ok(())
    }
}

impl ProbedFile {
    fn unshare_inessentials(&mut self) {
        let all = self.exports.iter().map(|export| export.function);
        self.unshared
            .extend(all.filter(|&id| !functions::is_essential(id)));
    }

    fn shares(&self, probe: &Probe) -> bool {
        probe.cookie.has(Cookie::FAULT) || !self.unshared.contains(&probe.cookie.function)
    }
}

fn own_id(subject: &mut Subject) -> u8 {
    let taken: Vec<u8> = subject.all_links().map(|link| link.id).collect();
    next_id(&mut subject.last_link_id, OWN_IDS, &taken)
}

/// In turn, as a link that is being removed still has its id.
fn next_id(last: &mut u8, ids: Range<u8>, taken: &[u8]) -> u8 {
    let later = ids.clone().filter(|id| id > last);
    *last = later
        .chain(ids.clone())
        .find(|id| !taken.contains(id))
        .unwrap_or(ids.start);
    *last
}
