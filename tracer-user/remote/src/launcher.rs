//! The command that starts `hsatop stream` on a host. A host's name is always one whole argument,
//! or part of one, and no shell of ours reads it.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};

use hsatop_event::hostlist::HostList;

/// In a `--via` command, where the host's name goes.
const PLACEHOLDER: &str = "{}";

#[derive(Clone, Debug)]
enum Carrier {
    /// None: the host is this one.
    Local,
    Ssh,
    /// With the job's id.
    Slurm(String),
    Words(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Launcher {
    carrier: Carrier,
    /// Ends in `stream`.
    remote: Vec<String>,
}

fn words(option: &str, text: &str) -> Result<Vec<String>> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words.with_context(|| format!("{option} takes a command, with each of its quotes closed"))
}

impl Launcher {
    pub fn local() -> Result<Self> {
        Ok(Self {
            carrier: Carrier::Local,
            ..Self::new(None, None, None)?
        })
    }

    /// By `via` if that is given, else within `job`, else by ssh. By default the hosts are taken to
    /// have hsatop where this one does.
    pub fn new(
        via: Option<&str>,
        job: Option<&SlurmJob>,
        remote_command: Option<&str>,
    ) -> Result<Self> {
        let mut remote = match remote_command {
            Some(text) => words("--remote-command", text)?,
            None => vec![std::env::current_exe()?.to_string_lossy().into_owned()],
        };
        remote.push("stream".to_owned());
        let carrier = match (via, job) {
            (Some(text), _) => Carrier::Words(words("--via", text)?),
            (None, Some(job)) => Carrier::Slurm(job.id.clone()),
            (None, None) => Carrier::Ssh,
        };
        Ok(Self { carrier, remote })
    }

    pub(crate) fn command(&self, host: &str) -> Result<Command> {
        let owned = |words: &[&str]| Vec::from_iter(words.iter().map(|&it| it.to_owned()));
        let mut remote = self.remote.clone();
        let carrier = match &self.carrier {
            Carrier::Local => Vec::new(),
            Carrier::Ssh => {
                // The host's shell reads it.
                remote = vec![shlex::try_join(remote.iter().map(String::as_str))?];
                owned(&[
                    "ssh",
                    "-T",
                    "-oBatchMode=yes",
                    "-oConnectTimeout=15",
                    "--",
                    host,
                ])
            }
            Carrier::Slurm(job) => owned(&[
                "srun",
                &format!("--jobid={job}"),
                &format!("--nodelist={host}"),
                "--nodes=1",
                "--ntasks=1",
                "--overlap",
                "--job-name=hsatop",
                "--mpi=none",
                "--cpu-bind=none",
                "--quiet",
            ]),
            Carrier::Words(words) => {
                let has_place = words.iter().any(|it| it.contains(PLACEHOLDER));
                let filled = words.iter().map(|it| it.replace(PLACEHOLDER, host));
                filled
                    .chain((!has_place).then(|| host.to_owned()))
                    .collect()
            }
        };
        let all = [carrier, remote].concat();
        let mut command = Command::new(&all[0]);
        command.args(&all[1..]);
        Ok(command)
    }
}

#[derive(Clone, Debug)]
pub struct SlurmJob {
    /// As its processes have it, which for one of an array is not what its user calls it.
    pub id: String,
    pub hosts: HostList,
}

impl SlurmJob {
    pub fn look_up(name: &str) -> Result<Self> {
        let is_id = name.starts_with(|it: char| it.is_ascii_digit())
            && name
                .chars()
                .all(|it| it.is_ascii_digit() || "_+".contains(it));
        ensure!(
            is_id,
            "{name:?} is no Slurm job's id: give one such as 4711, as `squeue` lists them"
        );
        let mut squeue = Command::new("squeue");
        squeue.args([
            "--noheader",
            "--states=RUNNING",
            "--format=%A %N",
            &format!("--jobs={name}"),
        ]);
        let listed = (squeue.stdin(Stdio::null()).output()).context(
            "cannot run squeue: use --slurm-job where Slurm's commands are, or give --hosts",
        )?;
        let (text, complaint) = (
            String::from_utf8_lossy(&listed.stdout),
            String::from_utf8_lossy(&listed.stderr),
        );
        match Vec::from_iter(text.lines().filter_map(|line| line.trim().split_once(' ')))[..] {
            [(id, hosts)] => Ok(Self {
                id: id.to_owned(),
                hosts: hosts
                    .parse()
                    .map_err(|why| anyhow!("the hosts of Slurm job {name}: {why}"))?,
            }),
            [] => bail!(
                "Slurm job {name} is not running: `squeue` lists those that are\n{}",
                complaint.trim()
            ),
            _ => {
                bail!("Slurm job {name} has several parts: name one, such as {name}_0 or {name}+0")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(via: Option<&str>) -> Vec<String> {
        let launcher = Launcher::new(via, None, Some("sudo '/my tools/hsatop'")).unwrap();
        let command = launcher.command("n1").unwrap();
        let words = command
            .get_args()
            .map(|it| it.to_string_lossy().into_owned());
        words.collect()
    }

    #[test]
    fn the_host_goes_in_its_place_or_after_the_carrier() {
        let remote = ["sudo", "/my tools/hsatop", "stream"];
        assert_eq!(
            words(Some("kubectl exec -i pod/{} --")),
            [&["exec", "-i", "pod/n1", "--"], &remote[..]].concat()
        );
        assert_eq!(
            words(Some("rsh -l me")),
            [&["-l", "me", "n1"], &remote[..]].concat()
        );
        assert_eq!(
            words(None)[3..],
            ["--", "n1", "sudo '/my tools/hsatop' stream"]
        );
    }
}
