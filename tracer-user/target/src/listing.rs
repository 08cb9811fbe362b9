//! What a process holds: its descriptors, its namespaces and its resident pages.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Dir, OFlags, readlinkat};
use tracer_common::PAGE_BYTES;

use super::{DIRECTORY, Target};

/// A GPU is opened early, so its descriptors are among the lowest.
const MAX_DESCRIPTORS: usize = 4096;

impl Target {
    /// Where a link below `/proc/PID` points, such as `ns/pid`.
    pub fn read_link(&self, name: &str) -> io::Result<PathBuf> {
        let link = readlinkat(&self.0.directory, name, [])?;
        Ok(OsString::from_vec(link.into_bytes()).into())
    }

    /// The lowest descriptors, each with the name of its file.
    pub fn descriptors(&self) -> io::Result<Vec<(u32, PathBuf)>> {
        let directory = self.live("fd")?;
        let entries = Dir::new(self.open_proc(&directory, DIRECTORY)?)?.map_while(Result::ok);
        let numbers = entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok());
        let named = |fd: u32| Some((fd, self.read_link(&format!("{directory}/{fd}")).ok()?));
        Ok(numbers.take(MAX_DESCRIPTORS).filter_map(named).collect())
    }

    pub fn page_map(&self) -> io::Result<PageMap> {
        let file = self.open_proc(&self.live("pagemap")?, OFlags::RDONLY)?;
        Ok(PageMap(file.into()))
    }
}

/// Tells which pages can be read without a fault. Reading any other would allocate it, or pull
/// it back from a GPU that it has migrated to.
pub struct PageMap(File);

impl PageMap {
    /// The addresses of the resident pages among `pages` from `start`. The caller bounds `pages`.
    pub fn resident(&self, start: u64, pages: u64) -> io::Result<Vec<u64>> {
        let mut entries = vec![[0; 8]; pages as usize];
        let offset = start / PAGE_BYTES * 8;
        self.0.read_exact_at(entries.as_flattened_mut(), offset)?;
        let addresses = (start..).step_by(PAGE_BYTES as usize);
        let present = |(entry, address)| (u64::from_le_bytes(entry) >> 63 == 1).then_some(address);
        Ok(entries
            .into_iter()
            .zip(addresses)
            .filter_map(present)
            .collect())
    }
}
