//! The race between a starting process and its probes, and children that never map the runtime.

use e2e::{isolated, json};

use super::*;

const INIT: &str = "hsa_init";

fn until_end(hsatop: &mut Process, pid: u32) -> Value {
    hsatop.process_until(pid, "its end", |it| it["exit"].is_object())
}

fn stop(hsatop: &mut Process) {
    hsatop.signal(libc::SIGSTOP);
    let stat = format!("/proc/{}/stat", hsatop.pid());
    wait_until("it to stop", || {
        fs::read_to_string(&stat).unwrap().contains(") T ")
    });
}

#[test]
fn a_hip_job_is_counted_from_its_first_call_or_says_so() {
    isolated(|| {
        let machine = machine();
        let program = machine.program("hip_basic").display().to_string();
        let held = Recorder::start(&machine, &["--", &program, "sleep ms=0"]).wait();
        let whole = counts(&processes(held.snapshot())[0]);
        let mut hsatop = live(&machine, &[]);
        let mut seen = 0;
        // How often the probes win the race is for the benchmarks to say.
        wait_until("five jobs to be counted whole", || {
            let mut app = machine.start("hip_basic");
            app.finish().success();
            let traced = until_end(&mut hsatop, app.pid());
            if was_seen_from_the_start(&traced) {
                assert_eq!(counts(&traced), whole);
                seen += 1;
            }
            seen == 5
        });
    });
}

#[test]
fn an_hsa_init_that_began_before_the_probes_is_counted() {
    isolated(|| {
        let machine = machine();
        let mut hsatop = live(&machine, &[]);
        let topology = machine.kfd_file("topology/system_properties");
        let mut stall = machine.workload("stall");
        stall.arg(machine.root().join("sys").join(topology));
        let mut stall = stall.arg("0").ready();
        stop(&mut hsatop);
        let mut app = machine.workload("host_calls").start();
        assert_eq!(stall.json()["step"], "holding");
        hsatop.signal(libc::SIGCONT);
        hsatop.process_until(app.pid(), "its probes", |it| {
            it["coverage"]["calls"] == true
        });
        drop(stall);
        app.finish().success();
        let traced = until_end(&mut hsatop, app.pid());
        assert!(was_seen_from_the_start(&traced));
        let calls = &traced["calls"][INIT];
        assert_eq!(json!([calls["count"], calls["timed"]]), json!([1, 0]));
    });
}

#[test]
fn a_second_hsa_init_is_not_taken_for_the_first() {
    let machine = machine();
    let mut app = machine.workload("late_loader");
    let mut app = app.env("LIBRARY", machine.runtime()).ready();
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    stop(&mut hsatop);
    app.step("load");
    app.step("init");
    hsatop.signal(libc::SIGCONT);
    hsatop.process_until(app.pid(), "its probes", |it| {
        it["coverage"]["calls"] == true
    });
    app.step("init");
    let traced = hsatop.process_until(app.pid(), "its call", |it| it["calls"][INIT]["timed"] == 1);
    assert!(!was_seen_from_the_start(&traced));
}

fn fork(parent: &mut Process, step: &str) -> u32 {
    number(&parent.step(step)["child"]) as u32
}

fn release(child: u32) {
    let mut kill = std::process::Command::new("kill");
    kill.args(["-USR1", &child.to_string()]).run().success();
}

#[test]
fn a_child_forked_before_hsa_init_is_probed() {
    isolated(|| {
        let machine = machine();
        let mut parent = machine.start("forker");
        let earlier = fork(&mut parent, "child init=1");
        let mut hsatop = live(&machine, &[]);
        let later = fork(&mut parent, "child init=1");
        for child in [earlier, later] {
            hsatop.process_until(child, "its probes", |it| it["coverage"]["calls"] == true);
            release(child);
            let traced = until_end(&mut hsatop, child);
            assert_eq!(counts(&traced)[INIT], 1);
            assert_eq!(traced["coverage"]["from_start"], child == later);
        }
    });
}

#[test]
fn a_child_forked_after_hsa_init_costs_no_probes_and_its_calls_are_unknown() {
    let machine = machine();
    let mut parent = machine.start("forker");
    parent.step("init");
    let earlier = fork(&mut parent, "child");
    let mut hsatop = live(&machine, &["-p", &parent.pid_text()]);
    let later = fork(&mut parent, "child");
    hsatop.process_until(later, "the child", |_| true);
    assert!(breakpoints(&machine, parent.pid()) > 200);
    assert_eq!(breakpoints(&machine, earlier), 0);
    for child in [earlier, later] {
        let listed = hsatop.process_until(child, "its rates", |it| it["rates"]["cpu"].is_number());
        assert_eq!(listed["coverage"]["calls"], false);
        assert_eq!(listed["rates"]["calls_per_second"], Value::Null);
        release(child);
        assert_eq!(until_end(&mut hsatop, child)["losses"], json!({}));
    }
}
