//! A process's memory, through `/proc/PID/mem`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::invalid;

/// More than the libraries or code objects of any real process.
const MAX_LINKS: usize = 1 << 16;
/// Less than a page. amdgpu answers a read of a whole page of GPU memory with a copy job, and
/// holds the process's address space locked until that ends, which on a hung GPU is never.
const LONGEST_READ: usize = 4088;

/// One address space. After an exec every access fails: none reaches the new program.
#[derive(Debug)]
pub struct ProcessMemory(File);

impl ProcessMemory {
    pub(super) fn new(file: File) -> Self {
        Self(file)
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        for (index, piece) in buffer.chunks_mut(LONGEST_READ).enumerate() {
            // Linux refuses an address long before this could wrap.
            let address = address.wrapping_add((index * LONGEST_READ) as u64);
            self.0.read_exact_at(piece, address)?;
        }
        Ok(())
    }

    /// The caller bounds `length`.
    pub fn bytes(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn words<const N: usize>(&self, address: u64) -> io::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    pub fn u64(&self, address: u64) -> io::Result<u64> {
        self.words(address).map(|[word]| word)
    }

    /// The bytes before the terminator, cut at `max` or where the mapping ends.
    pub fn c_string(&self, address: u64, max: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, mut piece) = (Vec::new(), [0; LONGEST_READ]);
        loop {
            let piece = &mut piece[..LONGEST_READ.min(max - bytes.len())];
            let read = match self
                .0
                .read_at(piece, address.wrapping_add(bytes.len() as u64))
            {
                Err(_) if !bytes.is_empty() => 0,
                outcome => outcome?,
            };
            let length = memchr::memchr(0, &piece[..read]).unwrap_or(read);
            bytes.extend(&piece[..length]);
            if length < LONGEST_READ {
                return Ok(bytes);
            }
        }
    }

    /// False once the process has ended or has exec'd.
    pub fn is_current(&self) -> bool {
        !matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }

    /// Waits for an advisory lock on the process, which lasts as long as `self`.
    pub fn lock(&self) -> io::Result<()> {
        self.0.lock()
    }
}

/// An entry in a loader's list for debuggers: `struct link_map` of `<link.h>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkMapEntry {
    /// Load address minus link-time address.
    pub bias: u64,
    pub name_address: u64,
    /// Address of the dynamic section.
    pub dynamic: u64,
}

/// Walks the list of the `struct r_debug` at `address`. ld.so and ROCr's loader each keep one.
/// It can change during the walk, so try again after a failure.
pub fn link_map(memory: &ProcessMemory, address: u64) -> io::Result<Vec<LinkMapEntry>> {
    let [_version, mut next] = memory.words(address)?;
    let mut links = Vec::new();
    while next != 0 {
        if links.len() == MAX_LINKS {
            return Err(invalid("the list of loaded objects does not end"));
        }
        let [bias, name_address, dynamic, following] = memory.words(next)?;
        links.push(LinkMapEntry {
            bias,
            name_address,
            dynamic,
        });
        next = following;
    }
    Ok(links)
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::this_process;

    #[test]
    fn a_circular_list_is_refused() {
        let mut list = Box::new([0_u64; 4]);
        let address = list.as_ptr() as u64;
        *list = [1, address, 0, address];
        black_box(&list);
        let error = link_map(&this_process().memory().unwrap(), address).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn what_is_longer_than_one_read_comes_whole() {
        let memory = this_process().memory().unwrap();
        let text: Vec<u8> = (1..=250).cycle().take(10_000).chain([0]).collect();
        let address = black_box(&text).as_ptr() as u64;
        assert_eq!(memory.bytes(address, text.len()).unwrap(), text);
        assert_eq!(memory.c_string(address, 20_000).unwrap(), text[..10_000]);
    }

    #[test]
    fn a_string_is_cut_at_its_bound() {
        let memory = this_process().memory().unwrap();
        let address = c"kernel".as_ptr() as u64;
        assert_eq!(memory.c_string(address, 64).unwrap(), b"kernel");
        assert_eq!(memory.c_string(address, 3).unwrap(), b"ker");
        assert!(memory.c_string(8, 64).is_err());
    }
}
