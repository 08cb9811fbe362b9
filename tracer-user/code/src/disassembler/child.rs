//! The disassembler's own process, which answers a line of JSON with a line of JSON.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::comgr::Comgr;
use super::{Answer, Question};

const NAMES: [&str; 3] = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];
const NOBODY: u32 = 65534;

pub fn serve(library: Option<&Path>) -> Result<()> {
    let comgr = load_without_root(library);
    for line in io::stdin().lines() {
        let (gfx, code): Question = serde_json::from_str(&line?)?;
        let answer: Answer = match &comgr {
            Ok(comgr) => {
                (comgr.disassemble(&gfx, &code)).ok_or(format!("this comgr does not know {gfx}"))
            }
            Err(why) => Err(format!("{why:#}")),
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(())
}

/// A library runs code as it loads, and may be where only its owner can read it. So it is loaded
/// as its owner.
fn load_without_root(library: Option<&Path>) -> Result<Comgr> {
    const FAILED: &str = "the disassembler could not give up root";
    if let Some(file) = library
        .and_then(|it| it.metadata().ok())
        .filter(|it| it.uid() != 0)
    {
        drop_privileges(file.uid()).context(FAILED)?;
    }
    let comgr = load(library)?;
    drop_privileges(NOBODY).context(FAILED)?;
    Ok(comgr)
}

fn load(library: Option<&Path>) -> Result<Comgr> {
    let directories = match library {
        Some(file) if !file.is_dir() => return Comgr::load(&std::path::absolute(file)?),
        Some(directory) => vec![directory.to_owned()],
        None => {
            let prefixes = std::env::var_os("ROCM_PATH")
                .into_iter()
                .chain(["/opt/rocm".into()]);
            // The empty one stands for the loader's own search.
            prefixes
                .map(|it| Path::new(&it).join("lib"))
                .chain([PathBuf::new()])
                .collect()
        }
    };
    let mut files = directories
        .iter()
        .flat_map(|it| NAMES.map(|name| it.join(name)));
    (files.find_map(|file| Comgr::load(&file).ok()))
        .context("ROCm's disassembler, comgr, was not found")
}

/// This process has only one thread.
fn drop_privileges(uid: u32) -> io::Result<()> {
    set_no_new_privs(true)?;
    if geteuid().is_root() {
        let (gid, uid) = (Gid::from_raw(NOBODY), Uid::from_raw(uid));
        set_thread_groups(&[])?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
    }
    Ok(())
}
