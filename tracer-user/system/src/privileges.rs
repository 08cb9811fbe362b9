//! What hsatop may do, and on whose behalf.

use std::env;

use anyhow::{Result, ensure};
use nix::unistd::{Gid, Uid, User, geteuid};
use rustix::thread::{CapabilitySet, capabilities};

/// Fails unless hsatop may place probes and read other processes.
pub fn check() -> Result<()> {
    let held = capabilities(None)?.effective;
    let mut needed = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    if !held.contains(CapabilitySet::SYS_ADMIN) {
        needed |= CapabilitySet::BPF | CapabilitySet::PERFMON;
    }
    let missing = (needed - held)
        .iter_names()
        .map(|(name, _)| format!("CAP_{name}"));
    let missing = missing.collect::<Vec<_>>().join(", ");
    ensure!(
        missing.is_empty(),
        "lacking {missing}: run hsatop with sudo, and in a container with --privileged --pid=host"
    );
    Ok(())
}

/// Who ran sudo, if hsatop runs under it.
pub fn invoking_user() -> Option<User> {
    User::from_uid(invoking_ids()?.0).ok()?
}

/// Known even for a user whom the password file lacks.
pub fn invoking_ids() -> Option<(Uid, Gid)> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let uid = Uid::from_raw(number("SUDO_UID").filter(|_| geteuid().is_root())?);
    let gid = number("SUDO_GID").map(Gid::from_raw);
    let gid = gid.or_else(|| Some(User::from_uid(uid).ok()??.gid));
    Some((uid, gid.unwrap_or(Gid::from_raw(uid.as_raw()))))
}
