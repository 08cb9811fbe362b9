//! Builds the eBPF programs and inject-lib, which the binary embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use hsatop_prerequisites::{BPF_TARGET, bpf_linker, old_glibc, rust_source};

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Beside the profiles' directories, so that build, test and clippy share the work. A target
    // directory elsewhere may serve other checkouts too, which must not take each other's results.
    let is_ours = |shared: &&Path| root.canonicalize().is_ok_and(|it| shared.starts_with(it));
    let shared = out_dir.ancestors().nth(4).filter(is_ours);
    let target_dir = shared.unwrap_or(&out_dir).join("embedded");

    for input in ["Cargo.toml", "tracer-common", "tracer-ebpf", "inject-lib"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    println!("cargo::rerun-if-env-changed=HSATOP_TOOLS");
    let ebpf = build_ebpf(&root, &target_dir);
    println!("cargo::rustc-env=HSATOP_EBPF={}", ebpf.display());
    let library = build_inject_lib(&root, &target_dir);
    println!("cargo::rustc-env=HSATOP_INJECT_LIB={}", library.display());
}

fn build_ebpf(root: &Path, target_dir: &Path) -> PathBuf {
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];
    let mut cargo = cargo_build(root, target_dir, "tracer-ebpf", "ebpf", BPF_TARGET);
    // No toolchain ships `core` for BPF, and building it is not yet stable.
    cargo.env("RUSTC_BOOTSTRAP", "1").arg("-Zbuild-std=core");
    if let Some(linker) = bpf_linker() {
        flags.push(format!("-Clinker={}", linker.display()));
    }
    if let Some(source) = rust_source() {
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    }
    run(
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
        "the eBPF programs",
    );
    target_dir.join(BPF_TARGET).join("ebpf/tracer-ebpf")
}

fn build_inject_lib(root: &Path, target_dir: &Path) -> PathBuf {
    const TARGET: &str = "x86_64-unknown-linux-gnu";
    // The tests get the library that ships: how much of a target's stack it takes rests on the
    // optimiser's choices.
    const PROFILE: &str = "guest";
    // Its hooks may be on a target's stack at any time, so it is never unloaded.
    let mut flags = vec!["-Clink-arg=-Wl,-z,nodelete".to_owned()];
    match old_glibc() {
        Some(sysroot) => {
            let sysroot = sysroot.display();
            flags.push(format!("-Clink-arg=--sysroot={sysroot}"));
            flags.push(format!("-L{sysroot}/usr/lib64"));
        }
        None => println!(
            "cargo::warning=inject-lib will load only in targets whose glibc is as new as this \
             machine's; `cargo xtask build` links it for glibc 2.28"
        ),
    }
    let mut cargo = cargo_build(root, target_dir, "inject-lib", PROFILE, TARGET);
    run(
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
        "inject-lib",
    );
    target_dir
        .join(TARGET)
        .join(PROFILE)
        .join("libhsatop_inject.so")
}

fn cargo_build(
    root: &Path,
    target_dir: &Path,
    package: &str,
    profile: &str,
    target: &str,
) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo
        .current_dir(root)
        .args([
            "build",
            "--package",
            package,
            "--profile",
            profile,
            "--target",
            target,
        ])
        .arg("--target-dir")
        .arg(target_dir)
        // Under clippy, this would lint rather than build.
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo
}

fn run(cargo: &mut Command, what: &str) {
    let status = cargo.status().expect("cargo can be started");
    assert!(status.success(), "could not build {what}");
}
