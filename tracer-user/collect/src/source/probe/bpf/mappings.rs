//! Notice of code being mapped, from perf's records, with one ring for each processor.
//!
//! No tracepoint reports a mapping, short of one on every system call, which would slow every
//! process. A hardened Linux also lets no program attach to its functions.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::data::{Mmap2, Record};
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};

use hsatop_event::Pid;
use hsatop_target::discovery::could_be_runtime;
use hsatop_target::{FileId, Mapping};

/// Few processors share all the mappings between them, and so get larger rings.
const ALL_RINGS_BYTES: usize = 2 << 20;
/// Room for two hundred to eight hundred records.
const RING_BYTES: [usize; 2] = [32 << 10, 128 << 10];
/// With less room than this, a ring is taken to have refused a record.
const LONG_RECORD_BYTES: usize = 512;
/// Of a record, and not in its length.
const HEADER_BYTES: usize = 8;

/// A process has mapped code that may be the runtime's.
#[derive(Debug, PartialEq)]
pub(crate) struct Mapped {
    pub(crate) time_ns: u64,
    pub(crate) pid: Pid,
    pub(crate) mapping: Mapping,
}

pub(super) struct Mappings {
    rings: Vec<Ring>,
    ring_bytes: usize,
    /// Those that have been read from the rings, oldest first.
    pub(super) mapped: VecDeque<Mapped>,
    /// Records that found no room, whatever file they were of.
    pub(super) lost: u64,
}

struct Ring {
    sampler: Sampler,
    /// Linux tells of a loss only before the ring's next record, which may never come. So a ring
    /// that is found full counts as having lost one, until then.
    was_full: bool,
}

impl Mappings {
    pub(super) fn open() -> io::Result<Self> {
        let mut event = Builder::new(Software::DUMMY);
        event.any_pid().enabled(true).wakeup_watermark(1);
        event.mmap(true).mmap2(true).clockid(Clock::BOOTTIME);
        event.sample(SampleFlag::TIME).sample_id_all(true);
        let processors = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let share = (ALL_RINGS_BYTES / processors.len().max(1)).next_power_of_two();
        let ring_bytes = share.clamp(RING_BYTES[0], RING_BYTES[1]);
        let open = |processor| {
            let counter = event.one_cpu(processor as usize).build()?;
            io::Result::Ok(Ring {
                sampler: counter.sampled(ring_bytes)?,
                was_full: false,
            })
        };
        Ok(Self {
            rings: processors.into_iter().map(open).collect::<Result<_, _>>()?,
            ring_bytes,
            mapped: VecDeque::new(),
            lost: 0,
        })
    }

    /// Each is readable when its ring has a new record.
    #[expect(unsafe_code, reason = "perf-event2 gives only raw descriptors")]
    pub(super) fn wakeups(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        // SAFETY: a descriptor stays open for as long as its ring is borrowed.
        (self.rings.iter()).map(|ring| unsafe { BorrowedFd::borrow_raw(ring.sampler.as_raw_fd()) })
    }

    pub(super) fn read(&mut self) {
        for ring in &mut self.rings {
            let mut bytes = 0;
            while let Some(record) = ring.sampler.next_record() {
                bytes += HEADER_BYTES + record.len();
                let mapped = match record.parse_record() {
                    Ok(Record::Mmap2(mapping)) => parse(&mapping, &record.to_contiguous()),
                    Ok(Record::Lost(notice)) => {
                        let counted = std::mem::take(&mut ring.was_full);
                        self.lost += notice.lost.saturating_sub(counted.into());
                        None
                    }
                    _ => None,
                };
                // The pid is 0 for a process outside our pid namespace.
                if let Some(new) = mapped.filter(|it| it.pid != 0 && could_be_runtime(&it.mapping))
                {
                    let place = self.mapped.partition_point(|it| it.time_ns <= new.time_ns);
                    self.mapped.insert(place, new);
                }
            }
            if bytes + LONG_RECORD_BYTES > self.ring_bytes {
                ring.was_full = true;
                self.lost += 1;
            }
        }
    }
}

/// `bytes` are the whole record's. They end with its time, which perf-event2 does not pass on.
fn parse(record: &Mmap2, bytes: &[u8]) -> Option<Mapped> {
    Some(Mapped {
        time_ns: u64::from_ne_bytes(*bytes.last_chunk()?),
        pid: record.pid,
        mapping: Mapping {
            start: record.addr,
            end: record.addr.checked_add(record.len)?,
            readable: true,
            writable: false,
            executable: true,
            shared: false,
            offset: record.pgoff,
            file: FileId {
                device: rustix::fs::makedev(record.maj()?, record.min()?),
                inode: record.ino()?,
            },
            path: record.filename_os().into(),
        },
    })
}
