//! Finding the library in a process, or else putting it there.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tracer_common::shared::MEMFD_NAME;

use hsatop_target::Target;
use hsatop_target::injector;

/// The memfd that the library shares.
pub fn memory(target: &Target) -> Result<File> {
    find_or_load(target).map_err(
        |error| match injector::helper::has_ended_or_is_ending(target) {
            true => injector::Refusal::Gone.into(),
            false => error,
        },
    )
}

fn find_or_load(target: &Target) -> Result<File> {
    let Some(memory) = find(target)? else {
        return load(target);
    };
    ensure!(!is_stopped(target), "it is stopped: continue it first");
    Ok(memory)
}

/// `None` unless the library has been started.
fn find(target: &Target) -> Result<Option<File>> {
    let name = PathBuf::from(format!("/memfd:{} (deleted)", MEMFD_NAME.to_string_lossy()));
    let descriptors = (target.descriptors_of(&name))
        .context("cannot list its open files; attaching needs root")?;
    let file = descriptors.first().map(|&fd| target.open_memfd(fd));
    file.transpose().context("cannot open the library's memory")
}

fn load(target: &Target) -> Result<File> {
    match injector::load(target)?.result as i32 {
        0 => find(target)?.context("the library started, but its memory cannot be found"),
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
