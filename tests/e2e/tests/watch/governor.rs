//! Sampling of the functions that would cost more than the budget.

use super::*;

#[test]
fn a_quiet_process_is_counted_exactly_by_default() {
    let machine = machine();
    let mut app = machine.start("hsa_basic");
    app.step("open");
    let before = counts(&app.step("calls"));
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("single n=40 sync=10");
    let made = since(&before, counts(&app.step("calls")));
    let recording = recorder.stop();
    assert_eq!(counts(&recording.report(app.pid())), made);
    assert_eq!(
        recording.of_type("call"),
        [] as [&Value; 0],
        "hot calls are only counted"
    );
}

#[test]
fn sampled_counts_are_marked_and_within_five_percent() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
        app.step("open");
        let before = counts(&app.step("calls"));
        let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
        hsatop.process_until(app.pid(), "its queue", |entry| entry["packets"].is_u64());
        app.step("single n=40000 ns=100 sync=500");
        let made = since(&before, counts(&app.step("calls")));
        for name in [
            "hsa_signal_store_screlease",
            "hsa_queue_add_write_index_screlease",
        ] {
            let traced = hsatop.process_until(app.pid(), "the estimate", |entry| {
                entry["calls"][name]["count"]
                    .as_u64()
                    .is_some_and(|count| count >= made[name] * 95 / 100)
            });
            let calls = &traced["calls"][name];
            assert!(number(&calls["count"]) <= made[name] * 105 / 100, "{calls}");
            assert!(number(&calls["timed"]) < made[name] / 2, "{calls}");
            assert_eq!(calls["estimated"], true);
        }
        app.finish().success();
        let ended = hsatop.process_until(app.pid(), "its end", |entry| entry["exit"].is_object());
        let calls = &ended["calls"];
        let with_the_doorbell_s_code = &calls["hsa_signal_silent_store_screlease"];
        assert_eq!(with_the_doorbell_s_code, &Value::Null);
        let waits = &calls["hsa_signal_wait_scacquire"];
        assert_eq!(
            number(&waits["count"]),
            made["hsa_signal_wait_scacquire"],
            "rare calls stay exact: {waits}"
        );
    }
}

#[test]
fn a_call_made_once_in_many_launches_is_estimated_from_longer_windows() {
    let machine = machine();
    let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
    app.step("open");
    let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
    app.step("single n=400000 ns=100 sync=200");
    let waits = counts(&recorder.stop().report(app.pid()))["hsa_signal_wait_scacquire"];
    assert!((1000..4000).contains(&waits), "{waits} for 2001");
}

#[test]
fn a_rare_function_called_in_a_loop_is_sampled_too() {
    let machine = machine();
    let mut app = machine.start("host_calls");
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    app.send("query n=-1");
    hsatop.process_until(app.pid(), "sampling", |entry| {
        entry["calls"]["hsa_agent_get_info"]["estimated"] == true
    });
}

#[test]
fn a_busy_process_does_not_cost_its_neighbour_exactness() {
    e2e::isolated(|| {
        let machine = machine();
        let mut hsatop = live(&machine, &[]);
        let [mut busy, mut quiet] = ["hsa_basic"; 2].map(|it| start_probed(&machine, it));
        let doorbell = "hsa_signal_store_screlease";
        quiet.step("single n=19");
        busy.send("single n=-1 ns=100 sync=500");
        hsatop.process_until(busy.pid(), "sampling", |entry| {
            entry["calls"][doorbell]["estimated"] == true
        });
        wait_until("a gap between windows", || {
            breakpoints(&machine, busy.pid()) < breakpoints(&machine, quiet.pid())
        });
        quiet.step("single n=19");
        let made = counts(&quiet.step("calls"))[doorbell];
        quiet.finish().success();
        let traced =
            hsatop.process_until(quiet.pid(), "its end", |entry| entry["exit"].is_object());
        assert_eq!(
            (
                counts(&traced)[doorbell],
                &traced["calls"][doorbell]["estimated"]
            ),
            (made, &false.into())
        );
    });
}

#[test]
fn a_process_outside_hsatop_s_pid_namespace_gets_no_probes() {
    for rocm in Rocm::RECENT {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let app = machine.start("host_calls");
        let contained = ["unshare", "--pid", "--mount-proc", "--kill-child"];
        let mut hsatop = machine.hsatop(["--json"]).under(&contained).start();
        assert_eq!(processes(&hsatop.json()).len(), 0);
        assert_eq!(breakpoints(&machine, app.pid()), 0);
    }
}

#[test]
fn a_hang_in_a_sampled_wait_is_never_shown_as_no_waiting() {
    let machine = machine();
    let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
    let mut hsatop = live(&machine, &["-p", &app.pid_text()]);
    app.send("single n=-1 ns=100 sync=1");
    hsatop.process_until(app.pid(), "sampled waits", |entry| {
        entry["calls"]["hsa_signal_wait_scacquire"]["estimated"] == true
    });
    app.send("hang");
    let hung = hsatop.process_until(app.pid(), "the hang", |entry| {
        entry["rates"]["calls_per_second"] == 0.0
    });
    assert_ne!(hung["rates"]["waiting"], 0.0);
}

/// The thread is nearly always in a wait, so one is under way when its probes change.
#[test]
fn a_function_that_moves_under_windows_is_exact_until_it_is_marked() {
    let machine = machine();
    let mut app = machine.workload("hsa_basic").gpu_options("no-log").ready();
    app.step("open");
    let before = counts(&app.step("calls"));
    let mut hsatop = live(&machine, &["-p", &app.pid_text(), "--budget", "0.01"]);
    hsatop.process_until(app.pid(), "its queue", |entry| entry["packets"].is_u64());
    let wait = "hsa_signal_wait_scacquire";
    wait_until("sampled waits", || {
        app.step("single n=10 ns=10000000 sync=1");
        let made = since(&before, counts(&app.step("calls")))[wait];
        let traced = hsatop.process_until(app.pid(), "every wait, or a mark", |entry| {
            entry["calls"][wait]["count"] == made || entry["calls"][wait]["estimated"] == true
        });
        traced["calls"][wait]["estimated"] == true
    });
}
