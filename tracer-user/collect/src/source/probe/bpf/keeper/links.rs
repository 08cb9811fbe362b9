//! The keeper's links, and their closing.
//!
//! Linux removes a link's probes at once, and then keeps the closing thread for tens of
//! milliseconds. So each link is closed on a thread of its own. Those are the C library's threads,
//! because starting one of Rust's takes locks that may have been held at the fork.

#![expect(unsafe_code, reason = "the C library's threads")]

use std::ffi::{c_int, c_void};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::ptr;

/// More links than this do not wait their turn to be closed.
const MAX_QUEUED: usize = 4096;

pub(super) struct HeldLink {
    pub(super) key: u64,
    pub(super) outlasts_stop: bool,
    /// inotify's number for its file.
    pub(super) watch: Option<i32>,
    pub(super) descriptor: OwnedFd,
}

#[derive(Default)]
pub(super) struct Links {
    pub(super) wanted: Vec<HeldLink>,
    /// Unwanted, and waiting to be closed one at a time.
    queued: Vec<HeldLink>,
    /// The thread that is closing one of those.
    closing: Option<libc::pthread_t>,
}

impl Links {
    /// Closes them all at once. Gives how many of them were still wanted.
    pub(super) fn close(&mut self, is_chosen: impl Fn(&HeldLink) -> bool) -> usize {
        let before = self.wanted.len();
        for list in [&mut self.wanted, &mut self.queued] {
            let chosen = list.extract_if(.., |link| is_chosen(link));
            for thread in chosen.filter_map(close_on_a_thread) {
                // SAFETY: it is neither detached nor joined.
                unsafe { libc::pthread_detach(thread) };
            }
        }
        before - self.wanted.len()
    }

    /// Leaves them to [`Self::close_next`]. Closing a perf event takes a tenth of a second, under
    /// a lock that opening one needs too. Were one process's all closed at once, the next process
    /// would wait many seconds for its probes.
    pub(super) fn queue(&mut self, key: u64) {
        if self.queued.len() >= MAX_QUEUED {
            self.close(|link| link.key == key);
        }
        let chosen = self.wanted.extract_if(.., |link| link.key == key);
        self.queued.extend(chosen);
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Starts on the latest queued link, unless the last is still being closed.
    pub(super) fn close_next(&mut self) {
        // SAFETY: it is neither detached nor joined, and is forgotten once it has been joined.
        (self.closing).take_if(|it| unsafe { libc::pthread_tryjoin_np(*it, ptr::null_mut()) } == 0);
        if self.closing.is_none() {
            self.closing = self.queued.pop().and_then(close_on_a_thread);
        }
    }

    /// Returns once every probe is gone.
    pub(super) fn close_all(mut self) {
        self.wanted.append(&mut self.queued);
        // The costliest go first: the windows, which are the latest, and other frequent calls.
        self.wanted.reverse();
        let (essential, costly): (Vec<_>, _) =
            self.wanted.into_iter().partition(|link| link.outlasts_stop);
        let links = costly.into_iter().chain(essential);
        for thread in Vec::from_iter(links.filter_map(close_on_a_thread)) {
            // SAFETY: it is neither detached nor joined.
            unsafe { libc::pthread_join(thread, ptr::null_mut()) };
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
