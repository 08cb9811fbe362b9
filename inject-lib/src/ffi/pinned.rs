//! Libraries that are kept loaded for good, so that their data can be hooked.

use std::ffi::CString;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::loaded::{self, LoadedObject};

const MAX_PINNED: usize = 16;
/// How much of a library's zero-filled data is searched.
const MAX_SEARCHED_BYTES: u64 = 4 << 20;

/// Where the program headers of each are.
static PINNED: [AtomicU64; MAX_PINNED] = [const { AtomicU64::new(0) }; _];

#[derive(Clone, Copy)]
pub struct PinnedLibrary(libc::dl_phdr_info);

// SAFETY: it points only to what the loader keeps unchanged for as long as the library is loaded.
unsafe impl Send for PinnedLibrary {}

/// Where any loaded object has code.
#[derive(Default)]
pub struct CodeSegments(Vec<Range<u64>>);

/// The libraries that `is_wanted`, and where all code is. At the first sight of one, this waits for
/// the dynamic loader, so our lock must not be held.
pub fn pin_all(is_wanted: impl Fn(&LoadedObject) -> bool) -> (Vec<PinnedLibrary>, CodeSegments) {
    let (mut pinned, mut new, mut code) = (Vec::new(), Vec::new(), Vec::new());
    loaded::for_each(|object| {
        code.extend(object.segments(libc::PF_X).map(|(addresses, _)| addresses));
        let headers = object.0.dlpi_phdr as u64;
        if PINNED.iter().any(|it| it.load(Relaxed) == headers) {
            pinned.push(PinnedLibrary(*object.0));
        } else if is_wanted(object) {
            new.push(CString::from(object.path()));
        }
    });
    new.truncate(MAX_PINNED);
    // SAFETY: with NOLOAD, no code runs. It returns once any loading of the library has ended.
    new.retain(|path| unsafe {
        !libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).is_null()
    });
    if !new.is_empty() {
        loaded::for_each(|object| {
            let headers = object.0.dlpi_phdr as u64;
            let take = |it: &AtomicU64| it.compare_exchange(0, headers, Relaxed, Relaxed).is_ok();
            if new.iter().any(|path| **path == *object.path()) && PINNED.iter().any(take) {
                pinned.push(PinnedLibrary(*object.0));
            }
        });
    }
    code.sort_unstable_by_key(|it| it.start);
    (pinned, CodeSegments(code))
}

impl PinnedLibrary {
    pub fn object(&self) -> LoadedObject<'_> {
        LoadedObject(&self.0)
    }

    /// Whether the address is in its own code, and so is no tool's wrapper.
    pub(super) fn owns(&self, address: u64) -> bool {
        self.object().has(libc::PF_X, address, 1)
    }

    /// The words of its `.bss`.
    pub(super) fn zero_filled(&self) -> &'static [AtomicU64] {
        let object = self.object();
        let parts = object.segments(libc::PF_W);
        let parts = parts.map(|(all, file_end)| file_end.next_multiple_of(8)..all.end);
        let Some(part) = parts.max_by_key(|it| it.end.saturating_sub(it.start)) else {
            return &[];
        };
        let words = part.end.saturating_sub(part.start).min(MAX_SEARCHED_BYTES) / 8;
        // SAFETY: they are aligned and mapped for good, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(part.start as *const AtomicU64, words as usize) }
    }
}

impl CodeSegments {
    fn contains(&self, address: u64) -> bool {
        let after = self.0.partition_point(|it| it.start <= address);
        self.0[..after].last().is_some_and(|it| address < it.end)
    }

    /// The slots of the table of functions that `words` begin with, if they do. Its first word is
    /// its size in bytes, and a few slots may be null.
    pub(super) fn table<'a>(
        &self,
        words: &'a [AtomicU64],
        slots: Range<usize>,
    ) -> Option<&'a [AtomicU64]> {
        let (bytes, rest) = words.split_first()?;
        let bytes = bytes.load(Relaxed) as usize;
        let count = (bytes / 8).wrapping_sub(1);
        (slots.contains(&count) && bytes.is_multiple_of(8)).then_some(())?;
        let (table, mut filled) = (rest.get(..count)?, 0);
        for function in table.iter().map(|slot| slot.load(Relaxed)) {
            (function == 0 || self.contains(function)).then_some(())?;
            filled += usize::from(function != 0);
        }
        (filled > count * 7 / 8).then_some(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_its_size_and_then_that_many_functions() {
        let code = CodeSegments(vec![0x1000..0x2000, 0x5000..0x6000]);
        let slots = |words: &[u64]| {
            let words = Vec::from_iter(words.iter().map(|&it| AtomicU64::new(it)));
            code.table(&words, 2..9).map(<[_]>::len)
        };
        assert_eq!(slots(&[24, 0x1000, 0x5fff, 7]), Some(2));
        for other in [
            &[24, 0x1000, 0x2000][..],
            &[24, 0x1000, 0],
            &[25, 0x1000, 0x1000],
            &[32, 0x1000, 0x1000],
            &[16, 0x1000],
            &[0],
        ] {
            assert_eq!(slots(other), None, "{other:x?}");
        }
    }
}
