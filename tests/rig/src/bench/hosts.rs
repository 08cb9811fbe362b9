//! The viewer of many hosts, on recordings of eight real ranks that are played as each host.

use std::time::{Duration, Instant};
use std::{fs, thread};

use e2e::{Launch, Process, Terminal};

use super::bed::Bed;
use super::table::{Target, row};
use super::usage::{cpu_percent, status_bytes};

const RANKS: u32 = 8;
const HOSTS: [u32; 2] = [16, 128];
const CULPRIT: usize = 5;

struct Viewing {
    verdict_s: f64,
    cpu_percent: f64,
    peak_mb: f64,
}

pub fn many_hosts(bed: &Bed) {
    let files = record_hang(&bed.another());
    let rounds = bed.each_round(|_| HOSTS.map(|hosts| view(bed, &files, hosts)));
    let most = f64::from(HOSTS[1] / HOSTS[0]);
    let name = format!(
        "TUI, {} hosts of {RANKS} ranks: from its start to the verdict",
        HOSTS[1]
    );
    row(&name, " s", Target::AtMost(10.0), &rounds, |it| {
        it[1].verdict_s
    });
    row(
        "… share of a core",
        "%",
        Target::AtMost(50.0),
        &rounds,
        |it| it[1].cpu_percent,
    );
    let name = format!("… of that for {} hosts", HOSTS[0]);
    row(&name, "×", Target::AtMost(most), &rounds, |it| {
        it[1].cpu_percent / it[0].cpu_percent
    });
    row(
        "… peak resident memory",
        " MB",
        Target::AtMost(500.0),
        &rounds,
        |it| it[1].peak_mb,
    );
    row(&name, "×", Target::AtMost(most), &rounds, |it| {
        it[1].peak_mb / it[0].peak_mb
    });
}

/// The recordings of a host with a rank that has not entered, and of one on which all wait.
fn record_hang(bed: &Bed) -> [Vec<u8>; 2] {
    let start = |rank| bed.prepared(bed.machine.rccl_rank(rank, RANKS)).start();
    let mut ranks: Vec<Process> = (0..RANKS).map(start).collect();
    let await_all = |ranks: &mut [Process], step: &str| {
        for rank in ranks {
            while !rank.line().contains(step) {}
        }
    };
    await_all(&mut ranks, "ready");
    let pid = ranks[CULPRIT].pid();
    let mut run = |line: &str| {
        ranks.iter_mut().for_each(|rank| rank.send(line));
        await_all(&mut ranks, line);
    };
    let record = || {
        let file = bed.machine.file("host.hsatop");
        let mut hsatop = bed.hsatop(&["record", "--force", "--duration", "30", "-o", &file]);
        hsatop.run().success();
        fs::read(file).expect("it was just written")
    };
    run("all all_reduce sync");
    run("0,1,2,3,4,6,7 all_reduce");
    let with_culprit = record();
    bed.machine.set_delay(pid, Duration::from_secs(3600));
    run("5 all_reduce");
    [with_culprit, record()]
}

fn view(bed: &Bed, recordings: &[Vec<u8>; 2], hosts: u32) -> Viewing {
    let [odd, usual] = ["odd", "usual"].map(|name| bed.machine.file(name));
    for (path, bytes) in [&odd, &usual].into_iter().zip(recordings) {
        fs::write(path, bytes).expect("the machine's directory is writable");
    }
    let player = e2e::hsatop_path().with_file_name("examples/replay_host");
    let via = format!(
        "sh -c 'f={usual}; [ $0 = n9 ] && f={odd}; exec {} $f ${{0#n}} {hosts}'",
        player.display()
    );
    let names = format!("n[0-{}]", hosts - 1);
    let start = Instant::now();
    let terminal = Terminal::open(&e2e::hsatop(["--hosts", &names, "--via", &via]), 200, 50);
    let verdict = format!(
        "Rank 77 on node n9 has not entered all-reduce 2, which {} ranks have waited in",
        hosts * RANKS - 1
    );
    terminal.wait_for(&verdict);
    let (verdict_s, pid) = (start.elapsed().as_secs_f64(), terminal.variable("pane_pid"));
    thread::sleep(Duration::from_secs(1));
    Viewing {
        verdict_s,
        cpu_percent: cpu_percent(&pid, Duration::from_secs(10)),
        peak_mb: status_bytes(&pid, "VmHWM:") / 1e6,
    }
}
