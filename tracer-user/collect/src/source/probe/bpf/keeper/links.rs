//! The keeper's links, and their closing.
//!
//! Linux removes a link's probes at once, and then keeps the closing thread for tens of
//! milliseconds. So each link is closed on a thread of its own. Those are the C library's threads,
//! because starting one of Rust's takes locks that may have been held at the fork.

#![expect(unsafe_code, reason = "the C library's threads")]

use std::ffi::{c_int, c_void};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::ptr;

use super::Tier;

/// More links than this do not wait their turn to be closed.
const MAX_QUEUED: usize = 4096;

pub(super) struct HeldLink {
    pub(super) key: u64,
    pub(super) tier: Tier,
    /// inotify's number for its file.
    pub(super) watch: Option<i32>,
    pub(super) descriptor: OwnedFd,
}

#[derive(Default)]
pub(super) struct Links {
    pub(super) wanted: Vec<HeldLink>,
    /// Unwanted, and waiting their turn to be closed.
    queued: Vec<HeldLink>,
    /// The threads that are closing some of those.
    closing: Vec<libc::pthread_t>,
}

impl Links {
    /// Closes them all at once.
    pub(super) fn close(&mut self, is_chosen: impl Fn(&HeldLink) -> bool) {
        for list in [&mut self.wanted, &mut self.queued] {
            let chosen = list.extract_if(.., |link| is_chosen(link));
            for thread in chosen.filter_map(close_on_a_thread) {
                // SAFETY: it is neither detached nor joined.
                unsafe { libc::pthread_detach(thread) };
            }
        }
    }

    /// Leaves them to [`Self::close_queued`]. False if there were none.
    pub(super) fn queue(&mut self, is_chosen: impl Fn(&HeldLink) -> bool) -> bool {
        let before = self.queued.len();
        (self.queued).extend(self.wanted.extract_if(.., |link| is_chosen(link)));
        self.queued.sort_by_key(|link| link.tier);
        self.queued.len() > before
    }

    pub(super) fn is_closing(&self) -> bool {
        !self.queued.is_empty() || !self.closing.is_empty()
    }

    /// Starts on further queued links, the costliest first, until `at_once` are being closed.
    pub(super) fn close_queued(&mut self, at_once: usize) {
        // SAFETY: each is neither detached nor joined, and is forgotten once it has been joined.
        (self.closing).retain(|&it| unsafe { libc::pthread_tryjoin_np(it, ptr::null_mut()) } != 0);
        while (self.closing.len() < at_once || self.queued.len() > MAX_QUEUED)
            && let Some(link) = self.queued.pop()
        {
            self.closing.extend(close_on_a_thread(link));
        }
    }
}

/// `None` if no thread could be started, and the link has been closed on this one.
fn close_on_a_thread(link: HeldLink) -> Option<libc::pthread_t> {
    extern "C" fn close(link: *mut c_void) -> *mut c_void {
        // SAFETY: the descriptor was given up for this.
        unsafe { libc::close(link as c_int) };
        ptr::null_mut()
    }
    let (link, mut thread) = (link.descriptor.into_raw_fd() as *mut c_void, 0);
    // SAFETY: the thread is given only a number.
    if unsafe { libc::pthread_create(&mut thread, ptr::null(), close, link) } != 0 {
        close(link);
        return None;
    }
    Some(thread)
}
