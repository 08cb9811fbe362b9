//! The servers that tests start for themselves. They are unpacked, because installing their
//! packages would start them for the whole machine.

use anyhow::Result;
use xshell::Shell;

use super::apt_install;
use super::bookworm::unpack;

const CLUSTER: [&str; 5] = [
    "openssh-server",
    "slurm-client",
    "slurm-wlm-basic-plugins",
    "slurmctld",
    "slurmd",
];

pub fn install(sh: &Shell) -> Result<()> {
    unpack(sh, "prometheus", &["prometheus"])?;
    unpack(sh, "cluster", &CLUSTER)?;
    apt_install(
        sh,
        &["iproute2", "libhwloc15", "libwrap0", "openssh-client"],
    )
}
