//! Runs a test program in qemu.
//!
//! The guest's root is the host's, read-only, under an overlay in memory. It has no network.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup::{self, Linux};

const PASSED: &str = "the guest's tests passed";
const INIT: &str = r#"#!/busybox sh
set -e
/busybox mkdir -p /bin /host /changes /root /lib/modules
/busybox --install -s /bin
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
modules=$(ls /modules | sed 's/.ko$//')
mv /modules /lib/modules/$(uname -r)
depmod
modprobe -a $modules
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /root
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t devtmpfs dev /root/dev
cp /busybox /start /run-tests /root
exec switch_root /root /busybox sh /start
"#;

pub struct Guest<'a> {
    /// Of the directory in `target` that gets the console's log.
    pub name: &'a str,
    pub linux: Linux,
    /// The script that is pid 1. It has to see to it that `/run-tests` runs.
    pub start: &'a str,
    /// A shell's command, to which the test harness's options are added.
    pub tests: &'a str,
}

impl Guest<'_> {
    pub fn run(&self, sh: &Shell) -> Result<()> {
        setup::apt_install(sh, &["cpio", "qemu-system-x86"])?;
        let linux = setup::linux(sh, self.linux)?;
        let initramfs = self.make_initramfs(sh, &linux)?;
        let log = initramfs.with_file_name("console.log");
        boot(sh, &linux, &initramfs, &log)?;
        ensure!(
            sh.read_file(&log)?.contains(PASSED),
            "the tests failed in the guest; see {}",
            log.display()
        );
        Ok(())
    }

    fn make_initramfs(&self, sh: &Shell, linux: &Path) -> Result<PathBuf> {
        let busybox = setup::busybox(sh)?;
        let archive = sh.create_dir(Path::new("target").join(self.name))?;
        let archive = archive.join("initramfs");
        let root = sh.create_temp_dir()?;
        let _inside = sh.push_dir(root.path());
        cmd!(sh, "cp -r {busybox} {linux}/modules .")
            .quiet()
            .run()?;
        sh.write_file("init", INIT)?;
        sh.write_file("start", self.start)?;
        let tests = self.tests;
        let run_tests = format!(
            r#"#!/bin/sh
echo "Linux $(uname -r)"
{tests} --test-threads=1 --color=never && echo "{PASSED}"
/busybox poweroff -f
"#
        );
        sh.write_file("run-tests", run_tests)?;
        cmd!(sh, "chmod 755 . init run-tests").quiet().run()?;
        cmd!(sh, "cpio --create --quiet --format=newc --file={archive}")
            .stdin(cmd!(sh, "find .").quiet().read()?)
            .quiet()
            .run()?;
        Ok(archive)
    }
}

fn boot(sh: &Shell, linux: &Path, initramfs: &Path, log: &Path) -> Result<()> {
    let options = [
        // With a thread for each CPU, qemu 7.2 can run code that Linux has since patched. Linux
        // patches itself whenever a tracepoint is switched, and panics on the stale breakpoint.
        ["-accel", "tcg,thread=single"],
        ["-cpu", "max"],
        ["-smp", "2"],
        ["-m", "2G"],
        ["-display", "none"],
        [
            "-chardev",
            &format!("stdio,id=console,logfile={}", log.display()),
        ],
        ["-serial", "chardev:console"],
        [
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        ],
        ["-append", "console=ttyS0 quiet panic=-1"],
    ];
    let qemu = cmd!(
        sh,
        "timeout --foreground 30m qemu-system-x86_64 -nodefaults -no-reboot -kernel {linux}/vmlinuz -initrd {initramfs}"
    );
    Ok(qemu.args(options.as_flattened()).stdin("").run()?)
}
