//! `record --attach -- COMMAND`, when hsatop or the command is not as usual.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::*;

/// The notice that says why a process's counts are not whole.
#[track_caller]
fn missed_start(process: &Value) -> &str {
    let is_marked = process["dispatches"].is_null() || process["dispatches_is_lower_bound"] == true;
    let mut notices = list(&process["notices"]).iter();
    let notice = notices.find(|notice| notice["topic"] == "missed_start");
    assert!(is_marked && notice.is_some(), "{process}");
    notice.unwrap()["text"].as_str().unwrap()
}

#[track_caller]
fn assert_whole(machine: &Machine, recording: &Recording, pid: u32) {
    assert!(recording.assert_true_to(machine, pid, 0) > 0.9);
    let process = recording.report(pid);
    assert_eq!(process["dispatches_is_lower_bound"], false, "{process}");
}

fn stop(recorder: &mut Recorder) {
    recorder.process.signal(libc::SIGSTOP);
    let tasks = format!("/proc/{}/task", recorder.process.pid());
    wait_until("hsatop to stop", || {
        fs::read_dir(&tasks).unwrap().all(|task| {
            let status = fs::read_to_string(task.unwrap().path().join("status"));
            status.is_ok_and(|status| status.contains("(stopped)"))
        })
    });
}

/// Launches kernels until the library has been started from outside, and then 50 more.
fn work_until_attached(recorder: &mut Recorder, pid: u32) {
    recorder.process.send("single n=-1 every=2000000");
    recorder
        .process
        .wait_for_stderr(&format!("process {pid}: attached late"));
    recorder.process.stop();
    recorder.process.step("single n=50");
}

fn finish(mut recorder: Recorder) -> Recording {
    recorder.process.finish();
    recorder.wait()
}

#[test]
fn a_stopped_hsatop_holds_nobody_up_and_misses_nothing() {
    on_each_runtime(|machine| {
        let script = r#"echo {}; read go; export LD_PRELOAD="$LD_PRELOAD $1"
            "$0" "single n=30"; "$0" "single n=200" -"#;
        let (app, spy) = (
            program(machine, "hsa_basic"),
            program(machine, "report_calls"),
        );
        let mut recorder = Recorder::launch(machine, &[], &["sh", "-c", script, &app, &spy]);
        recorder.process.json();
        stop(&mut recorder);
        recorder.process.send("go");
        let (ended, living) = (next_ready(&mut recorder), next_ready(&mut recorder));
        assert_eq!(recorder.process.json()["step"], "single");
        recorder.process.signal(libc::SIGCONT);
        recorder.process.step("single n=200");
        let recording = finish(recorder);

        let waits = recording
            .stderr
            .lines()
            .filter_map(|it| it.strip_prefix("waits "));
        let waits_ms: Vec<i32> = waits.map(|ms| ms.parse().unwrap()).collect();
        assert_eq!(waits_ms.len(), 2);
        assert!(
            waits_ms.iter().all(|ms| (0..100).contains(ms)),
            "{waits_ms:?}"
        );
        assert_whole(machine, &recording, living);
        assert_whole(machine, &recording, ended);
    });
}

#[test]
fn a_command_whose_filter_kills_for_the_hand_over_is_attached_another_way() {
    on_each_runtime(|machine| {
        let calls = [libc::SYS_socket, libc::SYS_connect, libc::SYS_sendmsg];
        let [socket, connect, sendmsg] = calls.map(|call| call.to_string());
        let (confined, app) = (program(machine, "confined"), program(machine, "hsa_basic"));
        let command = [&confined, &socket, &connect, &sendmsg, "--", &app];
        let mut recorder = Recorder::launch(machine, &[], &command);
        let pid = next_ready(&mut recorder);
        work_until_attached(&mut recorder, pid);
        let process = finish(recorder).report(pid);
        assert_eq!(process["exit"]["code"], 0);
        assert!(number(&process["dispatches"]) >= 50);
        assert!(missed_start(&process).contains("seccomp filter"));
    });
}

#[test]
fn a_command_whose_filter_kills_for_any_attach_lives_and_is_refused() {
    on_each_runtime(|machine| {
        let (confined, app) = (program(machine, "confined"), program(machine, "hsa_basic"));
        let command = [&confined, &libc::SYS_tgkill.to_string(), "--", &app];
        let mut recorder = Recorder::launch(machine, &[], &command);
        next_ready(&mut recorder);
        recorder.process.step("single n=20");
        recorder
            .process
            .wait_for_stderr("would kill it for calling tgkill");
        assert!(
            recorder
                .process
                .finish()
                .stdout
                .contains(r#""step":"exit""#)
        );
    });
}

/// As in a container, where hsatop and the command share a filter that neither can read.
#[test]
fn a_filter_that_hsatop_has_too_is_tried_first() {
    on_each_runtime(|machine| {
        let (confined, app) = (program(machine, "confined"), program(machine, "hsa_basic"));
        let under = |call: i64| {
            let wrapper = [&confined, &call.to_string(), "--"];
            let mut recorder = Recorder::spawn(&wrapper, machine, &["--attach", "--", &app]);
            let pid = next_ready(&mut recorder);
            recorder.process.step("single n=100");
            (recorder, pid)
        };
        let (harmless, pid) = under(libc::SYS_acct);
        assert_whole(machine, &finish(harmless), pid);

        let end = under(libc::SYS_tgkill).0.process.finish();
        assert!(end.stdout.contains(r#""step":"exit""#), "{end:?}");
        assert!(
            end.stderr.contains("would kill a job for calling tgkill"),
            "{end:?}"
        );
    });
}

#[test]
fn what_hsatop_library_prints_loads_it_only_under_a_filter_that_was_tried() {
    on_each_runtime(|machine| {
        let (confined, app) = (program(machine, "confined"), program(machine, "hsa_basic"));
        let script = r#"eval "$("$0" library -o "$1")"; shift
            test "$HSA_TOOLS_ROCPROFILER_V1_TOOLS" = 1 && exec "$@""#;
        let (hsatop, harmless) = (e2e::hsatop_path(), libc::SYS_acct.to_string());
        let is_started = |name: &str, job: &[&str]| {
            let mut command = machine.command(&confined);
            command
                .args([&harmless, "--", "sh", "-c", script])
                .arg(&hsatop);
            let mut job = command.arg(machine.file(name)).args(job).ready();
            let maps = fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
            assert!(maps.contains(name));
            job.step("single n=5");
            job.finish().success();
            maps.contains("hsatop-shared")
        };
        assert!(is_started("it's a \"hsatop\" inject.so", &[&app]));
        let fatal = libc::SYS_connect.to_string();
        assert!(!is_started(
            "hsatop_inject.so",
            &[&confined, &fatal, "--", &app]
        ));
    });
}

#[test]
fn a_command_that_drops_or_replaces_the_variable_has_its_counts_marked() {
    on_each_runtime(|machine| {
        let script = r#"env -u HSA_TOOLS_LIB "$0" "single n=3"; HSA_TOOLS_LIB=$1 "$0""#;
        let (app, tool) = (
            program(machine, "hsa_basic"),
            program(machine, "other_tool"),
        );
        let mut recorder = Recorder::launch(machine, &[], &["sh", "-c", script, &app, &tool]);
        let (short, long) = (next_ready(&mut recorder), next_ready(&mut recorder));
        work_until_attached(&mut recorder, long);
        let recording = finish(recorder);
        for pid in [short, long] {
            assert!(missed_start(&recording.report(pid)).contains("HSA_TOOLS_LIB"));
        }
        let dispatches = number(&recording.report(long)["dispatches"]);
        assert!(
            dispatches >= 50
                && recording
                    .text("report")
                    .contains(&format!("≥{dispatches} in"))
        );
    });
}

#[test]
fn short_children_of_a_running_job_are_whole_or_marked() {
    on_each_runtime(|machine| {
        let script = r#""$0" "sleep ms=600000" & read go; for ms in 0 0 20 50 100 300; do
            "$0" "single n=40" "sleep ms=$ms"; done; read go"#;
        let app = program(machine, "hsa_basic");
        let mut job = machine.command("sh");
        let mut job = job.args(["-c", script, &app]).ready();
        let recorder = Recorder::attach(machine, &job, &[]);
        job.send("go");
        let children = [(); 6].map(|()| {
            let ready = job.json_until("a child", |line| line["step"] == "ready");
            job.json_until("its end", |line| line["step"] == "exit");
            number(&ready["pid"]) as u32
        });
        let recording = recorder.stop();
        for process in children.map(|pid| recording.report(pid)) {
            if process["dispatches"] != 40 {
                missed_start(&process);
            }
        }
    });
}

/// `root` is where the command's own `/` shows.
#[track_caller]
fn assert_beyond_other_users(root: &Path, path: &str, uid: u32) {
    for directory in Path::new(path).ancestors().skip(1) {
        let found = root.join(directory.strip_prefix("/").unwrap());
        let found = found.metadata().unwrap();
        let is_safe = [0, uid].contains(&found.uid()) && found.mode() & 0o022 == 0;
        assert!(is_safe, "another user can change {directory:?}");
    }
}

#[test]
fn a_command_that_outlives_the_recording_is_left_no_path_that_another_user_could_take() {
    // A machine with nothing on it but a home for `nobody`.
    let prepare = r#"mount -t tmpfs -o mode=755 none /var/cache && mount -t tmpfs -o mode=755 none /run &&
        install -d -o 65534 -m 755 /run/home && exec "$@""#;
    let script = r#"echo "$HSA_TOOLS_LIB $HSATOP_SOCKET $$"; read go; "$0" "single n=9""#;
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    on_each_runtime(|machine| {
        let app = machine.file("app");
        fs::copy(machine.program("hsa_basic"), &app).unwrap();
        let beside = machine
            .program("hsa_basic")
            .with_file_name("basic.gfx90a.hsaco");
        fs::copy(&beside, machine.file("basic.gfx90a.hsaco")).unwrap();
        for (uid, user, has_folder) in [
            (0, "env SUDO_UID=65534".to_owned(), true),
            (65534, format!("{nobody} env HOME=/run/home"), true),
            (
                65534,
                format!("{nobody} env HOME={}", machine.file("")),
                false,
            ),
        ] {
            let mut wrapper = vec!["unshare", "--mount", "sh", "-c", prepare, "sh"];
            wrapper.extend(user.split(' '));
            let arguments = ["--attach", "--", "sh", "-c", script, &app];
            let mut hsatop = Recorder::spawn(&wrapper, machine, &arguments).process;
            let line = hsatop.line();
            let words: Vec<_> = line.split_whitespace().collect();
            let (shell, paths) = words.split_last().unwrap();
            wait_until("hsatop to leave", || {
                hsatop.signal(libc::SIGTERM);
                !hsatop.is_running()
            });
            assert_eq!(
                paths.len(),
                if has_folder { 2 } else { 0 },
                "{}",
                hsatop.stderr()
            );
            for path in paths {
                assert_beyond_other_users(format!("/proc/{shell}/root/").as_ref(), path, uid);
            }
            hsatop.send("go");
            let steps = [(); 3].map(|()| hsatop.json()["step"].clone());
            assert_eq!(steps, ["ready", "single", "exit"]);
            assert!(!hsatop.stderr().contains("failed to load"));
        }
    });
}
