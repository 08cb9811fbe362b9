//! Checks that start nothing.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use tracer_common::hsa::aqlprofile::{NAMES, PLACES, SearchPlace};

use super::{Check, CheckStatus};
use hsatop_collect::source::driver::{self, Roots};
use hsatop_collect::source::probe;
use hsatop_system::privileges;
use hsatop_target::discovery;

const WITHOUT_ROOT: &str = "your own processes can be watched and attached; root would add other \
    users' processes and brief ones, allocations, exit statuses, and calls with no attach";

pub fn checks(roots: &Roots) -> Vec<Check> {
    let runtimes = discovery::installed_runtimes();
    let enough = |()| "enough to probe and to read other processes".to_owned();
    let privileged = privileges::check().context(WITHOUT_ROOT);
    let is_privileged = privileged.is_ok();
    let mut checks = vec![
        Check::optional("privileges", privileged.map(enough)),
        Check::required(
            "lockdown",
            lockdown(&read(roots.sysfs_root.join("kernel/security/lockdown"))),
        ),
    ];
    checks.extend(probe::checks().into_iter().map(|feature| Check {
        name: feature.name.to_owned(),
        status: match (feature.ok, feature.required && is_privileged) {
            (true, _) => CheckStatus::Ok,
            (false, false) => CheckStatus::Reduced,
            (false, true) => CheckStatus::Failed,
        },
        detail: feature.detail,
    }));
    checks.extend([
        Check::optional(
            "ptrace policy",
            ptrace_policy(&read("/proc/sys/kernel/yama/ptrace_scope"), is_privileged),
        ),
        Check::optional("driver", gpus(roots)),
        Check::optional("driver events", device(roots)),
        Check::optional("runtimes", list_runtimes(&runtimes)),
        Check::optional("aqlprofile", aqlprofile(&runtimes)),
    ]);
    checks
}

/// A setting that Linux does not have reads as empty.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn lockdown(setting: &str) -> Result<String> {
    ensure!(
        !setting.contains("[confidentiality]"),
        "confidentiality mode keeps eBPF from reading Linux's memory: boot with lockdown=integrity"
    );
    Ok(if setting.contains("[integrity]") {
        "integrity mode, which allows probes"
    } else {
        "off"
    }
    .to_owned())
}

fn ptrace_policy(scope: &str, is_privileged: bool) -> Result<String> {
    match scope.trim() {
        "" | "0" => Ok("unrestricted".to_owned()),
        scope @ ("1" | "2") if is_privileged => {
            Ok(format!("Yama scope {scope}, which allows root to attach"))
        }
        scope @ ("1" | "2") => bail!(
            "Yama scope {scope} lets only root read or attach to a running job: use sudo, set \
             kernel.yama.ptrace_scope to 0, or start jobs with `hsatop record --attach -- COMMAND`"
        ),
        scope => bail!(
            "Yama scope {scope} forbids attaching until the next boot: set \
             kernel.yama.ptrace_scope to 2 or less, or start jobs with \
             `hsatop record --attach -- COMMAND`"
        ),
    }
}

fn gpus(roots: &Roots) -> Result<String> {
    let gpus = driver::topology(roots);
    ensure!(
        !gpus.is_empty(),
        "no clocks, power or memory use, as {}",
        driver::absence_of_gpus(roots)
    );
    let names = gpus
        .iter()
        .map(|gpu| format!("GPU {} {}", gpu.index, gpu.gfx));
    Ok(names.collect::<Vec<_>>().join(", "))
}

fn device(roots: &Roots) -> Result<String> {
    let kfd = roots.dev_root.join("kfd");
    fs::File::open(&kfd).with_context(|| {
        format!(
            "evictions, resets and throttling are reported through {} (in a container, add \
             --device /dev/kfd)",
            kfd.display()
        )
    })?;
    Ok(kfd.display().to_string())
}

fn list_runtimes(runtimes: &[PathBuf]) -> Result<String> {
    ensure!(
        !runtimes.is_empty(),
        "none installed; those in containers and Python wheels are found once a process loads \
         them, but `agents` and --self-test need one: install ROCm, or set LD_LIBRARY_PATH"
    );
    let paths = runtimes.iter().map(|path| path.display().to_string());
    Ok(paths.collect::<Vec<_>>().join(", "))
}

/// The file that the injected library would load, in a process with one of these runtimes and
/// with our environment.
pub(super) fn aqlprofile(runtimes: &[PathBuf]) -> Result<String> {
    let first_in = |directory: PathBuf| {
        let mut files = NAMES.iter().map(|name| directory.join(name));
        files.find(|file| file.is_file())
    };
    let directories = |place| -> Vec<PathBuf> {
        match place {
            SearchPlace::BesideRuntime => {
                Vec::from_iter(runtimes.iter().map(|it| it.with_file_name("")))
            }
            SearchPlace::LibraryPath => discovery::library_path().collect(),
            SearchPlace::Prefix(name) => {
                Vec::from_iter(env::var_os(name).map(|it| Path::new(&it).join("lib")))
            }
            SearchPlace::Directory(path) => vec![path.into()],
        }
    };
    let found = match env::var_os("HSATOP_AQLPROFILE").map(PathBuf::from) {
        Some(file) if file.is_file() => file,
        Some(named) => first_in(named.clone()).with_context(|| {
            format!(
                "not at {}, so no hardware counters: correct or unset HSATOP_AQLPROFILE",
                named.display()
            )
        })?,
        None => PLACES
            .into_iter()
            .flat_map(directories)
            .find_map(first_in)
            .context(
                "not found, so no hardware counters unless a job brings its own: install \
             hsa-amd-aqlprofile, or set HSATOP_AQLPROFILE",
            )?,
    };
    Ok(found.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_strictest_policies_fail() {
        assert!(lockdown("none [integrity] confidentiality\n").is_ok());
        assert!(lockdown("none integrity [confidentiality]\n").is_err());
        assert!(ptrace_policy("2\n", true).is_ok() && ptrace_policy("1\n", false).is_err());
        assert!(
            ptrace_policy("3\n", true)
                .unwrap_err()
                .to_string()
                .contains("ptrace_scope")
        );
    }
}
