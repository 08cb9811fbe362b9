//! Folds a model on one thread while another decodes, as each is half of a report's work.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread;

use rustc_hash::FxHashMap;

use crate::event::{Dispatch, Event, Kernel, Pid, Shape, Submit, Timing};
use crate::model::Model;
use crate::store::Sink;

/// Enough that waking the other thread costs nothing to speak of.
const BATCH_ITEMS: usize = 8192;
const BATCHES_UNDER_WAY: usize = 4;
const MOST_NUMBERED_KERNELS: usize = 1 << 16;

/// Kernels go by number, so that the threads do not contend for their reference counts.
enum Item {
    Event(Box<Event>),
    NextKernel(Arc<Kernel>),
    ForgetKernels,
    Dispatch(u64, Pid, Tallied),
    Submit(u64, Pid, Submit),
}

/// What the model's totals need of a dispatch.
struct Tallied {
    kernel: usize,
    shape: Shape,
    submit_ns: u64,
    span: Option<(u64, u64)>,
    timing: Timing,
}

/// Dispatches and submits that are given to it as such count only towards the totals.
pub struct Relay {
    batch: Vec<Item>,
    kernel_numbers: FxHashMap<u64, usize>,
    full: SyncSender<Vec<Item>>,
    emptied: Receiver<Vec<Item>>,
}

/// The model of all that `decode` gives to the relay.
pub fn fold(decode: impl FnOnce(&mut Relay)) -> Model {
    let (full, to_fold) = sync_channel(BATCHES_UNDER_WAY);
    let (give_back, emptied) = channel();
    let folder = thread::spawn(move || fold_batches(&to_fold, &give_back));
    let mut relay = Relay {
        batch: Vec::new(),
        kernel_numbers: FxHashMap::default(),
        full,
        emptied,
    };
    decode(&mut relay);
    relay.pass_on();
    drop(relay);
    folder
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn fold_batches(batches: &Receiver<Vec<Item>>, give_back: &Sender<Vec<Item>>) -> Model {
    let mut model = Model::default();
    let mut by_kernel: Vec<Dispatch> = Vec::new();
    for mut batch in batches {
        for item in &mut batch {
            match item {
                Item::Dispatch(time_ns, pid, tallied) => {
                    let it = &mut by_kernel[tallied.kernel];
                    (it.shape, it.submit_ns) = (tallied.shape, tallied.submit_ns);
                    (it.start_ns, it.end_ns) = tallied.span.unzip();
                    it.timing = tallied.timing;
                    model.tally_dispatch(*time_ns, *pid, it);
                }
                Item::Submit(time_ns, pid, submit) => model.tally_submit(*time_ns, *pid, submit),
                rare => match std::mem::replace(rare, Item::ForgetKernels) {
                    Item::Event(event) => model.fold(*event),
                    Item::NextKernel(kernel) => by_kernel.push(Dispatch {
                        kernel,
                        ..Dispatch::default()
                    }),
                    _ => by_kernel.clear(),
                },
            }
        }
        batch.clear();
        give_back.send(batch).ok();
    }
    model
}

impl Relay {
    #[inline(always)]
    fn push(&mut self, item: Item) {
        self.batch.push(item);
        if self.batch.len() == BATCH_ITEMS {
            self.pass_on();
        }
    }

    /// Only a panic ends the other thread early, and joining it passes that on.
    #[cold]
    fn pass_on(&mut self) {
        let next = self.emptied.try_recv().unwrap_or_default();
        self.full
            .send(std::mem::replace(&mut self.batch, next))
            .ok();
    }

    #[cold]
    fn give_number(&mut self, kernel: &Arc<Kernel>) -> usize {
        if self.kernel_numbers.len() == MOST_NUMBERED_KERNELS {
            self.kernel_numbers.clear();
            self.push(Item::ForgetKernels);
        }
        let number = self.kernel_numbers.len();
        self.kernel_numbers.insert(kernel.key(), number);
        self.push(Item::NextKernel(Arc::clone(kernel)));
        number
    }
}

impl Sink for Relay {
    fn event(&mut self, event: Event) {
        self.push(Item::Event(Box::new(event)));
    }

    #[inline(always)]
    fn dispatch(&mut self, time_ns: u64, pid: Pid, dispatch: &Dispatch) {
        let known = self.kernel_numbers.get(&dispatch.kernel.key()).copied();
        let tallied = Tallied {
            kernel: known.unwrap_or_else(|| self.give_number(&dispatch.kernel)),
            shape: dispatch.shape,
            submit_ns: dispatch.submit_ns,
            span: dispatch.span(),
            timing: dispatch.timing,
        };
        self.push(Item::Dispatch(time_ns, pid, tallied));
    }

    #[inline(always)]
    fn submit(&mut self, time_ns: u64, pid: Pid, submit: &Submit) {
        self.push(Item::Submit(time_ns, pid, submit.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Kind;
    use crate::snapshot::Recent;
    use crate::store::synthetic::Stream;

    #[test]
    fn relayed_totals_equal_those_folded_directly() {
        let mut events = Vec::new();
        Stream::new(1).refill(&mut events, 3 * BATCH_ITEMS);
        events.splice(..0, Stream::opening());
        let relayed = fold(|relay| {
            for event in &events {
                match (&event.kind, event.pid) {
                    (Kind::Dispatch(it), Some(pid)) => relay.dispatch(event.time_ns, pid, it),
                    (Kind::Submit(it), Some(pid)) => relay.submit(event.time_ns, pid, it),
                    _ => relay.event(event.clone()),
                }
            }
        });
        let mut direct = Model::default();
        events.into_iter().for_each(|event| direct.fold(event));
        let mut expected = direct.snapshot();
        assert_eq!(
            expected.processes[0].dispatches,
            Some(3 * BATCH_ITEMS as u64)
        );
        expected.processes[0].recent = Recent::default();
        assert_eq!(relayed.snapshot(), expected);
    }
}
