//! One module a command.

pub mod agents;
pub mod counters;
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

use crate::session::{ScopeArgs, SourceArgs};

/// A mistake on the command line that parsing alone cannot find. It gives status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(pub String);

/// Refuses a misspelt counter before any process is touched.
fn check_capture(scope: &ScopeArgs, args: &SourceArgs) -> Result<(), WrongUsage> {
    crate::counters::Request::for_process(&args.capture.counters, scope.pids.first().copied())
        .map(drop)
        .map_err(|error| WrongUsage(format!("{error:#}")))
}
