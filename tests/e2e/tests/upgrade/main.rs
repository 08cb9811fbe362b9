//! A process that holds the library of one version of hsatop can be attached by another.

mod other_build;

use std::fs;

use e2e::{Launch, Machine, Process, Recorder, Recording, Rocm, number};

use self::other_build::{LIBRARY, OtherOwner, install};

fn on_every_runtime(test: impl Fn(&Machine)) {
    for rocm in Rocm::ALL {
        println!("on ROCm {}", rocm.version());
        test(&Machine::new(rocm, &["gfx90a"]));
    }
}

fn libraries_in(app: &Process) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", app.pid())).expect("the process lives");
    let names = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    (names.filter(|name| name.to_string_lossy().contains("hsatop-shared"))).count()
}

/// The other library was not taken for a tool, to whom no lent signal may be shown.
#[track_caller]
fn assert_timed_by_lending(recording: &Recording, machine: &Machine, pid: u32, earlier: u64) {
    assert!(recording.assert_true_to(machine, pid, earlier) >= 0.95);
    let queues = recording.of_type("queue");
    assert!(!queues.is_empty());
    assert!(
        queues.iter().all(|it| it["timed_by"] == "lent_signals"),
        "{queues:?}"
    );
}

/// Records some kernels with this hsatop, and does `meanwhile` while it is attached.
#[track_caller]
fn assert_is_timed(machine: &Machine, app: &mut Process, meanwhile: impl FnOnce(&Process)) {
    let earlier = machine.kernel_count(app.pid());
    let recorder = Recorder::attach(machine, app, &[]);
    meanwhile(app);
    app.step("single n=100");
    assert_timed_by_lending(&recorder.stop(), machine, app.pid(), earlier);
}

#[track_caller]
fn assert_refused_for(mut hsatop: Process, owner: u32) {
    let refusal = hsatop.wait();
    assert_eq!(refusal.code(), Some(1));
    let cause = format!("another hsatop (pid {owner}) is already attached");
    assert!(refusal.stderr.contains(&cause), "{}", refusal.stderr);
}

/// The library of another layout and ours take turns, twice each.
fn take_turns(machine: &Machine, mut app: Process) {
    for _ in 0..2 {
        let other = OtherOwner::attach(app.pid());
        app.step("single n=100");
        let ours = Recorder::spawn(&[], machine, &["--attach", "-p", &app.pid_text()]);
        assert_refused_for(ours.process, std::process::id());
        assert!(other.is_active());
        drop(other);
        assert_is_timed(machine, &mut app, |app| {
            let other = OtherOwner::find(app.pid());
            assert!(!other.is_active() && !other.try_lock());
        });
        assert_eq!(libraries_in(&app), 2);
    }
    app.step("single n=10");
    assert_eq!(app.finish().success().complaints(), [""; 0]);
}

#[test]
fn a_library_of_another_layout_that_was_injected_takes_turns_with_ours() {
    on_every_runtime(|machine| {
        let mut app = machine.start("hsa_basic");
        app.step("single n=10");
        other_build::inject_library(machine, app.pid());
        take_turns(machine, app);
    });
}

#[test]
fn a_lock_that_outlives_its_owner_is_waited_for() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("hsa_basic");
    app.step("single n=10");
    other_build::inject_library(&machine, app.pid());
    let other = OtherOwner::attach(app.pid());
    other.pass_for_dead();
    let ours = Recorder::spawn(&[], &machine, &["--attach", "-p", &app.pid_text()]);
    // Longer than a living owner is given.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    drop(other);
    let ours = ours.ready();
    app.step("single n=70");
    assert_eq!(ours.stop().report(app.pid())["dispatches"], 70);
}

#[test]
fn a_library_of_another_layout_that_the_runtime_loaded_takes_turns_with_ours() {
    on_every_runtime(|machine| {
        let library = install(machine, "libhsatop_inject.so", &LIBRARY);
        let mut app = machine.workload("hsa_basic");
        take_turns(machine, app.env("HSA_TOOLS_LIB", library).ready());
    });
}

#[test]
fn a_command_whose_environment_names_another_library_is_attached_from_its_start() {
    on_every_runtime(|machine| {
        let library = install(machine, "libhsatop_inject.so", &LIBRARY);
        let app = machine.program("hsa_basic").display().to_string();
        for tools in ["$1 $HSA_TOOLS_LIB", "$HSA_TOOLS_LIB $1"] {
            let script = format!(r#"HSA_TOOLS_LIB="{tools}" exec "$0" "single n=100""#);
            let recording = Recorder::launch(machine, &[], &["sh", "-c", &script, &app, &library]);
            let recording = recording.wait();
            let pid = number(&recording.dispatches()[0]["pid"]) as u32;
            assert_timed_by_lending(&recording, machine, pid, 0);
            let notices = recording.of_type("notice");
            assert!(notices.iter().all(|it| it["topic"] != "attach_refused"));
        }
    });
}

#[test]
fn two_versions_of_hsatop_each_keep_the_other_out_and_take_over_from_it() {
    on_every_runtime(|machine| {
        let other = other_build::hsatop_of_another_version(machine);
        let mut app = machine.start("hip_basic");
        let (pid, path) = (app.pid_text(), machine.file("other.hsatop"));
        let start_other = || {
            fs::remove_file(&path).ok();
            let mut command = machine.command(&other);
            command.args(["record", "-o", &path, "--attach", "-p", &pid]);
            command.envs(machine.roots()).in_root(None).start()
        };
        for is_killed in [false, true, false] {
            let earlier = machine.kernel_count(app.pid());
            let mut other = start_other();
            other.wait_for_stderr("recording");
            app.step("single n=100");
            let ours = Recorder::spawn(&[], machine, &["--attach", "-p", &pid]);
            assert_refused_for(ours.process, other.pid());
            if is_killed {
                other.signal(libc::SIGKILL);
                other.wait();
            } else {
                let recording = Recording::left_by(other.interrupt(), path.clone());
                assert_timed_by_lending(&recording, machine, app.pid(), earlier);
            }

            let earlier = machine.kernel_count(app.pid());
            let ours = Recorder::attach(machine, &app, &[]);
            assert_refused_for(start_other(), ours.process.pid());
            app.step("single n=100");
            assert_timed_by_lending(&ours.stop(), machine, app.pid(), earlier);
            assert_eq!(libraries_in(&app), 2);
        }
        assert_eq!(app.finish().success().complaints(), [""; 0]);
    });
}

#[test]
fn a_library_that_is_still_active_for_a_dead_hsatop_is_made_dormant_first() {
    let machine = &Machine::new(Rocm::V7, &["gfx90a"]);
    let library = install(machine, "libhsatop_inject.so", &LIBRARY);
    let mut app = machine.workload("hsa_basic");
    let mut app = app.env("HSA_TOOLS_LIB", library).ready();
    let other = OtherOwner::attach(app.pid());
    app.step("single n=100");
    // Ours waits for the lock, and so takes it before the library has seen it free.
    let ours = Recorder::spawn(&[], machine, &["--attach", "-p", &app.pid_text()]);
    let maps = format!("/proc/{}/maps", ours.process.pid());
    e2e::wait_until("hsatop to find the library", || {
        fs::read_to_string(&maps).is_ok_and(|maps| maps.contains("hsatop-shared"))
    });
    drop(other);
    let ours = ours.ready();
    assert!(!OtherOwner::find(app.pid()).is_active());
    app.step("single n=100");
    assert_timed_by_lending(&ours.stop(), machine, app.pid(), 100);
    assert_eq!(app.finish().success().complaints(), [""; 0]);
}

#[test]
fn another_library_is_no_tool_that_roctracer_could_be_hiding() {
    let machine = &Machine::new(Rocm::V7, &["gfx90a"]);
    let wrappers = fs::read(machine.program("other_tool")).unwrap();
    let roctracer = install(machine, "libroctracer64.so", &wrappers);
    let library = install(machine, "libhsatop_inject.so", &LIBRARY);
    let mut app = machine.workload("hsa_basic");
    let mut app = app
        .env("HSA_TOOLS_LIB", format!("{library} {roctracer}"))
        .ready();
    assert_is_timed(machine, &mut app, |_| ());
    assert_eq!(libraries_in(&app), 2);
    app.finish().success();
}
