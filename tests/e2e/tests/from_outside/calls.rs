//! Calls that fail, with and without a way round.

use e2e::Recorder;

use super::*;

const ON_ENGINE: &str = "hsa_amd_memory_async_copy_on_engine";

#[test]
fn a_copy_that_hip_retries_is_no_alarm_and_a_failed_allocation_beside_it_is() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("hip_errors");
        let mut hsatop = watch(&machine, &[app.pid()]);
        app.step("copy");
        let has_failed = |process: &Value| process["calls"][ON_ENGINE]["last_failure_ns"].is_u64();
        if rocm == Rocm::V7 {
            assert_calm(&hsatop.process_until(app.pid(), "a refused copy", has_failed));
        }
        stays_calm(&mut hsatop, 0.5);
        app.step("exhaust");
        let (text, _) = await_finding(&mut hsatop, app.pid(), "failing-calls");
        // HIP's own failure takes the place of HSA's once it has been seen.
        let allocations = ["hipMalloc failed", "hsa_amd_memory_pool_allocate failed"];
        assert!(allocations.iter().any(|it| text.contains(it)), "{text}");

        app.finish().success();
        assert_calm(&hsatop.process_until(app.pid(), "its exit", |it| it["exit"].is_object()));
    }
}

#[test]
fn a_copy_at_whose_failure_a_program_gives_up_is_reported() {
    for rocm in Rocm::ALL {
        let machine = one_gpu(rocm);
        let mut app = machine.start("pools");
        let recorder = Recorder::start(&machine, &["-p", &app.pid_text()]);
        app.send("copy_from_nowhere");
        let report = recorder.wait().report(app.pid());
        let text = finding(&report, "failing-calls").unwrap_or_default();
        assert_says(text, &["hsa_amd_memory_async_copy failed"]);
    }
}
