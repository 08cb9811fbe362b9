//! The licences of what is compiled into the binary, which have to travel with it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

pub const FILE: &str = "THIRD-PARTY-NOTICES";
pub const RULE: &str = "========================================";
const STANDARD_LIBRARY_FILE: &str = "THIRD-PARTY-NOTICES-rust.html";
/// Others' work that crates carry, and the files with its terms. SQLite is in the public domain.
const BUNDLED: [(&str, &str); 3] = [
    ("libbpf-sys", "libbpf/LICENSE.BSD-2-Clause"),
    ("regex-syntax", "src/unicode_tables/LICENSE-UNICODE"),
    ("zstd-sys", "zstd/LICENSE"),
];

pub fn write(sh: &Shell, directory: &Path) -> Result<()> {
    let mut notices = format!(
        "hsatop contains these crates, the C libraries libbpf, SQLite and Zstandard, and Rust's\n\
         standard library, whose notices are in {STANDARD_LIBRARY_FILE}.\n\
         Where there is a choice of licences, the GPL and the LGPL are not taken.\n\n"
    );
    let mut users_of_text = BTreeMap::<String, Vec<String>>::new();
    for package in linked_crates(sh)? {
        writeln!(notices, "{}", credit(&package))?;
        for file in licence_files(sh, &package)? {
            let users = users_of_text.entry(sh.read_file(file)?).or_default();
            users.push(field(&package, "name").to_owned());
        }
    }
    for (text, users) in users_of_text {
        let users = users.join(", ");
        writeln!(
            notices,
            "\n{RULE}{RULE}\nFrom {users}:\n\n{}",
            text.trim_end()
        )?;
    }
    sh.write_file(directory.join(FILE), notices)?;

    let rust = PathBuf::from(cmd!(sh, "rustc --print sysroot").quiet().read()?);
    sh.copy_file(
        rust.join("share/doc/rust/COPYRIGHT-library.html"),
        directory.join(STANDARD_LIBRARY_FILE),
    )
    .context("this toolchain lacks the standard library's notices: use one from rustup")
}

/// Their entries in `cargo metadata`, which alone cannot tell what is linked.
fn linked_crates(sh: &Shell) -> Result<Vec<Value>> {
    let tree = cmd!(
        sh,
        "cargo tree --locked -p hsatop -p inject-lib -p tracer-ebpf --edges normal,no-proc-macro --prefix none"
    );
    let tree = tree.quiet().read()?;
    let metadata = cmd!(
        sh,
        "cargo metadata --locked --format-version 1 --filter-platform host-tuple"
    );
    let mut metadata: Value = serde_json::from_str(&metadata.quiet().read()?)?;
    let mut packages: Vec<Value> = serde_json::from_value(metadata["packages"].take())?;
    packages.retain(|package| {
        let name = format!("{} v{}", field(package, "name"), field(package, "version"));
        let is_ours = package["source"].is_null();
        !is_ours && tree.lines().any(|line| line == name)
    });
    Ok(packages)
}

fn credit(package: &Value) -> String {
    let [name, version, licence, home] =
        ["name", "version", "license", "repository"].map(|name| field(package, name));
    let authors = package["authors"].as_array().into_iter().flatten();
    let authors = authors.filter_map(Value::as_str);
    let lines = authors.chain([home]).filter(|line| !line.is_empty());
    lines.fold(format!("{name} {version}: {licence}"), |credit, line| {
        credit + "\n    " + line
    })
}

fn licence_files(sh: &Shell, package: &Value) -> Result<Vec<PathBuf>> {
    let source = Path::new(field(package, "manifest_path")).with_file_name("");
    let mut files = sh.read_dir(&source)?;
    files.retain(|path| {
        let name = path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_uppercase();
        let is_notice = ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"]
            .iter()
            .any(|stem| name.contains(stem));
        // It covers procfs's documentation, none of which is compiled in.
        let is_for_manual = name == "COPYRIGHT.TXT" && field(package, "name").starts_with("procfs");
        is_notice && !is_for_manual && !name.contains("GPL") && path.is_file()
    });
    let bundled = BUNDLED.iter().filter(|(name, _)| package["name"] == *name);
    files.extend(bundled.map(|(_, file)| source.join(file)));
    Ok(files)
}

fn field<'a>(package: &'a Value, name: &str) -> &'a str {
    package[name].as_str().unwrap_or_default()
}
