//! The end of an attach, and its last records.

use std::time::{Duration, Instant};

use super::{Attachment, Over};
use crate::source::inject::sweep::sweep;
use hsatop_event::Event;

const DETACH_PATIENCE: Duration = Duration::from_millis(200);
/// The last samples, a trace or a stream have yet to be fetched from the GPU.
const DEEP_DETACH_PATIENCE: Duration = Duration::from_secs(3);
const READ_PERIOD: Duration = Duration::from_millis(5);

impl Attachment {
    /// Lets several detaches overlap.
    pub fn begin_detach(&mut self) {
        if self.leaving.is_none() {
            let patience =
                (self.counter_args.inside).map_or(DETACH_PATIENCE, |_| DEEP_DETACH_PATIENCE);
            let deadline = Instant::now() + patience;
            self.leaving = Some((0, deadline));
            self.set_mode();
            self.leaving = Some((self.claim.library.request(false), deadline));
        }
    }

    /// The library may need room in the rings for a trace or a stream before it can answer.
    fn await_end(&mut self, request: u32, deadline: Instant, events: &mut Vec<Event>) -> bool {
        loop {
            let soon = deadline.min(Instant::now() + READ_PERIOD);
            if self.claim.library.await_answer(request, &self.target, soon) {
                return true;
            }
            if soon == deadline || !self.target.is_alive() {
                return false;
            }
            if self.counter_args.inside.is_some() {
                self.read(u64::MAX, events);
            }
        }
    }

    /// A library that does not answer in time ends the attach when it next runs.
    pub fn detach(mut self, events: &mut Vec<Event>) {
        self.begin_detach();
        if !self.target.is_alive() || !self.claim.library.is_held_by(&self.target) {
            self.over.get_or_insert(Over::Gone);
        }
        let answered = self.over != Some(Over::Gone)
            && (self.leaving)
                .is_some_and(|(request, deadline)| self.await_end(request, deadline, events));
        if !self.target.is_alive() {
            self.over.get_or_insert(Over::Gone);
        }
        let has_begun =
            self.records.has_begun() || self.claim.library.is_answered(self.records.request);
        if !answered && has_begun && self.over != Some(Over::Corrupt) {
            self.decoder.expect_swept(sweep(&self.claim.memory));
        }
        self.read(u64::MAX, events);
        let first_swept = events.len();
        self.decoder.finish(events);
        self.inside.observe(&events[first_swept..]);
        self.poll_inside(true, events);
        self.code_objects.finish(events);
        self.sites.finish(self.decoder.now_ns, events);
        self.report_calls(events);
        self.report_hooks();
        self.announce(false);
        self.report_losses(events);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.begin_detach();
    }
}
