//! What hsatop may do, and on whose behalf.

use std::env;

use anyhow::{Result, ensure};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};

use crate::accounts::Account;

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
pub fn invoking_user() -> Option<Account> {
    Account::of(invoking_ids()?.0)
}

/// Known even for a user whom the password file lacks.
pub fn invoking_ids() -> Option<(Uid, Gid)> {
    // To Linux, the highest number means no id at all.
    let number = |name| {
        env::var(name)
            .ok()?
            .parse()
            .ok()
            .filter(|&id| id != u32::MAX)
    };
    let uid = Uid::from_raw(number("SUDO_UID").filter(|_| geteuid().is_root())?);
    let gid = number("SUDO_GID").map(Gid::from_raw);
    let gid = gid.or_else(|| Some(Account::of(uid)?.gid));
    Some((uid, gid.unwrap_or(Gid::from_raw(uid.as_raw()))))
}
