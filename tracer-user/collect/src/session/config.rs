//! What a live session is to collect, and from whom.

use std::time::Duration;

use crate::CallFilter;
use crate::source::driver::Roots;
use crate::source::inject::{CaptureConfig, StackKinds};
use hsatop_event::Pid;

/// Which processes, and how deeply.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// These and their descendants; with none, the whole machine.
    pub pids: Vec<Pid>,
    /// They are all that their job has on this host.
    pub is_whole_job: bool,
    pub attach: bool,
    /// A service goes on whoever refuses an attach, and says so in a notice.
    pub outlasts_refusals: bool,
}

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub calls: CallFilter,
    /// The share of a process's time that probes on frequent calls, or stacks, may take.
    pub budget: f64,
    pub stall_after: Duration,
    pub title: Option<String>,
    /// What the user calls this host, where that is another machine's user.
    pub hostname: Option<String>,
    pub roots: Roots,
    pub capture: CaptureConfig,
}

impl Default for SourceConfig {
    fn default() -> Self {
        Self {
            calls: CallFilter::default(),
            budget: 0.01,
            stall_after: Duration::from_secs(5),
            title: None,
            hostname: None,
            roots: Roots::default(),
            capture: CaptureConfig::default(),
        }
    }
}

impl Scope {
    /// By being told to, or because something is asked for that only the inside can give.
    pub fn attaches(&self, sources: &SourceConfig) -> bool {
        let mut asked = sources.capture.clone();
        // These may come from the environment, and ask for nothing by themselves.
        (asked.counters.aqlprofile, asked.comgr) = (None, None);
        if asked.stacks == StackKinds::None {
            asked.stacks = StackKinds::default();
        }
        self.attach || asked != CaptureConfig::default()
    }
}
