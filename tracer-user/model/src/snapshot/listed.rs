//! A ranking of which only the top is shown.

use std::ops::Deref;

use serde::{Serialize, Serializer};

/// It reads, and is written, as its first items. Whatever sums or compares must take [`Self::all`].
#[derive(Clone, Debug, PartialEq)]
pub struct Listed<T> {
    pub(crate) all: Vec<T>,
    pub(crate) listed: usize,
    /// What is not in `all` did not occur.
    pub(crate) is_whole: bool,
}

impl<T> Listed<T> {
    pub fn first_of(all: Vec<T>, listed: usize) -> Self {
        Self {
            all,
            listed,
            is_whole: true,
        }
    }

    pub fn all(&self) -> &[T] {
        &self.all
    }
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self::first_of(Vec::new(), 0)
    }
}

impl<T> Deref for Listed<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.all[..self.listed.min(self.all.len())]
    }
}

impl<T: Serialize> Serialize for Listed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
