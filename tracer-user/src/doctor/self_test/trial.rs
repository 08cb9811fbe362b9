//! A workload, and what hsatop sees of it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::code_object::KERNEL;
use super::subject::Subject;
use super::workload::Program;
use hsatop_collect::counters::CounterConfig;
use hsatop_collect::session::Collector;
use hsatop_collect::session::{Scope, SourceConfig};
use hsatop_collect::source::driver::Roots;
use hsatop_event::text;
use hsatop_event::{Dispatch, TimedBy};
use hsatop_model::Model;
use hsatop_model::snapshot::Process;

/// The runtime keeps correcting its idea of the GPU's clock, so two conversions differ a little.
const TOLERANCE_NS: u64 = 10_000;
/// How long results may trail the batch.
const LAG: Duration = Duration::from_secs(5);

pub struct Trial<'a> {
    subject: Subject,
    roots: &'a Roots,
    /// Those that the workload has been seen to use.
    pub runtimes: Vec<PathBuf>,
}

impl<'a> Trial<'a> {
    pub fn start(roots: &'a Roots, program: &Program) -> Result<Self> {
        Ok(Self {
            subject: Subject::start(program)?,
            roots,
            runtimes: Vec::new(),
        })
    }

    pub fn greeting(&self) -> &str {
        &self.subject.greeting
    }

    /// Runs one batch without hsatop.
    pub fn runs_on<Truth: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<String> {
        self.subject.ask::<Truth>(request, || {})?;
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
        let pids = vec![self.subject.pid()];
        let mut sources = SourceConfig {
            roots: self.roots.clone(),
            ..SourceConfig::default()
        };
        sources.capture.counters = counters.unwrap_or_default();
        let interval = Duration::from_millis(50);
        let mut collector = Collector::start(&Scope { pids, attach }, &sources, interval, None)?;
        let (mut model, mut batch) = (Model::default(), Vec::new());
        let mut step = || {
            collector.next_round(&mut batch);
            batch.drain(..).for_each(|event| model.fold(event));
            model.snapshot().processes.pop().unwrap_or_default()
        };
        let seen = wait_for(&mut step, |seen| !seen.queues.is_empty());
        self.runtimes = seen.runtimes.iter().map(|it| (&it.path).into()).collect();
        let truth = self.subject.ask(request, || drop(step()))?;
        Ok((wait_for(&mut step, is_complete), truth))
    }
}

fn wait_for(step: &mut impl FnMut() -> Process, is_so: impl Fn(&Process) -> bool) -> Process {
    let deadline = Instant::now() + LAG;
    loop {
        let seen = step();
        if is_so(&seen) || Instant::now() > deadline {
            return seen;
        }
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
