//! Where a code object came from: `file://PATH#offset=N&size=N` or `memory://PID#offset=N&size=N`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::target::Target;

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

/// What is at the URI now, which need not be what was loaded. It can block.
pub fn read_uri(target: &Target, uri: &str) -> io::Result<Vec<u8>> {
    let place = parse(uri).ok_or(io::ErrorKind::InvalidInput)?;
    let bounded = |size: Option<u64>| match size {
        Some(size @ ..=MAX_BYTES) => Ok(size as usize),
        _ => Err(io::ErrorKind::FileTooLarge),
    };
    let Some(path) = place.path else {
        return target.memory()?.bytes(place.offset, bounded(place.size)?);
    };
    let file = target.open_path(&path)?;
    let rest = file.metadata()?.len().checked_sub(place.offset);
    let mut bytes = vec![0; bounded(place.size.or(rest))?];
    file.read_exact_at(&mut bytes, place.offset)?;
    Ok(bytes)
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
        read_uri(&Target::open(std::process::id()).unwrap(), uri)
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
        let error = read(&format!("{start}&size={}", u64::MAX)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
        assert!(read(&start).is_err());
    }
}
