//! What hsatop says of itself: where it ran, what it cost and what it missed.

use serde::{Deserialize, Serialize};

use crate::description::{Described, Description, LastingState, Lasts, Shown, StateRole};

/// The first event of every stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub hostname: String,
    pub kernel_release: String,
    pub hsatop_version: String,
    /// The user's caption, from `--title`.
    pub title: Option<String>,
    /// How long a queue with work may stand still before it counts as stalled.
    pub stall_after_ns: u64,
    /// No choice of processes leaves any rank of a job out of view.
    pub sees_whole_jobs: bool,
}

impl Described for Host {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Machine))),
        Shown::Nowhere,
    );
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clocks {
    pub realtime: ClockPair,
    pub realtime_coarse: ClockPair,
    pub monotonic: ClockPair,
    pub monotonic_coarse: ClockPair,
    pub monotonic_raw: ClockPair,
}

impl Described for Clocks {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Machine))),
        Shown::Nowhere,
    );
}

/// How far this host's time of day is behind that of the machine which recorded its stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClockOffset {
    /// That machine's name.
    pub reference: String,
    pub offset_ns: i64,
    /// The truth is within this much, either way.
    pub error_ns: u64,
}

impl Described for ClockOffset {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|_| Some(LastingState::single(StateRole::Machine))),
        Shown::Nowhere,
    );
}

/// One instant on CLOCK_BOOTTIME and on another clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClockPair {
    pub boottime_ns: u64,
    pub other_ns: u64,
    /// The two readings are at most this far apart.
    pub error_ns: u64,
}

impl ClockPair {
    /// What the other clock read at `boottime_ns`.
    pub fn convert(&self, boottime_ns: u64) -> u64 {
        self.other_ns
            .wrapping_add(boottime_ns.wrapping_sub(self.boottime_ns))
    }
}

/// hsatop's own use of the machine since the last tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tick {
    /// 1.0 is one core.
    pub own_cpu: Option<f64>,
    pub own_rss_bytes: Option<u64>,
    /// Reading began amid the interval that it ends, whose counts so give no rates.
    #[serde(skip)]
    pub began_unseen: bool,
}

impl Described for Tick {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}

/// Why something is absent or reduced, and the cure. A later notice replaces an earlier one
/// with the same topic and process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub topic: String,
    /// Empty to withdraw the notice.
    pub text: String,
}

impl Described for Notice {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| {
            Some(LastingState::named(StateRole::Live, &it.topic).holding(!it.text.is_empty()))
        }),
        Shown::Nowhere,
    );
}

impl Notice {
    /// The topic for a process that did GPU work before the attach that was to cover all of it.
    pub const MISSED_START: &str = "missed_start";
    pub const DISASSEMBLER: &str = "disassembler";
    /// The topic for an interpreter whose frames cannot be read.
    pub const PYTHON: &str = "python";

    /// With any of these topics, some of a process's dispatches were not captured.
    pub const OF_UNSEEN_WORK: [&str; 4] = [
        Self::MISSED_START,
        "detached",
        "foreign_queue",
        "too_many_queues",
    ];

    pub fn new(topic: &str, text: impl Into<String>) -> Self {
        Self {
            topic: topic.to_owned(),
            text: text.into(),
        }
    }
}

/// Things that happened and have no event, or no whole one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// A snake-case plural, such as `call_records` or `undecoded_packets`.
    pub what: String,
    pub count: u64,
}

impl Described for Loss {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(Self::state),
        Shown::Incident(|_| "loss".to_owned()),
    );
}

impl Loss {
    /// Dispatches whose record was dropped: the Snapshot's `lost`.
    pub const DISPATCHES: &str = "dispatches";
    /// Those that a cap had no room for, and how many of them had failed.
    pub const ENDED_PROCESSES: &str = "ended_processes";
    pub const FAILED_PROCESSES: &str = "failed_processes";

    pub fn new(what: &str, count: u64) -> Self {
        Self {
            what: what.to_owned(),
            count,
        }
    }

    /// Other losses are increments, which count only in the window that they fall in.
    fn state(&self) -> Option<LastingState> {
        let is_total = [Self::ENDED_PROCESSES, Self::FAILED_PROCESSES].contains(&&*self.what);
        is_total.then(|| LastingState::named(StateRole::Forgotten, &self.what))
    }
}

/// The estimated time that one source has added to a process's threads since its last report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overhead {
    pub added_ns: u64,
}

impl Described for Overhead {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(Lasts::No, Shown::Nowhere);
}
