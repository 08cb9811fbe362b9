//! How the ranks of a communicator hear of each other's kernels, across processes and machines.
//!
//! Each rank appends to files of its own in a shared directory, one entry for each kernel.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use gpusim_machine::FABRIC_VARIABLE;

use crate::driver::{fail, machine};

pub struct Fabric {
    directory: PathBuf,
    /// By name, each with the number of its entries.
    files: BTreeMap<String, (File, u64)>,
}

/// One entry of one file.
pub struct Announcement {
    path: PathBuf,
    place: u64,
    function: u16,
}

impl Fabric {
    pub fn join(hash: u64) -> Self {
        let shared = std::env::var_os(FABRIC_VARIABLE).map_or_else(machine, PathBuf::from);
        let directory = shared.join(format!("out/communicator-{hash:016x}"));
        // Another rank may be first.
        fs::create_dir(&directory).ok();
        fs::set_permissions(&directory, Permissions::from_mode(0o777)).ok();
        Self {
            directory,
            files: BTreeMap::new(),
        }
    }

    pub fn announce(&mut self, name: String, function: u16) -> Announcement {
        let path = self.directory.join(&name);
        let or_fail = |error: io::Error| -> ! { fail(&error) };
        let create = || (File::create(&path).unwrap_or_else(|it| or_fail(it)), 0);
        let (file, entries) = self.files.entry(name).or_insert_with(create);
        (file.write_all(&function.to_le_bytes())).unwrap_or_else(|it| or_fail(it));
        *entries += 1;
        Announcement {
            path,
            place: *entries - 1,
            function,
        }
    }
}

impl Announcement {
    /// The same entry of a peer's file.
    pub fn matched_by(&self, name: &str) -> Self {
        Self {
            path: self.path.with_file_name(name),
            ..*self
        }
    }

    /// A peer that has launched another operation in its place never makes it.
    pub fn is_made(&self) -> bool {
        let mut entry = [0; 2];
        let read =
            File::open(&self.path).and_then(|it| it.read_exact_at(&mut entry, 2 * self.place));
        read.is_ok() && u16::from_le_bytes(entry) == self.function
    }
}
