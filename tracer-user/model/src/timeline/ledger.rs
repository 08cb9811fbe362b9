//! Sorts spans by their starts, and enters each in the accounts and the steps.

use std::collections::VecDeque;

use super::Span;
use super::account::TimeAccount;
use super::obstacles::Obstacles;
use super::steps::StepFinder;
use crate::snapshot::MeasuredLoad;
use crate::tally::keep_latest;
use hsatop_event::{GpuIndex, SECOND_NS};

/// How far back a live verdict looks.
const LATELY_SECONDS: usize = 5;

#[derive(Clone, Debug, Default)]
pub(super) struct SpanLedger {
    pub(super) held: Vec<Span>,
    pub(super) whole: TimeAccount,
    /// While there is only one, its account is `whole`.
    pub(super) gpus: Vec<(GpuIndex, TimeAccount)>,
    pub(super) steps: StepFinder,
    /// One a second.
    pub(super) checkpoints: VecDeque<MeasuredLoad>,
    next_checkpoint_ns: u64,
}

impl SpanLedger {
    pub(super) fn admit(&mut self, gpu: GpuIndex) {
        if let [(_, first)] = &mut self.gpus[..] {
            *first = self.whole.clone();
        }
        let account = match self.gpus[..] {
            [] => TimeAccount::default(),
            _ => self.whole.for_new_gpu(),
        };
        self.gpus.push((gpu, account));
    }

    /// Holds back the `kept` that start last.
    pub(super) fn enter_all_but(&mut self, kept: usize, obstacles: &Obstacles) {
        let mut held = std::mem::take(&mut self.held);
        held.sort_by_key(|span| span.start_ns);
        for span in held.drain(..held.len().saturating_sub(kept)) {
            if span.start_ns >= self.next_checkpoint_ns {
                self.next_checkpoint_ns = span.start_ns.saturating_add(SECOND_NS);
                let load = self.load(TimeAccount::load);
                keep_latest(&mut self.checkpoints, LATELY_SECONDS + 1, load);
            }
            let gpu = self.gpus.get(usize::from(span.gpus[0])).map(|it| it.0);
            let context = (obstacles, gpu);
            self.steps.add(&span, self.whole.add(&span, true, context));
            if self.gpus.len() > 1 {
                for (place, (_, account)) in (0..).zip(&mut self.gpus) {
                    account.add(&span, span.gpus.contains(&place), context);
                }
            }
        }
        self.held = held;
    }

    pub(super) fn interrupt(&mut self, obstacles: &Obstacles, is_fragment: bool) {
        self.enter_all_but(0, obstacles);
        self.held = Vec::new();
        self.steps.interrupt(is_fragment);
        self.whole.interrupt();
        self.gpus.iter_mut().for_each(|it| it.1.interrupt());
    }

    pub(super) fn accounts(&self) -> impl Iterator<Item = (GpuIndex, &TimeAccount)> {
        self.gpus.iter().map(|(gpu, own)| match self.gpus.len() {
            1 => (*gpu, &self.whole),
            _ => (*gpu, own),
        })
    }

    pub(super) fn load(&self, of: fn(&TimeAccount) -> MeasuredLoad) -> MeasuredLoad {
        let busy = |(gpu, account)| (gpu, of(account).used_ns[0]);
        MeasuredLoad {
            busy_ns_by_gpu: self.accounts().map(busy).collect(),
            ..of(&self.whole)
        }
    }
}
