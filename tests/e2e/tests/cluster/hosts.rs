//! Hosts that fail, and the others.

use std::fs;

use e2e::{Cluster, Host, Launch, Process, Value, json, number};

use crate::{assert_has, diagnose, host};

fn start_on(host: &Host) -> (Process, u64) {
    let mut app = host.run(&host.machine.workload("hsa_basic")).start();
    let pid = number(&app.json()["pid"]);
    app.step("open");
    (app, pid)
}

fn process(frame: &Value, pid: u64) -> &Value {
    let mut processes = frame["processes"].as_array().unwrap().iter();
    processes
        .find(|it| it["pid"] == pid)
        .unwrap_or(&Value::Null)
}

#[test]
fn a_host_that_is_cut_off_is_unseen_while_the_rest_stay_live() {
    e2e::isolated(|| {
        let cluster = Cluster::new(&["a", "b"], &["gfx90a"]);
        let [(mut on_a, pid_a), (mut on_b, pid_b)] = [0, 1].map(|it| start_on(&cluster.hosts[it]));
        let mut hsatop = cluster
            .hsatop(&["--json", "-d", "0.2", "--attach", "--hosts", "a,b"])
            .start();
        hsatop.json_until("both to be attached", |frame| {
            [pid_a, pid_b].map(|pid| process(frame, pid)["attached"] == true) == [true; 2]
        });

        cluster.hosts[1].set_link(false);
        let frame = hsatop.json_until("b to be unseen", |frame| {
            !host(frame, "b")["unseen"].is_null()
        });
        assert_has(&host(&frame, "b")["unseen"], &["fallen silent"]);
        assert_eq!(frame["findings"], json!([]));
        for app in [&mut on_a, &mut on_b] {
            app.step("single n=70 ns=1000 sync=1");
        }
        let frame = hsatop.json_until("a's kernels", |frame| {
            process(frame, pid_a)["dispatches"] == 70
        });
        // Its old figures would pass for today's.
        assert_eq!(process(&frame, pid_b), &Value::Null);

        cluster.hosts[1].set_link(true);
        hsatop.json_until("b's kernels", |frame| {
            process(frame, pid_b)["dispatches"] == 70
        });
        hsatop.interrupt().success();
        for app in [&mut on_a, &mut on_b] {
            app.step("single n=10 sync=1");
            app.finish().success();
        }
    });
}

#[test]
fn hosts_that_are_silent_broken_or_garbled_block_nothing() {
    e2e::isolated(|| {
        let cluster = Cluster::new(&["a"], &["gfx90a"]);
        let (mut app, pid) = start_on(&cluster.hosts[0]);
        app.step("hang wait=0");
        let carrier = cluster.file("carrier");
        let script = r#"case $1 in
            a) echo Welcome; exec ssh "$@";;
            silent) exec sleep 600;;
            noisy) exec yes;;
            *) printf 'no \033[31mroute' >&2;;
        esac"#;
        fs::write(&carrier, script).unwrap();
        let via = format!("sh {carrier}");
        let hosts = ["--hosts", "a,silent,noisy,gone[1-3]", "--via", &via];
        let mut hsatop = cluster
            .hsatop(&["--batch", "-d", "0.2", "--stall-after", "1"])
            .args(hosts)
            .start();
        let mut lacking = vec![
            "has not answered yet",
            "not this hsatop's stream",
            "gone[1-3]",
            r"no \u{1b}[31mroute",
            "stalled",
        ];
        e2e::wait_until("each host's state", || {
            let line = hsatop.line();
            lacking.retain(|it| !line.contains(it));
            lacking.is_empty()
        });
        hsatop.interrupt().success();

        let frame = diagnose(&cluster, &["--hosts", "a,noisy,gone1", "--via", &via]);
        assert_eq!(process(&frame, pid)["findings"][0]["kind"], "stalled");
        let none = cluster
            .hsatop(&["diagnose", "--hosts", "gone1", "--via", &via])
            .run();
        assert_eq!(none.code(), Some(1));
        assert_has(&none.stderr.into(), &["no host is in view", "gone1"]);
    });
}

#[test]
fn a_hosts_name_is_never_shell_text_or_an_option() {
    for name in [
        "a;reboot",
        "$(id)",
        "-oProxyCommand=id",
        "a|b",
        "../a",
        "a[1-99999]",
        "a[2-1]",
    ] {
        let ran = e2e::hsatop(["diagnose", "--via", "false", &format!("--hosts={name}")]).run();
        assert_eq!(ran.code(), Some(2), "{ran:?}");
    }
}
