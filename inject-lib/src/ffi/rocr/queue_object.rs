//! ROCr's C++ object for a queue, which has a few things that no call gives. Its layout is private,
//! so each is known by what surrounds it.

use std::ops::Range;

use tracer_common::PAGE_BYTES;
use tracer_common::hsa::signal::{ROCR_MAGIC, ROCR_MARK, ROCR_OBJECT};

use crate::ffi::{linux, loaded};

/// More than the words of an `AqlQueue` that follow its doorbell's part.
const WORDS_AFTER: u64 = 128;
const MAX_BYTES_BEFORE: u64 = 1024;
/// Between the size of the page for commands and the exception signal: a mutex, two states, a
/// flag and the priority.
const MAX_WORDS_BETWEEN: usize = 10;
/// That signal and two more mutexes.
const WORDS_BEYOND: usize = 3;

/// What ROCr stores for low, normal and high, by any of its numberings.
const PRIORITIES: [i64; 5] = [-3, 0, 1, 2, 3];

/// A copy of the object: the address and value of each word. It is used only while its queue
/// exists.
pub struct QueueObject(Vec<(u64, u64)>);

fn word(address: u64) -> Option<u64> {
    // SAFETY: the object lives as long as its queue, as does what it points to.
    unsafe { linux::probe_word(address) }
}

/// The first words at an address, as far as they are readable.
pub(super) fn words_at(address: u64, count: u64) -> impl Iterator<Item = u64> {
    (0..count).map_while(move |index| word(address.wrapping_add(8 * index)))
}

impl QueueObject {
    fn read(bytes: Range<u64>) -> Self {
        let values = words_at(bytes.start, bytes.end.saturating_sub(bytes.start) / 8);
        Self(bytes.step_by(8).zip(values).collect())
    }

    /// A queue's object is also that of its doorbell. This is the part from the doorbell's on. Its
    /// end is not known, so the copy runs on into whatever follows it on the heap.
    pub(super) fn after(doorbell: u64) -> Self {
        let start = word(doorbell + ROCR_OBJECT as u64).unwrap_or(0);
        Self::read(start..start.saturating_add(8 * WORDS_AFTER))
    }

    /// The part before. The C++ ABI keeps its length two words ahead of the virtual functions.
    pub(super) fn before(doorbell: u64) -> Option<Self> {
        let end = word(doorbell + ROCR_OBJECT as u64)?;
        let bytes = word(word(end)?.checked_sub(16)?)?.wrapping_neg();
        (bytes <= MAX_BYTES_BEFORE).then(|| Self::read(end - bytes..end))
    }

    pub fn values(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().map(|&(_, value)| value)
    }

    /// The address and value of the pointer to the error callback.
    pub fn error_callback(&self) -> Option<(u64, u64)> {
        Some(self.0[self.landmarks()?.callback_row.start])
    }

    /// The first place that fits. A later one is in another queue's object, or in stale memory.
    fn landmarks(&self) -> Option<Landmarks> {
        (0..self.0.len()).find_map(|start| {
            let callback_row = self.callback_row_at(start)?;
            let mut rest = self.0[callback_row.end..].iter().take(MAX_WORDS_BETWEEN);
            let signal = rest.position(|&(_, value)| is_signal_object(value))?;
            Some(Landmarks {
                callback_row,
                signal,
            })
        })
    }

    /// From ROCr 5.2 on these are in a row: the error callback, its data, a flag that the newest
    /// runtimes lack, and a page for commands with its size.
    fn callback_row_at(&self, start: usize) -> Option<Range<usize>> {
        let [callback, _, third, fourth, fifth] = self.0[start..].first_chunk()?.map(|it| it.1);
        let is_page = |page: u64, bytes: u64| {
            page != 0 && page.is_multiple_of(PAGE_BYTES) && bytes as u32 == PAGE_BYTES as u32
        };
        let length = match (is_page(third, fourth), is_page(fourth, fifth)) {
            (true, _) => 4,
            (_, true) if third as u8 <= 1 => 5,
            _ => return None,
        };
        loaded::any(|object| object.has(libc::PF_X, callback, 1)).then_some(start..start + length)
    }

    /// The priority stands just before the pointer to the exception signal: in a word of its own,
    /// or beside the flag that the queue is suspended.
    pub fn priority(&self) -> Option<Priority> {
        let Landmarks {
            callback_row,
            signal,
        } = self.landmarks()?;
        let rest = &self.0[callback_row.end..];
        let word = rest.get(signal.checked_sub(1)?)?.1 as i64;
        let readings = [Some(word), (word as u8 == 0).then_some(word >> 32)];
        let stored = (readings.into_iter().flatten()).find(|it| PRIORITIES.contains(it))?;
        Some(Priority {
            stored,
            surroundings: rest.get(..signal + WORDS_BEYOND)?.to_vec(),
        })
    }
}

struct Landmarks {
    callback_row: Range<usize>,
    /// How many words lie between that and the pointer to the exception signal.
    signal: usize,
}

pub struct Priority {
    pub stored: i64,
    surroundings: Vec<(u64, u64)>,
}

impl Priority {
    /// Looks at its neighbours too, in case one of them was mistaken for it.
    pub fn is_unchanged(&self) -> bool {
        (self.surroundings.iter()).all(|&(address, value)| word(address) == Some(value))
    }
}

/// Such an object points to its signal, and that points back.
fn is_signal_object(object: u64) -> bool {
    words_at(object, 8).any(|signal| {
        let holds = |offset, value: u64| {
            linux::holds(signal.wrapping_add(offset as u64), value as u32) == Some(true)
        };
        holds(ROCR_MARK, ROCR_MAGIC) && holds(ROCR_OBJECT, object)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn callback() -> u64 {
        words_at as fn(_, _) -> _ as *const () as u64
    }

    fn object(words: &[u64]) -> QueueObject {
        QueueObject((0..).step_by(8).zip(words.iter().copied()).collect())
    }

    /// Gives `test` a pointer to the object of a signal.
    fn with_signal(test: impl FnOnce(u64)) {
        let mut signal = [0_u64; 16];
        let signal_object = [0, signal.as_ptr() as u64, 0, 0, 0, 0, 0, 0];
        let pointer = signal_object.as_ptr() as u64;
        (signal[ROCR_MARK / 8], signal[ROCR_OBJECT / 8]) = (ROCR_MAGIC, pointer);
        std::hint::black_box((&signal, &signal_object));
        test(pointer);
    }

    #[test]
    fn the_error_callback_is_found_with_or_without_the_flag_whatever_follows_the_object() {
        with_signal(|signal| {
            let with_flag = [9, callback(), 0, 0, 0x7000, 4096, 0, signal];
            let without = [9, callback(), 0, 0x7000, 4096, 0, 0, signal];
            let stale = [9, callback(), 0, 0, 0x9000, 4096, 0, 0];
            for own in [with_flag, without] {
                for next in [[0; 8], stale, with_flag] {
                    let found = object(&[own, next].concat()).error_callback();
                    assert_eq!(found, Some((8, callback())));
                }
            }
            assert_eq!(object(&stale).error_callback(), None);
        });
    }

    #[test]
    fn a_priority_is_believed_only_just_before_a_signal() {
        let stored = |tail: &[u64]| {
            let words = [&[callback(), 0, 0x7000, 4096, 1, 0], tail, &[0; 2]].concat();
            object(&words).priority().map(|priority| priority.stored)
        };
        with_signal(|signal| {
            assert_eq!(stored(&[2 << 32 | 0x1200, signal]), Some(2));
            assert_eq!(stored(&[0x1200, -3_i64 as u64, signal]), Some(-3));
            assert_eq!(stored(&[2 << 32, 7 << 32, signal]), None);
            assert_eq!(stored(&[2 << 32, signal + 8]), None);
        });
    }
}
