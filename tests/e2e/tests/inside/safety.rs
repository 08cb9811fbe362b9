//! However a capture ends, the job is right, nothing runs on its GPU, and the next one works.

use std::sync::atomic::Ordering::Relaxed;

use e2e::{Launch, Terminal, number};

use crate::sampling::sample;
use crate::{Job, SAMPLING, STREAM, TRACE, kernel_in};

const ENDLESS_TRACE: &str = "--thread-trace --counters-any-queue --count 1000000";
const LONG_STREAM: &str = "--stream-counters SQ_WAVES --stream-interval 65504 --stream-for 10";

fn assert_works(job: &mut Job, options: &str) {
    let count = match options {
        SAMPLING => {
            kernel_in(sample(job, SAMPLING, "run n=5").snapshot())["pc_samples"]["samples"].clone()
        }
        TRACE | ENDLESS_TRACE => {
            kernel_in(job.trace("", "run groups=64").snapshot())["thread_traces"][0]["waves"]
                .clone()
        }
        _ => {
            let recorder = job.record(LONG_STREAM);
            be_in_mid_capture(job);
            job.app.json();
            job.stop(recorder).snapshot()["gpus"][0]["counter_streams"][0]["samples"].clone()
        }
    };
    assert!(number(&count) > 0 && !job.is_capturing(), "{options}");
    job.app.step("check");
}

#[test]
fn three_rounds_of_each_in_turn_leave_the_job_right() {
    let mut job = Job::on("gfx942", "");
    for options in [SAMPLING, TRACE, STREAM].repeat(3) {
        assert_works(&mut job, options);
    }
    job.finish();
}

/// A trace is under way for as long as its kernel runs.
fn be_in_mid_capture(job: &mut Job) {
    e2e::wait_until("a capture under way", || {
        job.app.send("run groups=64 ns=200000000");
        std::thread::sleep(std::time::Duration::from_millis(50));
        job.is_capturing() || job.app.json().is_null()
    });
}

#[test]
fn killing_or_stopping_hsatop_in_mid_capture_leaves_the_job_right() {
    let mut job = Job::on("gfx942", "");
    for options in [SAMPLING, ENDLESS_TRACE, LONG_STREAM] {
        for signal in [libc::SIGKILL, libc::SIGSTOP] {
            let mut recorder = job.record(options);
            be_in_mid_capture(&mut job);
            recorder.signal(signal);
            assert_eq!(job.app.json()["step"], "run");
            job.app.step("run n=20");
            if signal == libc::SIGSTOP {
                recorder.signal(libc::SIGCONT);
                job.stop(recorder);
            }
            e2e::wait_until("the capture to end", || !job.is_capturing());
            assert_works(&mut job, options);
        }
    }
    job.finish();
}

#[test]
fn a_pause_ends_the_capture_and_sampling_goes_on_after_it() {
    let mut job = Job::on("gfx942", "");
    for options in [SAMPLING, ENDLESS_TRACE, LONG_STREAM] {
        let tui = Terminal::open(
            &job.hsatop(&format!("-d 0.2 -p {} {options}", job.app.pid())),
            160,
            40,
        );
        tui.wait_for("attached");
        be_in_mid_capture(&mut job);
        tui.press(&["p"]);
        assert_eq!(job.app.json()["step"], "run");
        tui.wait_for("paused");
        e2e::wait_until("the capture to end", || !job.is_capturing());
        job.app.step("run n=5");
        tui.press(&["p"]);
        if options == SAMPLING {
            job.await_capture();
        }
        tui.press(&["q"]);
        assert_eq!(tui.wait_for_exit(), 0);
        assert_works(&mut job, options);
    }
    job.finish();
}

#[test]
fn a_job_that_ends_in_mid_capture_ends_well() {
    for options in [SAMPLING, ENDLESS_TRACE, LONG_STREAM] {
        let mut job = Job::on("gfx942", "");
        let mut recorder = job.record(options);
        be_in_mid_capture(&mut job);
        job.app.finish().success();
        recorder.wait().success();
    }
}

#[test]
fn a_command_can_be_started_under_each() {
    let job = Job::on("gfx942", "");
    let (path, program) = (job.path(), job.machine.program("inspected"));
    for (options, event) in [
        (SAMPLING, "pc_sample"),
        (TRACE, "thread_trace"),
        (STREAM, "counter_stream"),
    ] {
        let command = format!(
            "record --force -o {path} {options} -- {}",
            program.display()
        );
        let mut recorder = job.hsatop(&command).ready();
        e2e::wait_until(event, || {
            recorder.step("run n=20 groups=64");
            job.has_recorded(event)
        });
        recorder.finish().success();
    }
}

/// Returns while the kernel runs on.
fn detach_within_a_traced_kernel(job: &mut Job) {
    let recorder = job.record(ENDLESS_TRACE);
    e2e::wait_until("a long kernel under trace", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        job.app.send("run groups=1024 ns=5000000000");
        std::thread::sleep(std::time::Duration::from_millis(300));
        job.is_capturing() || job.app.json().is_null()
    });
    job.stop(recorder);
}

#[test]
fn a_trace_that_outlives_its_attach_releases_the_gpu_and_the_next_attach_frees_its_buffer() {
    let mut job = Job::on("gfx942", "");
    let vram =
        |job: &Job| (job.machine).status(job.app.pid(), |it| it.gpus[0].vram_bytes.load(Relaxed));
    let with_buffer = vram(&job) + (64 << 20);
    detach_within_a_traced_kernel(&mut job);
    assert!(vram(&job) >= with_buffer || !job.is_capturing());
    assert_eq!(job.app.json()["step"], "run");
    let other = job.machine.start("inspected");
    e2e::wait_until("another process to be sampled", || {
        let recorder = e2e::Recorder::attach(&job.machine, &other, &[SAMPLING]);
        std::thread::sleep(std::time::Duration::from_millis(300));
        !recorder.stop().of_type("pc_sampling").is_empty()
    });
    let recorder = job.record("--attach");
    e2e::wait_until("the buffer to be freed", || vram(&job) < with_buffer);
    job.stop(recorder);
    assert_works(&mut job, TRACE);
    job.finish();
}

#[test]
fn sampling_waits_for_a_trace_that_outlives_its_attach() {
    let mut job = Job::on("gfx942", "");
    let recorder = job.record(ENDLESS_TRACE);
    // The trace that follows a finished one is armed at once, and this kernel never ends.
    e2e::wait_until("a trace", || {
        job.app.step("run groups=64");
        job.has_recorded("thread_trace")
    });
    job.app.step("hang n=2");
    job.await_capture();
    job.stop(recorder);

    let mut recorder = job.record(SAMPLING);
    recorder.wait_for_stderr("still measuring for an earlier capture");
    assert!(job.stop(recorder).of_type("pc_sampling").is_empty());
    let other = job.machine.start("inspected");
    let mut recorder = e2e::Recorder::attach(&job.machine, &other, &[SAMPLING]);
    recorder
        .process
        .wait_for_stderr("another process or profiler is measuring it");

    // The packets of a queue that is gone will never run.
    job.app.step("abandon");
    let recorder = job.record(SAMPLING);
    e2e::wait_until("sampling to start", || job.has_recorded("pc_sampling"));
    job.stop(recorder);
}
