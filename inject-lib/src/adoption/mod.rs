//! Taking a queue on at first sight, and letting it go.

mod method;
mod read_back;

use std::sync::atomic::Ordering::Relaxed;

use tracer_common::record::{Limit, NONE};

use crate::clocks::GpuClocks;
use crate::counters::{self, CounterEnv};
use crate::ffi::hip::{self, HipProfiling};
use crate::ffi::rocr::{self, Alive, GpuQueue, QueueHandle, Rocr};
use crate::guard::UnderLock;
use crate::queues::{LiveQueue, QueueEntry, QueueTable};
use crate::timing::{Harvest, Timer};

/// The parts that a queue's coming and going concerns.
#[derive(Clone, Copy)]
pub struct Adopter {
    pub timer: &'static Timer,
    pub queues: &'static QueueTable,
    pub harvest: &'static UnderLock<Harvest>,
    pub clocks: &'static UnderLock<GpuClocks>,
    pub hip: &'static UnderLock<HipProfiling>,
}

/// An entry whose queue is being destroyed, and its serial at the time.
pub struct Leaving(&'static QueueEntry, u64);

impl Adopter {
    /// For a call that names a queue which has no live entry. `None` for a foreign queue.
    #[cold]
    pub fn first_sight<'a>(self, handle: QueueHandle<'a>) -> Option<LiveQueue<'a>> {
        // A copy of a queue's fields is freed unseen, so none is remembered.
        let handle = handle.original();
        let adopt = || handle.alive.locked(|rocr| self.adopt(rocr, handle, None))?;
        self.known(handle).or_else(adopt)?.named(handle)
    }

    /// Taking it on here keeps the work off its first launch, and its agent is certain.
    pub fn created(self, handle: QueueHandle, agent: u64) {
        (handle.alive).locked(|rocr| self.adopt(rocr, handle, Some(agent)));
    }

    /// A cooperative queue outlives its destruction, which may have emptied a live entry's tracker.
    fn known(self, handle: QueueHandle) -> Option<&'static QueueEntry> {
        let queue = self.queues.live_at(handle.address())?;
        (queue.is_foreign() || queue.named(handle).is_some()).then_some(queue)
    }

    fn adopt(
        self,
        rocr: &Rocr,
        handle: QueueHandle,
        agent: Option<u64>,
    ) -> Option<&'static QueueEntry> {
        if let Some(queue) = self.known(handle) {
            return Some(queue);
        }
        let entry = self.entry_for(rocr, handle)?;
        entry.set_aside();
        let queue = GpuQueue::recognise(handle);
        match &queue {
            Some(queue) => self.prepare(rocr, entry, queue, agent),
            None => (self.timer.output).report_limit(Limit::ForeignQueue, entry.id()),
        }
        entry.go_live(rocr, queue.as_ref());
        Some(entry)
    }

    /// The entry that this queue had in an earlier attach, with its cells, or else a new one.
    fn entry_for(self, rocr: &Rocr, handle: QueueHandle) -> Option<&'static QueueEntry> {
        let id = handle.id()?;
        match self.queues.any_at(handle.address()) {
            Some(queue) if queue.id() == id => return Some(queue),
            Some(gone) => gone.release(&self.timer.pool),
            None => {}
        }
        let entry = self.queues.add(rocr, handle.address(), id, handle.slots()?);
        if entry.is_none() {
            self.timer.output.report_limit(Limit::TooManyQueues, NONE);
        }
        entry
    }

    fn prepare(
        self,
        rocr: &Rocr,
        entry: &'static QueueEntry,
        queue: &GpuQueue,
        agent: Option<u64>,
    ) {
        let output = &self.timer.output;
        let handles = agent.or_else(|| queue.ask_for_agent()).into_iter();
        let agent = (handles.chain(queue.object_words()))
            .filter_map(|handle| rocr.agent_number(handle))
            .find(|&number| rocr.agents[number].is_gpu);
        (entry.agent).store(agent.map_or(NONE, |agent| agent as u64), Relaxed);
        entry.describe(rocr, queue);

        let creator = entry.tracker.wrapped_error_callback();
        if creator.is_none() {
            output.report_limit(Limit::UnknownQueueLayout, entry.id());
        }
        let is_hips = creator.map_or_else(hip::is_loaded, hip::contains);
        entry.is_hips.store(is_hips, Relaxed);
        if is_hips {
            rocr::find_handler_thread(rocr);
        }
        let mut hip = self.hip.get();
        hip.find();
        method::restrict(output, rocr, &hip, entry);
        method::choose(output, self.queues, &hip, Some(entry));

        if let Some(agent) = agent {
            self.clocks.get().follow(output, rocr, agent);
        }
        let fields = queue.fields();
        if !fields.profiling && !queue.start_profiling() && fields.write_index > 0 {
            output.report_limit(Limit::NoRemap, entry.id());
        }
        (entry.cells).prepare(&self.timer.pool, rocr, queue.front().write_index());
    }

    /// Reports each queue that has to be timed in another way than it was, as when a tool has come.
    pub fn choose_methods(self, _: &Rocr) {
        method::choose(&self.timer.output, self.queues, &self.hip.get(), None);
    }

    /// Before `hsa_queue_destroy`. The result is for [`Self::destroyed`].
    pub fn destroying(self, alive: Alive, address: u64) -> Option<Leaving> {
        alive.locked(|rocr| {
            let (queue, timer) = (self.queues.any_at(address)?, self.timer);
            if queue.is_followed() {
                counters::forget_queue(CounterEnv::new(&timer.output, self.queues, alive), queue);
                queue.with(alive, |live| self.harvest.get().drain(timer, rocr, &live));
                timer.give_up_on(&queue.cells);
                queue.tracker.unwrap_error_callback(rocr);
                method::report(&timer.output, queue, true);
            }
            queue.set_aside();
            Some(Leaving(queue, queue.serial()))
        })?
    }

    /// Only now has the GPU stopped writing to the queue's cells.
    pub fn destroyed(self, alive: Alive, Leaving(queue, serial): Leaving) {
        alive.locked(|_| {
            // Another thread may have made a queue at the same address. A cooperative queue is
            // shared, and outlives the call.
            if queue.serial() == serial && !still_exists(queue) {
                queue.release(&self.timer.pool);
            }
        });
    }

    /// At the start of an attach. Queues may have been destroyed unseen, so each is touched again
    /// only once the application has named it.
    pub fn set_aside_all(self, _: &Rocr) {
        for queue in self.queues.in_use() {
            queue.set_aside();
            if !still_exists(queue) {
                queue.release(&self.timer.pool);
            }
        }
    }

    /// The runtime has ended, and its queues with it.
    pub fn forget_all(self) {
        for queue in self.queues.followed() {
            method::report(&self.timer.output, queue, true);
        }
        for queue in self.queues.in_use() {
            queue.release(&self.timer.pool);
        }
    }
}

fn still_exists(queue: &QueueEntry) -> bool {
    QueueHandle::exists(queue.address(), queue.id())
}

#[cfg(test)]
mod tests {
    use tracer_common::record::{Method, Obstacle, QueueRecord, RecordKind};

    use super::*;
    use crate::ffi::rocr::fake::{FakeQueue, exclusively};
    use crate::output::Output;

    fn adopter() -> Adopter {
        Adopter {
            timer: Box::leak(Box::new(Timer::new(*Output::for_test()))),
            queues: Box::leak(Box::new(QueueTable::new())),
            harvest: Box::leak(Box::default()),
            clocks: Box::leak(Box::default()),
            hip: Box::leak(Box::default()),
        }
    }

    #[test]
    fn a_queue_whose_gpu_is_unknown_is_followed_and_never_written() {
        let (adopter, queue) = (adopter(), FakeQueue::new(8));
        let entry = exclusively(|rocr| adopter.adopt(rocr, queue.handle(), None)).unwrap();
        assert!(entry.is_followed() && !entry.may_write());
        let records = adopter.timer.output.take_records(RecordKind::Queue);
        let (record, _) = QueueRecord::parse(&records[0]).unwrap();
        assert_eq!(
            [record.slots, record.method, record.obstacle],
            [8, Method::Application as u64, Obstacle::UnknownGpu as u64]
        );
        let through_copy = adopter.first_sight(queue.copy_of_fields()).unwrap();
        assert_eq!(through_copy.number(), entry.number());
    }

    #[test]
    fn a_later_attach_touches_a_queue_only_once_it_is_named_and_gives_it_the_same_entry() {
        let (adopter, queue) = (adopter(), FakeQueue::new(8));
        exclusively(|rocr| {
            let entry = adopter.adopt(rocr, queue.handle(), None).unwrap();
            let serial = entry.serial();
            adopter.set_aside_all(rocr);
            assert!(entry.with(rocr.alive(), |_| ()).is_none());
            let again = adopter.adopt(rocr, queue.handle(), None).unwrap();
            assert!(again.number() == entry.number() && again.serial() != serial);
            assert!(again.with(rocr.alive(), |_| ()).is_some());
        });
    }
}
