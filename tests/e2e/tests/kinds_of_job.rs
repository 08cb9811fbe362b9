//! Each kind of job gets its own finding, and no other.
//!
//! A job that is kept from its core really is another kind of job. So this has a file of its own,
//! which runs beside no other test, and its jobs have a high priority.
#![cfg(test)]

use std::time::Duration;

use e2e::{Launch, Machine, Rocm, Value};

struct Job {
    workload: &'static str,
    step: &'static str,
    /// How long its GPU takes to pick a packet up.
    delay_us: u64,
    /// When watched, and when attached: the kind of its one finding, and words of that.
    findings: [Option<(&'static str, &'static str)>; 2],
}

const fn job(
    workload: &'static str,
    step: &'static str,
    kind: &'static str,
    words: [&'static str; 2],
) -> Job {
    Job {
        workload,
        step,
        delay_us: 0,
        findings: [Some((kind, words[0])), Some((kind, words[1]))],
    }
}

const JOBS: [Job; 7] = [
    job(
        "paces",
        "infer layers=24 us=1000",
        "gpu-bound",
        ["an estimated", "kernels a second"],
    ),
    job(
        "hsa_basic",
        "single n=-1 ns=5000 every=500000",
        "launch-bound",
        ["an estimated", "kernels a second"],
    ),
    job(
        "paces",
        "infer host_us=20000 us=500",
        "host-bound",
        ["stay empty", "pauses of"],
    ),
    job(
        "paces",
        "shuttle",
        "copy-bound",
        ["copies of 8.0 MiB", "8.0 MiB host to device at 95"],
    ),
    job("paces", "split", "taking-turns", ["and GPU 1", "and GPU 1"]),
    // Its queue is never empty, and its GPU claims to be busy, though kernels fill a twentieth.
    Job {
        workload: "hsa_basic",
        step: "single n=-1 ns=5000 every=100000",
        delay_us: 300,
        findings: [
            Some(("queued", "Only an attach can tell")),
            Some(("launch-bound", "kernels a second")),
        ],
    },
    // Two thirds of its time are its kernels', which is no complaint.
    Job {
        workload: "paces",
        step: "infer host_us=20000 us=10000",
        delay_us: 0,
        findings: [None, None],
    },
];

fn has_only(process: &Value, expected: Option<(&str, &str)>) -> bool {
    match (process["findings"].as_array().unwrap().as_slice(), expected) {
        ([], None) => true,
        ([only], Some((kind, words))) => {
            only["kind"] == kind && only["text"].to_string().contains(words)
        }
        _ => false,
    }
}

#[test]
fn each_kind_of_job_has_its_own_finding_and_no_other_watched_and_attached() {
    // Processes that this thread starts inherit it.
    rustix::process::setpriority_process(None, -10).expect("root");
    for job in JOBS {
        let machine = Machine::new(Rocm::V7, &["gfx90a", "gfx90a"]);
        // On a fast link, the time that the simulator takes to move the bytes would set the pace.
        let mut app = machine
            .workload(job.workload)
            .gpu_options("slow-link")
            .ready();
        let pid = app.pid();
        app.step("open");
        if job.delay_us > 0 {
            machine.set_delay(pid, Duration::from_micros(job.delay_us));
            machine.set_file(machine.device_file(0, "gpu_busy_percent"), "100\n");
        }
        app.send(job.step);
        e2e::wait_until("its first kernels", || machine.kernel_count(pid) > 10);
        for (attach, expected) in [None, Some("--attach")].into_iter().zip(job.findings) {
            let mut command = machine.hsatop(["--json", "-d", "0.25", "-p", &app.pid_text()]);
            let mut hsatop = command.args(attach).start();
            hsatop.process_until(pid, &format!("{expected:?} for {}", job.step), |process| {
                process["sampled_ns"].as_u64() > Some(1_500_000_000)
                    && process["attached"] == attach.is_some()
                    && has_only(process, expected)
            });
            hsatop.interrupt().success();
        }
    }
}

#[test]
fn diagnose_says_what_sets_the_pace_of_a_job_that_is_only_slow() {
    let machine = Machine::new(Rocm::V7, &["gfx90a"]);
    let mut app = machine.start("paces");
    app.step("open");
    app.send("infer host_us=40000 us=2000");
    let diagnose = ["diagnose", "--stall-after", "2", &app.pid_text()];
    let expected = format!("Process {} (paces): It is host-bound", app.pid());
    // On a busy machine, so few seconds can have too few samples for a verdict.
    e2e::wait_until(&expected, || {
        let said = machine.hsatop(diagnose).run().success().stdout;
        assert!(said.starts_with("No alarm has been raised"), "{said}");
        said.contains(&expected) && said.contains("Next: Record it with --attach")
    });
}
