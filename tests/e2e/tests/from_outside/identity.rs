//! Who a process is, and which runtimes it has.

use super::*;

#[test]
fn a_process_shows_its_user_rank_job_pod_and_launcher() {
    let machine = one_gpu(Rocm::V7);
    let labels = [
        ("RANK", "3"),
        ("SLURM_JOB_ID", "4711"),
        ("KUBERNETES_SERVICE_HOST", "x"),
        ("HOSTNAME", "vllm-0"),
    ];
    let app = machine
        .workload("symptoms")
        .args(["run", "-"])
        .envs(labels)
        .unprivileged()
        .ready();
    let process = watch(&machine, &[app.pid()]).process_until(app.pid(), "its row", |_| true);
    let shown = ["user", "rank", "slurm_job", "pod"].map(|name| process[name].clone());
    assert_eq!(
        Value::from(shown.to_vec()),
        e2e::json!(["nobody", 3, "4711", "vllm-0"])
    );
    assert_eq!(
        (&process["command"][1], &process["ancestors"][0]["pid"]),
        (&"run".into(), &std::process::id().into())
    );
}

#[test]
fn the_host_sees_both_pids_and_the_inside_never_takes_anothers_account() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine
        .workload("symptoms")
        .under(&["unshare", "--pid", "--mount-proc", "--kill-child"])
        .ready();
    app.step("run");
    app.step("allocate mib=64");
    let pid = machine.pids()[0];
    let process = watch(&machine, &[app.pid()]).process_until(pid, "its memory", |process| {
        process["memory"]["driver_bytes"].as_u64() >= Some(64 * MIB)
    });
    assert_eq!(process["inner_pid"], 1);
    assert!(process["container"].is_string());

    // The account of the host's pid 1.
    machine.set_file(
        machine.kfd_file(&format!("proc/1/vram_{}", machine.gpus[0].id())),
        "999\n",
    );
    let mut inside = machine
        .hsatop(QUICK)
        .under(&["nsenter", "--pid", "--mount", "--target", &pid.to_string()])
        .start();
    let frame = inside.json_until("a notice", |frame| {
        assert!(
            !frame["processes"]
                .to_string()
                .contains("\"vram_bytes\":999")
        );
        let has_queue = process_in(frame, 1).is_some_and(|process| own_queues(process).len() == 1);
        has_queue
            && frame["notices"]
                .to_string()
                .contains("host's pid namespace")
    });
    assert!(
        frame["processes"][0]["inner_pid"].is_null()
            && frame["processes"][0]["memory"]["driver_bytes"].is_null()
    );
}

#[test]
fn two_runtimes_in_one_process_are_both_named() {
    let machine = one_gpu(Rocm::V7);
    let bundled = machine.file("libhsa-runtime64-1f3a.so");
    std::fs::copy(machine.runtime(), &bundled).unwrap();
    let mut app = machine
        .workload("symptoms")
        .env("SECOND_RUNTIME", &bundled)
        .ready();
    let mut hsatop = watch(&machine, &[app.pid()]);
    app.step("second_runtime");
    let (text, _) = await_finding(&mut hsatop, app.pid(), "two-runtimes");
    assert_says(&text, &[&bundled, "libhsa-runtime64.so.1"]);
}

#[test]
fn a_hang_is_named_in_a_runtime_that_has_been_deleted() {
    let machine = one_gpu(Rocm::V7);
    let mut app = machine.start("hsa_basic");
    app.step("hang wait=0");
    std::fs::remove_file(machine.runtime()).unwrap();
    let (text, process) = await_finding(&mut watch(&machine, &[app.pid()]), app.pid(), "stalled");
    assert_says(&text, &["gemm"]);
    assert_eq!(process["runtimes"][0]["deleted"], true);
}
