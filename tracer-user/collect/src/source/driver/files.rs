//! The driver's small text files. Any of them may be absent, refused or absurd.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

/// sysfs gives at most a page.
const MAX_BYTES: usize = 4096;

/// More memory than any GPU has: a count above it has wrapped below zero.
const MAX_MEMORY_BYTES: u64 = 1 << 46;

/// Where the driver's files are.
#[derive(Clone, Debug)]
pub struct Roots {
    pub sysfs_root: PathBuf,
    /// Holds the driver's `kfd` device.
    pub dev_root: PathBuf,
}

impl Default for Roots {
    fn default() -> Self {
        Self {
            sysfs_root: "/sys".into(),
            dev_root: "/dev".into(),
        }
    }
}

impl Roots {
    /// The first is a link to the second, and a container may be given either alone.
    pub(super) fn kfd(&self, name: &str) -> PathBuf {
        let linked = self.sysfs_root.join("class/kfd/kfd").join(name);
        if linked.exists() {
            return linked;
        }
        self.sysfs_root.join("devices/virtual/kfd/kfd").join(name)
    }

    pub(super) fn render_device(&self, minor: u64) -> PathBuf {
        self.sysfs_root
            .join(format!("class/drm/renderD{minor}/device"))
    }
}

/// One read, as each read of a sensor may be a message to the GPU's firmware.
pub(super) fn bytes(path: &Path) -> Option<Vec<u8>> {
    let mut buffer = [0; MAX_BYTES];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    Some(buffer[..length].to_vec())
}

pub(super) fn text(path: &Path) -> Option<String> {
    let bytes = bytes(path)?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}'));
    (!text.is_empty()).then(|| text.to_owned())
}

pub(super) fn number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    text(path)?.parse().ok()
}

/// An amount of memory that fits in `total`, if that is known.
pub(super) fn memory(path: &Path, total: Option<u64>) -> Option<u64> {
    plausible_memory(number(path)?).filter(|&bytes| total.is_none_or(|total| bytes <= total))
}

pub(super) fn plausible_memory(bytes: u64) -> Option<u64> {
    (bytes <= MAX_MEMORY_BYTES).then_some(bytes)
}

/// A file of `name decimal` lines.
pub(super) fn properties(path: &Path) -> Option<BTreeMap<String, u64>> {
    let property = |line: &str| {
        let mut words = line.split_whitespace();
        Some((words.next()?.to_owned(), words.next()?.parse().ok()?))
    };
    Some(text(path)?.lines().filter_map(property).collect())
}

/// The entries that are named `prefix` and a number, in the order of the numbers.
pub(super) fn numbered(directory: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let numbered = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix(prefix)?.parse();
        Some((number.ok()?, entry.path()))
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<_> = entries.filter_map(numbered).collect();
    entries.sort_unstable();
    entries
}

/// A directory with these files in it.
#[cfg(test)]
pub(super) fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().expect("a temporary directory");
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a directory");
        fs::write(path, content).expect("a file");
    }
    root
}
