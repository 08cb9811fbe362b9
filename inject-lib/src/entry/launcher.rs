//! The hand-over to the hsatop that started this process.
//!
//! The library begins the attach itself, and sends its memfd with the owner's lock already taken.
//! Linux holds both in the socket until hsatop reads it, and drops them if hsatop dies. So a
//! stopped hsatop finds the records when it continues.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use tracer_common::launch::FIRST_REQUEST;
use tracer_common::shared::VERSION;

use crate::ffi::socket::Socket;
use crate::output::Output;

/// How long `hsa_init` gives hsatop to ask for counters, and to get hold of a process that may
/// soon end. It leaves room for a late wake-up within the 100 ms that are promised.
const MAX_WAIT: Duration = Duration::from_millis(75);

/// What the hsatop that started this process wants captured.
#[derive(Debug, PartialEq)]
pub struct Capture<'a> {
    mode: u32,
    /// One digit for each function.
    depths: &'a str,
}

impl<'a> Capture<'a> {
    /// From the value of `CAPTURE_VARIABLE`. `None` if that hsatop is of another version.
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let (version, rest) = str::from_utf8(value).ok()?.split_once(',')?;
        (version.strip_prefix('v')?.parse() == Ok(VERSION)).then_some(())?;
        let (mode, depths) = rest.split_once(',')?;
        let mode = mode.parse().ok()?;
        Some(Self { mode, depths })
    }
}

/// Leaves a request to attach for the caller to carry out, unless the hand-over fails.
pub fn hand_over(capture: &Capture, socket: &Socket, output: &Output) {
    let (header, control) = (output.header, &output.header.control);
    control.wanted.store(1, Relaxed);
    control.request.store(FIRST_REQUEST, Release);
    header.settings.mode.store(capture.mode, Relaxed);
    for (depth, digit) in header.calls.depths.iter().zip(capture.depths.bytes()) {
        depth.store(digit.wrapping_sub(b'0'), Relaxed);
    }
    match (output.memory.locked_copy()).is_some_and(|memory| socket.send(&memory)) {
        // hsatop hangs up once it has taken the memfd, and also if it dies.
        true => socket.await_hang_up(MAX_WAIT),
        false => control.wanted.store(0, Relaxed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_request_of_our_own_version_is_taken_up() {
        let (ours, depths) = (format!("v{VERSION},8,012"), "012");
        assert_eq!(
            Capture::parse(ours.as_bytes()),
            Some(Capture { mode: 8, depths })
        );
        for other in [&format!("v{},8,012", VERSION ^ 2), "8,012", ""] {
            assert_eq!(Capture::parse(other.as_bytes()), None);
        }
    }
}
