//! `/proc/PID/maps`, read as bytes: a path need not be UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A file, whatever its name or mount namespace. The inode is 0 for anonymous memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    pub file: FileId,
    /// As Linux prints it: empty, `[stack]`, or a path that may end in ` (deleted)`.
    pub path: PathBuf,
}

impl Mapping {
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The one that holds `address`, among mappings in address order.
    pub fn at(mappings: &[Self], address: u64) -> Option<&Self> {
        mappings
            .get(mappings.partition_point(|mapping| mapping.end <= address))
            .filter(|mapping| mapping.contains(address))
    }
}

pub(super) fn parse(text: &[u8]) -> Vec<Mapping> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let access = field()?;
    let offset = hex(field()?)?;
    let (major, minor) = field()?.split_once(':')?;
    let inode = field()?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        readable: access.contains('r'),
        writable: access.contains('w'),
        executable: access.contains('x'),
        shared: access.contains('s'),
        offset,
        file: FileId {
            device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32),
            inode,
        },
        path: OsStr::from_bytes(path).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_paths_with_spaces_and_stray_bytes() {
        let mappings = parse(
            b"1000-3000 r-xp 00002000 fe:01 77     /a b/\xff.so (deleted)\n\
              4000-5000 rw-s 00000000 00:00 0 \n",
        );
        assert_eq!(
            mappings[0].path.as_os_str().as_bytes(),
            b"/a b/\xff.so (deleted)"
        );
        assert_eq!((mappings[0].offset, mappings[0].file.inode), (0x2000, 77));
        assert!(mappings[0].executable && mappings[1].shared);
        assert_eq!(Mapping::at(&mappings, 0x2fff), Some(&mappings[0]));
        assert_eq!(Mapping::at(&mappings, 0x3000), None);
    }
}
