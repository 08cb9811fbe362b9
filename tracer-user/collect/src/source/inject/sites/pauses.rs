//! Looks from outside at the thread that launched last, once it has launched nothing for a while.
//! The model keeps the samples that turn out to lie in a gap.

use crate::source::cpu_budget::CpuBudget;
use crate::source::outside_sites::OutsideSites;
use crate::source::sampler::{activity_now, native_stack};
use hsatop_event::{Event, HostSample, Kind, Pid, SECOND_NS, ThreadState};
use hsatop_system::clock;
use hsatop_target::python::{Interpreter, PythonStack};
use hsatop_target::{Service, Target, Unwinder, Worker};

const FIRST_AFTER_NS: u64 = 5_000_000;
/// Each sample is later than the last by this share of the pause so far.
const SPACING: u64 = 4;
/// The share of one core that samples may take.
const CPU_SHARE: f64 = 0.005;
/// A sample that took longer has read a library's tables, which is done once.
const MOST_CHARGED_NS: u64 = 1_000_000;

pub(super) struct Pauses {
    sampler: Worker<Pid, Vec<Event>>,
    /// The thread of the latest work, and when that ended.
    latest: Option<(Pid, u64)>,
    sampled_ns: u64,
}

impl Pauses {
    pub(super) fn start(target: &Target, python: Option<Interpreter>, wants_native: bool) -> Self {
        let sampler = PauseSampler {
            target: target.clone(),
            python,
            noted: None,
            unwinder: wants_native.then(Unwinder::default),
            budget: CpuBudget::default(),
            sites: OutsideSites::default(),
        };
        Self {
            sampler: Worker::start("pauses", sampler),
            latest: None,
            sampled_ns: 0,
        }
    }

    pub(super) fn observe(&mut self, events: &[Event]) {
        let latest = events.iter().rev().find_map(|event| match &event.kind {
            Kind::Dispatch(dispatch) => Some((dispatch.tid, event.time_ns)),
            _ => None,
        });
        self.latest = latest.or(self.latest);
    }

    /// A thread that `is_waiting` for the GPU is not what keeps that idle.
    pub(super) fn poll(
        &mut self,
        now_ns: u64,
        is_waiting: impl FnOnce(Pid) -> bool,
        out: &mut Vec<Event>,
    ) {
        self.take_samples(out);
        let Some((tid, since_ns)) = self.latest else {
            return;
        };
        let pause_ns = self.sampled_ns.saturating_sub(since_ns);
        let due_ns = (since_ns + FIRST_AFTER_NS).max(self.sampled_ns + pause_ns / SPACING);
        if now_ns >= due_ns && self.sampler.pending() == 0 && !is_waiting(tid) {
            self.sampled_ns = now_ns;
            self.sampler.send(tid);
        }
    }

    pub(super) fn take_samples(&mut self, out: &mut Vec<Event>) {
        out.extend(self.sampler.try_answer().into_iter().flatten());
    }
}

struct PauseSampler {
    target: Target,
    python: Option<Interpreter>,
    /// The thread for which the interpreter's threads were last noted, and when.
    noted: Option<(Pid, u64)>,
    /// `None` if no native frames are wanted.
    unwinder: Option<Unwinder>,
    budget: CpuBudget,
    sites: OutsideSites,
}

impl Service for PauseSampler {
    type Job = Pid;
    type Answer = Vec<Event>;

    fn serve(&mut self, tid: Pid) -> Vec<Event> {
        let mut budget = std::mem::take(&mut self.budget);
        let events = budget.run_charging_at_most(CPU_SHARE, MOST_CHARGED_NS, || self.sample(tid));
        self.budget = budget;
        events.flatten().unwrap_or_default()
    }
}

impl PauseSampler {
    fn sample(&mut self, tid: Pid) -> Option<Vec<Event>> {
        let (activity, time_ns) = (activity_now(&self.target, tid)?, clock::now_ns());
        let stack = match self.python_stack(tid, time_ns) {
            Some(stack) => Some((stack.frames, stack.is_truncated)),
            None => self.unwinder.as_mut().and_then(|unwinder| {
                let thread = (tid, activity == ThreadState::RUNNING);
                let (mut frames, is_truncated) = native_stack(unwinder, &self.target, thread)?;
                frames.retain(|frame| !frame.is_plumbing());
                Some((frames, is_truncated))
            }),
        };
        let found = stack.map(|(frames, is_truncated)| self.sites.id_of(frames, is_truncated));
        let (site, new) = found.unwrap_or_default();
        let mut kinds = Vec::from_iter(new);
        kinds.push(Kind::HostSample(HostSample {
            tid,
            site,
            activity: activity.into(),
        }));
        let event = |kind| Event::of_process(time_ns, self.target.pid(), kind);
        Some(kinds.into_iter().map(event).collect())
    }

    fn python_stack(&mut self, tid: Pid, now_ns: u64) -> Option<PythonStack> {
        let (python, memory) = (self.python.as_mut()?, self.target.memory().ok()?);
        python.stack(&memory, tid).or_else(|| {
            let is_fresh = |(noted, ns): (Pid, u64)| noted == tid && now_ns < ns + SECOND_NS;
            (!self.noted.is_some_and(is_fresh)).then(|| python.note_threads(&self.target))?;
            self.noted = Some((tid, now_ns));
            python.stack(&memory, tid)
        })
    }
}
