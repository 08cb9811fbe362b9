//! The driver's stream of faults, resets, throttling and evictions: one descriptor a GPU, on
//! which each event is a line that starts with its number in hex.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};

use hsatop_event::{DriverEvent, DriverEventKind, GpuIndex, GpuInfo};

/// Values of `enum kfd_smi_event`. Page faults and migrations are left out: they come by the
/// thousand, and would push the rest out of the driver's small buffer.
const VM_FAULT: u32 = 1;
const THERMAL_THROTTLE: u32 = 2;
const BEFORE_RESET: u32 = 3;
const QUEUE_EVICTION: u32 = 9;
const QUEUE_RESTORE: u32 = 10;
/// Asks for the events of all processes, which takes `CAP_SYS_ADMIN`.
const ALL_PROCESSES: u32 = 64;

const MAX_LINE_BYTES: usize = 256;
/// Some drivers hand out eight bytes a read, of a buffer of 1,024.
const MAX_READS: usize = 128;

const EVICTION_TRIGGERS: [&str; 6] = [
    "a shared page moved",
    "pinned host memory moved",
    "memory pressure on the GPU",
    "suspend",
    "checkpoint",
    "restore of a checkpoint",
];

/// An event, and the driver's number for its process. For a fault that is the id on the host of
/// the thread that opened the GPU; for an eviction, see [`super::evictions`].
pub(super) type Line = (DriverEvent, Option<u32>);

pub(super) struct EventStream {
    gpu: GpuIndex,
    file: File,
    unfinished: Vec<u8>,
}

/// Opening the device creates no queue and wakes no GPU.
pub(super) fn subscribe(device: &Path, gpus: &[GpuInfo]) -> io::Result<Vec<EventStream>> {
    let kfd = File::options().read(true).write(true).open(device)?;
    let wanted = [
        VM_FAULT,
        THERMAL_THROTTLE,
        BEFORE_RESET,
        QUEUE_EVICTION,
        QUEUE_RESTORE,
        ALL_PROCESSES,
    ];
    let mask: u64 = wanted.iter().map(|event| 1 << (event - 1)).sum();
    let open = |gpu: &GpuInfo| {
        let mut file = File::from(ioctl::open_events(&kfd, gpu.gpu_id)?);
        fcntl_setfd(&file, FdFlags::CLOEXEC)?;
        file.write_all(&mask.to_ne_bytes())?;
        Ok(EventStream {
            gpu: gpu.index,
            file,
            unfinished: Vec::new(),
        })
    };
    gpus.iter().map(open).collect()
}

/// Never blocks.
pub(super) fn drain(streams: &mut [EventStream]) -> Vec<Line> {
    let mut lines = Vec::new();
    for _ in 0..MAX_READS {
        let watch = streams
            .iter()
            .map(|stream| PollFd::new(&stream.file, PollFlags::IN));
        let mut watched: Vec<_> = watch.collect();
        if watched.is_empty() || !matches!(poll(&mut watched, Some(&Timespec::default())), Ok(1..))
        {
            break;
        }
        let ready: Vec<_> = watched
            .iter()
            .map(|fd| fd.revents().contains(PollFlags::IN))
            .collect();
        let readable = streams.iter_mut().zip(ready).filter(|(_, ready)| *ready);
        if readable
            .map(|(stream, _)| stream.read(&mut lines))
            .sum::<usize>()
            == 0
        {
            break;
        }
    }
    lines
}

impl EventStream {
    /// Returns how many bytes there were.
    fn read(&mut self, lines: &mut Vec<Line>) -> usize {
        let mut buffer = [0; 1024];
        let length = self.file.read(&mut buffer).unwrap_or(0);
        for &byte in &buffer[..length] {
            if byte == b'\n' {
                lines.extend(parse(&String::from_utf8_lossy(&self.unfinished), self.gpu));
                self.unfinished.clear();
            } else if byte != 0 && self.unfinished.len() < MAX_LINE_BYTES {
                self.unfinished.push(byte);
            }
        }
        length
    }
}

fn parse(line: &str, gpu: GpuIndex) -> Option<Line> {
    let (number, rest) = line.trim().split_once(' ')?;
    // Of an eviction or a restore: time, `-pid`, GPU, and a trigger or a letter.
    let word = |index| rest.split(' ').nth(index);
    let evicted = || word(1)?.strip_prefix('-')?.parse().ok();
    let (event, pid, detail) = match u32::from_str_radix(number, 16).ok()? {
        VM_FAULT => {
            let (pid, name) = rest.split_once(':')?;
            (
                DriverEventKind::VmFault,
                u32::from_str_radix(pid, 16).ok(),
                name,
            )
        }
        THERMAL_THROTTLE => (DriverEventKind::ThermalThrottle, None, rest),
        BEFORE_RESET => {
            let cause = rest.split_once(' ').map_or("", |(_sequence, cause)| cause);
            (DriverEventKind::Reset, None, cause)
        }
        QUEUE_EVICTION => {
            let trigger =
                word(3).and_then(|word| EVICTION_TRIGGERS.get(word.parse::<usize>().ok()?));
            (
                DriverEventKind::QueueEviction,
                evicted(),
                trigger.copied().unwrap_or(""),
            )
        }
        // `R` means that the restore failed, and will be tried again.
        QUEUE_RESTORE if word(3) != Some("R") => (DriverEventKind::QueueRestore, evicted(), ""),
        _ => return None,
    };
    let detail = detail.to_owned();
    Some((DriverEvent { gpu, event, detail }, pid))
}

#[expect(unsafe_code, reason = "an ioctl that returns a descriptor")]
mod ioctl {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

    /// `AMDKFD_IOC_SMI_EVENTS`. Its arguments are the GPU's id, then the new descriptor.
    const SMI_EVENTS: libc::Ioctl = libc::_IOWR::<[u32; 2]>(b'K' as u32, 0x1f);

    pub(super) fn open_events(kfd: &File, gpu_id: u32) -> io::Result<OwnedFd> {
        let mut arguments = [gpu_id, u32::MAX];
        // SAFETY: `arguments` has the size that the request states, and outlives the call.
        if unsafe { libc::ioctl(kfd.as_raw_fd(), SMI_EVENTS, &raw mut arguments) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let fd = i32::try_from(arguments[1]).map_err(|_| io::ErrorKind::Unsupported)?;
        // SAFETY: the driver has just opened this descriptor, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    const LINES: &[u8] = b"1 4d2:python3\n3 1 job hang\n4 1 job hang\n9 8812 -77 a3f1 2\n\
                           a 8813 -77 a3f1 R\na 8814 -77 a3f1 \0\n";

    fn drained<'a>(
        pieces: impl Iterator<Item = &'a [u8]>,
    ) -> Vec<(DriverEventKind, Option<u32>, String)> {
        let (reader, mut writer) = io::pipe().unwrap();
        let file = OwnedFd::from(reader).into();
        let mut streams = [EventStream {
            gpu: 0,
            file,
            unfinished: Vec::new(),
        }];
        let lines = pieces.flat_map(|piece| {
            writer.write_all(piece).unwrap();
            drain(&mut streams)
        });
        lines
            .map(|(event, pid)| (event.event, pid, event.detail))
            .collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lines_read_the_same_in_any_pieces_after_any_noise(
            size in 1..40_usize,
            noise in prop::collection::vec(any::<u8>(), 0..600),
        ) {
            let events = drained([&noise[..], b"\n"].into_iter().chain(LINES.chunks(size)));
            let expected = [
                (DriverEventKind::VmFault, Some(1234), "python3".to_owned()),
                (DriverEventKind::Reset, None, "job hang".to_owned()),
                (DriverEventKind::QueueEviction, Some(77), EVICTION_TRIGGERS[2].to_owned()),
                (DriverEventKind::QueueRestore, Some(77), String::new()),
            ];
            prop_assert!(events.ends_with(&expected), "{events:?}");
        }
    }
}
