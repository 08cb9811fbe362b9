//! Runs `tests/e2e/tests/service.rs` in a guest whose pid 1 is systemd.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::guest::Guest;
use crate::setup::{self, Linux};
use crate::{dist, test};

/// Of the host's own services and settings, none may come up in the guest. Cleaning /tmp could
/// take the checkout with it.
const START: &str = r#"
rm -rf /etc/systemd/system /etc/fstab /.dockerenv /usr/sbin/policy-rc.d
mkdir /etc/systemd/system
cd /etc/systemd/system
for unit in timers.target systemd-firstboot.service systemd-tmpfiles-setup.service; do
    ln -s /dev/null $unit
done
cat >tests.service <<END
[Unit]
Wants=basic.target
After=basic.target
[Service]
ExecStart=/run-tests
StandardOutput=tty
END
exec /lib/systemd/systemd --unit=tests.service --show-status=no
"#;

#[derive(clap::Args)]
pub struct Args {
    /// The guest's kernel
    #[arg(long, default_value = "6.12")]
    linux: Linux,
    #[command(flatten)]
    binary: dist::Binary,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_workloads(sh)?;
    setup::apt_install(sh, &["binutils", "systemd"])?;
    let binary = args.binary.get(sh)?;
    let deb = dist::formats::deb(sh, &binary, &sh.create_dir("target/service")?)?;
    let program = test::program(sh, "service")?;
    // Building the workload would take long in the guest.
    cmd!(sh, "cargo build --locked --package rig").run()?;
    let build = ["target/debug/rig", "run", "true", "@hsa_basic", "@confined"];
    setup::as_root(sh, "env")?.args(build).run()?;
    // The service has a /tmp of its own, so the simulated driver's files go elsewhere.
    let environment = format!(
        "TMPDIR=/srv HSATOP_BIN=/usr/bin/hsatop HSATOP_DEB='{}'",
        deb.display()
    );
    Guest {
        name: "service",
        linux: args.linux,
        start: START,
        tests: &format!("{environment} '{program}' --ignored --nocapture"),
    }
    .run(sh)
}
