//! Builds `tests/workloads/NAME.{c,cpp,hip}` into `target/workloads`, when a test first needs it.
//!
//! Comments in a source steer its build:
//! - `// kernels: NAME...` builds `kernels/NAME.hip`, beside `basic`, for `load_kernels`.
//! - `// flags: ...` adds to the compiler's command, such as `-shared -fPIC` for a library.
//! - `// rocm: 6` or `// rocm: 7` lets a raw HSA workload call functions that older releases lack.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{enter_root, repository, root};

/// A release of ROCr and HIP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rocm {
    /// 5.2.3, which knows gfx908, gfx90a and gfx1030.
    V5,
    /// 6.3.3, which does not know gfx950.
    V6,
    /// 7.2.4, the tests' main runtime. It runs in a root of its own.
    V7,
}

impl Rocm {
    pub const ALL: [Self; 3] = [Self::V7, Self::V6, Self::V5];
    pub const RECENT: [Self; 2] = [Self::V7, Self::V6];

    pub fn version(self) -> &'static str {
        match self {
            Self::V5 => "5.2.3",
            Self::V6 => "6.3.3",
            Self::V7 => "7.2.4",
        }
    }

    /// The root that its programs run in, unless that is the machine's.
    pub fn root(self) -> Option<PathBuf> {
        (self == Self::V7).then(|| self.prefix().join("root"))
    }

    /// Has `lib` and `include/hsa`; 5.2.3 also has `bin/rocminfo`.
    pub fn prefix(self) -> PathBuf {
        let prefix = repository().join(format!(".cache/rocm-{}", self.version()));
        prefix
            .canonicalize()
            .unwrap_or_else(|_| panic!("{} is missing: run `cargo xtask setup`", prefix.display()))
    }

    fn hip_library(self) -> &'static str {
        match self {
            Self::V5 => "libamdhip64.so.5",
            Self::V6 => "libamdhip64.so.6",
            Self::V7 => "libamdhip64.so.7",
        }
    }

    /// Builds a workload for these GPUs. The executable has the workload's name.
    pub fn program(self, name: &str, gfx: &[&str]) -> PathBuf {
        let mut gfx = gfx.to_vec();
        gfx.sort_unstable();
        gfx.dedup();
        let mut candidates = ["c", "cpp", "hip"]
            .iter()
            .map(|suffix| sources().join(format!("{name}.{suffix}")));
        let source = candidates
            .find(|path| path.exists())
            .unwrap_or_else(|| panic!("tests/workloads has no {name}"));
        match source.extension().is_some_and(|suffix| suffix == "hip") {
            true => self.hip_program(name, &source, &gfx),
            false => self.hsa_program(name, &source, &gfx),
        }
    }

    fn hsa_program(self, name: &str, source: &Path, gfx: &[&str]) -> PathBuf {
        for kernels in directive(source, "kernels")
            .iter()
            .map(String::as_str)
            .chain(["basic"])
        {
            for gfx in gfx {
                code_object(
                    &sources().join(format!("kernels/{kernels}.hip")),
                    gfx,
                    "hsa",
                );
            }
        }
        let is_c = source.extension().is_some_and(|suffix| suffix == "c");
        // The newest headers declare the most, and one executable runs on every runtime.
        cached(&format!("hsa/{name}"), source, |output| {
            let mut compiler = Command::new(if is_c { "gcc" } else { "g++" });
            compiler.args([
                "-O2",
                "-g",
                "-Wall",
                "-pthread",
                "-D_GNU_SOURCE",
                "-isystem",
            ]);
            compiler
                .arg(Self::V7.prefix().join("include"))
                .arg(source)
                .arg("-o")
                .arg(output);
            compiler.args(directive(source, "flags"));
            let oldest = match directive(source, "rocm").first().map(String::as_str) {
                Some("7") => Self::V7,
                Some("6") => Self::V6,
                _ => Self::V5,
            };
            run(oldest.link(&mut compiler, "libhsa-runtime64.so.1"));
        })
    }

    fn hip_program(self, name: &str, source: &Path, gfx: &[&str]) -> PathBuf {
        let path = format!("hip-{}-{}/{name}", self.version(), gfx.join("-"));
        cached(&path, source, |output| {
            let bundle = output.with_extension("hipfb");
            let objects: Vec<_> = gfx
                .iter()
                .map(|gfx| (*gfx, code_object(source, gfx, "hip")))
                .collect();
            fs::write(&bundle, fat_binary(&objects)).expect("the target directory is writable");
            let object = output.with_extension("o");
            let mut compiler = hip_compiler(Command::new("clang-19"), source, &object);
            compiler.args(["-c", "-g", "-gdwarf-4", "-fPIC", "--cuda-host-only"]);
            run(compiler
                .args(["-Xclang", "-fcuda-include-gpubinary", "-Xclang"])
                .arg(bundle));
            let mut linker = Command::new("g++");
            linker
                .arg("-pthread")
                .arg(object)
                .arg("-o")
                .arg(output)
                .args(directive(source, "flags"));
            run(self.link(&mut linker, self.hip_library()));
        })
    }

    fn link<'a>(self, linker: &'a mut Command, library: &str) -> &'a mut Command {
        linker.arg("-Wl,--as-needed,--allow-shlib-undefined");
        linker.arg(self.prefix().join("lib").join(library))
    }
}

fn sources() -> PathBuf {
    repository().join("tests/workloads")
}

/// Only the clang in the root of 7.2.4 is new enough for every GPU.
fn device_clang() -> Command {
    let mut clang = Command::new("clang-22");
    clang.env(root::VARIABLE, Rocm::V7.root().expect("it has one"));
    enter_root(&mut clang);
    clang
}

fn hip_compiler(mut clang: Command, source: &Path, output: &Path) -> Command {
    clang.args([
        "-x",
        "hip",
        "-O2",
        "-Wall",
        "-nogpuinc",
        "-nogpulib",
        "-mcode-object-version=4",
    ]);
    clang.arg(source).arg("-o").arg(output);
    clang
}

fn code_object(source: &Path, gfx: &str, directory: &str) -> PathBuf {
    let name = source.file_stem().unwrap_or_default().display();
    cached(
        &format!("{directory}/{name}.{gfx}.hsaco"),
        source,
        |output| {
            let device = [
                "--cuda-device-only",
                "--no-gpu-bundle-output",
                &format!("--offload-arch={gfx}"),
            ];
            let flags = directive(source, "device-flags");
            run(hip_compiler(device_clang(), source, output)
                .args(device)
                .args(flags));
        },
    )
}

/// In the format of clang-offload-bundler, with the empty host entry that HIP expects.
fn fat_binary(objects: &[(&str, PathBuf)]) -> Vec<u8> {
    const PAGE_BYTES: usize = 4096;
    let read = |(gfx, path): &(&str, PathBuf)| {
        (
            format!("hipv4-amdgcn-amd-amdhsa--{gfx}"),
            fs::read(path).expect("it was just built"),
        )
    };
    let host = ("host-x86_64-unknown-linux".to_owned(), Vec::new());
    let mut header = b"__CLANG_OFFLOAD_BUNDLE__".to_vec();
    header.extend((objects.len() + 1).to_le_bytes());
    let mut bundle = vec![0; PAGE_BYTES];
    for (id, object) in [host].into_iter().chain(objects.iter().map(read)) {
        header.extend(
            [bundle.len(), object.len(), id.len()]
                .map(usize::to_le_bytes)
                .as_flattened(),
        );
        header.extend(id.as_bytes());
        bundle.extend(object);
        bundle.resize(bundle.len().next_multiple_of(PAGE_BYTES), 0);
    }
    bundle[..header.len()].copy_from_slice(&header);
    bundle
}

/// The words after each `// NAME:` in a source.
fn directive(source: &Path, name: &str) -> Vec<String> {
    let (text, prefix) = (read(source), format!("// {name}:"));
    let lines = text.lines().filter_map(|line| line.strip_prefix(&prefix));
    lines
        .flat_map(str::split_whitespace)
        .map(str::to_owned)
        .collect()
}

/// Builds `target/workloads/PATH` unless it was made from this very source.
fn cached(path: &str, source: &Path, build: impl FnOnce(&Path)) -> PathBuf {
    let output = repository().join("target/workloads").join(path);
    let stamp = output.with_added_extension("stamp");
    let open = || {
        fs::create_dir_all(output.parent().unwrap_or(&output))?;
        let lock = File::options().append(true).create(true).open(&stamp)?;
        lock.lock().map(|()| lock)
    };
    let lock = open().expect("the target directory is writable");
    let mut hasher = DefaultHasher::new();
    include_str!("build.rs").hash(&mut hasher);
    hash_with_includes(source, &mut hasher);
    let version = hasher.finish().to_string();
    if read(&stamp) != version || !output.exists() {
        build(&output);
        fs::write(&stamp, version).expect("the target directory is writable");
    }
    // Closing is not enough while another test is between fork and exec.
    lock.unlock().expect("it is locked");
    output
}

fn hash_with_includes(source: &Path, hasher: &mut DefaultHasher) {
    let text = read(source);
    text.hash(hasher);
    let includes = text
        .lines()
        .filter_map(|line| line.strip_prefix("#include \"")?.split('"').next());
    for header in includes
        .map(|name| source.with_file_name(name))
        .filter(|path| path.exists())
    {
        hash_with_includes(&header, hasher);
    }
}

fn read(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn run(compiler: &mut Command) {
    let output = compiler
        .output()
        .unwrap_or_else(|error| panic!("{compiler:?}: {error}; run `cargo xtask setup`"));
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{compiler:?}\n{messages}");
    eprint!("{messages}");
}
