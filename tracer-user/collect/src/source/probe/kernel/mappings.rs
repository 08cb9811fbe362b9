//! News of code being mapped, from perf's side-band records, one ring a processor.
//!
//! No tracepoint reports a mapping short of one on every system call, which would slow every
//! process, and a hardened kernel lets no program attach to its functions.

#![expect(unsafe_code, reason = "libbpf's low-level interface")]

use std::collections::VecDeque;
use std::ffi::{OsStr, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::{io, slice};

use libbpf_rs::libbpf_sys as sys;

use super::programs::descriptor;
use hsatop_event::Pid;
use hsatop_target::discovery::could_be_runtime;
use hsatop_target::{FileId, Mapping};

/// Room for some two hundred records.
const RING_PAGES: u64 = 8;

/// A process has mapped code that may be the runtime's.
#[derive(Debug, PartialEq)]
pub(crate) struct Mapped {
    pub(crate) time_ns: u64,
    pub(crate) pid: Pid,
    pub(crate) mapping: Mapping,
}

#[derive(Default)]
pub(super) struct Received {
    /// Oldest first.
    pub(super) mapped: VecDeque<Mapped>,
    /// How often a ring has overflowed.
    pub(super) overflows: u64,
}

pub(super) struct Mappings {
    rings: NonNull<sys::perf_buffer>,
    /// libbpf's callback writes here.
    received: NonNull<Received>,
    /// libbpf lists the rings in a map, though no program uses them.
    _map: OwnedFd,
}

// SAFETY: it owns what it points to, and none of that belongs to a thread.
unsafe impl Send for Mappings {}

impl Mappings {
    pub(super) fn open() -> io::Result<Self> {
        let mut event = sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            size: size_of::<sys::perf_event_attr>() as u32,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            sample_type: sys::PERF_SAMPLE_TIME.into(),
            clockid: libc::CLOCK_BOOTTIME,
            __bindgen_anon_2: sys::perf_event_attr__bindgen_ty_2 {
                wakeup_watermark: 1,
            },
            ..Default::default()
        };
        event.set_mmap(1);
        event.set_mmap2(1);
        event.set_sample_id_all(1);
        event.set_use_clockid(1);
        event.set_watermark(1);
        let processors = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let kind = sys::BPF_MAP_TYPE_PERF_EVENT_ARRAY;
        // SAFETY: the name and the options may be null.
        let map = descriptor(unsafe {
            sys::bpf_map_create(kind, ptr::null(), 4, 4, processors, ptr::null())
        })?;
        let received = NonNull::from(Box::leak(Box::<Received>::default()));
        // SAFETY: `event` outlives the call, and `received` outlives the rings.
        let rings = unsafe {
            sys::perf_buffer__new_raw(
                map.as_raw_fd(),
                RING_PAGES,
                &mut event,
                Some(receive),
                received.as_ptr().cast(),
                ptr::null(),
            )
        };
        let rings = NonNull::new(rings).ok_or_else(io::Error::last_os_error)?;
        Ok(Self {
            rings,
            received,
            _map: map,
        })
    }

    /// Readable when a ring is.
    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the rings.
        unsafe { BorrowedFd::borrow_raw(sys::perf_buffer__epoll_fd(self.rings.as_ptr())) }
    }

    pub(super) fn read(&mut self) {
        // SAFETY: the rings are live, and nothing else borrows `received`.
        unsafe { sys::perf_buffer__consume(self.rings.as_ptr()) };
    }

    pub(super) fn received(&mut self) -> &mut Received {
        // SAFETY: the callback runs only within `read`.
        unsafe { self.received.as_mut() }
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        // SAFETY: both are ours, and are not used again.
        unsafe {
            sys::perf_buffer__free(self.rings.as_ptr());
            drop(Box::from_raw(self.received.as_ptr()));
        }
    }
}

unsafe extern "C" fn receive(
    context: *mut c_void,
    _: c_int,
    header: *mut sys::perf_event_header,
) -> sys::bpf_perf_event_ret {
    // SAFETY: libbpf passes the context that it was given, and a whole record.
    let (received, kind, record) = unsafe {
        let record = slice::from_raw_parts(header.cast::<u8>(), (*header).size.into());
        (&mut *context.cast::<Received>(), (*header).type_, record)
    };
    if kind == sys::PERF_RECORD_LOST {
        received.overflows += 1;
    } else if kind == sys::PERF_RECORD_MMAP2
        && let Some(news) =
            parse(record).filter(|news| news.pid != 0 && could_be_runtime(&news.mapping))
    {
        let place = received
            .mapped
            .partition_point(|earlier| earlier.time_ns <= news.time_ns);
        received.mapped.insert(place, news);
    }
    sys::LIBBPF_PERF_EVENT_CONT
}

/// `PERF_RECORD_MMAP2`, as perf_event_open(2) lays it out, with the time at its end.
fn parse(record: &[u8]) -> Option<Mapped> {
    let word = |at: usize| Some(u64::from_ne_bytes(*record.get(at..)?.first_chunk()?));
    let (rest, time) = record.split_last_chunk()?;
    let (start, device) = (word(16)?, word(40)?);
    let path = rest.get(72..)?.split(|&byte| byte == 0).next()?;
    Some(Mapped {
        time_ns: u64::from_ne_bytes(*time),
        pid: word(8)? as Pid,
        mapping: Mapping {
            start,
            end: start.checked_add(word(24)?)?,
            readable: true,
            writable: false,
            executable: true,
            shared: false,
            offset: word(32)?,
            file: FileId {
                device: rustix::fs::makedev(device as u32, (device >> 32) as u32),
                inode: word(48)?,
            },
            path: OsStr::from_bytes(path).into(),
        },
    })
}
