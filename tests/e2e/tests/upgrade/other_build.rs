//! Other versions of hsatop, made from this one.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use e2e::{Launch, Machine, wait_until};
use tracer_common::shared::VERSION;

/// The library, built from a copy of its sources in which the catalogue has one more function. That
/// moves most of what is in its shared memory.
pub static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let copy = tempfile::tempdir().expect("there is a temporary folder");
    let mut cp = Command::new("cp");
    cp.args([
        "-r",
        "Cargo.toml",
        "Cargo.lock",
        "inject-lib",
        "tracer-common",
    ]);
    cp.arg(copy.path())
        .current_dir(e2e::repository())
        .run()
        .success();
    let edit = |name: &str, change: &dyn Fn(&str) -> Option<String>| {
        let path = copy.path().join(name);
        let text = fs::read_to_string(&path).expect("it was copied");
        fs::write(path, change(&text).expect("the file has its usual shape")).expect("it is ours");
    };
    edit("Cargo.toml", &|text| {
        let shared = &text[text.find("[workspace.package]")?..text.find("[profile.")?];
        let members = r#"members = ["inject-lib", "tracer-common"]"#;
        Some(format!(
            "[workspace]\nresolver = \"3\"\n{members}\n{shared}"
        ))
    });
    edit("tracer-common/src/catalogue/functions.rs", &|text| {
        let (before, after) = text.split_once("Unlisted {")?;
        Some(format!(
            "{before}Unlisted {{ Other hsa_later() -> Status; {after}"
        ))
    });

    // The tests run as root, who may have no toolchain of their own.
    let cargo = Path::new(env!("CARGO"));
    let mut build = Command::new(cargo);
    build
        .args(["build", "--offline", "--release", "--package", "inject-lib"])
        .args(["--target-dir", "target"])
        .env("RUSTC", cargo.with_file_name("rustc"))
        // Small enough to take the place of ours within hsatop.
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "z")
        .env("CARGO_PROFILE_RELEASE_LTO", "true")
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols")
        .envs(option_env!("CARGO_HOME").map(|home| ("CARGO_HOME", home)));
    let built = build
        .current_dir(copy.path())
        .output()
        .expect("cargo starts");
    assert!(
        built.status.success(),
        "{}",
        String::from_utf8_lossy(&built.stderr)
    );
    fs::read(copy.path().join("target/release/libhsatop_inject.so")).expect("it was built")
});

pub fn install(machine: &Machine, name: &str, bytes: &[u8]) -> String {
    // Through `cp`, as a child forked by another test could inherit a file that we had open, and
    // keep it from being run.
    let (draft, path) = (machine.file("draft"), machine.file(name));
    fs::write(&draft, bytes).expect("the machine's folder is writable");
    fs::set_permissions(&draft, Permissions::from_mode(0o755)).expect("it is ours");
    Command::new("cp").args([&draft, &path]).run().success();
    path
}

/// A copy of hsatop with `new`, padded with zeros, wherever it had `old`.
fn patched_hsatop(old: &[u8], new: &[u8]) -> Vec<u8> {
    assert!(new.len() <= old.len(), "{} > {}", new.len(), old.len());
    let mut program = fs::read(e2e::hsatop_path()).expect("hsatop is built");
    let places: Vec<_> = memchr::memmem::find_iter(&program, old).collect();
    assert!(!places.is_empty());
    for at in places {
        program[at..at + old.len()].fill(0);
        program[at..at + new.len()].copy_from_slice(new);
    }
    program
}

/// A whole hsatop that differs from this one, library and all, in nothing but its version.
pub fn hsatop_of_another_version(machine: &Machine) -> String {
    let program = patched_hsatop(&VERSION.to_le_bytes(), &(VERSION ^ 2).to_le_bytes());
    install(machine, "other-hsatop", &program)
}

/// Loads [`LIBRARY`] into a running process, with hsatop's own injector.
pub fn inject_library(machine: &Machine, pid: u32) {
    let ours = machine.file("libhsatop_inject.so");
    e2e::hsatop(["library", "-o", &ours]).run().success();
    let program = patched_hsatop(&fs::read(ours).expect("it was written"), &LIBRARY);
    let mut injector = Command::new(install(machine, "injector", &program));
    let outcome = injector
        .args(["inject-helper", &pid.to_string()])
        .run()
        .json();
    assert_eq!(outcome["Ok"]["result"], 0, "{outcome}");
}

/// Stands in for the hsatop that goes with [`LIBRARY`], by the protocol that all versions share.
/// Dropping it is like that hsatop's death.
pub struct OtherOwner(File);

impl OtherOwner {
    const OWNER: u64 = 8;
    const REQUEST: u64 = 16;
    const WANTED: u64 = 20;
    const ANSWERED: u64 = 24;
    const ACTIVE: u64 = 28;

    /// Opens the memfd of the one library in the process that is not of our version.
    pub fn find(pid: u32) -> Self {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).expect("the process lives");
        let found = descriptors.flatten().find_map(|entry| {
            let name = fs::read_link(entry.path()).ok()?;
            name.to_str()?.contains("hsatop-shared").then_some(())?;
            let file = File::options().read(true).write(true).open(entry.path());
            Some(Self(file.ok()?)).filter(|it| it.read(0) != VERSION as u32)
        });
        found.expect("the other library has started")
    }

    fn read(&self, offset: u64) -> u32 {
        let mut bytes = [0; 4];
        self.0
            .read_exact_at(&mut bytes, offset)
            .expect("it is sealed");
        u32::from_le_bytes(bytes)
    }

    fn write(&self, offset: u64, value: u32) {
        (self.0.write_all_at(&value.to_le_bytes(), offset)).expect("it is writable");
    }

    #[expect(unsafe_code, reason = "std has no lock on part of a file")]
    pub fn try_lock(&self) -> bool {
        let lock = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: 0,
            l_start: 0,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the description outlives the call.
        unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_OFD_SETLK, &lock) == 0 }
    }

    /// Names a pid that no process can have, as if the lock had outlived its holder.
    pub fn pass_for_dead(&self) {
        self.write(Self::OWNER, 4_194_305);
    }

    pub fn is_active(&self) -> bool {
        self.read(Self::ACTIVE) != 0
    }

    /// Returns once the library has its hooks in place. It looks for a request once a second.
    pub fn attach(pid: u32) -> Self {
        let owner = Self::find(pid);
        wait_until("the lock", || owner.try_lock());
        let request = owner.read(Self::REQUEST) + 1;
        owner.write(Self::OWNER, std::process::id());
        owner.write(Self::WANTED, 1);
        owner.write(Self::REQUEST, request);
        wait_until("an answer", || owner.read(Self::ANSWERED) == request);
        assert!(owner.is_active());
        owner
    }
}
