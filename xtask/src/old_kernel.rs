//! Boots Debian 12's Linux 6.1 in qemu, and runs `tests/e2e/tests/kernels.rs` there.
//!
//! The guest's root is the host's, read-only, under an overlay in memory. It has no network.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{setup, test};

const TEST: &str = "kernels";
const PASSED: &str = "old-kernel: passed";
/// What it takes to mount the host's root, in the order of loading.
const MODULES: [&str; 11] = [
    "virtio",
    "virtio_ring",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "netfs",
    "fscache",
    "9pnet",
    "9pnet_virtio",
    "9p",
    "overlay",
];

#[derive(clap::Args)]
pub struct Args {
    /// Test this binary, rather than a fresh release build
    #[arg(long)]
    hsatop: Option<PathBuf>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_workloads(sh)?;
    setup::apt_install(sh, &["cpio", "qemu-system-x86"])?;
    let guest = install_guest(sh)?;
    let hsatop = match &args.hsatop {
        Some(path) => path.canonicalize().context("--hsatop names no file")?,
        None => crate::build(sh).map(|()| sh.current_dir().join("target/release/hsatop"))?,
    };
    // This also builds the workloads, which would take long in the guest.
    let _binary = sh.push_env("HSATOP_BIN", &hsatop);
    test::end_to_end(sh, &[TEST])?;
    let initramfs = make_initramfs(sh, &guest, &hsatop, &test_program(sh)?)?;
    let log = initramfs.with_file_name("console.log");
    boot(sh, &guest, &initramfs, &log)?;
    ensure!(
        sh.read_file(&log)?.contains(PASSED),
        "the tests failed on the old kernel; see {}",
        log.display()
    );
    Ok(())
}

/// Leaves `vmlinuz`, `busybox` and the modules.
fn install_guest(sh: &Shell) -> Result<PathBuf> {
    setup::cached(
        sh,
        "old-kernel",
        "Debian 12's Linux 6.1 and busybox",
        |prefix| {
            let unpacked = sh.create_dir(prefix.join("unpacked"))?;
            let inside = sh.push_dir(&unpacked);
            let depends = cmd!(sh, "apt-cache depends linux-image-amd64/bookworm").read()?;
            let image = depends
                .split_whitespace()
                .find(|word| word.starts_with("linux-image-6.1."));
            let image = image
                .context("Linux 6.1 comes from Debian 12: add its archive to apt's sources")?;
            cmd!(sh, "apt-get download -qq {image} busybox-static/bookworm").run()?;
            for deb in sh.read_dir(".")? {
                cmd!(sh, "dpkg-deb --extract {deb} .").quiet().run()?;
            }
            let modules = MODULES.map(|module| format!("{module}.ko"));
            let files = modules.iter().map(|name| (name.as_str(), name.as_str()));
            for (pattern, name) in files.chain([("vmlinuz-*", "vmlinuz"), ("busybox", "busybox")]) {
                let found = cmd!(
                    sh,
                    "find . -type f -name {pattern} -size +1 -not -path '*/share/*' -print -quit"
                )
                .quiet()
                .read()?;
                sh.copy_file(found, prefix.join(name))
                    .with_context(|| format!("the packages lack {pattern}"))?;
            }
            drop(inside);
            Ok(sh.remove_path(unpacked)?)
        },
    )
}

fn test_program(sh: &Shell) -> Result<String> {
    let build = cmd!(
        sh,
        "cargo test --locked --package e2e --test {TEST} --no-run --message-format=json"
    );
    let messages = build.quiet().read()?;
    let last = messages
        .rsplit_once(r#""executable":""#)
        .and_then(|(_, rest)| rest.split_once('"'));
    Ok(last.context("cargo built no test program")?.0.to_owned())
}

fn make_initramfs(sh: &Shell, guest: &Path, hsatop: &Path, test_program: &str) -> Result<PathBuf> {
    let root = sh.create_dir("target/old-kernel/root")?;
    let _inside = sh.push_dir(&root);
    let mut files = MODULES.map(|module| format!("{module}.ko")).to_vec();
    files.push("busybox".to_owned());
    for file in &files {
        sh.copy_file(guest.join(file), file)?;
    }
    let (modules, hsatop) = (MODULES.join(" "), hsatop.display());
    let init = format!(
        r#"#!/busybox sh
/busybox mkdir -p /bin /host /changes /root
/busybox --install -s /bin
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
for module in {modules}; do insmod /$module.ko; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /root
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t devtmpfs dev /root/dev
cp /busybox /root/busybox
export HSATOP_BIN='{hsatop}'
exec switch_root /root /busybox sh -c '
    echo "Linux $(uname -r)"
    "$0" --test-threads=1 --color=never && echo {PASSED}
    /busybox poweroff -f' '{test_program}'
"#
    );
    sh.write_file("init", init)?;
    cmd!(sh, "chmod +x init").quiet().run()?;
    files.push("init".to_owned());
    let archive = root.with_file_name("initramfs");
    cmd!(sh, "cpio --create --quiet --format=newc --file={archive}")
        .stdin(files.join("\n"))
        .quiet()
        .run()?;
    Ok(archive)
}

fn boot(sh: &Shell, guest: &Path, initramfs: &Path, log: &Path) -> Result<()> {
    let options = [
        ["-accel", "tcg"],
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
        "timeout --foreground 30m qemu-system-x86_64 -nodefaults -no-reboot -kernel {guest}/vmlinuz -initrd {initramfs}"
    );
    Ok(qemu.args(options.as_flattened()).stdin("").run()?)
}
