//! Hosts that are namespaces, each with a simulated machine, a real sshd and a real slurmd.
//!
//! The test itself is the login node. Its network namespace holds a bridge to the hosts, and
//! nothing else, so no server here can be reached from outside.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use gpusim_machine::FABRIC_VARIABLE;

use crate::{Launch, Machine, Process, Rocm, repository, root, wait_until};

/// On each host, that host's machine.
const MACHINE: &str = "/run/machine";
const SETTINGS: &str = "/run/cluster";

const SET_UP_LOGIN_NODE: &str = r#"
    hostname login
    mount -t tmpfs -o mode=755 run /run
    mkdir -p /run/machine /run/sshd /run/cluster/.ssh && cd /run/cluster
    ip link set lo up
    ip link add bridge0 type bridge && ip address add 10.17.0.100/24 dev bridge0
    ip link set bridge0 up
    printf '127.0.0.1 localhost\n10.17.0.100 login\n' > hosts
    printf 'root:*:0:0::/run/cluster:/bin/sh\nsshd:*:100:100::/:/bin/false\n' > passwd
    echo 'root:*:::::::' > shadow
    for file in hosts passwd shadow; do mount --bind $file /etc/$file; done
    ssh-keygen -q -t ed25519 -N '' -f host_key
    ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
    cp .ssh/id_ed25519.pub .ssh/authorized_keys
    echo "* $(cat host_key.pub)" > .ssh/known_hosts
"#;

/// Takes the host's name and number, its machine, and the command that then runs as its pid 1.
/// The hosts' pids are kept apart, so that a test can name a process by its pid alone.
const BOOT_HOST: &str = r#"
    hostname "$1"
    echo "${2}000" > /proc/sys/kernel/ns_last_pid
    mount --bind "$3" /run/machine
    shift 3 && exec "$@"
"#;

/// Takes the host's name and number, and the pid of a process in its network namespace.
const CONNECT_HOST: &str = r#"
    echo "10.17.0.$2 $1" >> /etc/hosts
    ip link add "to-$1" type veth peer name eth0 netns "$3"
    ip link set "to-$1" master bridge0 up
    nsenter -t "$3" -n sh -ec "ip address add 10.17.0.$2/24 dev eth0; ip link set eth0 up; ip link set lo up"
"#;

pub struct Cluster {
    _servers: Vec<Process>,
    pub hosts: Vec<Host>,
}

pub struct Host {
    pub name: &'static str,
    /// It is in the host's namespaces, but for that of pids, where its child is.
    holder: Process,
    pub machine: Machine,
}

fn prefix() -> PathBuf {
    let prefix = repository().join(".cache/cluster/usr");
    assert!(prefix.exists(), "run `cargo xtask setup`");
    prefix
}

fn plugins() -> PathBuf {
    prefix().join("lib/x86_64-linux-gnu/slurm-wlm")
}

fn shell(script: &str, arguments: &[&str]) {
    let mut shell = Cluster::command("sh");
    shell.args(["-ec", script, "sh"]).args(arguments);
    shell.run().success();
}

impl Host {
    fn boot(name: &'static str, number: &str, gfx: &[&str]) -> Self {
        let machine = Machine::new(Rocm::V7, gfx);
        machine.name_processes_by_their_own_pids();
        let rocm_root = Rocm::V7.root().expect("it has one");
        let mut init = root::builder(&rocm_root);
        let directory = machine.root().display().to_string();
        let namespaces = [
            "unshare",
            "--net",
            "--uts",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ];
        let boot = ["sh", "-ec", BOOT_HOST, "sh", name, number, &directory];
        let mut holder = init
            .arg(MACHINE)
            .under(&[&namespaces[..], &boot].concat())
            .start();
        assert_eq!(holder.line(), "ready");
        shell(CONNECT_HOST, &[name, number, &holder.pid_text()]);
        Self {
            name,
            holder,
            machine,
        }
    }

    /// The command on this host. It enters the runtime's root if it is a workload.
    pub fn run(&self, command: &Command) -> Command {
        let holder = self.holder.pid_text();
        let pids = format!("--pid=/proc/{holder}/ns/pid_for_children");
        let mut wrapper = vec!["nsenter", "-t", &holder, "--net", "--uts", "--mount", &pids];
        if root::of(command).is_some() {
            wrapper.extend(["nsenter", "-t", "1", "--mount"]);
        }
        let mut command = command.under(&wrapper);
        command.in_root(None);
        command
    }

    pub fn set_link(&self, is_up: bool) {
        let state = if is_up { "up" } else { "down" };
        shell("ip link set to-$1 $2", &[self.name, state]);
    }

    fn start_sshd(&self) -> Process {
        let mut sshd = Command::new(prefix().join("sbin/sshd"));
        sshd.args(["-D", "-e", "-f", "/dev/null", "-oPidFile=none"])
            .arg(format!("-oHostKey={SETTINGS}/host_key"))
            .arg(format!(
                "-oSetEnv=HSATOP_SYSFS_ROOT={MACHINE}/sys HSATOP_DEV_ROOT={MACHINE}/dev"
            ));
        let mut sshd = self.run(&sshd).start();
        sshd.wait_for_stderr("Server listening on 0.0.0.0");
        sshd
    }
}

impl Cluster {
    /// To be called within [`isolated`](crate::isolated). Each host has these GPUs.
    pub fn new(names: &[&'static str], gfx: &[&str]) -> Self {
        crate::isolate::leave_network();
        shell(SET_UP_LOGIN_NODE, &[]);
        let boot =
            |(number, name): (u32, &&'static str)| Host::boot(name, &number.to_string(), gfx);
        let hosts: Vec<_> = (1..).zip(names).map(boot).collect();
        Self {
            _servers: hosts.iter().map(Host::start_sshd).collect(),
            hosts,
        }
    }

    /// Any program on the login node, where Slurm's commands are.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let path = env::var("PATH").unwrap_or_default();
        let mut command = Command::new(program);
        command
            .env(
                "PATH",
                format!(
                    "{}:{}:{path}:/usr/sbin",
                    prefix().join("bin").display(),
                    crate::hsatop_path().with_file_name("").display()
                ),
            )
            .env("LD_LIBRARY_PATH", plugins())
            .env("SLURM_CONF", format!("{SETTINGS}/slurm.conf"))
            .env("HSATOP_SYSFS_ROOT", format!("{MACHINE}/sys"))
            .env("HSATOP_DEV_ROOT", format!("{MACHINE}/dev"));
        command
    }

    pub fn hsatop(&self, arguments: &[&str]) -> Command {
        let mut hsatop = Self::command(crate::hsatop_path());
        hsatop.args(arguments);
        hsatop
    }

    /// A path that the login node and every host share.
    pub fn file(&self, name: &str) -> String {
        self.hosts[0].machine.file(name)
    }

    pub fn start_slurm(&mut self) {
        let names = Vec::from_iter(self.hosts.iter().map(|host| host.name)).join(",");
        let (plugins, sbin) = (plugins(), prefix().join("sbin"));
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=login\nSlurmUser=root\nPluginDir={}\n\
             AuthType=auth/none\nCredType=cred/none\nProctrackType=proctrack/linuxproc\n\
             TaskPlugin=task/none\nSelectType=select/cons_tres\nMailProg=/bin/true\n\
             SlurmdParameters=config_overrides\nMessageTimeout=60\n\
             StateSaveLocation={SETTINGS}/state\nSlurmdSpoolDir={SETTINGS}/spool-%n\n\
             SlurmctldPidFile={SETTINGS}/login.pid\nSlurmdPidFile={SETTINGS}/%n.pid\n\
             NodeName={names} CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n",
            plugins.display()
        );
        fs::write(format!("{SETTINGS}/slurm.conf"), settings).expect("it is ours");
        let mut controller = Self::command(sbin.join("slurmctld-wlm"))
            .args(["-D", "-i"])
            .start();
        controller.wait_for_stderr("Running as primary controller");
        self._servers.push(controller);
        for host in &self.hosts {
            let mut slurmd = Self::command(sbin.join("slurmd-wlm"));
            slurmd.args(["-D", "-d"]).arg(sbin.join("slurmstepd-wlm"));
            let mut slurmd = host.run(&slurmd).start();
            slurmd.wait_for_stderr("started on");
            self._servers.push(slurmd);
        }
        wait_until("Slurm's nodes", || {
            let states = Self::command("sinfo")
                .args(["--noheader", "--format=%t"])
                .run();
            states.stdout == "idle\n"
        });
    }

    /// The words that run a workload of the first host's on whichever host Slurm picks.
    pub fn task(&self, workload: &Command) -> Vec<String> {
        let own = self.hosts[0].machine.root().display().to_string();
        let on_any_host = |(name, value): (&OsStr, Option<&OsStr>)| {
            let value = value?.to_str()?.replace(&own, MACHINE);
            Some(format!("{}={value}", name.display()))
        };
        let program = [workload.get_program()]
            .into_iter()
            .chain(workload.get_args());
        (["nsenter", "-t", "1", "--mount", "env"]
            .map(String::from)
            .into_iter())
        .chain(workload.get_envs().filter_map(on_any_host))
        .chain([format!("{FABRIC_VARIABLE}={own}")])
        .chain(program.map(|word| word.display().to_string()))
        .collect()
    }
}
