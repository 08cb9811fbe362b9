//! No return address is replaced, and a call's end is still seen.

use e2e::{json, wait_until};

use super::*;

const WAIT: &str = "hsa_signal_wait_scacquire";

fn on_recent(test: impl Fn(&Machine, Process)) {
    for rocm in Rocm::RECENT {
        let machine = Machine::new(rocm, &["gfx90a"]);
        test(&machine, machine.start("unwinding"));
    }
}

fn watch_a_wait(machine: &Machine, app: &mut Process, step: &str) -> Process {
    let mut hsatop = live(machine, &["-p", &app.pid_text()]);
    app.step(step);
    hsatop.process_until(app.pid(), "the wait", |it| {
        it["waits"][0]["function"] == WAIT
    });
    hsatop
}

#[test]
fn an_exception_from_a_deallocation_callback_is_caught_and_the_free_is_unknown() {
    on_recent(|machine, mut app| {
        let recorder = Recorder::start(machine, &["-p", &app.pid_text()]);
        assert_eq!(app.step("free_throws")["caught"], 1);
        app.step("allocate");
        let recording = recorder.stop();
        let calls = recording.of_type("call").into_iter();
        let frees = calls.filter(|call| call["function"] == "hsa_amd_memory_pool_free");
        let ends: Vec<bool> = frees.map(|call| call["end_ns"].is_u64()).collect();
        assert_eq!(
            (ends.len(), ends.contains(&false), ends.contains(&true)),
            (2, true, true)
        );
        assert_eq!(recording.lost("memory_records"), 1);
        app.finish().success();
    });
}

#[test]
fn a_free_within_a_free_hides_neither() {
    on_recent(|machine, mut app| {
        let recorder = Recorder::start(machine, &["-p", &app.pid_text()]);
        app.step("free_nested");
        let traced = recorder.stop().report(app.pid());
        assert_eq!(traced["calls"]["hsa_amd_memory_pool_free"]["timed"], 2);
        assert_eq!(
            (&traced["live_bytes"], &traced["losses"]),
            (&json!(0), &json!({}))
        );
    });
}

#[test]
fn another_tool_s_wrappers_may_throw_and_hide_no_result() {
    on_recent(|machine, mut app| {
        let mut hsatop = live(machine, &["-p", &app.pid_text()]);
        app.step("wrap");
        assert_eq!(app.step("query throw=1")["caught"], 1);
        let status = app.step("query fail=1")["status"].to_string();
        app.step("allocate");
        app.step("await");
        let traced = hsatop.process_until(app.pid(), "the wait and the memory", |it| {
            it["waits"][0]["function"] == WAIT && it["live_bytes"] == 1 << 20
        });
        let queries = &traced["calls"]["hsa_agent_get_info"];
        assert_eq!(
            (&queries["count"], &queries["timed"], &queries["failures"]),
            (&json!(2), &json!(1), &json!({ status: 1 }))
        );
        assert!(traced.to_string().contains("allocate_here"), "{traced}");
        app.step("release");
        hsatop.process_until(app.pid(), "the wait's end", |it| {
            it["waits"] == json!([]) && it["calls"][WAIT]["timed"] == 1
        });
    });
}

#[test]
fn allocations_are_followed_through_the_injected_library_s_wrappers() {
    on_recent(|machine, mut app| {
        let recorder = Recorder::attach(machine, &app, &[]);
        app.step("allocate");
        assert_eq!(app.step("free_throws")["caught"], 1);
        let traced = recorder.stop().report(app.pid());
        assert_eq!(traced["live_bytes"], (1 << 20) + 4096);
        assert!(traced.to_string().contains("allocate_here"), "{traced}");
    });
}

#[test]
fn a_wait_that_began_while_watched_has_its_whole_stack_everywhere() {
    on_recent(|machine, mut app| {
        let mut hsatop = watch_a_wait(machine, &mut app, "await");
        assert_eq!(app.step("backtrace")["whole"], 1);
        // A signal handler that returns has not ended the wait.
        let frames = (0..3).map(|_| entry(&hsatop.json(), app.pid()));
        assert_eq!(frames.last().unwrap()["waits"][0]["function"], WAIT);
        hsatop.process_until(app.pid(), "the thread's stack", |it| {
            it["threads"].to_string().contains("waiting_thread")
        });
        hsatop.interrupt().success();
        assert_eq!(app.step("backtrace")["whole"], 1);
        let root = format!("set sysroot /proc/{}/root", app.pid());
        let mut gdb = std::process::Command::new("gdb");
        gdb.args(["-nx", "-batch", "-iex", &root, "-p", &app.pid_text()]);
        let stacks = gdb.args(["-ex", "thread apply all bt"]).run().stdout;
        assert!(stacks.contains("waiting_thread"), "{stacks}");
        app.step("release");
        app.finish().success();
    });
}

#[test]
fn a_thread_that_jumps_out_of_a_wait_is_not_waiting() {
    // It then sleeps, spins, ends, or sleeps further down its stack than the wait was.
    for then in 0..4 {
        on_recent(|machine, mut app| {
            let mut hsatop = watch_a_wait(machine, &mut app, "await deep=1");
            app.step(&format!("jump then={then}"));
            let traced = hsatop.process_until(app.pid(), "no wait", |it| it["waits"] == json!([]));
            assert_eq!(traced["calls"][WAIT]["timed"], 0);
        });
    }
}

#[test]
fn a_call_of_an_extension_has_its_status() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let mut app = machine.start("unwinding");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        let status = app.step("images")["status"].to_string();
        let calls = &recorder.stop().report(app.pid())["calls"]["hsa_ext_sampler_destroy"];
        assert_eq!(calls["failures"], json!({ status: 1 }), "{rocm:?}");
    }
}

#[test]
fn every_breakpoint_is_on_an_export_a_call_or_a_return_as_objdump_reads_them() {
    for rocm in Rocm::ALL {
        let machine = Machine::new(rocm, &["gfx90a"]);
        let app = machine.start("host_calls");
        let _hsatop = live(&machine, &["-p", &app.pid_text()]);
        wait_until("probes", || breakpoints(&machine, app.pid()) > 0);
        let mut unexplained: BTreeSet<u64> = breakpoint_offsets(&machine, app.pid()).collect();
        let mut objdump = std::process::Command::new("objdump");
        objdump
            .args(["-d", "--no-show-raw-insn"])
            .arg(machine.runtime());
        let (mut returns, mut is_export) = (0, false);
        // In these libraries an address in the code is also its offset in the file.
        for line in objdump.run().success().stdout.lines() {
            if let Some((address, text)) = line.trim().split_once(":\t") {
                let is_return = text.contains("ret");
                if is_export || is_return || text.contains("call") {
                    let was_probed = unexplained.remove(&u64::from_str_radix(address, 16).unwrap());
                    returns += usize::from(was_probed && is_return);
                }
            }
            is_export = line.ends_with(">:") && line.contains(" <hsa_");
        }
        assert_eq!(unexplained, [].into(), "{rocm:?}");
        assert!(returns > 200, "{rocm:?}: {returns}");
    }
}
