//! Finding our version of the library in a process, or else putting it there.
//!
//! The libraries of other versions stay where they are. We hold their locks too, so that they are
//! dormant and no other hsatop can wake them while we are attached.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use tracer_common::shared::MEMFD_NAME;

use super::library::ResidentLibrary;
use super::memfd::MappedWhole;
use hsatop_target::Target;
use hsatop_target::injector;

/// Far more than a process meets in its life.
const MAX_LIBRARIES: usize = 64;

/// The right to be attached to a process, until it is dropped.
pub struct LibraryClaim {
    pub library: ResidentLibrary,
    pub memory: MappedWhole,
    _dormant: Vec<ResidentLibrary>,
}

impl LibraryClaim {
    pub fn of_process(target: &Target) -> Result<Self> {
        find_or_load(target).map_err(|error| {
            match injector::helper::has_ended_or_is_ending(target) {
                true => injector::Refusal::Gone.into(),
                false => error,
            }
        })
    }

    /// For a library of our version that has sent us its memfd.
    pub fn of_caller(library: ResidentLibrary) -> Result<Self> {
        library.lock()?;
        Self::new(library, Vec::new())
    }

    fn new(library: ResidentLibrary, dormant: Vec<ResidentLibrary>) -> Result<Self> {
        let memory = MappedWhole::new(&library.file)?;
        let is_placed = memory.exempt_from_numa_balancing();
        (memory.header().settings.is_placed).store(is_placed.into(), Relaxed);
        Ok(Self {
            library,
            memory,
            _dormant: dormant,
        })
    }
}

/// The libraries are listed again after ours is loaded. So of two versions that come at once, at
/// least one sees the other's.
fn find_or_load(target: &Target) -> Result<LibraryClaim> {
    let mut libraries = Vec::new();
    lock_all(target, &mut libraries)?;
    if !libraries.iter().any(ResidentLibrary::is_our_version) {
        load(target)?;
        lock_all(target, &mut libraries)?;
    }
    let ours = libraries.iter().position(ResidentLibrary::is_our_version);
    let ours = ours.context("the library started, but its memory cannot be found")?;
    let ours = libraries.remove(ours);
    (libraries.iter()).try_for_each(|other| other.make_dormant(target))?;
    LibraryClaim::new(ours, libraries)
}

/// Adds each started library that is not yet among those that are `locked`.
fn lock_all(target: &Target, locked: &mut Vec<ResidentLibrary>) -> Result<()> {
    for file in memfds(target)? {
        if !locked.iter().any(|library| library.has_memfd(&file)) {
            ensure!(!is_stopped(target), "it is stopped: continue it first");
            let library = ResidentLibrary::open(file)?;
            library.outwait_dead_owner();
            library.lock()?;
            locked.push(library);
        }
    }
    Ok(())
}

fn memfds(target: &Target) -> Result<Vec<File>> {
    let name = PathBuf::from(format!("/memfd:{} (deleted)", MEMFD_NAME.to_string_lossy()));
    let descriptors = (target.descriptors_of(&name))
        .context("cannot list its open files; attaching needs root")?;
    let files = descriptors.iter().take(MAX_LIBRARIES);
    // A library has a second descriptor for a moment while it starts.
    let is_closed = |file: &io::Result<File>| {
        (file.as_ref()).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    (files
        .map(|&fd| target.open_memfd(fd))
        .filter(|file| !is_closed(file)))
    .collect::<io::Result<_>>()
    .context("cannot open the library's memory")
}

fn load(target: &Target) -> Result<()> {
    match injector::load(target)?.result as i32 {
        0 => Ok(()),
        libc::EBADF => bail!("it has closed the library's descriptor, so it must be restarted"),
        libc::EFBIG => {
            bail!("its file size limit is too low to share memory: raise it with prlimit")
        }
        code => Err(io::Error::from_raw_os_error(code)).context("the library could not start"),
    }
}

fn is_stopped(target: &Target) -> bool {
    target.status().is_ok_and(|it| it.state() == Some('T'))
}
