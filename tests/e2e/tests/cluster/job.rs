//! Four ranks of the real RCCL, two on each of two hosts.

use e2e::{Cluster, Launch, Process, number};

pub const RANKS: usize = 4;

pub struct Job {
    srun: Process,
    pub id: String,
    pub pids: [u32; RANKS],
    unanswered: usize,
}

impl Job {
    pub fn start(cluster: &Cluster) -> Self {
        let mut rank = cluster.hosts[0].machine.rccl();
        rank.env("NCCL_SOCKET_IFNAME", "eth0");
        let mut srun = Cluster::command("srun");
        srun.args(["--nodes=2", "--ntasks-per-node=2", "--wait=0", "--chdir=/"])
            .args(cluster.task(&rank));
        let (mut srun, mut pids) = (srun.start(), [0; RANKS]);
        for _ in 0..RANKS {
            let ready = answer(&mut srun);
            pids[number(&ready["rank"]) as usize] = number(&ready["pid"]) as u32;
        }
        let listed = Cluster::command("squeue")
            .args(["--noheader", "--format=%A"])
            .run();
        Self {
            srun,
            id: listed.success().stdout.trim().to_owned(),
            pids,
            unanswered: 0,
        }
    }

    /// As the workload takes it: `0,1,3 all_reduce sync`.
    pub fn send(&mut self, line: &str) {
        self.srun.send(line);
        self.unanswered += RANKS;
    }

    /// Waits until no more than so many answers are lacking.
    pub fn await_all_but(&mut self, lacking: usize) {
        while self.unanswered > lacking {
            answer(&mut self.srun);
            self.unanswered -= 1;
        }
    }

    pub fn run(&mut self, line: &str) {
        self.send(line);
        self.await_all_but(0);
    }
}

/// RCCL prints to standard output too.
fn answer(srun: &mut Process) -> e2e::Value {
    let mut lines = std::iter::repeat_with(|| srun.line());
    let answer = lines.find_map(|line| serde_json::from_str(&line).ok());
    answer.expect("the lines never end")
}
