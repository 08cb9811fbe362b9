//! A workload, and what hsatop sees of it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::child::WorkloadProcess;
use super::code_object::KERNEL;
use super::workload::Workload;
use hsatop_collect::counters::CounterConfig;
use hsatop_collect::session::{BatchKind, Collector, Consumer, Scope, SourceConfig, StartUp};
use hsatop_collect::source::driver::Roots;
use hsatop_event::text;
use hsatop_event::{Dispatch, Event, TimedBy};
use hsatop_model::Model;
use hsatop_model::snapshot::{Process, Snapshot};

/// The runtime keeps correcting its idea of the GPU's clock, so two conversions differ a little.
const TOLERANCE_NS: u64 = 10_000;
/// How long results may trail the batch.
const LAG: Duration = Duration::from_secs(5);

pub struct Trial<'a> {
    child: WorkloadProcess,
    roots: &'a Roots,
    /// Those that the workload has been seen to use.
    pub runtimes: Vec<PathBuf>,
}

impl<'a> Trial<'a> {
    pub fn start(roots: &'a Roots, program: &Workload) -> Result<Self> {
        Ok(Self {
            child: WorkloadProcess::start(program)?,
            roots,
            runtimes: Vec::new(),
        })
    }

    pub fn greeting(&self) -> &str {
        &self.child.greeting
    }

    /// Runs one batch without hsatop.
    pub fn runs_on<Truth: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<String> {
        self.child.ask::<Truth>(request)?;
        Ok("the workload runs on".to_owned())
    }

    /// Runs one batch under hsatop, and waits a while for `is_complete`.
    pub fn observe<Truth: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        attach: bool,
        counters: Option<CounterConfig>,
        is_complete: impl Fn(&Process) -> bool,
    ) -> Result<(Process, Truth)> {
        let is_complete = |seen: &Snapshot| seen.processes.last().is_some_and(&is_complete);
        let (mut seen, truth) = self.run(
            request,
            attach,
            counters,
            Stage::AwaitingResults,
            is_complete,
        )?;
        Ok((seen.processes.pop().unwrap_or_default(), truth))
    }

    /// Runs batch after batch, attached.
    pub fn observe_until<Truth: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        counters: CounterConfig,
        is_over: impl Fn(&Snapshot) -> bool,
    ) -> Result<Snapshot> {
        Ok(self
            .run::<Truth>(request, true, Some(counters), Stage::Repeating, is_over)?
            .0)
    }

    fn run<Truth: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        attach: bool,
        counters: Option<CounterConfig>,
        after_answer: Stage,
        is_complete: impl Fn(&Snapshot) -> bool,
    ) -> Result<(Snapshot, Truth)> {
        let pids = vec![self.child.pid()];
        let mut sources = SourceConfig {
            roots: self.roots.clone(),
            ..SourceConfig::default()
        };
        sources.capture.counters = counters.unwrap_or_default();
        let interval = Duration::from_millis(50);
        let scope = Scope {
            pids,
            attach,
            is_whole_job: false,
            outlasts_refusals: false,
        };
        let collector = Collector::start(&scope, &sources, interval, StartUp::Complete)?;
        let mut run = Run {
            child: &mut self.child,
            request,
            is_complete,
            model: Model::default(),
            seen: Snapshot::default(),
            after_answer,
            stage: Stage::FindingQueues,
            deadline: Instant::now() + LAG,
            truth: None,
        };
        let collected = collector.run(&mut run);
        let Run { seen, truth, .. } = run;
        let runtimes = seen.processes.iter().flat_map(|it| &it.runtimes);
        self.runtimes = runtimes.map(|it| (&it.path).into()).collect();
        collected?;
        Ok((seen, truth.context("the workload gave no answer")?))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    FindingQueues,
    AwaitingAnswer,
    AwaitingResults,
    Repeating,
    Done,
}

/// One batch of a workload's, under hsatop.
struct Run<'a, Request, Truth, IsComplete> {
    child: &'a mut WorkloadProcess,
    request: &'a Request,
    is_complete: IsComplete,
    model: Model,
    seen: Snapshot,
    stage: Stage,
    after_answer: Stage,
    /// For what the stage waits to see.
    deadline: Instant,
    /// What the workload says that it did.
    truth: Option<Truth>,
}

impl<Request, Truth, IsComplete> Consumer for Run<'_, Request, Truth, IsComplete>
where
    Request: Serialize,
    Truth: DeserializeOwned,
    IsComplete: Fn(&Snapshot) -> bool,
{
    fn proceed(&mut self, _: &mut Collector) -> bool {
        self.stage != Stage::Done
    }

    fn consume(&mut self, batch: &mut Vec<Event>, _: BatchKind) -> Result<()> {
        if self.stage == Stage::Done {
            return Ok(());
        }
        batch.drain(..).for_each(|event| self.model.fold(event));
        self.seen = self.model.snapshot();
        let has_queues = self.seen.processes.iter().any(|it| !it.queues.is_empty());
        let is_late = Instant::now() > self.deadline;
        match self.stage {
            Stage::Repeating if (self.is_complete)(&self.seen) => self.stage = Stage::Done,
            Stage::FindingQueues | Stage::Repeating if is_late || has_queues => {
                self.child.send(self.request)?;
                self.stage = Stage::AwaitingAnswer;
            }
            Stage::AwaitingAnswer => {
                self.truth = self.child.answer_within(Duration::ZERO)?;
                if self.truth.is_some() {
                    (self.stage, self.deadline) = (self.after_answer, Instant::now() + LAG);
                }
            }
            Stage::AwaitingResults if is_late || (self.is_complete)(&self.seen) => {
                self.stage = Stage::Done
            }
            _ => {}
        }
        Ok(())
    }
}

/// `error_ns` is how far the dispatches' times are from `reference`.
pub fn judge_times(
    seen: &Process,
    dispatches: &[Dispatch],
    launched: u64,
    error_ns: u64,
    reference: &str,
) -> Result<String> {
    let reported = dispatches.len() as u64;
    let is_named = |dispatch: &&Dispatch| dispatch.kernel.name == KERNEL;
    let named = dispatches.iter().filter(is_named).count() as u64;
    let timed = dispatches.iter().filter_map(Dispatch::span).count() as u64;
    let mut summary =
        format!("of {launched} dispatches, {reported} reported, {named} named and {timed} timed");
    if timed > 0 {
        summary += &format!(", within {} of {reference}", text::duration(error_ns));
    }
    summary += signals_used(seen, dispatches).unwrap_or_default();
    let is_whole = reported == launched && named == launched;
    let is_right = timed >= launched * 9 / 10 && error_ns <= TOLERANCE_NS;
    ensure!(is_whole && is_right, "{summary}{}", notices(seen));
    Ok(summary)
}

/// With a leading comma. A bug report needs to say which way of timing was tested.
fn signals_used(seen: &Process, dispatches: &[Dispatch]) -> Option<&'static str> {
    let (queues, used) = (&seen.gpu_time.as_ref()?.queues, dispatches.first()?.queue);
    let queue = queues.iter().find(|it| it.queue == used)?;
    Some(match queue.timing.timed_by? {
        TimedBy::LentSignals => ", with signals that hsatop lent",
        TimedBy::Hip => ", with signals that HIP added",
        TimedBy::ApplicationSignals => ", with only the workload's own signals",
    })
}

pub fn notices(seen: &Process) -> String {
    seen.notices
        .iter()
        .map(|notice| format!("; {}", notice.text))
        .collect()
}
