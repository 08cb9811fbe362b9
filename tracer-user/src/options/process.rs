//! A process as its user names it.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail};

use crate::command::WrongUsage;
use hsatop_event::{Identity, Pid};
use hsatop_target::discovery;

#[derive(Clone, Debug)]
pub enum ProcessChoice {
    Pid(Pid),
    Name(String),
}

impl FromStr for ProcessChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self::Name(text.to_owned()));
        }
        let pid = text.parse::<i32>().ok().filter(|&pid| pid > 0);
        pid.map(|pid| Self::Pid(pid.unsigned_abs()))
            .ok_or("give a process's name, or a pid from 1")
    }
}

impl ProcessChoice {
    pub fn all_pids(choices: Vec<Self>) -> Result<Vec<Pid>> {
        let each: Result<Vec<_>> = choices.into_iter().map(Self::pids).collect();
        Ok(each?.concat())
    }

    /// A name stands for every process that has it and has the runtime loaded.
    fn pids(self) -> Result<Vec<Pid>> {
        let name = match self {
            Self::Pid(pid) => return Ok(vec![pid]),
            Self::Name(name) => name,
        };
        let users = discovery::runtime_users();
        let named = users
            .iter()
            .filter(|(_, identity)| is_called(identity, &name));
        let pids: Vec<_> = named.map(|it| *it.0).collect();
        if pids.is_empty() {
            let listed = users
                .iter()
                .take(10)
                .map(|(pid, it)| format!("{pid} ({})", it.comm));
            let others = match listed.collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => "None that does is in view.".to_owned(),
                some => format!("These do: {some}."),
            };
            // A misspelt command arrives here as a name.
            let hint = crate::cli::command_like(&name)
                .map(|command| format!(" For the command, type `hsatop {command}`."))
                .unwrap_or_default();
            bail!(WrongUsage(format!(
                "no process called {name} uses the HSA runtime. {others}{hint}"
            )));
        }
        Ok(pids)
    }
}

/// By the name that Linux keeps, by its program, or by the script that an interpreter runs.
fn is_called(identity: &Identity, name: &str) -> bool {
    let mut words = identity
        .command
        .iter()
        .filter(|it| !it.starts_with('-'))
        .take(2);
    identity.comm == name || words.any(|it| Path::new(it).file_name() == Some(name.as_ref()))
}
