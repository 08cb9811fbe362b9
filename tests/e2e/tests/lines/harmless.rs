//! Stacks that cannot be read whole, and an interpreter that ends under its threads.

use super::*;

#[test]
fn an_unknown_python_gives_native_frames_and_a_notice() {
    let machine = machine();
    let mut job = job_on(&machine, "3.8").ready();
    let stacks = stacks_when(&[&job], |it| !items(&it["stacks"][0]["frames"]).is_empty());
    assert_says(
        &stacks["processes"][0]["notices"].to_string(),
        "no Python frames",
    );
    assert_eq!(python_frames(&stacks["stacks"][0]), json!([]));

    let recorder = Recorder::attach(&machine, &job, &[]);
    job.step("three_to_one 1");
    let report = recorder.stop().report(job.pid());
    assert_says(&report["notices"].to_string(), "3.9 to 3.14");
    assert_says(&report["sites"][0]["text"].to_string(), "lines_library.hip");
    job.finish().success();
}

#[test]
fn a_corrupt_frame_or_a_deep_stack_gives_a_truncated_one() {
    let machine = machine();
    let mut job = job(&machine).ready();
    let recorder = Recorder::attach(&machine, &job, &UNSAMPLED);
    let addresses = [16, 0x7100_0000_0001, u64::MAX - 7];
    for address in addresses {
        job.step(&format!("corrupt {address}"));
        let stacks = stacks_when(&[&job], |it| python_frames(&it["stacks"][0]) != json!([]));
        assert_eq!(stacks["stacks"][0]["truncated"], true);
        assert_eq!(items(&python_frames(&stacks["stacks"][0])).len(), 1);
        job.step("");
    }
    job.step("deep");
    let recording = recorder.stop();
    let sites = sites_of_dispatches(&recording);
    let lengths = sites.iter().map(|it| items(&python_frames(it)).len());
    assert_eq!(Vec::from_iter(lengths), [1, 1, 1, 128]);
    assert!(sites.iter().all(|it| it["truncated"] == true));
    assert_eq!(sites[0]["text"], line("corrupt", "corrupt"));
    job.finish().success();
}

/// Python's exit frees the frames of a thread that is still launching, and this allocator spoils
/// what it frees.
#[test]
fn python_exits_cleanly_while_a_daemon_thread_launches() {
    let exits = e2e::setting("SOAK_EXITS", RELEASES.len() as u64);
    for release in RELEASES.iter().cycle().take(exits as usize) {
        let machine = machine();
        let mut job = job_on(&machine, release);
        let mut job = job
            .env("PYTHONMALLOC", "debug")
            .gpu_options("no-log")
            .ready();
        job.step("daemon");
        let mut hsatop = watch(&machine, &job, &["--attach", "--budget", "100"]);
        hsatop.process_until(job.pid(), "the thread's frames", |it| {
            items(&it["sites"])
                .iter()
                .any(|site| items(&python_frames(site)).len() > 30)
        });
        let finished = job.finish().success();
        assert_eq!(finished.complaints(), [""; 0], "Python {release}");
    }
}

#[test]
fn the_names_of_a_hostile_frame_stay_text() {
    let machine = machine();
    let mut job = job(&machine).ready();
    let recorder = Recorder::attach(&machine, &job, &[]);
    job.send("hang_under_hostile_names");
    stacks_when(&[&job], |it| {
        it["stacks"][0]["text"].to_string().contains("title")
    });
    let stacks = e2e::hsatop(["stacks", &job.pid_text()])
        .run()
        .success()
        .stdout;
    job.signal(libc::SIGKILL);
    let recording = recorder.wait();
    for text in [stacks, recording.text("report"), recording.text("dump")] {
        assert_says(&text, "title");
        assert!(
            !text.contains(['\x1b', '\x07']) && !text.contains("a\n.py"),
            "{text}"
        );
    }
}

#[test]
fn a_filter_that_denies_safe_reads_leaves_the_kernels_timed_with_a_notice() {
    let machine = machine();
    let denied = format!("-{}", libc::SYS_process_vm_readv);
    let mut app = machine.workload("confined");
    let mut app = (app
        .args([&denied, "--"])
        .arg(machine.program("lines_native")))
    .ready();
    let recorder = Recorder::attach(&machine, &app, &[]);
    app.step("two_lines n=1");
    let report = recorder.stop().report(app.pid());
    assert_says(&report["notices"].to_string(), "denies process_vm_readv");
    assert_eq!(report["dispatches"], 3);
    assert!(
        items(&report["sites"])
            .iter()
            .all(|it| it["dispatches"] == 0)
    );
    app.finish().success();
}
