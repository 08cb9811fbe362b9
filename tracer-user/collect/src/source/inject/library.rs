//! A library of any version of hsatop in a target, through what all versions have in common.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::*;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::thread::futex;
use tracer_common::shared::{AttachControl, VERSION};

use super::memfd::{self, MappedControl};
use hsatop_target::Target;
use hsatop_target::injector::helper::has_ended_or_is_ending;

/// For an hsatop that is just leaving, and for a library that is just starting.
const A_MOMENT: Duration = Duration::from_millis(500);
/// A dead hsatop holds the lock until Linux has freed its memory, which on a busy machine can be
/// well after its exit.
const DEAD_OWNER_PATIENCE: Duration = Duration::from_secs(5);
pub const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
pub const NO_ANSWER: &str = "the library in it does not answer: is it stopped, or exiting?";

pub struct ResidentLibrary {
    pub file: File,
    mapped: MappedControl,
}

impl ResidentLibrary {
    /// `file` is its memfd.
    pub fn open(file: File) -> Result<Self> {
        let mapped = MappedControl::new(&file)?;
        // A library that is only just starting has yet to write its version.
        within(A_MOMENT, || mapped.control().version.load(Relaxed) != 0);
        Ok(Self { file, mapped })
    }

    fn control(&self) -> &AttachControl {
        self.mapped.control()
    }

    pub fn is_our_version(&self) -> bool {
        self.control().version.load(Relaxed) == VERSION
    }

    pub fn has_memfd(&self, file: &File) -> bool {
        let inode = |file: &File| file.metadata().map(|it| it.ino()).ok();
        inode(file) == inode(&self.file)
    }

    /// One in another pid namespace may pass for dead, which only delays the refusal.
    pub fn outwait_dead_owner(&self) {
        within(DEAD_OWNER_PATIENCE, || {
            let owner = || Target::open(self.control().owner.load(Relaxed));
            memfd::try_lock(&self.file) || owner().is_ok_and(|it| !has_ended_or_is_ending(&it))
        });
    }

    /// No other hsatop can use it from now until it is dropped.
    pub fn lock(&self) -> Result<()> {
        let owner = &self.control().owner;
        ensure!(
            within(A_MOMENT, || memfd::try_lock(&self.file)),
            "another hsatop (pid {}) is already attached: detach or quit that one",
            owner.load(Relaxed)
        );
        owner.store(std::process::id(), Relaxed);
        Ok(())
    }

    /// Ends the attach of an hsatop that has died. With us holding the lock, the library would
    /// never notice that death.
    pub fn make_dormant(&self, target: &Target) -> Result<()> {
        let is_idle = self.is_answered(self.control().request.load(Acquire));
        let is_dormant = is_idle && self.control().active.load(Acquire) == 0;
        let deadline = Instant::now() + ANSWER_PATIENCE;
        ensure!(
            is_dormant || self.await_answer(self.request(false), target, deadline),
            NO_ANSWER
        );
        Ok(())
    }

    /// Asks the library to end any attach and, if `wanted`, to begin ours.
    pub fn request(&self, wanted: bool) -> u32 {
        let control = self.control();
        control.wanted.store(wanted.into(), Relaxed);
        let request = control.request.fetch_add(1, Release).wrapping_add(1);
        // A failure only leaves the library to notice when it next wakes.
        let _ = futex::wake(&control.request, futex::Flags::empty(), 1);
        request
    }

    pub fn is_answered(&self, request: u32) -> bool {
        self.control().answered.load(Acquire) == request
    }

    /// False if the target died, or the time ran out.
    pub fn await_answer(&self, request: u32, target: &Target, deadline: Instant) -> bool {
        let answered = &self.control().answered;
        let step = futex::Timespec {
            tv_sec: 0,
            tv_nsec: 10_000_000,
        };
        loop {
            let seen = answered.load(Acquire);
            if seen == request || Instant::now() >= deadline || !target.is_alive() {
                return seen == request;
            }
            // However it ends, the loop looks again.
            let _ = futex::wait(answered, futex::Flags::empty(), seen, Some(&step));
        }
    }

    /// False once the target has run another program.
    pub fn is_held_by(&self, target: &Target) -> bool {
        let fd = self.control().descriptor.load(Relaxed) as i32;
        match target.open_memfd(fd) {
            Ok(theirs) => self.has_memfd(&theirs),
            // Such as a lack of descriptors here, which says nothing of the target.
            Err(error) => error
                .raw_os_error()
                .is_some_and(|code| code != libc::ENOENT),
        }
    }
}

/// Whether the condition holds now or comes to hold in time.
fn within(patience: Duration, condition: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > patience {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}
