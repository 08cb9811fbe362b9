//! One module a command.

pub mod agents;
pub mod annotate;
pub mod counters;
pub mod diagnose;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod export;
pub mod extract;
pub mod generate;
pub mod live;
pub mod record;
pub mod replay;
pub mod report;
pub mod serve;
pub mod stacks;
pub mod stream;

use crate::options::{ScopeArgs, SourceArgs};
use hsatop_collect::counters::CounterRequest;
use hsatop_collect::session::{Scope, SourceConfig};
use hsatop_collect::source::inject::CaptureConfig;

/// A mistake on the command line that parsing alone cannot find. It gives status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(pub String);

/// Refuses a misspelt counter before any process is touched.
fn settings(scope: ScopeArgs, sources: SourceArgs) -> Result<(Scope, SourceConfig), WrongUsage> {
    let (scope, sources) = (Scope::from(scope), SourceConfig::from(sources));
    refuse_what_sampling_would_spoil(&sources.capture)?;
    CounterRequest::for_process(&sources.capture.counters, scope.pids.first().copied())
        .map_err(|error| WrongUsage(format!("{error:#}")))?;
    Ok((scope, sources))
}

fn refuse_what_sampling_would_spoil(capture: &CaptureConfig) -> Result<(), WrongUsage> {
    let needs_all = [
        (
            capture.skip.or(capture.count).is_some(),
            "--skip and --count need",
        ),
        (capture.range.is_some(), "--range needs"),
        (
            capture.counters.inside.is_some(),
            "a look inside kernels needs",
        ),
        (!capture.counters.counters.is_empty(), "counters need"),
    ];
    match needs_all.iter().find(|it| it.0 && capture.is_sampled()) {
        Some((_, what)) => Err(WrongUsage(format!(
            "{what} to see every launch: leave out --timing sampled"
        ))),
        None => Ok(()),
    }
}
