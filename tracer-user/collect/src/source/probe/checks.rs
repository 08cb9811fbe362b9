//! What Linux offers for watching, found by trying it.

use rustix::thread::{CapabilitySet, capabilities};

use super::WatchConfig;
use super::files::ParsedFiles;
use super::probes::{LoadedPrograms, Probes};

#[derive(Clone, Debug)]
pub struct FeatureCheck {
    pub name: &'static str,
    pub ok: bool,
    /// Without it, no call is traced.
    pub required: bool,
    /// What was found; after a failure, also what is lost and the cure.
    pub detail: String,
}

/// It probes hsatop itself, and no other process.
pub fn checks() -> Vec<FeatureCheck> {
    let config = WatchConfig {
        pids: vec![std::process::id()],
        ..WatchConfig::default()
    };
    let probes = match LoadedPrograms::load(&config) {
        Ok(programs) => Probes::new(programs, ParsedFiles::default(), &config),
        Err(error) => {
            return vec![FeatureCheck {
                name: "uprobes",
                ok: false,
                required: true,
                detail: refusal(&error),
            }];
        }
    };
    let optional = |name, ok, found: &str, lost: &str| {
        let detail = if ok { found } else { lost }.to_owned();
        FeatureCheck {
            name,
            ok,
            required: false,
            detail,
        }
    };
    let costs = probes.placement.costs;
    let cost = |is_emulated| hsatop_event::text::duration(costs.of_timed_call(is_emulated));
    let checks = vec![
        FeatureCheck {
            name: "uprobes",
            ok: true,
            required: true,
            detail: format!(
                "a timed call costs {} behind the API table, {} on an export",
                cost(true),
                cost(false)
            ),
        },
        optional(
            "multi-uprobe links",
            !probes.placement.lacks_multi_links(),
            "every function is counted",
            "only lifecycle and memory calls are counted by default; Linux 6.10 has them",
        ),
        optional(
            "library loads",
            probes.bpf.reports_mappings(),
            "a process is seen as it loads the runtime",
            "processes are found by scanning, so short-lived ones may be missed; perf_event_open was refused: see kernel.perf_event_paranoid and any seccomp filter",
        ),
    ];
    probes.unload();
    checks
}

pub(super) fn is_unprivileged() -> bool {
    let has = |wanted| capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted));
    !(has(CapabilitySet::SYS_ADMIN) || has(CapabilitySet::BPF | CapabilitySet::PERFMON))
}

fn refusal(error: &anyhow::Error) -> String {
    if is_unprivileged() {
        return "loading eBPF programs takes privilege: use sudo, or give hsatop CAP_BPF and CAP_PERFMON".to_owned();
    }
    format!(
        "{error:#}; hsatop needs Linux 5.15 with BTF and uprobes, and in a container, a privileged one"
    )
}
