//! What the library has hooked of HIP, RCCL and roctx, and telling it when to look for them again.

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::shared::{SharedHeader, hooked};

use hsatop_event::{Hooked, Kind, Notice, SECOND_NS};
use hsatop_target::Target;

const LOOK_PERIOD_NS: u64 = SECOND_NS / 20;
/// A launch that began before the attach has no stream either.
const FEWEST_WITHOUT_STREAM: u64 = 16;

const NOTICES: [(u32, &str, &str); 3] = [
    (
        hooked::RCCL_WITHOUT_TABLE,
        "rccl_table",
        "its RCCL has no dispatch table, as none before 2.21 has, so its collectives are seen only \
         as kernels",
    ),
    (
        hooked::HIP_WITHOUT_TABLE,
        "hip_table",
        "its HIP has no dispatch table, as none before 6.1 has, so its kernels have no streams, \
         and of its HIP calls only allocations and waits are counted",
    ),
    (
        hooked::UNKNOWN_ROCTX,
        "unknown_roctx",
        "it has a roctx library that cannot be hooked, so that one's ranges and marks are not \
         seen; a newer hsatop may know it",
    ),
];

const WORKER_THREADS: &str = "HIP submits its kernels from threads of its own, so they have no \
                              stream, range or line; unset AMD_DIRECT_DISPATCH";

#[derive(Default)]
pub struct HookedLibraries {
    /// `--calls` chooses some of HIP's functions.
    pub counts_hip: bool,
    reported: Option<Hooked>,
    noticed_bits: u32,
    has_noticed_workers: bool,
    looked_ns: u64,
    /// How much of its memory is libraries' code, at the last two looks.
    library_kib: [Option<u32>; 2],
}

impl HookedLibraries {
    /// A library's code is mapped just before the loader lists it, so each change is told twice.
    pub fn look_for_loads(&mut self, target: &Target, header: &SharedHeader, now_ns: u64) {
        if now_ns < self.looked_ns + LOOK_PERIOD_NS {
            return;
        }
        self.looked_ns = now_ns;
        let status = target
            .live_thread()
            .and_then(|tid| target.thread_status(tid));
        let kib = status.ok().and_then(|it| it.numbers("VmLib").next());
        if self.library_kib != [kib; 2] {
            header.settings.loads.fetch_add(1, Relaxed);
        }
        self.library_kib = [self.library_kib[1], kib];
    }

    /// What is new since the last time.
    pub fn changes(&mut self, header: &SharedHeader) -> Vec<Kind> {
        let bits = header.hooked.load(Relaxed);
        let now = Hooked {
            hip: bits & hooked::HIP != 0 && self.counts_hip,
            ranges: bits & hooked::ROCTX != 0,
            collectives: bits & hooked::RCCL != 0,
        };
        let changed = (self.reported.replace(now) != Some(now)).then_some(Kind::Hooked(now));
        let new_bits = bits & !self.noticed_bits;
        self.noticed_bits |= bits;
        let notices = NOTICES.into_iter().filter(|it| it.0 & new_bits != 0);
        let notices = notices.map(|(_, topic, text)| Kind::Notice(Notice::new(topic, text)));
        changed.into_iter().chain(notices).collect()
    }

    /// From how many launches HIP was asked for, and how many dispatches had no stream or one.
    pub fn about_workers(&mut self, launches: u64, [without, with]: [u64; 2]) -> Option<Notice> {
        let has_workers =
            without >= FEWEST_WITHOUT_STREAM && launches >= FEWEST_WITHOUT_STREAM && with == 0;
        let text = if has_workers { WORKER_THREADS } else { "" };
        (std::mem::replace(&mut self.has_noticed_workers, has_workers) != has_workers)
            .then(|| Notice::new("hip_workers", text))
    }
}
