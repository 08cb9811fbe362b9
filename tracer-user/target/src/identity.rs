//! Who a process is: its user, its container, its job and its launcher.
//!
//! The environment and the command line are the process's own word, and serve only as labels.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use procfs::process::Stat;
use rustix::process::Uid;

use crate::Target;
use hsatop_event::{Ancestor, Identity, SECOND_NS, mask_secrets};
use hsatop_system::accounts::Account;

const MAX_ANCESTORS: usize = 32;
const MAX_COMMAND_BYTES: usize = 16 << 10;
const MAX_LABEL_CHARS: usize = 128;

/// Innermost launcher first: `torchrun` under `srun` gives all of a node one `SLURM_PROCID`.
const RANK_VARIABLES: [&str; 10] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "HOROVOD_RANK",
    "LOCAL_RANK",
    "FLUX_TASK_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

/// For each launcher, the innermost first: its name, and the variables that tell its jobs apart.
const JOB_VARIABLES: [(&str, &[&str]); 5] = [
    ("torch", &["MASTER_ADDR", "MASTER_PORT"]),
    ("pmix", &["PMIX_NAMESPACE"]),
    ("flux", &["FLUX_JOB_ID"]),
    ("pals", &["PALS_APID"]),
    ("slurm", &["SLURM_JOB_ID", "SLURM_STEP_ID"]),
];

/// Whatever cannot be read, for lack of rights or because the process is gone, is left empty.
pub fn identify(target: &Target) -> Identity {
    let read = |name| target.read_proc(name).unwrap_or_default();
    let (status, cgroups) = (target.status().unwrap_or_default(), read("cgroup"));
    // With its main thread gone, a process shows its memory only under another thread.
    let thread = target.live_thread().unwrap_or(target.pid());
    let environ = read(&format!("task/{thread}/environ"));
    let cmdline = target.read_proc(&format!("task/{thread}/cmdline"));
    let environment = Environment::parse(&environ);
    let stat = target.stat();
    let uid = status.numbers("Uid").next();
    let inner_pid = status.numbers("NSpid").skip(1).last();
    let command = command(&cmdline.unwrap_or_default());
    let in_title = command.first().and_then(|title| vllm_rank(title));
    let (rank, rank_source) = (in_title.map(|rank| (rank, "title")).or(environment.rank())).unzip();
    Identity {
        command,
        user: uid.and_then(user_name),
        uid,
        started_ns: stat
            .as_ref()
            .map(|stat| stat.starttime.saturating_mul(TICK_NS)),
        inner_pid,
        container: container_of_cgroup(&cgroups)
            .or_else(|| environment.label(&["APPTAINER_NAME", "SINGULARITY_NAME"]))
            .or_else(|| inner_pid.and_then(|_| pid_namespace(target))),
        pod: pod(&cgroups, &environment),
        slurm_job: slurm_job_of_cgroup(&cgroups)
            .or_else(|| environment.label(&["SLURM_JOB_ID", "SLURM_JOBID"])),
        job: environment.job(),
        rank,
        rank_source: rank_source.map(str::to_owned),
        ancestors: ancestors(stat.as_ref().map_or(0, |stat| stat.ppid as u32)),
        comm: stat.map(|stat| stat.comm).unwrap_or_default(),
    }
}

/// Whether a variable had this value when the process started.
pub fn has_variable(target: &Target, name: &str, value: &str) -> bool {
    let environ = target.read_proc("environ").unwrap_or_default();
    Environment::parse(&environ).0.get(name) == Some(&value)
}

/// `USER_HZ` is 100 on x86-64, however Linux was configured.
pub const TICK_NS: u64 = SECOND_NS / 100;

struct Environment<'a>(HashMap<&'a str, &'a str>);

impl<'a> Environment<'a> {
    fn parse(environ: &'a str) -> Self {
        // `getenv` takes the first of two definitions.
        let entries = environ.rsplit('\0');
        Self(entries.filter_map(|entry| entry.split_once('=')).collect())
    }

    /// The first of these variables that has a value.
    fn label(&self, names: &[&str]) -> Option<String> {
        let mut values = names.iter().filter_map(|name| self.0.get(name));
        let value = values.find(|value| !value.is_empty())?;
        Some(value.chars().take(MAX_LABEL_CHARS).collect())
    }

    /// With the variable that gave it.
    fn rank(&self) -> Option<(u32, &'static str)> {
        let rank = |name| Some((self.0.get(name)?.trim().parse().ok()?, name));
        RANK_VARIABLES.into_iter().find_map(rank)
    }

    /// `torch:node01:29500` or `slurm:4711:0`.
    fn job(&self) -> Option<String> {
        JOB_VARIABLES.into_iter().find_map(|(launcher, names)| {
            let values: Option<Vec<_>> = names.iter().map(|name| self.label(&[name])).collect();
            Some(format!("{launcher}:{}", values?.join(":")))
        })
    }
}

/// vLLM gives its workers titles such as `VLLM::Worker_TP3`. With more kinds of parallelism than one,
/// a title has several numbers, and only RCCL can tell the rank.
fn vllm_rank(title: &str) -> Option<u32> {
    let part = title.trim_end().strip_prefix("VLLM::Worker_")?;
    let number = part.trim_start_matches(|letter: char| letter.is_ascii_uppercase());
    number.parse().ok()
}

fn command(cmdline: &str) -> Vec<String> {
    let words = |text: &str, max_bytes| -> Vec<String> {
        // A process that rewrites its title pads it with zeros.
        let kept = text[..text.floor_char_boundary(max_bytes)].trim_end_matches('\0');
        kept.split_terminator('\0').map(str::to_owned).collect()
    };
    // Masked before the last cut, which could take away what gives a secret away.
    let masked = mask_secrets(&words(cmdline, 2 * MAX_COMMAND_BYTES));
    words(&masked.join("\0"), MAX_COMMAND_BYTES)
}

/// Cached, as a lookup may go to a directory server.
fn user_name(uid: u32) -> Option<String> {
    static NAMES: Mutex<BTreeMap<u32, Option<String>>> = Mutex::new(BTreeMap::new());
    if let Some(known) = NAMES.lock().ok()?.get(&uid) {
        return known.clone();
    }
    // Not under the lock, so that a look-up that hangs holds up no other thread.
    let account = Account::of(Uid::from_raw_unchecked(uid));
    let name = account.map(|account| account.name.to_string_lossy().into_owned());
    NAMES.lock().ok()?.insert(uid, name.clone());
    name
}

fn ancestors(mut pid: u32) -> Vec<Ancestor> {
    let mut ancestors = Vec::new();
    while ancestors.len() < MAX_ANCESTORS
        && let Some(Stat { comm, ppid, .. }) =
            Target::open(pid).ok().as_ref().and_then(Target::stat)
    {
        ancestors.push(Ancestor { pid, comm });
        pid = ppid as u32;
    }
    ancestors
}

/// The name of last resort for a container that no known engine made.
fn pid_namespace(target: &Target) -> Option<String> {
    let link = target.read_link("ns/pid").ok()?;
    let inode = link.to_str()?.strip_prefix("pid:[")?.strip_suffix(']')?;
    Some(format!("pidns-{inode}"))
}

/// The directory names in all of a process's control group paths, innermost first.
fn cgroup_names(cgroups: &str) -> impl Iterator<Item = &str> {
    let paths = cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2));
    paths.flat_map(|path| path.rsplit('/'))
}

/// Docker, Podman, containerd and CRI-O name a group for the container's id, which `docker ps`
/// cuts to twelve digits. LXC and systemd-nspawn use the container's name.
fn container_of_cgroup(cgroups: &str) -> Option<String> {
    cgroup_names(cgroups).find_map(|name| {
        let stem = name.strip_suffix(".scope").unwrap_or(name);
        let id = stem.rsplit(['-', ':']).next()?;
        if id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Some(id[..12].to_owned());
        }
        let machine = || name.strip_prefix("machine-")?.strip_suffix(".scope");
        let named = name.strip_prefix("lxc.payload.").or_else(machine)?;
        Some(named.replace("\\x2d", "-"))
    })
}

/// A pod's name is its host name; its control group has only its uid.
fn pod(cgroups: &str, environment: &Environment) -> Option<String> {
    let uid = cgroup_names(cgroups).find_map(|name| {
        let stem = name.split('.').next()?;
        let uid = stem.rsplit_once("pod")?.1;
        (cgroups.contains("kubepods") && uid.len() >= 32).then(|| uid.replace('_', "-"))
    });
    let in_pod = uid.is_some() || environment.0.contains_key("KUBERNETES_SERVICE_HOST");
    let name = environment.label(&["POD_NAME", "HOSTNAME"]);
    name.filter(|_| in_pod).or(uid)
}

fn slurm_job_of_cgroup(cgroups: &str) -> Option<String> {
    let job = cgroup_names(cgroups).find_map(|name| name.strip_prefix("job_"))?;
    (cgroups.contains("slurm") && job.parse::<u64>().is_ok()).then(|| job.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    const ID: &str = "3f4a9c01be77d2aa3f4a9c01be77d2aa3f4a9c01be77d2aa3f4a9c01be77d2aa";

    #[test]
    fn names_the_containers_of_each_engine() {
        for path in [
            format!("0::/system.slice/docker-{ID}.scope"),
            format!("12:pids:/docker/{ID}\n0::/"),
            format!("0::/machine.slice/libpod-{ID}.scope/container"),
            format!("0::/system.slice/containerd.service/kubepods.slice:cri-containerd:{ID}"),
        ] {
            assert_eq!(container_of_cgroup(&path).unwrap(), "3f4a9c01be77");
        }
        assert_eq!(container_of_cgroup("0::/lxc.payload.box/a").unwrap(), "box");
        assert_eq!(container_of_cgroup("0::/user.slice/session-3.scope"), None);
    }

    #[test]
    fn a_pod_goes_by_its_name_or_else_its_uid() {
        let uid = "0b1c2d3e_aaaa_bbbb_cccc_0123456789ab";
        let cgroups = format!("0::/kubepods.slice/kubepods-burstable-pod{uid}.slice/crio-{ID}");
        let named = Environment::parse("HOSTNAME=vllm-0\0");
        assert_eq!(pod(&cgroups, &named).unwrap(), "vllm-0");
        let unnamed = pod(&cgroups, &Environment::parse(""));
        assert_eq!(unnamed.unwrap(), uid.replace('_', "-"));
        assert_eq!(pod("0::/", &named), None);
    }

    #[test]
    fn finds_the_slurm_job_and_the_innermost_rank() {
        let cgroups = "0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0";
        assert_eq!(slurm_job_of_cgroup(cgroups).unwrap(), "4711");
        let rank = |environ| Environment::parse(environ).rank().map(|it| it.0);
        assert_eq!(rank("SLURM_PROCID=0\0RANK=5\0RANK=6\0"), Some(5));
        assert_eq!(rank("RANK=-1\0PMI_RANK=2\0"), Some(2));
        assert_eq!(rank("SLURM_PROCID=0\0FLUX_TASK_RANK=3\0"), Some(3));
        assert_eq!(rank("PALS_RANKID=4\0"), Some(4));
    }

    #[test]
    fn a_job_goes_by_its_innermost_launcher() {
        let job = |environ: &str| Environment::parse(environ).job();
        let step = "SLURM_JOB_ID=4711\0SLURM_STEP_ID=2\0";
        assert_eq!(job(step).unwrap(), "slurm:4711:2");
        let torchrun = format!("{step}MASTER_ADDR=a\0MASTER_PORT=29500\0");
        assert_eq!(job(&torchrun).unwrap(), "torch:a:29500");
        // A batch script may start any number of programs that have nothing to do with each other.
        assert_eq!(job("SLURM_JOB_ID=4711\0"), None);
    }

    #[test]
    fn a_worker_of_vllm_has_its_rank_in_its_title() {
        assert_eq!(vllm_rank("VLLM::Worker_TP3   "), Some(3));
        assert_eq!(vllm_rank("VLLM::Worker_PP1_TP3"), None);
        assert_eq!(vllm_rank("VLLM::EngineCore"), None);
    }

    #[test]
    fn identifies_this_process() {
        let identity = identify(&Target::open(std::process::id()).unwrap());
        assert_eq!(identity.command, std::env::args().collect::<Vec<_>>());
        assert_eq!(identity.uid, Some(rustix::process::getuid().as_raw()));
        let parent = std::os::unix::process::parent_id();
        assert_eq!(identity.ancestors[0].pid, parent);
        assert!(identity.started_ns.unwrap() <= hsatop_system::clock::now_ns());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn labels_of_any_text_are_bounded(text in "(0::|/|kubepods|pod|job_|slurm|=|\0|.){0,200}") {
            container_of_cgroup(&text);
            slurm_job_of_cgroup(&text);
            pod(&text, &Environment::parse(&text));
            let kept = command(&text.repeat(200)).concat();
            prop_assert!(kept.len() <= MAX_COMMAND_BYTES);
        }
    }
}
