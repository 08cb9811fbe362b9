//! Counter packets put no order on a queue that was not there, and never leave it waiting.

use e2e::{Launch, json, number};

use crate::{ANY_QUEUE, Measured, machine, record, running};

#[test]
fn a_kernel_without_the_barrier_bit_leaves_the_later_ones_measured() {
    let machine = machine(&["gfx942"]);
    let mut app = running(&machine, "hip_any_order");
    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    app.step("single n=21 any=1");
    let recording = recorder.stop();
    let left = recording.kernel("left");
    let details = &left["counter_details"];
    let measured = number(&details["dispatches"]);
    assert!(measured >= 20, "{left}\n{}", recording.stderr);
    assert_eq!(
        json!([left["counters"]["SQ_WAVES"], details["overlapped"]]),
        json!([measured as f64, 0])
    );
}

#[test]
fn kernels_of_one_queue_that_have_to_run_together_still_do() {
    for options in ["", "early-fetch"] {
        let machine = machine(&["gfx942"]);
        let mut app = machine
            .workload("hip_any_order")
            .gpu_options(options)
            .ready();
        app.step("meet");
        let recorder = record(&machine, &app, "--counters SQ_WAVES");
        // Nothing about the first kernel tells that it will wait for the second.
        for step in ["meet n=20", "left", "right", "meet n=20 any=1"] {
            app.step(step);
        }
        let recording = recorder.stop();
        let events = recording.of_type("kernel_counters");
        assert!(events.len() >= 21, "{events:?}");
        for event in events {
            assert_eq!(
                json!([event["kernel"], event["overlapped"]]),
                json!(["left", true])
            );
        }
        assert_eq!(recording.process()["dispatches"], 82);
    }
}

#[test]
fn neither_enabling_a_queue_nor_a_detach_comes_between_two_such_kernels() {
    let machine = machine(&["gfx942"]);
    let mut app = machine.workload("hip_any_order");
    let mut app = app.gpu_options("no-profiler-lock").ready();
    app.step("meet");

    app.step("left");
    let recorder = record(&machine, &app, "--device-counters");
    app.step("right");
    recorder.stop();

    let recorder = record(&machine, &app, "--counters SQ_WAVES");
    app.step("left");
    let recording = recorder.stop();
    app.step("right");
    assert_eq!(machine.kernel_count(app.pid()), 6);
    assert_eq!(recording.lost("counter_readings"), 1);
}

#[test]
fn a_producer_that_hides_its_doorbell_or_waits_for_its_slot_runs_on() {
    let machine = machine(&["gfx90a"]);
    let mut app = running(&machine, "launch_styles");
    let recorder = record(&machine, &app, ANY_QUEUE);
    for step in ["direct n=200", "single n=3", "reached n=2", "single n=3"] {
        app.step(step);
    }
    let recording = recorder.stop();
    let events = recording.of_type("kernel_counters");
    assert!(events.len() >= 5, "{events:?}");
    assert!(
        events
            .iter()
            .all(|event| event["counters"]["SQ_WAVES"] == 1.0)
    );
    // Three for each of those that were measured, and a few for the first that was hidden.
    assert!(crate::vendor_packets(&machine, app.pid()) < 40);
}

#[test]
fn threads_that_share_a_small_queue_run_on_whenever_an_attach_ends() {
    for options in ["", "early-fetch"] {
        let machine = machine(&["gfx90a"]);
        let mut app = machine.workload("hsa_basic").gpu_options(options).ready();
        app.step("open queues=3 shared=1 slots=64");
        app.send("threads threads=3 shared=1 n=-1 sync=2 every=300000");
        let advance = || {
            let before = machine.kernel_count(app.pid());
            e2e::wait_until("more kernels", || {
                machine.kernel_count(app.pid()) > before + 300
            });
        };
        let mut killed = record(&machine, &app, ANY_QUEUE);
        advance();
        killed.process.signal(libc::SIGKILL);
        killed.process.wait();
        let recorder = record(&machine, &app, ANY_QUEUE);
        advance();
        let recording = recorder.stop();
        advance();
        let events = recording.of_type("kernel_counters");
        assert!(!events.is_empty(), "{}", recording.stderr);
        for event in events {
            assert_eq!(event["counters"]["SQ_WAVES"], 1.0, "{event}");
        }
        app.stop();
    }
}
