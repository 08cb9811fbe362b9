//! Our one thread. It answers hsatop's requests, and closes the cells of finished work.

use std::io;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use tracer_common::shared::RING_WORDS;

use crate::ffi::linux;
use crate::guard::guard;
use crate::output::Output;
use crate::process::{self, ProcessState};
use crate::{counters, session, windows};

const BUSY_PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(10);
const OWNER_CHECK: Duration = Duration::from_millis(50);
const LAST_THREAD_CHECK: Duration = Duration::from_secs(1);

/// How far ahead of the writers the ring has its pages.
const POPULATED_WORDS: usize = 1 << 17;

pub fn start(process: &'static ProcessState) -> io::Result<()> {
    linux::spawn(move || run(process))
}

fn run(process: &'static ProcessState) {
    let output = process.output();
    let request = &output.header.control.request;
    let mut owner_check = Every::new(OWNER_CHECK);
    let mut last_thread_check = Every::new(LAST_THREAD_CHECK);
    let (mut populated, mut written) = (0, 0);
    while !(last_thread_check.is_due() && linux::is_last_thread()) {
        let seen = request.load(Acquire);
        let pause = guard(|| {
            session::answer(process);
            if process.has_panicked() || (owner_check.is_due() && !output.memory.is_owned()) {
                session::end(process);
            }
            session::destroy_deferred_queues(process);
            counters::release_gpus();
            process::active()?;
            session::collect(process);
            let (head, bulk_head) = (output.header.ring.head(), output.header.bulk_ring.head());
            let before = std::mem::replace(&mut written, head.wrapping_add(bulk_head));
            populate(output, head as usize, &mut populated);
            Some(if written > before && windows::mark().is_whole() {
                BUSY_PAUSE
            } else {
                IDLE_PAUSE
            })
        });
        linux::wait(request, seen, pause.flatten().unwrap_or(LAST_THREAD_CHECK));
    }
}

fn populate(output: &Output, written: usize, populated: &mut usize) {
    let wanted = (written / POPULATED_WORDS + 2).min(RING_WORDS / POPULATED_WORDS);
    if wanted * POPULATED_WORDS > *populated {
        let from = std::mem::replace(populated, wanted * POPULATED_WORDS);
        output.memory.populate_ring(from, *populated);
    }
}

struct Every {
    period: Duration,
    last: Instant,
}

impl Every {
    fn new(period: Duration) -> Self {
        let last = Instant::now();
        Self { period, last }
    }

    fn is_due(&mut self) -> bool {
        let due = self.last.elapsed() >= self.period;
        if due {
            self.last = Instant::now();
        }
        due
    }
}
