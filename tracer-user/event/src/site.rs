//! The stacks that work is launched from, and what the host's threads do between launches.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Pid, SiteBasis, StackFrame};
use crate::description::{Described, Description, LastingState, Lasts, Shown, StateRole};

/// Holds within one process.
pub type SiteId = NonZeroU64;

/// A stack, sent once in each attach. Naming its frames takes time, so it may follow its work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub id: SiteId,
    /// The user's line.
    pub text: Option<Arc<str>>,
    /// Its outer frames are missing.
    #[serde(default)]
    pub truncated: bool,
    /// Innermost first.
    pub frames: Arc<[StackFrame]>,
}

impl Site {
    pub fn new(id: SiteId, frames: Vec<StackFrame>, truncated: bool) -> Self {
        Self {
            id,
            text: crate::user_line(&frames).map(Arc::from),
            truncated,
            frames: frames.into(),
        }
    }
}

impl Described for Site {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| Some(LastingState::keyed(StateRole::Site, [it.id.get(), 0]))),
        Shown::Nowhere,
    )
    .line(|it| {
        let frames: Vec<_> = it.frames.iter().map(ToString::to_string).collect();
        format!("site={} {}", it.id, frames.join(" ← "))
    });
}

/// Which stack something came from, if that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct FromSite {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<SiteId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site_basis: Option<SiteBasis>,
}

impl From<&crate::Origin> for FromSite {
    fn from(origin: &crate::Origin) -> Self {
        Self {
            site: origin.site,
            site_basis: origin.site_basis,
        }
    }
}

/// The long waits for the GPU that have ended at one site since its last report.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteWaits {
    pub site: SiteId,
    pub count: u64,
    pub blocked_ns: u64,
}

impl Described for SiteWaits {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}

/// Where the thread that launched last was found, when it had launched nothing for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostSample {
    #[serde(with = "super::thread_id")]
    pub tid: Pid,
    pub site: Option<SiteId>,
    /// As a thread's.
    pub activity: Arc<str>,
}

impl Described for HostSample {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}
