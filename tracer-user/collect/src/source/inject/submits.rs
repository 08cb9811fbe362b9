//! A submit of several packets is put together from its own record and those of its members,
//! which come in any order.

use std::collections::BTreeMap;

use tracer_common::record;

/// More than all queues can hold. Beyond it the oldest is given up.
const MAX_OPEN: usize = 1 << 17;

/// Its submit ticks, queue and thread.
pub type Key = (u64, u64, u32);

#[derive(Debug, Default)]
pub struct OpenSubmit {
    pub record: Option<record::SubmitRecord>,
    members: u64,
    span: Option<(u64, u64)>,
    /// Its first or last packet has no times.
    is_plain: bool,
    /// The capture has one of its dispatches.
    pub is_captured: bool,
}

impl OpenSubmit {
    /// `None` for a plain submit.
    pub fn span(&self) -> Option<(u64, u64)> {
        self.span.filter(|_| !self.is_plain && self.is_whole())
    }

    fn is_whole(&self) -> bool {
        self.record.is_some_and(|it| self.members >= it.members)
    }
}

pub struct SubmitMember {
    pub span: Option<(u64, u64)>,
    pub is_bound: bool,
    pub is_captured: bool,
}

#[derive(Debug, Default)]
pub struct Submits(BTreeMap<Key, OpenSubmit>);

impl Submits {
    /// Gives a submit that is now whole, or has had to be given up.
    pub fn add_record(&mut self, record: record::SubmitRecord) -> Option<OpenSubmit> {
        let key = (record.submit, record.queue, record.tid as u32);
        self.update(key, |open| open.record = Some(record))
    }

    #[inline]
    pub fn add_member(&mut self, key: Key, member: SubmitMember) -> Option<OpenSubmit> {
        self.update(key, |open| {
            open.members += 1;
            open.is_captured |= member.is_captured;
            open.is_plain |= member.is_bound && member.span.is_none();
            if let Some((start, end)) = member.span {
                let (first, last) = open.span.unwrap_or((start, end));
                open.span = Some((first.min(start), last.max(end)));
            }
        })
    }

    #[inline]
    fn update(&mut self, key: Key, change: impl FnOnce(&mut OpenSubmit)) -> Option<OpenSubmit> {
        let open = self.0.entry(key).or_default();
        change(open);
        if open.is_whole() {
            return self.0.remove(&key);
        }
        let oldest = (self.0.len() > MAX_OPEN).then(|| self.0.pop_first());
        oldest.flatten().map(|(_, open)| open)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = OpenSubmit> + use<> {
        std::mem::take(&mut self.0).into_values()
    }
}
