//! The memory of `hsatop serve` while processes come and go.

use e2e::prometheus::{address_after, get};
use e2e::{Launch, Process};

use super::bed::Bed;
use super::table::{Target, row};
use super::usage::status_bytes;

/// Each half has more than it remembers.
const PROCESSES: usize = 640;
const TOGETHER: usize = 8;

pub fn under_churn(bed: &Bed) {
    // The memory that an attached job shares with hsatop counts as resident in both.
    let sampled = ["--attach", "--timing", "sampled"];
    for (options, target) in [(&[][..], Target::AtMost(64.0)), (&sampled, Target::None)] {
        let mut command = bed.hsatop(&["serve", "--listen", "127.0.0.1:0"]);
        let mut hsatop = command.args(options).start();
        let address = address_after(&mut hsatop, "serving http://");
        // One long run takes the place of rounds.
        let halves = [(); 2].map(|()| {
            for _ in 0..PROCESSES / TOGETHER / 2 {
                let start = |()| bed.workload("hsa_basic").start();
                let mut apps: [Process; TOGETHER] = [(); _].map(start);
                apps.iter_mut()
                    .for_each(|it| it.send("single n=300 every=1000000"));
                apps.iter_mut().for_each(|it| drop(it.finish().success()));
                get(&address, "/metrics");
            }
            status_bytes(&hsatop.pid_text(), "VmHWM:") / 1e6
        });
        let command = [&["serve"], options].concat().join(" ");
        let name = format!("`{command}`, after {PROCESSES} processes: peak resident memory");
        row(&name, " MB", target, &[halves], |it| it[1]);
        let name = "… of that after half as many";
        row(name, "×", Target::None, &[halves], |it| it[1] / it[0]);
    }
}
