//! One job of the real RCCL is taken through each way to hang, as it is slow to start.

use std::fs;
use std::process::Command;
use std::time::Duration;

use e2e::prometheus::{Prometheus, RULES};
use e2e::{Cluster, Launch, Process, Terminal, Value, json, line_with, number, repository};

use crate::job::{Job, RANKS};
use crate::{assert_has, diagnose};

const BY_SSH: [&str; 2] = ["--hosts", "a,b"];

fn line(text: &str) -> String {
    line_with("python/collectives_job.py", text)
}

#[test]
fn each_way_for_a_job_to_hang_is_told_apart_across_hosts() {
    e2e::isolated(|| {
        let mut cluster = Cluster::new(&["a", "b"], &["gfx90a"; 2]);
        cluster.start_slurm();
        let mut job = Job::start(&cluster);
        // The first call of each kind makes connections, for which every rank's host thread waits.
        job.run("all all_reduce all_gather send sync all_reduce@1 all_gather@1 sync@1");

        a_sleeping_rank_is_named_by_every_command(&cluster, &mut job);
        a_healthy_job_raises_nothing(&cluster, &mut job);
        a_late_rank_is_named_with_its_cost(&cluster, &mut job);
        nobody_is_named_when_all_have_entered(&cluster, &mut job);
        nobody_is_named_for_a_lone_receive(&cluster, &mut job);
        a_rank_in_another_communicator_is_a_mismatch(&cluster, &mut job);
        // The job recovers from neither of these.
        another_operation_is_a_mismatch(&cluster, &mut job);
        a_dead_rank_is_named(&cluster, &mut job);
    });
}

fn watch(cluster: &Cluster) -> Process {
    let mut hsatop = cluster.hsatop(&["--json", "-d", "0.3", "--stall-after", "1"]);
    hsatop.args(BY_SSH).start()
}

/// The gravest verdict on a communicator, once it has this cause and these ranks wait.
fn await_verdict(hsatop: &mut Process, cause: &str, waiting: &[u32]) -> Value {
    let frame = hsatop.json_until(cause, |frame| {
        let verdict = &frame["verdict"]["collectives"][0];
        verdict["cause"] == cause && verdict["waiting"] == json!(waiting)
    });
    frame["verdict"]["collectives"][0].clone()
}

fn record(cluster: &Cluster, directory: &str, options: &[&str]) -> Process {
    let mut hsatop = cluster.hsatop(&["record", "-o", directory]);
    hsatop.args(BY_SSH).args(options).start()
}

/// `None` until the files can be read.
fn report(directory: &str) -> Option<Value> {
    let report = e2e::hsatop(["report", "--json", directory]).run();
    report.status.success().then(|| report.json())
}

fn processes(frame: &Value) -> &[Value] {
    frame["processes"].as_array().unwrap()
}

fn a_sleeping_rank_is_named_by_every_command(cluster: &Cluster, job: &mut Job) {
    job.send("0,1,3 all_reduce sync");
    job.await_all_but(3);
    let place = format!(". It is at {} in next_batch.", line("stdin.readline"));
    let sentence = [
        "Rank 2 on node b has not entered all-reduce 2, which 3 ranks have waited in for at least ",
        &place,
    ];
    for hosts in [BY_SSH, ["--slurm-job", &job.id]] {
        let mut diagnose = cluster.hsatop(&["diagnose", "--stall-after", "1"]);
        let said = diagnose.args(hosts).run().success().stdout;
        assert_has(&said.lines().next().into(), &sentence);
    }

    let directory = cluster.file("hung");
    let mut recorder = record(cluster, &directory, &["--stall-after", "1"]);
    e2e::wait_until("the files to have the line", || {
        report(&directory).is_some_and(|it| it["verdict"]["text"].to_string().contains(&place))
            && report(&directory)
                .is_some_and(|it| it["verdict"]["text"].to_string().contains(sentence[0]))
    });
    recorder.interrupt().success();
    let report = report(&directory).unwrap();
    assert_has(&report["verdict"]["text"], &sentence);
    assert!(report["clock_error_ns"].is_u64());
    let member =
        |rank: usize| json!({"host": (["a", "b"][rank / 2]), "pid": job.pids[rank], "rank": rank});
    assert_eq!(
        report["jobs"][0]["members"],
        Value::from_iter((0..RANKS).map(member))
    );

    let stacks = cluster.hsatop(&["stacks", "--slurm-job", &job.id]).run();
    let stacks = stacks.success().stdout.into();
    assert_has(
        &stacks,
        &["Rank 2 on b: thread", "Ranks 0-1, 3 on a,b: 3 threads"],
    );

    let tui = Terminal::open(
        &cluster.hsatop(&["--hosts", "a,b", "--stall-after", "1"]),
        200,
        40,
    );
    tui.wait_for(sentence[0]);
    // The odd host is the first, and so selected.
    tui.wait_until("the culprit's host first", |screen| {
        let mut rows = screen.lines().skip_while(|row| !row.starts_with("│ STATE"));
        rows.nth(1)
            .is_some_and(|row| row.starts_with("│ straggler") && row.contains(" b "))
    });
    tui.press(&["Home", "Enter"]);
    tui.wait_for(&format!("{} python3, rank ", job.pids[2]));
    tui.press(&["q"]);
    assert_eq!(tui.wait_for_exit(), 0);

    prometheus_names_the_rank(cluster, job.pids[2]);
    job.run("2 all_reduce sync");
}

fn prometheus_names_the_rank(cluster: &Cluster, pid: u32) {
    let serve = cluster.hsatop(&["serve", "--listen", "0.0.0.0:9489", "-d", "0.3"]);
    let _servers = Vec::from_iter(cluster.hosts.iter().map(|host| host.run(&serve).start()));
    let (rules, hasty) = (repository().join(RULES), cluster.file("rules.yml"));
    fs::write(
        &hasty,
        fs::read_to_string(rules).unwrap().replace("> 60", "> 2"),
    )
    .unwrap();
    let machine = &cluster.hosts[0].machine;
    let prometheus = Prometheus::scraping(machine, &["a:9489", "b:9489"], hasty.as_ref());
    let alerts = prometheus.query(r#"ALERTS{alertname="RankLags", alertstate="firing"}"#);
    let labels = |alert: &Value| {
        ["instance", "pid", "rank", "operation"].map(|it| alert["metric"][it].clone())
    };
    let named = ["b:9489", &pid.to_string(), "2", "all_reduce"].map(Value::from);
    assert_eq!(Vec::from_iter(alerts.iter().map(labels)), [named]);
}

fn a_healthy_job_raises_nothing(cluster: &Cluster, job: &mut Job) {
    let mut hsatop = cluster
        .hsatop(&["--json", "-d", "0.3", "--hosts", "a,b"])
        .start();
    let mut await_all_reduces = |count: u64| {
        hsatop.json_until("RCCL's counts", |frame| {
            assert_eq!(frame["verdict"]["collectives"], json!([]));
            assert_eq!(frame["findings"], json!([]));
            let has_count = |process: &&Value| {
                let mut communicators = process["communicators"].as_array().into_iter().flatten();
                communicators.any(|it| {
                    it["launched"]["all_reduce"] == count
                        && it["rank"] == process["rank"]
                        && it["size"] == RANKS
                })
            };
            processes(frame).iter().filter(has_count).count() == RANKS
        })
    };
    await_all_reduces(2);
    for _ in 0..5 {
        job.run("all send group replay all_gather compute all_reduce@1 replay sync sync@1");
    }
    // RCCL does not count what a graph launches.
    await_all_reduces(12);
    let mut diagnose = cluster.hsatop(&["diagnose", "--stall-after", "1"]);
    let said = diagnose.args(BY_SSH).run().success().stdout;
    assert!(
        said.starts_with("No alarm has been raised for the 4 processes"),
        "{said}"
    );
}

fn a_late_rank_is_named_with_its_cost(cluster: &Cluster, job: &mut Job) {
    let directory = cluster.file("late");
    let mut recorder = record(cluster, &directory, &["--attach", "--budget", "100"]);
    e2e::wait_until("every rank to be attached", || {
        let is_hooked = |it: &&Value| {
            it["coverage"]["collectives"] == true && it["communicators"][1].is_object()
        };
        report(&directory)
            .is_some_and(|it| processes(&it).iter().filter(is_hooked).count() == RANKS)
    });
    job.run("all train group send sync");
    recorder.interrupt().success();
    let report = report(&directory).unwrap();
    let late = [
        "Rank 3 on node b is the last to enter",
        &line("rccl.ncclAllReduce"),
        "costs the other 3 ranks",
    ];
    assert_has(&report["verdict"]["text"], &late);
    for process in processes(&report) {
        let of_kind = |it: &&Value| it["operation"] == "all_reduce";
        let totals = process["collectives"]
            .as_array()
            .unwrap()
            .iter()
            .find(of_kind)
            .unwrap();
        let sums = ["count", "bytes"].map(|it| number(&totals[it]));
        assert_eq!(sums, [32, 32 * 4096], "{totals}");
        assert!(number(&totals["untimed"]) <= 2, "{totals}");
        let time = &process["communication"];
        assert!(
            number(&time["compute_ns"]) > 0 && time["overlap_ns"] == 0,
            "{time}"
        );
        // A group's two collectives share one kernel's time.
        assert!(number(&time["communication_ns"]) >= number(&totals["total_ns"]));
    }

    for name in ["a", "b"] {
        let (from, to) = (
            format!("{directory}/{name}.hsatop"),
            cluster.file(&format!("{name}.parquet")),
        );
        e2e::hsatop(["export", &from, "-o", &to]).run().success();
    }
    let joined = cluster.file("joined.pq");
    let export = e2e::hsatop(["export", &directory, "--format", "parquet", "-o", &joined]).run();
    assert!(export.success().stderr.contains("on one clock, to within"));
    for files in [cluster.file("*.parquet"), joined] {
        let query = format!(
            "select count(*) as calls, count(distinct host) as hosts, min(sequence) as first, \
             count(distinct sequence) as numbers from read_parquet('{files}') where operation = 'all_reduce'"
        );
        let mut duckdb = Command::new(repository().join(".cache/readers/duckdb_cli/duckdb"));
        let rows = duckdb.args(["-json", "-c", &query]).run().json();
        assert_eq!(
            rows,
            json!([{"calls": 128, "hosts": 2, "first": 13, "numbers": 32}])
        );
    }
}

fn nobody_is_named_when_all_have_entered(cluster: &Cluster, job: &mut Job) {
    let slow_gpu = &cluster.hosts[1].machine;
    slow_gpu.set_delay(job.pids[3], Duration::from_secs(3600));
    job.run("all all_reduce");
    let verdict = await_verdict(&mut watch(cluster), "all_entered", &[0, 1, 2, 3]);
    assert_eq!(verdict["absent"], json!([]));
    assert_has(
        &verdict["text"],
        &["All 4 ranks have entered", "No rank is missing"],
    );
    slow_gpu.set_delay(job.pids[3], Duration::ZERO);
    job.run("all sync");
}

fn nobody_is_named_for_a_lone_receive(cluster: &Cluster, job: &mut Job) {
    job.run("1 send");
    let verdict = await_verdict(&mut watch(cluster), "unknown", &[1]);
    assert_eq!(verdict["absent"], json!([]));
    job.run("0 send");
    job.run("all sync");
}

fn a_rank_in_another_communicator_is_a_mismatch(cluster: &Cluster, job: &mut Job) {
    job.run("0,1,3 all_reduce");
    job.run("2 all_reduce@1");
    let verdict = await_verdict(&mut watch(cluster), "mismatch", &[0, 1, 3]);
    let said = [
        "Rank 2 on node b has not entered all-reduce 46 of communicator",
        "in different orders",
    ];
    assert_has(&verdict["text"], &said);
    job.run("0,1,3 all_reduce@1");
    job.run("2 all_reduce");
    job.run("all sync sync@1");
}

fn another_operation_is_a_mismatch(cluster: &Cluster, job: &mut Job) {
    job.run("0,1,3 all_reduce@1");
    job.run("2 all_gather@1");
    let verdict = await_verdict(&mut watch(cluster), "mismatch", &[0, 1, 3]);
    assert_has(
        &verdict["text"],
        &["Rank 2 on node b has called all-gather 2 in place of all-reduce 8"],
    );
}

fn a_dead_rank_is_named(cluster: &Cluster, job: &mut Job) {
    let mut hsatop = watch(cluster);
    await_verdict(&mut hsatop, "mismatch", &[0, 1, 3]);
    job.run("0,2,3 all_reduce");
    job.send("1 die");
    let verdict = await_verdict(&mut hsatop, "ended", &[0, 2, 3]);
    assert_has(
        &verdict["text"],
        &["Rank 1 on node a has ended, killed by SIGKILL"],
    );
    // With no hsatop there when it died, the rank is still missed.
    let verdict = &diagnose(cluster, &BY_SSH)["verdict"];
    assert_has(
        &verdict["text"],
        &["Rank 1 of communicator", "on node a has ended"],
    );
}
