//! The text of source lines. A target names the files, and hsatop may be root.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;

use hsatop_target::Target;

const ENDINGS: [&str; 17] = [
    "c", "cc", "cl", "cpp", "cu", "cuh", "cxx", "f90", "h", "hip", "hpp", "inc", "inl", "mlir",
    "py", "rs", "s",
];
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 64;
const MAX_LINE_CHARS: usize = 200;

pub struct SourceFiles {
    place: SourceRoot,
    /// The lines of each file that was asked for.
    read: HashMap<Arc<str>, Vec<Arc<str>>>,
}

enum SourceRoot {
    Target(Target),
    Directory(Option<PathBuf>),
}

impl SourceFiles {
    /// As the process sees them.
    pub fn of_target(target: Target) -> Self {
        Self::new(SourceRoot::Target(target))
    }

    /// Each file is looked for by its whole path, then by ever shorter ends of it.
    pub fn under(directory: Option<PathBuf>) -> Self {
        Self::new(SourceRoot::Directory(directory))
    }

    fn new(place: SourceRoot) -> Self {
        let read = HashMap::new();
        Self { place, read }
    }

    pub fn line(&mut self, file: &Arc<str>, line: u32) -> Option<Arc<str>> {
        if self.read.len() > MAX_FILES {
            self.read.clear();
        }
        let read = || self.place.lines(Path::new(&**file)).unwrap_or_default();
        let lines = self.read.entry(Arc::clone(file)).or_insert_with(read);
        lines.get(line.checked_sub(1)? as usize).cloned()
    }
}

impl SourceRoot {
    fn open(&self, path: &Path) -> Option<File> {
        match self {
            Self::Target(target) => {
                let (file, uid) = (
                    target.open_path(path).ok()?,
                    target.status().ok()?.numbers("Uid").next()?,
                );
                let about = file.metadata().ok()?;
                (about.uid() == uid || about.mode() & 0o004 != 0).then_some(file)
            }
            Self::Directory(directory) => {
                // Only the plain names at its end, so that none leads out of the directory.
                let names = path.components().rev();
                let mut names: Vec<_> = names
                    .take_while(|it| matches!(it, std::path::Component::Normal(_)))
                    .collect();
                names.reverse();
                let mut options = File::options();
                options
                    .read(true)
                    .custom_flags(OFlags::NONBLOCK.bits() as i32);
                let directory = directory.as_ref()?;
                let open = |start| {
                    options
                        .open(directory.join(PathBuf::from_iter(&names[start..])))
                        .ok()
                };
                (0..names.len()).find_map(open)
            }
        }
    }

    fn lines(&self, path: &Path) -> Option<Vec<Arc<str>>> {
        let ending = path.extension()?.to_str()?.to_ascii_lowercase();
        ENDINGS.contains(&&*ending).then_some(())?;
        let mut bytes = Vec::new();
        self.open(path)?
            .take(MAX_FILE_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        let shortened =
            |line: &str| String::from_iter(line.trim().chars().take(MAX_LINE_CHARS)).into();
        Some(
            String::from_utf8_lossy(&bytes)
                .trim_start_matches('\u{feff}')
                .lines()
                .map(shortened)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_by_the_end_of_its_path_and_only_if_it_is_source() {
        let directory = tempfile::tempdir().unwrap();
        let inner = directory.path().join("inner");
        std::fs::create_dir(&inner).unwrap();
        for path in [
            inner.join("k.HIP"),
            inner.join("shadow"),
            directory.path().join("outer.c"),
        ] {
            std::fs::write(path, "one\r\n\ttwo\r\n").unwrap();
        }
        let mut files = SourceFiles::under(Some(inner));
        let mut second = |name: &str| files.line(&name.into(), 2);
        assert_eq!(second("/build/src/k.HIP").as_deref(), Some("two"));
        assert_eq!([second("shadow"), second("../outer.c")], [None, None]);
    }
}
