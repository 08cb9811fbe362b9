//! The descriptor from which a monitor reads one GPU's SMI events.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use gpusim_machine::smi;

use crate::driver::{errno, machine};
use crate::engine;

const ALL_PROCESSES: u64 = 1 << 63;
/// Events from this number on are about one process, and go to others only on request.
const FIRST_PROCESS_EVENT: u32 = 5;

#[repr(C)]
pub struct Subscribe {
    gpu_id: u32,
    fd: i32,
}

pub fn subscribe(request: &mut Subscribe) -> io::Result<()> {
    let mut events =
        File::open(smi::path(&machine(), request.gpu_id)).map_err(|_| errno(libc::EINVAL))?;
    events.seek(SeekFrom::End(0))?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(Duration::from_millis(100)))?;
    // The kernel's never blocks a reader.
    theirs.set_nonblocking(true)?;
    request.fd = theirs.into_raw_fd();
    // It ends with an error once the monitor closes its end.
    engine::spawn("gpusim-smi", move || {
        drop(relay(BufReader::new(events), ours))
    });
    Ok(())
}

fn relay(mut events: impl BufRead, mut monitor: UnixStream) -> io::Result<()> {
    let mut mask = [0; 8];
    loop {
        match monitor.read_exact(&mut mask) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
        for line in events.by_ref().lines() {
            let line = line?;
            if is_wanted(&line, u64::from_ne_bytes(mask)) {
                monitor.write_all(format!("{line}\n").as_bytes())?;
            }
        }
    }
}

fn is_wanted(line: &str, mask: u64) -> bool {
    let number = line
        .split(' ')
        .next()
        .and_then(|hex| u32::from_str_radix(hex, 16).ok());
    number
        .filter(|number| (1..64).contains(number))
        .is_some_and(|number| {
            mask & 1 << (number - 1) != 0
                && (number < FIRST_PROCESS_EVENT || mask & ALL_PROCESSES != 0)
        })
}
