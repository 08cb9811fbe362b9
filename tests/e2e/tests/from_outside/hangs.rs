//! Jobs that hung before hsatop came, and jobs that only look as if they had.

use e2e::wait_until;

use super::*;

const GEMM: &str = "void blas::gemm<float, 128>(work)";

#[test]
fn a_hang_that_predates_hsatop_is_named_with_its_indices_and_a_lower_bound() {
    for (rocm, workload) in [(Rocm::V5, "hip_basic"), (Rocm::V7, "hsa_basic")] {
        let machine = one_gpu(rocm);
        let mut app = machine.start(workload);
        app.step("single n=10");
        app.step("hang behind=32 wait=0");
        let pid = app.pid();
        wait_until("the kernel to run", || {
            machine.status(pid, |status| {
                status.gpus[0]
                    .running_kernels
                    .load(std::sync::atomic::Ordering::Relaxed)
                    == 1
            })
        });
        let (text, process) = await_finding(&mut watch(&machine, &[pid]), pid, "stalled");
        assert_says(
            &text,
            &[GEMM, "still running after at least", "32 packets behind"],
        );
        assert!(!text.contains("scale"), "{text}");
        let queues = own_queues(&process);
        let queue = queues
            .iter()
            .find(|queue| queue["head_kernel"] == GEMM)
            .expect("a head");
        let last_done = machine
            .packets(pid)
            .into_iter()
            .filter(|packet| packet.queue == queue["id"])
            .map(|packet| packet.index)
            .max();
        assert_eq!(
            number(&queue["read_index"]),
            last_done.expect("packets") + 1
        );
        assert_eq!(
            number(&queue["write_index"]),
            number(&queue["read_index"]) + 33
        );
        assert!(number(&queue["stalled_ns"]) >= 1_000_000_000);
        assert_eq!(
            (&queue["gpu"], &queue["pending"][1]["kernel"]),
            (&0.into(), &"scale".into())
        );
        assert_eq!(finding(&process, "gpu-bound"), None);
    }
}

#[test]
fn the_rank_that_has_not_submitted_is_singled_out() {
    let machine = one_gpu(Rocm::V7);
    let start = |rank: usize| {
        let mut app = machine
            .workload("symptoms")
            .env("RANK", rank.to_string())
            .ready();
        app.step("run n=3");
        if rank != 5 {
            app.step("collective");
        }
        app
    };
    let ranks: Vec<_> = (0..8).map(start).collect();
    let pids: Vec<_> = ranks.iter().map(Process::pid).collect();
    let frame = watch(&machine, &pids).json_until("a straggler", |frame| {
        let text = process_in(frame, pids[5]).and_then(|process| finding(process, "straggler"));
        text.is_some_and(|text| text.contains("7 peers"))
    });
    for process in items(&frame["processes"]) {
        if process["rank"] == 5 {
            assert_says(
                finding(process, "straggler").unwrap(),
                &["Rank 5 has not submitted", "all_reduce"],
            );
        } else {
            assert_eq!(finding(process, "straggler"), None);
            assert_says(finding(process, "stalled").unwrap(), &["all_reduce"]);
        }
    }
}

#[test]
fn a_barrier_that_nothing_will_release_shows_its_signal_and_value() {
    let machine = one_gpu(Rocm::V5);
    let mut app = machine.start("symptoms");
    let signal = number(&app.step("barrier")["signal"]);
    let (text, _) = await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "stalled");
    assert_says(
        &text,
        &["A barrier", &format!("signal {signal:#x} (value 1)")],
    );
}

#[test]
fn a_barrier_behind_a_hung_kernel_is_not_blamed() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("barrier behind=2 ns=-1");
    let (text, process) = await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "stalled");
    assert_says(&text, &[GEMM]);
    assert_eq!(items(&process["findings"]).len(), 1, "{process}");
}

#[test]
fn queues_that_wait_for_each_other_are_stalled() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("barrier cycle=1");
    let (text, _) = await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "stalled");
    assert_says(&text, &["A barrier", "owed by queue"]);
}

#[test]
fn a_barrier_behind_kernels_that_make_progress_raises_no_alarm() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("open queues=2");
    let mut hsatop = watch(&machine, &[app.pid()]);
    app.step("barrier behind=250 ns=100000000");
    let frame = stays_calm(&mut hsatop, 2.5);
    assert!(number(&own_queues(&frame["processes"][0])[0]["stalled_ns"]) > 1_000_000_000);
}

#[test]
fn a_long_kernel_is_forgiven_once_it_ends() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    let mut hsatop = watch(&machine, &[app.pid()]);
    app.send("run ns=3000000000");
    let (text, _) = await_finding(&mut hsatop, app.pid(), "stalled");
    assert!(!text.contains("at least"), "its start was seen: {text}");
    let pid = app.pid();
    app.finish().success();
    assert_calm(&hsatop.process_until(pid, "its exit", |process| !process["exit"].is_null()));
}

#[test]
fn a_kernel_that_has_been_seen_to_take_so_long_raises_no_second_alarm() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("symptoms");
    app.step("run");
    let (mut hsatop, pid) = (watch(&machine, &[app.pid()]), app.pid());
    app.send("run ns=3000000000 n=3");
    await_finding(&mut hsatop, pid, "stalled");
    hsatop.process_until(pid, "its end", |process| {
        finding(process, "stalled").is_none()
    });
    hsatop.process_until(pid, "it to run for as long again", |process| {
        assert_calm(process);
        own_queues(process)[0]["stalled_ns"].as_u64() > Some(1_500_000_000)
    });
}

#[test]
fn an_upload_that_never_ends_is_stalled_and_named_watched_or_attached() {
    for attaches in [false, true] {
        let machine = one_gpu(Rocm::V7);
        let mut app = machine.start("symptoms");
        app.step("run");
        let pid = app.pid();
        let mut hsatop = if attaches {
            attach(&machine, pid)
        } else {
            watch(&machine, &[pid])
        };
        hsatop.process_until(pid, "its probes", |it| it["coverage"]["calls"] == true);
        app.send("upload_forever");
        let (text, process) = await_finding(&mut hsatop, pid, "stalled");
        assert_says(
            &text,
            &["A copy of 8.0 MiB from the host to GPU 0 has not ended"],
        );
        assert_eq!(items(&process["findings"]).len(), 1, "{process}");
        assert_eq!(
            process["unfinished_copies"][0]["direction"],
            "host_to_device"
        );
    }
}

#[test]
fn text_frames_of_a_hang_have_its_pending_packets_and_its_threads() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hsa_basic");
    app.step("hang wait=0");
    let options = [
        "--batch",
        "-d",
        "250ms",
        "--stall-after",
        "500ms",
        &app.pid_text(),
    ];
    let mut hsatop = machine.hsatop(options).start();
    for title in ["stalled", "Pending packets", "Threads"] {
        while !hsatop.line().starts_with(title) {}
    }
}

#[test]
fn a_recording_of_a_killed_job_keeps_its_hang() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hsa_basic");
    app.step("hang wait=0");
    let file = machine.file("hang");
    let mut recorder = machine
        .hsatop([
            "record",
            "-o",
            &file,
            "--stall-after",
            "0.2",
            "-p",
            &app.pid_text(),
        ])
        .start();
    recorder.wait_for_stderr("recording");
    await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "stalled");
    app.signal(libc::SIGKILL);
    recorder.wait().success();
    let report = e2e::hsatop(["report", "--json", &file]).run().json();
    assert_says(
        finding(&report["processes"][0], "stalled").unwrap(),
        &[GEMM, "was still running"],
    );
}

#[test]
fn a_wait_that_began_before_hsatop_is_shown_beside_the_evictions() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("symptoms");
        app.step("run");
        machine.evict(app.pid(), 0, std::time::Duration::from_millis(120));
        app.step("block");
        let process =
            watch(&machine, &[app.pid()]).process_until(app.pid(), "the wait", |process| {
                thread(process, "blocked")["in_runtime"] == true
                    && thread(process, "symptoms")["in_runtime"] == false
            });
        assert_eq!(process["driver"][0]["evicted_ms"], 120);
        assert_says(
            &thread(&process, "blocked")["stack"].to_string(),
            &["wait_forever"],
        );
        assert_says(
            &thread(&process, "blocked")["activity"].to_string(),
            &["waiting"],
        );
        assert_eq!(
            thread(&process, "symptoms")["activity"],
            "waiting for input"
        );
    }
}

fn thread<'a>(process: &'a Value, name: &str) -> &'a Value {
    let found = items(&process["threads"])
        .iter()
        .find(|thread| thread["comm"] == name);
    found.unwrap_or(&Value::Null)
}

#[test]
fn a_thread_that_spins_in_the_runtime_is_told_from_one_that_computes() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("symptoms");
        for step in ["run", "compute", "spin"] {
            app.step(step);
        }
        let mut hsatop = watch(&machine, &[app.pid()]);
        let process = hsatop.process_until(app.pid(), "both threads", |process| {
            finding(process, "spinning").is_some()
                && thread(process, "compute")["in_runtime"] == false
        });
        let spinner = thread(&process, "spinner");
        assert_says(
            finding(&process, "spinning").unwrap(),
            &[&format!("Thread {} (spinner)", spinner["tid"])],
        );
        assert!(spinner["cpu"].as_f64().is_some());
        assert_eq!(
            (&process["rates"]["busy"], &process["attached"]),
            (&0.0.into(), &false.into())
        );
    }
}
