//! The tests of PC sampling, thread trace and streaming counters, which run only on request.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tracer_common::inside::{DeepCapture, SamplingOptions, StreamOptions, TraceOptions};

use super::trial::{Trial, notices};
use super::workload::hsa::Signalled;
use crate::doctor::Check;
use hsatop_collect::counters::CounterConfig;
use hsatop_model::snapshot::Snapshot;

/// The workload's kernel is so short that many batches may pass without a sample.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum InsideWay {
    PcSampling,
    ThreadTrace,
    StreamCounters,
}

impl InsideWay {
    pub(super) fn check(self, trial: &mut Trial) -> Check {
        let name = match self {
            Self::PcSampling => "test PC sampling",
            Self::ThreadTrace => "test thread trace",
            Self::StreamCounters => "test streaming",
        };
        Check::required(name, self.run(trial))
    }

    fn config(self) -> CounterConfig {
        let (inside, counters) = match self {
            Self::PcSampling => (DeepCapture::PcSampling(SamplingOptions::default()), None),
            Self::ThreadTrace => (
                DeepCapture::ThreadTrace(TraceOptions {
                    bytes: 16 << 20,
                    ..TraceOptions::default()
                }),
                None,
            ),
            Self::StreamCounters => (
                DeepCapture::Stream(StreamOptions {
                    interval_cycles: 16_384,
                    milliseconds: 20,
                }),
                Some("SQ_WAVES".to_owned()),
            ),
        };
        CounterConfig {
            inside: Some(inside),
            counters: counters.into_iter().collect(),
            counters_any_queue: true,
            aqlprofile: env::var_os("HSATOP_AQLPROFILE").map(Into::into),
            ..CounterConfig::default()
        }
    }

    /// What was captured, if that shows that it works.
    fn result(self, seen: &Snapshot) -> Option<String> {
        let inside = || Some(&seen.processes.last()?.kernels.first()?.inside);
        Some(match self {
            Self::PcSampling => format!(
                "{} samples were in the test's kernel",
                inside()?.pc_samples.as_ref()?.counts.samples
            ),
            Self::ThreadTrace => {
                let trace = &inside()?.thread_traces.first()?.dispatch;
                (trace.waves > 0 && !trace.corrupt && !trace.truncated)
                    .then(|| format!("a whole trace of {} waves", trace.waves))?
            }
            Self::StreamCounters => {
                let burst = seen.gpus.iter().find_map(|it| it.counter_streams.first())?;
                (burst.counters.get("SQ_CYCLES") > Some(&0))
                    .then(|| format!("{} samples, with {} gaps", burst.samples, burst.gaps))?
            }
        })
    }

    fn run(self, trial: &mut Trial) -> Result<String> {
        let is_refused = |seen: &Snapshot| {
            seen.processes
                .iter()
                .flat_map(|it| &it.notices)
                .any(|it| it.topic == "counters")
        };
        let deadline = Instant::now() + PATIENCE;
        let is_over = |seen: &Snapshot| {
            self.result(seen).is_some() || is_refused(seen) || Instant::now() > deadline
        };
        let seen = trial.observe_until::<Vec<Signalled>>(&(), self.config(), is_over)?;
        match self.result(&seen) {
            Some(result) => Ok(result),
            None => bail!(
                "nothing was captured{}",
                seen.processes.last().map(notices).unwrap_or_default()
            ),
        }
    }
}
