//! The watching thread.

use std::sync::mpsc::TryRecvError;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Inbox, Request, Shared, WatchConfig};
use crate::clock::now_ns;
use crate::source::process::Roster;
use crate::target::Target as Process;

pub(super) struct Worker {
    roster: Roster,
    shared: Shared,
}

impl Worker {
    pub(super) fn start(config: WatchConfig, shared: Shared) -> Result<Self> {
        let mut worker = Self {
            roster: Roster::new(&config.pids)?,
            shared,
        };
        worker.scan();
        Ok(worker)
    }

    pub(super) fn run(mut self, inbox: &Inbox) {
        loop {
            let timeout = Timespec {
                tv_sec: 0,
                tv_nsec: 200_000_000,
            };
            let _ = poll(
                &mut [PollFd::new(&inbox.bell, PollFlags::IN)],
                Some(&timeout),
            );
            let _ = inbox.bell.read();
            self.scan();
            loop {
                match inbox.requests.try_recv() {
                    Ok((Request::Finish, _)) | Err(TryRecvError::Disconnected) => return,
                    Ok(_) => {}
                    Err(TryRecvError::Empty) => break,
                }
            }
        }
    }

    fn scan(&mut self) {
        let mut events = Vec::new();
        for (pid, status) in self.roster.ended() {
            events.extend(self.roster.remove(pid, status, now_ns()));
        }
        for pid in self.roster.scan() {
            if let Ok(process) = Process::open(pid)
                && let Ok(mappings) = process.mappings()
            {
                let runtimes = self.roster.runtimes_of(&process, &mappings);
                self.roster
                    .update(&process, runtimes, now_ns(), &mut events);
            }
        }
        let mut exchange = self.shared.lock();
        exchange.events.append(&mut events);
        exchange.targets = Some(self.roster.targets());
        exchange.over = !self.roster.is_live();
    }
}
