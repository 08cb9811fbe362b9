//! Small bounded collections that the machine, a GPU and a process all keep.

use std::collections::{BTreeMap, VecDeque};

use crate::snapshot::Occurrences;
use hsatop_event::{DriverEventKind, Notice};

/// hsatop has far fewer topics and kinds of loss; a file may claim any number.
const MAX_TOPICS: usize = 256;

/// How many intervals a history holds.
pub const HISTORY_LENGTH: usize = 300;

/// Of one process.
pub const MAX_GPUS_USED: usize = 128;

/// A sum that stops at the maximum.
pub fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

/// `value * numerator / denominator`, without overflow.
pub fn scale(value: u64, numerator: u64, denominator: u64) -> Option<u64> {
    let scaled = (u128::from(value) * u128::from(numerator)).checked_div(denominator.into())?;
    Some(scaled.try_into().unwrap_or(u64::MAX))
}

pub fn keep_latest<T>(latest: &mut VecDeque<T>, most: usize, item: T) {
    if latest.len() >= most {
        latest.pop_front();
    }
    latest.push_back(item);
}

#[derive(Clone, Debug, Default)]
pub struct Notices(Vec<Notice>);

impl Notices {
    pub fn post(&mut self, notice: Notice) {
        self.0.retain(|earlier| earlier.topic != notice.topic);
        if !notice.text.is_empty() && self.0.len() < MAX_TOPICS {
            self.0.push(notice);
        }
    }

    pub fn has(&self, topic: &str) -> bool {
        self.0.iter().any(|notice| notice.topic == topic)
    }

    /// The latest last.
    pub fn list(&self) -> Vec<Notice> {
        self.0.clone()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Losses(BTreeMap<String, u64>);

impl Losses {
    pub fn add(&mut self, what: &str, count: u64) {
        if let Some(total) = self.0.get_mut(what) {
            add(total, count);
        } else if count > 0 && self.0.len() < MAX_TOPICS {
            self.0.insert(what.to_owned(), count);
        }
    }

    pub fn of(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or_default()
    }

    pub fn totals(&self) -> BTreeMap<String, u64> {
        self.0.clone()
    }
}

#[derive(Clone, Debug, Default)]
pub struct DriverEvents(BTreeMap<DriverEventKind, Occurrences>);

impl DriverEvents {
    pub fn count(&mut self, time_ns: u64, kind: DriverEventKind) {
        let seen = self.0.entry(kind).or_insert(Occurrences {
            first_ns: time_ns,
            ..Occurrences::default()
        });
        seen.count += 1;
        seen.last_ns = time_ns;
    }

    pub fn totals(&self) -> BTreeMap<DriverEventKind, Occurrences> {
        self.0.clone()
    }
}
