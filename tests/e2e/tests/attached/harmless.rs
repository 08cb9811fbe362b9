//! The target behaves as it would untraced.

use e2e::{number, wait_until};

use super::*;

/// Is given a way to run one epoch, and the workers' pids.
type Observer<'a> = dyn Fn(&mut dyn FnMut(), [u32; 2]) + 'a;

#[test]
fn two_workers_that_meet_at_each_step_compute_what_they_would_untraced() {
    on_every_runtime(|machine| {
        let train = |name: &str, observe: &Observer| {
            let mut workers = [0, 1].map(|gpu| {
                let mut worker = machine.workload("awkward");
                worker.env("ROCR_VISIBLE_DEVICES", gpu.to_string());
                worker.env("MEETING", machine.file(name)).ready()
            });
            let pids = workers.each_ref().map(Process::pid);
            let mut epoch = || {
                workers.iter_mut().for_each(|w| w.send("collective n=50"));
                workers.iter_mut().for_each(|w| drop(w.json()));
            };
            observe(&mut epoch, pids);
            workers.map(assert_ends_well)
        };
        let untraced = train("untraced", &|epoch, _| (0..4).for_each(|_| epoch()));
        let traced = train("traced", &|epoch, pids| {
            epoch();
            let [first, second] = pids.map(|pid| pid.to_string());
            let mut watch = machine
                .hsatop(["--json", "-p", &first, "-p", &second])
                .start();
            watch.json();
            epoch();
            watch.interrupt().success();
            let recorders = pids.map(|pid| (pid, begin_attach(&[], machine, pid).ready()));
            epoch();
            for (pid, recorder) in recorders {
                assert_eq!(recorder.stop().report(pid)["dispatches"], 50);
            }
            epoch();
        });
        assert_eq!(traced, untraced);
    });
}

#[test]
fn an_earlier_tools_wrapper_sees_every_call_during_and_after() {
    on_every_runtime(|machine| {
        let mut app = start_with_other_tool(machine);
        let recorder = Recorder::attach(machine, &app, &[]);
        app.step("single n=200");
        assert_eq!(recorder.stop().report(app.pid())["dispatches"], 200);
        app.step("single n=200");
        let seen = app.step("tool");
        assert_eq!(seen["first_layer"], seen["reservations"]);
        assert_ends_well(app);
    });
}

#[test]
fn a_tool_that_wraps_our_hooks_keeps_working_across_attaches() {
    on_every_runtime(|machine| {
        let mut app = start_with_other_tool(machine);
        let first = Recorder::attach(machine, &app, &[]);
        let before = number(&app.step("tool wrap=1")["reservations"]);
        first.stop();
        app.step("single n=100");
        let second = Recorder::attach(machine, &app, &[]);
        app.step("single n=100");
        assert_eq!(second.stop().report(app.pid())["dispatches"], 100);
        let seen = app.step("tool");
        assert_eq!(seen["second_layer"], number(&seen["reservations"]) - before);
        assert_eq!(seen["first_layer"], seen["reservations"]);
        assert_ends_well(app);
    });
}

#[test]
fn an_unknown_table_version_is_refused() {
    on_every_runtime(|machine| {
        let mut app = start_with_other_tool(machine);
        app.step("tool major=99");
        let refusal = begin_attach(&[], machine, app.pid()).process.wait();
        assert_eq!(refusal.code(), Some(1));
        assert!(refusal.stderr.contains("99"), "{}", refusal.stderr);
        app.step("single n=100");
        assert_ends_well(app);
    });
}

#[test]
fn a_table_with_more_slots_than_are_known_is_attached_and_restored() {
    on_every_runtime(|machine| {
        let mut app = start_with_other_tool(machine);
        app.step("single n=1");
        let before = app.step("tool grow=64")["table"].clone();
        let recorder = Recorder::attach(machine, &app, &[]);
        app.step("single n=100");
        assert_eq!(recorder.stop().report(app.pid())["dispatches"], 100);
        assert_eq!(app.step("tool")["table"], before);
        assert_ends_well(app);
    });
}

#[test]
fn shared_memory_that_is_not_sealed_is_refused() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("awkward");
    app.step("impostor");
    let refusal = begin_attach(&[], &machine, app.pid()).process.wait();
    assert_eq!(refusal.code(), Some(1));
    assert!(refusal.stderr.contains("not sealed"), "{}", refusal.stderr);
    assert_ends_well(app);
}

#[test]
fn a_refusal_names_its_reason_and_its_cure() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("awkward");
    app.signal(libc::SIGSTOP);
    let status = format!("/proc/{}/status", app.pid());
    wait_until("it to stop", || {
        fs::read_to_string(&status).unwrap().contains("(stopped)")
    });
    let refusal = begin_attach(&[], &machine, app.pid()).process.wait();
    assert_eq!(refusal.code(), Some(1));
    assert!(
        refusal.stderr.contains("it is stopped: continue it"),
        "{}",
        refusal.stderr
    );
    app.signal(libc::SIGCONT);
    assert_ends_well(app);
}

#[test]
fn the_applications_own_profiler_and_ours_both_get_their_times() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        app.step("profile n=20");
        let recorder = Recorder::attach(machine, &app, &[]);
        for _ in 0..5 {
            app.step("profile n=20");
            app.step("single n=20");
        }
        let recording = recorder.stop();
        let report = recording.report(app.pid());
        assert_eq!(report["dispatches"], 200);
        assert!(number(&report["untimed"]) <= 100, "{}", report["untimed"]);
        let truth = machine.kernels(app.pid());
        for dispatch in recording.of_type("dispatch") {
            let kernel = truth.iter().find(|k| dispatch["index"] == k.index).unwrap();
            let end = dispatch["end_ns"].as_u64().unwrap_or(kernel.end_ns);
            assert!(
                end.abs_diff(kernel.end_ns) < 1000,
                "{dispatch} is not {kernel:?}"
            );
        }
        app.step("profile n=20");
        assert_ends_well(app);
    });
}

#[test]
fn a_handler_that_raises_its_signal_again_still_ends_the_process() {
    on_every_runtime(|machine| {
        for signal in [libc::SIGINT, libc::SIGABRT] {
            let mut app = machine
                .workload("awkward")
                .under(&["prlimit", "--core=0"])
                .ready();
            let handlers = app.step("handlers")["digest"].clone();
            let recorder = Recorder::attach(machine, &app, &[]);
            app.step("single n=10");
            assert_eq!(app.step("handlers")["digest"], handlers);
            app.signal(signal);
            let end = app.wait();
            assert_eq!((end.signal(), &*end.stderr), (Some(signal), ""));
            assert_eq!(recorder.wait().report(app.pid())["exit"]["signal"], signal);
        }
    });
}

#[test]
fn forked_children_neither_crash_nor_count_as_their_parent() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let recorder = Recorder::attach(machine, &app, &[]);
        app.step("forks helpers=200 stayers=8");
        app.step("fork_inside");
        let report = recorder.stop().report(app.pid());
        assert_eq!(report["dispatches"], 208);
        assert_eq!(report["calls"]["hsa_signal_store_screlease"]["count"], 209);
        assert_eq!(report["calls"]["hsa_status_string"], Value::Null);
        assert_ends_well(app);
    });
}

#[test]
fn a_runtime_that_is_shut_down_and_started_again_is_still_timed() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let recorder = Recorder::attach(machine, &app, &[]);
        for _ in 0..3 {
            app.step("single n=50");
            app.step("restart");
        }
        app.step("single n=50");
        assert_eq!(recorder.stop().report(app.pid())["dispatches"], 200);
        assert_ends_well(app);
    });
}

#[test]
fn a_process_that_execs_while_attached_can_be_attached_again() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let first = Recorder::attach(machine, &app, &[]);
        app.step("single n=30");
        assert_eq!(app.step("exec")["step"], "ready");
        assert_eq!(first.stop().of_type("dispatch").len(), 30);
        let second = Recorder::attach(machine, &app, &[]);
        app.step("single n=40");
        assert_eq!(second.stop().report(app.pid())["dispatches"], 40);
        assert_ends_well(app);
    });
}

#[test]
fn a_second_hsatop_is_told_who_is_attached_and_takes_over_when_that_one_is_killed() {
    on_every_runtime(|machine| {
        let mut app = machine.start("awkward");
        let mut first = Recorder::attach(machine, &app, &[]);
        let refusal = begin_attach(&[], machine, app.pid()).process.wait();
        assert_eq!(refusal.code(), Some(1));
        assert!(
            refusal.stderr.contains(&first.process.pid_text()),
            "{}",
            refusal.stderr
        );
        app.step("single n=10");

        first.process.signal(libc::SIGKILL);
        first.process.wait();
        let second = Recorder::attach(machine, &app, &[]);
        app.step("single n=70");
        assert_eq!(second.stop().report(app.pid())["dispatches"], 70);
        assert_ends_well(app);
    });
}

#[test]
fn the_library_restores_the_table_by_itself_when_hsatop_is_killed() {
    on_every_runtime(|machine| {
        let mut app = start_with_other_tool(machine);
        let table = |app: &mut Process| app.step("tool")["table"].clone();
        let before = table(&mut app);
        let mut recorder = Recorder::attach(machine, &app, &[]);
        assert_ne!(table(&mut app), before);
        recorder.process.signal(libc::SIGKILL);
        wait_until("the table to be restored", || table(&mut app) == before);
        app.step("single n=100");
        assert_ends_well(app);
    });
}

#[test]
fn a_container_with_a_read_only_root_and_its_own_user_is_attached_from_the_host() {
    on_every_runtime(|machine| {
        let root = machine.file("root");
        fs::create_dir(&root).unwrap();
        let program = machine.program("awkward");
        // Only the simulated driver's directory is writable, as /dev/kfd would be.
        let script = r#"
            set -e; mount -t tmpfs -o mode=755 none "$0"; cd "$0"
            mkdir -p proc usr app ".$1"; ln -s usr/lib usr/lib64 .
            mkdir libs; cp -L "$1"/lib/libhsa*.so.1 "$1"/lib/libgpusim.so "$1"/lib/libstdc++.so.6 libs 2>&- || true
            cp "$2" "$(dirname "$2")"/basic.*.hsaco app
            mount -t proc none proc; mount -o bind,ro /usr usr; mount -o bind "$1" ".$1"
            mkdir sys dev; mount -o rbind /sys sys; mount -o rbind /dev dev; mount -o remount,ro "$0"
            export LD_LIBRARY_PATH=/libs
            exec chroot --userspec=65534:65534 . /app/awkward"#;
        let mut container = machine.command("unshare");
        container.args([
            "--mount",
            "--pid",
            "--kill-child",
            "sh",
            "-c",
            script,
            &root,
        ]);
        let mut app = container.arg(machine.root()).arg(program).ready();
        let pid = machine.pids()[0];
        assert_ne!(pid, 1);

        let recorder = begin_attach(&[], machine, pid).ready();
        app.step("single n=100");
        let report = recorder.stop().report(pid);
        assert_eq!(report["kernels"][0]["name"], "scale");
        assert_eq!(report["dispatches"], 100);
        assert_eq!(
            report["code_objects"][0]["hash"].as_str().map(str::len),
            Some(64)
        );
        app.step("reload");
        assert_ends_well(app);
    });
}
