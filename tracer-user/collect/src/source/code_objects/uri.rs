//! Where a code object came from: `file://PATH#offset=N&size=N` or `memory://PID#offset=N&size=N`.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use hsatop_target::{ElfSource, ProcessMemory, Target};

/// Room for the longest path, with every byte escaped.
pub const MAX_URI_BYTES: usize = 3 * libc::PATH_MAX as usize + 128;
/// More than the largest code objects of RCCL and rocBLAS.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Debug, PartialEq, Eq)]
struct Place {
    /// `None` for the process's memory.
    path: Option<PathBuf>,
    offset: u64,
    /// `None` for all the rest of a file.
    size: Option<u64>,
}

enum Medium {
    File(File),
    Memory(ProcessMemory),
}

/// What is at a URI now, which need not be what was loaded. Any use of it can block.
pub struct Stored {
    medium: Medium,
    offset: u64,
    size: u64,
}

impl Stored {
    pub fn open(target: &Target, uri: &str) -> io::Result<Self> {
        let Place { path, offset, size } = parse(uri).ok_or(io::ErrorKind::InvalidInput)?;
        let (medium, size) = match path {
            None => (Medium::Memory(target.memory()?), size),
            Some(path) => {
                let file = target.open_path(&path)?;
                // Linux's own files claim to be empty, so none is ever read.
                let rest = file.metadata()?.len().saturating_sub(offset);
                let size = Some(size.unwrap_or(rest)).filter(|&size| size <= rest);
                (Medium::File(file), size)
            }
        };
        let size = size.filter(|&size| offset.checked_add(size).is_some());
        Ok(Self {
            medium,
            offset,
            size: size.ok_or(io::ErrorKind::InvalidInput)?,
        })
    }

    pub fn read_all(&self) -> io::Result<Vec<u8>> {
        self.read_range(0, self.size)
    }
}

impl ElfSource for Stored {
    fn read_range(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        if length > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if offset.checked_add(length).is_none_or(|end| end > self.size) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length as usize];
        match &self.medium {
            Medium::File(file) => file.read_exact_at(&mut bytes, self.offset + offset)?,
            Medium::Memory(memory) => memory.read(self.offset + offset, &mut bytes)?,
        }
        Ok(bytes)
    }
}

fn parse(uri: &str) -> Option<Place> {
    let (location, range) = uri.split_once(['#', '?']).unwrap_or((uri, ""));
    let number = |name: &str| {
        let digits = range.split('&').find_map(|part| part.strip_prefix(name))?;
        match digits.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok(),
            None => digits.parse().ok(),
        }
    };
    let path = match location.split_once("://")? {
        ("file", path) => {
            Some(OsStr::from_bytes(&percent_decode_str(path).collect::<Vec<_>>()).into())
        }
        ("memory", _) => None,
        _ => return None,
    };
    Some(Place {
        path,
        offset: number("offset=").unwrap_or(0),
        size: number("size="),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(uri: &str) -> io::Result<Vec<u8>> {
        Stored::open(&Target::open(std::process::id()).unwrap(), uri)?.read_all()
    }

    #[test]
    fn reads_part_or_all_of_a_file_with_an_escaped_name() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("a b#.so"), "0123456789").unwrap();
        let uri = format!("file://{}/a%20b%23.so", directory.path().display());
        assert_eq!(read(&uri).unwrap(), b"0123456789");
        assert_eq!(read(&format!("{uri}#offset=2&size=3")).unwrap(), b"234");
        assert!(read(&format!("{uri}#offset=8&size=3")).is_err());
    }

    #[test]
    fn reads_memory_within_a_bound() {
        let start = format!("memory://1#offset={:p}", b"code".as_ptr());
        assert_eq!(read(&format!("{start}&size=4")).unwrap(), b"code");
        let error = read(&format!("{start}&size={}", MAX_BYTES + 1)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
        assert!(read(&start).is_err());
    }
}
