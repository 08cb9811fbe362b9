//! Times in which the probes are off, or cannot fire.

use std::path::Path;
use std::process::Command;

use e2e::{json, keeper_of, wait_for};

use super::*;

const QUERY: &str = "hsa_agent_get_info";
const DOORBELL: &str = "hsa_signal_store_screlease";

fn on_recent(workload: &str, test: impl Fn(&Machine, Process)) {
    for rocm in Rocm::RECENT {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let app = machine.workload(workload).gpu_options("no-log").ready();
        test(&machine, app);
    }
}

fn is_probed_within(machine: &Machine, pid: u32, offsets: &BTreeSet<u64>) -> bool {
    breakpoint_offsets(machine, pid).any(|offset| offsets.contains(&offset))
}

fn until_notice(hsatop: &mut Process, pid: u32, words: &str) -> Value {
    hsatop.process_until(pid, words, |it| it["notices"].to_string().contains(words))
}

/// Makes 7 calls, and waits until just those have been added.
fn assert_counts_again(hsatop: &mut Process, app: &mut Process, before: &Value) {
    let count = |entry: &Value| entry["calls"][QUERY]["count"].as_u64().unwrap_or(0);
    app.step("query n=7");
    hsatop.process_until(app.pid(), "calls after the repair", |it| {
        count(it) == count(before) + 7 && it["coverage"]["calls"] == true
    });
}

#[test]
fn a_stopped_hsatop_leaves_a_launch_loop_alone_and_then_resumes() {
    for (signal, calls) in [(libc::SIGSTOP, "default"), (libc::SIGTSTP, "all")] {
        on_recent("hsa_basic", |machine, mut app| {
            let pid = app.pid();
            app.step("open");
            let mut hsatop = live(machine, &["--calls", calls, "-p", &app.pid_text()]);
            app.step("single n=10");
            hsatop.process_until(pid, "calls", |it| it["calls"][DOORBELL]["count"].is_u64());
            let all = breakpoints(machine, pid);
            assert!(is_probed(machine, pid, QUERY));

            hsatop.signal_group(signal);
            app.send("single n=-1 ns=100 sync=500");
            wait_until("the probes to come off", || {
                !is_probed(machine, pid, QUERY) && breakpoints(machine, pid) < all / 3
            });
            app.stop();
            let before = counts(&app.step("calls"))[DOORBELL];
            app.step("single n=5000 ns=100 sync=500");
            assert!(is_probed(machine, pid, "hsa_amd_memory_pool_free"));

            hsatop.signal_group(libc::SIGCONT);
            until_notice(&mut hsatop, pid, "hsatop was stopped");
            let traced = hsatop.process_until(pid, "the mark", |it| {
                it["calls"][DOORBELL]["estimated"] == true
            });
            let timed = number(&traced["calls"][DOORBELL]["timed"]);
            assert!(timed <= before, "{timed} of {before} hit a probe");
            assert_eq!(traced["losses"]["probe_outages"], 1);
            app.send("single n=-1 ns=100 sync=500");
            hsatop.process_until(pid, "new calls", |it| {
                number(&it["calls"][DOORBELL]["timed"]) > timed && it["coverage"]["calls"] == true
            });
        });
    }
}

#[test]
fn an_open_window_is_closed_by_a_stop_and_sampling_goes_on_after_it() {
    on_recent("hsa_basic", |machine, mut app| {
        let pid = app.pid();
        let only_doorbell = live(machine, &["--calls", DOORBELL, "-p", &app.pid_text()]);
        let mut store: BTreeSet<u64> = breakpoint_offsets(machine, pid).collect();
        drop(only_doorbell);
        wait_until("its probes to go", || breakpoints(machine, pid) == 0);
        // That leaves the probe behind the table, which only a window has.
        let silent = "hsa_signal_silent_store_screlease";
        let only_silent = live(machine, &["--calls", silent, "-p", &app.pid_text()]);
        store = &store - &breakpoint_offsets(machine, pid).collect();
        drop(only_silent);
        let mut hsatop = live(machine, &["-p", &app.pid_text()]);
        app.send("single n=-1 ns=100 sync=500");
        hsatop.process_until(pid, "sampling", |it| {
            it["calls"][DOORBELL]["estimated"] == true
        });
        app.stop();
        // With no calls to end it, the next window stays open.
        wait_until("a window", || is_probed_within(machine, pid, &store));
        hsatop.signal(libc::SIGSTOP);
        wait_until("it to close", || !is_probed_within(machine, pid, &store));
        hsatop.signal(libc::SIGCONT);
        let traced = until_notice(&mut hsatop, pid, "hsatop was stopped");
        let timed = |entry: &Value| number(&entry["calls"][DOORBELL]["timed"]);
        app.send("single n=-1 ns=100 sync=500");
        hsatop.process_until(pid, "a new window", |it| timed(it) > timed(&traced));
        wait_until("a gap", || !is_probed_within(machine, pid, &store));
    });
}

#[test]
fn a_process_keeps_the_allocations_that_it_makes_during_a_stop_and_is_marked() {
    e2e::isolated(|| {
        let machine = machine();
        let mut hsatop = live(&machine, &[]);
        let mut app = machine.start("host_calls");
        hsatop.process_until(app.pid(), "its probes", |it| {
            it["coverage"]["calls"] == true
        });
        hsatop.signal(libc::SIGSTOP);
        wait_until("the probes to come off", || {
            !is_probed(&machine, app.pid(), QUERY)
        });
        app.step("allocate bytes=4096");
        hsatop.signal(libc::SIGCONT);
        until_notice(&mut hsatop, app.pid(), "hsatop was stopped");
        let traced =
            hsatop.process_until(app.pid(), "memory", |it| it["live_bytes"] == 4096 + 8192);
        assert_eq!(traced["rates"]["waiting"], Value::Null);
        assert_counts_again(&mut hsatop, &mut app, &traced);
    });
}

#[test]
fn a_wait_that_ended_during_a_stop_is_not_joined_to_the_next() {
    let machine = machine();
    let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
    let (pid, wait) = (app.pid(), "hsa_signal_wait_scacquire");
    app.step("open");
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    app.send("single n=1 ns=600000000");
    hsatop.process_until(pid, "its wait", |it| it["calls"][wait]["count"] == 1);
    hsatop.signal(libc::SIGSTOP);
    wait_until("the probes to come off", || !is_probed(&machine, pid, wait));
    app.json();

    hsatop.signal(libc::SIGCONT);
    wait_until("the probes to be back", || is_probed(&machine, pid, wait));
    app.step("single n=1");
    hsatop.process_until(pid, "a second wait", |it| it["calls"][wait]["count"] == 2);
}

#[test]
fn a_recording_that_ends_while_the_probes_do_not_answer_says_so() {
    let machine = machine();
    let app = machine.start("host_calls");
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    let hsatop = recorder.process.pid();
    // hsatop would continue a keeper that a signal had stopped.
    let keeper = keeper_of(hsatop).to_string();
    let _debugger = Command::new("gdb")
        .args(["-q", "-nx", "--readnever", "-p", &keeper])
        .start();
    wait_until("hsatop to wait for its keeper", || {
        let read = |task: &Path, name| fs::read_to_string(task.join(name)).unwrap_or_default();
        let is_held = read(&Path::new("/proc").join(&keeper), "status").contains("tracing stop");
        let mut threads = fs::read_dir(format!("/proc/{hsatop}/task")).unwrap();
        is_held
            && threads.any(|thread| {
                let thread = thread.unwrap().path();
                read(&thread, "comm") == "watch\n"
                    && read(&thread, "syscall").starts_with(&format!("{} ", libc::SYS_ppoll))
            })
    });
    let recording = recorder.stop();
    let says =
        |kind, words| (recording.of_type(kind).iter()).any(|it| it.to_string().contains(words));
    assert!(says("notice", "the probes did not answer") && says("loss", "probe_outages"));
}

#[test]
fn a_killed_keeper_is_replaced_and_none_outlives_hsatop() {
    let machine = machine();
    let mut app = machine.start("host_calls");
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    let kill = ["-KILL".to_owned(), keeper_of(hsatop.pid()).to_string()];
    std::process::Command::new("kill")
        .args(kill)
        .run()
        .success();
    let traced = until_notice(&mut hsatop, app.pid(), "have been put back");
    assert_eq!(traced["losses"]["memory_records"], 1);
    assert_counts_again(&mut hsatop, &mut app, &traced);
    let keeper = format!("/proc/{}/exe", keeper_of(hsatop.pid()));
    hsatop.interrupt().success();
    wait_until("no probe", || breakpoints(&machine, app.pid()) == 0);
    wait_until("the keeper to end", || fs::read_link(&keeper).is_err());
}

#[test]
fn breakpoints_that_went_with_their_pages_are_put_back() {
    on_recent("elusive", |machine, mut app| {
        let mut hsatop = live(machine, &["-p", &app.pid_text()]);
        app.step("query n=3");
        app.step("drop_pages");
        app.send("launch n=-1 every=10000000");
        until_notice(&mut hsatop, app.pid(), "have been put back");
        let traced = hsatop.process_until(app.pid(), "launches", |it| {
            it["calls"][DOORBELL].is_object()
        });
        assert_eq!(traced["calls"][QUERY]["estimated"], true);
        app.stop();
        assert_counts_again(&mut hsatop, &mut app, &traced);
    });
}

#[test]
fn calls_in_writable_code_are_unknown_until_it_is_protected_again() {
    on_recent("elusive", |machine, mut app| {
        app.step("protect writable=1");
        let mut hsatop = live(machine, &["-p", &app.pid_text()]);
        // From the first frame on, and with no work on any queue.
        let traced = entry(&hsatop.json(), app.pid());
        assert!(
            traced["notices"]
                .to_string()
                .contains("does not put the probes"),
            "{traced}"
        );
        assert_eq!(traced["coverage"]["calls"], false);
        assert_eq!(traced["rates"]["calls_per_second"], Value::Null);
        app.step("protect");
        let traced = until_notice(&mut hsatop, app.pid(), "have been put back");
        assert_counts_again(&mut hsatop, &mut app, &traced);
    });
}

#[test]
fn calls_are_unknown_once_windows_cannot_open_for_want_of_a_main_thread() {
    on_recent("elusive", |machine, mut app| {
        let mut hsatop = live(machine, &["-p", &app.pid_text()]);
        app.step("launch n=1");
        app.step("end_main");
        app.send("launch n=-1");
        until_notice(&mut hsatop, app.pid(), "main thread has ended");
        hsatop.process_until(app.pid(), "an unknown rate", |it| {
            it["rates"]["calls_per_second"].is_null() && it["coverage"]["calls"] == false
        });
    });
}

#[test]
fn probes_follow_an_exec_by_another_thread_than_the_first() {
    on_recent("elusive", |machine, mut app| {
        let mut hsatop = live(machine, &["-p", &app.pid_text()]);
        app.step("exec");
        wait_until("its probes", || is_probed(machine, app.pid(), QUERY));
        app.step("launch n=7");
        let traced = hsatop.process_until(app.pid(), "launches", |it| {
            it["calls"][DOORBELL].is_object()
        });
        assert_eq!(traced["losses"]["probe_outages"], Value::Null);
    });
}

#[test]
fn work_that_comes_by_no_export_does_not_read_as_no_calls() {
    on_recent("elusive", |machine, mut app| {
        app.step("launch n=1");
        let mut hsatop = live(machine, &["-p", &app.pid_text()]);
        app.send("launch n=-1 every=20000000 private=1");
        until_notice(&mut hsatop, app.pid(), "no call reached the probes");
        let traced = hsatop.process_until(app.pid(), "an unknown rate", |it| {
            it["rates"]["calls_per_second"].is_null()
        });
        assert_eq!(traced["losses"], json!({"probe_outages": 1}));
        app.stop();
        assert_counts_again(&mut hsatop, &mut app, &traced);
    });
}

#[test]
fn a_runtime_that_is_written_over_in_place_gets_no_probe_at_the_old_offsets() {
    e2e::isolated(|| {
        let machine = Machine::new(Rocm::V6, &["gfx90a"]);
        let other = Machine::new(Rocm::V5, &["gfx90a"]);
        let contents = fs::read(machine.runtime()).unwrap();
        fs::copy(other.runtime(), machine.runtime()).unwrap();
        let mut mapper = machine.workload("mapper");
        let mut mapper = mapper.env("LIBRARY", machine.runtime()).ready();
        mapper.step("map code=1");
        let mut hsatop = live(&machine, &[]);
        assert_ne!(mapper.step("compare")["damaged"], 0);
        let links = format!("/proc/{}/fd", keeper_of(hsatop.pid()));
        let count = || fs::read_dir(&links).unwrap().count();
        let before = count();
        // The keeper must act by itself, and not by taking off what a stop takes off anyway.
        hsatop.signal(libc::SIGSTOP);
        wait_until("the costly probes to come off", || count() < before - 1);
        let essential = count();
        fs::write(machine.runtime(), contents).unwrap();
        wait_until("its probes to come off", || count() < essential);
        mapper.finish().success();
        hsatop.signal(libc::SIGCONT);
        let mut app = machine.start("host_calls");
        hsatop.process_until(app.pid(), "new probes", |it| {
            it["coverage"]["calls"] == true
        });
        app.step("fail n=3");
        let failures = wait_for("the calls", || {
            let traced = process_in(&hsatop.json(), app.pid())?.clone();
            traced["calls"][QUERY]["failures"]
                .as_object()?
                .values()
                .next()
                .cloned()
        });
        assert!(number(&failures) > 0);
        app.finish().success();
    });
}

#[test]
fn processes_that_came_and_went_unseen_are_a_loss_even_at_the_very_end() {
    const WORKERS: u64 = 3000;
    let machine = machine();
    let mut app = machine.start("workers");
    let mut recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    recorder.process.signal(libc::SIGSTOP);
    app.step(&format!("start n={WORKERS}"));
    recorder.process.signal(libc::SIGCONT);
    let recording = recorder.stop();
    let report = recording.snapshot();
    let lost = |what: &str| report["losses"][what].as_u64().unwrap_or(0);
    let known = processes(report).len() as u64 + lost("ended_processes");
    assert!(known < WORKERS, "the rings had room for all");
    assert!(lost("process_records") > 0, "{}", report["losses"]);
}
