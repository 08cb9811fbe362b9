//! Joins PC samples with their dispatches, which may come before or after them, and with their text.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use hsatop_event::{CodeListing, Pid, SampledWave};

/// How many dispatches may lie between a sample and its own.
const JOIN_DEPTH: usize = 1 << 18;

/// A pid, a queue and an index.
type DispatchKey = (Pid, u64, u64);

#[derive(Default)]
pub struct SampleJoin {
    ids: FxHashMap<DispatchKey, u64>,
    oldest_first: VecDeque<DispatchKey>,
    listings: BTreeMap<(Arc<str>, u64), Arc<CodeListing>>,
    /// A recording without samples has nothing to join.
    pub is_wanted: bool,
}

impl SampleJoin {
    /// `count` is of the ids so far.
    pub fn dispatch_id(&mut self, key: DispatchKey, count: &mut u64) -> u64 {
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        *count += 1;
        if self.is_wanted {
            self.ids.insert(key, *count);
            self.oldest_first.push_back(key);
            if self.oldest_first.len() > JOIN_DEPTH {
                self.oldest_first
                    .pop_front()
                    .map(|oldest| self.ids.remove(&oldest));
            }
        }
        *count
    }

    pub fn list(&mut self, part: &Arc<CodeListing>) {
        self.listings.insert(
            (part.of.code_object.clone(), part.first_address()),
            Arc::clone(part),
        );
    }

    /// Its text and its line, which are empty where they are not known.
    pub fn instruction(&self, wave: &SampledWave) -> [String; 2] {
        let find = || {
            let (hash, address) = wave.code_object.clone().zip(wave.address)?;
            let (_, part) = self
                .listings
                .range((hash.clone(), 0)..=(hash, address))
                .next_back()?;
            let listed = part.instruction_at(address)?;
            let line = part
                .line_at(listed.line)
                .map(|it| format!("{}:{}", it.file, it.line));
            Some([listed.text.as_deref().map(str::to_owned), line].map(Option::unwrap_or_default))
        };
        find().unwrap_or_default()
    }
}
