//! Totals for each site.
//!
//! A launch that was passed over has the site of the last like it that was walked. That gives fair
//! counts, but would average the times of two lines that share a kernel. So each such launch
//! weighs as much as that walked one took, and the kernel's exact time is divided by those weights.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::tally::{add, scale};
use crate::snapshot::{Process, SiteKernel, SiteStats};
use hsatop_event::{Dispatch, Kernel, MemoryCopy, Site, SiteBasis, SiteId, SiteWaits};

pub const MAX_SITES: usize = 1 << 15;
const MAX_SITE_KERNELS: usize = 1 << 17;

#[derive(Clone, Debug, Default)]
pub struct SiteTotals {
    sites: FxHashMap<SiteId, AtSite>,
    /// By the kernel's key and the site.
    launches: FxHashMap<(u64, SiteId), Launches>,
    /// Events for whose site there was no room.
    unfollowed: u64,
}

#[derive(Clone, Debug, Default)]
struct AtSite {
    stack: Option<Arc<Site>>,
    copies: u64,
    copied_bytes: u64,
    has_inferred_copies: bool,
    blocked_ns: u64,
}

#[derive(Clone, Debug)]
struct Launches {
    kernel: Arc<Kernel>,
    count: u64,
    inferred: u64,
    untimed: u64,
    walked_ns: u64,
    last_walked_ns: Option<u64>,
    /// Of those that were passed over.
    inferred_ns: u64,
    weight: u64,
}

impl SiteTotals {
    pub fn describe(&mut self, site: Arc<Site>) {
        if let Some(at) = self.at(site.id) {
            at.stack = Some(site);
        }
    }

    pub fn waits(&mut self, waits: &SiteWaits) {
        if let Some(at) = self.at(waits.site) {
            add(&mut at.blocked_ns, waits.blocked_ns);
        }
    }

    pub fn copy(&mut self, copy: &MemoryCopy) {
        if let Some(at) = copy.origin.site.and_then(|id| self.at(id)) {
            at.copies += 1;
            add(&mut at.copied_bytes, copy.bytes);
            at.has_inferred_copies |= copy.origin.site_basis == Some(SiteBasis::Inferred);
        }
    }

    fn at(&mut self, id: SiteId) -> Option<&mut AtSite> {
        let has_room = self.sites.len() < MAX_SITES || self.sites.contains_key(&id);
        self.unfollowed += u64::from(!has_room);
        has_room.then(|| self.sites.entry(id).or_default())
    }

    #[inline]
    pub fn dispatch(&mut self, dispatch: &Dispatch) {
        let Some(id) = dispatch.origin.site else {
            return;
        };
        let key = (dispatch.kernel.key(), id);
        if let Some(launches) = self.launches.get_mut(&key) {
            launches.fold(dispatch);
        } else if self.launches.len() == MAX_SITE_KERNELS {
            self.unfollowed += 1;
        } else if self.at(id).is_some() {
            let launches = self.launches.entry(key).or_insert(Launches {
                kernel: dispatch.kernel.clone(),
                count: 0,
                inferred: 0,
                untimed: 0,
                walked_ns: 0,
                last_walked_ns: None,
                inferred_ns: 0,
                weight: 0,
            });
            launches.fold(dispatch);
        }
    }

    pub fn list_in(&self, process: &mut Process) {
        process.sites = self.ranked();
        for site in process.sites.iter_mut().filter(|it| it.dispatches > 0) {
            site.estimated |= process.dispatches_estimated;
        }
        if self.unfollowed > 0 {
            add(
                process.losses.entry("sites".to_owned()).or_default(),
                self.unfollowed,
            );
        }
    }

    /// The longest GPU time first.
    fn ranked(&self) -> Vec<SiteStats> {
        let mut launches: Vec<_> = self.launches.iter().collect();
        launches.sort_unstable_by_key(|&(&key, _)| key);
        let mut kernels = FxHashMap::<SiteId, Vec<SiteKernel>>::default();
        for of_kernel in launches.chunk_by(|(one, _), (other, _)| one.0 == other.0) {
            let sum = |of: fn(&Launches) -> u64| {
                (of_kernel.iter()).fold(0_u64, |sum, it| sum.saturating_add(of(it.1)))
            };
            let (mut left_ns, mut weight) = (sum(|it| it.inferred_ns), sum(|it| it.weight));
            for &(&(_, id), it) in of_kernel {
                let share_ns = scale(left_ns, it.weight.min(weight), weight).unwrap_or(0);
                (left_ns, weight) = (left_ns - share_ns, weight.saturating_sub(it.weight));
                kernels.entry(id).or_default().push(SiteKernel {
                    name: it.kernel.name.clone(),
                    symbol: it.kernel.symbol.clone(),
                    dispatches: it.count,
                    inferred: it.inferred,
                    untimed: it.untimed,
                    total_ns: (it.untimed < it.count)
                        .then(|| it.walked_ns.saturating_add(share_ns)),
                });
            }
        }
        let stats = |(&id, at): (&SiteId, &AtSite)| at.stats(id, kernels.remove(&id));
        let mut sites: Vec<_> = self.sites.iter().map(stats).collect();
        sites.sort_by_key(|it| (Reverse((it.total_ns, it.dispatches, it.blocked_ns)), it.id));
        sites
    }
}

/// Gives each site its time in the process's gaps, and each gap the lines of its sites.
pub fn relate_to_gaps(process: &mut Process, in_gaps: impl Iterator<Item = (SiteId, u64)>) {
    let mut sites: FxHashMap<_, _> = process.sites.iter_mut().map(|it| (it.id, it)).collect();
    sites.values_mut().for_each(|it| it.starved_ns = Some(0));
    for (id, ns) in in_gaps {
        if let Some(site) = sites.get_mut(&id) {
            site.starved_ns = Some(ns);
        }
    }
    let of_gpus = process.per_gpu.iter_mut().flat_map(|it| &mut it.gaps.all);
    for host in of_gpus
        .chain(&mut process.gaps.all)
        .flat_map(|it| &mut it.host)
    {
        host.text = host.site.and_then(|id| sites.get(&id)?.text.clone());
    }
}

impl Launches {
    #[inline]
    fn fold(&mut self, dispatch: &Dispatch) {
        let is_inferred = dispatch.origin.site_basis == Some(SiteBasis::Inferred);
        let many = dispatch.origin.stands_for();
        self.count += many;
        self.inferred += if is_inferred { many } else { 0 };
        let Some(ns) = dispatch.weighted_ns() else {
            self.untimed += many;
            return;
        };
        if is_inferred {
            add(&mut self.inferred_ns, ns);
            let like_ns = self.last_walked_ns.map(|it| it.saturating_mul(many));
            add(&mut self.weight, like_ns.unwrap_or(ns).max(1));
        } else {
            add(&mut self.walked_ns, ns);
            self.last_walked_ns = Some(if many == 1 { ns } else { ns / many });
        }
    }
}

impl AtSite {
    fn stats(&self, id: SiteId, kernels: Option<Vec<SiteKernel>>) -> SiteStats {
        let (stack, mut kernels) = (self.stack.as_deref(), kernels.unwrap_or_default());
        kernels.sort_by(|a, b| (b.total_ns, &a.symbol).cmp(&(a.total_ns, &b.symbol)));
        let times = kernels.iter().filter_map(|it| it.total_ns);
        SiteStats {
            id,
            text: stack.and_then(|it| it.text.clone()),
            truncated: stack.is_some_and(|it| it.truncated),
            frames: stack.map(|it| it.frames.clone()).unwrap_or_default(),
            dispatches: kernels.iter().map(|it| it.dispatches).sum(),
            total_ns: (times.reduce(u64::saturating_add)).or(kernels.is_empty().then_some(0)),
            estimated: self.has_inferred_copies || kernels.iter().any(|it| it.inferred > 0),
            kernels,
            copies: self.copies,
            copied_bytes: self.copied_bytes,
            blocked_ns: self.blocked_ns,
            starved_ns: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use hsatop_event::Origin;

    use super::*;
    use crate::Model;

    /// Through the way in which a report folds all but the last chunks.
    #[test]
    fn the_time_of_launches_that_were_passed_over_is_divided_by_what_the_walked_took() {
        let (mut model, kernel) = (Model::default(), Arc::new(Kernel::from_symbol("k", None)));
        let (walked, inferred) = (Some(SiteBasis::Walked), Some(SiteBasis::Inferred));
        // Each of the two has been given a launch of the other's.
        let launches = [
            (1, walked, 10),
            (1, inferred, 91),
            (2, walked, 90),
            (2, inferred, 10),
        ];
        for (site, site_basis, ns) in launches {
            let dispatch = Dispatch {
                kernel: kernel.clone(),
                start_ns: Some(0),
                end_ns: Some(ns),
                origin: Origin {
                    site: SiteId::new(site),
                    site_basis,
                    ..Origin::default()
                },
                ..Dispatch::default()
            };
            model.tally_dispatch(ns, 7, &dispatch);
        }
        let sites = model.snapshot().processes.remove(0).sites.into_iter();
        let totals = sites.map(|it| (it.id.get(), it.dispatches, it.total_ns, it.estimated));
        assert_eq!(
            Vec::from_iter(totals),
            [(2, 2, Some(181), true), (1, 2, Some(20), true)]
        );
    }

    #[test]
    fn a_line_knows_how_many_of_its_launches_are_untimed() {
        let (mut model, site) = (Model::default(), SiteId::new(1));
        let frame = hsatop_event::StackFrame::default();
        let stack = Site::new(site.unwrap(), vec![frame], false);
        model.fold(hsatop_event::Event::of_process(
            0,
            7,
            hsatop_event::Kind::Site(stack.into()),
        ));
        for (site, end_ns) in [(site, Some(10)), (site, None), (None, None)] {
            let dispatch = Dispatch {
                start_ns: end_ns.and(Some(0)),
                end_ns,
                origin: Origin {
                    site,
                    ..Origin::default()
                },
                ..Dispatch::default()
            };
            model.tally_dispatch(10, 7, &dispatch);
        }
        let groups = crate::groups::Grouping::Site.groups(&model.snapshot().processes[0]);
        let counts = groups
            .iter()
            .map(|it| (it.dispatches, it.untimed, it.total_ns));
        assert_eq!(Vec::from_iter(counts), [(2, 1, Some(10)), (1, 1, None)]);
    }
}
