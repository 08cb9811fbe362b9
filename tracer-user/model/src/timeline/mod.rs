//! Puts a process's kernels and copies in the order of their starts, and accounts for the time
//! between them.
//!
//! Work is reported roughly in the order of its ends. So the latest is held back and sorted, and a
//! snapshot finishes a copy of the account.

mod account;
mod gaps;
mod host;
mod ledger;
mod obstacles;
mod steps;

use self::account::TimeAccount;
use self::gaps::GapListing;
use self::ledger::SpanLedger;
use self::obstacles::Obstacles;
use crate::background::Background;
use crate::snapshot::{Gaps, GpuShare, MeasuredLoad, NamedKernel, Steps, TimeBudget};
use crate::tally::MAX_GPUS_USED;
use crate::union::Union;
use hsatop_event::{Dispatch, GpuIndex, HostSample, MemoryCopy, SiteId};

/// So many are held back, and as many are accounted for at a time.
const HELD: usize = 1 << 13;
/// How far back a span's place is sought at once.
const NEARBY: usize = 64;
const MAX_GAPS_LISTED: usize = 50;
const MAX_GAPS_LISTED_A_GPU: usize = 10;

/// A place in the process's table of kernels.
pub type KernelId = u32;
pub type KernelNamer<'a> = &'a dyn Fn(KernelId) -> NamedKernel;

/// A place in [`WorkTimeline::gpus`].
type GpuPlace = u8;
const NO_GPU: GpuPlace = GpuPlace::MAX;

/// A kernel or a copy.
#[derive(Clone, Copy, Debug)]
struct Span {
    submit_ns: u64,
    start_ns: u64,
    end_ns: u64,
    /// `None` for a copy.
    kernel: Option<KernelId>,
    site: Option<SiteId>,
    held_by: obstacles::Predecessor,
    /// A hash of its grid.
    grid: u16,
    /// A copy has two.
    gpus: [GpuPlace; 2],
}

#[derive(Clone, Debug, Default)]
pub struct WorkTimeline {
    /// Those that the ledger has yet to be given.
    latest: Vec<Span>,
    /// The times in which a kernel ran: on any GPU and, once there are several, on each.
    running: Union,
    gpus: Vec<(GpuIndex, Union)>,
    pub obstacles: Obstacles,
    ledger: Background<SpanLedger>,
    /// The ledger takes most of the time of reading a recording, and may have a core of its own.
    pub is_parallel: bool,
    /// This period of observation has ended too soon for a pattern of steps to be sought in it.
    pub is_fragment: bool,
    /// The kinds of gap are still to be filtered or compared, so the largest are not enough.
    pub keeps_unlisted_gaps: bool,
}

/// A [`WorkTimeline`] in which nothing is held back.
pub struct SettledTimeline {
    ledger: SpanLedger,
    keeps_unlisted_gaps: bool,
}

impl WorkTimeline {
    #[inline]
    pub fn kernel(&mut self, kernel: KernelId, dispatch: &Dispatch, span: (u64, u64)) {
        let gpu = self.place_of(dispatch.gpu);
        self.running.insert(span.0, span.1);
        if self.gpus.len() > 1
            && let Some((_, running)) = self.gpus.get_mut(usize::from(gpu))
        {
            running.insert(span.0, span.1);
        }
        let [x, y, z] = dispatch.shape.grid;
        let held_by = self.obstacles.ahead_of(dispatch);
        self.obstacles.kernel_started(span.0);
        self.hold(Span {
            submit_ns: dispatch.submit_ns,
            start_ns: span.0,
            end_ns: span.1,
            kernel: Some(kernel),
            site: dispatch.origin.site,
            held_by,
            grid: ((x ^ y.rotate_left(11) ^ z.rotate_left(22)).wrapping_mul(0x9e37_79b9) >> 16)
                as u16,
            gpus: [gpu; 2],
        });
    }

    pub fn copy(&mut self, copy: &MemoryCopy, span: (u64, u64)) {
        let gpus = [copy.source_gpu, copy.destination_gpu].map(|gpu| self.place_of(gpu));
        self.hold(Span {
            submit_ns: copy.submit_ns,
            start_ns: span.0,
            end_ns: span.1,
            kernel: None,
            site: None,
            held_by: obstacles::Predecessor::None,
            grid: 0,
            gpus,
        });
    }

    pub fn host_sample(&mut self, time_ns: u64, sample: HostSample) {
        // A job that launches little has its work held back for longer than samples are kept.
        if let Some(before_ns) = self.obstacles.host.expiring_before_ns() {
            let ledger = self.ledger.get_mut();
            ledger.held.append(&mut self.latest);
            let newer = ledger.held.iter().filter(|it| it.start_ns >= before_ns);
            ledger.enter_all_but(newer.count().saturating_sub(1), &self.obstacles);
            self.obstacles.host.forget_older_half();
        }
        self.obstacles.host.push(time_ns, sample);
    }

    #[inline]
    fn place_of(&mut self, gpu: Option<GpuIndex>) -> GpuPlace {
        let Some(gpu) = gpu else { return NO_GPU };
        let known = self.gpus.iter().position(|it| it.0 == gpu);
        known.map_or_else(|| self.admit(gpu), |place| place as GpuPlace)
    }

    #[cold]
    fn admit(&mut self, gpu: GpuIndex) -> GpuPlace {
        match &mut self.gpus[..] {
            [(_, first)] => first.clone_from(&self.running),
            all if all.len() == MAX_GPUS_USED => return NO_GPU,
            _ => {}
        }
        self.ledger.get_mut().admit(gpu);
        self.gpus.push((gpu, Union::default()));
        self.gpus.len() as GpuPlace - 1
    }

    #[inline]
    fn hold(&mut self, span: Span) {
        // Most belong near the end, and lists that are in order need only be merged.
        let nearby = self.latest.iter().rev().take(NEARBY);
        let later = nearby.take_while(|it| it.start_ns > span.start_ns).count();
        self.latest.insert(self.latest.len() - later, span);
        if self.latest.len() == HELD {
            self.hand_over();
        }
    }

    fn hand_over(&mut self) {
        let mut latest = std::mem::replace(&mut self.latest, Vec::with_capacity(HELD));
        let mut enter = move |ledger: &mut SpanLedger, obstacles: &Obstacles| {
            ledger.held.append(&mut latest);
            ledger.enter_all_but(HELD, obstacles);
        };
        if self.is_parallel {
            let obstacles = self.obstacles.clone();
            self.ledger.start(move |ledger| enter(ledger, &obstacles));
        } else {
            enter(self.ledger.get_mut(), &self.obstacles);
        }
    }

    /// Ends a period of observation. The time until the next work is no gap, as nobody was looking.
    pub fn interrupt(&mut self) {
        let ledger = self.ledger.get_mut();
        ledger.held.extend(std::mem::take(&mut self.latest));
        ledger.interrupt(&self.obstacles, std::mem::take(&mut self.is_fragment));
        self.running.interrupt();
        self.gpus.iter_mut().for_each(|it| it.1.interrupt());
    }

    /// The times in which a kernel ran on any GPU.
    pub fn running(&self) -> &Union {
        &self.running
    }

    pub fn settled(&self) -> SettledTimeline {
        let mut copy = self.clone();
        copy.interrupt();
        let mut ledger = std::mem::take(copy.ledger.get_mut());
        ledger.whole.running = copy.running;
        for ((_, account), (_, running)) in ledger.gpus.iter_mut().zip(copy.gpus) {
            account.running = running;
        }
        SettledTimeline {
            ledger,
            keeps_unlisted_gaps: self.keeps_unlisted_gaps,
        }
    }
}

impl SettledTimeline {
    pub fn budget(&self) -> Option<TimeBudget> {
        self.ledger.whole.budget()
    }

    /// Between kernels: with the next one not yet submitted, and with it waiting.
    pub fn idle_ns(&self) -> [u64; 2] {
        self.ledger.whole.idle_ns()
    }

    fn listing<'a>(&self, listed: usize, name: KernelNamer<'a>) -> GapListing<'a> {
        GapListing {
            listed,
            keeps_unlisted: self.keeps_unlisted_gaps,
            name,
        }
    }

    pub fn gaps(&self, name: KernelNamer) -> Gaps {
        self.ledger.whole.gaps(self.listing(MAX_GAPS_LISTED, name))
    }

    /// In all gaps, listed or not.
    pub fn starved_ns_by_site(&self) -> impl Iterator<Item = (SiteId, u64)> {
        self.ledger.whole.starved_ns_by_site()
    }

    pub fn steps(&self, name: KernelNamer) -> Option<Steps> {
        self.ledger.steps.summary(name)
    }

    pub fn per_gpu(&self, name: KernelNamer) -> impl Iterator<Item = GpuShare> {
        self.ledger.accounts().map(|(gpu, account)| GpuShare {
            gpu,
            busy_ns: Some(account.running.covered_ns()),
            gaps: account.gaps(self.listing(MAX_GAPS_LISTED_A_GPU, name)),
            budget: account.budget(),
            idle_ns: account.idle_ns(),
            ..GpuShare::default()
        })
    }

    /// Over all the time, and over its last seconds.
    pub fn loads(&self) -> [MeasuredLoad; 2] {
        let whole = self.ledger.load(TimeAccount::corrected_load);
        let checkpoints = &self.ledger.checkpoints;
        let lately = match checkpoints.front().filter(|it| it.span_ns() > 0) {
            Some(earlier) => since(self.ledger.load(TimeAccount::load), earlier),
            None => whole.clone(),
        };
        [whole, lately]
    }
}

fn since(mut load: MeasuredLoad, earlier: &MeasuredLoad) -> MeasuredLoad {
    let of_gpus = (load.busy_ns_by_gpu.iter_mut().map(|it| &mut it.1))
        .zip(earlier.busy_ns_by_gpu.iter().map(|it| it.1));
    let counts = [
        (&mut load.kernels, earlier.kernels),
        (&mut load.pauses, earlier.pauses),
        (&mut load.paused_ns, earlier.paused_ns),
    ];
    let used = load.used_ns.iter_mut().zip(earlier.used_ns);
    for (now, then) in used.chain(of_gpus).chain(counts) {
        *now = now.saturating_sub(then);
    }
    load
}

#[cfg(test)]
mod tests;
