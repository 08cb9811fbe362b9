//! The packages in `target/dist`, each installed in a root that has RHEL 8's glibc and no ROCm or
//! toolchain. hsatop runs in that root, and the workload outside it. And the binary that
//! `cargo install --git` makes.
#![cfg(test)]

use std::fs;
use std::process::Command;

use e2e::{Launch, Machine, Process, Recording, Rocm, number, process_in, repository};
use tempfile::TempDir;

/// conda-forge's sysroot is the glibc of a RHEL 8 rebuild, and its libgcc needs no newer one.
const FILL: &str = r#"
cd "$ROOT"
umask 022
mkdir -p bin dev etc lib64 proc sys tmp usr/local var/lib/dpkg var/lib/rpm
cp -a "$CACHE"/sysroot-2.28/*/sysroot/lib64/. lib64
cp "$CACHE/conda-rocm/lib/libgcc_s.so.1" lib64
cp "$CACHE/busybox/bin/busybox" bin/sh
echo root:x:0:0::/:/bin/sh >etc/passwd
echo root:x:0: >etc/group
"#;
/// The mounts are the command's alone, so removing the root never reaches through them.
const ENTER: &str = r#"
mkdir -p "$ROOT$GPUS"
for directory in /dev /proc /sys "$GPUS"; do mount --rbind "$directory" "$ROOT$directory"; done
exec chroot "$ROOT" "$@"
"#;

struct Root(TempDir);

impl Root {
    fn new() -> Self {
        let root = Self(TempDir::with_prefix("hsatop-root-").unwrap());
        root.shell(FILL);
        root
    }

    /// Runs outside the root, in `target/dist`.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(repository().join("target/dist"))
            .env("CACHE", repository().join(".cache"))
            .env("ROOT", self.0.path());
        shell.run().success().stdout
    }

    fn command(&self, machine: &Machine, words: &[&str]) -> Command {
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "sh", "-ec", ENTER, "sh"])
            .args(words)
            .envs(machine.roots())
            .env("GPUS", machine.root())
            .env("ROOT", self.0.path());
        command
    }

    #[track_caller]
    fn assert_installed(&self, prefix: &str) {
        let has = |file: &str| self.shell(&format!(r#"cat "$ROOT"{prefix}/{file}"#));
        for file in [
            "lib/systemd/system/hsatop.service",
            "share/bash-completion/completions/hsatop",
            "share/doc/hsatop/docs/tasks/hung.md",
            "share/fish/vendor_completions.d/hsatop.fish",
            "share/hsatop/alerts/hsatop.rules.yml",
            "share/hsatop/grafana/hsatop.json",
            "share/zsh/*/_hsatop",
        ] {
            assert!(has(file).contains("hsatop"), "{file}");
        }
        assert!(has("share/man/man1/hsatop-serve.1.gz | gunzip").contains("listen"));
        let notices = has("share/doc/hsatop/THIRD-PARTY-NOTICES");
        for name in ["The Libbpf Authors", "For Zstandard", "aya-ebpf", "Arrow"] {
            assert!(notices.contains(name), "{name}");
        }
        let odd = r"! -user root -o ! -group root -o ! -perm 644 ! -perm 755";
        assert_eq!(self.shell(&format!(r#"find "$ROOT"/usr {odd}"#)), "");
        self.assert_works(&format!("{prefix}/bin/hsatop"));
    }

    #[track_caller]
    fn assert_works(&self, hsatop: &str) {
        let machine = Machine::new(Rocm::V7, &["gfx90a"]);
        let start = |words: &[&str]| self.command(&machine, &[hsatop]).args(words).start();
        let mut app = machine.start("hsa_basic");
        let (pid, file) = (app.pid(), machine.file("recording"));

        let mut watcher = start(&["--json", "-d", "0.1", "-p", &app.pid_text()]);
        watcher.json();
        app.step("open");
        watcher.json_until("the new queue, and the call that made it", |frame| {
            let process = process_in(frame, pid).unwrap();
            process["calls"]["hsa_queue_create"]["count"] == 1 && process["queues"][0].is_object()
        });
        watcher.interrupt().success();

        let mut recorder = start(&["record", "-o", &file, "--attach", "-p", &app.pid_text()]);
        recorder.wait_for_stderr("recording");
        app.step("single n=100 ns=20000 sync=10");
        recorder.interrupt().success();
        app.finish().success();
        let report = start(&["report", &file]).finish().success().stdout;
        assert!(report.contains("blas::gemm"), "{report}");
        assert!(Recording::read(file).assert_true_to(&machine, pid, 0) > 0.9);

        assert_times_a_running_job(&machine, start);

        // The workload has this machine's glibc, so the library has yet to meet the old one.
        let library = "/tmp/libhsatop_inject.so";
        start(&["library", "-o", library]).finish().success();
        let script = format!("LD_BIND_NOW=1 LD_PRELOAD={library} {hsatop} --version");
        let loaded = self.command(&machine, &["/bin/sh", "-c", &script]).run();
        assert_eq!(loaded.success().stderr, "");
    }

    #[track_caller]
    fn assert_removed(&self) {
        let left = "! -type d -o -name '*hsatop*' -o -name '*sh' -o -name 'bash*'";
        assert_eq!(self.shell(&format!(r#"find "$ROOT"/usr {left}"#)), "");
    }
}

#[test]
#[ignore = "`cargo xtask dist --check` runs it"]
fn the_deb_installs_works_and_is_removed() {
    let root = Root::new();
    // Debian 10's packages of what the root has.
    let installed = [("libc6", "2.28-10"), ("libgcc1", "1:8.3.0-6")].map(|(name, version)| {
        format!(
            "Package: {name}\nVersion: {version}\nStatus: install ok installed\n\
             Architecture: amd64\nMaintainer: Debian\nDescription: {name}\n\n"
        )
    });
    let status = root.0.path().join("var/lib/dpkg/status");
    fs::write(status, installed.concat()).unwrap();
    let dpkg = r#"dpkg --root="$ROOT" --log="$ROOT/tmp/log" --path-include='*'"#;
    root.shell(&format!("{dpkg} --install hsatop_*_amd64.deb"));
    assert_eq!(root.shell(&format!("{dpkg} --verify hsatop")), "");
    root.assert_installed("/usr");
    root.shell(&format!("{dpkg} --remove hsatop"));
    root.assert_removed();
}

#[test]
#[ignore = "`cargo xtask dist --check` runs it"]
fn the_rpm_installs_works_and_is_removed() {
    let root = Root::new();
    let rpm = r#"rpm --root="$ROOT" --dbpath=/var/lib/rpm"#;
    // The root has no packages, so its libraries are asked what they provide.
    let provided = root.shell(r#"find "$ROOT/lib64" -type f | /usr/lib/rpm/elfdeps --provides"#);
    let known_to_rpm_4_14 = [
        "/bin/sh",
        "rpmlib(CompressedFileNames) <= 3.0.4-1",
        "rpmlib(FileDigests) <= 4.6.0-1",
        "rpmlib(PayloadFilesHavePrefix) <= 4.0-1",
        "rtld(GNU_HASH)",
    ];
    let requires = root.shell(&format!("{rpm} -qp --requires hsatop-*.rpm"));
    assert!(requires.contains("libc.so.6(GLIBC_2.28)"), "{requires}");
    for need in requires.lines() {
        let mut met = provided.lines().chain(known_to_rpm_4_14);
        assert!(met.any(|it| it == need), "RHEL 8 lacks {need}");
    }
    root.shell(&format!("{rpm} --nodeps --install hsatop-*.rpm"));
    root.shell(&format!("{rpm} --nodeps --verify hsatop"));
    root.assert_installed("/usr");
    root.shell(&format!("{rpm} --erase hsatop"));
    root.assert_removed();
}

#[test]
#[ignore = "`cargo xtask dist --check` runs it"]
fn the_tarball_installs_works_and_is_removed() {
    let root = Root::new();
    root.shell(
        r#"tar -xf hsatop-*.tar.gz --strip-components=1 --no-overwrite-dir -C "$ROOT/usr/local""#,
    );
    root.assert_installed("/usr/local");
    root.shell(r#"tar -tf hsatop-*.tar.gz | sed "/\/$/d; s,^[^/]*,$ROOT/usr/local," | xargs rm"#);
    assert_eq!(root.shell(r#"find "$ROOT/usr" ! -type d"#), "");
}

#[test]
#[ignore = "`cargo xtask dist --check --git` runs it"]
fn the_build_from_git_times_a_running_job() {
    assert!(!e2e::hsatop_path().starts_with(repository()));
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let start = |words: &[&str]| machine.hsatop(words).current_dir("/").start();
    assert_times_a_running_job(&machine, start);
}

fn assert_times_a_running_job(machine: &Machine, start: impl Fn(&[&str]) -> Process) {
    let mut job = machine.start("hip_basic");
    job.send("single n=-1 ns=20000 every=1000000 kernel=2");
    e2e::wait_until("the job to run", || machine.kernel_count(job.pid()) > 10);
    let mut hsatop = start(&["attach", &job.pid_text(), "--json", "-d", "0.1"]);
    let seen = hsatop.process_until(job.pid(), "100 kernels", |process| {
        process["dispatches"].as_u64() >= Some(100)
    });
    let timed = number(&seen["dispatches"]) - number(&seen["untimed"]);
    assert!(timed >= 95, "{seen}");
    let mean_ns = number(&seen["kernels"][0]["total_ns"]) / timed;
    assert!(mean_ns.abs_diff(20_000) < 100, "{seen}");
    hsatop.interrupt().success();
    job.finish().success();
}
