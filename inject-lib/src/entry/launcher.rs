//! The hand-over to the hsatop that started this process.
//!
//! The library begins the attach itself, and sends its memfd with the owner's lock already taken.
//! Linux holds both in the socket until hsatop reads it, and drops them if hsatop dies. So a
//! stopped hsatop finds the records when it continues.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use tracer_common::launch::{CAPTURE_VARIABLE, FIRST_REQUEST};

use crate::ffi::entry::Startup;
use crate::ffi::socket::Socket;
use crate::output::Output;

/// How long `hsa_init` gives hsatop to ask for counters, and to get hold of a process that may
/// soon end. It leaves room for a late wake-up within the 100 ms that are promised.
const MAX_WAIT: Duration = Duration::from_millis(75);

/// Leaves a request to attach for the caller to carry out, unless the hand-over fails.
pub fn hand_over(startup: Startup, socket: &Socket, output: &Output) {
    let control = &output.header.control;
    control.wanted.store(1, Relaxed);
    control.request.store(FIRST_REQUEST, Release);
    let capture = startup.variable(CAPTURE_VARIABLE);
    let locked = (capture.and_then(|capture| configure(output, capture)))
        .and_then(|()| output.memory.locked_copy());
    match locked.is_some_and(|memory| socket.send(&memory)) {
        // hsatop hangs up once it has taken the memfd, and also if it dies.
        true => socket.await_hang_up(MAX_WAIT),
        false => control.wanted.store(0, Relaxed),
    }
}

fn configure(output: &Output, capture: &[u8]) -> Option<()> {
    let (mode, depths) = str::from_utf8(capture).ok()?.split_once(',')?;
    let header = output.header;
    header.settings.mode.store(mode.parse().ok()?, Relaxed);
    for (depth, digit) in header.calls.depths.iter().zip(depths.bytes()) {
        depth.store(digit.wrapping_sub(b'0'), Relaxed);
    }
    Some(())
}
