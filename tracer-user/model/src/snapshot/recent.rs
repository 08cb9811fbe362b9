//! The latest single events of a process, for its timeline and its logs.

use std::collections::VecDeque;

use hsatop_event::{Kind, KindId, Payload};

const MAX_OF_A_KIND: usize = 4096;

/// By kind, so that frequent events do not push out rare ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recent(Vec<VecDeque<Kind>>);

impl Recent {
    pub(crate) fn push(&mut self, event: Kind) {
        self.0.resize_with(KindId::ALL.len(), VecDeque::new);
        let latest = &mut self.0[event.id() as usize];
        if latest.len() == MAX_OF_A_KIND {
            latest.pop_front();
        }
        latest.push_back(event);
    }

    /// Oldest first.
    pub fn of<'a, T: Payload + 'a>(&'a self) -> impl DoubleEndedIterator<Item = &'a T> + Clone {
        let latest = self.0.get(T::KIND as usize);
        latest.into_iter().flatten().filter_map(T::of)
    }

    /// Kind by kind, the oldest of each first.
    pub fn all(&self) -> impl Iterator<Item = &Kind> {
        self.0.iter().flatten()
    }
}
