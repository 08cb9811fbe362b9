//! Reads of this process's memory that Linux makes for us, and that so cannot fault.

use std::mem::MaybeUninit;

use super::linux::{self, KeptErrno};

/// Of one [`read_each`].
pub const MAX_PLACES: usize = 32;

/// Fills all of `bytes`, or fails.
pub fn read(address: u64, bytes: &mut [u8]) -> Option<()> {
    let length = bytes.len();
    (gather(&[place(address, length)], bytes) == length).then_some(())
}

pub fn read_words(address: u64, words: &mut [u64]) -> Option<()> {
    read(address, as_bytes(words))
}

pub fn words<const N: usize>(address: u64) -> Option<[u64; N]> {
    let mut words = [0; N];
    read_words(address, &mut words).map(|()| words)
}

/// Reads a piece from each address by one system call, and gives how many of them it could.
pub fn read_each<const N: usize>(addresses: &[u64], pieces: &mut [[u64; N]; MAX_PLACES]) -> usize {
    let mut places = [place(0, 0); MAX_PLACES];
    for (to, &address) in places.iter_mut().zip(addresses) {
        *to = place(address, 8 * N);
    }
    let places = &places[..addresses.len().min(MAX_PLACES)];
    gather(places, as_bytes(pieces.as_flattened_mut())) / (8 * N)
}

/// A seccomp filter may deny it.
pub fn is_allowed() -> bool {
    let known = std::hint::black_box(7_u64);
    words(&raw const known as u64) == Some([7])
}

/// The address of the first entry in the dynamic loader's list for debuggers.
pub fn first_link_map() -> Option<u64> {
    unsafe extern "C" {
        static _r_debug: MaybeUninit<u64>;
    }
    words(&raw const _r_debug as u64).map(|[_version, first]| first)
}

/// Where the program's own program headers are, and how many.
pub fn program_headers() -> [u64; 2] {
    let _errno = KeptErrno::new();
    // SAFETY: it only asks.
    [libc::AT_PHDR, libc::AT_PHNUM].map(|entry| unsafe { libc::getauxval(entry) })
}

fn place(address: u64, bytes: usize) -> libc::iovec {
    libc::iovec {
        iov_base: address as _,
        iov_len: bytes,
    }
}

fn as_bytes(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: it is the same memory, and any bits are valid for both.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

/// Gives how many bytes it read before the first that it could not.
fn gather(places: &[libc::iovec], bytes: &mut [u8]) -> usize {
    let _errno = KeptErrno::new();
    let local = place(bytes.as_mut_ptr() as u64, bytes.len());
    // The process's own id names no memory once its main thread has left.
    let (thread, count) = (linux::thread_id() as i32, places.len() as _);
    // SAFETY: Linux checks the places, and writes only to `bytes`.
    let read = unsafe { libc::process_vm_readv(thread, &local, 1, places.as_ptr(), count, 0) };
    read.max(0) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_read_up_to_the_first_bad_address() {
        let known = std::hint::black_box([1_u64, 2, 3]);
        let (start, mut pieces) = (known.as_ptr() as u64, [[0; 2]; MAX_PLACES]);
        assert_eq!(read_each(&[start + 8, start, 64, start], &mut pieces), 2);
        assert_eq!(pieces[..3], [[2, 3], [1, 2], [0, 0]]);
        assert!(is_allowed() && words::<1>(u64::MAX - 7).is_none());
    }
}
