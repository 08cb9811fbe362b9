//! Where ROCm installs its definitions.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use hsatop_target::{Target, with_deadline};

/// Ten times ROCm's largest.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The sets of files that one ROCm may have, the newest format first.
const FORMATS: [&[&str]; 5] = [
    &["config.yaml"],
    &["counter_defs.yaml"],
    &["basic_counters.xml", "derived_counters.xml"],
    &["gfx_metrics.xml", "metrics.xml"],
    &["metrics.xml"],
];

/// Each file's name, and its text or why that cannot be had.
type Found = Vec<(String, Result<String>)>;

pub fn read(path: &Path) -> Result<String> {
    text_of(File::open(path)?)
}

/// Without what an editor, or copying from a web page, leaves in a file.
pub fn plain(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn text_of(file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is larger than 4 MiB"
    );
    String::from_utf8(bytes)
        .ok()
        .context("it is not UTF-8 text: save it as UTF-8")
}

/// The files of the first ROCm that has any.
pub fn installed(target: Option<&Target>) -> Found {
    let here = |directories: Vec<PathBuf>| search(directories, |path| File::open(path));
    let prefixes = env::var_os("ROCM_PATH").map(PathBuf::from).into_iter();
    let prefixes = prefixes.chain(["/opt/rocm", "/usr"].map(PathBuf::from));
    env::var_os("ROCPROFILER_METRICS_PATH")
        .and_then(|directory| here(vec![directory.into()]))
        .or_else(|| beside_runtime(target?.clone()))
        .or_else(|| here(prefixes.flat_map(|prefix| directories(&prefix)).collect()))
        .unwrap_or_default()
}

fn beside_runtime(target: Target) -> Option<Found> {
    with_deadline(Duration::from_secs(2), move || {
        let mappings = target.mappings().ok()?;
        let is_runtime = |path: &&Path| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libhsa-runtime64"))
        };
        let runtime = mappings
            .iter()
            .map(|mapping| &*mapping.path)
            .find(is_runtime);
        // A launcher has no runtime of its own, but is in the same container as those that do.
        let prefixes = runtime
            .and_then(|path| path.ancestors().nth(2))
            .into_iter()
            .chain([Path::new("/opt/rocm")]);
        search(prefixes.flat_map(directories).collect(), |path| {
            target.open_path(path)
        })
    })?
}

fn directories(prefix: &Path) -> [PathBuf; 2] {
    ["share/rocprofiler-sdk", "lib/rocprofiler"].map(|directory| prefix.join(directory))
}

fn search(directories: Vec<PathBuf>, open: impl Fn(&Path) -> io::Result<File>) -> Option<Found> {
    let load = |path: PathBuf| Some((path.display().to_string(), text_of(open(&path).ok()?)));
    directories.iter().find_map(|directory| {
        FORMATS.iter().find_map(|names| {
            names
                .iter()
                .map(|name| load(directory.join(name)))
                .collect()
        })
    })
}
