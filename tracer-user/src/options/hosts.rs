//! The options that turn a command on other hosts.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::command::WrongUsage;
use hsatop_event::hostlist::HostList;
use hsatop_remote::protocol::StreamRequest;
use hsatop_remote::{HostsConfig, Launcher, SlurmJob};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Many hosts")]
#[command(group = clap::ArgGroup::new("others").multiple(true))]
pub struct HostArgs {
    /// Work on these hosts, by ssh: such as a,b or 'node[01-64]'
    #[arg(long, value_name = "HOSTS", group = "others")]
    hosts: Option<HostList>,

    /// Work on the hosts and the processes of this Slurm job, by srun
    #[arg(long, value_name = "ID", group = "others")]
    slurm_job: Option<String>,

    /// Reach each host by this command, such as 'kubectl exec -i {} --'. The host goes in place of
    /// {}, or else after it
    #[arg(long, value_name = "COMMAND", requires = "others")]
    via: Option<String>,

    /// What runs hsatop on a host, such as 'sudo hsatop' [default: this program's path]
    #[arg(long, value_name = "COMMAND", requires = "others")]
    remote_command: Option<String>,
}

impl HostArgs {
    /// `None` if no host was named.
    pub fn config(&self, interval: Duration) -> Result<Option<HostsConfig>> {
        let job = self
            .slurm_job
            .as_deref()
            .map(SlurmJob::look_up)
            .transpose()?;
        let Some(hosts) = self.hosts.as_ref().or(job.as_ref().map(|job| &job.hosts)) else {
            return Ok(None);
        };
        let launcher = Launcher::new(
            self.via.as_deref(),
            job.as_ref(),
            self.remote_command.as_deref(),
        );
        let launcher = launcher.map_err(|error| WrongUsage(format!("{error:#}")))?;
        let mut config = config(hosts.names().to_vec(), launcher, interval)?;
        config.request.slurm_job = job.map(|job| job.id);
        Ok(Some(config))
    }

    /// The hosts that were named, or else this one.
    pub fn config_or_local(&self, interval: Duration) -> Result<HostsConfig> {
        if let Some(config) = self.config(interval)? {
            return Ok(config);
        }
        let name = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        Ok(HostsConfig {
            are_named: false,
            ..config(vec![name], Launcher::local()?, interval)?
        })
    }
}

fn config(names: Vec<String>, launcher: Launcher, interval: Duration) -> Result<HostsConfig> {
    let arguments = std::env::args_os().map(|it| it.into_string().ok());
    let arguments = arguments.collect::<Option<_>>();
    Ok(HostsConfig {
        names,
        are_named: true,
        launcher,
        request: StreamRequest {
            arguments: arguments
                .context("an argument is not UTF-8, as those for other hosts must be")?,
            ..StreamRequest::default()
        },
        interval,
        files: None,
    })
}
