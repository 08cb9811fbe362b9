//! A map that forgets what it was given long ago.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// It has at least so many of the latest entries, and at most twice that.
const MAX_NEWER: usize = 1 << 17;

pub struct RecentMap<K, V> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K, V> Default for RecentMap<K, V> {
    fn default() -> Self {
        Self {
            newer: FxHashMap::default(),
            older: FxHashMap::default(),
        }
    }
}

impl<K: Eq + Hash, V> RecentMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == MAX_NEWER {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }
}
