//! Which loaded object has an address, found without the dynamic loader's lock.
//!
//! A thread that launches may hold the GIL, and one that holds the loader's lock may be waiting for
//! that. So this follows the loader's list for debuggers, which may change meanwhile: each read is
//! one that cannot fault, and what it leads to is checked.

use std::ops::Range;

use crate::ffi::own_memory::{self, words};

const MAX_OBJECTS: usize = 4096;
const MAX_HEADERS: u64 = 32;
const HEADER_BYTES: u64 = 56;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// Their frames are the same for every caller, or differ in ways that are not the caller's doing.
const HIDDEN: [&[u8]; 7] = [
    b"libamdhip64",
    b"libamdocl",
    b"libc-2.",
    b"libc.so",
    b"libhsa-runtime",
    b"libpthread",
    b"libstdc++",
];

#[derive(Clone, Debug, Default)]
pub struct HostCode {
    pub code: Range<u64>,
    /// The address of its `.eh_frame_hdr`, or zero.
    pub unwind_index: u64,
    pub is_hidden: bool,
}

impl HostCode {
    pub fn at(address: u64) -> Option<Self> {
        let entry = |at| words::<4>(at).filter(|_| at != 0);
        let program = entry(own_memory::first_link_map()?)?;
        let [headers, count] = own_memory::program_headers();
        Self::with_headers(address, program, headers, count).or_else(|| {
            let entries = std::iter::successors(Some(program), |&[.., next]| entry(next));
            let below = entries.take(MAX_OBJECTS).filter(|it| it[0] <= address);
            let library = below.max_by_key(|&[bias, ..]| bias)?;
            let [magic, _, _, _, offset, _, _, sizes] = words(library[0])?;
            (magic as u32 == ELF_MAGIC).then_some(())?;
            let headers = library[0].wrapping_add(offset);
            Self::with_headers(address, library, headers, sizes & 0xffff)
        })
    }

    fn with_headers(address: u64, entry: [u64; 4], headers: u64, count: u64) -> Option<Self> {
        let [bias, name, dynamic, _] = entry;
        let (mut object, mut is_listed) = (Self::default(), false);
        for index in 0..count.min(MAX_HEADERS) {
            let [kind, _, start, _, _, bytes] = words(headers.wrapping_add(index * HEADER_BYTES))?;
            let (start, is_code) = (
                bias.wrapping_add(start),
                (kind >> 32) as u32 & libc::PF_X != 0,
            );
            match kind as u32 {
                libc::PT_LOAD if is_code && address.wrapping_sub(start) < bytes => {
                    object.code = start..start.saturating_add(bytes);
                }
                libc::PT_DYNAMIC => is_listed = start == dynamic,
                libc::PT_GNU_EH_FRAME => object.unwind_index = start,
                _ => {}
            }
        }
        (is_listed && !object.code.is_empty()).then_some(())?;
        let is_ours = object.code.contains(&(Self::at as *const () as u64));
        object.is_hidden = is_ours && !cfg!(test) || has_hidden_name(name);
        Some(object)
    }
}

fn has_hidden_name(path: u64) -> bool {
    const PIECE: u64 = 64;
    // An aligned piece lies within one page.
    let pieces = (path / PIECE..).take(libc::PATH_MAX as usize / PIECE as usize);
    let pieces = pieces.map_while(|piece| {
        let mut bytes = [0; PIECE as usize];
        own_memory::read(piece.wrapping_mul(PIECE), &mut bytes).map(|()| bytes)
    });
    let (mut name, mut length) = ([0; 16], 0);
    let bytes = pieces.flatten().skip((path % PIECE) as usize);
    for byte in bytes.take_while(|&byte| byte != 0) {
        if byte == b'/' {
            length = 0;
        } else if let Some(place) = name.get_mut(length) {
            (*place, length) = (byte, length + 1);
        }
    }
    HIDDEN.iter().any(|it| name[..length].starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_found_in_the_program_and_in_a_library_and_data_is_not() {
        let own = HostCode::at(has_hidden_name as *const () as u64).unwrap();
        let libc = HostCode::at(libc::getppid as *const () as u64).unwrap();
        assert_eq!((own.is_hidden, libc.is_hidden), (false, true));
        assert!(own.unwind_index != 0 && libc.unwind_index != 0);
        for data in [0, &raw const own as u64, u64::MAX] {
            assert!(HostCode::at(data).is_none());
        }
    }
}
